"""A forecast's rows: each target's probabilities, and what they rest on, in words."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from flareless.features.sunspots import DEGREES_A_DAY
from flareless.forecasting.inputs.evidence import largest
from flareless.forecasting.inputs.situations import Situations
from flareless.forecasting.model import CLASSES, Forecaster, Format1
from flareless.forecasting.prediction import LISTED_FLARES, Estimate, Estimates
from flareless.forecasting.result import IN_SAMPLE, Chance, Target
from flareless.learn.data.labels import DISK
from flareless.learn.models.ordinal import probability
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import HOUR
from flareless.sun import times

Kind = Literal["regions", "harps", "disk"]

_FRESH_HOURS = 6
_DRIVERS = 3
_DEVIATIONS = 1.645  # Either side, for a 90% interval.
_LATE_LIST = "the flare list ends over 1 h earlier, so the latest flares may be missing"
_RAISED = "no flare list covers it in full, but the flares that are listed raise its chance"
_PARTIAL_LIST = "the flare lists cover only part of the last days, so recent flares count for less"


@dataclass(frozen=True)
class Issued:
    """A forecaster's estimates for some situations. Rows are those of `now.regions`, `now.harps` or the issue times."""

    forecaster: Forecaster | Format1
    now: Situations
    windows: Sequence[Estimates]

    def issue(self, kind: Kind) -> Array:
        return np.arange(len(self.now.issued)) if kind == "disk" else getattr(self.now, kind).issue

    def estimate(self, kind: Kind, window: int = 0) -> Estimate:
        found: Estimate = getattr(self.windows[window], kind)
        return found

    def log_odds(self, kind: Kind, rows: Array) -> Array:
        """(rows, windows, classes). A shorter window is never likelier than a longer one that starts with it."""
        found = np.stack([self.estimate(kind, window).log_odds[rows] for window in range(len(self.windows))], axis=1)
        first_day = [window.lead_h == 0 for window in self.windows]
        found[:, first_day] = np.minimum.accumulate(found[:, first_day], axis=1)
        return found

    def chances(self, kind: Kind, rows: Array) -> list[list[Chance]]:
        z = self.log_odds(kind, rows)
        spread, theirs = np.full((2, *z.shape), np.nan)
        issue = self.issue(kind)[rows]
        numbers = self.now.regions.numbers[rows] if kind == "regions" else np.zeros(len(rows), int)
        for index, window in enumerate(self.windows):
            variance = self.estimate(kind, index).variance
            if variance is not None:
                spread[:, index] = _DEVIATIONS * np.sqrt(variance[rows])
            if kind != "harps" and window.hours == 24:
                start = self.now.issued[issue] + window.lead_h * HOUR
                theirs[:, index] = self.now.sources.official.probabilities(numbers, start, self.now.known[issue])
        # The probability is the mean of those that it might have been, which lie unevenly about it.
        middle = z + np.minimum(spread / _DEVIATIONS, 2) ** 2 * (probability(z) - 0.5)
        ours = [probability(one).round(8).clip(1e-8, 1 - 1e-8) for one in (z, middle - spread, middle + spread)]
        figures = _listed(np.stack([*ours, theirs], axis=-1).reshape(len(rows), len(self.windows) * len(CLASSES), 4))
        heads = [(goes_class, window.hours, window.lead_h) for window in self.windows for goes_class in CLASSES]
        return [
            [
                Chance(
                    goes_class=name,
                    horizon_h=hours,
                    lead_h=lead,
                    probability=p,
                    low=low,
                    high=high,
                    noaa_probability=noaa,
                )
                for (name, hours, lead), (p, low, high, noaa) in zip(heads, of_row, strict=True)
            ]
            for of_row in figures
        ]

    def targets(self, kind: Kind, rows: Array) -> list[Target]:
        estimate, issue = self.estimate(kind), self.issue(kind)[rows]
        first, last = times.parse(self.forecaster.start), times.parse(self.forecaster.end)
        in_sample = ((self.now.issued >= first) & (self.now.issued < last)).tolist()
        spelled = {one: times.spell(self.now.issued[one]) for one in set(issue.tolist())}
        notes: list[list[str]] = [[] for _ in rows]
        for note, concerned in self._disk_notes() if kind == "disk" else self._notes(kind):
            for index in np.flatnonzero(concerned[rows]).tolist():
                notes[index].append(note)
        described = zip(
            issue.tolist(),
            self._places(kind, rows),
            _bases(estimate, rows),
            _drivers(estimate, rows),
            notes,
            strict=True,
        )
        return [
            Target(
                issue_time=spelled[at],
                **place,  # type: ignore[typeddict-item]
                basis=basis,
                drivers=drivers,
                in_sample=in_sample[at],
                notes=[*own, IN_SAMPLE] if in_sample[at] else own,
            )
            for at, place, basis, drivers, own in described
        ]

    def harps_of_regions(self) -> dict[int, list[int]]:
        """The HARP rows of each region row."""
        found = defaultdict(list)
        for harp, region in zip(*(rows.tolist() for rows in self.now.pairs), strict=True):
            found[region].append(harp)
        return found

    def _places(self, kind: Kind, rows: Array) -> Iterator[dict[str, Any]]:
        now, held = self.now, self.now.sources.events.regions
        if kind == "disk":
            nowhere = dict.fromkeys(("harpnum", "noaa_ar", "latitude", "longitude", "age_h"))
            return (nowhere | {"noaa_ars": []} for _ in rows)
        places = np.column_stack(
            [*(columns.array(now.harps.records, name) for name in ("lat_fwt", "lon_fwt")), now.harp_ages / HOUR]
        )
        if kind == "harps":
            names = [(harp, None, held.get(harp, [])) for harp in now.harps.numbers[rows].tolist()]
        else:
            names = [(None, number, [number]) for number in now.regions.numbers[rows].tolist()]
            places = _of_regions(now, places)
        places[:, 2] = places[:, 2].round(2)
        keys = ("harpnum", "noaa_ar", "noaa_ars", "latitude", "longitude", "age_h")
        return (
            dict(zip(keys, (*name, *place), strict=True))
            for name, place in zip(names, _listed(places[rows]), strict=True)
        )

    def _notes(self, kind: Kind) -> Iterator[tuple[str, Array]]:
        """Each note, and the rows that it concerns."""
        now, (harp, region), estimate = self.now, self.now.pairs, self.estimate(kind)
        for note, concerned in self._magnetogram_notes():
            yield note, concerned if kind == "harps" else largest(region, concerned[harp], len(now.regions)) > 0
        unheard = now.regions.unheard
        if kind == "harps":
            unheard = largest(harp, unheard[region], len(now.harps))
        if "history" in estimate.shares:
            yield from _history_notes(estimate, unheard, "no flare list with regions covers it")
        if "sunspots" in estimate.shares:
            yield _late_summary(now.summary_trust[self.issue(kind)])
        if kind == "harps" and self.forecaster.population.numbered_only:
            yield "left out of the full disk, since the model learnt from numbered HARPs only", ~now.harps.numbered

    def _magnetogram_notes(self) -> Iterator[tuple[str, Array]]:
        now, limit = self.now, self.forecaster.population.max_longitude
        measured = [kind for kind in self.forecaster.blocks if kind != "history"]
        ages = {kind: one.age for kind, one in now.magnetograms.items()}
        newest = np.fmin.reduce([np.full(len(now.harps), np.nan), *ages.values()])
        beyond = np.abs(columns.array(now.harps.records, "lon_fwt")) > limit
        stale = now.harp_ages > _FRESH_HOURS * HOUR
        if measured:
            yield f"past the ±{limit:.0f}° of longitude in which the model takes magnetograms", beyond
            yield f"its last usable magnetogram is over {_FRESH_HOURS} h old", (newest > _FRESH_HOURS * HOUR) | stale
        for kind in measured:
            lacking = np.isnan(ages.get(kind, np.full(len(now.harps), np.nan)))
            yield f"no usable {kind} values", lacking & ~beyond & ~stale
            if kind in ages and not self.forecaster.blocks[kind].components:
                yield from _absent(
                    self.forecaster.blocks[kind].names, now.magnetograms[kind].absent & ~lacking[:, None]
                )

    def _disk_notes(self) -> Iterator[tuple[str, Array]]:
        now, nothing = self.now, np.zeros(len(self.now.issued))
        shares = self.estimate("disk").shares
        yield "no recent region summary, and no magnetogram of a numbered region", shares.get("regions", nothing) == 0
        unheard = now.known - now.activity.covered(DISK).heard_until(now.known)
        yield from _history_notes(self.estimate("disk"), unheard, "no flare list covers the time")
        if "sunspots" in self.estimate("harps").shares:
            yield _late_summary(now.summary_trust)
        if "noaa" in shares and "noaa" not in now.withheld:
            yield "the store has no forecast of NOAA's for this day", shares["noaa"] == 0


def _history_notes(estimate: Estimate, unheard: Array, uncovered: str) -> Iterator[tuple[str, Array]]:
    share, raised = (estimate.shares.get(name, np.zeros(len(unheard))) for name in ("history", LISTED_FLARES))
    yield uncovered, (share == 0) & (raised == 0)
    yield _RAISED, raised > 0
    yield _LATE_LIST, (share > 0) & (unheard > HOUR)
    yield _PARTIAL_LIST, (share > 0) & (share < 0.99)


def _late_summary(trust: Array) -> tuple[str, Array]:
    return "the last region summary is overdue, and counts for less", (trust > 0) & (trust < 0.99)


def _absent(names: Sequence[str], absent: Array) -> Iterator[tuple[str, Array]]:
    rows = np.flatnonzero(absent.any(axis=1))
    patterns, which = np.unique(absent[rows], axis=0, return_inverse=True)
    for index, pattern in enumerate(patterns):
        concerned = np.zeros(len(absent), bool)
        concerned[rows[which.ravel() == index]] = True
        yield f"{', '.join(np.array(names)[pattern])} absent, and estimated from the others", concerned


def _of_regions(now: Situations, of_harps: Array) -> Array:
    """Latitude, longitude and age: NOAA's place if it has given one, and else that of the freshest HARP."""
    harp, region = now.pairs
    places, oldest_first = np.full((len(now.regions), 3), np.nan), np.argsort(-of_harps[harp, 2], kind="stable")
    places[region[oldest_first]] = of_harps[harp[oldest_first]]
    places[:, 1] += DEGREES_A_DAY * places[:, 2] / 24
    listed = np.isfinite(now.regions.longitude)
    places[listed, :2] = np.column_stack([now.regions.latitude, now.regions.longitude])[listed]
    return places.round(2)


def _bases(estimate: Estimate, rows: Array) -> list[str]:
    """The families that counted: a HARP's own first, and then history and sunspots."""
    last = {"history": 1, "sunspots": 2, LISTED_FLARES: 3, "noaa": 4}
    names = sorted((name for name in estimate.shares if name != "unplaced"), key=lambda name: last.get(name, 0))
    used = np.column_stack([np.zeros((len(rows), 0), bool), *(estimate.shares[name][rows] > 0 for name in names)])
    return ["+".join(itertools.compress(names, of_row)) or "climatology" for of_row in used.tolist()]


def _drivers(estimate: Estimate, rows: Array) -> list[dict[str, float]]:
    parts = np.column_stack([np.zeros((len(rows), 0)), *(part[rows] for part in estimate.drivers.values())]).round(2)
    strongest = np.argsort(-np.abs(parts), axis=1, kind="stable")[:, :_DRIVERS]
    themes = list(estimate.drivers)
    return [
        {themes[column]: of_row[column] for column in order if of_row[column]}
        for of_row, order in zip(parts.tolist(), strongest.tolist(), strict=True)
    ]


def _listed(values: Array) -> Any:
    """As nested lists, with None for NaN."""
    return np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]
