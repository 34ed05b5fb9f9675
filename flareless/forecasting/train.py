"""`train`: fit and calibrate a forecaster for regions and the full disk."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

import flareless
from flareless import progress
from flareless.arguments import typed
from flareless.errors import FlarelessError, UsageError
from flareless.forecasting import tiers
from flareless.forecasting.model import CLASSES, MODEL_FORMAT, Block, Horizon, Model, Population, any_region
from flareless.forecasting.situations import DISK_HISTORY, REGION_HISTORY, Situations
from flareless.forecasting.verification import skill
from flareless.learn.data.dataset import Target, kept_records, no_records
from flareless.learn.data.families import Family, Shelf, split_names
from flareless.learn.data.labels import DISK, Events
from flareless.store import columns, outputs, schemas
from flareless.store.columns import Array
from flareless.store.contents import recipes
from flareless.store.store import Location, Store
from flareless.sun import goes, times

_CADENCE = 2 * schemas.HOUR
_MOST_VALUES = 1 << 27
# Tables without LON_FWT are taken as cut at the usual limit.
_USUAL_LONGITUDE = 70.0
_DISK_CHAIN = (("regions", "history"), ("regions",), ("history",), ())
_BASELINES: tuple[str, ...] = ("climatology", "history")
_DISK_REACH = 3.0  # A quieter Sun than any in training must still lower the forecast.


@dataclass(frozen=True)
class Trained:
    """`verification` holds scores on held-out groups (regions) and held-out rotations (the full disk)."""

    model: str
    rows: int
    groups: int
    flux_scale: str
    verification: list[dict[str, Any]]
    simulated: bool


@typed
def train(
    out: str | os.PathLike[str],
    *,
    store: Location = None,
    features: str | Sequence[str] = "physical+history",
    horizon: float | Sequence[float] = (24, 2),
    start: times.When = None,
    end: times.When = None,
    scale: str | None = None,
    recipe: str | None = None,
) -> Trained:
    """Write a model for C, M and X and above. No record or flare from `end` on reaches it."""
    hours = sorted(set(np.atleast_1d(np.array(horizon, float)).tolist()), reverse=True)
    spans, period = [Target.of(one, "M").horizon for one in hours or [0]], times.period(start, end)
    path, names = outputs.output_path(out), split_names(features)
    if any(":" in name for name in names) or len({name.partition("@")[0] for name in names}) < len(names):
        raise UsageError("train takes whole families, each once")
    opened = Store.open(store)
    now, families = _situations(opened, names, period, scale, recipe)
    longitudes = np.abs(columns.array(now.records, "lon_fwt"))
    longest = float(np.nanmax(longitudes)) if np.isnan(longitudes).mean() < 0.5 else _USUAL_LONGITUDE
    population = Population(numbered_only=bool(now.numbered.mean() > 0.99), max_longitude=longest)
    blocks, inputs = _blocks(now, families, longest)
    chain = _chain([name.partition("@")[0] for name in names])
    horizons, verification = [], list[dict[str, Any]]()
    for one, span in zip(hours, spans, strict=True):
        progress.log.info("Fitting the %g h forecast", one)
        horizons.append(_fit_horizon(now, one, span, period[1], chain, blocks, inputs, population, verification))
    seen = int(now.times[0]), int(min(period[1], now.times[-1] + max(spans))) // 1000 * 1000
    described = {kind: recipes.settings_of(opened, block.recipe) for kind, block in blocks.items() if block.recipe}
    described |= {kind: {"digest": family.own.digest(seen)} for kind, family in families.items() if family.own}
    model = Model(
        format=MODEL_FORMAT,
        version=flareless.__version__,
        simulated=opened.simulated,
        flux_scale=cast(Any, now.events.scale),
        start=times.spell(seen[0]),
        end=times.spell(seen[1]),
        population=population,
        blocks=blocks,
        recipes=described,
        horizons=horizons,
        verification=verification,
    )
    outputs.write_text(path, model.model_dump_json() + "\n")
    groups = len(np.unique(now.events.groups(now.harps)))
    return Trained(str(path), len(now), groups, model.flux_scale, verification, opened.simulated)


def _situations(
    store: Store, names: Sequence[str], period: tuple[int, int], scale: str | None, recipe: str | None
) -> tuple[Situations, dict[str, Family]]:
    records, _ = kept_records(store, period, [*schemas.PARAMETERS, "lon_fwt"])
    if not len(records):
        raise no_records(store)
    shelf = Shelf(store, records, recipe)
    families = {
        family.kind: family for family in shelf.families([name for name in names if name != "history"]).values()
    }
    time = columns.array(records, "time")
    events = Events(store, (int(time[0]), int(time[-1]) + 1), scale, until=period[1])
    events.regions = {
        harp: events.regions[harp] for harp in records["harpnum"].unique().to_pylist() if harp in events.regions
    }
    width, cadence = sum(len(family.names) for family in families.values()), _CADENCE
    while True:
        issues = np.arange(-(-time[0] // cadence) * cadence, min(time[-1] + cadence, period[1]), cadence)
        if len(now := Situations.at(store, events, records, issues)) * width <= _MOST_VALUES:
            return now, families
        cadence += _CADENCE


def _blocks(
    now: Situations, families: Mapping[str, Family], longest: float
) -> tuple[dict[str, Block], dict[str, Array]]:
    blocks, inputs = {}, {}
    for kind, values in now.inputs(families, longest).items():
        names, present = np.array(families[kind].names if kind in families else REGION_HISTORY), ~np.isnan(values)
        if not present.any():
            lacking = "regions and a flare list" if kind == "history" else f"{kind} features"
            raise FlarelessError(f"the store has no {lacking} for this period; see `flareless status`")
        usual = present[present.any(axis=1)].mean(axis=0) >= 0.5
        stored = families[kind].recipe if kind in families else None
        blocks[kind] = tiers.fit_block(names[usual].tolist(), values[:, usual], stored.hash if stored else None)
        inputs[kind] = blocks[kind].standardised(values[:, usual])
    return blocks, inputs


def _chain(kinds: Sequence[str]) -> list[tuple[str, ...]]:
    """What to fall back on, in order: on keywords and history, without history, history alone, and nothing."""
    keywords = [kind for kind in kinds if kind in ("physical", "history")]
    chain = [
        kinds,
        keywords or ["history"],
        *([kind for kind in some if kind != "history"] for some in (kinds, keywords)),
    ]
    return list(
        dict.fromkeys([*(tuple(some) for some in chain if some and list(some) != ["history"]), ("history",), ()])
    )


def _labels(events: Events, harps: Array, time: Array, span: int, end: int) -> Array:
    """(rows, LEVELS). A row is all NaN if any label is unknown or its window reaches `end`."""
    labels = np.column_stack([events.flaring(harps, time, time + span, level) for level in tiers.LEVELS])
    labels[np.isnan(labels).any(axis=1) | (time + span >= end)] = np.nan
    return labels


def _fit_horizon(
    now: Situations,
    hours: float,
    span: int,
    end: int,
    chain: Sequence[Sequence[str]],
    blocks: Mapping[str, Block],
    inputs: Mapping[str, Array],
    population: Population,
    verification: list[dict[str, Any]],
) -> Horizon:
    events, harps = now.events, now.harps
    labels, groups = _labels(events, harps, now.time, span, end), events.groups(harps)
    labels[events.in_flash_phase(harps, now.time, goes.M1)] = np.nan
    if len(np.unique(groups[labels[:, 0] == 1])) < tiers.PARTS:
        raise FlarelessError(f"training takes {tiers.PARTS} flaring groups of regions with known labels; add more data")
    parts = tiers.deal(groups, labels[:, 1] == 1)
    regions, best, each = tiers.fit_tiers(chain, inputs, labels, parts)
    baselines = {name: each[name] for name in _BASELINES if name in each}
    if "physical" in blocks and "totusjh" in blocks["physical"].names:
        helicity = inputs["physical"][:, [blocks["physical"].names.index("totusjh")]]
        baselines |= {"totusjh": alone[1]} if (alone := tiers.fit_tier(["totusjh"], helicity, labels, parts)) else {}
    verification += _verified("regions", hours, best, labels, groups, baselines)

    whole_sun, counted = np.full(len(now.times), DISK), now.numbered | (not population.numbered_only)
    raw = {"regions": any_region(best, now.issue, counted, len(now.times)), "history": now.disk_history()}
    labels, rotations = _labels(events, whole_sun, now.times, span, end), now.times // skill.ROTATION
    if np.isnan(labels).all():
        raise FlarelessError("no list covers the whole Sun in this period; ingest one, with --whole-sun if it does")
    names = {"regions": ("any_region_c", "any_region_m"), "history": DISK_HISTORY}
    disk_blocks = {kind: tiers.fit_block(names[kind], values, reach=_DISK_REACH) for kind, values in raw.items()}
    # A period of a few rotations is held out by the week instead.
    held_apart = rotations if np.ptp(rotations) >= 2 * tiers.PARTS else now.times // (7 * schemas.DAY)
    standardised = {kind: disk_blocks[kind].standardised(values) for kind, values in raw.items()}
    disk, best, each = tiers.fit_tiers(_DISK_CHAIN, standardised, labels, tiers.deal(held_apart, labels[:, 1] == 1))
    baselines = {name: each[name] for name in _BASELINES if name in each}
    verification += _verified("full disk", hours, best, labels, rotations, baselines)
    return Horizon(hours=hours, regions=regions, disk=disk, disk_blocks=disk_blocks)


def _verified(
    scope: str, hours: float, held_out: Array, labels: Array, blocks: Array, baselines: Mapping[str, Array]
) -> Iterator[dict[str, Any]]:
    """Held-out scores, with the event rate as the threshold. A baseline that lacks inputs is climatology."""
    known = ~np.isnan(labels[:, 0])
    for k, goes_class in enumerate(CLASSES):
        filled = {name: np.where(np.isnan(p), baselines["climatology"], p)[known, k] for name, p in baselines.items()}
        label = labels[known, k] == 1
        scores = skill.score(held_out[known, k], label, blocks[known], filled, float(label.mean()))
        gains = {
            name: {"bss": one["metrics"]["bss"], "gain": one["gain"]["bss"]}
            for name, one in scores["baselines"].items()
        }
        del scores["roc"]
        yield {"scope": scope, "goes_class": goes_class, "horizon_h": hours} | scores | {"baselines": gains}
