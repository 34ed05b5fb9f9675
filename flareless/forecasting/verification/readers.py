"""Read anyone's forecasts: tables, SWPC's reports and Flare Scoreboard submissions."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.archive.ingest import flare_tables, noaa_forecasts
from flareless.errors import BadInput, UsageError
from flareless.forecasting.result import IN_SAMPLE, OUTAGE
from flareless.forecasting.verification import scoreboard
from flareless.learn.data.labels import DISK
from flareless.learn.data.target import Target
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.schemas import HOUR
from flareless.sun import goes, regions
from flareless.tables import inputs, region_numbers
from flareless.tables.headings import Layout, unit_of
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import NO_TIME, Sheet, read_sheet, whole_number

NOAA = "NOAA"
LAYOUT = Layout.of(
    ("issue_time", "goes_class", "horizon_h", "probability"),
    ("harpnum", "noaa_ar", "noaa_ars", "lead_h", "model", "longitude", "flux_scale", "series", "notes", "in_sample"),
    numeric=("longitude",),
).also(model=("method", "model_name", "method_name", "forecaster"), lead_h=("lead", "lead_time"), longitude=("lon",))

# `time` is the window's start, `lead` hours after the issue. `target` is a HARP, DISK, or minus a NOAA number.
ROWS = pa.schema(
    [
        *((name, pa.int64()) for name in ("time", "target")),
        *((name, pa.float64()) for name in ("least", "horizon", "lead", "probability", "longitude")),
        *((name, pa.string()) for name in ("method", "file", "scale", "series")),
        *((name, pa.bool_()) for name in ("in_outage", "in_sample")),
    ]
)
_UNSTATED = {"method": "", "file": "", "scale": "", "series": "", "in_outage": False, "in_sample": False}
_ABOVE_ONE = "the probability is above 1"
_WHOLE_DISK = re.compile(r"(full|whole)?[ _-]*(dis[kc]|sun)", re.IGNORECASE)


@dataclass
class Reading:
    """Rows of ROWS, and the reasons for what was set aside."""

    rows: pa.Table
    reasons: list[str] = field(default_factory=list)

    @property
    def above_one(self) -> list[str]:
        return [reason for reason in self.reasons if reason.endswith(_ABOVE_ONE)]


def read(files: Sequence[InputFile], layout: Layout, day_first: bool | None) -> Reading:
    parts: list[pa.Table] = []
    reports: list[dict[str, Any]] = []
    submitted: list[dict[str, Any]] = []
    reasons = []
    for file in (member for packed in files for member in inputs.unpacked(packed)):
        try:
            content = file.read()
            if noaa_forecasts.is_report(content):
                rows, faults = noaa_forecasts.rows_of_reports(content)
                reports += rows
            elif scoreboard.is_submission(content):
                rows, faults = _of_submissions(content)
                submitted += [row | {"file": file.name} for row in rows]
            else:
                sheet = read_sheet(file, layout, day_first)
                parts.append(_of_sheet(sheet, file.name))
                faults = sheet.reasons()
        except BadInput as error:
            faults = [str(error)]
        reasons += [f"{file.file_name}: {fault}" for fault in faults]
    parts.append(of_noaa(pa.Table.from_pylist(reports, schemas.NOAA_FORECASTS.schema)))
    parts.append(pa.Table.from_pylist(submitted, ROWS))
    return Reading(_completed(pa.concat_tables(parts)), reasons)


def _completed(rows: pa.Table) -> pa.Table:
    filled = {name: rows[name].fill_null(value) for name, value in _UNSTATED.items()}
    return columns.changed(rows, time=columns.array(rows, "time") // 1000 * 1000, **filled)


def of_noaa(issued: pa.Table) -> pa.Table:
    """From rows of NOAA_FORECASTS."""
    time, numbers = columns.array(issued, "time"), columns.array(issued, "noaa_ar", 0)
    hours = np.full(len(time), 24.0)
    cells = {
        "time": time,
        "target": np.where(numbers > 0, -numbers, DISK),
        "least": [_least(letter) for letter in issued["goes_class"].to_pylist()],
        "horizon": hours,
        "lead": _in_whole_windows((time - columns.array(issued, "issued")) / HOUR, hours),
        "probability": issued["probability"],
        "method": [NOAA] * len(time),
        "scale": _scale_in_use(time),
    }
    return _completed(columns.build(ROWS, cells))


def _in_whole_windows(lead: Any, horizon: Any) -> Any:
    """A forecast that is issued at 22:00, or at noon, for the day from midnight is one for day 1."""
    step = np.minimum(horizon, 24)
    return np.maximum(np.floor(lead / step + 0.25), 0) * step


def _scale_in_use(time: Any) -> Any:
    """A forecaster meant the classes that NOAA gave out at the time."""
    return np.where(time < flare_tables.SCIENCE_FROM, goes.OPERATIONAL, goes.SCIENCE)


def _of_submissions(content: bytes) -> tuple[list[dict[str, Any]], list[str]]:
    rows, faults = [], []
    for submission in scoreboard.submissions(content):
        for window in submission.windows:
            try:
                shared = _of_window(submission, window)
            except BadInput as error:
                faults.append(str(error))
                continue
            for name, probability in _exceedances(window):
                try:
                    rows.append(shared | {"least": _least(name), "probability": _fraction(probability)})
                except BadInput as error:
                    faults.append(f"class {name}: {error}")
    return rows, faults if rows or faults else ["it holds no forecast"]


def _of_window(submission: scoreboard.Submission, window: scoreboard.Window) -> dict[str, Any]:
    issued, start, end = map(scoreboard.instant, (submission.issued, window.start, window.end))
    minutes = round((end - start) / schemas.MINUTE)
    hours = float(round(minutes / 60)) if minutes > 600 else minutes / 60  # Some end their day at 23:59.
    if not 0 < hours <= 24 * 365:
        raise BadInput("the window is not between 0 hours and a year long")
    harp, listed = submission.region(window)
    number = int(regions.full_numbers(listed, start))
    if regions.misfit(number, start):
        raise BadInput(f"NOAA region {listed} was not on the disk at that time")
    return {
        "time": start,
        "target": harp or -number or DISK,
        "horizon": hours,
        "lead": float(_in_whole_windows((start - issued) / HOUR, hours)),
        "method": submission.method,
        "scale": _scale(submission.flux_scale) if submission.flux_scale else str(_scale_in_use(start)),
        "in_sample": submission.in_sample,
    }


def _exceedances(window: scoreboard.Window) -> Iterator[tuple[str, Any]]:
    """Beside M+, M is that class alone. By itself it is taken for M and above, as in NOAA's own forecasts."""
    return ((name, value) for name, value in window.probabilities.items() if f"{name}+" not in window.probabilities)


def _fraction(value: Any) -> float:
    try:
        probability = float(value)
    except (TypeError, ValueError):
        raise BadInput(f"the probability {value!r:.40} is not a number") from None
    if not 0 <= probability <= 1:
        raise BadInput(_ABOVE_ONE if 1 < probability <= 100 else "the probability is not between 0 and 1")
    return probability


def _of_sheet(sheet: Sheet, file: str) -> pa.Table:
    if not len(sheet):
        return ROWS.empty_table()
    issued, hours = sheet.times("issue_time"), _hours(sheet, "horizon_h")
    lead = _hours(sheet, "lead_h") if "lead_h" in sheet else np.zeros(len(sheet))
    least = sheet.convert("goes_class", _least, math.nan, float)
    sheet.reject((issued == NO_TIME) | np.isnan(least), "the issue time or the class is missing")
    sheet.reject(~((hours > 0) & (hours <= 24 * 365)), "the horizon is not between 0 hours and a year")
    sheet.reject(~((lead >= 0) & (lead <= 24 * 365)), "lead_h is not between 0 hours and a year")
    time = np.maximum(issued, 0) + np.rint(np.nan_to_num(lead).clip(0, 24 * 365) * HOUR).astype(np.int64)
    # NOAA's leads of 2, 26 and 50 hours are days 1 to 3.
    lead = np.where((hours >= 24) & (lead % 24 <= 3), lead - lead % 24, lead)

    def optional(name: str, parse: Callable[[str], Any], missing: Any) -> Array:
        return sheet.convert(name, parse, missing, object) if name in sheet else np.full(len(sheet), missing, object)

    marked = optional("in_sample", lambda text: text.lower() not in ("false", "no", "0", "0.0"), False)
    cells = {
        "time": time,
        "target": _targets(sheet, time),
        "least": least,
        "horizon": hours,
        "lead": lead,
        "probability": _probabilities(sheet),
        "method": optional("model", str, ""),
        "file": [file] * len(sheet),
        "scale": optional("flux_scale", _scale, ""),
        "series": optional("series", lambda text: "nrt" if "nrt" in text.lower() else "definitive", ""),
        "in_outage": optional("notes", lambda text: text.startswith(OUTAGE), False),
        "in_sample": marked | optional("notes", lambda text: IN_SAMPLE in text, False),
    }
    if "longitude" in sheet:
        cells["longitude"] = sheet.numbers("longitude")
    return sheet.kept(columns.build(ROWS, cells))


def _hours(sheet: Sheet, name: str) -> Array:
    """As 24, or as 24 h. A heading may not give another unit."""
    unit = unit_of(sheet.headings[name])
    if unit and not unit.lower().startswith("h"):
        raise BadInput(f"{sheet.headings[name]!r} is not in hours")
    sheet.cells[name] = pc.replace_substring_regex(sheet.text(name), r"(?i)(\d) ?h(ours?|rs?)? *$", r"\1")
    return sheet.numbers(name)


def _targets(sheet: Sheet, time: Array) -> Array:
    """A row is for its HARP, or else for its NOAA region. Only a row that names neither is for the full disk."""
    harps = np.full(len(sheet), DISK)
    if "harpnum" in sheet:
        harps = sheet.convert("harpnum", _or_disk(whole_number), DISK, int)
        harps[harps == 0] = DISK
    name = "noaa_ar" if "noaa_ar" in sheet else "noaa_ars"
    if name not in sheet:
        return harps
    by_region, listed = harps == DISK, np.zeros(len(sheet), int)
    listed[by_region] = sheet.only(by_region).convert(name, _or_disk(region_numbers.listed_number), 0, int).clip(0)
    numbers = regions.full_numbers(listed, time)
    misfits = regions.misfit(numbers, time)
    if misfits.sum() > np.count_nonzero(numbers) / 2:
        heading = sheet.headings[name]
        raise BadInput(
            f"the numbers under {heading!r} are not those of NOAA's regions on their dates. "
            f"If they are HARP numbers, give --column 'harpnum={heading}'"
        )
    sheet.reject(misfits, "NOAA had no region of that number on the disk at that time")
    return np.where(numbers > 0, -numbers, harps)


def _or_disk(parse: Callable[[str], int]) -> Callable[[str], int]:
    return lambda text: DISK if _WHOLE_DISK.fullmatch(text) else parse(text)


def _probabilities(sheet: Sheet) -> Array:
    in_percent = sheet.convert("probability", lambda text: text.endswith("%"), False, bool)
    in_percent |= bool(re.search("%|percent", sheet.headings["probability"], re.IGNORECASE))
    sheet.cells["probability"] = pc.utf8_trim(sheet.cells["probability"], " %")
    values = sheet.numbers("probability") / np.where(in_percent, 100, 1)
    sheet.reject((values > 1) & (values <= 100) & ~in_percent, _ABOVE_ONE)
    sheet.reject(~((values >= 0) & (values <= 1)), "the probability is not between 0 and 1")
    return values


def _scale(text: str) -> str:
    if text.lower() not in goes.SCALES:
        raise BadInput(f"{text!r} is not {' or '.join(goes.SCALES)}")
    return text.lower()


def _least(text: str) -> float:
    try:
        return Target.of(1, text.strip("+≥>= ")).least
    except UsageError:
        raise BadInput(f"{text!r} is not C, M or X, or a class from C1.0 up") from None
