"""From a file's bytes to a header and columns: delimited text, Parquet or JSON, told apart by their content."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from flareless.errors import BadInput
from flareless.store.columns import Array
from flareless.tables.headings import Layout

MAX_LINES = 20_000_000
MAX_TITLE_LINES = 1000  # An ECSV file describes each column on a line of its own.

_SEPARATORS = (",", ";", "\t", "|", " ")
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[{\]])')
_WORD = re.compile(r'"[^"]*"|\S+')
_WORD_OR_TIME = re.compile(r'"[^"]*"|\d+[-./]\d+[-./]\d+ \d\d?:\d\d\S*|\S+')


@dataclass(frozen=True)
class Grid:
    """`cells` holds the columns that a layout places. `lines` numbers the rows as the file does."""

    cells: dict[str, Any]
    headings: dict[str, str]
    lines: Array
    faults: dict[int, str] = field(default_factory=dict)


def read_grid(content: bytes, layout: Layout) -> Grid:
    if not content:
        raise BadInput("the file is empty")
    try:
        if content.startswith(b"PAR1"):
            table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
            table.validate(full=True)
            return grid_of(dict(zip(table.column_names, table.columns, strict=True)), layout)
        if content.startswith(b"\xd0\xcf\x11\xe0"):
            raise BadInput("this is Excel's old format; save it as .xlsx or CSV")
        if _JSON.match(content):
            return grid_of(json_columns(parse_json(content)) or layout.empty(), layout)
        if len(content) > MAX_LINES and max(map(content.count, b"\n\r")) > MAX_LINES:
            raise BadInput(f"the file has more than {MAX_LINES:,} lines; split it")
        return read_clean(content, layout) or _read_text(content.decode("utf-8-sig", "replace"), layout)
    except (pa.ArrowException, csv.Error, OSError, UnicodeError) as error:
        raise BadInput(f"the table cannot be read: {error}") from error


def grid_of(table: Mapping[str, Any], layout: Layout, lines: Sequence[int] | None = None) -> Grid:
    """From Arrow columns or lists of plain values, by heading."""
    header = list(table)
    placed = layout.place(header)
    cells = {name: _as_text(table[header[at]]) for name, at in placed.items()}
    if len(lengths := set(map(len, cells.values()))) > 1:
        raise BadInput("the columns differ in length")
    numbers = np.arange(max(lengths)) + 1 if lines is None else np.array(lines, int)
    return Grid(cells, {name: header[at] for name, at in placed.items()}, numbers)


def _joined(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _as_text(values: Any) -> pa.Array:
    if isinstance(values, pa.ChunkedArray) and not pa.types.is_nested(values.type):
        return _joined(values).cast(pa.string()).fill_null("")
    values = values.to_pylist() if isinstance(values, pa.ChunkedArray) else values
    try:
        return pa.array(values, pa.string()).fill_null("")
    except (pa.ArrowException, UnicodeError):
        return pa.array([b"" if value is None else str(value).encode(errors="replace") for value in values], "string")


def parse_json(content: bytes) -> Any:
    """HEK and JSOC put stray Latin-1 bytes in comments. None of the cells that are read can hold one."""
    try:
        return json.loads(content.decode("utf-8-sig", "replace"), strict=False)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is not JSON ({error})") from None


def json_columns(value: Any) -> Mapping[str, Any]:
    """The table in a reply of JSOC or HEK, in a list of records as SWPC's, or in an object of columns as pandas'."""
    try:
        if isinstance(value, dict) and {"count", "status"} <= value.keys():
            listed = (*value["keywords"], *value.get("segments", ())) if value["count"] else ()
            return {str(one["name"]): list(one["values"]) for one in listed}
        if isinstance(value, dict) and "result" not in value:
            return {name: [*(cells.values() if isinstance(cells, dict) else cells)] for name, cells in value.items()}
        return _Records(value["result"] if isinstance(value, dict) else value)
    except (TypeError, KeyError):
        raise BadInput("the JSON holds no table") from None


class _Records(Mapping[str, list[Any]]):
    """Records as columns, each gathered only when asked for: HEK's have some 140 fields."""

    def __init__(self, records: Iterable[Any]) -> None:
        self._records = list(records)
        if not all(isinstance(record, dict) for record in self._records):
            raise TypeError
        self._names = sorted(set().union(*self._records))

    def __getitem__(self, name: str) -> list[Any]:
        return [record.get(name) for record in self._records]

    def __iter__(self) -> Any:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def read_clean(content: bytes, layout: Layout) -> Grid | None:
    """The quick way for plain CSV whose first line is the header, and whose numbers are all plain."""
    end = content.find(b"\n", 0, 1 << 16)
    line = content[: max(end, 0)].decode("utf-8-sig", "replace").rstrip("\r")
    header = [] if "\r" in line or line.count('"') % 2 else _split(line, ",")
    placed = layout.place_known(header)
    complete = all(name in placed for name in layout.required) and any(name in layout.numeric for name in placed)
    if complete:
        placed = layout.place(header)
        types = {str(at): pa.float64() if name in layout.numeric else pa.string() for name, at in placed.items()}
        large, quoted = len(content) > 1 << 21, b'"' in content
        with contextlib.suppress(pa.ArrowInvalid):
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(content)[end + 1 :]),
                pyarrow.csv.ReadOptions(column_names=[str(at) for at in range(len(header))], use_threads=large),
                pyarrow.csv.ParseOptions(newlines_in_values=quoted, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=["", "MISSING", "Invalid KeyLink"]
                ),
            )
            if quoted and len(table) != content.count(b"\n", end, -1):
                return None  # A cell spans lines.
            cells = {name: table[str(at)] for name, at in placed.items()}
            cells |= {name: _joined(column) for name, column in cells.items() if name not in layout.numeric}
            return Grid(cells, {name: header[at].strip() for name, at in placed.items()}, np.arange(len(table)) + 2)
    return None


def _split(line: str, separator: str, pattern: re.Pattern[str] = _WORD) -> list[str]:
    if separator == " ":
        return [word.strip('"') for word in pattern.findall(line)]
    return next(csv.reader([line], delimiter=separator), [])


def _find_header(lines: Sequence[str], layout: Layout) -> tuple[int, str, list[str]]:
    nearest: Collection[str] = ()
    for number, line in enumerate(lines):
        headers = {separator: _split(line[: 1 << 16].removeprefix("# "), separator) for separator in _SEPARATORS}
        placed, separator = max(((layout.place_known(headers[s]), s) for s in _SEPARATORS), key=lambda one: len(one[0]))
        # A title can hold a column's name too, among other words.
        wordy = separator == " " and len(placed) < 4
        if wordy and layout.others:  # Few of its headings are known, so the row below must bear it out.
            below = _split("".join(lines[number + 1 : number + 2]), " ", _WORD_OR_TIME)
            wordy = len(below) != len(headers[" "]) or not re.match(r"[-+.]?\d", below[0])
        convincing = len(placed) > max(1, len(headers[separator]) / 2 * wordy)
        if convincing and all(name in placed for name in layout.required):
            return number, separator, headers[separator]
        nearest = max(nearest, placed, key=len)
    raise BadInput(
        f"{layout.lacking(nearest)}. Text must be UTF-8, with the header in its first {MAX_TITLE_LINES:,} lines"
    )


def _aligned(line: str, width: int) -> str:
    """A row of a table set out with spaces, as one with tabs. The last cell takes any words left over."""
    words = _split(line, " ")
    words = _split(line, " ", _WORD_OR_TIME) if len(words) > width else words
    cells = [*words[: width - 1], " ".join(words[width - 1 :])]
    return "\t".join(cells + [""] * (width - len(cells)))


def _read_text(text: str, layout: Layout) -> Grid:
    stream = io.StringIO(text, newline=None)
    top = list(itertools.islice(stream, MAX_TITLE_LINES))
    number, separator, header = _find_header(top, layout)
    first_rows = [_split(line, separator, _WORD_OR_TIME) for line in top[number + 1 : number + 21] if line.strip()]
    index = {row[0] for row in first_rows if len(row) == len(header) + 1 and row[0].isdecimal()}
    if len(index) == len(first_rows) and any(row[-1] for row in first_rows):
        header = ["", *header]  # R and pandas' printed tables give the index no heading at all.
    body = "".join(top[number + 1 :]) + stream.read()
    if separator == " ":
        body, separator = "\n".join(_aligned(line, len(header)) for line in body.split("\n")), "\t"
    table, lines, faults = _parse(body, separator, header, number + 2)
    grid = grid_of({header[at].strip(): table[at] for at in layout.place(header).values()}, layout)
    return Grid(grid.cells, grid.headings, lines, faults)


def _parse(body: str, separator: str, header: list[str], first_line: int) -> tuple[pa.Table, Array, dict[int, str]]:
    names = [str(index) for index in range(len(header))]
    ragged: list[Any] = []

    def keep_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(body.encode() or b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=keep_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    lines = np.delete(np.arange(len(table) + len(ragged)), [row.number - 1 for row in ragged]) + first_line
    named = len(list(itertools.dropwhile(lambda cell: not cell.strip(), reversed(header))))
    mended, faults = {}, dict[int, str]()
    if '"' in body:
        row_within = "[^\n]*".join(["\n", *[f"[{separator}]"] * max(1, named - 2)])
        for column in table.columns:
            swallowing = lines[pc.match_substring_regex(column, row_within).to_numpy()]
            faults |= dict.fromkeys(swallowing.tolist(), "an open quotation mark takes in the rows that follow")
    for row in ragged:
        cells, line = next(csv.reader(io.StringIO(row.text), delimiter=separator), []), row.number + first_line - 1
        if len(cells) >= named and not "".join(cells[named:]).strip():
            mended[line] = dict(zip(names, cells, strict=False))
        elif "".join(cells).strip() and not row.text.startswith("#"):
            faults[line] = f"{len(cells)} cells where the header has {named}"
            if swallowed := row.text.strip().count("\n"):
                faults[line] += f"; an open quotation mark takes in the next {swallowed} lines"
    table = pa.concat_tables([table, pa.Table.from_pylist(list(mended.values()), table.schema)])
    return table, np.r_[lines, list(mended)].astype(int), faults
