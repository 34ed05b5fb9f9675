"""Every table that a store keeps. docs/store.md describes them for readers in other languages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from flareless.parameter_names import PARAMETERS

FORMAT_VERSION = 2
NRT_FOLDER = "nrt"  # A store within the store: near-real-time HARPs have numbers of their own.
SIMULATED_SUN = "simulated/sun.json"  # The demo writes its files beside this.

TIME = pa.timestamp("ms", "UTC")
MINUTE = 60_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
SLOT_MINUTES = 12  # The cadence of SHARP records.
SLOT = SLOT_MINUTES * MINUTE
NEVER = 1 << 62  # Later than any time, with room to add to it.
ALL_TIME = (0, NEVER)

PATCH_GEOMETRY = (
    *("crpix1", "crpix2", "crval1", "crval2", "cdelt1", "crln_obs", "crlt_obs"),
    *("dsun_obs", "rsun_obs", "rsun_ref"),
)
RECORD_NUMBERS = (*PARAMETERS, "lat_fwt", "lon_fwt", *PATCH_GEOMETRY)
FRAME_GEOMETRY = ("crpix1", "crpix2", "crval1", "crval2", "cd1_1", "cd1_2", "cd2_1", "cd2_2")
SEGMENTS = ("Br", "Bp", "Bt", "bitmap", "conf_disambig", "magnetogram")
UNKNOWN_QUALITY = -1


@dataclass(frozen=True)
class Table:
    """A table kept as Parquet parts. Of rows with one key the latest wins, whole or cell by cell.

    Each stored row of a `sourced` table also has the `reading` that gave it, and counts while that is in force.
    """

    name: str
    schema: pa.Schema
    key: tuple[str, ...]
    latest: Literal["row", "cell"] = "row"
    sourced: bool = True

    @property
    def folder(self) -> str:
        return f"tables/{self.name}"


def _floats(*names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, pa.float64()) for name in names]


def _texts(*names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, pa.string()) for name in names]


# One reading of a file, or of a service's reply. Its rows run from `first` to `last`, and those count whose time lies
# in a span of `in_force` (start, end, start, end, ...). Where two readings disagree, the higher `order` wins.
SOURCES = Table(
    "sources",
    pa.schema(
        [
            *((name, pa.int64()) for name in ("reading", "order")),
            *_texts("name", "kind", "digest"),
            *((name, TIME) for name in ("first", "last", "changed")),
            ("in_force", pa.list_(pa.int64())),
        ]
    ),
    ("reading",),
    sourced=False,
)
_RECORD = [("harpnum", pa.int32()), ("time", TIME)]
# `copy` is the key of the store's own copy, or null for a file registered where it lies.
_FILE = [("source", pa.string()), ("stamp", pa.uint64()), ("size", pa.int64()), ("copy", pa.string())]

# A null quality or obs_vr was not given; UNKNOWN_QUALITY or NaN was given as unknown.
RECORDS = Table(
    "records",
    pa.schema([*_RECORD, ("quality", pa.int64()), *_floats("obs_vr", *RECORD_NUMBERS)]),
    ("time", "harpnum"),
    latest="cell",
)
# `basis` is null where a source gave all of a HARP's regions, and otherwise one of these two.
ONE_OF_ITS_REGIONS, NOT_IN_THE_MAP = "one of its regions", "not in the map"
REGIONS = Table(
    "regions", pa.schema([("harpnum", pa.int32()), ("noaa_ar", pa.int32()), *_texts("basis")]), ("harpnum", "noaa_ar")
)
CATALOGUE = Table(
    "catalogue",
    pa.schema([("noaa_ar", pa.int32()), ("time", TIME), ("label", pa.bool_()), *_floats(*PARAMETERS)]),
    ("time", "noaa_ar", "label"),
)
# `origin` is the name of the source, `source` is the short name that users see, and `publisher` is SWPC, say.
_LIST = _texts("source", "origin", "publisher")
FLARES = Table(
    "flares",
    pa.schema(
        [
            *((name, TIME) for name in ("start", "peak", "end")),
            ("goes_class", pa.string()),
            ("flux", pa.float64()),
            ("noaa_ar", pa.int32()),
            ("scale", pa.string()),
            ("satellite", pa.int32()),
            *_LIST,
        ]
    ),
    ("peak", "flux", "scale", "noaa_ar", "start", "satellite", "source", "origin"),
)
# A row of NOAA's Solar Region Summary, valid at `time`. A summary that lists no region has one row, without a number.
# Longitude is positive to the west, `area` is in millionths of a hemisphere, and `plage` marks a region without spots.
SUNSPOTS = Table(
    "sunspots",
    pa.schema(
        [
            ("time", TIME),
            ("noaa_ar", pa.int32()),
            *_floats("latitude", "longitude", "carrington", "area", "extent", "spots"),
            ("mcintosh", pa.string()),
            ("mount_wilson", pa.string()),
            ("plage", pa.bool_()),
        ]
    ),
    ("time", "noaa_ar"),
)
# The probability that NOAA gave at `issued` of a flare of `goes_class` or above in the 24 hours from `time`.
NOAA_FORECASTS = Table(
    "noaa_forecasts",
    pa.schema(
        [
            ("time", TIME),
            ("issued", TIME),
            ("noaa_ar", pa.int32()),
            ("goes_class", pa.string()),
            *_floats("probability"),
        ]
    ),
    ("time", "issued", "noaa_ar", "goes_class"),
)
_SPAN = [("start", TIME), ("end", TIME)]
# The most that a flare list can cover; sun/coverage.py judges what it does. `stated` says who gave the span, and is
# null if it is only that of the list's flares. `whole_sun` and `floor` are what the user said of regions and classes.
BY_USER, BY_PUBLISHER = "user", "publisher"
COVERAGE = Table(
    "coverage",
    pa.schema([*_SPAN, *_LIST, *_texts("stated"), ("whole_sun", pa.bool_()), *_floats("floor")]),
    ("start", "end", "source", "origin"),
)
# What a service has given in full and is not asked for again: every `minutes`, of one HARP or (null) of all.
FETCHED = Table(
    "fetched",
    pa.schema([("series", pa.string()), ("harpnum", pa.int32()), ("minutes", pa.int32()), *_SPAN]),
    ("series", "harpnum", "minutes", "start", "end"),
)
SEGMENT_FILES = Table(
    "segments",
    pa.schema([*_FILE, *_RECORD, ("segment", pa.string()), ("registered", TIME), ("problem", pa.string())]),
    ("source",),
)
FRAMES = Table(
    "frames",
    pa.schema(
        [
            *_FILE,
            ("time", TIME),
            *((name, pa.int32()) for name in ("wavelength", "width", "height")),
            *_floats("exptime", *FRAME_GEOMETRY),
            ("corrected", pa.bool_()),  # Whether the file says that the degradation is divided out.
            ("problem", pa.string()),
        ]
    ),
    ("source",),
)
CALIBRATION = Table(
    "calibration",
    pa.schema(
        [
            *((name, pa.int32()) for name in ("version", "wavelength")),
            *((name, TIME) for name in ("t_start", "t_stop", "date")),
            *_floats("eff_area", "effa_p1", "effa_p2", "effa_p3"),
        ]
    ),
    ("version", "wavelength", "t_start", "date"),
)
# An empty list of reasons says that a file, once faulty, now reads cleanly.
SET_ASIDE = Table(
    "set_aside", pa.schema([("source", pa.string()), ("reasons", pa.list_(pa.string()))]), ("source",), sourced=False
)
RECIPES = Table(
    "recipes",
    pa.schema([(name, pa.string()) for name in ("family", "name", "recipe")] + [("width", pa.int32())]),
    ("family", "name", "recipe"),
    sourced=False,
)
SOURCED = (
    *(RECORDS, REGIONS, CATALOGUE, FLARES, COVERAGE, SUNSPOTS, NOAA_FORECASTS),
    *(CALIBRATION, SEGMENT_FILES, FRAMES, FETCHED),
)

# `inputs` is a fingerprint of all that was read. A row has values, a reason, or (partly computed) both.
_FEATURE_KEY = [*_RECORD, ("recipe", pa.string()), ("inputs", pa.uint64())]
_FEATURE_STATE = [("computed", pa.bool_()), ("cropped", pa.bool_()), ("reason", pa.string())]
FEATURE_ROWS = pa.schema([*_FEATURE_KEY, *_FEATURE_STATE, ("values", pa.list_(pa.float32()))])
FEATURE_INDEX = pa.schema(
    [*_FEATURE_KEY, *_FEATURE_STATE, ("object", pa.string()), ("row_group", pa.int32()), ("row", pa.int32())]
)
