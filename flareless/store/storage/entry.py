"""What names an object, and what a listing says of it."""

from __future__ import annotations

import hashlib
import time
import uuid
from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    """An object's address and size, with a 64-bit stamp that changes when it is rewritten."""

    uri: str
    size: int
    stamp: int


def new_name() -> str:
    """A unique name that sorts after those made earlier."""
    return f"{time.time_ns():020d}-{uuid.uuid4().hex[:8]}"


def stamp_of(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())
