"""From held-out scores to probabilities at the natural event rate."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from flareless.learn.models import ordinal
from flareless.learn.models.plain_data import Numbers
from flareless.learn.skill.metrics import Ranking
from flareless.store.columns import Array

_BINS = 20
_SLOPE_PENALTY = 20.0  # Holds a rare class's slope near the fitted one.
_SMALLEST = 1e-6  # Nothing is certain, and log odds stay finite.


@dataclass(frozen=True)
class Curve:
    """A rising curve through these points, level beyond its ends."""

    scores: Numbers
    rates: Numbers
    kind: Literal["curve"] = "curve"

    def probability(self, score: Array) -> Array:
        return np.interp(score, self.scores, self.rates)


@dataclass(frozen=True)
class Line:
    """For scores that are log odds already: slope × score + shift."""

    slope: float
    shift: float
    kind: Literal["line"] = "line"

    def probability(self, score: Array) -> Array:
        return ordinal.probability(self.slope * np.asarray(score, float) + self.shift)


Calibration = Curve | Line


def calibrate(held_out: Ranking, positives: float, negatives: float, log_odds: bool) -> Calibration:
    """`held_out` may be a sample of the training rows, whose two classes number `positives` and `negatives`."""
    sizes = len(held_out.positive), len(held_out.negative)
    weights = positives / max(sizes[0], 1), negatives / max(sizes[1], 1)
    if log_odds:
        score = np.r_[held_out.positive, held_out.negative].astype(float)
        label, weight = np.repeat([[1.0], [0.0]], sizes, axis=0), np.repeat(weights, sizes)
        (change,), (shift,) = ordinal.fit(score[:, None], label, _SLOPE_PENALTY, score, weight)
        return Line(1 + float(change), float(shift))
    if not held_out.defined:
        return Curve(np.zeros(1), np.array([(positives + 0.5) / (positives + negatives + 1)]))
    return _isotonic(held_out, weights)


def _isotonic(held_out: Ranking, weights: tuple[float, float]) -> Curve:
    from scipy.optimize import isotonic_regression

    edges = held_out.quantiles(min(_BINS, len(held_out.positive) // 5 + 1))
    # Ever finer bins toward the top of the negatives, where most forecasts that matter are made.
    tops = (len(held_out.negative) * (1 - 0.5 ** np.arange(1, 11))).astype(int)
    edges = np.union1d(edges, held_out.negative[tops])
    counts, totals = [], []
    for scores, weight in zip((held_out.positive, held_out.negative), weights, strict=True):
        starts = np.r_[0, scores.searchsorted(edges), len(scores)]
        counts.append(np.diff(starts) * weight)
        totals.append(np.array([scores[start:stop].sum() for start, stop in pairwise(starts)], float) * weight)
    rows = counts[0] + counts[1]
    filled = rows > 0
    rates = isotonic_regression(counts[0][filled] / rows[filled], weights=rows[filled]).x
    return Curve((totals[0] + totals[1])[filled] / rows[filled], np.clip(rates, _SMALLEST, 1 - _SMALLEST))
