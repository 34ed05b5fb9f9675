"""Second moments by fold, from one pass over the rows.

Sums of products add over groups. With M the 0/1 table of training parts by groups, every part's
moments are M times the per-group moments, and test rows never enter them.

The matrix that is multiplied is [x − shift, with missing values as 0 | indicators | 1 | y]. Since an
imputed value is a fold's median times an indicator, any fold's imputation can be applied afterwards.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from flareless.learn import threads
from flareless.store import columns
from flareless.store.columns import Array

_BUFFER_VALUES = 1 << 24
_PIECE = 2048
_STRIP = 64
_LONGEST_RUN = 8192


def shift_of(values: Array) -> Array:
    """An origin near each column's bulk, which no outlier can move far. Fluxes reach 1e22."""
    sample = np.sort(values[:: max(1, len(values) // 256)], axis=0)
    return np.nan_to_num(sample[(~np.isnan(sample)).sum(axis=0) // 2, np.arange(values.shape[1])].astype(float))


def shifted(values: Array, shift: Array, out: Array | None = None) -> Array:
    out = np.subtract(values, shift, out=out, dtype=float)
    if np.isnan(out.sum()):
        out[np.isnan(out)] = 0
    return out


def missing_patterns(values: Array) -> tuple[Array, Array]:
    """The distinct patterns of missing rows (rows, patterns), and each column's pattern or −1."""
    pattern_of, patterns = np.full(values.shape[1], -1), dict[bytes, int]()
    indicators: list[Array] = []
    for column in np.flatnonzero(np.isnan(np.ones(len(values), values.dtype) @ values)):
        missing = np.isnan(values[:, column])
        pattern_of[column] = patterns.setdefault(np.packbits(missing).tobytes(), len(patterns))
        if len(patterns) > len(indicators):
            indicators.append(missing)
    return np.array(indicators, bool).reshape(-1, len(values)).T, pattern_of


def runs(unit: Array) -> list[slice]:
    """Runs of rows of one unit, short enough to work on in the cache."""
    return [
        slice(first, min(first + _LONGEST_RUN, stop))
        for start, stop in pairwise(columns.run_bounds(unit).tolist())
        for first in range(start, stop, _LONGEST_RUN)
    ]


class Sums:
    """Accumulates `members @ per-unit products` for one tile of the moment matrix."""

    def __init__(self, members: Array, shape: tuple[int, int]) -> None:
        self._members, self._shape, size = members.astype(float), shape, shape[0] * shape[1]
        self._total = np.zeros((len(members), size))
        self._buffer = np.empty((min(max(_BUFFER_VALUES // size, 1), 512), *shape))
        self._units: list[int] = []

    def add(self, unit: Array, blocks: Callable[[slice], tuple[Array, Array]]) -> None:
        """Take rows sorted by unit. `blocks(rows)` gives the tile's left and right columns for them."""

        def multiply(job: tuple[int, slice]) -> None:
            left, right = blocks(job[1])
            np.matmul(left.T, right, out=self._buffer[job[0]])

        waiting = runs(unit)
        while waiting:
            room = len(self._buffer) - len(self._units)
            now, waiting = waiting[:room], waiting[room:]
            threads.each(multiply, enumerate(now, len(self._units)))
            self._units += [unit[rows.start] for rows in now]
            if len(self._units) == len(self._buffer):
                self._flush()

    def _flush(self) -> None:
        members, products = self._members[:, self._units], self._buffer.reshape(len(self._buffer), -1)

        def spread(start: int) -> None:
            piece = slice(start, start + _PIECE)
            self._total[:, piece] += members @ products[: len(self._units), piece]

        threads.each(spread, range(0, products.shape[1], _PIECE))
        self._units = []

    def total(self) -> Array:
        self._flush()
        return self._total.reshape(-1, *self._shape)


@dataclass(frozen=True)
class Imputation:
    """`fill[fold, column]` is the training median less the shift, and `pattern_of[column]` its indicator or −1."""

    pattern_of: Array
    fill: Array

    def _map(self, fold: int) -> Array:
        return (self.pattern_of == np.arange(self.pattern_of.max(initial=-1) + 1)[:, None]) * self.fill[fold]

    def apply(self, fold: int, moments: Array) -> None:
        """Turn moments of zero-filled columns into those of median-filled ones, in place."""
        incomplete = np.flatnonzero(self.pattern_of >= 0)
        if len(incomplete):
            width, span = len(self.pattern_of), slice(incomplete[0], incomplete[-1] + 1)
            fill = self._map(fold)[:, span]
            indicators = slice(width, width + len(fill))
            for start in range(0, len(moments), _STRIP):
                moments[start : start + _STRIP, span] += moments[start : start + _STRIP, indicators] @ fill
            for start in range(0, fill.shape[1], _STRIP):
                moments[span][start : start + _STRIP] += fill.T[start : start + _STRIP] @ moments[indicators]

    def undo(self, fold: int, weights: Array) -> None:
        """Give the indicators the weights that make zero-filled rows score as median-filled ones, in place."""
        width, fill = len(self.pattern_of), self._map(fold)
        weights[..., width : width + len(fill)] = weights[..., :width] @ fill.T
