"""`featurize`: the map stage, from images in the store to feature rows."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flareless import progress, rendering
from flareless.archive.images import scan
from flareless.arguments import typed
from flareless.errors import FlarelessError, UsageError
from flareless.fanout.calls import Work
from flareless.fanout.session import Session
from flareless.featurizing import estimate, inputs, kept_canvases, task
from flareless.featurizing import plan as planning
from flareless.featurizing.estimate import Estimate
from flareless.featurizing.families import function
from flareless.featurizing.own import trial
from flareless.featurizing.plan import Plan
from flareless.featurizing.request import Chosen, RecipePath, Request
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.contents import feature_rows, scratch
from flareless.store.store import Location, Store
from flareless.sun import times
from flareless.sun.slots import Selection

MAX_SHARDS = 1_000_000
MAX_TIMEOUT_SECONDS = 3600

_MOST_REASONS = 50


@dataclass(frozen=True)
class Featurized(rendering.Tabular):
    """Disjoint counts of records: `done` gained a family, `reused` had its rows, `set_aside` has none.

    `remaining` were not reached. `families` counts each recipe's rows, and `reasons` says what it lacks.
    `estimate` prices what remains. In a `rehearsal` the dollars are Lambda's, and none were spent.
    """

    done: int
    reused: int
    set_aside: int
    remaining: int
    families: dict[str, dict[str, int]]
    reasons: dict[str, int]
    simulated: bool
    cost_usd: float = 0.0
    calls: int = 0
    rehearsal: bool = False
    dry_run: bool = False
    estimate: Estimate | None = None

    def table_rows(self) -> Any:
        return [{"family": name, **counts} for name, counts in self.families.items()]


@typed
def featurize(
    *,
    store: Location = None,
    features: Any = None,
    recipe: RecipePath | Sequence[RecipePath] | None = None,
    mask: str | None = None,
    start: times.When = None,
    end: times.When = None,
    harp: int | str | Sequence[int | str] | None = None,
    every: times.Duration | None = None,
    shard: str | None = None,
    backend: str = "localhost",
    budget: float | None = None,
    workers: int | None = None,
    records_per_task: int | None = None,
    keep_canvases: bool = True,
    timeout: float = function.TIMEOUT_SECONDS,
    dry_run: bool = False,
) -> Featurized:
    """Compute the feature rows that are missing or whose files have changed.

    `features` defaults to every built-in family that the store's images can give, and `recipe` to the paper's.
    It may also name FILE.py:FUNCTION, or be a function of one `Record`, which gets `timeout` seconds for each.
    `shard` is "K/N", for the K-th of N disjoint parts, with K from 0.
    With `keep_canvases`, what the filters saw stays in the store, and later recipes read that and no FITS file.
    """
    session = Session(backend, workers, budget)
    if records_per_task is not None and records_per_task < 1:
        raise UsageError(f"--records-per-task is {records_per_task}; give 1 or more")
    if not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise UsageError(f"--timeout is {timeout:g}; give up to {MAX_TIMEOUT_SECONDS} seconds")
    selection, part = Selection.of(start, end, harp, every), _shard(shard)
    request, opened = Request(features, recipe, mask), Store.open(store)
    if not opened.has(schemas.SEGMENT_FILES):
        raise FlarelessError("the store has no SHARP segments; run `flareless ingest images PATH`")
    chosen = request.chosen(opened)
    identity = ["featurize", sorted(family.hash for family in chosen), vars(selection), part]
    with session.connected(opened, priced=True) if dry_run else session.open(opened, identity):
        if not session.backend.cloud:  # Workers elsewhere read no file of this machine.
            scan.refresh(opened, functools.partial(planning.reaches, selection, part))
        plan = planning.make_plan(opened, list(chosen), selection)
        if not (len(plan.records) or len(plan.rejected)):
            progress.log.warning("No record with images is in that period and selection; see `flareless status`.")
        if not dry_run:
            inputs.keep_kinds(opened, plan.frame_rules, plan.frames, columns.array(plan.records, "time"))
        plan = _timed(plan.shard(*part), timeout)
        plan = dataclasses.replace(plan, keep_canvases=keep_canvases)
        job = _Job(opened, session, plan, records_per_task)
        before = after = feature_rows.index(opened, save=not dry_run)
        if job.try_functions(dry_run):
            after = feature_rows.index(opened, save=True)
        if not dry_run:
            for family, names in chosen.items():
                family.save(opened, names)
        if not dry_run and job.run(plan.missing(after)):
            after = feature_rows.index(opened, save=True)
        summary = _summary(opened, plan, chosen, before, after)
        if summary.remaining and (dry_run or budget):
            summary = dataclasses.replace(summary, estimate=job.estimate(plan.missing(after), dry_run))
    return dataclasses.replace(
        summary,
        cost_usd=session.cost_usd,
        calls=0 if dry_run else session.scheduler.calls,
        dry_run=dry_run,
        rehearsal=not session.backend.cloud and bool(budget or dry_run),
    )


def _shard(given: str | None) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", given or "0/1")
    if not found or not int(found[1]) < int(found[2]) <= MAX_SHARDS:
        raise UsageError(f"--shard is {given!r}; give K/N, with K from 0 to N − 1 and N up to {MAX_SHARDS:,}")
    return int(found[1]), int(found[2])


def _timed(plan: Plan, timeout: float) -> Plan:
    limits = pa.repeat(float(timeout), len(plan.records))
    return dataclasses.replace(plan, records=plan.records.append_column(function.TIMEOUT, limits))


@dataclass(frozen=True)
class _Job:
    store: Store
    session: Session
    plan: Plan
    records_per_task: int | None

    def try_functions(self, dry_run: bool) -> bool:
        """Learn the columns of the user's new functions. Whether that has added rows."""
        functions = [family for family in self.plan.families if isinstance(family, function.PixelFunction)]
        untried = [family for family in functions if not family.habits and len(self.plan.records)]
        if untried and self.session.backend.cloud:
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
        session, remote = self.session, self.session.backend.cloud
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
        if timed and not backend.cloud:
            load = estimate.timed(load, self.plan.families, missing, self.plan.frames, self.store)
        return estimate.total(load, len(bounds) - 1, self.session.workers, backend.tariff(False), backend.cloud)

    def run(self, missing: pa.Table) -> bool:
        """Whether there was anything to do."""
        if not len(missing):
            return False
        missing = kept_canvases.located(self.store, self.plan.families, missing, save=True)
        with scratch.temporary(self.store) as folder, progress.bar("featurize", len(missing), "records") as bar:
            _, bounds = self._cut(missing, self.session.free_usd)
            tasks = planning.write_tasks(self.store, folder, self.plan, missing, bounds, self.session.backend.cloud)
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


def _summary(
    store: Store, plan: Plan, chosen: Chosen, before: Mapping[str, pa.Table], after: Mapping[str, pa.Table]
) -> Featurized:
    gained, held, waiting = np.zeros((3, len(plan.records)), bool)
    families, reasons = {}, Counter(columns.tally(plan.rejected["reason"]))
    for family, names in chosen.items():
        old, new = plan.state(before, family), plan.state(after, family)
        tried = columns.array(new, "attempt", "") != columns.array(old, "attempt", "")
        settled = tried | columns.array(new, "current")
        has = settled & columns.array(new, "computed", False)
        gained |= has & (columns.array(new, "object", "") != columns.array(old, "object", ""))
        held |= has
        waiting |= ~settled
        label = f"{family.name}@{names[0]}"
        if label in families:
            label = f"{family.name}@{family.hash[:8]}"
        families[label] = {"rows": int(has.sum()), "cropped": int((has & columns.array(new, "cropped", False)).sum())}
        counts = list(columns.tally(new["reason"].filter(settled)).items())
        reasons.update({f"{label}: {reason}": count for reason, count in counts[:_MOST_REASONS]})
        if counts[_MOST_REASONS:]:
            reasons[f"{label}: other reasons"] = sum(count for _, count in counts[_MOST_REASONS:])
    done, reused, none = (int((rows & ~waiting).sum()) for rows in (gained, held & ~gained, ~held))
    set_aside = none + len(plan.rejected)
    return Featurized(done, reused, set_aside, int(waiting.sum()), families, dict(reasons), store.simulated)
