"""Flaring rates, of a region and of the whole Sun, from the times that the flare lists cover.

A rate is Σ E·exp(−(t − peak)/τ) over the flares so far, divided by the same integral over the time that lists cover.
So hours that no list has heard of are not quiet ones: through them, a rate stands still.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from flareless.features.sunspots import PASSAGE
from flareless.forecasting.inputs.evidence import Evidence
from flareless.learn.data.labels import Events
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import HOUR, NEVER
from flareless.sun import goes
from flareless.sun.coverage import ANY_REGION, DISK

# Many lists are cut at operational C1.0. Smaller flares add nothing to the skill, and would tell such lists apart.
SMALLEST = {goes.OPERATIONAL: goes.C1, goes.SCIENCE: 1.5 * goes.C1}

_REGION_HOURS = np.array([3, 12, 48, 168])
_SUN_HOURS = np.array([3, 12, 48, 168, 1000])
_UNPLACED_HOURS = np.array([12, 48])
_BACKGROUND_HOURS = (24, 72)
_TRUST_HOURS = np.array([48])
_TELLING_STRENGTH = 3  # About that of one M1 flare.

# A region's columns are the count, the count from C5 and the strength, each at its four τ.
REGION_WIDTH = 3 * len(_REGION_HOURS)
STRENGTH_12H, STRENGTH_48H = REGION_WIDTH - 3, REGION_WIDTH - 2
# The Sun's are the count and the strength, each at its five τ, and then the background. Regions are given these:
SUN_FOR_REGIONS = [1, 2, 4, 6, 7, 9]


def decayed(peaks: Array, weights: Array, time: Array, hours: Array) -> Array:
    """(times, weights' columns, hours): Σ weight·exp(−(time − peak)/τ) over the sorted peaks up to each time."""
    rates = 1 / (hours * HOUR)
    with np.errstate(divide="ignore"):
        exponents = np.log(weights)[:, :, None] + np.multiply.outer(peaks, rates)[:, None]
    running = np.logaddexp.accumulate(np.concatenate([np.full((1, *exponents.shape[1:]), -np.inf), exponents]))
    return np.exp(running[peaks.searchsorted(time, "right")] - np.multiply.outer(time, rates)[:, None])


@dataclass(frozen=True)
class Covered:
    """The spans of time, from `starts` to `ends`, in which the lists hold every flare."""

    starts: Array
    ends: Array

    def heard_until(self, time: Array) -> Array:
        """Each time itself if it is covered, and otherwise the last instant before it that is, or 0."""
        return np.minimum(time, np.r_[1, self.ends][self.starts.searchsorted(time, "right")] - 1)

    def holds(self, time: Array) -> Array:
        return self.heard_until(time) == time

    def share(self, time: Array, hours: Array) -> Array:
        """(times, hours): how much of the weight exp(−age/τ) falls on covered time."""
        ones = np.ones((len(self.starts), 1))
        inside = self.starts.searchsorted(time, "right") - self.ends.searchsorted(time, "right")
        return inside[:, None] + (decayed(self.ends, ones, time, hours) - decayed(self.starts, ones, time, hours))[:, 0]


_ALWAYS = Covered(np.array([0]), np.array([NEVER]))


class Activity:
    """The rates as a forecast issued at `issued` has them, when flares are known up to `known`."""

    def __init__(self, events: Events, issued: Array, known: Array) -> None:
        self._events, self._issued, self._known = events, issued, known
        self._least = SMALLEST[events.scale]
        counted = events.flares[events.flares.flux >= self._least]
        self._peak, self._flux, self._numbers = counted.peak, counted.flux, counted.noaa_ar
        strength = np.sqrt(np.minimum(self._flux, goes.X1) / goes.C1)
        self._weights = np.column_stack([np.ones(len(strength)), self._flux >= 5 * goes.C1, strength])

    def covered(self, number: int) -> Covered:
        """For a NOAA region, for ANY_REGION, or for DISK."""
        return Covered(*self._events.spans(number, self._least).T)

    def of_sun(self) -> Evidence:
        """The whole Sun's rates. A day's faintest flare stands for the X-ray background, which hides fainter ones."""
        covered = self.covered(DISK)
        heard, every = covered.heard_until(self._known), np.arange(len(self._peak))
        rates = self._rates(covered, every, heard, _SUN_HOURS)[:, [0, 2]]
        background = [self._faintest(heard - hours * HOUR, heard) for hours in _BACKGROUND_HOURS]
        values = np.column_stack([_logarithms(rates, _SUN_HOURS, 0.3), *background])
        return Evidence(values, self._trust(covered, heard, self._issued))

    def least_of_sun(self) -> Evidence:
        """The Sun's rates if it had only the listed flares, trusted as far as the usual rates leave those out."""
        every = np.arange(len(self._peak))
        rates = self._rates(_ALWAYS, every, self._known, _SUN_HOURS)[:, [0, 2]]
        background = np.zeros((len(rates), len(_BACKGROUND_HOURS)))
        values = np.hstack([_logarithms(rates, _SUN_HOURS, 0.3), background])
        return Evidence(values, self._left_out(self.covered(DISK), every, self._known))

    def least_of_regions(self, numbers: Array, issue: Array) -> Evidence:
        """As `least_of_sun`, for each region row."""
        rates, trust = np.zeros((len(numbers), 3, len(_REGION_HOURS))), np.zeros(len(numbers))
        outside = ~self.covered(ANY_REGION).holds(self._peak) & (self._numbers > 0)
        for number in np.intersect1d(numbers, self._numbers[outside]).tolist():
            rows, own = np.flatnonzero(numbers == number), np.flatnonzero(self._numbers == number)
            known = self._known[issue[rows]]
            rates[rows] = self._rates(_ALWAYS, own, known, _REGION_HOURS)
            trust[rows] = self._left_out(self.covered(number), own, known)
        return Evidence(_logarithms(rates, _REGION_HOURS, 0.5), trust)

    def _left_out(self, covered: Covered, flares: Array, known: Array) -> Array:
        """From 0 to 1: how much the recent flares outside the covered time have to tell."""
        flares = flares[~covered.holds(self._peak[flares])]
        strength = decayed(self._peak[flares], self._weights[flares, 2:], known, _TRUST_HOURS)[:, 0, 0]
        return np.clip(strength / _TELLING_STRENGTH - 0.05, 0, 1)

    def unplaced(self) -> Evidence:
        """Flares that no region is named for. Many are from behind the east limb, and tell what is coming."""
        covered = self.covered(ANY_REGION)
        heard = covered.heard_until(self._known)
        rates = self._rates(covered, np.flatnonzero(self._numbers == 0), heard, _UNPLACED_HOURS)[:, [2]]
        return Evidence(_logarithms(rates, _UNPLACED_HOURS, 0.3), self._trust(covered, heard, self._issued))

    def of_regions(self, numbers: Array, issue: Array) -> tuple[Evidence, Array]:
        """Each row's rates, and how long before the `known` time its list ends. The number 0 has no flares."""
        rates, trust = np.empty((len(numbers), 3, len(_REGION_HOURS))), np.empty(len(numbers))
        unheard, order = np.empty(len(numbers)), np.argsort(numbers, kind="stable")
        for start, stop in pairwise(columns.run_bounds(numbers[order])):
            rows, number = order[start:stop], int(numbers[order[start]])
            covered, known = self.covered(number), self._known[issue[rows]]
            heard = covered.heard_until(known)
            own = np.flatnonzero(self._numbers == number) if number else np.zeros(0, int)
            # Before it came into view a region had no flares to miss.
            rates[rows] = self._rates(covered, own, heard, _REGION_HOURS, np.exp(-PASSAGE / (_REGION_HOURS * HOUR)))
            trust[rows], unheard[rows] = self._trust(covered, heard, self._issued[issue[rows]]), known - heard
        return Evidence(_logarithms(rates, _REGION_HOURS, 0.5), trust), unheard

    def _rates(self, covered: Covered, flares: Array, heard: Array, hours: Array, unborn: Array | float = 0) -> Array:
        """In flares a day. Flares outside the covered time are left out, as their like are missing there."""
        flares = flares[covered.holds(self._peak[flares])]
        share = np.maximum(unborn + (1 - unborn) * covered.share(heard, hours), 1e-3)
        return decayed(self._peak[flares], self._weights[flares], heard, hours) / share[:, None] * (24 / hours)

    @staticmethod
    def _trust(covered: Covered, heard: Array, issued: Array) -> Array:
        """Full while lists cover 60% of the last days, as they do when a day behind. None after six days."""
        share = covered.share(heard, _TRUST_HOURS)[:, 0] * np.exp((heard - issued) / (_TRUST_HOURS * HOUR))
        return np.clip((share - 0.05) / 0.55, 0, 1)

    def _faintest(self, after: Array, until: Array) -> Array:
        first, last = self._peak.searchsorted([after, until], "right")
        least = np.minimum.reduceat(np.r_[self._flux, 0], np.column_stack([first, last]).ravel())[::2]
        return np.log10(np.where(last > first, least, self._least) / self._least)


def _logarithms(rates: Array, hours: Array, floor: float) -> Array:
    """A longer τ can tell a lower rate from none, so its floor is lower."""
    return np.log(rates + floor * np.sqrt(np.minimum(1, 24 / hours))).reshape(len(rates), rates.shape[1] * len(hours))
