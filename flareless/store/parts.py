"""A table as Parquet parts. Each addition is a part, and runs of small parts are merged so that they stay few."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, Protocol

import pyarrow as pa

from flareless.errors import StorageError
from flareless.store import columns
from flareless.store.schemas import Table
from flareless.store.storage.entry import new_name

MOST_SMALL_PARTS = 16

_SMALL_BYTES = 2 << 20
_LISTINGS = 10

Parts = Mapping[str, bytes | None]


class Objects(Protocol):
    """What the tables need of a store."""

    def sizes(self, folder: str) -> dict[str, int]: ...
    def read(self, key: str) -> bytes: ...
    def delete(self, key: str) -> None: ...
    def parquet(self, key: str, content: bytes | None = None) -> contextlib.AbstractContextManager[Any]: ...
    def read_parquet(self, key: str, names: Sequence[str] | None = None, content: bytes | None = None) -> pa.Table: ...
    def write_parquet(self, key: str, row_groups: Sequence[pa.Table], **options: Any) -> None: ...


def has_readings(key: str) -> bool:
    """Whether the rows of a part name their reading. Those of store format 1 do not."""
    return key.endswith(".rows.parquet")


def listed(store: Objects, table: Table) -> Parts:
    """The keys of the parts, oldest first, with the content of the small ones."""
    for _ in range(_LISTINGS):
        try:
            return _loaded(store, store.sizes(table.folder))
        except FileNotFoundError as error:
            missing = error.filename
    raise StorageError(f"{missing} is listed, and cannot be read")


def _loaded(store: Objects, sizes: Mapping[str, int]) -> Parts:
    """Small parts are read at once, since another command may merge them away."""
    return {key: store.read(key) if size < _SMALL_BYTES else None for key, size in sizes.items()}


def read(store: Objects, table: Table, parts: Parts, names: Sequence[str] | None = None) -> pa.Table:
    """The latest rows of some parts, sorted by key. Each reading keeps its own."""
    wanted = [name for name in stored_schema(table).names if names is None or name in (*names, *_stored_key(table))]
    rows = [store.read_parquet(key, wanted, content) for key, content in parts.items()]
    if len(rows) < 2:  # A part is written sorted and without repeats.
        return rows[0] if rows else stored_schema(table).empty_table().select(wanted)
    return columns.latest(pa.concat_tables(rows), _stored_key(table), table.latest == "cell")


def batches(store: Objects, key: str, content: bytes | None, names: Sequence[str]) -> Iterator[pa.Table]:
    with store.parquet(key, content) as file:
        for batch in file.iter_batches(columns=names, use_threads=False):
            yield pa.Table.from_batches([batch])
    pa.default_memory_pool().release_unused()


def stored_schema(table: Table) -> pa.Schema:
    return table.schema.append(pa.field("reading", pa.int64())) if table.sourced else table.schema


def _stored_key(table: Table) -> tuple[str, ...]:
    return (*table.key, "reading") if table.sourced else table.key


def add(store: Objects, table: Table, rows: pa.Table, prune: Callable[[pa.Table], pa.Table]) -> None:
    """Add rows as one new part, unless they repeat the last part. `prune` picks the rows that a merge keeps."""
    rows = columns.build(stored_schema(table), dict(zip(rows.column_names, rows.columns, strict=True)))
    rows = columns.latest(rows, _stored_key(table), table.latest == "cell").combine_chunks()
    sizes = {key: size for key, size in store.sizes(table.folder).items() if has_readings(key) == table.sourced}
    small = sorted(itertools.takewhile(lambda key: sizes[key] < _SMALL_BYTES, reversed(sizes)))
    with contextlib.suppress(FileNotFoundError):  # Here and below: another command is merging them.
        if small and read(store, table, _loaded(store, {small[-1]: 0})).equals(rows):
            return
    _write(store, _key(table, new_name()), rows)
    if len(small) >= MOST_SMALL_PARTS:
        with contextlib.suppress(FileNotFoundError):
            _merge(store, table, _loaded(store, dict.fromkeys(small, 0)), prune)


def _key(table: Table, name: str) -> str:
    return f"{table.folder}/{name}.rows.parquet" if table.sourced else f"{table.folder}/{name}.parquet"


def _merge(store: Objects, table: Table, parts: Parts, prune: Callable[[pa.Table], pa.Table]) -> None:
    """The merged part sorts just after the first, and the oldest go first, so every step leaves the same table.

    Its name goes on with the last one's, so that of two merges at once the fuller wins.
    """
    names = sorted(name for key in parts for name in PurePath(key).name.partition(".")[0].split("_to_"))
    merged = _key(table, f"{names[0]}_to_{names[-1]}")
    _write(store, merged, prune(read(store, table, parts)))
    for key in parts:
        if key != merged:
            store.delete(key)


def _write(store: Objects, key: str, rows: pa.Table) -> None:
    # Measured values hardly compress, and trying only slows their writing and reading.
    packing = {field.name: "none" if field.type == pa.float64() else "snappy" for field in rows.schema}
    store.write_parquet(key, [rows], compression=packing, write_statistics=False)
