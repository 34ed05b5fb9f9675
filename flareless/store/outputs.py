"""Files written for the user's own tools. A file appears whole, or not at all."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from flareless.errors import UsageError
from flareless.store.folder import whole_file


def output_path(path: str | os.PathLike[str], *suffixes: str) -> Path:
    if "://" in os.fspath(path) or Path(path).suffix.lower() not in suffixes:
        raise UsageError(f"cannot write {path}: give a local file name that ends in {' or '.join(suffixes)}")
    return Path(path).expanduser().absolute()


def _for_spreadsheets(column: Any) -> Any:
    if pa.types.is_timestamp(column.type):
        return pc.strftime(column.cast(pa.timestamp("s"), safe=False), "%Y-%m-%dT%H:%M:%SZ")
    if pa.types.is_string(column.type):  # A leading quote keeps a spreadsheet from running the text as a formula.
        return pc.replace_substring_regex(column, r"^(\s*[-=+@])", r"'\1")
    return column


def write_table(path: Path, chunks: Iterable[pa.Table]) -> tuple[int, int]:
    """Stream at least one chunk to CSV or Parquet. Returns the rows and columns written."""
    as_text = path.suffix.lower() == ".csv"
    if as_text:
        chunks = (pa.table(list(map(_for_spreadsheets, chunk.columns)), chunk.column_names) for chunk in chunks)
    chunks, rows = iter(chunks), 0
    first = next(chunks)
    schema, chunks = first.schema, itertools.chain([first], chunks)
    text = [field.name for field in schema if pa.types.is_string(field.type)]
    with whole_file(path) as draft:
        if as_text:
            writer = pyarrow.csv.CSVWriter(draft, schema)
        else:
            writer = pq.ParquetWriter(draft, schema, use_dictionary=text, write_statistics=schema.names[:2])
        with writer:
            for chunk in chunks:
                writer.write_table(chunk)
                rows += len(chunk)
    return rows, len(schema)
