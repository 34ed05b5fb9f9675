"""Work out which feature rows are missing or out of date, and cut that work into tasks."""

from __future__ import annotations

import dataclasses
import io
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.featurizing import estimate, inputs, kept_canvases
from flareless.featurizing.estimate import Load
from flareless.featurizing.families.base import Family
from flareless.featurizing.reading.rules import FrameRule
from flareless.featurizing.task import Task, frames_near, pack
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.contents import canvases, feature_rows
from flareless.store.storage import objects
from flareless.store.storage.entry import new_name
from flareless.store.store import Store
from flareless.sun import quality
from flareless.sun.slots import EVERY_RECORD, Selection

_MAX_VALUES_PER_TASK = 1 << 23
_TASKS_PER_WORKER = 4
_FEWEST_WORTH_A_CALL = 4
# By `remote`. There a task must outweigh its start-up and stay well within the timeout.
_TASK_SECONDS = {False: (0.25, math.inf), True: (10, 40)}
_MOST_RECORDS = {False: 256, True: 1024}
_SAMPLES_OF_THE_PERIOD = 16


@dataclass(frozen=True)
class Plan:
    """The records with images that pass the quality cuts, in time order, and the times and reasons of the others.

    `records` has each one's files and keywords, and under each family's hash a fingerprint of its inputs.
    """

    families: Sequence[Family]
    records: pa.Table
    frames: pa.Table
    rejected: pa.Table
    keep_canvases: bool = True

    @property
    def frame_rules(self) -> set[FrameRule]:
        return {rule for family in self.families for rule in family.frame_rules}

    def state(self, index: Mapping[str, pa.Table], family: Family) -> pa.Table:
        """Each record's stored row for a family, with `current` saying whether its inputs are unchanged."""
        stored = index.get(family.hash, feature_rows.NO_ROWS).drop_columns("recipe")
        rows = columns.take(stored, columns.find(columns.record_keys(stored), columns.record_keys(self.records)))
        current = feature_rows.is_current(columns.array(rows, "inputs", 0), columns.array(self.records, family.hash))
        return rows.append_column("current", pa.array(current))

    def missing(self, index: Mapping[str, pa.Table]) -> pa.Table:
        """The records with work to do. A fingerprint is null where the row is up to date."""
        records, any_missing = self.records, np.zeros(len(self.records), bool)
        for family in self.families:
            current = columns.array(self.state(index, family), "current")
            wanted = pa.array(columns.array(records, family.hash), mask=current)
            records = records.set_column(records.column_names.index(family.hash), family.hash, wanted)
            any_missing |= ~current
        pa.default_memory_pool().release_unused()
        return records.filter(any_missing)

    def shard(self, number: int, count: int) -> Plan:
        if count == 1:
            return self
        records, rejected = (table.filter(_in_shard(table, number, count)) for table in (self.records, self.rejected))
        return dataclasses.replace(self, records=records, rejected=rejected)


def _in_shard(table: pa.Table, number: int, count: int) -> Array:
    """A time slot's shard depends on its time alone, and not on what is left to do. Any cadence spreads evenly."""
    mixed = inputs.fingerprint([columns.array(table, "time"), np.zeros(len(table))]) >> np.uint64(32)
    return mixed % np.uint64(count) == number


def reaches(selection: Selection, shard: tuple[int, int], files: pa.Table) -> Array:
    """Which of these segments a run may read."""
    return dataclasses.replace(selection, minutes=schemas.SLOT_MINUTES).keeps(files) & _in_shard(files, *shard)


def make_plan(store: Store, families: Sequence[Family], selection: Selection = EVERY_RECORD) -> Plan:
    segments = {segment for family in families for segment in family.segments}
    keys, files = inputs.segment_files(store, segments, dataclasses.replace(selection, minutes=schemas.SLOT_MINUTES))
    time = columns.array(keys, "time")
    cells = {"harpnum": keys["harpnum"], "time": time}
    for segment, chosen in files.items():
        cells |= {f"{segment}_{name}": chosen[name] for name in chosen.column_names if name != "stamp"}
    carried = dict.fromkeys([*schemas.PATCH_GEOMETRY, *(name for family in families for name in family.keywords)])
    described = store.table(schemas.RECORDS, ["quality", "obs_vr", *carried])
    positions = columns.find(columns.record_keys(described), columns.record_keys(keys))
    described, every = columns.take(described, positions), pa.array(np.arange(len(keys), dtype=np.int32))
    cells |= {"described": positions >= 0} | {name: inputs.shared(described[name], every) for name in carried}
    frames = inputs.frame_pools(store, {rule for family in families for rule in family.frame_rules}, time)
    for family in families:
        marks = [cells["described"], *(columns.array(files[segment], "stamp", 0) for segment in family.segments)]
        marks += [columns.array(described, name, 0).view(np.uint64) for name in family.keywords]
        marks += [inputs.frame_stamps(frames, rule, time) for rule in family.frame_rules]
        cells[family.hash] = inputs.fingerprint(marks)
    reasons = quality.rejections(described)
    kept = np.array(reasons.is_null())
    rejected = pa.table({"time": time, "reason": reasons}).filter(~kept & selection.keeps(keys))
    kept[kept] = selection.keeps(keys.filter(kept))
    return Plan(families, pa.table(cells).filter(kept), frames, rejected)


def places(plan: Plan, records: pa.Table) -> list[str]:
    """The buckets that hold the files which these records need, with "/" for this machine."""
    unserved = {family: kept_canvases.need_files(records, family) for family in plan.families}
    records = records.filter(np.any(list(unserved.values()), axis=0))
    framed = any(family.frame_rules and needed.any() for family, needed in unserved.items())
    tables = [records, plan.frames] if framed else [records]
    uris = [table[name] for table in tables for name in table.column_names if name.endswith("uri")]
    spares = [pc.list_flatten(records[name]) for name in records.column_names if name.endswith("_spares")]
    uris += [pc.struct_field(copies, "uri") for copies in spares]
    found = set()
    for column in uris:
        column = column.drop_null().cast(pa.string())
        while len(column):
            uri = column[0].as_py()
            place = "/".join(uri.split("/")[:3]) + "/" if objects.is_remote(uri) else "/"
            found.add(place)
            here = pc.starts_with(column, place) if place != "/" else pc.invert(pc.match_substring(column, "://"))
            column = column.filter(pc.and_(pc.invert(here), pc.not_equal(column, uri)))
    return sorted(found)


def task_bounds(
    time: Array, load: Load, values_per_record: int, workers: int, remote: bool, affordable_seconds: float = math.inf
) -> Array:
    """Where tasks start: runs of whole time slots, since a slot shares its frames, each with as much work.

    A run that its budget will stop gets short tasks, so as to sample the whole period.
    """
    shortest, longest = _TASK_SECONDS[remote]
    seconds = min(longest, max(affordable_seconds / _SAMPLES_OF_THE_PERIOD, shortest))
    largest = min(_MOST_RECORDS[remote], max(1, _MAX_VALUES_PER_TASK // values_per_record))
    work = np.cumsum(np.maximum(load.seconds / seconds, 1 / largest))
    if remote:
        wide = min(workers, int(load.seconds.sum() / shortest))
    else:
        wide = min(workers * _TASKS_PER_WORKER, len(time) // _FEWEST_WORTH_A_CALL)
    count = max(wide, math.ceil(work[-1] - 1e-6), 1)
    if count > workers:  # No worker idles through the last round.
        count += -count % workers
    starts = work.searchsorted(np.arange(count) * work[-1] / count, "right")
    return np.unique(np.r_[time.searchsorted(time[starts]), len(time)])


def write_tasks(
    store: Store, folder: str, plan: Plan, records: pa.Table, bounds: Array, remote: bool = False
) -> list[Task]:
    """Put each task's inputs in one object, since Lithops caps what a call can carry."""
    key, run, content, tasks = f"{folder}/plan", new_name(), io.BytesIO(), []
    plain = pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in records.schema
    )
    load = estimate.load(plan.families, records, plan.frames, remote)
    pa.default_memory_pool().release_unused()
    # Any canvas may have to be drawn, since a stored one can turn out to be damaged.
    puts = 1 + canvases.PUTS * len(kept_canvases.kinds(plan.families)) if plan.keep_canvases else 1
    hashes = tuple(family.hash for family in plan.families)
    time, taken = columns.array(records, "time"), columns.array(plan.frames, "time")
    for number, (start, stop) in enumerate(itertools.pairwise(bounds.tolist())):
        near, offset = frames_near(taken, plan.families, time[start], time[stop - 1]), content.tell()
        sizes = content.write(pack(records[start:stop].cast(plain))), content.write(pack(plan.frames[near]))
        each = float(load.seconds[start:stop].mean()), float(load.gets[start:stop].mean())
        one = Task(store.root, hashes, f"{run}-{number:06d}", key, offset, *sizes, 0, stop - start, *each)
        tasks.append(dataclasses.replace(one, puts=puts, keep_canvases=plan.keep_canvases))
    store.write(key, content.getbuffer())
    return [tasks[number] for number in spread(len(tasks))]


def spread(count: int) -> list[int]:
    """0 to count − 1 in bit-reversed order, so that a run that stops early has sampled the whole period."""
    return sorted(range(count), key=lambda number: f"{number:032b}"[::-1])
