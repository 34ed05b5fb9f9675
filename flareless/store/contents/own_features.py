"""Feature families that users bring. Each ingest keeps a whole new version, and the latest is the one in use."""

from __future__ import annotations

import functools
import hashlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.schemas import MINUTE
from flareless.store.storage.entry import new_name
from flareless.store.store import Store

FOLDER = "own_features"
# A record stamped 02:00 TAI was taken at 01:59:26 UTC, and tables often give it as plain 02:00.
_EARLY = MINUTE


@dataclass(frozen=True)
class OwnFeatures:
    """`rows` has `harpnum`, `time` and the float64 columns, sorted by the first two. `max_age` is in milliseconds."""

    rows: pa.Table
    max_age: int

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.rows.column_names[2:])

    @functools.cached_property
    def _keys(self) -> Array:
        return _by_harp_and_time(self.rows)

    def rows_for(self, records: pa.Table) -> Array:
        """Each record's row, or −1: its HARP's latest, if that is fresh enough. A later one could tell the future."""
        keys = _by_harp_and_time(records) + _EARLY
        latest = self._keys.searchsorted(keys, "right") - 1
        return np.where((latest >= 0) & (keys - self._keys[latest] < self.max_age), latest, -1)

    def digest(self, period: tuple[int, int]) -> str | None:
        """Names the values of a period, if it has any."""
        time, hashed = columns.array(self.rows, "time"), hashlib.sha256(str(self.max_age).encode())
        within = self.rows.filter((time >= period[0]) & (time < period[1]))
        for name in within.column_names:
            hashed.update(columns.array(within, name).tobytes())
        return hashed.hexdigest()[:16] if len(within) else None


def _by_harp_and_time(table: pa.Table) -> Array:
    """One sortable integer. Two HARPs lie further apart in it than any two times, or any age that can be given."""
    return columns.array(table, "harpnum").astype(np.int64) << 44 | columns.array(table, "time")


def source_name(family: str) -> str:
    """What `sources` calls a family that came from no file."""
    return f"features/{family}"


def versions(store: Store) -> dict[str, str]:
    """Each family's name, and the key of its latest version."""
    return {key.split("/")[1]: key for key in store.keys(FOLDER)}


def load(store: Store, key: str) -> OwnFeatures:
    rows = store.read_parquet(key)
    return OwnFeatures(rows, int(rows.schema.metadata[b"max_age_ms"]))


def described(store: Store) -> dict[str, tuple[list[str], int]]:
    """Each family's columns and its number of rows, without reading them."""
    found = {}
    for name, key in versions(store).items():
        with store.parquet(key) as file:
            found[name] = file.schema_arrow.names[2:], file.metadata.num_rows
    return found


def save(store: Store, name: str, family: OwnFeatures) -> bool:
    """Whether an earlier version has been superseded. The same values again add nothing."""
    key = versions(store).get(name)
    held = load(store, key) if key else None
    if held and held.max_age == family.max_age and held.rows.equals(family.rows):
        return False
    rows = family.rows.replace_schema_metadata({"max_age_ms": str(family.max_age)})
    store.write_parquet(f"{FOLDER}/{name}/{new_name()}.parquet", [rows])
    return held is not None
