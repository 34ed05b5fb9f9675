"""Fetch a JSOC series of keywords in blocks of days, each checked against JSOC's own count."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.archive.batch import Batch
from flareless.archive.fetch import claims, jsoc
from flareless.archive.fetch.http import Unavailable
from flareless.archive.fetch.jsoc import Columns, Jsoc
from flareless.archive.fetch.tally import Tally
from flareless.archive.ingest import keywords
from flareless.errors import BadInput
from flareless.parameter_names import FORCES
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.schemas import ALL_TIME, DAY, MINUTE, SLOT, SLOT_MINUTES
from flareless.store.store import Store
from flareless.sun import quality, spans, times
from flareless.sun.slots import Selection, to_utc
from flareless.sun.spans import Span
from flareless.tables.sheet import make_sheet

RECORDS_PER_REQUEST = 5000

_BLOCK_DAYS, _LONGEST_BLOCK_DAYS = 10, 90
_RANGES_PER_REQUEST = 60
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
    """`counts` says how many records stand at the starts of each block's steps."""

    def __init__(self, client: Jsoc, series: Series, selection: Selection, tally: Tally) -> None:
        self._client, self._series, self._selection, self._tally = client, series, selection, tally
        self._what = "lorentz" if series is LORENTZ else "keyword"
        self.counts: dict[Span, int] = {}

    def count(self, missing: Sequence[Span]) -> int:
        days = min(_BLOCK_DAYS * self._selection.minutes // SLOT_MINUTES, _LONGEST_BLOCK_DAYS)
        for block in spans.blocks(missing, days):
            if steps := self._selection.steps(block):
                with self._tally.attempt(f"{self._what}_days", spans.day_count([block])):
                    self.counts[block] = self._count(steps)
        return sum(self.counts.values())

    def run(self, store: Store) -> None:
        if not self.counts:
            return
        # A force without its SHARP record has no QUALITY, and would pass the cuts unchecked.
        sharps, unknown = None, []
        if self._series is LORENTZ:
            sharps = store.table(schemas.RECORDS, ["quality", "obs_vr"])
            unknown = claims.missing(store, SHARP.name, self._selection)
        with progress.bar(f"fetch {self._series.name}", sum(self.counts.values()), "records") as bar:
            for block, count in self.counts.items():
                with self._tally.attempt(f"{self._what}_days", spans.day_count([block])):
                    replies = self._sharps(block) if sharps is None else self._forces(block, sharps)
                    self._save(store, block, replies, sharps, unknown)
                bar.update(count)

    def _sharps(self, block: Span) -> list[Columns]:
        """Each step's first record. Where that is spoilt, the next two; and then all the rest of the step."""
        steps = self._selection.steps(block)
        replies = self._listed(steps, self.counts[block])
        if self._selection.minutes == SLOT_MINUTES:
            return replies
        spoilt, _ = self._unfinished(replies, steps)
        replies += self._further(self._slots_of(spoilt, SLOT, 3 * SLOT))
        spoilt, empty = self._unfinished(replies, steps)
        later = [*self._slots_of(spoilt, 3 * SLOT, steps.step), *self._slots_of(empty, 0, steps.step)]
        return replies + self._further(later)

    def _unfinished(self, replies: list[Columns], steps: range) -> tuple[Array, Array]:
        """The steps in which some HARP has only spoilt records so far, and those with no record at all."""
        records = self._read(replies)[0].rows(schemas.RECORDS)
        seen, good = (
            set(zip(self._steps_of(rows).tolist(), columns.array(rows, "harpnum").tolist(), strict=True))
            for rows in (records, quality.kept(records))
        )
        return np.array(sorted({step for step, _ in seen - good}), int), np.setdiff1d(steps, self._steps_of(records))

    def _steps_of(self, records: pa.Table) -> Array:
        return self._selection.step_of(columns.array(records, "time"))

    def _slots_of(self, steps: Array, first: int, last: int) -> list[int]:
        slots = (steps[:, None] + np.arange(first, min(last, self._selection.minutes * MINUTE), SLOT)).ravel()
        return list(slots[slots < times.to_tai(self._selection.period[1])].tolist())

    def _forces(self, block: Span, sharps: pa.Table) -> list[Columns]:
        steps, good = self._selection.steps(block), quality.kept(sharps)
        chosen = good.filter(self._selection.keeps(good) & np.isin(self._steps_of(good), steps))
        later = np.setdiff1d(times.to_tai(columns.array(chosen, "time")), steps)
        return self._listed(steps, self.counts[block]) + self._further(later.tolist())

    def _further(self, slots: list[int]) -> list[Columns]:
        runs, replies = jsoc.runs(sorted(slots)) if slots else [], []
        for first in range(0, len(runs), _RANGES_PER_REQUEST):
            some = list(itertools.chain(*runs[first : first + _RANGES_PER_REQUEST]))
            replies += self._listed(some, self._count(some))
        return replies

    def _record_set(self, slots: Sequence[int]) -> str:
        return jsoc.record_set(self._series.name, self._selection.harps, slots)

    def _count(self, slots: Sequence[int]) -> int:
        return self._client.count(self._record_set(slots))

    def _listed(self, slots: Sequence[int], expected: int) -> list[Columns]:
        """JSOC names no limit on a reply, so one that is short of the count is asked for again in halves."""
        if not expected:
            return []
        size = -(-len(slots) // -(-expected // RECORDS_PER_REQUEST))
        pieces = [slots[first : first + size] for first in range(0, len(slots), size)]
        replies = [self._client.listing(self._record_set(piece), self._keys) for piece in pieces]
        if sum(len(reply["T_REC"]) for reply in replies) >= expected:
            return replies
        if len(slots) == 1:
            raise Unavailable("JSOC: it lists fewer records than it counts")
        halves = slots[: len(slots) // 2], slots[len(slots) // 2 :]
        return [reply for half in halves for reply in self._listed(half, self._count(half))]

    @property
    def _keys(self) -> list[str]:
        return ["HARPNUM", "T_REC", *map(str.upper, self._series.keys)]

    def _read(self, replies: list[Columns]) -> tuple[Batch, list[str]]:
        batch, table = Batch(), {key: [value for reply in replies for value in reply[key]] for key in self._keys}
        if not table["T_REC"]:
            return batch, []
        try:
            sheet = make_sheet(table, keywords.LAYOUT)
            reasons = keywords.add_keywords(sheet, batch)
        except BadInput as error:
            raise Unavailable(f"JSOC: its keywords cannot be read: {error}") from None
        for line in sheet.faults:
            record = f"[{table['HARPNUM'][line - 1]}][{table['T_REC'][line - 1]}]:"
            reasons = [reason.replace(f"line {line}:", record) for reason in reasons]
        return batch, reasons

    def _save(
        self, store: Store, block: Span, replies: list[Columns], sharps: pa.Table | None, unknown: list[Span]
    ) -> None:
        read, reasons = self._read(replies)
        records = read.rows(schemas.RECORDS)
        if sharps is None:
            records = self._first_of_each_step(records)
            self._tally.counts["records"] += quality.rejections(records).null_count
            self._tally.rejected.update(columns.tally(quality.rejections(records)))
        else:
            records = records.filter(columns.find(columns.record_keys(sharps), columns.record_keys(records)) >= 0)
            self._tally.counts["lorentz_records"] += len(records)
        # A day without a record may be an outage that JSOC will fill, so it stays unknown.
        days = np.unique(np.r_[columns.array(records, "time"), to_utc(self._steps_of(records))] // DAY * DAY)
        empty = spans.gaps(block, [(day, day + DAY) for day in days.tolist()])
        self._tally.counts[f"days_without_{self._what}_data"] += spans.day_count(empty)
        unsettled = (times.now() - self._series.settled_after, block[1])
        name = f"JSOC/{self._series.name}/{times.spell(block[0])[:10]}"
        with self._tally.source(store, name) as batch:
            batch.reasons[name] = reasons
            batch.add(schemas.RECORDS, records)
            batch.add(schemas.REGIONS, read.rows(schemas.REGIONS))
            claims.add(batch, self._series.name, spans.gaps(block, [*empty, unsettled, *unknown]), self._selection)

    def _first_of_each_step(self, records: pa.Table) -> pa.Table:
        """Each HARP's first good record, and the spoilt ones that stand at a step's start."""
        good = quality.rejections(records).is_null().to_numpy(zero_copy_only=False)
        kept = times.to_tai(columns.array(records, "time")) == self._steps_of(records)
        kept[good] = dataclasses.replace(self._selection, period=ALL_TIME).keeps(records.filter(good))
        return records.filter(kept)
