"""Work out which feature rows are missing or out of date, and cut that work into tasks."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.archive.ingest import aia_response
from flareless.errors import FlarelessError
from flareless.features.cutout import PATCH_KEYWORDS
from flareless.features.parameters import SCALE_KEYWORDS
from flareless.features.recipe import Recipe
from flareless.featurizing import estimate
from flareless.featurizing.estimate import Load
from flareless.featurizing.selection import EVERY_RECORD, Selection
from flareless.featurizing.task import Task, frames_near, pack
from flareless.store import columns, schemas, tables
from flareless.store.columns import Array
from flareless.store.storage import objects
from flareless.store.storage.entry import new_name
from flareless.store.store import Store
from flareless.sun import quality

_MAX_VALUES_PER_TASK = 1 << 23
_TASKS_PER_WORKER = 4
_FEWEST_WORTH_A_CALL = 4
# By `cloud`. There a task must outweigh its start-up and stay well within the timeout.
_TASK_SECONDS = {False: (0.25, math.inf), True: (10, 40)}
_MOST_RECORDS = {False: 256, True: 1024}
_SAMPLES_OF_THE_PERIOD = 16


@dataclass(frozen=True)
class Plan:
    """The records with images that pass the quality cuts, in time order.

    `records` has each one's files and geometry, and under each recipe's hash a fingerprint of its inputs.
    """

    recipes: Sequence[Recipe]
    records: pa.Table
    frames: pa.Table
    rejected: dict[str, int]

    def state(self, index: Mapping[str, pa.Table], recipe: Recipe) -> pa.Table:
        """Each record's stored row for a recipe, with `current` saying whether its inputs are unchanged."""
        stored = index.get(recipe.hash, schemas.FEATURE_INDEX.empty_table()).drop_columns("recipe")
        rows = columns.take(stored, columns.find(columns.record_keys(stored), columns.record_keys(self.records)))
        return rows.append_column("current", pc.equal(rows["inputs"], self.records[recipe.hash]).fill_null(False))

    def missing(self, index: Mapping[str, pa.Table]) -> pa.Table:
        """The records with work to do. A fingerprint is null where the row is up to date."""
        records, any_missing = self.records, np.zeros(len(self.records), bool)
        for recipe in self.recipes:
            current = columns.array(self.state(index, recipe), "current")
            wanted = pa.array(columns.array(records, recipe.hash), mask=current)
            records = records.set_column(records.column_names.index(recipe.hash), recipe.hash, wanted)
            any_missing |= ~current
        pa.default_memory_pool().release_unused()
        return records.filter(any_missing)


def make_plan(
    store: Store, recipes: Sequence[Recipe], period: tuple[int, int], selection: Selection = EVERY_RECORD
) -> Plan:
    keys, files = _files(store, {segment for recipe in recipes for segment in recipe.segments}, period, selection)
    cells, stamps = {"harpnum": keys["harpnum"], "time": columns.array(keys, "time")}, {}
    for segment in sorted(files):
        chosen = _chosen_files(pa.concat_tables(files.pop(segment)).combine_chunks(), columns.record_keys(keys))
        cells |= {f"{segment}_{name}": chosen[name] for name in ("uri", "size", "problem")}
        stamps[segment] = columns.array(chosen, "stamp", 0)
        pa.default_memory_pool().release_unused()
    described = store.table(schemas.RECORDS, ["quality", "obs_vr", *schemas.PATCH_GEOMETRY])
    positions = columns.find(columns.record_keys(described), columns.record_keys(keys))
    described = columns.take(described, positions)
    rejections, every = quality.rejections(described), pa.array(np.arange(len(keys), dtype=np.int32))
    cells |= {"described": positions >= 0} | {name: _shared(described[name], every) for name in schemas.PATCH_GEOMETRY}
    frames = _frames(store, recipes)
    for recipe in recipes:
        needed = PATCH_KEYWORDS if recipe.wavelength else SCALE_KEYWORDS if recipe.family == "computed" else ()
        inputs = [cells["described"], *(stamps[segment] for segment in recipe.segments)]
        inputs += [columns.array(described, name, 0.0).view(np.uint64) for name in needed]
        inputs += [_frame_stamps(frames, recipe, cells["time"])] if recipe.wavelength else []
        cells[recipe.hash] = _fingerprint(inputs)
    return Plan(recipes, pa.table(cells).filter(rejections.is_null()), frames, columns.tally(rejections))


def _files(
    store: Store, segments: set[str], period: tuple[int, int], selection: Selection
) -> tuple[pa.Table, dict[str, list[pa.Table]]]:
    """The selected records that have any file, and the files of each wanted segment."""
    files: dict[str, list[pa.Table]] = {segment: [] for segment in segments}
    records = []
    for whole in itertools.chain(
        [schemas.SEGMENT_FILES.schema.empty_table()], tables.pieces(store, schemas.SEGMENT_FILES)
    ):
        piece = whole.filter(selection.keeps(whole, period))
        keys = columns.record_keys(piece)
        records.append(piece.select(["harpnum", "time"]).take(np.unique(keys, return_index=True)[1]))
        kept = {name: piece[name] for name in ("size", "problem", "stamp", "registered")}
        narrow = pa.table(kept | {"key": keys, "uri": _uris(store, piece)})
        for segment in segments:
            files[segment].append(narrow.filter(pc.equal(piece["segment"], segment)))
    every = pa.concat_tables(records)
    return every.take(np.unique(columns.record_keys(every), return_index=True)[1]), files


def _chosen_files(files: pa.Table, keys: Array) -> pa.Table:
    """Each record's file. Of several, a sound one wins, and then the last registered."""
    file_keys, sound = columns.array(files, "key"), files["problem"].is_null().to_numpy()
    order = np.lexsort((columns.array(files, "registered"), sound, file_keys))
    best = order[columns.run_bounds(file_keys[order])[1:] - 1]
    positions = np.r_[best, -1][columns.find(file_keys[best], keys)]
    uris = _shared(files["uri"], pa.array(positions.astype(np.int32), mask=positions < 0))
    return columns.take(files.select(["size", "problem", "stamp"]), positions).append_column("uri", uris)


def _shared(values: pa.ChunkedArray, positions: pa.Array) -> pa.Array:
    """The values at these positions, as a dictionary: held once, however the plan is filtered."""
    return pa.DictionaryArray.from_arrays(
        positions, values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    )


def _uris(store: Store, files: pa.Table) -> pa.ChunkedArray:
    return pc.coalesce(pc.binary_join_element_wise(store.root, files["copy"], "/"), files["source"])


def _fingerprint(inputs: Sequence[Array]) -> Array:
    mixed = np.zeros(len(inputs[0]), np.uint64)
    for values in inputs:
        mixed = (mixed ^ values.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return mixed | np.uint64(1)


def _frames(store: Store, recipes: Sequence[Recipe]) -> pa.Table:
    """For each AIA recipe, the frames of its wavelength with their degradation. Sorted by time."""
    parts = [pa.table({"time": pa.array([], pa.int64())})]
    if not any(recipe.wavelength for recipe in recipes):
        return parts[0]
    registered, response = store.table(schemas.FRAMES), store.table(schemas.CALIBRATION)
    for recipe in (recipe for recipe in recipes if recipe.wavelength):
        frames = registered.filter(pc.equal(registered["wavelength"], recipe.wavelength))
        time, version = columns.array(frames, "time"), recipe.settings["calibration"]
        degradation = np.ones(len(frames))
        if version != "none" and len(frames):
            degradation = aia_response.degradation(_epochs(response, version, recipe), time)
        uncovered = pa.array(
            ["the calibration table does not cover its date"] * len(frames), pa.string(), degradation > 0
        )
        cells = {
            name: frames[name] for name in ("stamp", "size", "width", "height", "exptime", *schemas.FRAME_GEOMETRY)
        }
        cells |= {"time": time, "uri": _uris(store, frames), "problem": pc.coalesce(frames["problem"], uncovered)}
        parts.append(pa.table(cells | {"recipe": pa.repeat(recipe.hash, len(frames)), "degradation": degradation}))
    return pa.concat_tables(parts[1:]).sort_by("time")


def _epochs(response: pa.Table, version: int, recipe: Recipe) -> pa.Table:
    epochs = aia_response.epochs_of(response, version, recipe.wavelength or 0)
    if not len(epochs):
        raise FlarelessError(
            f"{recipe.family} needs version {version} of AIA's response table, and the store lacks it. Run `flareless "
            f"ingest calibration FILE` with SolarSoft's sdo/aia/response/aia_V{version}_*_response_table.txt, or set "
            'calibration = "none" under [aia] in a recipe'
        )
    return epochs


def _frame_stamps(frames: pa.Table, recipe: Recipe, time: Array) -> Array:
    """A number that changes when any frame in a record's window does, or its calibration."""
    mine = frames.filter(pc.equal(frames["recipe"], recipe.hash))
    degradation = columns.array(mine, "degradation").astype(np.float32).view(np.uint32)
    running = np.cumsum(np.r_[np.uint64(0), _fingerprint([columns.array(mine, "stamp"), degradation])])
    first, last = recipe.frame_window(time)
    taken = columns.array(mine, "time")
    return running[taken.searchsorted(last, "right")] - running[taken.searchsorted(first)]


def places(plan: Plan, records: pa.Table) -> list[str]:
    """The buckets that hold these records' files, with "/" for this machine."""
    uris = [table[name] for table in (records, plan.frames) for name in table.column_names if name.endswith("uri")]
    found = set()
    for column in uris:
        column = column.drop_null().cast(pa.string())
        while len(column):
            uri = column[0].as_py()
            found.add(place := "/".join(uri.split("/")[:3]) + "/" if objects.is_remote(uri) else "/")
            here = pc.starts_with(column, place) if place != "/" else pc.invert(pc.match_substring(column, "://"))
            column = column.filter(pc.and_(pc.invert(here), pc.not_equal(column, uri)))
    return sorted(found)


def task_bounds(
    time: Array, load: Load, values_per_record: int, workers: int, cloud: bool, affordable_seconds: float = math.inf
) -> Array:
    """Where tasks start: runs of whole time slots, since a slot shares its frames, each with as much work.

    A run that its budget will stop gets short tasks, so as to sample the whole period.
    """
    shortest, longest = _TASK_SECONDS[cloud]
    seconds = min(longest, max(affordable_seconds / _SAMPLES_OF_THE_PERIOD, shortest))
    largest = min(_MOST_RECORDS[cloud], max(1, _MAX_VALUES_PER_TASK // values_per_record))
    work = np.cumsum(np.maximum(load.seconds / seconds, 1 / largest))
    if cloud:
        wide = min(workers, int(load.seconds.sum() / shortest))
    else:
        wide = min(workers * _TASKS_PER_WORKER, len(time) // _FEWEST_WORTH_A_CALL)
    count = max(wide, math.ceil(work[-1] - 1e-6), 1)
    count += -count % workers * (count > workers)  # No worker idles through the last round.
    starts = work.searchsorted(np.arange(count) * work[-1] / count, "right")
    return np.unique(np.r_[time.searchsorted(time[starts]), len(time)])


def write_tasks(
    store: Store, folder: str, plan: Plan, records: pa.Table, bounds: Array, cloud: bool = False
) -> list[Task]:
    """Put each task's inputs in one object, since Lithops caps what a call can carry."""
    key, run, content, tasks = f"{folder}/plan", new_name(), io.BytesIO(), []
    plain = pa.schema([field.with_type(getattr(field.type, "value_type", field.type)) for field in records.schema])
    load = estimate.load(plan.recipes, records, plan.frames, cloud)
    pa.default_memory_pool().release_unused()
    hashes = tuple(recipe.hash for recipe in plan.recipes)
    time, taken = columns.array(records, "time"), columns.array(plan.frames, "time")
    for number, (start, stop) in enumerate(itertools.pairwise(bounds.tolist())):
        near, offset = frames_near(taken, plan.recipes, time[start], time[stop - 1]), content.tell()
        sizes = content.write(pack(records[start:stop].cast(plain))), content.write(pack(plan.frames[near]))
        each = float(load.seconds[start:stop].mean()), float(load.gets[start:stop].mean())
        tasks.append(Task(store.root, hashes, f"{run}-{number:06d}", key, offset, *sizes, 0, stop - start, *each))
    store.write(key, content.getbuffer())
    return [tasks[number] for number in spread(len(tasks))]


def spread(count: int) -> list[int]:
    """0 to count − 1 in bit-reversed order, so that a run that stops early has sampled the whole period."""
    return sorted(range(count), key=lambda number: f"{number:032b}"[::-1])
