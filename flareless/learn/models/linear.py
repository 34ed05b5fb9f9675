"""Ridge and lasso, from moments or from rows. Labels are ±1 and the intercept is not penalised."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.linalg

from flareless.errors import FlarelessError
from flareless.learn.models.base import WIDE, Fit, Problem, Sample, choose
from flareless.learn.models.functions import Linear, scores_of
from flareless.learn.models.preparation import inverse_scale
from flareless.learn.models.wide_ridge import Gram, WideRidge
from flareless.store.columns import Array

_ONE, _LABEL = -2, -1


def ridge_path(gram: Array, cross: Array, penalties: Sequence[float]) -> Array:
    """The w that minimises ‖Xw − y‖² + λ‖w‖² for each λ, given XᵀX and Xᵀy. `gram` is overwritten."""
    path = []
    for index, penalty in enumerate(penalties):
        matrix = gram if index + 1 == len(penalties) else gram.copy()
        matrix.flat[:: len(matrix) + 1] += penalty
        # SciPy's own wrappers take longer than this does on a few dozen columns.
        _, weights, failed = scipy.linalg.lapack.dposv(matrix.T, cross, lower=True, overwrite_a=True)
        if failed:
            raise FlarelessError(f"a penalty of {penalty:g} is too small for columns this collinear")
        path.append(weights)
    return np.array(path)


def solve_path(lasso: bool, gram: Array, cross: Array, count: float, penalties: Sequence[float]) -> Array:
    """Weights (penalties, columns) from centred XᵀX and Xᵀy. The lasso minimises ‖Xw − y‖²/2n + α‖w‖₁."""
    if not lasso:
        return ridge_path(gram, cross, penalties)
    from flareless.learn.models.lasso import lasso_path

    gram /= count
    return lasso_path(gram, cross / count, np.array(penalties, float))


@dataclass(frozen=True)
class FromRows:
    sample: Sample
    lasso: bool = False

    def fit(self, left_out: int | None, penalties: Sequence[float]) -> list[Linear]:
        rows = self.sample.without(left_out)
        x, y, weight = self.sample.x[rows], self.sample.signs[rows], self.sample.weight[rows]
        count, root = weight.sum(), np.sqrt(weight)
        mean, mean_label = weight @ x / count, weight @ y / count
        centred, target = x - mean, (y - mean_label) * root
        centred *= root[:, None]
        if not self.lasso and len(x) < x.shape[1]:  # The dual form is the smaller system.
            path = ridge_path(centred @ centred.T, target, penalties) @ centred
        else:
            path = solve_path(self.lasso, centred.T @ centred, target @ centred, count, penalties)
        return [Linear(weights, np.array([mean_label - weights @ mean])) for weights in path]

    def losses(self, part: int, functions: Sequence[Linear]) -> Array:
        rows = self.sample.part == part
        errors = scores_of(list(functions), self.sample.x[rows]) - self.sample.signs[rows]
        return errors**2 @ self.sample.weight[rows]


@dataclass(frozen=True)
class FromMoments:
    """`parts[k]` holds inner part k's sums of products of [x | 1 | y], and a fit is a weight for each of those.

    Only `columns` are used, each multiplied by its `inverse` for the penalty's sake.
    """

    parts: Array
    columns: Array
    inverse: Array
    lasso: bool = False
    wide: WideRidge = field(default_factory=WideRidge)

    def fit(self, left_out: int | None, penalties: Sequence[float]) -> list[Array]:
        chosen, parts = self.columns, [part for index, part in enumerate(self.parts) if index != left_out]
        sums, products = np.sum([part[[_ONE, _LABEL]] for part in parts], axis=0)
        count = max(sums[_ONE], 1)
        mean, mean_label = sums[chosen] / count, sums[_LABEL] / count
        cross = (products[chosen] - count * mean * mean_label) * self.inverse
        if len(chosen) > WIDE and not self.lasso:
            path = self.wide.path(Gram(parts, chosen, self.inverse, mean, count), cross, penalties)
        else:
            path = solve_path(self.lasso, self._gram(parts, mean, count), cross, count, penalties)
        weights = np.zeros((len(penalties), len(sums)))
        weights[:, chosen] = path * self.inverse
        weights[:, _ONE] = mean_label - weights[:, chosen] @ mean
        return list(weights)

    def _gram(self, parts: Sequence[Array], mean: Array, count: float) -> Array:
        chosen = self.columns
        span = slice(chosen[0], chosen[-1] + 1)
        block: Any = (span, span) if span.stop - span.start == len(chosen) else np.ix_(chosen, chosen)
        gram = np.array(parts[0][block], order="C")
        for part in parts[1:]:
            gram += part[block]
        scipy.linalg.blas.dger(-count, mean, mean, a=gram.T, overwrite_a=True)
        gram *= self.inverse
        gram *= self.inverse[:, None]
        return gram

    def losses(self, part: int, functions: Sequence[Array]) -> Array:
        """The squared error, which the part's moments give without a look at its rows."""
        residual = np.array(functions)
        residual[:, _LABEL] = -1
        return ((residual @ self.parts[part]) * residual).sum(axis=1)


def fit_fold(parts: Array, validated: int, problem: Problem) -> tuple[Array, Fit]:
    """Fit on the imputed moments of a fold's inner parts.

    Row k of the weights leaves inner part k out, and the last row is fitted on them all.
    """
    used, count = problem.columns, max(parts[:, _ONE, _ONE].sum(), 1)
    inverse = inverse_scale(parts[:, _ONE, used].sum(axis=0) / count, parts[:, used, used].sum(axis=0) / count)
    chosen = choose(FromMoments(parts, used, inverse, problem.model.whole_path), problem, range(validated))
    weights = np.full((len(parts) + 1, parts.shape[1]), np.nan)
    for part, fitted in (chosen.held_out | {-1: chosen.function}).items():
        weights[part] = fitted
    scale = 1 / np.where(inverse > 0, inverse, 1)
    path = np.array(chosen.path)[:, used] * scale if problem.model.whole_path else None
    return weights, Fit(chosen.penalty, chosen.function[used] * scale, int((inverse == 0).sum()), path)


def weights_by_role(weights: Array, roles: Array) -> Array:
    """For one unit, the weights (folds, columns) that score its rows: no model scores rows it was fitted on."""
    chosen = weights[np.arange(len(weights)), roles]  # TEST is −1, the fit on the whole training part.
    chosen[roles < -1] = np.nan
    return chosen
