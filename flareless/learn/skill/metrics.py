"""Skill scores from counts. Leading axes are carried along, and an undefined score is NaN."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from flareless.store.columns import Array

METRICS = ("tss", "peak_tss", "hss", "precision", "recall", "pr_auc", "roc_auc", "bss")
RANGES = dict.fromkeys((*METRICS, "brier", "rate"), (0.0, 1.0)) | {
    "tss": (-1.0, 1.0),
    "hss": (-1.0, 1.0),
    "bss": (-np.inf, 1.0),
}

RECALLS = np.linspace(0.02, 1, 50)


def ratio(top: Any, bottom: Any) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(bottom > 0, top / bottom, np.nan)


def at_threshold(hits: Any, false_alarms: Any, positives: Any, negatives: Any) -> dict[str, Array]:
    misses, quiet = positives - hits, negatives - false_alarms
    chance = positives * (misses + quiet) + (hits + false_alarms) * negatives
    return {
        "tss": ratio(hits, positives) - ratio(false_alarms, negatives),
        "hss": ratio(2 * (hits * quiet - misses * false_alarms), chance),
        "precision": ratio(hits, hits + false_alarms),
        "recall": ratio(hits, positives),
    }


def over_thresholds(positives: Array, negatives: Array) -> dict[str, Array]:
    """From each class's counts in bins of falling score; rows within a bin are tied. `pr_auc` is average precision."""
    hits, alarms = np.cumsum(positives, axis=-1), np.cumsum(negatives, axis=-1)
    flares, quiet = hits[..., -1], alarms[..., -1]
    pairs = flares * quiet
    return {
        "peak_tss": ratio((hits * quiet[..., None] - alarms * flares[..., None]).max(axis=-1), pairs),
        "pr_auc": ratio((positives * hits / np.maximum(hits + alarms, 1e-9)).sum(axis=-1), flares),
        "roc_auc": ratio((negatives * (hits - positives / 2)).sum(axis=-1), pairs),
    }


def brier(squared_error: Any, positives: Any, negatives: Any) -> dict[str, Array]:
    """The Brier score, and its skill 1 − Brier / (p(1 − p)), with p the event rate of the scored rows."""
    rows = positives + negatives
    return {"brier": ratio(squared_error, rows), "bss": 1 - ratio(squared_error * rows, positives * negatives)}


@dataclass(frozen=True)
class Ranking:
    """Each class's scores, sorted once for every metric."""

    positive: Array
    negative: Array

    @classmethod
    def of(cls, score: Array, label: Array) -> Ranking:
        """NaN scores are left out."""
        return cls.of_classes(score[label], score[~label])

    @classmethod
    def of_classes(cls, positive: Array, negative: Array) -> Ranking:
        """Both are sorted in place."""
        positive.sort()
        negative.sort()
        return cls(*(scores[: scores.searchsorted(scores.dtype.type(np.nan))] for scores in (positive, negative)))

    @property
    def defined(self) -> bool:
        return bool(len(self.positive) and len(self.negative))

    def above(self, threshold: Any) -> tuple[Array, Array]:
        """Hits and false alarms when scores of `threshold` or more are forecast to flare."""
        hits, alarms = (len(scores) - scores.searchsorted(threshold) for scores in (self.positive, self.negative))
        return hits.astype(float), alarms.astype(float)

    @functools.cached_property
    def _corners(self) -> tuple[Array, Array]:
        """Hits and false alarms at each corner of the ROC curve: just above, and at, each positive's score."""
        levels = np.unique(self.positive)[::-1]
        return self.above(np.r_[np.column_stack([np.nextafter(levels, np.inf), levels]).ravel(), np.float32(-np.inf)])

    def metrics(self) -> dict[str, Array]:
        return over_thresholds(*(np.diff(counts, prepend=0) for counts in self._corners))

    def curves(self, recalls: Array) -> Array:
        """The false-alarm rate and the precision at each recall. Ties are crossed in a straight line."""
        hits = recalls * len(self.positive) * (1 - 1e-12)
        alarms = np.interp(hits, *self._corners)
        return np.array([alarms / len(self.negative), hits / (hits + alarms)])

    def best_threshold(self) -> Any:
        """The threshold of peak TSS, halfway to the next lower negative."""
        hits, alarms = self.above(self.positive)
        level = self.positive[np.argmax(hits / len(self.positive) - alarms / len(self.negative))]
        below = self.negative.searchsorted(level) - 1
        return (
            level if below < 0 else max((level + self.negative[below]) / 2, np.nextafter(self.negative[below], level))
        )

    def quantiles(self, count: int) -> Array:
        """Rising scores that split the positives into at most `count` equal shares."""
        return np.unique(self.positive[np.arange(count if len(self.positive) else 0) * len(self.positive) // count])
