"""What is known of the flares of each HARP, of each NOAA region and of the whole Sun. What is unknown is NaN."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.features import history
from flareless.store import columns, schemas, tables
from flareless.store.columns import Array
from flareless.store.readings import InForce
from flareless.store.schemas import DAY, HOUR
from flareless.store.store import Store
from flareless.sun import coverage, goes, regions, spans
from flareless.sun.coverage import ANY_REGION, DISK
from flareless.sun.spans import Span

FLASH_MARGIN = schemas.SLOT  # HMI's 1350 s average reaches 11 minutes past a record's time.

_DISK_LOOK_BACK = 1000 * HOUR
_PASSAGE = 14 * DAY  # How long a region takes to cross the disk.
_DEGREES_A_DAY = 13.2
_NUMBERS_IN_VIEW = 20
_LEAST_SHARE, _WHOLE_SHARE = 0.8, 0.999
# The fluxes that each series of history counts.
_SERIES = ((goes.C1, goes.M1), (goes.M1, goes.X1), (goes.X1, np.inf), (goes.C1, np.inf), (goes.C1, np.inf))
# A list cut at operational C1.0 starts at science C1.43. SWPC's whole lists have a fifth more C flares than that.
_CUT_FLOOR, _CUT_OFF_SHARE, _CUT_OFF_LEVEL = 1.43e-6, 0.2, 1.2


def region(number: Array | int) -> Array:
    """What stands for a NOAA region where a HARP number is asked for. DISK stands for the whole Sun."""
    return np.negative(number)


@dataclass(frozen=True)
class Flares:
    """Flares by peak time. `noaa_ar` is 0 where the region is unknown."""

    start: Array
    peak: Array
    flux: Array
    noaa_ar: Array

    def __getitem__(self, which: Array) -> Flares:
        return Flares(self.start[which], self.peak[which], self.flux[which], self.noaa_ar[which])


def _by_harp(harps: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(harps, kind="stable")
    for start, stop in pairwise(columns.run_bounds(harps[order])):
        yield int(harps[order[start]]), order[start:stop]


def _end_of_span(covered: Array, time: Array) -> Array:
    """The end of the last span to start by each time, or −1."""
    return np.r_[-1, covered[:, 1]][covered[:, 0].searchsorted(time, "right")]


class Events:
    """The store's flares on one flux scale: `scale`, or else the one that the period's flares are listed on.

    `flares` and `table` hold those of C1.0 and above. Where a HARP is asked for, DISK and `region` serve too.
    """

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
        self.period, self._of_harps, self._simulated = period, regions or store, store.simulated
        in_force = InForce.of(store)
        listed = tables.read(store, schemas.FLARES, None, in_force)
        self.lists = coverage.judged(listed, tables.read(store, schemas.COVERAGE, None, in_force))
        listed = goes.distinct(listed.filter(columns.array(listed, "peak") < until))
        self.scale = goes.checked_scale(scale) or goes.scale_of(listed, *period)
        self._take_flares(listed)
        self.regions: dict[int, list[int]] = {}
        self._not_in_the_map: set[int] = set()
        for pair in self._of_harps.table(schemas.REGIONS, ["basis"]).to_pylist():
            numbers = self.regions.setdefault(pair["harpnum"], [])
            if pair["noaa_ar"]:
                numbers.append(pair["noaa_ar"])
            elif pair["basis"] == schemas.NOT_IN_THE_MAP:
                self._not_in_the_map.add(pair["harpnum"])
        self._named = {number for one in self.lists for number in one.reach}
        self._known: dict[tuple[object, ...], Array] = {}
        self._warned_of_misfit = False

    def _take_flares(self, listed: pa.Table) -> None:
        kept = goes.once(listed, self.scale)
        peak = columns.array(kept, "peak")
        foreign = (columns.array(kept, "scale") != self.scale) & (peak >= self.period[0]) & (peak < self.period[1])
        self.converted = int(foreign.sum())
        if self.converted:
            progress.log.warning(f"{self.converted} flares of the period were converted to the {self.scale} flux scale")
        self.table: pa.Table = goes.on_scale(listed, self.scale)
        peak = columns.array(self.table, "peak")
        start = np.minimum(columns.array(self.table, "start", schemas.NEVER), peak)
        self.flares = Flares(start, peak, columns.array(self.table, "flux"), columns.array(self.table, "noaa_ar", 0))

    def numbers(self, harp: int) -> list[int]:
        """The NOAA regions of a HARP."""
        return [-harp] if harp < DISK else self.regions.get(harp, [])

    def of_harps(self, harps: Iterable[int]) -> Flares:
        harps = list(harps)
        if DISK in harps:
            return self.flares
        rows = {row for harp in harps for number in self.numbers(harp) for row in self._rows_of.get(number, ())}
        return self.flares[np.array(sorted(rows), int)]

    @functools.cached_property
    def _rows_of(self) -> dict[int, list[int]]:
        return {number: rows.tolist() for number, rows in _by_harp(self.flares.noaa_ar)}

    def covered(self, harp: int, least: float = goes.C1, below: float = np.inf) -> Array:
        """When the lists hold every flare of a HARP with a flux from `least` up to `below`: rows of start and end."""
        if harp == DISK:
            return self.spans(DISK, least, below)
        if harp > DISK and harp not in self.regions:
            return np.zeros((0, 2), np.int64)
        places = frozenset(number if number in self._named else ANY_REGION for number in self.numbers(harp) or [0])
        key = (places, harp in self._not_in_the_map, least, below)
        if key not in self._known:
            each = (map(tuple, self.spans(place, least, below).tolist()) for place in places)
            times = spans.union(functools.reduce(spans.overlap, each))
            if harp in self._not_in_the_map:
                times = spans.without(times, self._unplaced_regions_in_view)
            self._known[key] = np.array(times, np.int64).reshape(-1, 2)
        return self._known[key]

    def spans(self, place: int, least: float = goes.C1, below: float = np.inf) -> Array:
        """As `covered`, for DISK, for ANY_REGION or for a NOAA number."""
        key = (place if place in self._named or place == DISK else ANY_REGION, least, below)
        if key not in self._known:
            times = coverage.known(self.lists, self.scale, place, least, below)
            self._known[key] = np.array(times, np.int64).reshape(-1, 2)
        return self._known[key]

    @functools.cached_property
    def _unplaced_regions_in_view(self) -> list[Span]:
        """While a region flares that no HARP holds, it may be that of a HARP which the map passes over."""
        placed = {number for numbers in self.regions.values() for number in numbers}
        flares = self.flares[~np.isin(self.flares.noaa_ar, [0, *placed])]
        flares = flares[~regions.misfit(flares.noaa_ar, flares.peak)]
        return spans.union(zip((flares.peak - DAY).tolist(), (flares.peak + DAY).tolist(), strict=True))

    def _misfit(self, harp: int, time: Array) -> Array:
        """At which times a HARP's regions cannot have been on the disk, as when its number is near-real-time."""
        numbers = [number for number in self.regions.get(harp, []) if number < 20_000]
        if self._simulated or not numbers or not regions.misfit(numbers, [[time.min()], [time.max()]]).any():
            return np.zeros(len(time), bool)
        # If regions of such numbers flare at the time, the user's files agree with each other.
        peaks = self.flares.peak[np.abs(self.flares.noaa_ar - numbers[0]) <= _NUMBERS_IN_VIEW]
        flaring = peaks.searchsorted(time + _PASSAGE) > peaks.searchsorted(time - _PASSAGE)
        misfit = regions.misfit(numbers, time[:, None]).all(axis=1) & ~flaring
        if misfit.any() and not self._warned_of_misfit:
            progress.log.warning(
                f"HARP {harp} has records at times when its NOAA region {numbers[0]} was not on the disk, so such "
                "records get no flares. If they are near-real-time, remove them and ingest them again with --nrt."
            )
            self._warned_of_misfit = True
        return misfit

    def heard_until(self, harps: Array, time: Array, least: float = _CUT_FLOOR) -> Array:
        """Each time itself if the lists cover it, and otherwise the last instant before it that they do."""
        heard = np.empty(len(time), np.int64)
        for harp, rows in _by_harp(harps):
            heard[rows] = np.minimum(time[rows], _end_of_span(self.covered(harp, least), time[rows]) - 1)
            heard[rows[self._misfit(harp, time[rows])]] = -2
        return heard

    def flaring(self, harps: Array, first: Array, last: Array, least: float) -> Array:
        """1 if a flare of flux `least` or more peaks in (first, last], and 0 if none does.

        NaN unless the lists cover the whole window, whatever happened in it.
        """
        labels = np.empty(len(harps))
        for harp, rows in _by_harp(harps):
            flares = self.of_harps([harp])
            peaks, after, until = flares.peak[flares.flux >= least], first[rows], last[rows]
            flared = peaks.searchsorted(until, "right") > peaks.searchsorted(after, "right")
            known = until <= _end_of_span(self.covered(harp, least), np.maximum(after, 0))
            labels[rows] = np.where(known & ~self._misfit(harp, after), flared, np.nan)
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
        """The 35 history features. One whose look-back is mostly covered is scaled up for the rest; others are NaN."""
        for harp, rows in _by_harp(harps):
            flares, at = self.of_harps([harp]), time[rows]
            values = history.flare_history(at, flares.peak, flares.flux)
            by_series = values.reshape(len(at), len(_SERIES), -1)
            self._restore_cut_off(harp, at, by_series)
            shares: dict[bytes, Array | None] = {}  # Most lists cover every series alike.
            for series, (least, below) in enumerate(_SERIES):
                covered = self.covered(harp, max(least, _CUT_FLOOR), below)
                if covered.tobytes() not in shares:
                    shares[covered.tobytes()] = self._share(harp, at, covered)
                if (share := shares[covered.tobytes()]) is not None:
                    by_series[:, series] /= share
            values[self._misfit(harp, at)] = np.nan
            out[rows] = values

    def _restore_cut_off(self, harp: int, time: Array, by_series: Array) -> None:
        """Add the flares of science C1.0 to C1.4 that a list cut at operational C1.0 can be expected to lack."""
        cut = _end_of_span(self.covered(harp, goes.C1, _CUT_FLOOR), time) <= time
        if cut.any():
            missed = _CUT_OFF_SHARE * by_series[cut, 0]
            for series, energy in ((0, 1), (3, _CUT_OFF_LEVEL), (4, 1 + np.log10(_CUT_OFF_LEVEL))):
                by_series[cut, series] += energy * missed

    def _share(self, harp: int, time: Array, covered: Array) -> Array | None:
        """How much of each look-back is covered, NaN where too little is, or None if all of them are."""
        earliest = time.min() - (_DISK_LOOK_BACK if harp == DISK else 2 * _PASSAGE)
        if _end_of_span(covered, earliest) > time.max():
            return None
        since = np.minimum(self._look_back(harp, time), time - 1)
        share = history.covered_share(time, since, covered)
        share[share >= _WHOLE_SHARE] = 1
        share[(share < _LEAST_SHARE) | (_end_of_span(covered, time) <= time)[:, None]] = np.nan
        return share

    def _look_back(self, harp: int, time: Array) -> Array | int:
        """Since when flares matter. A simulated Sun has no past before its first region."""
        if harp != DISK:
            return self._births[harp] if harp > DISK and harp in self._births else time - _PASSAGE
        return np.maximum(time - _DISK_LOOK_BACK, min(self._births.values(), default=0) if self._simulated else 0)

    @functools.cached_property
    def _births(self) -> dict[int, int]:
        """When each HARP came into view: its first record, unless the store has none of the day before that.

        Then its longitude says when it rose. With none, it is taken to be a day older than its first record.
        """
        records = self._of_harps.table(schemas.RECORDS, ["lon_fwt"])
        time = columns.array(records, "time")
        harps, first = np.unique(columns.array(records, "harpnum"), return_index=True)
        born = time[first]
        watched = time.searchsorted(born - DAY) < time.searchsorted(born)
        in_view = (columns.array(records.take(first), "lon_fwt") + 90) / _DEGREES_A_DAY
        age = np.where(watched, 0, np.nan_to_num(np.clip(in_view * DAY, 0, _PASSAGE), nan=DAY))
        return dict(zip(harps.tolist(), (born - age.astype(np.int64)).tolist(), strict=True))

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
