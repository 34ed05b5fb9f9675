"""Read the flare probabilities that NOAA issued: its daily report (the RSGA), its 3-day predictions, or a table."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.archive.batch import Batch
from flareless.archive.ingest import sunspots
from flareless.errors import BadInput
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR
from flareless.sun import times
from flareless.tables.headings import Layout
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import NO_TIME, Sheet, read_sheet

NOTICE = 2 * HOUR  # NOAA issues its forecast at 22:00 on the eve of day 1.


def _headings_of(letter: str, day: int) -> tuple[str, ...]:
    with_day = [form.format(letter, day) for form in ("{}_class_{}_day", "{}_day{}", "{}_class_day{}", "{}_d{}")]
    if day > 1:
        return tuple(with_day)
    return (
        *with_day,
        *(form.format(letter) for form in ("{}_flare_probability", "{}_class", "class_{}", "p_{}", "{}")),
    )


_BY_CLASS_AND_DAY = {f"{letter}_day{day}": (letter.upper(), day) for letter in "cmx" for day in (1, 2, 3)}
LAYOUT = Layout(
    {
        "issued": ("issue_time", "issue_date", "issued_at", "date_issued"),
        # A plain `date` could be either, and would put every forecast a day out.
        "time": ("window_start", "valid_date", "observed_date", "start"),
        "day": ("lead_day", "forecast_day"),
        "lead_h": (),
        "noaa_ar": sunspots.LAYOUT.spellings["noaa_ar"],
        "goes_class": ("class", "flare_class"),
        "probability": ("prob", "percent"),
        **{name: _headings_of(letter.lower(), day) for name, (letter, day) in _BY_CLASS_AND_DAY.items()},
    },
    (),
)

_REPORT = re.compile(r"^\W*(?:SDF Number +\d+ Issued at \d{4}Z on|:Prediction_dates:) +(.*)", re.I | re.M)
_FIRST_DAY = re.compile(r"Event Probabilities (?:for )?(\d\d? [a-z]{3})", re.IGNORECASE)
_DISK = re.compile(r"^ *Class[ _]([MX]) +(\d{1,3})[/ ]+(\d{1,3})[/ ]+(\d{1,3}) *$", re.I | re.M)
_REGION = re.compile(r"^ *(\d{4,5}) +(\d+) +(\d+) +(\d+) +\d+ *$", re.MULTILINE)


def read(file: InputFile, batch: Batch, layout: Layout = LAYOUT, day_first: bool | None = None) -> list[str]:
    """Add a file's forecasts to the batch. Returns the reasons for those that were set aside."""
    content = file.read()
    if is_report(content):
        rows, reasons = rows_of_reports(content)
        for row in rows:
            batch.add_row(schemas.NOAA_FORECASTS, row)
        return reasons
    sheet = read_sheet(file, layout, day_first)
    batch.add(schemas.NOAA_FORECASTS, _rows_of_table(sheet))
    return sheet.reasons()


def is_report(content: bytes) -> bool:
    """Whether this is SWPC's own text. One that came by mail has the mail's headers above it."""
    return bool(_REPORT.search(_text(content[:16_384])))


def rows_of_reports(content: bytes) -> tuple[list[dict[str, Any]], list[str]]:
    """Rows of NOAA_FORECASTS from one report or several joined, and the reasons for those that cannot be read."""
    _, *parts = _REPORT.split(_text(content))
    if not parts:
        raise BadInput("this is not one of SWPC's forecast reports")
    rows, reasons = [], []
    for dated, body in zip(parts[::2], parts[1::2], strict=True):
        try:
            rows += _rows_of_report(_first_day(dated, body), body)
        except BadInput as error:
            reasons.append(f"the report of {' '.join(dated.split()[:3])}: {error}")
    return rows, reasons


def _text(content: bytes) -> str:
    return re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", "replace")).replace("\t", " ")


def _first_day(dated: str, body: str) -> int:
    """The RSGA names its days without a year, and is now and then dated wrongly itself."""
    date = times.parse(" ".join(dated.split()[:3]))
    if ":Whole_Disk_Flare_Prob:" in body:
        return date
    found = _FIRST_DAY.search(body)
    if not found:
        raise BadInput("it has no event probabilities")
    for day in (date + DAY, date, date + 2 * DAY):
        if f"{np.datetime64(day, 'ms').item():%d %b}".lower() == found[1].lower().zfill(6):
            return day
    raise BadInput(f"its probabilities are for {found[1]}, which is not the next day")


def _rows_of_report(first_day: int, body: str) -> list[dict[str, Any]]:
    disk = {letter.upper(): percents for letter, *percents in _DISK.findall(body)}
    if len(disk) < 2:
        raise BadInput("it lacks the probabilities of M or X flares")
    given: list[tuple[int, int | None, str, str]]
    given = [(day, None, letter, percent) for letter in disk for day, percent in enumerate(disk[letter])]
    for number, *percents in _REGION.findall(body.partition(":Reg_Prob:")[2]):
        region = int(sunspots.full_numbers(int(number), first_day))
        given += [(0, region, letter, percent) for letter, percent in zip("CMX", percents, strict=True)]
    if any(int(percent) > 100 for *_, percent in given):
        raise BadInput("a probability is above 100%")
    return [
        {"time": first_day + day * DAY, "issued": first_day - NOTICE, "noaa_ar": region}
        | {"goes_class": letter, "probability": int(percent) / 100}
        for day, region, letter, percent in given
    ]


def _rows_of_table(sheet: Sheet) -> pa.Table:
    """A row holds one probability with its class, or has a column for each class and day."""
    time, issued = _times(sheet)
    numbers = sunspots.region_column(sheet, time) if "noaa_ar" in sheet else np.zeros(len(sheet), np.int32)
    if "probability" in sheet and "goes_class" in sheet:
        meanings = {"probability": (sheet.convert("goes_class", _letter, "", object), 1)}
        sheet.reject(meanings["probability"][0] == "", "the class is missing")
    else:
        meanings = {
            name: (np.full(len(sheet), letter), day)
            for name, (letter, day) in _BY_CLASS_AND_DAY.items()
            if name in sheet
        }
    if not meanings:
        raise BadInput("no columns hold a class and a probability, or m_day1 and the like; name them with --column")
    probabilities = _fractions(sheet, list(meanings))
    parts = []
    for name, (letters, day) in meanings.items():
        cells = {"time": time + (day - 1) * DAY, "issued": issued, "noaa_ar": pa.array(numbers, mask=numbers == 0)}
        cells |= {"goes_class": letters, "probability": probabilities[name]}
        rows = sheet.kept(columns.build(schemas.NOAA_FORECASTS.schema, cells))
        # NOAA's least probability is 1%. Its tables write 0 where it gave none.
        parts.append(rows.filter(columns.array(rows, "probability") > 0))
    return pa.concat_tables(parts)


def _times(sheet: Sheet) -> tuple[Array, Array]:
    """When each row's window starts, and when it was issued."""
    lead = np.zeros(len(sheet))
    if "lead_h" in sheet:
        lead = sheet.numbers("lead_h") / 24
    elif "day" in sheet:
        lead = sheet.numbers("day") - 1
    sheet.reject(~np.isin(lead, (0, 1, 2)), "the forecast is not for day 1, 2 or 3")
    ahead = np.nan_to_num(lead).clip(0, 2).astype(np.int64) * DAY
    if "issued" not in sheet:
        if "time" not in sheet:
            raise BadInput("say which column is the date of issue or the day forecast: --column issued=… or time=…")
        time = sunspots.summary_times(sheet)
        return time, time - ahead - NOTICE
    issued = sheet.times("issued")
    sheet.reject(issued == NO_TIME, "the time of issue is missing")
    issued = np.maximum(issued, 0)
    if "time" in sheet:
        time = sunspots.summary_times(sheet)
        dated_only = (issued % DAY == 0) & (issued < time)
        return time, np.where(dated_only, issued + DAY - NOTICE, issued)
    issued = np.where(issued % DAY == 0, issued + DAY - NOTICE, issued)
    return (issued // DAY + 1) * DAY + ahead, issued


def _fractions(sheet: Sheet, names: list[str]) -> dict[str, Array]:
    """NOAA writes whole percents, so a table of whole numbers holds percents even if none is above 1."""
    for name in names:
        sheet.cells[name] = pc.utf8_rtrim(sheet.text(name), "% ")
    values = {name: sheet.numbers(name) for name in names}
    given = np.concatenate([column[np.isfinite(column)] for column in values.values()])
    fractional = np.count_nonzero((given > 0) & (given < 1)) > np.count_nonzero(given > 1)
    whole = 1 if fractional else 100
    for name, column in values.items():
        sheet.reject((column < 0) | (column > whole), f"{sheet.headings[name]} is not from 0 to {whole}")
    return {name: column / whole for name, column in values.items()}


def _letter(text: str) -> str:
    found = re.fullmatch(r"(?:>=?|≥)? ?([CMX])(?:1(?:\.0)?)?\+?", text.upper())
    if not found:
        raise BadInput(f"{text!r} is not C, M or X")
    return found[1]
