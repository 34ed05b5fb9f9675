import functools

import pytest

from flareless.store.schemas import NOAA_FORECASTS, SUNSPOTS
from flareless.sun import times
from tests.archive.stored import rows


@pytest.fixture
def fetch(fetch, noaa):
    noaa.regions = [(11429, "N17E29", 700), (11430, "N20E10", 90)]
    return functools.partial(fetch, keywords=False, sunspots=True, start="2012-03-15", end="2012-03-21")


def test_past_days_come_from_the_archive_once_and_a_missing_one_stays_unknown(fetch, noaa, store):
    noaa.archive.fail(404, "20120310SRS")
    result = fetch()
    assert result.counts == {"region_summaries": 19, "days_without_region_summaries": 1, "noaa_forecasts": 9}
    assert len(rows(store, SUNSPOTS, "time")) == 2 * 19
    assert len(rows(store, NOAA_FORECASTS, "time")) == 6 * 9
    noaa.archive.mend(), noaa.archive.requests.clear()
    assert (fetch().counts, len(noaa.requests)) == ({"region_summaries": 1}, 1)


def test_recent_days_come_from_swpc_and_a_corrected_summary_replaces_the_first(fetch, noaa, store, monkeypatch):
    noaa.now = "2012-03-20 14:00"
    monkeypatch.setattr(times, "now", lambda: times.parse(noaa.now))
    fetch()
    assert max(rows(store, SUNSPOTS, "time", "noaa_ar")) == ("2012-03-20T00:00:00", 11430)
    assert max(rows(store, NOAA_FORECASTS, "issued", "time")) == ("2012-03-19T22:00:00", "2012-03-22T00:00:00")
    assert not noaa.archive.asked("SRS")
    del noaa.regions[1]
    fetch()
    assert max(rows(store, SUNSPOTS, "time", "noaa_ar")) == ("2012-03-20T00:00:00", 11429)
    assert ("2012-03-17T00:00:00", 11430) in rows(store, SUNSPOTS, "time", "noaa_ar")


def test_noaas_lists_go_back_before_sdo(fetch, noaa, store):
    noaa.regions = [(7935, "N11W06", 10)]
    fetch(start="1990-01-01", end="1996-01-03")
    assert rows(store, SUNSPOTS, "time", "noaa_ar") == [("1996-01-01T00:00:00", 7935), ("1996-01-02T00:00:00", 7935)]
