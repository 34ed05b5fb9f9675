"""The cells of a table's recognised columns, before any is understood."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from flareless.errors import BadInput
from flareless.store.columns import Array
from flareless.tables.headings import Layout


@dataclass(frozen=True)
class Grid:
    """`cells` holds each column as text, empty where missing. Only measurements may be null, or numbers already.

    `lines` numbers the rows as the file does, and `faults` says by line why any other row is not among them.
    """

    cells: dict[str, Any]
    headings: dict[str, str]
    lines: Array
    faults: dict[int, str] = field(default_factory=dict)


def grid_of(table: Mapping[str, Any], layout: Layout) -> Grid:
    """From Arrow columns or lists of plain values, by heading."""
    header = list(table)
    placed = layout.place(header)
    cells = {name: as_cells(table[header[at]], layout.is_measurement(name)) for name, at in placed.items()}
    lengths = set(map(len, cells.values()))
    if len(lengths) > 1:
        raise BadInput("the columns differ in length")
    return Grid(cells, {name: header[at] for name, at in placed.items()}, np.arange(max(lengths)) + 1)


def as_cells(values: Any, measurement: bool) -> Any:
    if isinstance(values, pa.ChunkedArray):
        if measurement and values.type in (pa.string(), pa.float64()):
            return values
        if not pa.types.is_nested(values.type):
            return values.cast(pa.string()).fill_null("").combine_chunks()
        values = values.to_pylist()
    for kind in (pa.float64(), pa.string()) if measurement else (pa.string(),):
        with contextlib.suppress(pa.ArrowException, UnicodeError, OverflowError):
            cells = pa.array(values, kind)
            return cells if measurement else cells.fill_null("")
    return pa.array([b"" if value is None else str(value).encode(errors="replace") for value in values], "string")
