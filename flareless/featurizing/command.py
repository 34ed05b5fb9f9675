"""`featurize`: the map stage, from images in the store to feature rows."""

from __future__ import annotations

import dataclasses
import functools
import os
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
from flareless.fanout.session import Session
from flareless.featurizing import inputs
from flareless.featurizing import plan as planning
from flareless.featurizing.estimate import Estimate
from flareless.featurizing.families import function
from flareless.featurizing.job import Job
from flareless.featurizing.plan import Plan
from flareless.featurizing.request import Chosen, RecipePath, Request
from flareless.store import columns, schemas
from flareless.store.contents import feature_rows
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
    `cost_usd` is None on a backend whose prices are not known.
    """

    done: int
    reused: int
    set_aside: int
    remaining: int
    families: dict[str, dict[str, int]]
    reasons: dict[str, int]
    simulated: bool
    cost_usd: float | None = 0.0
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
    lithops_config: str | os.PathLike[str] | None = None,
    uncapped: bool = False,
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
    session = Session(backend, workers, budget, lithops_config, uncapped)
    if records_per_task is not None and records_per_task < 1:
        raise UsageError(f"--records-per-task is {records_per_task}; give 1 or more")
    if not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise UsageError(f"--timeout is {timeout:g}; give up to {MAX_TIMEOUT_SECONDS} seconds")
    selection, part = Selection.of(start, end, harp, every), _shard(shard)
    request, opened = Request(features, recipe, mask), Store.open(store)
    if not opened.has(schemas.SEGMENT_FILES):
        raise FlarelessError("the store has no SHARP segments; run `flareless ingest images PATH`")
    chosen = request.chosen(opened)
    functions = [family for family in chosen if isinstance(family, function.PixelFunction)]
    identity = ["featurize", sorted(family.hash for family in chosen), vars(selection), part]
    with session.connected(opened, priced=True) if dry_run else session.open(opened, identity):
        for family in functions:
            session.require_modules(family.code.modules(), family.code.main)
        if session.reads_folders:
            scan.refresh(opened, functools.partial(planning.reaches, selection, part))
        plan = planning.make_plan(opened, list(chosen), selection)
        if not (len(plan.records) or len(plan.rejected)):
            progress.log.warning("No record with images is in that period and selection; see `flareless status`.")
        if not dry_run:
            inputs.keep_kinds(opened, plan.frame_rules, plan.frames, columns.array(plan.records, "time"))
        plan = plan.shard(*part)
        records = plan.records.append_column(function.TIMEOUT, pa.repeat(float(timeout), len(plan.records)))
        plan = dataclasses.replace(plan, records=records, keep_canvases=keep_canvases)
        job = Job(opened, session, plan, records_per_task)
        before = after = feature_rows.index(opened, save=not dry_run)
        if job.try_functions(functions, dry_run):
            after = feature_rows.index(opened, save=True)
        if not dry_run:
            for one, names in chosen.items():
                one.save(opened, names)
            if job.run(plan.missing(after)):
                after = feature_rows.index(opened, save=True)
        summary = _summary(opened, plan, chosen, before, after)
        if summary.remaining and (dry_run or budget):
            summary = dataclasses.replace(summary, estimate=job.estimate(plan.missing(after), dry_run))
    return dataclasses.replace(
        summary, cost_usd=session.known_cost_usd, calls=session.calls, dry_run=dry_run, rehearsal=session.rehearsal
    )


def _shard(given: str | None) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", given or "0/1")
    if not found or not int(found[1]) < int(found[2]) <= MAX_SHARDS:
        raise UsageError(f"--shard is {given!r}; give K/N, with K from 0 to N − 1 and N up to {MAX_SHARDS:,}")
    return int(found[1]), int(found[2])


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
