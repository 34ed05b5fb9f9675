"""The file that `export canvases` writes: Arrow's uncompressed format, which is read in place from the disk.

A row is a record. Each family's column holds the box of its canvas that is not zero, as (channels, rows, columns)
flattened, and where that box lies. The file's metadata gives each family's whole shape.
"""

from __future__ import annotations

import functools
import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from flareless.errors import FlarelessError, UsageError
from flareless.store import outputs

if TYPE_CHECKING:
    from flareless.features.occupied import Occupied

_SUFFIX = ".arrow"
_IN_A_FOLDER = "canvases.arrow"
_SHAPES = b"flareless.canvases"
_BOX = pa.struct(
    [*((name, pa.int32()) for name in ("top", "left", "rows", "columns")), ("pixels", pa.list_(pa.float32()))]
)

Shapes = Mapping[str, Sequence[int]]


def output_path(out: str | os.PathLike[str]) -> Path:
    """A name that ends in .arrow is the file, and one with no ending is a folder for it."""
    if os.path.isdir(out) or not Path(out).suffix:
        return outputs.output_path(os.path.join(out, _IN_A_FOLDER))
    if Path(out).suffix.lower() != _SUFFIX:
        raise UsageError(f"cannot write {out}: give a name that ends in {_SUFFIX}, or a folder")
    return outputs.output_path(out)


def column(images: Sequence[Occupied | None]) -> pa.Array:
    pixels = [np.empty(0, np.float32) if image is None else image.pixels.reshape(-1) for image in images]
    offsets = np.cumsum([0, *map(len, pixels)], dtype=np.int32)
    boxes = [(0, 0, 0, 0) if image is None else (image.top, image.left, *image.pixels.shape[1:]) for image in images]
    children = [*np.array(boxes, np.int32).T, pa.ListArray.from_arrays(offsets, np.concatenate(pixels))]
    return pa.StructArray.from_arrays(children, fields=list(_BOX), mask=pa.array([image is None for image in images]))


def write(path: Path, chunks: Iterable[pa.Table], keys: pa.Schema, shapes: Shapes, notes: Mapping[str, Any]) -> int:
    """Each chunk has the columns of `keys` and a `column` for each family of `shapes`. Returns the rows written."""
    metadata = {_SHAPES: json.dumps(shapes), b"flareless.export": json.dumps(notes)}
    schema = pa.schema([*keys, *((name, _BOX) for name in shapes)], metadata)
    rows = 0
    with outputs.whole_file(path) as draft, pa.ipc.new_file(str(draft), schema) as writer:
        for chunk in chunks:
            writer.write_table(chunk)
            rows += len(chunk)
    return rows


class CanvasDataset:
    """The records of a file from `export canvases`, for PyTorch's DataLoader. Pixels stay on disk until asked for.

    An item is a dictionary. It has `harpnum`, `time` (UTC, in milliseconds since 1970), `group`, `label` (1, 0, or
    NaN if unknown), and under each family's name its float32 canvas (channels, size, size), all NaN if it has none.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = os.path.abspath(os.path.expanduser(path))
        self.path = os.path.join(path, _IN_A_FOLDER) if os.path.isdir(path) else path
        try:
            self._table = pa.ipc.open_file(pa.memory_map(self.path)).read_all()
            self.shapes = {
                name: tuple(shape) for name, shape in json.loads(self._table.schema.metadata[_SHAPES]).items()
            }
        except (OSError, pa.ArrowException, KeyError, TypeError) as error:
            raise FlarelessError(f"{self.path} is not a file from `flareless export canvases` ({error})") from None
        self._batches = self._table.to_batches()
        self._starts = np.cumsum([0, *map(len, self._batches)])

    def __reduce__(self) -> tuple[Any, ...]:
        # A loader's workers each map the file again, and no pixels travel.
        return CanvasDataset, (self.path,)

    @functools.cached_property
    def records(self) -> Any:
        """A data frame with a row for each item: its keys, label and group, and `has_hmi` and the like."""
        table = self._table.drop_columns(list(self.shapes))
        for name in self.shapes:
            table = table.append_column(f"has_{name}", self._table[name].is_valid())
        return table.to_pandas()

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self))[operator.index(index)]
        number = int(self._starts.searchsorted(index, "right")) - 1
        batch, row = self._batches[number], index - int(self._starts[number])
        label = batch["label"][row].as_py()
        item: dict[str, Any] = {name: batch[name][row].as_py() for name in ("harpnum", "group")}
        item |= {"time": batch["time"][row].value, "label": np.float32(np.nan if label is None else label)}
        return item | {name: _whole(batch[name][row], shape) for name, shape in self.shapes.items()}


def _whole(box: pa.StructScalar, shape: Sequence[int]) -> Any:
    if not box.is_valid:
        return np.full(shape, np.nan, np.float32)
    top, left, rows, columns = (box[name].as_py() for name in ("top", "left", "rows", "columns"))
    canvas = np.zeros(shape, np.float32)
    canvas[:, top : top + rows, left : left + columns] = (
        box["pixels"].values.to_numpy().reshape(shape[0], rows, columns)
    )
    return canvas
