"""Sets of times, as lists of [start, end) in milliseconds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import DAY, NEVER

Span = tuple[int, int]


def of_table(table: pa.Table) -> list[Span]:
    return union(zip(columns.array(table, "start").tolist(), columns.array(table, "end").tolist(), strict=True))


def union(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def gaps(within: Span, covered: Iterable[Span]) -> list[Span]:
    """The parts of `within` that nothing covers.

    >>> gaps((0, 10), [(2, 4), (3, 6), (9, 12)])
    [(0, 2), (6, 9)]
    """
    edges = [within[0], *(edge for span in union(covered) for edge in span), within[1]]
    return union((max(a, within[0]), min(b, within[1])) for a, b in zip(edges[::2], edges[1::2], strict=True))


def blocks(spans: Iterable[Span], days: int) -> Iterator[Span]:
    """The spans, cut at midnights into blocks that touch at most so many days."""
    for start, end in spans:
        for first in range(start // DAY * DAY, end, days * DAY):
            yield max(first, start), min(first + days * DAY, end)


def day_count(spans: Iterable[Span]) -> int:
    """How many days the spans touch."""
    return sum(end - start for start, end in union((start // DAY, -(-end // DAY)) for start, end in spans))


def overlap(first: Iterable[Span], second: Iterable[Span]) -> list[Span]:
    """The times that are in both.

    >>> overlap([(0, 4), (6, 9)], [(3, 7)])
    [(3, 4), (6, 7)]
    """
    ours, theirs = union(first), union(second)
    shared = []
    here = there = 0
    while here < len(ours) and there < len(theirs):
        shared.append((max(ours[here][0], theirs[there][0]), min(ours[here][1], theirs[there][1])))
        if ours[here][1] < theirs[there][1]:
            here += 1
        else:
            there += 1
    return union(shared)


def without(kept: Iterable[Span], taken: Iterable[Span]) -> list[Span]:
    return overlap(kept, gaps((-NEVER, NEVER), taken))


def contain(spans: Iterable[Span], time: Array) -> Array:
    """Whether each time is in a span."""
    return np.array(union(spans), np.int64).ravel().searchsorted(time, "right") % 2 == 1
