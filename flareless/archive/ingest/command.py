"""`ingest`: take the files that a user has into the store."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.archive import corrections
from flareless.archive.batch import Batch
from flareless.archive.images import scan, sidecars
from flareless.archive.ingest import aia_response, flare_tables, joined, keywords, own_table, region_map
from flareless.archive.ingest.own_table import Reading
from flareless.arguments import checked_choice, typed
from flareless.errors import EXAMPLES, FlarelessError, UsageError
from flareless.store import columns, schemas
from flareless.store.storage import objects
from flareless.store.store import MARKER, Location, Store
from flareless.sun import goes, quality, times
from flareless.tables import inputs
from flareless.tables.headings import Layout
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import read_sheet

_LAYOUTS = {
    "images": sidecars.LAYOUT,
    "keywords": keywords.LAYOUT,
    "flares": flare_tables.LAYOUT,
    "regions": region_map.LAYOUT,
    "calibration": aia_response.LAYOUT,
}
KINDS = (*_LAYOUTS, "features")


@dataclass(frozen=True)
class Ingested:
    """What this call read. `rejected` counts records by quality cut; `reasons` shows the first few set aside.

    For features, `family` is the name to give `evaluate`, and `columns` are its columns.
    """

    kind: str
    files: int
    counts: dict[str, int]
    rejected: dict[str, int]
    set_aside: int
    reasons: list[str]
    family: str | None = None
    columns: list[str] = field(default_factory=list)


@typed
def ingest(
    kind: str,
    paths: Any,
    *,
    store: Location = None,
    day_first: bool | None = None,
    copy: bool = False,
    start: times.When = None,
    end: times.When = None,
    scale: str | None = None,
    whole_sun: bool = False,
    column: Mapping[str, str] | Sequence[str] = (),
    name: str | None = None,
    max_age: times.Duration | None = None,
) -> Ingested:
    """Read files, folders, archives, bucket prefixes or data frames of one kind. Reading a file twice adds nothing.

    `day_first` settles dates such as 03/04/2012. `copy` keeps images in the store, not where they lie.
    For flare lists, `start`, `end` and `whole_sun` say what the list covers, and `scale` its flux scale.
    `column` gives headings that are not recognised, as {"peak": "Tmax"} or ["peak=Tmax"].

    The kind `features` makes the family `name`, whose rows each serve for `max_age`. It also takes a function
    from one HARP's keywords, as a data frame, to its values.
    """
    kind = checked_choice("the kind", kind, KINDS)
    times.period(start, end)
    facts = flare_tables.ListFacts(
        times.option("--start", start), times.option("--end", end), goes.checked_scale(scale), whole_sun
    )
    if kind != "flares" and facts != flare_tables.ListFacts():
        raise UsageError("--start, --end, --scale and --whole-sun describe flare lists only")
    if kind != "features" and (name, max_age) != (None, None):
        raise UsageError("--name and --max-age describe features only")
    given = inputs.one_or_many(paths)
    if kind == "features":
        age = schemas.SLOT if max_age is None else times.duration("--max-age", max_age)
        return _features(Store.open(store, write=True), given, Reading(name, age, _headings(column), day_first))
    layout = _LAYOUTS[kind].naming(_headings(column))
    files = inputs.listed(given, outside=Store.locate(store))
    opened, batch, withdrawn = _destination(Store.locate(store), _from_the_demo(files)), Batch(), Batch()
    if kind == "images":
        named = {objects.locate(path) for path in given if not hasattr(path, "columns")}
        scan.register(opened, batch, files, copy, named, layout)
    else:
        withdrawn = corrections.withdrawals(opened, _read_tables(kind, files, batch, layout, day_first, facts))
    summary = _summary(kind, batch, withdrawn)
    withdrawn.merge(batch)
    withdrawn.reasons = batch.reasons
    _save(withdrawn, Store.open(opened.root, create=True, simulated=opened.simulated))
    return summary


def _from_the_demo(files: Sequence[InputFile]) -> bool:
    """Its files lie beside a note of which Sun they show, wherever they have been copied to."""
    roots = {file.name.rpartition("/simulated/")[0] for file in files} - {""}
    return any(Store(root).keys(schemas.SIMULATED_SUN) for root in roots)


def _destination(root: str, of_simulated_sun: bool) -> Store:
    """A new store is not made yet, in case nothing can be read."""
    if not Store(root).keys(MARKER) and not os.path.isfile(root):
        return Store(root, of_simulated_sun)
    opened = Store.open(root, write=True)
    if of_simulated_sun and not opened.simulated:
        raise FlarelessError(f"these files are of a simulated Sun, and {root} is a store of the real one")
    if opened.simulated and not of_simulated_sun:
        progress.log.warning("%s holds a simulated Sun, so all that comes of these files is marked so.", root)
    return opened


def _read_tables(
    kind: str,
    files: Sequence[InputFile],
    batch: Batch,
    layout: Layout,
    day_first: bool | None,
    facts: flare_tables.ListFacts,
) -> list[Batch]:
    """Returns each flare list's or region map's own rows."""
    correctable = []

    def read(source: InputFile) -> list[str]:
        if kind == "keywords":
            sheet = read_sheet(source, layout, day_first)
            return keywords.add_keywords(sheet, batch, keywords.harp_in_name(source.file_name))
        if kind == "calibration":
            return aia_response.add_calibration(read_sheet(source, layout, day_first), batch)
        if kind == "flares":
            reasons = flare_tables.read_flares(source, own := Batch(), layout, day_first, facts)
        else:
            reasons = region_map.add_map(read_sheet(source, layout, day_first), own := Batch())
        correctable.append(corrections.signed(own, source))
        batch.merge(correctable[-1])
        return reasons

    with progress.bar(f"ingest {kind}", None, "files") as bar:
        for group in joined.groups(member for file in files for member in inputs.unpacked(file)):
            if kind != "keywords" or not joined.add_keywords(group, batch, layout, day_first):
                for source in group:
                    with batch.reading(source.name) as reasons:
                        reasons += read(source)
            bar.update(len(group))
    return correctable


def _features(store: Store, given: Sequence[Any], options: Reading) -> Ingested:
    name, family, counts = own_table.add_family(store, batch := Batch(), given, options)
    _save(batch, store)
    faults = batch.faults()
    return Ingested(
        "features", len(batch.reasons), counts, {}, len(faults), faults[:EXAMPLES], name, list(family.names)
    )


def _save(batch: Batch, store: Store) -> None:
    batch.save(store)
    for note in batch.notes:
        progress.log.warning(note)


def _headings(column: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
    texts = [column] if isinstance(column, str) else column
    pairs = column.items() if isinstance(column, Mapping) else [text.partition("=")[::2] for text in texts]
    if not all(heading.strip() for _, heading in pairs):
        raise UsageError("write --column as NAME=HEADING, such as peak=Tmax")
    return {name.strip().lower(): heading for name, heading in pairs}


def _summary(kind: str, batch: Batch, withdrawn: Batch) -> Ingested:
    reasons = batch.faults()
    records = batch.rows(schemas.RECORDS).select(["time", "harpnum", "quality", "obs_vr"])
    if not np.diff(np.sort(columns.record_keys(records))).all():
        records = columns.latest(records, schemas.RECORDS.key, by_cell=True)
    rejections = quality.rejections(records)
    listed = goes.once(goes.distinct(batch.rows(schemas.FLARES)))
    strong = listed.filter(columns.array(listed, "flux") >= goes.C1)
    pairs = batch.rows(schemas.REGIONS)
    counts = {
        "records": rejections.null_count,
        "segments": batch.rows(schemas.SEGMENT_FILES)["problem"].null_count,
        "frames": batch.rows(schemas.FRAMES)["problem"].null_count,
        **batch.passed_over,
        "catalogue_rows": len(batch.rows(schemas.CATALOGUE)),
        "flares": len(strong),
        "flares_without_region": strong["noaa_ar"].null_count,
        "flares_below_c1": len(listed) - len(strong),
        "repeated_flares": len(batch.rows(schemas.FLARES)) - len(listed),
        "harps_with_regions": len(pairs.filter(pairs["noaa_ar"].is_valid())["harpnum"].unique()),
        "calibration_epochs": len(batch.rows(schemas.CALIBRATION)),
        "flares_withdrawn": _not_given_again(schemas.FLARES, withdrawn, batch),
        "covered_spans_withdrawn": _not_given_again(schemas.COVERAGE, withdrawn, batch),
        "region_pairs_withdrawn": _not_given_again(schemas.REGIONS, withdrawn, batch),
    }
    counts = {name: count for name, count in counts.items() if count}
    got_nothing = not (len(records) or len(batch.rows(schemas.SEGMENT_FILES)) or counts.keys() - {"other_files"})
    if got_nothing and (reasons or not batch.reasons):
        raise batch.nothing_read(kind)
    rejected = columns.tally(rejections)
    files = len(batch.reasons) + batch.passed_over["unchanged_files"]
    return Ingested(kind, files, counts, rejected, len(reasons), reasons[:EXAMPLES])


def _not_given_again(table: schemas.Table, withdrawn: Batch, batch: Batch) -> int:
    rows = pa.concat_tables([withdrawn.rows(table), batch.rows(table)])
    return int(columns.array(columns.latest(rows, table.key), "withdrawn", False).sum())
