"""Fit fold by fold on the rows themselves: for every model but plain ridge and lasso on many rows."""

from __future__ import annotations

import numpy as np

from flareless import progress
from flareless.learn import threads
from flareless.learn.folds import TEST, UNUSED, Folds
from flareless.learn.models import preparation, training
from flareless.learn.models.base import Fit, Problem
from flareless.learn.models.training import Examples
from flareless.store.columns import Array


class ByRows:
    def __init__(self, table: Examples, folds: Folds, seed: int) -> None:
        self.folds, self._table, self._seed = folds, table, seed
        unit, roles, incomplete = folds.unit, folds.roles, np.isnan(table.values.sum(axis=0))
        if table.own is not None:  # Records that are only some row's past belong to no fold, and any step may be a gap.
            unit, incomplete[:] = np.full(len(table.values), roles.shape[1]), True
            unit[table.own] = folds.unit
            roles = np.column_stack([roles, np.full(len(roles), UNUSED)])
        self._medians = preparation.medians(table.values, unit, roles >= 0, np.flatnonzero(incomplete))

    def fit(self, problem: Problem, folds: slice = slice(None)) -> tuple[Array, list[Fit]]:
        """Each row's score in each fold (folds, rows), NaN where it has none, and each fold's fit."""
        chosen = range(len(self.folds))[folds]
        scores = np.full((len(chosen), len(self.folds.unit)), np.nan, np.float32)
        with progress.bar(problem.model.name, len(self.folds), "folds") as bar:
            bar.update(chosen.start)

            def fit_fold(fold: int) -> Fit:
                fit = self._fit_fold(problem, fold, scores[fold - chosen.start])
                bar.update()
                return fit

            return scores, threads.each(fit_fold, chosen)

    def _fit_fold(self, problem: Problem, fold: int, scores: Array) -> Fit:
        role = self.folds.roles[fold][self.folds.unit]
        label = self._table.levels[role >= 0, 0]
        if not 0 < label.sum() < len(label):
            return Fit(np.nan, None, 0)
        seed = (self._seed + fold) % 2**32
        fitted = training.fit(problem, self._table, role, self._medians[fold], self.folds.validated, seed)
        for part in fitted.chosen.held_out:
            rows = fitted.drawn[role[fitted.drawn] == part]
            scores[rows] = fitted.scores(rows, part)
        test = np.flatnonzero(role == TEST)
        scores[test] = fitted.scores(test)
        return fitted.summary()
