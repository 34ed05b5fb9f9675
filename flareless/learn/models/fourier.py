"""Ridge on random Fourier features of the kernel exp(−‖a − b‖²/columns) (Rahimi and Recht).

Each random direction gives two features, its cosine and its sine. Their weighted sum is one shifted cosine, so
scoring costs half of what the features would.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from flareless.learn.models.base import Sample
from flareless.learn.models.functions import Fourier
from flareless.learn.models.linear import FromMoments
from flareless.store.columns import Array

DIRECTIONS = 128
_ROWS_AT_ONCE = 1024  # Their angles stay in the cache.
# cos(2πr) for |r| ≤ ½ as a polynomial in r², right to 3e-6. Unlike the library's cosine, it vectorises.
_COSINE = Chebyshev.interpolate(lambda square: np.cos(2 * np.pi * np.sqrt(square)), 5, (0, 0.25))
_TERMS = tuple(_COSINE.convert(kind=Polynomial).coef.astype(np.float32))


@numba.njit(inline="always")
def _cosine(turns: Any) -> Any:
    part = turns - np.rint(turns)
    square = part * part
    high = _TERMS[3] + square * (_TERMS[4] + square * _TERMS[5])
    return _TERMS[0] + square * (_TERMS[1] + square * (_TERMS[2] + square * high))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _sum_cosines(turns: Any, phases: Any, weights: Any, out: Any) -> None:
    for row in range(len(turns)):
        total = np.float32(0)
        for at in range(len(weights)):
            total += weights[at] * _cosine(turns[row, at] + phases[at])
        out[row] = total


@numba.njit(cache=True, nogil=True, fastmath=True)
def _lift(turns: Any, origin: Any, signs: Any, roots: Any) -> Any:
    """[cosines, sines] − origin, then 1 and the label, each row times the root of its weight."""
    count = turns.shape[1]
    out = np.empty((len(turns), 2 * count + 2), np.float32)
    for row in range(len(turns)):
        root, cosines, sines, of_sines = roots[row], out[row, :count], out[row, count:], origin[count:]
        for at in range(count):
            cosines[at] = (_cosine(turns[row, at]) - origin[at]) * root
        for at in range(count):
            sines[at] = (_cosine(turns[row, at] - np.float32(0.25)) - of_sines[at]) * root
        out[row, -2], out[row, -1] = root, signs[row] * root
    return out


def _in_turns(angles: Array) -> Array:
    return (angles / (2 * np.pi)).astype(np.float32)


def weighted_sum(x: Array, directions: Array, phases: Array, weights: Array) -> Array:
    if not directions.shape[1:] == phases.shape == weights.shape:
        raise ValueError("the directions, phases and weights differ in number")
    directions, phases, weights = _in_turns(directions), _in_turns(phases), weights.astype(np.float32)
    out = np.empty(len(x))
    for start in range(0, len(x), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        _sum_cosines(np.clip(x[rows], -1e6, 1e6).astype(np.float32) @ directions, phases, weights, out[rows])
    return out


class RandomFeatures:
    """Each inner part's rows are lifted and multiplied once, for every fit."""

    def __init__(self, sample: Sample) -> None:
        width, features = sample.x.shape[1], 2 * DIRECTIONS
        self._directions = np.random.RandomState(sample.seed).normal(0, np.sqrt(2 / width), (width, DIRECTIONS))
        turns = sample.x.astype(np.float32) @ _in_turns(self._directions)
        # Single precision is enough for products about an origin near the mean.
        some = 2 * np.pi * turns[:: len(turns) // 256 + 1]
        self._origin = np.hstack([np.cos(some), np.sin(some)]).mean(axis=0)
        signs, roots = sample.signs.astype(np.float32), np.sqrt(sample.weight).astype(np.float32)
        parts = np.zeros((sample.part.max() + 1, features + 2, features + 2))
        for part, moments in enumerate(parts):
            rows = sample.part == part
            lifted = _lift(turns[rows], self._origin, signs[rows], roots[rows])
            moments[:] = lifted.T @ lifted
        self._ridge = FromMoments(parts, np.arange(features), np.ones(features))

    def fit(self, left_out: int | None, penalties: Sequence[float]) -> list[Fourier]:
        functions = []
        for fitted in self._ridge.fit(left_out, penalties):
            wave = fitted[:DIRECTIONS] - 1j * fitted[DIRECTIONS:-2]
            intercept = float(fitted[-2] - fitted[:-2] @ self._origin)
            functions.append(Fourier(self._directions, np.angle(wave), np.abs(wave), intercept))
        return functions

    def losses(self, part: int, functions: Sequence[Fourier]) -> Array:
        fitted = []
        for one in functions:
            weights = np.r_[one.weights * np.cos(one.phases), -one.weights * np.sin(one.phases)]
            fitted.append(np.r_[weights, one.intercept + weights @ self._origin, 0])
        return self._ridge.losses(part, fitted)
