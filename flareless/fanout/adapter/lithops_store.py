"""A Lithops storage backend on our own objects.

Lithops' requests are then metered like ours, its configuration needs no keys, and a call's status goes
into the receipt instead of costing two more PUTs.
"""

from __future__ import annotations

import sys
from typing import Any

from flareless.store.storage import objects

NAME = "flareless"
statuses: list[str] = []


def section(root: str) -> dict[str, str]:
    return {"storage_bucket": NAME, "root": root}


class StorageBackend:
    def __init__(self, config: dict[str, Any]) -> None:
        self._root = config["root"]

    def put_object(self, _bucket: str, key: str, body: Any) -> None:
        if key.endswith("status.json"):
            statuses.append(body)
        elif not key.endswith(".init"):
            objects.write(f"{self._root}/{key}", body)

    def get_object(self, _bucket: str, key: str, _stream: bool, options: dict[str, str]) -> bytes:
        if not options:
            return objects.read(f"{self._root}/{key}")
        first, last = map(int, options["Range"].removeprefix("bytes=").split("-"))
        return objects.read(f"{self._root}/{key}", first, last - first + 1)


def load_config(_config: dict[str, Any]) -> None:
    """Lithops calls this to check a backend's settings. Ours has nothing to check."""


# Lithops finds a backend, and its configuration, by importing these names.
for _module in (f"lithops.storage.backends.{NAME}", f"lithops.storage.backends.{NAME}.config"):
    sys.modules[_module] = sys.modules[__name__]
