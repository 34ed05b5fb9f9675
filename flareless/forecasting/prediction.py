"""From what was known at each issue time to probabilities, with what each one rests on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from flareless.errors import FlarelessError
from flareless.forecasting import model as models
from flareless.forecasting.model import CLASSES, Model, Tier
from flareless.forecasting.situations import FRESH, Situations
from flareless.learn.data.families import Family, Shelf
from flareless.learn.data.labels import DISK
from flareless.store import schemas
from flareless.store.columns import Array
from flareless.store.schemas import HOUR
from flareless.sun import times

_STALE_HISTORY = "the flare list ends over 1 h earlier, and history is as of then"
_DRIVERS = 3
_THEMES = {
    **dict.fromkeys(("usflux", "totusjz", "totusjh", "totpot", "area_acr", "totbsq"), "flux, current and energy"),
    **dict.fromkeys(("absnjzh", "savncpp", "meanjzh", "meanjzd", "meanalp"), "net twist"),
    "r_value": "inversion line",
}


def _families(forecaster: Model, now: Situations) -> dict[str, Family]:
    """The store's families in the model's columns. Another recipe's values are never taken for the model's."""
    found, shelf = {}, Shelf(now.store, now.records)
    for kind, block in forecaster.blocks.items():
        if block.recipe and shelf.holds(block.recipe):
            found[kind] = shelf.family(f"{kind}@{block.recipe}")
        elif block.recipe and kind in shelf.available():
            raise FlarelessError(
                f"the model's {kind} recipe is {block.recipe[:8]}, and the store has only others. Run `flareless "
                f"featurize` with its recipe: {forecaster.recipes[kind]}"
            )
        elif kind == "physical":
            found[kind] = Family(kind, schemas.PARAMETERS)
        elif kind in forecaster.recipes and kind in shelf.available():
            found[kind] = _as_trained(forecaster, shelf.family(kind))
    return found


def _as_trained(forecaster: Model, family: Family) -> Family:
    """A user's family, unless it has been defined anew since the model saw it."""
    assert family.own
    digest = family.own.digest((times.parse(forecaster.start), times.parse(forecaster.end)))
    unchanged = digest in (None, forecaster.recipes[family.kind].get("digest"))
    if not (unchanged and set(forecaster.blocks[family.kind].names) <= set(family.names)):
        raise FlarelessError(f"the store's {family.kind} features are not those that the model saw; train it again")
    return family


def predict(
    forecaster: Model, now: Situations, issued: Array, series: str
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    families, population = _families(forecaster, now), forecaster.population
    given, raw = now.inputs(families, population.max_longitude), {}
    for kind, block in forecaster.blocks.items():
        values = given.get(kind, np.full((len(now), len(block.names)), np.nan))
        position = {name: at for at, name in enumerate(families[kind].names if kind in families else block.names)}
        raw[kind] = values[:, [position[name] for name in block.names]]
    inputs = {kind: forecaster.blocks[kind].standardised(values) for kind, values in raw.items()}
    counted, sun_history = now.numbered | (not population.numbered_only), now.disk_history()

    # Regions and then the full disk, as one array (horizon, target, class). Horizons fall.
    issue, probabilities, bases = np.r_[now.issue, : len(issued)], [], []
    for horizon in forecaster.horizons:
        regions, tier = models.predict(horizon.regions, inputs)
        informed = counted & (tier < len(horizon.regions) - 1)
        disk_inputs = {"regions": models.any_region(regions, now.issue, informed, len(issued)), "history": sun_history}
        disk_inputs = {kind: horizon.disk_blocks[kind].standardised(values) for kind, values in disk_inputs.items()}
        disk, disk_tier = models.predict(horizon.disk, disk_inputs)
        np.maximum.at(disk, now.issue[counted], regions[counted])  # The Sun flares whenever one of its regions does.
        probabilities.append(np.vstack([regions, disk]))
        bases.append([*(horizon.regions[at] for at in tier), *(horizon.disk[at] for at in disk_tier)])
    ordered = np.minimum.accumulate(probabilities, axis=0).round(8).clip(1e-8, 1 - 1e-8).tolist()

    targets = [
        *_regions(forecaster, now, raw, inputs, bases[0], counted),
        *_disks(now, bases[0][len(now) :], sun_history),
    ]
    spelled = np.array([times.spell(time) for time in issued], object)[issue].tolist()
    order = np.lexsort((np.arange(len(issue)) < len(now), issue)).tolist()
    forecasts = [
        {
            "issue_time": spelled[row],
            "harpnum": targets[row]["harpnum"],
            "goes_class": goes_class,
            "horizon_h": horizon.hours,
            "probability": probability,
            "flux_scale": forecaster.flux_scale,
            "series": series,
            "basis": bases[index][row].basis,
        }
        for row in order
        for index, horizon in enumerate(forecaster.horizons)
        for goes_class, probability in zip(CLASSES, ordered[index][row], strict=True)
    ]
    return forecasts, [{"issue_time": spelled[row]} | targets[row] for row in order]


def _regions(
    forecaster: Model,
    now: Situations,
    raw: Mapping[str, Array],
    inputs: Mapping[str, Array],
    tiers: Sequence[Tier],
    counted: Array,
) -> Iterator[dict[str, Any]]:
    places = now.records.select(["harpnum", "lat_fwt", "lon_fwt"]).to_pylist()
    limit, ages = forecaster.population.max_longitude, now.age.tolist()
    usable, stale = now.usable(limit), now.history_is_stale(now.harps, now.time)
    for row, (place, age) in enumerate(zip(places, ages, strict=True)):
        tier, notes = tiers[row], []
        if not usable[row]:
            notes.append(
                f"magnetogram over {FRESH // HOUR} h old" if age > FRESH else f"past the trained ±{limit:.0f}°"
            )
        for kind, block in forecaster.blocks.items():
            absent = np.flatnonzero(np.isnan(raw[kind][row]))
            if kind in tier.families and len(absent):
                notes.append(f"{', '.join(block.names[at] for at in absent)} absent, and estimated from the others")
            elif len(absent) and (kind == "history" or usable[row]):
                notes.append("no flare list with regions covers it" if kind == "history" else f"no {kind} values")
        if tier is not forecaster.horizons[0].regions[0]:
            notes = [f"{'; '.join(notes)}; fell back on {tier.basis}"]
        if stale[row] and "history" in tier.families:
            notes.append(_STALE_HISTORY)
        if not counted[row]:
            notes.append("no NOAA number, unlike the model's regions; left out of the full disk")
        yield {
            "harpnum": place["harpnum"],
            "noaa_ars": now.events.regions.get(place["harpnum"], []),
            "latitude": place["lat_fwt"],
            "longitude": place["lon_fwt"],
            "age_h": round(age / HOUR, 2),
            "basis": tier.basis,
            "drivers": _drivers(forecaster, tier, inputs, row),
            "notes": notes,
        }


def _drivers(forecaster: Model, tier: Tier, inputs: Mapping[str, Array], row: int) -> dict[str, float]:
    """What moves the log odds of an M flare most, against an average region.

    Correlated inputs can carry large weights of opposite signs, so they are summed by what they measure.
    """
    shares: Counter[str] = Counter()
    weights = iter(tier.weights)
    for kind in tier.families:
        block = forecaster.blocks[kind]
        for name, value in zip(block.names, inputs[kind][row].tolist(), strict=False):
            is_one_theme = kind != "computed" and kind in forecaster.recipes  # An image family, or a user's own.
            theme = kind if is_one_theme else _THEMES.get(name.removeprefix("computed_").removeprefix("true_"))
            shares[theme or ("recent flares" if kind == "history" else "field shape")] += next(weights) * value
    largest = sorted(shares.items(), key=lambda item: -abs(item[1]))[:_DRIVERS]
    return {name: round(share * tier.slopes[1], 2) for name, share in largest}


def _disks(now: Situations, tiers: Sequence[Tier], history: Array) -> Iterator[dict[str, Any]]:
    stale = now.history_is_stale(np.full(len(now.times), DISK), now.times)
    for tier, has_history, is_stale in zip(tiers, ~np.isnan(history[:, 0]), stale.tolist(), strict=True):
        causes = ["no numbered region with data in the last 24 h"] * ("regions" not in tier.families)
        causes += ["no flare list covers the time"] * (not has_history)
        notes = [f"{'; '.join(causes)}; fell back on {tier.basis}"] * bool(causes) + [_STALE_HISTORY] * is_stale
        yield dict.fromkeys(("harpnum", "latitude", "longitude", "age_h")) | {
            "noaa_ars": [],
            "basis": tier.basis,
            "drivers": {},
            "notes": notes,
        }
