"""One driver's part in a run: a backend, the run's ledger and a scheduler, from opening to leaving."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flareless import progress
from flareless.errors import FlarelessError, Stopped, StorageError, UsageError
from flareless.fanout.backends.base import Backend, Check, backend_class
from flareless.fanout.budget.ledger import Ledger
from flareless.fanout.calls import Outcome, Work
from flareless.fanout.checkpoints import Checkpoints
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.scheduler import Scheduler
from flareless.fanout.worker import image
from flareless.store.contents import scratch
from flareless.store.storage import meter
from flareless.store.store import Store


class Session:
    """Use as `with session.open(store, job):`. All that the block asks of the store is under the budget."""

    def __init__(self, backend: str = "localhost", workers: int | None = None, budget: float | None = None) -> None:
        self._class, self.name, self._workers, self.budget = backend_class(backend), backend.lower(), workers, budget
        if workers is not None and workers < 1:
            raise UsageError(f"--workers is {workers}; give 1 or more")
        if budget is not None and not 0 < budget < math.inf:
            raise UsageError(f"--budget is {budget}; give a number of dollars above 0")
        self._ledger: Ledger | None = None
        self._checkpoints: Checkpoints | None = None

    @property
    def workers(self) -> int:
        """No more than the deployment allows."""
        wanted = self._workers or self.backend.width
        return min(wanted, self.backend.most) if self.backend.cloud else wanted

    @property
    def cost_usd(self) -> float:
        """What the run has cost so far, with any earlier drivers' share."""
        return self._ledger.cost if self._ledger else 0.0

    @property
    def free_usd(self) -> float:
        return self._ledger.free if self._ledger and self.budget else math.inf

    @contextlib.contextmanager
    def connected(self, store: Store, priced: bool = False) -> Iterator[Backend]:
        """The backend, once its deployment has been found sound. This spends nothing."""
        self.backend: Backend = self._class() if self._class.cloud else self._class(priced or bool(self.budget))
        with contextlib.closing(self.backend):
            _refuse_faults(self.backend.checks(store.root))
            yield self.backend

    def check_sources(self, buckets: Iterable[str]) -> None:
        _refuse_faults(map(self.backend.check_source, buckets))

    @contextlib.contextmanager
    def open(self, store: Store, job: Any) -> Iterator[None]:
        """Open or join the run of `job`, which is anything that JSON can spell."""
        if self._class.cloud and not self.budget:
            raise UsageError(f"a run on {self.name} needs --budget USD; --dry-run says what it would cost")
        if self.budget and not self._class.cloud:
            progress.log.info("A rehearsal: calls are priced as on AWS Lambda, and nothing is spent.")
        with self.connected(store), self.running(store, _digest([self.name, job]), self.backend):
            yield

    @contextlib.contextmanager
    def running(self, store: Store, job: str, backend: Backend, clock: Any = time) -> Iterator[None]:
        self.backend, self._job = backend, job
        rates = backend.tariff(False).prices.from_outside if backend.cloud else meter.Rates()
        home = store if self.budget else backend.scratch
        self._ledger = ledger = Ledger(home, job, self.name, self.budget or 0.0, rates, clock)
        with meter.running(ledger.meter):
            ledger.join(lambda: backend.has_conditional_puts(home))
            mailbox = backend.mailbox(Mailbox(store, ledger.folder))
            self.scheduler = Scheduler(backend, ledger, mailbox, self.workers, clock)
            try:
                self.scheduler.adopt()
                yield
            except (KeyboardInterrupt, Stopped):
                self._leave(ledger, end_run=True)
                raise
            except Exception:
                self._leave(ledger, end_run=False)
                raise
            ledger.leave(end_run=True)

    def _leave(self, ledger: Ledger, end_run: bool) -> None:
        """If the ledger cannot be written, it already holds the worst case."""
        try:
            with contextlib.suppress(FlarelessError):
                self.scheduler.wind_up(stop_calls=end_run)
        finally:
            with contextlib.suppress(StorageError):
                ledger.leave(end_run)

    def run(self, work: Work, tasks: Sequence[Any]) -> Iterator[Outcome]:
        """Each task's last outcome, as far as the money goes."""
        return self.scheduler.run(work, tasks)

    @contextlib.contextmanager
    def scratch(self, store: Store, inputs: Any) -> Iterator[str]:
        """A folder for `results`. Under a budget it outlives a run that stops, for the next on the same `inputs`."""
        if not self.budget:
            with scratch.temporary(store) as folder:
                yield folder
            return
        with scratch.resumable(store, _digest([self._job, inputs, image.fingerprint()])) as folder:
            self._checkpoints = Checkpoints(store, folder)
            yield folder

    def results(self, description: str, work: Work, tasks: Sequence[Any]) -> list[Any]:
        """Every task's value, in the tasks' order, or an error."""
        numbers = {id(task): number for number, task in enumerate(tasks)}
        step: Any = self._checkpoints.step() if self._checkpoints else contextlib.nullcontext({})
        with step as values, progress.bar(description, len(tasks) - len(values), "tasks") as bar:
            for outcome in self.run(work, [task for task in tasks if numbers[id(task)] not in values]):
                if outcome.fault:
                    raise FlarelessError(f"{description}: a task keeps failing: {outcome.message}")
                values[numbers[id(outcome.task)]] = outcome.value
                bar.update()
        if rest := [task for task in tasks if numbers[id(task)] not in values]:
            tariff = self.backend.tariff(work.large)
            usd = sum(tariff.expected(work.demand(task), 1) for task in rest)
            raise Stopped(
                f"{description}: the run has ended at ${self.cost_usd:.4f} with {len(rest):,} of this step's "
                f"{len(tasks):,} tasks left, which would cost about ${usd:.4f}. The same command goes on from here"
            )
        return [values[number] for number in range(len(tasks))]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _refuse_faults(checks: Iterable[Check]) -> None:
    for check in checks:
        if check.mend:
            raise FlarelessError(str(check))
