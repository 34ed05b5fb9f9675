"""`sources`: what each file or fetch gave, what it covers, and where it disagrees with another."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flareless import rendering
from flareless.store import columns, schemas, tables
from flareless.store.contents import own_features
from flareless.store.readings import InForce, Reading, source_id
from flareless.store.store import Location, Store
from flareless.sun import coverage, goes, times

_LISTED = 1000


@dataclass(frozen=True)
class Sources(rendering.Tabular):
    """`disagreements` spells out the first thousand of each sort. Each source counts all that it has a part in."""

    sources: list[dict[str, Any]]
    disagreements: list[dict[str, Any]]
    simulated: bool

    def table_rows(self) -> list[dict[str, Any]]:
        shown = ("id", "name", "kind", "near_real_time", "first", "last", "disagreements")
        return [{name: one[name] for name in shown} | {"rows": sum(one["rows"].values())} for one in self.sources]


def sources(*, store: Location = None) -> Sources:
    """List the sources in force. `remove` takes any of them by its `id` or its `name`."""
    main = Store.open(store)
    entries, shown = [], []
    for one in (main, main.near_real_time):
        in_force, held = InForce.of(one), tables.sources(one)
        names = defaultdict(lambda: "unnamed", {reading.reading: reading.name for reading in held})
        involved = Counter[str]()
        for sort in (_of_flares(one, in_force, names), _of_regions(one, names), _of_keywords(one, in_force, names)):
            for count, disagreement in enumerate(sort):
                involved.update(dict.fromkeys(disagreement["says"], disagreement["count"]))
                if count < _LISTED:
                    shown.append(disagreement)
        for entry in _entries(one, in_force, [reading for reading in held if reading.kind != "features"]):
            entries.append(entry | {"near_real_time": one is not main, "disagreements": involved[entry["name"]]})
    return Sources([*entries, *_families(main)], shown, main.simulated)


def _entry(name: str, kind: str) -> dict[str, Any]:
    blank: dict[str, Any] = {"first": None, "last": None, "covers": [], "near_real_time": False, "disagreements": 0}
    return {"id": source_id(name), "name": name, "kind": kind, "rows": {}, **blank}


def _entries(store: Store, in_force: InForce, held: list[Reading]) -> Iterator[dict[str, Any]]:
    counts = {
        table.name: columns.tally(tables.given(store, table, [], in_force)["reading"])
        for table in schemas.SOURCED
        if table not in (schemas.COVERAGE, schemas.FETCHED)
    }
    lists = defaultdict(list)
    claims = tables.read(store, schemas.COVERAGE, None, in_force)
    for covered in coverage.judged(tables.read(store, schemas.FLARES, None, in_force), claims):
        for origin in covered.origins:
            lists[origin].append(covered)
    by_name = defaultdict(list)
    for reading in held:
        by_name[reading.name, reading.kind].append(reading)
    for (name, kind), versions in by_name.items():
        rows = {table: sum(tally.get(one.reading, 0) for one in versions) for table, tally in counts.items()}
        entry = _entry(name, kind)
        entry["rows"] = {table: count for table, count in rows.items() if count}
        own = [(one.first, one.last + 1) for one in versions if one.first is not None and one.last is not None]
        if own:
            entry |= {"first": times.spell(min(own)[0]), "last": times.spell(max(end for _, end in own) - 1)}
        for covered in lists[name]:
            entry["covers"] += covered.described(covered.during(own) if own else covered.times)
        entry["covers"].sort(key=lambda span: span["start"])
        yield entry


def _families(store: Store) -> Iterator[dict[str, Any]]:
    keys, given = own_features.versions(store), tables.sources(store, ["features"])
    for family, (_, rows) in own_features.described(store).items():
        paths = [reading.name for reading in given if reading.digest == keys[family]]
        for name in paths or [own_features.source_name(family)]:
            yield _entry(name, "features") | {"rows": {family: rows}}


def _disagreement(about: str, says: Mapping[str, str], kept: str, count: int = 1) -> dict[str, Any]:
    return {"about": about, "says": dict(says), "kept": kept, "count": count}


def _of_flares(store: Store, in_force: InForce, names: Mapping[int, str]) -> Iterator[dict[str, Any]]:
    """Flares to which lists give different regions, or classes of different letters. The largest come first."""
    rows = goes.identified(tables.given(store, schemas.FLARES, None, in_force))
    flux, flare, numbers = columns.array(rows, "flux"), columns.array(rows, "flare"), columns.array(rows, "noaa_ar", 0)
    scale, letter = columns.array(rows, "scale"), np.searchsorted([goes.C1, goes.M1, goes.X1], flux, "right")
    differs = (numbers > 0) & (numbers != columns.array(rows, "agreed", 0))
    differs |= (letter != letter[flare]) & (scale == scale[flare])
    by_flare = defaultdict(list)
    for row in rows.filter(np.isin(flare, flare[differs])).to_pylist():
        by_flare[row["flare"]].append(row)
    for best in sorted(by_flare, key=lambda row: -flux[row]):
        kept = rows.slice(best, 1).to_pylist()[0]
        says = {names[row["reading"]]: _flare(row["goes_class"], row["noaa_ar"]) for row in by_flare[best]}
        if len(says) > 1:
            about = f"the flare of {kept['peak']:%Y-%m-%d %H:%M}"
            yield _disagreement(about, says, _flare(kept["goes_class"], kept["agreed"]))


def _flare(goes_class: str, number: int | None) -> str:
    return f"{goes_class} in {number or 'no region'}"


def _of_regions(store: Store, names: Mapping[int, str]) -> Iterator[dict[str, Any]]:
    said: dict[int, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for row in tables.given(store, schemas.REGIONS).to_pylist():
        if row["noaa_ar"]:
            said[row["harpnum"]][names[row["reading"]]].add(row["noaa_ar"])
    kept = defaultdict(set)
    for row in store.table(schemas.REGIONS).to_pylist():
        kept[row["harpnum"]].add(row["noaa_ar"])
    for harp, by_source in said.items():
        if len(set(map(frozenset, by_source.values()))) > 1:
            says = {name: _numbers(numbers) for name, numbers in by_source.items()}
            yield _disagreement(f"the regions of HARP {harp}", says, _numbers(kept[harp]))


def _numbers(numbers: set[int]) -> str:
    return ", ".join(map(str, sorted(numbers)))


def _of_keywords(store: Store, in_force: InForce, names: Mapping[int, str]) -> Iterator[dict[str, Any]]:
    """One entry for each pair of sources that give a record's parameters values over a thousandth apart."""
    keys = tables.given(store, schemas.RECORDS, [], in_force)
    same = ~columns.key_changes(keys.select(schemas.RECORDS.key))
    if not same.any():
        return
    rows = tables.given(store, schemas.RECORDS, schemas.PARAMETERS, in_force)
    earlier, later = rows.take(np.flatnonzero(same)), rows.take(np.flatnonzero(same) + 1)
    differs = np.zeros(len(earlier), bool)
    for name in schemas.PARAMETERS:
        first, second = columns.array(earlier, name), columns.array(later, name)
        differs |= np.abs(first - second) > 1e-3 * np.maximum(np.abs(first), np.abs(second))
    pairs = pa.table({"one": earlier["reading"], "other": later["reading"]}).filter(differs)
    for pair in pairs.group_by(["one", "other"]).aggregate([([], "count_all")]).to_pylist():
        numbers = np.array([pair["one"], pair["other"]])
        loser, winner = numbers[np.argsort(in_force.order(numbers))].tolist()
        says = {names[loser]: "one value", names[winner]: "another"}
        about = f"the keywords of {pair['count_all']:,} records"
        yield _disagreement(about, says, f"those of {names[winner]}", pair["count_all"])
