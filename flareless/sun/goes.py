"""GOES flares: their classes, the two flux scales, and when two rows are one flare."""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa

from flareless.arguments import checked_choice
from flareless.errors import BadInput
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import MINUTE, NEVER

OPERATIONAL, SCIENCE = SCALES = ("operational", "science")
C1, M1, X1 = 1e-6, 1e-5, 1e-4

# GOES 8 to 15 operational fluxes carry this factor. Science-quality lists and GOES 16 onward do not.
_OPERATIONAL_FACTOR = 0.7
_EXPONENTS = {"A": -8, "B": -7, "C": -6, "M": -5, "X": -4}


def class_flux(text: str) -> float:
    """Peak flux in W/m². It is built from the decimal digits, so that M1.0 is exactly 1e-5.

    >>> class_flux("M1"), class_flux("c2.16"), class_flux("X17")
    (1e-05, 2.16e-06, 0.0017)
    """
    found = re.fullmatch(r"([ABCMX]) ?(\d{1,3}(?:[.,]\d*)?)", text.upper(), re.ASCII)
    if not found or not (flux := float(f"{found[2].replace(',', '.')}e{_EXPONENTS[found[1]]}")):
        raise BadInput(f"{text!r} is not A, B, C, M or X followed by a number")
    return flux


def class_counts(flux: Array) -> dict[str, int]:
    """Of flares of C1.0 and above."""
    return dict(zip("CMX", np.bincount(np.searchsorted([M1, X1], flux, "right"), minlength=3).tolist(), strict=True))


def checked_scale(scale: str | None) -> str | None:
    return scale and checked_choice("the flux scale", scale, SCALES)


def distinct(listed: pa.Table) -> pa.Table:
    """One row per flare and scale, by peak: that with the highest region number, then the earliest start.

    Rows of one peak and class are one flare. So are rows that peak within a minute, unless some list holds both:
    lists round a class in different ways, and revise it.
    """
    peak, flux, scale, source = (columns.array(listed, name) for name in ("peak", "flux", "scale", "source"))
    numbers, start = columns.array(listed, "noaa_ar", 0), columns.array(listed, "start", NEVER)
    best_first = np.lexsort((source.astype(str), peak, flux, start, -numbers))
    lists: dict[tuple[int, float, str], set[str]] = {}
    rows = []
    keys = list(zip(peak.tolist(), flux.tolist(), scale, strict=True))
    for row in best_first.tolist():
        if keys[row] not in lists:
            rows.append(row)
        lists.setdefault(keys[row], set()).add(source[row])
    kept = []
    by_minute: dict[tuple[int, str], list[set[str]]] = defaultdict(list)
    for row, ((time, _, own_scale), names) in zip(rows, lists.items(), strict=True):
        near = (others for apart in (0, -1, 1) for others in by_minute[time // MINUTE + apart, own_scale])
        if (same := next((others for others in near if others.isdisjoint(names)), None)) is not None:
            same |= names
        else:
            kept.append(row)
            by_minute[time // MINUTE, own_scale].append(names)
    return listed.take(pa.array(kept, pa.int64())).sort_by([(name, "ascending") for name in ("peak", "flux", "scale")])


def scale_of(flares: pa.Table, start: int, end: int) -> str:
    """The scale that all flares of a period were listed on, and otherwise today's."""
    peak, science = columns.array(flares, "peak"), columns.array(flares, "scale") == SCIENCE
    within = (peak >= start) & (peak < end)
    chosen = within if within.any() else np.ones(len(peak), bool)
    return SCIENCE if science[chosen].any() else OPERATIONAL


def _twins(flares: pa.Table, foreign: Array) -> tuple[Array, Array]:
    """Which foreign rows repeat a native one, and the region numbers with those of the repeats carried over."""
    minute, numbers = columns.array(flares, "peak") // MINUTE, columns.array(flares, "noaa_ar", 0).copy()
    native, twin = np.flatnonzero(~foreign), np.full(len(minute), -1)
    for apart in (1, -1, 0):  # Two satellites can put the peak a minute apart.
        found = columns.find(minute[native], minute + apart)
        twin = np.where(foreign & (found >= 0), found, twin)
    np.maximum.at(numbers, native[twin[twin >= 0]], numbers[twin >= 0])
    return twin >= 0, pa.array(numbers, mask=numbers == 0)


def once(flares: pa.Table) -> pa.Table:
    """Distinct flares, each on the scale it was listed on. One listed on both keeps the science row."""
    repeats, numbers = _twins(flares, columns.array(flares, "scale") != SCIENCE)
    return columns.changed(flares, noaa_ar=numbers).filter(~repeats)


def on_scale(flares: pa.Table, scale: str) -> pa.Table:
    """Distinct flares of C1.0 and above on one scale, by peak. One listed on both scales counts once."""
    flux, foreign = columns.array(flares, "flux"), columns.array(flares, "scale") != scale
    factor = _OPERATIONAL_FACTOR if scale == OPERATIONAL else 1 / _OPERATIONAL_FACTOR
    flux = np.where(foreign, np.round(flux * factor, 13), flux)  # Rounded, so that C7.0 becomes exactly M1.0.
    repeats, numbers = _twins(flares, foreign)
    return columns.changed(flares, flux=flux, noaa_ar=numbers, scale=[scale] * len(flux)).filter(
        ~repeats & (flux >= C1)
    )
