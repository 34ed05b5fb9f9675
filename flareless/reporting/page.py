"""`report`: one self-contained page of a store's results."""

from __future__ import annotations

import base64
import dataclasses
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import pyarrow as pa

import flareless
from flareless import progress, rendering
from flareless.arguments import checked_choice, typed
from flareless.errors import FlarelessError
from flareless.features.history import DECAY_HOURS
from flareless.learn.evaluate import evaluate
from flareless.reporting import figures as drawing
from flareless.reporting import gallery, published
from flareless.reporting.gallery import Picture
from flareless.reporting.status import status
from flareless.store import outputs, schemas
from flareless.store.contents import results
from flareless.store.store import Location, Store

DECAY_SETS = tuple(f"history:*_{hours}h" for hours in DECAY_HOURS)
MOST_EVALUATIONS = 30
PAGE_SUFFIXES = (".html", ".htm")

_SCORES = "scores.csv"

Evaluation = Mapping[str, Any]
_SHARED_SETTINGS = ("horizon", "goes_class", "folds", "split", "seed", "start", "end", "scale")


@dataclass(frozen=True)
class Report:
    path: str
    finding: str
    files: list[str]
    simulated: bool


@dataclass(frozen=True)
class Destination:
    """Where the page goes, and the folder for its figures if they are wanted."""

    page: Path
    figures: Path | None
    figure_format: str

    @classmethod
    def of(cls, out: str | os.PathLike[str], figures: str | os.PathLike[str] | None, figure_format: str) -> Destination:
        folder = outputs.output_path(os.path.join(figures, _SCORES)).parent if figures else None
        chosen = checked_choice("--figure-format", figure_format, ("pdf", "svg"))
        return cls(outputs.output_path(out, *PAGE_SUFFIXES), folder, chosen)


@typed
def report(
    out: str | os.PathLike[str] = "report.html",
    *,
    store: Location = None,
    figures: str | os.PathLike[str] | None = None,
    figure_format: str = "pdf",
    harp: int | None = None,
) -> Report:
    """Draw the stored results, after computing the cheap ones that are missing.

    With `figures`, each figure and scores.csv are also saved in that folder.
    """
    destination, opened = Destination.of(out, figures, figure_format), Store.open(store)
    return write_page(opened, destination, harp, _with_cheap_results(opened))


def write_page(store: Store, to: Destination, harp: int | None, evaluations: Sequence[Evaluation]) -> Report:
    ordered = sorted(evaluations, key=_prominence)
    verifications = results.verifications(store)[-MOST_EVALUATIONS:]
    finding, files = _finding(ordered) or _verified_finding(verifications), list[str]()

    def shown(pictures: Iterator[Picture], prefix: str) -> list[dict[str, str]]:
        drawn = []
        for picture in pictures:
            if store.simulated:  # The mark travels with a figure that is saved on its own.
                picture.figure.suptitle("simulated data", x=0.99, ha="right", fontsize=7, color=drawing.COLOURS[1])
            picture.figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
            drawn.append({"caption": picture.caption, "svg": base64.b64encode(content.getvalue()).decode()})
            if to.figures:
                files.append(str(target := to.figures / f"{prefix}{picture.name}.{to.figure_format}"))
                with outputs.whole_file(target) as draft:
                    picture.figure.savefig(draft, format=to.figure_format)
        return drawn

    with matplotlib.rc_context(drawing.STYLE):
        pictures = shown(gallery.of_store(store, harp), "")
        sections = [
            {
                "title": _title(evaluation),
                "pictures": shown(gallery.of_evaluation(evaluation), f"{number}-"),
                **evaluation,
            }
            for number, evaluation in enumerate(ordered, 1)
        ]
        verified = [
            {"pictures": shown(gallery.of_verification(one), f"verified-{number}-"), **one}
            for number, one in enumerate(verifications, 1)
        ]
    if to.figures and ordered:
        outputs.write_table(scores := to.figures / _SCORES, [_scores(ordered)])
        files.append(str(scores))
    filters = {"count": "{:,}".format, "file_name": os.path.basename}
    page = rendering.template(__file__, "page.html", filters).render(
        finding=finding,
        status=status(store=store.root),
        pictures=pictures,
        sections=sections,
        verified=verified,
        comparison=published.comparison([one for one in ordered if one["current"]]),
        their_data=published.DATA,
        metrics=drawing.METRIC_NAMES,
        version=flareless.__version__,
    )
    outputs.write_text(to.page, page)
    return Report(str(to.page), finding, files, store.simulated)


def _with_cheap_results(store: Store) -> list[Evaluation]:
    """The latest results, with the lasso and the decay sweep added on the leading one's task if they are missing."""
    stored = results.load(store)
    current = sorted((one for one in stored if one["current"] and not one["settings"]["catalogue"]), key=_prominence)
    task = {name: current[0]["settings"][name] for name in _SHARED_SETTINGS} if current else {}
    wanted = []
    if not any(
        result["model"] == "lasso" for one in current if not gallery.decay_results(one) for result in one["results"]
    ):
        wanted.append((["physical+history", "physical", "history"], ["ridge", "lasso"]))
    if not any(map(gallery.decay_results, current)):
        wanted.append((list(DECAY_SETS), ["ridge"]))
    for features, models in wanted if store.has(schemas.RECORDS) else ():
        try:
            stored.append(
                dataclasses.asdict(evaluate(features, store=store.root, model=models, **task)) | {"current": True}
            )
        except FlarelessError as error:
            progress.log.warning("The report has no results for %s: %s", features[0], error)
    return list(stored[-MOST_EVALUATIONS:])


def _prominence(evaluation: Evaluation) -> tuple[Any, ...]:
    """Current results come first, and among them the strictest test of the usual task."""
    settings = evaluation["settings"]
    lenient = (settings["split"] == "row", settings["protocol"] != "strict")
    special = (bool(gallery.decay_results(evaluation)), settings["catalogue"] == "ready-made")
    return not evaluation["current"], *special, *lenient, settings["horizon"] != 24, not settings["recipes"]


def _title(evaluation: Evaluation) -> str:
    settings = evaluation["settings"]
    task = f"{settings['goes_class']} and above within {settings['horizon']:g} h"
    if settings["catalogue"]:
        task = f"{settings['catalogue'].capitalize()} catalogue"
    features = "history by decay time" if gallery.decay_results(evaluation) else ", ".join(settings["features"])
    return f"{task}: {features} ({', '.join(settings['models'])}; {settings['protocol']}, by {settings['split']})"


def _finding(evaluations: Sequence[Evaluation]) -> str:
    """Of the first result that the user asked for, not the best: the best of many is biased upward."""
    scored = [one for one in evaluations if one["metrics"]["tss"]["mean"] is not None]
    if not scored:
        return ""
    evaluation = scored[0]
    settings, result, tss = evaluation["settings"], evaluation["results"][0], evaluation["metrics"]["tss"]
    tested = {
        "harp": "regions that it had not seen",
        "time": "later regions",
        "row": "random rows of regions that it had seen",
    }
    interval = "" if tss["low"] is None else f" (95% interval {tss['low']:.2f} to {tss['high']:.2f})"
    among = f" in the {settings['catalogue']} catalogue" if settings["catalogue"] else ""
    return (
        f"On {'simulated ' * evaluation['simulated']}{tested[settings['split']]}{among}, "
        f"{result['model']} with "
        f"{result['features']} features forecast flares of class {settings['goes_class']} and above within "
        f"{settings['horizon']:g} hours with a true skill statistic of {tss['mean']:.2f}{interval}"
        f"{'' if evaluation['current'] else ', before the data last changed'}."
    )


def _verified_finding(verifications: Sequence[Mapping[str, Any]]) -> str:
    scores = [
        one for latest in verifications[-1:] for one in latest["scores"] if one["metrics"]["bss"]["mean"] is not None
    ]
    if not scores:
        return "This store has no scores yet: they take records, a flare list and enough flaring regions."
    one = max(scores, key=lambda one: (one["goes_class"] == "M", one["horizon_h"] == 24, one["scope"] == "full disk"))
    return (
        f"In “{verifications[-1]['source']}”, the {one['rows']:,} forecasts for the {one['scope']}, of class "
        f"{one['goes_class']} and above within {one['horizon_h']:g} hours, have a Brier skill of "
        f"{one['metrics']['bss']['mean']:.2f}."
    )


def _scores(evaluations: Sequence[Evaluation]) -> pa.Table:
    return pa.Table.from_pylist(
        [
            {"section": number, "simulated": evaluation["simulated"]}
            | {
                name: evaluation["settings"][name]
                for name in ("horizon", "goes_class", "catalogue", "protocol", "split", "folds")
            }
            | {"features": result["features"], "model": result["model"], "metric": metric}
            | {name: value for name, value in figures.items() if name != "folds"}
            for number, evaluation in enumerate(evaluations, 1)
            for result in evaluation["results"]
            for metric, figures in result["metrics"].items()
        ]
    )
