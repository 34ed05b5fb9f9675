"""The exact lasso path from a correlation matrix, by an active-set method.

Coordinate descent needs thousands of sweeps on columns as collinear as the history features. Here each
step solves the active columns' equations outright, with a Cholesky factor that grows a row at a time.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

_JITTER = 1e-11  # Keeps the factor finite when two columns are copies.
_TOLERANCE = 1e-9


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _factor_row(gram: Any, active: Any, factor: Any, row: int) -> None:
    for column in range(row + 1):
        value = gram[active[row], active[column]]
        for inner in range(column):
            value -= factor[row, inner] * factor[column, inner]
        factor[row, column] = np.sqrt(max(value, 0) + _JITTER) if column == row else value / factor[column, column]


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _solve(factor: Any, vector: Any) -> None:
    for row in range(len(vector)):
        value = vector[row]
        for inner in range(row):
            value -= factor[row, inner] * vector[inner]
        vector[row] = value / factor[row, row]
    for row in range(len(vector) - 1, -1, -1):
        vector[row] /= factor[row, row]
        for inner in range(row):
            vector[inner] -= factor[row, inner] * vector[row]


@numba.njit("f8[:,::1](f8[:,::1], f8[::1], f8[::1])", cache=True, nogil=True)
def lasso_path(gram: Any, cross: Any, penalties: Any) -> Any:
    """For each α, in falling order, the w that minimises ½ wᵀ·gram·w − crossᵀ·w + α‖w‖₁."""
    width = len(cross)
    path, factor = np.zeros((len(penalties), width)), np.empty((width, width))
    weights, signs, goal, slope = np.zeros(width), np.zeros(width), np.empty(width), np.empty(width)
    active, size = np.empty(width, np.int64), 0
    for step, penalty in enumerate(penalties):
        for _ in range(100 + 20 * width):
            for at in range(size):
                goal[at] = cross[active[at]] - penalty * signs[active[at]]
            _solve(factor, goal[:size])
            # Move toward that solution, but stop where a weight would change sign, and drop it.
            share, leaving = 1.0, -1
            for at in range(size):
                now = weights[active[at]]
                if goal[at] * signs[active[at]] < 0 and now / (now - goal[at]) <= share:
                    share, leaving = now / (now - goal[at]), at
            for at in range(size):
                weights[active[at]] += share * (goal[at] - weights[active[at]])
            if leaving >= 0:
                weights[active[leaving]] = signs[active[leaving]] = 0
                size -= 1
                for at in range(leaving, size):
                    active[at] = active[at + 1]
                    _factor_row(gram, active, factor, at)
                continue
            for column in range(width):
                slope[column] = cross[column]
            for at in range(size):
                for column in range(width):
                    slope[column] -= gram[active[at], column] * weights[active[at]]
            steepest, entering = penalty + _TOLERANCE, -1
            for column in range(width):
                if signs[column] == 0 and abs(slope[column]) > steepest:
                    steepest, entering = abs(slope[column]), column
            if entering < 0:
                break
            signs[entering], active[size] = np.sign(slope[entering]), entering
            _factor_row(gram, active, factor, size)
            size += 1
        else:
            raise ArithmeticError("the lasso did not converge")
        for column in range(width):
            path[step, column] = weights[column]
    return path
