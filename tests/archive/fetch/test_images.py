import functools
import json
from pathlib import Path

import pandas as pd
import pytest

import flareless
from flareless.archive.fetch import http
from flareless.archive.fetch import jsoc as protocol
from flareless.store.schemas import CALIBRATION, FRAMES, SEGMENT_FILES, SEGMENTS
from flareless.store.store import Store
from tests.archive.scenes import GEOMETRY, frame, segment, segments, stripped
from tests.archive.stored import rows
from tests.command import run
from tests.services import NRT, FileServer

TIMES = ["2012-03-07T06:00", "2012-03-07T06:12", "2012-03-07T06:24"]
DAY = {"start": "2012-03-07", "end": "2012-03-08"}
FILES = segments()


@pytest.fixture
def fetch(fetch):
    return functools.partial(fetch, **DAY)


def add_three(jsoc, offline=()):
    for at, time in enumerate(TIMES):
        jsoc.add_sharp(1449, time, files=FILES, offline=at in offline)


def sound(store):
    return [
        (time, name) for time, name, problem in rows(store, SEGMENT_FILES, "time", "segment", "problem") if not problem
    ]


def add_response(jsoc):
    for wavelength in (171, 193, 1600):
        epoch = {"DATE": "2020-11-19T19:00:00Z", "T_START": "2010-03-24T00:00:00Z", "T_STOP": "2030-05-01T00:00:00Z"}
        epoch |= {"VER_NUM": 10, "WAVELNTH": wavelength, "WAVE_STR": f"{wavelength}_THIN", "EFF_AREA": 1}
        jsoc.add("aia.response", None, {}, epoch | {"EFFA_P1": -1e-4, "EFFA_P2": 0, "EFFA_P3": 0})


def test_segments_are_copied_once_and_never_for_a_rejected_record(fetch, jsoc, any_store):
    jsoc.add_sharp(1449, TIMES[0], files=FILES)
    jsoc.add_sharp(1449, TIMES[1], files=FILES, QUALITY="0x00010400")
    jsoc.add_sharp(1449, TIMES[2], files=FILES, OBS_VR=3600)
    result = fetch(store=any_store, images=True)
    assert (result.counts["segments"], result.counts["bytes"]) == (6, sum(map(len, FILES.values())))
    stored = Store.open(any_store)
    assert {name: stored.read(key) for name, key in rows(any_store, SEGMENT_FILES, "segment", "copy")} == FILES
    assert "segments" not in fetch(store=any_store, images=True).counts
    assert (len(jsoc.asked("/SUM")), len(jsoc.asked("seg="))) == (6, 1)


def test_an_ingested_record_of_unknown_quality_gets_no_pixels(fetch, ingest, jsoc):
    ingest("keywords", "HARPNUM,T_REC,USFLUX\n1449,2012.03.07_06:00:00_TAI,1e22\n")
    jsoc.add_sharp(1449, TIMES[0], files=FILES, QUALITY="0x80000000")
    jsoc.fail(500, "USFLUX")
    assert fetch(images=True).remaining and not jsoc.asked("/SUM")


def test_selection_and_near_real_time_apply_to_images(fetch, jsoc, store):
    for harp in (1, 2):
        for time in TIMES:
            jsoc.add_sharp(harp, time, NRT, FILES)
    fetch(nrt=True)
    fetch(nrt=True, images=True, harp=2, every="1h")
    assert set(rows(f"{store}/nrt", SEGMENT_FILES, "harpnum", "time")) == {(2, "2012-03-07T05:59:26")}
    assert sound(store) == []


def test_of_three_records_the_offline_one_is_reported_and_asked_for_again(fetch, jsoc, store):
    add_three(jsoc, offline=[1])
    result = fetch(images=True)
    assert {time[11:16] for time, _ in sound(store)} == {"05:59", "06:23"}
    assert (result.remaining, result.set_aside) == (0, 6)
    assert "061200_TAI.Br.fits: JSOC has no file online (NoDataDirectory)" in result.reasons[0]
    assert fetch(images=True, email=jsoc.registered).counts["segments"] == 6
    assert (len(sound(store)), flareless.status(store=store).set_aside) == (18, {})


@pytest.mark.parametrize(
    ("how", "remaining", "set_aside"), [("cut", 1, 0), ("stall", 1, 0), ("html", 1, 0), ("zeros", 0, 1), (404, 0, 1)]
)
def test_a_spoilt_transfer_is_retried_and_never_kept(fetch, jsoc, store, how, remaining, set_aside):
    jsoc.add_sharp(1449, TIMES[0], files=FILES)
    jsoc.fail(how, "/Bp.fits", times=how != 404)
    jsoc.fail(how, "/Br.fits")
    result = fetch(images=True, timeout=0.5)
    assert (result.counts["segments"], result.remaining, result.set_aside) == (5, remaining, set_aside)
    assert not list(Path(store).rglob("*Br.fits*"))
    jsoc.mend()
    assert (fetch(images=True).counts["segments"], len(sound(store))) == (1, 6)


def test_a_reply_past_the_limit_is_refused(fetch, jsoc, monkeypatch):
    jsoc.add_sharp(1449, TIMES[0], files=FILES)
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 10_000)
    assert "larger than 10,000 bytes" in fetch(images=True).reasons[0]


def test_it_waits_in_the_export_queue_with_one_export_at_a_time(fetch, jsoc, store):
    add_three(jsoc, offline=[0, 1, 2])
    jsoc.export_statuses = [7, 7, 2, 6, 1]
    assert fetch(images=True, email=jsoc.registered).counts["segments"] == 18
    asked = [url.split("op=")[1].split("&")[0] for url in jsoc.asked("jsoc_fetch")]
    assert (asked, jsoc.most_at_once) == (["exp_request"] * 3 + ["exp_status"] * 3, 1)


def test_an_export_that_is_too_large_is_split(fetch, jsoc):
    add_three(jsoc, offline=[0, 1, 2])
    jsoc.export_limit = 6
    assert fetch(images=True, email=jsoc.registered).counts["segments"] == 18


@pytest.mark.parametrize(("status", "cause"), [(25, "only its help desk"), (4, "status 4")])
def test_a_record_that_jsoc_cannot_export_costs_only_itself(fetch, jsoc, status, cause):
    add_three(jsoc, offline=[0, 1, 2])
    jsoc.refused["2012.03.07_06:12:00_TAI"] = status
    result = fetch(images=True, email=jsoc.registered)
    assert (result.counts["segments"], result.set_aside) == (12, 6)
    assert all("061200" in reason and cause in reason for reason in result.reasons)


def test_the_address_reaches_no_librarys_log(fetch, jsoc, caplog):
    add_three(jsoc, offline=[1])
    jsoc.fail(503, "jsoc_fetch", times=1)
    caplog.set_level("DEBUG")
    assert fetch(images=True, email=jsoc.registered).counts["segments"] == 18
    assert "rs_list" in caplog.text and "someone" not in caplog.text


def test_a_queue_that_never_moves_is_left_for_later(fetch, jsoc, monkeypatch):
    add_three(jsoc, offline=[1])
    jsoc.export_statuses = [2] * 1000
    monkeypatch.setattr(protocol, "EXPORT_TIMEOUTS", 0.001)
    result = fetch(images=True, email=jsoc.registered, pause=0.01)
    assert (result.lacking, result.problems) == ({"segments": 6}, ["JSOC: an export is still in the queue"])


@pytest.mark.parametrize("fault", [None, 500])
def test_the_address_reaches_no_output_and_no_file(jsoc, store, fault):
    add_three(jsoc, offline=[1])
    jsoc.fail(fault, "jsoc_fetch")
    options = [
        "--start",
        DAY["start"],
        "--end",
        DAY["end"],
        "--store",
        store,
        "--no-flares",
        "--no-sunspots",
        "--pause",
        0,
    ]
    done = run("fetch", *options, "--images", "--email", "stranger@example.org", status=3 if fault else 0)
    assert jsoc.asked("stranger@example.org") and ("HTTP 500" if fault else "is not registered") in done.stdout
    tables = [pd.read_parquet(path).to_csv() for path in Path(store).rglob("*.parquet")]
    assert "stranger" not in "".join([done.stdout, done.stderr, *tables])


def test_the_recorded_export_replies_are_followed(data, jsoc, monkeypatch):
    def answer(_, query):
        name = "exp_request_hmi.m_45s_status2" if query["op"] == "exp_request" else "exp_status_status0"
        return (data / f"replies/jsoc_fetch_{name}.json").read_bytes()

    monkeypatch.setattr(jsoc, "answer", answer)
    path = "/SUM66/D1278070722/S00000/hmi.m_45s.20120101_010130_TAI.2.magnetogram.fits"
    files = protocol.Jsoc(http.Patience(pause=0), jsoc.registered).export("any")
    assert files == [("hmi.M_45s[2012.01.01_01:01:30_TAI][2]", path)]
    assert jsoc.requests[-1].endswith("op=exp_status&requestid=JSOC_20200410_003")


@pytest.mark.parametrize("offline", [False, True])
def test_the_nearest_good_level_1_frame_is_the_only_one_copied(fetch, jsoc, store, offline):
    for harp in (1449, 1455):  # Both are at 05:59:26 UTC.
        jsoc.add_sharp(harp, TIMES[0])
    jsoc.add_sharp(1449, TIMES[1], QUALITY="0x80000000")
    add_response(jsoc)
    keywords = {"offline": offline, "EXPTIME": 2} | GEOMETRY
    for wavelength, clock in (
        (171, "05:59:13"),
        (171, "05:59:37"),
        (171, "06:11:25"),
        (193, "06:00:30"),
        (1600, "05:59:41"),
    ):
        jsoc.add_frame(wavelength, f"2012-03-07T{clock}", segment(), **keywords)
    jsoc.add_frame(171, "2012-03-07T05:59:25", segment(), **keywords, QUALITY="0x00000004")
    result = fetch(aia=True, email=jsoc.registered)
    assert rows(store, FRAMES, "wavelength", "time", "cd1_1") == [
        (171, "2012-03-07T05:59:37", 0.6),
        (1600, "2012-03-07T05:59:41", 0.6),
    ]
    assert result.reasons == ["AIA 193 Å at 2012-03-07T05:59:26Z: JSOC lists no good frame within 60 s"]
    assert rows(store, CALIBRATION, "version", "wavelength") == [(10, 171), (10, 193), (10, 1600)]
    fetch(aia=True, email=jsoc.registered)
    assert (len(jsoc.asked("/SUM")), len(jsoc.asked("aia.response"))) == (2, 1)


def test_synoptic_frames_fall_back_on_the_one_before(fetch, jsoc, store, data):
    jsoc.add_sharp(3535, "2014-01-01T00:00")
    add_response(jsoc)
    for path in (data / "aia/synoptic").iterdir():
        jsoc.files[f"/data/aia/synoptic/2014/01/01/H0000/{path.name}"] = path.read_bytes()
    jsoc.files["/data/aia/synoptic/2014/01/01/H0000/AIA20140101_0000_1600.fits"] = frame(1600, "2014-01-01T00:00:41Z")
    jsoc.files["/data/aia/synoptic/2013/12/31/H2300/AIA20131231_2358_1600.fits"] = frame(1600, "2013-12-31T23:58:41Z")
    result = fetch(start="2013-12-31", end="2014-01-02", aia=True, aia_source="synoptic")
    assert (result.counts["frames"], result.set_aside) == (3, 0)
    assert {(171, 1024), (193, 1024), (1600, 64)} == set(rows(store, FRAMES, "wavelength", "width"))
    assert ("2013-12-31T23:58:41",) in rows(store, FRAMES, "time")
    plan = functools.partial(fetch, start="2013-12-31", end="2014-01-02", aia=True, dry_run=True)
    # The two real frames have the synoptic plate scale, and the made-up one that of level 1.
    assert [plan(aia_source=source).planned["frames"] for source in ("synoptic", "level1")] == [1, 2]


def test_frames_from_nasas_bucket(fetch, jsoc, store):
    jsoc.add_sharp(1449, TIMES[0])
    add_response(jsoc)
    with FileServer() as nasa:
        for prefix, wavelength in (("/sdac", 171), ("", 193)):
            path = f"{prefix}/sdo/aia/20120307/0{wavelength}/sdo_aia_h2_20120307T060000_0{wavelength}_v1.fits"
            nasa.files[path] = frame(wavelength, "2012-03-07T06:00:08Z")
        result = fetch(aia=True, aia_source="nasa")
    assert rows(store, FRAMES, "wavelength") == [(171,), (193,)]
    assert result.reasons == ["AIA 1600 Å at 2012-03-07T05:59:26Z: NASA has no such file (HTTP 404)"]


def test_a_real_record_fetched_without_headers_gives_the_exported_ones_parameters(fetch, jsoc, store, data, tmp_path):
    files = {}
    for name in SEGMENTS:
        files[name], header = stripped(next((data / "sharp/harp377").glob(f"*.{name}.fits")).read_bytes())
    keywords = {name: header[name] for name in header if name not in ("HARPNUM", "T_REC", "HISTORY", "COMMENT", "")}
    jsoc.add_sharp(377, "2011-02-15T02:00", files=files, **keywords)
    fetch(start="2011-02-15", end="2011-02-16", images=True)
    assert flareless.featurize(store=store, features="computed", workers=1).done == 1
    flareless.export("features", tmp_path / "out.parquet", store=store, features="physical+computed")
    [row] = json.loads(pd.read_parquet(tmp_path / "out.parquet").drop(columns="time").to_json(orient="records"))
    for name in ("usflux", "totusjh", "meangam"):
        assert row[f"computed_{name}"] == pytest.approx(row[name], rel=1e-3)
