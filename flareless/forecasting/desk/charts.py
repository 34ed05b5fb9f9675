"""Where the page's marks go: on the solar disk, and along a region's timeline. The template draws them as SVG."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from flareless.forecasting.desk import wording
from flareless.forecasting.result import Entry, Flare, Series
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR
from flareless.sun import goes, times

RADIUS = 100
PLOT_WIDTH, PLOT_HEIGHT = 300, 56

_LABEL_WIDTH, _LABEL_HEIGHT = 25, 13
_TREND_DAYS = 5
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Mark:
    """A region's circle, and the height of its label. y runs downward."""

    entry: Entry
    probability: float
    x: float
    y: float
    radius: float
    label_y: float


@dataclass(frozen=True)
class Panel:
    """`lines` are SVG paths by style, `stems` each flare's x, y and class, and `ticks` the labels by height."""

    title: str
    ticks: dict[float, str]
    lines: dict[str, str] = field(default_factory=dict)
    stems: list[tuple[float, float, str]] = field(default_factory=list)


def projected(latitude: Array | float, longitude: Array | float, instant: int) -> tuple[Array, Array]:
    """Rightward and downward from the disk's centre. The Sun's axis tips toward us by up to 7.25°, from 6 June."""
    year = (instant - times.parse("2000-06-06 00:00")) / (365.25 * DAY)
    tilt = math.radians(7.25) * math.sin(2 * math.pi * year)
    north, west = np.radians(latitude), np.radians(longitude)
    up = np.sin(north) * math.cos(tilt) - np.cos(north) * np.cos(west) * math.sin(tilt)
    return RADIUS * np.cos(north) * np.sin(west), -RADIUS * up


def grid(instant: int) -> str:
    """Parallels and meridians, 15° apart."""
    along = np.arange(-90, 91, 5)
    lines = [projected(degrees, along, instant) for degrees in range(-75, 76, 15)]
    lines += [projected(along, degrees, instant) for degrees in range(-75, 76, 15)]
    return " ".join(_path(x, y) for x, y in lines)


def marks(entries: Sequence[Entry], instant: int) -> list[Mark]:
    """A region behind the limb is drawn on it. Each label takes the nearest place that no riskier one has taken."""
    placed: list[Mark] = []
    for entry in entries:
        if entry["latitude"] is None or entry["longitude"] is None:
            continue
        x, y = map(float, projected(entry["latitude"], min(max(entry["longitude"], -90), 90), instant))
        probability = wording.days(entry)[1]["M"]["probability"]
        radius = 1.5 + 7 * math.sqrt(probability)
        taken = [mark.label_y for mark in placed if abs(mark.x - x) < _LABEL_WIDTH]
        away = 1 if y > 0 else -1
        places = [y + side * (radius + 7 + step * _LABEL_HEIGHT) for step in range(4) for side in (away, -away)]
        free = [place for place in places if all(abs(place - other) >= _LABEL_HEIGHT for other in taken)]
        placed.append(Mark(entry, probability, x, y, radius, (free or places)[0]))
    return placed


def trend(entry: Entry, instant: int) -> str:
    """The last days' chance of an M flare, from 0 to 100%, as a path in a panel."""
    series = next((one for one in entry["timeline"]["probabilities"] if one["name"].startswith("M")), None)
    return _line(series, (instant - _TREND_DAYS * DAY, instant), (0, 1)) if series else ""


def span(entry: Entry, instant: int) -> tuple[int, int]:
    """From the midnight before the timeline's first point to the issue time."""
    timeline = entry["timeline"]
    starts = [one["times"][0] for one in (*timeline["probabilities"], *timeline["parameters"]) if one["times"]]
    starts += [flare["peak"] for flare in timeline["flares"]]
    return min([instant - 2 * DAY, *map(times.parse, starts)]) // DAY * DAY, instant


def midnights(period: tuple[int, int]) -> list[tuple[float, str]]:
    """At most seven, each with its day and month."""
    step = DAY * math.ceil((period[1] - period[0] + 1) / (7 * DAY))
    days = np.arange(period[0], period[1] + 1, step)
    return [
        (float(x), f"{day.day} {day:%b}")
        for x, day in zip(_across(days, period), days.astype("datetime64[ms]").tolist(), strict=True)
    ]


def panels(entry: Entry, period: tuple[int, int]) -> Iterator[Panel]:
    timeline = entry["timeline"]
    lines = {one["name"][0]: _line(one, period, (0, 1)) for one in timeline["probabilities"]}
    yield Panel("Chance in the next 24 h", {0: "100%", PLOT_HEIGHT / 2: "50%", PLOT_HEIGHT: "0"}, lines)
    yield _flare_panel(timeline["flares"], period, known=entry["flares"] is not None)
    for series in timeline["parameters"]:
        values = np.array(series["values"], float)
        if np.isfinite(values).any():
            limits = min(0, np.nanmin(values)), np.nanmax(values) if np.nanmax(values) > 0 else 1
            title = f"{series['name']} ({series['unit']})" if series["unit"] else series["name"]
            ticks: dict[float, str] = {0: _figure(limits[1]), PLOT_HEIGHT: _figure(limits[0])}
            yield Panel(title, ticks, {"parameter": _line(series, period, limits)})


def _flare_panel(flares: Sequence[Flare], period: tuple[int, int], known: bool) -> Panel:
    limits = (-6.5, -3.0)  # Of log10 flux: from B3 to X10.
    x = _across(np.array([times.parse(flare["peak"]) for flare in flares]), period)
    y = _down(np.log10([goes.class_flux(flare["goes_class"]) for flare in flares]), limits)
    ticks = dict(zip(_down(np.array([-6, -5, -4]), limits).tolist(), wording.CLASSES, strict=True))
    stems = list(zip(x.tolist(), y.tolist(), (flare["goes_class"] for flare in flares), strict=True))
    return Panel("Flares" if known else "Flares (no list covers the last 72 h)", ticks, stems=stems)


def _line(series: Series, period: tuple[int, int], limits: tuple[float, float]) -> str:
    """The line breaks where values are missing, so that it shows nothing that was not measured."""
    time = np.array([text.removesuffix("Z") for text in series["times"]], "datetime64[ms]").astype(np.int64)
    values = np.array(series["values"], float)
    shown = np.isfinite(values) & (time >= period[0])
    time, values = time[shown], values[shown]
    if not len(time):
        return ""
    steps = np.diff(time)
    usual = np.median(steps) if len(steps) else 0
    breaks = np.flatnonzero(steps > max(3 * HOUR, 1.9 * usual)) + 1
    pieces = zip(np.split(_across(time, period), breaks), np.split(_down(values, limits), breaks), strict=True)
    return " ".join(_path(x, y) for x, y in pieces)


def _across(time: Array, period: tuple[int, int]) -> Array:
    return PLOT_WIDTH * (time - period[0]) / (period[1] - period[0])


def _down(values: Array, limits: tuple[float, float]) -> Array:
    return PLOT_HEIGHT * (1 - np.clip((values - limits[0]) / (limits[1] - limits[0]), 0, 1))


def _path(x: Array, y: Array) -> str:
    """The closing step of no length makes a lone point show as a dot."""
    return "M" + " ".join(f"{right:.1f},{down:.1f}" for right, down in zip(x.tolist(), y.tolist(), strict=True)) + "h0"


def _figure(value: float) -> str:
    """
    >>> _figure(3.46e22), _figure(1234.5), _figure(4.567), _figure(0)
    ('3.5×10²²', '1234', '4.57', '0')
    """
    if abs(value) < 1e5:
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    digits, exponent = f"{value:.1e}".split("e")
    return f"{digits}×10{str(int(exponent)).translate(_SUPERSCRIPTS)}"
