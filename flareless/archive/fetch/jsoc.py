"""JSOC's protocol: count and list records, and export those that are offline.

drms speaks it too, and the tests hold our requests against its own. It is not used here because it keeps a cut download
as a success, never retries, has no timeout of its own to set, logs the export address, and (0.9.0 under pandas 3) turns
every hexadecimal QUALITY into NaN.
"""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from flareless import progress
from flareless.archive.fetch.http import Patience, Service, Unavailable
from flareless.errors import BadInput, UsageError
from flareless.tables import formats

SHARP, SHARP_NRT, LORENTZ = "hmi.sharp_cea_720s", "hmi.sharp_cea_720s_nrt", "cgem.Lorentz"
MAP_PATH = "/doc/data/hmi/harpnum_to_noaa/all_harps_with_noaa_ars.txt"
EXPORT_TIMEOUTS = 60  # An export may take this many times the timeout.

_INFO, _FETCH = "/cgi-bin/ajax/jsoc_info", "/cgi-bin/ajax/jsoc_fetch"
_DONE, _WORKING, _QUEUED, _TOO_LARGE, _NOT_FOUND_YET, _ANOTHER_PENDING = 0, 1, 2, 3, 6, 7

Columns = dict[str, list[str]]


class TooLarge(BadInput):
    """JSOC will not export so much at once."""


class Jsoc(Service):
    def __init__(self, patience: Patience, email: str | None = None) -> None:
        super().__init__("JSOC", patience)
        if email and not re.fullmatch(r"[^@\s]+@[^@\s]+", email):
            raise UsageError("--email is not an e-mail address")
        self._email = email

    @property
    def can_export(self) -> bool:
        return bool(self._email)

    def count(self, records: str) -> int:
        return self.get(_INFO, {"op": "rs_summary", "ds": records}, lambda content: self._info(content)["count"])

    def listing(self, records: str, keys: Sequence[str], segments: Sequence[str] = ()) -> Columns:
        """Each keyword's values as text, and each segment's paths."""

        def columns(content: bytes) -> Columns:
            reply = self._info(content)
            found = formats.json_columns(reply)
            table = {name: list(map(str, found.get(name, ()))) for name in (*keys, *segments)}
            if any(len(values) != reply["count"] for values in table.values()):
                raise BadInput("the reply lacks some of its values")
            return table

        query = {"op": "rs_list", "ds": records, "key": ",".join(keys)}
        return self.get(_INFO, query | ({"seg": ",".join(segments)} if segments else {}), columns)

    def export(self, records: str) -> list[tuple[str, str]]:
        """Have records brought online, and wait for them. Gives each file's record and path."""
        request = {"op": "exp_request", "format": "json", "ds": records, "notify": self._email}
        request |= {"method": "url", "protocol": "fits", "process=n": "0"}
        query, deadline = request, time.monotonic() + EXPORT_TIMEOUTS * self.patience.timeout
        for tries in itertools.count():
            reply = self.get(_FETCH, query, _reply)
            if reply["status"] == _DONE and "data" in reply:
                break
            if reply["status"] not in (_DONE, _WORKING, _QUEUED, _NOT_FOUND_YET, _ANOTHER_PENDING):
                kind = TooLarge if reply["status"] == _TOO_LARGE else BadInput
                raise kind(f"JSOC refused the export: {self._complaint(reply)}")
            if reply["status"] != _ANOTHER_PENDING and reply.get("requestid"):
                query = {"op": "exp_status", "requestid": reply["requestid"]}
            if time.monotonic() > deadline:
                raise self.give_up("an export is still in the queue")
            if not tries:
                progress.log.info("Waiting in JSOC's export queue")
            self.patience.wait(tries)
        try:
            folder = f"{reply['dir']}/" if reply.get("dir") else ""
            return [(str(file["record"]), folder + file["filename"]) for file in reply["data"]]
        except (TypeError, KeyError):
            raise Unavailable("JSOC: the export's list of files cannot be read") from None

    def _info(self, content: bytes) -> Mapping[str, Any]:
        reply = _reply(content)
        if reply["status"] != _DONE or not isinstance(reply.get("count"), int):
            raise BadInput(self._complaint(reply))
        return reply

    def _complaint(self, reply: Mapping[str, Any]) -> str:
        message = re.sub(r"\S+(@|%40)\S+", "[address]", str(reply.get("error") or reply.get("msg") or "")[:300])
        return f"status {reply['status']} {message}".strip()


def _reply(content: bytes) -> dict[str, Any]:
    reply = formats.parse_json(content)
    try:
        return reply | {"status": int(reply["status"])}  # It comes as a number or as a string.
    except (TypeError, KeyError, ValueError, OverflowError):
        raise BadInput("the reply has no status") from None
