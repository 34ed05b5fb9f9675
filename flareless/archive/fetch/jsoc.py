"""Count, list and export JSOC's records.

drms words each request. It travels by our own connection, since drms has no retries and no limits on time or size, and
its values stay text, since drms 0.9.0 under pandas 3 turns every hexadecimal QUALITY into NaN.
"""

from __future__ import annotations

import functools
import itertools
import logging
import os
import re
import tempfile
import time
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import filelock
import numpy as np

from flareless import progress
from flareless.archive.fetch.http import Patience, Service, Unavailable
from flareless.errors import BadInput, UsageError
from flareless.store.schemas import MINUTE, SLOT
from flareless.store.storage import objects
from flareless.sun import times
from flareless.tables import formats

SHARP, SHARP_NRT, LORENTZ = "hmi.sharp_cea_720s", "hmi.sharp_cea_720s_nrt", "cgem.Lorentz"
MAP_PATH = "/doc/data/hmi/harpnum_to_noaa/all_harps_with_noaa_ars.txt"
EXPORT_TIMEOUTS = 60  # An export may take this many times the timeout.

_DONE, _WORKING, _QUEUED, _TOO_LARGE, _BAD_REQUEST, _NOT_FOUND_YET, _ANOTHER_PENDING, _OFFLINE = 0, 1, 2, 3, 4, 6, 7, 25

Columns = dict[str, list[str]]


class RefusedTogether(BadInput):
    """JSOC refuses a whole export for its size, or for one of its records. A part of it may still be had."""


def record_set(series: str, harps: Sequence[int], slots: Sequence[int]) -> str:
    """The records at these TAI times, in order. JSOC's ranges include both ends.

    >>> record_set(SHARP, [377], [0, 2 * SLOT, 4 * SLOT])
    'hmi.sharp_cea_720s[377][1970.01.01_00:00:00_TAI-1970.01.01_00:48:00_TAI@24m]'
    """
    return f"{series}[{','.join(map(str, harps))}][{','.join(map(_range, runs(slots)))}]"


def runs(slots: Sequence[int]) -> list[list[int]]:
    """The times in groups that one range can name."""
    gaps = np.diff(slots)
    if len(set(gaps)) < 2:
        return [list(slots)]
    return [run.tolist() for run in np.split(np.array(slots), np.flatnonzero(gaps != SLOT) + 1)]


def _range(run: Sequence[int]) -> str:
    ends = f"{times.spell_tai(run[0])}-{times.spell_tai(run[-1])}"
    return f"{ends}@{(run[1] - run[0]) // MINUTE}m" if len(run) > 1 and run[1] - run[0] > SLOT else ends


@functools.cache
def _drms() -> Any:
    # Importing drms sets up the root logger for the whole program, unless that has a handler.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    import drms

    logging.root.removeHandler(placeholder)
    for name in ("drms", "urllib3.connectionpool", "urllib3.util.retry"):  # An export's URL holds the user's address.
        logging.getLogger(name).addFilter(lambda record: "notify=" not in record.getMessage())
    return drms


class Jsoc(Service):
    def __init__(self, patience: Patience, email: str | None = None) -> None:
        super().__init__("JSOC", patience)
        if email and not re.fullmatch(r"[^@\s]+@[^@\s]+", email):
            raise UsageError("--email is not an e-mail address")
        self._email = email
        # JSOC asks for one connection, so a user's fetches on one machine take turns.
        self._session.headers["Connection"] = "close"
        owner = objects.stamp_of(f"{os.path.expanduser('~')} {self.url}".encode())
        self._turn = filelock.FileLock(os.path.join(tempfile.gettempdir(), f"flareless-{owner:016x}.lock"))

    @property
    def can_export(self) -> bool:
        return bool(self._email)

    def count(self, records: str) -> int:
        return int(self._client(_information).rs_summary(records)["count"])

    def listing(self, records: str, keys: Sequence[str], segments: Sequence[str] = ()) -> Columns:
        """Each keyword's values as text, and each segment's paths."""

        def columns(content: bytes) -> Columns:
            reply = _information(content)
            found = formats.json_columns(reply)
            table = {name: list(map(str, found.get(name, ()))) for name in (*keys, *segments)}
            if any(len(values) != reply["count"] for values in table.values()):
                raise BadInput("the reply lacks some of its values")
            return table

        return dict(self._client(columns).rs_list(records, key=list(keys), seg=list(segments) or None))

    def export(self, records: str) -> list[tuple[str, str]]:
        """Ask for an export, and wait for it. Gives each file's record and path."""
        client, request_id = self._client(_reply), None
        deadline = time.monotonic() + EXPORT_TIMEOUTS * self.patience.timeout
        for tries in itertools.count():
            if request_id:
                reply = client.exp_status(request_id)
            else:
                reply = client.exp_request(records, self._email, method="url", protocol="fits", requester=False)
            if reply["status"] == _DONE and "data" in reply:
                break
            if reply["status"] not in (_DONE, _WORKING, _QUEUED, _NOT_FOUND_YET, _ANOTHER_PENDING):
                raise _refusal(reply)
            if reply["status"] != _ANOTHER_PENDING:
                request_id = reply.get("requestid") or request_id
            if time.monotonic() > deadline:
                raise self.failed("an export is still in the queue", for_good=True)
            if not tries:
                progress.log.info("Waiting in JSOC's export queue")
            self.patience.wait(tries)
        try:
            folder = f"{reply['dir']}/" if reply.get("dir") else ""
            return [(str(file["record"]), folder + file["filename"]) for file in reply["data"]]
        except (TypeError, KeyError):
            raise Unavailable("JSOC: the export's list of files cannot be read") from None

    def _client(self, check: Callable[[bytes], Any]) -> Any:
        """drms' client of this address alone. Its methods return what `check` makes of the reply."""
        drms, scripts = _drms(), {"cgi_jsoc_info": "jsoc_info", "cgi_jsoc_fetch": "jsoc_fetch"}
        client = drms.HttpJsonClient(drms.ServerConfig(name="JSOC", cgi_baseurl=f"{self.url}/cgi-bin/ajax/", **scripts))
        client._json_request = lambda url: types.SimpleNamespace(data=self.ask(url, check))
        return client

    def _read(self, url: str) -> bytes:
        try:
            with self._turn.acquire((self.patience.retries + 1) * self.patience.timeout, poll_interval=0.002):
                return super()._read(url)
        except filelock.Timeout:
            raise self.failed("another fetch holds the one connection") from None


def _reply(content: bytes) -> dict[str, Any]:
    reply = formats.parse_json(content)
    try:
        return dict(reply | {"status": int(reply["status"])})  # It comes as a number or as a string.
    except (TypeError, KeyError, ValueError, OverflowError):
        raise BadInput("the reply has no status") from None


def _information(content: bytes) -> Mapping[str, Any]:
    reply = _reply(content)
    if reply["status"] != _DONE or not isinstance(reply.get("count"), int):
        raise BadInput(_complaint(reply))
    return reply


def _complaint(reply: Mapping[str, Any]) -> str:
    message = re.sub(r"\S+(@|%40)\S+", "[address]", str(reply.get("error") or reply.get("msg") or "")[:300])
    return f"status {reply['status']} {message}".strip()


def _refusal(reply: Mapping[str, Any]) -> BadInput:
    if reply["status"] == _OFFLINE:
        return RefusedTogether("the file is offline at JSOC, and only its help desk can bring it back")
    of_records = reply["status"] in (_TOO_LARGE, _BAD_REQUEST) and not re.search("address|regist", _complaint(reply))
    return (RefusedTogether if of_records else BadInput)(f"JSOC refused the export: {_complaint(reply)}")
