"""Ridge and lasso over all folds, for a matrix that the driver can hold."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flareless.learn import threads
from flareless.learn.engines import moments
from flareless.learn.folds import TEST, Folds
from flareless.learn.models import linear, preparation
from flareless.learn.models.base import Fit, Problem
from flareless.store.columns import Array


class InMemory:
    """`values` (rows, columns) may hold NaN. Rows must be sorted by `folds.unit`."""

    def __init__(self, values: Array, label: Array, folds: Folds) -> None:
        self.folds, self._values, self._shift = folds, values, moments.shift_of(values)
        indicators, pattern_of = moments.missing_patterns(values)
        self._extras = np.column_stack([indicators, np.ones(len(label), np.int8), 2 * label.astype(np.int8) - 1])
        medians = preparation.medians(values, folds.unit, folds.roles >= 0, np.flatnonzero(pattern_of >= 0))
        self._imputation = moments.Imputation(pattern_of, np.nan_to_num(medians - self._shift))

    def _block(self, rows: slice) -> Array:
        width = self._values.shape[1]
        block = np.empty((rows.stop - rows.start, width + self._extras.shape[1]))
        moments.shifted(self._values[rows], self._shift, block[:, :width])
        block[:, width:] = self._extras[rows]
        return block

    def _both_sides(self, rows: slice) -> tuple[Array, Array]:
        block = self._block(rows)
        return block, block

    @functools.cached_property
    def _moments(self) -> Array:
        width = self._values.shape[1] + self._extras.shape[1]
        sums = moments.Sums(self.folds.members(), (width, width))
        sums.add(self.folds.unit, self._both_sides)
        by_fold = sums.total().reshape(len(self.folds), -1, width, width)
        for fold, parts in enumerate(by_fold):
            for part in parts:
                self._imputation.apply(fold, part)
        return by_fold

    def weights(self, problem: Problem, folds: slice = slice(None)) -> tuple[Array, list[Fit]]:
        solved = threads.each(lambda parts: linear.fit_fold(parts, self.folds.validated, problem), self._moments[folds])
        weights = np.array([one for one, _ in solved])
        for fold, of_fold in enumerate(weights, folds.start or 0):
            self._imputation.undo(fold, of_fold)
        return weights, [fit for _, fit in solved]

    def _narrowed(self, weights: Array) -> tuple[Array, Callable[[slice], Array]]:
        """The weights of the columns that any of them uses, and a function that gives those columns of some rows."""
        used, width = np.flatnonzero(np.nan_to_num(weights).any(axis=(0, 1))), len(self._shift)
        features: Any = used[used < width]
        extras = used[used >= width] - width
        if len(features) and features[-1] - features[0] + 1 == len(features):
            features = slice(features[0], features[-1] + 1)

        def block(rows: slice) -> Array:
            values = moments.shifted(self._values[rows, features], self._shift[features])
            return np.hstack([values, self._extras[rows, extras]])

        return weights[:, :, used], block

    def fit(self, problem: Problem, folds: slice = slice(None)) -> tuple[Array, list[Fit]]:
        """Each row's score in each fold (folds, rows), NaN where it has none, and each fold's fit."""
        weights, fits = self.weights(problem, folds)
        weights, block = self._narrowed(weights)
        scores = np.empty((len(fits), len(self._values)), np.float32)

        def score(rows: slice) -> None:
            roles = self.folds.roles[folds, self.folds.unit[rows.start]]
            scores[:, rows] = linear.weights_by_role(weights, roles) @ block(rows).T

        threads.each(score, moments.runs(self.folds.unit))
        return scores, fits

    def test_scores(self, problems: Sequence[Problem], folds: slice) -> list[Array]:
        """For each fold, its test rows' scores (problems, rows), all from one pass over the matrix."""
        weights, block = self._narrowed(np.stack([self.weights(one, folds)[0][:, -1] for one in problems], axis=1))
        runs = moments.runs(self.folds.unit)
        tested = self.folds.roles[folds][:, [self.folds.unit[rows.start] for rows in runs]] == TEST
        ends = np.cumsum(tested * [rows.stop - rows.start for rows in runs], axis=1)
        scores = [np.empty((len(problems), count), np.float32) for count in ends[:, -1]]

        def score(run: int) -> None:
            values, testing = block(runs[run]), np.flatnonzero(tested[:, run])
            products = weights[testing].reshape(-1, values.shape[1]) @ values.T
            for fold, of_fold in zip(testing, products.reshape(-1, len(problems), len(values)), strict=True):
                scores[fold][:, ends[fold, run] - len(values) : ends[fold, run]] = of_fold

        threads.each(score, range(len(runs)))
        return scores
