"""The tutorial on hourly forecasts."""

import pandas as pd

import flareless
from flareless.archive.fetch import http
from flareless.store import schemas, tables
from flareless.store.store import Store
from flareless.sun import times
from tests.services import NRT, HekServer, JsocServer
from tests.tutorials.following import follow, serve


def test_a_forecaster_lives_through_a_month_with_outages(real, tmp_path, monkeypatch):
    records, flares = real
    now = pd.Timestamp.now("UTC").tz_localize(None).floor("h")
    hours, later = pd.date_range(end=now, periods=721, freq="h")[:-1], now - pd.Timestamp("2012-03-31")
    records = records[records.t_rec.between("2012-02-28", "2012-03-31") & (records.t_rec.dt.minute == 0)]
    with JsocServer() as jsoc, HekServer() as hek:
        serve(jsoc, hek, records, flares[flares.peak.between("2011-11-01", "2012-03-31")], NRT, later)
        every_flare, store = hek.events, Store(str(tmp_path / "live"))
        with monkeypatch.context() as patch:
            patch.setattr(http.Patience, "wait", lambda *_: None)
            for number, hour in enumerate(hours):
                patch.setattr(times, "now", lambda hour=hour: hour.value // 10**6 + 5 * schemas.MINUTE)
                hek.events = [one for one in every_flare if one["event_peaktime"] <= hour.isoformat()]
                for server, down in ((jsoc, range(48, 120)), (hek, range(132, 204))):
                    server.fail(503) if number in down else server.mend()
                flareless.forecast(store=store.root, out=tmp_path / f"forecasts/{hour:%FT%H}.csv")
        hek.events = every_flare
        printed = follow("hourly-forecasts.md", tmp_path)
    rows = pd.concat(map(pd.read_csv, sorted((tmp_path / "forecasts").iterdir())[:720]))
    disk = rows[rows.harpnum.isna()].drop_duplicates("issue_time").fillna({"notes": ""})
    failed = disk.notes.str.extract("not brought up to date: (JSOC|HEK)")[0].fillna("").tolist()
    assert failed == [""] * 48 + ["JSOC"] * 72 + [""] * 12 + ["HEK"] * 72 + [""] * 516
    assert disk.basis.iloc[[47, 119, 140, 203, 204]].tolist() == [
        *("regions+history", "history", "regions+history", "regions", "regions+history")
    ]
    assert "history is as of then" in disk.notes.iloc[140] and "issued while a service was down" in printed
    assert flareless.status(store=store.root).near_real_time["gaps"] == []
    # The store grows with the data, and not with the number of runs.
    assert len(store.table(schemas.FLARES)) < 1.1 * len(every_flare)
    assert len(store.keys("tables")) + len(store.near_real_time.keys("tables")) < 7 * tables.MOST_SMALL_PARTS
