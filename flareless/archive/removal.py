"""Take sources back out of a store. Users' own files are never touched."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pyarrow as pa

from flareless.store import columns, readings, schemas, tables
from flareless.store.contents import own_features
from flareless.store.readings import Reading
from flareless.store.store import Store

Chooser = Callable[[str], bool]

_FILES = (schemas.SEGMENT_FILES, schemas.FRAMES)


def withdraw(store: Store, chosen: Sequence[Reading]) -> None:
    readings.commit(store, [reading.within([]) for reading in chosen])
    for reading in chosen:
        if reading.kind == "features" and reading.digest in store.keys(own_features.FOLDER):
            store.delete(reading.digest)


def withdraw_lost_lists(store: Store, archives: Collection[str], members: Collection[str]) -> int:
    """Take back the flare lists that these archives or workbooks no longer hold. `members` are what they hold now.

    A list of other days stays, since an archive can roll. Returns how many were taken back.
    """
    held = tables.sources(store, ["flares"]) if archives else []
    periods = {one.reading: (one.first, one.last) for one in held if one.first is not None and one.last is not None}
    lost: list[Reading] = []
    for archive in archives:
        inside = (f"{archive}/", f"{archive}#")
        own = [one for one in held if one.reading in periods and (one.name == archive or one.name.startswith(inside))]
        edges = [edge for one in own if one.name in members for edge in periods[one.reading]]
        if edges:
            first, last = min(edges), max(edges)
            gone = [one for one in own if one.name not in members]
            lost += [one for one in gone if first <= sum(periods[one.reading]) // 2 <= last]
    withdraw(store, lost)
    return len({one.name for one in lost})


def forget_faults(store: Store, chosen: Chooser) -> list[str]:
    """Returns the files that had something set aside."""
    names = [
        row["source"] for row in store.table(schemas.SET_ASIDE).to_pylist() if row["reasons"] and chosen(row["source"])
    ]
    store.add(
        schemas.SET_ASIDE, columns.build(schemas.SET_ASIDE.schema, {"source": names, "reasons": [[]] * len(names)})
    )
    return names


def forget_images(store: Store, chosen: Chooser) -> int:
    """Take out some image files, with the keywords that only their headers gave. Returns how many there were.

    A folder of images is one source, so its other rows are written again as a reading of the same rank.
    """
    names, numbers = set(), set()
    for table in _FILES:
        for piece in tables.given(store, table, []).to_batches(100_000):
            found = piece.filter(pa.array(map(chosen, piece["source"].to_pylist()), pa.bool_()))
            names.update(found["source"].to_pylist())
            numbers.update(found["reading"].unique().to_pylist())
    if not names:
        return 0
    old = [reading for reading in tables.sources(store, ["images"]) if reading.reading in numbers]
    new = dict(zip([reading.reading for reading in old], readings.new_numbers(store, len(old)), strict=True))
    remaining = _without_files(store, list(new), names)
    holding = set()
    for table, rows in remaining.items():
        renumbered = [new[number] for number in rows["reading"].to_pylist()]
        store.add(table, columns.changed(rows, reading=renumbered))
        holding.update(renumbered)
    kept = [dataclasses.replace(one, reading=new[one.reading]) for one in old if new[one.reading] in holding]
    readings.commit(store, [*kept, *(reading.within([]) for reading in old)])
    return len(names)


def _without_files(store: Store, numbers: list[int], names: set[str]) -> dict[schemas.Table, pa.Table]:
    found = {}
    for table in (*_FILES, schemas.RECORDS, schemas.REGIONS):
        rows = tables.given(store, table)
        rows = rows.filter(np.isin(columns.array(rows, "reading"), numbers))
        if table in _FILES:
            rows = rows.filter(pa.array((name not in names for name in rows["source"].to_pylist()), pa.bool_()))
        found[table] = rows
    segments, records, pairs = found[schemas.SEGMENT_FILES], found[schemas.RECORDS], found[schemas.REGIONS]
    found[schemas.RECORDS] = records.filter(np.isin(columns.record_keys(records), columns.record_keys(segments)))
    found[schemas.REGIONS] = pairs.filter(np.isin(columns.array(pairs, "harpnum"), columns.array(segments, "harpnum")))
    return found
