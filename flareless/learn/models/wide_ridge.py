"""Ridge on thousands of columns, where a Cholesky factorisation for each penalty would be nearly all the time.

Conjugate gradients run on the float64 moments as they are. One factorisation in single precision guides them for
all the penalties near its own, and again for the final fit, whose rows are mostly the same.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.linalg import blas

from flareless.errors import FlarelessError
from flareless.store.columns import Array

# The error of the training scores, as a share of their size.
TOLERANCE = 2e-5

_ONE = -2
_REACH = 10  # A factorisation serves penalties from a tenth of its own to ten times it.
_MOST_STEPS = 80  # About the time of a factorisation.
_ROWS_AT_ONCE = 32

Guide = Callable[[Array], Array]


@dataclass(frozen=True)
class Gram:
    """XᵀX of some `columns`, centred on `mean` and multiplied by `inverse`, without the matrix itself.

    Each of `parts` holds sums of products of [x | 1 | y], and they have `count` rows in all.
    """

    parts: Sequence[Array]
    columns: Array
    inverse: Array
    mean: Array
    count: float

    def times(self, vector: Array) -> Array:
        weights = np.zeros(len(self.parts[0]))
        weights[self.columns] = vector * self.inverse
        weights[_ONE] = -weights[self.columns] @ self.mean
        product = np.sum([blas.dsymv(1, part.T, weights) for part in self.parts], axis=0)
        return (product[self.columns] - product[_ONE] * self.mean) * self.inverse

    def factored(self, penalty: float, dtype: type) -> Guide | None:
        """The inverse of XᵀX + λ as a function, or None if rounding to `dtype` leaves no Cholesky factor."""
        upper: Array = np.empty((len(self.columns), len(self.columns)), dtype)
        for first in range(0, len(upper), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            strip = np.outer(-self.count * self.mean[rows], self.mean[first:])
            for part in self.parts:
                strip += part[self.columns[rows]].take(self.columns[first:], axis=1)
            strip *= self.inverse[rows, None]
            np.multiply(strip, self.inverse[first:], out=upper[rows, first:])
        upper.flat[:: len(upper) + 1] += penalty
        factor, failed = scipy.linalg.get_lapack_funcs("potrf", [upper])(upper.T, lower=1, clean=0, overwrite_a=1)
        if failed:
            return None
        solve = functools.partial(blas.get_blas_funcs("trsv", [factor]), factor, lower=1)
        return lambda vector: solve(solve(vector), trans=1).astype(float)


class WideRidge:
    """Solves one fold's systems, and keeps the last factorisation that a list of penalties needed."""

    def __init__(self) -> None:
        self._kept: tuple[float, Guide] | None = None

    def path(self, gram: Gram, cross: Array, penalties: Sequence[float]) -> Array:
        """The w that minimises ‖Xw − y‖² + λ‖w‖² for each λ, given Xᵀy."""
        path = []
        for penalty in penalties:
            weights = np.zeros(len(cross))
            for guide in filter(None, self._guides(gram, penalty, penalties)):
                weights, converged = _conjugate_gradients(gram, penalty, cross, guide, weights)
                if converged:
                    break
            else:
                raise FlarelessError(f"a penalty of {penalty:g} is too small for columns this collinear")
            path.append(weights)
        return np.array(path)

    def _guides(self, gram: Gram, penalty: float, penalties: Sequence[float]) -> Iterator[Guide | None]:
        """Ever dearer and truer guesses at the inverse of XᵀX + λ."""
        if penalty >= gram.count / 3:  # So large a penalty leaves only a few directions to find.
            yield lambda vector: vector / penalty
        if self._kept and self._kept[0] / _REACH <= penalty <= self._kept[0] * _REACH:
            yield self._kept[1]
        elif len(penalties) > 1:
            own = max(penalty / _REACH, min(penalties))
            guide = gram.factored(own, np.float32)
            self._kept = (own, guide) if guide else None
            yield guide
        yield gram.factored(penalty, np.float32)
        yield gram.factored(penalty, np.float64)


def _conjugate_gradients(gram: Gram, penalty: float, cross: Array, guide: Guide, start: Array) -> tuple[Array, bool]:
    weights = start.copy()
    residual = cross - gram.times(weights) - penalty * weights if weights.any() else cross.copy()
    direction = guide(residual)
    error = residual @ direction
    for _ in range(_MOST_STEPS):
        if error <= TOLERANCE**2 * (cross @ weights):
            return weights, True
        product = gram.times(direction) + penalty * direction
        curvature = direction @ product
        if not curvature > 0:
            return start, False
        weights += error / curvature * direction
        residual -= error / curvature * product
        guided = guide(residual)
        error, last_error = residual @ guided, error
        direction = guided + error / last_error * direction
    return weights, False
