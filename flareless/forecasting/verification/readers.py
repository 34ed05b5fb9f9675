"""Read anyone's forecasts from tables."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.archive.batch import Batch
from flareless.errors import EXAMPLES, BadInput, FlarelessError, UsageError
from flareless.forecasting.result import OUTAGE
from flareless.learn.data.dataset import Target
from flareless.learn.data.labels import DISK
from flareless.store import columns
from flareless.store.columns import Array
from flareless.sun import goes
from flareless.tables import inputs, region_numbers
from flareless.tables.headings import Layout
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import NO_TIME, Sheet, read_sheet, whole_number

_LAYOUT = Layout(
    {
        "issue_time": ("issue_time", "issued", "time", "start_time"),
        "harpnum": ("harpnum", "harp"),
        "noaa_ar": ("noaa_ar", "noaa", "region"),
        "goes_class": ("goes_class", "class"),
        "horizon_h": ("horizon_h", "horizon", "hours"),
        "probability": ("probability", "prob", "p"),
        "flux_scale": (),
        "series": (),
        "notes": (),
    },
    ("issue_time", "goes_class", "horizon_h", "probability"),
    numeric=("horizon_h",),
)


def read(files: Sequence[InputFile], day_first: bool | None) -> tuple[pa.Table, list[str]]:
    """The forecasts in time order, and what was set aside."""
    parts, batch = [], Batch()
    for source in (member for file in files for member in inputs.unpacked(file)):
        with batch.reading(source.name) as reasons:
            parts.append(_rows(sheet := read_sheet(source, _LAYOUT, day_first)))
            reasons += sheet.reasons()
    faults = [f"{os.path.basename(name)}: {reason}" for name, found in batch.reasons.items() for reason in found]
    if not sum(map(len, parts)):
        raise FlarelessError("\n".join(["no forecast can be read", *faults[:EXAMPLES]]))
    rows = columns.latest(listed := pa.concat_tables(parts), ("time", "harp", "least", "horizon"))
    repeats = len(listed) - len(rows)
    return rows, faults + [f"{repeats} rows repeat a later one's time and target"] * bool(repeats)


def _probabilities(sheet: Sheet) -> Array:
    in_percent = sheet.convert("probability", lambda text: text.endswith("%"), False, bool) | (
        "%" in sheet.headings["probability"]
    )
    sheet.cells["probability"] = pc.utf8_trim(sheet.cells["probability"], " %")
    values = sheet.numbers("probability") / np.where(in_percent, 100, 1)
    if (values > 1).mean() > 0.05:
        raise BadInput("many probabilities are above 1; if they are percentages, head the column 'probability (%)'")
    return values


def _rows(sheet: Sheet) -> pa.Table:
    """A NOAA region stands in `harp` as minus its number, and the full disk as DISK."""
    time, hours = sheet.times("issue_time"), sheet.numbers("horizon_h")
    least = sheet.convert("goes_class", _least, math.nan, float)
    probability, harps = _probabilities(sheet) if len(sheet) else np.zeros(0), np.full(len(sheet), DISK)
    if "noaa_ar" in sheet:
        numbers = sheet.convert("noaa_ar", region_numbers.noaa_number, 0, int)
        harps = np.where(numbers > 0, -numbers, DISK)
    if "harpnum" in sheet:
        numbers = sheet.convert("harpnum", whole_number, DISK, int)
        harps = np.where(numbers > 0, numbers, harps)
    sheet.reject((time == NO_TIME) | np.isnan(least), "the issue time or the class is missing")
    sheet.reject(~((hours > 0) & (hours <= 24 * 365)), "the horizon is not between 0 hours and a year")
    sheet.reject(~((probability >= 0) & (probability <= 1)), "the probability is not between 0 and 1")
    cells = {"time": time, "harp": harps, "least": least, "horizon": hours, "probability": probability}

    def optional(name: str, parse: Callable[[str], Any], missing: Any) -> pa.Array:
        values = sheet.convert(name, parse, missing, object) if name in sheet else [missing] * len(sheet)
        return pa.array(values, pa.scalar(missing).type)

    cells["scale"] = optional("flux_scale", _scale, "")
    cells["series"] = optional("series", lambda text: "nrt" if "nrt" in text.lower() else "definitive", "")
    cells["in_outage"] = optional("notes", lambda text: text.startswith(OUTAGE), False)
    return sheet.kept(pa.table(cells))


def _scale(text: str) -> str:
    if text.lower() not in goes.SCALES:
        raise BadInput(f"{text!r} is not {' or '.join(goes.SCALES)}")
    return text.lower()


def _least(text: str) -> float:
    try:
        return Target.of(1, text.strip("+≥>= ")).least
    except UsageError:
        raise BadInput(f"{text!r} is not C, M or X, or a class from C1.0 up") from None
