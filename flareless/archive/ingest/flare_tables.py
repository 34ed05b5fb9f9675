"""Read a list of GOES flares: its rows, their flux scale, and the days that it covers."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.archive.batch import Batch
from flareless.archive.ingest import noaa_text
from flareless.errors import UsageError
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR
from flareless.sun import times
from flareless.sun.goes import OPERATIONAL, SCALES, SCIENCE, class_flux
from flareless.tables import formats, region_numbers
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import NO_TIME, Layout, Sheet, sheet_of

_GOES_16_FROM = times.parse("2019-12-09 00:00")
_LONGEST_CALM = 180 * DAY
_REGION_10000_FROM = times.parse("2002-06-14 00:00")


def _moment(*words: str) -> tuple[str, ...]:
    forms = (
        "{}_time",
        "event_{}time",
        "{}_datetime",
        "{}",
        "flare_{}",
        "event_{}",
        "{}_utc",
        "{}_ut",
        "t_{}",
        "time_{}",
    )
    return tuple(form.format(word) for form in forms for word in words)


LAYOUT = Layout(
    {
        "peak": (*_moment("peak", "max", "maximum"), "time", "datetime"),
        "start": _moment("start", "begin", "onset"),
        "end": _moment("end", "stop"),
        "date": ("event_date", "date", "start_date", "flare_date", "day"),
        "year": (),
        "month": (),
        "goes_class": (
            *("goes_class", "fl_goescls", "flare_class", "max_class", "class_type", "xray_class", "event_goes"),
            *("particulars1", "label", "class", "goes", "magnitude", "importance", "cls"),
        ),
        "noaa_ar": (
            *("noaa_ar", "noaa_active_region", "ar_noaanum", "active_region", "noaa_region", "active_region_num"),
            *("noaa_number", "noaa_ar_number", "ar_number", "region_number", "region", "noaa", "ar", "reg"),
        ),
        "satellite": ("obs", "sat", "observatory"),
        "science_flux": ("xrsb_irrad", "xrsb_flux"),
        "scale": (),
        "reporter": ("frm_name",),
        "event_type": ("type",),
    },
    ("peak", "goes_class"),
)


@dataclass(frozen=True)
class ListFacts:
    """What the user says of a list, in place of what its rows suggest."""

    start: int | None = None
    end: int | None = None
    scale: str | None = None
    whole_sun: bool = False

    def __post_init__(self) -> None:
        if self.end is not None and self.end > times.now() + DAY:
            raise UsageError(f"--end {times.spell(self.end)[:10]} is in the future, of which no list can know")


def read_flares(source: InputFile, batch: Batch, layout: Layout, day_first: bool | None, facts: ListFacts) -> list[str]:
    content = source.read()
    if report := noaa_text.read_report(content):
        cells = {name: [row[at] for row in report.rows.values()] for at, name in enumerate(noaa_text.COLUMNS)}
        grid = formats.grid_of(cells, LAYOUT, list(report.rows))
        grid.faults.update(report.faults)
    else:
        grid = formats.read_grid(content, layout)
    flares = add_flares(sheet := sheet_of(grid, day_first), batch, source.file_name, facts.scale)
    _check_span(flares, facts, source.file_name, batch)
    numbers = pc.unique(flares["noaa_ar"].drop_null()).to_pylist()
    reach = {
        "noaa_ar": numbers[0] if len(numbers) == 1 and not (facts.whole_sun or report) else None,
        "with_regions": bool(numbers) or not len(flares) or bool(report and report.days),
        "source": source.file_name,
    }
    if reach["noaa_ar"]:
        batch.notes.add(f"{source.file_name} names one region, so it covers that one alone unless given --whole-sun")
    for start, end in _spans(flares, report.days if report else None, facts):
        if start < end:
            batch.add_row(schemas.COVERAGE, {"start": start, "end": end, **reach})
    return sheet.reasons()


def _check_span(flares: pa.Table, facts: ListFacts, name: str, batch: Batch) -> None:
    """Every covered hour without a flare is a negative label, so a slip in --start or --end is costly."""
    peaks = columns.array(flares, "peak")
    if len(peaks) and max(peaks.min() - (facts.start or peaks.min()), (facts.end or 0) - peaks.max()) > _LONGEST_CALM:
        batch.notes.add(
            f"{name} has flares from {times.spell(peaks.min())[:10]} to {times.spell(peaks.max())[:10]} only, and the "
            "rest of --start to --end will count as quiet. If that is wrong, ingest it again with the right span."
        )


def _spans(flares: pa.Table, stated: set[tuple[int, int]] | None, facts: ListFacts) -> set[tuple[int, int]]:
    if facts.start is not None and facts.end is not None:
        return {(facts.start, min(facts.end, times.now()))}
    days = columns.array(flares, "peak") // DAY * DAY
    if stated is None and len(days):
        last = int(days.max()) + DAY
        # A list that reaches today knows nothing of the hours to come.
        stated = {(int(days.min()), times.now() if last - DAY <= times.now() < last else last)}
    return {(facts.start or start, facts.end or end) for start, end in stated or ()}


def add_flares(sheet: Sheet, batch: Batch, source: str, scale: str | None = None) -> pa.Table:
    """Add a table's flares to the batch, and return them."""
    sheet = _goes_rows(sheet, batch)
    start, peak, end = (
        sheet.times(name) if name in sheet else np.full(len(sheet), NO_TIME) for name in ("start", "peak", "end")
    )
    flux = sheet.convert("goes_class", class_flux, math.nan, float)
    sheet.reject(peak == NO_TIME, "the peak time is missing")
    sheet.reject(np.isnan(flux), "the class is missing")
    peak = _past_midnight(peak, start)
    end = _past_midnight(end, peak)
    numbers = _region_numbers(sheet, peak)
    cells = {
        **{name: pa.array(at, mask=at == NO_TIME) for name, at in (("start", start), ("peak", peak), ("end", end))},
        "goes_class": pc.replace_substring(pc.utf8_upper(pc.utf8_trim_whitespace(sheet.cells["goes_class"])), ",", "."),
        "flux": flux,
        "noaa_ar": pa.array(numbers, mask=numbers == 0),
        "scale": [scale] * len(sheet) if scale else _scales(sheet, peak),
        "source": [source] * len(sheet),
    }
    flares = sheet.kept(columns.build(schemas.FLARES.schema, cells))
    batch.add(schemas.FLARES, flares)
    return flares


def _goes_rows(sheet: Sheet, batch: Batch) -> Sheet:
    """HEK repeats a flare under several reporters, and SWPC lists radio bursts among its X-ray events."""
    chosen = np.ones(len(sheet), bool)
    if "event_type" in sheet and (x_ray := sheet.convert("event_type", str.upper, "", object) == "XRA").any():
        chosen &= x_ray
    if "reporter" in sheet:
        reporters = sheet.convert("reporter", str.upper, "", object)
        with_class = Counter(reporters[sheet.convert("goes_class", bool, False, bool)])
        if with_class:
            chosen &= reporters == ("SWPC" if "SWPC" in with_class else with_class.most_common()[0][0])
    batch.passed_over["other_events"] += int((~chosen).sum())
    return sheet if chosen.all() else sheet.only(chosen)


def _past_midnight(later: Array, earlier: Array) -> Array:
    """Lists that give one date per flare put a time after midnight a day too early."""
    known = (later != NO_TIME) & (earlier != NO_TIME)
    return later + DAY * (known & (later + 12 * HOUR < earlier) & (later + DAY > earlier))


def _region_numbers(sheet: Sheet, peak: Array) -> Array:
    """Since region 10000 lists have often dropped the fifth digit. The last true 9000s flared for some weeks more."""
    if "noaa_ar" not in sheet:
        return np.zeros(len(sheet), np.int32)
    numbers = sheet.convert("noaa_ar", region_numbers.listed_number, 0, np.int32)
    short = (numbers > 0) & (numbers < np.where(peak < _REGION_10000_FROM + 100 * DAY, 9000, 10_000))
    return np.where(short & (peak >= _REGION_10000_FROM), numbers + 10_000, numbers)


def _scales(sheet: Sheet, peak: Array) -> Array:
    science = (peak >= _GOES_16_FROM) | ("science_flux" in sheet)
    if "satellite" in sheet and "science_flux" not in sheet:
        number = sheet.convert("satellite", lambda text: int(re.sub(r"\D|\.0$", "", text)[-2:] or 0), 0, int)
        science = np.where(number > 0, number >= 16, science)
    if "scale" in sheet:
        stated = sheet.convert("scale", str.lower, "", object)
        science = np.where(np.isin(stated, SCALES), stated == SCIENCE, science)
    return np.where(science, SCIENCE, OPERATIONAL)
