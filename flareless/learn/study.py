"""The labelled rows of an evaluation and their folds, which `evaluate` and `dataset` share."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.errors import FlarelessError
from flareless.learn.data.catalogues import READY_MADE
from flareless.learn.data.dataset import Dataset, assemble, kept_records, labelled
from flareless.learn.data.windows import Grid, RecentPast
from flareless.learn.folds import TEST, Folds, make_folds
from flareless.learn.models import ordinal
from flareless.learn.models.training import Examples
from flareless.learn.settings import Settings
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.store import Store
from flareless.sun import times
from flareless.sun.slots import Selection


@dataclass(frozen=True)
class FlaresAhead:
    """What followed each row within the horizon: the first flare that counts, and the largest of any class.

    A flux is NaN where there was no such flare.
    """

    next_flux: Array
    next_peak: Array
    largest_flux: Array


@dataclass(frozen=True)
class Study:
    """The rows are sorted by `folds.unit`."""

    dataset: Dataset
    folds: Folds
    settings: Settings

    @classmethod
    def of(cls, store: Store, settings: Settings) -> Study:
        period, ready_made = times.period(settings.start, settings.end), settings.catalogue == READY_MADE
        dataset = assemble(store, settings.features, period, settings.scale, settings.recipe, ready_made)
        if settings.every:
            dataset = dataset.take(
                np.flatnonzero(Selection(minutes=times.cadence(settings.every)).keeps(dataset.records))
            )
        dataset = labelled(dataset, settings.target, settings.catalogue, settings.seed)
        label = dataset.column("label")
        if not 0 < label.sum() < len(label):
            raise FlarelessError(
                f"{'all' if label.any() else 'none'} of the {len(label):,} rows are followed by a flare of class "
                f"{settings.goes_class} within {settings.horizon:g} h; change --goes-class, --horizon or the period"
            )
        folds = make_folds(dataset.column("group"), dataset.column("time"), label, settings.splitting)
        order = np.argsort(folds.unit, kind="stable")
        dataset = dataset.take(order)
        pa.default_memory_pool().release_unused()  # Arrow would keep the memory of the earlier copies for itself.
        return cls(dataset, dataclasses.replace(folds, unit=folds.unit[order]), settings)

    @functools.cached_property
    def label(self) -> Array:
        return self.dataset.column("label")

    @property
    def has_harps(self) -> bool:
        return "harpnum" in self.dataset.records.column_names

    def table(self, for_ordinal: bool = False) -> Examples:
        """The values that models are fitted on. The ordinal model takes magnitudes, and flares of several sizes."""
        dataset, past = self.dataset, None
        window = Grid.of(self.settings.window, self.settings.window_step)
        if window:
            time = dataset.column("time")
            reach = int(time.min()) - window.length - window.step, int(time.max()) + 1
            dataset = dataclasses.replace(dataset, records=kept_records(dataset.store, reach, schemas.PARAMETERS)[0])
            past = RecentPast(window, dataset.records, self.dataset.records)
            empty = past.empty_steps()
            if empty:
                progress.log.warning(
                    f"{empty} of the window's {past.steps} steps hold no record: the store's records are too far "
                    "apart, or span too little time. Give a longer --window-step or a shorter --window."
                )
        levels = self._levels() if for_ordinal and self.has_harps else self.label[:, None]
        values = dataset.matrix(magnitudes=for_ordinal)
        del dataset
        pa.default_memory_pool().release_unused()
        return Examples(values, levels, tuple(self.dataset.names), past, past.own if past else None)

    def _levels(self) -> Array:
        harps, time, target = self.dataset.column("harpnum"), self.dataset.column("time"), self.settings.target
        others = [least for least in ordinal.LEVELS if not np.isclose(least, target.least, atol=0)]
        labels = [self.dataset.events.flaring(harps, time, time + target.horizon, least) for least in others]
        return np.column_stack([self.label, *(one for one in labels if not np.isnan(one).all())]).astype(np.float32)

    def counts(self) -> dict[str, Any]:
        """Of all the rows, of those that some fold tests, and of those that some fold trains on."""
        time, folds = self.dataset.column("time"), self.folds
        counts = self.dataset.counts | {"first": times.spell(time.min()), "last": times.spell(time.max())}
        if self.has_harps:
            counts["harps"] = len(np.unique(self.dataset.column("harpnum")))
        for name, units in (("tested", folds.roles == TEST), ("trained", folds.roles >= 0)):
            rows = np.take(units.any(axis=0), folds.unit)
            counts[name] = {
                "rows": int(rows.sum()),
                "positives": int(self.label[rows].sum()),
                "first": times.spell(time[rows].min()),
                "last": times.spell(time[rows].max()),
            }
        return counts

    def keys(self) -> pa.Table:
        """Each row's `harpnum`, `time`, `group`, `noaa_ars` (as text, such as 11429,11430) and `label`."""
        records = self.dataset.records
        if self.has_harps:
            harpnum = records["harpnum"]
            harps, which = np.unique(self.dataset.column("harpnum"), return_inverse=True)
            spelled = [",".join(map(str, self.regions_of(harp))) for harp in harps.tolist()]
            numbers = pa.array(spelled, pa.string()).take(which)
        else:
            harpnum, numbers = pa.nulls(len(records), pa.int32()), records["noaa_ar"].cast(pa.string())
        cells = {"harpnum": harpnum, "time": records["time"], "group": records["group"], "noaa_ars": numbers}
        return pa.table(cells | {"label": self.label.astype(np.int8)})

    def regions_of(self, harp: int) -> list[int]:
        return sorted(self.dataset.events.regions.get(harp, []))

    @functools.cached_property
    def outcomes(self) -> FlaresAhead:
        rows = len(self.label)
        found = FlaresAhead(np.full(rows, np.nan), np.zeros(rows, np.int64), np.full(rows, np.nan))
        if not self.has_harps:
            return found
        harps, time, target = self.dataset.column("harpnum"), self.dataset.column("time"), self.settings.target
        order = np.argsort(harps, kind="stable")
        for start, stop in pairwise(columns.run_bounds(harps[order])):
            own = order[start:stop]
            flares = self.dataset.events.of_harps([int(harps[own[0]])])
            if not len(flares.peak):
                continue
            edges = flares.peak.searchsorted(time[own, None] + [0, target.horizon], "right")
            largest = np.maximum.reduceat(np.r_[flares.flux, 0], edges.ravel())[::2]
            found.largest_flux[own] = np.where(edges[:, 1] > edges[:, 0], largest, np.nan)
            positive, flares = own[self.label[own]], flares[flares.flux >= target.least]
            first = flares.peak.searchsorted(time[positive], "right")
            found.next_flux[positive], found.next_peak[positive] = flares.flux[first], flares.peak[first]
        return found
