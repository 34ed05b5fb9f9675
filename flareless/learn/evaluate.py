"""`evaluate`: cross-validated skill of feature sets and models, on shared rows and folds."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.metadata
import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flareless import progress
from flareless.archive import times
from flareless.errors import FlarelessError, UsageError
from flareless.fanout.session import Session
from flareless.learn import models, scoring
from flareless.learn.by_rows import ByRows, fisher_scores
from flareless.learn.catalogues import CATALOGUES, READY_MADE
from flareless.learn.dataset import Dataset, Target, assemble, labelled
from flareless.learn.distributed import Distributed
from flareless.learn.folds import SPLITS, Folds, make_folds
from flareless.learn.in_memory import InMemory
from flareless.learn.linear import Fit, Problem
from flareless.learn.models import MODELS
from flareless.learn.scoring import Scorer, Skill, plain
from flareless.store import results
from flareless.store.columns import Array
from flareless.store.store import Location, Store

PROTOCOLS = ("strict", "paper")
MAX_FOLDS = 1000

_DRIVER_BYTES = 2 << 30
_ROW_MODEL_BYTES = 4 << 30
_LISTED_COLUMNS = 100
_LIBRARIES = ("flareless", "numpy", "scipy", "scikit-learn", "numba", "pyarrow", "lithops")


@dataclass(frozen=True)
class Settings:
    features: tuple[str, ...]
    models: tuple[str, ...]
    horizon: float
    goes_class: str
    folds: int
    split: str
    test_share: float
    protocol: str
    catalogue: str | None
    penalties: tuple[float, ...]
    top: int | None
    seed: int
    start: str | None
    end: str | None
    scale: str | None
    recipe: str | None

    def __post_init__(self) -> None:
        choices: list[tuple[str, Any, Any]] = [("split", self.split, SPLITS), ("protocol", self.protocol, PROTOCOLS)]
        choices += [("model", model, MODELS) for model in self.models or [""]]
        choices += [("catalogue", self.catalogue, CATALOGUES)] * (self.catalogue is not None)
        for option, value, allowed in choices:
            if value not in allowed:
                raise UsageError(f"--{option} is {value!r}; give one of {', '.join(allowed)}")
        for option, sound, rule in (
            ("features", bool(self.features), "at least one set"),
            ("folds", 1 <= self.folds <= MAX_FOLDS, f"from 1 to {MAX_FOLDS}"),
            ("test-share", 0 < self.test_share < 1, "between 0 and 1"),
            ("penalty", all(0 < penalty < math.inf for penalty in self.penalties), "above 0"),
            ("top", self.top is None or self.top > 0, "1 or more"),
            ("seed", 0 <= self.seed < 2**32, "from 0 to 2³² − 1"),
        ):
            if not sound:
                raise UsageError(f"--{option} must be {rule}")


@dataclass(frozen=True)
class Evaluation:
    """`results` has one entry per feature set and model, and `metrics` repeats the first one's.

    Each metric has `mean` and `sd` over folds, a 95% interval `low` to `high` from resampled groups, and
    the count of `undefined` folds. `differences` has the same for each pair of results, later less earlier.
    """

    rows: int
    positives: int
    groups: int
    metrics: dict[str, dict[str, Any]]
    results: list[dict[str, Any]]
    differences: list[dict[str, Any]]
    counts: dict[str, Any]
    fisher: dict[str, float]
    settings: dict[str, Any]
    versions: dict[str, str]
    simulated: bool
    cost_usd: float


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
    recipe: str | None = None,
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
    settings = Settings(
        features=tuple(dict.fromkeys([features] if isinstance(features, str) else features)),
        models=tuple(
            dict.fromkeys(re.findall(r"[^,+\s]+", (model if isinstance(model, str) else ",".join(model)).lower()))
        ),
        horizon=float(horizon),
        goes_class=goes_class.upper(),
        folds=(5 if split == "time" else 100) if folds is None else folds,
        split=split,
        test_share=test_share,
        protocol=protocol,
        catalogue=catalogue,
        penalties=tuple(np.unique(np.array([] if penalty is None else penalty, float))[::-1].tolist()),
        top=top,
        seed=seed,
        start=None if start is None else times.spell(period[0]),
        end=None if end is None else times.spell(period[1]),
        scale=scale,
        recipe=recipe,
    )
    opened = Store.open(store)
    with session.open(opened, ["evaluate", dataclasses.asdict(settings)]):
        data = results.data_version(opened)
        dataset = assemble(opened, settings.features, period, scale, recipe, ready_made=catalogue == READY_MADE)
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
        engines = _Engines(dataset, folds, settings, session, distributed, stack)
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


@dataclass
class _Engines:
    """Picks the cheapest way to fit each problem. Problems that take the same way share its work."""

    dataset: Dataset
    folds: Folds
    settings: Settings
    session: Session
    force_distributed: bool
    stack: contextlib.ExitStack

    def problem(self, features: str, model: str) -> Problem:
        columns = self.dataset.columns_of(features)
        usual = models.WIDE_PENALTIES.get(model) if len(columns) > models.WIDE else None
        problem = Problem(
            model, columns, self.settings.penalties or usual or MODELS[model].penalties, top=self.settings.top
        )
        if self._needs_rows(problem) and self._matrix_bytes > _ROW_MODEL_BYTES:
            raise FlarelessError(
                f"{model}{' with --top' * bool(problem.top)} needs the {self._matrix_bytes / 2**30:.0f} GB matrix in "
                f"memory, and the limit is {_ROW_MODEL_BYTES >> 30} GB; use ridge or lasso, or a shorter period"
            )
        return problem

    @property
    def _matrix_bytes(self) -> int:
        return 8 * len(self.dataset) * len(self.dataset.names)

    @staticmethod
    def _needs_rows(problem: Problem) -> bool:
        return problem.model not in models.FROM_MOMENTS or problem.top is not None

    def for_problem(self, problem: Problem) -> InMemory | ByRows | Distributed:
        rows, width = len(self.dataset), len(self.dataset.names)
        if self._needs_rows(problem):
            return self._by_rows
        if self.force_distributed or self._matrix_bytes > _DRIVER_BYTES:
            return self._distributed
        if 8 * len(self.folds) * self.folds.parts * width**2 <= _DRIVER_BYTES // 2:
            return self._in_memory
        # With few rows, going through them for each fold is less work than any table of moments.
        return self._by_rows if rows < 2 * width or len(problem.columns) < _LISTED_COLUMNS else self._distributed

    @functools.cached_property
    def _values(self) -> Array:
        return self.dataset.matrix()

    @functools.cached_property
    def _in_memory(self) -> InMemory:
        return InMemory(self._values, self.dataset.column("label"), self.folds)

    @functools.cached_property
    def _by_rows(self) -> ByRows:
        return ByRows(self._values, self.dataset.column("label"), self.folds, self.settings.seed)

    @functools.cached_property
    def _distributed(self) -> Distributed:
        scratch = self.session.scratch(self.dataset.store, results.data_version(self.dataset.store))
        return Distributed(self.dataset, self.folds, self.session, self.stack.enter_context(scratch))

    def fisher(self) -> dict[str, float]:
        """A description on all rows, for results that rank features. `top` ranks each training part anew."""
        if len(self.dataset.names) > _LISTED_COLUMNS or not (
            self.settings.catalogue or "lasso" in self.settings.models
        ):
            return {}
        known = ~np.isnan(self._values).all(axis=0)
        values = self._values[:, known]
        scores = fisher_scores(
            np.where(np.isnan(values), np.nanmedian(values, axis=0), values), self.dataset.column("label")
        )
        return dict(
            sorted(
                zip(np.array(self.dataset.names)[known].tolist(), scores.tolist(), strict=True),
                key=lambda item: -item[1],
            )
        )


def _best_on_test_parts(engine: InMemory | ByRows | Distributed, problem: Problem, scorer: Scorer) -> Problem:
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
        largest = np.argsort(-np.abs(mean), kind="stable")[:_LISTED_COLUMNS]
        described["coefficients"] = {
            str(names[at]): {"mean": float(mean[at]), "sd": float(spread[at])} for at in largest
        }
        if paths := [fit.path for fit in fits if fit.path is not None]:
            weights = dict(zip(names[largest].tolist(), np.mean(paths, axis=0).T[largest].tolist(), strict=True))
            described["path"] = {"penalties": list(problem.penalties), "coefficients": weights}
    return described
