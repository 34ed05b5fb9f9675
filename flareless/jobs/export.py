"""`export`: tables for the user's own tools."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from flareless import rendering
from flareless.arguments import checked_choice, typed, words
from flareless.errors import FlarelessError, UsageError
from flareless.jobs import canvas_file
from flareless.learn import comparisons
from flareless.learn.data.dataset import Dataset, assemble, kept_records, labelled
from flareless.learn.data.families import split_names
from flareless.learn.data.target import Target
from flareless.store import columns, outputs, schemas
from flareless.store.store import Location, Store
from flareless.sun import goes, times

TABLES = ("records", "flares", "features", "dataset", "canvases")

_VALUES_PER_CHUNK, _ROWS_PER_CHUNK = 1 << 26, 1 << 17


@dataclass(frozen=True)
class Exported(rendering.Tabular):
    """`reasons` counts the canvases that were not kept and could not be drawn again."""

    path: str
    rows: int
    columns: int
    simulated: bool
    reasons: dict[str, int] = field(default_factory=dict)


@typed
def export(
    table: str,
    out: str | os.PathLike[str],
    *,
    store: Location = None,
    features: str | Sequence[str] | None = None,
    horizon: float = 24,
    goes_class: str = "M",
    start: times.When = None,
    end: times.When = None,
    scale: str | None = None,
    recipe: str | None = None,
    groups: bool = False,
) -> Exported:
    """Write `records`, `flares`, `features` or `dataset` (features with labels) to .parquet or .csv.

    Rows are in time order and are streamed, so the table may be larger than memory. `groups` adds the column `group`:
    HARPs that share a NOAA region share their flares, and must stay on one side of a split.

    `canvases` writes what the filters saw to an .arrow file for `CanvasDataset`, always with labels and groups.
    """
    table, features = checked_choice("the table", table, TABLES), "+".join(words(features))
    if (features or recipe or groups) and table in ("records", "flares"):
        raise UsageError(f"--features, --recipe and --groups are for features, dataset and canvases, not for {table}")
    path = canvas_file.output_path(out) if table == "canvases" else outputs.output_path(out, ".parquet", ".csv")
    period, target, scale = times.period(start, end), Target.of(horizon, goes_class), goes.checked_scale(scale)
    opened = Store.open(store)
    if table == "canvases":
        from flareless.jobs.export_canvases import CanvasExport  # It loads the compiled kernels.

        job = CanvasExport(opened, split_names(features) if features else [], recipe, period)
        return Exported(str(path), *job.write(path, target, scale), opened.simulated, dict(job.reasons))
    if table == "records":
        chunks = iter([_records(opened, period)])
    elif table == "flares":
        chunks = iter([_flares(opened, period, scale)])
    else:
        features = "+".join(one for name in words(features) for one in comparisons.fitting(opened, name))
        dataset = assemble(opened, [features] if features else None, period, scale, recipe)
        chunks = _chunks(labelled(dataset, target) if table == "dataset" else dataset, features, groups)
    return Exported(str(path), *outputs.write_table(path, chunks), opened.simulated)


def _records(store: Store, period: tuple[int, int]) -> pa.Table:
    records, _ = kept_records(store, period)
    pairs = (
        store.table(schemas.REGIONS).drop_null().group_by("harpnum", use_threads=False).aggregate([("noaa_ar", "list")])
    )
    numbers = pa.table(
        {"noaa_ars": pa.array([",".join(map(str, own)) for own in pairs["noaa_ar_list"].to_pylist()], pa.string())}
    )
    found = columns.find(columns.array(pairs, "harpnum"), columns.array(records, "harpnum"))
    # An empty cell there would read as an unknown value, which the quality cuts reject.
    records = records.drop_columns([name for name in ("quality", "obs_vr") if records[name].null_count])
    return records.add_column(2, "noaa_ars", columns.take(numbers, found)["noaa_ars"])


def _flares(store: Store, period: tuple[int, int], scale: str | None) -> pa.Table:
    """Flares of C1.0 and above as listed, or with `flux` converted to one scale."""
    listed = goes.distinct(store.table(schemas.FLARES))
    listed = goes.on_scale(listed, scale) if scale else goes.once(listed)
    peak = columns.array(listed, "peak")
    return listed.filter((columns.array(listed, "flux") >= goes.C1) & (peak >= period[0]) & (peak < period[1]))


def _chunks(dataset: Dataset, features: str, groups: bool) -> Iterator[pa.Table]:
    if not dataset.families:
        raise FlarelessError("the store has no features; ingest keywords or flares, or run `flareless featurize`")
    wanted = set(np.array(dataset.names)[dataset.columns_of(features)] if features else dataset.names)
    size = min(max(1, _VALUES_PER_CHUNK // len(dataset.names)), _ROWS_PER_CHUNK)
    for first in range(0, len(dataset), size):
        chunk = dataset.take(np.arange(first, min(first + size, len(dataset))))
        cells = {name: chunk.records[name] for name in ("harpnum", "time")}
        if "label" in chunk.records.column_names:
            cells["label"] = chunk.records["label"].cast(pa.int8())
        if groups:
            cells["group"] = dataset.events.groups(chunk.column("harpnum"))
        for family in chunk.distinct_families:
            values = _by_column(chunk.matrix([family], np.float32 if family.recipe else float))
            cells |= {
                name: pa.array(column, from_pandas=True)
                for name, column in zip(family.names, values, strict=True)
                if name in wanted
            }
        yield pa.table(cells)


def _by_column(values: columns.Array) -> columns.Array:
    """The transpose, made in strips that fit the cache."""
    turned = np.empty(values.shape[::-1], values.dtype)
    for first in range(0, len(values), 128):
        turned[:, first : first + 128] = values[first : first + 128].T
    return turned
