"""All that one fetch asks of JSOC: the region map, keywords, SHARP segments and AIA frames."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flareless.archive.batch import Batch
from flareless.archive.fetch import aia_frames, claims, jsoc, sharp_keywords, sharp_segments
from flareless.archive.fetch.http import NotFound, Unavailable
from flareless.archive.fetch.jsoc import Jsoc
from flareless.archive.fetch.sharp_keywords import LORENTZ, SHARP, SeriesFetch
from flareless.archive.fetch.tally import Tally
from flareless.archive.ingest import region_map
from flareless.errors import BadInput, FlarelessError
from flareless.store import columns, schemas
from flareless.store.store import Store
from flareless.sun import quality, regions, times
from flareless.sun.slots import Selection
from flareless.sun.spans import Span
from flareless.tables.sheet import parse_sheet

FIRST_DAY = times.parse("2010-01-01 00:00")

_MAP = "region map"


@dataclass(frozen=True)
class Wanted:
    """`aia_source` is None if no frames are wanted. `refresh` asks again for the keywords that are held."""

    series: sharp_keywords.Series
    segments: Sequence[str] = ()
    aia_source: str | None = None
    refresh: bool = False


class SdoFetch:
    def __init__(self, client: Jsoc, store: Store, selection: Selection, wanted: Wanted, tally: Tally) -> None:
        self._client, self._store, self._selection, self._wanted, self._tally = client, store, selection, wanted, tally
        self._map: Batch | None = None
        self._series: list[SeriesFetch] = []

    def choose_regions(self, noaa: Sequence[int]) -> None:
        """Add the HARPs of these NOAA regions to the selection."""
        pairs = self._read_map().rows(schemas.REGIONS) if self._map_is_due() else self._store.table(schemas.REGIONS)
        numbers, harps = columns.array(pairs, "noaa_ar", 0), columns.array(pairs, "harpnum")
        wanted = regions.full_numbers(noaa)
        unknown = np.setdiff1d(wanted, numbers)
        if len(unknown):
            raise FlarelessError(f"JSOC's region map has no HARP for NOAA region {unknown[0]}")
        chosen = {*self._selection.harps, *harps[np.isin(numbers, wanted)].tolist()}
        self._selection = dataclasses.replace(self._selection, harps=tuple(sorted(chosen)))

    def plan(self) -> dict[str, int]:
        planned = {"records": self._count(self._client, self._wanted.series)}
        if self._wanted.series is SHARP:
            # If cgem.Lorentz alone is out of order, the rest of JSOC is still asked.
            client = self._client if self._client.down else Jsoc(self._client.patience)
            planned["lorentz_records"] = self._count(client, LORENTZ)
        return planned | self._plan_images() if self._wanted.segments or self._wanted.aia_source else planned

    def run(self) -> None:
        store, wanted = self._store, self._wanted
        if wanted.series is SHARP and self._map_is_due():
            with self._tally.attempt("region_maps", 1):
                self._save_map(self._map or self._read_map())
        for series in self._series:
            series.run(store)
        if wanted.segments:
            missing = sharp_segments.missing_segments(store, self._kept(), wanted.segments)
            sharp_segments.SegmentFetch(self._client, wanted.series.name, store, self._tally).run(missing)
        if wanted.aia_source:
            if wanted.refresh or not len(store.table(schemas.CALIBRATION)):
                aia_frames.fetch_calibration(self._client, store, self._tally)
            slots = np.unique(columns.array(self._kept(), "time"))
            lacking = aia_frames.missing_frames(store, wanted.aia_source, slots)
            aia_frames.FrameFetch(self._client, wanted.aia_source, store, self._tally).run(lacking)

    def _count(self, client: Jsoc, series: sharp_keywords.Series) -> int:
        self._series.append(SeriesFetch(client, series, self._selection, self._tally))
        return self._series[-1].count(self._missing(series.name, self._selection))

    def _plan_images(self) -> dict[str, int]:
        """Records that are still to come are counted before the quality cuts, and bytes are an estimate."""
        held, coming, planned = self._kept(), self._series[0].counts, {"estimated_bytes": 0}
        for first, last in coming:
            held = held.filter((columns.array(held, "time") < first) | (columns.array(held, "time") >= last))
        if self._wanted.segments:
            lacking_images = sharp_segments.missing_segments(self._store, held, self._wanted.segments)
            records = len(lacking_images) + sum(coming.values())
            planned["records_with_images"] = records
            planned["estimated_bytes"] += records * sum(map(sharp_segments.BYTES.__getitem__, self._wanted.segments))
        if self._wanted.aia_source:
            slots = sum(min(count, len(self._selection.steps(block))) for block, count in coming.items())
            lacking = aia_frames.missing_frames(
                self._store, self._wanted.aia_source, np.unique(columns.array(held, "time"))
            )
            planned["frames"] = sum(len(own) + slots for own in lacking.values())
            planned["estimated_bytes"] += planned["frames"] * aia_frames.BYTES_PER_FRAME[self._wanted.aia_source]
        return planned

    def _missing(self, name: str, selection: Selection) -> list[Span]:
        return [selection.period] if self._wanted.refresh else claims.missing(self._store, name, selection)

    def _kept(self) -> pa.Table:
        """The selected records that are known to pass the cuts."""
        good = quality.kept(self._store.table(schemas.RECORDS, ["quality", "obs_vr"]).drop_null())
        return good.filter(self._selection.keeps(good))

    def _map_is_due(self) -> bool:
        return bool(self._missing(_MAP, Selection(self._selection.period)))

    def _read_map(self) -> Batch:
        def read(content: bytes) -> Batch:
            batch = Batch()
            batch.reasons[_MAP] = region_map.add_map(parse_sheet(content, region_map.LAYOUT), batch)
            if not len(batch.rows(schemas.REGIONS)):
                raise BadInput("the region map is empty")
            return batch

        try:
            self._map = self._client.get(jsoc.MAP_PATH, {}, read)
        except NotFound as error:
            raise Unavailable(f"the region map: {error}") from None
        return self._map

    def _save_map(self, read: Batch) -> None:
        with self._tally.source(self._store, f"JSOC/{_MAP}", [schemas.ALL_TIME]) as batch:
            batch.reasons[f"JSOC/{_MAP}"] = read.reasons[_MAP]
            batch.add(schemas.REGIONS, read.rows(schemas.REGIONS))
            # The map holds every HARP that had settled when it was read.
            claims.add(batch, _MAP, [(FIRST_DAY, times.now() - SHARP.settled_after)])
