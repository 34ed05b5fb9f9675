"""The scores of one method's forecasts of one task."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from flareless.learn.skill import intervals, metrics
from flareless.store.columns import Array

_TENTHS = np.linspace(0, 1, 11)[1:-1].round(1)


@dataclass(frozen=True)
class Scored:
    """`blocks` numbers the rows that rise and fall together. A probability of `threshold` or more is a yes."""

    probability: Array
    label: Array
    blocks: Array
    threshold: float

    def __getitem__(self, rows: Array) -> Scored:
        return Scored(self.probability[rows], self.label[rows], self.blocks[rows], self.threshold)

    @functools.cached_property
    def estimate(self) -> Any:
        return intervals.of_forecasts(self.probability, self.label, self.blocks, self.threshold)

    def less(self, other: Scored) -> dict[str, Any]:
        """The paired difference in each score."""
        return dict(self.estimate.less(other.estimate).summary())

    def summary(self) -> dict[str, Any]:
        yes = self.probability >= self.threshold
        cells = {"hits": yes & self.label, "misses": ~yes & self.label}
        cells |= {"false_alarms": yes & ~self.label, "correct_nulls": ~yes & ~self.label}
        return {
            "rows": len(self.label),
            "positives": int(self.label.sum()),
            "expected": float(self.probability.sum()),
            "threshold": self.threshold,
            "contingency": {name: int(rows.sum()) for name, rows in cells.items()},
            "metrics": self.estimate.summary(),
        }

    def curves(self) -> dict[str, Any]:
        """Reliability in tenths of probability, and the ROC curve."""
        tenth, reliability = _TENTHS.searchsorted(self.probability, "right"), []
        for index in np.unique(tenth).tolist():
            own = self[tenth == index]
            rate = intervals.of_rate(own.label, own.blocks)
            reliability.append(
                {"from": index / 10, "forecast": float(own.probability.mean()), "rows": len(own.label)}
                | {"observed": rate["mean"], "low": rate["low"], "high": rate["high"]}
            )
        ranking = metrics.Ranking.of(self.probability, self.label)
        roc: list[list[float]] = [[], []]
        if ranking.defined:
            roc = intervals.plain([metrics.RECALLS, ranking.curves(metrics.RECALLS)[0]])
        return {"reliability": reliability, "roc": {"recall": roc[0], "false_alarm_rate": roc[1]}}
