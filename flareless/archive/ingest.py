"""`ingest`: take the files that a user has into the store."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flareless import progress
from flareless.archive import (
    calibration,
    feature_table,
    flare_lists,
    flares,
    joined,
    keyword_rows,
    keywords,
    regions,
    registration,
    sources,
    times,
)
from flareless.archive.batch import Batch
from flareless.archive.feature_table import Reading
from flareless.archive.sheet import Layout, read_sheet
from flareless.archive.sources import Source
from flareless.arguments import checked_choice
from flareless.errors import EXAMPLES, UsageError
from flareless.store import columns, objects, schemas
from flareless.store.store import Location, Store

_LAYOUTS = {
    "images": keyword_rows.LAYOUT,
    "keywords": keywords.LAYOUT,
    "flares": flare_lists.LAYOUT,
    "regions": regions.LAYOUT,
    "calibration": calibration.LAYOUT,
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
    """Read files, folders, archives or bucket prefixes of one kind. Reading a file twice adds nothing.

    `day_first` settles dates such as 03/04/2012. `copy` keeps images in the store, not where they lie.
    For flare lists, `start`, `end` and `whole_sun` say what the list covers, and `scale` its flux scale.
    `column` gives headings that are not recognised, as {"peak": "Tmax"} or ["peak=Tmax"].

    The kind `features` makes the family `name`, whose rows each serve for `max_age`. It also takes a data frame, or
    a function from one HARP's keywords, as a data frame, to its values.
    """
    kind = checked_choice("the kind", kind, KINDS)
    times.period(start, end)
    facts = flare_lists.ListFacts(
        times.option("--start", start), times.option("--end", end), flares.checked_scale(scale), whole_sun
    )
    if kind != "flares" and facts != flare_lists.ListFacts():
        raise UsageError("--start, --end, --scale and --whole-sun describe flare lists only")
    if kind != "features" and (name, max_age) != (None, None):
        raise UsageError("--name and --max-age describe features only")
    single = isinstance(paths, str | os.PathLike) or callable(paths) or hasattr(paths, "columns")
    if not (given := [paths] if single else list(paths or [])):
        raise UsageError("give at least one file or folder")
    if kind == "features":
        age = schemas.SLOT if max_age is None else times.duration("--max-age", max_age)
        return _features(Store.open(store, write=True), given, Reading(name, age, _headings(column), day_first))
    layout = _LAYOUTS[kind].naming(_headings(column))
    files = sources.listed(given, outside=Store.locate(store))
    opened, batch = Store.open(store, create=True), Batch()
    if kind == "images":
        registration.register(opened, batch, files, copy, {objects.locate(str(path)) for path in given}, layout)
    else:
        _read_tables(kind, files, batch, layout, day_first, facts)
    _save(batch, opened)
    return _summary(kind, batch)


def _read_tables(
    kind: str,
    files: Sequence[Source],
    batch: Batch,
    layout: Layout,
    day_first: bool | None,
    facts: flare_lists.ListFacts,
) -> None:
    def read(source: Source) -> list[str]:
        if kind == "flares":
            return flare_lists.read_flares(source, batch, layout, day_first, facts)
        sheet = read_sheet(source, layout, day_first)
        if kind == "keywords":
            return keywords.add_keywords(sheet, batch, keywords.harp_in_name(source.file_name))
        return (regions.add_map if kind == "regions" else calibration.add_calibration)(sheet, batch)

    with progress.bar(f"ingest {kind}", None, "files") as bar:
        for group in joined.groups(member for file in files for member in sources.unpacked(file)):
            if kind != "keywords" or not joined.add_keywords(group, batch, layout, day_first):
                for source in group:
                    with batch.reading(source.name) as reasons:
                        reasons += read(source)
            bar.update(len(group))


def _features(store: Store, given: Sequence[Any], options: Reading) -> Ingested:
    name, family, counts = feature_table.add_family(store, batch := Batch(), given, options)
    _save(batch, store)
    faults = batch.faults()
    counts |= batch.passed_over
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


def _summary(kind: str, batch: Batch) -> Ingested:
    reasons = batch.faults()
    records = batch.rows(schemas.RECORDS).select(["time", "harpnum", "quality", "obs_vr"])
    if not np.diff(np.sort(columns.record_keys(records))).all():
        records = columns.latest(records, schemas.RECORDS.key, by_cell=True)
    rejections = keywords.rejections(records)
    listed = flares.once(flares.distinct(batch.rows(schemas.FLARES)))
    strong = listed.filter(columns.array(listed, "flux") >= flares.C1)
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
    }
    counts = {name: count for name, count in counts.items() if count}
    got_nothing = not (len(records) or len(batch.rows(schemas.SEGMENT_FILES)) or counts.keys() - {"other_files"})
    if got_nothing and (reasons or not batch.reasons):
        raise batch.nothing_read(kind)
    rejected = columns.tally(rejections)
    files = len(batch.reasons) + batch.passed_over["unchanged_files"]
    return Ingested(kind, files, counts, rejected, len(reasons), reasons[:EXAMPLES])
