"""Checks of the values given to commands and functions."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from flareless.errors import UsageError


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
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given] * (given is not None)
    return [word for item in items for word in re.findall(r"[^,+\s]+", str(item))]
