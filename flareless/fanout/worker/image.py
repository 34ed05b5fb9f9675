"""What a worker's image holds, and the fingerprint by which a driver knows that an image matches it."""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Collection, Iterable
from importlib import metadata
from pathlib import Path

from flareless.errors import UsageError

PACKAGE = Path(__file__).parents[2]
# Where a wheel keeps its copies of infra/ and lambdas/.
DEPLOYMENT_FILES = PACKAGE / "deployment" / "files"
LIBRARIES = (
    *("astropy", "boto3", "botocore", "cloudpickle", "isal", "lithops", "llvmlite", "numba", "numpy", "psutil"),
    *("pyarrow", "python-dateutil", "scipy", "threadpoolctl"),
)
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def pinned(packages: Iterable[str]) -> list[str]:
    """Requirements for the versions that are installed here."""
    try:
        return [f"{metadata.distribution(name).name}=={metadata.version(name)}" for name in packages]
    except metadata.PackageNotFoundError as error:
        raise UsageError(f"{error.name} is not installed here; the workers get the version that you have") from None


@functools.cache
def source_fingerprint() -> str:
    digest = hashlib.sha256()
    for path in sorted(PACKAGE.rglob("*.py")):
        if not path.is_relative_to(DEPLOYMENT_FILES):
            digest.update(path.relative_to(PACKAGE).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:20]


@functools.cache
def fingerprint() -> str:
    """Of our source, Python's minor version and the libraries' versions. An image's tag starts with it."""
    return hashlib.sha256(" ".join([source_fingerprint(), PYTHON, *pinned(LIBRARIES)]).encode()).hexdigest()[:20]


def lacking(modules: Collection[str], added: Collection[str]) -> dict[str, str]:
    """The modules that an image with these added requirements lacks in our versions, and the package of each."""
    from packaging.utils import canonicalize_name

    installed = {f"{one.name}=={one.version}" for one in metadata.distributions()}
    held = _with_dependencies([*LIBRARIES, *(one.partition("==")[0] for one in added if one in installed)])
    providers, found = metadata.packages_distributions(), {}
    for module in sorted({name.partition(".")[0] for name in modules} - {*sys.stdlib_module_names, PACKAGE.name}):
        packages = providers.get(module, [module])
        if held.isdisjoint(map(canonicalize_name, packages)):
            found[module] = packages[0]
    return found


def _with_dependencies(packages: Iterable[str]) -> set[str]:
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    found: set[str] = set()
    waiting = list(packages)
    while waiting:
        name = canonicalize_name(waiting.pop())
        if name not in found:
            found.add(name)
            needs = map(Requirement, metadata.requires(name) or [])
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found
