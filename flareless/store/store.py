"""The store: the only state. Stages add whole objects to it, so any of them can be killed and run again."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flareless.errors import FlarelessError, StorageError, UsageError
from flareless.store import tables
from flareless.store.schemas import FORMAT_VERSION, NRT_FOLDER, Table
from flareless.store.storage import objects
from flareless.store.storage.ranged import RangedFile

MARKER = "flareless.json"
# The folders whose objects are all named by us. Anything else there is litter, or a copy that someone made.
OWN_FOLDERS = (
    *("tables", "features", "feature_index", "feature_withdrawals", "own_features", "canvases"),
    *("results", "verifications", "ledgers"),
)
_OWN_NAME = re.compile(r".*/([0-9a-f-]|_to_)+(\.rows)?\.(parquet|json|pixels)")

Location = str | os.PathLike[str] | None


def damaged(uri: str, cause: object) -> StorageError:
    return StorageError(f"cannot read {uri} ({cause}); restore it, or delete it and run its stage again")


@dataclass(frozen=True)
class Store:
    root: str
    simulated: bool = False
    format: int = field(default=FORMAT_VERSION, compare=False)

    @staticmethod
    def locate(location: Location) -> str:
        location = os.environ.get("FLARELESS_STORE") if location is None else location
        if not location:
            raise UsageError("no store is named: give --store FOLDER or s3://bucket/prefix, or set FLARELESS_STORE")
        return objects.locate(location)

    @classmethod
    def open(cls, location: Location, create: bool = False, simulated: bool = False, write: bool = False) -> Store:
        """Open the store at a folder, s3:// or cos:// address, by default the one in FLARELESS_STORE.

        With `create` or `write`, a read-only folder is refused before any work is done.
        """
        store = cls(cls.locate(location), simulated)
        if (create or write) and os.path.isdir(store.root) and not os.access(store.root, os.W_OK):
            raise StorageError(f"{store.root} is read-only, and this command adds to it; work on a copy")
        try:
            marker = store.read_json(MARKER)
        except NotADirectoryError:
            raise FlarelessError(f"{store.root} is a file; a store is a folder or a bucket") from None
        except FileNotFoundError:
            if not create:
                raise FlarelessError(
                    f"there is no store at {store.root}; `flareless fetch` or `ingest` makes one"
                ) from None
            store.write_json(MARKER, {"format": FORMAT_VERSION, "simulated": simulated})
            return store
        found = marker.get("format") if isinstance(marker, dict) else None
        if not isinstance(found, int):
            raise damaged(store.uri(MARKER), "it names no format")
        if not 1 <= found <= FORMAT_VERSION:
            raise FlarelessError(
                f"{store.root} has store format {found}, and this flareless reads up to format {FORMAT_VERSION}; "
                "upgrade flareless"
            )
        if found < FORMAT_VERSION and (create or write):
            # Earlier releases would pass over what is added from now on, so they must refuse the store.
            store.write_json(MARKER, marker | {"format": FORMAT_VERSION})
            found = FORMAT_VERSION
        return cls(store.root, bool(marker.get("simulated")), found)

    @property
    def near_real_time(self) -> Store:
        return Store(self.uri(NRT_FOLDER))

    def uri(self, key: str) -> str:
        return f"{self.root}/{key}"

    def read(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        return objects.read(self.uri(key), start, length)

    def write(self, key: str, content: Any) -> None:
        objects.write(self.uri(key), content)

    def read_version(self, key: str) -> tuple[bytes, str]:
        return objects.read_version(self.uri(key))

    def swap(self, key: str, content: bytes, version: str | None) -> str | None:
        return objects.swap(self.uri(key), content, version)

    def names(self, folder: str, first: str = "") -> list[str]:
        return objects.names(self.uri(folder), first)

    def remove(self, folder: str) -> None:
        objects.remove(self.uri(folder))

    def delete(self, key: str) -> None:
        objects.delete(self.uri(key))

    def sizes(self, folder: str) -> dict[str, int]:
        """The objects below a folder, in order, without the files that people and their programs leave."""
        found = {entry.uri[len(self.root) + 1 :]: entry.size for entry in objects.entries(self.uri(folder))}
        ours = _OWN_NAME.fullmatch if folder.partition("/")[0] in OWN_FOLDERS else lambda key: "/." not in key
        return {key: size for key, size in found.items() if ours(key)}

    def keys(self, folder: str) -> list[str]:
        return list(self.sizes(folder))

    def read_json(self, key: str) -> Any:
        try:
            return json.loads(self.read(key))
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise damaged(self.uri(key), error) from error

    def write_json(self, key: str, value: Any) -> None:
        self.write(key, json.dumps(value, allow_nan=False).encode())

    @contextlib.contextmanager
    def parquet(self, key: str, content: bytes | None = None) -> Iterator[pq.ParquetFile]:
        """`content` is the object, if it has been read already."""
        uri = self.uri(key)
        try:
            source = pa.BufferReader(content) if content else RangedFile(uri) if objects.is_remote(uri) else uri
            with pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise damaged(uri, error) from error

    def read_parquet(self, key: str, names: Sequence[str] | None = None, content: bytes | None = None) -> pa.Table:
        with self.parquet(key, content) as file:
            if lacking := set(names or ()) - set(file.schema_arrow.names):
                raise damaged(self.uri(key), f"it has no column {min(lacking)}")
            # An Arrow thread that still holds Python's bytes when the process exits would abort it.
            return file.read(names, use_threads=content is None and not objects.is_remote(self.root))

    def write_parquet(self, key: str, row_groups: Sequence[pa.Table], **options: Any) -> None:
        sink = io.BytesIO()  # It grows in place, where Arrow's buffer is copied at each doubling.
        repeating = [one.name for one in row_groups[0].schema if pa.types.is_string(one.type) or one.name == "reading"]
        with pq.ParquetWriter(
            sink, row_groups[0].schema, use_dictionary=repeating, write_page_checksum=True, **options
        ) as writer:
            for group in row_groups:
                writer.write_table(group)
        self.write(key, sink.getbuffer())

    def has(self, table: Table) -> bool:
        return tables.has(self, table)

    def table(self, table: Table, names: Sequence[str] | None = None) -> pa.Table:
        return tables.read(self, table, names)

    def add(self, table: Table, rows: pa.Table) -> None:
        tables.add(self, table, rows)
