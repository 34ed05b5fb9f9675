"""`export canvases`: what the filters saw, with keys, labels and groups, for the user's own network."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.errors import BadInput, FlarelessError, UsageError
from flareless.features.occupied import Occupied
from flareless.featurizing import kept_canvases, task
from flareless.featurizing.families import registry
from flareless.featurizing.families.banks import Bank
from flareless.featurizing.plan import Plan, make_plan
from flareless.featurizing.reading.patch import Patch
from flareless.jobs import canvas_file
from flareless.learn.data.dataset import Dataset, assemble, labelled
from flareless.learn.data.target import Target
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.contents import feature_rows, recipes
from flareless.store.contents.recipes import StoredRecipe
from flareless.store.store import Store
from flareless.sun.slots import Selection

_RECORDS_AT_ONCE = 1024
_BYTES_PER_CHUNK = 32 << 20


class CanvasExport:
    """The records in force that `featurize` has made a canvas of. Any that it did not keep is drawn from its files.

    After `write`, `reasons` counts the canvases that could no longer be had.
    """

    def __init__(self, store: Store, names: Sequence[str], recipe: str | None, period: tuple[int, int]) -> None:
        index = feature_rows.index(store)
        stored = [one for one in recipes.with_values(store, index) if registry.is_bank(one.family)]
        banks = {one: cast(Bank, registry.load(store, one.hash)) for one in stored}
        if not banks:
            raise FlarelessError("the store has no canvases; run `flareless featurize`")
        names = names or list(dict.fromkeys(one.family for one in stored))
        chosen = [_bank(banks, f"{name}@{recipe}" if recipe and "@" not in name else name) for name in names]
        self._banks = _by_column(names, chosen)
        plan = make_plan(store, list(dict.fromkeys(chosen)), Selection(period))
        keys = columns.record_keys(plan.records)
        has_row = {one: np.isin(keys, _computed_keys(index[one.hash])) for one in stored}
        seen = {
            bank.hash: np.any([has_row[one] for one in stored if banks[one].canvas.hash == bank.canvas.hash], axis=0)
            for bank in chosen
        }
        self._store, self._period, self._plan = store, period, _only(store, plan, seen)
        self._fullest = max(stored, key=lambda one: has_row[one].sum())
        self.reasons = Counter[str]()

    def write(self, path: Path, target: Target, scale: str | None) -> tuple[int, int]:
        """Returns the rows and columns written."""
        records = pa.table(
            {"harpnum": self._plan.records["harpnum"], "time": self._plan.records["time"].cast(schemas.TIME)}
        )
        # Only its flares are wanted, on the scale that `evaluate` would take.
        dataset = assemble(self._store, [f"{self._fullest.family}@{self._fullest.hash}"], self._period, scale)
        keys = _keys(dataclasses.replace(dataset, records=records), target)
        shapes = {name: (bank.CHANNELS, *[bank.settings["size"]] * 2) for name, bank in self._banks.items()}
        notes = {
            "settings": {name: bank.canvas.settings for name, bank in self._banks.items()},
            "horizon_h": target.horizon / schemas.HOUR,
            "least_flux": target.least,
            "simulated": self._store.simulated,
        }
        return canvas_file.write(path, self._chunks(keys), keys.schema, shapes, notes), keys.num_columns + len(shapes)

    def _chunks(self, keys: pa.Table) -> Iterator[pa.Table]:
        rows: dict[int, list[Occupied | None]] = {}
        size, any_read = 0, False
        with progress.bar("export", len(keys), "records") as bar:
            for position, patch in enumerate(self._patches()):
                images = [self._image(patch, name, bank) for name, bank in self._banks.items()]
                if any(images):
                    rows[position], any_read = images, True
                    size += sum(image.pixels.nbytes for image in images if image)
                if size > _BYTES_PER_CHUNK or len(rows) == _RECORDS_AT_ONCE:
                    yield self._chunk(keys, rows)
                    rows, size = {}, 0
                bar.update()
        if not any_read:
            raise FlarelessError(f"no canvas was kept, and none can be drawn again: {next(iter(self.reasons))}")
        if rows:
            yield self._chunk(keys, rows)

    def _chunk(self, keys: pa.Table, rows: dict[int, list[Occupied | None]]) -> pa.Table:
        chunk = keys.take(list(rows))
        for name, images in zip(self._banks, zip(*rows.values(), strict=True), strict=True):
            chunk = chunk.append_column(name, canvas_file.column(images))
        return chunk

    def _patches(self) -> Iterator[Patch]:
        plan = self._plan
        taken = columns.array(plan.frames, "time")
        for first in range(0, len(plan.records), _RECORDS_AT_ONCE):
            records = plan.records[first : first + _RECORDS_AT_ONCE].to_pylist()
            near = plan.frames[task.frames_near(taken, plan.families, records[0]["time"], records[-1]["time"])]
            with contextlib.closing(task.slots_of(self._store, records, near.to_pylist(), plan.families)) as slots:
                for slot in slots:
                    for patch in slot.patches:
                        yield patch
                        patch.close()

    def _image(self, patch: Patch, name: str, bank: Bank) -> Occupied | None:
        if patch.fields[bank.hash] is None:
            return None
        try:
            return patch.canvas(bank.canvas).image
        except BadInput as error:
            self.reasons[f"{name}: {error}"] += 1
            return None


def _computed_keys(rows: pa.Table) -> Array:
    return columns.record_keys(rows.filter(rows["computed"]))


def _bank(banks: dict[StoredRecipe, Bank], name: str) -> Bank:
    """Recipes that differ only in their filters have one canvas, so the family's name is enough for them."""
    family = name.partition("@")[0]
    own = [bank for bank in banks.values() if bank.name == family]
    if not own:
        have = ", ".join(dict.fromkeys(bank.name for bank in banks.values()))
        raise UsageError(f"the store has canvases of {have}, and none of {family}")
    if name == family and len({bank.canvas.hash for bank in own}) == 1:
        return own[0]
    return banks[recipes.pick(list(banks), name)]


def _by_column(names: Sequence[str], banks: Sequence[Bank]) -> dict[str, Bank]:
    """A column has its family's name, or the name as given if the family is asked for twice."""
    count = Counter(bank.name for bank in banks)
    return {name if count[bank.name] > 1 else bank.name: bank for name, bank in zip(names, banks, strict=True)}


def _only(store: Store, plan: Plan, wanted: dict[str, Array]) -> Plan:
    """The plan for these records of each bank, with the places of their stored canvases."""
    fingerprints = {name: pa.array(columns.array(plan.records, name), mask=~rows) for name, rows in wanted.items()}
    records = columns.changed(plan.records, **fingerprints).filter(np.any(list(wanted.values()), axis=0))
    if not len(records):
        raise FlarelessError("no record of this period has a canvas; run `flareless featurize`")
    return dataclasses.replace(plan, records=kept_canvases.located(store, plan.families, records))


def _keys(dataset: Dataset, target: Target) -> pa.Table:
    """A label is null where `evaluate` would leave the row out: it is unknown, or the flare has already begun."""
    keys = dataset.records
    try:
        known = labelled(dataset, target).records
        found = columns.find(columns.record_keys(known), columns.record_keys(keys))
        label = columns.take(known, found)["label"].cast(pa.int8())
    except FlarelessError as error:
        progress.log.warning("The labels are all empty: %s", error)
        label = pa.nulls(len(keys), pa.int8())
    group = pa.array(dataset.events.groups(dataset.column("harpnum")))
    return keys.append_column("label", label).append_column("group", group)
