"""Fetch SWPC's flares from the Heliophysics Event Knowledgebase.

The query is the one that sunpy's client sends. That client is not used because it has no timeout or retry, and builds
coordinates for some 140 fields of each row where six plain ones are needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.archive.batch import Batch
from flareless.archive.fetch.http import Service, Unavailable
from flareless.archive.fetch.tally import Selection, Tally
from flareless.archive.ingest import flare_tables
from flareless.errors import BadInput
from flareless.store import columns, schemas
from flareless.store.store import Store
from flareless.sun import spans, times
from flareless.sun.spans import Span
from flareless.tables import formats
from flareless.tables.sheet import sheet_of

SERIES = "HEK"
SETTLED_AFTER = 7 * schemas.DAY  # Events reach HEK late, and SWPC edits a day's list for three days.
MAX_PAGES = 500

_BLOCK_DAYS = 31
_FIELDS = ("event_starttime", "event_peaktime", "event_endtime", "fl_goescls", "ar_noaanum", "frm_name")
_QUERY = {
    **{"cosec": 2, "cmd": "search", "type": "column", "event_type": "fl", "return": ",".join(_FIELDS)},
    **{"event_coordsys": "helioprojective", "x1": -5000, "x2": 5000, "y1": -5000, "y2": 5000},
    **{"param0": "frm_name", "op0": "=", "value0": "SWPC"},
}


def fetch_flares(hek: Service, store: Store, missing: Sequence[Span], tally: Tally) -> None:
    with progress.bar("fetch flares", spans.day_count(missing), "days") as bar:
        for block in spans.blocks(missing, _BLOCK_DAYS):
            with tally.attempt("flare_days", spans.day_count([block])):
                batch, asked = Batch(), times.now()
                # Unsettled rows are a list of their own, so that a later revision of a flare is not a second flare.
                source = SERIES if block[1] <= asked - SETTLED_AFTER else f"{SERIES} as of {times.spell(asked)[:13]}h"
                name = f"{SERIES} {times.spell(block[0])[:10]}"
                tally.counts["flares"] += add_events(search(hek, block), batch, source, name)
                if source != SERIES:
                    _keep_news(batch, store.table(schemas.FLARES))
                row = {"start": block[0], "end": block[1], "with_regions": True, "source": SERIES}
                batch.add_row(schemas.COVERAGE, row)
                Selection(block).claim(batch, SERIES, [(block[0], min(block[1], asked - SETTLED_AFTER))])
                tally.save(batch, store)
            bar.update(spans.day_count([block]))


def _keep_news(batch: Batch, held: pa.Table) -> None:
    """An hourly fetch sees each flare 168 times. A new one is kept with its neighbours, to show that it is not they."""
    given, names = batch.rows(schemas.FLARES), ["peak", "flux", "noaa_ar", "start", "end"]
    peak = columns.array(given, "peak")
    held = held.filter(columns.array(held, "peak") >= peak.min(initial=schemas.NEVER))
    known = {tuple(row.values()) for row in held.select(names).to_pylist()}
    new = [tuple(row.values()) not in known for row in given.select(names).to_pylist()]
    batch.keep(schemas.FLARES, (np.abs(peak[:, None] - peak[new]) < 2 * schemas.MINUTE).any(axis=1))


def search(hek: Service, span: Span) -> list[dict[str, Any]]:
    """Every page of the events that overlap the span."""
    query = _QUERY | {"event_starttime": times.spell(span[0])[:-1], "event_endtime": times.spell(span[1] + 999)[:-1]}
    events: list[dict[str, Any]] = []
    previous = None
    for page in range(1, MAX_PAGES + 1):
        found, more = hek.get("", query | {"page": page}, _page)
        events += found
        if not more:
            return events
        if not found or found == previous:
            break
        previous = found
    raise Unavailable("HEK: its pages do not come to an end")


def _page(content: bytes) -> tuple[list[dict[str, Any]], bool]:
    match formats.parse_json(content):
        case {"result": list(events), "overmax": bool(more)} if all(isinstance(event, dict) for event in events):
            if all(name in event for event in events for name in _FIELDS):
                return events, more
    raise BadInput("the reply is not a list of flares")


def add_events(events: Sequence[dict[str, Any]], batch: Batch, source: str, name: str) -> int:
    own = [event for event in events if event["frm_name"] == "SWPC"]
    sheet = sheet_of(formats.grid_of({key: [event[key] for event in own] for key in _FIELDS}, flare_tables.LAYOUT))
    flares = flare_tables.add_flares(sheet, batch, source)
    batch.reasons[name] = [
        f"the flare that starts at {own[line - 1]['event_starttime']}: {fault}" for line, fault in sheet.faults.items()
    ]
    return len(flares)
