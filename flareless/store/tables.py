"""What a table holds, worked out from the rows of the sources in force."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.store import columns, migrations, parts, readings, region_pairs, schemas
from flareless.store.parts import Objects, Parts
from flareless.store.readings import InForce, Reading
from flareless.store.schemas import Table


def read(store: Objects, table: Table, names: Sequence[str] | None = None, in_force: InForce | None = None) -> pa.Table:
    """A table's current rows, sorted by its key. Tables that must agree are read with one `in_force`."""
    if not table.sourced:
        return parts.read(store, table, parts.listed(store, table), names)
    in_force = in_force or InForce.of(store)
    if table is schemas.REGIONS:
        return region_pairs.settled(given(store, table, None, in_force), in_force).select(
            [*table.key, *{"basis"} & set(names or ())]
        )
    found = _by_part(store, table, names, in_force)
    rows = pa.concat_tables(found)
    # A part is sorted by key, though a span that was cut may have moved.
    if len(found) > 1 or "end" in table.key or not columns.key_changes(rows.select(table.key)).all():
        rank = in_force.order(columns.array(rows, "reading"))
        rows = columns.latest(rows, table.key, table.latest == "cell", rank)
    return rows.drop_columns("reading")


def given(
    store: Objects, table: Table, names: Sequence[str] | None = None, in_force: InForce | None = None
) -> pa.Table:
    """Every row in force, as its source gave it and with its `reading`."""
    found = _by_part(store, table, names, in_force or InForce.of(store))
    if len(found) == 1:
        return found[0]
    return columns.latest(pa.concat_tables(found), (*table.key, "reading"), table.latest == "cell")


def _wanted(table: Table, names: Sequence[str] | None) -> list[str]:
    every = parts.stored_schema(table).names
    return [name for name in every if names is None or name in (*names, *table.key, "reading")]


def _by_part(store: Objects, table: Table, names: Sequence[str] | None, in_force: InForce) -> list[pa.Table]:
    listed, wanted = parts.listed(store, table), _wanted(table, names)
    old = migrations.old_parts(listed)
    found = [migrations.rows(store, table, old, wanted)] if old else []
    for key, content in listed.items():
        if key not in old and (content or len(listed) == 1 or _holds_any(store, key, content, in_force)):
            found.append(store.read_parquet(key, wanted, content))
    found = [rows for rows in map(in_force.select, found) if len(rows)]
    return found or [parts.stored_schema(table).empty_table().select(wanted)]


def _holds_any(store: Objects, key: str, content: bytes | None, in_force: InForce) -> bool:
    numbers = pc.unique(store.read_parquet(key, ["reading"], content)["reading"])
    return bool(in_force.holds(numbers.to_numpy()).any())


def has(store: Objects, table: Table) -> bool:
    if not table.sourced:
        return bool(store.sizes(table.folder))
    in_force, listed = InForce.of(store), parts.listed(store, table)
    old = migrations.old_parts(listed)
    if any(_holds_any(store, key, content, in_force) for key, content in listed.items() if key not in old):
        return True
    if old and len(table.key) == 1:  # A table of files can be large, and one piece tells.
        return any(len(piece) for piece in _pieces(store, table, old, _wanted(table, []), in_force))
    return bool(old) and len(read(store, table, [], in_force)) > 0


def pieces(store: Objects, table: Table, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """The current rows of a table whose key is one column of text, a few at a time and in no order."""
    in_force, listed = InForce.of(store), parts.listed(store, table)
    current = _current(store, table, listed, in_force)
    first = 0
    for piece in _pieces(store, table, listed, [*(names or table.schema.names), "reading"], in_force):
        rows = piece.drop_columns("reading")
        yield rows if current is None else rows.filter(current[first : first + len(piece)])
        first += len(piece)


def _current(store: Objects, table: Table, listed: Parts, in_force: InForce) -> columns.Array | None:
    """Which rows no later one displaces, or None if all. Hashes stand in for the keys, which would fill a gigabyte."""
    if len(listed) < 2 and not any("_to_" in key for key in listed):
        return None
    hashes, ranks = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for piece in _pieces(store, table, listed, _wanted(table, []), in_force):
        hashes.append(np.fromiter(map(hash, piece[0].to_numpy()), np.int64))
        ranks.append(in_force.order(columns.array(piece, "reading")))
    every = np.concatenate(hashes)
    order = np.lexsort((np.concatenate(ranks), every))
    current = np.zeros(len(every), bool)
    current[order[columns.run_bounds(every[order])[1:] - 1]] = True
    return current


def _pieces(store: Objects, table: Table, listed: Parts, names: list[str], in_force: InForce) -> Iterator[pa.Table]:
    for key, content in listed.items():
        if parts.has_readings(key):
            yield from map(in_force.select, parts.batches(store, key, content, names))
        else:
            for piece in parts.batches(store, key, content, migrations.old_names(table, names)):
                yield in_force.select(migrations.upgraded(table, piece, names))


def add(store: Objects, table: Table, rows: pa.Table) -> None:
    """Add rows. Columns that they lack are null. Rows with a `reading` count once that is committed."""

    def prune(merged: pa.Table) -> pa.Table:
        if not table.sourced:
            return merged
        return merged.filter(~InForce.of(store).long_withdrawn(columns.array(merged, "reading")))

    if table.sourced and "reading" not in rows.column_names:
        rows = rows.append_column("reading", pa.array(np.full(len(rows), readings.UNNAMED)))
    if len(rows):
        parts.add(store, table, rows, prune)


def sources(store: Objects, kinds: Collection[str] | None = None) -> list[Reading]:
    """The readings in force, oldest first."""
    old = [one for one in migrations.readings(store) if kinds is None or one.kind in kinds]
    every = {one.reading: one for one in [*old, *readings.recorded(store, kinds)]}
    return sorted((one for one in every.values() if one.in_force), key=lambda one: (one.order, one.name))
