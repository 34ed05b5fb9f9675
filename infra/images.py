"""Build a worker image and push it, with Docker."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from flareless.errors import FlarelessError
from flareless.fanout.worker import image
from lambdas.context import banks, write_context


def program(*names: str) -> str:
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise FlarelessError(f"deploying needs {' or '.join(names)}, and none is on the PATH")


def tag(architecture: str, recipes: Sequence[str]) -> str:
    """A function takes up a new image only under a new tag."""
    return f"{image.fingerprint()}-{architecture}-{zlib.crc32(repr(banks(recipes)).encode()):08x}"


def push(repository: str, target: str, architecture: str, login: tuple[str, str], recipes: Sequence[str]) -> None:
    docker, reference = program("docker"), f"{repository}:{tag(architecture, recipes)}"
    platform = f"linux/{'arm64' if architecture == 'arm64' else 'amd64'}"
    with tempfile.TemporaryDirectory() as folder:
        write_context(Path(folder), recipes)
        arguments = ["--build-arg", f"PYTHON={image.PYTHON}", "--build-arg", f"TAG={image.fingerprint()}"]
        # Lambda takes a plain image, not the index that an attestation would make of it.
        options = ["--platform", platform, "--provenance=false", "--target", target, "--tag", reference]
        subprocess.run([docker, "build", *options, *arguments, folder], check=True)
    command = [docker, "login", "--username", login[0], "--password-stdin", repository.partition("/")[0]]
    subprocess.run(command, input=login[1], text=True, check=True)
    subprocess.run([docker, "push", reference], check=True)
