"""The kinds of family, and what the later stages ask of a stored one."""

from __future__ import annotations

from flareless.featurizing.families.banks import AiaBank, HmiBank
from flareless.featurizing.families.base import Family
from flareless.featurizing.families.computed import Computed
from flareless.featurizing.families.function import PixelFunction
from flareless.store.contents import recipes
from flareless.store.contents.recipes import StoredRecipe
from flareless.store.store import Store

KINDS: tuple[type[Family], ...] = (Computed, HmiBank, AiaBank)
# In the order in which they are listed to users.
BUILT_IN = {name: kind for kind in KINDS for name in kind.NAMES}


def kind_of(name: str) -> type[Family]:
    return BUILT_IN.get(name, PixelFunction)


def load(store: Store, recipe_hash: str) -> Family:
    return kind_of(recipes.described(store, recipe_hash)["family"]).load(store, recipe_hash)


def columns(store: Store, stored: StoredRecipe) -> tuple[str, ...]:
    return kind_of(stored.family).columns(store, stored)


def is_bank(name: str) -> bool:
    return name in BUILT_IN and BUILT_IN[name].IS_BANK
