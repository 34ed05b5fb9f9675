"""Fetch a time slot's files from a bucket all at once, ahead of the code that decodes them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor

from flareless.store.storage import objects

_thread = threading.local()


@contextlib.contextmanager
def fetching(pool: Executor, files: Iterable[tuple[str, int]]) -> Iterator[None]:
    """Within the block, this thread's `read` of these addresses and lengths waits for a request already made."""
    _thread.ahead = {file: pool.submit(objects.read, file[0], 0, file[1]) for file in files}
    try:
        yield
    finally:
        for request in vars(_thread).pop("ahead").values():
            request.cancel()


def read(uri: str, length: int) -> bytes:
    request = getattr(_thread, "ahead", {}).pop((uri, length), None)
    return request.result() if request else objects.read(uri, 0, length)
