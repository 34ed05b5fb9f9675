"""Numbers as people and spreadsheets write them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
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


def _any_cell(cells: Any, pattern: str) -> bool:
    return bool(pc.any(_whole_cell(cells, pattern)).as_py())


def _grouped(mark: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_SPACES}]\d{{3}})+([{mark}]\d*)?"


@dataclass(frozen=True)
class Evidence:
    """The marks that are certainly decimal in some number, and whether points certainly group thousands in one."""

    marks: frozenset[str]
    points_group: bool

    @classmethod
    def of(cls, columns: Iterable[Any]) -> Evidence:
        marks, points_group = set(), False
        for cells in columns:
            cells = pc.utf8_trim_whitespace(cells)
            cells = cells.filter(pc.invert(_whole_cell(cells, _REGION_PAIR)))
            for mark, other in _OTHER_MARK.items():
                plain = rf"[-+−]?((0|\d{{4,}})[{mark}]\d+|\d*[{mark}](\d\d?|\d{{4,}}))"
                grouped = rf"[-+−]?\d{{1,3}}(([{other}{_SPACES}]\d{{3}})+[{mark}]\d+|([{other}]\d{{3}}){{2,}})"
                if mark not in marks and _any_cell(cells, f"{plain}|{grouped}"):
                    marks.add(mark)
            if _any_cell(cells, r"[-+−]?\d+,\d+[eE][-+]?\d+"):  # But 1.5e22 may keep its point among commas.
                marks.add(",")
            points_group = points_group or _any_cell(cells, r"[-+−]?\d{1,3}(\.\d{3})+(\.\d{3}|,\d+)")
        return cls(frozenset(marks), points_group)


def is_doubtful(cells: Any) -> bool:
    """Whether some number, such as 1,234 or 5.123, depends on which mark is the decimal one."""
    return _any_cell(_tidied(cells), _EITHER_WAY.format(mark=".,"))


def decimal_mark(cells: Any, table: Evidence) -> str:
    """A doubtful column's decimal mark: by its own other numbers, or else by the table's."""
    marks = Evidence.of([cells]).marks
    marks = marks if len(marks) == 1 else table.marks
    if _any_cell(_tidied(cells), _EITHER_WAY.format(mark=",")) and len(marks) != 1:
        raise BadInput("a comma could mark decimals or thousands; write numbers like 1234.5")
    if marks == {","} and not table.points_group and _any_cell(_tidied(cells), _EITHER_WAY.format(mark=".")):
        raise BadInput("a point could mark decimals or thousands, as others have decimal commas; write all like 1234.5")
    return "," if marks == {","} else "."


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
