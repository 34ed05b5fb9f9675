"""Fit fold by fold on the rows themselves: for kernel models, feature selection, and more columns than rows."""

from __future__ import annotations

import numpy as np

from flareless import progress
from flareless.learn import threads
from flareless.learn.engines import moments
from flareless.learn.folds import TEST, Folds
from flareless.learn.models.linear import Fit, Problem
from flareless.learn.models.registry import MODELS
from flareless.store.columns import Array

_ROWS_AT_ONCE = 16_384


def fisher_scores(values: Array, label: Array) -> Array:
    """((x̄₊ − x̄)² + (x̄₋ − x̄)²) / (s₊² + s₋²) for each column, and 0 for a constant one."""
    classes = values[label], values[~label]
    between = sum((rows.mean(axis=0) - values.mean(axis=0)) ** 2 for rows in classes)
    within = sum(rows.var(axis=0, ddof=min(1, len(rows) - 1)) for rows in classes)
    return between / np.maximum(within, 1e-300) * (np.ptp(values, axis=0) > 0)


def _draw(rows: Array, label: Array, most: int | None, random: np.random.RandomState) -> tuple[Array, Array]:
    """At most `most` rows, up to half of them of the rarer class, and weights that restore the natural rate."""
    if most is None or len(rows) <= most:
        return rows, np.ones(len(rows))
    rare, common = sorted((rows[label[rows]], rows[~label[rows]]), key=len)
    sizes = min(len(rare), most // 2), most - min(len(rare), most // 2)
    drawn = [random.permutation(members)[:size] for members, size in zip((rare, common), sizes, strict=True)]
    return np.concatenate(drawn), np.repeat([len(rare) / sizes[0], len(common) / sizes[1]], sizes)


class ByRows:
    def __init__(self, values: Array, label: Array, folds: Folds, seed: int) -> None:
        self.folds, self._values, self._label, self._seed = folds, values, label, seed
        self._medians = np.zeros((len(folds), values.shape[1]))
        for column in np.flatnonzero(np.isnan(values.sum(axis=0))):
            self._medians[:, column] = np.nan_to_num(
                moments.fold_medians(values[:, column], folds.unit, folds.roles >= 0)
            )

    def fit(self, problem: Problem) -> tuple[Array, list[Fit]]:
        """Each row's score in each fold (folds, rows), NaN where it has none, and each fold's fit."""
        scores = np.full((len(self.folds), len(self._values)), np.nan, np.float32)
        with progress.bar(problem.model, len(self.folds), "folds") as bar:

            def fit_fold(fold: int) -> Fit:
                fit = self._fit_fold(problem, fold, scores[fold])
                bar.update()
                return fit

            return scores, threads.each(fit_fold, range(len(self.folds)))

    def _imputed(self, fold: int, rows: Array, columns: Array) -> Array:
        values = self._values[rows].take(columns, axis=1)
        np.copyto(values, self._medians[fold, columns], where=np.isnan(values))
        return values

    def _fit_fold(self, problem: Problem, fold: int, scores: Array) -> Fit:
        model, role = MODELS[problem.model], self.folds.roles[fold][self.folds.unit]
        training, seed = np.flatnonzero(role >= 0), (self._seed + fold) % 2**32
        if not 0 < self._label[training].sum() < len(training):
            return Fit(np.nan, None, 0)
        rows, weight = _draw(training, self._label, model.most_rows, np.random.RandomState(seed))
        x, y = self._imputed(fold, rows, problem.columns), np.where(self._label[rows], 1.0, -1.0)
        constant, used = np.ptp(x, axis=0) == 0, np.arange(x.shape[1])
        if problem.top:
            used = np.sort(np.argsort(-fisher_scores(x, y > 0), kind="stable")[: problem.top])
            x = x[:, used]
        x -= (mean := weight @ x / weight.sum())
        inverse = ~constant[used] / np.maximum(np.sqrt(weight @ x**2 / weight.sum()), 1e-100)
        x *= inverse

        losses, held_out = np.zeros(len(problem.penalties)), []
        for part in range(self.folds.validated * problem.validate):
            out = role[rows] == part
            if out.any() and len(np.unique(y[~out])) == 2:
                candidates = model.fit(x[~out], y[~out], weight[~out], problem.penalties, seed).score(x[out])
                losses += model.loss(candidates, y[out], weight[out])
                held_out.append((rows[out], candidates))
        best, whole_path = int(np.argmin(losses)), problem.model == "lasso"
        for validated, candidates in held_out:
            scores[validated] = candidates[best]

        fitted = model.fit(x, y, weight, problem.penalties if whole_path else problem.penalties[best : best + 1], seed)
        test = np.flatnonzero(role == TEST)
        for start in range(0, len(test), _ROWS_AT_ONCE):
            piece = test[start : start + _ROWS_AT_ONCE]
            scores[piece] = fitted.score((self._imputed(fold, piece, problem.columns[used]) - mean) * inverse)[
                best * whole_path
            ]
        if fitted.coefficients is None:
            return Fit(problem.penalties[best], None, int(constant.sum()))
        path = np.zeros((len(fitted.coefficients), len(problem.columns)))
        path[:, used] = fitted.coefficients
        return Fit(problem.penalties[best], path[best * whole_path], int(constant.sum()), path if whole_path else None)
