"""A forecast for programs: as CSV, as JSON and as a Flare Scoreboard submission. `desk` writes it for people."""

from __future__ import annotations

import csv
import io
import itertools
import json
from collections.abc import Iterator
from typing import Any

from flareless.errors import UsageError
from flareless.forecasting.desk.page import as_page
from flareless.forecasting.desk.terminal import as_table
from flareless.forecasting.result import Forecast, Target
from flareless.store.schemas import HOUR
from flareless.sun import goes, times


def as_csv(forecast: Forecast) -> str:
    """A row for each target, class and window. Several days add `lead_h`; they or `by` "noaa" add the interval."""
    number = "noaa_ar" if forecast.by == "noaa" else "harpnum"
    names = ["issue_time", number, "goes_class", "horizon_h", "probability", "flux_scale", "series", "basis"]
    added = ["lead_h"] if forecast.days > 1 else []
    if forecast.days > 1 or forecast.by == "noaa":
        added += ["low", "high"]
    lines = [",".join([*names, "noaa_ars", "age_h", "notes", *added]) + "\n"]
    for target, rows in forecast.with_rows():
        start, about = f"{target['issue_time']},{_cell(target.get(number))}", _about(forecast, target)
        for row in rows:
            ending = "".join([f",{_cell(row[name])}" for name in added])
            lines.append(
                f"{start},{row['goes_class']},{row['horizon_h']:g},{row['probability']},{row['flux_scale']},"
                f"{row['series']},{row['basis']},{about}{ending}\n"
            )
    return "".join(lines)


def _cell(value: object) -> str:
    return "" if value is None else str(value)


def _about(forecast: Forecast, target: Target) -> str:
    """The cells that a target's rows share. Only these can need quoting."""
    cells = " ".join(map(str, target["noaa_ars"])), target["age_h"], "; ".join(forecast.problems + target["notes"])
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def as_json(forecast: Forecast) -> str:
    """Each row says whether it is in-sample, so that `verify` can tell from the rows alone."""
    rows = [row | {"in_sample": target["in_sample"]} for target, own in forecast.with_rows() for row in own]
    return json.dumps(vars(forecast) | {"forecasts": rows}) + "\n"


def as_scoreboard(forecast: Forecast) -> str:
    issue_times = {target["issue_time"] for target in forecast.targets}
    if len(issue_times) != 1:
        raise UsageError("a Scoreboard submission holds one issue time; give --at, or take --format csv")
    disk: list[dict[str, Any]] = []
    regions: list[dict[str, Any]] = []
    for target, rows in forecast.with_rows():
        if ids := _region_ids(target):
            regions += [{"region_ids": ids} | window for window in _windows(target, rows)]
        else:
            disk += _windows(target, rows)
    submission: dict[str, Any] = {
        "model": {"short_name": "flareless", "spase_id": ""},
        "issue_time": issue_times.pop(),
        "mode": "forecast" if forecast.kind.startswith("live") else "historical",
        "full_disk_forecasts": disk,
        "region_forecasts": regions,
    }
    # These two keys are ours, for `verify`. A live forecast of today's classes goes to the Scoreboard without them.
    if submission["mode"] == "historical" or forecast.model["flux_scale"] != goes.SCIENCE:
        submission["flux_scale"] = forecast.model["flux_scale"]
    if any(target["in_sample"] for target in forecast.targets):
        submission["in_sample"] = True
    return json.dumps({"forecast_submission": submission}, indent=1) + "\n"


def _region_ids(target: Target) -> list[dict[str, Any]]:
    numbers = [target["noaa_ar"]] if target["noaa_ar"] else target["noaa_ars"]
    ids = [{"type": "NOAA", "number": number} for number in numbers]
    if target["harpnum"] is not None:
        ids.append({"type": "HARP", "number": target["harpnum"]})
    return ids


def _windows(target: Target, rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    issued = times.parse(target["issue_time"])
    for (lead, hours), classes in itertools.groupby(rows, lambda row: (row["lead_h"], row["horizon_h"])):
        start = issued + lead * HOUR
        yield {
            "prediction_window": {"start_time": times.spell(start), "end_time": times.spell(start + hours * HOUR)},
            "flare_probabilities": [_chance(row) for row in classes],
        }


def _chance(row: dict[str, Any]) -> dict[str, Any]:
    chance = {"class": f"{row['goes_class']}+", "probability": row["probability"]}
    if row["low"] is not None:
        chance["uncertainty"] = round((row["high"] - row["low"]) / 2, 6)
    return chance


WRITERS = {"table": as_table, "csv": as_csv, "json": as_json, "scoreboard": as_scoreboard, "html": as_page}
BY_SUFFIX = {".csv": "csv", ".json": "json", ".html": "html", ".htm": "html"}
