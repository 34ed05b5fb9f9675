"""A forecast as a table, as CSV, as JSON, as a Flare Scoreboard submission, and as a page."""

from __future__ import annotations

import csv
import io
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from flareless import rendering
from flareless.errors import UsageError
from flareless.store.schemas import HOUR
from flareless.sun import times

if TYPE_CHECKING:
    from flareless.forecasting.forecast import Forecast

OUTAGE = "not brought up to date"  # Starts the notes of a forecast that a service has failed.


def by_target(forecast: Forecast) -> Iterator[dict[str, Any]]:
    """Each target with its `probabilities` by horizon and then class."""
    grouped: dict[Any, dict[float, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for row in forecast.forecasts:
        grouped[row["issue_time"], row["harpnum"]][row["horizon_h"]][row["goes_class"]] = row["probability"]
    return (target | {"probabilities": grouped[target["issue_time"], target["harpnum"]]} for target in forecast.targets)


def percent(probability: float) -> str:
    """Never 0% or 100%, which no forecast means."""
    if not 0.001 <= probability <= 0.99:
        return "<0.1%" if probability < 0.5 else ">99%"
    return f"{probability:.1%}" if probability < 0.0995 else f"{probability:.0%}"


def as_csv(forecast: Forecast) -> str:
    each = len(forecast.forecasts) // len(forecast.targets)
    lines = [",".join([*forecast.forecasts[0], "noaa_ars", "age_h", "notes"]) + "\n"]
    for at, target in enumerate(forecast.targets):
        # Only what a target's rows share can need quoting.
        about = " ".join(map(str, target["noaa_ars"])), target["age_h"], "; ".join(forecast.problems + target["notes"])
        csv.writer(ending := io.StringIO(), lineterminator="\n").writerow(about)
        start, end = (
            f"{target['issue_time']},{'' if target['harpnum'] is None else target['harpnum']}",
            ending.getvalue(),
        )
        lines += [
            f"{start},{row['goes_class']},{row['horizon_h']:g},{row['probability']},{row['flux_scale']},"
            f"{row['series']},{row['basis']},{end}"
            for row in forecast.forecasts[at * each : (at + 1) * each]
        ]
    return "".join(lines)


def as_json(forecast: Forecast) -> str:
    return json.dumps(vars(forecast)) + "\n"


def as_table(forecast: Forecast) -> str:
    targets = list(by_target(forecast))
    windows = [f"{name}+ {hours:g}h" for hours, classes in targets[0]["probabilities"].items() for name in classes]
    marks = {note: number for number, note in enumerate(dict.fromkeys(n for one in targets for n in one["notes"]), 1)}
    rows = [
        [
            target["issue_time"][:16].replace("T", " "),
            "full disk" if target["harpnum"] is None else str(target["harpnum"]),
            ",".join(map(str, target["noaa_ars"])),
            *(percent(p) for classes in target["probabilities"].values() for p in classes.values()),
            "" if target["age_h"] is None else f"{target['age_h']:.1f}h",
            "".join(f"[{marks[note]}]" for note in target["notes"]),
            "; ".join(f"{name} {share:+.1f}" for name, share in target["drivers"].items()) or target["basis"],
        ]
        for target in targets
    ]
    lines = [
        f"A {forecast.kind}, on the {forecast.model['flux_scale']} flux scale, by the {forecast.model['name']} model."
    ]
    lines += rendering.table([["UTC", "HARP", "NOAA", *windows, "age", "notes", "drivers (log odds of M+)"], *rows])
    lines += [f"[{number}] {note}" for note, number in marks.items()]
    lines += [note for note in forecast.notes if not note.endswith(tuple(marks))] + [
        rendering.SIMULATED
    ] * forecast.simulated
    return rendering.printable("\n".join(lines)) + "\n"


def _one_issue(forecast: Forecast, what: str) -> list[dict[str, Any]]:
    if forecast.targets[0]["issue_time"] != forecast.targets[-1]["issue_time"]:
        raise UsageError(f"{what} holds one issue time; give --at, or take --format csv")
    return list(by_target(forecast))


def as_scoreboard(forecast: Forecast) -> str:
    disk, *regions = _one_issue(forecast, "a Scoreboard submission")
    issued = disk["issue_time"]

    def windows(target: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for hours, classes in target["probabilities"].items():
            yield {
                "prediction_window": {
                    "start_time": issued,
                    "end_time": times.spell(times.parse(issued) + hours * HOUR),
                },
                "flare_probabilities": [{"class": f"{name}+", "probability": p} for name, p in classes.items()],
            }

    def identified(region: dict[str, Any]) -> dict[str, Any]:
        numbers = [("NOAA", number) for number in region["noaa_ars"]] + [("HARP", region["harpnum"])]
        return {"region_ids": [{"type": kind, "number": number} for kind, number in numbers]}

    submission = {
        "model": {"short_name": "flareless", "spase_id": ""},
        "issue_time": issued,
        "mode": "forecast" if forecast.kind.startswith("live") else "historical",
        "full_disk_forecasts": list(windows(disk)),
        "region_forecasts": [identified(region) | window for region in regions for window in windows(region)],
    }
    return json.dumps({"forecast_submission": submission}, indent=1) + "\n"


def _on_disk(latitude: float, longitude: float, instant: int) -> tuple[float, float]:
    """West and north, in solar radii. The Sun's axis tips toward us by up to 7.25°, passing zero on 6 June."""
    tilt = math.radians(7.25) * math.sin(
        2 * math.pi * (instant - times.parse("2000-06-06 00:00")) / (365.25 * 24 * HOUR)
    )
    latitude, longitude = math.radians(latitude), math.radians(longitude)
    toward = math.cos(latitude) * math.cos(longitude)
    return math.cos(latitude) * math.sin(longitude), math.sin(latitude) * math.cos(tilt) - toward * math.sin(tilt)


def as_page(forecast: Forecast) -> str:
    disk, *regions = _one_issue(forecast, "a page")
    instant, hours = times.parse(disk["issue_time"]), next(iter(disk["probabilities"]))
    placed = [
        region
        | {
            "place": _on_disk(region["latitude"], region["longitude"], instant),
            "p": region["probabilities"][hours]["M"],
        }
        for region in regions
        if None not in (region["latitude"], region["longitude"])
    ]
    return rendering.template(__file__, "disk.html", {"percent": percent}).render(
        forecast=forecast, disk=disk, regions=regions, placed=placed, hours=hours
    )


WRITERS = {"table": as_table, "csv": as_csv, "json": as_json, "scoreboard": as_scoreboard, "html": as_page}
BY_SUFFIX = {".csv": "csv", ".json": "json", ".html": "html", ".htm": "html"}
