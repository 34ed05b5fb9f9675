"""A forecast of now, from loopback servers."""

import contextlib
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

import flareless
from flareless.archive.fetch.http import Patience
from flareless.forecasting import live
from flareless.store import schemas
from flareless.store.store import Store
from tests.services import NOWHERE, NRT, HekServer, JsocServer, NoaaServers

REGION = 14_600
KEYWORDS = {"USFLUX": 4e22, "TOTUSJH": 3500, "TOTUSJZ": 7e13, "R_VALUE": 4.9, "AREA_ACR": 1500, "LON_FWT": -20}
KEYWORDS |= {"MEANGAM": 50, "MEANGBT": 90, "MEANGBZ": 95, "MEANGBH": 55, "MEANJZD": 0.1, "MEANALP": 0.03}
KEYWORDS |= {"MEANJZH": 0.02, "ABSNJZH": 700, "SAVNCPP": 3e13, "MEANPOT": 14_000, "TOTPOT": 9e23, "MEANSHR": 45}
KEYWORDS |= {"SHRGT45": 45}


@pytest.fixture
def services(monkeypatch):
    monkeypatch.setattr(live, "_PATIENCE", Patience(5, 0, 0))
    monkeypatch.setattr(live, "FLARE_DAYS", 60)
    now = datetime.now(UTC).replace(tzinfo=None)
    with contextlib.ExitStack() as stack:
        jsoc, noaa, hek = (stack.enter_context(kind()) for kind in (JsocServer, NoaaServers, HekServer))
        noaa.regions = [(REGION, "N17E20", 700)]
        jsoc.add_sharp(9001, f"{now - timedelta(hours=2):%F %H}:00", NRT, NOAA_ARS=REGION, **KEYWORDS)
        for at in range(260):
            flare = (now - timedelta(hours=2 + 6 * at), "C2.0" if at % 8 and at > 5 else "M2.0", REGION - at // 30)
            noaa.add(*flare), hek.add(*flare)
        yield SimpleNamespace(jsoc=jsoc, noaa=noaa, hek=hek)


def chances(forecast):
    """Of an M flare, for the full disk and for the region."""
    rows = forecast.to_pandas().query("goes_class == 'M' and horizon_h == 24")
    return rows[rows.noaa_ar.isna()].probability.item(), rows[rows.noaa_ar == REGION].probability.item()


def test_all_that_a_forecast_reads_is_fetched_and_a_warm_store_asks_for_little(services, store):
    forecast = flareless.forecast(store=store, by="noaa")
    assert forecast.problems == []
    assert "physical+history+sunspots" in set(forecast.to_pandas().basis)
    opened = Store.open(store)
    assert len(opened.table(schemas.SUNSPOTS)) >= live.SUMMARY_DAYS
    assert len(opened.table(schemas.NOAA_FORECASTS)) == 6 + 3
    assert len(opened.near_real_time.table(schemas.RECORDS)) == 1
    assert not services.hek.requests
    before = len(services.noaa.requests)
    assert chances(flareless.forecast(store=store, by="noaa")) == pytest.approx(chances(forecast), abs=0.01)
    assert len(services.noaa.requests) - before == 5


@pytest.mark.parametrize("down", ["JSOC", "SWPC", "NGDC", "HEK", "SWPC NGDC", "SWPC HEK"])
def test_with_a_service_down_an_active_region_is_not_taken_for_quiet(services, tmp_path, monkeypatch, down):
    whole = chances(flareless.forecast(store=tmp_path / "whole", by="noaa"))
    for name in down.split():
        monkeypatch.setenv(f"FLARELESS_{name}_URL", NOWHERE)
    forecast = flareless.forecast(store=tmp_path / "down", by="noaa")
    named = [name for name in down.split() if any(f"{name}: no connection" in note for note in forecast.problems)]
    assert named == ([] if down == "HEK" else down.split())  # HEK is asked only for what SWPC lacks.
    assert min(whole) > 0.5
    assert chances(forecast) == pytest.approx(whole, abs=0.35 if down == "SWPC HEK" else 0.2)


@pytest.mark.parametrize("fault", ["no regions", "empty", "a day behind"])
def test_a_second_source_that_knows_less_does_not_make_the_sun_quiet(services, tmp_path, monkeypatch, fault):
    """It gives no less than having no flare list at all would."""
    for name in ("SWPC", "NGDC", "HEK"):
        monkeypatch.setenv(f"FLARELESS_{name}_URL", NOWHERE)
    unknown = chances(flareless.forecast(store=tmp_path / "unknown", by="noaa"))
    monkeypatch.setenv("FLARELESS_HEK_URL", services.hek.url)
    events = services.hek.events
    spoilt = {"no regions": [event | {"ar_noaanum": 0} for event in events], "empty": [], "a day behind": events[4:]}
    services.hek.events = spoilt[fault]
    forecast = flareless.forecast(store=tmp_path / "spoilt", by="noaa")
    assert chances(forecast)[1] > unknown[1] - 0.05
    if fault != "no regions":
        assert any("no service has the flares" in note for note in forecast.problems)
