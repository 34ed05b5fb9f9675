"""Find the keywords of a file that JSOC gave as it is stored, with none in its header."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence

from flareless.archive.images import headers
from flareless.errors import BadInput
from flareless.store import schemas
from flareless.tables import inputs
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import Layout, read_sheet

_PATHS = (*(name.lower() for name in schemas.SEGMENTS), "image")
_KEYWORDS = ("harpnum", "noaa_ars", "obs_vr", *map(str.lower, headers.FRAME_KEYWORDS), *schemas.RECORD_NUMBERS)
_TABLES = (".csv", ".tsv", ".txt", ".ecsv", ".json", ".parquet", ".xlsx")

LAYOUT = Layout(dict.fromkeys((*_KEYWORDS, *_PATHS), ()), ("t_rec",))


class KeywordRows:
    """The tables among the files given, read when the first file without keywords turns up.

    A row belongs to the files whose paths it lists, as drms returns them. A table of one row describes its folder.
    """

    def __init__(self, files: Sequence[InputFile], layout: Layout) -> None:
        self._files, self._layout = files, layout

    def of(self, source: InputFile) -> Mapping[str, str]:
        by_path, by_folder = self._index
        return by_path.get(_tail(source.name)) or by_folder.get(os.path.dirname(source.name)) or {}

    @functools.cached_property
    def _index(self) -> tuple[dict[str, Mapping[str, str]], dict[str, Mapping[str, str]]]:
        by_path: dict[str, Mapping[str, str]] = {}
        by_folder: dict[str, Mapping[str, str]] = {}
        for folder, rows in self._tables():
            for row in rows:
                by_path |= {_tail(row[name]): row for name in _PATHS if name in row}
            if len(rows) == 1 and not any(name in rows[0] for name in _PATHS):
                # Of two such tables in one folder, neither can be trusted.
                by_folder[folder] = rows[0] if by_folder.get(folder, rows[0]) == rows[0] else {}
        return by_path, by_folder

    def _tables(self) -> Iterator[tuple[str, list[dict[str, str]]]]:
        for file in self._files:
            if headers.is_named_as_fits(file.name.removesuffix(".gz")):
                continue
            for source in inputs.unpacked(file):
                if source.name.lower().endswith(_TABLES):
                    with contextlib.suppress(BadInput):  # It is some other table.
                        cells = read_sheet(source, self._layout).cells
                        rows = zip(*(column.to_pylist() for column in cells.values()), strict=True)
                        yield os.path.dirname(source.name), [dict(zip(cells, row, strict=True)) for row in rows]


def _tail(path: str) -> str:
    """Of /SUM41/D280342572/S00010/Br.fits, the part that tells it from every other file."""
    return "/".join(path.strip().split("/")[-3:])
