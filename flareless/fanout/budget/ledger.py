"""A run's money, kept in the store so that no crash and no second driver can spend it twice.

The ledger is one object, changed by compare-and-swap. Money is written down before it is spent. One driver
at a time holds the lease and launches calls; another waits, and takes over its open calls if it dies.
Every change sets amounts rather than adding to them, so a write whose answer was lost can be repeated.
"""

from __future__ import annotations

import contextlib
import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from flareless import progress
from flareless.errors import FlarelessError, Stopped, StorageError
from flareless.store.contents import scratch, spending
from flareless.store.contents.spending import Book
from flareless.store.storage.meter import Meter, Rates
from flareless.store.store import Store

LEASE_SECONDS = 120
_WAIT_SECONDS = 2
_RACE_SECONDS = 3
_MOST_CONFLICTS = 8


def _alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def has_conditional_puts(store: Store) -> bool:
    """Whether the store really refuses to write over a version that was not named."""
    folder = scratch.new_folder()
    try:
        key = f"{folder}/probe"
        first = store.swap(key, b"1", None)
        refuses = not store.swap(key, b"2", None) and bool(store.swap(key, b"3", first))
        return refuses and not store.swap(key, b"4", first)
    except StorageError as error:
        if getattr(error, "code", None) not in ("NotImplemented", "InvalidRequest", "InvalidArgument"):
            raise
        return False
    finally:
        store.remove(folder)


class Ledger:
    """`meter` counts this driver's own requests, at `rates`, and draws on the ledger before it runs dry."""

    def __init__(self, store: Store, job: str, backend: str, cap: float, rates: Rates, clock: Any = time) -> None:
        self._store, self._key, self._clock = store, f"{spending.FOLDER}/{job}.json", clock
        self._job, self._backend, self._cap = job, backend, cap
        self._name, self._conditional = uuid.uuid4().hex[:12], True
        self._version: str | None = None
        self._identity = {"driver": self._name, "machine": socket.gethostname(), "pid": os.getpid()}
        # What it takes to write the ledger through a few faults. Nothing else may use it.
        self._slack = rates.of(gets=10, puts=20, size=200_000)
        self._writing: int | None = None
        self._renewed = -math.inf
        self.meter = Meter(rates, limit=0, refill=self._refill)
        self.book = Book(backend, cap)
        self._joined: int | None = None

    @property
    def folder(self) -> str:
        """Where this run's mailbox is."""
        return f"mail/{self._job}-{self.book.run}"

    @property
    def free(self) -> float:
        return self.book.free - self._slack  # The last of it lets one more driver look in.

    @property
    def cost(self) -> float:
        unused = self.book.drivers.get(self._name, 0.0) - self.meter.usd if self.leads else 0.0
        return self.book.spent - unused

    @property
    def leads(self) -> bool:
        return self._leads(self.book)

    def _leads(self, book: Book) -> bool:
        return book.open and book.run == self._joined and (book.lease or {}).get("driver") == self._name

    def join(self, conditional: Callable[[], bool] = lambda: True) -> None:
        """Open a run or join the open one, and wait to lead it. If its leader ends it, go on under the same cap."""
        with self._own_requests():
            self._conditional = conditional()
            self._read()
        ended, self._joined = self._version and not self.book.open, self.book.run
        if ended:
            self._joined += 1
            progress.log.info("The last run has ended, at $%.4f. A new one has a cap of $%g.", *self._amounts())
        elif self._version:
            progress.log.info("Joining the open run, which has committed $%.4f. Its cap is $%g.", *self._amounts())
        self._update(self._enter)
        if not self._conditional:
            self._clock.sleep(_RACE_SECONDS)  # Of two drivers that start together, the one overwritten now sees it.
            self._update(self._lead)
        if not self.leads:
            progress.log.info("Another driver leads this run. Waiting for it to finish or fall silent.")
        while not self.leads:
            self._clock.sleep(_WAIT_SECONDS)
            self._read()
            if self._vacant(self.book) or self.book.run != self._joined:
                self._update(self._enter)

    def _amounts(self) -> tuple[float, float]:
        return self.book.spent, min(self._cap, self.book.cap) if self.book.open else self._cap

    def _enter(self, book: Book) -> None:
        assert self._joined is not None
        if book.run < self._joined:
            vars(book).update(vars(Book(self._backend, self._cap, self._joined, earlier=book.earlier + book.spent)))
        if book.run != self._joined:
            raise Stopped("the run that this driver joined has ended, and another driver has opened the next")
        if self._vacant(book) or self._leads(book):
            book.lease, book.open = self._identity, True
        elif not self._conditional:
            raise FlarelessError(
                "another driver is running this job, and the bucket has no conditional puts to keep two from "
                f"spending the same money. If that driver has died, try again in {LEASE_SECONDS} s"
            )
        book.cap = min(book.cap, self._cap)
        book.drivers.setdefault(self._name, self.meter.usd + self._slack)

    def _vacant(self, book: Book) -> bool:
        lease = book.lease
        if not lease:
            return True
        if lease["machine"] == self._identity["machine"] and not _alive(lease["pid"]):
            return True
        return self._clock.time() > lease["until"]

    def _lead(self, book: Book) -> None:
        if not self._leads(book):
            raise Stopped("another driver has taken over this run; what had finished is kept")

    def reserve(self, calls: dict[str, list[float]], spare: float, own_usd: float, large: bool) -> None:
        """Write down new calls, the total kept for repeats, and this driver's own allowance, if they fit."""

        def change(book: Book) -> None:
            self._lead(book)
            book.calls |= calls
            book.spare, book.large = spare, large
            self._allow(book, own_usd)

        self._update(change)

    def shortfall(self, own_usd: float) -> float:
        """What it would take to let this driver's own requests reach that total."""
        return max(0.0, own_usd + self._slack - self.book.drivers[self._name])

    def _allow(self, book: Book, own_usd: float) -> None:
        book.drivers[self._name] = max(book.drivers.get(self._name, 0.0), own_usd + self._slack)
        if book.free < self._slack * (1 - 1e-6) or book.run != self._joined:
            raise Stopped(
                f"the cap of ${book.cap:g} is reached; what had finished is kept, and the same command opens a new run"
            )

    def settle(self, call: str, usd: float) -> None:
        """Replace a reservation by its cost. The next write records it; until then the store errs high."""
        del self.book.calls[call]
        self.book.settled += usd

    def release(self, call: str, spare: float) -> None:
        """Forget a call that was never taken, and what was kept for its repeats."""
        self.settle(call, 0.0)
        self.book.spare = max(0.0, self.book.spare - spare)

    def charge_repeats(self, seen: int, usd_each: float) -> None:
        """Repeats are paid from what was kept for them."""
        usd = max(0, seen - self.book.repeats) * usd_each
        self.book.repeats, self.book.settled = max(seen, self.book.repeats), self.book.settled + usd
        self.book.spare = max(0.0, self.book.spare - usd)

    def renew(self) -> None:
        if self._clock.time() - self._renewed > LEASE_SECONDS / 4:
            self._update(self._lead)

    def leave(self, end_run: bool) -> None:
        """Give up the lease and the unused allowance. In a run that ends, open calls count at their worst."""

        def change(book: Book) -> None:
            if book.run == self._joined and self._name in book.drivers:
                book.drivers[self._name] = self.meter.usd + self.meter.rates.of(puts=1)
            if self._leads(book):
                book.lease, book.open = None, not end_run

        self._update(change)

    def _refill(self, usd: float) -> None:
        if self._writing == threading.get_ident():
            if usd > max(self.meter.limit, 0) + self._slack:
                raise StorageError(f"{self._store.uri(self._key)}: too many failed attempts to update the ledger")
        else:
            self._update(lambda book: self._allow(book, usd + min(max(self.free, 0) / 8, usd + self._slack)))

    @contextlib.contextmanager
    def _own_requests(self) -> Iterator[None]:
        before, self._writing = self._writing, threading.get_ident()
        try:
            yield
        finally:
            self._writing = before

    def _read(self) -> None:
        try:
            content, version = self._store.read_version(self._key)
        except FileNotFoundError:
            return
        mine, self.book, self._version = self.book, Book.decoded(content, self._store.uri(self._key)), version
        if self._leads(mine) and self.leads:  # Only the leader changes these, so its own are the latest.
            for name in ("settled", "spare", "repeats", "large", "calls"):
                setattr(self.book, name, getattr(mine, name))

    def _update(self, change: Callable[[Book], None]) -> None:
        with self._own_requests():
            for attempt in range(_MOST_CONFLICTS):
                if attempt or not self._conditional:
                    self._read()
                book = self.book.copy()
                change(book)
                if self._leads(book):
                    book.lease = self._identity | {"until": self._clock.time() + LEASE_SECONDS}
                if self._write(book):
                    self.book, self._renewed = book, self._clock.time()
                    if book.run == self._joined and self._name in book.drivers:
                        self.meter.limit = book.drivers[self._name] - self._slack
                    return
        raise StorageError(f"{self._store.uri(self._key)}: other drivers keep changing the ledger")

    def _write(self, book: Book) -> bool:
        if not self._conditional:
            self._store.write(self._key, book.encoded())
            return True
        version = self._store.swap(self._key, book.encoded(), self._version)
        self._version = version or self._version
        return version is not None
