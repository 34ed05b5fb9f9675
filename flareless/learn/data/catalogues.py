"""Bobra and Couvidat's catalogues: one positive example per flare, and a sample of negatives."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flareless.errors import FlarelessError, UsageError
from flareless.learn.data.labels import Events
from flareless.learn.data.target import Target
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.store import Store

READY_MADE = "ready-made"
CATALOGUES = ("operational", "segmented", READY_MADE)
NEGATIVES = 5000

_QUIET = 48 * schemas.HOUR


def draw(kind: str, events: Events, harps: Array, time: Array, labels: Array, target: Target, seed: int) -> Array:
    """Which rows are in the catalogue.

    A positive is a record one horizon before a flare's peak, to within its 12-minute slot.
    A negative has no flare in its horizon (operational), or within 48 hours either side (segmented).
    """
    earliest = events.flaring(harps, time + target.horizon - schemas.SLOT, time + target.horizon, target.least)
    chosen, negative = (earliest == 1) & (labels == 1), labels == 0
    if kind == "segmented":
        negative &= events.flaring(harps, time - _QUIET, time + _QUIET, target.least) == 0
    chosen[np.random.RandomState(seed).permutation(np.flatnonzero(negative))[:NEGATIVES]] = True
    return chosen


def ready_made(store: Store, period: tuple[int, int], feature_sets: Sequence[Sequence[str]]) -> pa.Table:
    """An ingested table with its authors' labels, grouped by NOAA region."""
    if any(name.partition(":")[0] != "physical" for names in feature_sets for name in names):
        raise UsageError("a ready-made catalogue has physical features only")
    rows = store.table(schemas.CATALOGUE)
    if not len(rows):
        raise FlarelessError("the store has no ready-made catalogue; ingest keywords with NOAA_AR and label columns")
    first, last = columns.array(rows, "time").searchsorted(period)
    return rows.append_column("group", rows["noaa_ar"])[first:last]
