"""From --features, --recipe and --mask to the families that a run computes."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence

from flareless.arguments import words
from flareless.errors import FlarelessError, UsageError
from flareless.featurizing import inputs, recipe_file
from flareless.featurizing.families import bank_section, registry
from flareless.featurizing.families.base import Family
from flareless.store import schemas
from flareless.store.contents import recipes
from flareless.store.store import Store

RecipePath = str | os.PathLike[str]
# Each family with the names of the recipes that ask for it.
Chosen = dict[Family, tuple[str, ...]]


class Request:
    """Files are read and checked at once, before any store is opened."""

    def __init__(self, features: object, recipe: RecipePath | Sequence[RecipePath] | None, mask: str | None) -> None:
        paths = [recipe] if isinstance(recipe, str | os.PathLike) else recipe or ["paper"]
        self._stored_names = [os.fspath(path) for path in paths if _is_stored_name(path)]
        paths = [path for path in paths if not _is_stored_name(path)]
        self._files = [file for path in paths for file in recipe_file.read_recipes(path, mask)]
        if mask and self._stored_names:
            raise UsageError(f"--mask cannot change the stored recipe {self._stored_names[0]}; give its file")
        self._names = [re.sub(r"^[^@]+", lambda family: family[0].lower(), word) for word in words(features)]

    def chosen(self, store: Store) -> Chosen:
        offered = [(family, file.name) for file in self._files for family in file.families.values()]
        offered += [pair for name in self._stored_names for pair in _stored_recipe(store, name)]
        if self._names:
            wanted = [pair for name in self._names for pair in _named(store, name, offered)]
        else:
            wavelengths = store.table(schemas.FRAMES, ["wavelength"])["wavelength"].unique().to_pylist()
            wanted = [pair for pair in offered if all(rule.wavelength in wavelengths for rule in pair[0].usual_frames)]
        by_hash = {family.hash: family for family, _ in wanted}
        bank_section.check_memory(by_hash.values())
        inputs.check_calibration(store, {rule for family in by_hash.values() for rule in family.usual_frames})
        return {
            family: tuple(dict.fromkeys(name for other, name in wanted if other.hash == family.hash))
            for family in by_hash.values()
        }


def _is_stored_name(path: RecipePath) -> bool:
    bare = re.fullmatch(r"[\w.*-]+", os.fspath(path)) and not os.fspath(path).lower().endswith(".toml")
    return bool(bare) and not recipe_file.located(path).is_file()


def _stored_recipe(store: Store, pattern: str) -> Iterator[tuple[Family, str]]:
    """The built-in families that were computed under a name, or under each name that fits a pattern."""
    held = [stored for stored in recipes.stored(store) if stored.family in registry.BUILT_IN]
    names = sorted({name for stored in held for name in stored.names})
    if not fnmatch.filter(names, pattern):
        listed = ", ".join(names) or "none"
        raise FlarelessError(f"{pattern} is no file, and no recipe that is shipped (paper, gabor) or stored ({listed})")
    for name in fnmatch.filter(names, pattern):
        for family in dict.fromkeys(stored.family for stored in held if name in stored.names):
            yield registry.load(store, recipes.pick(held, f"{family}@{name}").hash), name


def _named(store: Store, name: str, offered: Sequence[tuple[Family, str]]) -> list[tuple[Family, str]]:
    found = [(family, recipe) for family, recipe in offered if family.name == name]
    if found:
        return found
    if "@" in name:
        stored = recipes.pick(recipes.stored(store), name)
        return [(registry.load(store, stored.hash), recipe) for recipe in stored.names]
    defined = ", ".join(dict.fromkeys(family.name for family, _ in offered))
    raise UsageError(
        f"{name!r} is not computed from images; give some of {defined}, or FILE.py:FUNCTION. Another AIA "
        "wavelength needs its section in a recipe, and physical and history need no featurize"
    )
