"""What the terminal and the report both say of a verification. Each takes it as a dictionary."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def task_name(scores: Mapping[str, Any]) -> str:
    """
    >>> task_name({"scope": "full disk", "goes_class": "M", "horizon_h": 24, "lead_h": 48})
    'full disk, M+ on day 3'
    """
    return f"{scores['scope']}, {scores['goes_class']}+ {window_name(scores)}"


def window_name(scores: Mapping[str, Any]) -> str:
    hours, lead = scores["horizon_h"], scores.get("lead_h", 0)
    if not lead:
        return f"in {hours:g} h"
    if hours == 24 and lead % 24 == 0:
        return f"on day {lead // 24 + 1:g}"
    return f"in hours {lead:g} to {lead + hours:g}"


def side_by_side(scores: Sequence[Any], differences: Sequence[Any]) -> Iterator[tuple[list[Any], list[Any]]]:
    """For each task and part, its methods' scores and their differences."""

    def identity(one: Mapping[str, Any]) -> tuple[Any, ...]:
        return task_name(one), one["part"], one["in_sample"]

    pairs: dict[tuple[Any, ...], list[Any]] = {}
    for pair in differences:
        pairs.setdefault(identity(pair), []).append(pair)
    for key, entries in itertools.groupby(scores, identity):
        if key in pairs:
            yield list(entries), pairs[key]
        else:  # Methods that share no window each have their own baselines.
            yield from (([one], []) for one in entries)


def asides(verified: Mapping[str, Any]) -> Iterator[str]:
    counts = {
        "of the forecasts were issued while a service was down": verified["in_outage"],
        "more are of HARPs whose NOAA regions the store lacks": verified["unknown_harps"],
        "more have a window that is still open, or that no flare list covers": (
            verified["unknown"] - verified["unknown_harps"]
        ),
        "more are left out, because another method has no forecast for their window": verified["unshared"],
    }
    yield from (f"{count:,} {what}." for what, count in counts.items() if count)
    yield from verified["notes"]


def threshold(verified: Mapping[str, Any]) -> str:
    if verified["threshold"] is None:
        return "A forecast counts as a yes from its class's climatological rate: the share of its windows that flared."
    return f"A forecast counts as a yes from a probability of {verified['threshold']:g}."


def missed(scores: Mapping[str, Any]) -> str:
    counts = scores["missed"]
    without = counts["without_forecast"] + counts["without_region"]
    unplaced = f" ({counts['without_region']:,} of them with no NOAA region)" if counts["without_region"] else ""
    return f"{without:,} of {counts['flares']:,} flares had no regional forecast{unplaced}"
