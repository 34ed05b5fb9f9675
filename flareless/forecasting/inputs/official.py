"""NOAA's own forecasts, as they stood at each issue time."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from flareless.forecasting.inputs.evidence import Evidence
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import DAY, MINUTE

_MINUTE_BITS = 28


class Official:
    def __init__(self, table: pa.Table) -> None:
        number, day = columns.array(table, "noaa_ar", 0), columns.array(table, "time") // DAY
        keys = _keys(number, day, columns.array(table, "issued"))
        order = np.argsort(keys, kind="stable")
        self._keys, self._classes = keys[order], columns.array(table, "goes_class")[order]
        self._probabilities = columns.array(table, "probability")[order]

    def probabilities(self, numbers: Array, start: Array, known: Array) -> Array:
        """For C, M and X, the last figures issued by `known` for the UTC day that holds most of the 24 h from `start`.

        The number 0 is the full disk. NaN where NOAA gave none.
        """
        wanted, found = _keys(numbers, (start + DAY // 2) // DAY, known), []
        for goes_class in "CMX":
            own = self._classes == goes_class
            keys, probabilities = np.r_[-1, self._keys[own]], np.r_[np.nan, self._probabilities[own]]
            last = keys.searchsorted(wanted, "right") - 1
            found.append(np.where(keys[last] >> _MINUTE_BITS == wanted >> _MINUTE_BITS, probabilities[last], np.nan))
        return np.column_stack(found)

    def of_disk(self, start: Array, known: Array) -> Evidence:
        """The log odds of M and X. For a day that NOAA has not reached yet, those of the day before."""
        disk = np.zeros(len(start), int)
        own, before = (self.probabilities(disk, time, known)[:, 1:] for time in (start, start - DAY))
        chance = np.clip(np.where(np.isnan(own), before, own), 0.01, 0.99)
        return Evidence(np.log(chance / (1 - chance)), np.isfinite(chance[:, 0]).astype(float))


def _keys(numbers: Array, day: Array, issued: Array) -> Array:
    return (numbers.astype(np.int64) << 18 | day) << _MINUTE_BITS | issued // MINUTE
