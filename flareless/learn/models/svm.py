"""The support vector machine: RBF kernel with γ = 1/columns, C = 1/penalty, and classes that weigh the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flareless.learn.models.base import Sample
from flareless.learn.models.functions import Kernel
from flareless.store.columns import Array


def _rbf(left: Array, right: Array) -> Array:
    squares = (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1) - 2 * left @ right.T
    return np.exp(np.maximum(-squares / left.shape[1], -80))


def weighted_sum(x: Array, vectors: Array, duals: Array) -> Array:
    return np.concatenate([_rbf(piece, vectors) @ duals for piece in np.array_split(x, len(x) // 64 + 1)])


@dataclass(frozen=True)
class Machine:
    sample: Sample

    def fit(self, left_out: int | None, penalties: Sequence[float]) -> list[Kernel]:
        from sklearn.svm import SVC

        rows = self.sample.without(left_out)
        x, y = self.sample.x[rows], self.sample.signs[rows]
        kernel = _rbf(x, x)
        machines = [SVC(C=1 / one, kernel="precomputed", class_weight="balanced").fit(kernel, y) for one in penalties]
        return [Kernel(x[one.support_], one.dual_coef_[0], float(one.intercept_[0])) for one in machines]

    def losses(self, part: int, functions: Sequence[Kernel]) -> Array:
        """The hinge loss, with the two classes weighing the same."""
        rows = self.sample.part == part
        x, y = self.sample.x[rows], self.sample.signs[rows]
        weight = 1 / np.where(y > 0, (y > 0).sum(), (y < 0).sum())
        return np.array([np.maximum(1 - one.score(x) * y, 0) @ weight for one in functions])
