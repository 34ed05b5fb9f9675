"""Each row's recent past on a regular grid, as places among the records. No value is copied."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flareless.errors import UsageError
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import MINUTE, SLOT
from flareless.sun import times

MAX_STEPS = 1000

_USUAL_STEPS = 12
_SLACK = MINUTE  # A leap second moves the records against the clock.
_TIME_BITS = 38
_ROWS_LOOKED_AT = 4096


@dataclass(frozen=True)
class Grid:
    """From `length` milliseconds before a row to the row itself, in steps of `step`."""

    length: int
    step: int

    @classmethod
    def of(cls, window: times.Duration | None, step: times.Duration | None) -> Grid | None:
        if window is None:
            if step is not None:
                raise UsageError("--window-step needs --window")
            return None
        length = times.duration("--window", window)
        if length % SLOT:
            raise UsageError(f"--window is {window!r}; records are 12 minutes apart, so give a multiple of that")
        if step is None:
            slots = length // SLOT
            count = next(count for count in range(min(slots, _USUAL_STEPS), slots + 1) if slots % count == 0)
            apart = length // count
        else:
            apart = times.duration("--window-step", step)
        if apart % SLOT or length % apart:
            raise UsageError(f"--window-step is {step!r}; give a multiple of 12 minutes that divides {window}")
        if length // apart >= MAX_STEPS:
            raise UsageError(f"that window has over {MAX_STEPS:,} steps; give a longer --window-step")
        return cls(length, apart)

    @property
    def steps(self) -> int:
        return self.length // self.step + 1


def _keys(records: pa.Table) -> Array:
    """Whole seconds beneath the HARP's number, so that each HARP's records are a rising run."""
    return columns.array(records, "harpnum").astype(np.int64) << _TIME_BITS | columns.array(records, "time") // 1000


class RecentPast:
    """A step takes the HARP's latest record since the step before. If there is none, it is a gap."""

    def __init__(self, window: Grid, records: pa.Table, rows: pa.Table) -> None:
        """`rows` are some of the `records`."""
        self.window, self.steps = window, window.steps
        keys = _keys(records)
        self._order = np.argsort(keys, kind="stable")
        self._sorted, self._row_keys = keys[self._order], _keys(rows)
        self.own = self._order[self._sorted.searchsorted(self._row_keys)]

    def empty_steps(self) -> int:
        """How many steps are a gap for every row, judged from rows across the table."""
        count = len(self.own)
        rows = np.arange(0, count, count // _ROWS_LOOKED_AT + 1)
        return int((self.places(rows) < 0).all(axis=0).sum())

    def places(self, rows: Array) -> Array:
        """(rows, steps) among the records, oldest first and the row's own last. A gap is −1."""
        places, keys, step = np.empty((self.steps, len(rows)), np.int32), self._row_keys[rows], self.window.step // 1000
        places[-1] = self.own[rows]
        for back in range(1, self.steps):
            latest = keys - back * step + _SLACK // 1000
            found = self._sorted.searchsorted(latest, "right") - 1
            places[-1 - back] = np.where((found >= 0) & (self._sorted[found] > latest - step), self._order[found], -1)
        return places.T
