"""Keep a slow summary of the tables and features until they change. A whole archive's reads a gigabyte."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any

import flareless
from flareless.errors import StorageError
from flareless.store.schemas import FORMAT_VERSION
from flareless.store.storage import objects
from flareless.store.store import Store

SLOW_SECONDS = 0.25

_KEY = "status.json"


def remembered(store: Store, summarise: Callable[[Store], dict[str, Any]]) -> dict[str, Any]:
    listed = [store.sizes("tables"), store.sizes("features"), store.near_real_time.sizes("tables")]
    state = [flareless.__version__, FORMAT_VERSION, objects.stamp_of(repr(listed).encode())]
    with contextlib.suppress(FileNotFoundError, StorageError, KeyError, TypeError):
        kept = store.read_json(_KEY)
        if kept["state"] == state:
            return dict(kept["summary"])
    began = time.monotonic()
    summary = summarise(store)
    if time.monotonic() - began > SLOW_SECONDS:
        with contextlib.suppress(StorageError):  # The store may be read-only.
            store.write_json(_KEY, {"state": state, "summary": summary})
    return summary
