"""The page, the terminal table and the files, from a forecast that is written by hand."""

import dataclasses
import io
import json

import pandas as pd
import pytest

from flareless import FlarelessError
from flareless.forecasting.desk import charts
from flareless.forecasting.result import IN_SAMPLE, Forecast
from flareless.forecasting.verification import readers
from flareless.forecasting.writers import WRITERS
from flareless.sun import times
from flareless.tables.inputs import InputFile

NOW = "2017-09-06T00:00:00Z"
HOSTILE = "<img src=x onerror=alert(1)>"
STALE = "from its sunspots and flares alone, because it has no recent magnetogram"
PAST = [f"2017-09-{day:02}T{hour:02}:00:00Z" for day in range(1, 6) for hour in (0, 6, 12, 18)] + [NOW]


def entry(p, noaa_ar=None, harpnum=None, latitude=None, longitude=None, notes=()):
    levels = {"C": p**0.3, "M": p, "X": p**2 / 2}
    chances = [
        {"goes_class": letter, "horizon_h": 24.0, "lead_h": lead, "probability": level * fall}
        | {"low": 0.8 * level * fall, "high": min(1.2 * level * fall, 1), "noaa_probability": None}
        for lead, fall in ((0, 1), (24, 0.9), (48, 0.8))
        for letter, level in levels.items()
    ]
    flares = [{"peak": PAST[10 + n % 10], "goes_class": "CMX"[n % 3] + f"{1 + n % 9}.2"} for n in range(int(45 * p))]
    rising = [
        {"name": letter, "unit": "", "times": PAST, "values": [level * n / 20 for n in range(21)]}
        for letter, level in levels.items()
    ]
    flux = {"name": "Unsigned flux", "unit": "Mx", "times": PAST[:5] + PAST[9:], "values": [3e22] * 5 + [4e22] * 12}
    place = (
        None if latitude is None else f"{'NS'[latitude < 0]}{abs(latitude):02}{'WE'[longitude < 0]}{abs(longitude):02}"
    )
    spotted = {"mcintosh": "Dkc", "mount_wilson": "beta-gamma-delta", "area": 880.0, "spots": 33}
    return (
        {"issue_time": NOW, "harpnum": harpnum, "noaa_ar": noaa_ar, "noaa_ars": [noaa_ar] if noaa_ar else []}
        | {"latitude": latitude, "longitude": longitude, "place": place, "age_h": None, "basis": "history"}
        | {"drivers": {}, "in_sample": True, "notes": [IN_SAMPLE, *notes], "harps": [7115] if noaa_ar else []}
        | (spotted if noaa_ar else dict.fromkeys(spotted))
        | {"chances": chances, "yesterday": {"M": 0.8 * p}, "flares": flares}
        | {"reasons": ["Its recent M flares raise the risk", "Its delta spot and its large area raise it further"]}
        | {"timeline": {"probabilities": rising, "parameters": [flux], "flares": flares}}
    )


@pytest.fixture
def forecast():
    disk = entry(0.9)
    disk["chances"][1]["noaa_probability"] = 0.75
    regions = [entry(0.82, 12673, None, -9, 30), entry(0.2, 12674, None, 14, 14, [STALE])]
    regions += [entry(0.0004, 12675 + n, None, 12 - n, 95 - 30 * n, [STALE]) for n in range(7)]
    regions[-1] |= {"flares": None, "yesterday": {}}
    unnumbered = [entry(0.003, None, 7120 + n, 20, -40) for n in range(5)]
    shared = {"issue_time": NOW, "harpnum": None, "flux_scale": "science", "series": "definitive", "basis": "history"}
    rows = [shared | one | {"noaa_ar": target["noaa_ar"]} for target in (disk, *regions) for one in target["chances"]]
    model = {"name": HOSTILE, "flux_scale": "science", "start": "1996-01-01", "end": "2020-01-01"}
    outlook = {"issue_time": NOW, "disk": disk, "regions": regions, "unnumbered": unnumbered}
    notes = [f"10 of 10 targets: {IN_SAMPLE}", f"8 of 10 targets: {STALE}"]
    return Forecast(rows, [disk, *regions], notes, [], model, "hindcast", False, "noaa", 3, outlook=outlook)


@pytest.mark.parametrize("width", [360, 800, 1280])
def test_the_page_shows_the_desk_what_it_needs(forecast, tmp_path, opened, width):
    (tmp_path / "desk.html").write_text(WRITERS["html"](forecast))
    page = opened(tmp_path / "desk.html", width)
    text, first = page.inner_text("body"), page.inner_text(".regions tbody tr")
    for part in ("12673", "S09W30", "Dkc βγδ", "82%", "day 2: 74%", "day 3: 66%", "up from 66%", "12X 12M 12C", "X9.2"):
        assert part in first
    assert "NOAA 75%" in page.inner_text(".disk") and HOSTILE in page.inner_text("footer")
    assert text.count(STALE) == 1 and text.lower().count(IN_SAMPLE) == 1
    assert "HARP 7120" not in text and "Unsigned flux (Mx)" in text
    assert "unknown" in page.locator(".flares").nth(8).inner_text()
    page.click(".unnumbered summary")
    assert "HARP 7120" in page.inner_text("body") and page.evaluate("document.documentElement.scrollWidth") <= width


def test_west_is_right_north_is_up_and_a_region_past_the_limb_stays_on_it(forecast):
    south_west, north_west, behind, *_ = charts.marks(forecast.outlook["regions"], times.parse(NOW))
    assert (south_west.x, south_west.y) == pytest.approx((49.4, 26.3), abs=0.2)  # B0 is 7.24° on 6 September.
    assert north_west.y < 0 and behind.x**2 + behind.y**2 == pytest.approx(100**2, rel=0.001)


def test_a_timeline_breaks_where_nothing_was_measured(forecast):
    region = forecast.outlook["regions"][0]
    *_, flux = charts.panels(region, charts.span(region, times.parse(NOW)))
    assert flux.lines["parameter"].count("M") == 2 and flux.ticks[0] == "4.0×10²²"


def test_the_terminal_table_fits_100_columns(forecast):
    text = WRITERS["table"](forecast)
    rows = {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}
    assert " ".join(rows["12673"]) == "S09W30 Dkc BGD 94% 82% 34% 74% 30% 66% 27% 66% 12X 12M 12C"
    assert rows["NOAA's"] == ["75%"] and " ".join(text.split()).count(STALE) == 1
    by_row = WRITERS["table"](dataclasses.replace(forecast, outlook=None))
    assert "12673      48–72  75%" in by_row
    assert max(map(len, (text + by_row).splitlines())) <= 100


def test_the_csv_adds_columns_only_when_asked(forecast):
    rows = pd.read_csv(io.StringIO(WRITERS["csv"](forecast)))
    assert rows.query("noaa_ar == 12673 and goes_class == 'M'")[["lead_h", "probability", "low"]].values.tolist() == [
        pytest.approx([lead, 0.82 * fall, 0.8 * 0.82 * fall]) for lead, fall in ((0, 1), (24, 0.9), (48, 0.8))
    ]
    assert rows["noaa_ar"].isna().sum() == 9 and rows["notes"].str.contains(IN_SAMPLE).all()
    assert WRITERS["csv"](dataclasses.replace(forecast, by="harp", days=1)).startswith(
        "issue_time,harpnum,goes_class,horizon_h,probability,flux_scale,series,basis,noaa_ars,age_h,notes\n"
    )


@pytest.mark.parametrize("format", ["csv", "json", "scoreboard"])
def test_verify_reads_every_file_back_with_its_mark_and_its_scale(forecast, format):
    content = WRITERS[format](forecast).encode()
    rows = readers.read([InputFile("f", len(content), 0, content)], readers.LAYOUT, None).rows.to_pandas()
    assert len(rows) == 90 and rows["in_sample"].all() and set(rows["scale"]) == {"science"}
    (row,) = rows.query("target == -12673 and least == 1e-5 and lead == 48").itertuples()
    assert (times.spell(row.time), row.probability) == ("2017-09-08T00:00:00Z", pytest.approx(0.82 * 0.8))


def test_a_scoreboard_submission_has_a_window_for_each_day(forecast):
    submission = json.loads(WRITERS["scoreboard"](forecast))["forecast_submission"]
    starts = [one["prediction_window"]["start_time"] for one in submission["full_disk_forecasts"]]
    assert starts == [f"2017-09-0{day}T00:00:00Z" for day in (6, 7, 8)]
    assert submission["region_forecasts"][0]["region_ids"] == [{"type": "NOAA", "number": 12673}]


@pytest.mark.parametrize("format", ["html", "scoreboard"])
def test_some_formats_hold_one_issue_time(forecast, format):
    forecast.targets[-1]["issue_time"] = "2017-09-07T00:00:00Z"
    with pytest.raises(FlarelessError, match="one issue time"):
        WRITERS[format](forecast)
