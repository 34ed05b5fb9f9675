"""Find the image files that are new or changed, and register them."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

import pyarrow as pa

from flareless import progress
from flareless.archive import removal
from flareless.archive.batch import Batch
from flareless.archive.images import headers, sidecars
from flareless.archive.images.registrar import Options, Registrar
from flareless.errors import BadInput
from flareless.store import columns, schemas, tables
from flareless.store.columns import Array
from flareless.store.storage import objects
from flareless.store.store import Store
from flareless.tables import inputs
from flareless.tables.headings import Layout
from flareless.tables.inputs import InputFile

_FITS_BLOCK = 2880


def register(
    store: Store,
    batch: Batch,
    files: Sequence[InputFile],
    options: Options,
    named: Collection[str],
    layout: Layout = sidecars.LAYOUT,
) -> None:
    """Register the FITS files that are new or changed, and count the others. Any file that is `named` is tried."""
    known = _known_stamps(store, options)
    registrar = Registrar(store, batch, options, sidecars.KeywordRows(files, layout).of)
    with progress.bar("ingest images", len(files), "files") as bar:
        for file in files:
            for source in inputs.unpacked(file):
                if known.get(source.name) == source.stamp:
                    batch.passed_over["unchanged_files"] += 1
                elif source.problem or source.name in named or _is_image(source):
                    with batch.reading(source.name) as reasons:
                        reasons += registrar.register(source)
                else:
                    batch.passed_over["other_files"] += 1
            bar.update()


def _known_stamps(store: Store, options: Options) -> dict[str, int]:
    """Of the files that are registered as these options would register them."""
    known: dict[str, int] = {}
    for table in (schemas.SEGMENT_FILES, schemas.FRAMES):
        rows = store.table(table, ["stamp", "copy", "problem", "corrected"])
        rows = rows.filter(rows["problem"].is_null())
        if options.copy:
            rows = rows.filter(rows["copy"].is_valid())
        if "corrected" in rows.column_names:
            rows = rows.filter(columns.array(rows, "corrected", False) == options.corrected)
        known |= zip(rows["source"].to_pylist(), rows["stamp"].to_pylist(), strict=True)
    return known


def _is_image(source: InputFile) -> bool:
    """By its name, or else by its first bytes."""
    if headers.is_unused_segment(source.name):
        return False
    if headers.is_named_as_fits(source.name):
        return True
    try:
        return source.size % _FITS_BLOCK == 0 and source.read(0, 9) == b"SIMPLE  ="
    except BadInput:  # Registering it says why it cannot be read.
        return True


def refresh(store: Store, reaches: Callable[[pa.Table], Array]) -> None:
    """Register again the files on this machine that have changed since they were registered.

    `reaches` says which segments are of interest. Each file stays under the folder that it was ingested with.
    """
    segments = store.table(schemas.SEGMENT_FILES, ["stamp", "copy", "harpnum", "time"])
    frames = store.table(schemas.FRAMES, ["stamp", "copy", "corrected"])
    corrected = columns.array(frames, "corrected", False)
    raw = [*_changed(segments.filter(reaches(segments))), *_changed(frames.filter(~corrected))]
    for is_corrected, changed in ((False, raw), (True, list(_changed(frames.filter(corrected))))):
        folders = [reading.name for reading in tables.sources(store, ["images"])] if changed else []
        by_folder = defaultdict(list)
        for file in changed:
            above = [folder for folder in folders if f"{file.name}/".startswith(f"{folder}/")]
            by_folder[max(above, key=len, default=os.path.dirname(file.name))].append(file)
        for folder, files in by_folder.items():
            batch, names = Batch(folder), {file.name for file in files}
            register(store, batch, files, Options(nrt=None, corrected=is_corrected), names)
            removal.forget_images(store, names.__contains__)
            batch.save(store)


def _changed(known: pa.Table) -> Iterator[InputFile]:
    for part in known.filter(known["copy"].is_null()).to_batches(100_000):
        for name, stamp in zip(part["source"].to_pylist(), part["stamp"].to_pylist(), strict=True):
            if objects.is_remote(name):
                continue
            with contextlib.suppress(OSError):  # Its rows stay good. A task that needs the file says that it is gone.
                entry = objects.file_entry(name)
                if entry.stamp != stamp:
                    yield InputFile(name, entry.size, entry.stamp)
