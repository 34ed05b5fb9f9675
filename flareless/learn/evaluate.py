"""`evaluate`: cross-validated skill of feature sets and models, on shared rows and folds."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
import itertools
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from flareless import rendering
from flareless.arguments import typed, words
from flareless.errors import UsageError
from flareless.fanout.session import Session
from flareless.learn import comparisons
from flareless.learn import predictions as forecasts
from flareless.learn.engines.choose import LISTED_COLUMNS, Engines
from flareless.learn.models import registry
from flareless.learn.models.base import Fit, Model, Problem
from flareless.learn.settings import Settings
from flareless.learn.skill.intervals import plain
from flareless.learn.skill.metrics import RECALLS
from flareless.learn.skill.scoring import Scorer, Skill
from flareless.learn.study import Study
from flareless.store import outputs
from flareless.store.columns import Array
from flareless.store.contents import results
from flareless.store.store import Location, Store
from flareless.sun import times

_LIBRARIES = ("flareless", "numpy", "scipy", "scikit-learn", "numba", "pyarrow", "lithops")


@dataclass(frozen=True)
class Evaluation(rendering.Tabular):
    """`results` has one entry per feature set and model, and `metrics` repeats the first one's.

    Each metric has `mean` and `sd` over folds, a 95% interval `low` to `high`, and the count of `undefined`
    folds. `differences` has the same for each pair of results, later less earlier.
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
    cost_usd: float | None

    def table_rows(self) -> list[dict[str, Any]]:
        return [
            {"features": result["features"], "model": result["model"], "metric": metric}
            | {name: math.nan if one[name] is None else one[name] for name in ("mean", "sd", "low", "high")}
            for result in self.results
            for metric, one in result["metrics"].items()
        ]

    def to_pandas(self) -> Any:
        """A row for each feature set, model and metric, with its `mean`, `sd`, `low` and `high`."""
        return super().to_pandas().set_index(["features", "model", "metric"])


@typed
def evaluate(
    features: str | Sequence[str] = "physical+history",
    *,
    store: Location = None,
    model: Any = "ridge",
    horizon: float = 24,
    goes_class: str = "M",
    folds: int | None = None,
    split: times.When = "harp",
    test_share: float = 0.2,
    window: times.Duration | None = None,
    window_step: times.Duration | None = None,
    protocol: str = "strict",
    catalogue: str | None = None,
    penalty: float | Sequence[float] | None = None,
    top: int | None = None,
    max_rows: int | None = None,
    raw: bool = False,
    seed: int = 0,
    start: times.When = None,
    end: times.When = None,
    every: times.Duration | None = None,
    scale: str | None = None,
    recipe: str | Sequence[str] | None = None,
    predictions: str | os.PathLike[str] | None = None,
    distributed: bool = False,
    backend: str = "localhost",
    budget: float | None = None,
    workers: int | None = None,
    lithops_config: str | os.PathLike[str] | None = None,
    uncapped: bool = False,
) -> Evaluation:
    """Score each model on each feature set, and keep the result in the store.

    `model` is a name, `FILE.py:NAME` or a scikit-learn classifier, or a list or dictionary of those. `folds`
    defaults to 100, or 5 for `split="time"` and 1 for a date. docs/evaluation.md describes every option.
    """
    settings = Settings.of(locals())
    session = Session(backend, workers, budget, lithops_config, uncapped)
    out = None if predictions is None else outputs.output_path(predictions, ".parquet", ".csv")
    models = registry.several(model, raw)
    estimators = {one.name: one.description for one in models if one.description}
    if raw and not estimators:
        raise UsageError("--raw is for your own estimator; the built-in models need imputed and scaled values")
    if settings.penalties and len(estimators) == len(models):
        raise UsageError("--penalty is for the built-in models; set your estimator's own parameters instead")
    opened = Store.open(store)
    settings = dataclasses.replace(
        settings,
        features=comparisons.expanded(opened, settings.features, words(recipe)),
        models=tuple(one.name for one in models),
        estimators=estimators,
    )
    with session.open(opened, ["evaluate", dataclasses.asdict(settings)]), contextlib.ExitStack() as stack:
        data = results.data_version(opened)
        engines = Engines(Study.of(opened, settings), session, distributed or session.remote, stack)
        evaluation = _run(engines, models, out)
        stack.close()  # Removing the scratch is part of the cost.
        evaluation = dataclasses.replace(evaluation, cost_usd=session.known_cost_usd)
        results.save(opened, dataclasses.asdict(evaluation), data)
    return evaluation


def _run(engines: Engines, models: Sequence[Model], out: Path | None) -> Evaluation:
    study, settings, dataset = engines.study, engines.study.settings, engines.study.dataset
    scorer = Scorer(study.label, dataset.column("group"), study.folds)
    problems = [(features, engines.problem(features, model)) for features in settings.features for model in models]
    fisher, scored = engines.fisher(), {}
    # The ordinal model has a matrix of its own, so it goes last.
    for at in sorted(range(len(problems)), key=lambda at: problems[at][1].model.ordinal):
        scored[at] = _score(engines, scorer, *problems[at], keep_scores=out is not None)
    skills, described, kept = zip(*(scored[at] for at in sorted(scored)), strict=True)
    if out:
        outputs.write_table(out, forecasts.tables(study, kept))
    names = [f"{result['features']} {result['model']}" for result in described]
    pairs, families = itertools.combinations(range(len(skills)), 2), dataset.families
    return Evaluation(
        rows=len(dataset),
        positives=int(study.label.sum()),
        groups=len(np.unique(dataset.column("group"))),
        metrics=described[0]["metrics"],
        results=list(described),
        differences=[{"of": names[b], "less": names[a], "metrics": skills[b].less(skills[a])} for a, b in pairs],
        counts=study.counts(),
        fisher=fisher,
        settings=dataclasses.asdict(settings)
        | {"flux_scale": dataset.events.scale, "flares_converted": dataset.events.converted}
        | {"recipes": {name: family.recipe.hash for name, family in families.items() if family.recipe}}
        | {"own": sorted({family.kind for family in families.values() if family.own})},
        versions={library: importlib.metadata.version(library) for library in _LIBRARIES},
        simulated=dataset.store.simulated,
        cost_usd=0.0,
    )


def _score(
    engines: Engines, scorer: Scorer, features: str, problem: Problem, keep_scores: bool
) -> tuple[Skill, dict[str, Any], forecasts.TestScores]:
    study, fits, tested = engines.study, list[Fit](), list[Array]()
    if study.settings.protocol == "paper" and len(problem.penalties) > 1:
        problem = _best_on_test_parts(engines, problem, scorer)

    def scores_of(batch: tuple[Array, list[Fit]]) -> Array:
        if keep_scores:
            tested.extend(scores[scorer.test_rows(fold)] for fold, scores in enumerate(batch[0], len(fits)))
        fits.extend(batch[1])
        return batch[0]

    skill, probability = scorer.skill(map(scores_of, engines.fit(problem)), log_odds=problem.model.ordinal)
    result = {"features": features} | _described(study, problem, fits, skill) | forecasts.worst(study, probability)
    return skill, result, forecasts.TestScores(features, problem.model.name, tested, skill.calibrations)


def _best_on_test_parts(engines: Engines, problem: Problem, scorer: Scorer) -> Problem:
    """The papers' choice: the one penalty with the best mean peak TSS. It has seen the test parts."""
    candidates = [dataclasses.replace(problem, penalties=(penalty,), validate=False) for penalty in problem.penalties]
    skills = scorer.mean_peak_tss(len(candidates), engines.test_scores(candidates))
    return dataclasses.replace(candidates[int(np.argmax(np.nan_to_num(skills, nan=-1)))], validate=True)


def _described(study: Study, problem: Problem, fits: Sequence[Fit], skill: Skill) -> dict[str, Any]:
    names, model, notes = np.array(study.dataset.names)[problem.columns], problem.model, []
    if model.most_rows and ((study.folds.roles >= 0) @ np.bincount(study.folds.unit)).max() > model.most_rows:
        notes.append(f"trained on a sample of {model.most_rows:,} rows a fold, drawn by class (see --max-rows)")
    curves = plain([RECALLS, *skill.curves])
    described = {
        "model": model.name,
        "columns": len(names),
        "constant_columns": max(fit.constant for fit in fits),
        "metrics": skill.summary(),
        "penalties": dict(Counter(f"{fit.penalty:g}" for fit in fits if not math.isnan(fit.penalty)).most_common()),
        "thresholds": plain(skill.thresholds),
        "curves": dict(zip(("recall", "false_alarm_rate", "precision"), curves, strict=True)),
        "notes": notes,
    }
    if model.description:
        described["description"] = model.description
    fitted = [fit.coefficients for fit in fits if fit.coefficients is not None]
    paths = [fit.path for fit in fits if fit.path is not None]
    if fitted:
        mean, spread = np.mean(fitted, axis=0), np.std(fitted, axis=0)
        largest = np.argsort(-np.abs(mean), kind="stable")[:LISTED_COLUMNS]
        described["coefficients"] = {
            str(names[at]): {"mean": float(mean[at]), "sd": float(spread[at])} for at in largest
        }
        if paths:
            weights = dict(zip(names[largest].tolist(), np.mean(paths, axis=0).T[largest].tolist(), strict=True))
            described["path"] = {"penalties": list(problem.penalties), "coefficients": weights}
    return described
