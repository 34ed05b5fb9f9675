"""Objects as files. Each operation is metered as the request that it would be in a bucket."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from flareless.errors import StorageError
from flareless.store.storage import meter
from flareless.store.storage.entry import Entry, stamp_of

_UNFINISHED = ".unfinished"


def file_entry(path: str) -> Entry:
    found = os.stat(path)
    return Entry(path, found.st_size, stamp_of(f"{found.st_size} {found.st_mtime_ns}".encode()))


@contextlib.contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft that takes the place of `path` if the block ends well. A device or pipe is written as it is."""
    special = os.path.exists(path) and not os.path.isfile(path)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}{_UNFINISHED}")
    try:
        if special:
            yield Path(path)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


class Folder:
    def read(self, path: str, start: int, length: int | None) -> bytes:
        with open(path, "rb") as file:
            file.seek(start)
            content = file.read(length)
        meter.charge(gets=1, size=len(content))
        return content

    def write(self, path: str, content: memoryview) -> None:
        meter.charge(puts=1)
        with whole_file(path) as draft:
            draft.write_bytes(content)

    def read_version(self, path: str) -> tuple[bytes, str]:
        content = Path(path).read_bytes()
        return content, str(stamp_of(content))

    def swap(self, path: str, content: bytes, version: str | None) -> str | None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(f"{path}.lock{_UNFINISHED}", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if version != (self.read_version(path)[1] if os.path.exists(path) else None):
                return None
            self.write(path, memoryview(content))
        return str(stamp_of(content))

    def entries(self, path: str) -> Iterator[Entry]:
        if os.path.isfile(path):
            yield file_entry(path)
        seen = set()
        for folder, children, names in os.walk(path, onerror=self._unreadable, followlinks=True):
            real = os.path.realpath(folder)
            if real in seen:
                children.clear()
                continue
            seen.add(real)
            for file in (os.path.join(folder, name) for name in names if not name.endswith(_UNFINISHED)):
                try:
                    yield file_entry(file)
                except FileNotFoundError:  # A broken link: whoever reads it reports it.
                    yield Entry(file, 0, 0)

    def names(self, path: str, first: str) -> list[str]:
        names = os.listdir(path) if os.path.isdir(path) else []
        return [name for name in names if name >= first and not name.endswith(_UNFINISHED)]

    @staticmethod
    def _unreadable(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise StorageError(f"cannot list {error.filename}: {error.strerror}") from error

    def remove(self, path: str) -> None:
        shutil.rmtree(path, ignore_errors=True)

    def delete(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)
