"""Centre a region on a square canvas and reduce it by block means."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Box = tuple[slice, slice]

# Thresholds, not codes: the masks of older exports were interpolated.
IN_REGION = 30
WELL_DISAMBIGUATED = 70
HMI_CHANNELS = 9


def region_mask(bitmap: NDArray[Any], conf_disambig: NDArray[Any] | None = None) -> NDArray[np.bool_]:
    inside = bitmap >= IN_REGION
    return inside if conf_disambig is None else inside & (conf_disambig >= WELL_DISAMBIGUATED)


def bounding_box(mask: NDArray[np.bool_]) -> Box | None:
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return None
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)


@dataclass(frozen=True)
class Canvas:
    """A square of `native` pixels a side, reduced to `size` a side."""

    native: int = 1024
    size: int = 256

    def crops(self, box: Box) -> bool:
        return any(span.stop - span.start > self.native for span in box)

    def place(self, box: Box) -> tuple[Box, int, int]:
        """The part of a box that fits, and the native row and column at which it starts.

        A box of n pixels starts at ⌊(native − n)/2⌋, which is negative if it must be cropped.
        """
        spans, starts = [], []
        for span in box:
            start = (self.native - (span.stop - span.start)) // 2
            first = span.start - min(start, 0)
            spans.append(slice(first, min(span.stop, first + self.native)))
            starts.append(max(start, 0))
        return (spans[0], spans[1]), starts[0], starts[1]

    def of_field(self, br: Floats, bp: Floats, bt: Floats, mask: NDArray[np.bool_], box: Box | None) -> Floats:
        """Nine channels: Br, Bp, Bt; |Br|, |Bp|, |Bt|; √|Br·Bp|, √|Br·Bt|, √|Bp·Bt|. NaN is zero."""
        out = np.zeros((HMI_CHANNELS, self.size, self.size), np.float32)
        if box:
            (rows, columns), top, left = self.place(box)
            planes = [np.ascontiguousarray(plane[rows], np.float32) for plane in (br, bp, bt)]
            inside = np.ascontiguousarray(mask[rows])
            _add_field(*planes, inside, columns.start, columns.stop, top, left, self.native // self.size, out)
        return out

    def of_image(self, image: Floats) -> Floats:
        """One channel. NaN is zero."""
        out = np.zeros((1, self.size, self.size), np.float32)
        box, top, left = self.place((slice(0, image.shape[0]), slice(0, image.shape[1])))
        _add_image(np.ascontiguousarray(image[box], np.float32), top, left, self.native // self.size, out)
        return out


@numba.njit(inline="always")
def _flush(sums: Any, row: int, left: int, factor: int, out: Any) -> None:
    """Finish a canvas row from its column sums."""
    weight = np.float32(1 / factor**2)
    for channel in range(len(sums)):
        for column in range(left // factor, (left + sums.shape[1] - 1) // factor + 1):
            total = np.float32(0)
            for x in range(max(column * factor - left, 0), min((column + 1) * factor - left, sums.shape[1])):
                total += sums[channel, np.uint64(x)]
            out[channel, row, column] = total * weight
    sums[:] = 0


@numba.njit("void(f4[:,::1], f4[:,::1], f4[:,::1], b1[:,::1], i8, i8, i8, i8, i8, f4[:,:,::1])", cache=True, nogil=True)
def _add_field(
    br: Any, bp: Any, bt: Any, mask: Any, first: int, last: int, top: int, left: int, factor: int, out: Any
) -> None:
    sums, field = np.zeros((HMI_CHANNELS, last - first), np.float32), np.empty((3, last - first), np.float32)
    for y in range(len(br)):
        inside = mask[y, first:last]
        for index, plane in enumerate((br, bp, bt)):
            source, value, signed, unsigned = plane[y, first:last], field[index], sums[index], sums[3 + index]
            for x in range(last - first):
                value[x] = source[x] if inside[x] & (source[x] == source[x]) else np.float32(0)
            for x in range(last - first):
                signed[x] += value[x]
                unsigned[x] += abs(value[x])
        for index, (one, other) in enumerate(((0, 1), (0, 2), (1, 2))):
            a, b, root = field[one], field[other], sums[6 + index]
            for x in range(last - first):
                root[x] += np.sqrt(abs(a[x] * b[x]))
        if (top + y + 1) % factor == 0 or y + 1 == len(br):
            _flush(sums, (top + y) // factor, left, factor, out)


@numba.njit("void(f4[:,::1], i8, i8, i8, f4[:,:,::1])", cache=True, nogil=True)
def _add_image(image: Any, top: int, left: int, factor: int, out: Any) -> None:
    sums = np.zeros((1, image.shape[1]), np.float32)
    for y in range(len(image)):
        source, total = image[y], sums[0]
        for x in range(len(total)):
            total[x] += source[x] if source[x] == source[x] else np.float32(0)
        if (top + y + 1) % factor == 0 or y + 1 == len(image):
            _flush(sums, (top + y) // factor, left, factor, out)
