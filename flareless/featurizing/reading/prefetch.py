"""Fetch a time slot's files from a bucket all at once, ahead of the code that decodes them."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import Executor, Future

from flareless.store.storage import objects

_LARGEST = 16 << 20


class Prefetched:
    """Asks for the files at these addresses and lengths. `read` waits for such a request, or else makes one."""

    def __init__(self, pool: Executor | None = None, files: Iterable[tuple[str, int]] = ()) -> None:
        self._requests: dict[tuple[str, int], Future[bytes]] = {}
        for uri, length in files:
            if pool and length <= _LARGEST:
                self._requests[uri, length] = pool.submit(objects.read, uri, 0, length)

    def read(self, uri: str, length: int) -> bytes:
        request = self._requests.pop((uri, length), None)
        return request.result() if request else objects.read(uri, 0, length)
