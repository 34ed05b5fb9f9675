"""Find the image files that are new or changed, and register them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyarrow as pa

from flareless import progress
from flareless.archive.batch import Batch
from flareless.archive.images import headers, sidecars
from flareless.store import schemas
from flareless.store.columns import Array
from flareless.store.storage import objects
from flareless.store.store import Store
from flareless.tables import inputs
from flareless.tables.headings import Layout
from flareless.tables.inputs import InputFile


def register(
    store: Store,
    batch: Batch,
    files: Sequence[InputFile],
    copy: bool,
    named: set[str],
    layout: Layout = sidecars.LAYOUT,
) -> None:
    """Register the FITS files that are new or changed, and count the others."""
    known: dict[str, int] = {}
    for table in (schemas.SEGMENT_FILES, schemas.FRAMES):
        rows = store.table(table, ["stamp", "copy", "problem"])
        rows = rows.filter(rows["problem"].is_null())
        rows = rows.filter(rows["copy"].is_valid()) if copy else rows
        known |= zip(rows["source"].to_pylist(), rows["stamp"].to_pylist(), strict=True)
    beside = sidecars.KeywordRows(files, layout)
    registrar = headers.Registrar(store, batch, copy, beside.of)
    with progress.bar("ingest images", len(files), "files") as bar:
        for file in files:
            for source in inputs.unpacked(file):
                is_image = source.name.lower().endswith(headers.SUFFIXES) and not headers.is_unused_segment(source)
                if known.get(source.name) == source.stamp:
                    batch.passed_over["unchanged_files"] += 1
                elif is_image or source.problem or source.name in named:
                    with batch.reading(source.name) as reasons:
                        reasons += registrar.register(source)
                else:
                    batch.passed_over["other_files"] += 1
            bar.update()


def refresh(store: Store, reaches: Callable[[pa.Table], Array]) -> None:
    """Register again the files on this machine that have changed since they were registered.

    `reaches` says which segments are of interest.
    """
    changed = []
    for table in (schemas.SEGMENT_FILES, schemas.FRAMES):
        known = store.table(table, ["stamp", "copy", "harpnum", "time"])
        if table is schemas.SEGMENT_FILES:
            known = known.filter(reaches(known))
        for part in known.filter(known["copy"].is_null()).to_batches(100_000):
            for name, stamp in zip(part["source"].to_pylist(), part["stamp"].to_pylist(), strict=True):
                try:
                    if not objects.is_remote(name) and (entry := objects.file_entry(name)).stamp != stamp:
                        changed.append(InputFile(name, entry.size, entry.stamp))
                except OSError:
                    continue  # Its rows stay good. A task that needs the file says that it is gone.
    if changed:
        register(store, batch := Batch(), changed, False, {source.name for source in changed})
        batch.save(store)
