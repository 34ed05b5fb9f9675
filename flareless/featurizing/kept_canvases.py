"""Keep the canvases that a task draws, and serve them to later recipes in place of the FITS files.

For each kind of canvas, the plan's column HASH_place says where a record's stored canvas lies, or is null.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.errors import BadInput
from flareless.featurizing.families.base import Family
from flareless.featurizing.reading.frames import Fields
from flareless.featurizing.reading.patch import Patch
from flareless.featurizing.reading.rules import Trouble
from flareless.store.columns import Array
from flareless.store.contents import canvases
from flareless.store.storage import meter
from flareless.store.store import Store

# A task that has drawn so much writes what it has, and hands back the rest of its records.
MOST_BYTES_HELD = 256 << 20


def kinds(families: Sequence[Family]) -> dict[str, list[Family]]:
    """The families that look at each canvas, by its hash."""
    found: dict[str, list[Family]] = {}
    for family in families:
        if family.canvas:
            found.setdefault(family.canvas.hash, []).append(family)
    return found


def located(store: Store, families: Sequence[Family], records: pa.Table, save: bool = False) -> pa.Table:
    """The records of a plan, with the place of each canvas that they need and that was drawn from the same files."""
    for kind, sharing in kinds(families).items():
        inputs = pc.coalesce(*(records[family.hash] for family in sharing)).fill_null(0).to_numpy()
        places = canvases.places(canvases.index(store, kind, save), records, inputs)
        if places.null_count < len(places):
            records = records.append_column(f"{kind}_place", places)
    return records


def needs_files(record: Fields, family: Family) -> bool:
    return record[family.hash] is not None and not (family.canvas and record.get(f"{family.canvas.hash}_place"))


def need_files(records: pa.Table, family: Family) -> Array:
    """`needs_files` of each record."""
    wanted = records[family.hash].is_valid().to_numpy()
    if family.canvas and f"{family.canvas.hash}_place" in records.column_names:
        return wanted & records[f"{family.canvas.hash}_place"].is_null().to_numpy()
    return wanted


def reading(records: pa.Table, families: Sequence[Family]) -> tuple[Array, Array]:
    """The GETs and the bytes that each record's stored canvases take."""
    gets, size = np.zeros((2, len(records)))
    for name in {f"{kind}_place" for kind in kinds(families)}.intersection(records.column_names):
        stored = np.flatnonzero(records[name].is_valid().to_numpy())
        own_gets, own_size = canvases.cost_of_reading(records[name].drop_null())
        gets[stored] += own_gets
        size[stored] += own_size
    return gets, size


def fetched(store: Store, records: Sequence[Fields], families: Sequence[Family]) -> Iterator[Fields]:
    """Each record with its stored canvases, under their hashes. A damaged one loses its place, and is drawn again."""
    names = {kind: f"{kind}_place" for kind in kinds(families)}
    with meter.threads(2 * len(names) + 1) as pool:
        contents = {
            kind: canvases.read(store, kind, [record[name] for record in records if record.get(name)], pool)
            for kind, name in names.items()
        }
        for record in records:
            served = dict(record)
            for kind, name in names.items():
                packed = next(contents[kind]) if record.get(name) else None
                if packed is None:
                    served[name] = None
                else:
                    served[kind] = record[name] | {"packed": packed}
            yield served


class Keeper:
    """Gathers the canvases that one task draws for these families."""

    def __init__(self, families: Sequence[Family]) -> None:
        self._kinds = kinds(families)
        self._kept: dict[str, list[canvases.Kept]] = {}
        self._bytes = 0

    @property
    def full(self) -> bool:
        return self._bytes > MOST_BYTES_HELD

    def add(self, patch: Patch) -> None:
        """Keep each canvas, or the reason that there is none, unless a file could not be read."""
        record = patch.fields
        for kind, sharing in self._kinds.items():
            family = next((one for one in sharing if needs_files(record, one)), None)
            if family is None or family.canvas is None or not record["described"]:
                continue
            key = record["harpnum"], record["time"], record[family.hash]
            patch.trouble = Trouble.NONE
            try:
                drawn = patch.canvas(family.canvas)
                kept = canvases.Kept(*key, packed=drawn.image.pack(), cropped=drawn.cropped)
            except BadInput as error:
                kept = canvases.Kept(*key, reason=str(error))
            if patch.trouble == Trouble.NONE:
                self._kept.setdefault(kind, []).append(kept)
                self._bytes += len(kept.packed)

    def write(self, store: Store, name: str) -> None:
        for kind, kept in self._kept.items():
            canvases.write(store, kind, name, kept)
