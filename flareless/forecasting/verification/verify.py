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

from flareless.arguments import typed
from flareless.errors import EXAMPLES, FlarelessError, UsageError
from flareless.forecasting.model import CLASSES
from flareless.forecasting.situations import in_view
from flareless.forecasting.verification import readers, skill
from flareless.learn.data.dataset import kept_records
from flareless.learn.data.labels import DISK, Events
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.contents import results
from flareless.store.schemas import DAY, HOUR
from flareless.store.store import Location, Store
from flareless.tables import inputs

TRAILING = 120 * DAY


@dataclass(frozen=True)
class Verified:
    """`scores` has an entry per scope, class and horizon. `unknown` rows cannot be scored.

    Of those, `unknown_harps` are of HARPs whose regions are not known, and the rest have a window that no flare list
    covers. `in_outage` counts the rows issued while a service was down, and `series` is whose HARP numbers were used.
    """

    source: str
    rows: int
    unknown: int
    unknown_harps: int
    in_outage: int
    series: str
    set_aside: int
    reasons: list[str]
    flux_scale: str
    scores: list[dict[str, Any]]
    simulated: bool


@typed
def verify(
    forecasts: Any,
    *,
    store: Location = None,
    threshold: float = 0.5,
    scale: str | None = None,
    nrt: bool | None = None,
    day_first: bool | None = None,
) -> Verified:
    """Score files or a data frame of forecasts beside climatology and persistence, and keep the result for the report.

    TSS and HSS take a probability of `threshold` or more as a yes. `nrt` says whether HARP numbers are
    near-real-time ones, for a table without a `series` column.
    """
    if not 0 < threshold < 1:
        raise UsageError(f"--threshold is {threshold}; give a probability between 0 and 1")
    opened, given = Store.open(store), inputs.one_or_many(forecasts)
    files = inputs.listed(given, opened.root)
    rows, reasons = readers.read(files, day_first)
    stated = set(rows["scale"].unique().to_pylist()) - {""}
    if not scale and len(stated) > 1:
        raise FlarelessError("the forecasts are on both flux scales; verify each apart, or give --scale")
    time, harps = columns.array(rows, "time"), columns.array(rows, "harp")
    period = (int(time[0]), int(time[-1]) + DAY)
    nrt = _is_nrt(opened, rows.filter(harps > 0), period) if nrt is None else nrt
    source = opened.near_real_time if nrt else opened
    events = Events(opened, period, scale or next(iter(stated), None), regions=source)
    events.regions |= {harp: [-harp] for harp in np.unique(harps[harps < DISK]).tolist()}
    scores = list(_scores(source, events, rows, threshold))
    scored = sum(one["rows"] for one in scores)
    if not scored:
        raise FlarelessError(
            "no forecast can be scored: that takes a flare list that covers its window and, for a HARP, its NOAA "
            "regions. Run `flareless fetch`, or ingest flares and regions"
        )
    verified = Verified(
        source=os.path.basename(os.path.commonpath([file.name for file in files])) or "forecasts",
        rows=scored,
        unknown=len(rows) - scored,
        unknown_harps=int((~np.isin(harps, [DISK, *events.regions])).sum()),
        in_outage=int(columns.array(rows, "in_outage").sum()),
        series="near-real-time" if nrt else "definitive",
        set_aside=len(reasons),
        reasons=reasons[:EXAMPLES],
        flux_scale=events.scale,
        scores=scores,
        simulated=opened.simulated,
    )
    results.save_verification(opened, dataclasses.asdict(verified))
    return verified


def _is_nrt(store: Store, of_harps: pa.Table, period: tuple[int, int]) -> bool:
    """The two series give one number to different regions, so a wrong guess would give wrong scores."""
    stated = set(of_harps["series"].unique().to_pylist()) - {""}
    if len(stated) > 1:
        raise FlarelessError("the forecasts have both near-real-time and definitive HARP numbers; verify each apart")
    if stated or not store.near_real_time.has(schemas.RECORDS):
        return stated == {"nrt"}
    nrt, definitive = (len(kept_records(one, period, ["harpnum"])[0]) > 0 for one in (store.near_real_time, store))
    if nrt and definitive and len(of_harps):
        raise UsageError("the store has both series for this period; give --nrt or --definitive for the HARP numbers")
    return nrt and not definitive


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
