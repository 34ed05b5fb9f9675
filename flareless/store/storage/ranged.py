"""An object in a bucket as a file, so that Parquet fetches only the columns that are asked for."""

from __future__ import annotations

import io
from typing import Any

from flareless.store.storage import objects

_FOOTER_BYTES = 1 << 16  # What Arrow reads first.
_LEAST_BYTES = 1 << 14  # Covers a row group's narrow columns in one request.


class RangedFile(io.RawIOBase):
    def __init__(self, uri: str) -> None:
        self._uri, self._position = uri, 0
        tail, self._size = objects.bucket_of(uri).read_tail(uri, _FOOTER_BYTES)
        self._kept = [(self._size - len(tail), tail)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: Any = -1) -> bytes:
        start = self._position
        self._position = stop = self._size if size is None or size < 0 else min(start + size, self._size)
        for first, content in self._kept:
            if first <= start and stop <= first + len(content):
                return content[start - first : stop - first]
        content = objects.read(self._uri, start, max(stop - start, _LEAST_BYTES))
        if len(content) > stop - start:
            self._kept.append((start, content))
        return content[: stop - start]
