"""The files behind the paths that a user gives: folders, bucket prefixes and archives."""

from __future__ import annotations

import bz2
import csv
import io
import lzma
import os
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip, isal_zlib

from flareless.errors import BadInput, FlarelessError, UsageError
from flareless.store.storage import objects

MAX_UNPACKED_BYTES = 2 << 30
MAX_NESTING = 3
MAX_WORKSHEET_CELLS = 50_000_000

_TAR = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_COMPRESSED: dict[str, Any] = {".gz": igzip.open, ".bz2": bz2.open, ".xz": lzma.open}  # igzip is thrice zlib's speed.
_EXCEL = (".xlsx", ".xlsm")
_UNREADABLE: tuple[Any, ...] = (
    *(BadInput, OSError, EOFError, RuntimeError, UnicodeError),
    *(zlib.error, isal_zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile),
)


@dataclass(frozen=True)
class InputFile:
    """A file where it lies, a member of an archive (with its `content`), or the reason why it cannot be had."""

    name: str
    size: int
    stamp: int
    content: bytes | None = None
    problem: str | None = None

    @property
    def file_name(self) -> str:
        return os.path.basename(self.name)

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        if self.problem:
            raise BadInput(self.problem)
        if self.content is not None:
            return self.content[start : None if length is None else start + length]
        if length is None and self.size > MAX_UNPACKED_BYTES:
            raise BadInput(f"the file has {self.size:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}, so split it")
        try:
            return objects.read(self.name, start, length)
        except OSError as error:
            raise BadInput(f"the file cannot be read: {error.strerror}") from error


def one_or_many(given: Any) -> list[Any]:
    single = isinstance(given, str | os.PathLike) or hasattr(given, "columns") or not isinstance(given, Iterable)
    paths = [given] if single else list(given)
    if not paths:
        raise UsageError("give at least one file or folder")
    return paths


def _of_frame(frame: Any) -> InputFile:
    """A data frame, as the Parquet file that it would be."""
    buffer = io.BytesIO()
    try:
        pq.write_table(pa.table(frame), buffer)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise FlarelessError(f"the data frame cannot be read: {error}") from error
    content = buffer.getvalue()
    stamp = objects.stamp_of(content)
    return InputFile(f"/table-{stamp:016x}", len(content), stamp, content)


def listed(paths: Sequence[Any], outside: str) -> list[InputFile]:
    """Every data frame, and every file under the paths, but for hidden ones and the store's own at `outside`."""
    found = {}
    for path in paths:
        if hasattr(path, "columns"):
            source = _of_frame(path)
            found[source.name] = source
            continue
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"give paths or data frames, not a {type(path).__name__}")
        root = objects.locate(path)
        entries = objects.entries(root)
        if not entries:
            raise FlarelessError(f"{path}: there is no such file, or nothing in it")
        own = f"{outside}/" if not root.startswith(f"{outside}/") else "\0"
        for entry in entries:
            if not _hidden(entry.uri[len(root) :]) and not entry.uri.startswith(own):
                found[entry.uri] = _source(entry.uri, entry.size, entry.stamp)
        if not any(name.startswith(root) for name in found):
            raise FlarelessError(f"{path} holds only hidden files, or the store's own")
    return list(found.values())


def _source(name: str, size: int, stamp: int, content: bytes | None = None) -> InputFile:
    """The store keeps names as UTF-8. A file that has another kind can be found by no worker."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    if text == name or content is not None:
        return InputFile(text, size, stamp, content)
    return InputFile(text, size, stamp, problem="its name is not UTF-8; rename it")


def _hidden(relative: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) and part not in (".", "..") for part in relative.split("/"))


def unpacked(source: InputFile, depth: int = 0) -> Iterator[InputFile]:
    """The file itself, or what is packed in it. Members stay in memory: their names never become paths."""
    if source.problem or not source.name.lower().endswith((*_TAR, ".zip", *_COMPRESSED, *_EXCEL)):
        yield source
        return
    try:
        if source.name.lower().endswith(_EXCEL):
            yield from _worksheets(source)
            return
        if depth == MAX_NESTING:
            raise BadInput(f"archives are nested more than {MAX_NESTING} deep")
        on_disk = source.content is None and not objects.is_remote(source.name)
        with open(source.name, "rb") if on_disk else io.BytesIO(source.read()) as stream:
            for name, member in _members(source.name, stream):
                content = _read_limited(member)
                yield from unpacked(_source(name, len(content), source.stamp, content), depth + 1)
    except _UNREADABLE as error:
        yield InputFile(source.name, source.size, source.stamp, problem=f"the file cannot be unpacked: {error}")


def _read_limited(member: IO[bytes]) -> bytes:
    chunks, size = [], 0
    while chunk := member.read(1 << 20):
        chunks.append(chunk)
        size += len(chunk)
        if size > MAX_UNPACKED_BYTES:
            raise BadInput(f"a member is larger than {MAX_UNPACKED_BYTES:,} bytes")
    return b"".join(chunks)


def _members(name: str, stream: IO[bytes]) -> Iterator[tuple[str, Any]]:
    if name.lower().endswith(_TAR):
        plain: Any = igzip.open(stream) if name.lower().endswith("gz") else stream
        with tarfile.open(fileobj=plain) as tar:
            yield from ((f"{name}/{m.name}", tar.extractfile(m)) for m in tar if m.isfile() and not _hidden(m.name))
        if plain is not stream:
            _read_limited(plain)  # gzip's checksum comes last.
    elif name.lower().endswith(".zip"):
        with zipfile.ZipFile(stream) as archive:
            members = [member for member in archive.namelist() if not member.endswith("/") and not _hidden(member)]
            yield from ((f"{name}/{member}", archive.open(member)) for member in members)
    else:
        stem, suffix = os.path.splitext(name)
        yield stem, _COMPRESSED[suffix.lower()](stream)


def _worksheets(source: InputFile) -> Iterator[InputFile]:
    """Each worksheet that holds anything, as CSV."""
    try:
        import openpyxl
    except ImportError:
        raise BadInput("reading Excel files needs `pip install 'openpyxl>=3.1'`") from None
    content = source.read()
    if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_UNPACKED_BYTES:
        raise BadInput(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            texts = {sheet.title: _as_csv(sheet) for sheet in book.worksheets}
    except Exception as error:  # Its parsers share no base class.
        raise BadInput(str(error)) from error
    filled = {title: text.encode() for title, text in texts.items() if text.strip(',"\r\n')} or {"": b""}
    for title, text in filled.items():
        name = f"{source.name}#{title}" if len(filled) > 1 else source.name
        yield InputFile(name, len(text), source.stamp, text)


def _as_csv(sheet: Any) -> str:
    sheet.reset_dimensions()  # Some programs state them wrongly.
    rows, cells = [], 0
    for row in sheet.iter_rows(values_only=True):
        rows.append(row)
        cells = max(cells, len(row))
        if cells * len(rows) > MAX_WORKSHEET_CELLS:
            raise BadInput(f"a worksheet spans more than {MAX_WORKSHEET_CELLS:,} cells")
    text = io.StringIO()
    csv.writer(text).writerows((*row, *[None] * (cells - len(row))) for row in rows)
    return text.getvalue()
