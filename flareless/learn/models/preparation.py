"""Imputation, scaling and feature selection, each fitted on training rows alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flareless.learn import threads
from flareless.learn.models.plain_data import Numbers
from flareless.store.columns import Array

_RANK_BUCKETS = 512
# A variance this small beside the mean square is rounding, and the column is constant.
_CONSTANT = 1e-11


def fold_medians(values: Array, unit: Array, training: Array) -> Array:
    """A column's exact median over each fold's training units, from one sort. NaN if it has no values there."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    ranked, owner = values[order].astype(float), unit[order]
    medians, units, size = np.full(len(training), np.nan), training.shape[1], len(order) // _RANK_BUCKETS + 1
    counts = np.bincount(owner * _RANK_BUCKETS + np.arange(len(order)) // size, minlength=units * _RANK_BUCKETS)
    running = np.cumsum(training.astype(float) @ counts.reshape(units, -1).astype(float), axis=1).astype(int)
    for fold in np.flatnonzero(running[:, -1]):
        middle = []
        for rank in ((running[fold, -1] - 1) // 2, running[fold, -1] // 2):
            bucket = running[fold].searchsorted(rank, "right")
            span = slice(bucket * size, (bucket + 1) * size)
            middle.append(ranked[span][training[fold, owner[span]]][rank - running[fold, bucket]])
        medians[fold] = (middle[0] + middle[1]) / 2
    return medians


def medians(values: Array, unit: Array, training: Array, columns: Array) -> Array:
    """(folds, all columns), of which only `columns` are worked out. The others are NaN."""
    found = np.full((len(training), values.shape[1]), np.nan)
    for column, of_folds in zip(
        columns, threads.each(lambda column: fold_medians(values[:, column], unit, training), columns), strict=True
    ):
        found[:, column] = of_folds
    return found


def inverse_scale(mean: Array, mean_square: Array) -> Array:
    """1 / standard deviation of each column, and 0 for a constant one."""
    variance = mean_square - mean**2
    varies = variance > _CONSTANT * mean_square + 1e-200
    return varies / np.sqrt(np.where(varies, variance, 1))


def fisher_scores(values: Array, label: Array) -> Array:
    """((x̄₊ − x̄)² + (x̄₋ − x̄)²) / (s₊² + s₋²) for each column, and 0 for a constant one."""
    classes = values[label], values[~label]
    between = sum((rows.mean(axis=0) - values.mean(axis=0)) ** 2 for rows in classes)
    within = sum(rows.var(axis=0, ddof=min(1, len(rows) - 1)) for rows in classes)
    return between / np.maximum(within, 1e-300) * (np.ptp(values, axis=0) > 0)


def impute(values: Array, median: Array) -> Array:
    """In place."""
    np.copyto(values, median, where=np.isnan(values))
    return values


@dataclass(frozen=True)
class Preparation:
    """(value − mean) × inverse, with the median for a missing value. Any `limits` (2, columns) clip the result."""

    median: Numbers
    mean: Numbers
    inverse: Numbers
    limits: Numbers | None = None

    @classmethod
    def standardising(cls, values: Array, weight: Array, median: Array, clipped: bool) -> Preparation:
        """Fitted on imputed `values`, which are standardised in place."""
        share = weight / weight.sum()
        mean = share @ values
        values -= mean
        inverse = inverse_scale(share @ values, np.einsum("r,rc,rc->c", share, values, values))
        values *= inverse
        return cls(median, mean, inverse, np.array([values.min(axis=0), values.max(axis=0)]) if clipped else None)

    def apply(self, values: Array, in_place: bool = False) -> Array:
        x = impute(values if in_place else np.array(values, float), self.median)
        x -= self.mean
        x *= self.inverse
        return x if self.limits is None else np.clip(x, self.limits[0], self.limits[1], out=x)
