import json
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest

import flareless
from flareless.archive.fetch import sharp_keywords
from flareless.archive.fetch.http import Patience
from flareless.archive.fetch.jsoc import Jsoc
from flareless.archive.images.headers import FRAME_KEYWORDS
from flareless.errors import FlarelessError, UsageError
from flareless.store import schemas
from flareless.store.schemas import FETCHED, RECORDS, REGIONS
from flareless.store.store import Store
from tests.archive.stored import rows
from tests.command import run
from tests.services import LORENTZ, NOWHERE, NRT, SHARP


def add_days(jsoc, harp=1449, days=range(1, 32), hours=(6, 18), **keywords):
    for day in days:
        for hour in hours:
            jsoc.add_sharp(harp, datetime(2012, 3, day, hour), **keywords)


def test_a_record_arrives_with_all_25_parameters_and_its_regions(fetch, jsoc, any_store):
    sharp = {"usflux": 2e22, "meangam": 45.0, "meangbt": 90.0, "meangbz": 91.0, "meangbh": 50.0, "meanjzd": 0.1}
    sharp |= {"totusjz": 3e13, "meanalp": 0.02, "meanjzh": 0.01, "totusjh": 1500.0, "absnjzh": 200.0, "savncpp": 8e12}
    sharp |= {"meanpot": 9000.0, "totpot": 3e23, "meanshr": 40.0, "shrgt45": 35.0, "r_value": 4.5, "area_acr": 900.0}
    sharp |= {"lat_fwt": 17.5, "lon_fwt": -30.0}
    masked = {"totfx": -1000.0, "totfy": 500.0, "totfz": -800.0, "totbsq": 4e10}
    masked |= {"epsx": 0.024, "epsy": -0.012, "epsz": -0.038}
    jsoc.add_sharp(1449, "2012-03-07T00:00", NOAA_ARS="11429,11430", **sharp)
    whole_box = dict.fromkeys(masked, -1)
    jsoc.add_sharp(1449, "2012-03-07T00:00", LORENTZ, **whole_box, **{f"{name}1": masked[name] for name in masked})
    result = fetch(store=any_store)
    assert (result.remaining, result.planned["records"], result.counts["records"]) == (0, 1, 1)
    expected = (1449, "2012-03-06T23:59:26", *sharp.values(), *masked.values())
    assert rows(any_store, RECORDS, "harpnum", "time", *sharp, *masked) == [expected]
    assert rows(any_store, REGIONS, "harpnum", "noaa_ar") == [(1449, 11429), (1449, 11430)]


def test_cuts_missing_values_and_a_bad_record(fetch, jsoc, store):
    for harp, quality in enumerate(["0x00000000", "0x00010400", "0x80000000", "Invalid KeyLink", "junk"], 1):
        jsoc.add_sharp(harp, "2012-03-07T06:00", QUALITY=quality, USFLUX="MISSING", R_VALUE="Invalid KeyLink")
    result = fetch()
    assert result.counts["records"] == 1
    assert result.rejected == {"QUALITY is 65536 or more": 2, "QUALITY is unknown": 1}
    assert rows(store, RECORDS, "quality", "usflux", "r_value")[:3] == [(q, None, None) for q in (0, 66560, 1 << 31)]
    assert result.set_aside == 1
    assert "[5][2012.03.07_06:00:00_TAI]: QUALITY 'junk'" in result.reasons[0]


def test_a_force_without_its_record_makes_no_record(fetch, jsoc, store):
    jsoc.add_sharp(7, "2012-03-07T06:00", LORENTZ, TOTFZ1=3)
    fetch()
    assert rows(store, RECORDS, "harpnum") == []


def test_start_is_inclusive_and_end_exclusive_in_utc(fetch, jsoc, store):
    for minute in (0, 12, 24, 36):
        jsoc.add_sharp(1, datetime(2017, 1, 1, 0, minute))
    fetch(start="2016-12-31T23:59:24", end="2017-01-01T00:23:23")
    assert rows(store, RECORDS, "time") == [("2016-12-31T23:59:24",), ("2017-01-01T00:11:23",)]


def test_nothing_held_is_asked_for_again(fetch, jsoc):
    add_days(jsoc)
    add_days(jsoc, series=LORENTZ)
    fetch(end="2012-03-15")
    assert fetch().counts["records"] == 2 * 17
    jsoc.requests.clear()
    assert fetch().planned == {}
    assert fetch(every="1h", harp=1449).planned == {}
    assert jsoc.requests == []
    assert fetch(refresh=True).counts["records"] == 2 * 31


def test_an_outage_is_unknown_until_jsoc_fills_it(fetch, jsoc, store):
    add_days(jsoc, days=[*range(1, 10), *range(13, 32)])
    result = fetch()
    assert (result.remaining, result.counts["days_without_keyword_data"]) == (0, 3)
    gap = {"start": "2012-03-10T00:00:00Z", "end": "2012-03-13T00:00:00Z"}
    assert flareless.status(store=store).records["gaps"] == [gap]
    add_days(jsoc, days=range(10, 13))
    assert fetch().counts["records"] == 6
    assert flareless.status(store=store).records["gaps"] == []


def test_a_selection_does_not_stand_for_the_whole(fetch, jsoc, store):
    for harp, noaa in ((1449, "11429"), (1455, "11431")):
        for minutes in range(0, 120, 12):
            jsoc.add_sharp(harp, datetime(2012, 3, 7, 6) + timedelta(minutes=minutes), NOAA_ARS=noaa)
    fetch(region="1429", every="1h")
    assert rows(store, RECORDS, "harpnum", "time") == [(1449, "2012-03-07T05:59:26"), (1449, "2012-03-07T06:59:26")]
    assert fetch(harp=[1449]).counts["records"] == 10
    assert fetch().counts["records"] == 20
    with pytest.raises(FlarelessError, match="no HARP for NOAA region 12673"):
        fetch(region=12673)


@pytest.mark.parametrize("limit", [None, 3])
def test_long_and_silently_cut_listings_are_reconciled_with_the_count(fetch, jsoc, store, monkeypatch, limit):
    monkeypatch.setattr(sharp_keywords, "RECORDS_PER_REQUEST", 9)
    add_days(jsoc)
    jsoc.record_limit = limit
    assert fetch().counts["records"] == len(rows(store, RECORDS, "time")) == 62


def test_a_listing_that_stays_short_claims_nothing(fetch, jsoc, store):
    for harp in (1, 2):
        jsoc.add_sharp(harp, "2012-03-07T06:00")
    jsoc.record_limit = 1
    assert fetch().problems == ["JSOC: it lists fewer records than it counts"]
    assert (SHARP,) not in rows(store, FETCHED, "series")


@pytest.mark.parametrize("how", ["stall", "trickle", "cut", "html", "empty", "zeros", 503, 429])
def test_a_failed_block_is_retried_then_left_for_later(fetch, jsoc, store, how):
    add_days(jsoc)
    jsoc.fail(how, f"rs_list&ds={SHARP}[][2012.03.01", times=1)
    jsoc.fail(how, f"rs_list&ds={SHARP}[][2012.03.11")
    result = fetch(timeout=0.5)
    assert (result.counts["records"], result.lacking) == (42, {"keyword_days": 10})
    jsoc.mend()
    assert (fetch().counts["records"], len(rows(store, RECORDS, "time"))) == (20, 62)


def test_with_jsoc_down_flares_still_come_and_the_command_exits_3(store, noaa):
    noaa.add("2012-03-07T00:24", "X5.4", 11429)
    options = ["--start", "2012-03-01", "--end", "2012-04-01", "--store", store, "--pause", 0.1]
    result = json.loads(run("fetch", *options, "--json", status=3).stdout)
    assert (result["counts"]["flares"], result["lacking"]["keyword_days"]) == (1, 31)
    assert "no connection" in result["problems"][0]


def test_a_service_that_keeps_failing_is_left_alone(fetch, jsoc):
    jsoc.fail(500)
    assert fetch(start="2011-01-01").remaining
    assert len(jsoc.requests) == 3 * 2


def test_a_broken_lorentz_series_costs_only_the_forces(fetch, jsoc):
    add_days(jsoc)
    jsoc.fail(500, LORENTZ)
    result = fetch()
    assert (result.counts["records"], result.lacking) == (62, {"lorentz_days": 31})


def test_the_volume_comes_first_and_a_dry_run_writes_nothing(tmp_path, store, jsoc, noaa):
    add_days(jsoc)
    options = ["--start", "2012-03-01", "--end", "2012-04-01", "--store", store]
    assert "62 records" in run("fetch", *options, "--images", "--dry-run").stdout
    assert (list(tmp_path.iterdir()), jsoc.asked("rs_list"), noaa.requests) == ([], [], [])
    assert run("fetch", *options).stderr.startswith("To fetch: 62 records, 158 flare days, 45 region summaries")


def test_near_real_time_records_are_kept_apart_and_the_future_is_not_claimed(fetch, jsoc, noaa, store):
    now = datetime.now(UTC).replace(tzinfo=None)
    hour = now.replace(minute=0, second=0, microsecond=0)
    for hours in (72, 3):
        jsoc.add_sharp(9001, hour - timedelta(hours=hours), NRT, NOAA_ARS="14416")
    noaa.add(hour - timedelta(hours=5), "M1.0", 14416)
    period = {"start": now - timedelta(days=5), "end": now + timedelta(days=5), "nrt": True, "flares": True}
    assert fetch(**period).counts["records"] == 2
    assert rows(store, RECORDS, "harpnum") == rows(store, REGIONS, "harpnum") == []
    assert rows(f"{store}/nrt", REGIONS, "harpnum", "noaa_ar") == [(9001, 14416)]
    assert (len(rows(store, schemas.FLARES, "peak")), rows(f"{store}/nrt", schemas.FLARES, "peak")) == (1, [])
    ends = rows(store, schemas.COVERAGE, "end") + rows(f"{store}/nrt", FETCHED, "end")
    assert max(ends)[0] <= datetime.now(UTC).isoformat()
    jsoc.add_sharp(9002, hour - timedelta(hours=3), NRT)
    noaa.add(hour - timedelta(hours=4), "M2.0", 14416)
    assert fetch(**period).counts["records"] == 2
    assert len(rows(store, schemas.FLARES, "peak")) == 2


def test_recent_definitive_days_are_asked_for_again(fetch, jsoc):
    day = datetime.now(UTC).date() - timedelta(days=20)
    jsoc.add_sharp(1, f"{day}T06:00")
    fetch(start=day, end=day + timedelta(days=1))
    jsoc.add_sharp(2, f"{day}T06:00")
    assert fetch(start=day, end=day + timedelta(days=1)).counts["records"] == 2


def test_two_fetches_share_the_one_connection(fetch, jsoc, tmp_path):
    add_days(jsoc)
    jsoc.delay, results = 0.02, []
    threads = [threading.Thread(target=lambda n=n: results.append(fetch(store=tmp_path / n))) for n in "ab"]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert ([result.counts["records"] for result in results], jsoc.most_at_once) == ([62, 62], 1)


@pytest.mark.parametrize("spoilt", [1, 2, 12])
def test_a_step_whose_first_records_are_spoilt_gives_its_first_good_one(fetch, jsoc, store, spoilt):
    for slot in range(120):
        at = datetime(2012, 3, 7, 6) + timedelta(minutes=12 * slot)
        jsoc.add_sharp(1449, at, QUALITY="0x00010400" if slot % 60 < spoilt else "0x00000000")
        jsoc.add_sharp(1449, at, LORENTZ, TOTFZ1=-slot - 1)
    result = fetch(start="2012-03-07T05:00", end="2012-03-08T05:00", every="6h")
    good = [force for quality, force in rows(store, RECORDS, "quality", "totfz") if quality == 0]
    assert good == [-slot - 1 for slot in (spoilt, 30, 60 + spoilt, 90)]
    assert (result.counts["records"], result.rejected) == (4, {"QUALITY is 65536 or more": 2})


def test_a_step_with_no_record_at_its_start_gives_its_first(fetch, jsoc, store):
    for clock in ("07:24", "07:36", "12:00"):
        jsoc.add_sharp(1449, f"2012-03-07T{clock}")
    fetch(every="6h")
    assert rows(store, RECORDS, "time") == [("2012-03-07T07:23:26",), ("2012-03-07T11:59:26",)]


def test_fetches_of_other_harps_add_up_and_one_removal_takes_them_back(fetch, jsoc, store):
    for harp in (1449, 1455):
        add_days(jsoc, harp)
    fetch(harp=1449), fetch(harp=1455)
    assert len(rows(store, RECORDS, "time")) == 2 * 62
    flareless.remove(f"JSOC/{SHARP}", store=store)
    assert rows(store, RECORDS, "time") == []
    assert fetch(harp=1449).counts["records"] == 62


def test_drms_neither_opens_a_connection_of_its_own_nor_sets_up_logging(fetch, jsoc, monkeypatch):
    monkeypatch.setattr("drms.json.urlopen", None)
    add_days(jsoc)
    assert fetch().counts["records"] == 62
    script = "import logging; from flareless.archive.fetch import jsoc; jsoc._drms(); assert not logging.root.handlers"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_jsocs_recorded_replies_are_read(data, jsoc, monkeypatch):
    def listing(name):
        monkeypatch.setattr(jsoc, "answer", lambda *_: (data / f"replies/jsoc_info_rs_list_{name}.json").read_bytes())
        return Jsoc(Patience()).listing("any", ["T_REC"])["T_REC"]

    assert listing("hmi.m_45s_status0") == []
    listed = listing("hmi.sharp_cea_720s_status0")
    assert (len(listed), listed[0]) == (1223, "2014.01.08_03:12:00_TAI")


def test_every_keyword_asked_for_is_in_the_recorded_series(data):
    for name, keys in ((SHARP, sharp_keywords.SHARP.keys), ("aia.lev1_euv_12s", FRAME_KEYWORDS)):
        struct = json.loads((data / f"replies/jsoc_info_series_struct_{name}_status0.json").read_text("latin-1"))
        assert set(map(str.upper, keys)) <= {keyword["name"] for keyword in struct["keywords"]}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"harp": "1][!1=1!"}, "--harp takes"),
        ({"harp": list(range(1, 300))}, "up to 200"),
        ({"every": "10m"}, "multiple of 12"),
        ({"start": "2099-01-01", "end": "2099-02-01"}, "no time between"),
        ({"end": "2012-02-01"}, "not before"),
        ({"images": True, "keywords": False, "flares": True}, "images need"),
        ({"nrt": True, "region": 11429}, "--harp"),
        ({"aia_source": "vso"}, "synoptic"),
        ({"timeout": float("nan")}, "--timeout"),
        ({"email": "nobody"}, "--email"),
    ],
)
def test_bad_options_are_refused_before_any_request(fetch, jsoc, options, cause):
    with pytest.raises(UsageError, match=cause):
        fetch(**options)
    assert jsoc.requests == []


def test_real_data_never_joins_a_simulated_store(fetch, store):
    Store.open(store, create=True, simulated=True)
    with pytest.raises(FlarelessError, match="simulated"):
        fetch()


def test_an_address_that_is_not_http_is_refused(fetch, monkeypatch):
    monkeypatch.setenv("FLARELESS_JSOC_URL", NOWHERE.replace("http", "ftp"))
    with pytest.raises(UsageError, match="FLARELESS_JSOC_URL"):
        fetch()
