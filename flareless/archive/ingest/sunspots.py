"""Read NOAA's Solar Region Summaries: the daily text, SWPC's solar_regions.json, or a table."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa

from flareless.archive.batch import Batch
from flareless.errors import BadInput
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR
from flareless.sun import regions, times
from flareless.tables import region_numbers
from flareless.tables.headings import NAMES, Layout
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import NO_TIME, Sheet, read_sheet, whole_number

LAYOUT = Layout(
    {
        "time": ("date", "observed_date", "issued", "issue_date", "srs_date", "datetime"),
        "noaa_ar": (*NAMES["noaa_ar"], "nmbr", "number"),
        "location": ("position", "loc"),
        "latitude": ("lat",),
        "longitude": ("lon", "stonyhurst_longitude", "cmd"),
        "carrington": ("carrington_longitude", "lo", "carr_lon"),
        "area": (),
        "extent": ("ll", "longitudinal_extent"),
        "spots": ("number_spots", "nn", "number_of_sunspots", "spot_count", "num_spots"),
        "mcintosh": ("spot_class", "z_class", "z", "mcintosh_class", "zpc"),
        "mount_wilson": ("mag_type_raw", "mag_type", "mag_class", "hale_class", "hale", "magnetic_type"),
        "status": (),
    },
    ("time", "noaa_ar"),
)

_RANGES = {"carrington": (0, 360), "area": (0, 10_000), "extent": (0, 90), "spots": (0, 500)}
_GREEK = {"alpha": "aα", "beta": "bβ", "gamma": "gγ", "delta": "dδ"}
_REGION_10000_SEEN = times.period("2002-06-14", "2002-06-28")

_TITLE = re.compile(r"^\W*SRS Number +\d+ Issued at \d{4}Z on +(\d\d? \w{3} \d\d(?:\d\d)?)", re.I | re.M)
_SECTION = re.compile(r"^ *(IA|I+)\. ", re.I | re.M)
_REGION = re.compile(
    r"(?P<noaa_ar>\d{4,5}) +(?P<location>\S+)(?: +(?P<carrington>\d+))?"
    r"(?: +(?P<area>\d+) +(?P<mcintosh>[a-z]+)(?: +(?P<extent>\d+))?(?: +(?P<spots>\d+))?)?"
    r"(?: +(?P<mount_wilson>[a-z][-a-z ]*))?",
    re.IGNORECASE,
)


def read(file: InputFile, batch: Batch, layout: Layout = LAYOUT, day_first: bool | None = None) -> list[str]:
    """Add a file's summaries to the batch. Returns the reasons for the rows that were set aside."""
    text = file.read().decode("utf-8-sig", "replace")
    if _TITLE.search(text, 0, 8192):
        rows, reasons = rows_of_text(text)
        for row in rows:
            batch.add_row(schemas.SUNSPOTS, row)
        return reasons
    sheet = read_sheet(file, layout, day_first)
    batch.add(schemas.SUNSPOTS, _rows_of_table(sheet))
    return sheet.reasons()


def rows_of_text(text: str) -> tuple[list[dict[str, Any]], list[str]]:
    """The rows of one or more summaries as SWPC issued them, and the reasons for those that cannot be read."""
    rows: list[dict[str, Any]] = []
    reasons = []
    _, *parts = _TITLE.split(re.sub(r"\r\n?", "\n", text))
    if not parts:
        raise BadInput("this is not a Solar Region Summary")
    for date, body in zip(parts[::2], parts[1::2], strict=True):
        time = times.parse(date)
        _, *headed = _SECTION.split(body)
        sections = dict(zip(map(str.upper, headed[::2]), headed[1::2], strict=True))
        if "I" not in sections or len(sections) == 1:
            reasons.append(f"the summary of {date} is cut short, so some of its regions may be missing")
            continue
        lines = [
            (line.strip(), name == "IA")
            for name in ("I", "IA")
            for line in sections.get(name, "").split("\n")
            if line.strip()[:1].isdecimal()
        ]
        if not lines:
            rows.append({"time": time})
        for line, plage in lines:
            try:
                rows.append(_row_of_line(line, time) | {"plage": plage})
            except BadInput as error:
                reasons.append(f"the summary of {date}: {error}")
    return rows, reasons


def _row_of_line(line: str, time: int) -> dict[str, Any]:
    found = _REGION.fullmatch(" ".join(line.split()))
    if not found:
        raise BadInput(f"{line!r} is not a region's line")
    latitude, longitude = _place(found["location"])
    row: dict[str, Any] = {"time": time, "latitude": latitude, "longitude": longitude}
    row["noaa_ar"] = int(full_numbers(int(found["noaa_ar"]), time))
    row |= {name: float(found[name]) for name in _RANGES if found[name]}
    if found["mcintosh"]:
        row["mcintosh"] = _mcintosh(found["mcintosh"])
    if found["mount_wilson"]:
        row["mount_wilson"] = _mount_wilson(found["mount_wilson"])
    return row


def _rows_of_table(sheet: Sheet) -> pa.Table:
    if "status" in sheet:
        # SWPC's JSON goes on listing a region that the summary has dropped, and has today's before it is issued.
        dropped = sheet.convert("status", str.lower, "", object) == "d"
        sheet = sheet.only(~dropped & (summary_times(sheet) <= times.now()))
    time = summary_times(sheet)
    sheet.reject(time > times.now(), "the date is in the future")
    numbers = region_column(sheet, time)
    cells: dict[str, Any] = {"time": time}
    cells["latitude"], cells["longitude"] = _places(sheet, time, numbers)
    for name, (least, most) in _RANGES.items():
        if name in sheet:
            whole = name in ("area", "spots")  # So an area of 1.120 is 1120.
            values = cells[name] = sheet.convert(name, whole_number, math.nan, float) if whole else sheet.numbers(name)
            sheet.reject((values < least) | (values > most), f"{sheet.headings[name]} is not from {least} to {most}")
    for name, parse in (("mcintosh", _mcintosh), ("mount_wilson", _mount_wilson)):
        if name in sheet:
            cells[name] = sheet.convert(name, parse, None, object)
    schema = schemas.SUNSPOTS.schema
    cells = {name: pa.array(values, schema.field(name).type, from_pandas=True) for name, values in cells.items()}
    rows = columns.build(schema, cells | {"noaa_ar": pa.array(numbers, pa.int32(), mask=numbers == 0)})
    if not cells.keys() & {"area", "mcintosh", "mount_wilson"}:
        raise BadInput("no column holds the spots' area, McIntosh class or magnetic type; name one with --column")
    spotted = columns.array(rows, "area", 0) + columns.array(rows, "spots", 0) > 0
    spotted |= rows["mcintosh"].is_valid().to_numpy() | rows["mount_wilson"].is_valid().to_numpy()
    unnumbered = numbers == 0
    sheet.reject(unnumbered & spotted, "the region's number is missing")
    return sheet.kept(columns.changed(rows, plage=pa.array(~spotted, mask=unnumbered)))


def summary_times(sheet: Sheet) -> Array:
    """The midnight at which each row is valid. SWPC's `observed_date` is the day that ends at that midnight."""
    time = sheet.times("time")
    sheet.reject(time == NO_TIME, "the date is missing")
    midnight = (np.maximum(time, 0) + HOUR) // DAY * DAY
    observed = re.sub(r"[\W_]", "", sheet.headings["time"].lower()) == "observeddate"
    return midnight + DAY if observed else midnight


def region_column(sheet: Sheet, time: Array) -> Array:
    """Full numbers, and 0 where a row has none."""
    return full_numbers(sheet.convert("noaa_ar", region_numbers.listed_number, -1, np.int32), time)


def full_numbers(listed: Any, time: Any) -> Array:
    """SWPC writes four digits, so region 10000 is its 0000."""
    ten_thousand = (listed == 0) & (time >= _REGION_10000_SEEN[0]) & (time < _REGION_10000_SEEN[1])
    return np.where(ten_thousand, 10_000, regions.full_numbers(np.maximum(listed, 0), time))


def _places(sheet: Sheet, time: Array, numbers: Array) -> tuple[Array, Array]:
    if "location" in sheet:
        latitude = sheet.convert("location", lambda text: _place(text)[0], math.nan, float)
        return latitude, sheet.convert("location", lambda text: _place(text)[1], math.nan, float)
    if "latitude" not in sheet or "longitude" not in sheet:
        raise BadInput("no column holds the regions' places (N12E60, or latitude and longitude); name it with --column")
    latitude, longitude = sheet.numbers("latitude"), sheet.numbers("longitude")
    sheet.reject((np.abs(latitude) > 90) | (np.abs(longitude) > 180), "the place is not on the Sun")
    return latitude, _west_positive(longitude, time, numbers, sheet.headings["longitude"])


def _west_positive(longitude: Array, time: Array, numbers: Array, heading: str) -> Array:
    """Tables differ in the sign, and the rotation tells it: a region moves some 13° to the west each day."""
    order = np.lexsort((time, numbers))
    next_day = (np.diff(numbers[order]) == 0) & (np.diff(time[order]) == DAY)
    moves = np.diff(longitude[order])[next_day]
    moves = moves[np.isfinite(moves)]
    if not len(moves) or not 8 < abs(np.median(moves)) < 18:
        raise BadInput(f"{heading} does not show the Sun's rotation, so east cannot be told from west; add a location")
    return longitude * np.sign(np.median(moves))


def _place(text: str) -> tuple[float, float]:
    """Degrees north, and degrees west of the central meridian."""
    found = re.fullmatch(r"([NS]) ?(\d\d?) ?([EW]) ?(\d{1,3})", text.upper())
    if not found or int(found[2]) > 90 or int(found[4]) > 180:
        raise BadInput(f"{text!r} is not a place such as N12E60")
    latitude, longitude = int(found[2]), int(found[4])
    return float(latitude if found[1] == "N" else -latitude), float(longitude if found[3] == "W" else -longitude)


def _mcintosh(text: str) -> str:
    if not re.fullmatch(r"[a-fh][xrsahk][xoic]", text.lower()):
        raise BadInput(f"{text!r} is not a McIntosh class such as Dao")
    return text.capitalize()


def _mount_wilson(text: str) -> str:
    """Beta-Gamma, BG and βγ are all beta-gamma."""
    letters = re.sub(r"alpha|beta|gamma|delta", lambda word: word[0][0], text.lower())
    letters = re.sub(r"[-_/ ]", "", letters)
    words = [word for word, own in _GREEK.items() if set(own) & set(letters)]
    if not words or len(words) != len(letters):
        raise BadInput(f"{text!r} is not a magnetic type such as Beta-Gamma")
    return "-".join(words)
