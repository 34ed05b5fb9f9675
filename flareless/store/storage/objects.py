"""Whole objects under a key, in a folder or a bucket. A reader sees all of an object or none of it."""

from __future__ import annotations

import os
import re
import shutil
import threading
from typing import TYPE_CHECKING, Any

from flareless.errors import UsageError
from flareless.store.storage.entry import Entry, stamp_of
from flareless.store.storage.folder import Folder, file_entry

if TYPE_CHECKING:
    from flareless.store.storage.bucket import Bucket

__all__ = ["Entry", "file_entry", "stamp_of"]

_buckets: dict[str, Bucket] = {}
_making_a_client = threading.Lock()


def is_remote(uri: str) -> bool:
    return uri.startswith(("s3://", "cos://"))


def locate(location: str | os.PathLike[str]) -> str:
    """The absolute address of what a user typed."""
    text = re.sub(r"^(s3|cos):/(?!/)", r"\1://", os.fspath(location))  # pathlib drops one slash.
    if text.rstrip("/") in ("", "s3:", "cos:") and text != "/":
        raise UsageError(f"{text!r} names no folder or bucket")
    if is_remote(text):
        return text.rstrip("/")
    if "://" in text:
        raise UsageError(
            f"{text.split('://')[0]}:// is not supported; give a folder, s3://bucket/prefix or cos://bucket/prefix"
        )
    return os.path.abspath(os.path.expanduser(text))


def read(uri: str, start: int = 0, length: int | None = None) -> bytes:
    """An object, or as much of the range as it has. Raises FileNotFoundError if it is not there."""
    return _place(uri).read(uri, start, length)


def write(uri: str, content: Any) -> None:
    """Write any contiguous buffer, atomically."""
    _place(uri).write(uri, memoryview(content).cast("B"))


def read_version(uri: str) -> tuple[bytes, str]:
    """An object, and the version to name when swapping it."""
    return _place(uri).read_version(uri)


def swap(uri: str, content: bytes, version: str | None) -> str | None:
    """Write only over that version, or for None where there is no object. Gives the new version, or None."""
    return _place(uri).swap(uri, content, version)


def entries(uri: str) -> list[Entry]:
    """The object at `uri`, or all the objects below it, sorted by address."""
    return sorted(_place(uri).entries(uri), key=lambda entry: entry.uri)


def names(uri: str, first: str = "") -> list[str]:
    """The names in a flat folder, from `first` on."""
    return _place(uri).names(uri, first)


def remove(uri: str) -> None:
    """Remove all the objects below `uri`, as far as they can be."""
    _place(uri).remove(uri)


def delete(uri: str) -> None:
    """Delete one object if it is there, or raise an error."""
    _place(uri).delete(uri)


def free_bytes(uri: str) -> float:
    return float("inf") if is_remote(uri) else shutil.disk_usage(uri).free


def bucket_of(uri: str) -> Bucket:
    from flareless.store.storage.bucket import Bucket

    scheme = uri.partition("://")[0]
    with _making_a_client:
        return _buckets.get(scheme) or _buckets.setdefault(scheme, Bucket(scheme))


def _place(uri: str) -> Folder | Bucket:
    return bucket_of(uri) if is_remote(uri) else Folder()


def _after_fork() -> None:
    """A forked process keeps the clients, which are slow to make, but must not share their connections."""
    for bucket in _buckets.values():
        bucket.forget_connections()


os.register_at_fork(after_in_child=_after_fork)
