"""Fetch the SHARP segments of records that pass the quality cuts, a day at a time."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless import progress
from flareless.archive.batch import Batch
from flareless.archive.fetch import downloads, jsoc
from flareless.archive.fetch.downloads import Downloads, Segment
from flareless.archive.fetch.jsoc import Jsoc
from flareless.archive.fetch.tally import Tally
from flareless.archive.images import headers
from flareless.errors import BadInput
from flareless.store import columns, schemas
from flareless.store.store import Store
from flareless.sun import times

# Rough means. Files range from a tenth of these sizes to ten times as much.
BYTES = dict.fromkeys(schemas.SEGMENTS, 390_000) | {"conf_disambig": 50_000}


def missing_segments(store: Store, records: pa.Table, wanted: Sequence[str]) -> pa.Table:
    """The records that lack a sound file, with a column for each segment that says whether it is lacking."""
    files = store.table(schemas.SEGMENT_FILES, ["harpnum", "time", "segment", "problem"])
    files, keys = files.filter(files["problem"].is_null()), columns.record_keys(records)
    lacking = {
        name: ~np.isin(keys, columns.record_keys(files.filter(pc.equal(files["segment"], name)))) for name in wanted
    }
    lacking = {name: lacking.get(name, np.zeros(len(keys), bool)) for name in schemas.SEGMENTS}
    cells = {"harpnum": records["harpnum"], "time": columns.array(records, "time"), **lacking}
    return pa.table(cells).filter(np.any(list(lacking.values()), axis=0))


class SegmentFetch:
    def __init__(self, client: Jsoc, series: str, store: Store, tally: Tally) -> None:
        self._client, self._series, self._store, self._tally = client, series, store, tally
        self._downloads = Downloads(store)

    def run(self, missing: pa.Table) -> None:
        def files(rows: pa.Table) -> int:
            return sum(int(columns.array(rows, name).sum()) for name in schemas.SEGMENTS)

        with progress.bar("fetch segments", files(missing), "files") as self._bar:
            for first, last in itertools.pairwise(columns.run_bounds(columns.array(missing, "time") // schemas.DAY)):
                rows = missing[first:last]
                name = f"JSOC/{self._series}/images/{times.spell(columns.array(rows, 'time')[0])[:7]}"
                with self._tally.source(self._store, name) as batch, self._tally.attempt("segments", files(rows)):
                    self._fetch_day(rows, batch)
        self._tally.counts["bytes"] += self._downloads.bytes

    def _fetch_day(self, rows: pa.Table, batch: Batch) -> None:
        time = columns.array(rows, "time")
        harps, slots = np.unique(columns.array(rows, "harpnum")), np.unique(times.to_tai(time))
        record_set = jsoc.record_set(self._series, harps.tolist(), slots.tolist())
        listed = self._client.listing(record_set, ["HARPNUM", "T_REC"], schemas.SEGMENTS)
        places = {keys: at for at, keys in enumerate(zip(listed["HARPNUM"], listed["T_REC"], strict=True))}
        day, offline = times.spell(time[0])[:10], []
        for segment in self._wanted(rows):
            path = listed[segment.name][places[segment.keys]] if segment.keys in places else "no such record"
            if path == downloads.OFFLINE and self._client.can_export and not self._downloads.has(day, _name(segment)):
                offline.append(segment)
            else:
                self._copy(segment, path, day, batch)
        for group in downloads.export_groups(offline):
            with self._tally.attempt("segments", len(group)):
                for segment, path in downloads.exported(self._client, group).items():
                    self._copy(segment, path, day, batch)

    def _wanted(self, rows: pa.Table) -> Iterator[Segment]:
        for row in rows.to_pylist():
            keys = str(row["harpnum"]), times.spell_tai(times.to_tai(row["time"]))
            yield from (Segment(self._series, keys, name) for name in schemas.SEGMENTS if row[name])

    def _copy(self, segment: Segment, path: str, day: str, batch: Batch) -> None:
        name = _name(segment)
        row: dict[str, Any] = {"source": f"JSOC/{name}", "segment": segment.name, "registered": times.now()}
        row |= {"harpnum": int(segment.keys[0]), "time": times.parse(segment.keys[1])}
        with self._tally.attempt("segments", 1):
            try:
                image, place = self._downloads.copy(self._client, path, day, name)
                headers.check_segment_size(image)
                row |= place
                self._tally.counts["segments"] += 1
            except BadInput as error:
                row |= {"stamp": 0, "size": 0, "problem": str(error)}
            batch.add_row(schemas.SEGMENT_FILES, row)
            batch.reasons[row["source"]] = [row["problem"]] if "problem" in row else []
        self._bar.update()


def _name(segment: Segment) -> str:
    """As JSOC's exports name it."""
    return f"{segment.series}.{segment.keys[0]}.{re.sub('[.:]', '', segment.keys[1])}.{segment.name}.fits"
