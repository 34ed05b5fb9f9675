"""What was known at each issue time: the regions in view, their latest records, and the flares so far."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from flareless.features import history
from flareless.learn.data.families import Family
from flareless.learn.data.labels import DISK, Events
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR
from flareless.store.store import Store

IN_VIEW = DAY
FRESH = 6 * HOUR
# A list may lag: its service is down, or it was read from a file and ends with its last flare's day.
HISTORY_GRACE = DAY
REGION_HISTORY = tuple(f"history_{series}_{hours}h" for series in ("c", "logflux") for hours in (6, 24, 1000))
DISK_HISTORY = tuple(f"history_logflux_{hours}h" for hours in (24, 1000))

# These span decades and are taken as log10(|x| + floor), the floor being a tiny region's value.
_FLOORS = {"usflux": 1e20, "totusjz": 1e11, "totusjh": 10, "absnjzh": 10, "savncpp": 1e12, "totpot": 1e21}
_FLOORS |= {"meanpot": 100, "area_acr": 10, "totbsq": 1e8, "totfx": 10, "totfy": 10, "totfz": 10}


def _to_magnitudes(values: Array, family: Family) -> None:
    np.abs(values, out=values)  # A twist or a force counts the same in either sense.
    if family.is_image:
        np.log1p(values, out=values)
    for column, name in enumerate(family.names):
        if floor := _FLOORS.get(name.removeprefix("computed_").removeprefix("true_")):
            values[:, column] = np.log10(values[:, column] + floor)


def in_view(records: pa.Table, times: Array) -> tuple[Array, Array]:
    """For each sorted time and each HARP seen in the 24 h up to it: the time's index and the latest record's."""
    harps, time = columns.array(records, "harpnum"), columns.array(records, "time")
    order = np.argsort(harps, kind="stable")
    found = [np.zeros((2, 0), int)]
    for start, stop in pairwise(columns.run_bounds(harps[order])):
        own = order[start:stop]
        issues = np.arange(times.searchsorted(time[own[0]]), times.searchsorted(time[own[-1]] + IN_VIEW, "right"))
        latest = own[time[own].searchsorted(times[issues], "right") - 1]
        found.append(np.array([issues, latest])[:, times[issues] - time[latest] <= IN_VIEW])
    issues, latest = np.hstack(found)
    order = np.argsort(issues, kind="stable")
    return issues[order], latest[order]


@dataclass(frozen=True)
class Situations:
    """One row per issue time and region in view, with its latest record. `issue` indexes `times`."""

    store: Store
    events: Events
    times: Array
    issue: Array
    records: pa.Table

    @classmethod
    def at(cls, store: Store, events: Events, records: pa.Table, times: Array) -> Situations:
        issue, latest = in_view(records, times)
        return cls(store, events, times, issue, records.take(latest))

    def __len__(self) -> int:
        return len(self.issue)

    @property
    def harps(self) -> Array:
        return columns.array(self.records, "harpnum")

    @property
    def time(self) -> Array:
        return self.times[self.issue]

    @property
    def age(self) -> Array:
        return self.time - columns.array(self.records, "time")

    @property
    def numbered(self) -> Array:
        return np.isin(self.harps, [harp for harp, numbers in self.events.regions.items() if numbers])

    def usable(self, max_longitude: float) -> Array:
        """Whether each row's magnetogram is fresh, and from where a model has seen others."""
        return (self.age <= FRESH) & ~(np.abs(columns.array(self.records, "lon_fwt")) > max_longitude)

    def inputs(self, families: Mapping[str, Family], max_longitude: float) -> dict[str, Array]:
        """Each family's values on the scale that models take them, NaN where missing or not usable."""
        found, usable = {"history": self._history(self.harps, self.time, REGION_HISTORY)}, self.usable(max_longitude)
        for kind, family in families.items():
            values = np.empty((len(self), len(family.names)), np.float32 if family.is_image else float)
            family.write(self.store, self.events, self.records, values)
            if not family.own:
                _to_magnitudes(values, family)
            values[~usable] = np.nan
            found[kind] = values
        return found

    def disk_history(self) -> Array:
        return self._history(np.full(len(self.times), DISK), self.times, DISK_HISTORY)

    def history_is_stale(self, harps: Array, time: Array) -> Array:
        unheard = time - self.events.heard_until(harps, time)
        return (unheard > HOUR) & (unheard < HISTORY_GRACE)

    def _history(self, harps: Array, time: Array, names: tuple[str, ...]) -> Array:
        values = np.empty((len(time), len(history.NAMES)))
        heard = self.events.heard_until(harps, time)
        # Hours that no list has heard of are not quiet ones, so history stands still through them.
        self.events.write_history(harps, np.where(time - heard < HISTORY_GRACE, heard, time), values)
        return np.log1p(values[:, [history.NAMES.index(name) for name in names]])
