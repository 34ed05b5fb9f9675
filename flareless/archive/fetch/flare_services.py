"""The services that list flares. Each says, with its flares, for which times its reply really vouches."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from flareless.archive.fetch import noaa
from flareless.archive.fetch.http import NotFound, Patience, Service, Unavailable
from flareless.archive.fetch.noaa import Noaa
from flareless.archive.ingest import flare_tables
from flareless.archive.ingest.flare_tables import FlareList
from flareless.errors import BadInput
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR, NEVER
from flareless.sun import spans, times
from flareless.sun.spans import Span
from flareless.tables import formats
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import make_sheet

SETTLED_AFTER = 7 * DAY  # SWPC edits a day's list for three days, and its copies run later still.
MAX_PAGES = 500

_LIKELY_SILENCE = 5  # In the events that it would hold on average.
_HEK_MARGIN = 5 * DAY
_HEK_FIELDS = ("event_starttime", "event_peaktime", "event_endtime", "fl_goescls", "ar_noaanum", "frm_name")
_HEK_QUERY = {
    **{"cosec": 2, "cmd": "search", "type": "column", "event_type": "fl", "return": ",".join(_HEK_FIELDS)},
    **{"event_coordsys": "helioprojective", "x1": -5000, "x2": 5000, "y1": -5000, "y2": 5000},
    **{"param0": "frm_name", "op0": "=", "value0": "SWPC"},
}


@dataclass
class Answer:
    """The flares that start within `given`. For `failed` there was no reply.

    Within `vouched` these are all that there were. It leaves out the times at which a flare could not be read.
    """

    parts: list[pa.Table] = field(default_factory=list)
    given: list[Span] = field(default_factory=list)
    vouched: list[Span] = field(default_factory=list)
    failed: list[Span] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    def take(self, listed: FlareList, reach: Sequence[Span], wanted: Sequence[Span]) -> None:
        """Add a list's flares, for those wanted times within its reach of which nothing is known yet."""
        new = spans.without(spans.overlap(reach, wanted), self.given)
        if new:
            self.parts.append(listed.rows.filter(spans.contain(new, _starts(listed))))
            self.given = spans.union([*self.given, *new])
            self.vouched += spans.without(new, listed.unsure)
            self.reasons += listed.reasons


class Swpc:
    """SWPC's edited events: today's report, the list of the last 30 days, and before that each day's own file."""

    name = "SWPC"

    def __init__(self, services: Noaa) -> None:
        self._noaa = services

    def flares(self, wanted: Sequence[Span]) -> Answer:
        answer = Answer()
        recent = spans.overlap(wanted, [(times.now() - noaa.RECENT, NEVER)])
        for listed, reach in self._recent if recent else ():
            answer.take(listed, reach, wanted)
        past = spans.without(wanted, [*answer.given, (times.now() // DAY * DAY, NEVER)])
        files, answer.failed = self._noaa.archived("events", past, b"edited events")
        for listed, reach in _read_days(files) if files else ():
            answer.take(listed, reach, wanted)
        if recent and not self._recent:
            answer.failed += recent
        return answer

    @functools.cached_property
    def _recent(self) -> list[tuple[FlareList, list[Span]]]:
        today = self._noaa.current("/text/solar-geophysical-event-reports.txt", _read_report)
        lists = [(today, today.days or [])] if today else []
        listed, events = self._noaa.current("/json/edited_events.json", _read_edited_events) or (None, [])
        if listed and events:
            end = max(events) + 1
            if today and today.days and _is_as_new(events, today, today.days[-1]):
                end = max(end, today.days[-1][0])
            lists.append((listed, [(min(events), end)]))
        return lists


def _is_as_new(events: Sequence[int], today: FlareList, reported: Span) -> bool:
    """The 30-day list does not say when it was written, so after its last event it may be merely late.

    Today's report does say. The list is as new if it has that report's flares, or, if there are none, if its silence
    until midnight is one that its own rate of events would bring.
    """
    starts = _starts(today)
    starts = starts[starts < reported[1] - HOUR]
    if len(starts):
        return set(starts.tolist()) <= set(events)
    return (reported[0] - max(events)) * len(events) / noaa.RECENT < _LIKELY_SILENCE


def _read_days(files: Mapping[int, bytes]) -> Iterator[tuple[FlareList, list[Span]]]:
    """Joined, sound files are read far sooner. Otherwise each is read alone, so that a fault has its day and line."""
    days = [(day, day + DAY) for day in files]
    listed = _read(b"\n".join(files.values()))
    if not listed.reasons:
        yield listed, spans.overlap(listed.days or [], days)
        return
    for day, file in zip(days, files.values(), strict=True):
        listed = _read(file)
        reasons = [f"{times.spell(day[0])[:10]} {fault}" for fault in listed.reasons]
        unsure = [*listed.unsure, *spans.gaps(day, listed.days or [])]
        reach = [day] if reasons else spans.overlap(listed.days or [], [day])
        yield dataclasses.replace(listed, reasons=reasons, unsure=unsure), reach


class Hek:
    """The Heliophysics Event Knowledgebase's copy of SWPC's flares. It lacks many regions of 2021 to 2023.

    The query is the one that sunpy's client sends. That client has no time limit, and takes 12 ms for each row.
    """

    name = "HEK"

    def __init__(self, patience: Patience) -> None:
        self._service = Service(self.name, patience)

    def flares(self, wanted: Sequence[Span]) -> Answer:
        """HEK answers in the same way for a quiet day and for one that it lacks, so only flares show its reach."""
        listed, answer = self.search((wanted[0][0] - _HEK_MARGIN, wanted[-1][1] + _HEK_MARGIN)), Answer()
        answer.take(listed, _from_first_to_last(listed), wanted)
        return answer

    def search(self, span: Span) -> FlareList:
        """The flares that overlap the span."""
        events = [event for event in self._events(span) if event["frm_name"] == "SWPC"]
        sheet = make_sheet({key: [event[key] for event in events] for key in _HEK_FIELDS}, flare_tables.LAYOUT)
        listed = flare_tables.flares_of(sheet)
        starts = {line: events[line - 1]["event_starttime"] for line in sheet.faults}
        reasons = [f"the flare that starts at {starts[line]}: {fault}" for line, fault in sheet.faults.items()]
        return dataclasses.replace(listed, reasons=reasons)

    def _events(self, span: Span) -> list[dict[str, Any]]:
        query = _HEK_QUERY | {"event_starttime": times.spell(span[0])[:-1], "event_endtime": times.spell(span[1])[:-1]}
        events: list[dict[str, Any]] = []
        previous = None
        for page in range(1, MAX_PAGES + 1):
            found, more = self._service.get("", query | {"page": page}, _read_hek_page)
            events += found
            if not more:
                return events
            if not found or found == previous:
                break
            previous = found
        raise Unavailable("HEK: its pages do not come to an end")


class Ncei:
    """NCEI's flare report, a file for each year, with every flux on the science scale."""

    name = "NCEI"

    def __init__(self, patience: Patience) -> None:
        self._service = Service(self.name, patience)
        self._year = functools.lru_cache(1)(lambda file: self._service.get(f"/{file}", {}, _read))

    def flares(self, wanted: Sequence[Span]) -> Answer:
        year, answer = int(times.spell(wanted[0][0])[:4]), Answer()
        try:
            if year not in self._files:
                return answer
            listed = self._year(self._files[year])
        except NotFound as error:
            raise Unavailable(str(error)) from None
        for _, last in _from_first_to_last(listed):  # The newest year's file ends where its flares do.
            answer.take(listed, [(0, NEVER if year + 1 in self._files else last)], wanted)
        return answer

    @functools.cached_property
    def _files(self) -> dict[int, str]:
        """Each year's file in its newest version."""
        return self._service.get("/", {}, _read_ncei_index)


def _starts(listed: FlareList) -> Array:
    return columns.array(listed.rows, "start", NEVER).clip(max=columns.array(listed.rows, "peak"))


def _from_first_to_last(listed: FlareList) -> list[Span]:
    """Whole days, but a recent last flare may be the last only because the service is behind."""
    if not len(listed.rows):
        return []
    last = int(columns.array(listed.rows, "peak").max())
    end = last + 1 if last > times.now() - SETTLED_AFTER else (last // DAY + 1) * DAY
    return [(int(_starts(listed).min()) // DAY * DAY, end)]


def _read(content: bytes) -> FlareList:
    return flare_tables.read_flares(InputFile("reply", len(content), 0, content))


def _read_report(content: bytes) -> FlareList:
    listed = _read(content)
    if not listed.days or b":created:" not in content.lower():
        raise BadInput("the report of today's events is undated or damaged")
    return listed


def _read_edited_events(content: bytes) -> tuple[FlareList, list[int]]:
    """The flares, and the time of every event. Radio bursts and the like show how far the list reaches too."""
    starts = formats.json_columns(formats.parse_json(content)).get("begin_datetime", [])
    return _read(content), [times.parse(start) for start in set(starts) if isinstance(start, str) and start]


def _read_hek_page(content: bytes) -> tuple[list[dict[str, Any]], bool]:
    match formats.parse_json(content):
        case {"result": list(events), "overmax": bool(more)} if all(isinstance(event, dict) for event in events):
            if all(name in event for event in events for name in _HEK_FIELDS):
                return events, more
    raise BadInput("the reply is not a list of flares")


def _read_ncei_index(content: bytes) -> dict[int, str]:
    found = re.findall(r"(sci_xrsf-l2-flrpt_geo_y(\d{4})_v(\d+(?:-\d+)*)\.csv)", content.decode("latin-1"))
    if not found:
        raise BadInput("its folder lists no flare report")
    by_version = sorted(found, key=lambda file: [int(part) for part in file[2].split("-")])
    return {int(year): name for name, year, _ in by_version}
