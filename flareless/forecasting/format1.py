"""Forecasts from a model file of format 1, which takes the first of its fits that has all its inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from flareless.features import history
from flareless.forecasting.inputs.evidence import largest, total
from flareless.forecasting.inputs.magnetograms import Reader
from flareless.forecasting.inputs.situations import Magnetogram, Situations
from flareless.forecasting.model import Format1, Format1Fit, log_odds
from flareless.forecasting.prediction import FLARES, MAGNETOGRAM, REGIONS, Estimate, Estimates
from flareless.learn.data.labels import DISK
from flareless.learn.models.ordinal import probability
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR

_FRESH = 6 * HOUR
_ELSEWHERE = np.array([1e-2, 1e-3])
_DISK_HISTORY = ("history_logflux_24h", "history_logflux_1000h")


def magnetogram(forecaster: Format1, reader: Reader, now: Situations) -> Magnetogram:
    """Only a HARP's very last record is used, and only while it is fresh."""
    values, age = reader.latest(now)
    values[~((age <= _FRESH) & (age == now.harp_ages))] = np.nan
    z = forecaster.blocks[reader.family.kind].standardised(values)
    usable = ~np.isnan(z).any(axis=1)
    return Magnetogram(z, usable.astype(float), np.where(usable, age, np.nan), np.isnan(values))


def predict(forecaster: Format1, now: Situations) -> list[Estimates]:
    harps, issues = now.harps, len(now.issued)
    inputs = {kind: np.full((len(harps), block.width), np.nan) for kind, block in forecaster.blocks.items()}
    inputs |= {kind: one.values for kind, one in now.magnetograms.items()}
    block = forecaster.blocks["history"]
    inputs["history"] = block.standardised(_history(now, harps.numbers, now.known[harps.issue], block.names))
    sun = _history(now, np.full(issues, DISK), now.known, _DISK_HISTORY)
    counted = harps.shown & (harps.numbered | (not forecaster.population.numbered_only))
    found = []
    for horizon in forecaster.horizons:
        own = _by_first_fit(horizon.regions, inputs)
        informed = counted & np.any([np.zeros(len(harps)), *own.shares.values()], axis=0)
        hazard = total(harps.issue[informed], own.hazard[informed, :2], issues) + _ELSEWHERE
        any_region = np.log(np.expm1(np.minimum(hazard, 10)))
        any_region[np.bincount(harps.issue[informed], minlength=issues) == 0] = np.nan
        blocks = horizon.disk_blocks
        disk_inputs = {
            "regions": blocks["regions"].standardised(any_region),
            "history": blocks["history"].standardised(sun),
        }
        disk = _by_first_fit(horizon.disk, disk_inputs)
        least = largest(harps.issue[counted], probability(own.log_odds[counted]), issues)
        np.maximum(disk.log_odds, log_odds(least), out=disk.log_odds)
        found.append(Estimates(horizon.hours, 0, None, own, disk))
    return found


def _history(now: Situations, harps: Array, time: Array, names: Sequence[str]) -> Array:
    """History stands still for up to a day after a list ends."""
    events, values = now.sources.events, np.empty((len(time), len(history.NAMES)))
    heard = events.heard_until(harps, time)
    events.write_history(harps, np.where(time - heard < DAY, heard, time), values)
    return np.log1p(values[:, [history.NAMES.index(name) for name in names]])


def _by_first_fit(fits: Sequence[Format1Fit], inputs: Mapping[str, Array]) -> Estimate:
    rows = len(inputs["history"])
    found, waiting = np.empty((rows, 3)), np.ones(rows, bool)
    shares = {name: np.zeros(rows) for name in inputs}
    drivers = {theme: np.zeros(rows) for theme in (FLARES, REGIONS, MAGNETOGRAM)}
    for fit in fits:
        own = waiting & ~np.any(
            [np.zeros(rows), *(np.isnan(inputs[name]).any(axis=1) for name in fit.families)], axis=0
        )
        weights = np.split(
            np.array(fit.weights), np.cumsum([inputs[name].shape[1] for name in fit.families], dtype=int)
        )
        score = np.zeros(own.sum())
        for name, some in zip(fit.families, weights, strict=False):
            part = inputs[name][own] @ some
            drivers[{"history": FLARES, "regions": REGIONS}.get(name, MAGNETOGRAM)][own] += part * fit.slopes[1]
            shares[name][own] = 1
            score += part
        found[own] = np.outer(score, fit.slopes) + fit.intercepts
        waiting &= ~own
    return Estimate(np.minimum.accumulate(found, axis=1), None, shares, drivers)
