"""From --features, --recipe and --mask to the families that a run computes."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flareless.arguments import words
from flareless.errors import FlarelessError, UsageError
from flareless.featurizing import inputs, recipe_file
from flareless.featurizing.families import bank_section, registry
from flareless.featurizing.families.base import Family
from flareless.featurizing.families.function import PixelFunction
from flareless.featurizing.own import notebook
from flareless.featurizing.own.code import IMPORTING, Code
from flareless.store import schemas
from flareless.store.contents import own_features, recipes
from flareless.store.store import Store

RecipePath = str | os.PathLike[str]
# Each family with the names of the recipes that ask for it.
Chosen = dict[Family, tuple[str, ...]]

_IN_FILE = re.compile(r"(.+\.py)(?::(\w+))?")
# Families that need no images, and the other columns of a data set.
_OTHER_NAMES = ("physical", "history", "sunspots", "harpnum", "time", "label", "group", "noaa_ars", "fold")


class Request:
    """Files are read and checked at once, before any store is opened."""

    def __init__(self, features: object, recipe: RecipePath | Sequence[RecipePath] | None, mask: str | None) -> None:
        if IMPORTING in os.environ:
            raise FlarelessError('it calls featurize when imported; put that under `if __name__ == "__main__":`')
        paths = [recipe] if isinstance(recipe, str | os.PathLike) else recipe or ["paper"]
        self._stored_names = [os.fspath(path) for path in paths if _is_stored_name(path)]
        paths = [path for path in paths if not _is_stored_name(path)]
        self._files = [file for path in paths for file in recipe_file.read_recipes(path, mask)]
        if mask and self._stored_names:
            raise UsageError(f"--mask cannot change the stored recipe {self._stored_names[0]}; give its file")
        self._mask, self._sets_inputs = mask, bool(self._files and (recipe or mask))
        self._names: list[str] = []
        self._codes: list[Code] = []
        for item in _items(features):
            in_file = _IN_FILE.fullmatch(item) if isinstance(item, str) else None
            if in_file:
                self._codes.append(Code.read(in_file[1], in_file[2]))
            elif isinstance(item, str):
                self._names.append(recipes.family_lowered(item))
            else:
                self._codes.append(notebook.code_of(item))
        if self._codes and not self._files:
            raise UsageError(f"a function needs a recipe's file, and {self._stored_names[0]} is only a stored name")

    def chosen(self, store: Store) -> Chosen:
        offered = [(family, file.name) for file in self._files for family in file.families.values()]
        offered += [pair for name in self._stored_names for pair in _stored_recipe(store, name)]
        if self._names or self._codes:
            wanted = [pair for name in self._names for pair in self._named(store, name, offered)]
            wanted += [(_function(store, code, file), file.name) for code in self._codes for file in self._files]
        else:
            wavelengths = store.table(schemas.FRAMES, ["wavelength"])["wavelength"].unique().to_pylist()
            wanted = [pair for pair in offered if all(rule.wavelength in wavelengths for rule in pair[0].usual_frames)]
        by_hash = {family.hash: family for family, _ in wanted}
        functions = [family.name for family in by_hash.values() if family.name not in registry.BUILT_IN]
        if len(set(functions)) < len(functions):
            twice = max(functions, key=functions.count)
            raise UsageError(f"{twice} would be two families in one run; give it one file and one mask and canvas")
        bank_section.check_memory(by_hash.values())
        inputs.check_calibration(store, {rule for family in by_hash.values() for rule in family.usual_frames})
        return {
            family: tuple(dict.fromkeys(name for other, name in wanted if other.hash == family.hash))
            for family in by_hash.values()
        }

    def _named(self, store: Store, name: str, offered: Sequence[tuple[Family, str]]) -> list[tuple[Family, str]]:
        found = [(family, recipe) for family, recipe in offered if family.name == name]
        if found:
            return found
        held = recipes.stored(store)
        if "@" not in name and not any(stored.family == name for stored in held):
            defined = ", ".join(dict.fromkeys(family.name for family, _ in offered))
            raise UsageError(
                f"{name!r} is not computed from images; give some of {defined}, or FILE.py:FUNCTION. Another AIA "
                "wavelength needs its section in a recipe, and physical and history need no featurize"
            )
        stored = recipes.pick(held, name)
        family = registry.load(store, stored.hash)
        if isinstance(family, PixelFunction) and self._sets_inputs and "@" not in name:
            return [(_function(store, family.code, file), file.name) for file in self._files]
        if self._mask and family.settings.get("mask", self._mask) != self._mask:
            raise UsageError(f"--mask cannot change the stored recipe {name}; give {stored.family} without the @")
        return [(family, recipe) for recipe in stored.names]


def _items(features: Any) -> Iterator[Any]:
    """Names, FILE.py:FUNCTION and functions. A file's path may hold the spaces and signs that part the others."""
    if isinstance(features, str | os.PathLike):
        text, start = os.fspath(features), 0
        for ending in re.finditer(r"\.py(:\w+)?(?=$|[,+\s])", text):
            starts = [start, *(start + gap.end() for gap in re.finditer(r"[,+\s]+", text[start : ending.start()]))]
            found = [at for at in starts if os.path.isfile(os.path.expanduser(text[at : ending.start()] + ".py"))]
            first = found[0] if found else starts[-1]
            yield from words(text[start:first])
            yield text[first : ending.end()]
            start = ending.end()
        yield from words(text[start:])
    elif callable(features):
        yield features
    elif isinstance(features, Iterable):
        for item in features:
            yield from _items(item)
    elif features is not None:
        raise UsageError(f"features is {features!r:.60}; give names, FILE.py:FUNCTION or functions")


def _function(store: Store, code: Code, file: recipe_file.RecipeFile) -> PixelFunction:
    family = PixelFunction.of(code, file.shared)
    taken = {*registry.BUILT_IN, *_OTHER_NAMES, *schemas.PARAMETERS, *own_features.versions(store)}
    if family.name in taken or not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", family.name):
        raise UsageError(
            f"the function's name becomes its family's, and {family.name} is in use or does not start with a letter; "
            "rename the function"
        )
    family.recall(store)
    return family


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
