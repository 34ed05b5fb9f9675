"""What has been read, before it goes into the store."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from flareless.errors import EXAMPLES, BadInput, FlarelessError
from flareless.store import columns, schemas
from flareless.store.schemas import Table
from flareless.store.store import Store

# Files and coverage go last: once they are stored, they vouch for the rest.
_WRITE_ORDER = (
    *(schemas.REGIONS, schemas.RECORDS, schemas.CATALOGUE, schemas.FLARES, schemas.CALIBRATION),
    *(schemas.SUNSPOTS, schemas.NOAA_FORECASTS),
    *(schemas.COVERAGE, schemas.SEGMENT_FILES, schemas.FRAMES, schemas.FETCHED),
)


class Batch:
    def __init__(self) -> None:
        self._parts: dict[str, list[pa.Table]] = defaultdict(list)
        self._rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.reasons: dict[str, list[str]] = {}
        self.passed_over = Counter[str]()
        self.notes: set[str] = set()

    def add(self, table: Table, rows: pa.Table) -> None:
        """Columns that `rows` lacks are null."""
        self._parts[table.name].append(rows)

    def add_row(self, table: Table, row: dict[str, Any]) -> None:
        self._rows[table.name].append(row)
        if len(self._rows[table.name]) == 10_000:
            self._pack(table)

    def _pack(self, table: Table) -> None:
        if rows := self._rows.pop(table.name, None):
            self.add(table, pa.Table.from_pylist(rows, table.schema))

    def has(self, table: Table) -> bool:
        return bool(self._rows.get(table.name)) or any(map(len, self._parts[table.name]))

    def rows(self, table: Table) -> pa.Table:
        self._pack(table)
        parts = [part for part in self._parts[table.name] if len(part)]
        given = pa.concat_tables(parts or [table.schema.empty_table()], promote_options="default")
        lacking = [field for field in table.schema if field.name not in given.column_names]
        nulls = {
            kind: pa.nulls(len(given), kind) for kind in {field.type for field in lacking}
        }  # Shared, to save memory.
        cells = {field.name: nulls[field.type] for field in lacking}
        whole = columns.build(table.schema, cells | dict(zip(given.column_names, given.columns, strict=True)))
        self._parts[table.name] = [whole]
        return whole

    def keep(self, table: Table, rows: columns.Array) -> None:
        self._parts[table.name] = [self.rows(table).filter(rows)]

    def merge(self, other: Batch) -> None:
        for table in _WRITE_ORDER:
            other._pack(table)
            self._parts[table.name] += other._parts[table.name]
        self.notes |= other.notes
        self.passed_over.update(other.passed_over)

    @contextlib.contextmanager
    def reading(self, source: str) -> Iterator[list[str]]:
        """The list of a file's faults, to add to. A fault in the whole file ends the block, and nothing else."""
        self.reasons[source] = []
        try:
            yield self.reasons[source]
        except BadInput as error:
            self.reasons[source] = [str(error)]

    def nothing_read(self, kind: str) -> FlarelessError:
        faults = self.faults()
        hint = ["Name a column that is not recognised with --column NAME=HEADING."] * ("no header" in str(faults))
        return FlarelessError("\n".join([f"no {kind} could be read", *faults[:EXAMPLES], *hint]))

    def faults(self) -> list[str]:
        return [f"{source}: {reason}" for source, found in self.reasons.items() for reason in found]

    def save(self, store: Store, faulty_before: set[str] | None = None) -> None:
        """One who saves many batches passes `faulty_sources`, read once."""
        for table in _WRITE_ORDER:
            store.add(table, self.rows(table))
        faulty = faulty_sources(store) if faulty_before is None else faulty_before
        changed = {source: reasons for source, reasons in self.reasons.items() if reasons or source in faulty}
        rows = {"source": list(changed), "reasons": list(changed.values())}
        store.add(schemas.SET_ASIDE, columns.build(schemas.SET_ASIDE.schema, rows))


def faulty_sources(store: Store) -> set[str]:
    return set(store.table(schemas.SET_ASIDE, [])["source"].to_pylist())
