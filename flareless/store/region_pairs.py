"""Which NOAA regions a HARP holds, when its sources disagree."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from flareless.store import columns, schemas
from flareless.store.readings import InForce


@dataclass
class _Statement:
    """What one reading says of one HARP."""

    order: int
    first: int
    last: int
    complete: bool
    rows: list[int] = field(default_factory=list)

    def corrects(self, other: _Statement) -> bool:
        """A HARP gains regions as it ages, so a table of other days adds to what is known."""
        same_days = self.first <= other.last and other.first <= self.last
        return self.order > other.order and same_days and (self.complete or not other.complete)


def settled(given: pa.Table, in_force: InForce) -> pa.Table:
    """The later word on a HARP corrects the earlier. That it has no region never does: numbers are given late."""
    readings, harps = columns.array(given, "reading"), columns.array(given, "harpnum")
    numbered = given["noaa_ar"].is_valid().to_numpy()
    basis = columns.array(given, "basis", "")
    stands = numbered | ~np.isin(harps, harps[numbered])
    stands &= (basis != schemas.NOT_IN_THE_MAP) | ~np.isin(harps, harps[basis != schemas.NOT_IN_THE_MAP])

    order, (first, last) = in_force.order(readings), in_force.period(readings)
    by_harp: dict[int, dict[int, _Statement]] = defaultdict(dict)
    for row in np.flatnonzero(numbered & np.isin(harps, _disputed(given.filter(numbered)))).tolist():
        statement = _Statement(order[row], first[row], last[row], basis[row] != schemas.ONE_OF_ITS_REGIONS)
        by_harp[harps[row]].setdefault(readings[row], statement).rows.append(row)
    for statements in by_harp.values():
        for statement in statements.values():
            if any(other.corrects(statement) for other in statements.values()):
                stands[statement.rows] = False
    complete_last = (basis[stands] == "").astype(int)
    return columns.latest(given.filter(stands), schemas.REGIONS.key, rank=complete_last)


def _disputed(numbered: pa.Table) -> columns.Array:
    """The HARPs to which not every reading gives every region."""
    counts = numbered.group_by("harpnum").aggregate(
        [("reading", "count_distinct"), ("noaa_ar", "count_distinct"), ("noaa_ar", "count")]
    )
    agreed = columns.array(counts, "reading_count_distinct") * columns.array(counts, "noaa_ar_count_distinct")
    return columns.array(counts, "harpnum")[agreed != columns.array(counts, "noaa_ar_count")]
