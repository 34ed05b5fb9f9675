"""What a FITS file's name and header say that it is, and whether it can be what we take it for."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from flareless.archive.ingest import keywords
from flareless.errors import BadInput
from flareless.fits.image import FitsImage, Header
from flareless.store import schemas
from flareless.sun import slots, times
from flareless.tables.sheet import MISSING, whole_number

MAX_SEGMENT_PIXELS = 8_000_000
FRAME_KEYWORDS = (
    *("T_REC", "T_OBS", "WAVELNTH", "QUALITY", "EXPTIME"),
    *("CRPIX1", "CRPIX2", "CRVAL1", "CRVAL2", "CDELT1", "CDELT2", "CROTA2"),
)

# Downloads are also saved as name_fits, name.fits.1 and name (1).fits.
_ENDING = r"( ?\(\d+\))?[._](fits|fit|fts|fz)(\.fz)?(\.\d+)?"
_FITS_NAME = re.compile(rf"{_ENDING}$", re.IGNORECASE)
_UNUSED_SEGMENT = re.compile(rf"TAI[._](\w+_err|continuum|dopplergram){_ENDING}$", re.IGNORECASE)
_RECORD_IN_PATH = re.compile(r"(?<!\d)(\d{1,6})[._/]+(\d{4}\.?\d\d\.?\d\d_\d\d:?\d\d:?\d\d_TAI)", re.IGNORECASE)
_SEGMENT_NAMES = {name.lower(): name for name in schemas.SEGMENTS}
_SEGMENT_IN_NAME = re.compile(rf"(?:^|[._:-])({'|'.join(_SEGMENT_NAMES)})(?:{_ENDING})?(?:\.[a-z]+)*$", re.IGNORECASE)
_CEA_DEGREES = 0.03
_FURTHEST_FROM_SLOT = 150_000
_GAUSS_PER_UNIT = {
    **dict.fromkeys(("", "g", "gauss", "mx/cm2", "mxcm-2", "cm-2mx", "maxwell/cm2"), 1.0),
    **{"t": 1e4, "tesla": 1e4, "mt": 10.0, "kg": 1e3, "kgauss": 1e3, "10-4t": 1.0},
}
_ARCSECONDS_PER_UNIT = {"": 1, "arc": 1, "deg": 3600, "rad": math.degrees(3600)}
_ANGSTROMS_PER_UNIT = {"nm": 10, "m": 1e10}
_COUNTS = {"dn", "ct", "cts", "count", "counts", "adu", "pix", "pixel", "px", "per"}
_SECONDS = {"s", "sec", "second"}
_AIA_DEFECTS = 0xFFFFFFFF & ~(1 << 30)  # Bit 30 only marks quicklook data.


def with_keywords(header: Header, row: Mapping[str, str]) -> Header:
    """A header with the keywords that JSOC keeps in its database and not in the file. The file's own win."""
    cards = {f"{name.upper():8}=": "'" + text.replace("'", "''") + "'" for name, text in row.items()}
    return Header(cards | header.cards, header.text_of_cards)


def is_named_as_fits(name: str) -> bool:
    return _FITS_NAME.search(name) is not None


def is_unused_segment(name: str) -> bool:
    """JSOC's exports can hold segments that no feature needs, such as the continuum or the errors."""
    return _UNUSED_SEGMENT.search(name) is not None


def quality(header: Header) -> int:
    text = header.text("QUALITY")
    return schemas.UNKNOWN_QUALITY if text.lower() in MISSING else keywords.quality_bits(text)


def _time(header: Header, *names: str) -> int:
    try:
        return times.parse(next(filter(None, map(header.text, names)), ""), tai=names[0] == "T_REC")
    except (BadInput, times.AmbiguousDates) as error:
        raise BadInput(f"{names[0]}: {error}") from None


def identity(path: str, header: Header, nrt: bool | None) -> dict[str, Any]:
    """The record and segment that a file belongs to. One of another instrument or numbering belongs to none."""
    name = os.path.basename(path)
    _check_series(f"{name} {header.text('DRMS_ID')}".lower(), path.lower(), header, nrt)
    in_path = _RECORD_IN_PATH.findall(path)
    if "HARPNUM" in header and "T_REC" in header:
        harpnum, time = whole_number(header.text("HARPNUM")), _time(header, "T_REC")
    elif in_path:
        harpnum, time = int(in_path[-1][0]), times.parse(in_path[-1][1])
    elif header.text("CTYPE1").startswith("HPLN"):
        raise BadInput("an image in CCD coordinates that is neither a SHARP CEA segment nor an AIA frame")
    else:
        raise BadInput(
            "HARPNUM and T_REC are not in the header, nor in the path (as in 377.20110215_020000_TAI.Br.fits), "
            "and no table given with the file holds its keyword row"
        )
    named = _SEGMENT_IN_NAME.search(name) or _SEGMENT_IN_NAME.search(header.text("DRMS_ID"))
    if not named:
        raise BadInput(f"the name does not end in a segment's: {', '.join(schemas.SEGMENTS)}")
    slot = int(slots.nearest(time))
    if abs(time - slot) > _FURTHEST_FROM_SLOT:
        raise BadInput(f"{times.spell(time)} is no SHARP record's time: they lie 12 minutes apart")
    return {"harpnum": harpnum, "time": slot, "segment": _SEGMENT_NAMES[named[1].lower()]}


def _check_series(series: str, path: str, header: Header, nrt: bool | None) -> None:
    instrument = " ".join(filter(None, map(header.text, ("TELESCOP", "INSTRUME"))))
    if "TARPNUM" in header or "smarp" in series or "MDI" in instrument.upper():
        raise BadInput("an MDI patch (SMARP), whose numbers, pixels and field are not those of HMI's HARPs")
    if instrument and not re.search("HMI|^SDO$", instrument.upper()):
        raise BadInput(f"an image from {instrument}, and neither HMI's nor AIA's")
    is_nrt = "720s_nrt" in path or re.search(r"[._]nrt[._:]", series) is not None
    if is_nrt and nrt is False:
        raise BadInput("a near-real-time segment, whose HARP numbers are not the definitive ones; give --nrt")
    if nrt and not is_nrt and re.search(r"720s[.:]", series):
        raise BadInput("a definitive segment, whose HARP numbers are not the near-real-time ones; leave out --nrt")
    if re.search(r"[sm]harp_720s", series) and "CTYPE1" not in header:
        raise BadInput("a segment in CCD coordinates; those of hmi.sharp_cea_720s are needed")


def check_segment(name: str, image: FitsImage) -> None:
    projection, step = image.header.text("CTYPE1"), image.header.number("CDELT1", _CEA_DEGREES)
    if projection.upper() not in ("", "CRLN-CEA"):
        raise BadInput(f"the image is in {projection} coordinates; SHARP segments of hmi.sharp_cea_720s are CRLN-CEA")
    if not math.isclose(step, _CEA_DEGREES, rel_tol=0.01):
        raise BadInput(f"its pixels are {step:g}° wide, and JSOC's are {_CEA_DEGREES}°; it has been resampled")
    gauss_per_unit(name, image.header)
    check_segment_size(image)


def gauss_per_unit(segment: str, header: Header) -> float:
    """What turns a segment's pixels into gauss, by its BUNIT. The masks have no unit."""
    unit = re.sub(r"[\s^*()]", "", header.text("BUNIT").lower())
    if segment in ("bitmap", "conf_disambig") or unit in MISSING:
        return 1
    if unit not in _GAUSS_PER_UNIT:
        raise BadInput(f"BUNIT is {header.text('BUNIT')!r}, which is not gauss, Mx/cm^2 or tesla")
    return _GAUSS_PER_UNIT[unit]


def check_segment_size(image: FitsImage) -> None:
    if math.prod(image.shape) > MAX_SEGMENT_PIXELS:
        raise BadInput(f"{image.shape[1]} × {image.shape[0]} pixels; a segment's limit is {MAX_SEGMENT_PIXELS:,}")


def describe_frame(header: Header, shape: tuple[int, int]) -> dict[str, Any]:
    """A frame's time and geometry. `cd` takes pixel offsets to arcseconds.

    `exptime` is what its pixels must be divided by to be DN/s, which is 1 if that has been done.
    """
    steps = np.array([header.number("CDELT1"), header.number("CDELT2")])
    if "CD1_1" in header:
        cd = np.array([[header.number(f"CD{i}_{j}", 0) for j in "12"] for i in "12"])
    elif "PC1_1" in header:
        cd = steps[:, None] * [[header.number(f"PC{i}_{j}", i == j) for j in "12"] for i in "12"]
    else:
        angle = math.radians(header.number("CROTA2", 0))
        cd = steps * [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    arcseconds = _ARCSECONDS_PER_UNIT.get(header.text("CUNIT1").lower()[:3], math.nan)
    if header.text("CUNIT1").lower().startswith("arcmin"):
        arcseconds = 60
    wavelength = header.number("WAVELNTH") * _ANGSTROMS_PER_UNIT.get(header.text("WAVEUNIT").lower(), 1)
    if not 0 <= wavelength < 1 << 30:
        raise BadInput(f"the header's WAVELNTH is {header.text('WAVELNTH') or 'missing'}")
    geometry = [header.number("CRPIX1"), header.number("CRPIX2")]
    geometry += [arcseconds * value for value in (header.number("CRVAL1", 0), header.number("CRVAL2", 0), *cd.flat)]
    return {
        "time": _time(header, "T_OBS", "DATE-OBS", "DATE_OBS"),
        "wavelength": round(wavelength),
        "height": shape[0],
        "width": shape[1],
        "exptime": 1.0 if _SECONDS & _brightness_unit(header) else header.number("EXPTIME"),
        "corrected": "DEG_COR" in header or re.search("degrad", header.history, re.IGNORECASE) is not None,
        **dict(zip(schemas.FRAME_GEOMETRY, map(float, geometry), strict=True)),
    }


def _brightness_unit(header: Header) -> set[str]:
    """Its words. sunpy changes BUNIT when a map is divided by its exposure, and leaves PIXLUNIT and EXPTIME."""
    return set(re.findall("[a-z]+", f"{header.text('BUNIT')} {header.text('PIXLUNIT')}".lower())) - set(MISSING)


def check_frame(header: Header, row: dict[str, Any]) -> None:
    projection = header.text("CTYPE1")
    if not re.fullmatch("|HPLN-TAN|SOLAR.?X|ARCSEC", projection.upper()):
        raise BadInput(f"the image is in {projection} coordinates; an AIA frame as the telescope saw it is HPLN-TAN")
    if _brightness_unit(header) - _COUNTS - _SECONDS:
        raise BadInput(f"its unit is {header.text('BUNIT') or header.text('PIXLUNIT')!r}, and not DN or DN/s")
    if "QUALITY" in header and quality(header) & _AIA_DEFECTS:
        raise BadInput(f"QUALITY is {quality(header) & 0xFFFFFFFF:#x}")
    if not row["exptime"] > 0:
        raise BadInput(f"EXPTIME is {header.text('EXPTIME') or 'missing'}")
    area = row["cd1_1"] * row["cd2_2"] - row["cd1_2"] * row["cd2_1"]
    if not (all(math.isfinite(row[name]) for name in schemas.FRAME_GEOMETRY) and abs(area) > 0.01):
        raise BadInput("the header lacks a usable CRPIX, CDELT or CUNIT")
