"""A list vouches only for what it evidently holds."""

import tempfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flareless
from flareless.learn.data.labels import DISK, Events, region
from flareless.store.schemas import ALL_TIME, DAY, HOUR
from flareless.store.store import Store
from flareless.sun import goes, times
from flareless.sun.goes import C1, M1, X1
from tests import lists


def events_of(*tables, scale=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        for flares in tables:
            flareless.ingest("flares", flares, store=folder, **options)
        return Events(Store.open(folder), ALL_TIME, scale)


def days(events, place=DISK, least=C1):
    return [(times.spell(start)[:10], times.spell(end)[:10]) for start, end in events.spans(place, least)]


def flux_of(flares):
    return flares["class"].map(goes.class_flux)


YEAR = [("2012-01-01", "2013-01-01")]
SUN = lists.busy_sun()


def test_a_whole_list_covers_its_days():
    events = events_of(SUN)
    assert [days(events, place, least) for place in (DISK, 11429) for least in (C1, X1)] == [YEAR] * 4


@pytest.mark.parametrize("strays", [0, 1])
@pytest.mark.parametrize(("floor", "unknown"), [(M1, 9e-6), (X1, M1), (5e-6, 4e-6), (5e-5, M1)])
def test_a_list_covers_down_to_its_own_floor(floor, unknown, strays):
    flares = lists.busy_sun(days=900, a_day=10)
    events = events_of(
        pd.concat([flares[flux_of(flares) >= floor], flares[flux_of(flares) < 2e-6][100 : 100 + strays]])
    )
    assert days(events, least=1.1 * floor) and not days(events, least=unknown)


def test_lists_of_one_class_each_are_whole_together():
    letters = [SUN[SUN["class"].str[0] == letter] for letter in "CMX"]
    assert not days(events_of(letters[0]), least=M1) and not days(events_of(letters[0]), least=C1)
    assert sum(np.diff(events_of(*letters).spans(DISK, C1))) > 350 * DAY


def test_a_cut_at_operational_c1_stops_at_science_c1_4():
    cut = events_of(SUN, scale="science")
    assert (days(cut, least=C1), days(cut, least=1.5e-6)) == ([], YEAR)
    assert days(events_of(lists.busy_sun(least=5e-7), scale="science"), least=C1) == YEAR


@pytest.mark.parametrize("typos", [1, 3])
@pytest.mark.parametrize("slip", [-365, -40, 3650])
def test_a_mistyped_date_extends_nothing(slip, typos):
    flares = SUN[:300].copy()
    rows = flares.index[5 : 5 + typos] if slip < 0 else flares.index[-5 - typos : -5]
    flares.loc[rows, ["start", "peak"]] += pd.Timedelta(days=slip)
    assert days(events_of(flares, scale="operational")) == days(events_of(SUN[:300]))


def test_months_of_larger_flares_alone_cover_those():
    events = events_of(SUN[~SUN.peak.dt.month.isin([4, 5, 6]) | (flux_of(SUN) >= M1)])
    assert days(events) == [("2012-01-01", "2012-04-01"), ("2012-07-01", "2013-01-01")]
    assert sum(np.diff(events.spans(DISK, M1))) > 355 * DAY


def test_months_without_regions_cover_the_disk_alone():
    events = events_of(SUN.assign(region=SUN.region.mask(SUN.peak.dt.month == 5, 0)))
    assert days(events) == YEAR
    (_, until), (again, _) = days(events, 11429)
    assert "2012-04-28" < until <= "2012-05-01" and "2012-05-31" <= again < "2012-06-03"
    assert days(events_of(SUN.drop(columns="region")), 11429) == []


def test_the_user_has_the_last_word():
    few = SUN[SUN.region.isin([11400, 11500]) & (flux_of(SUN) >= 2e-6)]
    assert days(events_of(few)) == [] and days(events_of(few), 11401) == [] and days(events_of(few), 11400, M1)
    assert days(events_of(few, start="2012-01-01", end="2013-01-01", whole_sun=True, floor="C")) == YEAR


def test_ingest_says_what_a_list_does_not_cover(store, caplog):
    flareless.ingest("flares", SUN[~SUN.peak.dt.month.isin([3, 4, 5, 6]) & (flux_of(SUN) >= M1)], store=store)
    assert "covers only M1.0 and above" in caplog.text and "too silent to be complete from 2012-0" in caplog.text


@pytest.fixture(scope="module")
def busy_years(data):
    """SWPC's flares of 2023 and 2024."""
    flares = pd.read_csv(data / "flares/swpc_2010-2025.csv.gz", parse_dates=["start_time", "peak_time"])
    flares = flares.rename(columns={"start_time": "start", "peak_time": "peak", "label": "class", "noaa_ar": "region"})
    return flares[flares.peak.dt.year.isin([2023, 2024])][["start", "peak", "class", "region"]]


def flipped(whole, part):
    """The times of the windows to which the part gives another label than the whole, and the share that it knows."""
    full, cut = events_of(whole), events_of(part)
    flares = full.flares[full.flares.noaa_ar > 0]
    every_6_hours = np.arange(flares.peak[0], flares.peak[-1], 6 * HOUR)
    time = np.r_[flares.peak - HOUR, every_6_hours]
    places = np.r_[region(flares.noaa_ar), np.full(len(every_6_hours), DISK)]
    wrong, known = [], []
    for least in (C1, M1, X1):
        right, found = (events.flaring(places, time, time + DAY, least) for events in (full, cut))
        wrong += time[(found != right) & ~np.isnan(found + right)].tolist()
        known.append(np.mean(~np.isnan(found)))
    return pd.to_datetime(wrong, unit="ms"), max(known)


@settings(max_examples=12)
@given(st.sets(st.integers(0, 11), min_size=1, max_size=8), st.sampled_from(["BCMX", "BC", "regions"]), st.booleans())
def test_cutting_months_flips_no_label_beyond_the_edges(busy_years, months, what, real):
    flares = busy_years if real else SUN
    cut = (flares.peak.dt.month - 1).isin(months) & (flares.peak.dt.year != 2024)
    if what == "regions":
        part = flares.assign(region=flares.region.mask(cut, 0))
    else:
        part = flares[~(cut & flares["class"].str[0].isin(list(what)))]
    wrong, known = flipped(flares, part)
    assert all(min(at.day, at.days_in_month - at.day + 1) <= 2 for at in wrong)
    assert known > 0.2


@pytest.mark.parametrize("kept", ["MX", "X", "BC", "BCX", "BCM", "M"])
def test_cutting_classes_flips_no_label(busy_years, kept):
    wrong, _ = flipped(busy_years, busy_years[busy_years["class"].str[0].isin(list(kept))])
    assert not len(wrong)


@settings(max_examples=12)
@given(st.integers(1, 60), st.booleans(), st.integers(0, 100))
def test_keeping_some_regions_flips_no_label(busy_years, count, busiest, seed):
    numbers = busy_years.region[busy_years.region > 0].value_counts().index
    kept = numbers[:count] if busiest else np.random.default_rng(seed).choice(numbers, count, replace=False)
    wrong, _ = flipped(busy_years, busy_years[busy_years.region.isin(kept)])
    assert not len(wrong)


@pytest.mark.parametrize("name", ["hek_2010-2019.csv", "swpc_1996-2009.csv.gz", "swpc_2010-2025.csv.gz"])
def test_real_silences_stay_covered(data, name):
    events = events_of(data / "flares" / name)
    for place in [DISK] if "1996" in name else [DISK, 0]:
        covered = events.spans(place, 1.5e-6)
        assert (covered[1:, 0] - covered[:-1, 1]).max(initial=0) <= 2 * DAY  # Around a flare that was set aside.
    larger = events.table.to_pandas().query("flux >= 1.5e-5")[["peak", "flux", "goes_class", "noaa_ar"]]
    assert len(events_of(larger[larger.goes_class.str[0] != "C"]).spans(DISK, X1)) == 1


def test_a_folder_of_daily_tables_is_judged_as_one_list(tmp_path):
    (folder := tmp_path / "days").mkdir()
    flares = lists.busy_sun(days=30, a_day=3)
    for day, own in flares.groupby(flares.peak.dt.date):
        own.to_csv(folder / f"{day}.csv", index=False)
    assert np.diff(events_of(folder).spans(0, C1)).sum() == flares.peak.dt.date.nunique() * DAY


def test_the_time_of_a_flare_that_was_set_aside_is_not_quiet():
    flares = SUN.copy()
    flares.loc[500, "class"] = "N2.0"
    peak = np.array([times.parse(str(flares.peak[500]))])
    assert np.isnan(events_of(flares).flaring(np.array([DISK]), peak - HOUR, peak + HOUR, M1))


@pytest.fixture(scope="module")
def swpc(data):
    flares = pd.read_csv(data / "flares/swpc_2010-2025.csv.gz", parse_dates=["peak_time"])
    flares = flares.rename(columns={"peak_time": "peak", "label": "class", "noaa_ar": "region"})
    flares = flares[flares["class"].str.fullmatch(r"[BCMX][1-9][\d.]*") & flares.peak.notna()]

    def of(period, letters="BCMX"):
        chosen = flares.peak.dt.to_period(pd.Period(period).freq) == period
        return flares[chosen & flares["class"].str[0].isin(list(letters))][["peak", "class", "region"]]

    return of


@pytest.mark.parametrize(
    ("period", "letters"),
    [
        *((year, letters) for year in ("2017", "2018", "2019", "2020", "2024") for letters in ("BCMX", "CMX")),
        *(("2017", "MX"), ("2011-02", "BCMX"), ("2011-11", "CMX"), ("2013-11", "CMX")),
    ],
)
def test_a_whole_year_or_month_of_the_real_sun_is_covered(swpc, period, letters):
    flares = swpc(period, letters)
    first, last = flares.peak.min().floor("D"), flares.peak.max().ceil("D")
    assert days(events_of(flares), least=M1 if letters == "MX" else C1) == [(f"{first:%F}", f"{last:%F}")]


@pytest.mark.parametrize(
    ("year", "letters", "months"),
    [("2011", "CMX", [2, 3]), ("2013", "CMX", [4]), ("2012", "MX", [7, 8, 9]), ("2014", "MX", [2, 3, 4])],
)
def test_months_cut_from_a_thinner_list_are_unknown(swpc, year, letters, months):
    flares = swpc(year, letters)
    assert not len(flipped(flares, flares[~flares.peak.dt.month.isin(months)])[0])


@pytest.mark.parametrize("floor", [2e-6, 5e-6])
def test_a_floor_may_rise_halfway_through_a_list(floor):
    events = events_of(SUN[(SUN.peak.dt.month < 7) | (flux_of(SUN) >= floor)])
    ((_, until),) = days(events)
    assert "2012-06-27" < until <= "2012-07-01" and np.diff(events.spans(DISK, 1.1 * floor)).sum() > 360 * DAY


@pytest.mark.parametrize(("period", "letters", "slip"), [("2021", "MX", -365), ("2012-03", "MX", -60)])
def test_a_stray_is_known_by_its_region_where_flares_are_few(swpc, period, letters, slip):
    flares = swpc(period, letters)
    wrong = flares.copy()
    wrong.loc[wrong.index[wrong.region > 0][3], "peak"] += pd.Timedelta(days=slip)
    assert days(events_of(wrong), least=M1) == days(events_of(flares), least=M1)


def test_two_large_flares_far_apart_say_nothing_of_small_ones():
    two = pd.DataFrame({"peak": ["2015-03-11 16:22", "2015-05-05 22:11"], "class": "X2.1", "region": [12297, 12339]})
    assert not days(events_of(two), least=M1)


def test_the_busiest_regions_are_a_selection_even_beside_flares_without_one(swpc):
    flares = swpc("2012", "CMX")
    assert not len(flipped(flares, flares[flares.region.isin(flares.region.value_counts().index[:21])])[0])


def test_a_quiet_month_of_b_flares_without_regions_covers_the_regions_too():
    flares = pd.DataFrame({"peak": pd.date_range("2019-07-01 10:00", periods=6, freq="5D"), "class": "B1.2"})
    assert days(events_of(flares.assign(region=0)), 12744) == [("2019-07-01", "2019-07-27")]


def test_a_list_that_gives_each_letter_one_size_is_not_taken_as_cut():
    assert days(events_of(SUN.assign(**{"class": SUN["class"].str[0] + "2.0"}))) == YEAR
