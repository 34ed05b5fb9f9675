"""NOAA's two text formats that have no header row: NGDC's yearly X-ray reports and SWPC's daily event files."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field

from flareless.errors import BadInput
from flareless.store.schemas import DAY
from flareless.sun import times

COLUMNS = ("date", "start", "peak", "end", "goes_class", "noaa_ar", "satellite")

_NGDC = re.compile(r"^31777\d{6}[ \d]{2}[\d/ ]{4}", re.MULTILINE)
_EVENTS_OF = re.compile(r"^(?::Date: *(\d{4} \d\d \d\d)|#?\s*Edited Events for (\d{4} \w{3} \d\d))", re.I | re.M)
_CREATED = re.compile(r":Created: *(\d{4} \w{3} \d\d) (\d\d)(\d\d)", re.IGNORECASE)
# A letter before a time says that it is uncertain, or a bound.
_CLOCK = r"[ABU]?(\d{4}|/{4})\s+"
_XRA = re.compile(
    rf"\s*\d+\s*\+?\s+{_CLOCK * 3}(\w+)\s+(?:\S+\s+)?XRA\s+\S+\s+(\S+)(?:\s+\S+E[-+]\d+)?(?:\s+(\d+))?\s*",
    re.IGNORECASE,
)


@dataclass
class Report:
    """Rows of COLUMNS by line number. `days` are the spans that the file says it covers, if it does."""

    publisher: str
    rows: dict[int, tuple[str, ...]] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    days: set[tuple[int, int]] | None = None


def read_report(content: bytes) -> Report | None:
    """None if the file is in neither format."""
    top = content[:4096].decode("utf-8-sig", "replace").replace("\r", "\n")
    for sign, reader in ((_NGDC, _ngdc), (_EVENTS_OF, _events)):
        if sign.search(top):
            return reader(re.split(r"\r\n?|\n", content.decode("utf-8-sig", "replace")))
    return None


def _ngdc(lines: list[str]) -> Report:
    """The times are start, end, peak. The class is a letter and tenths, so that `C 21` is C2.1."""
    report = Report("NGDC")
    for number, line in enumerate(lines, 1):
        if _NGDC.match(line):
            day = f"{19 if line[5:7] >= '70' else 20}{line[5:7]}-{line[7:9]}-{line[9:11]}"
            size = re.fullmatch(r"(\w) *(\d*)(\d) *", line[59:64])
            goes_class = f"{size[1]}{size[2] or 0}.{size[3]}" if size else f"{line[59:64].strip()}?"
            report.rows[number] = (day, line[13:17], line[23:27], line[18:22], goes_class, line[80:85], line[67:71])
        elif line.strip() and (report.rows or line.lstrip()[:1].isdecimal()):
            report.faults[number] = "not a line of NGDC's X-ray report"
    return report


def _events(lines: list[str]) -> Report:
    """Only XRA lines are flares. Several days' files may have been joined. A day with a damaged one is not covered."""
    report, day, created = Report("SWPC"), "", times.now()
    days: set[tuple[int, int]] = set()
    damaged = set()
    for number, line in enumerate(lines, 1):
        if found := _CREATED.match(line):
            with contextlib.suppress(BadInput):
                created = times.parse(f"{found[1]} {found[2]}:{found[3]}")
        elif found := _EVENTS_OF.match(line):
            try:
                start = times.parse(found[1] or found[2])
                day = times.spell(start)[:10]
                days.add((start, min(start + DAY, created)))  # Today's file ends when it was written.
            except BadInput as error:
                day, report.faults[number] = "", str(error)
        elif "XRA" in line.upper() and not line.startswith("#"):
            found = _XRA.fullmatch(line)
            if day and found:
                begin, peak, end, satellite, goes_class, region = found.groups("")
                report.rows[number] = (day, begin, peak, end, goes_class, region, satellite)
            else:
                report.faults[number] = "an XRA line that cannot be read"
                damaged.add(day)
    report.days = {span for span in days if times.spell(span[0])[:10] not in damaged}
    return report
