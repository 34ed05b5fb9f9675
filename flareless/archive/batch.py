"""What has been read, each row under its source, before it goes into the store."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from flareless.archive import versions
from flareless.archive.versions import Source
from flareless.errors import EXAMPLES, BadInput, FlarelessError
from flareless.store import columns, parts, schemas
from flareless.store.readings import UNNAMED
from flareless.store.schemas import Table
from flareless.store.store import Store
from flareless.sun.spans import Span

_ROWS_AT_ONCE = 10_000


class Batch:
    """Rows belong to the `reading` block that is open.

    With `source`, they all belong to that one instead, and add to what it gave before. Images go so, by the folder.
    """

    def __init__(self, source: str | None = None) -> None:
        self._parts: dict[str, list[pa.Table]] = defaultdict(list)
        self._rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._grouped = source is not None
        self.sources: dict[str, Source] = {}
        self._current = UNNAMED if source is None else self._source(source, []).number
        self._unreadable: set[int] = set()
        self.reasons: dict[str, list[str]] = {}
        self.passed_over = Counter[str]()
        self.notes: set[str] = set()

    def _source(self, name: str, replaces: Sequence[Span] | None) -> Source:
        return self.sources.setdefault(name, Source(len(self.sources) + 1, name, replaces))

    @contextlib.contextmanager
    def reading(self, name: str, replaces: Sequence[Span] | None = None) -> Iterator[list[str]]:
        """Read one source, and yield the list of its faults. A fault in the whole of it ends the block, and no more.

        What the same source gave before is withdrawn within `replaces`. By default that is judged from the rows.
        """
        outer = self._current
        if not self._grouped:
            self._current = self._source(name, replaces).number
        self.reasons[name] = []
        try:
            yield self.reasons[name]
        except BadInput as error:
            self.reasons[name] = [str(error)]
            if not self._grouped:
                self._unreadable.add(self._current)
        finally:
            self._current = outer

    def add(self, table: Table, rows: pa.Table) -> None:
        """Columns that `rows` lacks are null."""
        self._parts[table.name].append(rows.append_column("reading", pa.array(np.full(len(rows), self._current))))

    def add_row(self, table: Table, row: dict[str, Any]) -> None:
        self._rows[table.name].append(row | {"reading": self._current})
        if len(self._rows[table.name]) == _ROWS_AT_ONCE:
            self._pack(table)

    def _pack(self, table: Table) -> None:
        if rows := self._rows.pop(table.name, None):
            self._parts[table.name].append(pa.Table.from_pylist(rows, parts.stored_schema(table)))

    def has(self, table: Table) -> bool:
        return bool(self._rows.get(table.name)) or any(map(len, self._parts[table.name]))

    def rows(self, table: Table) -> pa.Table:
        return self._numbered(table).drop_columns("reading")

    def _numbered(self, table: Table) -> pa.Table:
        self._pack(table)
        schema = parts.stored_schema(table)
        filled = [part for part in self._parts[table.name] if len(part)]
        given = pa.concat_tables(filled or [schema.empty_table()], promote_options="default")
        if self._unreadable:
            given = given.filter(~np.isin(columns.array(given, "reading"), list(self._unreadable)))
        lacking = [field for field in schema if field.name not in given.column_names]
        # One array of nulls serves every empty column of its type, to save memory.
        nulls = {kind: pa.nulls(len(given), kind) for kind in {field.type for field in lacking}}
        cells = {field.name: nulls[field.type] for field in lacking}
        whole = columns.build(schema, cells | dict(zip(given.column_names, given.columns, strict=True)))
        self._parts[table.name] = [whole]
        return whole

    def nothing_read(self, kind: str) -> FlarelessError:
        faults = self.faults()
        lines = [f"no {kind} could be read", *faults[:EXAMPLES]]
        if any("no header" in fault for fault in faults):
            lines.append("Name a column that is not recognised with --column NAME=HEADING.")
        return FlarelessError("\n".join(lines))

    def faults(self) -> list[str]:
        return [f"{source}: {reason}" for source, found in self.reasons.items() for reason in found]

    def save(self, store: Store, faulty_before: set[str] | None = None) -> versions.Changes:
        """One who saves many batches passes `faulty_sources`, read once."""
        given = {table.name: self._numbered(table) for table in schemas.SOURCED if self.has(table)}
        readable = [source for source in self.sources.values() if source.number not in self._unreadable]
        changes = versions.save(store, readable, given)
        faulty = faulty_sources(store) if faulty_before is None else faulty_before
        changed = {source: reasons for source, reasons in self.reasons.items() if reasons or source in faulty}
        rows = {"source": list(changed), "reasons": list(changed.values())}
        store.add(schemas.SET_ASIDE, columns.build(schemas.SET_ASIDE.schema, rows))
        return changes


def faulty_sources(store: Store) -> set[str]:
    return set(store.table(schemas.SET_ASIDE, [])["source"].to_pylist())
