"""Seeded splits into training and test parts, each training part split again for validation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flareless.errors import FlarelessError
from flareless.store.columns import Array
from flareless.sun import times

SPLITS = ("harp", "time", "row")
TEST, UNUSED = -1, -2
FEWEST_GROUPS = 5
PARTS = 3

_MOST_ROW_UNITS = 2000


@dataclass(frozen=True)
class Folds:
    """Rows move in units, which are whole groups unless the split is by row.

    `roles[fold, unit]` is TEST, UNUSED, or the unit's inner part of the training set. The first
    `validated` of the `parts` inner parts are each held out once.
    """

    unit: Array
    roles: Array
    parts: int
    validated: int

    def __len__(self) -> int:
        return len(self.roles)

    def members(self) -> Array:
        """The 0/1 table of (fold, inner part) by unit."""
        return (self.roles[:, None, :] == np.arange(self.parts)[:, None]).reshape(-1, self.roles.shape[1])

    def with_one_validation(self) -> Folds:
        """A single held-out third, for matrices so wide that each extra part costs gigabytes."""
        return Folds(self.unit, np.minimum(self.roles, 1), parts=2, validated=1)


@dataclass(frozen=True)
class Splitting:
    """`kind` is one of SPLITS or a date. Training in time ends a `horizon` of milliseconds before testing starts."""

    kind: str = "harp"
    count: int = 100
    test_share: float = 0.2
    horizon: int = 0
    seed: int = 0


def make_folds(group: Array, time: Array, label: Array, splitting: Splitting) -> Folds:
    # The legacy generator's stream is frozen, so a seed means the same folds in every NumPy version.
    random = np.random.RandomState(splitting.seed)
    if splitting.kind == "row":
        # Beyond a few thousand rows they move in random bundles, whose moments can be kept.
        unit = random.permutation(len(group)) % (len(group) if len(group) <= 10 * _MOST_ROW_UNITS else _MOST_ROW_UNITS)
    else:
        unit = np.unique(group, return_inverse=True)[1]
    units = int(unit.max()) + 1
    if units < FEWEST_GROUPS:
        raise FlarelessError(
            f"the rows come from {units} groups of regions, and folds need {FEWEST_GROUPS}; ingest more"
        )
    flaring, at_random = np.bincount(unit, label, units) > 0, splitting.kind in ("harp", "row")
    if at_random:
        roles = np.zeros((splitting.count, units), np.int8)
    elif splitting.kind == "time":
        roles = _forward_roles(*_lives(unit, time), splitting)
    else:
        roles = _roles_at_date(*_lives(unit, time), flaring, splitting)
    for role in roles:
        order = random.permutation(units)
        if at_random:
            role[order[: min(max(round(splitting.test_share * units), 1), units - PARTS)]] = TEST
        _deal_out(order[role[order] == 0], flaring, PARTS, role)
    return Folds(unit, roles, parts=PARTS, validated=PARTS)


def _deal_out(shuffled: Array, flaring: Array, parts: int, out: Array) -> None:
    """Flaring groups are few, so they are dealt out first."""
    out[shuffled[np.argsort(~flaring[shuffled], kind="stable")]] = np.arange(len(shuffled)) % parts


def deal(groups: Array, flaring: Array, parts: int = 5, seed: int = 0) -> Array:
    """Each row's part, with whole groups dealt out in turn."""
    group = np.unique(groups, return_inverse=True)[1]
    part = np.empty(group.max() + 1, int)
    _deal_out(np.random.RandomState(seed).permutation(len(part)), np.bincount(group, flaring) > 0, parts, part)
    return part[group]


def _lives(unit: Array, time: Array) -> tuple[Array, Array]:
    """The time of each unit's first row, and of its last."""
    first, last = np.full(unit.max() + 1, time.max()), np.full(unit.max() + 1, time.min())
    np.minimum.at(first, unit, time)
    np.maximum.at(last, unit, time)
    return first, last


def _forward_roles(first: Array, last: Array, splitting: Splitting) -> Array:
    """Test on successive blocks of the later groups; train on the groups whose labels were known before each."""
    count, share = splitting.count, min(splitting.test_share * splitting.count, max(0.5, splitting.test_share))
    later = np.argsort(first, kind="stable")[-max(round(len(first) * share), 1) :]
    if len(later) < count:
        raise FlarelessError(
            f"{count} folds in time need as many test groups, and there are {len(later)}; lower --folds"
        )
    roles = np.full((count, len(first)), UNUSED, np.int8)
    for role, block in zip(roles, np.array_split(later, count), strict=True):
        role[last + splitting.horizon <= first[block].min()] = 0
        role[block] = TEST
    if not (roles == 0).any():
        raise FlarelessError("no group of regions ends before the test groups begin; take a longer period")
    return roles


def _roles_at_date(first: Array, last: Array, flaring: Array, splitting: Splitting) -> Array:
    """A group that lives across the date, or whose labels reach past it, is on neither side."""
    date = times.parse(splitting.kind)
    before, after = last + splitting.horizon <= date, first >= date
    span = f"the rows run from {times.spell(first.min())[:10]} to {times.spell(last.max())[:10]}"
    if (before & flaring).sum() < 2:
        raise FlarelessError(
            f"training needs 2 flaring groups of regions that end before {splitting.kind}, and there are "
            f"{(before & flaring).sum()}; {span}, so give a later --split"
        )
    if not after.any():
        raise FlarelessError(f"no group of regions begins after {splitting.kind}; {span}, so give an earlier --split")
    return np.select([after, before], [TEST, 0], UNUSED).astype(np.int8)[None]
