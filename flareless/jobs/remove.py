"""`remove`: take sources back, so that results are as if they had never come in."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flareless import rendering
from flareless.archive import removal
from flareless.arguments import typed
from flareless.errors import FlarelessError, UsageError
from flareless.featurizing import withdrawal
from flareless.store import schemas, tables
from flareless.store.contents import canvases, own_features
from flareless.store.readings import source_id
from flareless.store.storage import objects
from flareless.store.store import Location, Store
from flareless.tables import inputs


@dataclass(frozen=True)
class Removed(rendering.Tabular):
    """`sources` have a `name` and a `kind`. `image_files` counts those taken from a folder that partly stays."""

    sources: list[dict[str, str]]
    image_files: int

    def table_rows(self) -> list[dict[str, str]]:
        return self.sources


class _Choice:
    """What a user typed: a path, a folder or archive above it, or a name or id from `sources`."""

    def __init__(self, typed: str) -> None:
        self.typed = typed
        path = objects.locate(typed)
        self._names = {typed.rstrip("/") or "/", path, path.removesuffix(".gz")}
        self._below = tuple(name + separator for name in self._names for separator in "/#")

    def __call__(self, name: str) -> bool:
        return name in self._names or name.startswith(self._below)

    def is_source(self, name: str) -> bool:
        return self(name) or source_id(name) == self.typed.lower()


@typed
def remove(sources: Any, *, store: Location = None) -> Removed:
    """Take back sources, each named by the path that was ingested or by its id or name in `sources`.

    A folder or an archive names all that came from it. If any name is unknown, nothing is removed. Your own files are
    never deleted, so to undo a removal, ingest or fetch again.
    """
    given = inputs.one_or_many(sources)
    if not all(isinstance(one, str | os.PathLike) and os.fspath(one).strip() for one in given):
        raise UsageError("name each source by its path, or by its id in `flareless sources`")
    main, choices = Store.open(store, write=True), [_Choice(os.fspath(one)) for one in given]
    stores = [main, main.near_real_time]
    for choice in choices:
        if not any(_holds(one, choice) for one in stores):
            raise FlarelessError(f"{choice.typed} is not a source of this store; `flareless sources` lists them")
    removed: dict[str, str] = {}
    image_files = 0
    for one in stores:
        with withdrawal.following(one):
            image_files += _remove_from(one, choices, removed)
        canvases.discard_unused(one)
    return Removed([{"name": name, "kind": kind} for name, kind in removed.items()], image_files)


def _families(store: Store, choice: _Choice) -> list[str]:
    return [name for name in own_features.versions(store) if choice.is_source(own_features.source_name(name))]


def _holds(store: Store, choice: _Choice) -> bool:
    if _families(store, choice) or any(choice.is_source(reading.name) for reading in tables.sources(store)):
        return True
    if any(row["reasons"] and choice(row["source"]) for row in store.table(schemas.SET_ASIDE).to_pylist()):
        return True
    files = (
        piece for table in (schemas.SEGMENT_FILES, schemas.FRAMES) for piece in tables.pieces(store, table, ["source"])
    )
    return any(choice(name) for piece in files for name in piece["source"].to_pylist())


def _remove_from(store: Store, choices: Sequence[_Choice], removed: dict[str, str]) -> int:
    chosen = [reading for reading in tables.sources(store) if any(one.is_source(reading.name) for one in choices)]
    names = {reading.name for reading in chosen}
    folders = tuple(f"{reading.name}/" for reading in chosen if reading.kind == "images")

    def is_file(name: str) -> bool:
        return any(choice(name) for choice in choices)

    removal.withdraw(store, chosen)
    removed.update({reading.name: reading.kind for reading in chosen})
    for family in (family for choice in choices for family in _families(store, choice)):
        store.remove(f"{own_features.FOLDER}/{family}")
        removed[own_features.source_name(family)] = "features"
    image_files = removal.forget_images(store, is_file)
    for name in removal.forget_faults(store, lambda name: name in names or name.startswith(folders) or is_file(name)):
        if name not in removed and not image_files and not folders:
            removed[name] = "unreadable"
    return image_files
