"""The papers' figures, and the stored results that answer to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flareless.reporting import findings

JONAS, BOBRA = "Jonas et al. (2018)", "Bobra and Couvidat (2015)"
DATA = {
    JONAS: "1,256,700 records of 2182 HARPs from May 2010 to May 2014, with HARPs that have no NOAA number, 25 "
    "parameters and images; 1 positive to 53 negatives at 24 h. Its figures are its best over feature sets.",
    BOBRA: "303 positives and 5000 negatives from May 2010 to May 2014, with 25 parameters, a tuned SVM, and "
    "random 70/30 splits by row, which put one region on both sides.",
}


@dataclass(frozen=True)
class _Figure:
    paper: str
    horizon: float
    catalogue: str | None
    metric: str
    value: float


_FIGURES = (
    *(_Figure(JONAS, 24, None, "peak_tss", 0.81), _Figure(JONAS, 24, None, "pr_auc", 0.43)),
    *(_Figure(JONAS, 2, None, "peak_tss", 0.84), _Figure(JONAS, 2, None, "pr_auc", 0.13)),
    *(_Figure(BOBRA, 24, "operational", "peak_tss", 0.76), _Figure(BOBRA, 24, "segmented", "peak_tss", 0.82)),
)


def comparison(evaluations: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """For each published figure, our best result on the same task under each protocol and split."""
    rows: list[dict[str, Any]] = []
    for figure in _FIGURES:
        best: dict[str, dict[str, Any]] = {}
        for evaluation in evaluations:
            settings = evaluation["settings"]
            task = (
                settings["horizon"],
                settings["catalogue"],
                settings["goes_class"].removesuffix(".0").removesuffix("1"),
            )
            if task != (figure.horizon, figure.catalogue, "M") or evaluation["simulated"]:
                continue
            name = figure.catalogue or f"{figure.horizon:g} h"
            way = f"{name}, {settings['protocol']} protocol, {findings.split_name(evaluation)}"
            tested = findings.tested(evaluation) or {"rows": None, "positives": None}
            for result in evaluation["results"]:
                ours = result["metrics"][figure.metric]
                if ours["mean"] is not None and (way not in best or ours["mean"] > best[way]["ours"]["mean"]):
                    best[way] = {
                        "paper": figure.paper,
                        "experiment": f"{way}: {result['features']} {result['model']}",
                        "metric": figure.metric,
                        "ours": {key: value for key, value in ours.items() if key != "folds"},
                        "published": f"{figure.value:.2f}",
                        "rows": tested["rows"],
                        "positives": tested["positives"],
                    }
        rows += best.values()
    return rows
