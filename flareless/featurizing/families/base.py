"""What every family declares. To add one, subclass `Family` in a new file and name it in `registry`."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from flareless.featurizing.reading.rules import CanvasRule, FrameRule
from flareless.store.columns import Array
from flareless.store.contents import recipes
from flareless.store.contents.recipes import StoredRecipe
from flareless.store.store import Store

if TYPE_CHECKING:  # Those who only ask for a family's columns must not wait for the kernels to load.
    from flareless.featurizing.reading.patch import Patch


@dataclass(frozen=True)
class Row:
    """A record's values, the reason why it has none, or (if it has some) both."""

    values: Array | None = None
    reason: str | None = None
    cropped: bool = False


@dataclass(frozen=True)
class Given:
    """What a recipe file says to one family: the shared settings, its own section, and the keys that the user wrote."""

    mask: str
    canvas: Mapping[str, Any]
    aia: Mapping[str, Any]
    folder: Path = Path()
    section: Any = None
    stated: frozenset[str] = frozenset()


class Family:
    """One family under one recipe. `settings` holds only what bears on its values, so recipes share what they can.

    Raise `ALGORITHM` whenever the same settings and files would give other values.
    """

    NAMES: ClassVar[tuple[str, ...]] = ()
    ALGORITHM: ClassVar[int] = 1
    # A bank has thousands of columns, and is computed only if the recipe has a section of its name.
    IS_BANK: ClassVar[bool] = False

    # What it reads. A change in any of these inputs computes a record again.
    segments: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    frame_rules: tuple[FrameRule, ...] = ()
    canvas: CanvasRule | None = None
    # A bank's filters are stored with its recipe, and their spectra take room in each worker.
    filters: Array | None = None
    # Of one AVX2 core for a real record, without the reading.
    seconds = 0.007

    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        self.name, self.settings = name, settings

    @classmethod
    def from_recipe(cls, name: str, given: Given) -> Self:
        return cls(name, {"mask": given.mask, "algorithm": cls.ALGORITHM})

    @classmethod
    def load(cls, store: Store, recipe_hash: str) -> Self:
        saved = recipes.described(store, recipe_hash)
        return cls(saved["family"], saved["settings"])

    def save(self, store: Store, names: tuple[str, ...]) -> None:
        recipes.save(store, StoredRecipe(self.name, self.hash, names, self.width), self.settings, self.filters)

    @functools.cached_property
    def hash(self) -> str:
        """It names the output, so two recipes never mix."""
        digest = hashlib.sha256(json.dumps([self.name, self.settings], sort_keys=True).encode())
        if self.filters is not None:
            digest.update(repr(self.filters.shape).encode() + self.filters.astype("<f4").tobytes())
        return digest.hexdigest()[:16]

    @property
    def width(self) -> int:
        raise NotImplementedError

    @classmethod
    def columns(cls, store: Store, stored: StoredRecipe) -> tuple[str, ...]:
        return tuple(f"{stored.family}_{index:04d}" for index in range(stored.width))

    @property
    def usual_segments(self) -> tuple[str, ...]:
        """Those that are worth fetching before it asks."""
        return self.segments

    @property
    def usual_frames(self) -> tuple[FrameRule, ...]:
        return self.frame_rules

    def prepare(self) -> None:
        """Load kernels once, before tasks are forked."""

    def compute(self, patch: Patch) -> Row:
        """Raise BadInput to set the record aside."""
        raise NotImplementedError

    @contextlib.contextmanager
    def computing(self) -> Iterator[Callable[[Patch], Row]]:
        """`compute` for many records. Their rows may lack their values until the block ends."""
        yield self.compute
