"""The tutorial on hourly forecasts: ten days of March 2012, moved to the present and served by mock servers."""

import pandas as pd

import flareless
from flareless.archive.fetch import http
from flareless.store import parts, schemas
from flareless.store.store import Store
from flareless.sun import regions, times
from tests.services import NRT, HekServer, JsocServer, NoaaServers
from tests.tutorials.following import follow

LAST_DAY, RUNS = pd.Timestamp("2012-03-14"), 40  # One run every six hours, to keep the test short.
JSOC_DOWN, NOAA_DOWN = range(8, 16), range(20, 28)


def test_a_forecaster_lives_through_outages(real, data, tmp_path, monkeypatch):
    records, flares = real
    today = pd.Timestamp.now("UTC").tz_localize(None).floor("D")
    later = today - LAST_DAY
    renumbered = int(regions.numbers_in_view(times.now())[0]) - 11280  # So that all of them could be today's.
    records = records[records.t_rec.between("2012-03-03", LAST_DAY + pd.Timedelta(1, "D"))]
    spots = pd.read_csv(data / "sunspots/regions_1996-2019.csv.gz", parse_dates=["date"])
    in_harp = pd.read_csv(data / "regions/all_harps_with_noaa_ars.txt", sep=" ", index_col=0)["NOAA_ARS"]
    with JsocServer() as jsoc, NoaaServers() as noaa, HekServer() as hek:
        for record in records[records.t_rec.dt.minute == 0].to_dict("records"):
            harp, time = record.pop("harpnum"), record.pop("t_rec") + later
            numbers = ",".join(str(int(number) + renumbered) for number in in_harp[harp].split(","))
            jsoc.add_sharp(harp, time, NRT, **{k.upper(): v for k, v in record.items()} | {"NOAA_ARS": numbers})
        for flare in flares[flares.peak.between("2011-11-01", "2012-03-15")].fillna({"noaa_ar": 0}).itertuples():
            start, peak = (moment.tz_localize(None) + later for moment in (flare.start, flare.peak))
            noaa.add(peak, flare.goes_class, flare.noaa_ar and int(flare.noaa_ar) + renumbered, start)
        store = Store(str(tmp_path / "live"))
        with monkeypatch.context() as patch:
            patch.setattr(http.Patience, "wait", lambda *_: None)
            for number, hour in enumerate(pd.date_range(end=today, periods=RUNS + 1, freq="6h")[:-1]):
                noaa.now = hour + pd.Timedelta(5, "min")
                patch.setattr(times, "now", lambda: noaa.now.value // 10**6)
                listed = spots[spots.date == (hour - later - pd.Timedelta(30, "min")).floor("D")]
                noaa.regions = [
                    (10_000 + one.noaa_number + renumbered, one.location, one.area) for one in listed.itertuples()
                ]
                for server in (jsoc, noaa.swpc, noaa.archive, hek):
                    server.fail(503) if number in (JSOC_DOWN if server is jsoc else NOAA_DOWN) else server.mend()
                flareless.forecast(store=store.root, by="noaa", out=tmp_path / f"forecasts/{hour:%FT%H}.csv")
        noaa.now = None
        printed = follow("hourly-forecasts.md", tmp_path)
    rows = pd.concat(map(pd.read_csv, sorted((tmp_path / "forecasts").iterdir())[:RUNS]))
    disk = rows[rows.noaa_ar.isna()].drop_duplicates("issue_time").fillna({"notes": ""})
    failed = disk.notes.str.extract("not brought up to date: (JSOC|SWPC)")[0].fillna("").tolist()
    assert failed == [""] * 8 + ["JSOC"] * 8 + [""] * 4 + ["SWPC"] * 8 + [""] * 12
    assert "issued while a service was down" in printed
    assert flareless.status(store=store.root).near_real_time["gaps"] == []
    # The store grows with the data, and not with the number of runs.
    assert len(store.table(schemas.FLARES)) < 1.1 * len(noaa.flares)
    assert len(store.keys("tables")) + len(store.near_real_time.keys("tables")) < 12 * parts.MOST_SMALL_PARTS
