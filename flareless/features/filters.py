"""Seeded filter banks. They use NumPy's legacy generator, whose stream is frozen across versions."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from flareless.arguments import typed
from flareless.errors import UsageError

MAX_WEIGHTS = 1 << 28


def _check(count: int, channels: int, size: int, sd: float, seed: int) -> None:
    if min(count, channels, size) < 1 or not sd > 0 or not 0 <= seed < 2**32:
        raise UsageError("count, channels, size and sd must be above 0, and the seed from 0 to 2³² − 1")
    weights = count * channels * size**2
    if weights > MAX_WEIGHTS:
        raise UsageError(f"that is {weights:,} weights; the limit is {MAX_WEIGHTS:,}")


@typed
def random_filters(count: int, channels: int, size: int, sd: float = 0.1, seed: int = 0) -> NDArray[np.float32]:
    """Independent normal weights, shaped (count, channels, size, size)."""
    _check(count, channels, size, sd, seed)
    return np.random.RandomState(seed).normal(0, sd, (count, channels, size, size)).astype(np.float32)


def gabor(size: int, period: float, angle: float, phase: float, sigma: float, gamma: float) -> NDArray[np.float64]:
    """exp(−(x′² + γ²y′²)/2σ²)·sin(2πx′/λ + ψ), with x′ and y′ turned by `angle` about the filter's centre."""
    y, x = np.indices((size, size)) - (size - 1) / 2
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    return np.exp(-(along**2 + (gamma * across) ** 2) / (2 * sigma**2)) * np.sin(2 * np.pi * along / period + phase)


@typed
def gabor_filters(count: int, channels: int, size: int, sd: float = 0.1, seed: int = 0) -> NDArray[np.float32]:
    """One random Gabor pattern per filter, with a normal weight per channel.

    Each is scaled to a root mean square of `sd`, so that a bias means what it does for random filters.
    """
    _check(count, channels, size, sd, seed)
    random = np.random.RandomState(seed)
    filters = np.empty((count, channels, size, size))
    for weights in filters:
        period = 2.5 * max(0.8 * size, 1) ** random.uniform()
        angle, phase, sigma, gamma = random.uniform([0, 0, size / 8, 0.5], [np.pi, 2 * np.pi, size / 3, 1])
        weights[:] = np.multiply.outer(random.normal(size=channels), gabor(size, period, angle, phase, sigma, gamma))
        weights *= sd / np.sqrt(np.mean(weights**2))
    return filters.astype(np.float32)
