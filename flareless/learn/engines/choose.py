"""The three ways to fit a problem over folds, and the choice among them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from flareless.errors import FlarelessError
from flareless.fanout.session import Session
from flareless.learn.data.windows import Grid
from flareless.learn.engines.by_rows import ByRows
from flareless.learn.engines.distributed import Distributed
from flareless.learn.engines.in_memory import InMemory
from flareless.learn.folds import TEST
from flareless.learn.models import preparation
from flareless.learn.models.base import Fit, Model, Problem
from flareless.learn.models.registry import MODELS
from flareless.learn.models.training import Examples
from flareless.learn.study import Study
from flareless.store.columns import Array
from flareless.store.contents import results

LISTED_COLUMNS = 100

_DRIVER_BYTES = 2 << 30
_ROW_MODEL_BYTES = 4 << 30
_WHOLE_TABLE_BYTES, _SAMPLE_BYTES = 400 << 20, 128 << 20
_SCORES_AT_ONCE = 40_000_000


@dataclass
class Engines:
    """Picks the cheapest way to fit each problem. Problems that take the same way share its work."""

    study: Study
    session: Session
    force_distributed: bool
    stack: contextlib.ExitStack

    def problem(self, features: str, model: Model) -> Problem:
        settings, columns = self.study.settings, self.study.dataset.columns_of(features)
        model = dataclasses.replace(model, most_rows=self._most_rows(model, len(columns)))
        penalties = settings.penalties if settings.penalties and model.storable else model.penalties_for(len(columns))
        problem = Problem(model, columns, penalties, top=settings.top)
        if self._needs_rows(problem) and self._matrix_bytes > _ROW_MODEL_BYTES:
            raise FlarelessError(
                f"{model.name} with these options needs the {self._matrix_bytes / 2**30:.0f} GB matrix in memory, and "
                f"the limit is {_ROW_MODEL_BYTES >> 30} GB; use plain ridge or lasso, or a shorter period"
            )
        return problem

    def _most_rows(self, model: Model, columns: int) -> int | None:
        """Each core holds copies of its training rows, so windows and a large table's rows are sampled."""
        settings = self.study.settings
        window = Grid.of(settings.window, settings.window_step)
        if settings.max_rows:
            return settings.max_rows
        if window:
            columns = window.steps * (columns + 1)
        elif model.storable or 8 * len(self.study.dataset) * columns <= _WHOLE_TABLE_BYTES:
            return model.most_rows
        fitting = max(_SAMPLE_BYTES // (8 * columns), 1000)
        return min(fitting, model.most_rows or fitting)

    @property
    def _matrix_bytes(self) -> int:
        return 8 * len(self.study.dataset) * len(self.study.dataset.names)

    @staticmethod
    def _needs_rows(problem: Problem) -> bool:
        return not problem.model.from_moments or problem.top is not None or problem.model.most_rows is not None

    def fit(self, problem: Problem) -> Iterator[tuple[Array, list[Fit]]]:
        """Scores (folds, rows) and fits, some folds at a time so that they take little memory."""
        engine = self._engine(problem)
        if isinstance(engine, Distributed):
            yield engine.fit(problem)
        else:
            yield from (engine.fit(problem, folds) for folds in self._batches(1))

    def test_scores(self, candidates: Sequence[Problem]) -> Iterator[list[tuple[int, int, Array]]]:
        """Lists of a candidate's number, a fold's number and the scores of that fold's test rows."""
        engine, folds = self._engine(candidates[0]), self.study.folds
        if isinstance(engine, InMemory):
            for some in self._batches(len(candidates) * self.study.settings.test_share):
                by_fold = enumerate(engine.test_scores(candidates, some), some.start)
                yield [(number, fold, own) for fold, scores in by_fold for number, own in enumerate(scores)]
            return
        for number, candidate in enumerate(candidates):
            first = 0
            for scores, _ in self.fit(candidate):
                by_fold = enumerate(scores, first)
                yield [(number, fold, own[folds.roles[fold][folds.unit] == TEST]) for fold, own in by_fold]
                first += len(scores)

    def _batches(self, scores_per_row: float) -> list[slice]:
        count = len(self.study.folds)
        size = math.ceil(count / math.ceil(count * scores_per_row * len(self.study.dataset) / _SCORES_AT_ONCE))
        return [slice(first, first + size) for first in range(0, count, size)]

    def _engine(self, problem: Problem) -> InMemory | ByRows | Distributed:
        """The size of the matrix alone decides the inner parts, so where the work runs never changes a result."""
        if self._needs_rows(problem):
            return self._by_magnitudes if problem.model.ordinal else self._by_rows
        folds, rows, width = self.study.folds, len(self.study.dataset), len(self.study.dataset.names)
        moments_fit = 8 * len(folds) * folds.parts * width**2 <= _DRIVER_BYTES // 2
        # With few rows, going through them for each fold is less work than any table of moments.
        few = rows < 2 * width or len(problem.columns) < LISTED_COLUMNS
        if self._matrix_bytes > _DRIVER_BYTES or not (moments_fit or few):
            return self._too_large_for_driver
        if self.force_distributed:
            return self._distributed
        return self._in_memory if moments_fit else self._by_rows

    @functools.cached_property
    def _table(self) -> Examples:
        return self.study.table()

    @functools.cached_property
    def _in_memory(self) -> InMemory:
        return InMemory(self._table.values, self.study.label, self.study.folds)

    @functools.cached_property
    def _by_rows(self) -> ByRows:
        return ByRows(self._table, self.study.folds, self.study.settings.seed)

    @functools.cached_property
    def _by_magnitudes(self) -> ByRows:
        for name in ("_table", "_in_memory", "_by_rows"):  # One matrix at a time.
            vars(self).pop(name, None)
        return ByRows(self.study.table(for_ordinal=True), self.study.folds, self.study.settings.seed)

    @functools.cached_property
    def _scratch(self) -> str:
        store = self.study.dataset.store
        return self.stack.enter_context(self.session.scratch(store, results.data_version(store)))

    @functools.cached_property
    def _distributed(self) -> Distributed:
        return Distributed(self.study.dataset, self.study.folds, self.session, f"{self._scratch}/three")

    @functools.cached_property
    def _too_large_for_driver(self) -> Distributed:
        folds = self.study.folds.with_one_validation()
        return Distributed(self.study.dataset, folds, self.session, f"{self._scratch}/one")

    def fisher(self) -> dict[str, float]:
        """A description on all rows, for results that rank features. `top` ranks each training part anew."""
        settings, names = self.study.settings, self.study.dataset.names
        selects = any(model.whole_path and model.name in settings.models for model in MODELS.values())
        if len(names) > LISTED_COLUMNS or not (settings.catalogue or selects):
            return {}
        scores, every_row = {}, slice(None) if self._table.own is None else self._table.own
        for first in range(0, len(names), 8):  # A cache line of columns at a time, so the matrix is never copied.
            block = np.array(self._table.values[every_row, first : first + 8].T, order="C")
            for name, values in zip(names[first : first + 8], block, strict=True):
                missing = np.isnan(values)
                if not missing.all():
                    values[missing] = np.median(values[~missing]) if missing.any() else 0
                    scores[name] = float(preparation.fisher_scores(values, self.study.label))
        return dict(sorted(scores.items(), key=lambda item: -item[1]))
