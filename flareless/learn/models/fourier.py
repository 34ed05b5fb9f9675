"""Ridge on random Fourier features of the kernel exp(−‖a − b‖²/columns) (Rahimi and Recht)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from flareless.learn.models.base import Sample
from flareless.learn.models.functions import Fourier
from flareless.learn.models.linear import FromMoments
from flareless.store.columns import Array

FEATURES = 512
_ROWS_AT_ONCE = 2048


def _lifted(x: Array, directions: Array, phases: Array) -> Array:
    angles = x.astype(np.float32) @ directions.astype(np.float32)
    angles += phases.astype(np.float32)
    return np.cos(angles, out=angles)


def weighted_sum(x: Array, directions: Array, phases: Array, weights: Array) -> Array:
    pieces = np.array_split(x, len(x) // _ROWS_AT_ONCE + 1)
    return np.concatenate([_lifted(piece, directions, phases) @ weights.astype(np.float32) for piece in pieces])


class RandomFeatures:
    """Each inner part's rows are lifted and multiplied once, for every fit."""

    def __init__(self, sample: Sample) -> None:
        random, width = np.random.RandomState(sample.seed), sample.x.shape[1]
        self._directions = random.normal(0, np.sqrt(2 / width), (width, FEATURES))
        self._phases = random.uniform(0, 2 * np.pi, FEATURES)
        # Single precision is enough for products about an origin near the mean.
        self._origin = _lifted(sample.x[:: len(sample.x) // 256 + 1], self._directions, self._phases).mean(axis=0)
        parts = np.zeros((sample.part.max() + 1, FEATURES + 2, FEATURES + 2))
        for part in np.unique(sample.part):
            rows = sample.part == part
            block = np.empty((rows.sum(), FEATURES + 2), np.float32)
            block[:, :FEATURES] = _lifted(sample.x[rows], self._directions, self._phases) - self._origin
            block[:, FEATURES], block[:, FEATURES + 1] = 1, sample.signs[rows]
            block *= np.sqrt(sample.weight[rows], dtype=np.float32)[:, None]
            parts[part] = block.T @ block
        self._ridge = FromMoments(parts, np.arange(FEATURES), np.ones(FEATURES))

    def fit(self, left_out: int | None, penalties: Sequence[float]) -> list[Fourier]:
        path = self._ridge.fit(left_out, penalties)
        return [
            Fourier(
                self._directions, self._phases, one[:FEATURES], float(one[FEATURES] - one[:FEATURES] @ self._origin)
            )
            for one in path
        ]

    def losses(self, part: int, functions: Sequence[Fourier]) -> Array:
        return self._ridge.losses(
            part, [np.r_[one.weights, one.intercept + one.weights @ self._origin, 0] for one in functions]
        )
