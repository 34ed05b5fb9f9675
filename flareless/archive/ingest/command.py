"""`ingest`: take the files that a user has into the store."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from flareless import progress, rendering
from flareless.archive import flare_sources, removal
from flareless.archive.batch import Batch
from flareless.archive.flare_sources import ListFacts
from flareless.archive.images import scan, sidecars
from flareless.archive.images.registrar import Options
from flareless.archive.ingest import (
    aia_response,
    flare_tables,
    keywords,
    noaa_forecasts,
    own_table,
    region_map,
    sunspots,
)
from flareless.archive.versions import Changes
from flareless.arguments import checked_choice, typed
from flareless.errors import EXAMPLES, BadInput, FlarelessError, UsageError
from flareless.store import columns, readings, schemas, tables
from flareless.store.contents import own_features
from flareless.store.storage import objects
from flareless.store.store import MARKER, Location, Store
from flareless.sun import coverage, goes, quality, times
from flareless.tables import headings, inputs
from flareless.tables.headings import Layout
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import read_sheet

_LAYOUTS = {
    "images": sidecars.LAYOUT,
    "keywords": keywords.LAYOUT,
    "flares": flare_tables.LAYOUT,
    "regions": region_map.LAYOUT,
    "sunspots": sunspots.LAYOUT,
    "forecasts": noaa_forecasts.LAYOUT,
    "calibration": aia_response.LAYOUT,
}
KINDS = (*_LAYOUTS, "features")

_WITHDRAWN = {
    **{"flares": "flares", "coverage": "covered_spans", "regions": "region_pairs", "records": "records"},
    **{"catalogue": "catalogue_rows", "sunspots": "region_days", "noaa_forecasts": "forecasts"},
}


@dataclass(frozen=True)
class Ingested(rendering.Tabular):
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

    def table_rows(self) -> list[dict[str, Any]]:
        return [{"kind": self.kind, "files": self.files, **self.counts, "set_aside": self.set_aside}]


@typed
def ingest(
    kind: str,
    paths: Any,
    *,
    store: Location = None,
    day_first: bool | None = None,
    copy: bool = False,
    nrt: bool = False,
    corrected: bool = False,
    start: times.When = None,
    end: times.When = None,
    scale: str | None = None,
    whole_sun: bool = False,
    floor: str | None = None,
    column: Mapping[str, str] | Sequence[str] = (),
    name: str | None = None,
    max_age: times.Duration | None = None,
) -> Ingested:
    """Read files, folders, archives, bucket prefixes or data frames of one kind.

    Reading a file twice adds nothing, and a corrected file takes the place of its earlier version.
    `day_first` settles dates such as 03/04/2012. `copy` keeps images in the store, not where they lie.
    `nrt` says that keywords, images or regions are of the near-real-time series.
    `corrected` says that AIA frames already have their degradation divided out.
    For flare lists, `start`, `end`, `whole_sun` and `floor` say what the list covers, and `scale` its flux scale.
    `column` gives headings that are not recognised, as {"peak": "Tmax"} or ["peak=Tmax"].

    The kind `features` makes the family `name`, whose rows each serve for `max_age`. It also takes a function
    from one HARP's keywords, as a data frame, to its values.
    """
    kind = checked_choice("the kind", kind, KINDS)
    times.period(start, end)
    period = times.option("--start", start), times.option("--end", end)
    facts = ListFacts(*period, goes.checked_scale(scale), whole_sun, _floor(floor))
    if kind != "flares" and facts != ListFacts():
        raise UsageError("--start, --end, --scale, --floor and --whole-sun describe flare lists only")
    if kind != "features" and (name, max_age) != (None, None):
        raise UsageError("--name and --max-age describe features only")
    if nrt and kind not in ("keywords", "images", "regions"):
        raise UsageError("--nrt describes keywords, images and regions only")
    if corrected and kind != "images":
        raise UsageError("--corrected describes AIA frames only")
    given = inputs.one_or_many(paths)
    if kind == "features":
        age = schemas.SLOT if max_age is None else times.duration("--max-age", max_age)
        options = own_table.Reading(name, age, headings.given(column), day_first)
        return _features(Store.open(store, write=True), given, options)

    layout = _LAYOUTS[kind].naming(headings.given(column))
    files = inputs.listed(given, outside=Store.locate(store))
    main = _destination(Store.locate(store), _from_the_demo(files))
    target = main.near_real_time if nrt else main
    if kind == "images":
        named = {objects.locate(path) for path in given if not hasattr(path, "columns")}
        batch = Batch(_common_folder(named or {"/"}))
        scan.register(target, batch, files, Options(copy, nrt, corrected), named, layout)
    elif kind == "keywords":
        batch = Batch()
        keywords.read_files(files, batch, layout, day_first, nrt)
    else:
        batch = _read_each(kind, files, _reader(kind, layout, day_first, facts, nrt))
    counts, rejected = _counts(kind, batch)

    Store.open(main.root, create=True, simulated=main.simulated)
    Store.open(target.root, create=True)
    if kind == "images":
        removal.forget_images(target, set(batch.reasons).__contains__)
    counts |= _changed(batch, batch.save(target))
    if kind == "flares":
        unpacked = {file.name for file in files} - batch.reasons.keys()
        if lost := removal.withdraw_lost_lists(target, unpacked, batch.reasons):
            counts["lists_withdrawn"] = lost
        _tell_coverage(target, batch)
    _warn(batch)
    faults = batch.faults()
    file_count = len(batch.reasons) + batch.passed_over["unchanged_files"]
    return Ingested(kind, file_count, counts, rejected, len(faults), faults[:EXAMPLES])


def _floor(goes_class: str | None) -> float | None:
    if goes_class is None:
        return None
    try:
        return goes.class_flux(f"{goes_class}1" if len(goes_class) == 1 else goes_class)
    except BadInput as error:
        raise UsageError(f"--floor: {error}") from None


def _common_folder(paths: set[str]) -> str:
    steps = zip(*(path.split("/") for path in paths), strict=False)
    return "/".join(step[0] for step in itertools.takewhile(lambda step: len(set(step)) == 1, steps)) or "/"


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


def _reader(
    kind: str, layout: Layout, day_first: bool | None, facts: ListFacts, nrt: bool
) -> Callable[[InputFile, Batch], list[str]]:
    def read(file: InputFile, batch: Batch) -> list[str]:
        if kind == "sunspots":
            return sunspots.read(file, batch, layout, day_first)
        if kind == "forecasts":
            return noaa_forecasts.read(file, batch, layout, day_first)
        if kind == "calibration":
            return aia_response.add_calibration(read_sheet(file, layout, day_first), batch)
        if kind == "regions":
            keywords.check_series(file, nrt)
            return region_map.add_map(read_sheet(file, layout, day_first), batch)
        listed = flare_tables.read_flares(file, layout, day_first, facts.scale)
        flare_sources.add_file(batch, file, listed, facts)
        return list(listed.reasons)

    return read


def _read_each(kind: str, files: Sequence[InputFile], read: Callable[[InputFile, Batch], list[str]]) -> Batch:
    batch = Batch()
    with progress.bar(f"ingest {kind}", None, "files") as bar:
        for member in (member for file in files for member in inputs.unpacked(file)):
            with batch.reading(member.name) as reasons:
                reasons += read(member, batch)
            bar.update()
    return batch


def _features(store: Store, given: Sequence[Any], options: own_table.Reading) -> Ingested:
    batch = Batch()
    name, family, counts = own_table.add_family(store, batch, given, options)
    batch.save(store)
    paths = [objects.locate(path) for path in given if isinstance(path, str | os.PathLike)]
    version = own_features.versions(store)[name]
    held = {reading.name for reading in tables.sources(store, ["features"]) if reading.digest == version}
    new = [path for path in paths if path not in held]
    numbered = zip(readings.new_numbers(store, len(new)), new, strict=True)
    readings.commit(store, [readings.Reading(number, number, path, "features", version) for number, path in numbered])
    _warn(batch)
    faults = batch.faults()
    return Ingested(
        "features", len(batch.reasons), counts, {}, len(faults), faults[:EXAMPLES], name, list(family.names)
    )


def _warn(batch: Batch) -> None:
    for note in sorted(batch.notes):
        progress.log.warning(note)


def _counts(kind: str, batch: Batch) -> tuple[dict[str, int], dict[str, int]]:
    """What was read, and how many records each quality cut rejects."""
    records = batch.rows(schemas.RECORDS).select(["time", "harpnum", "quality", "obs_vr"])
    if not np.diff(np.sort(columns.record_keys(records))).all():
        records = columns.latest(records, schemas.RECORDS.key, by_cell=True)
    rejections = quality.rejections(records)
    pairs, spots = batch.rows(schemas.REGIONS), batch.rows(schemas.SUNSPOTS)
    counts = {
        "records": rejections.null_count,
        "segments": batch.rows(schemas.SEGMENT_FILES)["problem"].null_count,
        "frames": batch.rows(schemas.FRAMES)["problem"].null_count,
        **batch.passed_over,
        "catalogue_rows": len(batch.rows(schemas.CATALOGUE)),
        **_flare_counts(batch.rows(schemas.FLARES)),
        "harps_with_regions": len(pairs.filter(pairs["noaa_ar"].is_valid())["harpnum"].unique()),
        "summaries": len(spots["time"].unique()),
        "region_days": len(spots) - spots["noaa_ar"].null_count,
        "forecasts": len(batch.rows(schemas.NOAA_FORECASTS)),
        "calibration_epochs": len(batch.rows(schemas.CALIBRATION)),
    }
    counts = {name: count for name, count in counts.items() if count}
    got_something = len(records) or batch.has(schemas.SEGMENT_FILES) or counts.keys() - {"other_files"}
    if not got_something and (batch.faults() or not batch.reasons):
        raise batch.nothing_read(kind)
    return counts, columns.tally(rejections)


def _flare_counts(rows: pa.Table) -> dict[str, int]:
    listed = goes.once(goes.distinct(rows))
    strong = listed.filter(columns.array(listed, "flux") >= goes.C1)
    return {
        "flares": len(strong),
        "flares_without_region": strong["noaa_ar"].null_count,
        "flares_below_c1": len(listed) - len(strong),
        "repeated_flares": len(rows) - len(listed),
    }


def _changed(batch: Batch, changes: Changes) -> dict[str, int]:
    for name in changes.continued[:EXAMPLES]:
        batch.notes.add(
            f"{name} now holds other days, so its earlier rows are kept beside them. If they were wrong, "
            "`flareless remove` it and ingest it again."
        )
    return {
        f"{what}_withdrawn": changes.withdrawn[table] for table, what in _WITHDRAWN.items() if changes.withdrawn[table]
    }


def _tell_coverage(store: Store, batch: Batch) -> None:
    """Say where these lists are taken to cover less than a user would think."""
    flares, claims = store.table(schemas.FLARES), store.table(schemas.COVERAGE)
    for origins, note in coverage.shortfalls(flares, claims):
        if not origins.isdisjoint(batch.sources) and len(batch.notes) < EXAMPLES:
            batch.notes.add(note)
