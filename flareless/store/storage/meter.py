"""Count storage requests and bytes as they happen, and refuse those that there is no money for."""

from __future__ import annotations

import contextlib
import contextvars
import math
import mmap
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from flareless.errors import StorageError

# A bucket answers the odd request with 503 at any load, so a few mean nothing.
_LEAST_REFUSALS, _LEAST_REFUSED_SHARE = 3, 0.01


@dataclass(frozen=True)
class Rates:
    """Dollars for a GET or HEAD, for a PUT or LIST, and for a byte read."""

    get: float = 0.0
    put: float = 0.0
    byte: float = 0.0

    def of(self, gets: float = 0, puts: float = 0, size: float = 0) -> float:
        return gets * self.get + puts * self.put + size * self.byte


def is_overloaded(refusals: float, requests: float) -> bool:
    """Whether so many answers of "slow down" say that the bucket is at its limit."""
    return refusals >= max(_LEAST_REFUSALS, _LEAST_REFUSED_SHARE * requests)


def _refuse(_usd: float) -> None:
    raise StorageError("the call needed more storage requests than were reserved for it")


class Meter:
    """`refill(usd)` must raise the limit to at least that total, or raise an error.

    `most_gets` stops reads before the money runs out, so that what has been computed can still be written.
    """

    def __init__(
        self,
        rates: Rates,
        limit: float = math.inf,
        refill: Callable[[float], None] = _refuse,
        most_gets: float = math.inf,
    ) -> None:
        self.rates, self.limit, self._refill, self._most_gets = rates, limit, refill, most_gets
        # GETs, PUTs, bytes and refusals. The memory is shared, so a forked task that dies is still counted.
        self._counts = memoryview(mmap.mmap(-1, 32)).cast("d")
        self._lock = threading.RLock()

    @property
    def counts(self) -> list[float]:
        """GETs, PUTs and bytes read."""
        return list(self._counts[:3])

    @property
    def usd(self) -> float:
        return self.rates.of(*self.counts)

    @property
    def overloaded(self) -> bool:
        gets, puts, _, refusals = self._counts
        return is_overloaded(refusals, gets + puts)

    def charge(self, gets: int = 0, puts: int = 0, size: int = 0, refusals: int = 0) -> None:
        with self._lock:
            total = self.usd + self.rates.of(gets, puts, size)
            if gets and self._counts[0] + gets > self._most_gets:
                _refuse(total)
            if total > self.limit:
                self._refill(total)
            for index, amount in enumerate((gets, puts, size, refusals)):
                self._counts[index] += amount


_own: contextvars.ContextVar[Meter | None] = contextvars.ContextVar("meter", default=None)
_running: list[Meter] = []


@contextlib.contextmanager
def running(meter: Meter) -> Iterator[Meter]:
    """Charge to `meter` the requests of this thread, and of those that it starts with `threads`."""
    token = _own.set(meter)
    _running.append(meter)
    try:
        yield meter
    finally:
        _running.remove(meter)
        _own.reset(token)


def threads(count: int) -> ThreadPoolExecutor:
    """A pool whose requests are charged to the job that made it."""
    return ThreadPoolExecutor(count, initializer=_own.set, initargs=(_own.get(),))


def charge(gets: int = 0, puts: int = 0, size: int = 0, refusals: int = 0) -> None:
    """A thread that a library started could be working for any job, so each pays: a cap must never count low."""
    own = _own.get()
    for meter in [own] if own else list(_running):
        meter.charge(gets, puts, size, refusals)
