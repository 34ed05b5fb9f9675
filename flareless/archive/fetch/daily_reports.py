"""Fetch NOAA's daily Solar Region Summaries, and the flare forecasts that it issued."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.archive.batch import Batch
from flareless.archive.fetch import claims, noaa
from flareless.archive.fetch.noaa import Noaa
from flareless.archive.fetch.tally import Tally
from flareless.archive.ingest import noaa_forecasts, sunspots
from flareless.errors import BadInput
from flareless.store import columns, schemas
from flareless.store.schemas import DAY, MINUTE, NEVER, Table
from flareless.store.store import Store
from flareless.sun import spans, times
from flareless.sun.slots import Selection
from flareless.sun.spans import Span
from flareless.tables.inputs import InputFile

_SETTLED_AFTER = 2 * DAY  # A corrected copy may follow the next day.


@dataclass(frozen=True)
class Product:
    """A report that is issued `due` after each midnight. Its rows' column `dated_by` gives that day.

    `current` are SWPC's files of the latest reports, best first. `archived` ends the name of a day's own file.
    """

    name: str
    table: Table
    read: Callable[[InputFile, Batch], list[str]]
    dated_by: str
    due: int
    current: tuple[str, ...]
    archived: str
    mark: bytes


SUMMARIES = Product(
    name="region_summaries",
    table=schemas.SUNSPOTS,
    read=sunspots.read,
    dated_by="time",
    due=30 * MINUTE,
    current=("/text/solar-regions.txt", "/json/solar_regions.json"),
    archived="SRS",
    mark=b"srs number",
)
FORECASTS = Product(
    name="noaa_forecasts",
    table=schemas.NOAA_FORECASTS,
    read=noaa_forecasts.read,
    dated_by="issued",
    due=DAY - noaa_forecasts.NOTICE,
    current=("/text/3-day-solar-geomag-predictions.txt",),
    archived="RSGA",
    mark=b"sdf number",
)


class ReportFetch:
    """The reports of the days that the period touches. `missing` are the days to ask for."""

    def __init__(self, product: Product, services: Noaa, store: Store, period: Span, refresh: bool = False) -> None:
        self._product, self._noaa, self._store = product, services, store
        last = min(period[1] - 1, times.now() - product.due) // DAY * DAY
        days = (period[0] // DAY * DAY, last + DAY)
        self.missing = spans.union([days]) if refresh else claims.missing(store, product.name, Selection(days))

    def run(self, tally: Tally) -> None:
        name = self._product.name
        with progress.bar(f"fetch {name.replace('_', ' ')}", spans.day_count(self.missing), "days") as bar:
            for month, wanted in noaa.by_month(self.missing):
                rows, reasons = self._month(wanted)
                given = [(day, day + DAY) for day in np.unique(self._days(rows)).tolist()]
                tally.counts[name] += len(given)
                tally.counts[f"days_without_{name}"] += spans.day_count(wanted) - len(given)
                if given or reasons:
                    # A corrected summary may drop a region. A forecast's rows reach into the days of later ones.
                    replaces = spans.union(given) if self._product is SUMMARIES else []
                    with tally.source(self._store, f"SWPC/{name}/{month}", replaces) as batch:
                        batch.reasons[f"SWPC/{name}/{month}"] = reasons
                        batch.add(self._product.table, rows)
                        claims.add(
                            batch, name, spans.overlap(given, [(0, (times.now() - _SETTLED_AFTER) // DAY * DAY)])
                        )
                bar.update(spans.day_count(wanted))

    def _month(self, wanted: list[Span]) -> tuple[pa.Table, list[str]]:
        """Each day's rows come from one file, the best that has that day."""
        lacking, parts, reasons = noaa.days(wanted), [self._product.table.schema.empty_table()], []
        for rows, faults in self._current if spans.overlap(wanted, [(times.now() - noaa.RECENT, NEVER)]) else ():
            parts.append(rows.filter(np.isin(self._days(rows), lacking)))
            lacking = np.setdiff1d(lacking, self._days(rows)).tolist()
            reasons += faults if len(parts[-1]) else []
        files, _ = self._noaa.archived(
            self._product.archived, [(day, day + DAY) for day in lacking], self._product.mark
        )
        if files:
            try:
                rows, faults = self._read(b"\n".join(files.values()))
                parts.append(rows.filter(np.isin(self._days(rows), lacking)))
            except BadInput as error:
                faults = [str(error)]
            reasons += faults
        return pa.concat_tables(parts), reasons

    @functools.cached_property
    def _current(self) -> list[tuple[pa.Table, list[str]]]:
        replies = (self._noaa.current(path, self._read) for path in self._product.current)
        return [reply for reply in replies if reply]

    def _read(self, content: bytes) -> tuple[pa.Table, list[str]]:
        batch = Batch()
        reasons = self._product.read(InputFile("reply", len(content), 0, content), batch)
        return batch.rows(self._product.table).select(self._product.table.schema.names), reasons

    def _days(self, rows: pa.Table) -> columns.Array:
        return columns.array(rows, self._product.dated_by) // DAY * DAY
