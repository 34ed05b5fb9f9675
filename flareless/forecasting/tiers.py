"""Fit and calibrate a forecaster's tiers on held-out blocks of rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from flareless.forecasting.model import Block, Tier, first_tiers, joined
from flareless.learn import threads
from flareless.learn.models import ordinal
from flareless.store.columns import Array
from flareless.sun import goes

# The three forecast classes, and one more threshold where flares are plentiful.
LEVELS = (goes.C1, goes.M1, goes.X1, 3 * goes.C1)
PARTS = 5

_PENALTIES = (1000.0, 30.0, 1.0)
_CALIBRATION_PENALTY = 20.0  # Holds a rare class's slope near the shared one.
_COMPONENTS = 24
_WIDEST_WHOLE = 64


def fit_block(names: Sequence[str], values: Array, recipe: str | None = None, reach: float = 0.0) -> Block:
    """`reach` is how many standard deviations past the trained range an input may go."""
    known = values[~np.isnan(values).all(axis=1)]
    mean, spread = np.nanmean(known, axis=0, dtype=float), np.nanstd(known, axis=0, dtype=float)
    scale = np.where(spread > 1e-9 * np.abs(mean), spread, 1)
    z = np.nan_to_num((known - mean) / scale)
    low, high = np.nanmin(known, axis=0) - reach * spread, np.nanmax(known, axis=0) + reach * spread
    block = Block(names=list(names), mean=list(mean), scale=list(scale), low=list(low), high=list(high), recipe=recipe)
    if len(names) <= _WIDEST_WHOLE:
        return block.model_copy(update={"correlation": (z.T @ z / len(z)).tolist()})
    from sklearn.utils.extmath import randomized_svd

    _, singular, components = randomized_svd(z, min(_COMPONENTS, len(z)), random_state=0)
    whitened = components * (np.sqrt(len(z)) / np.maximum(singular, 1e-3 * singular[0] + 1e-9))[:, None]
    return block.model_copy(update={"components": whitened.tolist()})


def deal(blocks: Array, flaring: Array) -> Array:
    """Each row's part. Whole blocks are dealt out in turn, the flaring ones first."""
    block = np.unique(blocks, return_inverse=True)[1]
    shuffled = np.random.RandomState(0).permutation(block.max() + 1)
    order = shuffled[np.argsort(np.bincount(block, flaring)[shuffled] == 0, kind="stable")]
    return (np.argsort(order) % PARTS)[block]


def fit_tier(families: Sequence[str], x: Array, labels: Array, parts: Array) -> tuple[Tier, Array] | None:
    """The tier, and each row's probabilities from the fit that left its part out. None if too few parts have inputs.

    Rows with a NaN label are scored but not fitted.
    """
    known = ~np.isnan(x).any(axis=1) & ~np.isnan(labels).any(axis=1)
    if len(np.unique(parts[known])) < min(3, 3 * x.shape[1]) or not known.any():
        return None
    y = labels[known, :3]
    if not families:
        weights, intercepts = ordinal.fit(x[known], y, 1.0)
        tier = Tier(families=[], weights=[], slopes=(0, 0, 0), intercepts=tuple(intercepts), penalty=0)
        return tier, tier.probabilities(x)

    def held_out(penalty: float) -> tuple[float, float, Array]:
        log_odds = np.empty((len(x), 3))
        for part in np.unique(parts):
            weights, intercepts = ordinal.fit(x[rows := known & (parts != part)], labels[rows], penalty)
            log_odds[parts == part] = (x[parts == part] @ weights)[:, None] + intercepts[:3]
        return ordinal.log_loss(log_odds[known], y), penalty, log_odds

    _, penalty, log_odds = min(threads.each(held_out, _PENALTIES), key=lambda trial: trial[0])
    weights, intercepts = ordinal.fit(x[known], labels[known], penalty)
    slopes, shifts = np.empty((2, 3))
    for k, own in enumerate(log_odds[known].T):
        (change,), (shifts[k],) = ordinal.fit(own[:, None], y[:, k : k + 1], _CALIBRATION_PENALTY, own)
        slopes[k] = 1 + change
    shifted = tuple(slopes * intercepts[:3] + shifts)
    tier = Tier(
        families=list(families), weights=list(weights), slopes=tuple(slopes), intercepts=shifted, penalty=penalty
    )
    return tier, ordinal.probability(slopes * log_odds + shifts)


def fit_tiers(
    chain: Sequence[Sequence[str]], inputs: Mapping[str, Array], labels: Array, parts: Array
) -> tuple[list[Tier], Array, dict[str, Array]]:
    """The tiers that could be fitted, held-out probabilities by the best tier of each row, and those of every tier."""
    fitted = [one for families in chain if (one := fit_tier(families, joined(inputs, families), labels, parts))]
    tiers = [tier for tier, _ in fitted]
    chosen = first_tiers([tier.families for tier in tiers], inputs)
    best = np.array([held_out for _, held_out in fitted])[chosen, np.arange(len(chosen))]
    return tiers, np.minimum.accumulate(best, axis=1), {tier.basis: held_out for tier, held_out in fitted}
