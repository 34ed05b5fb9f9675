"""The 12-minute slots of the TAI clock at which SHARP records stand, and a user's choice among those records."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flareless.arguments import whole_numbers
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import ALL_TIME, MINUTE, SLOT, SLOT_MINUTES
from flareless.sun import times
from flareless.sun.spans import Span

MAX_HARPS = 100_000


def nearest(utc: Any) -> Any:
    """The UTC time of the nearest slot, for one time or an array of them, in milliseconds.

    >>> times.spell(nearest(times.parse("2011-02-15 02:00")))
    '2011-02-15T01:59:26Z'
    """
    return to_utc(_nearest_tai(utc))


def to_utc(tai: Any) -> Any:
    return tai - times.tai_offset(tai)


def _nearest_tai(utc: Any) -> Any:
    return (times.to_tai(utc) + SLOT // 2) // SLOT * SLOT


@dataclass(frozen=True)
class Selection:
    """The records of a period, one in each step of so many minutes, of some HARPs or (if none is named) of all."""

    period: Span = ALL_TIME
    minutes: int = SLOT_MINUTES
    harps: tuple[int, ...] = ()

    @classmethod
    def of(cls, start: times.When, end: times.When, harp: object, every: times.Duration | None) -> Selection:
        """From the options --start, --end, --harp and --every."""
        minutes = SLOT_MINUTES if every is None else times.cadence(every)
        return cls(times.period(start, end), minutes, whole_numbers("--harp", harp, MAX_HARPS))

    def step_of(self, utc: Any) -> Any:
        """The TAI time at which each time's step begins."""
        step = self.minutes * MINUTE
        return _nearest_tai(utc) // step * step

    def steps(self, span: Span) -> range:
        """The TAI times of the steps that begin within a span of UTC."""
        first, last = (int(times.to_tai(edge)) for edge in span)
        step = self.minutes * MINUTE
        return range(first + -first % step, last, step)

    def keeps(self, good: pa.Table) -> Array:
        """Which rows are chosen, of a table of records that have passed the quality cuts.

        A step gives each HARP's first record, because HMI's daily calibrations spoil most of those that stand at
        06:00 and 18:00. A step that began before the period is left out, so the choice does not depend on --start.
        A record may have several rows.
        """
        time, harps = columns.array(good, "time"), columns.array(good, "harpnum")
        kept = (time >= self.period[0]) & (time < self.period[1])
        if self.harps:
            kept &= np.isin(harps, self.harps)
        if self.minutes == SLOT_MINUTES:
            return kept
        steps = self.step_of(time)
        keys, group = np.unique(steps // MINUTE << 24 | harps, return_inverse=True)
        earliest = np.full(len(keys), ALL_TIME[1])
        np.minimum.at(earliest, group, time)
        return kept & (time == earliest[group]) & (to_utc(steps) >= self.period[0])


EVERY_RECORD = Selection()
