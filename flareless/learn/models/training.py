"""The one path from rows to a calibrated model. `evaluate` takes it in each fold, and `train` once.

Draw the rows, impute, select and scale the columns, choose the penalty on inner parts, and calibrate on their scores.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from flareless.learn.models import preparation
from flareless.learn.models.base import Chosen, Fit, Model, Problem, Sample, choose
from flareless.learn.models.calibration import Calibration, calibrate
from flareless.learn.models.functions import Linear
from flareless.learn.models.predictor import Predictor
from flareless.learn.models.preparation import Preparation
from flareless.learn.models.registry import MODELS
from flareless.learn.skill.metrics import Ranking
from flareless.store.columns import Array

# Rows are scored in pieces: small for the cache's sake, or large where each call has a cost of its own.
_CACHED_VALUES, _ESTIMATOR_VALUES = 1 << 17, 1 << 22


class Past(Protocol):
    """Each row's recent records, as places in a table of values."""

    @property
    def steps(self) -> int: ...

    def places(self, rows: Array) -> Array:
        """(rows, steps), oldest first and the row's own last. A gap is −1."""


@dataclass(frozen=True)
class Examples:
    """Unscaled `values` with NaN where missing, and each row's `levels` (see `Sample`).

    With a `past`, the values are those of all records, and `own` says which of them each row is.
    """

    values: Array
    levels: Array
    names: tuple[str, ...] = ()
    past: Past | None = None
    own: Array | None = None

    def current(self, rows: Array, columns: Array) -> Array:
        return self._at(rows if self.own is None else self.own[rows], columns)

    def _at(self, places: Array, columns: Array) -> Array:
        values = self.values.take(places, axis=0)
        return values if len(columns) == values.shape[1] else values.take(columns, axis=1)

    def width(self, columns: int) -> int:
        return self.past.steps * (columns + 1) if self.past else columns

    def inputs(self, rows: Array, columns: Array, prepared: Preparation | None) -> Array:
        """What a model is given. In a window, each step's columns are followed by one that is 1 for a gap."""
        if not self.past:
            values = self.current(rows, columns)
            return prepared.apply(values, in_place=True) if prepared else values
        places = self.past.places(rows)
        x = np.empty((len(rows), self.past.steps, len(columns) + 1))
        for step, of_step in enumerate(places.T):
            values = self._at(of_step, columns)
            values[of_step < 0] = np.nan
            x[:, step, :-1] = prepared.apply(values, in_place=True) if prepared else values
        x[:, :, -1] = places < 0
        return x.reshape(len(rows), -1)


@dataclass(frozen=True)
class Fitted:
    """A problem fitted on the `drawn` rows, with those of its columns that are `kept`."""

    problem: Problem
    table: Examples
    drawn: Array
    kept: Array
    preparation: Preparation | None
    chosen: Chosen
    constant: int

    def scores(self, rows: Array, left_out: int | None = None) -> Array:
        function = self.chosen.function if left_out is None else self.chosen.held_out[left_out]
        columns, scores = self.problem.columns[self.kept], np.empty(len(rows))
        at_once = _CACHED_VALUES if self.problem.model.storable else _ESTIMATOR_VALUES
        size = max(at_once // max(self.table.width(len(columns)), 1), 1024)
        for start in range(0, len(rows), size):
            piece = slice(start, start + size)
            scores[piece] = function.score(self.table.inputs(rows[piece], columns, self.preparation))
        return scores

    def summary(self) -> Fit:
        if not isinstance(self.chosen.function, Linear) or self.table.past:
            return Fit(self.chosen.penalty, None, self.constant)
        functions = [self.chosen.function, *self.chosen.path]
        weights = np.zeros((len(functions), len(self.problem.columns)))
        weights[:, self.kept] = [one.weights for one in functions]
        return Fit(
            self.chosen.penalty, weights[0], self.constant, weights[1:] if self.problem.model.whole_path else None
        )


def _draw(rows: Array, label: Array, most: int | None, random: np.random.RandomState) -> tuple[Array, Array]:
    """At most `most` rows, up to half of them of the rarer class, and weights that restore the natural rate."""
    if most is None or len(rows) <= most:
        return rows, np.ones(len(rows))
    rare, common = sorted((rows[label[rows]], rows[~label[rows]]), key=len)
    sizes = min(len(rare), most // 2), most - min(len(rare), most // 2)
    drawn = [random.permutation(members)[:size] for members, size in zip((rare, common), sizes, strict=True)]
    return np.concatenate(drawn), np.repeat([len(rare) / max(sizes[0], 1), len(common) / sizes[1]], sizes)


def fit(problem: Problem, table: Examples, part: Array, fill: Array | Preparation, validated: int, seed: int) -> Fitted:
    """Fit on the rows whose `part` is 0 or more, holding out each of the first `validated` parts in turn.

    `fill` is each column's median over those rows, or the preparation of an earlier fit on them.
    """
    model, label = problem.model, table.levels[:, 0] == 1
    rows, weight = _draw(np.flatnonzero(part >= 0), label, model.most_rows, np.random.RandomState(seed))
    x, kept = table.current(rows, problem.columns), np.arange(len(problem.columns))
    if isinstance(fill, Preparation):
        x, scaling = fill.apply(x), fill
    else:
        median = np.nan_to_num(fill[problem.columns])
        preparation.impute(x, median)
        if problem.top:
            kept = np.sort(np.argsort(-preparation.fisher_scores(x, label[rows]), kind="stable")[: problem.top])
            x = x[:, kept]
        scaling = Preparation.standardising(x, weight, median[kept], clipped=model.ordinal)
    prepared, columns = None if model.raw else scaling, problem.columns[kept]
    if table.past or model.raw:
        x = table.inputs(rows, columns, prepared)
    names = tuple(table.names[column] for column in columns) if model.raw else ()
    levels = table.levels[rows] if model.ordinal else label[rows, None]
    sample = Sample(x, levels, weight, part[rows], seed, names, table.past.steps if table.past else 0)
    held_out = [one for one in range(validated) if _can_leave_out(sample, one, model)]
    chosen = choose(model.solver(sample), problem, held_out)
    return Fitted(problem, table, rows, kept, prepared, chosen, int((scaling.inverse == 0).sum()))


def _can_leave_out(sample: Sample, part: int, model: Model) -> bool:
    rest = sample.levels[sample.part != part, 0]
    return 0 < len(rest) < len(sample.part) and (model.ordinal or 0 < rest.sum() < len(rest))


def calibrated(
    model: Model, values: Array, labels: Array, parts: Array, classes: int = 1, seed: int = 0
) -> tuple[Predictor, Array]:
    """The fitted model, and each row's probabilities (rows, classes) from the fit that left its part out.

    The first `classes` columns of `labels` (rows, levels) are forecast, smallest flares first. A row with NaN in
    one of those is scored but not fitted. A class with too few flares to fit takes the scores of the one before.
    """
    values, labels = np.asarray(values, float), np.asarray(labels, float)
    known, every_column = ~np.isnan(labels[:, :classes]).any(axis=1), np.arange(values.shape[1])
    if not values.shape[1]:  # Climatology: any model would be its intercept alone.
        model = dataclasses.replace(MODELS["ordinal"], penalties=(1.0,), most_rows=None)
    problem = Problem(model, every_column, model.penalties_for(values.shape[1]))
    median = preparation.medians(values, known.astype(int), np.array([[False, True]]), every_column)[0]
    fits: list[Fitted] = []
    calibrations, probabilities = [], []
    for level in range(classes):
        label = labels[:, level] == 1
        if not fits or (not model.ordinal and len(np.unique(parts[known & label])) > 1):
            table, fill = Examples(values, labels[:, level:]), fits[0].preparation if fits else None
            fits.append(fit(problem, table, np.where(known, parts, -1), fill or median, parts.max() + 1, seed))
            scores = _held_out_scores(fits[-1], parts)
        else:
            fits.append(fits[-1])
        ranking = Ranking.of(scores[known], label[known])
        calibrations.append(calibrate(ranking, label[known].sum(), (~label[known]).sum(), model.ordinal))
        probabilities.append(calibrations[-1].probability(scores))
    return _predictor(fits, calibrations), np.minimum.accumulate(np.column_stack(probabilities), axis=1)


def _held_out_scores(fitted: Fitted, parts: Array) -> Array:
    scores = np.empty(len(parts))
    for part in np.unique(parts).tolist():
        rows = np.flatnonzero(parts == part)
        scores[rows] = fitted.scores(rows, part if part in fitted.chosen.held_out else None)
    return scores


def _predictor(fits: list[Fitted], calibrations: list[Calibration]) -> Predictor:
    assert fits[0].preparation
    return Predictor(
        model=fits[0].problem.model.name,
        preparation=fits[0].preparation,
        functions=tuple(one.chosen.function for one in fits),
        penalties=tuple(one.chosen.penalty for one in fits),
        calibrations=tuple(calibrations),
    )
