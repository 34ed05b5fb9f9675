"""`featurize`: the map stage, from images in the store to feature rows."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.archive.images import scan
from flareless.arguments import typed, words
from flareless.errors import FlarelessError, UsageError
from flareless.fanout.calls import Work
from flareless.fanout.session import Session
from flareless.features.recipe import Recipe
from flareless.featurizing import estimate, task
from flareless.featurizing import plan as planning
from flareless.featurizing.estimate import Estimate
from flareless.featurizing.plan import Plan
from flareless.featurizing.recipe_file import RecipeFile, check_memory, read_recipes
from flareless.featurizing.selection import Selection
from flareless.parameter_names import COMPUTED
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.contents import feature_rows, recipes, scratch
from flareless.store.contents.recipes import StoredRecipe
from flareless.store.store import Location, Store
from flareless.sun import times

RecipePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Featurized:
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


@typed
def featurize(
    *,
    store: Location = None,
    features: str | Sequence[str] | None = None,
    recipe: RecipePath | Sequence[RecipePath] | None = None,
    mask: str | None = None,
    start: times.When = None,
    end: times.When = None,
    harp: int | str | Sequence[int | str] | None = None,
    every: times.Duration | None = None,
    backend: str = "localhost",
    budget: float | None = None,
    workers: int | None = None,
    records_per_task: int | None = None,
    dry_run: bool = False,
) -> Featurized:
    """Compute the feature rows that are missing or whose files have changed.

    `features` defaults to every family that the store's images can give, and `recipe` to the paper's.
    """
    session = Session(backend, workers, budget)
    if records_per_task is not None and records_per_task < 1:
        raise UsageError(f"--records-per-task is {records_per_task}; give 1 or more")
    period, selection = times.period(start, end), Selection.of(harp, every)
    paths = [recipe] if isinstance(recipe, str | os.PathLike) else recipe or ["paper"]
    files = [file for path in paths for file in read_recipes(path, mask)]
    families, opened = _families(files, features), Store.open(store)
    hashes = {one.hash for file in files for name, one in file.families.items() if not families or name in families}
    identity = ["featurize", sorted(hashes), period, vars(selection)]
    with session.connected(opened, priced=True) if dry_run else session.open(opened, identity):
        if not opened.has(schemas.SEGMENT_FILES):
            raise FlarelessError("the store has no SHARP segments; run `flareless ingest images PATH`")
        chosen = _chosen(opened, files, families)
        check_memory(chosen.values())
        if not session.backend.cloud:  # Its workers read no file of this machine.
            scan.refresh(opened)
        plan = planning.make_plan(opened, list(chosen.values()), period, selection)
        if not (len(plan.records) or plan.rejected):
            progress.log.warning("No record with images is in that period and selection; see `flareless status`.")
        job = _Job(opened, session, plan, chosen, records_per_task)
        before = after = feature_rows.index(opened, save=not dry_run)
        if not dry_run and job.run(plan.missing(before)):
            after = feature_rows.index(opened, save=True)
        summary = _summary(opened, plan, list(chosen), before, after)
        if summary.remaining and (dry_run or budget):
            summary = dataclasses.replace(summary, estimate=job.estimate(plan.missing(after), dry_run))
    return dataclasses.replace(
        summary,
        cost_usd=session.cost_usd,
        calls=job.calls,
        dry_run=dry_run,
        rehearsal=not session.backend.cloud and bool(budget or dry_run),
    )


@dataclass
class _Job:
    store: Store
    session: Session
    plan: Plan
    chosen: dict[StoredRecipe, Recipe]
    records_per_task: int | None
    calls: int = 0

    def _cut(self, missing: pa.Table, free_usd: float) -> tuple[estimate.Load, Array]:
        """The expected load of each record, and where tasks start."""
        session, cloud = self.session, self.session.backend.cloud
        if cloud:
            session.check_sources(planning.places(self.plan, missing))
        load = estimate.load(self.plan.recipes, missing, self.plan.frames, cloud)
        if self.records_per_task:
            return load, np.r_[np.arange(0, len(missing), self.records_per_task), len(missing)]
        whole = estimate.total(load, 0, 1, session.backend.tariff(False), cloud).usd
        affordable = load.seconds.sum() * free_usd / whole if whole > free_usd else math.inf
        time, width = columns.array(missing, "time"), sum(stored.width for stored in self.chosen)
        return load, planning.task_bounds(time, load, width, session.workers, cloud, affordable)

    def estimate(self, missing: pa.Table, timed: bool) -> Estimate:
        backend, (load, bounds) = self.session.backend, self._cut(missing, math.inf)
        if timed and not backend.cloud:
            load = estimate.timed(load, self.plan.recipes, missing, self.plan.frames)
        return estimate.total(load, len(bounds) - 1, self.session.workers, backend.tariff(False), backend.cloud)

    def run(self, missing: pa.Table) -> bool:
        """Whether there was anything to do."""
        for stored, one in self.chosen.items():
            recipes.save(self.store, stored, one.settings, one.filters)
        if not len(missing):
            return False
        with scratch.temporary(self.store) as folder, progress.bar("featurize", len(missing), "records") as bar:
            _, bounds = self._cut(missing, self.session.free_usd)
            tasks = planning.write_tasks(self.store, folder, self.plan, missing, bounds, self.session.backend.cloud)
            preload = functools.partial(task.preload, self.store.root, tasks[0].recipes)
            for outcome in self.session.run(Work(task.run_task, task.Task.demand, preload), tasks):
                if outcome.fault == "crash":
                    task.give_up(outcome.task, f"workers crash on this record: {outcome.message}")
                elif outcome.fault:
                    progress.log.warning("%d records remain: %s", outcome.task.size, outcome.message)
                    continue
                bar.update(outcome.task.size)
        self.calls = self.session.scheduler.calls
        return True


def _families(files: Sequence[RecipeFile], features: str | Sequence[str] | None) -> list[str]:
    """Those that the user named."""
    defined = list(dict.fromkeys(family for file in files for family in file.families))
    families = [word.lower() for word in words(features)]
    if unknown := [family for family in families if family not in defined]:
        raise UsageError(
            f"{unknown[0]!r} is not computed from images; give some of {', '.join(defined)}. Another AIA "
            "wavelength needs its section in a recipe, and physical and history need no featurize"
        )
    return families


def _chosen(store: Store, files: Sequence[RecipeFile], families: Sequence[str]) -> dict[StoredRecipe, Recipe]:
    if not families:
        defined = dict.fromkeys(family for file in files for family in file.families)
        wavelengths = store.table(schemas.FRAMES, ["wavelength"])["wavelength"].unique().to_pylist()
        families = [family for family in defined if not family.startswith("aia") or int(family[3:]) in wavelengths]
    named: dict[str, tuple[Recipe, list[str]]] = {}
    for family in families:
        for file in (file for file in files if family in file.families):
            named.setdefault(file.families[family].hash, (file.families[family], []))[1].append(file.name)
    return {
        StoredRecipe(one.family, one.hash, tuple(dict.fromkeys(names)), _width(one)): one
        for one, names in named.values()
    }


def _width(recipe: Recipe) -> int:
    return len(COMPUTED) if recipe.filters is None else 2 * len(recipe.filters) * recipe.settings["pool"] ** 2


def _summary(
    store: Store,
    plan: Plan,
    named: Sequence[StoredRecipe],
    before: Mapping[str, pa.Table],
    after: Mapping[str, pa.Table],
) -> Featurized:
    gained, held, waiting = np.zeros((3, len(plan.records)), bool)
    families, reasons = {}, Counter(plan.rejected)
    for stored, recipe in zip(named, plan.recipes, strict=True):
        old, new = plan.state(before, recipe), plan.state(after, recipe)
        current = columns.array(new, "current")
        rewritten = columns.array(new, "object", "") != columns.array(old, "object", "")
        has = (current | rewritten) & columns.array(new, "computed", False)
        gained |= has & rewritten
        held |= has
        waiting |= ~(current | rewritten)
        label = f"{stored.family}@{stored.names[0]}"
        label = f"{stored.family}@{stored.hash[:8]}" if label in families else label
        families[label] = {"rows": int(has.sum()), "cropped": int((has & columns.array(new, "cropped", False)).sum())}
        for reason, count in columns.tally(new["reason"].filter(current | rewritten)).items():
            reasons[f"{label}: {reason}"] = count
    done, reused, none = (int((rows & ~waiting).sum()) for rows in (gained, held & ~gained, ~held))
    set_aside = none + sum(plan.rejected.values())
    return Featurized(done, reused, set_aside, int(waiting.sum()), families, dict(reasons), store.simulated)
