"""Read submissions to the CCMC's Flare Scoreboard, in its XML and its JSON."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from flareless.errors import BadInput
from flareless.sun import times
from flareless.tables import region_numbers
from flareless.tables.sheet import whole_number

_XML = re.compile(rb"<(\w+:)?predictionwindow\b", re.IGNORECASE)


@dataclass(frozen=True)
class Window:
    """One target's probabilities by class, as they are written. `ids` is None for the full disk."""

    start: str
    end: str
    ids: tuple[tuple[str, str], ...] | None
    probabilities: dict[str, Any]


@dataclass(frozen=True)
class Submission:
    method: str
    issued: str
    windows: list[Window]
    flux_scale: str = ""
    in_sample: bool = False

    def region(self, window: Window) -> tuple[int, int]:
        """The HARP or else the NOAA number that a window is for, the other being 0. Both are 0 for the full disk."""
        if window.ids is None:
            return 0, 0
        numbers = _noaa_numbers(window.ids)
        harps = [whole_number(number) for kind, number in window.ids if "harp" in kind.lower()]
        # A NOAA number can be compared with other methods', and means the same in both of JSOC's series.
        holders = Counter(number for ids in {one.ids for one in self.windows} for number in _noaa_numbers(ids or ()))
        if len(numbers) == 1 and (holders[numbers[0]] == 1 or not harps):
            return 0, region_numbers.listed_number(numbers[0])
        if len(harps) == 1:
            return harps[0], 0
        raise BadInput("a region has neither one NOAA number nor one HARP number")


def _noaa_numbers(ids: tuple[tuple[str, str], ...]) -> list[str]:
    return [number for kind, number in ids if "noaa" in kind.lower() and number.strip("0 ")]


def is_submission(content: bytes) -> bool:
    start = content[:16_384]
    return b'"forecast_submission"' in start or bool(_XML.search(start))


def submissions(content: bytes) -> list[Submission]:
    try:
        if _XML.search(content[:16_384]):
            root = ElementTree.fromstring(content.strip())  # Expat limits entities, and fetches none.
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2].lower()
            return [_of_xml(forecast) for forecast in root.iter("forecast")]
        found = json.loads(content)
        return [_of_json(one["forecast_submission"]) for one in (found if isinstance(found, list) else [found])]
    except KeyError as error:
        raise BadInput(f"this Scoreboard submission has no {error}") from None
    except (ElementTree.ParseError, ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        raise BadInput(f"this Scoreboard submission cannot be read: {error}") from None


def instant(text: str) -> int:
    """The Met Office writes some times as in its file names.

    >>> times.spell(instant("2016-03-22T08-59-56Z"))
    '2016-03-22T08:59:56Z'
    """
    return times.parse(re.sub(r"T(\d\d)-(\d\d)-(\d\d)", r"T\1:\2:\3", text.strip()))


def _of_xml(forecast: ElementTree.Element) -> Submission:
    start = forecast.findtext("predictionwindow/starttime", "")
    end = forecast.findtext("predictionwindow/endtime") or forecast.findtext("predictionwindow/endttime", "")  # Sic.
    windows = []
    for group in forecast.iter("group"):
        ids = tuple((one.get("scheme", "NOAA"), one.text or "") for one in group.iterfind("sourceregion/id"))
        whole = "disk" in group.findtext("forecasttype", "").lower()
        probabilities = {
            fluxbin.get("name", ""): entry.findtext("probability/value")
            for entry in group.iter("entry")
            for fluxbin in entry.iter("fluxbin")
        }
        windows.append(Window(start, end, None if whole else ids, probabilities))
    return Submission(forecast.findtext("method", "").strip(), forecast.findtext("issuetime") or start, windows)


def _of_json(submission: dict[str, Any]) -> Submission:
    return Submission(
        method=str(submission["model"]["short_name"]),
        issued=str(submission["issue_time"]),
        windows=list(_json_windows(submission)),
        flux_scale=str(submission.get("flux_scale", "")),
        in_sample=submission.get("in_sample") is True,
    )


def _json_windows(submission: dict[str, Any]) -> Iterator[Window]:
    for key in ("full_disk_forecasts", "region_forecasts"):
        for forecast in submission.get(key) or []:
            span = forecast["prediction_window"]
            ids = tuple((str(one["type"]), str(one["number"])) for one in forecast.get("region_ids") or [])
            probabilities = {str(one["class"]): one.get("probability") for one in forecast["flare_probabilities"]}
            regional = key == "region_forecasts"
            yield Window(str(span["start_time"]), str(span["end_time"]), ids if regional else None, probabilities)
