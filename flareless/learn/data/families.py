"""The feature families: their column names, and their values for any rows."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flareless.arguments import words
from flareless.errors import FlarelessError, UsageError
from flareless.features import history
from flareless.learn.data.labels import Events
from flareless.parameter_names import COMPUTED
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.contents import feature_rows, own_features, recipes
from flareless.store.contents.own_features import OwnFeatures
from flareless.store.contents.recipes import StoredRecipe
from flareless.store.store import Store

FEATURIZED = re.compile(r"computed|hmi|aia\d+")
_FAMILY = re.compile(rf"({FEATURIZED.pattern})@.+|[a-z]\w*(:.+)?")
# These span decades and are taken as log10(|x| + floor), the floor being a tiny region's value.
_FLOORS = {"usflux": 1e20, "totusjz": 1e11, "totusjh": 10, "absnjzh": 10, "savncpp": 1e12, "totpot": 1e21}
_FLOORS |= {"meanpot": 100, "area_acr": 10, "totbsq": 1e8, "totfx": 10, "totfy": 10, "totfz": 10}
_ORDER = ("physical", "computed", "history", "hmi")


@dataclass(frozen=True)
class Family:
    """`recipe` and `stored` (its index rows) are there for the families that `featurize` computes.

    `own` is there for those that a user has brought.
    """

    kind: str
    names: tuple[str, ...]
    recipe: StoredRecipe | None = None
    stored: pa.Table | None = None
    own: OwnFeatures | None = None

    @property
    def key(self) -> str:
        return self.recipe.hash if self.recipe else self.kind

    @property
    def is_image(self) -> bool:
        return self.recipe is not None and self.kind != "computed"

    def places(self, records: pa.Table) -> pa.Table:
        """Where the store keeps these records' values."""
        assert self.stored is not None
        found = columns.find(columns.record_keys(self.stored), columns.record_keys(records))
        return columns.take(self.stored.select(["computed", "object", "row_group", "row"]), found)

    def has_values(self, records: pa.Table) -> Array:
        return self.own.rows_for(records) >= 0 if self.own else columns.array(self.places(records), "computed", False)

    def write(self, store: Store, events: Events, records: pa.Table, out: Array) -> None:
        """Fill `out` (rows, names) with these records' values, NaN where missing."""
        if self.recipe:
            out[:] = feature_rows.values(store, self.places(records), self.recipe.width)
        elif self.kind == "history":
            events.write_history(columns.array(records, "harpnum"), columns.array(records, "time"), out)
        else:
            records = columns.take(self.own.rows, self.own.rows_for(records)) if self.own else records
            # Turned in blocks that fit the cache; a whole column at a time would stride through all of `out`.
            values = [columns.array(records, name) for name in self.names]
            for start in range(0, len(out), 4096):
                out[start : start + 4096] = np.array([column[start : start + 4096] for column in values]).T

    def to_magnitudes(self, values: Array) -> None:
        """In place, the scale on which log odds rise evenly. A user's own values stay as they are."""
        if self.own:
            return
        np.abs(values, out=values)  # A twist or a force counts the same in either sense.
        if self.is_image or self.kind == "history":
            np.log1p(values, out=values)
        for column, name in enumerate(self.names):
            if floor := _FLOORS.get(name.removeprefix("computed_").removeprefix("true_")):
                values[:, column] = np.log10(values[:, column] + floor)


def split_names(features: str | Sequence[str]) -> list[str]:
    """`physical+history`, or with commas, as a list of names."""
    names = [re.sub(r"^[^@]+", lambda kind: kind[0].lower(), name) for name in words(features)]
    for name in names or [""]:
        if not _FAMILY.fullmatch(name):
            raise _no_such_family(name, [])
    return list(dict.fromkeys(names))


def _no_such_family(name: str, own: Sequence[str]) -> UsageError:
    choices = ", ".join(["physical", "computed", "history", "hmi", "aia171", "aia193", "aia1600", *own])
    hint = f". One parameter is physical:{name}" * (name in schemas.PARAMETERS)
    return UsageError(f"{name!r} is not a feature family; join some of these with +: {choices}{hint}")


class Shelf:
    """The families that a store can give for some records. `recipe` settles those that have several."""

    def __init__(self, store: Store, records: pa.Table, recipe: str | None = None) -> None:
        self._store, self._records, self._recipe = store, records, recipe

    @functools.cached_property
    def _index(self) -> dict[str, pa.Table]:
        return feature_rows.index(self._store)

    @functools.cached_property
    def _recipes(self) -> list[StoredRecipe]:
        return recipes.with_values(self._store, self._index)

    @functools.cached_property
    def _own(self) -> dict[str, str]:
        return own_features.versions(self._store)

    def _parameters(self) -> tuple[str, ...]:
        return tuple(name for name in schemas.PARAMETERS if self._records[name].null_count < len(self._records))

    def holds(self, recipe_hash: str) -> bool:
        return any(recipe.hash == recipe_hash for recipe in self._recipes)

    def available(self) -> list[str]:
        kinds = {recipe.family for recipe in self._recipes}
        kinds |= {"physical"} if self._parameters() else set()
        kinds |= {"history"} if self._store.has(schemas.COVERAGE) else set()
        return [*sorted(kinds, key=lambda kind: _ORDER.index(kind) if kind in _ORDER else int(kind[3:])), *self._own]

    def family(self, name: str) -> Family:
        kind = re.split("[@:]", name)[0]
        if kind == "physical":
            if not self._parameters():
                raise FlarelessError("the records have no SHARP parameters; run `flareless ingest keywords PATH`")
            return Family(kind, self._parameters())
        if kind == "history":
            return Family(kind, history.NAMES)
        if kind in self._own:
            own = own_features.load(self._store, self._own[kind])
            return Family(kind, own.names, own=own)
        if not FEATURIZED.fullmatch(kind):
            raise _no_such_family(name, list(self._own))
        name = name.partition(":")[0]
        recipe = recipes.pick(self._recipes, f"{name}@{self._recipe}" if self._recipe and name == kind else name)
        suffixes = COMPUTED if kind == "computed" else (f"{index:04d}" for index in range(recipe.width))
        return Family(kind, tuple(f"{kind}_{suffix}" for suffix in suffixes), recipe, self._index[recipe.hash])

    def families(self, names: Sequence[str]) -> dict[str, Family]:
        """By name. Where two recipes of one family are named, their columns carry the names: hmi@gabor_0000."""
        found = {name: self.family(name) for name in names}
        by_key: dict[str, Family] = {}
        for name, family in found.items():
            if any(other.kind == family.kind and other.key != family.key for other in found.values()):
                named = tuple(name + column.removeprefix(family.kind) for column in family.names)
                family = Family(family.kind, named, family.recipe, family.stored)
            by_key.setdefault(family.key, family)
        return {name: by_key[family.key] for name, family in found.items()}
