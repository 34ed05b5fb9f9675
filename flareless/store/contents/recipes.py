"""The recipes in a store, and the names by which users pick them."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.errors import FlarelessError
from flareless.store import schemas
from flareless.store.columns import Array
from flareless.store.store import Store, damaged


@dataclass(frozen=True)
class StoredRecipe:
    """`superseded` marks a version of a user's function other than the one that was featurized last."""

    family: str
    hash: str
    names: tuple[str, ...]
    width: int
    superseded: bool = False

    def __str__(self) -> str:
        return f"{self.family}@{self.hash[:8]} ({', '.join(self.names)})"


def save(store: Store, recipe: StoredRecipe, settings: Mapping[str, Any], filters: Array | None) -> None:
    if filters is not None and not store.keys(f"recipes/{recipe.hash}.npy"):
        content = io.BytesIO()
        np.save(content, filters)
        store.write(f"recipes/{recipe.hash}.npy", content.getbuffer())
    if not store.keys(f"recipes/{recipe.hash}.json"):
        store.write_json(f"recipes/{recipe.hash}.json", {"family": recipe.family, "settings": settings})
    known = {name for other in stored(store) if other.hash == recipe.hash for name in other.names}
    fields = {"family": recipe.family, "recipe": recipe.hash, "width": recipe.width}
    rows = [fields | {"name": name} for name in recipe.names if name not in known]
    store.add(schemas.RECIPES, pa.Table.from_pylist(rows, schemas.RECIPES.schema))


def described(store: Store, recipe_hash: str) -> dict[str, Any]:
    """Its `family` and `settings`."""
    return dict(store.read_json(f"recipes/{recipe_hash}.json"))


def settings_of(store: Store, recipe_hash: str) -> dict[str, Any]:
    return dict(described(store, recipe_hash)["settings"])


def filters_of(store: Store, recipe_hash: str) -> Array:
    key = f"recipes/{recipe_hash}.npy"
    try:
        return np.load(io.BytesIO(store.read(key)))
    except (EOFError, ValueError) as error:
        raise damaged(store.uri(key), error) from None


def stored(store: Store) -> list[StoredRecipe]:
    names = defaultdict(list)
    for row in store.table(schemas.RECIPES).to_pylist():
        names[row["family"], row["recipe"], row["width"]].append(row["name"])
    latest = {key: store.read_json(key)["recipe"] for key in store.keys("recipes/latest")}
    return [
        StoredRecipe(family, recipe, tuple(own), width, superseded=latest.get(_latest_key(family), recipe) != recipe)
        for (family, recipe, width), own in names.items()
    ]


def _latest_key(family: str) -> str:
    return f"recipes/latest/{family}.json"


def make_latest(store: Store, family: str, recipe_hash: str) -> None:
    store.write_json(_latest_key(family), {"recipe": recipe_hash})


def with_values(store: Store, index: Mapping[str, pa.Table]) -> list[StoredRecipe]:
    return [one for one in stored(store) if one.hash in index and pc.any(index[one.hash]["computed"]).as_py()]


def family_lowered(name: str) -> str:
    """A family's name may be typed in any case, but a recipe's, after the @, may not."""
    family, at, recipe = name.partition("@")
    return family.lower() + at + recipe


def pick(available: Sequence[StoredRecipe], wanted: str) -> StoredRecipe:
    """The recipe meant by `family`, `family@name` or `family@start-of-hash`."""
    family, _, name = wanted.partition("@")
    of_family = [recipe for recipe in available if recipe.family == family]
    if not of_family:
        raise FlarelessError(f"the store has no {family} features; run `flareless featurize --features {family}`")
    matches = [recipe for recipe in of_family if name in recipe.names]
    matches = matches or [recipe for recipe in of_family if recipe.hash.startswith(name)]
    if len(matches) > 1 or not name:
        matches = [recipe for recipe in matches if not recipe.superseded] or matches
        if not name and matches[0].superseded:
            raise FlarelessError(
                f"the latest version of {family} has no values yet; run `flareless featurize --features {family}`, or "
                f"name an earlier one: {'; '.join(map(str, matches))}"
            )
    if len(matches) != 1:
        choices = "; ".join(map(str, matches or of_family))
        raise FlarelessError(f"{wanted} fits {len(matches)} recipes. Write {family}@NAME or {family}@HASH: {choices}")
    return matches[0]
