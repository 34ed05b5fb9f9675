"""Launch calls while the ledger can cover their worst case, and decide what to do when one fails."""

from __future__ import annotations

import dataclasses
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from flareless import progress
from flareless.errors import FlarelessError, Stopped, StorageError
from flareless.fanout.backends.base import Backend
from flareless.fanout.budget.ledger import Ledger
from flareless.fanout.calls import Ending, Fault, Outcome, Receipt, Rejection, Ticket, Work, call_name, launched_at
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.width import Width
from flareless.store.storage import meter

# Money is kept for so many calls' repeats that have not been seen: late ones, or ones that left no mark.
UNSEEN_REPEATS = 1000

_ATTEMPTS = {"crash": 3, "timeout": 3, "storage": 5, "lost": 5, "late": 5}
_FAILURES_BEFORE_ANY_SUCCESS = 4
_CRASHES_BEFORE_ANY_SUCCESS = 300
_LONGEST_PAUSE_SECONDS = 30
_OUTAGE_SECONDS = 90
_THROTTLED_SECONDS = 900
_WIND_UP_SECONDS = 30
_SHORTEST_CALL_SECONDS = 0.5
_SILENCE = "its call gave no answer in the time allowed, and the platform gave no reason"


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

    def __init__(self, backend: Backend, ledger: Ledger, mailbox: Mailbox, clock: Any = time) -> None:
        self._backend, self._ledger, self._mailbox, self._clock = backend, ledger, mailbox, clock
        self._tariff = backend.tariff(large=False)
        self._queue: deque[_Try] = deque()
        self._flying: dict[str, _Try] = {}
        # Why a call may never have reached the platform, in case no more is heard of it.
        self._doubts: dict[str, str] = {}
        # One short call goes first, so that a broken deployment costs one call and not a thousand.
        self._proven = not backend.remote
        self._width = Width(1, 1)
        self._paused_until, self._least_wait = 0.0, math.inf
        self._last_taken = self._last_read = clock.time()
        self.calls = self._failures = self._crashes = self._successes = 0

    def adopt(self) -> None:
        """Settle the calls that an earlier driver left open, so that their work is neither lost nor repeated."""
        if self._ledger.book.calls:
            progress.log.info("Waiting for %d calls that an earlier command left open.", len(self._ledger.book.calls))
            self._tariff = self._backend.tariff(large=self._ledger.book.large)
        while self._ledger.book.calls:
            self._poll()

    def run(self, work: Work, tasks: Sequence[Any]) -> Iterator[Outcome]:
        """Yield each task's last outcome, or those of its parts."""
        self._tariff, self._queue = self._backend.tariff(work.large), deque(map(_Try, tasks))
        self._width = Width(self._served_by_storage(work, tasks), self._backend.most_calls(work.large))
        self._last_taken = self._last_read = self._clock.time()
        while self._queue or self._flying:
            affordable = self._attempt(lambda: self._launch(work), True)
            if not affordable and not self._flying:
                return
            yield from self._poll()

    def wind_up(self, stop_calls: bool) -> None:
        """Tell running calls to stop early, and settle those that do. Calls left to run are the next driver's."""
        self._flying.clear()
        if stop_calls and self._ledger.book.calls and self._backend.paid and self._ledger.leads:
            count = len(self._ledger.book.calls)
            progress.log.info("Stopping %d calls; this takes up to %d s.", count, _WIND_UP_SECONDS)
            self._mailbox.stop(max(self._ledger.book.calls))
            until = self._clock.time() + _WIND_UP_SECONDS
            while self._ledger.book.calls and self._clock.time() < until:
                self._poll()

    def _served_by_storage(self, work: Work, tasks: Sequence[Any]) -> float:
        """How many such calls at once keep within the request rate that the bucket promises."""
        demands = list(map(work.demand, tasks))
        reading = self._backend.least_seconds(sum(demand.gets for demand in demands))
        running = sum(_SHORTEST_CALL_SECONDS + demand.seconds for demand in demands)
        return running / reading if reading else math.inf

    def _poll(self) -> list[Outcome]:
        self._clock.sleep(self._backend.poll_seconds)
        return self._attempt(self._collect, [])

    def _attempt(self, action: Callable[[], Any], otherwise: Any) -> Any:
        """Ride out a short outage of a cloud's storage. If it lasts, its error ends the run."""
        try:
            return action()
        except StorageError as error:
            if not self._backend.paid or self._clock.time() - self._last_read > _OUTAGE_SECONDS:
                raise
            progress.log.debug("Trying again after: %s", error)
            return otherwise

    def _own_usd(self, calls: int, until: float) -> float:
        """This driver's requests so far, and those it needs to watch, settle and index so many calls."""
        rates, polls = self._ledger.meter.rates, (until - self._clock.time()) / self._backend.poll_seconds
        watching = rates.of(puts=polls * (2.5 + (len(self._flying) + calls - self.calls) / 1000))
        return self._ledger.meter.usd + watching + rates.of(gets=100 + 8 * calls, puts=30, size=1e6 + 150e3 * calls)

    def _launch(self, work: Work) -> bool:
        """Start what fits. False if the next task is more than the money left."""
        now, tariff = self._clock.time(), self._tariff
        room = (self._width.calls if self._proven else 1) - len(self._flying)
        if now < self._paused_until or room <= 0 or not self._queue:
            return True
        tickets: list[Ticket] = []
        calls: dict[str, list[float]] = {}
        spares: dict[str, float] = {}
        free, spare, own = self._ledger.free, self._ledger.book.spare, 0.0
        while len(tickets) < min(room, len(self._queue)):
            one = self._queue[len(tickets)]
            name, patience = call_name(now, self.calls + len(tickets)), 2 ** len(one.faults)
            ticket = tariff.ticket(name, work.demand(one.task), now, patience)
            worst, deadline = tariff.worst(ticket), tariff.deadline(ticket)
            kept = min(tariff.repeat * tariff.repeats, max(0.0, UNSEEN_REPEATS * tariff.repeat - spare))
            needed = self._own_usd(self.calls + len(tickets) + 1, deadline)
            if worst + kept + self._ledger.shortfall(needed) <= free:
                tickets.append(ticket if self._proven else dataclasses.replace(ticket, pace=0))
                calls[name], spares[name] = [worst, deadline], kept
                free, spare, own = free - worst - kept, spare + kept, needed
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
            answers = self._backend.launch(work, calls, self._mailbox)
        except StorageError as error:  # The job could not be uploaded, so nothing was sent.
            answers = dict.fromkeys(spares, Rejection("storage", str(error)))
        self._doubts |= {name: answer.message for name, answer in answers.items() if answer.fault == "lost"}
        rejected = {name: answer for name, answer in answers.items() if answer.fault != "lost"}
        for name in sorted(rejected, reverse=True):
            self._ledger.release(name, spares[name])
            self._queue.appendleft(self._flying.pop(name))
        if len(rejected) < len(tickets):
            self._last_taken = now
        out_of_patience = not self._backend.paid or now - self._last_taken > _THROTTLED_SECONDS
        for rejection in rejected.values():
            if rejection.fault == "refused" or out_of_patience:
                raise FlarelessError(rejection.message)
        if rejected:
            self._width.turned_down(len(self._flying))
            self._paused_until = now + min(1 + (now - self._last_taken) / 2, _LONGEST_PAUSE_SECONDS)
        else:
            self._width.taken()

    def _collect(self) -> list[Outcome]:
        """Settle the calls that are over, and judge those that are ours."""
        self._ledger.renew()
        open_calls, now = self._ledger.book.calls, self._clock.time()
        if not open_calls:
            return []
        overdue = [name for name, (_, due) in open_calls.items() if due < now]
        endings = {name: Ending("lost", _SILENCE, self._tariff.attempts - 1) for name in overdue}
        endings |= self._backend.ended(open_calls)
        posted = self._mailbox.posted(open_calls)
        if self._tariff.attempts > 1:  # Even after its receipt a call may be tried again, and billed.
            posted = [name for name in posted if name in endings]
        receipts = self._read(posted)
        if self._tariff.repeats:
            self._ledger.charge_repeats(self._mailbox.repeats(), self._tariff.repeat)
        if receipts or not posted:
            self._last_read = now
        over = sorted({*receipts, *set(endings).difference(posted)})
        accounts = {name: self._settle(name, receipts.get(name), endings.get(name)) for name in over}
        self._backend.finish(over)
        outcomes: list[Outcome] = []
        for name in (name for name in over if name in self._flying):
            one = self._flying.pop(name)
            self._steer(name, accounts[name])
            outcomes += self._judge(one, accounts[name])
        return outcomes

    def _read(self, names: Sequence[str]) -> dict[str, Receipt]:
        """The receipts that can be read now. The others are tried again at the next poll."""

        def read(name: str) -> Receipt | None:
            return self._attempt(lambda: self._mailbox.receipt(name), None)

        if len(names) < 8 or not self._backend.threaded:
            receipts = list(map(read, names))
        else:
            with meter.threads(32) as pool:
                receipts = list(pool.map(read, names))
        return {name: receipt for name, receipt in zip(names, receipts, strict=True) if receipt}

    def _settle(self, name: str, receipt: Receipt | None, ending: Ending | None) -> Receipt:
        """Replace a call's reservation by its cost, which without a receipt is its worst. Gives its account."""
        worst, doubt = self._ledger.book.calls[name][0], self._doubts.pop(name, "")
        if receipt:
            receipt = dataclasses.replace(receipt, retries=max(receipt.retries, ending.retries if ending else 0))
            self._ledger.settle(name, self._tariff.cost(receipt, worst))
            return receipt
        assert ending
        # The platform may have dropped one delivery and run another. Taking the claim rules that out.
        never_ran = ending.fault == "late" and self._took(name)
        self._ledger.settle(name, self._tariff.dropped if never_ran else worst)
        return Receipt(0, 0, fault=ending.fault, message=doubt if doubt and ending.fault == "lost" else ending.message)

    def _took(self, name: str) -> bool:
        try:
            return self._mailbox.take(name)
        except StorageError as error:
            progress.log.debug("A dropped call counts at its worst, after: %s", error)
            return False

    def _steer(self, name: str, receipt: Receipt) -> None:
        now, launched = self._clock.time(), launched_at(name)
        if receipt.seconds:  # Waits are compared with the shortest, since the workers' clock may differ from ours.
            self._least_wait = min(self._least_wait, receipt.waited)
        queued = receipt.waited - self._least_wait > self._tariff.startup + self._tariff.queue / 4
        if receipt.fault == "late":
            self._width.never_started(now, len(self._flying))
        elif receipt.overloaded or (queued and not receipt.retries):
            self._width.pushed_back(launched, now, len(self._flying) + 1)
        elif receipt.fault is None:
            self._width.went_well(launched)

    def _judge(self, one: _Try, receipt: Receipt) -> Iterator[Outcome]:
        fault = receipt.fault
        if fault == "refused":
            raise FlarelessError(receipt.message)
        self._proven |= fault in (None, "crash")
        if fault is None:
            self._failures, self._successes = 0, self._successes + 1
            if hasattr(one.task, "part") and receipt.value < one.size:
                rest = one.part(receipt.value, one.size)
                has_idle_workers = len(self._queue) < self._width.calls and not receipt.overloaded
                self._queue.extend(rest.halves() if rest.size > 1 and has_idle_workers else [rest])
                one = one.part(0, receipt.value)
            yield Outcome(one.task, receipt.value)
            return
        self._count_failure(receipt)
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

    def _count_failure(self, receipt: Receipt) -> None:
        """End the run when so many calls fail that no task can be to blame."""
        if receipt.fault == "crash":
            self._crashes += 1
        else:
            self._failures += 1
        if self._crashes >= _CRASHES_BEFORE_ANY_SUCCESS and not self._successes:
            raise FlarelessError(f"every call crashes: {receipt.message}")
        if self._failures >= (3 * self._backend.workers + 8 if self._proven else _FAILURES_BEFORE_ANY_SUCCESS):
            raise FlarelessError(f"{self._failures} calls in a row have failed; the last: {receipt.message}")
