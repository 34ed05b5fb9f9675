"""Which readings of which sources are in force. A row counts only once its reading is listed here."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.store import columns, parts, schemas
from flareless.store.columns import Array
from flareless.store.parts import Objects
from flareless.store.schemas import DAY, NEVER, SOURCES
from flareless.store.storage.entry import stamp_of

UNNAMED = 0  # The reading of rows that were added without a source. Format 1's readings are negative.

_TIME_BITS = 43  # Milliseconds to the year 2248.


@dataclass(frozen=True)
class Reading:
    """A row of the `sources` table. `in_force` holds the edges of spans, and none once the reading is withdrawn."""

    reading: int
    order: int
    name: str
    kind: str
    digest: str | None = None
    first: int | None = None
    last: int | None = None
    in_force: Sequence[int] = schemas.ALL_TIME

    @property
    def spans(self) -> list[tuple[int, int]]:
        return list(zip(self.in_force[::2], self.in_force[1::2], strict=True))

    def within(self, spans: Iterable[tuple[int, int]]) -> Reading:
        return dataclasses.replace(self, in_force=[edge for span in spans for edge in span])


def source_id(name: str) -> str:
    """A short name for a source, for users to type."""
    return f"{stamp_of(name.encode()):016x}"[:8]


def new_numbers(store: Objects, count: int) -> range:
    """Numbers above all earlier ones, even if the last writer's clock was ahead of ours."""
    highest = pc.max(_table(store, ["order"])["order"]).as_py() or 0
    first = max(time.time_ns(), highest + 1)
    return range(first, first + count)


def _table(store: Objects, names: Sequence[str] | None = None) -> pa.Table:
    return parts.read(store, SOURCES, parts.listed(store, SOURCES), names)


def recorded(store: Objects, kinds: Iterable[str] | None = None) -> list[Reading]:
    """What the `sources` table holds, withdrawn readings too."""
    rows = _table(store).drop_columns("changed")
    if kinds is not None:
        rows = rows.filter(pc.is_in(rows["kind"], pa.array(kinds, pa.string())))
    for name in ("first", "last"):
        rows = rows.set_column(rows.column_names.index(name), name, rows[name].cast(pa.int64()))
    return [Reading(**row) for row in rows.to_pylist()]


def commit(store: Objects, readings: Sequence[Reading]) -> None:
    """Bring in new readings and change old ones, all in one write."""
    if readings:
        now = time.time_ns() // 1_000_000
        rows = pa.Table.from_pylist([vars(reading) | {"changed": now} for reading in readings], SOURCES.schema)
        parts.add(store, SOURCES, rows, lambda merged: merged)


class InForce:
    """One view of the `sources` table. Take it before reading any rows, so that all it lists has been written."""

    _latest: ClassVar[tuple[list[str], InForce] | None] = None

    @classmethod
    def of(cls, store: Objects) -> InForce:
        """Parts never change and their names are unique, so the same listing is the same view."""
        keys, latest = list(store.sizes(SOURCES.folder)), cls._latest
        if latest is None or latest[0] != keys:
            listed = parts.listed(store, SOURCES) if keys else {}
            rows = parts.read(store, SOURCES, listed, ["order", "first", "last", "changed", "in_force"])
            latest = cls._latest = list(listed), cls(rows)
        return latest[1]

    def __init__(self, rows: pa.Table) -> None:
        self._rows = rows
        self._numbers = columns.array(self._rows, "reading")
        spans = self._rows["in_force"].combine_chunks()
        self._lengths = pc.list_value_length(spans).to_numpy()
        self._edges = spans.flatten().to_numpy()
        self._owners = np.repeat(np.arange(len(spans)), self._lengths)
        self._cut = np.unique(self._owners[~np.isin(self._edges, schemas.ALL_TIME)])

    def _lookup(self, values: Array, readings: Array, otherwise: Array | int) -> Array:
        at = columns.find(self._numbers, readings)
        return np.where(at >= 0, np.append(values, 0)[at], otherwise)

    def holds(self, readings: Array) -> Array:
        """Whether each reading is in force, at least in part."""
        return self._lookup(self._lengths, readings, readings <= UNNAMED).astype(bool)

    def order(self, readings: Array) -> Array:
        return self._lookup(columns.array(self._rows, "order"), readings, np.where(readings < 0, -1, 0))

    def period(self, readings: Array) -> tuple[Array, Array]:
        """The first and last time of each reading's rows. A reading without times is of all time."""
        first, last = columns.array(self._rows, "first", 0), columns.array(self._rows, "last", NEVER)
        return self._lookup(first, readings, 0), self._lookup(last, readings, NEVER)

    def long_withdrawn(self, readings: Array) -> Array:
        """Rows of these may be deleted. A command that began before the withdrawal has had a day to read them."""
        old = columns.array(self._rows, "changed") < time.time() * 1000 - DAY
        return self._lookup(old & (self._lengths == 0), readings, 0).astype(bool)

    def select(self, rows: pa.Table) -> pa.Table:
        """The rows in force."""
        readings, numbers = columns.array(rows, "reading"), pc.unique(rows["reading"]).to_numpy()
        if not self.holds(numbers).all():
            rows = rows.filter(self.holds(readings))
        if not np.isin(numbers, self._numbers[self._cut]).any():
            return rows
        at = columns.find(self._numbers, columns.array(rows, "reading"))
        partly = np.isin(at, self._cut)
        if "end" in rows.column_names and "peak" not in rows.column_names:
            return pa.concat_tables([rows.filter(~partly), self._clipped(rows.filter(partly), at[partly])])
        if not {"time", "peak"} & set(rows.column_names):
            return rows
        when = row_times(rows)
        edges = self._owners << _TIME_BITS | np.minimum(self._edges, (1 << _TIME_BITS) - 1)
        inside = edges.searchsorted(at << _TIME_BITS | when, "right") % 2 == 1
        return rows.filter(inside | ~partly)

    def _clipped(self, rows: pa.Table, at: Array) -> pa.Table:
        """Rows that are spans themselves, cut to the spans of their readings."""
        first, last = self._owners.searchsorted(at), self._owners.searchsorted(at, "right")
        pairs = [(row, edge) for row in range(len(rows)) for edge in range(first[row], last[row], 2)]
        row, edge = np.array(pairs, np.int64).reshape(-1, 2).T
        start = np.maximum(columns.array(rows, "start")[row], self._edges[edge])
        end = np.minimum(columns.array(rows, "end")[row], self._edges[edge + 1])
        return columns.changed(rows.take(row), start=start, end=end).filter(start < end)


def row_times(rows: pa.Table) -> Array:
    """The time by which each row belongs to a span. A day's list holds the flares that start on that day."""
    if "peak" in rows.column_names:
        return np.minimum(columns.array(rows, "start", NEVER), columns.array(rows, "peak"))
    return columns.array(rows, "time")
