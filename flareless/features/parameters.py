"""The 25 SHARP parameters from pixels, as JSOC defines them, and four more on a true potential field.

Bx = Bp, By = −Bt and Bz = Br, in gauss. Derivatives are central differences per pixel, and
j = ∂By/∂x − ∂Bx/∂y. Sums run over the mask and skip NaN. docs/features.md lists each definition.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flareless.errors import BadInput
from flareless.features import potential
from flareless.features.canvas import Box, bounding_box, region_mask
from flareless.features.maps import pixels_of
from flareless.features.masked import Masked, mean, total
from flareless.parameter_names import COMPUTED

Array = NDArray[Any]

SCALE_KEYWORDS = ("cdelt1", "rsun_ref", "rsun_obs", "dsun_obs")

_MU0 = 4e-7 * math.pi
_STRONG_PIXEL = 34
_LORENTZ_CONFIDENCE = 61  # The mask of the cgem.Lorentz series.
_R_THRESHOLD, _R_BINNING, _R_FWHM, _R_RADIUS = 150, 4, 10, 20
_POTENTIAL_MARGIN = 32


@dataclass(frozen=True)
class PixelScale:
    """A CEA pixel's side, in degrees on the Sun, in arcseconds at disk centre, and in metres."""

    degrees: float
    arcseconds: float
    metres: float

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> PixelScale:
        given = {name.lower(): value for name, value in keywords.items()}
        values = {name: np.array(given.get(name), float).ravel() for name in SCALE_KEYWORDS}  # drms gives columns.
        lacking = [name.upper() for name, value in values.items() if len(value) != 1 or not value[0] > 0]
        if lacking:
            raise BadInput(f"the record's keywords lack {', '.join(lacking)}, as a number above 0")
        degrees, radius, apparent_radius, distance = (float(value[0]) for value in values.values())
        arcseconds = math.degrees(math.atan(radius * math.radians(degrees) / distance)) * 3600
        return cls(degrees, arcseconds, arcseconds * radius / apparent_radius)

    @property
    def area(self) -> float:
        """In cm²."""
        return (100 * self.metres) ** 2


def sharp_parameters(
    br: Any = None,
    bp: Any = None,
    bt: Any = None,
    bitmap: Any = None,
    conf_disambig: Any = None,
    magnetogram: Any = None,
    *,
    keywords: Mapping[str, Any] | None = None,
    mask: Any = None,
) -> dict[str, float]:
    """All 29 values by lower-case name; NaN where a needed segment is missing or a mean is of nothing.

    Segments are arrays or sunpy maps. `keywords` holds CDELT1, RSUN_REF, RSUN_OBS and DSUN_OBS, and
    defaults to a map's header. `mask` replaces the masks made from `bitmap` and `conf_disambig`;
    the field's parameters need one or the other.
    """
    given = (br, bp, bt, bitmap, conf_disambig, magnetogram)
    if keywords is None:
        keywords = next((segment.meta for segment in given if hasattr(segment, "meta")), {})
    planes = [None if segment is None else np.asarray(pixels_of(segment), np.float32) for segment in given]
    mask = None if mask is None else pixels_of(mask)
    shapes = {np.shape(plane) for plane in (*planes, mask) if plane is not None}
    if len(shapes) > 1 or any(len(shape) != 2 for shape in shapes):
        raise BadInput(f"segments must be images of one shape, and these are {sorted(shapes)}")
    br, bp, bt, bitmap, conf_disambig, magnetogram = planes
    force_mask = mask
    if mask is None and conf_disambig is not None:
        mask = None if bitmap is None else region_mask(bitmap, conf_disambig)
        force_mask = conf_disambig > _LORENTZ_CONFIDENCE
    values = dict.fromkeys(COMPUTED, math.nan)
    if magnetogram is not None:
        values["r_value"] = r_value(magnetogram)
    if bitmap is not None:
        solid_angle = math.radians(PixelScale.of(keywords).degrees) ** 2
        values["area_acr"] = np.count_nonzero(bitmap == _STRONG_PIXEL) * solid_angle / (2 * math.pi) * 1e6
    with np.errstate(invalid="ignore", divide="ignore"):
        if mask is not None and any(plane is not None for plane in (br, bp, bt)):
            values |= _field_parameters(bp, bt, br, np.asarray(mask, bool), PixelScale.of(keywords))
        if force_mask is not None and br is not None and bp is not None and bt is not None:
            inside = np.flatnonzero(force_mask)
            values |= _lorentz(bp.take(inside), -bt.take(inside), br.take(inside), PixelScale.of(keywords))
    return {name: float(value) for name, value in values.items()}


def r_value(magnetogram: Any) -> float:
    """Schrijver's R: log10 of the line-of-sight flux near strong-field polarity inversion lines."""
    pixels = pixels_of(magnetogram)
    if pixels.ndim != 2:
        raise BadInput(f"a magnetogram is an image, and this has shape {pixels.shape}")
    height, width = (side // _R_BINNING for side in pixels.shape)
    field = np.nan_to_num(pixels[::_R_BINNING, ::_R_BINNING][:height, :width])
    rows, columns = np.nonzero(_grown(field > _R_THRESHOLD) & _grown(field < -_R_THRESHOLD))
    # Smoothing the line and summing against |B| is smoothing |B| and summing along the line.
    flux = ((_gaussian_rows(rows, height) @ np.abs(np.trunc(field))) * _gaussian_rows(columns, width)).sum()
    return math.log10(flux) if flux >= 1 else 0.0


def _grown(marked: Array) -> Array:
    padded = np.pad(marked, 1)
    tall = padded[:-2] | padded[1:-1] | padded[2:]
    return tall[:, :-2] | tall[:, 1:-1] | tall[:, 2:]


def _gaussian_rows(centres: Array, length: int) -> Array:
    """For each centre, a unit Gaussian along an axis of `length` pixels."""
    weights = 0.5 ** ((2 * np.arange(-_R_RADIUS, _R_RADIUS + 1) / _R_FWHM) ** 2)
    line = np.pad(weights / weights.sum(), length)
    return np.lib.stride_tricks.sliding_window_view(line, length)[length + _R_RADIUS - centres]


def _around(mask: Array, margin: int) -> Box:
    rows, columns = bounding_box(mask) or (slice(0, 1), slice(0, 1))
    rows, columns = (slice(max(span.start - margin, 0), span.stop + margin) for span in (rows, columns))
    return rows, columns


def _field_parameters(
    bp: Array | None, bt: Array | None, br: Array | None, mask: Array, scale: PixelScale
) -> dict[str, float]:
    box = _around(mask, _POTENTIAL_MARGIN)
    mask = np.ascontiguousarray(mask[box])
    masked, values = Masked(mask), dict[str, float]()
    if br is not None:
        bz = np.ascontiguousarray(br[box])
        values |= {"usflux": scale.area * total(np.abs(masked.values(bz))), "meangbz": masked.mean_gradient(bz)}
    if bp is None or bt is None:
        return values
    bx, by = np.ascontiguousarray(bp[box]), np.negative(bt[box], order="C")
    horizontal = bx**2 + by**2
    current = masked.slopes(by)[0] - masked.slopes(bx)[1]
    values["meangbh"] = masked.mean_gradient(np.sqrt(horizontal))
    values["meanjzd"] = mean(current) * 1e-4 / (_MU0 * scale.metres) * 1000
    values["totusjz"] = total(np.abs(current)) * 1e-4 * scale.metres / _MU0
    if br is None:
        return values
    x, y, z = map(masked.values, (bx, by, bz))
    values["meangbt"] = masked.mean_gradient(np.sqrt(horizontal + bz**2))
    strength = np.sqrt(x**2 + y**2)
    inclined = (strength > 100) & (np.abs(z) > 0)
    values["meangam"] = math.degrees(total(np.arctan(strength / np.abs(z)) * inclined) / np.count_nonzero(inclined))
    values |= _twist(current, z, scale)
    jsoc_x, jsoc_y = -masked.slopes(potential.jsoc_scalar_potential(bz, mask))
    values |= _departure(x, y, z, jsoc_x, jsoc_y, scale)
    px, py = map(masked.values, potential.true_potential_field(bz))
    return values | {f"true_{name}": value for name, value in _departure(x, y, z, px, py, scale).items()}


def _twist(current: Array, z: Array, scale: PixelScale) -> dict[str, float]:
    helicity = current * z
    counted = np.abs(helicity) > 0
    net = total(helicity) / scale.metres
    net_currents = abs(total(current * (z > 0))) + abs(total(current * (z <= 0)))
    return {
        "meanalp": 1e6 * net / total(z**2 * counted),
        "meanjzh": net / np.float64(np.count_nonzero(counted)),
        "totusjh": total(np.abs(helicity)) / scale.metres,
        "absnjzh": abs(net),
        # JSOC's extra 1/arcseconds² is kept, so that this is its SAVNCPP and not a current in amperes.
        "savncpp": net_currents * 1e-4 * scale.metres / (_MU0 * scale.arcseconds**2),
    }


def _lorentz(x: Array, y: Array, z: Array, scale: PixelScale) -> dict[str, float]:
    squared = x**2 + y**2 + z**2
    whole = 0 * squared  # NaN wherever any component is.
    xz, yz, excess, energy = total(x * z + whole), total(y * z + whole), total(squared - 2 * z**2), total(squared)
    force = scale.area / (4 * math.pi) / 1e20
    return {
        **{"totfx": -force * xz, "totfy": -force * yz, "totfz": force * excess / 2, "totbsq": energy},
        **{"epsx": xz / energy, "epsy": yz / energy, "epsz": excess / energy},
    }


def _departure(x: Array, y: Array, z: Array, px: Array, py: Array, scale: PixelScale) -> dict[str, float]:
    """Free energy and shear angle against the potential field (px, py, z)."""
    dx, dy = x - px, y - py
    excess = dx**2 + dy**2
    # |a × b| and a · b give small angles accurately, where the arccosine does not.
    sine, cosine = np.sqrt(excess * z**2 + (x * py - y * px) ** 2), x * px + y * py + z**2
    shear = np.arctan2(sine, cosine)[sine + np.abs(cosine) > 0]
    return {
        "meanpot": mean(excess) / (8 * math.pi),
        "totpot": total(excess) / (8 * math.pi) * scale.area,
        "meanshr": math.degrees(mean(shear)),
        "shrgt45": 100 * np.count_nonzero(shear > math.pi / 4) / np.float64(len(shear)),
    }
