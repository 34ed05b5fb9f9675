"""Which records of a period a run covers: some regions, or a cadence."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flareless.arguments import whole_numbers
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import MINUTE
from flareless.sun import times

MAX_HARPS = 100_000


@dataclass(frozen=True)
class Selection:
    harps: tuple[int, ...] = ()
    every_minutes: int = 0

    @classmethod
    def of(cls, harp: object, every: times.Duration | None) -> Selection:
        return cls(whole_numbers("--harp", harp, MAX_HARPS), 0 if every is None else times.cadence(every))

    def keeps(self, table: pa.Table, period: tuple[int, int]) -> Array:
        time = columns.array(table, "time")
        kept = (time >= period[0]) & (time < period[1])
        if self.harps:
            kept &= np.isin(columns.array(table, "harpnum"), self.harps)
        if self.every_minutes:  # A slot starts on a minute of TAI, which is some 35 s before that minute of UTC.
            kept &= -(-time // MINUTE) % self.every_minutes == 0
        return kept


EVERY_RECORD = Selection()
