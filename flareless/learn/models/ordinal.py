"""Logistic regression in which several flare thresholds share their slopes.

X flares are too few to fit on their own, and M flares barely enough. With shared slopes the many smaller
flares steady both. scikit-learn has no such ordinal model, short of stacking a copy of the rows per threshold.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from flareless.learn.models.base import Sample
from flareless.learn.models.functions import Linear
from flareless.store.columns import Array
from flareless.sun import goes

# The three forecast classes, and one more threshold where flares are plentiful.
LEVELS = (goes.C1, goes.M1, goes.X1, 3 * goes.C1)

_MOST_STEPS = 100


def probability(log_odds: Array) -> Array:
    return 1 / (1 + np.exp(-np.clip(log_odds, -30, 30)))


def log_loss(log_odds: Array, labels: Array, weight: Array | float = 1.0) -> float:
    softplus = np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))  # Far quicker than np.logaddexp.
    return float(((softplus - labels * log_odds) * weight).sum())


def fit(
    x: Array,
    labels: Array,
    penalty: float,
    offset: Array | float = 0.0,
    weight: Array | None = None,
    start: Linear | None = None,
) -> tuple[Array, Array]:
    """Slopes (columns,) and intercepts (thresholds,) for labels (rows, thresholds), by Newton's method.

    It minimises the log loss averaged over thresholds, plus penalty·‖slopes‖²/2. Half a flare and half a
    non-flare are spread over the rows, so a class that never occurs still gets a small, finite probability.
    A NaN label takes no part.
    """
    weight = np.ones(len(x)) if weight is None else weight
    rows, width, levels = weight.sum(), x.shape[1], labels.shape[1]
    weights = np.ascontiguousarray(~np.isnan(labels.T) * weight)  # Thresholds first, here and below.
    targets = np.ascontiguousarray((np.nan_to_num(labels.T) * rows + 0.5) / (rows + 1))
    if start:
        theta = np.r_[start.weights, start.intercepts]
    else:
        rates = ((targets * weights).sum(axis=1) + 1e-9) / (weights.sum(axis=1) + 2e-9)
        theta = np.r_[np.zeros(width), np.log(rates / (1 - rates)) - np.mean(offset)]

    def objective(at: Array) -> tuple[float, Array]:
        log_odds = x @ at[:width] + offset + at[width:, None]
        return log_loss(log_odds, targets, weights) + levels * penalty * at[:width] @ at[:width] / 2, log_odds

    best, log_odds = objective(theta)
    for _ in range(_MOST_STEPS):
        fitted = probability(log_odds)
        error, curvature = (fitted - targets) * weights, fitted * (1 - fitted) * weights
        slope = np.r_[error.sum(axis=0) @ x + levels * penalty * theta[:width], error.sum(axis=1)]
        scaled, side = x * np.sqrt(curvature.sum(axis=0))[:, None], curvature @ x
        corner = scaled.T @ scaled + levels * penalty * np.eye(width)
        step = np.linalg.solve(np.block([[corner, side.T], [side, np.diag(curvature.sum(axis=1) + 1e-9)]]), slope)
        if slope @ step < 1e-10 * rows:
            return theta[:width] - step[:width], theta[width:] - step[width:]
        trial, log_odds = objective(theta - step)
        while trial > best and np.abs(step).max() > 1e-12:
            step /= 2
            trial, log_odds = objective(theta - step)
        theta, best = theta - step, trial
    raise ArithmeticError("the logistic fit did not converge")


class Ordinal:
    """With the wanted flare size alone it is plain logistic regression."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._latest: dict[float, Linear] = {}

    def fit(self, left_out: int | None, penalties: Sequence[float]) -> list[Linear]:
        sample, rows = self._sample, self._sample.without(left_out)
        x, labels, weight = sample.x[rows], sample.levels[rows].astype(float), sample.weight[rows]
        path: list[Linear] = []
        for penalty in penalties:
            start = self._latest.get(penalty, path[-1] if path else None)
            path.append(Linear(*fit(x, labels, penalty, weight=weight, start=start)))
        if len(penalties) > 1:  # These fits come one after another, so each part can start from the last.
            self._latest = dict(zip(penalties, path, strict=True))
        return path

    def losses(self, part: int, functions: Sequence[Linear]) -> Array:
        rows = self._sample.part == part
        x, labels = self._sample.x[rows], self._sample.levels[rows].astype(float)
        weights = ~np.isnan(labels) * self._sample.weight[rows, None]
        odds = ((x @ one.weights)[:, None] + one.intercepts for one in functions)
        return np.array([log_loss(log_odds, np.nan_to_num(labels), weights) for log_odds in odds])
