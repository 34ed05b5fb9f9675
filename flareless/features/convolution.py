"""Cross-correlate, rectify and pool in one pass, without ever storing the response.

The image is cut into overlapping tiles (overlap-save). A tile's response to a filter is the inverse
Fourier transform of the product of their spectra, summed over channels; the first k − 1 rows and
columns wrap around and are dropped. What makes it fast:

- A real row of 2n pixels travels as n complex numbers, (x[j] + i·x[j+n])·exp(iπj/2n). Their circular
  convolution is the real row's, up to the sign of the wrapped part, at half the cost.
- The lanes of a SIMD vector hold different filters, and one block of filters stays in cache while
  all tiles pass by, several at a time.
- The bias is one more term of the spectrum, and the rectifier takes each row while it is in registers.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import math
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.core.registry import cpu_target
from numpy.typing import NDArray

from flareless.features import codelets, fftgen
from flareless.features.codelets import forward, inverse, products, rectify

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Tiling:
    """Tile shape and SIMD layout for one kind of filter on this CPU."""

    channels: int
    size: int
    height: int
    width: int
    lanes: int
    group: int

    @classmethod
    def choose(cls, channels: int, size: int) -> Tiling:
        height = max(16, 1 << min(2 * size + 1, size + 31).bit_length())
        # Wider tiles waste less on overlap. With one channel, staying in the L1 cache counts for more.
        width = 2 * height if height <= (16 if channels == 1 else 32) else height
        cpu_features = cpu_target.target_context.codegen().magic_tuple()[2]
        lanes = 16 if "+avx512f" in cpu_features else 8
        return cls(channels, size, height, width, lanes, group=1 if channels == 1 else 6)

    @property
    def step(self) -> tuple[int, int]:
        """Rows and columns of response that one tile gives."""
        return self.height - self.size + 1, self.width - self.size + 1

    def spectra_shape(self, count: int, lanes: int) -> tuple[int, ...]:
        return -(-count // lanes), self.width // 2, self.height, self.channels, 2, lanes


@numba.njit(cache=True)
def _spans(occupied: Any, edges: Any, size: int, step: int) -> list[tuple[int, int, int]]:
    """(cell, start, length) of the fewest runs that cover the non-zero response along one axis."""
    spans = []
    for cell in range(len(edges) - 1):
        start = edges[cell]
        while start < edges[cell + 1]:
            if not occupied[start : start + size].any():
                start += 1
                continue
            stop = min(start + step, edges[cell + 1])
            while not occupied[stop - 1 : stop - 1 + size].any():
                stop -= 1
            spans.append((cell, start, stop - start))
            start = stop
    return spans


@numba.njit("i8[:,::1](b1[:,::1], i8[::1], i8[::1], i8, UniTuple(i8, 2))", cache=True, nogil=True)
def cover(occupied: Any, row_edges: Any, column_edges: Any, size: int, step: tuple[int, int]) -> Any:
    """Cover the response wherever a filter touches a non-zero pixel. Elsewhere it is exactly zero.

    A tile is (top, left, cell, rows, columns).
    """
    in_row, tiles = np.zeros(len(occupied), np.bool_), []
    for y in range(len(occupied)):
        in_row[y] = np.count_nonzero(occupied[y]) > 0
    for cell_row, top, rows in _spans(in_row, row_edges, size, step[0]):
        in_column = np.zeros(occupied.shape[1], np.bool_)
        for y in range(top, top + rows + size - 1):
            in_column |= occupied[y]
        for cell_column, left, columns in _spans(in_column, column_edges, size, step[1]):
            tiles.append((top, left, cell_row * (len(column_edges) - 1) + cell_column, rows, columns))
    return np.array(tiles, np.int64) if tiles else np.empty((0, 5), np.int64)


def aligned(shape: tuple[int, ...]) -> Floats:
    """An empty array that starts on a cache line, so that no vector load straddles two."""
    count = math.prod(shape)
    buffer = np.empty(count + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + count].reshape(shape)


def _compiled(function: Any, signature: str, *variant: object) -> Any:
    """Compile once per machine. Numba's cache watches only this file, so the name carries the generators."""
    sources = inspect.getsource(codelets) + inspect.getsource(fftgen)
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(repr((sources, variant)).encode()).hexdigest()[:16]}"
    return numba.njit(signature, cache=True, nogil=True)(function)


@functools.cache
def _transform_kernel(channels: int, height: int, width: int, lanes: int) -> Any:
    half = width // 2
    row_stride, column_stride = height * 2 * lanes, channels * 2 * lanes

    def transform(image: Floats, corners: NDArray[np.int64], spectra: Floats) -> None:
        row = np.empty((half, 2, lanes), np.float32)
        columns = np.empty((half, height, 2, lanes), np.float32)
        for block in range(len(spectra)):
            for channel in range(channels):
                for y in range(height):
                    row[:] = 0
                    for lane in range(min(lanes, len(corners) - block * lanes)):
                        layer, top, left = corners[block * lanes + lane]
                        if top + y < image.shape[2]:
                            pixels = image[layer, channel, top + y, left : left + width]
                            for x in range(min(half, len(pixels))):
                                row[x, 0, lane] = pixels[x]
                            for x in range(len(pixels) - half):
                                row[x, 1, lane] = pixels[half + x]
                    forward(row, columns[0, y], lanes, half, row_stride, 1)
                for x in range(half):
                    forward(columns[x], spectra[block, x, 0, channel], lanes, height, column_stride, 0)

    signature = "void(f4[:,:,:,::1], i8[:,::1], f4[:,:,:,:,:,::1])"
    return _compiled(transform, signature, channels, height, width, lanes)


@functools.cache
def _response_kernel(tiling: Tiling) -> Any:
    channels, height, lanes, group = tiling.channels, tiling.height, tiling.lanes, tiling.group
    half, skip, stride = tiling.width // 2, tiling.size - 1, _row_stride(tiling)

    def respond(
        filters: Floats,
        tiles: Floats,
        bias: Floats,
        extents: NDArray[np.int64],
        column: Floats,
        rows: Floats,
        sums: Any,
    ) -> None:
        for block in range(len(filters)):
            for batch in range(len(tiles)):
                present = min(group, len(extents) - batch * group)
                for x in range(half):
                    if channels == 1:
                        target = rows[0, 0, 2 * lanes * x :]
                        inverse(filters[block, x], tiles[batch, x], bias[x], target, lanes, height, skip, stride, 1)
                    else:
                        products(filters[block, x], tiles[batch, x], column, lanes, height, channels, group)
                        for tile in range(present):
                            target = rows[tile, 0, 2 * lanes * x :]
                            inverse(column[tile], column, bias[x], target, lanes, height, skip, stride, 0)
                for tile in range(present):
                    extent = extents[batch * group + tile]
                    rectify(rows[tile], extent[1], extent[2], sums[extent[0], block], lanes, half, skip, stride)

    spectra = "f4[:,:,:,:,:,::1]"
    signature = f"void({spectra}, {spectra}, f4[:,::1], i8[:,::1], f4[:,:,:,::1], f4[:,:,::1], f8[:,:,:,::1])"
    return _compiled(respond, signature, tiling)


def _row_stride(tiling: Tiling) -> int:
    # One cache line of padding keeps a column's values out of a single cache set.
    return tiling.width * tiling.lanes + 16


def compile_kernels(tiling: Tiling) -> None:
    """Compile, or load from Numba's cache, all that this tiling needs."""
    for lanes in (tiling.lanes, tiling.group):
        _transform_kernel(tiling.channels, tiling.height, tiling.width, lanes)
    _response_kernel(tiling)


def _spectra(tiling: Tiling, images: Floats, corners: NDArray[np.int64], lanes: int) -> Floats:
    spectra = aligned(tiling.spectra_shape(len(corners), lanes))
    _transform_kernel(tiling.channels, tiling.height, tiling.width, lanes)(images, corners, spectra)
    return spectra


def filter_spectra(tiling: Tiling, filters: Floats) -> Floats:
    """Spectra of filters (F, c, k, k), flipped for correlation and scaled for the inverse transform."""
    flipped = np.ascontiguousarray(filters[:, :, ::-1, ::-1]) / np.float32(tiling.height * tiling.width // 2)
    corners = np.zeros((len(filters), 3), np.int64)
    corners[:, 0] = np.arange(len(filters))
    return _spectra(tiling, flipped, corners, tiling.lanes)


@functools.lru_cache
def bias_spectrum(width: int, bias: float) -> Floats:
    """What a row of −bias adds to each column's zero frequency, as (real, imaginary) pairs."""
    half = width // 2
    row = [-bias * (1 + 1j) * fftgen.twist(j, half) for j in range(half)]
    return (np.fft.fft(row) / half).astype(np.complex64).view(np.float32).reshape(half, 2)


def rectified_sums(
    tiling: Tiling, filters: Floats, bias: Floats, image: Floats, tiles: NDArray[np.int64], cells: int
) -> NDArray[np.float64]:
    """Sums of both rectifier halves, shaped (cells, 2, filters rounded up to whole vectors).

    A row of `tiles` is (top, left, cell, rows, columns): a block of the response and its pooling cell.
    """
    sums = np.zeros((cells, len(filters), 2, tiling.lanes))
    column = aligned((tiling.group, tiling.height, 2, tiling.lanes))
    rows = aligned((tiling.group, tiling.step[0], _row_stride(tiling)))
    # A pass holds about 16 MB of tile spectra, whatever the image's size.
    per_pass = tiling.group * max(1, (4 << 20) // (tiling.group * tiling.channels * tiling.height * tiling.width))
    for first in range(0, len(tiles), per_pass):
        chosen = tiles[first : first + per_pass]
        corners = np.zeros((len(chosen), 3), np.int64)
        corners[:, 1:] = chosen[:, :2]
        spectra = _spectra(tiling, image[None], corners, tiling.group)
        _response_kernel(tiling)(filters, spectra, bias, np.ascontiguousarray(chosen[:, 2:]), column, rows, sums)
    return sums.transpose(0, 2, 1, 3).reshape(cells, 2, -1)
