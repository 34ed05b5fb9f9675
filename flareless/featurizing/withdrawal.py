"""When sources are removed, take back the feature rows that rested on them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from flareless.featurizing import plan as planning
from flareless.featurizing.families import registry
from flareless.featurizing.families.base import Family
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.contents import feature_rows, recipes
from flareless.store.store import Store


@contextlib.contextmanager
def following(store: Store) -> Iterator[None]:
    """Remove sources within this block. Records whose inputs that changes keep only the rows made from what is left."""
    if not store.has(schemas.SEGMENT_FILES) or not store.keys("features"):
        yield
        return
    families = [registry.load(store, stored.hash) for stored in recipes.stored(store)]
    before = _Fingerprints(store, families)
    yield
    after, rows = _Fingerprints(store, families), feature_rows.every_row(store)
    keys, inputs = columns.record_keys(rows), columns.array(rows, "inputs")
    baseless = np.zeros(len(rows), bool)
    for family in families:
        own = pc.equal(rows["recipe"], family.hash).to_numpy()
        old, new = before.of(family, keys[own]), after.of(family, keys[own])
        baseless[own] = (old != new) & ~feature_rows.is_current(inputs[own], new)
    feature_rows.withdraw(store, rows.filter(baseless))


class _Fingerprints:
    def __init__(self, store: Store, families: Sequence[Family]) -> None:
        records = planning.make_plan(store, families).records
        self._keys, self._table = columns.record_keys(records), records.select([one.hash for one in families])

    def of(self, family: Family, keys: Array) -> Array:
        """Zero for a record that is not to be computed."""
        return np.r_[columns.array(self._table, family.hash), np.uint64(0)][columns.find(self._keys, keys)]
