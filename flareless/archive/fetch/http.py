"""Ask a web service, with a time limit, a limit on size and a bounded number of retries."""

from __future__ import annotations

import os
import time
import urllib.parse
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import requests
import urllib3

from flareless import progress
from flareless.errors import BadInput, FlarelessError, UsageError

MAX_REPLY_BYTES = 256 << 20
SLOWEST_BYTES_PER_SECOND = 10_000
LONGEST_PAUSE = 60

_FAILURES_IN_A_ROW = 3
_ADDRESSES = {
    "JSOC": "http://jsoc.stanford.edu",
    "SWPC": "https://services.swpc.noaa.gov",
    "NGDC": "https://www.ngdc.noaa.gov/stp/space-weather/swpc-products/daily_reports",
    "NCEI": "https://data.ngdc.noaa.gov/platforms/solar-space-observing-satellites/goes/multi/l2/data"
    "/xrsf-l2-flrpt_science/csv",
    "HEK": "https://www.lmsal.com/hek/her",
    "NASA": "https://gov-nasa-hdrl-data1.s3.amazonaws.com",
}

T = TypeVar("T")


class Unavailable(FlarelessError):
    """The service gave no usable answer. What was asked stays unknown, and a later fetch asks again."""


class NotFound(BadInput):
    """The service says that it has no such file."""


class Damaged(Unavailable):
    """Each try brought a whole reply that failed its check."""


class _Spoilt(Exception):
    """A reply that began with status 200 and brought no data."""


@dataclass(frozen=True)
class Patience:
    """Seconds of silence that end a try, the tries after the first, and the pause between them, which doubles."""

    timeout: float = 60
    retries: int = 3
    pause: float = 2

    def __post_init__(self) -> None:
        for name, least, most in (("timeout", 0.001, 3600), ("retries", 0, 100), ("pause", 0, LONGEST_PAUSE)):
            if not least <= getattr(self, name) <= most:
                raise UsageError(f"--{name} is {getattr(self, name)}; give from {least} to {most}")

    def wait(self, tries: int) -> None:
        time.sleep(min(self.pause * 2 ** min(tries, 30), LONGEST_PAUSE))


class Service:
    """Its address comes from FLARELESS_<name>_URL. Once it is found to be down, it is asked nothing more."""

    def __init__(self, name: str, patience: Patience) -> None:
        self.name, self.patience = name, patience
        self.url = (os.environ.get(f"FLARELESS_{name}_URL") or _ADDRESSES[name]).rstrip("/?")
        if not self.url.startswith(("http://", "https://")):
            raise UsageError(f"FLARELESS_{name}_URL must start with http:// or https://")
        self._failures, self._last_failure = 0, ""
        retry = urllib3.Retry(
            total=patience.retries,
            status_forcelist=(408, 429, *range(500, 600)),
            backoff_factor=patience.pause / 2,
            backoff_max=LONGEST_PAUSE,
            respect_retry_after_header=False,  # It can ask for hours.
            raise_on_status=False,
        )
        self._session = requests.Session()
        self._session.headers["User-Agent"] = "flareless"
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))

    @property
    def down(self) -> bool:
        return self._failures >= _FAILURES_IN_A_ROW

    def failed(self, cause: str, for_good: bool = False) -> Unavailable:
        self._failures = _FAILURES_IN_A_ROW if for_good else self._failures + 1
        self._last_failure = f"{self.name}: {cause}"
        return Unavailable(self._last_failure)

    def get(self, path: str, query: Mapping[str, Any], check: Callable[[bytes], T]) -> T:
        """The reply, as `check` reads it. A reply for which it raises BadInput is asked for again."""
        url = self.url + urllib.parse.quote(path)
        return self.ask(f"{url}?{urllib.parse.urlencode(query)}" if query else url, check)

    def ask(self, url: str, check: Callable[[bytes], T]) -> T:
        """urllib3 retries until a reply begins, and this retries the replies that then prove bad.

        No message repeats the URL, which may hold an e-mail address.
        """
        if self.down:
            raise Unavailable(self._last_failure)
        for tries in range(self.patience.retries + 1):
            try:
                result = check(self._read(url))
            except NotFound:
                raise
            except (_Spoilt, BadInput) as error:
                fault = error
            else:
                self._failures = 0
                return result
            if tries < self.patience.retries:
                progress.log.info("%s: %s; trying again", self.name, fault)
                self.patience.wait(tries)
        if isinstance(fault, BadInput) and "?" not in url:  # One damaged file says nothing of the service.
            raise Damaged(f"{self.name}: {fault}")
        raise self.failed(str(fault))

    def _read(self, url: str) -> bytes:
        try:
            reply = self._session.get(url, timeout=self.patience.timeout, stream=True)
        except requests.RequestException as error:
            reason = getattr(error.args[0], "reason", error)
            if isinstance(reason, urllib3.exceptions.ReadTimeoutError):
                raise self.failed(self._stalled) from None
            if isinstance(reason, urllib3.exceptions.ProtocolError):
                raise self.failed("it closed the connection without an answer") from None
            raise self.failed(f"no connection ({reason.__cause__ or type(reason).__name__})", for_good=True) from None
        with reply:
            if reply.status_code in (403, 404, 410) and "?" not in url:
                raise NotFound(f"{self.name} has no such file (HTTP {reply.status_code})")
            if reply.status_code != 200:
                raise self.failed(f"HTTP {reply.status_code}")
            content = self._body(reply.raw)
        if not content.strip():
            raise _Spoilt("it answered with nothing")
        if content[:200].lstrip().startswith(b"<") and not url.endswith("/"):
            raise _Spoilt("it answered with a web page")
        return content

    def _body(self, reply: urllib3.HTTPResponse) -> bytes:
        content, began = bytearray(), time.monotonic()
        try:
            while chunk := reply.read1(1 << 20, decode_content=True):
                content += chunk
                if len(content) + (reply.length_remaining or 0) > MAX_REPLY_BYTES:
                    raise BadInput(f"the reply is larger than {MAX_REPLY_BYTES:,} bytes")
                if time.monotonic() - began > self.patience.timeout + len(content) / SLOWEST_BYTES_PER_SECOND:
                    raise _Spoilt(self._stalled)
        except urllib3.exceptions.ReadTimeoutError:
            raise _Spoilt(self._stalled) from None
        except urllib3.exceptions.HTTPError:
            raise _Spoilt("the transfer broke off") from None
        return bytes(content)

    @property
    def _stalled(self) -> str:
        return f"it stalled for {self.patience.timeout:g} s"
