"""One driver's part in a run: a backend, the run's ledger and a scheduler, from opening to leaving."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flareless import progress
from flareless.errors import FlarelessError, Stopped, StorageError, UsageError
from flareless.fanout.backends.base import Backend, Check, Options, backend_class
from flareless.fanout.budget.ledger import Ledger
from flareless.fanout.calls import Outcome, Work
from flareless.fanout.checkpoints import Checkpoints
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.scheduler import Scheduler
from flareless.fanout.worker import image
from flareless.store.contents import scratch, spending
from flareless.store.storage import meter
from flareless.store.store import Store


class Session:
    """Use as `with session.open(store, job):`. All that the block asks of the store is under the budget."""

    def __init__(
        self,
        backend: str = "localhost",
        workers: int | None = None,
        budget: float | None = None,
        lithops_config: str | os.PathLike[str] | None = None,
        uncapped: bool = False,
    ) -> None:
        self._class, self.name = backend_class(backend), backend.strip().lower()
        self.budget, self._uncapped = budget, uncapped
        if workers is not None and workers < 1:
            raise UsageError(f"--workers is {workers}; give 1 or more")
        if budget is not None and not 0 < budget < math.inf:
            raise UsageError(f"--budget is {budget}; give a number of dollars above 0")
        if self._class.takes_config and not lithops_config:
            raise UsageError(f"--backend {self.name} needs --lithops-config FILE")
        if lithops_config and not self._class.takes_config:
            raise UsageError(f"--lithops-config is for --backend lithops, and the backend is {self.name}")
        if budget and self._class.billing == "unknown":
            raise UsageError(f"no cap can hold on --backend {self.name}; give --uncapped instead of --budget")
        if uncapped and self._class.billing != "unknown":
            raise UsageError(f"--uncapped is for --backend lithops, and the backend is {self.name}")
        self._options = Options(workers, config=os.fspath(lithops_config) if lithops_config else None)
        self.rehearsal = False
        self._ledger: Ledger | None = None
        self._checkpoints: Checkpoints | None = None

    @property
    def remote(self) -> bool:
        """Whether the workers run on other machines."""
        return self._class.remote

    @property
    def paid(self) -> bool:
        """Whether calls cost real dollars, under our cap."""
        return self._class.billing == "capped"

    @property
    def reads_folders(self) -> bool:
        """Whether the workers may read files by the paths that they have here."""
        return not self._class.scheme

    @property
    def workers(self) -> int:
        return self.backend.workers

    @property
    def calls(self) -> int:
        return self.scheduler.calls if self._ledger else 0

    @property
    def cost_usd(self) -> float:
        """What the run has cost so far, with any earlier drivers' share."""
        return self._ledger.cost if self._ledger else 0.0

    @property
    def known_cost_usd(self) -> float | None:
        """None where someone else bills the calls, at prices that we cannot know."""
        return None if self._class.billing == "unknown" and self.calls else self.cost_usd

    @property
    def free_usd(self) -> float:
        return self._ledger.free if self._ledger and self.budget else math.inf

    @contextlib.contextmanager
    def connected(self, store: Store, priced: bool = False) -> Iterator[Backend]:
        """The backend, once its deployment has been found sound. This spends nothing."""
        self.rehearsal = not self.paid and (priced or bool(self.budget))
        self.backend = self._class(dataclasses.replace(self._options, rehearsal=self.rehearsal))
        with contextlib.closing(self.backend):
            _refuse_faults(self.backend.checks(store.root))
            yield self.backend

    def check_sources(self, buckets: Iterable[str]) -> None:
        _refuse_faults(map(self.backend.check_source, buckets))

    def require_modules(self, names: Iterable[str], user: str) -> None:
        """Refuse, before money is spent, code that imports what the workers lack."""
        _refuse_faults([dataclasses.replace(self.backend.check_modules(list(names)), name=user)])

    def require_memory(self, size: float, user: str) -> None:
        """Refuse, before money is spent, a job whose largest task takes more bytes than a worker has."""
        _refuse_faults([dataclasses.replace(self.backend.check_memory(size), name=user)])

    @contextlib.contextmanager
    def open(self, store: Store, job: Any) -> Iterator[None]:
        """Open or join the run of `job`, which is anything that JSON can spell."""
        if self.paid and not self.budget:
            raise UsageError(f"a run on {self.name} needs --budget USD; --dry-run says what it would cost")
        if self._class.billing == "unknown" and not self._uncapped:
            raise UsageError(
                f"flareless cannot limit what --backend {self.name} spends; give --uncapped to accept that"
            )
        if self.budget and not self.paid:
            progress.log.info("A rehearsal: calls are priced as on AWS Lambda, and nothing is spent.")
        with (
            tempfile.TemporaryDirectory(prefix="flareless-", ignore_cleanup_errors=True) as private,
            self.connected(store),
            self.running(store, Store(private), _digest([self.name, job]), self.backend),
        ):
            yield

    @contextlib.contextmanager
    def running(self, store: Store, private: Store, job: str, backend: Backend, clock: Any = time) -> Iterator[None]:
        """What no other driver or machine needs to see is kept in `private`."""
        self.backend, self._job = backend, job
        rates = backend.tariff(False).prices.from_outside if self.paid else meter.Rates()
        home = store if self.budget else private
        ledger = Ledger(home, job, self.name if self.paid else spending.REHEARSAL, self.budget or 0.0, rates, clock)
        self._ledger = ledger
        with meter.running(ledger.meter):
            ledger.join(lambda: backend.has_conditional_puts(home))
            mailbox = backend.mailbox(Mailbox(store, ledger.folder), Mailbox(private, "mail"))
            self.scheduler = Scheduler(backend, ledger, mailbox, clock)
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
        """Trouble here must not hide why the run ended. The ledger already holds the worst case."""
        try:
            self.scheduler.wind_up(stop_calls=end_run)
        except FlarelessError as error:
            progress.log.warning("Running calls could not be stopped, and count at their worst: %s", error)
        finally:
            try:
                ledger.leave(end_run)
            except StorageError as error:
                progress.log.warning("The run could not be closed, so the same command will join it: %s", error)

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
        rest = [task for task in tasks if numbers[id(task)] not in values]
        if rest:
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
