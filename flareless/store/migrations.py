"""Read the parts of store format 1 as today's. They are never rewritten, so a read-only store opens too.

Format 1 kept the path of flare lists and region maps, so each of those is a source. Its other rows make one source
for each kind of data.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from flareless.store import columns, parts, schemas
from flareless.store.parts import Objects, Parts
from flareless.store.readings import Reading
from flareless.store.schemas import COVERAGE, DAY, FLARES, REGIONS, Table
from flareless.store.storage.entry import stamp_of

_KEYS = {
    "regions": ("harpnum", "noaa_ar"),
    "flares": ("peak", "flux", "scale", "noaa_ar", "start", "source"),
    "coverage": ("start", "end", "noaa_ar", "with_regions", "source"),
}
_KINDS = {
    **dict.fromkeys(("records", "catalogue", "regions"), "keywords"),
    **dict.fromkeys(("flares", "coverage"), "flares"),
    **dict.fromkeys(("segments", "frames"), "images"),
    "calibration": "calibration",
}
_DAILY_FILE = re.compile(r"\d{8}events", re.IGNORECASE)


def old_parts(found: Parts) -> Parts:
    return {key: content for key, content in found.items() if not parts.has_readings(key)}


def _name(kind: str) -> str:
    return f"earlier/{kind}"


def _number(name: str) -> int:
    return -1 - (stamp_of(name.encode()) >> 2)


def _stored(store: Objects, table: Table, found: Parts, names: Sequence[str] | None = None) -> pa.Table:
    """The rows that format 1 would have shown, as it stored them."""
    if table.name in _KEYS:
        given = pa.concat_tables([store.read_parquet(key, None, content) for key, content in found.items()])
        shown = columns.latest(given, _KEYS[table.name])
        shown = shown.filter(~columns.array(shown, "withdrawn", False))
        return _under_each_source(given, shown) if table is REGIONS else shown
    pieces = [store.read_parquet(key, old_names(table, names), content) for key, content in found.items()]
    if len(pieces) == 1:
        return pieces[0]
    return columns.latest(pa.concat_tables(pieces), table.key, table.latest == "cell")


def _under_each_source(given: pa.Table, shown: pa.Table) -> pa.Table:
    """A pair that a keyword table and a map both gave outlasts the removal of either."""
    given = columns.latest(given, (*REGIONS.key, "origin"))
    pairs, standing = (
        columns.array(rows, "harpnum").astype(np.int64) << 32 | columns.array(rows, "noaa_ar", 0)
        for rows in (given, shown)
    )
    return given.filter(np.isin(pairs, standing) & ~columns.array(given, "withdrawn", False))


def old_names(table: Table, names: Sequence[str] | None) -> list[str]:
    return [name for name in names or table.schema.names if name not in ("reading", "corrected")]


def rows(store: Objects, table: Table, found: Parts, names: Sequence[str]) -> pa.Table:
    """The rows of format 1's parts, with today's columns `names`."""
    given = _stored(store, table, found, names)
    return upgraded(table, _claims(store, given) if table is COVERAGE else given, names)


def upgraded(table: Table, given: pa.Table, names: Sequence[str]) -> pa.Table:
    cells: dict[str, Any] = dict(zip(given.column_names, given.columns, strict=True))
    if table.name in _KEYS:
        origins = [origin or _name(_KINDS[table.name]) for origin in given["origin"].to_pylist()]
        numbers = {origin: _number(origin) for origin in set(origins)}
        cells["reading"] = [numbers[origin] for origin in origins]
    elif table is schemas.FETCHED:  # JSOC's series have a dot in their names.
        cells["reading"] = [
            _number(_name("keywords" if "." in one else "flares")) for one in given["series"].to_pylist()
        ]
    else:
        cells["reading"] = np.full(len(given), _number(_name(_KINDS[table.name])))
    if table in (FLARES, COVERAGE):
        lists = list(zip(given["origin"].to_pylist(), given["source"].to_pylist(), strict=True))
        cells["origin"] = [origin or source for origin, source in lists]
        cells["publisher"] = [_publisher(origin, source or "") for origin, source in lists]
    if table is REGIONS:  # Format 1 did not say whether a map had listed such a HARP, or passed over it.
        implied = given["origin"].is_valid().to_numpy() & given["noaa_ar"].is_null().to_numpy()
        cells["basis"] = [schemas.NOT_IN_THE_MAP if one else None for one in implied]
    schema = parts.stored_schema(table)
    return columns.build(pa.schema(schema.field(name) for name in names), cells)


@functools.lru_cache(1)
def _publisher(origin: str | None, source: str) -> str | None:
    if origin is None and source.startswith("HEK"):
        return "HEK"
    if source.lower().startswith("goes_xrs_report"):
        return "NGDC"
    return "SWPC" if _DAILY_FILE.match(source) else None


def _claims(store: Objects, covered: pa.Table) -> pa.Table:
    """Format 1 stored what it took a list to cover. An edge on a flare's day was the list's own, not the user's."""
    found = old_parts(parts.listed(store, FLARES))
    flares = _stored(store, FLARES, found) if found else FLARES.schema.empty_table()
    summary = flares.group_by("origin").aggregate([("noaa_ar", "count_distinct")])
    flare_days = set(zip(flares["origin"].to_pylist(), (columns.array(flares, "peak") // DAY).tolist(), strict=True))
    regions = dict(zip(summary["origin"].to_pylist(), summary["noaa_ar_count_distinct"].to_pylist(), strict=True))
    stated: list[str | None] = []
    whole_sun = []
    spans = zip(columns.array(covered, "start") // DAY, (columns.array(covered, "end") - 1) // DAY, strict=True)
    for row, span in zip(covered.select(["origin", "source", "noaa_ar"]).to_pylist(), spans, strict=True):
        if _publisher(row["origin"], row["source"] or "") in ("HEK", "SWPC"):
            stated.append(schemas.BY_PUBLISHER)
        else:
            stated.append(None if any((row["origin"], day) in flare_days for day in span) else schemas.BY_USER)
        whole_sun.append(row["noaa_ar"] is None and regions.get(row["origin"]) == 1)
    covered = covered.append_column("stated", pa.array(stated, pa.string()))
    return covered.append_column("whole_sun", pa.array(whole_sun, pa.bool_()))


def readings(store: Objects) -> Iterator[Reading]:
    """The sources of format 1's rows. A change to one is recorded in the `sources` table, like any other."""
    seen = set()
    for table in schemas.SOURCED:
        found = old_parts(parts.listed(store, table))
        if not found or table.name not in _KINDS:
            continue
        given: list[dict[str, Any]] = [{"origin": None, "digest": None}]
        if table.name in _KEYS:
            given = _stored(store, table, found).group_by("origin").aggregate([("digest", "max")]).to_pylist()
        for row in given:
            name = row["origin"] or _name(_KINDS[table.name])
            kind = "regions" if row["origin"] and table is REGIONS else _KINDS[table.name]
            if name not in seen:
                seen.add(name)
                yield Reading(_number(name), -1, name, kind, row.get("digest_max"))
