"""What was forecast for each test row: as a table to take away, and as the worst misses and false alarms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flareless.learn.data.target import flare_class
from flareless.learn.folds import TEST
from flareless.learn.models.calibration import Calibration
from flareless.learn.study import Study
from flareless.store.columns import Array
from flareless.sun import times

WORST = 10


@dataclass(frozen=True)
class TestScores:
    """One result's scores of each fold's test rows, and each fold's calibration."""

    features: str
    model: str
    scores: Sequence[Array]
    calibrations: Sequence[Calibration | None]


def _classes(flux: Array) -> pa.Array:
    distinct, which = np.unique(flux, return_inverse=True)
    return pa.array([flare_class(one) for one in distinct], pa.string()).take(which)


def tables(study: Study, results: Sequence[TestScores]) -> Iterator[pa.Table]:
    """A table for each result and fold."""
    keys, outcomes = study.keys(), study.outcomes
    flares = {
        "next_flare": _classes(outcomes.next_flux),
        "next_flare_peak": pa.array(outcomes.next_peak, keys["time"].type, mask=np.isnan(outcomes.next_flux)),
        "largest_flare": _classes(outcomes.largest_flux),
    }
    for result in results:
        for fold, (score, calibration) in enumerate(zip(result.scores, result.calibrations, strict=True)):
            rows = np.flatnonzero(study.folds.roles[fold][study.folds.unit] == TEST)
            probability = calibration.probability(score) if calibration else np.full(len(rows), np.nan)
            named = {"features": result.features, "model": result.model, "fold": pa.scalar(fold, pa.int16())}
            cells = {name: pa.repeat(value, len(rows)) for name, value in named.items()}
            cells |= {name: keys[name].take(rows) for name in keys.column_names}
            cells |= {"score": pa.array(score, mask=np.isnan(score))}
            cells |= {"probability": pa.array(probability, mask=np.isnan(probability))}
            yield pa.table(cells | {name: column.take(rows) for name, column in flares.items()})


def _highest_of_each(rows: Array, key: Array, probability: Array) -> Array:
    """For each key, the first of the rows with its highest probability."""
    which = np.unique(key[rows], return_inverse=True)[1]
    highest = np.zeros(which.max(initial=0) + 1)
    np.maximum.at(highest, which, probability[rows])
    best = probability[rows] == highest[which]
    return rows[best][np.unique(which[best], return_index=True)[1]]


def worst(study: Study, probability: Array) -> dict[str, list[dict[str, Any]]]:
    """The flares whose best warning was the weakest, and the groups with the highest false alarm.

    `probability` is each row's mean over the folds that tested it, or NaN.
    """
    if not study.has_harps:
        return {"misses": [], "false_alarms": []}
    harps, time, outcomes = study.dataset.column("harpnum"), study.dataset.column("time"), study.outcomes
    tested, group = ~np.isnan(probability), study.dataset.column("group").astype(np.int64)

    def row(at: int) -> dict[str, Any]:
        place = {"harpnum": int(harps[at]), "noaa_ars": study.regions_of(int(harps[at]))}
        return place | {"time": times.spell(time[at]), "probability": float(probability[at])}

    flare = outcomes.next_peak // 1000 << 24 | group
    missed = _highest_of_each(np.flatnonzero(tested & study.label), flare, probability)
    alarms = _highest_of_each(np.flatnonzero(tested & ~study.label), group, probability)
    return {
        "misses": [
            row(at)
            | {"flare_class": flare_class(outcomes.next_flux[at]), "flare_peak": times.spell(outcomes.next_peak[at])}
            for at in missed[np.argsort(probability[missed], kind="stable")[:WORST]]
        ],
        "false_alarms": [
            row(at) | {"largest_flare": flare_class(outcomes.largest_flux[at])}
            for at in alarms[np.argsort(-probability[alarms], kind="stable")[:WORST]]
        ],
    }
