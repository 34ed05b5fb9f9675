"""GOES flares: their classes, the two flux scales, and when two rows are one flare."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from flareless.arguments import checked_choice
from flareless.errors import BadInput
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import MINUTE, NEVER

OPERATIONAL, SCIENCE = SCALES = ("operational", "science")
B1, C1, M1, X1 = 1e-7, 1e-6, 1e-5, 1e-4

# GOES 8 to 15 operational fluxes carry this factor. Science-quality lists and GOES 16 onward do not.
_OPERATIONAL_FACTOR = 0.7
# Whose word counts most. NGDC's reports were typed from SWPC's, and have slips of their own.
_RANKS = {"SWPC": 0, "HEK": 1, "NGDC": 3}
_OTHER_RANK = 2
_NEAR = 10 * MINUTE
_SHOWN = ["start", "peak", "end", "goes_class", "flux", "noaa_ar", "scale", "source"]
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


def class_name(flux: float) -> str:
    """
    >>> class_name(1e-5), class_name(1e-6 / 0.7)
    ('M1.0', 'C1.4')
    """
    letter = "ABCMX"[int(np.searchsorted([B1, C1, M1, X1], flux, "right"))]
    return f"{letter}{flux / 10.0 ** _EXPONENTS[letter]:.1f}"


def converted(flux: Array, scale: str) -> Array:
    """Fluxes of the other scale on this one. They are rounded, so that C7.0 becomes exactly M1.0."""
    return np.round(flux * (_OPERATIONAL_FACTOR if scale == OPERATIONAL else 1 / _OPERATIONAL_FACTOR), 13)


@dataclass(frozen=True, slots=True)
class _Row:
    rank: int
    lacks_region: bool
    minus_region: int
    start: int
    flux: float
    peak: int
    origin: str
    scale: str
    satellite: int
    voter: str
    place: int

    def repeats(self, other: _Row) -> bool:
        """Within one list: the same peak and class, or one peak as two satellites saw it."""
        if self.peak == other.peak and (self.flux == other.flux or self.scale != other.scale):
            return True
        seen_twice = self.satellite != other.satellite and self.satellite > 0 and other.satellite > 0
        return seen_twice and abs(self.peak - other.peak) <= MINUTE

    def matches(self, other: _Row) -> bool:
        """Between lists, which round classes in different ways and revise peaks."""
        apart = abs(self.peak // MINUTE - other.peak // MINUTE)
        if apart <= 1 or apart * MINUTE > _NEAR:
            return apart <= 1
        return self.start == other.start != NEVER or (self.flux, self.minus_region) == (other.flux, other.minus_region)

    def worth(self) -> tuple[object, ...]:
        return self.rank, self.lacks_region, self.minus_region, self.start, self.flux, self.peak, self.origin


def identified(listed: pa.Table) -> pa.Table:
    """The rows by peak, each with the number of its `flare` and the `agreed` region. A flare's `best` row is marked.

    The agreed region is the one that most lists name. A tie goes to SWPC's, and then to the higher number.
    """
    listed = listed.take(np.argsort(columns.array(listed, "peak"), kind="stable"))
    peak, agreed = columns.array(listed, "peak"), columns.array(listed, "noaa_ar", 0).copy()
    flare, best = np.arange(len(listed)), np.ones(len(listed), bool)
    close = np.diff(peak) <= _NEAR
    crowded = np.flatnonzero(np.r_[close, False] | np.r_[False, close]) if len(listed) else flare
    rows = _rows(listed.take(crowded), crowded)
    for first, last in pairwise([0, *(np.flatnonzero(np.diff(peak[crowded]) > _NEAR) + 1).tolist(), len(rows)]):
        for same in _flares_among(rows[first:last]):
            region, scales = _voted(same), set()
            for row in same:
                flare[row.place], agreed[row.place], best[row.place] = same[0].place, region, row.scale not in scales
                scales.add(row.scale)
    cells = {"flare": pa.array(flare), "agreed": pa.array(agreed, mask=agreed == 0), "best": pa.array(best)}
    return pa.table(dict(zip(listed.column_names, listed.columns, strict=True)) | cells)


def _rows(listed: pa.Table, places: Array) -> list[_Row]:
    numbers, publishers = columns.array(listed, "noaa_ar", 0), columns.array(listed, "publisher", "").tolist()
    origins = columns.array(listed, "origin", "").tolist()
    cells = (
        [_RANKS.get(publisher, _OTHER_RANK) for publisher in publishers],
        (numbers == 0).tolist(),
        (-numbers).tolist(),
        columns.array(listed, "start", NEVER).tolist(),
        *(columns.array(listed, name).tolist() for name in ("flux", "peak")),
        origins,
        columns.array(listed, "scale").tolist(),
        columns.array(listed, "satellite", 0).tolist(),
        [publisher or origin for publisher, origin in zip(publishers, origins, strict=True)],
        places.tolist(),
    )
    return [_Row(*row) for row in zip(*cells, strict=True)]


def _flares_among(rows: list[_Row]) -> list[list[_Row]]:
    """Rows that peak close together, as flares, each with its best row first. Two that one list holds stay two."""
    rows = sorted(rows, key=_Row.worth)
    exact: dict[tuple[int, float], list[_Row]] = {}
    for row in rows:
        exact.setdefault((row.peak, row.flux), []).append(row)
    flares: list[list[_Row]] = []
    by_time: dict[int, list[list[_Row]]] = {}
    for same in exact.values():
        step = same[0].peak // _NEAR
        near = [flare for apart in (-1, 0, 1) for flare in by_time.get(step + apart, ()) if _one_flare(flare, same)]
        if near:
            min(near, key=lambda flare: abs(flare[0].peak - same[0].peak)).extend(same)
        else:
            flares.append(same)
            by_time.setdefault(step, []).append(same)
    return flares


def _one_flare(first: list[_Row], second: list[_Row]) -> bool:
    of_one_list = [(one, other) for one in first for other in second if one.origin == other.origin]
    if of_one_list:
        return all(one.repeats(other) for one, other in of_one_list)
    return first[0].matches(second[0])


def _voted(same: list[_Row]) -> int:
    named = [row for row in sorted(same, key=_Row.worth) if not row.lacks_region] if len(same) > 1 else same
    votes: dict[str, int] = {}
    for row in named:
        votes.setdefault(row.voter, -row.minus_region)
    return Counter(votes.values()).most_common(1)[0][0] if votes else 0


def distinct(listed: pa.Table) -> pa.Table:
    """One row per flare and scale, by peak, in the region that its lists agree on. `flare` joins the two scales."""
    rows = identified(listed)
    rows = rows.filter(rows["best"])
    rows = columns.changed(rows, noaa_ar=rows["agreed"]).select([*_SHOWN, "flare"])
    return rows.sort_by([(name, "ascending") for name in ("peak", "flux", "scale")])


def scale_of(flares: pa.Table, start: int, end: int) -> str:
    """The scale that all flares of a period were listed on, and otherwise today's."""
    peak, science = columns.array(flares, "peak"), columns.array(flares, "scale") == SCIENCE
    within = (peak >= start) & (peak < end)
    chosen = within if within.any() else np.ones(len(peak), bool)
    return SCIENCE if science[chosen].any() else OPERATIONAL


def once(flares: pa.Table, scale: str = SCIENCE) -> pa.Table:
    """Distinct flares, each as it was listed. One that is listed on both scales keeps the row of `scale`."""
    number, foreign = columns.array(flares, "flare"), columns.array(flares, "scale") != scale
    return flares.filter(~(foreign & np.isin(number, number[~foreign]))).drop_columns("flare")


def on_scale(flares: pa.Table, scale: str) -> pa.Table:
    """Distinct flares of C1.0 and above on one scale, by peak."""
    flares = once(flares, scale)
    flux = columns.array(flares, "flux")
    flux = np.where(columns.array(flares, "scale") == scale, flux, converted(flux, scale))
    return columns.changed(flares, flux=flux, scale=[scale] * len(flux)).filter(flux >= C1)
