"""Which NOAA regions each HARP holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

import numpy as np

from flareless.archive.batch import Batch
from flareless.archive.ingest import keywords
from flareless.store import schemas
from flareless.tables.headings import NAMES, Layout
from flareless.tables.region_numbers import noaa_numbers
from flareless.tables.sheet import Sheet

LAYOUT = Layout.of(("harpnum", "noaa_ars")).also(noaa_ars=NAMES["noaa_ar"])

# JSOC's whole map names 97% of NOAA's numbers. But for one outage, it never leaves out more than two in a row.
_WHOLE_MAP, _MOST_IN_A_ROW, _IN_VIEW = 0.9, 2, 10


def add_pairs(batch: Batch, pairs: Iterable[tuple[int, tuple[int, ...]]], basis: str | None = None) -> None:
    """A HARP that is known to hold no region gets a row with a null number."""
    for harpnum, numbers in pairs:
        for number in numbers or [None]:
            batch.add_row(schemas.REGIONS, {"harpnum": harpnum, "noaa_ar": number, "basis": basis})


def add_map(sheet: Sheet, batch: Batch) -> list[str]:
    harps, numbers = keywords.harp_numbers(sheet), sheet.convert("noaa_ars", noaa_numbers, (), object)
    held: dict[int, tuple[int, ...]] = {}
    for harp, own in zip(harps[sheet.sound()].tolist(), numbers[sheet.sound()], strict=True):
        held[harp] = tuple(sorted({*held.get(harp, ()), *own}))
    add_pairs(batch, held.items())
    if 1 in held and harps.min() > 0 and set(sheet.faults) <= set(sheet.lines):
        passed_over = set(_without_a_region(held)) - set(harps.tolist())
        add_pairs(batch, ((harp, ()) for harp in passed_over), schemas.NOT_IN_THE_MAP)
    return sheet.reasons()


def _without_a_region(held: Mapping[int, tuple[int, ...]]) -> Iterator[int]:
    """JSOC's map lists only HARPs with a region. Those between have none, where hardly a NOAA number is left over."""
    named = np.array(sorted({number for numbers in held.values() for number in numbers}))
    if not len(named) or len(named) < _WHOLE_MAP * (named[-1] - named[0] + 1):
        return
    outages = np.flatnonzero(np.diff(named) > _MOST_IN_A_ROW + 1)
    began, ended = named[outages] - _IN_VIEW, named[outages + 1] + _IN_VIEW
    for before, after in pairwise(sorted(harp for harp in held if held[harp])):
        low, high = sorted((held[before][0], held[after][0]))
        if not ((began <= high) & (low <= ended)).any():
            yield from range(before + 1, after)
