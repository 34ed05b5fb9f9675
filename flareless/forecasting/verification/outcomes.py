"""What the store knows of each forecast's window: whether it flared, what to expect, and where the region was."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.learn.data.dataset import kept_records
from flareless.learn.data.labels import DISK, Events, region
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR
from flareless.store.store import Store

TRAILING = 120 * DAY
ROTATION = 27 * DAY
_DEGREES_A_DAY = 13.2


@dataclass(frozen=True)
class Task:
    """Forecasts that are scored together: of flux `least` or more, in `horizon` hours from `lead` hours ahead."""

    on_disk: bool
    least: float
    horizon: float
    lead: float

    @property
    def span(self) -> int:
        return round(self.horizon * HOUR)


class Outcomes:
    """Each row is judged on its own `scale`. `series` is the store whose HARP numbers are meant."""

    def __init__(self, store: Store, series: Store, rows: pa.Table) -> None:
        self._store, self._series, self._period = store, series, _period_of(rows)
        self.events = {
            scale: Events(store, _period_of(rows.filter(pc.field("scale") == scale)), scale or None, regions=series)
            for scale in rows["scale"].unique().to_pylist()
        }
        self._any = next(iter(self.events.values()))

    def scales(self, rows: pa.Table) -> list[str]:
        return sorted({self.events[scale].scale for scale in rows["scale"].unique().to_pylist()})

    def without_regions(self, rows: pa.Table) -> int:
        targets = columns.array(rows, "target")
        return int((~np.isin(targets[targets > 0], list(self._any.regions))).sum())

    def flared(self, rows: pa.Table, task: Task, earlier: int = 0) -> Array:
        """1 or 0 for each window, or for the one `earlier` milliseconds before it. NaN where no list covers it."""
        targets, start, labels = (
            columns.array(rows, "target"),
            columns.array(rows, "time") - earlier,
            np.empty(len(rows)),
        )
        for events, own in self._by_scale(rows):
            labels[own] = events.flaring(targets[own], start[own], start[own] + task.span, task.least)
        return labels

    def _by_scale(self, rows: pa.Table) -> list[tuple[Events, Array]]:
        found = [(events, pc.equal(rows["scale"], scale).to_numpy()) for scale, events in self.events.items()]
        return [(events, own) for events, own in found if own.any()]

    def blocks(self, rows: pa.Table, task: Task) -> Array:
        """Rows that rise and fall together: a group of regions, or for the full disk one solar rotation."""
        if task.on_disk:
            return columns.array(rows, "time") // ROTATION
        return self._any.groups(columns.array(rows, "target"))

    def baselines(self, rows: pa.Table, task: Task) -> dict[str, Array]:
        """Two forecasts that take no skill, from what was known at the issue time."""
        lead, rate = round(task.lead * HOUR), np.empty(len(rows))
        targets, time = self._earlier_windows(rows, task)
        for events, own in self._by_scale(rows):
            labels = events.flaring(targets, time, time + task.span, task.least)
            known = ~np.isnan(labels)
            rate[own] = _trailing_mean(time[known] + task.span, labels[known], columns.array(rows, "time")[own] - lead)
        rate[np.isnan(rate)] = columns.array(rows, "label").mean()
        before = self.flared(rows, task, task.span + lead)
        return {"climatology": rate, "persistence": np.where(np.isnan(before), rate, before)}

    def _earlier_windows(self, rows: pa.Table, task: Task) -> tuple[Array, Array]:
        """Targets at each midnight: the disk, NOAA's listed regions or the HARPs in view, or else those forecast."""
        targets, time = columns.array(rows, "target"), columns.array(rows, "time")
        if task.on_disk:
            days = np.arange((time[0] - TRAILING - task.lead * HOUR) // DAY, time[-1] // DAY + 1, dtype=np.int64) * DAY
            return np.full(len(days), DISK), days
        if (targets < 0).all() and len(self._spots):
            return region(columns.array(self._spots, "noaa_ar").astype(int)), columns.array(self._spots, "time")
        day, harps = self._harps_in_view
        return (harps, day * DAY) if len(day) else (targets, time)

    @functools.cached_property
    def _spots(self) -> pa.Table:
        spots = self._store.table(schemas.SUNSPOTS)
        time, listed = columns.array(spots, "time"), columns.array(spots, "noaa_ar", 0) > 0
        return spots.filter(listed & (time >= self._period[0] - TRAILING - DAY) & (time < self._period[1]))

    @functools.cached_property
    def _records(self) -> pa.Table:
        return kept_records(self._series, (self._period[0] - TRAILING - DAY, self._period[1]), ["lon_fwt"])[0]

    @functools.cached_property
    def _harps_in_view(self) -> tuple[Array, Array]:
        next_midnight = -(-columns.array(self._records, "time") // DAY)
        return np.divmod(np.unique(next_midnight << 24 | columns.array(self._records, "harpnum")), 1 << 24)

    def missed_flares(self, rows: pa.Table, task: Task) -> dict[str, int]:
        """The flares in the regional forecasts' windows, and how many of them came from a region that had none."""
        time, targets = columns.array(rows, "time"), columns.array(rows, "target")
        counts = {"flares": 0, "without_forecast": 0, "without_region": 0}
        for events, own in self._by_scale(rows):
            flares = events.flares[events.flares.flux >= task.least]
            firsts, lasts = time[own].searchsorted(flares.peak - task.span), time[own].searchsorted(flares.peak)
            in_window, forecast = lasts > firsts, targets[own]
            for first, last, number in zip(firsts[in_window], lasts[in_window], flares.noaa_ar[in_window], strict=True):
                counts["flares"] += 1
                if not number:
                    counts["without_region"] += 1
                elif not any(number in events.numbers(one) for one in set(forecast[first:last].tolist())):
                    counts["without_forecast"] += 1
        return counts

    def longitudes(self, rows: pa.Table) -> Array:
        """Degrees west at each window's start: as the table gives them, or from the last record or NOAA summary."""
        spots = self._spots
        known = np.array(
            [
                np.r_[columns.array(self._records, "harpnum"), region(columns.array(spots, "noaa_ar").astype(int))],
                np.r_[columns.array(self._records, "time"), columns.array(spots, "time")],
                np.r_[columns.array(self._records, "lon_fwt"), columns.array(spots, "longitude")],
            ]
        )
        # The first column is nobody's, so that every row has one before it.
        known = np.c_[[-(1 << 20), 0, np.nan], known[:, ~np.isnan(known[2])]]
        seen = (known[0].astype(np.int64) << 34) + known[1].astype(np.int64) // 1000
        order, targets, time = np.argsort(seen), columns.array(rows, "target"), columns.array(rows, "time")
        target, then, longitude = known[:, order[seen[order].searchsorted((targets << 34) + time // 1000, "right") - 1]]
        turned = np.where((target == targets) & (time - then < 14 * DAY), (time - then) / DAY * _DEGREES_A_DAY, np.nan)
        given = columns.array(rows, "longitude")
        return np.where(np.abs(given) <= 180, given, longitude + turned)


def _period_of(rows: pa.Table) -> tuple[int, int]:
    time = columns.array(rows, "time")
    return int(time.min()), int(time.max()) + DAY


def _trailing_mean(closed: Array, labels: Array, at: Array) -> Array:
    """The event rate of the windows that closed in the 120 days before each time, or NaN."""
    running = np.r_[0, np.cumsum(labels)]
    first, last = closed.searchsorted(at - TRAILING, "right"), closed.searchsorted(at, "right")
    return (running[last] - running[first]) / np.where(last > first, last - first, np.nan)
