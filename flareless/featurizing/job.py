"""Send a plan's missing work to the workers, or say what it would take."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.fanout.calls import Work
from flareless.fanout.session import Session
from flareless.featurizing import estimate, kept_canvases, task
from flareless.featurizing import plan as planning
from flareless.featurizing.estimate import Estimate
from flareless.featurizing.families import function
from flareless.featurizing.own import trial
from flareless.featurizing.plan import Plan
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.contents import scratch
from flareless.store.store import Store


@dataclass(frozen=True)
class Job:
    store: Store
    session: Session
    plan: Plan
    records_per_task: int | None

    def try_functions(self, functions: Sequence[function.PixelFunction], dry_run: bool) -> bool:
        """Learn the columns of the user's new functions. Whether that has added rows."""
        untried = [family for family in functions if not family.habits and len(self.plan.records)]
        if untried and self.session.remote:
            self.session.check_sources(planning.places(self.plan, self.plan.records))
        for family in untried:
            if dry_run:
                here = Session()
                with here.open(self.store, ["trial", family.hash]):
                    trial.run(here, family, self.plan)
            else:
                trial.settle(self.store, self.session, family, self.plan)
        return bool(untried) and not dry_run

    def _cut(self, missing: pa.Table, free_usd: float) -> tuple[estimate.Load, Array]:
        """The expected load of each record, and where tasks start."""
        session, remote = self.session, self.session.remote
        if remote:
            session.check_sources(planning.places(self.plan, missing))
        load = estimate.load(self.plan.families, missing, self.plan.frames, remote)
        if self.records_per_task:
            return load, np.r_[np.arange(0, len(missing), self.records_per_task), len(missing)]
        whole = estimate.total(load, 0, 1, session.backend.tariff(False), remote).usd
        affordable = load.seconds.sum() * free_usd / whole if whole > free_usd else math.inf
        time, width = columns.array(missing, "time"), sum(family.width for family in self.plan.families)
        return load, planning.task_bounds(time, load, width, session.workers, remote, affordable)

    def estimate(self, missing: pa.Table, timed: bool) -> Estimate:
        missing = kept_canvases.located(self.store, self.plan.families, missing)
        backend, (load, bounds) = self.session.backend, self._cut(missing, math.inf)
        if timed and not self.session.remote:
            load = estimate.timed(load, self.plan.families, missing, self.plan.frames, self.store)
        total = estimate.total(load, len(bounds) - 1, self.session.workers, backend.tariff(False), self.session.remote)
        return dataclasses.replace(total, seconds=max(total.seconds, backend.least_seconds(float(load.gets.sum()))))

    def run(self, missing: pa.Table) -> bool:
        """Whether there was anything to do."""
        if not len(missing):
            return False
        missing = kept_canvases.located(self.store, self.plan.families, missing, save=True)
        with scratch.temporary(self.store) as folder, progress.bar("featurize", len(missing), "records") as bar:
            _, bounds = self._cut(missing, self.session.free_usd)
            tasks = planning.write_tasks(self.store, folder, self.plan, missing, bounds, self.session.remote)
            preload = functools.partial(task.preload, self.store.root, tasks[0].recipes)
            while tasks:
                tasks = self._map(Work(task.run_task, task.Task.demand, preload), tasks, bar)
        return True

    def _map(self, work: Work, tasks: Sequence[task.Task], bar: Any) -> list[task.Task]:
        """Returns what is to be tried again family by family, so that one that crashes costs the others nothing."""
        again = []
        for outcome in self.session.run(work, tasks):
            is_to_blame = outcome.fault in ("crash", "timeout")
            if is_to_blame and len(outcome.task.recipes) > 1:
                again += outcome.task.by_family()
            elif is_to_blame:
                task.give_up(outcome.task, f"workers crash on this record: {outcome.message}")
            elif outcome.fault:
                progress.log.warning("%d records remain: %s", outcome.task.size, outcome.message)
            else:
                bar.update(outcome.task.size)
        return again
