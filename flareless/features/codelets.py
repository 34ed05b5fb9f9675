"""The convolution's inner steps, as Numba intrinsics.

Each takes contiguous float32 arrays, then sizes that must be compile-time constants. A complex
vector is stored as `lanes` real parts followed by `lanes` imaginary parts. Strides count floats.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic

from flareless.features.fftgen import Complex, Real, Vectors, fft, twist

_FLOATS_PER_LINE = 16
# Both sets of spectra outgrow the L2 cache, and the hardware alone fetches them too late.
_FILTERS_AHEAD, _TILES_AHEAD = 2048, 1024


def _codelet(emit: Callable[..., None], lanes: Any, operands: tuple[Any, ...], sizes: tuple[Any, ...]) -> Any:
    """Type an intrinsic whose body is `emit(vectors, *operands, *sizes)`, arrays given as pointers."""
    if not all(isinstance(size, types.IntegerLiteral) for size in (lanes, *sizes)):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        # Vectors that leave the registers must not straddle cache lines. Inlining would lose the alignment.
        builder.function.attributes.alignstack = 4 * _FLOATS_PER_LINE
        builder.function.attributes.add("noinline")
        given = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(operands, values, strict=False)
        ]
        emit(Vectors(builder, lanes.literal_value), *given, *(size.literal_value for size in sizes))

    return types.void(*operands, lanes, *sizes), generate


def _load(vectors: Vectors, pointer: Any, offset: int) -> Complex:
    return Complex(
        Real(vectors, vectors.load(pointer, offset)), Real(vectors, vectors.load(pointer, offset + vectors.lanes))
    )


def _store(vectors: Vectors, values: Iterable[tuple[int, Complex]], pointer: Any, stride: int, skip: int = 0) -> None:
    for index, value in values:
        if index >= skip:
            vectors.store(value.real.applied(), pointer, (index - skip) * stride)
            vectors.store(value.imag.applied(), pointer, (index - skip) * stride + vectors.lanes)


def _advance(vectors: Vectors, pointer: Any, index: Any, stride: int) -> Any:
    return vectors.builder.gep(pointer, [vectors.builder.mul(index, cgutils.intp_t(stride))], inbounds=True)


def _emit_forward(vectors: Vectors, source: Any, target: Any, n: int, stride: int, twisted: int) -> None:
    def load(i: int) -> Complex:
        return _load(vectors, source, 2 * vectors.lanes * i) * (twist(i, n) if twisted else 1)

    _store(vectors, fft(load, range(n), -1), target, stride)


def _emit_products(
    vectors: Vectors, filters: Any, tiles: Any, products: Any, n: int, channels: int, group: int
) -> None:
    lanes, builder = vectors.lanes, vectors.builder
    with cgutils.for_range(builder, cgutils.intp_t(n)) as frequency:
        sums = [cgutils.alloca_once_value(builder, vectors.constant(0)) for _ in range(2 * group)]
        filter_row = _advance(vectors, filters, frequency.index, channels * 2 * lanes)
        tile_row = _advance(vectors, tiles, frequency.index, channels * 2 * group)
        with cgutils.for_range(builder, cgutils.intp_t(channels)) as channel:
            filter_at = _advance(vectors, filter_row, channel.index, 2 * lanes)
            tile_at = _advance(vectors, tile_row, channel.index, 2 * group)
            for line in range(0, 2 * lanes, _FLOATS_PER_LINE):
                vectors.prefetch(filter_at, _FILTERS_AHEAD + line)
            vectors.prefetch(tile_at, _TILES_AHEAD)
            a, b = vectors.load(filter_at, 0), vectors.load(filter_at, lanes)
            for tile in range(group):
                c, d = vectors.broadcast(tile_at, tile), vectors.broadcast(tile_at, group + tile)
                real, imag = sums[2 * tile : 2 * tile + 2]
                builder.store(
                    vectors.multiply_add(builder.fneg(b), d, vectors.multiply_add(a, c, builder.load(real))), real
                )
                builder.store(vectors.multiply_add(a, d, vectors.multiply_add(b, c, builder.load(imag))), imag)
        target = _advance(vectors, products, frequency.index, 2 * lanes)
        for index, total in enumerate(sums):
            vectors.store(builder.load(total), target, (index // 2 * 2 * n + index % 2) * lanes)


def _emit_inverse(
    vectors: Vectors, source: Any, tile: Any, bias: Any, target: Any, n: int, skip: int, stride: int, multiply: int
) -> None:
    def load(i: int) -> Complex:
        value = _load(vectors, source, 2 * vectors.lanes * i)
        if multiply:
            a, b = value.real.value, value.imag.value
            c, d = vectors.broadcast(tile, 2 * i), vectors.broadcast(tile, 2 * i + 1)
            real = vectors.multiply_add(vectors.builder.fneg(b), d, vectors.builder.fmul(a, c))
            imag = vectors.multiply_add(a, d, vectors.builder.fmul(b, c))
            value = Complex(Real(vectors, real), Real(vectors, imag))
        if i == 0:
            value += Complex(Real(vectors, vectors.broadcast(bias, 0)), Real(vectors, vectors.broadcast(bias, 1)))
        return value

    _store(vectors, fft(load, range(n), +1), target, stride, skip)


def _emit_rectify(
    vectors: Vectors, rows: Any, height: Any, width: Any, sums: Any, n: int, skip: int, stride: int
) -> None:
    builder, zero = vectors.builder, vectors.constant(0)
    totals = [cgutils.alloca_once_value(builder, zero) for _ in range(2)]
    with cgutils.for_range(builder, height) as loop:
        row = _advance(vectors, rows, loop.index, stride)
        spectrum = fft(lambda i: _load(vectors, row, 2 * vectors.lanes * i), range(n), +1)
        above = below = zero
        for i, value in spectrum:
            pair = value * twist(-i, n)
            for column, pixel in ((i - skip, pair.real), (i + n - skip, pair.imag)):
                if column < 0:
                    continue
                inside = builder.icmp_signed("<", cgutils.intp_t(column), width)
                weight = builder.select(inside, vectors.constant(pixel.scale), zero)
                up, down = "><" if pixel.scale > 0 else "<>"
                above = vectors.multiply_add(vectors.clip(pixel.value, up), weight, above)
                below = vectors.multiply_add(vectors.clip(pixel.value, down), weight, below)
        builder.store(builder.fadd(builder.load(totals[0]), above), totals[0])
        builder.store(builder.fsub(builder.load(totals[1]), below), totals[1])
    for half, total in enumerate(totals):
        vectors.add_to_doubles(builder.load(total), sums, half * vectors.lanes)


@intrinsic(prefer_literal=True)
def forward(_: Any, source: Any, target: Any, lanes: Any, n: Any, stride: Any, twisted: Any) -> Any:
    """Transform `n` adjacent complex vectors, twisted first if asked, and store them `stride` apart."""
    return _codelet(_emit_forward, lanes, (source, target), (n, stride, twisted))


@intrinsic(prefer_literal=True)
def products(_: Any, filters: Any, tiles: Any, out: Any, lanes: Any, n: Any, channels: Any, group: Any) -> Any:
    """out[tile, f] = Σ_c filters[f, c] · tiles[f, c, tile], loading each filter once for the group."""
    return _codelet(_emit_products, lanes, (filters, tiles, out), (n, channels, group))


@intrinsic(prefer_literal=True)
def inverse(
    _: Any, source: Any, tile: Any, bias: Any, target: Any, lanes: Any, n: Any, skip: Any, stride: Any, multiply: Any
) -> Any:
    """Invert a column (times `tile`'s, if asked), add `bias`, and store all but the first `skip` values."""
    return _codelet(_emit_inverse, lanes, (source, tile, bias, target), (n, skip, stride, multiply))


@intrinsic(prefer_literal=True)
def rectify(_: Any, rows: Any, height: Any, width: Any, sums: Any, lanes: Any, n: Any, skip: Any, stride: Any) -> Any:
    """Invert `height` rows; add max(x, 0) and max(−x, 0) of `width` pixels after `skip` to the float64 `sums`."""
    return _codelet(_emit_rectify, lanes, (rows, height, width, sums), (n, skip, stride))
