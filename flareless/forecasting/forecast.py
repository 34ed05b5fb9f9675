"""`forecast`: each region's and the full disk's probabilities, from what was known at the issue time."""

from __future__ import annotations

import io
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from flareless.arguments import checked_choice, typed
from flareless.errors import FlarelessError, UsageError
from flareless.forecasting import model as models
from flareless.forecasting import prediction, writers
from flareless.forecasting.model import Model
from flareless.forecasting.result import OUTAGE, Forecast
from flareless.forecasting.situations import IN_VIEW, Situations
from flareless.learn.data.dataset import kept_records
from flareless.learn.data.labels import Events
from flareless.store import outputs, schemas
from flareless.store.columns import Array
from flareless.store.schemas import HOUR
from flareless.store.store import Location, Store
from flareless.sun import times

MAX_ISSUE_TIMES = 200_000
MAX_TARGETS = 1_000_000

_LIVE_STORE = "~/.flareless"


class WritableForecast(Forecast):
    """A forecast that can be written out. The data stand in `result.py`, so that the writers need not import this."""

    def text(self, format: str = "table") -> str:
        return writers.WRITERS[checked_choice("--format", format, writers.WRITERS)](self)

    def to_pandas(self) -> Any:
        """The columns of the CSV."""
        import pandas

        types = {"harpnum": "Int64", "noaa_ars": str, "notes": str}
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
    latency: float = 0.0,
    nrt: bool = False,
    fetch: bool = True,
    format: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> WritableForecast:
    """Forecast now, at one time, or from `start` to `end`. Only a forecast for now fetches data.

    `model` defaults to the one that ships with the package. `latency` is how many hours old data are when known.
    With `out`, the forecast is also written there, in `format` or else as the name's ending suggests.
    """
    forecaster, live = models.load(model), at is None and start is None and end is None
    issued, path, problems = _issue_times(at, start, end, every), outputs.output_path(out) if out else None, []
    suggested = writers.BY_SUFFIX.get(path.suffix.lower() if path else "", "table")
    format = checked_choice("--format", format or suggested, writers.WRITERS)
    if path and model and path.exists() and path.samefile(os.path.expanduser(model)):
        raise UsageError(f"--out {out} is the model; give another file")
    if not 0 <= latency <= 24 * 365:
        raise UsageError(f"--latency is {latency}; give hours from 0 to a year")
    location = (store or os.environ.get("FLARELESS_STORE") or _LIVE_STORE) if live else store
    main = Store.open(location, create=live and fetch)
    if live and fetch:
        from flareless.forecasting.live import refresh

        problems = [f"{OUTAGE}: {problem}" for problem in refresh(main, int(issued[0]))]
    if nrt and not live and not main.near_real_time.has(schemas.RECORDS):
        raise FlarelessError(f"{main.root} has no near-real-time records; `flareless fetch --nrt` brings them")
    nrt = nrt or live or (not main.has(schemas.RECORDS) and main.near_real_time.has(schemas.RECORDS))
    now = _situations(main, nrt, forecaster, issued - round(latency * HOUR))
    forecasts, targets = prediction.predict(forecaster, now, issued, "nrt" if nrt else "definitive")
    notes = [*problems, *_notes(forecaster, main, int(issued[0]), targets)]
    described = {"name": Path(model).name if model else "shipped"}
    described |= {name: getattr(forecaster, name) for name in ("flux_scale", "start", "end")}
    kind = "live forecast" if live else f"hindcast on {'near-real-time' if nrt else 'stored'} data"
    simulated = forecaster.simulated or main.simulated
    result = WritableForecast(forecasts, targets, notes, problems, described, kind, simulated)
    if path:
        outputs.write_text(path, result.text(format))
    return result


def _situations(main: Store, nrt: bool, forecaster: Model, known: Array) -> Situations:
    source, period = main.near_real_time if nrt else main, (int(known[0]) - IN_VIEW, int(known[-1]) + 1)
    events = Events(main, period, forecaster.flux_scale, regions=source, until=period[1])
    records, _ = kept_records(source, period, [*schemas.PARAMETERS, "lat_fwt", "lon_fwt"])
    now = Situations.at(source, events, records, known)
    if len(now) > MAX_TARGETS:
        raise UsageError(f"that is {len(now):,} regions at issue times; the limit is {MAX_TARGETS:,}, so split it")
    return now


def _notes(forecaster: Model, store: Store, first: int, targets: list[dict[str, Any]]) -> Iterator[str]:
    if times.spell(first) < forecaster.end:
        yield f"the model was trained on data up to {forecaster.end[:10]}, so earlier forecasts are no test of it"
    if forecaster.simulated and not store.simulated:
        yield "the model was trained on a simulated Sun"
    for note, count in Counter(note for target in targets for note in target["notes"]).items():
        yield f"{count:,} of {len(targets):,} targets: {note}"


def _issue_times(at: times.When, start: times.When, end: times.When, every: times.Duration) -> Array:
    if start is None and end is None:
        return np.array([times.now() // 1000 * 1000 if at is None else times.option("--at", at)])
    if at is not None or start is None or end is None:
        raise UsageError("give --at, or --start with --end")
    (first, last), step = times.period(start, end), times.duration("--every", every)
    if (last - first) // step > MAX_ISSUE_TIMES:
        raise UsageError(f"that is {(last - first) // step:,} issue times; the limit is {MAX_ISSUE_TIMES:,}")
    return np.arange(first, last, step)
