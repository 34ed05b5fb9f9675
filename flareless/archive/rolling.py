"""Tell a corrected file from one that has moved on to other days, as a service's "last week" does each day."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.readings import row_times
from flareless.store.schemas import DAY
from flareless.sun.spans import Span

Rows = Mapping[str, pa.Table]  # One reading's rows, by table.

_DATED = ("records", "catalogue", "flares", "sunspots", "noaa_forecasts")
_OF_THE_LIST = ("source", "origin", "publisher")
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MOSTLY = 0.8
_A_YEAR = (365, 366, -365, -366)


def row_hashes(rows: pa.Table) -> Array:
    """A number for each row, to compare with others in this process."""
    hashes = np.zeros(len(rows), np.uint64)
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if column.null_count == len(rows):
            cells = np.zeros(len(rows), np.uint64)
        elif pa.types.is_string(column.type):
            coded = pc.dictionary_encode(column.combine_chunks())
            texts = np.array([*map(hash, coded.dictionary.to_pylist()), 0])
            cells = texts[coded.indices.fill_null(-1).to_numpy()].view(np.uint64)
        else:
            values = np.nan_to_num(columns.array(rows, name).astype(float), nan=0.5).view(np.uint64) + np.uint64(1)
            cells = np.where(column.is_valid().to_numpy(), values, np.uint64(0))
        hashes = (hashes ^ cells) * _MIXER
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _content(rows: pa.Table) -> list[int]:
    return list(
        row_hashes(rows.drop_columns([name for name in rows.column_names if name in (*_OF_THE_LIST, "reading")]))
    )


def same_flares(old: Rows, new: Rows) -> bool:
    return all(
        name in old and name in new and set(_content(old[name])) == set(_content(new[name])) for name in {*old, *new}
    )


def not_given_again(old: Rows, new: Rows) -> dict[str, int]:
    counts = {}
    for name, rows in old.items():
        counts[name] = len(set(_content(rows)) - set(_content(new[name]) if name in new else ()))
    return counts


def span_of(given: Rows) -> Span | None:
    """From the first row to the last, with any days that a flare list is stated to cover."""
    edges = []
    for name in set(_DATED) & set(given):
        time = row_times(given[name])
        edges += [int(time.min()), int(time.max())]
    if schemas.COVERAGE.name in given:
        stated = given[schemas.COVERAGE.name]
        stated = stated.filter(stated["stated"].is_valid())
        edges += [*columns.array(stated, "start").tolist(), *(columns.array(stated, "end") - 1).tolist()]
    return (min(edges), max(edges) + 1) if edges else None


def moved_on(old: Rows, new: Rows, rolled_before: bool) -> bool:
    """Whether the new version is of later days, or of other days altogether. Otherwise it is a correction.

    A file that has only lost its first rows was edited, unless it has been seen to roll or is SWPC's last week.
    """
    before, after = span_of(old), span_of(new)
    if before is None or after is None:
        return False
    if any(_same_at_other_times(old[name], new[name]) for name in _DATED if name in old and name in new):
        return False
    if after[1] <= before[0] or after[0] >= before[1]:
        return True
    last_week = "flares" in old and old["flares"]["publisher"][0].as_py() == "SWPC" and np.ptp(before) <= 7 * DAY
    return after[0] > before[0] and (after[1] > before[1] or rolled_before or bool(last_week))


def of_other_regions(old: Rows, new: Rows) -> bool:
    """Whether two versions share no HARP, or no region and no flare, as when one name serves for each in turn."""
    for name, keys in (("records", ["harpnum"]), ("flares", ["noaa_ar", "peak"])):
        if name in old and name in new:
            held = [[set(rows[name][key].drop_null().unique().to_pylist()) for rows in (old, new)] for key in keys]
            return all(before and after and before.isdisjoint(after) for before, after in held)
    return False


def _same_at_other_times(old: pa.Table, new: pa.Table) -> bool:
    """Whether the rows that went are among the rows that came, as when a year or a time zone is mended."""
    (old_looks, old_times), (new_looks, new_times) = ((_undated(rows), row_times(rows)) for rows in (old, new))
    before, after = set(zip(old_looks, old_times, strict=True)), set(zip(new_looks, new_times, strict=True))
    gone, came, stayed = before - after, after - before, before & after
    if not gone or not came or "probability" in old.column_names:  # Forecasts often repeat from day to day.
        return False
    if all(any((look, time + days * DAY) in came for days in _A_YEAR) for look, time in gone):
        return True
    if {look for look, _ in gone} <= {look for look, _ in stayed}:  # Rows that all look alike tell nothing.
        return False
    if len(gone) < 3 and stayed:  # So few could look alike by chance.
        return {(look, time % DAY) for look, time in gone} <= {(look, time % DAY) for look, time in came}
    alike = Counter(look for look, _ in gone) & Counter(look for look, _ in came)
    return alike.total() >= _MOSTLY * max(len(gone), len(came) / 2)


def _undated(rows: pa.Table) -> list[int]:
    """What each row says, apart from when."""
    if "peak" in rows.column_names:
        rise = columns.array(rows, "peak") - row_times(rows)
        return _content(rows.select(["flux", "noaa_ar"]).append_column("rise", pa.array(rise)))
    return _content(rows.drop_columns([field.name for field in rows.schema if field.type == schemas.TIME]))
