"""A forecast as one page for a forecast desk. It needs no network and no script."""

from __future__ import annotations

from flareless import rendering
from flareless.errors import UsageError
from flareless.forecasting.desk import charts, wording
from flareless.forecasting.result import Entry, Flare, Forecast
from flareless.store.schemas import DAY
from flareless.sun import goes, times


def as_page(forecast: Forecast) -> str:
    outlook = forecast.outlook
    if not outlook or len({target["issue_time"] for target in forecast.targets}) > 1:
        raise UsageError("a page holds one issue time; give --at, or take --format csv")
    if not outlook["disk"]["chances"]:
        raise UsageError("the page shows 24-hour forecasts, and this model has none; take --format table or csv")
    instant = times.parse(outlook["issue_time"])
    filters = {name: getattr(wording, name) for name in ("percent", "spread", "minute", "sentence")}
    filters |= {"direction": _direction, "largest": _largest}
    return rendering.template(__file__, "page.html", filters).render(
        forecast=forecast,
        **outlook,
        instant=instant,
        starts={day: times.spell(instant + (day - 1) * DAY) for day in wording.days(outlook["disk"])},
        caveats=wording.caveats(forecast, outlook),
        charts=charts,
        wording=wording,
    )


def _direction(entry: Entry) -> str:
    """How the chance of an M flare has moved in 24 hours."""
    before, now = entry["yesterday"].get("M"), wording.days(entry)[1]["M"]["probability"]
    if before is None:
        return "new"
    if abs(now - before) < min(0.05, 0.01 + before / 5):
        return "steady"
    return f"{'up' if now > before else 'down'} from {wording.percent(before)}"


def _largest(flares: list[Flare]) -> Flare:
    return max(flares, key=lambda flare: goes.class_flux(flare["goes_class"]))
