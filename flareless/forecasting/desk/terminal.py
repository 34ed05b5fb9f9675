"""A forecast as text, within 100 columns."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterator

from flareless import rendering
from flareless.forecasting.desk import wording
from flareless.forecasting.desk.wording import percent
from flareless.forecasting.result import Entry, Forecast, Outlook

WIDTH = 100
_EXPLAINED = 3  # How many of the riskiest regions have their reasons given.


def as_table(forecast: Forecast) -> str:
    """One issue time is shown by NOAA region. Several are listed row by row."""
    outlook, model = forecast.outlook, forecast.model
    issue_times = {target["issue_time"] for target in forecast.targets}
    lines = [f"A {forecast.kind}, on the {model['flux_scale']} flux scale, by the {model['name']} model."]
    if outlook and outlook["disk"]["chances"] and len(issue_times) <= 1:
        lines += _of_outlook(forecast, outlook)
    else:
        lines += _of_rows(forecast)
    if forecast.simulated:
        lines.append(rendering.SIMULATED)
    return rendering.printable("\n".join(map(_wrapped, lines))) + "\n"


def _wrapped(line: str) -> str:
    return line if len(line) <= WIDTH else textwrap.fill(line, WIDTH, subsequent_indent="  ")


def _of_outlook(forecast: Forecast, outlook: Outlook) -> Iterator[str]:
    disk, unnumbered = outlook["disk"], outlook["unnumbered"]
    shown = [*outlook["regions"], *unnumbered] if forecast.only else outlook["regions"]
    days = wording.days(disk)
    windows = [(day, letter) for day in days for letter in wording.CLASSES if day == 1 or letter != "C"]
    over = [f"Day {day}" if (day, letter) in ((1, "C"), (2, "M"), (3, "M")) else "" for day, letter in windows]
    rows = [
        ["", "", "", *over, "M+ a", "Flares"],
        ["Region", "Place", "Class", *(f"{letter}+" for _, letter in windows), "day ago", "in 72 h"],
        _row(disk, windows),
    ]
    theirs = [percent(days[day][letter]["noaa_probability"]) for day, letter in windows]
    if any(theirs):
        rows.append(["  NOAA's", "", "", *theirs, "", ""])
    yield f"The chance of each class or above, in days of 24 h from {wording.minute(disk['issue_time'])} UTC:"
    yield ""
    yield from rendering.table(rows + [_row(entry, windows) for entry in shown])
    yield ""
    yield from _other_horizons(forecast)
    for entry in [disk, *shown[:_EXPLAINED]]:
        yield from _explained(entry)
    if unnumbered and not forecast.only:
        highest = percent(wording.days(unnumbered[0])[1]["M"]["probability"])
        yield f"HARPs with no NOAA number: {len(unnumbered)}, with M+ at most {highest}. --format csv lists them."
    yield from wording.caveats(forecast, outlook)


def _row(entry: Entry, windows: list[tuple[int, str]]) -> list[str]:
    days = wording.days(entry)
    return [
        wording.name(entry),
        entry["place"] or "",
        f"{entry['mcintosh'] or ''} {wording.magnetic_class(entry, 'ABGD')}".strip(),
        *(percent(days[day][letter]["probability"]) for day, letter in windows),
        percent(entry["yesterday"].get("M")) or "new",
        wording.flare_counts(entry),
    ]


def _other_horizons(forecast: Forecast) -> Iterator[str]:
    for target, rows in itertools.islice(forecast.with_rows(), 1):
        if target["harpnum"] is None and not target["noaa_ar"]:
            for hours, chances in itertools.groupby(rows, lambda row: row["horizon_h"]):
                if hours != 24:
                    listed = ", ".join(f"{row['goes_class']}+ {percent(row['probability'])}" for row in chances)
                    yield f"Full disk in the next {hours:g} h: {listed}."


def _explained(entry: Entry) -> Iterator[str]:
    chance = wording.days(entry)[1]["M"]
    interval = f" (90% interval {wording.spread(chance)})" if wording.spread(chance) else ""
    if interval or entry["reasons"]:
        reasons = map(wording.sentence, entry["reasons"])
        yield " ".join([f"{wording.name(entry)}: M+ {percent(chance['probability'])}{interval}.", *reasons])


def _of_rows(forecast: Forecast) -> Iterator[str]:
    notes = dict.fromkeys(note for target in forecast.targets for note in target["notes"])
    marks = {note: str(number) for number, note in enumerate(notes, 1)}
    lines = [["UTC", "HARP", "NOAA", "Hours", *(f"{letter}+" for letter in wording.CLASSES), "Age", "Notes"]]
    for target, rows in forecast.with_rows():
        numbers = [target["noaa_ar"]] if target["noaa_ar"] else target["noaa_ars"]
        regions = textwrap.shorten(" ".join(map(str, numbers)), 19, placeholder="…")
        if not numbers and not target["harpnum"]:
            regions = "full disk"
        for (lead, hours), chances in itertools.groupby(rows, lambda row: (row["lead_h"], row["horizon_h"])):
            lines.append(
                [
                    *(wording.minute(target["issue_time"]), str(target["harpnum"] or ""), regions),
                    f"{lead:g}–{lead + hours:g}",
                    *(percent(row["probability"]) for row in chances),
                    "" if target["age_h"] is None else f"{target['age_h']:.1f} h",
                    ",".join(marks[note] for note in target["notes"]),
                ]
            )
    yield from rendering.table(lines)
    yield from (f"Note {number}: {note}." for note, number in marks.items())
    yield from (wording.sentence(note) for note in forecast.notes if not note.endswith(tuple(marks)))
