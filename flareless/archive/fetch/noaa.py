"""Where NOAA keeps its reports: those of the last month at SWPC, and each day's since 1996 in NGDC's archive."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from flareless.archive.fetch.http import NotFound, Patience, Service, Unavailable
from flareless.archive.fetch.tally import Tally
from flareless.errors import BadInput
from flareless.store.schemas import DAY
from flareless.sun import spans, times
from flareless.sun.spans import Span

FIRST_DAY = times.parse("1996-01-01 00:00")
RECENT = 30 * DAY

_FILES_AT_ONCE = 4
_FOLDERS = {"events": "solar_event_reports", "SRS": "solar_region_summaries"}
_FOLDERS["RSGA"] = "reports_solar_geophysical_activity"

T = TypeVar("T")


class Noaa:
    """What a service fails to give is missing from the answer, and its failure is added to the tally."""

    def __init__(self, patience: Patience, tally: Tally) -> None:
        self._swpc, self._archive, self._tally = Service("SWPC", patience), Service("NGDC", patience), tally

    def current(self, path: str, read: Callable[[bytes], T]) -> T | None:
        try:
            return self._swpc.get(path, {}, read)
        except (Unavailable, NotFound) as error:
            self._tally.add_problem(error)
            return None

    def archived(self, product: str, wanted: Sequence[Span], mark: bytes) -> tuple[dict[int, bytes], list[Span]]:
        """The files of the days that the archive has, and the days on which it failed. A sound file holds `mark`."""
        ask = functools.partial(self._file, product, mark)
        files, failed = {}, []
        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            for day, reply in zip(days(wanted), pool.map(ask, days(wanted)), strict=True):
                if isinstance(reply, bytes):
                    files[day] = reply
                elif isinstance(reply, Unavailable):
                    self._tally.add_problem(reply)
                    failed.append((day, day + DAY))
        return files, failed

    def _file(self, product: str, mark: bytes, day: int) -> bytes | Unavailable | NotFound:
        def checked(content: bytes) -> bytes:
            if mark not in content.lower():
                raise BadInput(f"a file in {_FOLDERS[product]} is no such report")
            return content

        date = np.datetime64(day, "ms").item()
        try:
            return self._archive.get(f"/{_FOLDERS[product]}/{date:%Y/%m/%Y%m%d}{product}.txt", {}, checked)
        except (Unavailable, NotFound) as error:
            return error


def days(wanted: Iterable[Span]) -> list[int]:
    """The midnights of the days that the spans touch."""
    return sorted({day for start, end in wanted for day in range(start // DAY * DAY, end, DAY)})


def by_month(wanted: Sequence[Span]) -> Iterator[tuple[str, list[Span]]]:
    """Each month that the spans touch, as 2012-03, with its part of them."""
    for month in np.unique(np.array(days(wanted), "datetime64[ms]").astype("datetime64[M]")):
        start, end = np.array([month, month + 1], "datetime64[ms]").astype(np.int64).tolist()
        yield str(month), spans.overlap(wanted, [(start, end)])
