"""`train`: fit and calibrate a forecaster for NOAA regions, HARPs and the full disk."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

import flareless
from flareless import progress, rendering
from flareless.arguments import typed
from flareless.errors import FlarelessError, UsageError
from flareless.forecasting import held_out
from flareless.forecasting.fitting import FEWEST_FLARING, LEVELS, Lesson, Outcomes, Trainer
from flareless.forecasting.inputs.evidence import MEMORY
from flareless.forecasting.inputs.magnetograms import Block, Reader
from flareless.forecasting.inputs.situations import Situations, Sources
from flareless.forecasting.model import MODEL_FORMAT, Forecaster, Population, Window
from flareless.learn import threads
from flareless.learn.data.dataset import kept_records, no_records
from flareless.learn.data.families import Columns, Shelf, split_names
from flareless.learn.data.labels import DISK, Events, region
from flareless.learn.data.target import Target
from flareless.learn.models import registry
from flareless.learn.models.base import Model
from flareless.store import columns, outputs, schemas
from flareless.store.columns import Array
from flareless.store.contents import recipes
from flareless.store.schemas import DAY, HOUR
from flareless.store.store import Location, Store
from flareless.sun import goes, times

_REGIONAL = ("history", "sunspots")
_LATER_DAYS = (24, 48)  # The leads, in hours, of days 2 and 3.
# Steps between issue times. None divides a day, so that every time of day is learnt.
_STEP_HOURS = (5, 7, 11, 13, 17, 23, 47, 97)
_SHORTEST_STEP_HOURS = 2
# In forward splits, any penalty from 1 to 30 gives the same skill, so no time is spent on choosing one.
_ORDINAL_PENALTY = 10.0
_MOST_TIMES = 16_000
_MOST_VALUES = 1 << 27
_HARPS_IN_VIEW = 15
_ROTATION = 27 * DAY
_FEWEST_BLOCKS = 15
# Tables without LON_FWT are taken as cut at the usual limit.
_USUAL_LONGITUDE = 70.0


@dataclass(frozen=True)
class Trained(rendering.Tabular):
    """`verification` scores the issued forecast on times and regions that its fitting and calibration did not see.

    `rows` and `groups` are of HARPs, or of NOAA regions if the model takes no magnetograms.
    """

    model: str
    rows: int
    groups: int
    flux_scale: str
    verification: list[dict[str, Any]]
    simulated: bool
    features: list[str]
    start: str
    end: str

    def table_rows(self) -> list[dict[str, Any]]:
        names = ("scope", "goes_class", "horizon_h", "rows", "positives")
        return [
            {name: one[name] for name in names} | {name: score["mean"] for name, score in one["metrics"].items()}
            for one in self.verification
        ]


@typed
def train(
    out: str | os.PathLike[str],
    *,
    store: Location = None,
    features: str | Sequence[str] | None = None,
    model: Any = "ordinal",
    horizon: float | Sequence[float] = (24, 2),
    start: times.When = None,
    end: times.When = None,
    scale: str | None = None,
    recipe: str | None = None,
) -> Trained:
    """Write a forecaster of C, M and X and above. No record, summary or flare from `end` on reaches it.

    `features` default to those of physical, history and sunspots that the store has. `model` is one of `evaluate`'s
    that can be stored as plain data. A `horizon` of 24 h also gets days 2 and 3.
    """
    hours = sorted(set(np.atleast_1d(np.array(horizon, float)).tolist()), reverse=True)
    longest = max(Target.of(one, "M").horizon for one in hours or [0])
    path, learner, period = outputs.output_path(out), _learner(model), times.period(start, end)
    opened = Store.open(store)
    names = _feature_names(opened, features, period)
    sources = _sources(opened, names, period, scale)
    families = _families(sources, names, recipe)
    issued, sampled = _issue_times(sources, families, period[1])
    now, blocks, population = _situations(sources, families, issued)
    kinds = [name.partition("@")[0] for name in names]
    trainer = Trainer(learner, now, kinds, population.numbered_only, _helicity(now, blocks))

    spans = [(one, 0) for one in hours] + [(24.0, lead) for lead in _LATER_DAYS if 24 in hours]
    lessons = [_lesson(now, sampled, span, period[1]) for span in spans]
    windows = threads.each(lambda lesson: _fitted(trainer, lesson), lessons)
    progress.log.info("Scoring it on held-out times and regions")
    verification = [one for lesson in lessons[: len(hours)] for one in held_out.scores(trainer, lesson)]
    seen = int(issued[0]), int(min(period[1], issued[-1] + longest + max(lead for _, lead in spans) * HOUR))
    seen = seen[0], seen[1] // 1000 * 1000
    forecaster = Forecaster(
        format=MODEL_FORMAT,
        version=flareless.__version__,
        simulated=opened.simulated,
        flux_scale=cast(Any, sources.events.scale),
        start=times.spell(seen[0]),
        end=times.spell(seen[1]),
        population=population,
        blocks=blocks,
        recipes=_recipes(opened, families, seen),
        windows=windows,
        verification=verification,
    )
    outputs.write_text(path, forecaster.model_dump_json() + "\n")
    outcomes = lessons[0].harps if families else lessons[0].regions
    fitted = ~np.isnan(outcomes.labels[:, 1])
    return Trained(
        model=str(path),
        rows=int(fitted.sum()),
        groups=len(np.unique(outcomes.group[fitted])),
        flux_scale=forecaster.flux_scale,
        verification=verification,
        simulated=opened.simulated,
        features=names,
        start=forecaster.start,
        end=forecaster.end,
    )


def _learner(given: Any) -> Model:
    model = registry.named(given)
    if not model.storable:
        raise UsageError(
            f"a model file holds only numbers, and {model.name} cannot be stored as such. `evaluate` can score it; "
            f"`train` takes {', '.join(registry.MODELS)}"
        )
    return dataclasses.replace(model, penalties=(_ORDINAL_PENALTY,)) if model.ordinal else model


def _feature_names(store: Store, features: str | Sequence[str] | None, period: tuple[int, int]) -> list[str]:
    listed = columns.array(store.table(schemas.SUNSPOTS), "time")
    has_summaries = bool(((listed >= period[0]) & (listed < period[1])).any())
    if features is None:
        records, _ = kept_records(store, period, schemas.PARAMETERS)
        has_keywords = any(records[name].null_count < len(records) for name in schemas.PARAMETERS)
        held = {"physical": has_keywords or not has_summaries, "history": True, "sunspots": has_summaries}
        return [name for name in held if held[name]]
    names = split_names(features)
    if any(":" in name for name in names) or len({name.partition("@")[0] for name in names}) < len(names):
        raise UsageError("train takes whole families, each once")
    if "sunspots" in names and not has_summaries:
        raise FlarelessError("the store has no region summaries for this period; run `flareless ingest sunspots PATH`")
    return names


def _sources(store: Store, names: Sequence[str], period: tuple[int, int], scale: str | None) -> Sources:
    """Each input gives all its years. With no --end, training ends with the last record or summary."""
    found = [columns.array(kept_records(store, period, ["harpnum"])[0], "time")]
    if not len(found[0]) and not set(names) <= set(_REGIONAL):
        raise no_records(store)
    if "sunspots" in names:
        found.append(columns.array(store.table(schemas.SUNSPOTS), "time"))
    time, peaks = np.concatenate(found), columns.array(store.table(schemas.FLARES), "peak")
    if len(time) and period[1] == schemas.NEVER:
        peaks = peaks[peaks < time.max()]
    time = np.r_[time, peaks]
    time = time[(time >= period[0]) & (time < period[1])]
    if not len(time):
        raise FlarelessError("this period has no records, region summaries or flares; see `flareless status`")
    held = int(time.min()), int(time.max()) + 1
    events = Events(store, held, scale, until=period[1])
    sources = Sources.read(store, store, held, events)
    harps = sources.records["harpnum"].unique().to_pylist()
    events.regions = {harp: events.regions[harp] for harp in harps if harp in events.regions}
    return sources


def _families(sources: Sources, names: Sequence[str], recipe: str | None) -> dict[str, Columns]:
    shelf = Shelf(sources.store, sources.records, recipe)
    return {family.kind: family for family in shelf.families([one for one in names if one not in _REGIONAL]).values()}


def _issue_times(sources: Sources, families: Mapping[str, Columns], end: int) -> tuple[Array, Array]:
    """The times to learn from, and which of them are an even sample. The years with magnetograms have more."""
    first, last = sources.events.period
    recorded = columns.array(sources.records, "time")
    recorded_hours = len(np.unique(recorded // DAY)) * 24 if families else 0
    width = sum(len(family.names) for family in families.values())
    most = min(_MOST_TIMES // 2, _MOST_VALUES // (_HARPS_IN_VIEW * max(width, 1)))
    step = next((hours for hours in _STEP_HOURS if recorded_hours <= hours * most), _STEP_HOURS[-1]) * HOUR
    if last - first < _ROTATION:
        step = _SHORTEST_STEP_HOURS * HOUR
    issued = np.arange(-(-first // step) * step, min(last + step, end), step)
    if not len(issued):
        raise FlarelessError("this period is too short to train on")
    sampled = np.arange(len(issued)) % -(-len(issued) // _MOST_TIMES) == 0
    kept = sampled | np.isin(issued // DAY, np.unique(recorded // DAY) if families else [])
    return issued[kept], sampled[kept]


def _situations(
    sources: Sources, families: Mapping[str, Columns], issued: Array
) -> tuple[Situations, dict[str, Block], Population]:
    now = Situations.at(sources, issued)
    longitudes = np.abs(columns.array(sources.records, "lon_fwt"))
    placed = np.isfinite(longitudes).sum() > len(longitudes) / 2
    population = Population(
        numbered_only=bool((~now.harps.numbered).sum() <= 0.01 * len(now.harps)),
        max_longitude=float(np.nanmax(longitudes)) if placed else _USUAL_LONGITUDE,
    )
    blocks, magnetograms = {}, {}
    for kind, family in families.items():
        values, age = Reader(sources, family, family.names, population.max_longitude).latest(now)
        present = ~np.isnan(values[age < MEMORY])
        if not present.any():
            raise FlarelessError(f"the store has no usable {kind} features for this period; see `flareless status`")
        usual = present[present.any(axis=1)].mean(axis=0) >= 0.5
        names = np.array(family.names)[usual].tolist()
        blocks[kind] = Block.fit(names, values[:, usual], family.recipe.hash if family.recipe else None)
        magnetograms[kind] = blocks[kind].magnetogram(values[:, usual], age)
    return dataclasses.replace(now, magnetograms=magnetograms), blocks, population


def _helicity(now: Situations, blocks: Mapping[str, Block]) -> Array | None:
    if "physical" not in blocks or "totusjh" not in blocks["physical"].names:
        return None
    return now.magnetograms["physical"].values[:, [blocks["physical"].names.index("totusjh")]]


def _lesson(now: Situations, sampled: Array, span: tuple[float, int], end: int) -> Lesson:
    """`span` is the window's length and lead, in hours. No window that reaches `end` is used."""
    events, harps, regions, (hours, lead_h) = now.sources.events, now.harps, now.regions, span
    opens = now.issued + lead_h * HOUR
    closes = opens + round(hours * HOUR)

    def labels(numbers: Array, issue: Array) -> Array:
        found = np.column_stack([events.flaring(numbers, opens[issue], closes[issue], level) for level in LEVELS])
        found[np.isnan(found[:, 1:]).any(axis=1) | (closes[issue] >= end)] = np.nan
        return found

    harp_groups = events.groups(harps.numbers)
    region_groups = region(regions.numbers)
    # A region in a HARP belongs to that HARP's group for all its life.
    held, first = np.unique(regions.numbers[now.pairs[1]], return_index=True)
    place = columns.find(held, regions.numbers)
    region_groups[place >= 0] = harp_groups[now.pairs[0][first]][place[place >= 0]]
    block = min(_ROTATION, int(np.ptp(now.issued)) // _FEWEST_BLOCKS + 1)
    every = np.arange(len(now.issued))
    flashing = events.in_flash_phase(harps.numbers, now.issued[harps.issue], goes.M1)

    of_regions = Outcomes(labels(region(regions.numbers), regions.issue), region_groups)
    of_harps = Outcomes(labels(harps.numbers, harps.issue), harp_groups)
    of_disk = Outcomes(labels(np.full(len(every), DISK), every), now.issued // block)
    return Lesson(
        hours,
        lead_h,
        regions=of_regions.only(sampled[regions.issue] & (regions.numbers > 0)),
        harps=of_harps.only(harps.shown & ~flashing),
        disk=of_disk.only(sampled),
    )


def _fitted(trainer: Trainer, lesson: Lesson) -> Window:
    progress.log.info("Fitting the forecast for hours %g to %g", lesson.lead_h, lesson.lead_h + lesson.hours)
    if np.isnan(lesson.regions.labels[:, 1]).all():
        raise FlarelessError(
            "the store has no regions and flare list for this period. Training needs a list that has C flares and "
            "names their regions; `flareless status` shows what each list covers"
        )
    if np.isnan(lesson.regions.labels[:, 0]).all():
        raise FlarelessError(
            f"no flare list of this period reaches down to C1.0 on the {trainer.now.sources.events.scale} flux scale; "
            "ingest one that does, or give another --scale"
        )
    if np.isnan(lesson.disk.labels[:, 0]).all():
        raise FlarelessError("no list covers the whole Sun in this period; ingest one, with --whole-sun if it does")
    window = trainer.window(lesson)
    assert window
    if not lesson.lead_h and not (window.harps if trainer.now.magnetograms else window.regions[0].families):
        raise FlarelessError(f"training takes {FEWEST_FLARING} flaring groups of regions with known labels; add more")
    return window


def _recipes(store: Store, families: Mapping[str, Columns], seen: tuple[int, int]) -> dict[str, dict[str, Any]]:
    """What decides the values of each family that `featurize` or the user has computed."""
    described = {kind: recipes.settings_of(store, one.recipe.hash) for kind, one in families.items() if one.recipe}
    return described | {kind: {"digest": one.own.digest(seen)} for kind, one in families.items() if one.own}
