"""`flareless.record`: one record of a store, as a pixel function sees it."""

from __future__ import annotations

import numpy as np
import pyarrow.compute as pc

from flareless.arguments import typed
from flareless.errors import FlarelessError, UsageError
from flareless.featurizing import kept_canvases
from flareless.featurizing import plan as planning
from flareless.featurizing.families.function import WholeRecord
from flareless.featurizing.reading.patch import Slot
from flareless.featurizing.reading.user_record import Record
from flareless.featurizing.recipe_file import read_recipes
from flareless.featurizing.request import RecipePath
from flareless.featurizing.task import frames_near
from flareless.store import columns, schemas
from flareless.store.store import Location, Store
from flareless.sun import times
from flareless.sun.slots import Selection


@typed
def record(
    harp: int, time: times.When, *, store: Location = None, recipe: RecipePath = "paper", mask: str | None = None
) -> Record:
    """The record of a HARP within six minutes of `time`, which is UTC unless it ends in _TAI.

    `recipe` and `mask` decide its mask, its AIA frames and its canvas, as they do for `featurize`.
    """
    if time is None:
        raise UsageError("give the record's time, such as 2011-02-15 02:00")
    opened, when = Store.open(store), times.period(time, None)[0]
    file = read_recipes(recipe, mask)[0]
    family = WholeRecord("record", WholeRecord.settings_of(file.shared))
    banks = [one for one in file.families.values() if one.IS_BANK]  # Their stored canvases outlive the files.
    around = (when - schemas.SLOT // 2, when + schemas.SLOT // 2)
    plan = planning.make_plan(opened, [family, *banks], Selection(around, harps=(harp,)))
    if len(plan.rejected):
        raise FlarelessError(f"HARP {harp} at {times.spell(when)} is rejected: {plan.rejected['reason'][0]}")
    if not len(plan.records):
        raise FlarelessError(
            f"the store has no images of HARP {harp} at {times.spell(when)}{_nearest(opened, harp, when)}"
        )
    [fields] = kept_canvases.fetched(opened, kept_canvases.located(opened, banks, plan.records[:1]).to_pylist(), banks)
    near = plan.frames[frames_near(columns.array(plan.frames, "time"), [family], fields["time"], fields["time"])]
    return family.record(Slot(near.to_pylist()).add(fields, family.frame_rules))


def _nearest(store: Store, harp: int, when: int) -> str:
    files = store.table(schemas.SEGMENT_FILES, ["harpnum", "time"])
    held = columns.array(files.filter(pc.equal(files["harpnum"], harp)), "time")
    if not len(held):
        return ", or at any other time"
    return f"; the nearest are at {times.spell(held[np.abs(held - when).argmin()])}"
