"""A table whose columns are read as numbers, times or anything else, with a reason for each row that cannot be."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.errors import BadInput
from flareless.store.columns import Array
from flareless.sun import times
from flareless.tables import numerals
from flareless.tables.formats import read_grid
from flareless.tables.grid import Grid, grid_of
from flareless.tables.headings import Layout
from flareless.tables.inputs import InputFile
from flareless.tables.numerals import whole_number

__all__ = ["LARGEST_NUMBER", "MISSING", "NO_TIME", "Sheet", "make_sheet", "parse_sheet", "read_sheet", "whole_number"]

NO_TIME = np.iinfo(np.int64).min
MISSING = frozenset(
    {"", "missing", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "-", "--", "////"}
    | {"invalid keylink"}
)
LARGEST_NUMBER = 1e100

_ISO_OR_JSOC = r"^(19[7-9]|20\d)\d[-./]\d\d[-./]\d\d[T_ ]\d\d:\d\d(:\d\d(\.\d{3}(000){0,2})?)?(_TAI|Z)?$"
_CLOCK = re.compile(r"(\d\d?)[:h]?(\d\d)(?::?(\d\d(?:\.\d+)?))?( ?[AP]M| ?UTC?|Z|[ _]TAI)?", re.IGNORECASE)
_SHORT_DATE = re.compile(r"(\d\d)[-./]\d\d?[-./](\d\d)(?!\d)")
_OTHER_ZONE = re.compile(
    r"(UTC?|GMT) ?[-+] ?0?[1-9]|(?<![A-Z])([ECMP][SD]T|CES?T|BST|IST|JST|KST|AE[SD]T|LOCAL)(?![A-Z])", re.IGNORECASE
)
_MANY_ROWS = 200_000


@dataclass
class Sheet:
    """Converting a column sets aside the rows that it cannot read. `faults` holds their reasons, by line.

    `measurements` names the columns that share a decimal mark. `inferred` names those in which a cell, such as 1,234
    or 03/04/2012, was read by the evidence of other cells.
    """

    cells: dict[str, Any]
    headings: dict[str, str]
    lines: Array
    day_first: bool | None
    faults: dict[int, str] = field(default_factory=dict)
    measurements: tuple[str, ...] = ()
    inferred: set[str] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.cells

    def reject(self, rows: Array, reason: str) -> None:
        for line in self.lines[rows].tolist():
            self.faults.setdefault(line, reason)

    def only(self, rows: Array) -> Sheet:
        cells = {name: column.filter(rows) for name, column in self.cells.items()}
        return dataclasses.replace(self, cells=cells, lines=self.lines[rows])

    def sound(self) -> Array:
        return ~np.isin(self.lines, list(self.faults)) if self.faults else np.ones(len(self), bool)

    def kept(self, table: pa.Table) -> pa.Table:
        return table.filter(self.sound()) if self.faults else table

    def reasons(self) -> list[str]:
        return [f"line {line}: {reason}" for line, reason in sorted(self.faults.items())]

    def text(self, name: str) -> pa.Array:
        """A column as text, empty where missing."""
        cells = self.cells[name]
        if cells.type != pa.string() or cells.null_count:
            cells = cells.cast(pa.string()).fill_null("")
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells

    def convert(self, name: str, parse: Callable[[str], Any], missing: Any, dtype: Any) -> Array:
        """Parse each distinct text of a column once."""
        encoded = self.text(name).dictionary_encode()
        values, faults = np.empty(len(encoded.dictionary), dtype), {}
        for index, text in enumerate(encoded.dictionary.to_pylist()):
            try:
                values[index] = missing if text.strip().lower() in MISSING else parse(text.strip())
            except BadInput as error:
                values[index], faults[index] = missing, f"{self.headings[name]} {error}"
        indices = encoded.indices.to_numpy()
        for row in np.flatnonzero(np.isin(indices, list(faults))) if faults else ():
            self.faults.setdefault(int(self.lines[row]), faults[indices[row]])
        return values[indices]

    def _part(self, name: str, rows: Array) -> Sheet:
        cells = self.cells[name] if rows.all() else self.cells[name].filter(rows)
        return dataclasses.replace(self, cells={name: cells}, lines=self.lines[rows])

    def numbers(self, name: str) -> Array:
        """Float64, NaN where missing or infinite."""
        values = self._plain[name] if name in self._plain else _plain_numbers(self.cells[name])
        if values is None or (self._may_have_commas and self.cells[name].type == pa.string()):
            values = numerals.parse(self.cells[name], self._decimal_mark(name))
            self._part(name, values.is_null().to_numpy(False)).convert(name, _no_number, math.nan, float)
        values = values.to_numpy(False)
        return np.where(np.abs(values) < LARGEST_NUMBER, values, math.nan)

    def take_numbers(self, name: str) -> Array:
        """As `numbers`, but once only. A large table then frees the text, unless it is evidence of a decimal mark."""
        values = self.numbers(name)
        if len(self) > _MANY_ROWS and name in self._plain and all(one is not None for one in self._plain.values()):
            self.cells[name] = self._plain[name] = pa.nulls(len(self), pa.float64())
            pa.default_memory_pool().release_unused()
        return values

    def mostly_numbers(self, name: str) -> Array | None:
        """As `numbers`, with true and false as 1 and 0. None if most of the column is other text."""
        if self._plain.get(name) is not None:
            return self.numbers(name) if self._plain[name].null_count < len(self) else None
        words = pc.utf8_lower(pc.utf8_trim_whitespace(self.text(name)))
        given = words.filter(pc.invert(pc.is_in(words, pa.array(MISSING))))
        if pc.all(pc.is_in(given, pa.array(["true", "false"]))).as_py():
            return self.convert(name, lambda text: text.lower() == "true", math.nan, float)
        return self.numbers(name) if numerals.parse(given, ".").null_count < len(given) / 2 else None

    @functools.cached_property
    def _plain(self) -> dict[str, Any]:
        """Each measurement as numbers, or None if some cell is more than digits around the table's decimal mark."""
        cells = {name: self.cells[name] for name in self.measurements}
        texts = {name: column for name, column in cells.items() if column.type == pa.string()}
        if numerals.all_have_decimal_commas(texts.values()):
            self.inferred.update(texts)
            cells |= {name: pc.replace_substring(column, ",", ".") for name, column in texts.items()}
        return {name: _plain_numbers(column) for name, column in cells.items()}

    @functools.cached_property
    def _may_have_commas(self) -> bool:
        others = (self.cells[name] for name, values in self._plain.items() if values is None)
        return any(pc.any(pc.match_substring(cells, ",")).as_py() for cells in others)

    @functools.cached_property
    def _evidence(self) -> Counter[str]:
        return numerals.evidence(self.cells[name] for name in self.measurements if self.cells[name].type == pa.string())

    def _decimal_mark(self, name: str) -> str:
        if not numerals.is_doubtful(self.cells[name]):
            return "."
        self.inferred.add(name)
        try:
            return numerals.decimal_mark(self.cells[name], self._evidence)
        except BadInput as error:
            raise BadInput(f"in {self.headings[name]} {error}") from None

    def times(self, name: str, tai: bool = False, day: str = "date") -> Array:
        """UTC milliseconds, NO_TIME where missing. A time of day takes its date from the column `day`."""
        if _OTHER_ZONE.search(self.headings[name]):
            raise BadInput(f"the heading {self.headings[name]!r} names a time zone; give the times in UTC")
        instants = _regular_times(self.text(name), tai)
        others = instants == NO_TIME
        if not others.any():
            return instants
        rest = self._part(name, others)
        if day in self and name != day:
            days = itertools.compress(self._days(day), others)
            rest.cells[name] = pa.array(map(_dated, days, rest.text(name).to_pylist()), pa.string())
        day_first = rest._puts_day_first(name)
        instants[others] = rest.convert(name, lambda text: _time(text, tai, day_first), NO_TIME, np.int64)
        return instants

    def _puts_day_first(self, name: str) -> bool:
        texts = [text.strip() for text in self.text(name).unique().to_pylist()]
        short = [found for found in map(_SHORT_DATE.match, texts) if found]
        if len({found[2] for found in short}) > max(2, len({found[1] for found in short})):
            raise BadInput(
                f"{self.headings[name]}: dates such as {short[0][0]!r} seem to start with the year; write it in full"
            )
        try:
            day_first = times.puts_day_first(texts, self.day_first)
        except times.AmbiguousDates as error:
            advice = "give --day-first or --month-first" if self.day_first is None else "give the other order, or none"
            raise BadInput(f"{self.headings[name]}: {error}; {advice}") from None
        if self.day_first is None and any(map(times.YEAR_LAST.match, texts)):
            self.inferred.add(name)
        return day_first

    def _days(self, name: str) -> list[str]:
        days = self.text(name).to_pylist()
        if "year" not in self or "month" not in self:
            return days
        parts = zip(self.text("year").to_pylist(), self.text("month").to_pylist(), days, strict=True)
        return [
            f"{year}-{month}-{day}" if day.strip().isdecimal() and len(day) < 4 else day for year, month, day in parts
        ]


def _plain_numbers(cells: Any) -> Any:
    """The column as numbers, if Arrow takes every cell for one."""
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _no_number(text: str) -> float:
    raise BadInput(f"{text!r} is not a number")


def _regular_times(cells: pa.Array, tai: bool) -> Array:
    """The cells that are in ISO 8601 or in JSOC's spelling, which Arrow can read. NO_TIME for the others."""
    regular = pc.match_substring_regex(cells, _ISO_OR_JSOC)
    text, instants = cells.filter(regular), np.full(len(cells), NO_TIME)
    if not len(text):
        return instants
    iso = pc.ascii_rtrim(text, "_TAIZ")
    for at, mark in ((4, "-"), (7, "-"), (10, "T")):
        iso = pc.binary_replace_slice(iso, at, at + 1, mark)
    try:
        clock = iso.cast(pa.timestamp("ns")).cast(pa.int64()).to_numpy() // 1_000_000
    except pa.ArrowInvalid:  # A leap second, or a day that its month lacks.
        return instants
    in_tai = (pc.invert(pc.ends_with(text, "Z")) if tai else pc.ends_with(text, "_TAI")).to_numpy(False)
    instants[regular.to_numpy(False)] = (
        np.where(in_tai, clock - times.tai_offset(clock), clock) if in_tai.any() else clock
    )
    return instants


def _time(text: str, tai: bool, day_first: bool) -> int:
    return NO_TIME if text.startswith("-4712") else times.parse(text, tai, day_first)


def _dated(day: str, text: str) -> str:
    # A spreadsheet takes 0017 for the number 17, and may write it 17.0.
    number = re.fullmatch(r"(\d{1,4})(\.0)?", text.strip())
    clock = _CLOCK.fullmatch(number[1].zfill(4) if number else text.strip())
    if not clock:
        return text
    day = times.numbered_day(re.sub(r"[T _]\d\d?:\d\d.*", "", day.strip()))
    return f"{day} {clock[1]:0>2}:{clock[2]}:{clock[3] or '00'}{clock[4] or ''}"


def read_sheet(source: InputFile, layout: Layout, day_first: bool | None = None) -> Sheet:
    return parse_sheet(source.read(), layout, day_first)


def parse_sheet(content: bytes, layout: Layout, day_first: bool | None = None) -> Sheet:
    return _sheet_of(read_grid(content, layout), layout, day_first)


def make_sheet(table: Mapping[str, Any], layout: Layout) -> Sheet:
    """From Arrow columns or lists of plain values, by heading."""
    return _sheet_of(grid_of(table, layout), layout, None)


def _sheet_of(grid: Grid, layout: Layout, day_first: bool | None) -> Sheet:
    """Empty rows, rules of dashes, and the header repeated where files were joined hold nothing and are left out."""
    measurements = tuple(filter(layout.is_measurement, grid.cells))
    sheet = Sheet(grid.cells, grid.headings, grid.lines, day_first, grid.faults, measurements)
    headings = pa.array(["", *sheet.headings.values()])
    undecided = np.ones(len(sheet), bool)
    for name in sheet.cells:
        text = pc.utf8_trim(sheet._part(name, undecided).text(name), " \t-=:")
        blank = pc.is_in(text, headings).to_numpy(False)
        moved = blank & pc.invert(pc.is_in(text, pa.array(["", sheet.headings[name]]))).to_numpy(False)
        if moved.any():
            raise BadInput(
                f"line {sheet.lines[undecided][moved][0]} is another header, with the columns in another order; "
                "keep the tables in separate files"
            )
        undecided[undecided] = blank
        if not undecided.any():
            return sheet
    return sheet.only(~undecided)
