"""Reach into Lithops. A plain assignment to a name that it has changed would do nothing, and say nothing."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from flareless.errors import FlarelessError


def _changed(what: str) -> FlarelessError:
    return FlarelessError(
        f"Lithops {metadata.version('lithops')} has no {what}, which flareless relies on; "
        "install the version of Lithops that flareless requires"
    )


def attribute(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        raise _changed(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")
    return getattr(owner, name)


def imported(module: str, name: str) -> Any:
    try:
        return attribute(importlib.import_module(module), name)
    except ModuleNotFoundError as error:
        if not str(error.name).startswith("lithops."):
            raise
        raise _changed(module) from error


def replace(owner: Any, name: str, value: Any) -> None:
    """A method's replacement must also take the arguments that the method needs."""
    old = attribute(owner, name)
    if inspect.ismethod(old):
        parameters = inspect.signature(old).parameters.values()
        needed = [one for one in parameters if one.default is one.empty and one.kind is not one.VAR_KEYWORD]
        try:
            inspect.signature(value).bind(*needed)
        except TypeError:
            raise _changed(f"{type(owner).__name__}.{name} with the arguments that it once had") from None
    setattr(owner, name, value)


def updated(fields: Mapping[str, Any], **changes: Any) -> dict[str, Any]:
    """A copy of one of Lithops' dictionaries, with new values for keys that it has."""
    for name in changes.keys() - fields.keys():
        raise _changed(f"field {name!r}")
    return {**fields, **changes}
