"""A bank of filters that turns an image into a feature vector."""

from __future__ import annotations

import contextlib
import hashlib
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flareless.arguments import typed
from flareless.errors import BadInput, FlarelessError
from flareless.features import convolution
from flareless.features.maps import pixels_of
from flareless.features.occupied import Occupied, magnitudes

MAX_FILTER_SIZE = 128
MAX_FEATURES = 1 << 17
MAX_PIXEL = 1e15

# Each pass streams all the filters' spectra from memory, which takes as long as a small region's arithmetic.
_BATCH, _BATCH_TILES = 32, 180
# Banks that differ only in bias or pooling share these.
_SPECTRA = weakref.WeakValueDictionary[bytes, NDArray[np.float32]]()


def digest(filters: NDArray[np.float32]) -> bytes:
    return hashlib.sha256(repr(filters.shape).encode() + filters.tobytes()).digest()


@dataclass(frozen=True)
class _Tiled:
    """The part of an image that its tiles read, and the area of each pooling cell."""

    image: Occupied
    tiles: NDArray[np.int64]
    areas: NDArray[np.int64]
    features: NDArray[np.float32]


class FilterBank:
    """Valid cross-correlation, a two-sided rectifier and mean pooling.

    With x a filter's response and b the bias, the features are the means of max(x − b, 0) and of
    max(b − x, 0) over each cell of a pool × pool grid. Cell i spans response rows ⌊i·n/pool⌋ up to
    ⌊(i+1)·n/pool⌋, and columns likewise.

    Parameters
    ----------
    filters : array (F, c, k, k), or (F, k, k) for one channel
    bias : the rectifier's threshold, in the response's units
    pool : cells along each side

    >>> FilterBank(np.ones((1, 1, 2, 2)), bias=1.0).features(np.ones((1, 3, 3))).round(4).tolist()
    [3.0, 0.0]
    """

    @typed
    def __init__(self, filters: Any, bias: float = 100.0, pool: int = 1) -> None:
        given = np.array(pixels_of(filters), np.float32)
        self.filters = given[:, None] if given.ndim == 3 else given
        shape = self.filters.shape
        if len(shape) != 4 or shape[2] != shape[3] or not given.size:
            raise FlarelessError(f"filters have shape {given.shape}; give (filters, channels, k, k)")
        if shape[2] > MAX_FILTER_SIZE:
            raise FlarelessError(f"filters are {shape[2]} pixels wide; the limit is {MAX_FILTER_SIZE}")
        if not (np.abs(given).max() < MAX_PIXEL and abs(bias) < MAX_PIXEL):
            raise FlarelessError(f"filters and bias must be finite numbers below {MAX_PIXEL:g}")
        if pool < 1 or 2 * shape[0] * pool**2 > MAX_FEATURES:
            raise FlarelessError(f"pool is {pool}; give 1 or more, for at most {MAX_FEATURES:,} features in all")
        self.filters.flags.writeable = False
        self.bias, self.pool = bias, pool
        self.width = 2 * len(self.filters) * self.pool**2
        self._tiling = convolution.Tiling.choose(shape[1], shape[2])
        convolution.compile_kernels(self._tiling)
        key = digest(self.filters)
        spectra = _SPECTRA.get(key)
        if spectra is None:
            spectra = _SPECTRA[key] = convolution.filter_spectra(self._tiling, self.filters)
        self._spectra = spectra

    def __reduce__(self) -> tuple[Any, ...]:
        # The spectra are laid out for this CPU's vectors, so they never travel.
        return FilterBank, (self.filters, self.bias, self.pool)

    def features(self, image: Any) -> NDArray[np.float32]:
        """2·F·pool² values, ordered by half (positive first), filter, cell row and cell column.

        `image` is an array (c, h, w) or (h, w), a sunpy map, or one map per channel. NaN counts as zero.
        """
        return self.features_of_each([image])[0]

    def features_of_each(self, images: Iterable[Any]) -> NDArray[np.float32]:
        """A row of `features` for each image, the same bit for bit. Small images are quicker taken together."""
        with self.deferred() as features:
            rows = list(map(features, images))
        return np.array(rows, np.float32).reshape(-1, self.width)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[Callable[[Any], NDArray[np.float32]]]:
        """`features` for any thread, except that the arrays it returns may stay NaN until the block ends."""
        waiting, lock = list[_Tiled](), threading.Lock()

        def features(image: Any) -> NDArray[np.float32]:
            tiled, due = self._tiled(image), []
            with lock:
                waiting.append(tiled)
                if len(waiting) == _BATCH or sum(len(one.tiles) for one in waiting) >= _BATCH_TILES:
                    due, waiting[:] = waiting[:], []
            self._fill(due)
            return tiled.features

        yield features
        self._fill(waiting)

    def _fill(self, batch: Sequence[_Tiled]) -> None:
        """One pass of the filters over all the tiles, with the images set one below another."""
        if not batch:
            return
        tops, cells = np.cumsum([0, *(one.image.shape[0] for one in batch)]), self.pool**2
        mosaic = np.zeros((self._tiling.channels, tops[-1], max(one.image.shape[1] for one in batch)), np.float32)
        for top, one in zip(tops, batch, strict=False):
            mosaic[:, top:][:, *one.image.box] = one.image.pixels
        tiles = np.vstack([one.tiles + np.array([tops[at], 0, at * cells, 0, 0]) for at, one in enumerate(batch)])
        bias = convolution.bias_spectrum(self._tiling.width, self.bias)
        sums = convolution.rectified_sums(self._tiling, self._spectra, bias, mosaic, tiles, len(batch) * cells)
        areas = np.concatenate([one.areas for one in batch])
        skipped = areas - np.bincount(tiles[:, 2], tiles[:, 3] * tiles[:, 4], len(areas))
        sums += np.outer(skipped, [max(-self.bias, 0), max(self.bias, 0)])[:, :, None]
        means = sums[:, :, : len(self.filters)] / areas[:, None, None]
        for at, one in enumerate(batch):
            one.features[:] = means[at * cells : (at + 1) * cells].transpose(1, 2, 0).ravel()

    def _tiled(self, given: Any) -> _Tiled:
        image, occupied = self._checked(given if isinstance(given, Occupied) else self._occupied(given))
        row_edges, column_edges = (
            np.arange(self.pool + 1) * (length - self._tiling.size + 1) // self.pool for length in image.shape
        )
        tiles = convolution.cover(occupied, row_edges, column_edges, self._tiling.size, self._tiling.step)
        areas = np.outer(np.diff(row_edges), np.diff(column_edges)).ravel()
        features = np.full(self.width, np.nan, np.float32)
        if not len(tiles):
            return _Tiled(Occupied(image.pixels[:, :0, :0], 0, 0, (0, 0)), tiles, areas, features)
        top, left = tiles[:, :2].min(axis=0)
        tiles[:, :2] -= top, left
        shape = tiles[:, 0].max() + self._tiling.height, tiles[:, 1].max() + self._tiling.width
        return _Tiled(Occupied(image.pixels, image.top - top, image.left - left, shape), tiles, areas, features)

    def _occupied(self, image: Any) -> Occupied:
        pixels = np.require(pixels_of(image), np.float32, ["C", "W", "A"])
        pixels = pixels[None] if pixels.ndim == 2 else pixels
        channels, least = self._tiling.channels, self._tiling.size + self.pool - 1
        if pixels.ndim != 3 or len(pixels) != channels:
            raise FlarelessError(f"the image has shape {pixels.shape}; these filters need ({channels}, height, width)")
        if min(pixels.shape[1:]) < least:
            raise FlarelessError(f"the image has shape {pixels.shape}; this bank needs at least {least} pixels a side")
        return Occupied.of(pixels)

    def _checked(self, image: Occupied) -> tuple[Occupied, NDArray[np.bool_]]:
        """The image with zero for NaN, and where any channel is not zero."""
        sizes = magnitudes(image.pixels)
        largest = sizes.max(initial=0)
        if np.isnan(largest):
            whole = image.whole()
            whole[np.isnan(whole)] = 0
            return self._checked(Occupied.of(whole))
        if largest >= MAX_PIXEL:
            raise BadInput("the pixels are infinite, or too large to be measurements")
        occupied = np.zeros(image.shape, bool)
        occupied[image.box] = sizes > 0
        return image, occupied
