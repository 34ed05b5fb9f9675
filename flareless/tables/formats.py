"""From a file's bytes to a grid: Parquet, JSON or delimited text, told apart by their content."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flareless.errors import BadInput
from flareless.tables import delimited
from flareless.tables.grid import Grid, grid_of
from flareless.tables.headings import Layout

MAX_JSON_DEPTH = 4
MAX_JSON_COLUMNS = 2000

_JSON = re.compile(rb'(\xef\xbb\xbf)?((```|//).*\n)?\s*(\{\s*["}]|\[\s*[{\[\]])')
_JSON_LINES = re.compile(rb'(\xef\xbb\xbf)?\s*\{".*\}\s*\n\s*\{"')


def read_grid(content: bytes, layout: Layout) -> Grid:
    if not content:
        raise BadInput("the file is empty")
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadInput("this is Excel's old format; save it as .xlsx or CSV")
    try:
        if content.startswith(b"PAR1"):
            table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
            table.validate(full=True)
            return grid_of(dict(zip(table.column_names, table.columns, strict=True)), layout)
        if _JSON_LINES.match(content):
            lines = content.removeprefix(b"\xef\xbb\xbf").splitlines()
            content = b"[%s]" % b",".join(line for line in lines if line.strip())
        if _JSON.match(content):
            return grid_of(_json_table(parse_json(content), layout), layout)
        return delimited.read(content, layout)
    except (pa.ArrowException, csv.Error, OSError, UnicodeError) as error:
        raise BadInput(f"the table cannot be read: {error}") from error


def parse_json(content: bytes) -> Any:
    """HEK and JSOC put stray Latin-1 bytes in comments. None of the cells that are read can hold one."""
    try:
        return json.loads(content.decode("utf-8-sig", "replace"), strict=False)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is not JSON ({error})") from None


def json_columns(value: Any) -> Mapping[str, Any]:
    """The columns of a list of records, or of a reply of JSOC's. There are none if it is neither."""
    return next(_readings(value), {})


def _json_table(document: Any, layout: Layout) -> Mapping[str, Any]:
    """The outermost table that has the layout's columns."""
    nearest: Collection[str] = ()
    level = [document]
    for _ in range(MAX_JSON_DEPTH):
        found = []
        for value in level:
            for table in _readings(value):
                placed = layout.place_known(list(table))
                if all(name in placed for name in layout.required):
                    found.append(table)
                    break
                nearest = max(nearest, placed, key=len)
        if found:
            return found[0] if len(found) == 1 else _Records([row for table in found for row in _rows(table)])
        level = [inner for value in level if isinstance(value, dict) for inner in value.values()]
    if _lists_nothing(document):
        return layout.empty()
    raise layout.lacking(nearest)


def _readings(value: Any) -> Iterator[Mapping[str, Any]]:
    """Each table that a JSON value could be."""
    match value:
        case [dict(), *_] if _all(value, dict):
            yield _Records(value)
        case [list(names), *rows] if _all(rows, list):  # SWPC's products put the header in the first row.
            yield _of_rows(names, rows)
        case {"keywords": list(keywords)} if _all(keywords, dict):  # JSOC's reply.
            segments = value.get("segments")
            listed = keywords + segments if isinstance(segments, list) and _all(segments, dict) else keywords
            yield {str(one.get("name")): one["values"] for one in listed if isinstance(one.get("values"), list)}
        case {"data": list(rows)} if rows and _all(rows, list):  # pandas' "split", and HAPI.
            for names in (value.get(key) for key in ("columns", "parameters", "fields")):
                if isinstance(names, list):
                    yield _of_rows([name.get("name") if isinstance(name, dict) else name for name in names], rows)
        case dict() if value and _all(value.values(), dict):  # pandas' "index" and "columns".
            yield _Records(list(value.values()))
            if len(value) <= MAX_JSON_COLUMNS:
                keys = dict.fromkeys(key for column in value.values() for key in column)
                yield {name: [column.get(key) for key in keys] for name, column in value.items()}
        case dict():
            yield {name: cells for name, cells in value.items() if isinstance(cells, list) and not _all(cells, dict)}
            if not any(isinstance(cells, list | dict) for cells in value.values()):
                yield _Records([value])


def _all(values: Collection[Any], kind: type) -> bool:
    return all(isinstance(value, kind) for value in values)


def _of_rows(names: Sequence[Any], rows: Sequence[Sequence[Any]]) -> Mapping[str, Any]:
    if any(len(row) != len(names) for row in rows):
        return {}
    return {str(name): [row[at] for row in rows] for at, name in enumerate(names)}


def _rows(table: Mapping[str, Any]) -> list[dict[str, Any]]:
    if len(set(map(len, table.values()))) > 1:
        raise BadInput("the columns differ in length")
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def _lists_nothing(document: Any) -> bool:
    """A reply of no rows names no column. One that reports an error is no such reply."""
    match document:
        case [] | {"count": 0, "status": 0}:
            return True
        case dict() if not {"error", "errors", "message"} & {key.lower() for key in document if document[key]}:
            return any(document.get(key) == [] for key in ("result", "results", "data"))
    return False


class _Records(Mapping[str, list[Any]]):
    """Records as columns, each gathered only when asked for: HEK's have some 140 fields."""

    def __init__(self, records: Sequence[dict[str, Any]]) -> None:
        # GeoJSON and JSON:API keep a record's fields one level down.
        for key in ("properties", "attributes"):
            if all(isinstance(record.get(key), dict) for record in records):
                records = [record[key] for record in records]
        self._records = records
        self._names = sorted(set().union(*records))

    def __getitem__(self, name: str) -> list[Any]:
        return [record.get(name) for record in self._records]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
