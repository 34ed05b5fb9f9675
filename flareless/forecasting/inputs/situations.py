"""The HARPs and NOAA regions that are in play at each issue time, and what is known of them."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from flareless.errors import UsageError
from flareless.features import sunspots
from flareless.forecasting.inputs import evidence
from flareless.forecasting.inputs.activity import Activity
from flareless.forecasting.inputs.evidence import MEMORY, Evidence
from flareless.forecasting.inputs.official import Official
from flareless.learn.data.dataset import kept_records
from flareless.learn.data.labels import Events
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.schemas import DAY
from flareless.store.store import Store

MAX_TARGETS = 1_000_000

_HARP_IN_VIEW = DAY
_LATELY = 5 * DAY  # A region stays in play this long after a flare.
_AFTER_LISTING = 2 * DAY  # And through the two summaries after its last.
_BEHIND_THE_LIMB = 120  # Degrees west. Two days past the limb, no flare of a region is seen.
_SUMMARY_IS_FRESH = DAY + sunspots.ISSUE_DELAY


@dataclass(frozen=True)
class Sources:
    """What a forecast reads. `store` is the one that holds the records, which may be the near-real-time store."""

    store: Store
    records: pa.Table
    events: Events
    summaries: sunspots.Summaries
    official: Official

    @classmethod
    def read(cls, main: Store, store: Store, period: tuple[int, int], events: Events) -> Sources:
        records, _ = kept_records(store, period, [*schemas.PARAMETERS, "lat_fwt", "lon_fwt"])
        summaries, official = main.table(schemas.SUNSPOTS), main.table(schemas.NOAA_FORECASTS)
        time = columns.array(summaries, "time")
        summaries = summaries.filter((time >= period[0] - 2 * sunspots.PASSAGE) & (time < period[1]))
        return cls(store, records, events, sunspots.Summaries(summaries), Official(official))


@dataclass(frozen=True)
class Magnetogram(Evidence):
    """A family's standardised values for each HARP row, their `age`, and which of its columns were `absent`."""

    age: Array
    absent: Array


@dataclass(frozen=True)
class Rows:
    """A row for each issue time and number. Rows that are not `shown` count only toward the disk."""

    issue: Array
    numbers: Array
    shown: Array

    def __len__(self) -> int:
        return len(self.issue)


@dataclass(frozen=True)
class Harps(Rows):
    """In order of issue time and number. `records` has each row's latest record, usable or not."""

    records: pa.Table
    numbered: Array


@dataclass(frozen=True)
class Regions(Rows):
    """A region is `listed` by a recent summary, is `flaring`, or else stands for a HARP that holds no such region.

    The number is then the HARP's first, or 0. `unheard` is how long before the known time its flare list ends.
    """

    listed: Array
    flaring: Array
    history: Evidence
    unheard: Array
    sunspots: Array
    latitude: Array
    longitude: Array


@dataclass(frozen=True)
class Situations:
    """Data are known up to `known`. `pairs` has the HARP row and the region row of each region that a HARP holds."""

    sources: Sources
    issued: Array
    known: Array
    harps: Harps
    regions: Regions
    pairs: tuple[Array, Array]
    activity: Activity
    sun: Evidence
    unplaced: Evidence
    summary_trust: Array
    magnetograms: dict[str, Magnetogram] = field(default_factory=dict)
    withheld: frozenset[str] = frozenset()

    @classmethod
    def at(cls, sources: Sources, issued: Array, latency: int = 0) -> Situations:
        known = issued - latency
        activity, harps = Activity(sources.events, issued, known), _harps(sources, known)
        summary_trust = evidence.fading(issued - sources.summaries.latest(known) - _SUMMARY_IS_FRESH)
        listed, flaring = _in_play(sources, known)
        keys = np.union1d(listed, flaring)
        pairs, lone = _pairs(sources.events, harps, keys)
        first_numbers = [min(sources.events.regions.get(harp) or [0]) for harp in harps.numbers[lone].tolist()]
        every = np.r_[keys, evidence.keys(harps.issue[lone], np.array(first_numbers, int))]
        issue, numbers, in_play = every >> 32, every & 0xFFFFFFFF, np.arange(len(every)) < len(keys)

        history, unheard = activity.of_regions(numbers, issue)
        # A HARP whose regions are unknown, or cannot be its own, has no known flares either.
        lone_known = known[harps.issue[lone]]
        heard = sources.events.heard_until(harps.numbers[lone], lone_known)
        history.trust[len(keys) :] *= heard >= lone_known - unheard[len(keys) :]
        listings = sources.summaries.listed
        last = listings.last(numbers, known[issue])
        # JSOC's map gives a HARP its number from its first record. While summaries come, we wait for NOAA to give it.
        named = (numbers > 0) & ((last >= 0) | (summary_trust[issue] < 1))
        regions = Regions(
            issue=issue,
            numbers=numbers,
            shown=(in_play | (named & np.r_[in_play[: len(keys)], harps.shown[lone]])) & _first_of_each(every),
            listed=np.isin(every, listed),
            flaring=np.isin(every, flaring),
            history=history,
            unheard=unheard,
            sunspots=sources.summaries.of_regions(numbers, known[issue]),
            latitude=listings.column("latitude", last),
            longitude=listings.longitude(last, issued[issue]),
        )
        sun, unplaced = activity.of_sun(), activity.unplaced()
        return cls(sources, issued, known, harps, regions, pairs, activity, sun, unplaced, summary_trust)

    @property
    def harp_ages(self) -> Array:
        """From each HARP row's latest record to the issue time."""
        return self.issued[self.harps.issue] - columns.array(self.harps.records, "time")

    def with_listed_flares(self) -> Situations | None:
        """As if lists that leave flares out, such as those of M and X alone, were whole. None if that adds nothing."""
        regions = self.regions
        numbers = np.where(regions.listed | regions.flaring, regions.numbers, 0)
        history, sun = self.activity.least_of_regions(numbers, regions.issue), self.activity.least_of_sun()
        if not ((history.trust > regions.history.trust).any() or (sun.trust > self.sun.trust).any()):
            return None
        regions = dataclasses.replace(regions, history=regions.history.or_better(history))
        return dataclasses.replace(self, regions=regions, sun=self.sun.or_better(sun))

    def without(self, *families: str) -> Situations:
        """As if these inputs had been lost."""
        return dataclasses.replace(self, withheld=self.withheld | set(families))

    def trusted(self, trust: dict[str, Array]) -> dict[str, Array]:
        return {name: np.zeros(len(one)) if name in self.withheld else one for name, one in trust.items()}


def _harps(sources: Sources, known: Array) -> Harps:
    numbers, time = columns.array(sources.records, "harpnum"), columns.array(sources.records, "time")
    issue, last = evidence.latest(numbers, time, known, MEMORY)
    _check_size(len(issue))
    order = np.argsort(issue, kind="stable")
    issue, last = issue[order], last[order]
    numbered = np.isin(numbers[last], [harp for harp, held in sources.events.regions.items() if held])
    records = sources.records.select(["harpnum", "time", "lat_fwt", "lon_fwt"]).take(last)
    return Harps(issue, numbers[last], known[issue] - time[last] <= _HARP_IN_VIEW, records, numbered)


def _check_size(rows: int) -> None:
    if rows > MAX_TARGETS:
        raise UsageError(f"that is {rows:,} regions at issue times; the limit is {MAX_TARGETS:,}, so split it")


def _in_play(sources: Sources, known: Array) -> tuple[Array, Array]:
    """The keys of the regions that are listed, and of those that have lately flared."""
    listings = sources.summaries.listed
    issue, last = evidence.latest(listings.numbers, listings.times + sunspots.ISSUE_DELAY, known, DAY + MEMORY)
    missed = sources.summaries.latest(known)[issue] - listings.times[last]
    gone = (missed > 0) & (listings.longitude(last, known[issue]) > _BEHIND_THE_LIMB)
    listed = evidence.keys(issue, listings.numbers[last])[(missed <= _AFTER_LISTING) & ~gone]

    placed = sources.events.flares[sources.events.flares.noaa_ar > 0]
    numbers, peak = placed.noaa_ar, placed.peak
    issue, last = evidence.latest(numbers, peak, known, _LATELY)
    _check_size(max(len(issue), len(listed)))
    longitude = listings.longitude(listings.last(numbers[last], known[issue]), known[issue])
    gone = (longitude > _BEHIND_THE_LIMB) & (known[issue] - peak[last] > DAY)
    return listed, evidence.keys(issue, numbers[last])[~gone]


def _pairs(events: Events, harps: Harps, keys: Array) -> tuple[tuple[Array, Array], Array]:
    """Each HARP row with the regions in play that it holds. The rows that hold none get new region rows, in turn."""
    held = [(row, number) for row, harp in enumerate(harps.numbers.tolist()) for number in events.regions.get(harp, ())]
    harp_rows, numbers = np.array(held, int).reshape(-1, 2).T
    region_rows = columns.find(keys, evidence.keys(harps.issue[harp_rows], numbers))
    found = region_rows >= 0
    lone = np.setdiff1d(np.arange(len(harps)), harp_rows[found])
    return (np.r_[harp_rows[found], lone], np.r_[region_rows[found], len(keys) + np.arange(len(lone))]), lone


def _first_of_each(keys: Array) -> Array:
    first = np.zeros(len(keys), bool)
    first[np.unique(keys, return_index=True)[1]] = True
    return first
