"""Sets of times, as lists of [start, end) in milliseconds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa

from flareless.store import columns
from flareless.store.schemas import DAY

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
