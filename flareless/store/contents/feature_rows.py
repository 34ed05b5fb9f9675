"""Feature rows: one Parquet object per task, and an index that saves opening them all."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.errors import StorageError
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import FEATURE_INDEX, FEATURE_ROWS
from flareless.store.storage import objects
from flareless.store.storage.entry import new_name
from flareless.store.store import Store, damaged

_STATE = [name for name in FEATURE_ROWS.names if name != "values"]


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


def index(store: Store, save: bool = False) -> dict[str, pa.Table]:
    """For each recipe, its current row of every record, in record order.

    The saved index is only a cache: objects that it lacks are read, and objects that are gone are dropped.
    """
    present = store.keys("features")
    known = FEATURE_INDEX.empty_table()
    for key in store.keys("feature_index"):
        with contextlib.suppress(StorageError):
            known = pa.concat_tables([known, store.read_parquet(key, FEATURE_INDEX.names)])
    known = known.filter(pc.is_in(known["object"], pa.array(present, pa.string())))
    unread = sorted(set(present) - set(pc.unique(known["object"]).to_pylist()))
    if unread:
        with ThreadPoolExecutor(64 if objects.is_remote(store.root) else 4) as pool:
            fresh = pa.concat_tables(pool.map(lambda key: _index_of(store, key), unread)).combine_chunks()
        if save:
            store.write_parquet(f"feature_index/{new_name()}.parquet", [fresh])
        known = pa.concat_tables([known, fresh])
    current = {}
    for recipe in pc.unique(known["recipe"]).to_pylist():
        rows = known.filter(pc.equal(known["recipe"], recipe))
        age = pc.index_in(rows["object"], pa.array(present, pa.string())).to_numpy()
        keys = columns.record_keys(rows)
        order = np.lexsort((age, keys))
        current[recipe] = rows.take(order[columns.run_bounds(keys[order])[1:] - 1])
    return current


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
