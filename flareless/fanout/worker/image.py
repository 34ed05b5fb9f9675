"""What a worker's image holds, and the fingerprint by which a driver knows that an image matches it."""

from __future__ import annotations

import functools
import hashlib
import sys
from importlib import metadata
from pathlib import Path

PACKAGE = Path(__file__).parents[2]
# astropy decodes the FITS layouts that JSOC does not use.
LIBRARIES = (
    *("astropy", "boto3", "botocore", "cloudpickle", "isal", "lithops", "llvmlite", "numba", "numpy", "psutil"),
    *("pyarrow", "python-dateutil", "scipy", "threadpoolctl"),
)
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def requirements() -> list[str]:
    return [f"{name}=={metadata.version(name)}" for name in LIBRARIES]


@functools.cache
def fingerprint() -> str:
    """Of our source, Python's minor version and the libraries' versions. An image's tag starts with it."""
    digest = hashlib.sha256(" ".join([PYTHON, *requirements()]).encode())
    for path in sorted(PACKAGE.rglob("*.py")):
        digest.update(path.relative_to(PACKAGE).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:20]
