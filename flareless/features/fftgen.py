"""Generate straight-line FFTs as LLVM instructions on vectors of float32.

Every lane of a vector runs its own transform, so there are no shuffles and any vector width works.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils

_FLOAT = ir.FloatType()
_NEGLIGIBLE = 1e-12
_FITS_THE_REGISTERS = 8


class Vectors:
    """Emits loads, stores and arithmetic for one vector width."""

    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder = builder
        self.lanes = lanes
        self.type = ir.VectorType(_FLOAT, lanes)

    def constant(self, value: float) -> Any:
        return ir.Constant(self.type, [float(value)] * self.lanes)

    def _at(self, pointer: Any, offset: int) -> Any:
        return self.builder.gep(pointer, [cgutils.intp_t(offset)], inbounds=True)

    def load(self, pointer: Any, offset: int) -> Any:
        address = self.builder.bitcast(self._at(pointer, offset), self.type.as_pointer())
        return self.builder.load(address, align=4)

    def store(self, value: Any, pointer: Any, offset: int) -> None:
        address = self.builder.bitcast(self._at(pointer, offset), self.type.as_pointer())
        self.builder.store(value, address, align=4)

    def add_to_doubles(self, value: Any, pointer: Any, offset: int) -> None:
        doubles = ir.VectorType(ir.DoubleType(), self.lanes)
        address = self.builder.bitcast(self._at(pointer, offset), doubles.as_pointer())
        total = self.builder.fadd(self.builder.load(address, align=8), self.builder.fpext(value, doubles))
        self.builder.store(total, address, align=8)

    def broadcast(self, pointer: Any, offset: int) -> Any:
        """One number from memory, in every lane."""
        scalar = self.builder.load(self._at(pointer, offset))
        index = ir.IntType(32)
        first = self.builder.insert_element(ir.Constant(self.type, ir.Undefined), scalar, index(0))
        return self.builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(index, self.lanes), None))

    def prefetch(self, pointer: Any, offset: int) -> None:
        """Start fetching a cache line. The address need not be valid."""
        word = ir.IntType(32)
        address = self.builder.bitcast(self.builder.gep(pointer, [cgutils.intp_t(offset)]), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(self.builder.module, signature, "llvm.prefetch.p0")
        self.builder.call(function, [address, word(0), word(3), word(1)])

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        signature = ir.FunctionType(self.type, [self.type] * 3)
        name = f"llvm.fmuladd.v{self.lanes}f32"
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), [a, b, c])

    def clip(self, value: Any, keep: str) -> Any:
        """`value` where it is above (">") or below ("<") zero, and zero elsewhere."""
        zero = self.constant(0)
        return self.builder.select(self.builder.fcmp_ordered(keep, value, zero), value, zero)


@dataclass(frozen=True)
class Real:
    """A vector times a constant that has not been applied yet.

    Putting the constant off until the next sum folds each twiddle factor into a fused multiply-add,
    so a transform costs only its additions.
    """

    vectors: Vectors
    value: Any
    scale: float = 1.0

    def __mul__(self, factor: float) -> Real:
        return Real(self.vectors, self.value, self.scale * factor)

    def __add__(self, other: Real) -> Real:
        if abs(other.scale) < _NEGLIGIBLE:
            return self
        if abs(self.scale) < abs(other.scale) - _NEGLIGIBLE:
            return other + self
        vectors, ratio = self.vectors, other.scale / self.scale
        if math.isclose(abs(ratio), 1):
            combine = vectors.builder.fadd if ratio > 0 else vectors.builder.fsub
            return Real(vectors, combine(self.value, other.value), self.scale)
        return Real(vectors, vectors.multiply_add(other.value, vectors.constant(ratio), self.value), self.scale)

    def applied(self) -> Any:
        if math.isclose(self.scale, 1):
            return self.value
        return self.vectors.builder.fmul(self.value, self.vectors.constant(self.scale))


@dataclass(frozen=True)
class Complex:
    real: Real
    imag: Real

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return self + other * -1

    def __mul__(self, factor: complex) -> Complex:
        return Complex(
            self.real * factor.real + self.imag * -factor.imag,
            self.imag * factor.real + self.real * factor.imag,
        )


Outputs = Iterator[tuple[int, Complex]]


def fft(load: Callable[[int], Complex], indices: Sequence[int], sign: int) -> Outputs:
    """Split-radix transform of `load(i) for i in indices`, a power of two long, as (index, value) pairs.

    Transforms that fit the registers are done at once. The steps above them wait until an output is asked for, so
    that each value goes to memory only once. LLVM drops the work behind outputs that are not used.
    """
    n = len(indices)
    if n == 1:
        return iter([(0, load(indices[0]))])
    if n == 2:
        a, b = load(indices[0]), load(indices[1])
        return iter([(0, a + b), (1, a - b)])
    even, first, third = (fft(load, part, sign) for part in (indices[::2], indices[1::4], indices[3::4]))
    outputs = _joined(even, first, third, n, sign)
    return iter(list(outputs)) if n <= _FITS_THE_REGISTERS else outputs


def _joined(even: Outputs, first: Outputs, third: Outputs, n: int, sign: int) -> Outputs:
    """The transform of n points from those of its even points, and of its points 1 and 3 modulo 4."""
    evens: dict[int, Complex] = {}
    for (k, of_first), (_, of_third) in zip(first, third, strict=True):
        while k not in evens or k + n // 4 not in evens:
            evens.update([next(even)])
        twiddle = cmath.exp(sign * 2j * math.pi * k / n)
        a, b = of_first * twiddle, of_third * twiddle**3
        for index, odd in ((k, a + b), (k + n // 4, (a - b) * (sign * 1j))):
            yield index, evens[index] + odd
            yield index + n // 2, evens[index] - odd


def twist(n: int, length: int) -> complex:
    """The weight that turns a real convolution of 2·length points into a complex one of `length`."""
    return cmath.exp(0.5j * math.pi * n / length)
