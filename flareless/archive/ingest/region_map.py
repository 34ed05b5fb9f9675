"""Which NOAA regions each HARP holds."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from flareless.archive.batch import Batch
from flareless.store import schemas
from flareless.store.columns import Array
from flareless.tables.region_numbers import noaa_numbers
from flareless.tables.sheet import Layout, Sheet, whole_number

SPELLINGS = {"harpnum": ("harpnum", "harp", "harp_number", "harp_id"), "noaa_ars": ("noaa_ars", "noaa_regions")}
LAYOUT = Layout(SPELLINGS | {"noaa_ars": (*SPELLINGS["noaa_ars"], "noaa_ar", "noaa")}, ("harpnum", "noaa_ars"))


def add_pairs(batch: Batch, pairs: Iterable[tuple[int, tuple[int, ...]]]) -> None:
    """A HARP that is known to hold no region gets a row with a null number."""
    for harpnum, numbers in pairs:
        for number in numbers or [None]:
            batch.add_row(schemas.REGIONS, {"harpnum": harpnum, "noaa_ar": number})


def harp_numbers(sheet: Sheet) -> Array:
    harps = sheet.convert("harpnum", whole_number, -1, np.int32)
    sheet.reject(harps < 0, "the HARP number is missing")
    return harps


def add_from_sheet(batch: Batch, sheet: Sheet, harps: Array, column: str = "noaa_ars") -> None:
    numbers = sheet.convert(column, noaa_numbers, (), object)
    kept = ~np.isin(sheet.lines, list(sheet.faults))
    add_pairs(batch, set(zip(harps[kept].tolist(), numbers[kept], strict=True)))


def add_map(sheet: Sheet, batch: Batch) -> list[str]:
    harps = harp_numbers(sheet)
    add_from_sheet(batch, sheet, harps)
    # JSOC's map lists only HARPs with a region, so those that it passes over have none. Later ones stay unknown, as do
    # those that an excerpt passes over, or whose line could not be read.
    listed = set(harps.tolist())
    if 1 in listed and len(listed) > max(listed) / 10 and min(listed) > 0 and set(sheet.faults) <= set(sheet.lines):
        add_pairs(batch, ((harp, ()) for harp in set(range(1, max(listed))) - listed))
    return sheet.reasons()
