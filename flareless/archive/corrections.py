"""A flare list or region map that is ingested again corrects what it gave before.

Rows that it no longer gives are withdrawn. A path may also hold a rolling list, or by now another list altogether.
So new content speaks only for its own HARPs or stretch of time, and for that only if it has half of the earlier peaks.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.archive.batch import Batch
from flareless.store import columns, schemas, tables
from flareless.store.columns import Array
from flareless.store.storage import objects
from flareless.store.store import Store
from flareless.tables.inputs import InputFile

_TABLES = (schemas.FLARES, schemas.COVERAGE, schemas.REGIONS)


def signed(own: Batch, source: InputFile) -> Batch:
    """One file's rows, marked with its path and content."""
    marks, batch = {"origin": source.name, "digest": f"{objects.stamp_of(source.read()):016x}"}, Batch()
    for table in (table for table in _TABLES if own.has(table)):
        rows = own.rows(table)
        batch.add(table, columns.changed(rows, **{name: pa.repeat(mark, len(rows)) for name, mark in marks.items()}))
    batch.notes, batch.passed_over = own.notes, own.passed_over
    return batch


def withdrawals(store: Store, files: Sequence[Batch]) -> Batch:
    """The stored rows of these files' earlier readings, withdrawn. Add them first: rows given again then stand."""
    held, batch = {table.name: tables.read(store, table, provenance=True) for table in _TABLES}, Batch()
    known = {mark for rows in held.values() for name in ("origin", "digest") for mark in rows[name].unique().tolist()}
    for own in files:
        given = [own.rows(table) for table in _TABLES if own.has(table)]
        origin, digest = (given[0][name][0].as_py() for name in ("origin", "digest")) if given else ("", "")
        for table in _TABLES if origin in known or digest in known else ():
            rows = held[table.name]
            same_path, same_content = (
                pc.equal(rows[name], mark).fill_null(False).to_numpy()
                for name, mark in (("origin", origin), ("digest", digest))
            )
            # Two empty lists have one content, and each has its own days.
            same_content = same_content & (own.has(schemas.FLARES) or own.has(schemas.REGIONS))
            same_path = same_path.copy()
            same_path[same_path] = _within_reach(own, table, rows.filter(same_path))
            stale = rows.filter(same_content | same_path)
            batch.add(table, columns.changed(stale, withdrawn=np.ones(len(stale), bool)))
    return batch


def _within_reach(own: Batch, table: schemas.Table, rows: pa.Table) -> Array:
    if table is schemas.REGIONS:
        return np.isin(columns.array(rows, "harpnum"), columns.array(own.rows(table), "harpnum"))
    peaks = columns.array(own.rows(schemas.FLARES), "peak")
    if table is schemas.COVERAGE or not len(peaks):
        return np.zeros(len(rows), bool)
    peak, regions = columns.array(rows, "peak"), columns.array(own.rows(schemas.COVERAGE), "noaa_ar", 0)
    of_its_region = np.isin(columns.array(rows, "noaa_ar", 0), regions) | (0 in regions)
    within = (peak >= peaks.min()) & (peak <= peaks.max()) & of_its_region
    return within & (2 * np.isin(peak[within], peaks).sum() >= within.sum())
