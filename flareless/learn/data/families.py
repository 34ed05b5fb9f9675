"""The feature families as a model meets them: their column names, and their values for any rows."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from flareless.arguments import words
from flareless.errors import FlarelessError, UsageError
from flareless.features import history, sunspots
from flareless.featurizing.families import registry
from flareless.learn.data.labels import Events
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.contents import feature_rows, own_features, recipes
from flareless.store.contents.own_features import OwnFeatures
from flareless.store.contents.recipes import StoredRecipe
from flareless.store.store import Store

_FAMILY = re.compile(r"[a-z]\w*([@:].+)?")
# These span decades and are taken as log10(|x| + floor), the floor being a tiny region's value.
_FLOORS = {"usflux": 1e20, "totusjz": 1e11, "totusjh": 10, "absnjzh": 10, "savncpp": 1e12, "totpot": 1e21}
_FLOORS |= {"meanpot": 100, "area_acr": 10, "totbsq": 1e8, "totfx": 10, "totfy": 10, "totfz": 10}
_ORDER = ("physical", "computed", "history", "sunspots", *registry.BUILT_IN)
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Columns:
    """One family's columns.

    `recipe` is there for the families that `featurize` computes, and `own` for those that a user has ingested.
    """

    kind: str
    names: tuple[str, ...]
    recipe: StoredRecipe | None = None
    own: OwnFeatures | None = None

    # Whether a feature set leaves out the records that have no row of this family.
    chooses_rows: ClassVar[bool] = False

    @property
    def key(self) -> str:
        return self.recipe.hash if self.recipe else self.kind

    @property
    def is_image(self) -> bool:
        return False

    def has_values(self, records: pa.Table) -> Array:
        return np.ones(len(records), bool)

    def write(self, store: Store, events: Events, records: pa.Table, out: Array) -> None:
        """Fill `out` (rows, names) with these records' values, NaN where missing."""
        raise NotImplementedError

    def to_magnitudes(self, values: Array) -> None:
        """In place, the scale on which the log odds of a flare rise evenly."""


def _write_columns(table: pa.Table, names: Sequence[str], out: Array) -> None:
    """Turned in blocks that fit the cache; a whole column at a time would stride through all of `out`."""
    values = [columns.array(table, name) for name in names]
    for start in range(0, len(out), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        out[rows] = np.array([column[rows] for column in values]).T


def _parameter_magnitudes(names: Sequence[str], values: Array) -> None:
    np.abs(values, out=values)  # A twist or a force counts the same in either sense.
    for column, name in enumerate(names):
        floor = _FLOORS.get(re.sub(r"^computed(@[^_]*)?_(true_)?", "", name))
        if floor:
            values[:, column] = np.log10(values[:, column] + floor)


class Physical(Columns):
    @classmethod
    def of(cls, _store: Store, records: pa.Table) -> Columns:
        names = tuple(name for name in schemas.PARAMETERS if records[name].null_count < len(records))
        if not names:
            raise FlarelessError("the records have no SHARP parameters; run `flareless ingest keywords PATH`")
        return cls("physical", names)

    def write(self, store: Store, events: Events, records: pa.Table, out: Array) -> None:
        _write_columns(records, self.names, out)

    def to_magnitudes(self, values: Array) -> None:
        _parameter_magnitudes(self.names, values)


class History(Columns):
    @classmethod
    def of(cls, store: Store, _records: pa.Table) -> Columns:
        if not store.has(schemas.COVERAGE):
            raise FlarelessError("the store has no flare list; run `flareless ingest flares PATH`")
        return cls("history", history.NAMES)

    def write(self, store: Store, events: Events, records: pa.Table, out: Array) -> None:
        events.write_history(columns.array(records, "harpnum"), columns.array(records, "time"), out)

    def to_magnitudes(self, values: Array) -> None:
        np.log1p(values, out=values)


class Sunspots(Columns):
    @classmethod
    def of(cls, store: Store, _records: pa.Table) -> Columns:
        if not store.has(schemas.SUNSPOTS):
            raise FlarelessError("the store has no Solar Region Summaries; run `flareless ingest sunspots PATH`")
        return cls("sunspots", sunspots.NAMES)

    def write(self, store: Store, events: Events, records: pa.Table, out: Array) -> None:
        summaries = sunspots.Summaries(store.table(schemas.SUNSPOTS))
        harps, time = columns.array(records, "harpnum"), columns.array(records, "time")
        for start in range(0, len(out), 16 * _ROWS_AT_ONCE):
            rows = slice(start, start + 16 * _ROWS_AT_ONCE)
            out[rows] = summaries.of_harps(harps[rows], time[rows], events.regions)


@dataclass(frozen=True)
class FromImages(Columns):
    """`stored` has the recipe's rows of the store's index."""

    stored: pa.Table = None
    chooses_rows = True

    @property
    def is_image(self) -> bool:
        return registry.is_bank(self.kind)

    def places(self, records: pa.Table) -> pa.Table:
        """Where the store keeps these records' values."""
        found = columns.find(columns.record_keys(self.stored), columns.record_keys(records))
        return columns.take(self.stored.select(["computed", "object", "row_group", "row"]), found)

    def has_values(self, records: pa.Table) -> Array:
        return columns.array(self.places(records), "computed", False)

    def write(self, store: Store, events: Events, records: pa.Table, out: Array) -> None:
        out[:] = feature_rows.values(store, self.places(records), len(self.names))

    def to_magnitudes(self, values: Array) -> None:
        if self.is_image:
            np.log1p(np.abs(values), out=values)
        elif self.kind in registry.BUILT_IN:  # A user's function gives its values on the scale that they chose.
            _parameter_magnitudes(self.names, values)


class OwnColumns(Columns):
    chooses_rows = True

    def has_values(self, records: pa.Table) -> Array:
        assert self.own
        return self.own.rows_for(records) >= 0

    def write(self, store: Store, events: Events, records: pa.Table, out: Array) -> None:
        assert self.own
        _write_columns(columns.take(self.own.rows, self.own.rows_for(records)), self.names, out)


# The families that are worked out from the store's tables. A new one is a class above, and a line here.
_FROM_TABLES = {"physical": Physical.of, "history": History.of, "sunspots": Sunspots.of}


def split_names(features: str | Sequence[str]) -> list[str]:
    """`physical+history`, or with commas, as a list of names."""
    names = [recipes.family_lowered(name) for name in words(features)]
    for name in names or [""]:
        if not _FAMILY.fullmatch(name):
            raise _no_such_family(name, [])
    return list(dict.fromkeys(names))


def _no_such_family(name: str, own: Sequence[str]) -> UsageError:
    choices = ", ".join([*_FROM_TABLES, "computed", "hmi", "aia171", "aia193", "aia1600", *own])
    hint = f". One parameter is physical:{name}" if name in schemas.PARAMETERS else ""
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

    def holds(self, recipe_hash: str) -> bool:
        return any(recipe.hash == recipe_hash for recipe in self._recipes)

    def available(self) -> list[str]:
        kinds = {recipe.family for recipe in self._recipes}
        for kind, make in _FROM_TABLES.items():
            with contextlib.suppress(FlarelessError):
                make(self._store, self._records)
                kinds.add(kind)
        return [*sorted(kinds, key=[*_ORDER, *sorted(kinds)].index), *self._own]

    def family(self, name: str) -> Columns:
        kind = re.split("[@:]", name)[0]
        if kind in self._own:
            own = own_features.load(self._store, self._own[kind])
            return OwnColumns(kind, own.names, own=own)
        if kind in _FROM_TABLES:
            if "@" in name:
                raise UsageError(f"{kind} has no recipes, so write it without @")
            return _FROM_TABLES[kind](self._store, self._records)
        functions = sorted({one.family for one in recipes.stored(self._store)} - set(registry.BUILT_IN))
        if kind not in registry.BUILT_IN and kind not in functions:
            raise _no_such_family(name, [*functions, *self._own])
        name = name.partition(":")[0]
        if self._recipe and name in registry.BUILT_IN:
            name = f"{name}@{self._recipe}"
        recipe = recipes.pick(self._recipes, name)
        return FromImages(kind, registry.columns(self._store, recipe), recipe, stored=self._index[recipe.hash])

    def families(self, names: Sequence[str]) -> dict[str, Columns]:
        """By name. Where two recipes of one family are named, their columns carry the names: hmi@gabor_0000."""
        found = {name: self.family(name) for name in names}
        by_key: dict[str, Columns] = {}
        for name, family in found.items():
            if any(other.kind == family.kind and other.key != family.key for other in found.values()):
                named = tuple(name + column.removeprefix(family.kind) for column in family.names)
                family = dataclasses.replace(family, names=named)
            by_key.setdefault(family.key, family)
        return {name: by_key[family.key] for name, family in found.items()}
