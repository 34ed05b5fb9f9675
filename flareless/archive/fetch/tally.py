"""What every part of one fetch shares: the selection, the store, and the tally of what came and what did not."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.archive.batch import Batch, faulty_sources
from flareless.archive.fetch.http import Unavailable
from flareless.store import columns, schemas
from flareless.store.schemas import MINUTE, SLOT_MINUTES
from flareless.store.store import Store
from flareless.sun import spans, times
from flareless.sun.spans import Span


@dataclass(frozen=True)
class Selection:
    """Records in a period, every so many minutes on the TAI clock, of some HARPs or (if none is named) of all."""

    period: Span
    minutes: int = SLOT_MINUTES
    harps: tuple[int, ...] = ()

    def slots(self, span: Span) -> range:
        """The T_REC values, in TAI, whose UTC time lies in the span."""
        first, last = (int(times.to_tai(edge)) for edge in span)
        step = self.minutes * MINUTE
        return range(first + -first % step, last, step)

    def record_set(self, series: str, slots: range) -> str:
        """JSOC's ranges include both ends."""
        cadence = f"@{self.minutes}m" if self.minutes > SLOT_MINUTES else ""
        period = f"{times.spell_tai(slots[0])}-{times.spell_tai(slots[-1])}{cadence}"
        return f"{series}[{','.join(map(str, self.harps))}][{period}]"

    def of(self, records: pa.Table) -> pa.Table:
        time = columns.array(records, "time")
        chosen = (time >= self.period[0]) & (time < self.period[1])
        chosen &= times.to_tai(time) % (self.minutes * MINUTE) == 0
        return records.filter(chosen & np.isin(columns.array(records, "harpnum"), self.harps) if self.harps else chosen)

    def missing(self, store: Store, series: str) -> list[Span]:
        """The parts of the period that no earlier fetch gave at this cadence, or at one that includes it."""
        held = store.table(schemas.FETCHED)
        held = held.filter(pc.equal(held["series"], series))
        held = held.filter(self.minutes % columns.array(held, "minutes") == 0)
        owners = columns.array(held, "harpnum", 0)
        covered = (spans.of_table(held.filter(np.isin(owners, (0, harp)))) for harp in self.harps or (0,))
        return spans.union(gap for own in covered for gap in spans.gaps(self.period, own))

    def claim(self, batch: Batch, series: str, held: list[Span]) -> None:
        for start, end in spans.union(held):
            for harp in self.harps or (None,):
                row = {"series": series, "harpnum": harp, "minutes": self.minutes, "start": start, "end": end}
                batch.add_row(schemas.FETCHED, row)


@dataclass
class Tally:
    """`remaining` counts what a service failed to give. `reasons` are faults in what it gave."""

    counts: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    remaining: Counter[str] = field(default_factory=Counter)
    reasons: list[str] = field(default_factory=list)
    problems: dict[str, None] = field(default_factory=dict)
    _faulty_before: dict[Store, set[str]] = field(default_factory=dict)

    @contextlib.contextmanager
    def attempt(self, what: str, amount: int) -> Iterator[None]:
        """If the service fails, so much of the work is left for a later fetch, and the rest goes on."""
        try:
            yield
        except Unavailable as error:
            self.remaining[what] += amount
            self.problems[str(error)] = None

    def save(self, batch: Batch, store: Store) -> None:
        if store not in self._faulty_before:
            self._faulty_before[store] = faulty_sources(store)
        batch.save(store, self._faulty_before[store])
        self.reasons += batch.faults()
