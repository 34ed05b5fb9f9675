"""Ridge and lasso for one fold, from its moments alone. Labels are ±1 and the intercept is not penalised."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from flareless.errors import FlarelessError
from flareless.store.columns import Array

_ONE, _LABEL = -2, -1
# A variance this small beside the mean square is rounding, and the column is constant.
_CONSTANT = 1e-11


@dataclass(frozen=True)
class Problem:
    """A model on some columns. With several penalties, validation picks one. `top` keeps the best by Fisher score."""

    model: str
    columns: Array
    penalties: tuple[float, ...]
    validate: bool = True
    top: int | None = None


@dataclass(frozen=True)
class Fit:
    """One fold's fit. Weights are on standardised columns: `coefficients` at `penalty`, the lasso's `path` at all."""

    penalty: float
    coefficients: Array | None
    constant: int
    path: Array | None = None


def ridge_path(gram: Array, cross: Array, penalties: Sequence[float]) -> Array:
    """The w that minimises ‖Xw − y‖² + λ‖w‖² for each λ, given XᵀX and Xᵀy. `gram` is overwritten."""
    path = []
    for index, penalty in enumerate(penalties):
        matrix = gram if index + 1 == len(penalties) else gram.copy()
        matrix.flat[:: len(matrix) + 1] += penalty
        try:
            factor = scipy.linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        except np.linalg.LinAlgError:
            raise FlarelessError(f"a penalty of {penalty:g} is too small for columns this collinear") from None
        path.append(scipy.linalg.cho_solve(factor, cross, check_finite=False))
    return np.array(path)


def solve_path(model: str, gram: Array, cross: Array, count: float, penalties: Sequence[float]) -> Array:
    """Weights (penalties, columns) from centred XᵀX and Xᵀy. The lasso minimises ‖Xw − y‖²/2n + α‖w‖₁."""
    if model != "lasso":
        return ridge_path(gram, cross, penalties)
    from flareless.learn.models.lasso import lasso_path

    gram /= count
    return lasso_path(gram, cross / count, np.array(penalties, float))


def _inverse_scale(parts: Array, chosen: Array) -> Array:
    """1 / standard deviation of each column over the training part, and 0 for a constant one."""
    count = max(parts[:, _ONE, _ONE].sum(), 1)
    mean, mean_square = parts[:, _ONE, chosen].sum(axis=0) / count, parts[:, chosen, chosen].sum(axis=0) / count
    varies = (variance := mean_square - mean**2) > _CONSTANT * mean_square + 1e-200
    return varies / np.sqrt(np.where(varies, variance, 1))


def _fit(parts: Sequence[Array], problem: Problem, inverse: Array, penalties: Sequence[float]) -> tuple[Array, Array]:
    """Weights on the matrix as it is, and those on standardised columns."""
    chosen, (sums, products) = problem.columns, np.sum([part[[_ONE, _LABEL]] for part in parts], axis=0)
    count = max(sums[_ONE], 1)
    mean, mean_label = sums[chosen] / count, sums[_LABEL] / count
    span = slice(chosen[0], chosen[-1] + 1)
    block: Any = (span, span) if span.stop - span.start == len(chosen) else np.ix_(chosen, chosen)
    gram = np.array(parts[0][block], order="C")
    for part in parts[1:]:
        gram += part[block]
    scipy.linalg.blas.dger(-count, mean, mean, a=gram.T, overwrite_a=True)
    gram *= inverse
    gram *= inverse[:, None]
    path = solve_path(problem.model, gram, (products[chosen] - count * mean * mean_label) * inverse, count, penalties)
    weights = np.zeros((len(path), len(sums)))
    weights[:, chosen] = path * inverse
    weights[:, _ONE] = mean_label - weights[:, chosen] @ mean
    return weights, path


def fit_fold(parts: Array, validated: int, problem: Problem) -> tuple[Array, Fit]:
    """Fit on the imputed moments of a fold's inner parts.

    Row k of the weights leaves inner part k out, and the last row is fitted on them all. The penalty is the
    one with the least squared error on the held-out parts, which their moments give without a look at rows.
    """
    weights, errors = np.full((len(parts) + 1, parts.shape[1]), np.nan), np.zeros(len(problem.penalties))
    held_out, inverse = [], _inverse_scale(parts, problem.columns)
    for part in range(validated * problem.validate):
        held_out.append(_fit([*parts[:part], *parts[part + 1 :]], problem, inverse, problem.penalties)[0])
        residual = held_out[-1].copy()
        residual[:, _LABEL] = -1
        errors += ((residual @ parts[part]) * residual).sum(axis=1)
    best, whole_path = int(np.argmin(errors)), problem.model == "lasso"
    for part, candidates in enumerate(held_out):
        weights[part] = candidates[best]
    penalties = problem.penalties if whole_path else problem.penalties[best : best + 1]
    final, path = _fit(list(parts), problem, inverse, penalties)
    weights[-1], constant = final[best * whole_path], int((inverse == 0).sum())
    return weights, Fit(problem.penalties[best], path[best * whole_path], constant, path if whole_path else None)


def weights_by_role(weights: Array, roles: Array) -> Array:
    """For one unit, the weights (folds, columns) that score its rows: no model scores rows it was fitted on."""
    chosen = weights[np.arange(len(weights)), roles]  # TEST is −1, the fit on the whole training part.
    chosen[roles < -1] = np.nan
    return chosen
