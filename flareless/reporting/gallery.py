"""Choose the figures that a store and its results can give."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from flareless.errors import FlarelessError
from flareless.features.history import NAMES as HISTORY
from flareless.forecasting.verification import wording
from flareless.learn.data.dataset import kept_records
from flareless.learn.data.labels import Events
from flareless.reporting import figures, findings
from flareless.reporting.figures import Figure, Result
from flareless.store import columns, schemas
from flareless.store.contents import recipes
from flareless.store.store import Store
from flareless.sun import goes, times
from flareless.sun.slots import Selection

_TIMELINE = {
    "totusjh": "Unsigned current helicity, TOTUSJH (G²/m)",
    "usflux": "Unsigned flux, USFLUX (Mx)",
    "r_value": "Flux near inversion lines, R_VALUE (log Mx)",
}
_BARS = "Bars are 95% intervals. A hollow point has too few flares, or quiet windows, for one."
_CANVAS_TRIES = 50
_MOST_TASKS = 24  # Of one verification, that are drawn.


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    figure: Figure


def of_evaluation(evaluation: Mapping[str, Any]) -> Iterator[Picture]:
    results = evaluation["results"]
    if sweep := findings.decay_results(evaluation):
        caption = "Skill of flare history alone against its decay time, with 95% intervals."
        yield Picture("decay", caption, figures.decay_sweep(sweep))
        return
    ranked = sorted(results, key=lambda result: -(result["metrics"]["peak_tss"]["mean"] or 0))
    tested = findings.tested(evaluation)
    event_rate = tested["positives"] / tested["rows"] if tested else None
    for kind, title in (("roc", "ROC"), ("tss", "TSS"), ("precision", "Precision-recall")):
        caption = f"{title} curve, averaged over folds at equal recall. A dotted line is chance."
        yield Picture(kind, caption, figures.curve(ranked, kind, event_rate))
    yield from _of_folds(ranked)
    yield from _of_lassos([result for result in results if result["model"] == "lasso" and "path" in result])
    if evaluation["fisher"]:
        caption = "Fisher scores: how well each feature alone parts flaring rows from quiet ones, over all the rows."
        yield Picture("fisher", caption, figures.bars(dict(list(evaluation["fisher"].items())[:25]), "Fisher score"))


def _of_folds(ranked: Sequence[Result]) -> Iterator[Picture]:
    for by, held in (("features", "model"), ("model", "features")):
        sharing = defaultdict(list)
        for result in ranked:
            sharing[result[held]].append(result)
        fixed, compared = max(sharing.items(), key=lambda item: len(item[1]))
        if len(compared) > 1 or (by == "model" and len(ranked) == 1):
            for metric in ("peak_tss", "pr_auc"):
                caption = f"{figures.METRIC_NAMES[metric]} in each fold by {by}, for {fixed}."
                yield Picture(f"{metric}-by-{by}", caption, figures.boxes(compared, by, metric))


def _of_lassos(lassos: Sequence[Result]) -> Iterator[Picture]:
    for number, result in enumerate(lassos, 1):
        top = dict(list(result["coefficients"].items())[:10])
        caption = f"The ten largest lasso coefficients for {result['features']}: mean and s.d. over folds."
        means, spreads = {name: one["mean"] for name, one in top.items()}, [one["sd"] for one in top.values()]
        yield Picture(f"lasso-{number}", caption, figures.bars(means, "Weight per standard deviation", spreads))
        if number == 1 and len(result["path"]["penalties"]) > 1:
            caption = f"How the lasso's coefficients for {result['features']} grow as its penalty falls."
            yield Picture("lasso-path", caption, figures.lasso_path(result["path"]))


def of_verification(verification: Mapping[str, Any]) -> Iterator[Picture]:
    """In-sample forecasts are drawn only if there are no others."""
    scores = [one for one in verification["scores"] if not one["in_sample"]] or verification["scores"]
    mark = " (in-sample)" if scores[0]["in_sample"] else ""
    tasks = defaultdict(list)
    for one in scores:
        tasks[wording.task_name(one)].append(one)
    for name, entries in list(tasks.items())[:_MOST_TASKS]:
        whole, parts = [one for one in entries if not one["part"]], [one for one in entries if one["part"]]
        first, title = whole[0], f"{name[0].upper()}{name[1:]}{mark}"
        if not first["positives"]:
            continue
        stem = f"{first['scope'].split()[-1]}-{first['goes_class']}-{first['horizon_h']:g}h"
        stem += f"-from-{first['lead_h']:g}h" if first["lead_h"] else ""
        caption = f"Reliability diagram: {name}{mark}, over the number of forecasts in each tenth. {_BARS}"
        yield Picture(f"{stem}-reliability", caption, figures.reliability(whole, title))
        if parts:
            caption = f"Brier skill by {verification['by']}: {name}{mark}. {_BARS}"
            yield Picture(f"{stem}-by-{verification['by']}", caption, figures.by_part(parts, title))
    for scope in ("regions", "full disk"):
        named = {
            f"{one['goes_class']}+ {wording.window_name(one)}, {one['method']}": one
            for one in sorted(scores, key=lambda one: one["lead_h"])
            if one["scope"] == scope and one["positives"] and not one["part"]
        }
        if named:
            yield Picture(f"{scope.split()[-1]}-roc", f"ROC curves: {scope}{mark}.", figures.roc(named))


def of_store(store: Store, harp: int | None) -> Iterator[Picture]:
    """The timeline and canvas of `harp`, or else of the HARP that flared most."""
    records, _ = kept_records(store, schemas.ALL_TIME, list(_TIMELINE))
    harps, shown = records["harpnum"].unique().to_pylist(), harp
    if harp is not None and harp not in harps:
        raise FlarelessError(f"the store has no record of HARP {harp} that passes the quality cuts")
    if harps:
        time = columns.array(records, "time")
        events = Events(store, (int(time[0]), int(time[-1]) + 1))
        shown = harp or max(harps, key=lambda number: events.of_harps([number]).flux.sum())
        yield _timeline(records.filter(pc.field("harpnum") == shown), events, shown)
    for recipe in recipes.stored(store):
        if recipe.family == "hmi" and store.keys(f"recipes/{recipe.hash}.npy"):
            yield from _of_bank(store, recipe, shown, or_another=harp is None)


def _timeline(records: Any, events: Events, harp: int) -> Picture:
    time, harps = columns.array(records, "time"), columns.array(records, "harpnum")
    flares, history = events.of_harps([harp]), np.empty((len(time), len(HISTORY)))
    events.write_history(harps, time, history)
    series = {title: columns.array(records, name) for name, title in _TIMELINE.items()}
    series["Flare history, history_logflux_12h"] = history[:, HISTORY.index("history_logflux_12h")]
    series = {name: values for name, values in series.items() if not np.isnan(values).all()}
    if not np.isnan(events.flaring(harps, time, time + 1, goes.C1)).any():
        title, count = "Flares", f"{len(flares.peak)} flares"
    elif len(flares.peak):
        title, count = "Flares (incomplete)", f"{len(flares.peak)} flares or more, as the lists do not cover all of it"
    else:
        title, count = "Flares unknown", "its flares are unknown, as no list covers them"
    numbers = ", ".join(map(str, events.regions.get(harp, ["unknown"]))) or "none"
    caption = f"The timeline of HARP {harp} (NOAA {numbers}), in UTC: {count}."
    return Picture("timeline", caption, figures.timeline(time, series, flares.peak, flares.flux, title))


def _of_bank(store: Store, recipe: recipes.StoredRecipe, harp: int | None, or_another: bool) -> Iterator[Picture]:
    """Its filters, and the canvas of the HARP's largest record whose files can still be read."""
    from flareless.featurizing.families.banks import HmiBank
    from flareless.featurizing.plan import make_plan
    from flareless.featurizing.reading.patch import Slot

    bank = HmiBank.load(store, recipe.hash)
    caption = f"The Br channel of the first {min(len(bank.filters), 24)} of {len(bank.filters)} filters of {recipe}."
    yield Picture(f"filters-{recipe.hash[:8]}", caption, figures.filter_grid(bank.filters))
    with_images = store.table(schemas.SEGMENT_FILES, ["harpnum"])["harpnum"].unique().to_pylist()
    harps = [harp] if harp and harp in with_images else []
    if not harps and or_another:
        harps = with_images[:_CANVAS_TRIES]
    if not harps:
        return
    records = make_plan(store, [bank], Selection(harps=tuple(sorted(harps)))).records
    for fields in records.sort_by([("Br_size", "descending")])[:_CANVAS_TRIES].to_pylist():
        try:
            drawn = Slot([]).add(fields, ()).canvas(bank.canvas).pixels[0]
        except (FlarelessError, OSError):
            continue
        caption = f"What the filters see of HARP {fields['harpnum']} at {times.spell(fields['time'])}. "
        yield Picture(f"canvas-{recipe.hash[:8]}", caption + "The rest of the canvas is empty.", figures.canvas(drawn))
        return
