"""Delimited text. The headings show which line is the header and what separates its cells; Arrow reads the rest."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from flareless.errors import BadInput
from flareless.store.columns import Array
from flareless.tables.grid import Grid, as_cells
from flareless.tables.headings import Layout

MAX_LINES = 20_000_000
MAX_TITLE_LINES = 1000  # An ECSV file describes each column on a line of its own.

_LONGEST_HEADER = 1 << 16
_ROWS_LOOKED_AT = 20
_SEPARATORS = (",", ";", "\t", "|", " ")
_LINE = re.compile(rb"(?!\Z)([^\r\n]*)(?:\r\n?|\n|\Z)")
_WORD = re.compile(r'"[^"]*"|\S+')
_WORD_OR_TIME = re.compile(r'"[^"]*"|\d+[-./]\d+[-./]\d+ \d\d?:\d\d\S*|\S+')
_DATE_OR_TIME = re.compile(r"\d[-./]\d\d?[-./]\d|\d:\d\d")
_DAY_HEADING = re.compile(r"(date|day)\S*\s", re.IGNORECASE)
_TIME_HEADING = re.compile(r"time|date|peak|max|start|begin|end|t.?rec", re.IGNORECASE)


@dataclass(frozen=True)
class _Header:
    """`number` counts the lines above it, and the next one starts at the byte `end`."""

    number: int
    end: int
    line: str
    separator: str
    cells: list[str]


def read(content: bytes, layout: Layout) -> Grid:
    if not content.isascii():
        content = content.decode("utf-8-sig", "replace").encode()
    if len(content) > MAX_LINES and max(map(content.count, (b"\n", b"\r"))) > MAX_LINES:
        raise BadInput(f"the file has more than {MAX_LINES:,} lines; split it")
    header = _find_header(content, layout)
    below = list(itertools.islice(_lines(content, header.end), _ROWS_LOOKED_AT))
    indexed = _has_unnamed_index(header, below)
    headings = ["", *header.cells] if indexed else header.cells
    placed = layout.place(headings)
    body, separator = pa.py_buffer(content)[header.end :], header.separator
    if separator == " ":
        measured = any(map(layout.is_measurement, placed))
        rows = (_with_tabs(line, header, indexed, measured) for line in _lines(content, header.end))
        body, separator = pa.py_buffer("\n".join(rows).encode()), "\t"
    wanted = range(len(headings)) if b'"' in content else sorted(set(placed.values()))
    table, numbers, faults = _parse(body, separator, headings, wanted)
    first_line = header.number + 2
    return Grid(
        {name: as_cells(table[str(at)], layout.is_measurement(name)) for name, at in placed.items()},
        {name: headings[at] for name, at in placed.items()},
        numbers + first_line,
        {number + first_line: fault for number, fault in faults.items()},
    )


def _lines(content: bytes, start: int) -> Iterator[str]:
    return (line[1].decode() for line in _LINE.finditer(content, start))


def _split(line: str, separator: str, word: re.Pattern[str] = _WORD) -> list[str]:
    if separator == " ":
        return [cell.strip('"') for cell in word.findall(line)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _find_header(content: bytes, layout: Layout) -> _Header:
    """The first line that names the required columns. Words with spaces between them could be a title, though."""
    nearest: Collection[str] = ()
    spaced, spaced_count = None, 1
    for number, found in enumerate(itertools.islice(_LINE.finditer(content), MAX_TITLE_LINES)):
        line = found[1][:_LONGEST_HEADER].decode(errors="replace")
        if re.match(r"\s*\d", line):
            continue
        line = re.sub(r"^#+(?= )", lambda marks: " " * len(marks[0]), line)
        for separator in _SEPARATORS:
            header = _Header(number, found.end(), line, separator, _split(line, separator))
            placed = layout.place_known(header.cells)
            if not all(name in placed for name in layout.required):
                nearest = max(nearest, placed, key=len)
            elif len(placed) > 1 and (separator != " " or len(placed) == len(header.cells)):
                return header
            elif len(placed) > spaced_count and _heads_rows(header, content):
                spaced, spaced_count = header, len(placed)
    if spaced:
        return spaced
    raise BadInput(
        f"{layout.lacking(nearest)}. Text must be UTF-8, with the header in its first {MAX_TITLE_LINES:,} lines"
    )


def _heads_rows(header: _Header, content: bytes) -> bool:
    rows = [line for line in itertools.islice(_lines(content, header.end), 3) if line.strip()]
    widths = [len(_split(line, " ")) for line in rows if re.search(r"\d", line)]
    return not rows or any(width > len(header.cells) / 2 for width in widths)


def _has_unnamed_index(header: _Header, below: Sequence[str]) -> bool:
    """R, and pandas at times, give the index no cell in the header. A separator at each row's end looks the same."""
    rows = [_split(line, header.separator, _WORD_OR_TIME) for line in below]
    rows = [row for row in rows if any(row)]
    if not rows or any(len(row) != len(header.cells) + 1 for row in rows):
        return False
    timed = [at for at, heading in enumerate(header.cells) if _TIME_HEADING.search(heading)]
    in_place, shifted = (
        sum(bool(_DATE_OR_TIME.search(row[at + shift])) for row in rows for at in timed) for shift in (0, 1)
    )
    if in_place != shifted:
        return shifted > in_place
    firsts = [row[0] for row in rows]
    counted = any(firsts == [str(first + at) for at in range(len(rows))] for first in (0, 1))
    return counted and any(row[-1] for row in rows)


def _with_tabs(line: str, header: _Header, indexed: bool, measured: bool) -> str:
    """A row of a table that is set out with spaces. The last cell takes any words left over."""
    width = len(header.cells) + 1 if indexed else len(header.cells)
    words = _split(line, " ", _WORD_OR_TIME)
    if len(words) < width and _DAY_HEADING.search(header.line):  # A date and a time, each under its own heading.
        apart = _split(line, " ")
        words = apart if len(apart) <= width else words
    if len(words) >= width:
        return "\t".join([*words[: width - 1], " ".join(words[width - 1 :])])
    aligned = None if indexed else _under_headings(line, header.line)
    # Among measurements, no cell shows by its form which one is blank. So the row stays short, and is set aside.
    return "\t".join(aligned or (words if measured else words + [""] * (width - len(words))))


def _under_headings(line: str, header: str) -> list[str] | None:
    """The cells of a row that has blanks, if each of its words lies under one heading."""
    spans = [heading.span() for heading in _WORD.finditer(header)]
    cells = [""] * len(spans)
    for word in _WORD_OR_TIME.finditer(line):
        above = [at for at, (start, end) in enumerate(spans) if start < word.end() and word.start() < end]
        if len(above) != 1 or cells[above[0]]:
            return None
        cells[above[0]] = word[0].strip('"')
    return cells


def _parse(
    body: pa.Buffer, separator: str, headings: Sequence[str], wanted: Collection[int]
) -> tuple[pa.Table, Array, dict[int, str]]:
    """The wanted columns as text, each row's line counted from 0, and why any line gives no row."""
    names, ragged = [str(at) for at in range(len(headings))], []

    def keep_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(body or b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False),  # With threads, rows lose their numbers.
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=len(wanted) == len(names),
            ignore_empty_lines=False,
            invalid_row_handler=keep_aside,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            include_columns=[names[at] for at in wanted],
            null_values=["", "MISSING", "Invalid KeyLink"],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    whole = np.delete(np.arange(len(table) + len(ragged)), [row.number - 1 for row in ragged])
    heights = np.ones(len(table) + len(ragged), int)
    swallowing = np.zeros(len(table), bool)
    width = max(at for at, heading in enumerate(headings) if heading) + 1
    for column in filter(_has_line_break, table.columns):
        heights[whole] += pc.count_substring(column, "\n").fill_null(0).to_numpy()
        row_within = "[^\n]*".join(["\n", *[f"[{separator}]"] * max(1, width - 2)])
        swallowing |= pc.match_substring_regex(column, row_within).fill_null(False).to_numpy()
    for row in ragged:
        heights[row.number - 1] += row.text.count("\n")
    lines = np.cumsum(heights) - heights
    faults = dict.fromkeys(lines[whole][swallowing].tolist(), "an open quotation mark takes in the rows that follow")
    mended = {}
    for row in ragged:
        line = int(lines[row.number - 1])
        cells = next(csv.reader(io.StringIO(row.text), delimiter=separator, skipinitialspace=True), [])
        if len(cells) >= width and not "".join(cells[width:]).strip():
            mended[line] = dict(zip(names, cells, strict=False))
        elif "".join(cells).strip(" `-=") and not row.text.startswith("#"):
            faults[line] = f"{len(cells)} cells where the header has {width}"
            if "\n" in row.text.strip():
                faults[line] += "; an open quotation mark takes in the rows that follow"
    if not mended:
        return table, lines[whole], faults
    table = pa.concat_tables([table, pa.Table.from_pylist(list(mended.values()), table.schema)])
    numbers = np.r_[lines[whole], list(mended)]
    return table.take(numbers.argsort()), np.sort(numbers), faults


def _has_line_break(column: pa.ChunkedArray) -> bool:
    return any(b"\n" in chunk.buffers()[2].to_pybytes() for chunk in column.chunks if chunk.buffers()[2])
