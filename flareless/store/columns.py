"""Between Arrow tables and the NumPy arrays that the other stages compute on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Array = NDArray[Any]

_WORTH_THREADS = 50_000


def array(table: pa.Table, name: str, missing: Any = None) -> Array:
    """A column, with times as milliseconds since 1970. Null floats become NaN."""
    column = table[name]
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.int64())
    return (column if missing is None else column.fill_null(missing)).to_numpy()


def build(schema: pa.Schema, columns: Mapping[str, Any]) -> pa.Table:
    """A table of `schema`, null in the columns that are not given."""
    length = len(next(iter(columns.values())))
    arrays = [columns[field.name] if field.name in columns else pa.nulls(length, field.type) for field in schema]
    return pa.table(dict(zip(schema.names, arrays, strict=True)), schema=schema)


def changed(table: pa.Table, **cells: Any) -> pa.Table:
    """The table with other values in some of its columns."""
    return build(table.schema, dict(zip(table.column_names, table.columns, strict=True)) | cells)


def record_keys(table: pa.Table) -> Array:
    """One sortable integer per (time, harpnum): whole seconds above 24 bits of HARP number."""
    return array(table, "time") // 1000 << 24 | array(table, "harpnum")


def find(sorted_keys: Array, keys: Array) -> Array:
    """Where each key stands in `sorted_keys`, or −1."""
    if not len(sorted_keys):
        return np.full(len(keys), -1)
    at = np.minimum(sorted_keys.searchsorted(keys), len(sorted_keys) - 1)
    return np.where(sorted_keys[at] == keys, at, -1)


def take(table: pa.Table, positions: Array) -> pa.Table:
    """Rows by position, all null where the position is −1."""
    return table.take(pa.array(positions, pa.int64(), mask=positions < 0))


def run_bounds(values: Array) -> Array:
    """Where each run of equal values starts, and then the length."""
    return np.flatnonzero(np.r_[True, values[1:] != values[:-1], True]) if len(values) else np.zeros(1, int)


def _reordered(table: pa.Table, positions: Array) -> pa.Table:
    """`table.take`, a column to a thread. Keyword tables leave many columns empty, and those cost nothing."""

    def take_column(column: Any) -> Any:
        return pa.nulls(len(positions), column.type) if column.null_count == len(column) else column.take(positions)

    if len(table) < _WORTH_THREADS:
        return table.take(positions)
    with ThreadPoolExecutor(4) as pool:
        return pa.table(list(pool.map(take_column, table.columns)), schema=table.schema)


def key_changes(keys: pa.Table) -> Array:
    """Whether each row but the first differs from the one before it."""
    differs = np.zeros(max(len(keys) - 1, 0), bool)
    for column in keys.columns if len(keys) > 1 else ():
        before, after = column[:-1], column[1:]
        differs |= pc.coalesce(pc.not_equal(before, after), pc.xor(before.is_null(), after.is_null())).to_numpy()
    return differs


def latest(table: pa.Table, key: Sequence[str], by_cell: bool = False, rank: Array | None = None) -> pa.Table:
    """One row per key, sorted by key: the last row, or in each column the last value that is not null.

    With `rank`, rows of a higher rank count as later.
    """
    if len(table) < 2:
        return table
    keys = table.select(key).combine_chunks()
    ranked = keys if rank is None else keys.append_column("rank", pa.array(rank))
    order = pc.sort_indices(ranked, [(name, "ascending") for name in ranked.column_names]).to_numpy().astype(np.int64)
    last = np.flatnonzero(np.r_[key_changes(keys.take(order)), True])
    if len(last) == len(table) and (np.diff(order) > 0).all():
        return table
    if not by_cell or len(last) == len(table):
        return _reordered(table, order[last])
    first = np.r_[0, last[:-1] + 1]
    merged = {}
    for name in table.column_names:
        given = np.where(table[name].is_valid().to_numpy()[order], np.arange(len(table)), -1)
        merged[name] = table[name].take(order[np.maximum(np.maximum.reduceat(given, first), first)])
    return pa.table(merged, schema=table.schema)


def tally(column: Any) -> dict[Any, int]:
    """How often each value occurs, commonest first, nulls left out."""
    counts = pc.value_counts(column.drop_null()).to_pylist()
    return {item["values"]: item["counts"] for item in sorted(counts, key=lambda item: -item["counts"])}
