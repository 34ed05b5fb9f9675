"""Find the image files that are new or changed, and register them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import pyarrow as pa

from flareless import progress
from flareless.archive.batch import Batch
from flareless.archive.images import headers, sidecars
from flareless.archive.images.registrar import Options, Registrar
from flareless.errors import BadInput
from flareless.store import columns, schemas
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
        batch = Batch()
        register(store, batch, changed, Options(nrt=None), {source.name for source in changed})
        batch.save(store)
