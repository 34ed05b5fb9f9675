"""`verify`: score anyone's forecasts against the store's flares, and compare methods."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flareless import rendering
from flareless.arguments import checked_choice, typed
from flareless.errors import EXAMPLES, FlarelessError, UsageError
from flareless.forecasting.verification import methods, readers
from flareless.forecasting.verification.comparison import SPLITS, Comparison
from flareless.forecasting.verification.outcomes import Outcomes
from flareless.learn.data.dataset import kept_records
from flareless.store import columns, schemas
from flareless.store.contents import results
from flareless.store.schemas import DAY
from flareless.store.store import Location, Store
from flareless.sun import goes
from flareless.tables import headings, inputs

MOST_TASKS = 1000

_PERCENTAGES = "If they are percentages, head the column 'probability (%)'"


@dataclass(frozen=True)
class Verified(rendering.Tabular):
    """`scores` has an entry for each method, scope, class, horizon and lead, and with `by` one for each `part` too.

    Forecasts of a period that their model was trained on are scored apart, as `in_sample`, and come last.
    `differences` has the paired differences between methods. `unknown` forecasts have no known outcome, among them
    `unknown_harps` of HARPs whose regions are not known. `unshared` ones are for windows that another method lacks.
    """

    source: str
    methods: list[str]
    rows: int
    in_sample: int
    unknown: int
    unknown_harps: int
    unshared: int
    in_outage: int
    series: str
    set_aside: int
    reasons: list[str]
    notes: list[str]
    flux_scale: str
    threshold: float | None
    by: str | None
    scores: list[dict[str, Any]] = field(repr=False)
    differences: list[dict[str, Any]] = field(repr=False)
    simulated: bool

    def table_rows(self) -> list[dict[str, Any]]:
        """A row for each entry of `scores`. The interval of `bss` runs from `bss_low` to `bss_high`, and so on."""
        rows = []
        for one in self.scores:
            names = ("method", "scope", "goes_class", "horizon_h", "lead_h", "in_sample", "part", "rows", "positives")
            row = {name: one[name] for name in (*names, "threshold")} | one["contingency"]
            for name in ("bss", "brier", "roc_auc", "tss", "hss"):
                metric = one["metrics"][name]
                row |= {name: metric["mean"], f"{name}_low": metric["low"], f"{name}_high": metric["high"]}
            rows.append(row)
        return rows


@dataclass(frozen=True)
class _Given:
    """One argument's forecasts."""

    name: str
    reading: readers.Reading


@typed
def verify(
    forecasts: Any,
    *,
    against: Any = None,
    by: str | None = None,
    store: Location = None,
    threshold: float | None = None,
    scale: str | None = None,
    nrt: bool | None = None,
    day_first: bool | None = None,
    column: Mapping[str, str] | Sequence[str] | str = (),
) -> Verified:
    """Score files or a data frame of forecasts beside climatology and persistence, and keep the result for the report.

    `against` gives one or more other methods' forecasts; "noaa" is NOAA's own, from the store. `by` is "year", "month"
    or "longitude". A probability of `threshold` or more is a yes; it defaults to each class's event rate. `nrt` says
    whether HARP numbers are near-real-time ones, for a table without a `series` column.
    """
    if threshold is not None and not 0 < threshold < 1:
        raise UsageError(f"--threshold is {threshold}; give a probability between 0 and 1")
    by, scale = by and checked_choice("--by", by, SPLITS), goes.checked_scale(scale)
    opened, layout = Store.open(store), readers.LAYOUT.naming(headings.given(column))
    others = [] if against is None else inputs.one_or_many(_as_frame(against))
    given = [_read(one, opened, layout, day_first) for one in (forecasts, *others)]
    tables = _with_methods(given)
    listed = pa.concat_tables(tables)
    order, rows = listed["method"].unique().to_pylist(), methods.distinct(listed)
    _check_size(rows, order)
    if scale:
        rows = columns.changed(rows, scale=[scale] * len(rows))
    nrt = _is_nrt(opened, rows.filter(pc.field("target") > 0)) if nrt is None else nrt
    outcomes = Outcomes(opened, opened.near_real_time if nrt else opened, rows)
    compared = Comparison(outcomes, order, tables[0]["method"].unique().to_pylist(), threshold, by)
    compared.add(rows)
    whole = [one for one in compared.scores if one["part"] is None]
    if not whole:
        raise FlarelessError(
            "no forecast can be scored: that takes a flare list that covers its window down to its class and, for a "
            "HARP, its NOAA regions. Run `flareless fetch`, or ingest flares and regions"
        )
    for one, table in zip(given, tables, strict=True):
        if one.reading.above_one and any(
            _overforecast(whole, name, 5) for name in table["method"].unique().to_pylist()
        ):
            raise FlarelessError(f"{one.reading.above_one[0]}, and the others are far too high. {_PERCENTAGES}")
    reasons = [reason for one in given for reason in one.reading.reasons]
    repeats = len(listed) - len(rows)
    verified = Verified(
        source=" against ".join(filter(None, [given[0].name, ", ".join(one.name for one in given[1:])])),
        methods=order,
        rows=sum(one["rows"] for one in whole),
        in_sample=sum(one["rows"] for one in whole if one["in_sample"]),
        unknown=compared.unknown,
        unknown_harps=min(outcomes.without_regions(rows), compared.unknown),
        unshared=compared.unshared,
        in_outage=int(columns.array(rows, "in_outage").sum()),
        series="near-real-time" if nrt else "definitive",
        set_aside=len(reasons) + repeats,
        reasons=reasons[:EXAMPLES] + ([f"{repeats:,} rows repeat a later one's window"] if repeats else []),
        notes=list(_notes(compared, whole)),
        flux_scale=" and ".join(sorted({name for one in whole for name in one["flux_scale"].split(" and ")})),
        threshold=threshold,
        by=by,
        scores=compared.scores,
        differences=compared.differences,
        simulated=opened.simulated,
    )
    results.save_verification(opened, dataclasses.asdict(verified))
    return verified


def _as_frame(given: Any) -> Any:
    """What `forecast` returns is read as its table."""
    return given.to_pandas() if hasattr(given, "forecasts") and hasattr(given, "targets") else given


def _read(given: Any, store: Store, layout: headings.Layout, day_first: bool | None) -> _Given:
    paths = [_as_frame(one) for one in inputs.one_or_many(_as_frame(given))]
    if len(paths) == 1 and isinstance(paths[0], str) and paths[0].lower() == "noaa" and not os.path.exists(paths[0]):
        rows = readers.of_noaa(store.table(schemas.NOAA_FORECASTS))
        if not len(rows):
            raise FlarelessError("the store has none of NOAA's forecasts; run `flareless ingest forecasts PATH`")
        return _Given(readers.NOAA, readers.Reading(rows))
    files = inputs.listed(paths, store.root)
    reading = readers.read(files, layout, day_first)
    above_one = reading.above_one
    if len(above_one) > min(2, len(reading.rows) / 20):
        raise FlarelessError(f"{len(above_one):,} probabilities are above 1, as in {above_one[0]}. {_PERCENTAGES}")
    if not len(reading.rows):
        raise FlarelessError("\n".join(["no forecast can be read", *reading.reasons[:EXAMPLES]]))
    if len(paths) == 1 and not hasattr(paths[0], "columns"):
        return _Given(os.path.basename(os.path.abspath(paths[0])), reading)
    named = [file.name for file in files if file.content is None]
    return _Given((os.path.basename(os.path.commonpath(named)) if named else "") or "forecasts", reading)


def _with_methods(given: Sequence[_Given]) -> list[pa.Table]:
    """Each argument's rows, with method names that no other argument has."""
    tables: list[pa.Table] = []
    taken: set[str] = set()
    for number, one in enumerate(given, 1):
        rows = methods.named(one.reading.rows, one.name)
        encoded = rows["method"].combine_chunks().dictionary_encode()
        names = [f"{name} ({number})" if name in taken else name for name in encoded.dictionary.to_pylist()]
        taken.update(names)
        tables.append(columns.changed(rows, method=pa.array(names).take(encoded.indices)))
    return tables


def _check_size(rows: pa.Table, names: Sequence[str]) -> None:
    if len(names) > methods.MOST_METHODS:
        raise FlarelessError(
            f"these files hold {len(names):,} methods, such as {names[0]} and {names[1]}; the limit is "
            f"{methods.MOST_METHODS}. Files that give different probabilities for one window count as different methods"
        )
    tasks = len(rows.group_by(["least", "horizon", "lead"]).aggregate([]))
    if tasks > MOST_TASKS:
        raise FlarelessError(f"there are {tasks:,} mixes of class, horizon and lead; the limit is {MOST_TASKS:,}")


def _is_nrt(store: Store, of_harps: pa.Table) -> bool:
    """The two series give one number to different regions, so a wrong guess would give wrong scores."""
    stated = set(of_harps["series"].unique().to_pylist()) - {""}
    if len(stated) > 1:
        raise FlarelessError("the forecasts have both near-real-time and definitive HARP numbers; verify each apart")
    if stated or not len(of_harps) or not store.near_real_time.has(schemas.RECORDS):
        return stated == {"nrt"}
    time = columns.array(of_harps, "time")
    period = (int(time.min()) - DAY, int(time.max()) + DAY)
    nrt, definitive = (len(kept_records(one, period, ["harpnum"])[0]) > 0 for one in (store.near_real_time, store))
    if nrt and definitive:
        raise UsageError("the store has both series for this period; give --nrt or --definitive for the HARP numbers")
    return nrt


def _overforecast(scores: Sequence[Mapping[str, Any]], method: str, factor: float) -> bool:
    return any(one["expected"] > factor * (one["positives"] + 1) for one in scores if one["method"] == method)


def _notes(compared: Comparison, whole: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    classes = {one["goes_class"] for one in compared.uncovered} - {one["goes_class"] for one in whole}
    for name in sorted(classes):
        yield f"No {name}+ forecast is scored, because no flare list holds every such flare on its flux scale."
    if len(compared.order) > 1 and not compared.differences:
        yield (
            "The methods share no window, so each is scored on its own. To be compared, forecasts need the same "
            "start, length, class and region. `flareless forecast --by noaa` gives NOAA's regions in place of HARPs."
        )
    scales = {one["method"]: one["flux_scale"] for one in whole}
    if len(set(scales.values())) > 1:
        listed = ", ".join(f"{method} on {scale}" for method, scale in scales.items())
        yield (
            f"Each method is scored on the flux scale that it forecast ({listed}), so their flares differ. "
            "--scale scores them all on one."
        )
    for method in compared.order:
        if _overforecast(whole, method, 20):
            yield f"{method} expects over 20 times the flares that came. {_PERCENTAGES}."
    if compared.by == "longitude" and {one["part"] for one in compared.scores} <= {None, "unknown"}:
        yield "No longitude is known. That takes forecasts for regions, and their keywords or NOAA's summaries."
