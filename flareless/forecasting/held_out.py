"""Score the forecast that would be issued, on rows that no part of its fitting has seen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from flareless.forecasting import prediction
from flareless.forecasting.fitting import Lesson, Outcomes, Trainer, fit_one
from flareless.forecasting.model import CLASSES, Window
from flareless.learn import threads
from flareless.learn.folds import deal
from flareless.learn.models.ordinal import probability
from flareless.learn.skill import intervals
from flareless.store.columns import Array

_PARTS = 3
_SCOPES = {"harps": "regions", "regions": "NOAA regions", "disk": "full disk"}


def scores(trainer: Trainer, lesson: Lesson) -> Iterator[dict[str, Any]]:
    """The disk's blocks of time are dealt into parts, and each group of regions goes with its first block.

    For each part the whole forecaster is fitted again, without that part's times and without its groups.
    """
    now = trainer.now
    of_time = deal(lesson.disk.group, lesson.disk.labels[:, 1] == 1, _PARTS)
    issues = {"harps": now.harps.issue, "regions": now.regions.issue, "disk": np.arange(len(now.issued))}
    groups = np.r_[lesson.harps.group, lesson.regions.group]
    distinct, group = np.unique(groups, return_inverse=True)
    first = np.full(len(distinct), len(now.issued))
    np.minimum.at(first, group, np.r_[issues["harps"], issues["regions"]])
    parts = dict(zip(("harps", "regions"), np.split(of_time[first[group]], [len(now.harps)]), strict=True))
    parts["disk"] = of_time

    def without(part: int) -> list[tuple[str, str, Array]]:
        rest = {
            name: getattr(lesson, name).only((parts[name] != part) & (of_time[issue] != part))
            for name, issue in issues.items()
        }
        window = trainer.window(Lesson(lesson.hours, lesson.lead_h, **rest))
        return list(_forecasts(trainer, window, rest["harps"])) if window else []

    found: dict[str, dict[str, Array]] = defaultdict(dict)
    for part, forecasts in enumerate(threads.each(without, range(_PARTS))):
        for name, method, chance in forecasts:
            earlier = found[name].get(method, np.nan)
            found[name][method] = np.where(parts[name][:, None] == part, chance, earlier)
    shown = {"harps": now.harps.shown, "regions": now.regions.shown, "disk": np.ones(len(now.issued), bool)}
    for name, methods in found.items():
        for entry in _scored(methods, getattr(lesson, name).only(shown[name])):
            yield {"scope": _SCOPES[name], "horizon_h": lesson.hours} | entry


def _forecasts(trainer: Trainer, window: Window, harps: Outcomes) -> Iterator[tuple[str, str, Array]]:
    """The forecaster's probabilities, and those of the baselines."""
    issued = trainer.now.without("noaa")
    history = issued.without("sunspots", *issued.magnetograms)
    for method, now in (("", issued), ("climatology", history.without("history", "unplaced")), ("history", history)):
        estimates = prediction.predict(window, now, trainer.numbered_only)
        for name in _SCOPES:
            chance = probability(getattr(estimates, name).log_odds)
            if (name, method) == ("disk", "climatology"):  # Which regions are in play would tell more than that.
                chance = probability(window.disk[-1].log_odds(np.zeros((len(chance), 0))))
            yield name, method, chance
    if trainer.helicity is not None:
        fit = fit_one(trainer.model, ["totusjh"], trainer.helicity, harps)
        if fit:
            yield "harps", "totusjh", probability(fit.log_odds(trainer.helicity))


def _scored(methods: dict[str, Array], outcomes: Outcomes) -> Iterator[dict[str, Any]]:
    """With the event rate as the threshold."""
    predicted = ~np.isnan(sum(methods.values())).any(axis=1)  # type: ignore[union-attr]
    for k, goes_class in enumerate(CLASSES):
        rows = predicted & ~np.isnan(outcomes.labels[:, k])
        if not rows.any():
            continue
        label, blocks = outcomes.labels[rows, k] == 1, outcomes.group[rows]
        threshold = float(label.mean())
        skill = {name: intervals.of_forecasts(p[rows, k], label, blocks, threshold) for name, p in methods.items()}
        ours = skill.pop("")
        yield {
            "goes_class": goes_class,
            "rows": len(label),
            "positives": int(label.sum()),
            "threshold": threshold,
            "metrics": ours.summary(),
            "baselines": {
                name: {"bss": one.summary()["bss"], "gain": ours.less(one).summary()["bss"]}
                for name, one in skill.items()
            },
        }
