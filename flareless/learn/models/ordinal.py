"""Logistic regression in which several flare thresholds share their slopes.

X flares are too few to fit on their own, and M flares barely enough. With shared slopes the many smaller
flares steady both. scikit-learn has no such ordinal model, short of stacking a copy of the rows per threshold.
"""

from __future__ import annotations

import numpy as np

from flareless.store.columns import Array

_MOST_STEPS = 100


def probability(log_odds: Array) -> Array:
    return 1 / (1 + np.exp(-np.clip(log_odds, -30, 30)))


def log_loss(log_odds: Array, labels: Array) -> float:
    return float((np.logaddexp(0, log_odds) - labels * log_odds).sum())


def fit(x: Array, labels: Array, penalty: float, offset: Array | float = 0.0) -> tuple[Array, Array]:
    """Slopes (columns,) and intercepts (thresholds,) for labels (rows, thresholds), by Newton's method.

    It minimises the log loss averaged over thresholds, plus penalty·‖slopes‖²/2. Half a flare and half a
    non-flare are spread over the rows, so a class that never occurs still gets a small, finite probability.
    """
    targets, (rows, width), levels = (labels * len(x) + 0.5) / (len(x) + 1), x.shape, labels.shape[1]
    rates = targets.mean(axis=0)
    theta = np.r_[np.zeros(width), np.log(rates / (1 - rates)) - np.mean(offset)]

    def log_odds(at: Array) -> Array:
        return (x @ at[:width] + offset)[:, None] + at[width:]

    def objective(at: Array) -> float:
        return log_loss(log_odds(at), targets) + levels * penalty * at[:width] @ at[:width] / 2

    best = objective(theta)
    for _ in range(_MOST_STEPS):
        fitted = probability(log_odds(theta))
        error, weight = fitted - targets, fitted * (1 - fitted)
        slope = np.r_[error.sum(axis=1) @ x + levels * penalty * theta[:width], error.sum(axis=0)]
        corner, side = (x.T * weight.sum(axis=1)) @ x + levels * penalty * np.eye(width), x.T @ weight
        step = np.linalg.solve(np.block([[corner, side], [side.T, np.diag(weight.sum(axis=0) + 1e-9)]]), slope)
        if slope @ step < 1e-10 * rows:
            return theta[:width] - step[:width], theta[width:] - step[width:]
        while (trial := objective(theta - step)) > best and np.abs(step).max() > 1e-12:
            step /= 2
        theta, best = theta - step, trial
    raise ArithmeticError("the logistic fit did not converge")
