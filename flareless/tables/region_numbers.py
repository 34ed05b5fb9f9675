"""NOAA region numbers as tables write them."""

from __future__ import annotations

import re

from flareless.sun import regions
from flareless.tables.sheet import MISSING, whole_number

# SolarSoft's Latest Events gives the place and then any region, as in `N10E20 ( 1420 )`.
_AFTER_PLACE = re.compile(r"[NS]\d\d ?[EW][\d*]{2,3}\s*(?:\(\s*(\d*)\s*\))?", re.IGNORECASE)


def listed_number(text: str) -> int:
    """A region's number as it is written, or 0 if unknown. JSOC's unknown integer is the most negative one."""
    placed = _AFTER_PLACE.fullmatch(text)
    if placed:
        return whole_number(placed[1] or "0", 100_000)
    bare = re.sub(r"^(NOAA|AR|\s)+", "", text, flags=re.IGNORECASE)
    return 0 if bare.removesuffix(".0") == "-2147483648" else whole_number(bare, 100_000)


def noaa_number(text: str) -> int:
    """The full number of a region of the SDO era, or 0 if unknown."""
    return int(regions.full_numbers(listed_number(text)))


def noaa_numbers(text: str) -> tuple[int, ...]:
    if text.lower() in MISSING:
        return ()
    parts = re.findall(r"\b\d\d[,\s']\d{3}\b|[^,;\s\[\]']+", text)
    return tuple(number for number in map(noaa_number, parts) if number)
