"""Whether numbers can be SHARP keywords as JSOC gives them: in its units, and not rescaled."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flareless.store import columns
from flareless.store.columns import Array


@dataclass(frozen=True)
class Range:
    """A value is zero or has a magnitude from `least` to `greatest`. Only a `signed` one may be negative.

    In most records the magnitude is at least `usual`, and is near `per_flux` times USFLUX.
    """

    unit: str
    least: float
    greatest: float
    signed: bool = False
    usual: float = 0
    per_flux: float | None = None

    def __str__(self) -> str:
        return f"{-self.greatest if self.signed else self.least:g} to {self.greatest:g} {self.unit}".strip()


# Bounds that are not set by definition lie well beyond the extremes of 738,000 records of 2010 to 2019 and 2026.
RANGES = {
    "usflux": Range("Mx", 1e14, 2e24, usual=1e17),
    "meangam": Range("degrees", 0, 90, usual=2),
    **dict.fromkeys(("meangbt", "meangbz", "meangbh"), Range("G/Mm", 0, 3000, usual=6)),
    "meanjzd": Range("mA/m²", 0, 300, signed=True, usual=1e-3),
    "totusjz": Range("A", 1e5, 3e15, usual=1e8, per_flux=1.3e-9),
    "meanalp": Range("1/Mm", 0, 100, signed=True, usual=1e-5),
    "meanjzh": Range("G²/m", 0, 3, signed=True, usual=1e-6),
    "totusjh": Range("G²/m", 0, 1.5e5, per_flux=6e-20),
    "absnjzh": Range("G²/m", 0, 5e4, per_flux=5e-21),
    "savncpp": Range("A", 1e3, 1.5e15, usual=1e7, per_flux=3e-10),
    "meanpot": Range("erg/cm³", 0, 1e6, usual=20),
    "totpot": Range("erg/cm", 1e12, 6e25, usual=1e16, per_flux=8),
    "meanshr": Range("degrees", 0, 180, usual=3.2),
    "shrgt45": Range("%", 0, 100),
    "r_value": Range("(a logarithm)", 0, 7),
    "area_acr": Range("millionths of a hemisphere", 0, 7e4),
    **dict.fromkeys(("totfx", "totfy", "totfz"), Range("× 1e20 dyne", 0, 3e5, signed=True, usual=1e-2)),
    "totbsq": Range("G²", 1e3, 3e12, usual=1e5),
    **dict.fromkeys(("epsx", "epsy", "epsz"), Range("", 0, 1, signed=True)),
    "lat_fwt": Range("degrees", 0, 90, signed=True),
    "lon_fwt": Range("degrees", 0, 180, signed=True),
}

_FLUX_RATIO_SPREAD = 50
_ENOUGH_VALUES = 10
_ROWS_SAMPLED = 15
_PIXEL_AREA = 1.328e15  # cm²
_FORCE_UNIT = 1e20  # dyne
# Each force is its EPS × TOTBSQ × a pixel's area over this.
_FORCE_DIVISORS = {"totfx": -4 * math.pi, "totfy": -4 * math.pi, "totfz": 8 * math.pi}
_OTHER_UNITS: dict[str, dict[str, float]] = {
    "Mx": {"wb": 1e8, "weber": 1e8},
    "degrees": dict.fromkeys(("rad", "radian", "radians"), 180 / math.pi),
    "A": {"ka": 1e3, "ga": 1e9, "ta": 1e12},
    "mA/m²": {"a/m2": 1e3},
    "1/Mm": {"1/m": 1e6, "m-1": 1e6},
    "erg/cm³": {"j/m3": 10},
    "%": {"fraction": 100},
    "millionths of a hemisphere": {"mm2": 1 / 3.044},
    "× 1e20 dyne": {**dict.fromkeys(("dyn", "dyne", "dynes"), 1 / _FORCE_UNIT), "n": 1e5 / _FORCE_UNIT},
}
_POWER_AND_UNIT = re.compile(r"[x×*]?(?:(?:10\^|10\*\*|1e|10e)\{?([-+]?\d\d?)\}?)?[x×*]?(.*)")


def impossible(name: str, values: Array) -> Array:
    """Which values of a keyword no record of JSOC's can have. A missing value is possible."""
    bounds, size = RANGES[name], np.abs(values)
    outside = (size > bounds.greatest) | ((size < bounds.least) & (size > 0))
    return outside if bounds.signed else outside | (values < 0)


def impossible_rows(records: pa.Table) -> Array:
    """Which records have an impossible value of any keyword."""
    found = np.zeros(len(records), bool)
    for name in RANGES.keys() & set(records.column_names):
        if records[name].null_count < len(records):
            found |= impossible(name, columns.array(records, name))
    return found


def unusual(name: str, table: Mapping[str, Array]) -> Array:
    """Which values of a keyword few records have. Most of a column is so only in other units."""
    bounds, size = RANGES[name], np.abs(table[name])
    found = size < bounds.usual
    if bounds.per_flux and "usflux" in table:
        flux = np.where(impossible("usflux", table["usflux"]) | (table["usflux"] == 0), np.nan, table["usflux"])
        expected = bounds.per_flux * flux
        found |= (size > expected * _FLUX_RATIO_SPREAD) | (size < expected / _FLUX_RATIO_SPREAD)
    if name == "shrgt45" and "meanshr" in table:
        found |= (size <= 1) & (table["meanshr"] > 25)  # A fraction, not a percentage.
    return found & (size > 0)


def foreign_columns(table: Mapping[str, Array]) -> dict[str, str]:
    """The keywords whose whole column is not JSOC's, each with the cause."""
    causes = {}
    for name in table:
        cause = _cause(name, table)
        if cause:
            causes[name] = cause
    return causes


def _cause(name: str, table: Mapping[str, Array]) -> str | None:
    bounds, values = RANGES[name], table[name][np.isfinite(table[name])]
    given = values[values != 0]
    if not len(given):
        return None
    if len(values) >= _ENOUGH_VALUES:
        if values.min() == 0 and values.max() == 1 and len(np.unique(values)) > 2:
            return "its values run from exactly 0 to 1, so they have been rescaled"
        if abs(values.mean()) < 1e-3 and min(abs(values.std() - 1), abs(values.std(ddof=1) - 1)) < 1e-3:
            return "its values have a mean of 0 and a spread of 1, so they have been standardised"
    negative = given[given < 0]
    if not bounds.signed and len(negative) > len(given) / 5 and len(np.unique(negative)) > 2:
        return "many of its values are negative and JSOC's never are, so they may have been standardised"
    strange = impossible(name, table[name])
    if len(given) >= _ENOUGH_VALUES:
        strange |= unusual(name, table)
    if strange.sum() > len(given) / 2:
        typical = np.median(table[name][strange])
        return f"values such as {typical:.4g} are not of the size that JSOC gives, in {bounds.unit or 'its units'}"
    return None


def beyond_doubt(table: Mapping[str, Array], bounds: Array) -> bool:
    """Whether none of many tables, which start at the rows `bounds`, needs judging on its own."""
    starts, sizes = bounds[:-1][np.diff(bounds) > 0], np.diff(bounds)[np.diff(bounds) > 0]
    picked = starts[:, None] + (sizes[:, None] * np.linspace(0, 1, _ROWS_SAMPLED, endpoint=False)).astype(int)
    samples = {name: values[picked] for name, values in table.items() if name in RANGES}
    for name in samples:
        values = table[name]
        if impossible(name, values).any() or (unusual(name, samples).mean(axis=1) > 1 / 3).any():
            return False
        if (np.fmax.reduceat(values, starts) == 1).any():
            return False
        if RANGES[name].signed:
            given = np.where(np.isnan(values), 0, values)
            total, squares = np.add.reduceat(given, starts), np.add.reduceat(given**2, starts)
            if ((np.abs(total) < 1e-3 * sizes) & (squares > sizes / 4)).any():
                return False
    return True


def stated_factor(name: str, unit: str) -> float:
    """What takes a keyword to JSOC's units from the unit that its heading states.

    >>> stated_factor("usflux", "10^22 Mx"), stated_factor("usflux", "Wb"), stated_factor("totfz", "1e20 dyne")
    (1e+22, 100000000.0, 1.0)
    """
    found = _POWER_AND_UNIT.fullmatch(re.sub(r"[\s$]", "", unit).lower())
    assert found
    word = found[2].replace("^", "").replace("²", "2").replace("³", "3")
    if name in _FORCE_DIVISORS and found[1] and not word:
        word = "dyne"
    return float(f"{10.0 ** int(found[1] or 0) * _OTHER_UNITS.get(RANGES[name].unit, {}).get(word, 1):.12g}")


def force_factor(name: str, table: Mapping[str, Array]) -> float:
    """What takes a force to JSOC's units, as its EPS and TOTBSQ show. SWAN-SF's are in dyne, without 4π or 8π."""
    if name not in _FORCE_DIVISORS or not {f"eps{name[-1]}", "totbsq"} <= table.keys():
        return 1
    divisor = _FORCE_DIVISORS[name]
    with np.errstate(all="ignore"):
        ratios = table[f"eps{name[-1]}"] * table["totbsq"] * _PIXEL_AREA / divisor / _FORCE_UNIT / table[name]
    ratios = ratios[np.isfinite(ratios)]
    for factor in (1 / _FORCE_UNIT, 1 / _FORCE_UNIT / abs(divisor), -1 / _FORCE_UNIT / abs(divisor)):
        if len(ratios) and math.isclose(np.median(ratios), factor, rel_tol=0.05):
            return factor
    return 1
