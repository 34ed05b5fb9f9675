import signal
import subprocess
import sys

import pyarrow as pa
import pytest

from flareless.store import outputs

KILLED_HALFWAY = """
import os, pathlib, signal, sys
import pyarrow as pa
from flareless.store import outputs

def chunks():
    yield pa.table({"a": range(100_000)})
    os.kill(os.getpid(), signal.SIGKILL)

outputs.write_table(pathlib.Path(sys.argv[1]), chunks())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without a name")
def test_a_killed_export_leaves_the_earlier_file_and_no_draft(tmp_path):
    outputs.write_table(tmp_path / "out.csv", [pa.table({"a": [1]})])
    assert subprocess.run([sys.executable, "-c", KILLED_HALFWAY, tmp_path / "out.csv"]).returncode == -signal.SIGKILL
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.csv": '"a"\n1\n'}
