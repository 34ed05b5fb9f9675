"""From every fold's scores to skill.

A few dozen groups hold most flares and the folds overlap, so the spread over folds is no error bar. Instead each
group in turn is left out of every fold's test part. The threshold's own luck is added to that.
"""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from flareless.learn import threads
from flareless.learn.folds import TEST, Folds
from flareless.learn.models.calibration import Calibration, calibrate
from flareless.learn.skill import intervals, metrics
from flareless.learn.skill.intervals import Estimate, plain
from flareless.learn.skill.metrics import METRICS, RECALLS, Ranking
from flareless.store.columns import Array

_MOST_GROUPS = 2000  # More are left out in bundles.
_THRESHOLD_FOLDS, _THRESHOLD_DRAWS, _THRESHOLD_BINS = 2, 100, 64
_NO_LUCK = np.zeros((_THRESHOLD_DRAWS, len(METRICS)))


@dataclass(frozen=True)
class Skill:
    """`by_fold` is (folds, metrics) and `curves` (2, RECALLS). A fold that is undefined has no calibration."""

    by_fold: Array
    estimate: Estimate
    curves: Array
    thresholds: Array
    calibrations: list[Calibration | None]

    def summary(self) -> dict[str, dict[str, Any]]:
        described = _described(self.by_fold, self.estimate)
        return {name: described[name] | {"folds": plain(self.by_fold[:, at])} for at, name in enumerate(METRICS)}

    def less(self, other: Skill) -> dict[str, dict[str, Any]]:
        """The paired difference, on the folds in which both are defined."""
        by_fold = self.by_fold - other.by_fold
        return _described(by_fold, dataclasses.replace(self.estimate.less(other.estimate), values=_mean(by_fold)))


def _described(by_fold: Array, estimate: Estimate) -> dict[str, dict[str, Any]]:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        spreads = np.nanstd(by_fold, axis=0, ddof=1)
    undefined, figures = np.isnan(by_fold).sum(axis=0).tolist(), estimate.summary()
    return {
        name: {"mean": figures[name]["mean"], "sd": plain(spreads[at])} | figures[name] | {"undefined": undefined[at]}
        for at, name in enumerate(METRICS)
    }


def _mean(values: Any) -> Array:
    values = np.asarray(values)
    return metrics.ratio(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0))


@dataclass(frozen=True)
class _Fold:
    scores: Array
    left_out: Array
    curves: Array
    threshold: float
    calibration: Calibration | None
    probability: Array
    luck: Array


class Scorer:
    """Rows must be sorted by `folds.unit`."""

    def __init__(self, label: Array, group: Array, folds: Folds) -> None:
        self._label, self._quiet, self._folds = label, ~label, folds
        self._group = np.unique(group, return_inverse=True)[1] % _MOST_GROUPS
        self._sizes = np.bincount(folds.unit)
        self._positives = np.bincount(folds.unit, label)
        self._groups = int(self._group.max()) + 1
        tested = np.repeat((folds.roles == TEST).any(axis=0), self._sizes)
        self._blocks = intervals.effective_blocks(label[tested], self._group[tested])
        self._tested_groups = np.bincount(self._group[tested], minlength=self._groups) > 0

    def _in_test(self, fold: int) -> Array:
        return np.repeat(self._folds.roles[fold] == TEST, self._sizes)

    def test_rows(self, fold: int) -> Array:
        return np.flatnonzero(self._in_test(fold))

    def _trained_on(self, fold: int) -> tuple[float, float]:
        """The training part's positives and negatives."""
        training = self._folds.roles[fold] >= 0
        positives = self._positives[training].sum()
        return positives, self._sizes[training].sum() - positives

    def mean_peak_tss(self, candidates: int, batches: Iterable[list[tuple[int, int, Array]]]) -> Array:
        """Each candidate's, from lists of its number, a fold's number and the scores of that fold's test rows."""
        found = np.full((len(self._folds), candidates), np.nan)
        labels = functools.lru_cache(8)(lambda fold: self._label[self._in_test(fold)])

        def score(job: tuple[int, int, Array]) -> None:
            candidate, fold, scores = job
            ranking = Ranking.of(scores, labels(fold))
            if ranking.defined and all(self._trained_on(fold)):
                found[fold, candidate] = ranking.metrics()["peak_tss"]

        for batch in batches:
            threads.each(score, batch)
            del batch  # Before the next is made.
        return _mean(found)

    def skill(self, batches: Iterable[Array], log_odds: bool = False) -> tuple[Skill, Array]:
        """The skill, and each row's mean probability over the folds that tested it (NaN if none did).

        Each batch has the next folds' scores (folds, rows). A training row's is its held-out score, or NaN.
        """
        folds: list[_Fold] = []
        for batch in batches:
            folds += threads.each(lambda job: self._fold(job[0], job[1], log_odds), enumerate(batch, len(folds)))
            del batch
        total, calibrated = np.zeros(len(self._label)), [fold for fold, one in enumerate(folds) if one.calibration]
        for fold in calibrated:
            total[self._in_test(fold)] += folds[fold].probability
        tests = np.repeat((self._folds.roles[calibrated] == TEST).sum(axis=0), self._sizes)
        by_fold = np.array([one.scores for one in folds])
        left_out = _mean([one.left_out for one in folds])[self._tested_groups]
        estimate = Estimate.jackknife(METRICS, _mean(by_fold), left_out, self._blocks)
        last = folds[-_THRESHOLD_FOLDS:]
        luck = np.vstack([one.luck for one in last]) / np.sqrt(max(sum(bool(one.calibration) for one in last), 1))
        skill = Skill(
            by_fold,
            estimate.widened(luck),
            _mean([one.curves for one in folds]),
            np.array([one.threshold for one in folds]),
            [one.calibration for one in folds],
        )
        return skill, metrics.ratio(total, tests)

    def _fold(self, fold: int, all_scores: Array, log_odds: bool) -> _Fold:
        test, classes = self._in_test(fold), self._trained_on(fold)
        score, label = all_scores[test], self._label[test]
        # Threshold and calibration come from the training part's held-out scores, and from nothing else.
        training = np.repeat(self._folds.roles[fold] >= 0, self._sizes)
        inner = Ranking.of_classes(all_scores[training & self._label], all_scores[training & self._quiet])
        ranking = Ranking.of(score, label)
        threshold = float(inner.best_threshold()) if inner.defined else np.nan
        calibration = calibrate(inner, *classes, log_odds) if inner.defined else None
        probability = calibration.probability(score) if calibration else np.full(len(score), np.nan)
        is_last = fold >= len(self._folds) - _THRESHOLD_FOLDS
        luck = self._threshold_luck(fold, all_scores) if is_last and calibration else _NO_LUCK
        fitted = threshold, calibration, probability.astype(np.float32), luck
        if not (all(classes) and ranking.defined):
            nothing = np.full((self._groups, len(METRICS)), np.nan)
            return _Fold(nothing[0], nothing, np.full((2, len(RECALLS)), np.nan), *fitted)
        group = self._group[test]
        present = np.bincount(group, minlength=self._groups) > 0
        place = np.cumsum(present)
        values = intervals.ScoredRows(score, probability, label, place[group] - 1).leaving_out(ranking, threshold)
        table = np.column_stack([values[name] for name in METRICS])
        table[np.isnan(values["peak_tss"])] = np.nan
        return _Fold(table[0], table[np.where(present, place, 0)], ranking.curves(RECALLS), *fitted)

    def _threshold_luck(self, fold: int, scores: Array) -> Array:
        """Deviations (draws, metrics) when the threshold is chosen again on resampled training groups.

        The threshold of peak TSS is poorly fixed, which hardly moves TSS but moves precision, recall and HSS far.
        The jackknife cannot follow a maximum that jumps, so this part is a bootstrap.
        """
        rows = np.flatnonzero(np.repeat(self._folds.roles[fold] >= 0, self._sizes) & ~np.isnan(scores))
        score, label = scores[rows], self._label[rows]
        edges = Ranking(np.sort(score[label]), score[:0]).quantiles(_THRESHOLD_BINS)
        bins = len(edges) + 1
        cell = (2 * self._group[rows] + label) * bins + edges.searchsorted(score, "right")
        counts = np.bincount(cell, minlength=2 * self._groups * bins).reshape(self._groups, 2, bins)
        above = np.cumsum(counts[:, :, ::-1], axis=2).astype(float)
        drawn = np.tensordot(np.random.RandomState(fold).exponential(size=(_THRESHOLD_DRAWS, self._groups)), above, 1)
        best = np.argmax(drawn[:, 1] / drawn[:, 1, -1:] - drawn[:, 0] / drawn[:, 0, -1:], axis=1)
        (positives, negatives), (alarms, hits) = self._trained_on(fold), above.sum(axis=0)
        moved = metrics.at_threshold(
            hits[best] / hits[-1] * positives, alarms[best] / alarms[-1] * negatives, positives, negatives
        )
        table = np.column_stack([moved.get(name, np.zeros(len(best))) for name in METRICS])
        return (table - table.mean(axis=0)) / np.sqrt(len(best) - 1)
