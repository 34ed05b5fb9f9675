"""`verify`: score anyone's forecasts against the store's flares."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.archive import flares, regions, sources
from flareless.archive.layout import Layout
from flareless.archive.sheet import NO_TIME, Sheet, read_sheet, whole_number
from flareless.errors import EXAMPLES, BadInput, FlarelessError, UsageError
from flareless.forecasting import skill
from flareless.forecasting.model import CLASSES
from flareless.forecasting.situations import in_view
from flareless.learn.dataset import Target, kept_records
from flareless.learn.events import DISK, Events
from flareless.store import columns, results
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR
from flareless.store.store import Location, Store

TRAILING = 120 * DAY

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
    },
    ("issue_time", "goes_class", "horizon_h", "probability"),
)


@dataclass(frozen=True)
class Verified:
    """`scores` has an entry per scope, class and horizon. `unknown` rows have a window that no flare list covers."""

    source: str
    rows: int
    unknown: int
    set_aside: int
    reasons: list[str]
    flux_scale: str
    scores: list[dict[str, Any]]
    simulated: bool


def verify(
    forecasts: str | os.PathLike[str],
    *,
    store: Location = None,
    threshold: float = 0.5,
    scale: str | None = None,
    nrt: bool = False,
    day_first: bool | None = None,
) -> Verified:
    """Score a forecast table beside climatology and persistence, and keep the result for the report.

    TSS and HSS take a probability of `threshold` or more as a yes. With `nrt`, HARP numbers are near-real-time ones.
    """
    if not 0 < threshold < 1:
        raise UsageError(f"--threshold is {threshold}; give a probability between 0 and 1")
    opened = Store.open(store)
    files = [member for file in sources.listed([forecasts], opened.root) for member in sources.unpacked(file)]
    parts, reasons = [], []
    for file in files:
        try:
            parts.append(_rows(sheet := read_sheet(file, _LAYOUT, day_first)))
        except BadInput as error:
            raise FlarelessError(f"{file.file_name}: {error}") from None
        reasons += [f"{file.file_name}: {reason}" for reason in sheet.reasons()]
    listed = pa.concat_tables(parts)
    rows = columns.latest(listed, ("time", "harp", "least", "horizon"))
    if not len(rows):
        raise FlarelessError("\n".join([f"{forecasts} holds no forecast that can be read", *reasons[:EXAMPLES]]))
    reasons += [f"{len(listed) - len(rows)} rows repeat a later one's time and target"] * (len(rows) < len(listed))
    stated = set(rows["scale"].unique().to_pylist()) - {""}
    if not scale and len(stated) > 1:
        raise FlarelessError("the forecasts are on both flux scales; verify each apart, or give --scale")
    time, harps = columns.array(rows, "time"), columns.array(rows, "harp")
    nrt = nrt or bool((columns.array(rows, "nrt")).any())
    source = opened.near_real_time if nrt else opened
    events = Events(opened, (int(time[0]), int(time[-1]) + DAY), scale or next(iter(stated), None), regions=source)
    events.regions |= {harp: [-harp] for harp in np.unique(harps[harps < DISK]).tolist()}
    scores = list(_scores(source, events, rows, threshold))
    scored = sum(one["rows"] for one in scores)
    if not scored:
        raise FlarelessError(
            "no forecast can be scored: that takes a flare list that covers its window and, for a HARP, its NOAA "
            "regions. Run `flareless fetch`, or ingest flares and regions"
        )
    name = os.path.basename(os.path.abspath(forecasts))
    verified = Verified(
        name, scored, len(rows) - scored, len(reasons), reasons[:EXAMPLES], events.scale, scores, opened.simulated
    )
    results.save_verification(opened, dataclasses.asdict(verified))
    return verified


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
        numbers = sheet.convert("noaa_ar", regions.noaa_number, 0, int)
        harps = np.where(numbers > 0, -numbers, DISK)
    if "harpnum" in sheet:
        numbers = sheet.convert("harpnum", whole_number, DISK, int)
        harps = np.where(numbers > 0, numbers, harps)
    sheet.reject((time == NO_TIME) | np.isnan(least), "the issue time or the class is missing")
    sheet.reject(~((hours > 0) & (hours <= 24 * 365)), "the horizon is not between 0 hours and a year")
    sheet.reject(~((probability >= 0) & (probability <= 1)), "the probability is not between 0 and 1")
    scales = sheet.convert("flux_scale", _scale, "", object) if "flux_scale" in sheet else [""] * len(sheet)
    nrt = (
        sheet.convert("series", lambda text: text.lower() == "nrt", False, bool)
        if "series" in sheet
        else np.zeros(len(sheet), bool)
    )
    cells = {"time": time, "harp": harps, "least": least, "horizon": hours, "probability": probability, "nrt": nrt}
    return sheet.kept(pa.table(cells | {"scale": pa.array(scales, pa.string())}))


def _scale(text: str) -> str:
    if text.lower() not in flares.SCALES:
        raise BadInput(f"{text!r} is not {' or '.join(flares.SCALES)}")
    return text.lower()


def _least(text: str) -> float:
    try:
        return Target.of(1, text.strip("+≥>= ")).least
    except UsageError:
        raise BadInput(f"{text!r} is not C, M or X, or a class from C1.0 up") from None


def _class_name(flux: float) -> str:
    letter = max((name for name, least in CLASSES.items() if flux >= least), key=CLASSES.__getitem__)
    return letter if flux == CLASSES[letter] else f"{letter}{flux / CLASSES[letter]:g}"


def _scores(store: Store, events: Events, rows: pa.Table, threshold: float) -> Iterator[dict[str, Any]]:
    time, harps, least, hours, probability = (columns.array(rows, name) for name in rows.column_names[:5])
    days = np.arange((time[0] - TRAILING) // DAY * DAY, time[-1], DAY)
    records, _ = kept_records(store, (int(days[0]) - DAY, int(time[-1])), ["harpnum"])
    day, latest = in_view(records, days)
    seen = {True: (np.full(len(days), DISK), days), False: (columns.array(records, "harpnum")[latest], days[day])}
    for on_disk, level, horizon in sorted(
        set(zip((harps == DISK).tolist(), least.tolist(), hours.tolist(), strict=True))
    ):
        span, chosen = (
            round(horizon * HOUR),
            np.flatnonzero(((harps == DISK) == on_disk) & (least == level) & (hours == horizon)),
        )
        label = events.flaring(harps[chosen], time[chosen], time[chosen] + span, level)
        # A known flare does not make an uncovered window scorable: only its quiet twins would be dropped.
        known = ~np.isnan(events.flaring(harps[chosen], time[chosen], time[chosen] + span, math.inf))
        if not known.any():
            continue
        own, at, label = harps[chosen[known]], time[chosen[known]], label[known] == 1
        past = (own, at) if not len(seen[on_disk][0]) else seen[on_disk]
        baselines = {
            "climatology": _trailing_rate(events, *past, span, level, at, float(label.mean())),
            "persistence": np.nan_to_num(events.flaring(own, at - span, at, level)),
        }
        scores = skill.score(probability[chosen[known]], label, skill.blocks_of(events, own, at), baselines, threshold)
        yield {
            "scope": "full disk" if on_disk else "regions",
            "goes_class": _class_name(level),
            "horizon_h": horizon,
        } | scores


def _trailing_rate(
    events: Events, harps: Array, time: Array, span: int, level: float, at: Array, otherwise: float
) -> Array:
    """The event rate of the windows that closed in the 120 days before each time in `at`."""
    labels = events.flaring(harps, time, time + span, level)
    closed, running = (time + span)[~np.isnan(labels)], np.r_[0, np.cumsum(labels[~np.isnan(labels)])]
    first, last = closed.searchsorted(at - TRAILING, "right"), closed.searchsorted(at, "right")
    return np.where(last > first, (running[last] - running[first]) / np.maximum(last - first, 1), otherwise)
