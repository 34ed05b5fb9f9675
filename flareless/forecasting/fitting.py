"""Fit the three steps of `prediction`, for one window, through the path that `evaluate` takes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from flareless.forecasting import prediction
from flareless.forecasting.inputs.situations import Situations
from flareless.forecasting.model import VARIANCE_KNOTS, Fit, Window, log_odds
from flareless.forecasting.prediction import DiskInputs, Inputs
from flareless.learn.folds import deal
from flareless.learn.models import training
from flareless.learn.models.base import Model
from flareless.learn.models.ordinal import probability
from flareless.store.columns import Array
from flareless.sun import goes

# C, M and X, and then sizes that only steady the fits: C3 that of C, and C5 and M3 that of M and X.
LEVELS = (goes.C1, goes.M1, goes.X1, 3 * goes.C1, 5 * goes.C1, 3 * goes.M1)
FEWEST_FLARING = 5

_OF_C, _OF_M_AND_X = [0, 3], [1, 2, 4, 5]
_TRUSTED = 0.95
_INNER_PARTS = 3
_DISK_SETS = (
    ("regions", "history", "unplaced", "noaa"),
    ("history", "noaa"),
    ("regions", "history", "unplaced"),
    ("regions", "history"),
    ("history", "unplaced"),
    ("history",),
    ("noaa",),
    ("regions",),
    (),
)


@dataclass(frozen=True)
class Outcomes:
    """Each row's `labels` (rows, LEVELS), NaN where unknown or not to be used. A `group` is never split."""

    labels: Array
    group: Array

    def only(self, rows: Array) -> Outcomes:
        return Outcomes(np.where(rows[:, None], self.labels, np.nan), self.group)


@dataclass(frozen=True)
class Lesson:
    """What one window is fitted on."""

    hours: float
    lead_h: int
    regions: Outcomes
    harps: Outcomes
    disk: Outcomes


@dataclass(frozen=True)
class Trainer:
    """`families` are those that the user has asked for. `helicity` is each HARP row's TOTUSJH, for a baseline."""

    model: Model
    now: Situations
    families: Sequence[str]
    numbered_only: bool
    helicity: Array | None

    def window(self, lesson: Lesson) -> Window | None:
        """None if the labels do not even give a climatology."""
        regions = self._regions(lesson.regions)
        if not regions:
            return None
        harps = self._harps(lesson.harps, regions)
        if harps:
            regions = self._widened(regions, harps, lesson.harps)
        disk = self._disk(lesson, regions, harps)
        if not disk:
            return None
        return Window(hours=lesson.hours, lead_h=lesson.lead_h, regions=regions, harps=harps, disk=disk)

    def _regions(self, outcomes: Outcomes) -> list[Fit]:
        now, trust = self.now, prediction.region_trust(self.now)
        # Without a flare list, a region that is in play only for its flares would not be there.
        seen = now.regions.listed | ~now.regions.flaring

        def rows_and_inputs(families: Sequence[str]) -> tuple[Array, Inputs]:
            rows = _trusted(trust, families)
            return rows & seen if list(families) == ["sunspots"] else rows, prediction.region_inputs(now, families)

        return self._fits(_subsets(list(trust)), rows_and_inputs, outcomes)

    def _harps(self, outcomes: Outcomes, region_fits: Sequence[Fit]) -> list[Fit]:
        """With all the magnetogram's families or the keywords alone, and with what is known of the regions."""
        now, trust = self.now, prediction.harp_trust(self.now)
        kinds, priors = list(now.magnetograms), prediction.priors(region_fits, now)
        measured = [kinds, ["physical"]] if "physical" in kinds and len(kinds) > 1 else [kinds]
        regional = [fit.families for fit in region_fits if set(fit.families) <= set(self.families)]
        sets = [[*some, *others] for some in measured if some for others in regional]
        return self._fits(sets, lambda one: (_trusted(trust, one), prediction.harp_inputs(now, one, priors)), outcomes)

    def _widened(self, regions: list[Fit], harps: list[Fit], outcomes: Outcomes) -> list[Fit]:
        """A region with no magnetogram is the more uncertain by how much one usually changes."""
        rows = _trusted(prediction.harp_trust(self.now), harps[0].families) & ~np.isnan(outcomes.labels[:, 1])
        without, sharpened = (
            prediction.regions_and_harps(regions, fits, self.now)[1].log_odds[rows] for fits in ([], harps)
        )
        return [_with_variance(fit, _variance(without, sharpened)) for fit in regions]

    def _disk(self, lesson: Lesson, regions: Sequence[Fit], harps: Sequence[Fit]) -> list[Fit]:
        def inputs_from(now: Situations) -> DiskInputs:
            estimate, _ = prediction.regions_and_harps(regions, harps, now)
            return DiskInputs.of(now, estimate, lesson.lead_h, self.numbered_only)

        # Where no list names the flares' regions, the regions' own forecasts lack their history too.
        placed, unplaced = inputs_from(self.now), inputs_from(self.now.without("history"))

        def rows_and_inputs(families: Sequence[str]) -> tuple[Array, Inputs]:
            inputs = placed if "unplaced" in families else unplaced
            return _trusted(placed.trust, families), inputs.columns(families)

        return self._fits(_DISK_SETS, rows_and_inputs, lesson.disk)

    def _fits(
        self,
        sets: Iterable[Sequence[str]],
        rows_and_inputs: Callable[[Sequence[str]], tuple[Array, Inputs]],
        outcomes: Outcomes,
    ) -> list[Fit]:
        """Each set that has enough flares. Its variance includes how far it strays from the best informed."""
        fits, best = [], None
        for families in sets:
            rows, inputs = rows_and_inputs(families)
            rows = rows & ~np.isnan(outcomes.labels[:, 1])
            x = prediction.joined(inputs, len(rows))
            fit = fit_one(self.model, families, x, outcomes.only(rows))
            if not fit:
                continue
            own = np.where(rows[:, None], fit.log_odds(x), np.nan)
            if best is not None:
                fit = _with_variance(fit, _variance(own, best))
            elif "noaa" not in families:
                best = own
            fits.append(fit)
        return fits


def fit_one(model: Model, families: Sequence[str], x: Array, outcomes: Outcomes) -> Fit | None:
    rows = ~np.isnan(outcomes.labels[:, 1])
    x, labels, group = x[rows], outcomes.labels[rows], outcomes.group[rows]
    if np.isnan(labels[:, 0]).all() or (families and len(np.unique(group[labels[:, 0] == 1])) < FEWEST_FLARING):
        return None
    parts = deal(group, labels[:, 1] == 1, _INNER_PARTS)
    c, held_out_c = training.calibrated(model, x, labels[:, _OF_C], parts)
    m_and_x, held_out_m_and_x = training.calibrated(model, x, labels[:, _OF_M_AND_X], parts, classes=2)
    none = (0.0, 0.0, 0.0, 0.0)
    fit = Fit(families=list(families), c=c, m_and_x=m_and_x, variance=(none, none, none))
    # The jackknife: fits that each lack one of k parts differ k − 1 times less, in variance, than new samples would.
    held_out = log_odds(np.hstack([held_out_c, held_out_m_and_x]))
    return _with_variance(fit, parts.max() * _variance(fit.log_odds(x), held_out))


def _subsets(names: Sequence[str]) -> list[tuple[str, ...]]:
    return [some for size in range(len(names), -1, -1) for some in itertools.combinations(names, size)]


def _trusted(trust: Mapping[str, Array], families: Sequence[str]) -> Array:
    rows = len(next(iter(trust.values())))
    return np.all([np.ones(rows, bool), *(trust[name] >= _TRUSTED for name in families)], axis=0)


def _variance(own: Array, other: Array) -> Array:
    """(classes, knots): how far another forecast strays from ours, as a variance of log odds, near each knot.

    It is measured in probability, since 0.01% for 0.1% matters far less than 10% for 1%.
    """
    both = ~np.isnan(own + other).any(axis=1)
    if not both.any():
        return np.zeros((own.shape[1], len(VARIANCE_KNOTS)))
    ours, theirs = probability(own[both, :, None]), probability(other[both, :, None])
    near = np.exp(-((own[both, :, None] - VARIANCE_KNOTS) ** 2) / 2) + 1e-6
    relative = (near * (ours - theirs) ** 2).sum(axis=0) / (near * (ours * (1 - ours)) ** 2).sum(axis=0)
    return np.log1p(relative)  # As for a log-normal.


def _with_variance(fit: Fit, more: Array) -> Fit:
    return fit.model_copy(update={"variance": tuple(map(tuple, (more + fit.variance).tolist()))})
