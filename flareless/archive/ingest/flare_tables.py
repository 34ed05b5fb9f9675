"""Read a list of GOES flares, from a table or from one of NOAA's text formats."""

from __future__ import annotations

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.archive.ingest import noaa_text
from flareless.errors import BadInput
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR, MINUTE, TIME
from flareless.sun import regions, spans, times
from flareless.sun.goes import OPERATIONAL, SCALES, SCIENCE, class_flux
from flareless.sun.spans import Span
from flareless.tables import region_numbers
from flareless.tables.headings import OTHER, Layout, plain, unrecognised
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import NO_TIME, Sheet, make_sheet, parse_sheet

LAYOUT = Layout.of(
    ("peak", "goes_class"),
    (
        *("start", "end", "date", "peak_date", "year", "month", "noaa_ar"),
        *("satellite", "science_flux", "scale", "reporter", "event_type", "preference"),
    ),
)
ROWS = pa.schema(
    [
        *((name, TIME) for name in ("start", "peak", "end")),
        ("goes_class", pa.string()),
        ("flux", pa.float64()),
        ("noaa_ar", pa.int32()),
        ("scale", pa.string()),
        ("satellite", pa.int32()),
    ]
)

SCIENCE_FROM = times.parse("2019-12-09 00:00")  # When GOES 16 became NOAA's main X-ray satellite.

_ENOUGH_REGIONS = 10
_TWO_SATELLITES_APART = 3 * MINUTE
_PUBLISHERS_BY_HEADING = {"flgoescls": "HEK", "particulars1": "SWPC", "maxclass": "SWPC", "xrsbirrad": "NCEI"}
_PUBLISHER_IN_NAME = re.compile(r"(?<![A-Z])(HEK|SWPC|NGDC|NCEI)(?![A-Z])")


@dataclass(frozen=True)
class FlareList:
    """What one list says. `rows` has the columns of ROWS, and `passed_over` counts the rows that are no GOES flare.

    `days` are the spans that the format itself says it covers, if it does. `publisher` is SWPC, HEK, NGDC or NCEI.
    In the `unsure` spans a flare that was set aside may have peaked, so they are not known to be quiet.
    """

    rows: pa.Table
    reasons: list[str]
    passed_over: dict[str, int]
    days: list[Span] | None = None
    publisher: str | None = None
    unsure: list[Span] = dataclasses.field(default_factory=list)


def read_flares(
    file: InputFile, layout: Layout = LAYOUT, day_first: bool | None = None, scale: str | None = None
) -> FlareList:
    """The flares of one file. `scale` is the flux scale, if the user has stated it."""
    content = file.read()
    report = noaa_text.read_report(content)
    if report is None:
        sheet = parse_sheet(content, layout, day_first)
        if "noaa_ar" in layout.spellings and "noaa_ar" not in sheet:
            _refuse_overlooked_regions(content, layout, day_first)
        listed = flares_of(sheet, scale)
        named = _PUBLISHER_IN_NAME.search(file.file_name.upper())
        return dataclasses.replace(listed, publisher=named[1]) if named and not listed.publisher else listed
    cells = {name: [row[at] for row in report.rows.values()] for at, name in enumerate(noaa_text.COLUMNS)}
    sheet = make_sheet(cells, LAYOUT)
    sheet.lines = np.array(list(report.rows), int)[sheet.lines - 1]
    sheet.faults.update(report.faults)
    days = None if report.days is None else sorted(report.days)
    return dataclasses.replace(flares_of(sheet, scale), days=days, publisher=report.publisher)


def flares_of(table: Sheet, scale: str | None = None) -> FlareList:
    """The flares of a table that was read with LAYOUT."""
    sheet = _goes_rows(table)
    start, peak, end = _times(sheet)
    flux = sheet.convert("goes_class", class_flux, math.nan, float)
    sheet.reject(peak == NO_TIME, "the peak time is missing")
    sheet.reject(np.isnan(flux), "the class is missing")
    numbers = _regions(sheet, peak)
    preferred, numbers = _preferred(sheet, peak, numbers)
    satellite = _whole_numbers(sheet, "satellite", _satellite)
    cells = {
        **{name: pa.array(at, mask=at == NO_TIME) for name, at in (("start", start), ("peak", peak), ("end", end))},
        "goes_class": pc.replace_substring(pc.utf8_upper(pc.utf8_trim_whitespace(sheet.cells["goes_class"])), ",", "."),
        "flux": flux,
        "noaa_ar": pa.array(numbers, mask=numbers == 0),
        "scale": [scale] * len(sheet) if scale else _scales(sheet, peak, satellite),
        "satellite": pa.array(satellite, mask=satellite == 0),
    }
    passed_over = {"other_events": len(table) - len(sheet), "second_satellite_reports": int((~preferred).sum())}
    return FlareList(
        columns.build(ROWS, cells).filter(preferred & sheet.sound()),
        sheet.reasons(),
        {what: count for what, count in passed_over.items() if count},
        publisher=_publisher(table) if len(table) else None,
        unsure=_unsure(np.c_[start, peak, end][~sheet.sound()], sheet.text("goes_class").filter(~sheet.sound())),
    )


def _unsure(moments: Array, classes: pa.Array) -> list[Span]:
    """When the flares that were set aside may have peaked, as far as their other times show."""
    found = []
    for (start, peak, end), goes_class in zip(moments.tolist(), classes.to_pylist(), strict=True):
        if goes_class.strip().upper().startswith(("A", "B")) or start == peak == end == NO_TIME:
            continue
        if peak != NO_TIME:
            found.append((peak, peak + MINUTE))
        else:
            found.append((end - HOUR if start == NO_TIME else start, start + HOUR if end == NO_TIME else end + MINUTE))
    return spans.union(found)


def _goes_rows(sheet: Sheet) -> Sheet:
    """HEK repeats a flare under several reporters, and SWPC lists radio bursts among its X-ray events."""
    chosen = np.ones(len(sheet), bool)
    if "event_type" in sheet:
        x_ray = sheet.convert("event_type", str.upper, "", object) == "XRA"
        if x_ray.any() or _publisher(sheet) == "SWPC":
            chosen &= x_ray
    if "reporter" in sheet:
        reporters = sheet.convert("reporter", str.upper, "", object)
        with_class = Counter(reporters[sheet.convert("goes_class", bool, False, bool)])
        if with_class:
            chosen &= reporters == ("SWPC" if "SWPC" in with_class else with_class.most_common()[0][0])
    return sheet if chosen.all() else sheet.only(chosen)


def _times(sheet: Sheet) -> tuple[Array, Array, Array]:
    """Start, peak and end. A time of day takes its date from a date column, or else from the start or the peak."""
    dated = [name for name in ("date", "start", "peak_date", "peak") if name in sheet and _holds_dates(sheet, name)]
    day = dated[0] if dated else "date"
    peak_day = next((name for name in ("peak_date", "peak") if name in dated), day)
    start, peak, end = (
        sheet.times(name, day=own_day) if name in sheet else np.full(len(sheet), NO_TIME)
        for name, own_day in (("start", day), ("peak", peak_day), ("end", day))
    )
    if day in ("peak_date", "peak"):
        start = np.where(_past_midnight(peak, start) > peak, start - DAY, start)
    peak = _past_midnight(peak, start)
    return start, peak, _past_midnight(end, peak)


def _holds_dates(sheet: Sheet, name: str) -> bool:
    return "date" in name or bool(
        pc.any(pc.match_substring_regex(sheet.text(name), r"\d[-./ ]\w+,?[-./ ]\d|\d{8}")).as_py()
    )


def _regions(sheet: Sheet, peak: Array) -> Array:
    listed = _whole_numbers(sheet, "noaa_ar", region_numbers.listed_number)
    numbers = regions.full_numbers(listed, peak)
    completed = (numbers > listed) & (peak != NO_TIME)
    wrong = regions.misfit(numbers[completed], peak[completed])
    if len(wrong) >= _ENOUGH_REGIONS and wrong.mean() > 0.5:
        row = np.flatnonzero(completed)[wrong][0]
        raise BadInput(
            f"{sheet.headings['noaa_ar']} does not hold the NOAA numbers of its dates: region {numbers[row]} was not "
            f"on the disk on {times.spell(peak[row])[:10]}. If these are HARP numbers, give --column noaa_ar=none"
        )
    return numbers


def _refuse_overlooked_regions(content: bytes, layout: Layout, day_first: bool | None) -> None:
    """Whatever its heading, a column whose numbers are those of the regions in view is not passed over."""
    try:
        sheet = _goes_rows(parse_sheet(content, dataclasses.replace(layout, others=True), day_first))
    except BadInput:  # Two of its other columns share a heading.
        return
    _, peak, _ = _times(sheet)
    for name in (name for name in sheet.cells if name.startswith(OTHER)):
        listed = sheet.convert(name, region_numbers.listed_number, 0, np.int32)
        given = (listed > 0) & (peak != NO_TIME)
        fits = ~regions.misfit(regions.full_numbers(listed[given], peak[given]), peak[given])
        if fits.sum() > max(1, 0.8 * len(fits), 0.1 * len(sheet)):
            raise unrecognised(sheet.headings[name], "noaa_ar", "NOAA region numbers")


def _preferred(sheet: Sheet, peak: Array, numbers: Array) -> tuple[Array, Array]:
    """Which rows to keep, and their regions. SWPC lists both satellites' reports, and marks the lesser with a minus."""
    if "preference" not in sheet:
        return np.ones(len(sheet), bool), numbers
    lesser = pc.equal(pc.utf8_trim_whitespace(sheet.text("preference")), "-").to_numpy(False)
    keep, numbers = np.ones(len(sheet), bool), numbers.copy()
    candidates = np.flatnonzero(~lesser & sheet.sound())
    for row in np.flatnonzero(lesser & sheet.sound()) if len(candidates) else ():
        twin = candidates[np.abs(peak[candidates] - peak[row]).argmin()]
        if abs(peak[twin] - peak[row]) <= _TWO_SATELLITES_APART:
            keep[row], numbers[twin] = False, numbers[twin] or numbers[row]
    return keep, numbers


def _past_midnight(later: Array, earlier: Array) -> Array:
    """Lists that give one date per flare put a time after midnight a day too early."""
    known = (later != NO_TIME) & (earlier != NO_TIME)
    return np.where(known & (later + 12 * HOUR < earlier) & (later + DAY > earlier), later + DAY, later)


def _whole_numbers(sheet: Sheet, name: str, parse: Callable[[str], int]) -> Array:
    return sheet.convert(name, parse, 0, np.int32) if name in sheet else np.zeros(len(sheet), np.int32)


def _satellite(text: str) -> int:
    """15 for G15, GOES-15 or 15.0, and 0 if there is no number."""
    found = re.search(r"\d{1,2}", text, re.ASCII)
    return int(found[0]) if found else 0


def _scales(sheet: Sheet, peak: Array, satellite: Array) -> Array:
    science = np.where(satellite > 0, satellite >= 16, peak >= SCIENCE_FROM) | ("science_flux" in sheet)
    if "scale" in sheet:
        stated = sheet.convert("scale", str.lower, "", object)
        science = np.where(np.isin(stated, SCALES), stated == SCIENCE, science)
    return np.where(science, SCIENCE, OPERATIONAL)


def _publisher(sheet: Sheet) -> str | None:
    headings = set(map(plain, sheet.headings.values()))
    if {"eventdate", "noaaactiveregion"} <= headings:  # As sunpy saves HEK's rows.
        return "HEK"
    return next((publisher for heading, publisher in _PUBLISHERS_BY_HEADING.items() if heading in headings), None)
