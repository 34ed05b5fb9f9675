"""A user's function of one record, as a family."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import json
import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from flareless.errors import BadInput, FlarelessError, StorageError
from flareless.featurizing.families.base import Family, Given, Row
from flareless.featurizing.own import calling
from flareless.featurizing.own.code import Code
from flareless.featurizing.reading.rules import WAVELENGTHS, FrameRule, Trouble
from flareless.store import schemas
from flareless.store.columns import Array
from flareless.store.contents import recipes
from flareless.store.contents.recipes import StoredRecipe
from flareless.store.store import Store, damaged

if TYPE_CHECKING:
    from flareless.featurizing.reading.patch import Patch
    from flareless.featurizing.reading.user_record import Record

TIMEOUT_SECONDS = 20.0
# The column of the plan that carries --timeout to the workers.
TIMEOUT = "timeout_s"

_IMPORT_SECONDS = 120
# These depend on the machine and not on the record, so the next run tries again.
_PASSING = (calling.Overdue, ImportError, MemoryError, OSError)


class WholeRecord(Family):
    """The inputs of a `Record`, which may be asked for anything."""

    segments = schemas.SEGMENTS
    keywords: tuple[str, ...] = ("quality", "obs_vr", *schemas.RECORD_NUMBERS)

    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        super().__init__(name, settings)
        self.frame_rules = tuple(FrameRule.of(one, settings["aia"] | settings["canvas"]) for one in WAVELENGTHS)

    @classmethod
    def settings_of(cls, given: Given) -> dict[str, Any]:
        return {"mask": given.mask, "canvas": dict(given.canvas), "aia": dict(given.aia), "algorithm": cls.ALGORITHM}

    def record(self, patch: Patch) -> Record:
        from flareless.featurizing.reading.user_record import Record

        return Record(patch, self.settings, self.frame_rules)


@dataclass(frozen=True)
class Habits:
    """What a trial on a few records has shown of a function."""

    shapes: calling.Shapes
    segments: list[str]
    wavelengths: list[int]
    seconds: float


class PixelFunction(WholeRecord):
    """Its hash holds all of its code, so an edit makes a new recipe. It has no `habits` until it has been tried."""

    def __init__(self, name: str, settings: dict[str, Any], code: Code, habits: Habits | None = None) -> None:
        super().__init__(name, settings)
        self.code, self.habits, self.in_worker = code, habits, False
        # New frames or keywords must not compute again a function that never looks at them.
        if not code.mentions(r"aia|\.map\("):
            self.frame_rules = ()
        if not code.mentions("keywords"):
            self.keywords = schemas.PATCH_GEOMETRY

    @classmethod
    def of(cls, code: Code, given: Given) -> Self:
        identity = {"function": code.function, "file": code.main, "code": code.digest}
        return cls(code.function.lower(), cls.settings_of(given) | identity, code)

    @classmethod
    def load(cls, store: Store, recipe_hash: str) -> Self:
        saved, key = recipes.described(store, recipe_hash), f"recipes/{recipe_hash}.zip"
        try:
            code = Code.unpacked(saved["settings"]["function"], saved["settings"]["file"], store.read(key))
        except zipfile.BadZipFile as error:
            raise damaged(store.uri(key), error) from None
        return cls(saved["family"], saved["settings"], code, _stored_habits(store, recipe_hash))

    def recall(self, store: Store) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.habits = _stored_habits(store, self.hash)

    def agree(self, store: Store) -> None:
        """Store its habits. Of shards that start together, the first to get here settles its columns for all."""
        assert self.habits
        store.swap(f"recipes/{self.hash}.trial.json", json.dumps(dataclasses.asdict(self.habits)).encode(), None)
        self.recall(store)

    def save(self, store: Store, names: tuple[str, ...]) -> None:
        if not self.habits:  # There was no record to try it on.
            return
        if not store.keys(f"recipes/{self.hash}.zip"):
            store.write(f"recipes/{self.hash}.zip", self.code.packed())
        super().save(store, names)
        recipes.make_latest(store, self.name, self.hash)

    @property
    def width(self) -> int:
        return sum(map(math.prod, self.habits.shapes.values())) if self.habits else 0

    @classmethod
    def columns(cls, store: Store, stored: StoredRecipe) -> tuple[str, ...]:
        names = []
        for key, shape in _stored_habits(store, stored.hash).shapes.items():
            stem = f"{stored.family}_{key}" if key else stored.family
            names += [f"{stem}_{index:04d}" for index in range(math.prod(shape))] if shape else [stem]
        return tuple(names)

    @property
    def seconds(self) -> float:  # type: ignore[override]
        return self.habits.seconds if self.habits else 0

    @property
    def usual_segments(self) -> tuple[str, ...]:
        return tuple(self.habits.segments) if self.habits else ()

    @property
    def usual_frames(self) -> tuple[FrameRule, ...]:
        return tuple(rule for rule in self.frame_rules if self.habits and rule.wavelength in self.habits.wavelengths)

    @functools.cached_property
    def _function(self) -> Callable[[Record], Any]:
        try:
            with calling.time_limit(_IMPORT_SECONDS, may_exit=False):
                function = self.code.imported()
                for module in self.code.modules():  # Once here, and not again in each task.
                    importlib.import_module(module)
        except (Exception, SystemExit, calling.Overdue) as error:
            cause = calling.explained(error, self.code.folder.name)
            raise FlarelessError(f"{self.code.main} does not run: {cause}") from None
        return function

    def prepare(self) -> None:
        load_readers()
        self.in_worker = True
        _ = self._function

    def call(self, patch: Patch) -> dict[str, Array]:
        function, record = self._function, self.record(patch)
        self.code.put_first()
        try:
            # The logarithm of zero is just a missing value.
            with calling.time_limit(patch.fields[TIMEOUT], self.in_worker), np.errstate(all="ignore"):
                return calling.numbers_of(function(record))
        except (BadInput, StorageError):
            raise
        except (Exception, SystemExit, calling.Overdue) as error:
            if isinstance(error, _PASSING):
                patch.trouble = Trouble.OUT_OF_REACH
            raise calling.Failed(calling.explained(error, self.code.folder.name)) from error

    def compute(self, patch: Patch) -> Row:
        assert self.habits
        return Row(calling.flattened(self.call(patch), self.habits.shapes))


def load_readers() -> None:
    """Their first use compiles them, which must not count towards the function's time limit."""
    for module in ("fits.rice", "fits.scaling", "featurizing.reading.user_record"):
        importlib.import_module(f"flareless.{module}")


def _stored_habits(store: Store, recipe_hash: str) -> Habits:
    return Habits(**store.read_json(f"recipes/{recipe_hash}.trial.json"))
