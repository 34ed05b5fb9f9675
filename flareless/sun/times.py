"""Times as people and archives spell them, turned into UTC milliseconds since 1970."""

from __future__ import annotations

import functools
import re
import time
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from dateutil import parser

from flareless.errors import BadInput, UsageError
from flareless.store.schemas import MINUTE, NEVER, SLOT_MINUTES

When = Any  # Text, or whatever prints as a time: a datetime, a date, or NumPy's, pandas' or astropy's.
Duration = str | timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTH_NAMES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES, 1)}
_CLOCK = r"(?:[_T ]+(?P<hour>\d\d|\d(?=:)):?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:\.\d*)?))?)?Z?"
_MONTH = rf"(?P<month>\d\d?|{'|'.join(_MONTHS)})"
# The common spellings. dateutil reads any other, thirty times more slowly.
_COMPACT = re.compile(rf"(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d){_CLOCK}")
_YEAR_FIRST = re.compile(rf"(?P<year>\d{{4}})[-./ ]{_MONTH}[-./ ](?P<day>\d\d?){_CLOCK}")
_DAY_FIRST = re.compile(rf"(?P<day>\d\d?)[-./ ]{_MONTH}[-./ ](?P<year>\d{{4}}){_CLOCK}")
YEAR_LAST = re.compile(r"(\d\d?)([-./ ])(\d\d?)[-./ ](?:\d\d|\d{4})(?!\d)")
_TAI = re.compile(r"[_ ]TAI$")
_ZONED = re.compile(r"(Z|UTC?|GMT|:\d\d(\.\d*)? ?[-+]\d\d:?\d\d)$")
# Between 1995 and 2036 no two of these counts overlap, and none looks like a date without separators.
_DAY_COUNTS = (
    (re.compile(r"[34]\d{4}([.,]\d+)?"), 25569),  # A spreadsheet's
    (re.compile(r"[56]\d{4}([.,]\d+)?"), 40587),  # Modified Julian
    (re.compile(r"24[56]\d{4}([.,]\d+)?"), 2440587.5),  # Julian
)
_SINCE_1970 = re.compile(r"([89]\d{8}|1[0-8]\d{8})(?:(\d{3})(?:\d{3}){0,2})?(?:\.0)?")  # As pandas writes JSON.


@functools.cache
def _leap_seconds() -> tuple[Any, Any]:
    """TAI − UTC in milliseconds, and the TAI instants from which each value holds."""
    import erfa

    table = erfa.leap_seconds.get()
    table = table[table["year"] >= 1972]
    months = ((table["year"] - 1970) * 12 + table["month"] - 1).astype("datetime64[M]")
    offsets = (table["tai_utc"] * 1000).astype(np.int64)
    return offsets, months.astype("datetime64[ms]").astype(np.int64) + offsets


def tai_offset(tai: Any) -> Any:
    offsets, since = _leap_seconds()
    return offsets[np.maximum(since.searchsorted(tai, "right") - 1, 0)]


def to_tai(utc: Any) -> Any:
    offsets, since = _leap_seconds()
    return utc + offsets[np.maximum((since - offsets).searchsorted(utc, "right") - 1, 0)]


def now() -> int:
    return time.time_ns() // 1_000_000


def parse(text: str, tai: bool = False, day_first: bool | None = None) -> int:
    """One time. A suffix names its scale; without one it is UTC, or TAI if `tai` is set."""
    bare, suffixed = _TAI.subn("", text.strip().upper())
    try:
        instant = _clock_reading(re.sub(r"[_ ]UTC?$", "Z", bare), day_first)
    except (ValueError, OverflowError, parser.UnknownTimezoneWarning):
        raise BadInput(f"{text!r} is not a date and time") from None
    if not 0 <= instant < 4_102_444_800_000:
        raise BadInput(f"{text!r} is not between 1970 and 2100")
    return instant - int(tai_offset(instant)) if suffixed or (tai and not _ZONED.search(bare)) else instant


def _clock_reading(text: str, day_first: bool | None) -> int:
    found = _YEAR_FIRST.fullmatch(text) or _COMPACT.fullmatch(text) or _DAY_FIRST.fullmatch(text)
    counted = None if found else _counted(text)
    if counted is not None:
        return counted
    if not YEAR_LAST.match(text):
        day_first = None
    elif day_first is None:
        day_first = puts_day_first([text])
    moment = _of_parts(found, day_first) if found else _spelt_out(text, bool(day_first))
    return round((moment - _EPOCH) / timedelta(milliseconds=1))


def _counted(text: str) -> int | None:
    """A time that is written as a count of days, seconds or their fractions."""
    for pattern, days_at_1970 in _DAY_COUNTS:
        if pattern.fullmatch(text):
            return round((float(text.replace(",", ".")) - days_at_1970) * 86400) * 1000
    found = _SINCE_1970.fullmatch(text)
    return int(found[1]) * 1000 + int(found[2] or 0) if found else None


def _of_parts(found: re.Match[str], day_first: bool | None) -> datetime:
    """`day_first` is None unless the day and the month are both numbers before the year."""
    year, month, day = int(found["year"]), _MONTHS.get(found["month"]) or int(found["month"]), int(found["day"])
    if day_first is not None and (month > 12 or (not day_first and day <= 12)):
        month, day = day, month
    hour, minute = int(found["hour"] or 0), int(found["minute"] or 0)
    seconds = float(found["second"] or 0)
    if seconds >= 61:
        raise ValueError(found[0])
    if (hour, minute, seconds) == (24, 0, 0):
        return datetime(year, month, day, tzinfo=UTC) + timedelta(days=1)
    # A leap second has no number of its own, so it takes the minute's last millisecond.
    return datetime(year, month, day, hour, minute, tzinfo=UTC) + timedelta(seconds=min(seconds, 59.999))


def _spelt_out(text: str, day_first: bool) -> datetime:
    if re.match(r"\d{1,6}(?![\d:./-]| ?[A-Z]{2})", text):
        raise ValueError(text)  # In 110215 any pair of digits could be the year.
    # dateutil would take UTC+8 as POSIX does, for eight hours behind UTC.
    text = re.sub(r"(UTC?|GMT) ?(?=[-+]\d)", "", text).replace("_", " ")
    with warnings.catch_warnings(action="error", category=parser.UnknownTimezoneWarning):
        # Two different defaults expose a year, month or day that the text lacks.
        moment, again = (
            parser.parse(text, dayfirst=day_first, default=datetime(year, month, month))
            for year, month in ((2000, 1), (2004, 3))
        )
    if moment != again:
        raise ValueError(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def numbered_day(text: str) -> str:
    """A day that is written as a number, as an ISO date. Any other text stays as it is."""
    counted = _counted(text)
    return text if counted is None else spell(counted)[:10]


class AmbiguousDates(Exception):
    """Nothing in the dates tells the day from the month."""


def puts_day_first(texts: Iterable[str], stated: bool | None = None) -> bool:
    """Whether dates such as 03/04/2012 start with the day, judged by those that can be read only one way."""
    orders, doubtful = {}, None
    for text in texts:
        if found := YEAR_LAST.match(text):
            first, second = int(found[1]), int(found[3])
            if (first > 12) != (second > 12):
                orders[first > 12] = text
            elif first != second:
                doubtful = text
    if stated is not None:
        if doubtful and list(orders) == [not stated]:
            raise AmbiguousDates(f"{orders[not stated]!r} has its {'month' if stated else 'day'} first")
        return stated
    if doubtful and len(orders) != 1:
        raise AmbiguousDates(f"in {doubtful!r} either number could be the day")
    return True in orders


def option(name: str, value: When) -> int | None:
    """A time given to a command or function."""
    try:
        return None if value is None else parse(str(value))
    except (BadInput, AmbiguousDates) as error:
        raise UsageError(f"{name}: {error}; write it like 2014-06-01 or 2014-06-01T12:00") from None


def period(start: When, end: When) -> tuple[int, int]:
    """[start, end) in milliseconds, open where one is not given."""
    first, last = option("--start", start), option("--end", end)
    if first is not None and last is not None and first >= last:
        raise UsageError(f"--start {start} is not before --end {end}")
    return first or 0, NEVER if last is None else last


def duration(name: str, value: Duration) -> int:
    """A length of time given to a command or function, such as 30m, 6h or 1d, in milliseconds."""
    text = f"{value / timedelta(minutes=1):g}m" if isinstance(value, timedelta) else str(value).strip().lower()
    found = re.fullmatch(r"0*([1-9]\d{0,4}) ?(min|m|h|d)", text, re.ASCII)
    if not found:
        raise UsageError(f"{name} is {value!r}; give whole minutes, hours or days, such as 36m, 6h or 1d")
    return int(found[1]) * {"m": 1, "h": 60, "d": 1440}[found[2][0]] * MINUTE


def cadence(every: Duration) -> int:
    """The minutes from one chosen time slot to the next."""
    minutes = duration("--every", every) // MINUTE
    if minutes % SLOT_MINUTES:
        raise UsageError(f"--every is {every!r}; give a multiple of {SLOT_MINUTES} minutes, such as 96m, 6h or 1d")
    return minutes


def spell(instant: Any) -> str:
    return f"{np.datetime64(int(instant), 'ms').astype('datetime64[s]')}Z"


def spell_tai(tai: Any) -> str:
    """A reading of the TAI clock, as JSOC writes it."""
    return f"{_EPOCH + timedelta(milliseconds=int(tai)):%Y.%m.%d_%H:%M:%S}_TAI"
