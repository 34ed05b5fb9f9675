"""`reproduce`: the experiments of Jonas et al. and of Bobra and Couvidat, on the user's own store."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from flareless import progress, rendering
from flareless.arguments import checked_choice, typed, words
from flareless.errors import UsageError
from flareless.featurizing.families import registry
from flareless.jobs import image_study
from flareless.learn.data.dataset import kept_records
from flareless.learn.data.families import Shelf
from flareless.learn.evaluate import Evaluation, evaluate
from flareless.reporting import page, published
from flareless.store import schemas
from flareless.store.store import Location, Store
from flareless.sun import times

Experiment = dict[str, Any]

_KEYWORD_SETS = ["physical+history", "physical", "history"]
_FISHER_TOP = 13


@dataclass(frozen=True)
class Reproduced(rendering.Tabular):
    """`comparison` sets our scores beside the published ones. The fields after `simulated` are for `images`.

    `volume` is what was to be fetched, `finding` says whether images add anything, and `gain` has each score's paired
    difference. `remaining` counts the days and files that the services failed to give, and `problems` says how.
    """

    comparison: list[dict[str, Any]]
    report: str | None
    simulated: bool
    volume: image_study.Volume | None = None
    finding: str | None = None
    gain: dict[str, dict[str, Any]] = field(default_factory=dict)
    remaining: int = 0
    problems: list[str] = field(default_factory=list)

    def table_rows(self) -> list[dict[str, Any]]:
        if self.gain:
            return [{"gain from images": metric, **difference} for metric, difference in self.gain.items()]
        return [
            {"experiment": row["experiment"], "metric": row["metric"], **row["ours"], "published": row["published"]}
            for row in self.comparison
        ]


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
    images: bool = False,
    aia: bool = False,
    every: times.Duration = "1d",
    dry_run: bool = False,
) -> Reproduced:
    """Run `jonas` or `bobra` under the paper's protocol and under the strict one, and write the report.

    With `images`, fetch one record of each HARP in each step of `every`, and measure whether its magnetograms (and with
    `aia`, its AIA cutouts) add to keywords and history. `dry_run` only says how large that sample is.
    """
    papers = {"jonas": _jonas, "bobra": _bobra}
    paper = checked_choice("the paper", paper, papers)
    if images and paper != "jonas":
        raise UsageError("Bobra and Couvidat used no images; --images goes with jonas")
    if not images and (aia or dry_run or every != "1d"):
        raise UsageError("--aia, --every and --dry-run go with --images")
    pages = page.Destination.of(out or f"{paper}.html", figures, "pdf")
    if images:
        sample = image_study.Sample(Store.locate(store), start or image_study.FIRST_DAY, end, every, aia)
        return _with_images(sample, folds, pages, dry_run)
    opened = Store.open(store)
    experiments, evaluations = list(papers[paper](opened, times.period(start, end))), []
    shared: Experiment = {"folds": folds, "start": start, "end": end}
    for number, experiment in enumerate(experiments, 1):
        named = "; ".join(f"{name} {' '.join(words(value))}" for name, value in experiment.items() if value)
        progress.log.info("Experiment %d of %d: %s", number, len(experiments), named)
        evaluations.append(evaluate(store=opened.root, **shared | experiment))
    return _reported(opened, pages, evaluations)


def _with_images(sample: image_study.Sample, folds: int, pages: page.Destination, dry_run: bool) -> Reproduced:
    volume = image_study.volume(sample)
    if dry_run:
        return Reproduced([], None, False, volume)
    progress.log.info("%s", volume)
    evaluation, fetched = image_study.run(sample, folds)
    return dataclasses.replace(
        _reported(Store.open(sample.store), pages, [evaluation]),
        volume=volume,
        finding=image_study.finding(evaluation),
        gain=image_study.gain(evaluation),
        remaining=fetched.remaining,
        problems=fetched.problems,
    )


def _reported(store: Store, pages: page.Destination, evaluations: Sequence[Evaluation]) -> Reproduced:
    results = [dataclasses.asdict(evaluation) | {"current": True} for evaluation in evaluations]
    written = page.write_page(store, pages, None, results)
    return Reproduced(published.comparison(results), written.path, store.simulated)


def _jonas(store: Store, period: tuple[int, int]) -> Iterator[Experiment]:
    available = Shelf(store, kept_records(store, period, schemas.PARAMETERS)[0]).available()
    images = [kind for kind in available if registry.is_bank(kind)]
    combined = [*images, *(f"{kind}+history" for kind in images[:1]), "+".join(["physical", "history", *images])]
    for horizon in (24, 2):
        yield {"horizon": horizon, "features": _KEYWORD_SETS, "model": ["ridge", "lasso"]}
        yield {"horizon": horizon, "features": _KEYWORD_SETS, "protocol": "paper"}
        # A HARP's records within an hour are nearly alike, so the two side experiments take one of them.
        yield {"horizon": horizon, "features": "physical", "model": ["ridge", "rff"], "every": "1h"}
        yield {"horizon": horizon, "features": page.DECAY_SETS, "model": "lasso", "every": "1h"}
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
