"""Decode the Rice-compressed rows in which JSOC ships its images.

Decoding is a large share of a record's cost. Unlike the general libraries, this works on bytes from a
bucket, stops each row at the last column wanted, and reports a damaged row instead of reading past it.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic

_U = np.uint64


@intrinsic
def _big_endian_word(_: Any, data: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = context.make_array(data)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(start, [values[1]]), ir.IntType(64).as_pointer())
        return builder.bswap(builder.load(address, align=1))

    return types.uint64(data, offset), generate


@numba.njit(inline="always")
def _peek(data: Any, position: int) -> Any:
    """At least 57 bits of the stream, from a bit position on."""
    return _big_endian_word(data, position >> 3) << _U(position & 7)


@numba.njit(inline="always")
def _step(code: Any) -> int:
    """Codes 0, 1, 2, 3 … stand for differences 0, −1, 1, −2 …."""
    return np.int64(code >> _U(1)) ^ -np.int64(code & _U(1))  # type: ignore[return-value]


@numba.njit(inline="always")
def _code(word: Any, low_bits: int) -> tuple[int, int]:
    """The difference and length of the code that starts a word: a count of zeros, a one, and the low bits."""
    zeros = np.int64(leading_zeros(word))
    length = zeros + low_bits + 1
    return _step((word >> _U(-length & 63)) + _U((zeros - 1) << low_bits)), length  # type: ignore[return-value]


@numba.njit(inline="always")
def _pairs(data: Any, position: int, row: Any, x: int, stop: int, pixel: int, low_bits: int) -> tuple[int, int, int]:
    """Decode two codes at a time while they are short. Returns the position, x and pixel that it reached.

    The word is topped up without a branch, from an address that is known a round early.
    """
    word, held, byte = _peek(data, position), 56 - (position & 7), (position >> 3) + 7
    while x + 1 < stop:
        word |= _big_endian_word(data, byte) >> _U(held)
        byte, held = byte + (63 - held >> 3), held | 56
        first, length = _code(word, low_bits)
        word <<= _U(length & 63)
        second, more = _code(word, low_bits)
        if length + more > held:
            break
        row[_U(x)], row[_U(x + 1)] = pixel + first, pixel + first + second
        word, held, x, pixel = word << _U(more), held - length - more, x + 2, pixel + first + second
    return 8 * byte - held, x, pixel


@numba.njit(inline="always")
def _decode_row(data: Any, start: int, end: int, row: Any, needed: int, depth: int, block: int) -> bool:
    selector_bits = 5 if depth == 32 else 4 if depth == 16 else 3
    verbatim = 25 if depth == 32 else 14 if depth == 16 else 6
    pixel: Any = np.int64(_peek(data, start) >> _U(64 - depth))
    position: Any = start + depth
    x = 0
    while x < needed:
        low_bits: Any = np.int64(_peek(data, position) >> _U(64 - selector_bits)) - 1
        position += selector_bits
        stop = min(x + block, len(row))
        if low_bits < 0:
            row[x:stop] = pixel
            # A stretch of zeroed bytes reads the same way, and shows only in the whole row's length.
            x, needed = stop, len(row)
        elif low_bits == verbatim:
            while x < stop:
                pixel += _step(_peek(data, position) >> _U(64 - depth))
                row[_U(x)], position, x = pixel, position + depth, x + 1
        elif low_bits > verbatim:
            return False
        while x < stop:
            position, x, pixel = _pairs(data, position, row, x, stop, pixel, low_bits)
            if x < stop:  # A long code, or an odd one at the end.
                zeros = 0
                while position < end and not _peek(data, position) >> _U(63):
                    zeros, position = zeros + 1, position + 1
                pixel += _step((_peek(data, position) >> _U(63 - low_bits)) + _U((zeros - 1) << low_bits))
                row[_U(x)], position, x = pixel, position + low_bits + 1, x + 1
            if position > end:
                return False
        if position > end:
            return False
    return x < len(row) or end - position < 8


@numba.njit("i8(u1[::1], i8[::1], i8[::1], i8, i8, i8, i8, i4[:,::1])", cache=True, nogil=True)
def _decode_rows(data: Any, starts: Any, lengths: Any, width: int, left: int, depth: int, block: int, out: Any) -> int:
    row = np.empty(width, np.int32)
    spare = np.int32(32 - depth)
    for y in range(len(out)):
        if not _decode_row(data, 8 * starts[y], 8 * (starts[y] + lengths[y]), row, left + out.shape[1], depth, block):
            return y
        wanted, target = row[left:], out[y]
        for x in range(len(target)):
            target[x] = wanted[x] & 255 if depth == 8 else np.int32(wanted[x] << spare) >> spare
    return -1


def decode(
    heap: bytes, starts: Any, lengths: Any, width: int, columns: slice, bytes_per_pixel: int, block: int
) -> tuple[Any, int]:
    """The rows at these places in `heap` as int32, and the first damaged row or −1."""
    padding = np.zeros(4 * block + 32, np.uint8)  # All that a block can read past the end of a damaged row.
    data = np.concatenate([np.frombuffer(heap, np.uint8), padding])
    out = np.empty((len(starts), columns.stop - columns.start), np.int32)
    return out, _decode_rows(data, starts, lengths, width, columns.start, 8 * bytes_per_pixel, block, out)
