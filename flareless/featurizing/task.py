"""The stateless function that a worker runs: a slice of the plan in, one Parquet object out."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flareless import startup
from flareless.fanout.calls import Demand
from flareless.fanout.worker import pace
from flareless.features.recipe import Recipe
from flareless.featurizing import prefetch
from flareless.featurizing.extract import Fields, Prepared, Row, batched, extract_slot
from flareless.store import columns, schemas
from flareless.store.contents import feature_rows, recipes
from flareless.store.storage import objects
from flareless.store.store import Store

# No real fingerprint is zero, so a row that carries this one is tried again by the next run.
TRY_AGAIN = 0

_SLOTS_AT_ONCE = 3  # While one slot waits for an AIA frame, another has the core.
_REQUESTS_AT_ONCE = 16
_LARGEST_PREFETCH = 16 << 20

Done = tuple[Fields, str, Row]


@dataclass(frozen=True)
class Task:
    """Records `first` to `stop` of the plan's slice at `offset`: its records, then its frames."""

    root: str
    recipes: tuple[str, ...]
    name: str
    plan: str
    offset: int
    record_bytes: int
    frame_bytes: int
    first: int
    stop: int
    seconds_each: float
    gets_each: float

    @property
    def size(self) -> int:
        return self.stop - self.first

    def part(self, first: int, stop: int) -> Task:
        return dataclasses.replace(self, first=self.first + first, stop=self.first + stop)

    def demand(self) -> Demand:
        # A cold worker also reads each recipe, and a few records need several AIA frames.
        return Demand(self.size * self.seconds_each, self.size * self.gets_each + 4 * len(self.recipes), 1)


def pack(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    content = sink.getvalue()
    return len(content).to_bytes(8) + pa.compress(content, "zstd", asbytes=True)


def _unpack(packed: bytes) -> pa.Table:
    content = pa.decompress(packed[8:], int.from_bytes(packed[:8]), "zstd")
    return pa.ipc.open_stream(content, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def _read_slice(task: Task) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    content = Store(task.root).read(task.plan, task.offset, task.record_bytes + task.frame_bytes)
    records, frames = _unpack(content[: task.record_bytes]), _unpack(content[task.record_bytes :])
    return records[task.first : task.stop].to_pylist(), frames.to_pylist()


@functools.cache
def prepared(root: str, recipe_hash: str) -> Prepared:
    return Prepared(Recipe(*recipes.load(Store(root), recipe_hash)))


def preload(root: str, recipe_hashes: Sequence[str]) -> None:
    """Load kernels and take filter spectra once, before tasks are forked."""
    for recipe_hash in recipe_hashes:
        prepared(root, recipe_hash)
    startup.spare_arrow_the_import_of_pandas()


def frames_near(taken: Any, wanted: Sequence[Recipe], first: int, last: int) -> slice:
    """Of frames taken at these sorted times, those that records from `first` to `last` may use."""
    reach = [offset for recipe in wanted if recipe.wavelength for offset in recipe.frame_window(0)] or [0]
    return slice(bisect.bisect_left(taken, first + min(reach)), bisect.bisect_right(taken, last + max(reach)))


def extract(slot: Sequence[Fields], frames: Sequence[Fields], ready: Sequence[Prepared]) -> list[Done]:
    return [(slot[at], recipe, row) for (at, recipe), row in sorted(extract_slot(slot, frames, ready).items())]


def _remote_segments(slot: Sequence[Fields], wanted: Sequence[Recipe]) -> list[tuple[str, int]]:
    files = []
    for record in slot:
        for name in sorted({name for one in wanted if record[one.hash] is not None for name in one.segments}):
            if objects.is_remote(record[f"{name}_uri"] or "") and not record[f"{name}_problem"]:
                files.append((record[f"{name}_uri"], record[f"{name}_size"]))
    return [file for file in files if file[1] <= _LARGEST_PREFETCH]


def run_task(task: Task) -> int:
    """Write the rows of as many time slots as there is time for, at least one. Returns how many records that is."""
    records, frames = _read_slice(task)
    loaded = [prepared(task.root, recipe_hash) for recipe_hash in task.recipes]
    wanted, taken = [one.recipe for one in loaded], [frame["time"] for frame in frames]
    slots = [list(slot) for _, slot in itertools.groupby(records, lambda record: record["time"])]
    at_once = _SLOTS_AT_ONCE if _remote_segments(slots[0], wanted) else 1

    def work(slot: Sequence[Fields]) -> list[Done]:
        with prefetch.fetching(fetchers, _remote_segments(slot, wanted)):
            return extract(slot, frames[frames_near(taken, wanted, slot[0]["time"], slot[0]["time"])], ready)

    with (
        batched(loaded) as ready,
        ThreadPoolExecutor(_REQUESTS_AT_ONCE) as fetchers,
        ThreadPoolExecutor(at_once) as workers,
    ):
        started: list[Future[list[Done]]] = []
        for slot in slots:
            if len(started) >= at_once:
                started[-at_once].result()
            if started and pace.time_is_up():
                break
            started.append(workers.submit(work, slot))
        done = [row for future in started for row in future.result()]
    count = sum(map(len, slots[: len(started)]))
    _write(task.part(0, count), done)
    return count


def give_up(task: Task, reason: str) -> None:
    """Set aside a record on which workers keep dying. The next run tries it again."""
    records, _ = _read_slice(task)
    row = Row(reason=reason, lasting=False)
    _write(task, [(record, recipe, row) for record in records for recipe in task.recipes if record[recipe] is not None])


def _write(task: Task, done: Sequence[Done]) -> None:
    groups = [
        _table(recipe, mine)
        for recipe in task.recipes
        if (mine := [(one[0], one[2]) for one in done if one[1] == recipe])
    ]
    feature_rows.write(Store(task.root), f"{task.name}-{task.first}-{task.stop}", groups)


def _table(recipe: str, done: Iterable[tuple[Fields, Row]]) -> pa.Table:
    records, rows = zip(*done, strict=True)
    values = [np.empty(0, np.float32) if row.values is None else row.values for row in rows]
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    cells = {
        "harpnum": [record["harpnum"] for record in records],
        "time": [record["time"] for record in records],
        "recipe": [recipe] * len(rows),
        "inputs": [record[recipe] if row.lasting else TRY_AGAIN for record, row in zip(records, rows, strict=True)],
        "computed": [row.values is not None for row in rows],
        "cropped": [row.cropped for row in rows],
        "reason": [row.reason for row in rows],
        "values": pa.ListArray.from_arrays(offsets, np.concatenate(values)),
    }
    return columns.build(schemas.FEATURE_ROWS, cells)
