"""A table as users save it: any separator, a title above the header, empty rows, any spelling of a date."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.errors import BadInput
from flareless.store.columns import Array
from flareless.sun import times
from flareless.tables.formats import Grid, grid_of, read_grid
from flareless.tables.headings import Layout
from flareless.tables.inputs import InputFile

NO_TIME = np.iinfo(np.int64).min
MISSING = frozenset(
    {"", "missing", "nan", "-nan", "na", "n/a", "#n/a", "nat", "null", "none", "-", "--", "////", "invalid keylink"}
)

LARGEST_NUMBER = 1e100
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)
_SPACES = " '\u00a0\u202f"
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+(\{mark}\d*)?", re.ASCII)
    for mark, group in (".,", ",.")
}
# Numbers in which the mark cannot be grouping thousands. 1.5e22 is none: it keeps its point among decimal commas.
_DECIMAL_EVIDENCE = {
    ".": rf"(0|\d{{4,}}|\d+([,{_SPACES}]\d{{3}})+)\.\d+|\d*\.(\d\d?|\d{{4,}})",
    ",": rf"(0|\d{{4,}}|\d+([.{_SPACES}]\d{{3}})+),\d+|\d*,(\d\d?|\d{{4,}}|\d+[eE].*)",
}
_UNIFORM = re.compile(r"(20\d\d[.-]\d\d[.-]\d\d[_T ]\d\d:\d\d:\d\d(?:\.\d{3})?)(_TAI|(?:000)*Z?)", re.ASCII)
_CLOCK = re.compile(r"(\d\d?)[:h]?(\d\d)(?::?(\d\d(?:\.\d+)?))?( ?[AP]M| ?UTC?|Z)?", re.IGNORECASE)


@dataclass
class Sheet:
    """Cells as text. Converting a column sets aside the rows that it cannot read, each with a reason."""

    cells: dict[str, Any]
    headings: dict[str, str]
    lines: Array
    day_first: bool | None
    faults: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.cells

    def reject(self, rows: Array, reason: str) -> None:
        for line in self.lines[rows].tolist():
            self.faults.setdefault(line, reason)

    def only(self, rows: Array) -> Sheet:
        cells = {name: column.filter(rows) for name, column in self.cells.items()}
        return Sheet(cells, self.headings, self.lines[rows], self.day_first, self.faults)

    def sound(self) -> Array:
        return ~np.isin(self.lines, list(self.faults))

    def kept(self, table: pa.Table) -> pa.Table:
        return table.filter(self.sound()) if self.faults else table

    def reasons(self) -> list[str]:
        return [f"line {line}: {reason}" for line, reason in sorted(self.faults.items())]

    def convert(self, name: str, parse: Callable[[str], Any], missing: Any, dtype: Any) -> Array:
        """Parse each distinct text of a column once."""
        encoded = self.cells[name].dictionary_encode()
        values, faults = np.empty(len(encoded.dictionary), dtype), {}
        for index, text in enumerate(encoded.dictionary.to_pylist()):
            try:
                values[index] = missing if text.strip().lower() in MISSING else parse(text.strip())
            except BadInput as error:
                values[index], faults[index] = missing, f"{self.headings[name]} {error}"
        indices = encoded.indices.to_numpy()
        for row in np.flatnonzero(np.isin(indices, list(faults))):
            self.faults.setdefault(int(self.lines[row]), faults[indices[row]])
        return values[indices]

    def numbers(self, name: str) -> Array:
        """Float64, NaN where missing or infinite."""
        cells, values = self.cells[name], None
        if cells.type == pa.float64() or not self._points_group_thousands(name):
            with contextlib.suppress(pa.ArrowInvalid):
                values = cells.cast(pa.float64()).to_numpy(False)
        if values is None:
            mark = self._decimal_mark(name)
            values = self.convert(name, lambda text: _number(text, mark), math.nan, float)
        return np.where(np.abs(values) < LARGEST_NUMBER, values, math.nan)

    def mostly_numbers(self, name: str) -> Array | None:
        """As `numbers`, with true and false as 1 and 0. None if most of the column is other text."""
        words = pc.utf8_lower(pc.utf8_trim_whitespace(self.cells[name]))
        given = words.filter(pc.invert(pc.is_in(words, pa.array(MISSING))))
        if pc.all(pc.is_in(given, pa.array(["true", "false"]))).as_py():
            return self.convert(name, lambda text: text.lower() == "true", math.nan, float)
        numeric = pc.match_substring_regex(given, rf"^[-+−]?([\d.,{_SPACES}]+(e[-+−]?\d+)?|inf)$")
        return self.numbers(name) if (pc.mean(numeric).as_py() or 0) > 0.5 else None

    def nullable_numbers(self, name: str) -> pa.Array:
        """As `numbers`, with null for NaN. A column that was read as sound numbers is not copied."""
        cells = self.cells[name]
        if cells.type == pa.float64():
            chunks = (np.frombuffer(one.buffers()[1], float, len(one), 8 * one.offset) for one in cells.chunks if one)
            if all(values.min() > -LARGEST_NUMBER and values.max() < LARGEST_NUMBER for values in chunks):
                return cells
        return pa.array(values := self.numbers(name), mask=np.isnan(values))

    def _matches(self, pattern: str, names: Collection[str]) -> bool:
        """The first rows nearly always settle it."""
        parts = (self.cells[name][:rows] for rows in (100, None) for name in names)
        return any(pc.any(pc.match_substring_regex(part, pattern)).as_py() for part in parts)

    def _sure_marks(self, name: str | None = None) -> list[str]:
        """The marks that are certainly decimal somewhere in a column, or in the whole table."""
        text = [other for other in self.cells if other != "noaa_ars" and self.cells[other].type == pa.string()]
        evidence = _DECIMAL_EVIDENCE.items()
        return [mark for mark, sure in evidence if self._matches(rf"^\s*[-+]?({sure})\s*$", [name] if name else text)]

    def _points_group_thousands(self, name: str) -> bool:
        """As in 1.200, beside a column of decimal commas."""
        decimal = self._matches(rf"^\s*[-+]?({_DECIMAL_EVIDENCE['.']})\s*$|[eE]", [name])
        return not decimal and self._matches(r"\.", [name]) and self._sure_marks() == [","]

    def _decimal_mark(self, name: str) -> str:
        if not self._matches(",", [name]):
            return "," if self._points_group_thousands(name) else "."
        for marks in map(self._sure_marks, (name, None)):
            # Among points, a stray 12,5 costs only its own row.
            if len(marks) == 1 or (marks and not self._matches(r"^\s*[-+]?[1-9]\d{0,2},\d{3}\s*$", [name])):
                return marks[0]
        raise BadInput(f"in {self.headings[name]} a comma could mark decimals or thousands; write numbers like 1234.5")

    def times(self, name: str, tai: bool = False, day: str = "date") -> Array:
        """UTC milliseconds, NO_TIME where missing. A time of day takes its day from the `date` column."""
        if (instants := _uniform_times(self.cells[name], tai)) is not None:
            return instants
        if day in self and name != day:
            self.cells[name] = pa.array(map(_dated, self._days(day), self.cells[name].to_pylist()), pa.string())
        try:
            day_first = times.puts_day_first(
                (text.strip() for text in self.cells[name].unique().to_pylist()), self.day_first
            )
        except times.AmbiguousDates as error:
            advice = "give --day-first or --month-first" if self.day_first is None else "give the other order, or none"
            raise BadInput(f"{self.headings[name]}: {error}; {advice}") from None
        return self.convert(name, lambda text: _time(text, tai, day_first), NO_TIME, np.int64)

    def _days(self, name: str) -> list[str]:
        days = self.cells[name].to_pylist()
        if "year" not in self or "month" not in self:
            return days
        parts = zip(self.cells["year"].to_pylist(), self.cells["month"].to_pylist(), days, strict=True)
        return [
            f"{year}-{month}-{day}" if day.strip().isdecimal() and len(day) < 4 else day for year, month, day in parts
        ]


def _time(text: str, tai: bool, day_first: bool) -> int:
    return NO_TIME if text.startswith("-4712") else times.parse(text, tai, day_first)


def _dated(day: str, text: str) -> str:
    # A spreadsheet takes 0017 for the number 17, and may write it 17.0.
    number = re.fullmatch(r"(\d{1,4})(\.0)?", text.strip())
    if not (clock := _CLOCK.fullmatch(number[1].zfill(4) if number else text.strip())):
        return text
    day = times.spreadsheet_date(re.sub(r"[T _]\d\d?:\d\d.*", "", day.strip()))
    return f"{day} {clock[1]:0>2}:{clock[2]}:{clock[3] or '00'}{clock[4] or ''}"


def _uniform_times(cells: Any, tai: bool) -> Array | None:
    """The quick way for a column that is all ISO 8601 or all in JSOC's spelling, like its first cell."""
    first = _UNIFORM.fullmatch(cells[0].as_py()) if len(cells) else None
    if not first:
        return None
    in_tai = first[2] == "_TAI" or (tai and not first[2].endswith("Z"))
    with contextlib.suppress(pa.ArrowInvalid):
        fixed = cells.cast(pa.binary()).cast(pa.binary(width := first.end()))
        text = np.frombuffer(fixed.buffers()[1], np.uint8, len(cells) * width, fixed.offset * width).reshape(-1, width)
        marks = [0, 1, 4, 7, 10, *range(first.end(1), width)]
        if (text[:, marks] == text[0, marks]).all():
            iso = text[:, : first.end(1)].copy()
            iso[:, [4, 7, 10]] = list(b"--T")
            plain = pa.Array.from_buffers(pa.binary(iso.shape[1]), len(iso), [None, pa.py_buffer(iso)])
            instants = plain.cast(pa.string()).cast(pa.timestamp("ms")).cast(pa.int64()).to_numpy()
            return instants - times.tai_offset(instants) if in_tai else instants
    return None


def _number(text: str, decimal_mark: str) -> float:
    plain = text.replace("−", "-")
    if _GROUPED[decimal_mark].fullmatch(plain):
        plain = re.sub(rf"[^-+\d{decimal_mark}]", "", plain)
    if not _NUMBER.fullmatch(plain := plain.replace(decimal_mark, ".")):
        raise BadInput(f"{text!r} is not a number")
    return float(plain)


def whole_number(text: str, limit: int = 1 << 24) -> int:
    """As a spreadsheet may write it: 11158, 11158.0, 11,158, 11.158 or 1.1158E+04. 11.000 could be either."""
    number = math.nan
    if found := re.fullmatch(
        rf"(?!\d+\.000$)([1-9]\d{{0,2}}(?:[.,{_SPACES}]\d{{3}}){{1,3}})([.,]00?)?", text, re.ASCII
    ):
        number = float(re.sub(r"\D", "", found[1]))
    elif re.fullmatch(r"(?!\d{1,3}\.000$)\d{1,12}([.,]\d*)?([eE]\+?\d\d?)?", text, re.ASCII):
        number = float(text.replace(",", "."))
    if not (number < limit and number.is_integer()):
        raise BadInput(f"{text!r} is not a whole number below {limit}")
    return int(number)


def read_sheet(source: InputFile, layout: Layout, day_first: bool | None = None) -> Sheet:
    return parse_sheet(source.read(), layout, day_first)


def parse_sheet(content: bytes, layout: Layout, day_first: bool | None = None) -> Sheet:
    return sheet_of(read_grid(content, layout), day_first)


def make_sheet(table: Mapping[str, Any], layout: Layout) -> Sheet:
    return sheet_of(grid_of(table, layout))


def sheet_of(grid: Grid, day_first: bool | None = None) -> Sheet:
    """Empty rows, and the header repeated where files were joined, hold nothing and are left out."""
    sheet = Sheet(grid.cells, grid.headings, grid.lines, day_first, grid.faults)
    filled = np.zeros(len(sheet), bool)
    for name, column in sheet.cells.items():
        if column.type == pa.string():
            text = pc.utf8_trim_whitespace(column)
            filled |= pc.invert(pc.is_in(text, pa.array(["", sheet.headings[name]]))).to_numpy(False)
        else:
            filled |= column.is_valid().to_numpy(False)
        if filled.all():
            return sheet
    return sheet.only(filled)
