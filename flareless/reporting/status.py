"""`status`: what a store holds, what it lacks, and what was set aside."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless import rendering
from flareless.store import columns, schemas, tables
from flareless.store.contents import canvases, feature_rows, own_features, recipes, spending, summary_cache
from flareless.store.schemas import DAY
from flareless.store.store import Location, Store
from flareless.sun import coverage, goes, quality, spans, times
from flareless.sun.spans import Span

_NAMED_RECORDS = 1000


@dataclass(frozen=True)
class Status(rendering.Tabular):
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
    canvas_bytes: int
    sunspots: dict[str, Any]

    def table_rows(self) -> list[dict[str, Any]]:
        held = {"records": self.records["kept"], "flares": self.flares["count"], "images": self.images["records"]}
        held |= {"region summaries": self.sunspots["summaries"]}
        held |= {family["family"]: family["rows"] for family in [*self.features, *self.own_features]}
        return [{"what": what, "rows": rows} for what, rows in held.items()]


def status(*, store: Location = None) -> Status:
    opened = Store.open(store)
    return Status(
        store=opened.root,
        format=opened.format,
        simulated=opened.simulated,
        own_features=[
            {"family": name, "columns": names, "rows": rows}
            for name, (names, rows) in own_features.described(opened).items()
        ],
        results=len(opened.keys("results")),
        cost_usd=spending.spent_usd(opened),
        canvas_bytes=canvases.stored_bytes(opened),
        **summary_cache.remembered(opened, _summary),
    )


def _summary(store: Store) -> dict[str, Any]:
    records = store.table(schemas.RECORDS, ["quality", "obs_vr"])
    rejected = records.filter(quality.rejections(records).is_valid())
    with_images, images = _images(store)
    faults = store.table(schemas.SET_ASIDE).to_pylist()
    return {
        "records": _records(store, records),
        "near_real_time": _near_real_time(store),
        "flares": _flares(store, records),
        "sunspots": _sunspots(store),
        "images": images,
        "features": list(_features(store, with_images[~np.isin(with_images, columns.record_keys(rejected))])),
        "set_aside": {row["source"]: row["reasons"] for row in faults if row["reasons"]},
    }


def _images(store: Store) -> tuple[columns.Array, dict[str, Any]]:
    """The keys of the records that have any segment, and the counts of sound files."""
    keys, segments = [np.zeros(0, int)], Counter[str]()
    for piece in tables.pieces(store, schemas.SEGMENT_FILES, ["harpnum", "time", "segment", "problem"]):
        keys.append(columns.record_keys(piece))
        segments.update(columns.tally(piece["segment"].filter(piece["problem"].is_null())))
    every, frames = np.sort(np.concatenate(keys)), store.table(schemas.FRAMES, ["wavelength", "problem"])
    distinct = every[columns.run_bounds(every)[:-1]]
    wavelengths = columns.tally(frames["wavelength"].filter(frames["problem"].is_null()))
    return distinct, {
        "records": len(distinct),
        "segments": dict(segments),
        "frames": {str(wavelength): count for wavelength, count in wavelengths.items()},
        "calibration_versions": store.table(schemas.CALIBRATION)["version"].unique().to_pylist(),
    }


def _span(time: columns.Array) -> dict[str, str]:
    return {"first": times.spell(time.min()), "last": times.spell(time.max())} if len(time) else {}


def _records(store: Store, records: pa.Table) -> dict[str, Any]:
    kept = quality.kept(records)
    harps = kept["harpnum"].unique().to_numpy()
    days, fetched = _days(columns.array(records, "time")), store.table(schemas.FETCHED)
    return {
        "kept": len(kept),
        "rejected": columns.tally(quality.rejections(records)),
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
    days = time // DAY * DAY
    return spans.union((day, day + DAY) for day in days[columns.run_bounds(days)[:-1]].tolist())


def _gaps(needed: Sequence[Span], covered: Sequence[Span]) -> list[dict[str, Any]]:
    """What is not covered, from the first to the last of the needed spans."""
    return _spelt(spans.gaps((min(needed)[0], max(end for _, end in needed)), covered)) if needed else []


def _flares(store: Store, records: pa.Table) -> dict[str, Any]:
    given = store.table(schemas.FLARES)
    listed = goes.once(goes.distinct(given))
    listed = listed.filter(columns.array(listed, "flux") >= goes.C1)
    lists, time = coverage.judged(given, store.table(schemas.COVERAGE)), columns.array(records, "time")
    whole_sun = spans.union(span for one in lists if not one.limits() for span in one.times)
    with_records = [(int(time.min()), int(time.max()))] if len(time) else []
    described = [entry for one in lists for entry in one.described(one.times)]
    return {
        "count": len(listed),
        "classes": goes.class_counts(columns.array(listed, "flux")),
        "without_region": listed["noaa_ar"].null_count,
        "scales": columns.tally(listed["scale"]),
        "coverage": sorted(described, key=lambda entry: entry["start"]),
        "gaps": _gaps([*whole_sun, *with_records], whole_sun),
    }


def _sunspots(store: Store) -> dict[str, Any]:
    days = np.unique(columns.array(store.table(schemas.SUNSPOTS, []), "time"))
    forecasts = len(store.table(schemas.NOAA_FORECASTS, [])["issued"].unique())
    return {"summaries": len(days), "noaa_forecasts": forecasts, **_span(days)}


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
            "missing": int((columns.find(columns.record_keys(rows), wanted) < 0).sum()),
            "reasons": columns.tally(rows["reason"]),
            "examples": [
                {"harpnum": harp, "time": times.spell(time), "reason": reason} for harp, time, reason in named
            ],
        }
