"""`dataset`: the rows of an evaluation in memory, with its folds."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from flareless import rendering
from flareless.arguments import typed
from flareless.errors import FlarelessError, UsageError
from flareless.learn import comparisons
from flareless.learn.folds import TEST
from flareless.learn.settings import Settings
from flareless.learn.study import Study
from flareless.store.columns import Array
from flareless.store.store import Location, Store
from flareless.sun import times

MAX_BYTES = 8 << 30


class Rows(rendering.Tabular):
    """Labelled rows: `X` (rows, `columns`) with NaN where missing, `y`, and each row's `groups`, `harpnum` and `time`.

    Pass `folds` as `cv=` to scikit-learn.
    """

    def __init__(self, study: Study) -> None:
        dataset = study.dataset
        size = 8 * len(dataset) * len(dataset.names)
        if size > MAX_BYTES:
            raise FlarelessError(
                f"these rows take {size / 2**30:.0f} GB, and the limit is {MAX_BYTES >> 30} GB; take a shorter period, "
                "or write them to a file with `flareless export dataset`"
            )
        self._table, self._keys = study.table(), study.keys()
        self._chosen = dataset.columns_of(study.settings.features[0])
        self.columns: list[str] = [dataset.names[at] for at in self._chosen]
        self._every_row = np.arange(len(dataset))
        self.y, self.groups = study.label.astype(int), dataset.column("group")
        self.harpnum, self.time = self._keys["harpnum"].to_numpy(), self._keys["time"].to_numpy()
        self.folds, self.counts, self.simulated = _Folds(study), study.counts(), dataset.store.simulated

    @functools.cached_property
    def X(self) -> Array:
        if self._table.past or len(self._chosen) < len(self._table.names):
            return self._table.current(self._every_row, self._chosen)
        return self._table.values

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        shape = f"{len(self):,} rows × {len(self.columns):,} columns"
        return f"<{shape}, {self.y.sum():,} positive, in {len(self.folds)} folds>"

    def windows(self, rows: Any = None) -> Array:
        """(rows, steps, columns + 1), oldest step first. At a gap the values are NaN and the last column is 1."""
        if not self._table.past:
            raise UsageError('give dataset() a window, such as window="12h"')
        chosen = np.atleast_1d(self._every_row[slice(None) if rows is None else rows])
        if 8 * len(chosen) * self._table.width(len(self.columns)) > MAX_BYTES:
            raise FlarelessError(f"those windows take over {MAX_BYTES >> 30} GB; ask for some rows at a time")
        return self._table.inputs(chosen, self._chosen, None).reshape(len(chosen), self._table.past.steps, -1)

    def table_rows(self) -> Any:
        import pandas

        return pandas.concat([self._keys.to_pandas(), pandas.DataFrame(self.X, columns=self.columns)], axis=1)


class _Folds(Sequence[tuple[Array, Array]]):
    """Each fold's training and test rows, made when asked for."""

    def __init__(self, study: Study) -> None:
        self._folds = study.folds

    def __len__(self) -> int:
        return len(self._folds)

    def __getitem__(self, fold: Any) -> Any:
        if isinstance(fold, slice):
            return [self[one] for one in range(len(self))[fold]]
        role = self._folds.roles[fold][self._folds.unit]
        return np.flatnonzero(role >= 0), np.flatnonzero(role == TEST)

    def inner(self, fold: int) -> Iterator[tuple[Array, Array]]:
        """The rows fitted and held out in each inner validation of a fold's training part."""
        role = self._folds.roles[fold][self._folds.unit]
        for part in range(self._folds.validated):
            yield np.flatnonzero((role >= 0) & (role != part)), np.flatnonzero(role == part)


@typed
def dataset(
    features: str | Sequence[str] = "physical+history",
    *,
    store: Location = None,
    horizon: float = 24,
    goes_class: str = "M",
    folds: int | None = None,
    split: times.When = "harp",
    test_share: float = 0.2,
    window: times.Duration | None = None,
    window_step: times.Duration | None = None,
    catalogue: str | None = None,
    seed: int = 0,
    start: times.When = None,
    end: times.When = None,
    every: times.Duration | None = None,
    scale: str | None = None,
    recipe: str | None = None,
) -> Rows:
    """The rows and folds that `evaluate` would use with the same options. docs/own-models.md shows how to use them."""
    settings, opened = Settings.of(locals()), Store.open(store)
    sets = comparisons.expanded(opened, settings.features, [])
    return Rows(Study.of(opened, dataclasses.replace(settings, features=("+".join(sets),))))
