"""Pieces from which each command writes its result for a person."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_LISTED = 12
_CAPITALS = {"harps": "HARPs", "noaa": "NOAA", "c1": "C1", "lorentz": "Lorentz"}


def counts(named: Mapping[str, int]) -> str:
    """
    >>> counts({"harps_with_regions": 1, "flares_below_c1": 2000})
    '1 HARP with regions, 2,000 flares below C1'
    """
    return ", ".join(f"{count:,} {_words(name, count)}" for name, count in named.items()) or "none"


def _words(name: str, count: int) -> str:
    words = " ".join(_CAPITALS.get(word, word) for word in name.split("_"))
    if count != 1:
        return words
    return re.sub(r"(ie)?s\b", lambda plural: "y" if plural[1] else "", words, count=1)


def many(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def some(lines: Sequence[str], total: int | None = None, command: str = "status") -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_LISTED])
    rest = (len(lines) if total is None else total) - _LISTED
    if rest > 0:
        yield f"  … and {rest:,} more, which `flareless {command} --json` lists"


def listed(names: Sequence[str]) -> str:
    first = ", ".join(names[:_LISTED])
    return f"{first} and {len(names) - _LISTED:,} more" if len(names) > _LISTED else first


def reasons(tally: Mapping[str, int]) -> Iterator[str]:
    return some([f"{count:,} × {reason}" for reason, count in sorted(tally.items(), key=lambda item: -item[1])])


def figure(metric: Mapping[str, Any], pattern: str) -> str:
    if metric["mean"] is None:
        return "undefined"
    return pattern.format(**metric) if None not in metric.values() else f"{metric['mean']:.3f}"


def interval(metric: Mapping[str, Any]) -> str:
    return "" if metric["low"] is None else f"{metric['low']:.3f} to {metric['high']:.3f}"


def faults(result: Any) -> Iterator[str]:
    if result.rejected:
        yield "Rejected by the quality cuts:"
        yield from reasons(result.rejected)
    if result.set_aside:
        yield f"Set aside {result.set_aside:,}:"
        yield from some(result.reasons, result.set_aside)
