"""Store a new reading of each source, and withdraw what it takes the place of."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from flareless.archive import rolling
from flareless.store import columns, readings, schemas, tables
from flareless.store.readings import UNNAMED, Reading
from flareless.store.store import Store
from flareless.sun import spans
from flareless.sun.spans import Span

# A source is of the kind of the first of these tables that it has rows in.
_KINDS = {
    **{"segments": "images", "frames": "images", "records": "keywords", "catalogue": "keywords"},
    **{"flares": "flares", "coverage": "flares", "sunspots": "sunspots", "noaa_forecasts": "forecasts"},
    **{"calibration": "calibration", "regions": "regions", "fetched": "keywords"},
}
_TABLES = {table.name: table for table in schemas.SOURCED}


@dataclass
class Source:
    """A source in a batch, whose rows carry its `number`. `digest` names its content, whatever the options."""

    number: int
    name: str
    replaces: Sequence[Span] | None
    digest: str | None = None


@dataclass
class Changes:
    """Of the sources that were known: which gave the same again, corrected themselves, or moved on in time.

    `withdrawn` counts, by table, the rows that a correction did not give again.
    """

    unchanged: list[str] = field(default_factory=list)
    corrected: list[str] = field(default_factory=list)
    continued: list[str] = field(default_factory=list)
    withdrawn: Counter[str] = field(default_factory=Counter)


class _ByReading:
    """Tables of many readings' rows, from which one reading's are quickly had."""

    def __init__(self, given: Mapping[str, pa.Table]) -> None:
        self._given = given
        self._places: dict[int, dict[str, columns.Array]] = defaultdict(dict)
        for name, rows in given.items():
            numbers = columns.array(rows, "reading")
            order = np.argsort(numbers, kind="stable")
            for places in np.split(order, columns.run_bounds(numbers[order])[1:-1]) if len(rows) else ():
                self._places[int(numbers[places[0]])][name] = places

    def kind(self, number: int) -> str | None:
        return next((kind for name, kind in _KINDS.items() if name in self._places[number]), None)

    @functools.cached_property
    def _times(self) -> dict[str, tuple[columns.Array, columns.Array]]:
        """The first and last instant of each row."""
        found = {}
        for name, rows in self._given.items():
            if "end" in _TABLES[name].key:
                found[name] = columns.array(rows, "start"), columns.array(rows, "end") - 1
            elif name not in ("calibration", "regions"):
                time = readings.row_times(rows)
                found[name] = time, time
        return found

    def period(self, number: int) -> tuple[int, int] | tuple[None, None]:
        own = [(self._times[name], places) for name, places in self._places[number].items() if name in self._times]
        if not own:
            return None, None
        return int(min(first[at].min() for (first, _), at in own)), int(max(last[at].max() for (_, last), at in own))

    @functools.cached_property
    def _hashes(self) -> dict[str, columns.Array]:
        return {name: rolling.row_hashes(rows.drop_columns("reading")) for name, rows in self._given.items()}

    def hashes(self, number: int) -> dict[str, int]:
        return {name: int(self._hashes[name][places].sum()) for name, places in self._places[number].items()}

    def rows(self, number: int) -> dict[str, pa.Table]:
        return {name: self._given[name].take(places) for name, places in self._places[number].items()}


def save(store: Store, sources: Sequence[Source], given: Mapping[str, pa.Table]) -> Changes:
    """`given` holds each table's rows, with their source's number as `reading`."""
    given = {name: _once_each(name, rows) for name, rows in given.items()}
    new = _ByReading(given)
    kinds = {source.number: kind for source in sources if (kind := new.kind(source.number))}
    emptied = [source for source in sources if source.replaces and source.number not in kinds]
    sources = [source for source in sources if source.number in kinds]
    history = _History(store, set(_KINDS.values()) if emptied else set(kinds.values()), sources, new)
    for source in emptied:
        history.clear(source)
    numbers = np.full(max((source.number for source in sources), default=0) + 1, -1)
    numbers[UNNAMED] = UNNAMED
    for source, number in zip(sources, readings.new_numbers(store, len(sources)), strict=True):
        reading = Reading(number, number, source.name, kinds[source.number], source.digest, *new.period(source.number))
        if history.admit(source, reading):
            numbers[source.number] = number
    for name, rows in given.items():
        stored = numbers[columns.array(rows, "reading")]
        rows = rows.drop_columns("reading").append_column("reading", pa.array(stored))
        store.add(_TABLES[name], rows if (stored >= 0).all() else rows.filter(stored >= 0))
    readings.commit(store, history.to_commit())
    return history.changes


def _once_each(name: str, rows: pa.Table) -> pa.Table:
    """As the store will keep them, so that they can be compared with what it holds."""
    table = _TABLES[name]
    return columns.latest(rows, (*table.key, "reading"), table.latest == "cell")


class _History:
    """The earlier readings of a batch's sources, and what becomes of them."""

    def __init__(self, store: Store, kinds: set[str], sources: Sequence[Source], new: _ByReading) -> None:
        self._store, self._new = store, new
        if kinds & {"keywords", "regions"}:  # Both say which regions a HARP holds.
            kinds = kinds | {"keywords", "regions"}
        self._held = tables.sources(store, kinds) if kinds else []
        self._by_name, self._by_digest = defaultdict(list), defaultdict(list)
        for reading in self._held:
            self._by_name[reading.name].append(reading)
            self._by_digest[reading.digest].append(reading)
        self._compared = [
            reading.reading
            for source in sources
            if source.replaces is None or source.replaces
            for reading in [*self._by_name[source.name], *self._copies(source)]
        ]
        self._changed: dict[int, Reading] = {}
        self._repeated: list[Reading] = []
        self.changes = Changes()

    def _copies(self, source: Source) -> list[Reading]:
        return self._by_digest[source.digest] if source.digest else []

    @functools.cached_property
    def _old(self) -> _ByReading:
        compared = set(self._compared)
        kinds = {reading.kind for reading in self._held if reading.reading in compared}
        names = {name for name, kind in _KINDS.items() if kind in kinds} | {"regions", "fetched"}
        found = {name: tables.given(self._store, _TABLES[name]) for name in names}
        return _ByReading(
            {name: rows.filter(np.isin(columns.array(rows, "reading"), self._compared)) for name, rows in found.items()}
        )

    def admit(self, source: Source, reading: Reading) -> bool:
        """Whether the rows must be stored. They need not be if the source gave just these last time."""
        earlier = [one for one in self._by_name[source.name] if one.kind == reading.kind]
        if source.replaces is not None and not source.replaces:
            earlier = []
        if earlier and self._old.hashes(earlier[-1].reading) == self._new.hashes(source.number):
            self._repeated.append(dataclasses.replace(earlier[-1], order=reading.order))
            self.changes.unchanged.append(source.name)
            return False
        for copy in self._copies(source):  # The same file, read with other options, perhaps under another name.
            if not rolling.same_flares(self._old.rows(copy.reading), self._new.rows(source.number)):
                self._withdraw(source, copy)
        if earlier and source.replaces is not None:
            self._cut(earlier, source.replaces)
        elif earlier:
            self._follow(source, earlier)
        self._changed[reading.reading] = reading
        return True

    def clear(self, source: Source) -> None:
        self._cut(self._by_name[source.name], source.replaces or [])

    def _follow(self, source: Source, earlier: Sequence[Reading]) -> None:
        old, new = self._old.rows(earlier[-1].reading), self._new.rows(source.number)
        if earlier[-1].reading not in self._changed and rolling.moved_on(old, new, rolled_before=len(earlier) > 1):
            self.changes.continued.append(source.name)
        else:
            self._withdraw(source, earlier[-1])
        days = rolling.span_of(new) or schemas.ALL_TIME
        meeting = [one for one in earlier if one.last is None or one.last >= days[0]]
        self._cut([one for one in meeting if not rolling.of_other_regions(self._old.rows(one.reading), new)], [days])

    def _withdraw(self, source: Source, reading: Reading) -> None:
        if reading.reading not in self._changed:
            self._changed[reading.reading] = reading.within([])
            self.changes.corrected.append(reading.name)
            old, new = self._old.rows(reading.reading), self._new.rows(source.number)
            self.changes.withdrawn.update(rolling.not_given_again(old, new))

    def _cut(self, earlier: Sequence[Reading], replaced: Sequence[Span]) -> None:
        for reading in (self._changed.get(one.reading, one) for one in earlier):
            own = (
                schemas.ALL_TIME if reading.first is None or reading.last is None else (reading.first, reading.last + 1)
            )
            if spans.overlap([own], spans.overlap(reading.spans, replaced)):
                left = spans.without(reading.spans, replaced)
                self._changed[reading.reading] = reading.within(left if spans.overlap(left, [own]) else [])

    def to_commit(self) -> list[Reading]:
        """A source that is given again has the last word once more, if another has spoken since."""
        again = {reading.reading for reading in self._repeated if reading.kind != "flares"}
        first = min((reading.order for reading in self._held if reading.reading in again), default=schemas.NEVER)
        overtaken = any(one.order > first and one.reading not in again for one in self._held)
        repeated = self._repeated if overtaken or self._changed else []
        return [*self._changed.values(), *(one for one in repeated if one.reading not in self._changed)]
