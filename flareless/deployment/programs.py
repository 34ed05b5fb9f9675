"""Run Docker and OpenTofu. What they print goes to stderr, which leaves stdout to the command's result."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path
from typing import Any

from flareless.errors import FlarelessError

STDERR = 2


def find(*names: str) -> str:
    for name in names:
        found = shutil.which(name)
        if found:
            return found
    raise FlarelessError(f"deploying needs {' or '.join(names)}, and the PATH has no such program")


def run(*command: str, advice: str = "", stdout: int = STDERR, **options: Any) -> str:
    finished = subprocess.run(command, stdout=stdout, text=True, check=False, **options)
    if finished.returncode:
        step = f"{Path(command[0]).name} {command[1]}"
        raise FlarelessError(f"`{step}` failed with status {finished.returncode}; its own message is above. {advice}")
    return finished.stdout
