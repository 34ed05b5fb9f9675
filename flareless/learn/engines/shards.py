"""The functions that workers run for a matrix too large for the driver.

The matrix is kept in scratch as blocks of columns by shards of rows, column-major and sorted by unit
within a shard. Moments are summed one tile (a pair of blocks) at a time, and solved one fold at a time.
"""

from __future__ import annotations

import io
import itertools
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from flareless.learn.engines import moments
from flareless.learn.models import linear, preparation
from flareless.learn.models.base import Fit, Problem
from flareless.learn.models.registry import MODELS
from flareless.store.columns import Array
from flareless.store.contents import feature_rows
from flareless.store.store import Store

BLOCK_WIDTH = 512
_MEDIANS_AT_ONCE = 32


@dataclass(frozen=True)
class ShardedMatrix:
    """Block 0 holds the narrow families, then the indicators, 1 and y, ready to multiply. The rest are image blocks.

    `images` lists each image family's width, and `shards` each shard's rows.
    """

    root: str
    folder: str
    narrow: int
    extras: int
    images: tuple[int, ...]
    shards: tuple[int, ...]

    @property
    def blocks(self) -> list[Array]:
        """Each block's columns in the moment matrix."""
        edges = np.cumsum([self.narrow, *self.images])
        first = np.r_[: self.narrow, edges[-1] : edges[-1] + self.extras]
        starts = ((start, stop) for low, stop in itertools.pairwise(edges) for start in range(low, stop, BLOCK_WIDTH))
        return [first, *(np.arange(start, min(start + BLOCK_WIDTH, stop)) for start, stop in starts)]

    @property
    def width(self) -> int:
        return self.narrow + sum(self.images) + self.extras

    def write(self, name: str, values: Array) -> None:
        Store(self.root).write(f"{self.folder}/{name}", np.ascontiguousarray(values).reshape(-1))

    def read(self, name: str, dtype: Any, first: int = 0, count: int | None = None) -> Array:
        size = np.dtype(dtype).itemsize
        return np.frombuffer(
            Store(self.root).read(f"{self.folder}/{name}", first * size, count and count * size), dtype
        )

    def save(self, name: str, **arrays: Any) -> None:
        content = io.BytesIO()
        np.savez(content, **arrays)
        Store(self.root).write(f"{self.folder}/{name}", content.getbuffer())

    def load(self, name: str) -> Any:
        return np.load(io.BytesIO(Store(self.root).read(f"{self.folder}/{name}")))

    def block(self, block: int, shard: int) -> Array:
        return self.read(f"{shard}/{block}", np.float32 if block else float).reshape(-1, self.shards[shard]).T

    def unit(self, shard: int) -> Array:
        return self.read(f"{shard}/unit", np.int32)


def write_shard(task: tuple[ShardedMatrix, int]) -> Array:
    """Turn one shard's stored feature rows into column blocks. Returns each column's `shift_of`."""
    (layout, shard), block, shifts = task, 1, []
    store = Store(layout.root)
    for family, width in enumerate(layout.images):
        places = store.read_parquet(f"{layout.folder}/{shard}/places-{family}")
        values = feature_rows.values(store, places, width)
        shifts.append(np.where(places["computed"].fill_null(False).to_numpy().any(), moments.shift_of(values), np.nan))
        for start in range(0, width, BLOCK_WIDTH):
            layout.write(f"{shard}/{block}", values[:, start : start + BLOCK_WIDTH].T)
            block += 1
    return np.concatenate(shifts).astype(np.float32)


def block_medians(task: tuple[ShardedMatrix, int]) -> Array:
    """(folds, columns) training medians of one block."""
    layout, block = task
    training, width = layout.load("folds")["roles"] >= 0, len(layout.blocks[block])
    unit, medians = np.concatenate([layout.unit(shard) for shard in range(len(layout.shards))]), []
    for first in range(0, width, _MEDIANS_AT_ONCE):
        pieces = [
            layout.read(f"{shard}/{block}", np.float32, first * rows, _MEDIANS_AT_ONCE * rows).reshape(-1, rows)
            for shard, rows in enumerate(layout.shards)
        ]
        medians += [preparation.fold_medians(column, unit, training) for column in np.hstack(pieces)]
    return np.array(medians).T


def sum_tile(task: tuple[ShardedMatrix, int, int]) -> None:
    layout, *pair = task
    shift, columns = layout.read("shift", float), [layout.blocks[block] for block in pair]
    sums = moments.Sums(layout.load("folds")["members"], (len(columns[0]), len(columns[1])))
    for shard in range(len(layout.shards)):
        values = {block: layout.block(block, shard) for block in set(pair)}

        def sides(rows: slice, values: dict[int, Array] = values) -> tuple[Array, Array]:
            left = moments.shifted(values[pair[0]][rows], shift[columns[0]])
            return left, left if pair[0] == pair[1] else moments.shifted(values[pair[1]][rows], shift[columns[1]])

        sums.add(layout.unit(shard), sides)
    layout.write(f"tiles/{pair[0]}-{pair[1]}", sums.total())


def tiles(layout: ShardedMatrix) -> list[tuple[int, int]]:
    return list(itertools.combinations_with_replacement(range(len(layout.blocks)), 2))


def _contiguous(columns: Array) -> list[tuple[slice, slice]]:
    """A block's runs of adjacent columns: where each is in the block, and where in the moment matrix."""
    edges = [0, *(np.flatnonzero(np.diff(columns) > 1) + 1), len(columns)]
    return [(slice(a, b), slice(columns[a], columns[b - 1] + 1)) for a, b in itertools.pairwise(edges)]


def solve_fold(task: tuple[ShardedMatrix, int, str]) -> Fit:
    """Fit the problem saved under a name, and save the fold's weights beside it."""
    layout, fold, name = task
    folds, blocks, saved = layout.load("folds"), layout.blocks, layout.load(f"{name}/problem")
    parts = np.empty((int(folds["parts"]), layout.width, layout.width))
    for left, right in tiles(layout):
        size = len(parts) * len(blocks[left]) * len(blocks[right])
        tile = layout.read(f"tiles/{left}-{right}", float, fold * size, size).reshape(len(parts), len(blocks[left]), -1)
        for (own_rows, rows), (own_columns, columns) in itertools.product(
            _contiguous(blocks[left]), _contiguous(blocks[right])
        ):
            parts[:, rows, columns] = tile[:, own_rows, own_columns]
            parts[:, columns, rows] = tile[:, own_rows, own_columns].transpose(0, 2, 1)
    features = layout.width - layout.extras
    fill = layout.read("fill", float, fold * features, features)
    imputation = moments.Imputation(layout.read("patterns", np.int64), fill[None])
    for part in parts:
        imputation.apply(0, part)
    settings = json.loads(str(saved["settings"]))
    problem = Problem(MODELS[settings.pop("model")], saved["columns"], **settings)
    weights, fit = linear.fit_fold(parts, int(folds["validated"]), problem)
    imputation.undo(0, weights)
    layout.write(f"{name}/weights-{fold}", weights)
    return fit


def score_shard(task: tuple[ShardedMatrix, int, str]) -> None:
    layout, shard, name = task
    roles, shift, unit = layout.load("folds")["roles"], layout.read("shift", float), layout.unit(shard)
    weights = layout.read(f"{name}/weights", float).reshape(len(roles), -1, layout.width)
    scores = np.zeros((len(roles), len(unit)))
    for block, columns in enumerate(layout.blocks):
        values, of_block = layout.block(block, shard), weights[:, :, columns]
        for rows in moments.runs(unit):
            chosen = linear.weights_by_role(of_block, roles[:, unit[rows.start]])
            scores[:, rows] += chosen @ moments.shifted(values[rows], shift[columns]).T
    layout.write(f"{name}/scores-{shard}", scores.astype(np.float32))


def needs(layout: ShardedMatrix, function: Any, folds: int, parts: int) -> tuple[float, float, float, float]:
    """What one task of a function here should take at most: seconds, bytes of memory, GETs and PUTs."""
    shards, rows, blocks = len(layout.shards), sum(layout.shards), len(layout.blocks)
    shard, block, width = max(layout.shards), max(map(len, layout.blocks)), layout.width
    tile, square = 8 * folds * parts * block**2, 8 * parts * width**2
    operations, moved, memory, gets, puts = {
        # At worst every row has an object of its own.
        write_shard: (0, 8 * shard * width, 12 * shard * width, 2 * shard * len(layout.images), blocks),
        block_medians: (100 * folds * rows * block, 4 * rows * block, 400 * rows, shards * (2 + block / 32), 0),
        sum_tile: (2 * rows * block**2, 8 * rows * block + tile, 3 * tile + 32 * shard * block, 3 * shards, 1),
        # Beside the moments, the lasso holds a matrix and its factor. Ridge holds less.
        solve_fold: (10 * width**3, square / 2, square + 16 * width**2, blocks**2, 1),
        score_shard: (2 * folds * shard * width, 4 * shard * width, 32 * shard * (block + folds), blocks, 1),
    }[function]
    return 1 + operations / 2e10 + moved / 75e6, memory, gets + 8, puts + 1
