"""Pieces from which each command writes its result for a person."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

SIMULATED = "SIMULATED DATA: these figures say nothing of the real Sun."

_LISTED = 12


def printable(text: str) -> str:
    """Text from users' files cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def counts(named: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in named.items()) or "none"


def some(lines: Sequence[str], total: int | None = None) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_LISTED])
    if (rest := (len(lines) if total is None else total) - _LISTED) > 0:
        yield f"  … and {rest:,} more, which `flareless status --json` lists"


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_LISTED]) + f" and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)


def reasons(tally: Mapping[str, int]) -> Iterator[str]:
    return some([f"{count:,} × {reason}" for reason, count in sorted(tally.items(), key=lambda item: -item[1])])


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def figure(metric: Mapping[str, Any], pattern: str) -> str:
    if metric["mean"] is None:
        return "undefined"
    return pattern.format(**metric) if None not in metric.values() else f"{metric['mean']:.3f}"
