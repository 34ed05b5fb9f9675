"""The one method for 95% intervals: the jackknife over blocks of rows that rise and fall together.

A block is a group of regions, or a solar rotation. Each in turn is left out, and the spread of the scores gives a
standard error. A few blocks hold most flares, so that error is itself uncertain: Student's t allows for it, with
degrees of freedom from how unevenly the blocks matter. A bootstrap comes out too narrow on samples like these.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from flareless.learn.skill import metrics
from flareless.learn.skill.metrics import Ranking
from flareless.store.columns import Array

# With fewer blocks that hold flares, or that hold quiet rows, no interval holds the truth often enough.
FEWEST_BLOCKS = 5

_BINS = 64
_FEWEST_DEGREES = 3
# A small sample often lacks the rare, very active region, and then looks steadier than it is in the scores that
# move with the event rate. Variances grow by this (or else 1) over the number of blocks; simulation set the size.
_UNSEEN = {"pr_auc": 8, "bss": 8, "hss": 4, "precision": 4, "brier": 4}


def plain(values: Any) -> Any:
    """For JSON: Python numbers, with null for NaN."""
    return np.where(np.isnan(values), np.array(None), np.asarray(values, float)).tolist()


@dataclass(frozen=True)
class Estimate:
    """Scores, and `deviations` (any number, scores) whose squares add up to each score's variance.

    `blocks` is their effective number (see `effective_blocks`). Two estimates from the same rows have matching
    deviations, which is what pairs them.
    """

    names: tuple[str, ...]
    values: Array
    deviations: Array
    blocks: float
    paired: bool = False

    @classmethod
    def jackknife(cls, names: tuple[str, ...], values: Array, left_out: Array, blocks: float) -> Estimate:
        """`left_out` (blocks, scores) has the scores without each block."""
        if not blocks:
            return cls(names, values, np.full(left_out.shape, np.nan), blocks)
        return cls(names, values, (left_out - left_out.mean(axis=0)) * np.sqrt(1 - 1 / len(left_out)), blocks)

    def widened(self, deviations: Array) -> Estimate:
        """With a further, independent source of chance."""
        return Estimate(self.names, self.values, np.vstack([self.deviations, deviations]), self.blocks)

    def less(self, other: Estimate) -> Estimate:
        return Estimate(
            self.names, self.values - other.values, self.deviations - other.deviations, self.blocks, paired=True
        )

    def summary(self) -> dict[str, dict[str, Any]]:
        """Each score's `mean`, `low` and `high`, with None for what is undefined."""
        described = {}
        for name, value, deviations in zip(self.names, self.values, self.deviations.T, strict=True):
            reach = _half_width(deviations, self.blocks) * np.sqrt(1 + _UNSEEN.get(name, 1) / max(self.blocks, 1))
            if not self.paired:
                low, high = _within(metrics.RANGES[name], value, reach)
            elif reach == 0 and np.nan_to_num(self.deviations).any():  # Forecasts that differ have tied by chance.
                low, high = np.nan, np.nan
            else:
                low, high = value - reach, value + reach
            described[name] = {"mean": plain(value), "low": plain(low), "high": plain(high)}
        return described


def _half_width(deviations: Array, blocks: float) -> float:
    from scipy.special import stdtrit

    squares = deviations**2
    variance = squares.sum()
    if not variance > 1e-24:
        return np.nan if np.isnan(variance) else 0.0
    # Satterthwaite's degrees of freedom.
    degrees = 2 * variance**2 / max(len(squares) * squares.var(), 1e-300)
    quantile = stdtrit(max(min(degrees, blocks - 1), _FEWEST_DEGREES), 0.975)
    return float(quantile * np.sqrt(variance))


def _within(possible: tuple[float, float], value: float, reach: float) -> tuple[float, float]:
    """A score's chance is lopsided near its limits, so the interval also spans one that is even in the log odds."""
    least, most = possible
    if not (reach > 0 and least < value < most):  # A perfect score shows no spread, and proves none.
        return np.nan, np.nan
    if np.isinf(least):
        return most - (most - value) * np.exp(min(reach / (most - value), 30)), min(value + reach, most)
    share, span = (value - least) / (most - least), most - least
    log_odds = np.log(share / (1 - share)) + np.array([-1, 1]) * min(reach / span / (share * (1 - share)), 30)
    low, high = least + span / (1 + np.exp(-log_odds))
    return max(min(low, value - reach), least), min(max(high, value + reach), most)


def effective_blocks(label: Array, block: Array) -> float:
    """How many equal blocks would spread the scarcer class as evenly (Kish's number), or 0 if they are too few."""
    counts = [np.bincount(block[rows]).astype(float) for rows in (label, ~label)]
    if min(map(np.count_nonzero, counts)) < FEWEST_BLOCKS:
        return 0.0
    return float(min(one.sum() ** 2 / (one**2).sum() for one in counts))


def _whole_then_without(sums: Array) -> Array:
    """From each block's sums: their total, and then the total without each block."""
    total = sums.sum(axis=0, keepdims=True)
    return np.concatenate([total, total - sums]).astype(float)


@dataclass(frozen=True)
class ScoredRows:
    """Rows with a `score` that ranks them and a `probability`. `block` counts from 0, with no gaps."""

    score: Array
    probability: Array
    label: Array
    block: Array

    def leaving_out(self, ranking: Ranking, threshold: float) -> Mapping[str, Array]:
        """Every score on all the rows, and then without each block."""
        cell, cells = 2 * self.block + self.label, 2 * (int(self.block.max()) + 1)
        edges = ranking.quantiles(_BINS)
        bins = len(edges) + 1
        counts = np.bincount(cell * bins + edges.searchsorted(self.score, "right"), minlength=cells * bins)
        binned = _whole_then_without(counts.reshape(-1, 2, bins))[:, :, ::-1]
        negatives, positives = binned.sum(axis=2).T
        flagged = np.bincount(cell[self.score >= threshold], minlength=cells).reshape(-1, 2)
        alarms, hits = _whole_then_without(flagged).T + 0 * threshold  # An unknown threshold leaves them unknown.
        errors = _whole_then_without(np.bincount(self.block, (self.probability - self.label) ** 2))
        values = metrics.at_threshold(hits, alarms, positives, negatives) | metrics.brier(errors, positives, negatives)
        exact = ranking.metrics()
        for name, coarse in metrics.over_thresholds(binned[:, 1], binned[:, 0]).items():
            values[name] = coarse - coarse[0] + exact[name]  # Bins give each block's effect; the level is exact.
        return values


def of_forecasts(probability: Array, label: Array, blocks: Array, threshold: float) -> Estimate:
    """Every score of one set of forecasts. Those of `threshold` or more count as alarms."""
    label, block = np.asarray(label, bool), np.unique(blocks, return_inverse=True)[1]
    values = ScoredRows(probability, probability, label, block).leaving_out(Ranking.of(probability, label), threshold)
    names = (*metrics.METRICS, "brier")
    table = np.column_stack([values[name] for name in names])
    return Estimate.jackknife(names, table[0], table[1:], effective_blocks(label, block))


def of_rate(label: Array, blocks: Array) -> dict[str, Any]:
    """The share of rows that flare, with its interval."""
    label, block = np.asarray(label, bool), np.unique(blocks, return_inverse=True)[1]
    flares, rows = _whole_then_without(np.bincount(block, label)), _whole_then_without(np.bincount(block))
    rates = metrics.ratio(flares, rows)[:, None]
    return Estimate.jackknife(("rate",), rates[0], rates[1:], effective_blocks(label, block)).summary()["rate"]
