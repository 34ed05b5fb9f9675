"""Labels and history are unknown wherever the lists cannot know."""

import numpy as np
import pandas as pd
import pytest

import flareless
from flareless.features import history
from flareless.learn.data.labels import DISK, Events, region
from flareless.store.schemas import ALL_TIME, DAY
from flareless.store.store import Store
from flareless.sun import times
from tests import lists

SUN = lists.busy_sun(days=120)
MARCH_5 = times.parse("2012-03-05 00:00")


def events_of(store, flares, records=None, scale=None, **options):
    flareless.ingest("flares", flares, store=store, **options)
    if records is not None:
        flareless.ingest("keywords", records, store=store)
    return Events(Store.open(store), ALL_TIME, scale)


def history_of(events, harp, time):
    events.write_history(np.array([harp]), np.array([time]), values := np.empty((1, len(history.NAMES))))
    return pd.Series(values[0], history.NAMES)


def test_an_uncovered_window_is_unknown_whatever_happened_in_it(store):
    events = events_of(store, SUN, start="2012-01-01", end="2012-03-01")
    time = times.parse("2012-02-20 12:00") + np.arange(20) * DAY
    labels = events.flaring(np.full(20, DISK), time, time + DAY, 1e-6)
    assert (labels[:9] == 1).all() and np.isnan(labels[9:]).all()


def test_the_days_before_a_list_are_not_quiet(tmp_path):
    whole = history_of(events_of(tmp_path / "whole", SUN), DISK, MARCH_5 + DAY)
    late = history_of(events_of(tmp_path / "late", SUN[SUN.peak >= "2012-03-05"]), DISK, MARCH_5 + DAY)
    assert late.filter(like="_24h").isna().all() and late.filter(like="_1000h").isna().all()
    assert late["history_c_2h"] == pytest.approx(whole["history_c_2h"], rel=1e-3)
    assert late["history_c_12h"] == pytest.approx(whole["history_c_12h"], rel=0.2)


def test_a_short_gap_is_made_up_for(tmp_path):
    before, after = SUN[SUN.peak < "2012-02-20"], SUN[SUN.peak >= "2012-02-25"]
    flareless.ingest("flares", before, store=tmp_path / "gap")
    mended = history_of(events_of(tmp_path / "gap", after), DISK, MARCH_5)["history_c_1000h"]
    whole = history_of(events_of(tmp_path / "whole", SUN), DISK, MARCH_5)["history_c_1000h"]
    as_if_quiet = history_of(events_of(tmp_path / "quiet", pd.concat([before, after])), DISK, MARCH_5)
    assert abs(mended - whole) < 0.6 * (whole - as_if_quiet["history_c_1000h"])


@pytest.mark.parametrize(("longitude", "known"), [(-85, True), (30, False)])
def test_a_regions_look_back_is_its_time_in_view(store, longitude, known):
    records = lists.keywords(noaa_ars=11429, lon_fwt=longitude)
    events = events_of(store, SUN[SUN.peak >= "2012-03-04"], records)
    assert history_of(events, 1449, MARCH_5 + DAY // 12).notna().all() == known
    assert history_of(events, region(11429), MARCH_5).filter(like="_1000h").isna().all()


def test_a_list_of_larger_flares_gives_only_their_history(store):
    found = history_of(events_of(store, SUN[SUN["class"].str[0] != "C"]), DISK, MARCH_5)
    assert {name.split("_")[1] for name in found.dropna().index} == {"m", "x"}


def test_history_on_the_science_scale_makes_up_for_a_cut_at_operational_c1(data, tmp_path):
    flares = pd.read_csv(data / "flares/swpc_2010-2025.csv.gz").query("'2011' < peak_time < '2016'")
    whole = events_of(tmp_path / "whole", flares, scale="science")
    cut = events_of(tmp_path / "cut", flares[flares.cls != "B"], scale="science")
    at = [times.parse(f"{year}-{month}-01 00:00") for year in range(2012, 2016) for month in ("03", "07", "11")]
    sums = [sum(history_of(events, DISK, time)["history_c_1000h"] for time in at) for events in (whole, cut)]
    assert sums[1] == pytest.approx(sums[0], rel=0.06)


def test_a_harp_whose_dates_do_not_fit_its_regions_has_no_labels(store, caplog):
    flareless.ingest("regions", pd.DataFrame({"harpnum": [377, 1449], "noaa_ars": [11158, 11429]}), store=store)
    events = events_of(store, SUN)
    time = np.full(2, MARCH_5)
    assert np.isnan(events.flaring(np.array([377, 1449]), time, time + DAY, 1e-5)).tolist() == [True, False]
    assert history_of(events, 377, MARCH_5).isna().all() and "--nrt" in caplog.text
