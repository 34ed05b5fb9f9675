"""`reproduce`: the experiments of Jonas et al. and of Bobra and Couvidat, on the user's own store."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from flareless import progress
from flareless.arguments import checked_choice, typed, words
from flareless.learn.data.dataset import kept_records
from flareless.learn.data.families import Shelf
from flareless.learn.evaluate import evaluate
from flareless.reporting import page, published
from flareless.store import schemas
from flareless.store.store import Location, Store
from flareless.sun import times

Experiment = dict[str, Any]

_KEYWORD_SETS = ["physical+history", "physical", "history"]
_FISHER_TOP = 13


@dataclass(frozen=True)
class Reproduced:
    comparison: list[dict[str, Any]]
    report: str
    simulated: bool


@typed
def reproduce(
    paper: str,
    *,
    store: Location = None,
    out: str | os.PathLike[str] | None = None,
    folds: int = 100,
    start: times.When = None,
    end: times.When = "2014-06-01",
    figures: str | os.PathLike[str] | None = None,
) -> Reproduced:
    """Run `jonas` or `bobra` under the paper's protocol and under the strict one, and write the report."""
    papers = {"jonas": _jonas, "bobra": _bobra}
    paper = checked_choice("the paper", paper, papers)
    pages, opened = page.Destination.of(out or f"{paper}.html", figures, "pdf"), Store.open(store)
    experiments, evaluations = list(papers[paper](opened, times.period(start, end))), []
    for number, experiment in enumerate(experiments, 1):
        named = "; ".join(f"{name} {' '.join(words(value))}" for name, value in experiment.items() if value)
        progress.log.info("Experiment %d of %d: %s", number, len(experiments), named)
        shared: Experiment = {"folds": folds, "start": start, "end": end}
        evaluation = evaluate(store=opened.root, **shared | experiment)
        evaluations.append(dataclasses.asdict(evaluation) | {"current": True})
    written = page.write_page(opened, pages, None, evaluations)
    return Reproduced(published.comparison(evaluations), written.path, opened.simulated)


def _jonas(store: Store, period: tuple[int, int]) -> Iterator[Experiment]:
    available = Shelf(store, kept_records(store, period, schemas.PARAMETERS)[0]).available()
    images = [kind for kind in available if re.fullmatch(r"hmi|aia\d+", kind)]
    combined = [*images, *(f"{kind}+history" for kind in images[:1]), "+".join(["physical", "history", *images])]
    for horizon in (24, 2):
        yield {"horizon": horizon, "features": _KEYWORD_SETS, "model": ["ridge", "lasso"]}
        yield {"horizon": horizon, "features": _KEYWORD_SETS, "protocol": "paper"}
        yield {"horizon": horizon, "features": "physical", "model": ["ridge", "lasso", "rff"]}
        yield {"horizon": horizon, "features": page.DECAY_SETS, "model": "lasso"}
        if images:
            yield {"horizon": horizon, "features": ["physical+history", *combined], "protocol": "paper"}


def _bobra(store: Store, _period: tuple[int, int]) -> Iterator[Experiment]:
    svm = {"features": "physical", "model": "svm", "top": _FISHER_TOP, "test_share": 0.3}
    catalogues: list[Experiment] = [{"catalogue": "operational"}, {"catalogue": "segmented"}]
    if store.has(schemas.CATALOGUE):
        catalogues.append({"catalogue": "ready-made", "start": None, "end": None})
    for catalogue in catalogues:
        yield svm | catalogue
        yield svm | catalogue | {"split": "row", "protocol": "paper", "penalty": [4, 1, 0.25]}
