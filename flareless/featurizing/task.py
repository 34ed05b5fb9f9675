"""The stateless function that a worker runs: a slice of the plan in, its feature rows and canvases out."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flareless import startup
from flareless.errors import BadInput, StorageError
from flareless.fanout.calls import Demand
from flareless.fanout.worker import pace
from flareless.featurizing import kept_canvases
from flareless.featurizing.families import registry
from flareless.featurizing.families.base import Family, Row
from flareless.featurizing.kept_canvases import Keeper, needs_files
from flareless.featurizing.reading.frames import Fields
from flareless.featurizing.reading.patch import Patch, Slot
from flareless.featurizing.reading.prefetch import Prefetched
from flareless.featurizing.reading.rules import Trouble
from flareless.store import columns, schemas
from flareless.store.contents import feature_rows
from flareless.store.storage import meter, objects
from flareless.store.store import Store

_SLOTS_AT_ONCE = 3  # While one slot has the core, the next ones wait for their files.
_REQUESTS_AT_ONCE = 16

Computers = Mapping[Family, Callable[[Patch], Row]]


@dataclass(frozen=True)
class Done:
    record: Fields
    recipe: str
    row: Row
    trouble: Trouble

    @property
    def inputs(self) -> int:
        if self.trouble == Trouble.OUT_OF_REACH:
            return feature_rows.TRY_AGAIN
        fingerprint: int = self.record[self.recipe]
        return feature_rows.unread(fingerprint) if self.trouble else fingerprint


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
    puts: int = 1
    keep_canvases: bool = False

    @property
    def size(self) -> int:
        return self.stop - self.first

    @property
    def output(self) -> str:
        return f"{self.name}-{self.first}-{self.stop}"

    def part(self, first: int, stop: int) -> Task:
        return dataclasses.replace(self, first=self.first + first, stop=self.first + stop)

    def by_family(self) -> list[Task]:
        return [dataclasses.replace(self, recipes=(one,), name=f"{self.name}-{one}") for one in self.recipes]

    def demand(self) -> Demand:
        # A cold worker also reads each recipe, and a few records need several AIA frames.
        return Demand(self.size * self.seconds_each, self.size * self.gets_each + 4 * len(self.recipes), self.puts)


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
def prepared(root: str, recipe_hash: str) -> Family:
    family = registry.load(Store(root), recipe_hash)
    family.prepare()
    return family


def preload(root: str, recipe_hashes: Sequence[str]) -> None:
    """Load kernels and take filter spectra once, before tasks are forked."""
    for recipe_hash in recipe_hashes:
        prepared(root, recipe_hash)
    startup.spare_arrow_the_import_of_pandas()


def frames_near(taken: Any, families: Sequence[Family], first: int, last: int) -> slice:
    """Of frames taken at these sorted times, those that records from `first` to `last` may use."""
    reach = [offset for family in families for rule in family.frame_rules for offset in rule.window(0)] or [0]
    return slice(bisect.bisect_left(taken, first + min(reach)), bisect.bisect_right(taken, last + max(reach)))


def _wanted(record: Fields, families: Sequence[Family]) -> list[Family]:
    return [family for family in families if record[family.hash] is not None]


def _unserved(record: Fields, families: Sequence[Family]) -> list[Family]:
    """Those wanted that no stored canvas serves."""
    return [family for family in families if needs_files(record, family)]


def _remote_segments(records: Sequence[Fields], families: Sequence[Family]) -> list[tuple[str, int]]:
    files = []
    for record in records:
        for name in sorted({name for family in _unserved(record, families) for name in family.usual_segments}):
            if objects.is_remote(record[f"{name}_uri"] or "") and not record[f"{name}_problem"]:
                files.append((record[f"{name}_uri"], record[f"{name}_size"]))
    return files


def open_slot(
    records: Sequence[Fields], near: Sequence[Fields], families: Sequence[Family], fetchers: Executor | None = None
) -> Slot:
    """With `fetchers`, the segments are asked for and the frames are cut now."""
    slot = Slot(near, Prefetched(fetchers, _remote_segments(records, families) if fetchers else ()))
    for record in records:
        slot.add(record, {rule for family in _unserved(record, families) for rule in family.frame_rules})
    if fetchers:
        for rule in dict.fromkeys(rule for family in families for rule in family.usual_frames):
            slot.search(rule)
    return slot


@contextlib.contextmanager
def computing(families: Sequence[Family]) -> Iterator[Computers]:
    """Rows have their values by the end of the block."""
    with contextlib.ExitStack() as stack:
        yield {family: stack.enter_context(family.computing()) for family in families}


def compute_slot(slot: Slot, computers: Computers, keeper: Keeper | None = None) -> list[Done]:
    """A row for each family that a record has a fingerprint for."""
    done = []
    for patch in slot.patches:
        for family in _wanted(patch.fields, list(computers)):
            patch.trouble = Trouble.NONE
            try:
                patch.check_described()
                row = computers[family](patch)
            except BadInput as error:
                row = Row(reason=str(error))
            done.append(Done(patch.fields, family.hash, row, patch.trouble))
        if keeper:
            keeper.add(patch)
        patch.close()
    return done


def extract(records: Sequence[Fields], frames: Sequence[Fields], families: Sequence[Family]) -> list[Done]:
    """The rows of one time slot."""
    with computing(families) as computers:
        return compute_slot(open_slot(records, frames, families), computers)


def slots_of(
    store: Store, records: Sequence[Fields], frames: Sequence[Fields], families: Sequence[Family]
) -> Generator[Slot, None, None]:
    """As many time slots as there is time for, and at least one. Those in a bucket are read ahead."""
    taken = [frame["time"] for frame in frames]
    remote = bool(_remote_segments(records, families))
    with meter.threads(_REQUESTS_AT_ONCE) as fetchers, meter.threads(_SLOTS_AT_ONCE) as openers:
        ahead: deque[Any] = deque()
        served = kept_canvases.fetched(store, records, families)
        for number, (time, group) in enumerate(itertools.groupby(served, lambda record: record["time"])):
            if number and pace.time_is_up():
                break
            near = frames[frames_near(taken, families, time, time)]
            if not remote:
                yield open_slot(list(group), near, families)
                continue
            ahead.append(openers.submit(open_slot, list(group), near, families, fetchers))
            if len(ahead) == _SLOTS_AT_ONCE:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def run_task(task: Task) -> int:
    """Write the rows of the leading time slots that could be done, and return how many records that is."""
    records, frames = _read_slice(task)
    families = [prepared(task.root, recipe_hash) for recipe_hash in task.recipes]
    store, keeper = Store(task.root), Keeper(families if task.keep_canvases else ())
    done, count = [], 0
    with computing(families) as computers, contextlib.closing(slots_of(store, records, frames, families)) as slots:
        try:
            for slot in slots:
                done += compute_slot(slot, computers, keeper)
                count += len(slot.patches)
                if keeper.full:
                    break
        except StorageError:
            if not count:
                raise
    finished = task.part(0, count)
    keeper.write(store, finished.output)  # First, so that no row is left without its canvas.
    _write(finished, done)
    return count


def give_up(task: Task, reason: str) -> None:
    """Set aside a record on which workers keep dying. The next run tries it again."""
    done = []
    for record in _read_slice(task)[0]:
        wanted = [recipe for recipe in task.recipes if record[recipe] is not None]
        done += [Done(record, recipe, Row(reason=reason), Trouble.OUT_OF_REACH) for recipe in wanted]
    _write(task, done)


def _write(task: Task, done: Sequence[Done]) -> None:
    by_recipe = [[one for one in done if one.recipe == recipe] for recipe in task.recipes]
    groups = [table_of(own) for own in by_recipe if own]
    if groups:
        feature_rows.write(Store(task.root), task.output, groups)


def table_of(done: Sequence[Done]) -> pa.Table:
    rows = [one.row for one in done]
    values = [np.empty(0, np.float32) if row.values is None else row.values for row in rows]
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    cells = {
        "harpnum": [one.record["harpnum"] for one in done],
        "time": [one.record["time"] for one in done],
        "recipe": [one.recipe for one in done],
        "inputs": [one.inputs for one in done],
        "computed": [row.values is not None for row in rows],
        "cropped": [row.cropped for row in rows],
        "reason": [row.reason for row in rows],
        "values": pa.ListArray.from_arrays(offsets, np.concatenate(values)),
    }
    return columns.build(schemas.FEATURE_ROWS, cells)
