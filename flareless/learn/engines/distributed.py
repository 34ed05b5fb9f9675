"""Ridge and lasso over all folds through Lithops. The driver holds neither the matrix nor its moments."""

from __future__ import annotations

import functools
import importlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from flareless.errors import FlarelessError
from flareless.fanout.calls import Demand, Work
from flareless.fanout.session import Session
from flareless.learn.data.dataset import Dataset
from flareless.learn.data.families import FromImages
from flareless.learn.engines import moments, shards
from flareless.learn.folds import Folds
from flareless.learn.models import preparation
from flareless.learn.models.base import Fit, Problem
from flareless.store.columns import Array
from flareless.store.storage import objects
from flareless.store.store import Store

MAX_COLUMNS = 16_384
_VALUES_PER_SHARD = 1 << 25
_SHARD_ROWS = (1024, 32_768)
_SMALL_FUNCTION = (1e9, 20)  # Bytes and seconds that a task may expect of it.


class Distributed:
    """Writes the matrix and its moments under `folder`, and then fits any number of problems on them."""

    def __init__(self, dataset: Dataset, folds: Folds, session: Session, folder: str) -> None:
        self.folds, self._session, self._fits = folds, session, 0
        images = [family for family in dataset.distinct_families if isinstance(family, FromImages) and family.is_image]
        narrow = dataset.matrix([family for family in dataset.distinct_families if not family.is_image])
        widths = tuple(len(family.names) for family in images)
        places = [family.places(dataset.records) for family in images]
        indicators, pattern_of = _missing_patterns(narrow, places, widths)
        extras = np.column_stack([indicators, np.ones(len(dataset)), np.where(dataset.column("label"), 1.0, -1.0)])
        self._rows = _shard_rows(dataset.column("time"), max(widths, default=1))
        self._layout = layout = shards.ShardedMatrix(
            dataset.store.root, folder, narrow.shape[1], extras.shape[1], widths, tuple(map(len, self._rows))
        )
        self._check_room()
        layout.save("folds", roles=folds.roles, members=folds.members(), parts=folds.parts, validated=folds.validated)
        origin = self._write_matrix(narrow, extras, places)
        layout.write("patterns", pattern_of.astype(np.int64))
        layout.write("fill", np.nan_to_num(self._medians(narrow, pattern_of) - origin))
        self._map("moments", shards.sum_tile, shards.tiles(layout))

    def _write_matrix(self, narrow: Array, extras: Array, places: Sequence[pa.Table]) -> Array:
        """Returns each column's origin. The narrow block is shifted here, and the image blocks as they are read."""
        layout, narrow_shift = self._layout, moments.shift_of(narrow)
        for shard, rows in enumerate(self._rows):
            layout.write(f"{shard}/unit", self.folds.unit[rows].astype(np.int32))
            layout.write(f"{shard}/0", np.hstack([moments.shifted(narrow[rows], narrow_shift), extras[rows]]).T)
            for family, place in enumerate(places):
                Store(layout.root).write_parquet(f"{layout.folder}/{shard}/places-{family}", [place.take(rows)])
        shift = np.zeros(layout.width)
        if places:
            by_shard = self._map("design matrix", shards.write_shard, [(shard,) for shard in range(len(self._rows))])
            shift[layout.narrow : -layout.extras] = moments.shift_of(np.array(by_shard))
        layout.write("shift", shift)
        return np.r_[narrow_shift, shift[layout.narrow : -layout.extras]]

    def _map(self, description: str, function: Callable[[Any], Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        seconds, size, gets, puts = shards.needs(self._layout, function, len(self.folds), self.folds.parts)
        demand, large = Demand(seconds, gets, puts), size > _SMALL_FUNCTION[0] or seconds > _SMALL_FUNCTION[1]
        work = Work(function, lambda _: demand, functools.partial(importlib.import_module, shards.__name__), large)
        return self._session.results(description, work, [(self._layout, *one) for one in arguments])

    def _check_room(self) -> None:
        layout, blocks = self._layout, self._layout.blocks
        width, folds = layout.width - layout.extras, self.folds
        if width > MAX_COLUMNS:
            raise FlarelessError(f"the matrix has {width:,} columns; the limit is {MAX_COLUMNS:,}")
        for function, name in (
            (shards.solve_fold, f"a solve of {width:,} columns"),
            (shards.sum_tile, f"summing the products of {len(folds):,} folds"),
        ):
            self._session.require_memory(shards.needs(layout, function, len(folds), folds.parts)[1], name)
        tile_values = sum(len(blocks[left]) * len(blocks[right]) for left, right in shards.tiles(layout))
        need = (
            4 * sum(layout.shards) * (layout.width + len(self.folds))
            + 8 * len(self.folds) * self.folds.parts * tile_values
        )
        free = objects.free_bytes(layout.root)
        if need > free:
            raise FlarelessError(
                f"this needs {need / 1e9:.0f} GB of scratch in the store, and {free / 1e9:.0f} GB are free; "
                "lower --folds or take fewer families"
            )

    def _medians(self, narrow: Array, pattern_of: Array) -> Array:
        medians, blocks = np.full((len(self.folds), len(pattern_of)), np.nan), self._layout.blocks
        with_gaps = np.flatnonzero(pattern_of[: narrow.shape[1]] >= 0)
        medians[:, : narrow.shape[1]] = preparation.medians(narrow, self.folds.unit, self.folds.roles >= 0, with_gaps)
        incomplete = [block for block in range(1, len(blocks)) if pattern_of[blocks[block][0]] >= 0]
        if incomplete:
            found = self._map("medians", shards.block_medians, [(block,) for block in incomplete])
            medians[:, np.concatenate([blocks[block] for block in incomplete])] = np.hstack(found)
        return medians

    def fit(self, problem: Problem) -> tuple[Array, list[Fit]]:
        """Each row's score in each fold (folds, rows), NaN where it has none, and each fold's fit."""
        self._fits += 1
        layout, name, folds = self._layout, f"fit-{self._fits}", range(len(self.folds))
        settings = {"model": problem.model.name, "penalties": problem.penalties, "validate": problem.validate}
        layout.save(f"{name}/problem", columns=problem.columns, settings=json.dumps(settings))
        fits = self._map("solve", shards.solve_fold, [(fold, name) for fold in folds])
        layout.write(f"{name}/weights", np.array([layout.read(f"{name}/weights-{fold}", float) for fold in folds]))
        self._map("score", shards.score_shard, [(shard, name) for shard in range(len(self._rows))])
        scores = np.empty((len(folds), sum(layout.shards)), np.float32)
        for shard, rows in enumerate(self._rows):
            scores[:, rows] = layout.read(f"{name}/scores-{shard}", np.float32).reshape(len(folds), -1)
        if not self._session.budget:  # A run that resumes reads these scores again.
            objects.remove(f"{layout.root}/{layout.folder}/{name}")
        return scores, fits


def _missing_patterns(narrow: Array, places: Sequence[pa.Table], widths: Sequence[int]) -> tuple[Array, Array]:
    """`moments.missing_patterns` of the whole matrix. An image family is missing whole or not at all."""
    indicators, pattern_of = moments.missing_patterns(narrow)
    for width, place in zip(widths, places, strict=True):
        missing, pattern = ~place["computed"].fill_null(False).to_numpy(), -1
        if missing.any():
            indicators, pattern = np.column_stack([indicators, missing]), indicators.shape[1]
        pattern_of = np.r_[pattern_of, np.full(width, pattern)]
    return indicators, pattern_of


def _shard_rows(time: Array, width: int) -> list[Array]:
    """Feature objects hold runs of time, so shards that do too read each object once."""
    size, by_time = int(np.clip(_VALUES_PER_SHARD // width, *_SHARD_ROWS)), np.argsort(time, kind="stable")
    return [np.sort(by_time[start : start + size]) for start in range(0, len(by_time), size)]
