"""Register FITS files from their headers: SHARP segments and AIA frames."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from flareless.archive.batch import Batch
from flareless.archive.ingest import keywords, region_map
from flareless.errors import BadInput
from flareless.fits.image import FitsImage, Header
from flareless.store import schemas
from flareless.store.storage import objects
from flareless.store.store import Store
from flareless.sun import times
from flareless.tables import region_numbers
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import MISSING, whole_number

MAX_SEGMENT_PIXELS = 8_000_000
FRAME_KEYWORDS = (
    *("T_REC", "T_OBS", "WAVELNTH", "QUALITY", "EXPTIME"),
    *("CRPIX1", "CRPIX2", "CRVAL1", "CRVAL2", "CDELT1", "CDELT2", "CROTA2"),
)
SUFFIXES = (".fits", ".fit", ".fts", ".fz")

_RECORD_IN_PATH = re.compile(r"(?<!\d)(\d{1,6})[._/]+(\d{4}\.?\d\d\.?\d\d_\d\d:?\d\d:?\d\d_TAI)", re.IGNORECASE)
_SEGMENT_NAMES = {name.lower(): name for name in schemas.SEGMENTS}
_SEGMENT_IN_NAME = re.compile(rf"(?:^|[._:-])({'|'.join(_SEGMENT_NAMES)})(?:\.[a-z]+)*$", re.IGNORECASE)
_GAUSS_PER_UNIT = {
    **dict.fromkeys(("", "g", "gauss", "mx/cm2", "mxcm-2", "cm-2mx", "maxwell/cm2"), 1.0),
    **{"t": 1e4, "tesla": 1e4, "mt": 10.0, "kg": 1e3, "kgauss": 1e3, "10-4t": 1.0},
}
_AIA_DEFECTS = 0xFFFFFFFF & ~(1 << 30)  # Bit 30 only marks quicklook data.


class Registrar:
    """Adds each file to a batch. A file is copied only if workers could not reach it where it lies."""

    def __init__(
        self, store: Store, batch: Batch, copy: bool, row_of: Callable[[InputFile], Mapping[str, str]]
    ) -> None:
        self._store, self._batch, self._copy, self._row_of = store, batch, copy, row_of
        self._described: set[tuple[int, int]] = set()
        self._now = times.now()

    def register(self, source: InputFile) -> list[str]:
        row: dict[str, Any] = {"source": source.name, "stamp": source.stamp, "size": source.size}
        row["registered"] = self._now
        try:
            image = FitsImage(source.read, source.size)
        except BadInput as error:
            # The name may still say whose file it is, so that the record can be set aside with this reason.
            with contextlib.suppress(BadInput):
                self._batch.add_row(schemas.SEGMENT_FILES, row | _identity(source, Header({}), str(error)))
            raise
        is_frame = "AIA" in image.header.text("TELESCOP") + image.header.text("INSTRUME")
        if not any(name in image.header for name in ("T_REC", "T_OBS", "DATE-OBS", "DATE_OBS")):
            image.header = with_keywords(image.header, keyword_row := self._row_of(source))
            is_frame |= "exptime" in keyword_row and "harpnum" not in keyword_row
        row |= describe_frame(image.header, image.shape) if is_frame else _identity(source, image.header, None)
        try:
            image.check_length()
            if is_frame:
                check_frame(image.header, row)
            else:
                _check_segment(image)
                self._describe(image.header, row)
            row["copy"] = self._copied(source)
        except BadInput as error:
            row["problem"] = str(error)
        self._batch.add_row(schemas.FRAMES if is_frame else schemas.SEGMENT_FILES, row)
        return [row["problem"]] if row.get("problem") else []

    def _copied(self, source: InputFile) -> str | None:
        out_of_reach = objects.is_remote(self._store.root) and not objects.is_remote(source.name)
        if not (self._copy or out_of_reach or source.content is not None):
            return None
        content = source.read()
        digest = f"{objects.stamp_of(content):016x}"
        key = f"images/{digest[:2]}/{digest}-{len(content)}.fits"
        self._store.write(key, content)
        return key

    def _describe(self, header: Header, row: dict[str, Any]) -> None:
        """Take a record's keywords from the first of its segments that has them."""
        if "T_REC" not in header or (row["harpnum"], row["time"]) in self._described:
            return
        record = {"harpnum": row["harpnum"], "time": row["time"]}
        for name in schemas.RECORD_NUMBERS:
            if math.isfinite(value := header.number(name.upper())):
                record[name] = value
        if "OBS_VR" in header:
            record["obs_vr"] = header.number("OBS_VR")
        if "QUALITY" in header:
            record["quality"] = _quality(header)
        if "NOAA_ARS" in header or "NOAA_AR" in header:
            numbers = region_numbers.noaa_numbers(header.text("NOAA_ARS")) or region_numbers.noaa_numbers(
                header.text("NOAA_AR")
            )
            region_map.add_pairs(self._batch, [(row["harpnum"], numbers)])
        self._batch.add_row(schemas.RECORDS, record)
        self._described.add((row["harpnum"], row["time"]))


def with_keywords(header: Header, row: Mapping[str, str]) -> Header:
    """A header with the keywords that JSOC keeps in its database and not in the file. The file's own win."""
    cards = {f"{name.upper():8}=": "'" + text.replace("'", "''") + "'" for name, text in row.items()}
    return Header(cards | header.cards)


def is_unused_segment(source: InputFile) -> bool:
    """JSOC's exports can hold segments that no feature needs, such as the continuum or the errors."""
    return re.search(r"TAI\.(\w+_err|continuum|dopplergram)\.fits$", source.file_name, re.IGNORECASE) is not None


def _quality(header: Header) -> int:
    text = header.text("QUALITY")
    return schemas.UNKNOWN_QUALITY if text.lower() in MISSING else keywords.quality_bits(text)


def _time(header: Header, *names: str) -> int:
    try:
        return times.parse(next(filter(None, map(header.text, names)), ""), tai=names[0] == "T_REC")
    except (BadInput, times.AmbiguousDates) as error:
        raise BadInput(f"{names[0]}: {error}") from None


def _identity(source: InputFile, header: Header, problem: str | None) -> dict[str, Any]:
    if "HARPNUM" in header and "T_REC" in header:
        harpnum, time = whole_number(header.text("HARPNUM")), _time(header, "T_REC")
    elif in_path := _RECORD_IN_PATH.findall(source.name):
        harpnum, time = int(in_path[-1][0]), times.parse(in_path[-1][1])
    elif header.text("CTYPE1").startswith("HPLN"):
        raise BadInput("an image in CCD coordinates that is neither a SHARP CEA segment nor an AIA frame")
    else:
        raise BadInput(
            "HARPNUM and T_REC are not in the header, nor in the path (as in 377.20110215_020000_TAI.Br.fits), "
            "and no table given with the file holds its keyword row"
        )
    if re.search(r"720s_nrt", source.file_name + header.text("DRMS_ID")):
        raise BadInput("a near-real-time segment; its HARP numbers are not the definitive ones")
    named = _SEGMENT_IN_NAME.search(source.file_name) or _SEGMENT_IN_NAME.search(header.text("DRMS_ID"))
    if not named:
        raise BadInput(f"the name does not end in a segment's: {', '.join(schemas.SEGMENTS)}")
    segment = _SEGMENT_NAMES[named[1].lower()]
    return {"harpnum": harpnum, "time": (time + 500) // 1000 * 1000, "segment": segment, "problem": problem}


def _check_segment(image: FitsImage) -> None:
    projection = image.header.text("CTYPE1")
    if projection and not projection.endswith("CEA"):
        raise BadInput(f"the image is in {projection} coordinates; SHARP segments of hmi.sharp_cea_720s are CRLN-CEA")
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
    """A frame's time and geometry. `cd` takes pixel offsets to arcseconds."""
    steps = np.array([header.number("CDELT1"), header.number("CDELT2")])
    if "CD1_1" in header:
        cd = np.array([[header.number(f"CD{i}_{j}", 0) for j in "12"] for i in "12"])
    elif "PC1_1" in header:
        cd = steps[:, None] * [[header.number(f"PC{i}_{j}", i == j) for j in "12"] for i in "12"]
    else:
        angle = math.radians(header.number("CROTA2", 0))
        cd = steps * [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    arcseconds = 3600 if header.text("CUNIT1").lower().startswith("deg") else 1
    geometry = [header.number("CRPIX1"), header.number("CRPIX2")]
    geometry += [arcseconds * value for value in (header.number("CRVAL1", 0), header.number("CRVAL2", 0), *cd.flat)]
    return {
        "time": _time(header, "T_OBS", "DATE-OBS", "DATE_OBS"),
        "wavelength": min(header.count("WAVELNTH"), 1 << 30),
        "height": shape[0],
        "width": shape[1],
        "exptime": header.number("EXPTIME"),
        **dict(zip(schemas.FRAME_GEOMETRY, map(float, geometry), strict=True)),
    }


def check_frame(header: Header, row: dict[str, Any]) -> None:
    if "QUALITY" in header and _quality(header) & _AIA_DEFECTS:
        raise BadInput(f"QUALITY is {_quality(header) & 0xFFFFFFFF:#x}")
    if not row["exptime"] > 0:
        raise BadInput(f"EXPTIME is {header.text('EXPTIME') or 'missing'}")
    area = row["cd1_1"] * row["cd2_2"] - row["cd1_2"] * row["cd2_1"]
    if not (all(math.isfinite(row[name]) for name in schemas.FRAME_GEOMETRY) and abs(area) > 0.01):
        raise BadInput("the header lacks a usable CRPIX or CDELT")
