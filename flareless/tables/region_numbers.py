"""NOAA region numbers as tables write them."""

from __future__ import annotations

import re

from flareless.tables.sheet import MISSING, whole_number


def listed_number(text: str) -> int:
    """A region's number as it is written, or 0 if unknown. JSOC's unknown integer is the most negative one."""
    bare = re.sub(r"^(NOAA|AR|\s)+", "", text, flags=re.IGNORECASE)
    return 0 if bare.removesuffix(".0") == "-2147483648" else whole_number(bare, 100_000)


def noaa_number(text: str) -> int:
    """A region's full number, or 0 if unknown. Four digits in the SDO era are 10000 short."""
    number = listed_number(text)
    return number + 10_000 if 0 < number < 10_000 else number


def noaa_numbers(text: str) -> tuple[int, ...]:
    if text.lower() in MISSING:
        return ()
    parts = re.findall(r"\b\d\d[,\s']\d{3}\b|[^,;\s\[\]']+", text)
    return tuple(number for number in map(noaa_number, parts) if number)
