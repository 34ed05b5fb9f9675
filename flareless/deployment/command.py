"""`deploy` and `destroy`."""

from __future__ import annotations

import os
from collections.abc import Sequence

from flareless.arguments import checked_choice, typed
from flareless.deployment import aws, ibm
from flareless.deployment.images import Contents
from flareless.deployment.results import Deployed, Destroyed
from flareless.errors import UsageError
from flareless.store.store import Location

Path = str | os.PathLike[str]

_SCHEMES = {"aws": "s3:", "ibm": "cos:"}


@typed
def deploy(
    backend: str | None = None,
    *,
    store: Location = None,
    email: str | None = None,
    alert: int | None = None,
    arch: str | None = None,
    source: str | None = None,
    reduce_memory: int | None = None,
    recipe: Path | Sequence[Path] = (),
    package: str | Sequence[str] = (),
    state: Path | None = None,
) -> Deployed:
    """Set up a bucket and functions that run this copy of flareless, or bring them up to date.

    `email`, `alert`, `arch`, `source` and `reduce_memory` are for AWS, which remembers them. `state` is the folder
    that records an IBM deployment. The workers get each `package`, and compiled kernels for each `recipe`.
    """
    contents = Contents(_listed(recipe), _listed(package))
    settings = aws.Settings(email, alert, arch, source, reduce_memory)
    if _cloud(backend, store, state) == "aws":
        return aws.deploy(settings, contents)
    for name, value in vars(settings).items():
        if value is not None:
            raise UsageError(f"--{name.replace('_', '-')} is for AWS; docs/ibm.md says what IBM Cloud offers")
    return ibm.deploy(ibm.state_folder(state), contents)


@typed
def destroy(backend: str | None = None, *, store: Location = None, state: Path | None = None) -> Destroyed:
    """Remove all that `deploy` set up, except the bucket and its data."""
    if _cloud(backend, store, state) == "aws":
        return aws.destroy()
    return ibm.destroy(ibm.state_folder(state))


def _listed(given: Path | Sequence[Path]) -> tuple[str, ...]:
    return (os.fspath(given),) if isinstance(given, str | os.PathLike) else tuple(os.fspath(one) for one in given)


def _cloud(backend: str | None, store: Location, state: Path | None) -> str:
    """The one that is named, or else the one that the store is in."""
    if backend is None:
        address = os.fspath(store or os.environ.get("FLARELESS_STORE", ""))
        backend = next((name for name, scheme in _SCHEMES.items() if address.startswith(scheme)), None)
    if backend is None:
        raise UsageError("name the cloud: aws or ibm")
    cloud = checked_choice("the cloud", backend, _SCHEMES)
    if state and cloud == "aws":
        raise UsageError("--state is for IBM Cloud; AWS keeps the record of a deployment itself")
    return cloud
