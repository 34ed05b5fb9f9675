"""`evaluate`: cross-validated skill of feature sets and models, on shared rows and folds."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flareless import progress
from flareless.arguments import checked_choice, typed, words
from flareless.errors import FlarelessError
from flareless.fanout.session import Session
from flareless.learn import comparisons
from flareless.learn.data.catalogues import CATALOGUES, READY_MADE
from flareless.learn.data.dataset import Dataset, Target, assemble, labelled
from flareless.learn.engines.choose import LISTED_COLUMNS, Engine, Engines
from flareless.learn.folds import SPLITS, make_folds
from flareless.learn.models.linear import Fit, Problem
from flareless.learn.models.registry import MODELS
from flareless.learn.settings import Settings
from flareless.learn.skill import scoring
from flareless.learn.skill.scoring import Scorer, Skill, plain
from flareless.store.contents import results
from flareless.store.store import Location, Store
from flareless.sun import goes, times

PROTOCOLS = ("strict", "paper")

_LIBRARIES = ("flareless", "numpy", "scipy", "scikit-learn", "numba", "pyarrow", "lithops")


@dataclass(frozen=True)
class Evaluation:
    """`results` has one entry per feature set and model, and `metrics` repeats the first one's.

    Each metric has `mean` and `sd` over folds, a 95% interval `low` to `high` from resampled groups, and
    the count of `undefined` folds. `differences` has the same for each pair of results, later less earlier.
    """

    rows: int
    positives: int
    groups: int
    metrics: dict[str, dict[str, Any]] = field(repr=False)
    results: list[dict[str, Any]] = field(repr=False)
    differences: list[dict[str, Any]] = field(repr=False)
    counts: dict[str, Any]
    fisher: dict[str, float]
    settings: dict[str, Any]
    versions: dict[str, str]
    simulated: bool
    cost_usd: float

    def to_pandas(self) -> Any:
        """A row for each feature set, model and metric, with its `mean`, `sd`, `low` and `high`."""
        import pandas

        rows = {
            (result["features"], result["model"], metric): {name: one[name] for name in ("mean", "sd", "low", "high")}
            for result in self.results
            for metric, one in result["metrics"].items()
        }
        return pandas.DataFrame.from_dict(rows, "index", float).rename_axis(["features", "model", "metric"])


@typed
def evaluate(
    features: str | Sequence[str] = "physical+history",
    *,
    store: Location = None,
    model: str | Sequence[str] = "ridge",
    horizon: float = 24,
    goes_class: str = "M",
    folds: int | None = None,
    split: str = "harp",
    test_share: float = 0.2,
    protocol: str = "strict",
    catalogue: str | None = None,
    penalty: float | Sequence[float] | None = None,
    top: int | None = None,
    seed: int = 0,
    start: times.When = None,
    end: times.When = None,
    scale: str | None = None,
    recipe: str | Sequence[str] | None = None,
    distributed: bool = False,
    backend: str = "localhost",
    budget: float | None = None,
    workers: int | None = None,
) -> Evaluation:
    """Score each model on each feature set, and keep the result in the store.

    `folds` defaults to 100, or 5 for `split="time"`. docs/evaluation.md describes every option.
    """
    session = Session(backend, workers, budget)
    period, target = times.period(start, end), Target.of(horizon, goes_class)
    split, scale = checked_choice("--split", split, SPLITS), goes.checked_scale(scale)
    catalogue = catalogue and checked_choice("--catalogue", catalogue, CATALOGUES)
    recipes = words(recipe)
    settings = Settings(
        features=tuple(dict.fromkeys([features] if isinstance(features, str) else features)),
        models=tuple(dict.fromkeys(checked_choice("--model", one, MODELS) for one in words(model) or [""])),
        horizon=float(horizon),
        goes_class=goes_class.upper(),
        folds=(5 if split == "time" else 100) if folds is None else folds,
        split=split,
        test_share=test_share,
        protocol=checked_choice("--protocol", protocol, PROTOCOLS),
        catalogue=catalogue,
        penalties=tuple(np.unique(np.array([] if penalty is None else penalty, float))[::-1].tolist()),
        top=top,
        seed=seed,
        start=None if start is None else times.spell(period[0]),
        end=None if end is None else times.spell(period[1]),
        scale=scale,
        recipe=recipes[0] if len(recipes) == 1 else None,
    )
    opened = Store.open(store)
    settings = dataclasses.replace(settings, features=comparisons.expanded(opened, settings.features, recipes))
    with session.open(opened, ["evaluate", dataclasses.asdict(settings)]):
        data = results.data_version(opened)
        dataset = assemble(
            opened, settings.features, period, scale, settings.recipe, ready_made=catalogue == READY_MADE
        )
        dataset = labelled(dataset, target, catalogue, seed)
        evaluation = run(dataset, settings, target, session, distributed or session.backend.cloud)
        results.save(opened, dataclasses.asdict(evaluation), data)
    return evaluation


def run(dataset: Dataset, settings: Settings, target: Target, session: Session, distributed: bool) -> Evaluation:
    label = dataset.column("label")
    if not 0 < label.sum() < len(label):
        raise FlarelessError(
            f"{'all' if label.any() else 'none'} of the {len(label):,} rows are followed by a flare of class "
            f"{settings.goes_class} within {settings.horizon:g} h; change --goes-class, --horizon or the period"
        )
    shape = (settings.split, settings.folds, settings.test_share, target.horizon, settings.seed)
    folds = make_folds(dataset.column("group"), dataset.column("time"), label, *shape)
    order = np.argsort(folds.unit, kind="stable")
    dataset, folds = dataset.take(order), dataclasses.replace(folds, unit=folds.unit[order])
    scorer = Scorer(dataset.column("label"), dataset.column("group"), folds)
    skills, described = [], []
    with contextlib.ExitStack() as stack:
        engines = Engines(dataset, folds, settings, session, distributed, stack)
        problems = [engines.problem(*pair) for pair in itertools.product(settings.features, settings.models)]
        for features, problem in zip(
            np.repeat(settings.features, len(settings.models)).tolist(), problems, strict=True
        ):
            engine = engines.for_problem(problem)
            if settings.protocol == "paper" and len(problem.penalties) > 1:
                problem = _best_on_test_parts(engine, problem, scorer)
            scores, fits = engine.fit(problem)
            skills.append(scorer.skill(scores))
            del scores
            described.append({"features": features} | _described(dataset, problem, fits, skills[-1]))
        fisher = engines.fisher()
    names = [f"{result['features']} {result['model']}" for result in described]
    pairs = itertools.combinations(range(len(skills)), 2)
    time, families = dataset.column("time"), dataset.families
    harps = {"harps": len(np.unique(dataset.column("harpnum")))} if "harpnum" in dataset.records.column_names else {}
    return Evaluation(
        rows=len(dataset),
        positives=int(label.sum()),
        groups=len(np.unique(dataset.column("group"))),
        metrics=described[0]["metrics"],
        results=described,
        differences=[{"of": names[b], "less": names[a], "metrics": skills[b].less(skills[a])} for a, b in pairs],
        counts=dataset.counts | harps | {"first": times.spell(time.min()), "last": times.spell(time.max())},
        fisher=fisher,
        settings=dataclasses.asdict(settings)
        | {"flux_scale": dataset.events.scale, "flares_converted": dataset.events.converted}
        | {"recipes": {name: family.recipe.hash for name, family in families.items() if family.recipe}}
        | {"own": sorted({family.kind for family in families.values() if family.own})},
        versions={library: importlib.metadata.version(library) for library in _LIBRARIES},
        simulated=dataset.store.simulated,
        cost_usd=session.cost_usd,
    )


def _best_on_test_parts(engine: Engine, problem: Problem, scorer: Scorer) -> Problem:
    """The papers' choice: the one penalty with the best mean peak TSS. It has seen the test parts."""
    candidates = [dataclasses.replace(problem, penalties=(penalty,)) for penalty in problem.penalties]
    skills = [scorer.peak_tss(engine.fit(dataclasses.replace(one, validate=False))[0]) for one in candidates]
    return candidates[int(np.argmax(np.nan_to_num(skills, nan=-1)))]


def _described(dataset: Dataset, problem: Problem, fits: Sequence[Fit], skill: Skill) -> dict[str, Any]:
    names, most_rows, notes = np.array(dataset.names)[problem.columns], MODELS[problem.model].most_rows, []
    if most_rows and len(dataset) > most_rows:
        notes.append(f"{problem.model} trains on at most {most_rows:,} seeded rows a fold, drawn by class")
        progress.log.info(notes[-1])
    described = {
        "model": problem.model,
        "columns": len(names),
        "constant_columns": max(fit.constant for fit in fits),
        "metrics": skill.summary(),
        "penalties": dict(Counter(f"{fit.penalty:g}" for fit in fits if not math.isnan(fit.penalty)).most_common()),
        "thresholds": plain(skill.thresholds),
        "curves": dict(
            zip(("recall", "false_alarm_rate", "precision"), plain([scoring.RECALLS, *skill.curves]), strict=True)
        ),
        "notes": notes,
    }
    if fitted := [fit.coefficients for fit in fits if fit.coefficients is not None]:
        mean, spread = np.mean(fitted, axis=0), np.std(fitted, axis=0)
        largest = np.argsort(-np.abs(mean), kind="stable")[:LISTED_COLUMNS]
        described["coefficients"] = {
            str(names[at]): {"mean": float(mean[at]), "sd": float(spread[at])} for at in largest
        }
        if paths := [fit.path for fit in fits if fit.path is not None]:
            weights = dict(zip(names[largest].tolist(), np.mean(paths, axis=0).T[largest].tolist(), strict=True))
            described["path"] = {"penalties": list(problem.penalties), "coefficients": weights}
    return described
