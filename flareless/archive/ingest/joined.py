"""Read many small keyword files as one table. An archive often has a file per HARP, and each costs a millisecond."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from flareless.errors import BadInput
from flareless.store.columns import Array
from flareless.tables.headings import Layout
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import Sheet, parse_sheet

_GROUP_BYTES = 8 << 20


def groups(files: Iterable[InputFile]) -> Iterator[list[InputFile]]:
    """The files in groups of a few megabytes. The next group is unpacked while this one is parsed."""
    found = _grouped(files)
    with ThreadPoolExecutor(1) as pool:
        coming: Future[list[InputFile]] = pool.submit(next, found, [])
        while coming.result():
            group = coming.result()
            coming = pool.submit(next, found, [])
            yield group


def _grouped(files: Iterable[InputFile]) -> Iterator[list[InputFile]]:
    group: list[InputFile] = []
    size = 0
    for source in files:
        if group and size + source.size > _GROUP_BYTES:
            yield group
            group, size = [], 0
        group.append(source)
        size += source.size
    yield group


def read(group: Sequence[InputFile], layout: Layout, day_first: bool | None) -> tuple[Sheet, Array]:
    """The files as one table, and the row at which each starts. BadInput unless all begin with one header."""
    contents = [content if content.endswith(b"\n") else content + b"\n" for content in map(InputFile.read, group)]
    header = contents[0][: contents[0].index(b"\n") + 1]
    if len(group) < 2 or header.lstrip()[:1] in b"[{" or not all(content.startswith(header) for content in contents):
        raise BadInput("the files differ in form")
    contents[-1] = contents[-1].rstrip(b"\r\n") + b"\n"
    sheet = parse_sheet(b"".join([header, *(memoryview(one)[len(header) :] for one in contents)]), layout, day_first)
    rows = [np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")) - 1 for content in contents]
    if not len(sheet) or not rows[-1] or sheet.lines[-1] != sum(rows) + 1:
        raise BadInput("the files' lines cannot be told apart by their line feeds")
    return sheet, sheet.lines.searchsorted(np.cumsum([2, *rows]))
