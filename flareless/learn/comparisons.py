"""The feature sets of one comparison, with a set for each recipe of a sweep."""

from __future__ import annotations

import fnmatch
import itertools
import re
from collections.abc import Sequence

from flareless.errors import FlarelessError
from flareless.featurizing.families import registry
from flareless.learn.data.families import split_names
from flareless.store.contents import recipes
from flareless.store.store import Store

MAX_SETS = 200


def expanded(store: Store, feature_sets: Sequence[str], recipe_names: Sequence[str]) -> tuple[str, ...]:
    """`hmi@sweep*` gives a set for each recipe that fits, and so does naming several recipes."""
    found = []
    for features, recipe in itertools.product(feature_sets, recipe_names if len(recipe_names) > 1 else [""]):
        names = [f"{name}@{recipe}" if recipe and name in registry.BUILT_IN else name for name in split_names(features)]
        choices = [fitting(store, name) for name in names]
        found += ["+".join(one) for one in itertools.islice(itertools.product(*choices), MAX_SETS + 1)]
    found = list(dict.fromkeys(found))
    if len(found) > MAX_SETS:
        raise FlarelessError(f"that is more than {MAX_SETS} feature sets; compare them in parts")
    return tuple(found)


def fitting(store: Store, name: str) -> list[str]:
    """The families that a name such as `hmi@*` stands for, in the order of their settings."""
    kind, _, pattern = name.partition("@")
    if "*" not in pattern:
        return [name]
    of_kind = [one for one in recipes.stored(store) if one.family == kind and not one.superseded]
    every_name = [own for one in of_kind for own in one.names]
    labels = []
    for one in of_kind:
        matching = fnmatch.filter(one.names, pattern)
        if matching:  # A name that two recipes share picks neither, so those go by their hashes.
            labels.append(matching[0] if every_name.count(matching[0]) == 1 else one.hash[:8])
    if not labels:
        raise FlarelessError(f"no recipe fits {name}; the store's are: {', '.join(every_name) or 'none'}")
    return [f"{kind}@{label}" for label in sorted(labels, key=lambda label: re.sub(r"\d+", _padded, label))]


def _padded(digits: re.Match[str]) -> str:
    return digits[0].zfill(20)
