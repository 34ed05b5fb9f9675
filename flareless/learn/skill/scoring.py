"""From every fold's scores to skill, with intervals from resampled groups.

A few dozen groups hold most flares and the folds overlap, so the spread over folds is no error bar.
Instead each group in turn is left out of every fold's test part (the jackknife), and the spread of the
mean over folds gives its standard error. A bootstrap comes out too narrow on test parts this small.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from flareless.learn import threads
from flareless.learn.folds import TEST, Folds
from flareless.learn.skill import metrics
from flareless.learn.skill.metrics import METRICS, Ranking
from flareless.store.columns import Array

RECALLS = np.linspace(0.02, 1, 50)
# Resampling a few flaring groups gives an interval that is narrow and means nothing.
FEWEST_FLARING = 5

_MOST_GROUPS = 2000  # More are left out in bundles.


@dataclass(frozen=True)
class Skill:
    """`by_fold` is (folds, metrics), `resampled` (groups, metrics), and `curves` (2, RECALLS)."""

    by_fold: Array
    resampled: Array
    curves: Array
    thresholds: Array

    def summary(self) -> dict[str, dict[str, Any]]:
        described = _described(self.by_fold, self.resampled, [metrics.RANGES[name] for name in METRICS])
        return {
            name: described[name] | {"folds": plain(values)}
            for name, values in zip(METRICS, self.by_fold.T, strict=True)
        }

    def less(self, other: Skill) -> dict[str, dict[str, Any]]:
        """The paired difference."""
        return _described(self.by_fold - other.by_fold, self.resampled - other.resampled, [(-np.inf, np.inf)])


def plain(values: Any) -> Any:
    """For JSON: Python numbers, with null for NaN."""
    return np.where(np.isnan(values), np.array(None), np.asarray(values, float)).tolist()


def _described(by_fold: Array, resampled: Array, ranges: Any) -> dict[str, dict[str, Any]]:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        error = np.sqrt(len(resampled) - 1) * np.nanstd(resampled, axis=0)
        low, high = np.clip(np.nanmean(by_fold, axis=0) + np.outer([-1.96, 1.96], error), *np.transpose(ranges))
        figures = {
            "mean": np.nanmean(by_fold, axis=0),
            "sd": np.nanstd(by_fold, axis=0, ddof=1),
            "low": low,
            "high": high,
        }
    return {
        name: {key: plain(values[at]) for key, values in figures.items()}
        | {"undefined": int(np.isnan(by_fold[:, at]).sum())}
        for at, name in enumerate(METRICS)
    }


def _mean(values: Array) -> Array:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(values, axis=0)


class Scorer:
    """Rows must be sorted by `folds.unit`."""

    def __init__(self, label: Array, group: Array, folds: Folds) -> None:
        self._label, self._folds = label, folds
        self._group = np.unique(group, return_inverse=True)[1] % _MOST_GROUPS
        self._sizes = np.bincount(folds.unit)
        self._positives = np.bincount(folds.unit, label)
        self._groups = int(self._group.max()) + 1

    def _parts(self, fold: int) -> tuple[Array, float, float] | None:
        """The test rows, and the training part's positives and negatives if it has both."""
        roles = self._folds.roles[fold]
        positives = self._positives[roles >= 0].sum()
        negatives = self._sizes[roles >= 0].sum() - positives
        return (
            (np.flatnonzero(np.repeat(roles == TEST, self._sizes)), positives, negatives)
            if positives * negatives
            else None
        )

    def peak_tss(self, scores: Array) -> float:
        def of_fold(fold: int) -> Any:
            parts = self._parts(fold)
            ranking = Ranking.of(scores[fold, parts[0]], self._label[parts[0]]) if parts else None
            return ranking.metrics()["peak_tss"] if ranking and ranking.defined else np.nan

        return float(_mean(np.array(threads.each(of_fold, range(len(scores))))))

    def skill(self, scores: Array) -> Skill:
        by_fold, resampled, curves, thresholds = map(
            np.array, zip(*threads.each(self._fold, enumerate(scores)), strict=True)
        )
        enough = len(np.unique(self._group[self._label > 0])) >= FEWEST_FLARING
        return Skill(by_fold, np.where(enough, _mean(resampled), np.nan), _mean(curves), thresholds)

    def _fold(self, job: tuple[int, Array]) -> tuple[Array, Array, Array, float]:
        parts, all_scores = self._parts(job[0]), job[1]
        test = parts[0] if parts else np.empty(0, int)
        score, label = all_scores[test], self._label[test]
        ranking = Ranking.of(score, label)
        if not parts or not ranking.defined:
            return (
                np.full(len(METRICS), np.nan),
                np.full((self._groups, len(METRICS)), np.nan),
                np.full((2, len(RECALLS)), np.nan),
                np.nan,
            )
        # Threshold and calibration come from the training part's held-out scores, and from nothing else.
        held_out = all_scores.copy()
        held_out[test] = np.nan
        inner = Ranking.of(held_out, self._label)
        threshold = inner.best_threshold() if inner.defined else np.nan
        probability = np.interp(score, *inner.calibration(*parts[1:])) if inner.defined else np.nan

        present = np.bincount(group := self._group[test], minlength=self._groups) > 0
        place = np.cumsum(present)
        left_out = np.vstack([np.ones(place[-1]), 1 - np.eye(place[-1])])
        values = metrics.resampled(ranking, score, label, place[group] - 1, left_out, threshold, probability)
        table = np.column_stack([values[name] for name in METRICS])
        table[np.isnan(values["peak_tss"])] = np.nan
        return table[0], table[place * present], ranking.curves(RECALLS), float(threshold)
