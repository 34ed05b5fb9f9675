"""`status`: what a store holds, what it lacks, and what was set aside."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.archive import flares, keywords, spans, times
from flareless.archive.spans import Span
from flareless.store import columns, feature_rows, own_features, recipes, schemas, spending
from flareless.store.schemas import DAY
from flareless.store.store import Location, Store

_NAMED_RECORDS = 1000


@dataclass(frozen=True)
class Status:
    """`features` has one entry per recipe. `set_aside` gives, by file, the reasons that `ingest` and `fetch` found.

    `gaps` are unknown: for `records` the days without one, for `flares` the times that no list with regions covers.
    """

    store: str
    format: int
    simulated: bool
    records: dict[str, Any]
    near_real_time: dict[str, Any] | None
    flares: dict[str, Any]
    images: dict[str, Any]
    features: list[dict[str, Any]]
    own_features: list[dict[str, Any]]
    set_aside: dict[str, list[str]]
    results: int
    cost_usd: float


def status(*, store: Location = None) -> Status:
    opened = Store.open(store)
    records = opened.table(schemas.RECORDS, ["quality", "obs_vr"])
    segments = opened.table(schemas.SEGMENT_FILES, ["harpnum", "time", "segment", "problem"])
    frames = opened.table(schemas.FRAMES, ["wavelength", "problem"])
    rejected = records.filter(keywords.rejections(records).is_valid())
    with_images = np.unique(columns.record_keys(segments))
    images = {
        "records": len(with_images),
        "segments": columns.tally(segments.filter(segments["problem"].is_null())["segment"]),
        "frames": {
            str(key): count
            for key, count in columns.tally(frames.filter(frames["problem"].is_null())["wavelength"]).items()
        },
        "calibration_versions": opened.table(schemas.CALIBRATION)["version"].unique().to_pylist(),
    }
    return Status(
        store=opened.root,
        format=schemas.FORMAT_VERSION,
        simulated=opened.simulated,
        records=_records(opened, records),
        near_real_time=_near_real_time(opened),
        flares=_flares(opened, records),
        images=images,
        features=list(_features(opened, np.setdiff1d(with_images, columns.record_keys(rejected)))),
        own_features=[
            {"family": name, "columns": names, "rows": rows}
            for name, (names, rows) in own_features.described(opened).items()
        ],
        set_aside={
            row["source"]: row["reasons"] for row in opened.table(schemas.SET_ASIDE).to_pylist() if row["reasons"]
        },
        results=len(opened.keys("results")),
        cost_usd=spending.spent_usd(opened),
    )


def _span(time: columns.Array) -> dict[str, str]:
    return {"first": times.spell(time.min()), "last": times.spell(time.max())} if len(time) else {}


def _records(store: Store, records: pa.Table) -> dict[str, Any]:
    kept = keywords.kept(records)
    harps = kept["harpnum"].unique().to_numpy()
    days, fetched = _days(columns.array(records, "time")), store.table(schemas.FETCHED)
    return {
        "kept": len(kept),
        "rejected": columns.tally(keywords.rejections(records)),
        "harps": len(harps),
        "harps_not_in_map": len(np.setdiff1d(harps, columns.array(store.table(schemas.REGIONS), "harpnum"))),
        "catalogue_rows": len(store.table(schemas.CATALOGUE, [])),
        "gaps": _gaps(days, days),
        "fetched": _merged(fetched.filter(pc.match_substring(fetched["series"], "."))),  # JSOC's series have a dot.
        **_span(columns.array(kept, "time")),
    }


def _spelt(found: Iterable[Span]) -> list[dict[str, Any]]:
    return [{"start": times.spell(start), "end": times.spell(end)} for start, end in found]


def _merged(table: pa.Table) -> list[dict[str, Any]]:
    """A table's spans, joined where they touch and agree in the other columns."""
    names, alike = [name for name in table.column_names if name not in ("start", "end")], defaultdict(list)
    edges = zip(columns.array(table, "start").tolist(), columns.array(table, "end").tolist(), strict=True)
    for row, span in zip(table.select(names).to_pylist(), edges, strict=True):
        alike[tuple(row.items())].append(span)
    return [span | dict(rest) for rest, found in alike.items() for span in _spelt(spans.union(found))]


def _days(time: columns.Array) -> list[Span]:
    return spans.union((day, day + DAY) for day in (np.unique(time // DAY) * DAY).tolist())


def _gaps(needed: Sequence[Span], covered: Sequence[Span]) -> list[dict[str, Any]]:
    """What is not covered, from the first to the last of the needed spans."""
    return _spelt(spans.gaps((min(needed)[0], max(end for _, end in needed)), covered)) if needed else []


def _flares(store: Store, records: pa.Table) -> dict[str, Any]:
    listed = flares.once(flares.distinct(store.table(schemas.FLARES)))
    listed = listed.filter(columns.array(listed, "flux") >= flares.C1)
    coverage, time = store.table(schemas.COVERAGE), columns.array(records, "time")
    whole_sun = spans.of_table(coverage.filter(pc.and_(coverage["with_regions"], coverage["noaa_ar"].is_null())))
    with_records = [(int(time.min()), int(time.max()))] if len(time) else []
    # The one-day files of a series are shown as one list.
    lists = pc.replace_substring_regex(coverage["source"], r"^\d{8}", "*")
    return {
        "count": len(listed),
        "classes": flares.class_counts(columns.array(listed, "flux")),
        "without_region": listed["noaa_ar"].null_count,
        "scales": columns.tally(listed["scale"]),
        "coverage": _merged(coverage.drop_columns("source").append_column("source", lists)),
        "gaps": _gaps([*whole_sun, *with_records], whole_sun),
    }


def _near_real_time(store: Store) -> dict[str, Any] | None:
    nested = store.near_real_time
    records = nested.table(schemas.RECORDS, ["quality", "obs_vr"])
    return _records(nested, records) if len(records) else None


def _features(store: Store, wanted: columns.Array) -> Iterator[dict[str, Any]]:
    index = feature_rows.index(store)
    for recipe in recipes.stored(store):
        rows = index.get(recipe.hash, schemas.FEATURE_INDEX.empty_table())
        computed, faulty = columns.array(rows, "computed"), rows.filter(rows["reason"].is_valid())[:_NAMED_RECORDS]
        named = zip(
            faulty["harpnum"].to_pylist(), columns.array(faulty, "time"), faulty["reason"].to_pylist(), strict=True
        )
        yield {
            "family": recipe.family,
            "names": list(recipe.names),
            "hash": recipe.hash,
            "columns": recipe.width,
            "rows": int(computed.sum()),
            "cropped": int(columns.array(rows, "cropped").sum()),
            "set_aside": int((~computed).sum()),
            "missing": len(np.setdiff1d(wanted, columns.record_keys(rows))),
            "reasons": columns.tally(rows["reason"]),
            "examples": [
                {"harpnum": harp, "time": times.spell(time), "reason": reason} for harp, time, reason in named
            ],
        }
