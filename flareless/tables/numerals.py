"""Numbers as people and spreadsheets write them."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flareless.errors import BadInput

_SPACES = " '\u00a0\u202f"
_NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"
_EITHER_WAY = r"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"
_OTHER_MARK = {".": ",", ",": "."}
_REGION_PAIR = r"\d{4,5},\d{4,5}"


def _whole_cell(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _grouped(mark: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}(([{_OTHER_MARK[mark]}]\d{{3}})+|([{_SPACES}]\d{{3}})+)([{mark}]\d*)?"


def _count(cells: Any, pattern: str) -> int:
    return int(pc.sum(_whole_cell(cells, pattern)).as_py() or 0)


def evidence(columns: Iterable[Any]) -> Counter[str]:
    """In how many numbers each mark is certainly the decimal one."""
    found = Counter[str]()
    for cells in map(_tidied, columns):
        cells = cells.filter(pc.invert(_whole_cell(cells, _REGION_PAIR)))
        for mark, other in _OTHER_MARK.items():
            plain = rf"[-+]?((0|\d{{4,}})[{mark}]\d+|\d*[{mark}](\d\d?|\d{{4,}}))"
            grouped = rf"[-+]?\d{{1,3}}(([{other}{_SPACES}]\d{{3}})+[{mark}]\d+|([{other}]\d{{3}}){{2,}})"
            found[mark] += _count(cells, f"{plain}|{grouped}")
        found[","] += _count(cells, r"[-+]?\d+,\d+[eE][-+]?\d+")  # But 1.5e22 may keep its point among commas.
    return +found


def all_have_decimal_commas(columns: Collection[Any]) -> bool:
    """Whether the columns hold no point at all, and their first rows show that commas are decimal."""
    if not columns or any(pc.any(pc.match_substring(cells, ".")).as_py() for cells in columns):
        return False
    first_rows = pa.chunked_array([pa.array(cells[:100].to_pylist(), pa.string()) for cells in columns])
    return list(evidence([first_rows])) == [","]


def is_doubtful(cells: Any) -> bool:
    """Whether some number, such as 1,234 or 5.123, depends on which mark is the decimal one."""
    return _count(_tidied(cells), _EITHER_WAY.format(mark=".,")) > 0


def decimal_mark(cells: Any, table: Counter[str]) -> str:
    """A doubtful column's decimal mark: by its own other numbers, or else by the table's evidence."""
    own = evidence([cells])
    marks = list(own if len(own) == 1 else table)
    commas, points = (_count(_tidied(cells), _EITHER_WAY.format(mark=mark)) for mark in ",.")
    if commas and len(marks) != 1:
        raise BadInput("a comma could mark decimals or thousands; write numbers like 1234.5")
    if marks != [","]:
        return "."
    if points and (table["."] or table[","] < points):  # A stray comma must not turn 5.123 into 5123.
        raise BadInput("a point could mark decimals or thousands, as others have commas; write numbers like 1234.5")
    return ","


def _tidied(cells: Any) -> Any:
    return pc.replace_substring(pc.utf8_trim_whitespace(cells), "−", "-")


def parse(cells: Any, mark: str) -> Any:
    """Float64, null where a cell is no number. `mark` is the decimal mark of those that could be read either way."""
    text = _tidied(cells)
    if pc.any(pc.match_substring_regex(text, rf"[{_SPACES}]|[.,]\d{{3}}([.,]|$)")).as_py():
        doubtful = _whole_cell(text, _EITHER_WAY.format(mark=".,"))
        for own, group in _OTHER_MARK.items():
            grouped = _whole_cell(text, _grouped(own))
            if own != mark:
                grouped = pc.and_not(grouped, doubtful)
            text = pc.if_else(grouped, pc.replace_substring_regex(text, f"[{group}{_SPACES}]", ""), text)
    text = pc.replace_substring(text, ",", ".")
    return pc.if_else(_whole_cell(text, _NUMBER), text, None).cast(pa.float64())


def whole_number(text: str, limit: int = 1 << 24) -> int:
    """As a spreadsheet may write it: 11158, 11158.0, 11,158, 11.158 or 1.1158E+04. 11.000 could be either."""
    number = math.nan
    grouped = re.fullmatch(rf"(?!\d+\.000$)([1-9]\d{{0,2}}(?:[.,{_SPACES}]\d{{3}}){{1,3}})([.,]00?)?", text, re.ASCII)
    if grouped:
        number = float(re.sub(r"\D", "", grouped[1]))
    elif re.fullmatch(r"(?!\d{1,3}\.000$)\d{1,12}([.,]\d*)?([eE]\+?\d\d?)?", text, re.ASCII):
        number = float(text.replace(",", "."))
    if not (number < limit and number.is_integer()):
        raise BadInput(f"{text!r} is not a whole number below {limit}")
    return int(number)
