"""A bank's section of a recipe file: its filters, and whether they fit in a worker."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from pydantic import Field

from flareless.errors import FlarelessError
from flareless.features import bank, convolution, filters
from flareless.featurizing.families.banks import Bank
from flareless.featurizing.families.base import Family, Given
from flareless.featurizing.families.sections import Section
from flareless.store.columns import Array

MAX_SPECTRA_BYTES = 512 << 20

# The recipes of a sweep share most of their filters.
_GENERATORS = {
    "random": functools.lru_cache(16)(filters.random_filters),
    "gabor": functools.lru_cache(16)(filters.gabor_filters),
}


class _Bank(Section):
    filters: str = "random"
    size: int = Field(6, ge=1, le=bank.MAX_FILTER_SIZE)
    count: int = Field(1024, ge=1, le=bank.MAX_FEATURES // 2)
    bias: float = Field(50, gt=-bank.MAX_PIXEL, lt=bank.MAX_PIXEL)
    pool: int = Field(1, ge=1)
    sd: float = Field(0.1, gt=0, le=1e6)
    seed: int = Field(0, ge=0, lt=1 << 32)


def read(family: str, channels: int, given: Given) -> tuple[Array, dict[str, Any]]:
    """The filters, and the other settings of the bank."""
    settings = _Bank.checked(given.section, f"{family}.")
    weights = _filters(family, channels, settings, given)
    if weights.shape[2] + settings.pool - 1 > given.canvas["size"]:
        raise ValueError(f"{family}: the filters and the pooling grid do not fit a canvas of {given.canvas['size']}")
    return weights, {"bias": float(settings.bias) + 0.0, "pool": settings.pool}  # Adding zero turns −0.0 into 0.0.


def _filters(family: str, channels: int, settings: _Bank, given: Given) -> Array:
    if settings.filters in _GENERATORS:
        _check_cost(family, settings.count, channels, settings.size, settings.pool)
        return _GENERATORS[settings.filters](settings.count, channels, settings.size, settings.sd, settings.seed)
    if not settings.filters.endswith(".npy"):
        raise ValueError(f'{family}.filters is {settings.filters!r}; give "random", "gabor" or a .npy file')
    try:
        own = np.load(given.folder / settings.filters, mmap_mode="r")
    except (ValueError, EOFError):
        raise ValueError(f"{settings.filters} is not a NumPy array of numbers") from None
    own = own[:, None] if own.ndim == 3 else own
    if own.dtype.kind not in "fiu" or own.ndim != 4 or own.shape[1:] != (channels, own.shape[3], own.shape[3]):
        raise ValueError(f"{settings.filters} is {own.dtype} {own.shape}; {family} needs numbers (F, {channels}, k, k)")
    for key, actual in (("count", len(own)), ("size", own.shape[2]), ("sd", None), ("seed", None)):
        if key in given.stated and getattr(settings, key) != actual:
            raise ValueError(f"{family}.{key} does not describe {settings.filters}; leave it out")
    _check_cost(family, len(own), channels, own.shape[2], settings.pool)
    if not (own.size and own.shape[2] <= bank.MAX_FILTER_SIZE and (np.abs(own) < 1e30).all()):
        raise ValueError(f"{settings.filters} must hold finite filters of 1 to {bank.MAX_FILTER_SIZE} pixels a side")
    return np.array(own, np.float32)


def _check_cost(family: str, count: int, channels: int, size: int, pool: int) -> None:
    if 2 * count * pool**2 > bank.MAX_FEATURES:
        raise ValueError(f"{family} would have {2 * count * pool**2:,} features; the limit is {bank.MAX_FEATURES:,}")
    need = _spectra_bytes(count, channels, size)
    if need > MAX_SPECTRA_BYTES:
        raise ValueError(
            f"{family}'s filters need {need >> 20} MB in each worker; the limit is {MAX_SPECTRA_BYTES >> 20}"
        )


def _spectra_bytes(count: int, channels: int, size: int) -> int:
    return 4 * math.prod(convolution.Tiling.choose(channels, size).spectra_shape(count, 16))


def check_memory(families: Iterable[Family]) -> None:
    """A worker holds the spectra of all the distinct filters of a run."""
    distinct = {bank.digest(one.filters): one.filters.shape for one in families if isinstance(one, Bank)}
    need = sum(_spectra_bytes(*shape[:3]) for shape in distinct.values())
    if need > 2 * MAX_SPECTRA_BYTES:
        raise FlarelessError(
            f"these recipes' filters need {need >> 20} MB in each worker, and the limit is "
            f"{2 * MAX_SPECTRA_BYTES >> 20}; featurize them in several runs"
        )
