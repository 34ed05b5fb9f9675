"""Stored canvases: what the filters saw, kept so that another bank need not read the FITS files.

A task writes `canvases/KIND/NAME.pixels`, its packed canvases end to end, and then `NAME.parquet`, which says where
each one lies. KIND is a hash of the settings that decide a canvas. No object is ever changed, so any number of tasks
can write at once. A canvas is used only while its `inputs` are those of the files in force.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal.isal_zlib import crc32

from flareless.errors import StorageError
from flareless.store import columns, tables
from flareless.store.columns import Array
from flareless.store.schemas import SEGMENT_FILES, TIME
from flareless.store.storage import meter
from flareless.store.store import Store

FOLDER = "canvases"
PUTS = 2  # For each kind that a task draws.
# A record has a canvas, or else a `reason` and a length of zero.
PLACE = pa.schema(
    [
        ("object", pa.string()),
        ("offset", pa.int64()),
        ("length", pa.int32()),
        ("crc32", pa.uint32()),
        ("cropped", pa.bool_()),
        ("reason", pa.string()),
    ]
)
INDEX = pa.schema([("harpnum", pa.int32()), ("time", TIME), ("inputs", pa.uint64()), *PLACE])
_BYTES_AT_ONCE = 8 << 20
# Reading through a gap this long costs less than another request.
_LONGEST_GAP = 512 << 10
_WORTH_CACHING = 64

Place = Mapping[str, Any]


@dataclass(frozen=True)
class Kept:
    """A record's packed canvas, or the reason that it has none. `inputs` is the fingerprint of what was read."""

    harpnum: int
    time: int
    inputs: int
    packed: bytes = b""
    cropped: bool = False
    reason: str | None = None


def stored_bytes(store: Store) -> int:
    return sum(store.sizes(FOLDER).values())


def write(store: Store, kind: str, name: str, kept: Sequence[Kept]) -> None:
    """Where objects disagree on a record with the same inputs, the name that sorts last wins."""
    kept = sorted(kept, key=lambda one: (one.time, one.harpnum))
    lengths = np.array([len(one.packed) for one in kept], np.int64)
    cells: dict[str, Any] = {"object": [name] * len(kept), "offset": np.cumsum(lengths) - lengths, "length": lengths}
    cells["crc32"] = [crc32(one.packed) for one in kept]
    for field in ("harpnum", "time", "inputs", "cropped", "reason"):
        cells[field] = [getattr(one, field) for one in kept]
    store.write(f"{FOLDER}/{kind}/{name}.pixels", b"".join(one.packed for one in kept))
    store.write_parquet(f"{FOLDER}/{kind}/{name}.parquet", [columns.build(INDEX, cells)], write_statistics=False)


def _listed(store: Store, key: str) -> pa.Table:
    """A list that cannot be read is as good as none: its canvases are drawn again."""
    try:
        return store.read_parquet(key, INDEX.names, store.read(key))
    except (StorageError, OSError):
        return INDEX.empty_table()


def index(store: Store, kind: str, save: bool = False) -> pa.Table:
    """All the canvases of one kind. `KIND.parquet` is only a cache, which saves opening every task's list."""
    folder = f"{FOLDER}/{kind}"
    files = set(store.names(folder))
    present = {file.removesuffix(".pixels") for file in files if file.endswith(".pixels")}
    cached = _listed(store, f"{folder}.parquet") if present else INDEX.empty_table()
    cached = cached.filter(pc.is_in(cached["object"], pa.array(present, pa.string())))
    unread = sorted(present - set(pc.unique(cached["object"]).to_pylist()))
    keys = [f"{folder}/{name}.parquet" for name in unread if f"{name}.parquet" in files]
    with meter.threads(64) as pool:
        known = pa.concat_tables([cached, *pool.map(functools.partial(_listed, store), keys)]).combine_chunks()
    if save and len(keys) >= _WORTH_CACHING:
        store.write_parquet(f"{folder}.parquet", [known], write_statistics=False)
    return known


def discard_unused(store: Store) -> None:
    """Delete the objects of which no record has an image any longer, as after `remove`."""
    kinds = {key.split("/")[1] for key in store.keys(FOLDER) if key.endswith(".pixels")}
    if not kinds:
        return
    pieces = tables.pieces(store, SEGMENT_FILES, ["harpnum", "time"])
    held = np.concatenate([np.empty(0, np.int64), *(np.unique(columns.record_keys(piece)) for piece in pieces)])
    for kind in kinds:
        known = index(store, kind)
        used = known["object"].filter(np.isin(columns.record_keys(known), held))
        unused = set(pc.unique(known["object"]).to_pylist()) - set(pc.unique(used).to_pylist())
        if unused:
            store.delete(f"{FOLDER}/{kind}.parquet")
        for name in unused:
            store.delete(f"{FOLDER}/{kind}/{name}.pixels")
            store.delete(f"{FOLDER}/{kind}/{name}.parquet")


def places(known: pa.Table, records: pa.Table, inputs: Array) -> pa.ChunkedArray:
    """The PLACE of each record's canvas of these inputs, or null."""

    def identities(table: pa.Table, fingerprints: Array) -> Array:
        return columns.record_keys(table).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + fingerprints

    age = pc.index_in(known["object"], pc.unique(known["object"]).sort()).to_numpy()
    stored = identities(known, columns.array(known, "inputs"))
    order = np.lexsort((age, stored))
    latest = order[columns.run_bounds(stored[order])[1:] - 1]
    found = np.r_[latest, -1][columns.find(stored[latest], identities(records, inputs))]
    every = pa.StructArray.from_arrays([known[name].combine_chunks() for name in PLACE.names], PLACE.names)
    return pa.chunked_array([every.take(pa.array(found, mask=found < 0))])


def cost_of_reading(wanted: pa.ChunkedArray) -> tuple[Array, Array]:
    """About how many GETs and bytes each of these places adds to those before it."""
    table = pa.Table.from_struct_array(wanted)
    name = table["object"].combine_chunks().dictionary_encode().indices.to_numpy()
    order = np.lexsort((columns.array(table, "offset"), name))
    offset, length = columns.array(table, "offset")[order], columns.array(table, "length")[order]
    gap = offset - np.roll(offset + length, 1)
    joined = (name[order] == np.roll(name[order], 1)) & (gap >= 0) & (gap <= _LONGEST_GAP)
    gets, size = np.empty((2, len(table)))
    gets[order] = np.where(joined, 0, 1) + length / _BYTES_AT_ONCE
    size[order] = length + np.where(joined, gap, 0)
    return gets, size


def read(store: Store, kind: str, wanted: Sequence[Place], pool: Executor) -> Iterator[memoryview | None]:
    """Each place's bytes, fetched a few megabytes at a time and one step ahead. None if damaged or gone."""
    ends = np.cumsum([place["length"] for place in wanted], dtype=np.int64)
    bounds = columns.run_bounds(ends // _BYTES_AT_ONCE).tolist()
    requests = (pool.submit(_read_together, store, kind, wanted[a:b]) for a, b in itertools.pairwise(bounds))
    for request, _ahead in itertools.pairwise(itertools.chain(requests, [None])):
        assert request is not None
        yield from request.result()


def _read_together(store: Store, kind: str, wanted: Sequence[Place]) -> list[memoryview | None]:
    """Canvases that lie near each other share a request."""
    found = [memoryview(b"")] * len(wanted)
    spans = sorted((one["object"], one["offset"], one["offset"] + one["length"], at) for at, one in enumerate(wanted))
    runs: list[list[tuple[str, int, int, int]]] = []
    for name, start, stop, at in spans:
        if start == stop:
            continue
        if not runs or runs[-1][-1][0] != name or start - runs[-1][-1][2] > _LONGEST_GAP:
            runs.append([])
        runs[-1].append((name, start, stop, at))
    for run in runs:
        name, first, last = run[0][0], run[0][1], run[-1][2]
        with contextlib.suppress(FileNotFoundError):
            content = memoryview(store.read(f"{FOLDER}/{kind}/{name}.pixels", first, last - first))
            for _, start, stop, at in run:
                found[at] = content[start - first : stop - first]
    return [content if crc32(content) == one["crc32"] else None for one, content in zip(wanted, found, strict=True)]
