"""The support vector machine: RBF kernel with γ = 1/columns, C = 1/penalty, and classes that weigh the same.

It is solved as libsvm solves it, by sequential minimal optimisation with second-order selection (Fan, Chen and Lin
2005), and to libsvm's tolerance. Here the loops vectorise, and all of a fold's fits share the kernel's rows.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from flareless.errors import FlarelessError
from flareless.learn.models.base import Sample
from flareless.learn.models.functions import Kernel
from flareless.store.columns import Array

MOST_ROWS = 20_000  # Their kernel takes 1.6 GB.

_TOLERANCE = 1e-3
_ROWS_AT_ONCE = 64
_BARRED = np.float32(-1e30)
_TAYLOR = tuple(np.float32(term) for term in (1, -1, 1 / 2, -1 / 6, 1 / 24, -1 / 120, 1 / 720))

_compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@numba.njit(inline="always")
def _decay(distance: Any) -> Any:
    """exp(−distance) as the 32nd power of a short series. Unlike the library's, it vectorises."""
    small = min(distance * np.float32(1 / 32), _TAYLOR[0])
    value = _TAYLOR[3] + small * (_TAYLOR[4] + small * (_TAYLOR[5] + small * _TAYLOR[6]))
    value = _TAYLOR[0] + small * (_TAYLOR[1] + small * (_TAYLOR[2] + small * value))
    for _ in range(5):
        value *= value
    return value


@_compiled
def _kernel_row(columns: Any, row: int, out: Any) -> None:
    out[:] = 0
    for column in range(len(columns)):
        own = columns[column, row]
        for other in range(len(out)):
            apart = columns[column, other] - own
            out[other] += apart * apart
    for other in range(len(out)):
        out[other] = _decay(out[other])


@_compiled
def _sum_decays(distances: Any, duals: Any, out: Any) -> None:
    for row in range(len(distances)):
        total = np.float32(0)
        for at in range(len(duals)):
            total += duals[at] * _decay(distances[row, at])
        out[row] = total


@numba.njit(inline="always")
def _rank(bits: Any) -> Any:
    """A float's bits as an integer in the same order. A maximum of integers vectorises, and one of floats does not."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@_compiled
def _argmax(values: Any) -> int:
    bits, best, place = values.view(np.int32), np.int32(-(2**31)), np.int32(0)
    for at in range(len(bits)):
        best = max(best, _rank(bits[at]))
    best = _rank(best)
    for at in range(len(bits)):
        place = max(place, np.int32(at) if bits[at] == best else np.int32(0))
    return int(place)


@_compiled
def _optimise(columns: Any, kernel: Any, ready: Any, limits: Any, duals: Any, residual: Any) -> float:
    """Move the duals, within their `limits` (2, rows), until no pair can gain. Returns the intercept, or NaN.

    `residual` is each label less the kernel's sum, and is kept so. `ready` marks the kernel's rows that are filled.
    """
    rows, zero = len(duals), np.float32(0)
    rising, falling = np.where(duals < limits[1], zero, _BARRED), np.where(duals > limits[0], zero, _BARRED)
    merit = np.empty(rows, np.float32)
    for _ in range(100 * rows + 100_000):
        for at in range(rows):
            merit[at] = residual[at] + rising[at]
        up = _argmax(merit)
        highest = merit[up]
        if not ready[up]:
            _kernel_row(columns, up, kernel[up])
            ready[up] = True
        of_up, violations = kernel[up], np.int32(0)
        for at in range(rows):
            gap = max(highest - residual[at] + falling[at], zero)
            violations = np.int32(violations + (gap > np.float32(_TOLERANCE)))
            merit[at] = gap * gap / (np.float32(1 + 1e-6) - of_up[at])
        if not violations:
            break
        down = _argmax(merit)
        if not ready[down]:
            _kernel_row(columns, down, kernel[down])
            ready[down] = True
        of_down = kernel[down]
        step = (highest - residual[down]) / max(2 - 2 * of_up[down], 1e-6)
        step = min(step, limits[1, up] - duals[up], duals[down] - limits[0, down])
        duals[up] += step
        duals[down] -= step
        for at in (up, down):
            margin = 1e-12 * (limits[1, at] - limits[0, at])
            rising[at] = zero if duals[at] < limits[1, at] - margin else _BARRED
            falling[at] = zero if duals[at] > limits[0, at] + margin else _BARRED
        moved = np.float32(step)
        for at in range(rows):
            residual[at] -= moved * (of_up[at] - of_down[at])
    else:
        return np.nan
    return ((residual + rising).max() + (residual - falling).min()) / 2


def weighted_sum(x: Array, vectors: Array, duals: Array) -> Array:
    if vectors.shape != (len(duals), x.shape[1]):
        raise ValueError("the support vectors do not fit the rows")
    # ‖a − b‖² as one product of [a, ‖a‖², 1] and [−2b, 1, ‖b‖²].
    left = np.column_stack([x, (x**2).sum(axis=1), np.ones(len(x))]) / x.shape[1]
    right = np.vstack([-2 * vectors.T, np.ones(len(vectors)), (vectors**2).sum(axis=1)])
    out, duals = np.empty(len(x)), duals.astype(np.float32)
    for start in range(0, len(x), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        _sum_decays(np.minimum(left[rows] @ right, 100, dtype=np.float32), duals, out[rows])
    return out


class Machine:
    def __init__(self, sample: Sample) -> None:
        rows, width = sample.x.shape
        if rows > MOST_ROWS:
            raise FlarelessError(f"svm trains on at most {MOST_ROWS:,} rows; lower --max-rows")
        self._sample, self._columns = sample, np.ascontiguousarray(sample.x.T / np.sqrt(width), np.float32)
        self._kernel, self._ready = np.empty((rows, rows), np.float32), np.zeros(rows, bool)
        self._in_use = threading.Lock()

    def fit(self, left_out: int | None, penalties: Sequence[float]) -> list[Kernel]:
        signs, used = self._sample.signs, self._sample.part != left_out
        classes = np.array([-1.0 * (used & (signs < 0)), 1.0 * (used & (signs > 0))])
        limits = classes * used.sum() / (2 * np.abs(classes.sum(axis=1, keepdims=True)))
        duals, residual, functions = np.zeros(len(signs)), signs.astype(np.float32), []
        for previous, penalty in zip([penalties[0], *penalties], penalties, strict=False):
            # The last solution, grown with the limits, is a close start.
            duals *= previous / penalty
            residual[:] = signs - (signs - residual) * previous / penalty
            with self._in_use:
                intercept = _optimise(self._columns, self._kernel, self._ready, limits / penalty, duals, residual)
            if np.isnan(intercept):
                raise FlarelessError(f"svm does not converge at a penalty of {penalty:g}; give a larger one")
            support = np.flatnonzero(duals)
            functions.append(Kernel(self._sample.x[support], duals[support], float(intercept)))
        return functions

    def losses(self, part: int, functions: Sequence[Kernel]) -> Array:
        """The hinge loss, with the two classes weighing the same."""
        rows = self._sample.part == part
        x, y = self._sample.x[rows], self._sample.signs[rows]
        weight = 1 / np.where(y > 0, (y > 0).sum(), (y < 0).sum())
        return np.array([np.maximum(1 - one.score(x) * y, 0) @ weight for one in functions])
