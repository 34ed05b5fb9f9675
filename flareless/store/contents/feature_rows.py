"""Feature rows: one Parquet object per task, and an index that saves opening them all."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.errors import StorageError
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import FEATURE_INDEX, FEATURE_ROWS
from flareless.store.storage import meter, objects
from flareless.store.storage.entry import new_name
from flareless.store.store import Store, damaged

# A row's `inputs` is the fingerprint of its files, which is odd. A row for which some file could not be read has an
# even number instead: the one below if the file is damaged, and this one if the next run should try it again.
TRY_AGAIN = 0
# `attempt` names the object of a record's latest row, which differs from `object` if that row was a failure to read.
NO_ROWS = pa.Table.from_batches([], FEATURE_INDEX.append(pa.field("attempt", pa.string())))

_PLACE = ["object", "row_group", "row"]
_STATE = [name for name in FEATURE_ROWS.names if name != "values"]


def unread(fingerprint: int) -> int:
    return fingerprint - 1


def is_current(inputs: Array, fingerprints: Array) -> Array:
    return (inputs != TRY_AGAIN) & (inputs | np.uint64(1) == fingerprints)


def write(store: Store, name: str, rows_by_recipe: Sequence[pa.Table]) -> None:
    """Write one task's rows. Where objects disagree on a record, the name that sorts last wins."""
    store.write_parquet(f"features/{name}.parquet", rows_by_recipe, compression="none", write_statistics=False)


def _index_of(store: Store, key: str) -> pa.Table:
    with store.parquet(key) as file:
        if file.schema_arrow.names != FEATURE_ROWS.names:
            raise damaged(store.uri(key), "it holds no feature rows")
        rows = file.read(_STATE, use_threads=False)
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    place = {
        "object": pa.repeat(key, len(rows)),
        "row_group": np.repeat(np.arange(len(sizes), dtype=np.int32), sizes),
        "row": np.concatenate([np.arange(size, dtype=np.int32) for size in sizes]),
    }
    return columns.build(FEATURE_INDEX, {name: rows[name] for name in _STATE} | place)


def every_row(store: Store, save: bool = False) -> pa.Table:
    """The index of all the rows that have not been withdrawn, with those that later ones replace.

    The saved index is only a cache: objects that it lacks are read, and objects that are gone are dropped.
    """
    present = store.keys("features")
    known, indexed = [FEATURE_INDEX.empty_table()], set[str]()
    for key in store.keys("feature_index"):
        with contextlib.suppress(StorageError):
            part = store.read_parquet(key, FEATURE_INDEX.names)
            # Drivers that ran at once may each have indexed an object.
            new = set(pc.unique(part["object"]).to_pylist()).intersection(present) - indexed
            known.append(part.filter(pc.is_in(part["object"], pa.array(new, pa.string()))))
            indexed |= new
    unindexed = [key for key in present if key not in indexed]
    if unindexed:
        with meter.threads(64 if objects.is_remote(store.root) else 4) as pool:
            known.append(pa.concat_tables(pool.map(lambda key: _index_of(store, key), unindexed)).combine_chunks())
        if save:
            store.write_parquet(f"feature_index/{new_name()}.parquet", known[-1:])
    rows = pa.concat_tables(known)
    withdrawn = [store.read_parquet(key, _PLACE) for key in store.keys("feature_withdrawals")]
    return rows.join(pa.concat_tables(withdrawn), _PLACE, join_type="left anti") if withdrawn else rows


def withdraw(store: Store, rows: pa.Table) -> None:
    """Take these rows of `every_row` out of force."""
    if len(rows):
        store.write_parquet(f"feature_withdrawals/{new_name()}.parquet", [rows.select(_PLACE)])


def index(store: Store, save: bool = False) -> dict[str, pa.Table]:
    """For each recipe, its row in force of every record, in record order."""
    known = every_row(store, save)
    by_age = pc.unique(known["object"]).sort()
    return {
        recipe: _in_force(known.filter(pc.equal(known["recipe"], recipe)), by_age)
        for recipe in pc.unique(known["recipe"]).to_pylist()
    }


def _in_force(rows: pa.Table, by_age: pa.Array) -> pa.Table:
    """Each record's latest row. If that is a failure to read, it keeps the values of the last row that was read."""
    keys = columns.record_keys(rows)
    order = np.lexsort((pc.index_in(rows["object"], by_age).to_numpy(), keys))
    bounds = columns.run_bounds(keys[order])
    latest = rows.take(order[bounds[1:] - 1])
    latest = latest.append_column("attempt", latest["object"])
    was_read = (columns.array(rows, "inputs", 1) % np.uint64(2) == 1)[order]
    if was_read.all():
        return latest
    last_read = np.maximum.reduceat(np.where(was_read, np.arange(len(order)), -1), bounds[:-1])
    stands = (last_read >= 0) & columns.array(rows, "computed")[order[last_read]]
    standing = rows.take(order[np.where(stands, last_read, bounds[1:] - 1)])
    noted = pc.binary_join_element_wise(latest["reason"], "the earlier values are kept", "; ")
    kept = stands & (last_read != bounds[1:] - 1)
    cells = {name: standing[name] for name in ("computed", "cropped", *_PLACE)}
    return columns.changed(latest, reason=pc.if_else(kept, noted, latest["reason"]), **cells)


def values(store: Store, places: pa.Table, width: int) -> Array:
    """The values at these index rows, as float32 (rows, width). NaN where a row is null or has none."""
    out = np.full((len(places), width), np.nan, np.float32)
    rows = columns.array(places, "row", 0)
    for key, group, positions in _by_row_group(places):
        with store.parquet(key) as file:
            lists = file.read_row_group(group, ["values"], use_threads=False)["values"].combine_chunks()
        starts = lists.offsets.to_numpy()[rows[positions]]
        out[positions] = lists.values.to_numpy().reshape(-1, width)[starts // width]
    return out


def _by_row_group(places: pa.Table) -> Iterator[tuple[str, int, Array]]:
    # An object holds each recipe in one row group.
    numbered = places.select(["object", "row_group"]).append_column("at", pa.array(np.arange(len(places))))
    wanted = numbered.filter(places["computed"].fill_null(False)).sort_by([("object", "ascending")])
    for start, stop in pairwise(columns.run_bounds(wanted["object"].to_numpy())):
        yield wanted["object"][start].as_py(), wanted["row_group"][start].as_py(), wanted["at"][start:stop].to_numpy()
