"""How near the kernel runs to the core's arithmetic peak.

The kernel's vector instructions are counted in the generated code. The peak is measured with loops that do nothing
else: one of multiply-adds, and one with additions beside them, for cores that add in units of their own.
"""

import functools
from collections import Counter

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from benchmarks.kernel import BANKS, CLOCK, ROUNDS
from benchmarks.measure import best_times, header, row
from flareless import FilterBank, random_filters
from flareless.features import codelets
from flareless.features.fftgen import Vectors

STEPS = 1_000_000


def instructions(emit, lanes, pointers, integers, *sizes):
    """Multiplying and adding instructions that reach a store, for one turn of a codelet's loops."""
    kinds = {"p": ir.FloatType().as_pointer(), "i": cgutils.intp_t}
    arguments = [kinds["i" if at in integers else "p"] for at in range(pointers + len(integers))]
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), arguments), "counted")
    vectors = Vectors(ir.IRBuilder(function.append_basic_block()), lanes)
    emit(vectors, *function.args, *sizes)
    waiting = [one for block in function.blocks for one in block.instructions if one.opname == "store"]
    live = {}
    while waiting:
        one = waiting.pop()
        if isinstance(one, ir.Instruction) and id(one) not in live:
            live[id(one)] = one
            waiting += one.operands
    units = {"call": "multiply", "fmul": "multiply", "fadd": "add", "fsub": "add", "fcmp": "add"}  # fcmp: a maximum.
    wide = (one for one in live.values() if any(part.type == vectors.type for part in one.operands))
    return Counter(units[one.opname] for one in wide if one.opname in units)


def kernel_instructions(bank, image):
    tiling, tiles = bank._tiling, bank._tiled(image).tiles
    lanes, half, skip, direct = tiling.lanes, tiling.width // 2, tiling.size - 1, tiling.channels == 1
    parts = [
        (instructions(codelets._emit_inverse, lanes, 4, (), tiling.height, skip, 1, direct), len(tiles) * half),
        (instructions(codelets._emit_rectify, lanes, 2, (1, 2), half, skip, 1), tiles[:, 3].sum()),
        (
            instructions(codelets._emit_products, lanes, 3, (), 1, 1, 1),
            (not direct) * len(tiles) * half * tiling.height * tiling.channels,
        ),
    ]
    blocks = len(bank.filters) // lanes
    return {unit: blocks * sum(counts[unit] * turns for counts, turns in parts) for unit in ("multiply", "add")}


def busy_loop(lanes, multiplies, adds):
    """Independent chains, enough of them to hide each instruction's latency."""

    def emit(vectors, values):
        builder, term = vectors.builder, vectors.load(values, 0)
        chains = [cgutils.alloca_once_value(builder, vectors.constant(at + 1)) for at in range(multiplies + adds)]
        with cgutils.for_range(builder, cgutils.intp_t(STEPS)):
            for at, chain in enumerate(chains):
                value = builder.load(chain)
                step = vectors.multiply_add(value, term, term) if at < multiplies else builder.fadd(value, term)
                builder.store(step, chain)
        for at, chain in enumerate(chains):
            vectors.store(builder.load(chain), values, (at + 1) * lanes)

    @intrinsic(prefer_literal=True)
    def loop(_, values, width):
        return codelets._codelet(emit, width, (values,), ())

    compiled = numba.njit("void(f4[::1])")(lambda values: loop(values, lanes))
    return functools.partial(compiled, np.full(32 * lanes, 0.5, np.float32))


def main():
    header(
        "1024 filters", "Time", "Vector instructions", "GFLOP/s", "Peak multiply-adds", "Least time", "Share of peak"
    )
    for name, (channels, size, bias) in BANKS.items():
        bank = FilterBank(random_filters(1024, channels, size), bias)
        image = np.random.default_rng(0).normal(0, 300, (channels, 256, 256)).astype(np.float32)
        lanes, counts = bank._tiling.lanes, kernel_instructions(bank, image)
        mixed = (12, 12) if lanes == 16 else (8, 6)  # As many as the registers hold.
        loops = {"multiply": busy_loop(lanes, 12, 0), "both": busy_loop(lanes, *mixed)}
        best = best_times(ROUNDS, CLOCK, kernel=functools.partial(bank.features, image), **loops)
        multiplies, any_kind = 12 * STEPS / best["multiply"], sum(mixed) * STEPS / best["both"]
        least = max(counts["multiply"] / multiplies, sum(counts.values()) / max(multiplies, any_kind))
        row(
            name,
            f"{1000 * best['kernel']:.1f} ms",
            f"{sum(counts.values()) / 1e6:.0f} M",
            f"{lanes * (2 * counts['multiply'] + counts['add']) / best['kernel'] / 1e9:.0f}",
            f"{2 * lanes * multiplies / 1e9:.0f} GFLOP/s",
            f"{1000 * least:.1f} ms",
            f"{least / best['kernel']:.0%}",
        )
