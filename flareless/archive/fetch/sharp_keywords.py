"""Fetch a JSOC series of keywords in blocks of days, each checked against JSOC's own count."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flareless import progress
from flareless.archive.batch import Batch
from flareless.archive.fetch import jsoc
from flareless.archive.fetch.http import Unavailable
from flareless.archive.fetch.jsoc import Columns, Jsoc
from flareless.archive.fetch.tally import Selection, Tally
from flareless.archive.ingest import keywords
from flareless.parameter_names import FORCES
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.schemas import DAY, SLOT_MINUTES
from flareless.store.store import Store
from flareless.sun import quality, spans, times
from flareless.sun.spans import Span
from flareless.tables import formats
from flareless.tables.sheet import sheet_of

RECORDS_PER_REQUEST = 5000

_BLOCK_DAYS, _LONGEST_BLOCK_DAYS = 10, 90
_SHARP_KEYS = ("quality", "obs_vr", "noaa_ars", *(name for name in schemas.RECORD_NUMBERS if name not in FORCES))


@dataclass(frozen=True)
class Series:
    """JSOC may still add records that are younger than `settled_after`, so such days are asked for each time."""

    name: str
    keys: Sequence[str]
    settled_after: int


# A definitive HARP is processed only after it has left the disk.
SHARP = Series(jsoc.SHARP, _SHARP_KEYS, 60 * DAY)
SHARP_NRT = Series(jsoc.SHARP_NRT, _SHARP_KEYS, DAY)
LORENTZ = Series(jsoc.LORENTZ, [f"{name}1" for name in FORCES], 60 * DAY)


class SeriesFetch:
    def __init__(self, client: Jsoc, series: Series, selection: Selection, tally: Tally) -> None:
        self._client, self._series, self._selection, self._tally = client, series, selection, tally
        self._what = "lorentz" if series is LORENTZ else "keyword"
        self.counts: dict[Span, int] = {}

    def count(self, missing: Sequence[Span]) -> int:
        """Ask how many records each block holds."""
        days = min(_BLOCK_DAYS * self._selection.minutes // SLOT_MINUTES, _LONGEST_BLOCK_DAYS)
        for block in spans.blocks(missing, days):
            if slots := self._selection.slots(block):
                with self._tally.attempt(f"{self._what}_days", spans.day_count([block])):
                    self.counts[block] = self._count(slots)
        return sum(self.counts.values())

    def run(self, store: Store) -> None:
        # A force without its SHARP record has no QUALITY, and would pass the cuts unchecked.
        known, unknown = None, []
        if self._series is LORENTZ and self.counts:
            known = columns.record_keys(store.table(schemas.RECORDS, []))
            unknown = self._selection.missing(store, SHARP.name)
        with progress.bar(f"fetch {self._series.name}", sum(self.counts.values()), "records") as bar:
            for block, count in self.counts.items():
                with self._tally.attempt(f"{self._what}_days", spans.day_count([block])):
                    self._fetch_block(store, block, count, known, unknown)
                bar.update(count)

    def _count(self, slots: range) -> int:
        return self._client.count(self._selection.record_set(self._series.name, slots))

    def _listed(self, slots: range, expected: int) -> list[Columns]:
        """JSOC names no limit on a reply, so one that is short of the count is asked for again in halves."""
        size = -(-len(slots) // -(-expected // RECORDS_PER_REQUEST)) if expected else 0
        keys = ["HARPNUM", "T_REC", *map(str.upper, self._series.keys)]
        pieces = [slots[first : first + size] for first in range(0, len(slots), size)] if size else []
        replies = [self._client.listing(self._selection.record_set(self._series.name, one), keys) for one in pieces]
        if sum(len(reply["T_REC"]) for reply in replies) >= expected:
            return replies
        if len(slots) == 1:
            raise Unavailable("JSOC: it lists fewer records than it counts")
        halves = slots[: len(slots) // 2], slots[len(slots) // 2 :]
        return [reply for half in halves for reply in self._listed(half, self._count(half))]

    def _fetch_block(self, store: Store, block: Span, count: int, known: Array | None, unknown: list[Span]) -> None:
        read, settled = Batch(), times.now() - self._series.settled_after
        replies = self._listed(self._selection.slots(block), count)
        if replies:
            table = {key: list(itertools.chain(*(reply[key] for reply in replies))) for key in replies[0]}
            keywords.add_keywords(sheet := sheet_of(formats.grid_of(table, keywords.LAYOUT)), read)
            read.reasons[f"{self._series.name} {times.spell(block[0])[:10]}"] = [
                f"[{table['HARPNUM'][line - 1]}][{table['T_REC'][line - 1]}]: {fault}"
                for line, fault in sheet.faults.items()
            ]
        batch, records = Batch(), read.rows(schemas.RECORDS)
        if known is None:
            self._tally.counts["records"] += quality.rejections(records).null_count
            self._tally.rejected.update(columns.tally(quality.rejections(records)))
        else:
            records = records.filter(columns.find(known, columns.record_keys(records)) >= 0)
            self._tally.counts["lorentz_records"] += len(records)
        batch.reasons = read.reasons
        batch.add(schemas.RECORDS, records)
        batch.add(schemas.REGIONS, read.rows(schemas.REGIONS))
        # A day without a record may be an outage that JSOC will fill, so it stays unknown.
        days = (np.unique(columns.array(records, "time") // DAY) * DAY).tolist()
        held = [(max(day, block[0]), min(day + DAY, block[1])) for day in days]
        self._tally.counts[f"days_without_{self._what}_data"] += spans.day_count(spans.gaps(block, held))
        unsettled = [(settled, block[1]), *unknown]
        self._selection.claim(batch, self._series.name, spans.gaps(block, [*spans.gaps(block, held), *unsettled]))
        self._tally.save(batch, store)
