"""NOAA's numbering of active regions."""

from __future__ import annotations

from typing import Any

import numpy as np

from flareless.store.columns import Array
from flareless.store.schemas import DAY
from flareless.sun import times

_REGION_10000_FROM = times.parse("2002-06-14 00:00")
_LAST_9000S_UNTIL = _REGION_10000_FROM + 100 * DAY

# The number of a region in view on each 1 January and 1 July from 1996, from SWPC's summaries and flare lists.
_IN_VIEW = np.array(
    [
        *(7937, 7975, 8007, 8057, 8128, 8258, 8423, 8606, 8812, 9062, 9289, 9518, 9763, 10017, 10237, 10394),
        *(10533, 10639, 10715, 10784, 10841, 10897, 10933, 10962, 10979, 10998, 11010, 11022, 11038, 11084),
        *(11139, 11242, 11388, 11514, 11639, 11782, 11938, 12100, 12251, 12376, 12476, 12559, 12621, 12664),
        *(12693, 12714, 12731, 12743, 12754, 12769, 12795, 12837, 12921, 13046, 13178, 13357, 13535, 13729),
        *(13939, 14128, 14328),
    ]
)
_HALF_YEARS = (np.datetime64("1996-01") + 6 * np.arange(len(_IN_VIEW))).astype("datetime64[ms]").astype(np.int64)
_MOST_A_DAY = 2  # The busiest half-year had 1.4 new regions a day.
_SLACK_TIME, _SLACK_NUMBERS = 45 * DAY, 25


def full_numbers(listed: Any, time: Any = None) -> Array:
    """Regions' true numbers, from those listed at `time` (UTC milliseconds; by default, the SDO era). 0 stays 0.

    Region 10000 appeared on 2002-06-14. Since then many lists drop the fifth digit, and some add one to older regions.

    >>> full_numbers([1944, 11944, 0]).tolist(), int(full_numbers(17981, times.parse("1996-07-31 08:35")))
    ([11944, 11944, 0], 7981)
    """
    listed = np.asarray(listed)
    last_four = listed % 10_000
    full = last_four + 10_000
    if time is not None:
        older = (time < _REGION_10000_FROM) | ((time < _LAST_9000S_UNTIL) & (last_four >= 9000))
        full = np.where(older, last_four, full)
    return np.where((listed > 0) & (listed < 20_000), full, listed).astype(listed.dtype)


def numbers_in_view(time: Any) -> tuple[Array, Array]:
    """The least and the greatest number that a region on the disk at `time` can have, with room to spare."""
    earlier, later = np.asarray(time) - _SLACK_TIME, np.asarray(time) + _SLACK_TIME
    least = np.interp(earlier, _HALF_YEARS, _IN_VIEW, left=0)
    greatest = np.interp(later, _HALF_YEARS, _IN_VIEW) + _MOST_A_DAY * np.maximum(later - _HALF_YEARS[-1], 0) / DAY
    return least.astype(int) - _SLACK_NUMBERS, greatest.astype(int) + _SLACK_NUMBERS


def misfit(numbers: Any, time: Any) -> Array:
    """Which regions cannot have been on the disk at their times. 0, the unknown region, fits any time.

    >>> misfit([11429, 11149, 0], times.parse("2012-03-07 00:24")).tolist()
    [False, True, False]
    """
    numbers, (least, greatest) = np.asarray(numbers), numbers_in_view(time)
    return (numbers > 0) & ((numbers < least) | (numbers > greatest))
