"""The three ways to fit a problem over folds, and the choice among them."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass

import numpy as np

from flareless.errors import FlarelessError
from flareless.fanout.session import Session
from flareless.learn.data.dataset import Dataset
from flareless.learn.engines.by_rows import ByRows, fisher_scores
from flareless.learn.engines.distributed import Distributed
from flareless.learn.engines.in_memory import InMemory
from flareless.learn.folds import Folds
from flareless.learn.models import registry
from flareless.learn.models.linear import Problem
from flareless.learn.models.registry import MODELS
from flareless.learn.settings import Settings
from flareless.store.columns import Array
from flareless.store.contents import results

LISTED_COLUMNS = 100

_DRIVER_BYTES = 2 << 30
_ROW_MODEL_BYTES = 4 << 30

Engine = InMemory | ByRows | Distributed


@dataclass
class Engines:
    """Picks the cheapest way to fit each problem. Problems that take the same way share its work."""

    dataset: Dataset
    folds: Folds
    settings: Settings
    session: Session
    force_distributed: bool
    stack: contextlib.ExitStack

    def problem(self, features: str, model: str) -> Problem:
        columns = self.dataset.columns_of(features)
        usual = registry.WIDE_PENALTIES.get(model) if len(columns) > registry.WIDE else None
        problem = Problem(
            model, columns, self.settings.penalties or usual or MODELS[model].penalties, top=self.settings.top
        )
        if self._needs_rows(problem) and self._matrix_bytes > _ROW_MODEL_BYTES:
            raise FlarelessError(
                f"{model}{' with --top' * bool(problem.top)} needs the {self._matrix_bytes / 2**30:.0f} GB matrix in "
                f"memory, and the limit is {_ROW_MODEL_BYTES >> 30} GB; use ridge or lasso, or a shorter period"
            )
        return problem

    @property
    def _matrix_bytes(self) -> int:
        return 8 * len(self.dataset) * len(self.dataset.names)

    @staticmethod
    def _needs_rows(problem: Problem) -> bool:
        return problem.model not in registry.FROM_MOMENTS or problem.top is not None

    def for_problem(self, problem: Problem) -> Engine:
        rows, width = len(self.dataset), len(self.dataset.names)
        if self._needs_rows(problem):
            return self._by_rows
        if self.force_distributed or self._matrix_bytes > _DRIVER_BYTES:
            return self._distributed
        if 8 * len(self.folds) * self.folds.parts * width**2 <= _DRIVER_BYTES // 2:
            return self._in_memory
        # With few rows, going through them for each fold is less work than any table of moments.
        return self._by_rows if rows < 2 * width or len(problem.columns) < LISTED_COLUMNS else self._distributed

    @functools.cached_property
    def _values(self) -> Array:
        return self.dataset.matrix()

    @functools.cached_property
    def _in_memory(self) -> InMemory:
        return InMemory(self._values, self.dataset.column("label"), self.folds)

    @functools.cached_property
    def _by_rows(self) -> ByRows:
        return ByRows(self._values, self.dataset.column("label"), self.folds, self.settings.seed)

    @functools.cached_property
    def _distributed(self) -> Distributed:
        scratch = self.session.scratch(self.dataset.store, results.data_version(self.dataset.store))
        return Distributed(self.dataset, self.folds, self.session, self.stack.enter_context(scratch))

    def fisher(self) -> dict[str, float]:
        """A description on all rows, for results that rank features. `top` ranks each training part anew."""
        if len(self.dataset.names) > LISTED_COLUMNS or not (self.settings.catalogue or "lasso" in self.settings.models):
            return {}
        known = ~np.isnan(self._values).all(axis=0)
        values = self._values[:, known]
        scores = fisher_scores(
            np.where(np.isnan(values), np.nanmedian(values, axis=0), values), self.dataset.column("label")
        )
        return dict(
            sorted(
                zip(np.array(self.dataset.names)[known].tolist(), scores.tolist(), strict=True),
                key=lambda item: -item[1],
            )
        )
