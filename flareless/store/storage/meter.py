"""Count storage requests and bytes as they happen, and refuse those that there is no money for."""

from __future__ import annotations

import contextlib
import math
import mmap
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from flareless.errors import StorageError


@dataclass(frozen=True)
class Rates:
    """Dollars for a GET or HEAD, for a PUT or LIST, and for a byte read."""

    get: float = 0.0
    put: float = 0.0
    byte: float = 0.0

    def of(self, gets: float = 0, puts: float = 0, size: float = 0) -> float:
        return gets * self.get + puts * self.put + size * self.byte


def _refuse(_usd: float) -> None:
    raise StorageError("the call needed more storage requests than were reserved for it")


class Meter:
    """`refill(usd)` must raise the limit to at least that total, or raise an error."""

    def __init__(self, rates: Rates, limit: float = math.inf, refill: Callable[[float], None] = _refuse) -> None:
        self.rates, self.limit, self.refill = rates, limit, refill
        self._counts = memoryview(mmap.mmap(-1, 24)).cast("d")  # Shared, so a forked task that dies is still counted.
        self._lock = threading.RLock()

    @property
    def counts(self) -> list[float]:
        """GETs, PUTs and bytes read."""
        return list(self._counts)

    @property
    def usd(self) -> float:
        return self.rates.of(*self._counts)

    def charge(self, gets: int = 0, puts: int = 0, size: int = 0) -> None:
        with self._lock:
            if (total := self.usd + self.rates.of(gets, puts, size)) > self.limit:
                self.refill(total)
            for index, amount in enumerate((gets, puts, size)):
                self._counts[index] += amount


_running: list[Meter] = []


@contextlib.contextmanager
def running(meter: Meter) -> Iterator[Meter]:
    """Charge this process's requests, from any thread, to `meter`."""
    _running.append(meter)
    try:
        yield meter
    finally:
        _running.remove(meter)


def charge(gets: int = 0, puts: int = 0, size: int = 0) -> None:
    if _running:
        _running[-1].charge(gets, puts, size)
