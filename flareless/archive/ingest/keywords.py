"""Tables of SHARP keywords."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa

from flareless.archive.batch import Batch
from flareless.archive.ingest import region_map
from flareless.errors import BadInput
from flareless.parameter_names import FORCES
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.sun import quality
from flareless.tables import region_numbers
from flareless.tables.sheet import NO_TIME, Layout, Sheet, whole_number

LAYOUT = Layout(
    {
        "time": ("t_rec", "true_time", "time_tai", "time_utc", "timestamp", "datetime"),
        "date": (),
        **region_map.SPELLINGS,
        "noaa_ar": (),
        "label": ("flarenumber",),
        **dict.fromkeys(("quality", "obs_vr", *schemas.RECORD_NUMBERS), ()),
        # cgem.Lorentz gives sums over the whole box, which tell the future, and masked ones with this suffix.
        **{name: (f"{name}1",) for name in FORCES},
    },
    ("time",),
    numeric=frozenset(("obs_vr", *schemas.RECORD_NUMBERS)),
)
_HARP_IN_NAME = re.compile(
    r"^(\d{1,6})\.[a-z]+(?:#.*)?$|harp(?:num)?(?:_cea_720s)?[-_. ]?(\d{1,6})(?![\ds])", re.IGNORECASE
)


def quality_bits(text: str) -> int:
    """QUALITY as an unsigned 32-bit number, whether written in hexadecimal or as a signed integer."""
    if re.fullmatch(r"0x[0-9a-f]{1,8}", text, re.IGNORECASE):
        return int(text, 16)
    number = whole_number(text.removeprefix("-"), 1 << 32)
    return -number % (1 << 32) if text.startswith("-") else number


def record_times(sheet: Sheet) -> Array:
    """UTC, to the second."""
    in_tai = re.search(r"t.?rec|true.?time|tai", sheet.headings["time"], re.IGNORECASE) is not None
    time = sheet.times("time", in_tai)
    sheet.reject(time == NO_TIME, "the time is missing")
    return (time + 500) // 1000 * 1000


def add_keywords(sheet: Sheet, batch: Batch, named_harp: int | Array = -1) -> list[str]:
    """`named_harp` is the number in the file's name, or each row's, for a table that has no column of them."""
    cells = {"time": record_times(sheet)}
    cells |= {name: sheet.nullable_numbers(name) for name in schemas.RECORD_NUMBERS if name in sheet}
    if "obs_vr" in sheet:
        cells["obs_vr"] = sheet.numbers("obs_vr")
    if "quality" in sheet:
        cells["quality"] = sheet.convert("quality", quality_bits, schemas.UNKNOWN_QUALITY, np.int64)
    if "harpnum" not in sheet and "noaa_ar" in sheet and "label" in sheet:
        _add_catalogue(batch, sheet, cells)
        return sheet.reasons()
    if "harpnum" not in sheet and np.any(named_harp < 0):
        raise BadInput("no HARPNUM column, and the file's name (such as 377.csv or harp_377.csv) gives none")
    harps = region_map.harp_numbers(sheet) if "harpnum" in sheet else np.full(len(sheet), named_harp, np.int32)
    if "noaa_ars" in sheet:
        region_map.add_from_sheet(batch, sheet, harps)
    elif "noaa_ar" in sheet:
        region_map.add_from_sheet(batch, sheet, harps, "noaa_ar")
        batch.notes.add("NOAA_AR names one region of a HARP; `flareless ingest regions` adds any others")
    cells["harpnum"] = harps
    given = pa.schema(field for field in schemas.RECORDS.schema if field.name in cells)
    batch.add(schemas.RECORDS, sheet.kept(columns.build(given, cells)))
    return sheet.reasons()


def harp_in_name(file_name: str) -> int:
    """−1 if the name gives none."""
    named = _HARP_IN_NAME.search(file_name)
    return int(named[1] or named[2]) if named else -1


def _add_catalogue(batch: Batch, sheet: Sheet, cells: dict[str, Array]) -> None:
    """A ready-made catalogue: keyed by NOAA region, with its authors' labels."""
    numbers, labels = sheet.convert("noaa_ar", region_numbers.noaa_number, 0, np.int32), sheet.numbers("label")
    sheet.reject((numbers == 0) | np.isnan(labels), "the region or the label is missing")
    for row, reason in enumerate(quality.rejections(columns.build(schemas.RECORDS.schema, cells)).to_pylist()):
        if reason:
            sheet.reject(np.array([row]), reason)
    table = columns.build(schemas.CATALOGUE.schema, cells | {"noaa_ar": numbers, "label": labels > 0})
    batch.add(schemas.CATALOGUE, sheet.kept(table))
