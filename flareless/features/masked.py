"""Values, derivatives and sums over the pixels of a mask. Sums skip NaN."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_VECTOR = numba.types.Array(numba.float32, 1, "C", readonly=True)


class Masked:
    def __init__(self, mask: NDArray[np.bool_]) -> None:
        self._at = np.flatnonzero(mask)
        on_edge = mask.copy()
        on_edge[1:-1, 1:-1] = False
        self._edges = self._at.searchsorted(np.flatnonzero(on_edge))

    def values(self, image: Floats) -> Floats:
        return image.take(self._at, mode="wrap")  # The mode that checks least.

    def slopes(self, image: Floats) -> Floats:
        """Central differences along x and along y, NaN on the image's edge."""
        out = np.empty((2, len(self._at)), np.float32)
        _differences(image.reshape(-1), image.shape[1], self._at, out)
        out[:, self._edges] = np.nan
        return out

    def mean_gradient(self, image: Floats) -> float:
        along_x, along_y = self.slopes(image)
        return mean(np.sqrt(along_x**2 + along_y**2))


@numba.njit(numba.void(_VECTOR, numba.int64, numba.int64[::1], numba.float32[:, ::1]), cache=True, nogil=True)
def _differences(flat: Any, width: int, at: Any, out: Any) -> None:
    half = np.float32(0.5)
    for index in range(len(at)):
        pixel = at[index]
        if width <= pixel < len(flat) - width:
            out[0, index] = (flat[np.uint64(pixel + 1)] - flat[np.uint64(pixel - 1)]) * half
            out[1, index] = (flat[np.uint64(pixel + width)] - flat[np.uint64(pixel - width)]) * half


@numba.njit((_VECTOR,), cache=True, nogil=True, fastmath={"reassoc"})
def _sum_and_count(values: Any) -> tuple[float, int]:
    whole, count = 0.0, 0
    for index in range(len(values)):
        known = values[index] == values[index]
        whole += values[index] if known else 0.0
        count += known
    return whole, count


def total(values: Floats) -> float:
    return np.float64(_sum_and_count(values)[0])


def mean(values: Floats) -> float:
    return np.divide(*_sum_and_count(values))
