"""What fitting gives: functions from prepared rows to scores, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from flareless.learn.models.plain_data import Numbers
from flareless.store.columns import Array


@dataclass(frozen=True)
class Linear:
    """The score is weights · x + intercepts[0]. The ordinal model has an intercept for each further flare size."""

    weights: Numbers
    intercepts: Numbers
    kind: Literal["linear"] = "linear"

    def score(self, x: Array) -> Array:
        return x @ self.weights + self.intercepts[0]


@dataclass(frozen=True)
class Fourier:
    """The score is Σ weights · cos(x · directions + phases) + intercept."""

    directions: Numbers
    phases: Numbers
    weights: Numbers
    intercept: float
    kind: Literal["fourier"] = "fourier"

    def score(self, x: Array) -> Array:
        from flareless.learn.models import fourier

        return fourier.weighted_sum(x, self.directions, self.phases, self.weights) + self.intercept


@dataclass(frozen=True)
class Kernel:
    """The score is Σ duals · exp(−‖x − vector‖²/columns) + intercept."""

    vectors: Numbers
    duals: Numbers
    intercept: float
    kind: Literal["kernel"] = "kernel"

    def score(self, x: Array) -> Array:
        from flareless.learn.models import svm

        return svm.weighted_sum(x, self.vectors, self.duals) + self.intercept


Function = Linear | Fourier | Kernel


def scores_of(functions: list[Linear], x: Array) -> Array:
    """(functions, rows), in one product."""
    weights, intercepts = np.array([one.weights for one in functions]), [one.intercepts[:1] for one in functions]
    return weights @ x.T + np.array(intercepts)
