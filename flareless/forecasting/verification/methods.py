"""Tell the methods in a set of files apart, and find the windows that they share."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.errors import FlarelessError
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import HOUR

MOST_METHODS = 30

_WINDOW = ("time", "target", "least", "horizon", "lead")
# Files that give two probabilities for one window are of different methods. The first of these to part them names them.
_NAMINGS: tuple[Callable[[str], str], ...] = (
    os.path.dirname,
    lambda path: re.sub(r"[-_ .]*(?<![A-Za-z])(19|20)\d\d[-\d_:TZ]*", "", path),  # Without its date.
    str,
)
_MOST_REVISED = 0.1  # A greater share of a file's rows with two probabilities are not corrections.


def named(rows: pa.Table, name: str) -> pa.Table:
    """Rows that name no method get `name`, unless their files disagree."""
    unnamed = pc.equal(rows["method"], "")
    own = rows.filter(unnamed)
    names = [name] * len(own)
    files = own["file"].combine_chunks().dictionary_encode()
    paths = files.dictionary.to_pylist()
    if len(paths) > 1 and _files_disagree(own):
        root = os.path.commonpath(paths)
        for naming in _NAMINGS:
            names = pa.array([naming(os.path.relpath(path, root)) or name for path in paths]).take(files.indices)
            if not _files_disagree(columns.changed(own, method=names)):
                break
    return pa.concat_tables([columns.changed(own, method=names), rows.filter(pc.invert(unnamed))])


def _disagreements(rows: pa.Table) -> pa.Table:
    """A row for each window to which one method gives several probabilities."""
    counted = rows.group_by(["method", *_WINDOW]).aggregate(
        [(name, "count_distinct") for name in ("probability", "file")]
    )
    return counted.filter(pc.field("probability_count_distinct") > 1)


def _files_disagree(rows: pa.Table) -> bool:
    return bool((columns.array(_disagreements(rows), "file_count_distinct") > 1).any())


def distinct(rows: pa.Table) -> pa.Table:
    """One row for each method and window: the last. The rows are in order of method and time."""
    kept = columns.latest(rows, ("method", *_WINDOW))
    if len(kept) < len(rows):
        totals = columns.tally(kept["method"])
        for method, count in columns.tally(_disagreements(rows)["method"]).items():
            if count > max(_MOST_REVISED * totals[method], 1):
                raise FlarelessError(
                    f"{method} gives several probabilities for each of {count:,} windows. If they are of different "
                    "models, regions or days ahead, say which column tells them apart: --column model=HEADING, "
                    "noaa_ar=HEADING or lead_h=HEADING"
                )
    return kept


def keys(rows: pa.Table) -> Array:
    """One sortable integer for each window of one task: whole seconds above 25 bits of target."""
    return (columns.array(rows, "time") // 1000 << 25) + columns.array(rows, "target") + (1 << 24)


def aligned(rows: pa.Table, first: pa.Table) -> pa.Table:
    """Move windows that nearly are the first method's onto them: by up to 15 minutes in a day's window."""
    time, anchors = columns.array(rows, "time"), np.unique(columns.array(first, "time"))
    starts, which = np.unique(time, return_inverse=True)
    nearest = _nearest(anchors, starts)
    mutual = _nearest(starts, nearest) == starts
    close = np.abs(nearest - starts) <= rows["horizon"][0].as_py() * HOUR / 96
    return columns.changed(rows, time=np.where(mutual & close, nearest, starts)[which])


def _nearest(ordered: Array, values: Array) -> Array:
    return ordered[((ordered[1:] + ordered[:-1]) / 2).searchsorted(values)]


def shared(tables: Sequence[pa.Table]) -> list[pa.Table]:
    """Each method's rows for the windows that all have, in one order."""
    own = [keys(rows) for rows in tables]
    values, counts = np.unique(np.concatenate(own), return_counts=True)
    common = values[counts == len(tables)]
    return [rows.filter(np.isin(found, common)) for rows, found in zip(tables, own, strict=True)]
