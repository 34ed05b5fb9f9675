"""A worker's part in the trial of a new function."""

from __future__ import annotations

import contextlib
import importlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

from flareless.errors import BadInput
from flareless.fanout.calls import Demand
from flareless.featurizing.families.function import TIMEOUT, PixelFunction, load_readers
from flareless.featurizing.own import calling
from flareless.featurizing.reading.frames import Fields
from flareless.featurizing.reading.patch import Slot
from flareless.featurizing.reading.rules import Trouble
from flareless.store.columns import Array

_MOST_GETS_PER_RECORD = 50


@dataclass(frozen=True)
class Batch:
    """Records, each with the frames near it."""

    family: PixelFunction
    records: Sequence[Fields]
    frames: Sequence[Sequence[Fields]]

    def demand(self) -> Demand:
        return Demand(self.records[0][TIMEOUT], _MOST_GETS_PER_RECORD * len(self.records), 1)


@dataclass
class Attempt:
    """`failed` lays the blame on the function, and `stalled` says that it hung or killed its process."""

    record: Fields
    reason: str | None = None
    trouble: Trouble = Trouble.NONE
    failed: bool = False
    stalled: bool = False
    numbers: dict[str, Array] | None = None
    segments: Sequence[str] = ()
    wavelengths: Sequence[int] = ()
    seconds: float = 0
    first: bool = False


def warm_up(modules: Sequence[str]) -> None:
    """Import libraries once, before tasks are forked. The user's own code, which may crash or hang, is not run here."""
    load_readers()
    for module in modules:
        with contextlib.suppress(ImportError):  # The attempt meets the same fault, and names the user's line.
            importlib.import_module(module)


def attempt(batch: Batch) -> list[Attempt]:
    """It stops after a record on which the function hangs."""
    batch.family.prepare()
    attempts: list[Attempt] = []
    for record, near in zip(batch.records, batch.frames, strict=True):
        patch, began = Slot(near).add(record, batch.family.frame_rules), time.process_time()
        one = Attempt(record, first=not attempts)
        try:
            patch.check_described()
            one.numbers = batch.family.call(patch)
        except BadInput as error:
            one.reason, one.failed = str(error), isinstance(error, calling.Failed)
            one.stalled = isinstance(error.__cause__, calling.Overdue)
        one.trouble, one.seconds = patch.trouble, time.process_time() - began
        one.segments, one.wavelengths = patch.asked()
        attempts.append(one)
        if one.stalled:
            break
    return attempts
