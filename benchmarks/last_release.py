"""The last release, unpacked from this clone's history, to be timed beside today's code in one run."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

COMMIT = "50da913"
TODAY = Path(__file__).parents[1]


@contextlib.contextmanager
def unpacked():
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", COMMIT], cwd=TODAY, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def python_in(tree, *arguments):
    """A command line that runs Python on that tree's package."""
    return ["env", "-C", tree, f"PYTHONPATH={tree}", sys.executable, *arguments]
