"""What a model is, and the one rule that chooses its penalty."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from flareless.learn import threads
from flareless.store.columns import Array

NO_PENALTY = (math.nan,)
WIDE = 2500  # Past so many columns each penalty costs seconds a fold, so fewer are tried.


@dataclass(frozen=True)
class Sample:
    """The training rows as a model sees them: `x` is prepared, and `part` is each row's inner part.

    `levels` (rows, levels) says whether a flare of each size follows, the wanted size first. With a window,
    each row of `x` holds `steps` records, oldest first.
    """

    x: Array
    levels: Array
    weight: Array
    part: Array
    seed: int
    names: tuple[str, ...] = ()
    steps: int = 0

    @property
    def signs(self) -> Array:
        return np.where(self.levels[:, 0], 1.0, -1.0)

    def without(self, part: int | None) -> Array | slice:
        return slice(None) if part is None else self.part != part


class Solver(Protocol):
    """Fits one training set, whole or less an inner part. Its fits share whatever work they can."""

    def fit(self, left_out: int | None, penalties: Sequence[float]) -> Sequence[Any]:
        """A fitted function for each penalty."""

    def losses(self, part: int, functions: Sequence[Any]) -> Array:
        """How badly each function does on an inner part."""


@dataclass(frozen=True)
class Model:
    """Penalties fall, so that a tie goes to the simpler model and each fit can start from the last."""

    name: str
    solver: Callable[[Sample], Solver]
    penalties: tuple[float, ...] = NO_PENALTY
    wide_penalties: tuple[float, ...] = ()
    most_rows: int | None = None  # Past this it trains on a sample drawn by class.
    from_moments: bool = False  # Sums of products are all that it needs of the rows.
    whole_path: bool = False  # Its weights at every penalty are reported.
    ordinal: bool = False  # It learns from flares of every size at once, on magnitudes, and gives log odds.
    raw: bool = False  # It takes values as they are, neither imputed nor scaled.
    description: str | None = None  # Of a user's estimator, which is never stored itself.

    @property
    def storable(self) -> bool:
        return self.description is None

    def penalties_for(self, columns: int) -> tuple[float, ...]:
        return self.wide_penalties if columns > WIDE and self.wide_penalties else self.penalties


@dataclass(frozen=True)
class Problem:
    """A model on some columns. With several penalties, validation picks one. `top` keeps the best by Fisher score."""

    model: Model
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


@dataclass(frozen=True)
class Chosen:
    """`function` is fitted on all the rows at `penalty`, and `held_out[k]` on all but inner part k."""

    penalty: float
    function: Any
    held_out: dict[int, Any]
    path: Sequence[Any]


def choose(solver: Solver, problem: Problem, parts: Sequence[int]) -> Chosen:
    """Fit at the penalty with the least loss on the inner `parts`, each held out in turn."""
    penalties, parts = problem.penalties, parts if problem.validate else []
    if len(penalties) == 1 or problem.model.whole_path:  # The last fit need not wait for the choice.
        path, *candidates = threads.each(lambda part: solver.fit(part, penalties), [None, *parts])
    else:
        path, candidates = [], [solver.fit(part, penalties) for part in parts]
    losses = np.zeros(len(penalties))
    if len(penalties) > 1:
        for part, functions in zip(parts, candidates, strict=True):
            losses += solver.losses(part, functions)
    best = int(np.argmin(losses))
    function = path[best] if path else solver.fit(None, [penalties[best]])[0]
    held_out = {part: functions[best] for part, functions in zip(parts, candidates, strict=True)}
    return Chosen(penalties[best], function, held_out, path)
