"""The reduce stage: records, labels and feature families joined into the rows of a design matrix."""

from __future__ import annotations

import dataclasses
import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.errors import FlarelessError, UsageError
from flareless.learn.data import catalogues
from flareless.learn.data.families import Columns, Shelf, split_names
from flareless.learn.data.labels import Events
from flareless.learn.data.target import Target, flare_class
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.store import Store
from flareless.sun import goes, plausibility, quality, times


@dataclass(frozen=True)
class Dataset:
    """Rows, and the families that give their columns. Values are read only when asked for.

    `records` gains `label` and `group` once labelled. `counts` says what was left out on the way.
    """

    store: Store
    events: Events
    records: pa.Table
    families: dict[str, Columns]
    counts: dict[str, Any]

    def __len__(self) -> int:
        return len(self.records)

    def column(self, name: str) -> Array:
        return columns.array(self.records, name)

    def take(self, rows: Array) -> Dataset:
        return dataclasses.replace(self, records=self.records.take(rows))

    @property
    def distinct_families(self) -> list[Columns]:
        """In the matrix's order: image families last."""
        return sorted({family.key: family for family in self.families.values()}.values(), key=lambda one: one.is_image)

    @property
    def names(self) -> list[str]:
        return [name for family in self.distinct_families for name in family.names]

    def columns_of(self, features: str) -> Array:
        """A feature set's columns. `history:*_24h` takes columns by pattern, and `physical:-usflux` all others."""
        position = {name: index for index, name in enumerate(self.names)}
        chosen = []
        for name in split_names(features):
            every, pattern = self.families[name].names, name.partition(":")[2] or "*"
            matching = fnmatch.filter(every, pattern.removeprefix("-"))
            if matching and pattern.startswith("-"):
                matching = sorted(set(every) - set(matching))
            if not matching:
                raise FlarelessError(f"no column fits {name}; they are {', '.join(every[:40])}")
            chosen += matching
        return np.unique([position[name] for name in chosen])

    def matrix(self, families: Sequence[Columns] | None = None, dtype: Any = float, magnitudes: bool = False) -> Array:
        families = self.distinct_families if families is None else families
        out, at = np.empty((len(self), sum(len(family.names) for family in families)), dtype), 0
        for family in families:
            own = out[:, at : at + len(family.names)]
            family.write(self.store, self.events, self.records, own)
            if magnitudes:
                family.to_magnitudes(own)
            at += len(family.names)
        return out


def kept_records(store: Store, period: tuple[int, int], names: Sequence[str] | None = None) -> tuple[pa.Table, int]:
    """The period's records that pass the quality cuts, and how many do not."""
    records = store.table(schemas.RECORDS, names and ["quality", "obs_vr", *names])
    first, last = columns.array(records, "time").searchsorted(period)
    kept = quality.kept(records[first:last])
    impossible = plausibility.impossible_rows(kept)  # Stores of format 1 took any value.
    if impossible.any() and not store.simulated:
        progress.log.warning(f"Left out {impossible.sum():,} records with a keyword that no real region can have.")
        kept = kept.filter(~impossible)
    return kept, int(last - first) - len(kept)


def no_records(store: Store) -> FlarelessError:
    time = columns.array(kept_records(store, schemas.ALL_TIME, ["harpnum"])[0], "time")
    if not len(time):
        return FlarelessError("the store has no records that pass the quality cuts; fetch or ingest keywords")
    return FlarelessError(
        f"this period has no records that pass the quality cuts; the store's are from {times.spell(time[0])} to "
        f"{times.spell(time[-1])}"
    )


def assemble(
    store: Store,
    feature_sets: Sequence[str] | None,
    period: tuple[int, int],
    scale: str | None = None,
    recipe: str | None = None,
    ready_made: bool = False,
) -> Dataset:
    """The kept records on which every feature set has something to go on, in time order.

    A set with families from `featurize` or the user needs a row of at least one of them; its others are then missing.
    """
    wanted = [split_names(features) for features in feature_sets or []]
    records, rejected = (
        (catalogues.ready_made(store, period, wanted), 0)
        if ready_made
        else kept_records(store, period, schemas.PARAMETERS)
    )
    if not len(records):
        raise no_records(store)
    shelf, time = Shelf(store, records, recipe), columns.array(records, "time")
    wanted = wanted or [shelf.available()]
    families = shelf.families([name for names in wanted for name in names])
    if recipe and not any(family.recipe for family in families.values()):
        raise UsageError(f"--recipe is {recipe!r}, and none of these families comes from `featurize`")
    present = {name: family.has_values(records) for name, family in families.items() if family.chooses_rows}
    usable = np.ones(len(records), bool)
    for names in wanted:
        stored = [present[name] for name in names if name in present]
        if stored:
            usable &= np.any(stored, axis=0)
    if not usable.any():
        raise FlarelessError("no record of this period has these features; run `flareless featurize`")
    most = max((int(rows.sum()) for rows in present.values()), default=0)
    for name, rows in present.items():
        if rows.sum() < 0.9 * most:
            effect = "are left out of every set" if (usable <= rows).all() else "lack its values"
            progress.log.warning(f"{name} has only {rows.sum():,} of {most:,} records; the others {effect}.")
    events = Events(
        store,
        (max(period[0], int(time[0]) // schemas.DAY * schemas.DAY), min(period[1], int(time[-1]) + schemas.DAY)),
        scale,
    )
    counts = {"records": len(records), "rejected": rejected, "without_features": int((~usable).sum())}
    return Dataset(store, events, records if usable.all() else records.filter(usable), families, counts)


def labelled(dataset: Dataset, target: Target, catalogue: str | None = None, seed: int = 0) -> Dataset:
    """The rows with a known label, outside flash phases, or else one of Bobra and Couvidat's catalogues."""
    if catalogue == catalogues.READY_MADE:
        return dataset
    events, harps, time = dataset.events, dataset.column("harpnum"), dataset.column("time")
    flash = events.in_flash_phase(harps, time, min(target.least, goes.M1))
    labels = events.flaring(harps, time, time + target.horizon, target.least)
    unknown = np.isnan(labels) & ~flash
    if (flash | unknown).all():
        raise _no_labels(events, harps, target)
    own = events.of_harps(events.regions)
    flux = own.flux[(own.peak >= events.period[0]) & (own.peak < events.period[1])]
    counts: dict[str, Any] = {"flash_phase": int(flash.sum()), "unknown_label": int(unknown.sum())}
    counts = dataset.counts | counts | {"flares": goes.class_counts(flux)}
    chosen = ~(flash | unknown)
    if catalogue:
        chosen = catalogues.draw(catalogue, events, harps, time, np.where(chosen, labels, np.nan), target, seed)
    records = dataset.records.append_column("label", pa.array(labels == 1))
    records = records.append_column("group", pa.array(events.groups(harps)))
    return dataclasses.replace(dataset, records=records.filter(chosen), counts=counts)


def _no_labels(events: Events, harps: Array, target: Target) -> FlarelessError:
    if not any(harp in events.regions for harp in np.unique(harps).tolist()):
        return FlarelessError(
            "no record has a known label, because their HARPs' NOAA regions are unknown; run "
            "`flareless ingest regions PATH`"
        )
    return FlarelessError(
        f"no record has a known label: no flare list covers their regions and times down to class "
        f"{flare_class(target.least)} on the {events.scale} scale. `flareless sources` shows what each list covers; "
        "add one with `flareless ingest flares PATH`"
    )
