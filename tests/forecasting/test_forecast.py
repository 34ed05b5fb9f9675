import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flareless
from flareless import FlarelessError
from flareless.forecasting.result import IN_SAMPLE
from flareless.store import columns, schemas
from flareless.store.store import Store
from flareless.sun import times
from tests.command import run, run_json
from tests.forecasting.sun import ACTIVE, NAMES, SMALL, Sun, records, storm
from tests.rows import write_rows

NOON = "2024-05-10 12:00"
CSV_COLUMNS = "issue_time harpnum goes_class horizon_h probability flux_scale series basis noaa_ars age_h notes"
QUIET_FLARE = ("2024-03-01 10:00", "C2.0", 13599)


def listings(region, first_day, last_day, longitude, spots=(900, "Ekc", 40, "Beta-Gamma-Delta")):
    places = (longitude + 13 * day for day in range(last_day - first_day + 1))
    return [
        (f"2024-05-{day:02}", region, f"S20{'E' if west < 0 else 'W'}{abs(west):02}", *spots)
        for day, west in enumerate(places, first_day)
    ]


def largest_step(chances):
    return np.log(chances / (1 - chances)).diff().abs().max()


def test_probabilities_are_ordered_and_the_disk_is_at_least_its_regions(trained):
    options = ["--store", trained["store"], "--model", trained["model"], "--start", "2011-02-24", "--end", "2011-04-01"]
    text = run("forecast", *options, "--format", "csv")
    rows = pd.read_csv(io.StringIO(text.stdout))
    assert rows.columns.tolist() == CSV_COLUMNS.split() and "SIMULATED" in text.stderr
    assert set(rows["issue_time"][rows["notes"].str.contains(IN_SAMPLE, na=False)]) == {"2011-02-24T00:00:00Z"}
    table = rows.fillna({"harpnum": 0}).pivot(
        index=["issue_time", "harpnum"], columns=["horizon_h", "goes_class"], values="probability"
    )
    cube = table.to_numpy().reshape(-1, 2, 3)
    assert (np.diff(cube, axis=1) <= 0).all() and (np.diff(cube, axis=2) <= 0).all() and 0 < cube.min() < cube.max() < 1
    disk = table.xs(0, level="harpnum")
    assert len(disk) == 36 and disk.equals(table.groupby("issue_time").max())


def test_it_always_answers_and_says_on_what(sun):
    changes = {
        1: {},
        2: {"time": "2024-05-10 01:00"},
        3: {"lon_fwt": -80},
        4: {"usflux": None},
        5: dict.fromkeys(NAMES[2:]),
        6: {"noaa_ars": ""},
        7: {"time": "2024-05-09 11:00"},
        8: {"time": "2024-05-10 12:12"},
    }
    sun.ingest("keywords", [records(harp, 13660 + harp, ACTIVE, NOON, NOON)[0] | one for harp, one in changes.items()])
    bases = {target["harpnum"]: target["basis"] for target in sun.forecast(at=NOON).targets}
    assert bases == {None: "regions", **dict.fromkeys((1, 2, 4, 6), "physical"), **dict.fromkeys((3, 5), "climatology")}
    sun.flares([(f"2024-05-10 0{harp}:00", "M5", 13660 + harp) for harp in (1, 2, 4)])
    notes = {target["harpnum"]: " ".join(target["notes"]) for target in sun.forecast(at=NOON).targets}
    assert notes[None] == notes[1] == ""
    causes = {2: "over 6 h old", 3: "±70°", 4: "usflux absent", 5: "no usable physical", 6: "numbered HARPs"}
    assert all(cause in notes[harp] for harp, cause in causes.items())
    p = sun.m_flares(at=NOON).iloc[0]
    assert p[0] >= p[1] > 0.3 > p[3] == p[5] and p[4] == pytest.approx(p[1], abs=0.1)


def test_age_runs_from_the_issue_time(sun):
    sun.ingest("keywords", records(1, 13661, ACTIVE, "2024-05-10 00:00", NOON))
    (_, fresh), (_, late) = (sun.forecast(at=NOON, latency=hours).targets for hours in (0, 8))
    assert (fresh["age_h"], late["age_h"]) == pytest.approx((0, 8), abs=0.02)
    assert ["over 6 h old" in " ".join(one["notes"]) for one in (fresh, late)] == [False, True]


@pytest.mark.parametrize("with_summaries", [False, True])
def test_a_region_that_leaves_the_magnetograms_range_makes_no_jump(sun, with_summaries):
    sun.ingest("keywords", records(1, 13664, ACTIVE, "2024-05-09 00:00", NOON, longitude=51))
    sun.flares(storm(13664, "2024-05-04", "2024-05-10 01:00"))
    if with_summaries:
        sun.summaries(listings(13664, 5, 11, -2))
    chances = sun.m_flares(start="2024-05-10 08:00", end="2024-05-11 20:00", every="1h", by="noaa")
    assert not chances.isna().any(axis=None) and (chances[0] >= chances[13664]).all()
    assert largest_step(chances).max() < 0.15 and chances[0].iloc[16] > 0.4


@pytest.mark.parametrize("with_flares", [False, True])
def test_a_small_harp_stays_small_as_its_record_ages(sun, with_flares):
    sun.ingest("keywords", records(1, 13661, SMALL, NOON, NOON))
    if with_flares:
        sun.flares([QUIET_FLARE])
    chances = sun.m_flares(start=NOON, end="2024-05-11 12:00", every="1h")[1]
    assert len(chances) == 24 and chances.max() < 0.01 and largest_step(chances) < 0.1


def test_losing_the_summaries_and_the_flare_list_makes_no_jump(sun):
    sun.flares(storm(13664, "2024-05-01", "2024-05-04 20:00"), end="2024-05-05")
    sun.summaries(listings(13664, 1, 5, -70))
    chances = sun.m_flares(start="2024-05-05 01:00", end="2024-05-13", every="1h", by="noaa")
    assert largest_step(chances).max() < 0.15
    assert chances[13664].iloc[24] == pytest.approx(chances[13664].iloc[0], abs=0.05)  # The silent day is not quiet.


def test_the_days_before_a_list_starts_are_not_quiet(tmp_path):
    chances = []
    for start in ("2024-05-01", "2024-05-09"):
        sun = Sun(tmp_path / start)
        sun.flares(storm(13664, start, NOON), start=start)
        sun.summaries(listings(13664, 5, 10, -60))
        chances.append(sun.m_flares(at=NOON, region=13664).iloc[0, 0])
    assert chances[1] > 0.85 * chances[0] > 0.4


@pytest.mark.parametrize("with_summaries", [True, False])
def test_a_list_of_m_flares_alone_raises_a_forecast_and_never_lowers_one(tmp_path, with_summaries):
    flares, chances = storm(13664, "2024-05-05", NOON), {}
    for name, rows in {"whole": flares, "M": [row for row in flares if row[1] == "M2.0"], "C": [QUIET_FLARE]}.items():
        sun = Sun(tmp_path / name)
        rows = [dict(zip(("peak", "class", "region"), row, strict=True)) for row in rows]
        period = {"start": "2024-01-01", "end": "2024-04-01" if name == "C" else "2024-06-01"}
        sun.ingest("flares", rows, whole_sun=True, floor="M" if name == "M" else "C", **period)
        if with_summaries:
            sun.summaries(listings(13664, 5, 10, -60, (100, "Dao", 8, "Beta")) + listings(13668, 5, 10, -30))
        chances[name] = sun.m_flares(at=NOON, by="noaa").iloc[0]
    assert (chances["M"][chances["C"].index] >= chances["C"]).all()
    assert chances["M"][0] >= chances["M"][13664] > 0.6 * chances["whole"][13664] > 0.2
    sun = Sun(tmp_path / "M")
    (target,) = sun.forecast(at=NOON, region=13664).targets
    assert "listed_flares" in target["basis"] and "raise its chance" in target["notes"][0]
    assert largest_step(sun.m_flares(start="2024-05-10 12:00", end="2024-05-24", every="1h"))[0] < 0.2


def test_a_store_may_lack_one_of_the_models_families(trained, tmp_path):
    model = tmp_path / "hmi.json"
    flareless.train(model, store=trained["store"], features="physical+history+hmi", horizon=12, end="2011-02-25")
    write_rows(tmp_path / "bare", harps=20, widths={})
    result = flareless.forecast(store=tmp_path / "bare", model=model, start="2011-01-05", end="2011-02-05")
    harps = [target for target in result.targets if target["harpnum"] and target["age_h"] < 6]
    assert "physical+history" in {target["basis"] for target in harps}
    assert any("no usable hmi values" in target["notes"] for target in harps)
    assert all(0 < row["probability"] < 1 and "hmi" not in row["basis"] for row in result.forecasts)


def test_a_reason_quotes_only_the_magnetogram_that_was_used(sun):
    sun.ingest("keywords", records(1, 13664, ACTIVE, "2024-05-09", "2024-05-11", longitude=55))
    sun.summaries(listings(13664, 9, 11, 55, (10, "Bxo", 2, "Beta")))
    inside, beyond = (sun.forecast(at=at).outlook["regions"][0]["reasons"] for at in ("2024-05-09 12:00", "2024-05-11"))
    assert "higher for its magnetogram (flux 5.0e+22 Mx" in "; ".join(inside)
    assert "its last usable magnetogram" in "; ".join(beyond) and "Mx" not in "; ".join(beyond)
    with pytest.raises(FlarelessError, match="no HARP with a record in the last 24 h fits --region 13664"):
        sun.forecast(at="2024-05-12 12:00", region=13664, by="harp")


def test_a_region_in_two_harps_shows_the_parameters_of_the_riskier(sun):
    sun.ingest("keywords", records(1, 13664, ACTIVE, "2024-05-10", NOON) + records(2, 13664, SMALL, "2024-05-10", NOON))
    (entry,) = sun.forecast(at=NOON).outlook["regions"]
    assert entry["timeline"]["parameters"][0]["values"][-1] == pytest.approx(ACTIVE["usflux"])


def test_every_listed_or_flaring_region_has_three_days(sun):
    sun.flares([QUIET_FLARE, *storm(13664, "2024-05-05", NOON), ("2024-05-10 03:00", "M1.5", 13670)])
    sun.summaries(listings(13664, 5, 10, 10) + listings(13667, 9, 10, -80, (10, "Axx", 1, "Alpha")))
    result = sun.forecast(at=NOON, by="noaa", days=3)
    rows = result.to_pandas().query("goes_class == 'M' and horizon_h == 24").fillna({"noaa_ar": 0})
    assert ((rows["low"] < rows["probability"]) & (rows["probability"] < rows["high"])).all()
    p = rows.pivot(index="noaa_ar", columns="lead_h", values="probability")
    assert (p.index.tolist(), p.columns.tolist()) == ([0, 13664, 13667, 13670], [0, 24, 48])
    assert p.loc[13664, 0] > 0.4 > 0.1 > p.loc[13664, 48] and p.loc[13667, 0] < 0.05  # By day 3 it has set.
    first = result.outlook["regions"][0]
    assert (first["noaa_ar"], first["place"], first["mcintosh"], first["area"]) == (13664, "S20W82", "Ekc", 900)
    assert len(first["flares"]) == 14 and "5 M, 9 C in 72 h" in " ".join(first["reasons"])
    assert first["yesterday"]["M"] == pytest.approx(
        sun.m_flares(at="2024-05-09 12:00", region=3664).iloc[0, 0], abs=1e-5
    )


def test_a_harps_regions_share_its_probability_and_its_magnetogram_sharpens_them(sun):
    sun.flares([QUIET_FLARE])
    sun.summaries(listings(13664, 9, 10, 0) + listings(13668, 9, 10, -9, (30, "Cro", 4, "Beta")))
    before = sun.forecast(at=NOON, region=13664).forecasts[1]
    sun.ingest("keywords", records(7, "13664,13668,13675", SMALL, NOON, NOON))
    regions, harp = sun.m_flares(at=NOON, harp=7, by="noaa").iloc[0], sun.m_flares(at=NOON, harp=7).iloc[0]
    assert regions.index.tolist() == [13664, 13668]  # NOAA has not given the third its number yet.
    assert 1 - (1 - regions).prod() == pytest.approx(harp[7], rel=1e-4)
    assert regions[13668] < regions[13664] < before["probability"] / 2
    with pytest.raises(FlarelessError, match="fits --harp 8"):
        sun.forecast(at=NOON, harp=8)


def test_noaas_forecast_is_shown_and_is_an_input_only_when_asked_for(sun):
    sun.flares(storm(13664, "2024-05-05", "2024-05-08"))
    at = {"at": "2024-05-10", "latency": 2}
    without = sun.m_flares(**at).iloc[0, 0]
    issued = [times.parse("2024-05-09 22:00"), times.parse("2024-05-09 22:30")]
    cells = {"time": [times.parse("2024-05-10")] * 2, "issued": issued, "goes_class": ["M"] * 2}
    rows = columns.build(schemas.NOAA_FORECASTS.schema, cells | {"probability": [0.95, 0.01]})
    Store.open(sun.store).add(schemas.NOAA_FORECASTS, rows)
    row = sun.forecast(**at).forecasts[1]
    assert (row["probability"], row["noaa_probability"]) == (without, 0.95)
    assert sun.m_flares(**at, with_noaa=True).iloc[0, 0] > without + 0.05


def test_deleting_all_later_data_leaves_a_forecast_unchanged(tmp_path):
    keywords = records(1, 13664, ACTIVE, "2024-05-09", "2024-05-12") + records(2, 13668, SMALL, NOON, "2024-05-12")
    flares = storm(13664, "2024-05-05", "2024-05-13") + storm(13670, "2024-05-10 01:00", "2024-05-13")
    summaries = listings(13664, 5, 13, -50) + listings(13668, 10, 13, 0)

    def cut_at(when):
        sun, when = Sun(tmp_path / when.replace(":", "")), pd.Timestamp(when)
        sun.ingest("keywords", [row for row in keywords if row["time"] <= when])
        sun.flares([row for row in flares if row[0] <= when])
        sun.summaries([row for row in summaries if pd.Timestamp(row[0]) + pd.Timedelta("30min") <= when])
        return sun

    whole = cut_at("2024-06-01")
    for at in ("2024-05-10T00:15:00", "2024-05-11T07:00:00"):
        options, cut = {"by": "noaa", "days": 3}, cut_at(at)
        alone = cut.forecast(at=at, **options)
        series = whole.forecast(start=at, end="2024-05-14", **options).forecasts
        assert len(alone.forecasts) >= 24 and alone.forecasts == series[: len(alone.forecasts)]
        assert alone.outlook == whole.forecast(at=at).outlook


def test_no_forecast_rests_on_keywords_in_other_units(sun):
    """A store of format 1 may hold what `ingest` would now refuse."""
    sun.flares([QUIET_FLARE])
    sun.ingest("keywords", records(1, 13661, SMALL, NOON, NOON))
    absurd = {name: [SMALL[name] * factor] for name, factor in zip(NAMES, [1e-4, 0.02] * 9, strict=False)}
    cells = absurd | {"harpnum": [1], "time": [times.parse("2024-05-20 12:00")]}
    Store.open(sun.store).add(schemas.RECORDS, columns.build(schemas.RECORDS.schema, cells))
    assert [target["basis"] for target in sun.forecast(at="2024-05-20 12:00").targets] == ["history", "history"]


def test_a_spotless_sun_and_an_empty_store(sun):
    sun.flares([("2019-01-01 00:00", "C1", 0)], start="2019-01-01", end="2020-01-01")
    spotless, unknown = (sun.forecast(at=at).forecasts[1] for at in ("2019-11-01", "2022-01-01"))
    assert (spotless["basis"], unknown["basis"]) == ("history", "climatology")
    assert 0 < spotless["probability"] < 0.02 < unknown["probability"]
    assert spotless["high"] < 0.05 and unknown["high"] > 3 * unknown["low"]


def test_flares_are_put_on_the_models_scale(tmp_path):
    chances = []
    for scale, goes_class in (("operational", "M3.5"), ("science", "M5.0"), ("science", "M3.5")):
        sun = Sun(tmp_path / f"{scale}{goes_class}")
        rows = [{"peak": "2015-01-01 20:00", "class": goes_class, "region": 12250}]
        sun.ingest("flares", rows, scale=scale, start="2014-10-01", end="2015-01-03", whole_sun=True, floor="C")
        chances.append(sun.m_flares(at="2015-01-02", region=12250).iloc[0, 0])
    assert chances[0] == chances[1] > chances[2]


def test_a_model_of_format_1_says_what_it_cannot_give(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "frozen/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    old = {"store": tmp_path / "store", "model": tmp_path / "model.json", "at": "2013-01-08"}
    assert "Full disk" in flareless.forecast(**old).text("html")
    with pytest.raises(FlarelessError, match="format 1, which has only HARPs and day 1"):
        flareless.forecast(**old, days=3)


@pytest.mark.parametrize("width", [360, 1280])
def test_the_real_week_of_april_2026(data, store, tmp_path, opened, width):
    flareless.ingest("keywords", data / "keywords/one_week_2026-04.csv.gz", store=store)
    options = ["forecast", "--store", store, "--at", "2026-04-20T12:00"]
    targets = run_json(*options)["targets"]
    assert all("no flare list" in " ".join(target["notes"]) for target in targets)
    assert sum(target["basis"] == "physical" for target in targets) > 3
    assert any("shrgt45, area_acr absent" in " ".join(target["notes"]) for target in targets)
    submission = json.loads(run(*options, "--format", "scoreboard").stdout)["forecast_submission"]
    assert submission["full_disk_forecasts"][0]["prediction_window"]["end_time"] == "2026-04-21T12:00:00Z"
    assert len(submission["region_forecasts"]) == 2 * (len(targets) - 1)
    assert not run(*options, "--format", "html", "--out", tmp_path / "disk.html").stdout
    assert opened(tmp_path / "disk.html", width).locator(".regions tbody tr").count() > 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:100], "not a model"),
        (lambda text: text.replace('"format":2', '"format":3'), "upgrade flareless"),
        (lambda text: text.replace('"weights":[', '"weights":[1,', 1), "do not fit"),
    ],
)
def test_a_bad_model_is_refused(trained, tmp_path, change, cause):
    (tmp_path / "bad.json").write_text(change(trained["model"].read_text()))
    with pytest.raises(FlarelessError, match=cause):
        flareless.forecast(store=trained["store"], model=tmp_path / "bad.json", at="2011-03-01")


@pytest.mark.parametrize(
    "options",
    [
        "--start 2011-03-01",
        "--at 2011-03-01 --days 4",
        "--at 2011-03-01 --format xml",
        "--start 2011-03-01 --end 2011-03-03 --every 0h",
    ],
)
def test_wrong_options_are_usage_errors(trained, options):
    assert "--" in run("forecast", "--store", trained["store"], *options.split(), status=2).stderr
