"""Which periods a service has given in full, so that they are not asked for again."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc

from flareless.archive.batch import Batch
from flareless.store import columns, schemas
from flareless.store.store import Store
from flareless.sun import spans
from flareless.sun.slots import EVERY_RECORD, Selection
from flareless.sun.spans import Span


def missing(store: Store, series: str, selection: Selection) -> list[Span]:
    """The parts of the period that no earlier fetch gave at this cadence, or at one that includes it."""
    held = store.table(schemas.FETCHED)
    held = held.filter(pc.equal(held["series"], series))
    held = held.filter(selection.minutes % columns.array(held, "minutes") == 0)
    owners = columns.array(held, "harpnum", 0)
    covered = (spans.of_table(held.filter(np.isin(owners, (0, harp)))) for harp in selection.harps or (0,))
    return spans.union(gap for own in covered for gap in spans.gaps(selection.period, own))


def add(batch: Batch, series: str, given: Iterable[Span], selection: Selection = EVERY_RECORD) -> None:
    for start, end in spans.union(given):
        for harp in selection.harps or (None,):
            row = {"series": series, "harpnum": harp, "minutes": selection.minutes, "start": start, "end": end}
            batch.add_row(schemas.FETCHED, row)
