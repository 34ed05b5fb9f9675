"""The Sun at one issue time, as a forecast desk is shown it: each region with its past two weeks, and the reasons."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from flareless.forecasting import prediction
from flareless.forecasting.model import CLASSES
from flareless.forecasting.result import Entry, Flare, Outlook, Series, Target, Timeline
from flareless.forecasting.targets import Issued, Kind
from flareless.learn.data.labels import DISK
from flareless.learn.data.target import flare_class
from flareless.learn.models.ordinal import probability
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR
from flareless.sun import plausibility, times

PAST = 14 * DAY

_STEP = 6 * HOUR
_RECENT_HOURS = 72
_FROM_FLARES = {"history", prediction.LISTED_FLARES}
_WORTH_SAYING, _MUCH = 0.25, 1.5  # Of the log odds.
_PARAMETERS = {"usflux": "Unsigned flux", "totusjh": "Unsigned current helicity", "r_value": "Schrijver's R"}


def issue_times(last: int) -> Array:
    return np.arange(last - PAST, last + 1, _STEP)


def outlook(issued: Issued, chosen: dict[Kind, Array]) -> Outlook:
    """`issued` is for `issue_times`, and `chosen` marks the rows to show. With no region rows, HARPs stand for them."""
    now = issued.now
    last = {kind: rows & (issued.issue(kind) == len(now.issued) - 1) for kind, rows in chosen.items()}
    if "regions" in last:
        named = np.isin(np.arange(len(now.harps)), now.pairs[0][now.regions.shown[now.pairs[1]]])
        regions = _entries(issued, "regions", last["regions"])
    else:
        named = now.harps.numbered
        regions = _entries(issued, "harps", last["harps"] & named)
    (disk,) = _entries(issued, "disk", issued.issue("disk") == len(now.issued) - 1)
    unnumbered = _entries(issued, "harps", last["harps"] & ~named)
    return Outlook(issue_time=disk["issue_time"], disk=disk, regions=regions, unnumbered=unnumbered)


def _entries(issued: Issued, kind: Kind, chosen: Array) -> list[Entry]:
    """From the riskiest."""
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(-issued.estimate(kind).log_odds[rows, 1], kind="stable")]
    held, entries = issued.harps_of_regions(), []
    for row, target, chances in zip(rows.tolist(), issued.targets(kind, rows), issued.chances(kind, rows), strict=True):
        harp_rows = {"regions": held.get(row, []), "harps": [row], "disk": []}[kind]
        harps = issued.now.harps.numbers[harp_rows].tolist()
        riskiest = sorted(harp_rows, key=lambda one: issued.estimate("harps").log_odds[one, 1])[-1:]
        parameters = list(_parameters(issued, issued.now.harps.numbers[riskiest].tolist(), target))
        numbers = [DISK] if kind == "disk" else target["noaa_ars"]
        flares = _flares(issued, numbers)
        probabilities, yesterday = _past(issued, kind, row)
        entry = Entry(
            **target,
            **_listing(issued, target),  # type: ignore[typeddict-item]
            place=place(target["latitude"], target["longitude"]),
            harps=harps,
            chances=[one for one in chances if one["horizon_h"] == 24],
            yesterday=yesterday,
            flares=_recent(issued, flares) if _FROM_FLARES.intersection(target["basis"].split("+")) else None,
            reasons=[],
            timeline=Timeline(probabilities=probabilities, parameters=parameters, flares=flares),
        )
        ages = [one.age[riskiest] == issued.now.harp_ages[riskiest] for one in issued.now.magnetograms.values()]
        entry["reasons"] = list(_reasons(entry, used_last_record=bool(np.any(ages))))
        entries.append(entry)
    return entries


def place(latitude: float | None, longitude: float | None) -> str | None:
    """
    >>> place(12.2, -59.7), place(-8, 101), place(None, None)
    ('N12E60', 'S08W101', None)
    """
    if latitude is None or longitude is None:
        return None
    return f"{'S' if latitude < 0 else 'N'}{abs(latitude):02.0f}{'E' if longitude < 0 else 'W'}{abs(longitude):02.0f}"


def _listing(issued: Issued, target: Target) -> dict[str, Any]:
    """The region's classes and size, if the latest summary gives it spots."""
    summaries, known = issued.now.sources.summaries, issued.now.known[-1:]
    (row,) = summaries.spotted.last(np.array([target["noaa_ar"] or 0]), known)
    names = ("mcintosh", "mount_wilson", "area", "spots")
    if row < 0 or summaries.spotted.times[row] < summaries.latest(known)[0] or not issued.now.summary_trust[-1]:
        return dict.fromkeys(names)
    (found,) = summaries.spotted.rows.slice(row, 1).select(names).to_pylist()
    return found | {"spots": None if found["spots"] is None else int(found["spots"])}


def _flares(issued: Issued, numbers: Sequence[int]) -> list[Flare]:
    table, known = issued.now.sources.events.table, issued.now.known[-1]
    peak, flux = columns.array(table, "peak"), columns.array(table, "flux")
    own = (peak > known - PAST) & (peak <= known)
    if DISK not in numbers:
        own &= np.isin(columns.array(table, "noaa_ar", 0), numbers)
    return [
        Flare(peak=times.spell(time), goes_class=str(flare_class(size)))
        for time, size in zip(peak[own], flux[own], strict=True)
    ]


def _recent(issued: Issued, flares: list[Flare]) -> list[Flare]:
    since = times.spell(issued.now.issued[-1] - _RECENT_HOURS * HOUR)
    return [flare for flare in flares if flare["peak"] > since]


def _past(issued: Issued, kind: Kind, row: int) -> tuple[list[Series], dict[str, float]]:
    """The target's day-1 probabilities at each earlier time, and those of 24 hours ago."""
    day_1 = [index for index, window in enumerate(issued.windows) if (window.hours, window.lead_h) == (24, 0)]
    if not day_1:
        return [], {}
    rows = issued.issue(kind)
    if kind != "disk":
        every = getattr(issued.now, kind)
        rows = np.flatnonzero((every.numbers == every.numbers[row]) & every.shown)
        rows = rows[np.argsort(every.issue[rows])]
    when = issued.now.issued[issued.issue(kind)[rows]]
    chances = probability(issued.log_odds(kind, rows)[:, day_1[0]]).round(6)
    series = [_series(f"{name}+", "", when, values) for name, values in zip(CLASSES, chances.T, strict=True)]
    return series, dict(zip(CLASSES, chances[when == issued.now.issued[-1] - DAY].ravel().tolist(), strict=False))


def _parameters(issued: Issued, harps: Sequence[int], target: Target) -> Iterator[Series]:
    sources, known = issued.now.sources, issued.now.known[-1]
    spotted = sources.summaries.spotted
    (last,) = spotted.last(np.array([target["noaa_ar"] or 0]), np.array([known]))
    if last >= 0:
        rows = np.flatnonzero(
            (spotted.numbers[: last + 1] == target["noaa_ar"]) & (spotted.times[: last + 1] > known - PAST)
        )
        yield _series("Sunspot area", "millionths of a hemisphere", spotted.times[rows], spotted.column("area", rows))
    time = columns.array(sources.records, "time")
    first, stop = time.searchsorted([known - PAST, known], "right")
    for harp in harps:
        records = sources.records[first:stop]
        records = records.filter(columns.array(records, "harpnum") == harp)
        # The last record of each hour is enough to draw.
        records = records.take(columns.run_bounds(columns.array(records, "time") // HOUR)[1:] - 1)
        for name, title in _PARAMETERS.items():
            unit = "" if name == "r_value" else plausibility.RANGES[name].unit
            series = _series(title, unit, columns.array(records, "time"), columns.array(records, name))
            if series["values"]:
                yield series


def _series(name: str, unit: str, when: Array, values: Array) -> Series:
    given = np.isfinite(values)
    spelled = np.datetime_as_string(when[given].astype("datetime64[ms]"), "s", "UTC").tolist()
    return Series(name=name, unit=unit, times=spelled, values=values[given].tolist())


def _reasons(entry: Entry, used_last_record: bool) -> Iterator[str]:
    for theme, share in entry["drivers"].items():
        fact = _fact(entry, theme, raises=share > 0)
        if theme == prediction.MAGNETOGRAM and not used_last_record:
            fact = "its last usable magnetogram"  # The latest figures are not those that counted.
        if fact and abs(share) >= _WORTH_SAYING:
            strongly = "much " if abs(share) >= _MUCH else ""
            yield f"{strongly}{'higher' if share > 0 else 'lower'} for {fact}"


def _fact(entry: Entry, theme: str, raises: bool) -> str | None:
    if theme == prediction.FLARES:
        counts = Counter(flare["goes_class"][0] for flare in entry["flares"] or [])
        listed = ", ".join(f"{counts[letter]} {letter}" for letter in reversed(CLASSES) if counts[letter])
        if not listed:
            return "its flares of earlier days" if raises else f"having no flare in {_RECENT_HOURS} h"
        return f"its {'' if raises else 'few '}flares ({listed} in {_RECENT_HOURS} h)"
    if theme == prediction.SPOTS:
        if not entry["mcintosh"]:
            return "its last listed spots" if raises and entry["place"] else "having no listed spots"
        area = "" if entry["area"] is None else f", {entry['area']:.0f} millionths"
        return f"its spots ({' '.join(filter(None, (entry['mcintosh'], entry['mount_wilson'])))}{area})"
    if theme == prediction.PLACE:
        longitude = entry["longitude"] or 0
        return f"being {'behind' if abs(longitude) > 90 else 'near'} the limb" if abs(longitude) > 45 else None
    if theme == prediction.MAGNETOGRAM:
        latest = {one["name"]: one["values"][-1] for one in entry["timeline"]["parameters"] if one["values"]}
        formats = {"usflux": "flux {:.1e} Mx", "totusjh": "current helicity {:.0f} G²/m", "r_value": "R {:.1f}"}
        shown = [formats[name].format(latest[title]) for name, title in _PARAMETERS.items() if title in latest]
        return f"its magnetogram ({', '.join(shown)})" if shown else "its magnetogram"
    words = {
        prediction.SUN: ("an active Sun", "a quiet Sun"),
        prediction.REGIONS: ("the regions in view", "having no threatening region"),
        prediction.UNPLACED: ("flares from no numbered region", None),
        prediction.NOAA: ("NOAA's forecast", "NOAA's forecast"),
    }
    if theme not in words:
        return f"its {theme} features"
    return words[theme][0 if raises else 1]
