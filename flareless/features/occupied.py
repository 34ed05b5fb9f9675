"""An image that is zero outside one box, as most canvases are, and its lossless packing into bytes."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import pyarrow as pa

from flareless.features.canvas import Floats, bounding_box

# Channels, the box's height and width, its top and left, and the whole image's height and width.
_HEADER = struct.Struct("<7H")


@dataclass(frozen=True)
class Occupied:
    """`pixels` (channels, rows, columns) lie at `top` and `left` of an image of `shape` (height, width)."""

    pixels: Floats
    top: int
    left: int
    shape: tuple[int, int]

    @classmethod
    def of(cls, image: Floats) -> Occupied:
        """A copy of the smallest box that holds every pixel that is not zero."""
        rows, columns = bounding_box(magnitudes(image) != 0) or (slice(0, 0), slice(0, 0))
        return cls(image[:, rows, columns].copy(), rows.start, columns.start, (image.shape[1], image.shape[2]))

    @property
    def box(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.pixels.shape[1]), slice(self.left, self.left + self.pixels.shape[2])

    def whole(self) -> Floats:
        image = np.zeros((len(self.pixels), *self.shape), np.float32)
        image[:, *self.box] = self.pixels
        return image

    def pack(self) -> bytes:
        """The header, and Zstandard of the floats' first bytes, then their second bytes, and so on."""
        planes = np.empty((4, self.pixels.size), np.uint8)
        _split_bytes(self.pixels.reshape(-1).view(np.uint32), planes)
        header = _HEADER.pack(*self.pixels.shape, self.top, self.left, *self.shape)
        return header + pa.compress(planes, "zstd", asbytes=True)

    @classmethod
    def unpack(cls, packed: bytes | memoryview) -> Occupied:
        channels, rows, columns, top, left, height, width = _HEADER.unpack_from(packed)
        pixels = np.empty((channels, rows, columns), np.float32)
        planes = np.frombuffer(pa.decompress(packed[_HEADER.size :], pixels.nbytes, "zstd"), np.uint8)
        _join_bytes(planes.reshape(4, -1), pixels.reshape(-1).view(np.uint32))
        return cls(pixels, top, left, (height, width))


def magnitudes(pixels: Floats) -> Floats:
    """Each pixel's largest absolute value over the channels, NaN if any is."""
    out = np.zeros(pixels.shape[1:], np.float32)
    _largest_bits(pixels.reshape(len(pixels), out.size).view(np.int32), out.reshape(-1).view(np.int32))
    return out


@numba.njit("void(i4[:,::1], i4[::1])", cache=True, nogil=True)
def _largest_bits(channels: Any, out: Any) -> None:
    # Without its sign, a float orders as its bits do, and NaN comes last.
    for channel in range(len(channels)):
        for x in range(len(out)):
            out[x] = max(out[x], np.int32(channels[channel, x] & 0x7FFFFFFF))


@numba.njit("void(u4[::1], u1[:,::1])", cache=True, nogil=True)
def _split_bytes(words: Any, planes: Any) -> None:
    for byte in range(4):
        plane = planes[byte]
        for at in range(len(words)):
            plane[at] = np.uint8(words[at] >> np.uint32(8 * byte))


@numba.njit("void(u1[:,::1], u4[::1])", cache=True, nogil=True)
def _join_bytes(planes: Any, words: Any) -> None:
    for at in range(len(words)):
        words[at] = planes[0, at] | planes[1, at] << 8 | planes[2, at] << 16 | planes[3, at] << 24
