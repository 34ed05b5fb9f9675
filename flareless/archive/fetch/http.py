"""One web service, asked one thing at a time, with a time limit and a bounded number of retries."""

from __future__ import annotations

import http.client
import os
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import filelock

from flareless import progress
from flareless.errors import BadInput, FlarelessError, UsageError
from flareless.store.storage import objects

MAX_REPLY_BYTES = 256 << 20
SLOWEST_BYTES_PER_SECOND = 10_000
LONGEST_PAUSE = 60

_FAILURES_IN_A_ROW = 3
_ADDRESSES = {
    "JSOC": "http://jsoc.stanford.edu",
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


class _NoData(Exception):
    """What a service sends, with status 200, while it is being mended."""


@dataclass(frozen=True)
class Patience:
    """Seconds of silence that end a try, the tries after the first, and the first pause between them, which doubles."""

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
        self._url = (os.environ.get(f"FLARELESS_{name}_URL") or _ADDRESSES[name]).rstrip("/?")
        if not self._url.startswith(("http://", "https://")):
            raise UsageError(f"FLARELESS_{name}_URL must start with http:// or https://")
        self._failures, self._last_failure = 0, ""
        # JSOC asks for one connection, so a user's fetches on one machine take turns.
        owner = objects.stamp_of(f"{os.path.expanduser('~')} {self._url}".encode())
        self._turn = filelock.FileLock(os.path.join(tempfile.gettempdir(), f"flareless-{owner:016x}.lock"))

    @property
    def down(self) -> bool:
        return self._failures >= _FAILURES_IN_A_ROW

    def give_up(self, cause: str) -> Unavailable:
        self._failures, self._last_failure = _FAILURES_IN_A_ROW, f"{self.name}: {cause}"
        return Unavailable(self._last_failure)

    def get(self, path: str, query: Mapping[str, Any], check: Callable[[bytes], T]) -> T:
        """The reply, as `check` reads it. A reply for which it raises BadInput is asked for again.

        No message repeats the URL, which may hold an e-mail address.
        """
        if self.down:
            raise Unavailable(self._last_failure)
        url = self._url + urllib.parse.quote(path) + (f"?{urllib.parse.urlencode(query)}" if query else "")
        for tries in range(self.patience.retries + 1):
            kind, weight = Unavailable, 1
            try:
                result = check(self._read(url))
                self._failures = 0
                return result
            except urllib.error.HTTPError as error:
                error.close()
                if error.code in (403, 404, 410) and not query:
                    raise NotFound(f"{self.name} has no such file (HTTP {error.code})") from None
                cause = f"HTTP {error.code}"
            except urllib.error.URLError as error:
                cause, weight = f"no connection ({error.reason})", _FAILURES_IN_A_ROW
            except filelock.Timeout:
                cause = "another fetch holds the one connection"
            except TimeoutError:
                cause = f"it stalled for {self.patience.timeout:g} s"
            except (OSError, http.client.HTTPException) as error:
                cause = f"the transfer broke off ({type(error).__name__})"
            except _NoData as error:
                cause = str(error)
            except BadInput as error:
                kind, cause = Damaged, str(error)
            if tries < self.patience.retries:
                progress.log.info("%s: %s; trying again", self.name, cause)
                self.patience.wait(tries)
        # A damaged file says nothing of the service.
        self._failures += weight * (bool(query) or kind is not Damaged)
        self._last_failure = f"{self.name}: {cause}"
        raise kind(self._last_failure)

    def _read(self, url: str) -> bytes:
        timeout, content = self.patience.timeout, bytearray()
        request = urllib.request.Request(url, headers={"User-Agent": "flareless"})
        with (
            self._turn.acquire(timeout, poll_interval=0.002),
            urllib.request.urlopen(request, timeout=timeout) as reply,
        ):
            began = time.monotonic()
            while chunk := reply.read1(1 << 20):
                content += chunk
                if len(content) + (reply.length or 0) > MAX_REPLY_BYTES:
                    raise BadInput(f"the reply is larger than {MAX_REPLY_BYTES:,} bytes")
                if time.monotonic() - began > timeout + len(content) / SLOWEST_BYTES_PER_SECOND:
                    raise TimeoutError
            if reply.length:  # Of the bytes that were promised, so many never came.
                raise http.client.IncompleteRead(b"")
        if not content or content[:200].lstrip().startswith(b"<"):
            raise _NoData("it answered with a web page" if content else "it answered with nothing")
        return bytes(content)
