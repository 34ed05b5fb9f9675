"""`forecast`: each region's and the full disk's probabilities, from what was known at the issue time."""

from __future__ import annotations

import dataclasses
import io
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from flareless import rendering
from flareless.arguments import checked_choice, typed, whole_numbers
from flareless.errors import FlarelessError, UsageError
from flareless.forecasting import format1, outlook, prediction, writers
from flareless.forecasting.inputs.evidence import MEMORY
from flareless.forecasting.inputs.magnetograms import Reader
from flareless.forecasting.inputs.situations import Situations, Sources
from flareless.forecasting.model import Forecaster, Format1, load
from flareless.forecasting.result import OUTAGE, Forecast, Outlook, Target
from flareless.forecasting.targets import Issued, Kind
from flareless.learn.data.families import Columns, Physical, Shelf
from flareless.learn.data.labels import Events
from flareless.store import outputs, schemas
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR
from flareless.store.store import Location, Store
from flareless.sun import regions as numbering
from flareless.sun import times

MAX_ISSUE_TIMES = 200_000

_LIVE_STORE = "~/.flareless"
_MOST_NUMBERS = 10_000

Numbers = int | str | Sequence[int | str] | None


class WritableForecast(Forecast, rendering.Tabular):
    """A forecast that can be written out. The data stand in `result.py`, so that the writers need not import this."""

    def text(self, format: str = "table") -> str:
        return writers.WRITERS[checked_choice("--format", format, writers.WRITERS)](self)

    def to_pandas(self) -> Any:
        """The columns of the CSV."""
        import pandas

        types = {"harpnum": "Int64", "noaa_ar": "Int64", "noaa_ars": str, "notes": str}
        return pandas.read_csv(io.StringIO(self.text("csv")), dtype=types, parse_dates=["issue_time"])


@typed
def forecast(
    *,
    store: Location = None,
    model: str | os.PathLike[str] | None = None,
    at: times.When = None,
    start: times.When = None,
    end: times.When = None,
    every: times.Duration = "24h",
    by: str | None = None,
    days: int = 1,
    harp: Numbers = None,
    region: Numbers = None,
    with_noaa: bool = False,
    latency: float = 0.0,
    nrt: bool = False,
    fetch: bool = True,
    format: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> WritableForecast:
    """Forecast now, at one time, or from `start` to `end`. Only a forecast for now fetches data.

    `model` defaults to the one that ships with the package. Rows are `by` "harp", or by "noaa" region, which is the
    default with `region`. `with_noaa` makes NOAA's own forecast an input of the full disk's. `latency` is how many
    hours old data are when known. With `out`, the forecast is also written there, in `format` or else as the name's
    ending suggests.
    """
    forecaster, issued = load(model), _issue_times(at, start, end, every)
    path = outputs.output_path(out) if out else None
    suggested = writers.BY_SUFFIX.get(path.suffix.lower(), "table") if path else "table"
    format = checked_choice("--format", format or suggested, writers.WRITERS)
    if path and model and path.exists() and path.samefile(os.path.expanduser(model)):
        raise UsageError(f"--out {out} is the model; give another file")
    if not 0 <= latency <= 24 * 365:
        raise UsageError(f"--latency is {latency}; give hours from 0 to a year")
    only = _only(harp, region, int(issued[-1]))
    by = _checked_rows(forecaster, by, days, only)
    _check_noaa(forecaster, with_noaa)

    live = at is None and start is None and end is None
    main, problems = _up_to_date(store, int(issued[0]), fetch) if live else (Store.open(store), [])
    if nrt and not live and not main.near_real_time.has(schemas.RECORDS):
        raise FlarelessError(f"{main.root} has no near-real-time records; `flareless fetch --nrt` brings them")
    nrt = nrt or live or (not main.has(schemas.RECORDS) and main.near_real_time.has(schemas.RECORDS))
    lag = round(latency * HOUR)
    desk = _Desk(forecaster, _sources(main, nrt, forecaster, issued - lag), lag, with_noaa, only)
    forecasts, targets = desk.rows(issued, "regions" if by == "noaa" else "harps", days, "nrt" if nrt else "definitive")
    described = {"name": Path(model).name if model else "shipped"}
    described |= {name: getattr(forecaster, name) for name in ("flux_scale", "start", "end")}
    result = WritableForecast(
        forecasts=forecasts,
        targets=targets,
        notes=[*problems, *_notes(forecaster, main, targets)],
        problems=problems,
        model=described,
        kind="live forecast" if live else f"hindcast on {'near-real-time' if nrt else 'stored'} data",
        simulated=forecaster.simulated or main.simulated,
        by=by,
        days=days,
        only=only,
        outlook=desk.outlook(times.parse(targets[-1]["issue_time"])),
    )
    if path:
        outputs.write_text(path, result.text(format))
    return result


@dataclass(frozen=True)
class _Desk:
    """Issues one forecaster's forecasts from one store. `latency` is in milliseconds."""

    forecaster: Forecaster | Format1
    sources: Sources
    latency: int
    with_noaa: bool
    only: dict[str, list[int]]

    def issue(self, issued: Array, days: int) -> Issued:
        forecaster, now = self.forecaster, Situations.at(self.sources, issued, self.latency)
        magnetograms = {}
        for kind, family in _families(forecaster, self.sources).items():
            block = forecaster.blocks[kind]
            reader = Reader(self.sources, family, block.names, forecaster.population.max_longitude)
            if isinstance(forecaster, Format1):
                magnetograms[kind] = format1.magnetogram(forecaster, reader, now)
            else:
                magnetograms[kind] = block.magnetogram(*reader.latest(now))
        now = dataclasses.replace(now if self.with_noaa else now.without("noaa"), magnetograms=magnetograms)
        if isinstance(forecaster, Format1):
            return Issued(forecaster, now, format1.predict(forecaster, now))
        windows = [window for window in forecaster.windows if window.lead_h < 24 * days]
        numbered_only = forecaster.population.numbered_only
        estimates = [prediction.predict(window, now, numbered_only) for window in windows]
        if listed := now.with_listed_flares():
            least = [prediction.predict(window, listed, numbered_only) for window in windows]
            estimates = list(map(prediction.at_least, estimates, least))
        return Issued(forecaster, now, estimates)

    def rows(self, issued: Array, kind: Kind, days: int, series: str) -> tuple[list[dict[str, Any]], list[Target]]:
        """Each issue time's full disk, and then its HARPs or regions by number."""
        found = self.issue(issued, days)
        rows = np.flatnonzero(self._chosen(found.now)[kind])
        rows = rows[np.argsort(getattr(found.now, kind).numbers[rows], kind="stable")]
        disks = np.arange(0 if self.only else len(issued))
        if not len(rows) + len(disks):
            wanted = " or ".join(f"--{name} {','.join(map(str, some))}" for name, some in self.only.items())
            needed = "no HARP with a record in the last 24 h" if kind == "harps" else "no listed or flaring region"
            raise FlarelessError(f"{needed} fits {wanted}; leave it out to see what is in view")
        targets = [*found.targets("disk", disks), *found.targets(kind, rows)]
        chances = [*found.chances("disk", disks), *found.chances(kind, rows)]
        order = np.argsort(np.r_[disks, found.issue(kind)[rows]], kind="stable").tolist()
        forecasts: list[dict[str, Any]] = []
        for index in order:
            target = targets[index]
            which = {"issue_time": target["issue_time"], "harpnum": target["harpnum"], "noaa_ar": target["noaa_ar"]}
            about = {"flux_scale": self.forecaster.flux_scale, "series": series, "basis": target["basis"]}
            forecasts += [{**which, **chance, **about} for chance in chances[index]]
        return forecasts, [targets[index] for index in order]

    def outlook(self, last: int) -> Outlook:
        found = self.issue(outlook.issue_times(last), days=3)
        return outlook.outlook(found, self._chosen(found.now))

    def _chosen(self, now: Situations) -> dict[Kind, Array]:
        """The rows to show. A HARP and the regions that it holds answer to each other's numbers."""
        chosen: dict[Kind, Array] = {"harps": now.harps.shown, "regions": now.regions.shown}
        if self.only:
            harps, regions = set(self.only.get("harp", ())), set(self.only.get("region", ()))
            held = self.sources.events.regions
            holders = {harp for harp, numbers in held.items() if regions.intersection(numbers)}
            of_harps = {number for harp in harps for number in held.get(harp, ())}
            chosen["harps"] = chosen["harps"] & np.isin(now.harps.numbers, list(harps | holders))
            chosen["regions"] = chosen["regions"] & np.isin(now.regions.numbers, list(regions | of_harps))
        if isinstance(self.forecaster, Format1):
            del chosen["regions"]
        return chosen


def _issue_times(at: times.When, start: times.When, end: times.When, every: times.Duration) -> Array:
    if start is None and end is None:
        return np.array([times.now() // 1000 * 1000 if at is None else times.option("--at", at)])
    if at is not None or start is None or end is None:
        raise UsageError("give --at, or --start with --end")
    (first, last), step = times.period(start, end), times.duration("--every", every)
    if (last - first) // step > MAX_ISSUE_TIMES:
        raise UsageError(f"that is {(last - first) // step:,} issue times; the limit is {MAX_ISSUE_TIMES:,}")
    return np.arange(first, last, step)


def _only(harp: Numbers, region: Numbers, time: int) -> dict[str, list[int]]:
    listed = np.array(whole_numbers("--region", region, _MOST_NUMBERS), int)
    only = {
        "harp": list(whole_numbers("--harp", harp, _MOST_NUMBERS)),
        "region": numbering.full_numbers(listed, np.full(len(listed), time)).tolist(),
    }
    return {name: numbers for name, numbers in only.items() if numbers}


def _checked_rows(forecaster: Forecaster | Format1, by: str | None, days: int, only: dict[str, list[int]]) -> str:
    """What the rows are of, if the forecaster can give them."""
    is_old = isinstance(forecaster, Format1)
    by = checked_choice("--by", by or ("noaa" if list(only) == ["region"] and not is_old else "harp"), ("harp", "noaa"))
    if not 1 <= days <= 3:
        raise UsageError(f"--days is {days}; give 1, 2 or 3")
    if isinstance(forecaster, Format1):
        if by == "noaa" or days > 1:
            raise FlarelessError("this model is of format 1, which has only HARPs and day 1; train it again for more")
    elif days > 1 and not any(window.lead_h for window in forecaster.windows):
        raise FlarelessError("this model has no days 2 and 3; train it with --horizon 24")
    return by


def _check_noaa(forecaster: Forecaster | Format1, with_noaa: bool) -> None:
    fits = forecaster.windows[0].disk if isinstance(forecaster, Forecaster) else []
    if with_noaa and not any("noaa" in fit.families for fit in fits):
        raise FlarelessError("this model cannot take NOAA's forecast; ingest those of its period, and train it again")


def _up_to_date(store: Location, now: int, fetch: bool) -> tuple[Store, list[str]]:
    """The store for a live forecast, and what could not be fetched."""
    main = Store.open(store or os.environ.get("FLARELESS_STORE") or _LIVE_STORE, create=fetch)
    if not fetch:
        return main, []
    from flareless.forecasting.live import refresh

    return main, [f"{OUTAGE}: {problem}" for problem in refresh(main, now)]


def _sources(main: Store, nrt: bool, forecaster: Forecaster | Format1, known: Array) -> Sources:
    source, first, stop = main.near_real_time if nrt else main, int(known[0]), int(known[-1]) + 1
    events = Events(main, (first - DAY, stop), forecaster.flux_scale, regions=source, until=stop)
    return Sources.read(main, source, (first - outlook.PAST - MEMORY, stop), events)


def _families(forecaster: Forecaster | Format1, sources: Sources) -> dict[str, Columns]:
    """The store's families in the model's columns. Another recipe's values are never taken for the model's."""
    found, shelf = {}, Shelf(sources.store, sources.records)
    for kind, block in forecaster.blocks.items():
        if block.recipe and shelf.holds(block.recipe):
            found[kind] = shelf.family(f"{kind}@{block.recipe}")
        elif block.recipe and kind in shelf.available():
            raise FlarelessError(
                f"the model's {kind} recipe is {block.recipe[:8]}, and the store has only others. Run `flareless "
                f"featurize` with its recipe: {forecaster.recipes[kind]}"
            )
        elif kind == "physical":
            found[kind] = Physical(kind, schemas.PARAMETERS)
        elif kind in forecaster.recipes and kind in shelf.available():
            found[kind] = _as_trained(forecaster, shelf.family(kind))
    return found


def _as_trained(forecaster: Forecaster | Format1, family: Columns) -> Columns:
    """A user's family, unless it has been defined anew since the model saw it."""
    period = times.parse(forecaster.start), times.parse(forecaster.end)
    unchanged = family.own and family.own.digest(period) in (None, forecaster.recipes[family.kind].get("digest"))
    if not (unchanged and set(forecaster.blocks[family.kind].names) <= set(family.names)):
        raise FlarelessError(f"the store's {family.kind} features are not those that the model saw; train it again")
    return family


def _notes(forecaster: Forecaster | Format1, store: Store, targets: list[Target]) -> Iterator[str]:
    if forecaster.simulated and not store.simulated:
        yield "the model was trained on a simulated Sun"
    for note, count in Counter(note for target in targets for note in target["notes"]).items():
        yield f"{count:,} of {len(targets):,} targets: {note}"
