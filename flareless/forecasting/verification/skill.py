"""Scores of probability forecasts, with intervals from resampled blocks of rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from flareless.learn.data.labels import DISK, Events
from flareless.learn.skill import metrics
from flareless.learn.skill.metrics import Ranking
from flareless.learn.skill.scoring import FEWEST_FLARING, RECALLS, plain
from flareless.store.columns import Array
from flareless.store.schemas import DAY

ROTATION = 27 * DAY
_RESAMPLES = 1000
_RELIABILITY_EDGES = np.linspace(0, 1, 11)[1:-1]


def blocks_of(events: Events, harps: Array, time: Array) -> Array:
    """Rows that rise and fall together: a group of regions, or for the full disk one solar rotation."""
    return np.where(harps == DISK, time // ROTATION, events.groups(harps))


def _interval(values: Array, possible: tuple[float, float] = (-np.inf, np.inf)) -> dict[str, Any]:
    drawn = values[1:][~np.isnan(values[1:])]
    low, high = values[0] + np.percentile(drawn - drawn.mean(), [2.5, 97.5]) if len(drawn) else (np.nan, np.nan)
    low, high = np.clip([low, high], *possible)
    return {"mean": plain(values[0]), "low": plain(low), "high": plain(high)}


def score(p: Array, label: Array, blocks: Array, baselines: Mapping[str, Array], threshold: float) -> dict[str, Any]:
    """A forecast beside its baselines on the same rows. `gain` is the forecast's score less the baseline's, paired."""
    distinct, block = np.unique(blocks, return_inverse=True)
    resamples = _RESAMPLES * (len(np.unique(block[label])) >= FEWEST_FLARING)
    drawn = np.random.RandomState(0).multinomial(len(distinct), np.full(len(distinct), 1 / len(distinct)), resamples)
    draws = np.vstack([np.ones(len(distinct)), drawn])
    ranking, compared = Ranking.of(p, label), {}
    ours = metrics.resampled(ranking, p, label, block, draws, threshold, p)
    for name, baseline in baselines.items():
        theirs = metrics.resampled(Ranking.of(baseline, label), baseline, label, block, draws, threshold, baseline)
        compared[name] = {
            "metrics": {metric: _interval(values, metrics.RANGES[metric]) for metric, values in theirs.items()},
            "gain": {metric: _interval(ours[metric] - theirs[metric]) for metric in ("bss", "peak_tss", "pr_auc")},
        }
    bins = _RELIABILITY_EDGES.searchsorted(p, "right")
    roc = plain([RECALLS, ranking.curves(RECALLS)[0]]) if ranking.defined else [[], []]
    return {
        "rows": len(p),
        "positives": int(label.sum()),
        "threshold": threshold,
        "metrics": {metric: _interval(values, metrics.RANGES[metric]) for metric, values in ours.items()},
        "baselines": compared,
        "reliability": [
            {"forecast": float(p[rows].mean()), "observed": float(label[rows].mean()), "rows": int(rows.sum())}
            for rows in (bins == index for index in np.unique(bins))
        ],
        "roc": dict(zip(("recall", "false_alarm_rate"), roc, strict=True)),
    }
