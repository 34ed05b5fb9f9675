"""From what was known to probabilities, in three steps that each learn from all the years that their inputs have.

1. Each NOAA region, from its flares and its sunspots.
2. Each HARP, from its regions and its magnetogram. Its regions then share its probability.
3. The full disk, from its regions and the whole Sun's flares.

Each step has a fit for every set of inputs, and mixes their log odds by how far each input can be trusted.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from flareless.features import sunspots
from flareless.forecasting.inputs import activity
from flareless.forecasting.inputs.evidence import largest, total
from flareless.forecasting.inputs.situations import Situations
from flareless.forecasting.model import VARIANCE_KNOTS, Fit, Window
from flareless.learn.models.calibration import Line
from flareless.learn.models.functions import Linear
from flareless.store.columns import Array
from flareless.store.schemas import HOUR

FLARES, SPOTS, PLACE, SUN, MAGNETOGRAM = "recent flares", "sunspot group", "place", "whole Sun", "magnetogram"
REGIONS, UNPLACED, NOAA = "regions", "flares with no region", "NOAA's forecast"
LISTED_FLARES = "listed_flares"  # In a basis: the flares of a list that leaves some out have raised the forecast.

# The expected number of C and of M flares from outside the regions in play. It keeps the disk's log odds finite.
_ELSEWHERE = np.array([0.02, 0.005])
_WEST_BENDS, _EAST_BENDS = (30, 45, 60, 75, 90), (45, 65)

Inputs = dict[str, Array]  # Columns (rows, any), by what they measure.


@dataclass(frozen=True)
class Estimate:
    """`log_odds` and their `variance` are (rows, classes).

    `shares` says how much each input family counted, from 0 to 1. `drivers` are parts of the log odds of an M flare.
    """

    log_odds: Array
    variance: Array | None
    shares: dict[str, Array]
    drivers: dict[str, Array]

    @property
    def hazard(self) -> Array:
        """−log(1 − p), which adds up over regions."""
        return np.logaddexp(0, self.log_odds)


@dataclass(frozen=True)
class Estimates:
    """For one window. A model of format 1 has no `regions`."""

    hours: float
    lead_h: int
    regions: Estimate | None
    harps: Estimate
    disk: Estimate


def predict(window: Window, now: Situations, numbered_only: bool) -> Estimates:
    regions, harps = regions_and_harps(window.regions, window.harps, now)
    inputs = DiskInputs.of(now, regions, window.lead_h, numbered_only)
    disk = _mixed(window.disk, [inputs.columns(fit.families) for fit in window.disk], inputs.trust)

    # The Sun flares whenever one of its regions does, and is as uncertain as they are together.
    issue, issues = now.regions.issue, len(now.issued)
    counted = now.harps.shown & (now.harps.numbered | (not numbered_only))
    hazard = inputs.backing[:, None] * regions.hazard
    least = np.maximum(
        largest(issue, np.where(now.regions.shown[:, None], regions.hazard, hazard), issues),
        largest(now.harps.issue[counted], harps.hazard[counted], issues),
    )
    variance = total(issue, hazard**2 * regions.variance, issues)
    variance /= np.maximum(total(issue, hazard, issues), disk.hazard) ** 2
    disk = dataclasses.replace(
        disk,
        log_odds=np.maximum(disk.log_odds, _from_hazard(least + 1e-12)),
        variance=np.maximum(np.array(disk.variance), variance),
    )
    return Estimates(window.hours, window.lead_h, regions, harps, disk)


def at_least(usual: Estimates, least: Estimates) -> Estimates:
    """A list that leaves flares out cannot show quiet, but the flares that it has did happen."""
    assert usual.regions and least.regions
    return dataclasses.replace(
        usual,
        regions=_raised(usual.regions, least.regions),
        harps=_raised(usual.harps, least.harps),
        disk=_raised(usual.disk, least.disk),
    )


def _raised(usual: Estimate, least: Estimate) -> Estimate:
    rise = np.maximum(least.log_odds - usual.log_odds, 0)
    rise[rise < 1e-9] = 0  # Rounding is no reason.
    shares = usual.shares | {LISTED_FLARES: rise.any(axis=1).astype(float)}
    drivers = usual.drivers | {FLARES: usual.drivers.get(FLARES, 0) + rise[:, 1]}
    return Estimate(usual.log_odds + rise, usual.variance, shares, drivers)


def region_trust(now: Situations) -> dict[str, Array]:
    return now.trusted({"history": now.regions.history.trust, "sunspots": now.summary_trust[now.regions.issue]})


def region_inputs(now: Situations, families: Sequence[str]) -> Inputs:
    regions, inputs = now.regions, {}
    strength = regions.history.values[:, [activity.STRENGTH_12H, activity.STRENGTH_48H]]
    size = regions.sunspots[:, [sunspots.AREA, sunspots.COUNT]]
    longitude = np.nan_to_num(regions.longitude)[:, None]
    west, east = np.maximum(longitude - _WEST_BENDS, 0), np.maximum(-longitude - _EAST_BENDS, 0)
    if "history" in families:
        sun = now.sun[regions.issue]
        inputs[FLARES] = np.hstack([regions.history.values, strength**2])
        inputs[SUN] = np.where(sun.trust[:, None] > 0, sun.values[:, activity.SUN_FOR_REGIONS], np.nan)
    if "sunspots" in families:
        inputs[SPOTS] = np.hstack([regions.sunspots, size**2])
        inputs[PLACE] = np.hstack([longitude, west, east])
    if "history" in families and "sunspots" in families:
        inputs[FLARES] = np.hstack([inputs[FLARES], strength[:, 1:] * size[:, :1]])
        inputs[PLACE] = np.hstack([inputs[PLACE], strength[:, 1:] * np.hstack([west[:, [2, 4]], east[:, 1:]])])
    return inputs


def harp_trust(now: Situations) -> dict[str, Array]:
    harp, region = now.pairs
    trust = {kind: magnetogram.trust for kind, magnetogram in now.magnetograms.items()}
    trust |= {name: 1 - largest(harp, 1 - one[region], len(now.harps)) for name, one in region_trust(now).items()}
    return now.trusted(trust)


def priors(region_fits: Sequence[Fit], now: Situations) -> dict[frozenset[str], Array]:
    """Each HARP's log odds of a C and an M flare, by each fit of its regions."""
    found = {}
    for fit in region_fits:
        if fit.families:
            own = fit.log_odds(joined(region_inputs(now, fit.families), len(now.regions)))
            found[frozenset(fit.families)] = _from_hazard(_over_harps(now, np.logaddexp(0, own[:, :2])))
    return found


def harp_inputs(now: Situations, families: Sequence[str], of_regions: Mapping[frozenset[str], Array]) -> Inputs:
    inputs = {"+".join(sorted(used)): values for used, values in of_regions.items() if used <= set(families)}
    return inputs | {kind: now.magnetograms[kind].values for kind in families if kind in now.magnetograms}


def regions_and_harps(region_fits: Sequence[Fit], harp_fits: Sequence[Fit], now: Situations) -> tuple[Estimate, ...]:
    harp, region = now.pairs
    alone = _mixed(region_fits, [region_inputs(now, fit.families) for fit in region_fits], region_trust(now))
    hazard = _over_harps(now, alone.hazard)
    leading = _best_of_pairs(harp, region, alone.hazard[region, 1])
    unsharpened = dataclasses.replace(_take(alone, leading), log_odds=_from_hazard(hazard))
    if not (harp_fits and now.magnetograms and len(now.harps)):
        return alone, unsharpened

    of_regions = priors(region_fits, now)
    inputs = [harp_inputs(now, fit.families, of_regions) for fit in harp_fits]
    sharp = _mixed(harp_fits, inputs, harp_trust(now), unsharpened)
    counted = np.max([sharp.shares.get(kind, np.zeros(len(now.harps))) for kind in now.magnetograms], axis=0)
    harps = _explained(sharp, unsharpened, list(now.magnetograms))

    # A region in two HARPs goes by both, each as far as its magnetogram counts.
    weight = counted[harp, None] + 1e-9
    held = total(region, weight, len(now.regions))
    change = total(region, weight * np.log(harps.hazard / hazard)[harp], len(now.regions)) / np.maximum(held, 1e-9)
    own = _from_hazard(alone.hazard * np.exp(change))
    regions = _replaced(alone, np.unique(region), _take(harps, _best_of_pairs(region, harp, counted[harp])))
    return _explained(dataclasses.replace(regions, log_odds=own), alone, list(now.magnetograms)), harps


def _explained(sharpened: Estimate, before: Estimate, kinds: Sequence[str]) -> Estimate:
    """Earlier drivers stay as far as their inputs still count. The rest of the change is the magnetogram's."""
    drivers = {
        theme: part * sharpened.shares["history" if theme in (FLARES, SUN) else "sunspots"]
        for theme, part in before.drivers.items()
    }
    rest = sharpened.log_odds[:, 1] - before.log_odds[:, 1] + sum(before.drivers.values()) - sum(drivers.values())
    theme = MAGNETOGRAM if list(kinds) == ["physical"] else "+".join(kinds)
    return dataclasses.replace(sharpened, drivers=drivers | {theme: rest})


@dataclass(frozen=True)
class DiskInputs:
    """`backing` is how far the inputs that put each region row in play can still be trusted."""

    values: dict[str, Array]
    trust: dict[str, Array]
    backing: Array

    @classmethod
    def of(cls, now: Situations, regions: Estimate, lead_h: int, numbered_only: bool) -> DiskInputs:
        """The sum of regions is trusted as far as a summary or the magnetograms show all that is on the disk."""
        rows, (harp, region), nothing = now.regions, now.pairs, np.zeros(len(now.regions))
        trust = now.trusted({kind: magnetogram.trust for kind, magnetogram in now.magnetograms.items()})
        seen = np.max([np.zeros(len(now.harps)), *trust.values()], axis=0) * (now.harps.numbered | (not numbered_only))
        summary = now.trusted({"sunspots": now.summary_trust})["sunspots"]
        survey = np.maximum(summary, largest(now.harps.issue, seen, len(now.issued)))
        reasons = [
            rows.listed * regions.shares.get("sunspots", nothing),
            rows.flaring * regions.shares.get("history", nothing),
            largest(region, seen[harp], len(rows)),
        ]
        backing = np.max(reasons, axis=0)
        presence = np.minimum(backing / np.maximum(survey[rows.issue], 1e-9), 1)
        hazard = total(rows.issue, presence[:, None] * regions.hazard[:, :2], len(now.issued)) + _ELSEWHERE
        official = now.sources.official.of_disk(now.issued + lead_h * HOUR, now.known)
        found = {"history": now.sun, "unplaced": now.unplaced, "noaa": official}
        values = {"regions": _from_hazard(np.minimum(hazard, 10))} | {name: one.values for name, one in found.items()}
        return cls(values, now.trusted({"regions": survey} | {name: one.trust for name, one in found.items()}), backing)

    def columns(self, families: Sequence[str]) -> Inputs:
        themes = {"regions": REGIONS, "history": FLARES, "unplaced": UNPLACED, "noaa": NOAA}
        return {themes[name]: self.values[name] for name in families}


def joined(inputs: Inputs, rows: int) -> Array:
    return np.hstack([np.zeros((rows, 0)), *inputs.values()])


def fit_weights(sets: Sequence[Sequence[str]], trust: Mapping[str, Array]) -> Array:
    """(sets + 1, rows). As if each family were there with a chance of its trust, how often each set is the first
    whose families all are. The last row is for none of the sets.

    >>> fit_weights([["a", "b"], ["a"]], {"a": np.array([0.5]), "b": np.array([0.2])}).ravel().tolist()
    [0.1, 0.4, 0.5]
    """
    rows = len(next(iter(trust.values())))
    names = [name for name in trust if any(name in families for families in sets)]
    weights = np.zeros((len(sets) + 1, rows))
    for there in itertools.product((True, False), repeat=len(names)):
        chances = [trust[name] if is_there else 1 - trust[name] for name, is_there in zip(names, there, strict=True)]
        present = set(itertools.compress(names, there))
        first = next((index for index, families in enumerate(sets) if present.issuperset(families)), len(sets))
        weights[first] += np.prod([np.ones(rows), *chances], axis=0)
    return weights


def _mixed(
    fits: Sequence[Fit], inputs: Sequence[Inputs], trust: Mapping[str, Array], otherwise: Estimate | None = None
) -> Estimate:
    *weights, rest = fit_weights([fit.families for fit in fits], trust)
    mean, variance = np.zeros((2, len(rest), 3))
    shares: dict[str, Array] = defaultdict(lambda: np.zeros(len(rest)))
    drivers: dict[str, Array] = defaultdict(lambda: np.zeros(len(rest)))
    for fit, own, weight in zip(fits, inputs, weights, strict=True):
        for name in fit.families:
            shares[name] += weight
        rows = np.flatnonzero(weight)
        if not len(rows):  # The store may lack one of its families altogether.
            continue
        x = joined({theme: values[rows] for theme, values in own.items()}, len(rows))
        z = fit.log_odds(x)
        mean[rows] += weight[rows, None] * z
        for k, at_knots in enumerate(fit.variance):
            variance[rows, k] += weight[rows] * np.interp(z[:, k], VARIANCE_KNOTS, at_knots)
        for theme, part in _drivers(fit, own, x).items():
            drivers[theme][rows] += weight[rows] * part
    if otherwise:
        mean += rest[:, None] * otherwise.log_odds
        variance += rest[:, None] * otherwise.variance
        for name, share in otherwise.shares.items():
            shares[name] += rest * share
    return Estimate(np.minimum.accumulate(mean, axis=1), variance, dict(shares), dict(drivers))


def _drivers(fit: Fit, inputs: Inputs, x: Array) -> dict[str, Array]:
    """Correlated inputs can carry large weights of opposite signs, so they are summed by what they measure."""
    function, calibration = fit.m_and_x.functions[0], fit.m_and_x.calibrations[0]
    if not (isinstance(function, Linear) and isinstance(calibration, Line)):
        return {}
    parts = fit.m_and_x.preparation.apply(x) * function.weights * calibration.slope
    edges = itertools.pairwise(np.cumsum([0, *(values.shape[1] for values in inputs.values())]))
    return {theme: parts[:, first:last].sum(axis=1) for theme, (first, last) in zip(inputs, edges, strict=True)}


def _from_hazard(hazard: Array) -> Array:
    return hazard + np.log(-np.expm1(-hazard))


def _over_harps(now: Situations, hazard: Array) -> Array:
    return total(now.pairs[0], hazard[now.pairs[1]], len(now.harps))


def _best_of_pairs(rows: Array, others: Array, merit: Array) -> Array:
    """For each distinct row, in order, the other of its pair with most merit."""
    order = np.lexsort((-merit, rows))
    return others[order[np.unique(rows[order], return_index=True)[1]]]


def _take(estimate: Estimate, rows: Array) -> Estimate:
    assert estimate.variance is not None
    shares, drivers = ({name: one[rows] for name, one in some.items()} for some in (estimate.shares, estimate.drivers))
    return Estimate(estimate.log_odds[rows], estimate.variance[rows], shares, drivers)


def _replaced(estimate: Estimate, rows: Array, other: Estimate) -> Estimate:
    """With the variance and shares of `other` in some rows."""
    variance, shares = np.array(estimate.variance), {}
    variance[rows] = other.variance
    for name, share in other.shares.items():
        shares[name] = np.array(estimate.shares.get(name, np.zeros(len(variance))))
        shares[name][rows] = share
    return dataclasses.replace(estimate, variance=variance, shares=shares)
