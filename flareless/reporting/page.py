"""`report`: one self-contained page of a store's results."""

from __future__ import annotations

import base64
import dataclasses
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa

import flareless
from flareless import progress, rendering
from flareless.arguments import checked_choice, typed
from flareless.errors import FlarelessError
from flareless.features.history import DECAY_HOURS
from flareless.forecasting.verification import wording
from flareless.reporting import figures as drawing
from flareless.reporting import findings, gallery, published
from flareless.reporting.findings import Stored
from flareless.reporting.gallery import Picture
from flareless.reporting.status import status
from flareless.store import columns, outputs, schemas
from flareless.store.contents import results
from flareless.store.schemas import HOUR
from flareless.store.store import Location, Store
from flareless.sun import times

DECAY_SETS = tuple(f"history:*_{hours}h" for hours in DECAY_HOURS)
MOST_EVALUATIONS = 30
PAGE_SUFFIXES = (".html", ".htm")

_SCORES = "scores.csv"

_SHARED_SETTINGS = ("horizon", "goes_class", "folds", "split", "seed", "start", "end", "scale")
# The results that nobody asked for take fewer folds, and fewer of the records, which change little in a few hours.
_QUICK_RECORDS = 30_000
_QUICK_STEPS = {"12m": 1, "1h": 5, "2h": 10, "4h": 20}  # With the slots that each spans.


@dataclass
class Report(rendering.Tabular):
    """`figures` has each of the page's Matplotlib figures, under the names in `captions`. `files` are those saved."""

    path: str
    finding: str
    files: list[str]
    captions: dict[str, str] = field(repr=False)
    simulated: bool
    drawn: InitVar[dict[str, drawing.Figure]]

    def __post_init__(self, drawn: dict[str, drawing.Figure]) -> None:
        self.figures = drawn  # No field, so that the result stays plain data for JSON.

    def table_rows(self) -> list[dict[str, str]]:
        return [{"figure": name, "caption": caption} for name, caption in self.captions.items()]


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

    A store that has verifications and no evaluations gets a report of those alone. With `figures`, each figure and
    scores.csv are also saved in that folder.
    """
    destination, opened = Destination.of(out, figures, figure_format), Store.open(store)
    evaluations = results.load(opened)
    if evaluations or not results.verifications(opened):
        evaluations += _cheap_results(opened, evaluations)
    return write_page(opened, destination, harp, evaluations[-MOST_EVALUATIONS:])


def write_page(store: Store, to: Destination, harp: int | None, evaluations: Sequence[Stored]) -> Report:
    ordered = sorted(evaluations, key=findings.prominence)
    verifications = [findings.completed(one) for one in results.verifications(store)[-MOST_EVALUATIONS:]][::-1]
    finding = findings.of_evaluations(ordered) or findings.of_verifications(verifications) or findings.NONE
    about_data, album = bool(ordered or not verifications), _Album(to, store.simulated)
    with matplotlib.rc_context(drawing.STYLE):
        pictures = album.add(gallery.of_store(store, harp), "") if about_data or harp else []
        sections = [
            {"pictures": album.add(gallery.of_evaluation(one), f"{number}-"), **one}
            for number, one in enumerate(ordered, 1)
        ]
        verified = [
            {"pictures": album.add(gallery.of_verification(one), f"verified-{number}-"), **one}
            for number, one in enumerate(verifications, 1)
        ]
    if to.figures and ordered:
        outputs.write_table(to.figures / _SCORES, [_scores(ordered)])
        album.files.append(str(to.figures / _SCORES))
    filters = {"count": "{:,}".format, "file_name": os.path.basename}
    page = rendering.template(__file__, "page.html", filters).render(
        finding=finding,
        simulated=store.simulated,
        status=status(store=store.root) if about_data else None,
        pictures=pictures,
        sections=sections,
        verified=verified,
        comparison=published.comparison([one for one in ordered if one["current"]]),
        their_data=published.DATA,
        metrics=drawing.METRIC_NAMES,
        findings=findings,
        wording=wording,
        version=flareless.__version__,
    )
    outputs.write_text(to.page, page)
    captions = {name: picture.caption for name, picture in album.pictures.items()}
    drawn = {name: picture.figure for name, picture in album.pictures.items()}
    return Report(str(to.page), finding, album.files, captions, store.simulated, drawn)


@dataclass
class _Album:
    """The page's pictures by name, and the files that they were saved in."""

    to: Destination
    simulated: bool
    pictures: dict[str, Picture] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)

    def add(self, pictures: Iterable[Picture], prefix: str) -> list[Mapping[str, str]]:
        """Returns each one's caption and image, for the page."""
        return [self._added(prefix + picture.name, picture) for picture in pictures]

    def _added(self, name: str, picture: Picture) -> Mapping[str, str]:
        self.pictures[name] = picture
        if self.simulated:  # The mark travels with a figure that is saved on its own.
            picture.figure.text(0.995, 0.005, "simulated data", ha="right", fontsize=7, color=drawing.COLOURS[1])
        if self.to.figures:
            target = self.to.figures / f"{name}.{self.to.figure_format}"
            with outputs.whole_file(target) as draft:
                picture.figure.savefig(draft, format=self.to.figure_format)
            self.files.append(str(target))
        content = io.BytesIO()
        picture.figure.savefig(content, format="svg", metadata={"Date": None})
        return {"caption": picture.caption, "svg": base64.b64encode(content.getvalue()).decode()}


def _cheap_results(store: Store, stored: Sequence[Stored]) -> list[dict[str, Any]]:
    """The lasso and the decay sweep on the leading result's task, if they are missing."""
    current = [one for one in stored if one["current"] and not one["settings"]["catalogue"]]
    task: dict[str, Any] = {"folds": findings.QUICK_FOLDS}
    if current:
        task = {name: min(current, key=findings.prominence)["settings"][name] for name in _SHARED_SETTINGS}
        task["folds"] = min(task["folds"], findings.QUICK_FOLDS)
    wanted = []
    if not any("lasso" in one["settings"]["models"] for one in current if not findings.decay_results(one)):
        wanted.append(findings.UNASKED)
    if not any(map(findings.decay_results, current)):
        wanted.append((list(DECAY_SETS), ["ridge"]))
    if not wanted or not store.has(schemas.RECORDS):
        return []
    added, task["every"] = [], _quick_step(store, task)
    for features, models in wanted:
        try:
            evaluation = flareless.evaluate(features, store=store.root, model=models, **task)
        except FlarelessError as error:
            progress.log.warning("The report has no results for %s: %s", features[0], error)
        else:
            added.append(dataclasses.asdict(evaluation) | {"current": True})
    return added


def _quick_step(store: Store, task: Mapping[str, Any]) -> str | None:
    """The shortest step that leaves few records, but none so long that a flare's window could fall between two."""
    first, last = times.period(task.get("start"), task.get("end"))
    time = columns.array(store.table(schemas.RECORDS, []), "time")
    records = np.count_nonzero((time >= first) & (time < last))
    steps = [step for step, slots in _QUICK_STEPS.items() if slots * schemas.SLOT <= task.get("horizon", 24) * HOUR / 2]
    enough = [step for step in steps if records / _QUICK_STEPS[step] <= _QUICK_RECORDS]
    step = enough[0] if enough else max(steps, key=_QUICK_STEPS.__getitem__, default="12m")
    return None if step == "12m" else step


def _scores(evaluations: Sequence[Stored]) -> pa.Table:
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
