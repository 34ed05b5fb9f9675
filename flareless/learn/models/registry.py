"""The models, as functions of standardised rows. Each fits a whole list of penalties at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from flareless.learn.models import linear
from flareless.store.columns import Array

RANDOM_FEATURES = 512
_ROWS_AT_ONCE = 2048
_KERNEL_ROWS = 64  # So many rows of a kernel stay in the cache.


@dataclass(frozen=True)
class Fitted:
    """`score(x)` gives (penalties, rows). Linear models also have their `coefficients` (penalties, columns)."""

    score: Callable[[Array], Array]
    coefficients: Array | None = None


@dataclass(frozen=True)
class Model:
    """`fit(x, y, weight, penalties, seed)` takes labels ±1. Past `most_rows`, it gets a sample drawn by class."""

    fit: Callable[[Array, Array, Array, Sequence[float], int], Fitted]
    loss: Callable[[Array, Array, Array], Array]
    penalties: tuple[float, ...]
    most_rows: int | None = None


def _least_squares(kind: str, x: Array, y: Array, weight: Array, penalties: Sequence[float]) -> Fitted:
    count, root = weight.sum(), np.sqrt(weight)
    mean, mean_label = (weight.astype(x.dtype) @ x) / count, weight @ y / count
    centred, target = (x - mean.astype(x.dtype)) * root.astype(x.dtype)[:, None], (y - mean_label) * root
    if kind == "ridge" and len(x) < x.shape[1]:  # The dual form is the smaller system.
        path = linear.ridge_path((centred @ centred.T).astype(float), target, penalties) @ centred
    else:
        cross = (target.astype(x.dtype) @ centred).astype(float)
        path = linear.solve_path(kind, (centred.T @ centred).astype(float), cross, count, penalties)
    return Fitted(lambda rows: path.astype(rows.dtype) @ rows.T + (mean_label - path @ mean)[:, None], path)


def _in_pieces(score: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: np.hstack(
        [score(x[start : start + _ROWS_AT_ONCE]) for start in range(0, len(x) or 1, _ROWS_AT_ONCE)]
    )


def _rff(x: Array, y: Array, weight: Array, penalties: Sequence[float], seed: int) -> Fitted:
    """Ridge on random Fourier features of the kernel exp(−‖a − b‖²/columns) (Rahimi and Recht)."""
    random = np.random.RandomState(seed)
    directions = random.normal(0, np.sqrt(2 / x.shape[1]), (x.shape[1], RANDOM_FEATURES)).astype(np.float32)
    phases = random.uniform(0, 2 * np.pi, RANDOM_FEATURES).astype(np.float32)

    def lift(rows: Array) -> Array:
        angles = rows.astype(np.float32) @ directions
        return np.cos(np.add(angles, phases, out=angles), out=angles)

    fitted = _least_squares("ridge", lift(x), y, weight, penalties)
    return Fitted(_in_pieces(lambda rows: fitted.score(lift(rows))))


def _rbf(left: Array, right: Array, kind: type) -> Array:
    """exp(−‖a − b‖²/columns) for each pair of rows, as matrix products. That is far quicker than in libsvm."""
    half_squares = [(rows**2).sum(axis=1) / 2 for rows in (left, right)]
    left = np.column_stack([left, -half_squares[0], np.ones(len(left))]) * (2 / left.shape[1])
    right = np.column_stack([right, np.ones(len(right)), -half_squares[1]])
    kernel: Array = np.empty((len(left), len(right)), kind)
    for first in range(0, len(left), _KERNEL_ROWS):
        exponent = (left[first : first + _KERNEL_ROWS] @ right.T).astype(np.float32)
        kernel[first : first + _KERNEL_ROWS] = np.exp(np.maximum(exponent, -80, out=exponent), out=exponent)
    return kernel


def _svm(x: Array, y: Array, _weight: Array, penalties: Sequence[float], _seed: int) -> Fitted:
    """RBF kernel with γ = 1/columns and C = 1/penalty. The classes weigh the same."""
    import sklearn
    from sklearn.svm import SVC

    kernel = _rbf(x, x, float)
    with sklearn.config_context(assume_finite=True):
        machines = [SVC(C=1 / one, kernel="precomputed", class_weight="balanced").fit(kernel, y) for one in penalties]
    support = np.unique(np.concatenate([machine.support_ for machine in machines]))
    duals = np.zeros((len(machines), len(support)), np.float32)
    for row, machine in zip(duals, machines, strict=True):
        row[support.searchsorted(machine.support_)] = machine.dual_coef_[0]
    vectors, intercepts = x[support], np.array([machine.intercept_ for machine in machines])
    return Fitted(_in_pieces(lambda rows: duals @ _rbf(rows, vectors, np.float32).T + intercepts))


def _logistic(x: Array, y: Array, weight: Array, penalties: Sequence[float], _seed: int) -> Fitted:
    """C = 1/penalty, at the natural event rate."""
    from sklearn.linear_model import LogisticRegression

    solver = "newton-cholesky" if x.shape[1] <= 256 else "newton-cg"
    model, path, intercepts = LogisticRegression(solver=solver, warm_start=True, tol=1e-6, max_iter=500), [], []
    for penalty in penalties:
        model.set_params(C=1 / penalty).fit(x, y, weight)
        path.append(model.coef_[0].copy())
        intercepts.append(model.intercept_.copy())
    return Fitted(lambda rows: np.array(path) @ rows.T + np.array(intercepts), np.array(path))


def _squared(score: Array, y: Array, weight: Array) -> Array:
    return (score - y) ** 2 @ weight


def _log_loss(score: Array, y: Array, weight: Array) -> Array:
    return np.logaddexp(0, -score * y) @ weight


def _balanced_hinge(score: Array, y: Array, _weight: Array) -> Array:
    return np.maximum(1 - score * y, 0) @ (1 / np.where(y > 0, (y > 0).sum(), (y < 0).sum()))


def _decades(highest: int, lowest: int, per_decade: int = 1) -> tuple[float, ...]:
    return tuple(
        float(f"{10 ** (step / per_decade):.3g}") for step in range(highest * per_decade, lowest * per_decade - 1, -1)
    )


# Penalties fall, so that a tie goes to the simpler model and each fit starts from the last.
MODELS = {
    "ridge": Model(lambda x, y, w, p, _: _least_squares("ridge", x, y, w, p), _squared, _decades(7, 0)),
    "lasso": Model(lambda x, y, w, p, _: _least_squares("lasso", x, y, w, p), _squared, _decades(0, -4, 4)),
    "rff": Model(_rff, _squared, _decades(6, 1), most_rows=20_000),
    "svm": Model(_svm, _balanced_hinge, (1.0,), most_rows=7000),
    "logistic": Model(_logistic, _log_loss, (1e4, 1e2, 1.0), most_rows=50_000),
}
FROM_MOMENTS = ("ridge", "lasso")
# Past this width each penalty costs seconds a fold, so the default lists are shorter.
WIDE = 2500
WIDE_PENALTIES = {"ridge": (1e6, 1e4, 1e2), "lasso": _decades(0, -3, 4)}
