"""Add a FITS file to a batch: a SHARP segment with its record's keywords, or an AIA frame."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flareless.archive.batch import Batch
from flareless.archive.images import headers
from flareless.archive.ingest import region_map
from flareless.errors import BadInput
from flareless.fits.image import FitsImage, Header
from flareless.store import schemas
from flareless.store.storage import objects
from flareless.store.store import Store
from flareless.sun import plausibility, times
from flareless.tables import region_numbers
from flareless.tables.inputs import InputFile


@dataclass(frozen=True)
class Options:
    """`nrt` says that the store is the near-real-time one, or with None that the files are known to belong in it.

    `corrected` says that the frames have had their degradation divided out, though their headers may not.
    """

    copy: bool = False
    nrt: bool | None = False
    corrected: bool = False


class Registrar:
    """A file is copied only if that was asked for, or if workers could not reach it where it lies."""

    def __init__(
        self, store: Store, batch: Batch, options: Options, row_of: Callable[[InputFile], Mapping[str, str]]
    ) -> None:
        self._store, self._batch, self._options, self._row_of = store, batch, options, row_of
        self._described: set[tuple[int, int]] = set()
        self._now = times.now()

    def register(self, source: InputFile) -> list[str]:
        """Returns what is wrong with the file."""
        row: dict[str, Any] = {"source": source.name, "stamp": source.stamp, "size": source.size}
        row["registered"] = self._now
        try:
            image = FitsImage(source.read, source.size)
        except BadInput as error:
            self._add_unreadable(source.name, row | {"problem": str(error)})
            raise
        is_frame = "AIA" in (image.header.text("TELESCOP") + image.header.text("INSTRUME")).upper()
        if not any(name in image.header for name in ("T_REC", "T_OBS", "DATE-OBS", "DATE_OBS")):
            keyword_row = self._row_of(source)
            image.header = headers.with_keywords(image.header, keyword_row)
            is_frame |= "exptime" in keyword_row and "harpnum" not in keyword_row
        if is_frame:
            row |= headers.describe_frame(image.header, image.shape)
            row["corrected"] |= self._options.corrected
        else:
            row |= headers.identity(source.name, image.header, self._options.nrt)
        faults = []
        try:
            image.check_length()
            if is_frame:
                headers.check_frame(image.header, row)
            else:
                headers.check_segment(row["segment"], image)
                faults = self._describe(image.header, row["harpnum"], row["time"])
            row["copy"] = self._copied(source)
        except BadInput as error:
            row["problem"], faults = str(error), [str(error)]
        self._batch.add_row(schemas.FRAMES if is_frame else schemas.SEGMENT_FILES, row)
        return faults

    def _add_unreadable(self, name: str, row: dict[str, Any]) -> None:
        """Its earlier registration or its name may still say whose file it is, so that the record gets this reason."""
        with contextlib.suppress(BadInput):
            self._batch.add_row(schemas.SEGMENT_FILES, row | headers.identity(name, Header({}), self._options.nrt))
            return
        for table, (earlier, places) in self._registered.items():
            if name in places:
                self._batch.add_row(table, earlier.slice(places[name], 1).to_pylist()[0] | row | {"copy": None})

    @functools.cached_property
    def _registered(self) -> dict[schemas.Table, tuple[pa.Table, dict[str, int]]]:
        """Each table of files, and where each file stands in it."""
        found = {table: self._store.table(table) for table in (schemas.SEGMENT_FILES, schemas.FRAMES)}
        return {
            table: (rows, {name: at for at, name in enumerate(rows["source"].to_pylist())})
            for table, rows in found.items()
        }

    def _copied(self, source: InputFile) -> str | None:
        out_of_reach = objects.is_remote(self._store.root) and not objects.is_remote(source.name)
        if not (self._options.copy or out_of_reach or source.content is not None):
            return None
        content = source.read()
        digest = f"{objects.stamp_of(content):016x}"
        key = f"images/{digest[:2]}/{digest}-{len(content)}.fits"
        self._store.write(key, content)
        return key

    def _describe(self, header: Header, harpnum: int, time: int) -> list[str]:
        """Take a record's keywords from the first of its segments that has them. Returns why any are left out."""
        if "T_REC" not in header or (harpnum, time) in self._described:
            return []
        record = {name: header.number(name.upper()) for name in schemas.RECORD_NUMBERS}
        record = {name: value for name, value in record.items() if math.isfinite(value)}
        measured = [name for name in record if name in plausibility.RANGES]
        faults = [
            f"{name.upper()} is {record[name]:g}, outside {plausibility.RANGES[name]}, so its parameters are left out"
            for name in measured
            if plausibility.impossible(name, np.float64(record[name]))  # type: ignore[arg-type]
        ]
        if faults:
            record = {name: value for name, value in record.items() if name not in measured}
        if "OBS_VR" in header:
            record["obs_vr"] = header.number("OBS_VR")
        if "QUALITY" in header:
            record["quality"] = headers.quality(header)
        if "NOAA_ARS" in header or "NOAA_AR" in header:
            every, main = (region_numbers.noaa_numbers(header.text(name)) for name in ("NOAA_ARS", "NOAA_AR"))
            region_map.add_pairs(
                self._batch, [(harpnum, every or main)], None if every or not main else schemas.ONE_OF_ITS_REGIONS
            )
        self._batch.add_row(schemas.RECORDS, record | {"harpnum": harpnum, "time": time})
        self._described.add((harpnum, time))
        return faults[:1]
