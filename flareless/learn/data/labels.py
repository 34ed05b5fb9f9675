"""What the flare lists say of each HARP: its flares, the times that they cover, and its group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.features import history
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.store import Store
from flareless.sun import goes as flare_lists
from flareless.sun import spans

DISK = -1  # Stands for a HARP number: the whole Sun, with the flares of no region too.
FLASH_MARGIN = schemas.SLOT  # HMI's 1350 s average reaches 11 minutes past a record's time.


@dataclass(frozen=True)
class Flares:
    """Flares by peak time."""

    start: Array
    peak: Array
    flux: Array

    def __getitem__(self, which: Array) -> Flares:
        return Flares(self.start[which], self.peak[which], self.flux[which])


def _by_harp(harps: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(harps, kind="stable")
    for start, stop in pairwise(columns.run_bounds(harps[order])):
        yield int(harps[order[start]]), order[start:stop]


def _spans_by_region(coverage: pa.Table) -> dict[int, Array]:
    """The starts and ends of what the lists cover: for DISK, for any region (0), and for those with their own lists."""
    found: dict[int, list[spans.Span]] = defaultdict(list, {DISK: [], 0: []})
    covered = zip(columns.array(coverage, "start").tolist(), columns.array(coverage, "end").tolist(), strict=True)
    for span, row in zip(covered, coverage.select(["noaa_ar", "with_regions"]).to_pylist(), strict=True):
        for number in [row["noaa_ar"]] if row["noaa_ar"] else [DISK, *[0] * row["with_regions"]]:
            found[number].append(span)
    shared = spans.union(found[0])
    return {number: np.array(spans.union([(-2, -1), *own, *shared * (number > 0)])).T for number, own in found.items()}


class Events:
    """The store's flares on one flux scale: `scale`, or else the one that the period's flares are listed on."""

    def __init__(
        self,
        store: Store,
        period: tuple[int, int],
        scale: str | None = None,
        *,
        regions: Store | None = None,
        until: int = schemas.NEVER,
    ) -> None:
        """`regions` is the store whose HARP numbers are meant, if another. Flares from `until` on are left out."""
        self.period = period
        listed = store.table(schemas.FLARES)
        listed = flare_lists.distinct(listed.filter(columns.array(listed, "peak") < until))
        self.scale = flare_lists.checked_scale(scale) or flare_lists.scale_of(listed, *period)
        peak = columns.array(listed, "peak")
        converted = (columns.array(listed, "scale") != self.scale) & (peak >= period[0]) & (peak < period[1])
        self.converted = int(converted.sum())
        if self.converted:
            progress.log.warning(
                "%d flares of the period were converted to the %s flux scale", self.converted, self.scale
            )
        self.table: pa.Table = flare_lists.on_scale(listed, self.scale)
        peak = columns.array(self.table, "peak")
        start = np.minimum(columns.array(self.table, "start", schemas.NEVER), peak)
        self._flares = Flares(start, peak, columns.array(self.table, "flux"))
        self._numbers = columns.array(self.table, "noaa_ar", 0)
        self.regions: dict[int, list[int]] = {}
        for pair in (regions or store).table(schemas.REGIONS).to_pylist():
            self.regions.setdefault(pair["harpnum"], []).extend([pair["noaa_ar"]] if pair["noaa_ar"] else [])
        self._spans = _spans_by_region(store.table(schemas.COVERAGE))

    def of_harps(self, harps: Iterable[int]) -> Flares:
        numbers = [number for harp in harps for number in ([DISK] if harp == DISK else self.regions.get(harp, []))]
        return self._flares if DISK in numbers else self._flares[np.isin(self._numbers, numbers)]

    def _covered_until(self, harp: int, time: Array) -> Array:
        """The end of the last span to start by each time in which the lists know every flare of this HARP, or −1."""
        until = np.full(len(time), schemas.NEVER if harp in self.regions or harp == DISK else -1)
        for number in [DISK] if harp == DISK else self.regions.get(harp) or [0]:
            starts, ends = self._spans.get(number, self._spans[min(number, 0)])
            until = np.minimum(until, ends[starts.searchsorted(time, "right") - 1])
        return until

    def heard_until(self, harps: Array, time: Array) -> Array:
        """Each time itself if the lists cover it, and otherwise the last instant before it that they do."""
        heard = np.empty(len(time), np.int64)
        for harp, rows in _by_harp(harps):
            heard[rows] = np.minimum(time[rows], self._covered_until(harp, time[rows]) - 1)
        return heard

    def flaring(self, harps: Array, first: Array, last: Array, least: float) -> Array:
        """1 if a flare of flux `least` or more peaks in (first, last], 0 if none does, NaN if that is unknown."""
        labels = np.empty(len(harps))
        for harp, rows in _by_harp(harps):
            flares = self.of_harps([harp])
            peaks, after, until = flares.peak[flares.flux >= least], first[rows], last[rows]
            flared = peaks.searchsorted(until, "right") > peaks.searchsorted(after, "right")
            labels[rows] = np.where(flared | (until <= self._covered_until(harp, np.maximum(after, 0))), flared, np.nan)
        return labels

    def in_flash_phase(self, harps: Array, time: Array, least: float) -> Array:
        """From 12 minutes before a flare's start to its peak, both ends included."""
        inside = np.empty(len(harps), bool)
        for harp, rows in _by_harp(harps):
            flares = self.of_harps([harp])
            flares = flares[flares.flux >= least]
            begun = np.sort(flares.start - FLASH_MARGIN).searchsorted(time[rows], "right")
            inside[rows] = begun > flares.peak.searchsorted(time[rows])
        return inside

    def write_history(self, harps: Array, time: Array, out: Array) -> None:
        """The 35 history features, NaN where no list with regions covers the time."""
        for harp, rows in _by_harp(harps):
            flares, at = self.of_harps([harp]), time[rows]
            values = history.flare_history(at, flares.peak, flares.flux)
            values[self._covered_until(harp, at) <= at] = np.nan
            out[rows] = values

    def groups(self, harps: Array) -> Array:
        """For each HARP, the lowest HARP number that is linked to it through shared NOAA regions."""
        leader: dict[int, int] = {}

        def lead(harp: int) -> int:
            while leader.get(harp, harp) != harp:
                harp = leader[harp]
            return harp

        holder: dict[int, int] = {}
        for harp, numbers in self.regions.items():
            for number in numbers:
                low, high = sorted((lead(harp), lead(holder.setdefault(number, harp))))
                leader[high] = low
        distinct, which = np.unique(harps, return_inverse=True)
        return np.array([lead(harp) for harp in distinct.tolist()], int)[which]
