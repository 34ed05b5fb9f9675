"""Try a new function on a few records, to learn its columns and what it reads, and to stop early if it never works."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from flareless.errors import BadInput, FlarelessError, Stopped
from flareless.fanout.calls import Work
from flareless.fanout.session import Session
from flareless.featurizing import task
from flareless.featurizing.families.base import Row
from flareless.featurizing.families.function import Habits, PixelFunction
from flareless.featurizing.own import calling
from flareless.featurizing.own.attempt import Attempt, Batch, attempt, warm_up
from flareless.featurizing.plan import Plan
from flareless.featurizing.reading.rules import Trouble
from flareless.store import columns, schemas
from flareless.store.contents import feature_rows
from flareless.store.storage.entry import new_name
from flareless.store.store import Store
from flareless.sun import times

_MOST_RECORDS = 96
_BATCH, _BATCHES_AT_ONCE = 3, 2
_ENOUGH_SUCCESSES = 3
_ENOUGH_FAILURES, _ENOUGH_STALLS = 12, 4


def run(session: Session, family: PixelFunction, plan: Plan) -> list[Attempt]:
    """Give the family its habits."""
    waiting, attempts, size = _sample(family, plan), list[Attempt](), _BATCH
    work = Work(attempt, Batch.demand, functools.partial(warm_up, family.code.modules()))
    while waiting and not _is_enough(attempts):
        batches = [_batch(family, plan, waiting[at : at + size]) for at in range(0, len(waiting), size)]
        outcomes = list(session.run(work, batches[:_BATCHES_AT_ONCE]))
        if not outcomes:
            raise Stopped(f"the budget does not cover a first trial of {family.name}")
        for outcome in outcomes:
            if not outcome.fault:
                attempts += outcome.value
            elif outcome.fault not in ("crash", "timeout"):
                raise FlarelessError(f"{family.name} could not be tried: {outcome.message}")
            elif size == 1:
                reason = f"workers crash on this record: {outcome.message}"
                attempts.append(
                    Attempt(outcome.task.records[0], reason, Trouble.OUT_OF_REACH, failed=True, stalled=True)
                )
        if any(outcome.fault for outcome in outcomes):  # One record at a time finds the one that is to blame.
            size = 1
        waiting = [record for record in waiting if not any(_same(record, one.record) for one in attempts)]
    family.habits = _habits(family, sorted(attempts, key=lambda one: (one.record["time"], one.record["harpnum"])))
    return attempts


def _same(first: Any, second: Any) -> bool:
    return all(first[name] == second[name] for name in ("harpnum", "time"))


def _sample(family: PixelFunction, plan: Plan) -> list[dict[str, Any]]:
    """Records from all over the period. Those that lack the fewest inputs come first."""
    records, lacking = plan.records, np.zeros(len(plan.records))
    for segment in schemas.SEGMENTS:
        lacking += np.array(records[f"{segment}_uri"].is_null()) | np.array(records[f"{segment}_problem"].is_valid())
    lacking[~columns.array(records, "described")] = np.inf
    if family.frame_rules:
        first, last = family.frame_rules[0].window(columns.array(records, "time"))
        taken = columns.array(plan.frames, "time")
        lacking += taken.searchsorted(last, "right") == taken.searchsorted(first)
    order = np.lexsort((np.random.default_rng(0).random(len(records)), lacking))
    return [records[at : at + 1].to_pylist()[0] for at in order[:_MOST_RECORDS]]


def _batch(family: PixelFunction, plan: Plan, records: Sequence[dict[str, Any]]) -> Batch:
    taken = columns.array(plan.frames, "time")
    near = [task.frames_near(taken, [family], record["time"], record["time"]) for record in records]
    return Batch(family, records, [plan.frames[span].to_pylist() for span in near])


def _is_enough(attempts: Sequence[Attempt]) -> bool:
    successes = sum(one.numbers is not None for one in attempts)
    if successes:
        return successes >= _ENOUGH_SUCCESSES
    failures, stalls = sum(one.failed for one in attempts), sum(one.stalled for one in attempts)
    return failures >= _ENOUGH_FAILURES or stalls >= _ENOUGH_STALLS


def _habits(family: PixelFunction, attempts: Sequence[Attempt]) -> Habits:
    good = [one for one in attempts if one.numbers is not None]
    if not good:
        shown = max(attempts, key=lambda one: one.failed)
        raise FlarelessError(
            f"{family.name} gave no values for any of the {len(attempts)} records that it was tried on, so nothing was "
            f"computed. HARP {shown.record['harpnum']} at {times.spell(shown.record['time'])}: {shown.reason}"
        )
    shapes = [calling.shapes_of(one.numbers or {}) for one in good]
    # The first call in a process also pays for compiling.
    seconds = statistics.median([one.seconds for one in good if not one.first] or [good[0].seconds])
    segments = sorted({name for one in good for name in one.segments})
    wavelengths = sorted({wavelength for one in good for wavelength in one.wavelengths})
    return Habits(max(shapes, key=shapes.count), segments, wavelengths, seconds)


def _rows(family: PixelFunction, attempts: Sequence[Attempt]) -> list[task.Done]:
    assert family.habits
    done = []
    for one in attempts:
        row = Row(reason=one.reason)
        if one.numbers is not None:
            try:
                row = Row(calling.flattened(one.numbers, family.habits.shapes))
            except BadInput as error:
                row = Row(reason=str(error))
        done.append(task.Done(one.record, family.hash, row, one.trouble))
    return done


def settle(store: Store, session: Session, family: PixelFunction, plan: Plan) -> None:
    """Try the function, and store its habits and the rows of the records that were tried."""
    attempts = run(session, family, plan)
    family.agree(store)
    feature_rows.write(store, new_name(), [task.table_of(_rows(family, attempts))])
