"""Checks of the values given to commands and functions."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Callable, Collection, Iterable
from typing import Any, ParamSpec, TypeVar

from flareless.errors import UsageError

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def typed(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Give the function the types that it declares, so that NumPy's numbers work and a wrong type is named."""

    @functools.wraps(function)
    def call(*values: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        given, hints = inspect.signature(function).bind(*values, **named), typing.get_type_hints(function)
        for name, value in given.arguments.items():
            if isinstance(value, str) and not value.strip():  # Such as a shell variable that is not set.
                raise UsageError(f"--{name.replace('_', '-')} is empty")
            kind = hints.get(name, Any)
            if not (kind is Any or type(value) in (kind, *typing.get_args(kind))):
                given.arguments[name] = _converted(name, value, kind)
        return function(*given.args, **given.kwargs)

    return call


def _converted(name: str, value: Any, kind: Any) -> Any:
    import pydantic

    try:
        return pydantic.TypeAdapter(kind).validate_python(value.tolist() if hasattr(value, "tolist") else value)
    except pydantic.ValidationError as invalid:
        raise UsageError(f"{name} is {value!r:.80}: {invalid.errors()[0]['msg'].lower()}") from None


def checked_choice(what: str, value: object, choices: Collection[str]) -> str:
    """One of the choices, typed in any case."""
    if (chosen := str(value).strip().lower()) not in choices:
        raise UsageError(f"{what} is {value!r}; give one of {', '.join(choices)}")
    return chosen


def words(given: object) -> list[str]:
    """The items of a list, or of text that joins them with commas, plus signs or spaces.

    >>> words("hmi+computed, aia171"), words([377, "401,402"]), words(None)
    (['hmi', 'computed', 'aia171'], ['377', '401', '402'], [])
    """
    if given is None:
        return []
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [word for item in items for word in re.findall(r"[^,+\s]+", str(item))]


def whole_numbers(option: str, given: object, most: int) -> tuple[int, ...]:
    """HARP or region numbers, in order. Nothing else may reach a query."""
    found = words(given)
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,6}", word) for word in found) or len(found) > most:
        raise UsageError(f"{option} takes up to {most:,} whole numbers, such as 377 or 11158,11166")
    return tuple(sorted(set(map(int, found))))
