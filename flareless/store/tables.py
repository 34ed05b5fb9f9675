"""A table as Parquet parts. Each addition is a part, and runs of small parts are merged so that they stay few."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from flareless.errors import StorageError
from flareless.store import columns
from flareless.store.schemas import PROVENANCE, Table
from flareless.store.storage.entry import new_name

if TYPE_CHECKING:
    from flareless.store.store import Store

MOST_SMALL_PARTS = 16

_SMALL_BYTES = 2 << 20
_LISTINGS = 10

Parts = Mapping[str, bytes | None]


def _loaded(store: Store, sizes: Mapping[str, int]) -> Parts:
    """Small parts are read at once, since another command may merge them away."""
    return {key: store.read(key) if size < _SMALL_BYTES else None for key, size in sizes.items()}


def _parts(store: Store, table: Table) -> Parts:
    for _ in range(_LISTINGS):
        try:
            return _loaded(store, store.sizes(table.folder))
        except FileNotFoundError as error:
            missing = error.filename
    raise StorageError(f"{missing} is listed, and cannot be read")


def _current(store: Store, table: Table, parts: Parts, names: Sequence[str] | None = None) -> pa.Table:
    wanted = [name for name in table.schema.names if names is None or name in (*names, *table.key)]
    rows = [store.read_parquet(key, wanted, content) for key, content in parts.items()]
    if len(rows) < 2:  # A part is written sorted and without repeats.
        return rows[0] if rows else table.schema.empty_table().select(wanted)
    return columns.latest(pa.concat_tables(rows), table.key, table.latest == "cell")


def read(store: Store, table: Table, names: Sequence[str] | None = None, provenance: bool = False) -> pa.Table:
    """A table's current rows, sorted by its key."""
    if "withdrawn" not in table.schema.names:
        return _current(store, table, _parts(store, table), names)
    rows = _current(store, table, _parts(store, table))
    rows = rows.filter(~columns.array(rows, "withdrawn", False))
    return rows if provenance else rows.drop_columns([name for name, _ in PROVENANCE])


def pieces(store: Store, table: Table, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """The current rows of a table whose key is one column of text, a few at a time and in no order."""
    parts, current, first = _parts(store, table), None, 0
    if len(parts) > 1:  # Hashes stand in for the keys, which would fill a gigabyte.
        texts = (piece[0].to_numpy() for piece in _batches(store, parts, table.key))
        hashes = np.concatenate([np.fromiter(map(hash, text), np.int64) for text in texts])
        order, current = np.argsort(hashes, kind="stable"), np.zeros(len(hashes), bool)
        current[order[columns.run_bounds(hashes[order])[1:] - 1]] = True
        del hashes, order
    for piece in _batches(store, parts, names):
        yield piece if current is None else piece.filter(current[first : (first := first + len(piece))])


def _batches(store: Store, parts: Parts, names: Sequence[str] | None) -> Iterator[pa.Table]:
    for key, content in parts.items():
        with store.parquet(key, content) as file:
            for batch in file.iter_batches(columns=names, use_threads=False):
                yield pa.Table.from_batches([batch])
        pa.default_memory_pool().release_unused()


def add(store: Store, table: Table, rows: pa.Table) -> None:
    """Add rows as one new part, unless they repeat the last part. Columns that they lack are null."""
    if not len(rows):
        return
    rows = columns.build(table.schema, dict(zip(rows.column_names, rows.columns, strict=True)))
    rows = columns.latest(rows, table.key, table.latest == "cell").combine_chunks()
    sizes = store.sizes(table.folder)
    with contextlib.suppress(FileNotFoundError):
        if sizes and _same(_current(store, table, _loaded(store, dict([max(sizes.items())]))), rows):
            return
    _write(store, f"{table.folder}/{new_name()}.parquet", rows)
    small = sorted(itertools.takewhile(lambda key: sizes[key] < _SMALL_BYTES, reversed(sizes)))
    if len(small) >= MOST_SMALL_PARTS:
        with contextlib.suppress(FileNotFoundError):  # Another command is merging them.
            _merge(store, table, _loaded(store, {key: sizes[key] for key in small}))


def _merge(store: Store, table: Table, parts: Parts) -> None:
    """The merged part sorts just after the first, and the oldest go first, so every step leaves the same table.

    Its name goes on with the last one's, so that of two merges at once the fuller wins.
    """
    names = sorted(name for key in parts for name in PurePath(key).stem.split("_to_"))
    merged = f"{table.folder}/{names[0]}_to_{names[-1]}.parquet"
    _write(store, merged, _current(store, table, parts))
    for key in (key for key in parts if key != merged):
        store.delete(key)


def _write(store: Store, key: str, rows: pa.Table) -> None:
    # Measured values hardly compress, and trying only slows their writing and reading.
    packing = {field.name: "none" if field.type == pa.float64() else "snappy" for field in rows.schema}
    store.write_parquet(key, [rows], compression=packing, write_statistics=False)


def _same(first: pa.Table, second: pa.Table) -> bool:
    def bits(column: Any) -> Any:
        """Floats as their bits, so that NaN equals NaN."""
        return column.combine_chunks().view(pa.int64()) if column.type == pa.float64() else column

    return all(bits(a).equals(bits(b)) for a, b in zip(first.columns, second.columns, strict=True))
