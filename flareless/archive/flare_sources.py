"""Store a list of flares with the most that it can cover. sun/coverage.py judges what it does cover."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from flareless.archive.batch import Batch
from flareless.archive.ingest.flare_tables import FlareList
from flareless.errors import UsageError
from flareless.store import columns, schemas
from flareless.store.schemas import DAY
from flareless.store.storage.entry import stamp_of
from flareless.sun import spans, times
from flareless.sun.spans import Span
from flareless.tables.inputs import InputFile


@dataclass(frozen=True)
class ListFacts:
    """What the user says of a list, in place of what its rows suggest. `floor` is its least flux."""

    start: int | None = None
    end: int | None = None
    scale: str | None = None
    whole_sun: bool = False
    floor: float | None = None

    def __post_init__(self) -> None:
        if self.end is not None and self.end > times.now() + DAY:
            raise UsageError(f"--end {times.spell(self.end)[:10]} is in the future, of which no list can know")


def add_file(batch: Batch, file: InputFile, listed: FlareList, facts: ListFacts) -> None:
    """Add a user's list, inside its `batch.reading` block."""
    stated: str | None
    if facts.start is not None and facts.end is not None:
        claimed, stated = [(facts.start, min(facts.end, times.now()))], schemas.BY_USER
    else:
        claimed, stated = _own_days(listed), schemas.BY_PUBLISHER if listed.days is not None else None
        claimed = _between(claimed, facts.start, facts.end, stretch=stated is None)
    about = {"source": file.file_name, "origin": file.name, "publisher": listed.publisher}
    if len(listed.rows):  # Two empty lists have one content, and each has its own days.
        batch.sources[file.name].digest = f"{stamp_of(file.read()):016x}"
    _add(batch, listed, claimed, about, {"stated": stated, "whole_sun": facts.whole_sun, "floor": facts.floor})


def add_fetched(batch: Batch, name: str, listed: FlareList, vouched: Sequence[Span], replaces: Sequence[Span]) -> None:
    """Add a service's reply as the source `name`, such as SWPC/2012-03.

    `vouched` are the times of which the reply gives every flare. Flares that the same source gave before, and that
    start within `replaces`, are withdrawn.
    """
    publisher = listed.publisher or name.partition("/")[0]
    with batch.reading(name, replaces) as reasons:
        reasons += listed.reasons
        about = {"source": publisher, "origin": name, "publisher": publisher}
        _add(batch, listed, vouched, about, {"stated": schemas.BY_PUBLISHER})


def _add(
    batch: Batch, listed: FlareList, claimed: Sequence[Span], about: Mapping[str, str | None], claim: dict[str, object]
) -> None:
    rows = listed.rows
    for column, text in about.items():
        rows = rows.append_column(column, pa.repeat(pa.scalar(text, pa.string()), len(rows)))
    batch.add(schemas.FLARES, rows)
    batch.passed_over.update(listed.passed_over)
    for start, end in spans.without(claimed, listed.unsure):  # A flare that was set aside is no quiet time.
        batch.add_row(schemas.COVERAGE, {"start": start, "end": end, **about, **claim})


def _own_days(listed: FlareList) -> list[Span]:
    if listed.days is not None or not len(listed.rows):
        return listed.days or []
    days = columns.array(listed.rows, "peak") // DAY * DAY
    # A list that reaches today knows nothing of the hours to come.
    return [(int(days.min()), min(int(days.max()) + DAY, times.now()))]


def _between(days: Sequence[Span], start: int | None, end: int | None, stretch: bool) -> list[Span]:
    """The days, with one edge as the user gave it. Days that a file names itself are only cut short."""
    if stretch:
        return [
            (first if start is None else start, last if end is None else min(end, times.now())) for first, last in days
        ]
    return [(max(first, start or first), min(last, end or last)) for first, last in days]
