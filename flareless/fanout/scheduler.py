"""Launch calls while the ledger can cover their worst case, and decide what to do when one fails."""

from __future__ import annotations

import dataclasses
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from flareless import progress
from flareless.errors import FlarelessError, Stopped, StorageError
from flareless.fanout.backends.base import Backend
from flareless.fanout.budget.ledger import Ledger
from flareless.fanout.calls import Fault, Outcome, Receipt, Rejection, Ticket, Work, call_name
from flareless.fanout.mailbox import Mailbox

# Money is kept for so many calls' repeats that have not been seen: late ones, or ones that left no mark.
UNSEEN_REPEATS = 1000

_ATTEMPTS = {"crash": 3, "timeout": 3, "storage": 5, "lost": 5, "late": 5}
_FAILURES_BEFORE_ANY_SUCCESS = 4
_CRASHES_BEFORE_ANY_SUCCESS = 300
_LONGEST_PAUSE_SECONDS = 30
_OUTAGE_SECONDS = 90
_THROTTLED_SECONDS = 900
_WIND_UP_SECONDS = 30


@dataclass(frozen=True)
class _Try:
    task: Any
    faults: tuple[Fault, ...] = ()

    @property
    def size(self) -> int:
        return getattr(self.task, "size", 1)

    def part(self, first: int, stop: int) -> _Try:
        return _Try(self.task.part(first, stop))

    def halves(self) -> list[_Try]:
        return [self.part(0, self.size // 2), self.part(self.size // 2, self.size)]


class Scheduler:
    """`clock` has `time` and `sleep`. A task that is never yielded was not reached before the money ran out."""

    def __init__(self, backend: Backend, ledger: Ledger, mailbox: Mailbox, width: int, clock: Any = time) -> None:
        self._backend, self._ledger, self._mailbox, self._width, self._clock = backend, ledger, mailbox, width, clock
        self._tariff = backend.tariff(large=False)
        self._queue: deque[_Try] = deque()
        self._flying: dict[str, _Try] = {}
        # On a cloud one short call goes first, so that a broken deployment costs one call and not a thousand.
        self._proven = not backend.cloud
        self._failures, self._paused_until, self._room = 0, 0.0, width
        self._last_taken = self._last_read = clock.time()
        self.calls = self._crashes = self._successes = 0

    def adopt(self) -> None:
        """Settle the calls that an earlier driver left open, so that their work is neither lost nor repeated."""
        if count := len(self._ledger.book.calls):
            progress.log.info("Settling %d calls that an earlier driver left open.", count)
            self._tariff = self._backend.tariff(large=self._ledger.book.large)
        while self._ledger.book.calls:
            self._poll()

    def run(self, work: Work, tasks: Sequence[Any]) -> Iterator[Outcome]:
        """Yield each task's last outcome, or those of its parts."""
        self._tariff, self._queue = self._backend.tariff(work.large), deque(map(_Try, tasks))
        self._last_taken = self._last_read = self._clock.time()
        while self._queue or self._flying:
            if not self._attempt(lambda: self._launch(work), True) and not self._flying:
                return
            yield from self._poll()

    def wind_up(self, stop_calls: bool) -> None:
        """Tell running calls to stop early, and settle those that do. Calls left to run are the next driver's."""
        self._flying.clear()
        if stop_calls and self._ledger.book.calls and self._backend.cloud and self._ledger.leads:
            progress.log.info(
                "Stopping %d calls; this takes up to %d s.", len(self._ledger.book.calls), _WIND_UP_SECONDS
            )
            self._mailbox.stop(max(self._ledger.book.calls))
            until = self._clock.time() + _WIND_UP_SECONDS
            while self._ledger.book.calls and self._clock.time() < until:
                self._poll()

    def _poll(self) -> list[Outcome]:
        self._clock.sleep(self._backend.poll_seconds)
        return self._attempt(self._collect, [])

    def _attempt(self, action: Callable[[], Any], otherwise: Any) -> Any:
        """Ride out a short storage outage."""
        try:
            return action()
        except StorageError:
            if self._clock.time() - self._last_read > _OUTAGE_SECONDS * self._backend.cloud:
                raise
            return otherwise

    def _own_usd(self, calls: int, until: float) -> float:
        """This driver's requests so far, and those it needs to watch, settle and index so many calls."""
        rates, polls = self._ledger.meter.rates, (until - self._clock.time()) / self._backend.poll_seconds
        watching = rates.of(puts=polls * (2.2 + (len(self._flying) + calls - self.calls) / 1000))
        return self._ledger.meter.usd + watching + rates.of(gets=100 + 8 * calls, puts=30, size=1e6 + 150e3 * calls)

    def _launch(self, work: Work) -> bool:
        """Start what fits. False if the next task is more than the money left."""
        now, tariff, book = self._clock.time(), self._tariff, self._ledger.book
        room = (self._room if self._proven else 1) - len(self._flying)
        if now < self._paused_until or room <= 0 or not self._queue:
            return True
        tickets: list[Ticket] = []
        calls: dict[str, list[float]] = {}
        spares: dict[str, float] = {}
        free, spare, own = self._ledger.free, book.spare, 0.0
        while len(tickets) < min(room, len(self._queue)):
            one = self._queue[len(tickets)]
            name, patience = call_name(now, self.calls + len(tickets)), 2 ** len(one.faults)
            ticket = tariff.ticket(name, work.demand(one.task), now, patience)
            worst, deadline = tariff.worst(ticket), tariff.deadline(ticket)
            kept = min(tariff.repeat * tariff.repeats, max(0.0, UNSEEN_REPEATS * tariff.repeat - spare))
            needed = self._own_usd(self.calls + len(tickets) + 1, deadline)
            if worst + kept + self._ledger.shortfall(needed) <= free:
                tickets.append(ticket if self._proven else dataclasses.replace(ticket, pace=0))
                spares[name] = kept
                calls[name], free, spare, own = [worst, deadline], free - worst - kept, spare + kept, needed
            elif one.size > 1 and not tickets and not self._flying and not self.calls:
                self._queue.extendleft(reversed(self._queue.popleft().halves()))  # Any cap should make progress.
            else:
                break
        if not tickets:
            return False
        try:
            self._ledger.reserve(calls, spare, own, work.large)
        except Stopped:
            if not self._ledger.leads:
                raise
            return False  # A waiting driver has just drawn on the same money.
        self.calls += len(tickets)
        self._flying |= {ticket.name: self._queue.popleft() for ticket in tickets}
        self._start(work, tickets, spares)
        return True

    def _start(self, work: Work, tickets: Sequence[Ticket], spares: dict[str, float]) -> None:
        now = self._clock.time()
        calls = [(ticket, self._flying[ticket.name].task) for ticket in tickets]
        try:
            rejected = self._backend.launch(work, calls, self._mailbox)
        except StorageError as error:  # The job could not be uploaded, so nothing was sent.
            rejected = dict.fromkeys(spares, Rejection("storage", str(error)))
        for name in sorted(rejected, reverse=True):
            self._ledger.release(name, spares[name])
            self._queue.appendleft(self._flying.pop(name))
        if len(rejected) < len(tickets):
            self._last_taken = now
        for rejection in rejected.values():
            if rejection.fault == "refused" or now - self._last_taken > _THROTTLED_SECONDS * self._backend.cloud:
                raise FlarelessError(rejection.message)
        if rejected:
            self._room = max(1, len(self._flying))
            self._paused_until = now + min(1 + (now - self._last_taken) / 2, _LONGEST_PAUSE_SECONDS)
        else:
            self._room = min(self._width, 2 * self._room)

    def _collect(self) -> list[Outcome]:
        """Settle the calls that have a receipt, and at their worst those that never will."""
        self._ledger.renew()
        open_calls, now = self._ledger.book.calls, self._clock.time()
        if not open_calls:
            return []
        over = {*self._backend.gone(open_calls), *(name for name, (_, due) in open_calls.items() if due < now)}
        posted = self._mailbox.posted(open_calls)
        receipts = self._read(posted)
        if self._tariff.repeats:
            self._ledger.charge_repeats(self._mailbox.repeats(), self._tariff.repeat)
        self._last_read = now if receipts or not posted else self._last_read
        ended = [(name, receipts.get(name)) for name in sorted({*receipts, *over.difference(posted)})]
        for name, receipt in ended:
            worst = self._ledger.book.calls[name][0]
            self._ledger.settle(name, self._tariff.cost(receipt, worst) if receipt else worst)
        self._backend.finish([name for name, _ in ended])
        lost = Receipt(0, 0, fault="lost", message="its call ended without a word")
        mine = [(self._flying.pop(name), receipt or lost) for name, receipt in ended if name in self._flying]
        return [outcome for one, receipt in mine for outcome in self._judge(one, receipt)]

    def _read(self, names: Sequence[str]) -> dict[str, Receipt]:
        """The receipts that can be read now. The others are tried again at the next poll."""

        def read(name: str) -> Receipt | None:
            return self._attempt(lambda: self._mailbox.receipt(name), None)

        if len(names) < 8 or not self._backend.threaded:
            receipts = list(map(read, names))
        else:
            with ThreadPoolExecutor(32) as pool:
                receipts = list(pool.map(read, names))
        return {name: receipt for name, receipt in zip(names, receipts, strict=True) if receipt}

    def _judge(self, one: _Try, receipt: Receipt) -> Iterator[Outcome]:
        fault = receipt.fault
        if fault == "refused":
            raise FlarelessError(receipt.message)
        self._proven |= fault in (None, "crash")
        if fault is None:
            self._failures, self._successes = 0, self._successes + 1
            if hasattr(one.task, "part") and receipt.value < one.size:
                rest = one.part(receipt.value, one.size)
                self._queue.extend(rest.halves() if rest.size > 1 and len(self._queue) < self._width else [rest])
                one = one.part(0, receipt.value)
            yield Outcome(one.task, receipt.value)
            return
        self._failures += fault != "crash"
        self._crashes += fault == "crash"
        if self._crashes >= _CRASHES_BEFORE_ANY_SUCCESS and not self._successes:  # No record is to blame for that.
            raise FlarelessError(f"every call crashes: {receipt.message}")
        if self._failures >= (3 * self._width + 8 if self._proven else _FAILURES_BEFORE_ANY_SUCCESS):
            raise FlarelessError(f"{self._failures} calls in a row have failed; the last: {receipt.message}")
        faults = (*one.faults, fault)
        if fault == "storage":
            pause = min(2 ** len(faults) / 4, _LONGEST_PAUSE_SECONDS)
            self._paused_until = max(self._paused_until, self._clock.time() + pause)
        # A sandbox that runs out of memory may die unheard, so a task that is lost twice is divided too.
        if one.size > 1 and (fault in ("crash", "timeout") or faults.count("lost") > 1):
            self._queue.extendleft(reversed(one.halves()))
        elif faults.count(fault) < _ATTEMPTS[fault]:
            self._queue.appendleft(_Try(one.task, faults))
        else:
            yield Outcome(one.task, fault=fault, message=receipt.message)
