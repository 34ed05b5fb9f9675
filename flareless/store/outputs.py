"""Files written for the user's own tools. A file appears whole, or not at all."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from flareless.errors import StorageError, UsageError
from flareless.store.storage import folder, objects
from flareless.store.store import MARKER, OWN_FOLDERS


def output_path(path: str | os.PathLike[str], *suffixes: str) -> Path:
    """Where a result will go, checked before the work that makes it. With `suffixes`, it must end in one."""
    located = objects.locate(path)
    if objects.is_remote(located):
        raise UsageError(f"cannot write {path}: give a file on this machine")
    target = Path(located)
    if target.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if suffixes and target.suffix.lower() not in suffixes:
        raise UsageError(f"cannot write {path}: give a name that ends in {' or '.join(suffixes)}")
    real = Path(os.path.realpath(target))
    for inside in (real, *real.parents):
        if inside.name in (MARKER, "recipes", *OWN_FOLDERS) and (inside.parent / MARKER).exists():
            raise UsageError(f"cannot write {path}: {inside} belongs to a store")
    nearest = next(parent for parent in real.parents if parent.exists())
    if (target.is_file() or not target.exists()) and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise StorageError(f"cannot write {path}: {nearest} is read-only, or is no folder")
    return target


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` if the block ends well.

    Where the file system allows, the draft has no name until then, so even a killed command leaves nothing behind.
    """
    with folder.whole_file(path) as draft:
        nameless = None if draft.exists() else _nameless_file(draft.parent)  # A device or pipe is its own draft.
        if nameless is None:
            yield draft
            return
        with open(nameless, "rb"):
            yield Path(f"/proc/self/fd/{nameless}")
            os.fsync(nameless)
            os.link(f"/proc/self/fd/{nameless}", draft, src_dir_fd=nameless)  # Only with a dir_fd is the link followed.


def _nameless_file(parent: Path) -> int | None:
    """Linux has them on its own disks. macOS and NFS do not."""
    try:
        return os.open(parent, os.O_TMPFILE | os.O_RDWR, 0o666)
    except (AttributeError, OSError):
        return None


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as draft:
        draft.write_text(text, "utf-8", "replace")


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
