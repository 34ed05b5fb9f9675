"""Choose the figures that a store and its results can give."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
from matplotlib.figure import Figure

from flareless.errors import BadInput, FlarelessError
from flareless.features.canvas import Canvas, bounding_box, region_mask
from flareless.features.history import NAMES as HISTORY
from flareless.fits.image import FitsImage
from flareless.learn.data.dataset import kept_records
from flareless.learn.data.labels import Events
from flareless.reporting import figures
from flareless.reporting.figures import Result
from flareless.store import columns, schemas
from flareless.store.contents import recipes
from flareless.store.storage import objects
from flareless.store.store import Store
from flareless.sun import times

_TIMELINE = ("totusjh", "usflux", "r_value")
_ONE_DECAY = re.compile(r"history:\*_(\d+)h")
_CANVAS_TRIES = 50


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    figure: Figure


def decay_results(evaluation: Mapping[str, Any]) -> dict[int, Result]:
    """The results of a sweep over the history's decay time, if that is what this evaluation is."""
    matches = [_ONE_DECAY.fullmatch(result["features"]) for result in evaluation["results"]]
    by_hours = {int(match[1]): result for match, result in zip(matches, evaluation["results"], strict=True) if match}
    return dict(sorted(by_hours.items())) if all(matches) and len(by_hours) > 1 else {}


def of_evaluation(evaluation: Mapping[str, Any]) -> Iterator[Picture]:
    results = evaluation["results"]
    if sweep := decay_results(evaluation):
        caption = "Skill of flare history alone against its decay time, with 95% intervals."
        yield Picture("decay", caption, figures.decay_sweep(sweep))
        return
    ranked = sorted(results, key=lambda result: -(result["metrics"]["peak_tss"]["mean"] or 0))
    for kind, title in (("roc", "ROC"), ("tss", "TSS"), ("precision", "Precision-recall")):
        caption = f"{title} curve, averaged over folds at equal recall. The dotted line is chance."
        yield Picture(kind, caption, figures.curve(ranked, kind, evaluation["positives"] / evaluation["rows"]))
    for by, held in (("features", "model"), ("model", "features")):
        sharing = defaultdict(list)
        for result in ranked:
            sharing[result[held]].append(result)
        fixed, compared = max(sharing.items(), key=lambda item: len(item[1]))
        for metric in ("peak_tss", "pr_auc") * (len(compared) > 1 or (by == "model" and len(results) == 1)):
            caption = f"{figures.METRIC_NAMES[metric]} in each fold by {by}, for {fixed}."
            yield Picture(f"{metric}-by-{by}", caption, figures.boxes(compared, by, metric))
    for number, result in enumerate(result for result in results if result["model"] == "lasso" and "path" in result):
        top = dict(list(result["coefficients"].items())[:10])
        caption = f"The ten largest lasso coefficients for {result['features']}: mean and s.d. over folds."
        means, spreads = {name: one["mean"] for name, one in top.items()}, [one["sd"] for one in top.values()]
        yield Picture(f"lasso-{number + 1}", caption, figures.bars(means, "Weight per standard deviation", spreads))
        if len(result["path"]["penalties"]) > 1 and not number:
            yield Picture(
                "lasso-path", f"The lasso's mean path for {result['features']}.", figures.lasso_path(result["path"])
            )
    if evaluation["fisher"]:
        caption = "Fisher scores over all the rows. Selection ranks each training part anew."
        yield Picture("fisher", caption, figures.bars(dict(list(evaluation["fisher"].items())[:25]), "Fisher score"))


def of_verification(verification: Mapping[str, Any]) -> Iterator[Picture]:
    for scope in ("regions", "full disk"):
        if scores := [one for one in verification["scores"] if one["scope"] == scope and one["positives"]]:
            for kind, title in (("reliability", "Reliability diagram"), ("roc", "ROC curve")):
                yield Picture(f"{scope.split()[-1]}-{kind}", f"{title}: {scope}.", figures.verification(scores, kind))


def of_store(store: Store, harp: int | None) -> Iterator[Picture]:
    records, _ = kept_records(store, schemas.ALL_TIME, _TIMELINE)
    if len(records):
        yield _timeline(store, records, harp)
    for recipe in recipes.stored(store):
        if recipe.family == "hmi" and store.keys(f"recipes/{recipe.hash}.npy"):
            _, settings, filters = recipes.load(store, recipe.hash)
            assert filters is not None
            caption = f"The Br channel of the first {min(len(filters), 24)} of {len(filters)} filters of {recipe}."
            yield Picture(f"filters-{recipe.hash[:8]}", caption, figures.filter_grid(filters))
            yield from _canvas(store, settings, recipe.hash)


def _timeline(store: Store, records: Any, harp: int | None) -> Picture:
    time = columns.array(records, "time")
    events, harps = Events(store, (int(time[0]), int(time[-1]) + 1)), records["harpnum"].unique().to_pylist()
    if harp is None:
        harp = max(harps, key=lambda number: events.of_harps([number]).flux.sum())
    elif harp not in harps:
        raise FlarelessError(f"the store has no kept record of HARP {harp}")
    own, flares = records.filter(pc.equal(records["harpnum"], harp)), events.of_harps([harp])
    time, history = columns.array(own, "time"), np.empty((len(own), len(HISTORY)))
    events.write_history(columns.array(own, "harpnum"), time, history)
    series = {name: columns.array(own, name) for name in _TIMELINE}
    series["history_logflux_12h"] = history[:, HISTORY.index("history_logflux_12h")]
    series = {name: values for name, values in series.items() if not np.isnan(values).all()}
    numbers = ", ".join(map(str, events.regions.get(harp, []))) or "none"
    caption = f"HARP {harp} (NOAA {numbers}): its {len(flares.peak)} flares and some of its features, in UTC."
    return Picture("timeline", caption, figures.timeline(time, series, flares.peak, flares.flux))


def _canvas(store: Store, settings: Mapping[str, Any], recipe_hash: str) -> Iterator[Picture]:
    """The canvas of a large record whose files can still be read."""
    files = store.table(schemas.SEGMENT_FILES)
    files = files.filter(files["problem"].is_null())
    keys, needed = columns.record_keys(files), ["Br", "bitmap", *["conf_disambig"] * (settings["mask"] != "bitmap")]
    last = np.flatnonzero(pc.equal(files["segment"], needed[-1]).to_numpy())
    for key in keys[last[np.argsort(-columns.array(files, "size")[last], kind="stable")[:_CANVAS_TRIES]]]:
        own = {file["segment"]: file for file in files.filter(keys == key).to_pylist()}
        try:
            br, *masks = _pixels(store, [own[name] for name in needed])
        except (KeyError, BadInput, OSError):
            continue
        box = bounding_box(region_mask(masks[0]) | (settings["box"] == "whole"))
        drawn = Canvas(settings["native"], settings["size"]).of_field(br, br, br, region_mask(*masks), box)[0]
        when = times.spell(own["Br"]["time"].timestamp() * 1000)
        caption = f"What the filters see: HARP {own['Br']['harpnum']} at {when}, masked and centred on the canvas."
        yield Picture(f"canvas-{recipe_hash[:8]}", caption, figures.canvas(drawn))
        return


def _pixels(store: Store, files: Sequence[Mapping[str, Any]]) -> list[columns.Array]:
    uris = [store.uri(file["copy"]) if file["copy"] else file["source"] for file in files]
    images = [FitsImage.from_bytes(objects.read(uri)).pixels() for uri in uris]
    if len({image.shape for image in images}) > 1:
        raise BadInput("the segments differ in shape")
    return images
