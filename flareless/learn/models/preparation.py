"""Imputation, scaling and feature selection, each fitted on training rows alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flareless.learn import threads
from flareless.learn.models.plain_data import Numbers
from flareless.store.columns import Array

_RANK_BUCKETS = 64
_BAND, _NO_BAND = 0.06, (-np.inf, np.inf)
# A variance this small beside the mean square is rounding, and the column is constant.
_CONSTANT = 1e-11


def fold_medians(values: Array, unit: Array, training: Array, band: float = _BAND) -> Array:
    """A column's exact median over each fold's training units. NaN if it has no values there.

    Folds share most of their rows, so only the values within `band` of the column's middle are sorted.
    """
    sample, units = values[:: len(values) // 4096 + 1], training.shape[1]
    sample = sample[~np.isnan(sample)]
    low, high = np.quantile(sample, [0.5 - band, 0.5 + band], method="lower") if band and len(sample) else _NO_BAND
    # 0 is missing, 1 above the band, 2 within it, 3 at its lower edge and 4 below.
    zone = np.add(~np.isnan(values), values <= high, dtype=np.int8) + (values <= low) + (values < low)
    by_zone = training @ np.bincount(unit * 5 + zone, minlength=5 * units).reshape(units, 5)
    under, to_edge, to_top, known = np.cumsum(by_zone[:, :0:-1], axis=1).T
    ranks = np.array([(known - 1) // 2, known // 2])
    middle = np.where(ranks >= to_edge, _ranked(values, unit, training, zone == 2, ranks - to_edge), low)
    medians = np.where(known > 0, middle.mean(axis=0), np.nan)
    outside = (known > 0) & ((ranks[0] < under) | (ranks[1] >= to_top))
    if outside.any():
        medians[outside] = fold_medians(values, unit, training[outside], band=0)
    return medians


def _ranked(values: Array, unit: Array, training: Array, rows: Array, ranks: Array) -> Array:
    """The values of these ranks (any, folds) among each fold's training `rows`. NaN for a rank that it lacks."""
    values, owner = values[rows], unit[rows]
    order, units = np.argsort(values), training.shape[1]
    values, owner, size = values[order], owner[order], len(order) // _RANK_BUCKETS + 1
    counts = np.bincount(owner * _RANK_BUCKETS + np.arange(len(order)) // size, minlength=units * _RANK_BUCKETS)
    running = np.cumsum(training.astype(float) @ counts.reshape(units, -1).astype(float), axis=1).astype(int)
    found = np.full(ranks.shape, np.nan)
    for which, fold in np.argwhere((ranks >= 0) & (ranks < running[:, -1])):
        rank = ranks[which, fold]
        bucket = running[fold].searchsorted(rank, "right")
        span = slice(bucket * size, (bucket + 1) * size)
        found[which, fold] = values[span][training[fold, owner[span]]][rank - running[fold, bucket]]
    return found


def medians(values: Array, unit: Array, training: Array, columns: Array) -> Array:
    """(folds, all columns), of which only `columns` are worked out. The others are NaN."""
    found = np.full((len(training), values.shape[1]), np.nan)

    def work_out(column: int) -> None:
        found[:, column] = fold_medians(np.ascontiguousarray(values[:, column]), unit, training)

    threads.each(work_out, columns)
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
