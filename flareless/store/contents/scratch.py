"""Folders for a job's temporary objects. Those that killed jobs leave are cleared after two days."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from flareless.errors import StorageError
from flareless.store.storage.entry import new_name
from flareless.store.store import Store

_ABANDONED_AFTER_NS = 2 * 86_400 * 10**9


def new_folder() -> str:
    return f"scratch/{new_name()}"


def _clear_abandoned(store: Store) -> list[str]:
    """Returns the folders that stay."""
    cutoff = f"scratch/{time.time_ns() - _ABANDONED_AFTER_NS:020d}"
    folders = {"/".join(key.split("/")[:2]) for key in store.keys("scratch")}
    for folder in (folder for folder in folders if folder < cutoff):
        store.remove(folder)
    return [folder for folder in folders if folder >= cutoff]


@contextlib.contextmanager
def temporary(store: Store) -> Iterator[str]:
    _clear_abandoned(store)
    folder = new_folder()
    try:
        yield folder
    finally:
        with contextlib.suppress(StorageError):  # It must not hide the job's own error, and is cleared later.
            store.remove(folder)


@contextlib.contextmanager
def resumable(store: Store, identity: str) -> Iterator[str]:
    """A folder that stays if the block fails, for the same `identity` to find again."""
    kept = (folder for folder in _clear_abandoned(store) if folder.endswith(identity))
    folder = max(kept, default=f"{new_folder()}-{identity}")
    yield folder
    store.remove(folder)
