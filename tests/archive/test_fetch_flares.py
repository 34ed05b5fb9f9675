import json
from datetime import datetime, timedelta
from urllib.parse import parse_qsl

import pytest
from astropy.table import Table

import flareless
from flareless.store.schemas import COVERAGE, FLARES
from flareless.sun import times
from tests.archive.stored import rows
from tests.archive.test_flare_lists import held

MARCH_AND_APRIL = {"end": "2012-05-01", "keywords": False}


def test_every_page_is_read(fetch, hek, store):
    hek.page_size = 10
    for hours in range(35):
        hek.add(datetime(2012, 3, 2) + timedelta(hours=hours), "C1.0", 11429)
    assert fetch(keywords=False).counts["flares"] == len(rows(store, FLARES, "peak")) == 35
    assert len(hek.requests) == 4


def test_a_quiet_month_is_covered(fetch, store):
    assert fetch(keywords=False).remaining == 0
    assert rows(store, COVERAGE, "start", "end") == [("2012-03-01T00:00:00", "2012-04-01T00:00:00")]


@pytest.mark.parametrize("how", ["stall", "html", "empty", "cut", 500])
@pytest.mark.parametrize("page", [1, 2])
def test_a_month_that_fails_is_unknown_and_resumed(fetch, hek, store, how, page):
    hek.page_size = 1
    for day in ("03-07", "03-09", "04-16"):
        hek.add(f"2012-{day}T12:00", "M1.0", 11429)
    hek.fail(how, f"event_endtime=2012-04-01T00:00:00&page={page}")
    assert fetch(**MARCH_AND_APRIL, timeout=0.5).lacking == {"flare_days": 31}
    assert rows(store, COVERAGE, "start") == [("2012-04-01T00:00:00",)]
    hek.mend(), hek.requests.clear()
    assert fetch(**MARCH_AND_APRIL).remaining == 0
    assert len(rows(store, FLARES, "peak")) == 3
    assert hek.asked("starttime=2012-04") == []


@pytest.mark.parametrize(
    "reply",
    [{}, [], {"result": []}, {"result": [{"a": 1}], "overmax": False}, {"result": [], "overmax": True}],
)
def test_json_that_is_no_whole_answer_claims_nothing(fetch, hek, store, monkeypatch, reply):
    monkeypatch.setattr(hek, "answer", lambda *_: json.dumps(reply).encode())
    assert fetch(keywords=False).remaining == 31
    assert rows(store, COVERAGE, "start") == []


def test_the_recorded_reply_gives_swpcs_flares_alone_despite_a_latin_1_byte(fetch, hek, store, data, monkeypatch):
    reply = (data / "replies/hek_FL_2011_08_09.json").read_bytes().replace(b'"frm_paramset":"', b'"frm_paramset":"\xc5')
    assert b"\xc5" in reply
    monkeypatch.setattr(hek, "answer", lambda *_: reply)
    fetch(start="2011-08-09", end="2011-08-10", keywords=False)
    assert rows(store, FLARES, "peak", "goes_class", "noaa_ar", "scale", "source") == [
        ("2011-08-09T07:23:00", "C1.4", 11263, "operational", "HEK"),
        ("2011-08-09T08:05:00", "X6.9", 11263, "operational", "HEK"),
    ]


def test_one_bad_flare_is_named_and_the_rest_are_kept(fetch, hek, store):
    (
        hek.add("2012-03-07T00:24", "X5.4", 1429),
        hek.add("2012-03-08T00:24", "C"),
        hek.add("2012-03-09T00:24", "B2.0", None),
    )
    result = fetch(keywords=False)
    assert rows(store, FLARES, "goes_class", "noaa_ar") == [("X5.4", 11429), ("B2.0", None)]
    assert result.set_aside == 1 and "2012-03-08T00:16:00" in result.reasons[0]
    assert len(flareless.status(store=store).set_aside) == 1


def test_sunpy_sends_the_same_query_and_finds_the_same_flares(fetch, hek, store, data, tmp_path):
    from sunpy.net import attrs
    from sunpy.net.hek import HEKClient

    hek.events, hek.page_size = json.loads((data / "replies/hek_FL_2013_10_28.json").read_text("latin-1"))["result"], 3
    fetch(start="2013-10-28", end="2013-10-29", keywords=False)
    query = attrs.Time("2013-10-28", "2013-10-29"), attrs.hek.FL, attrs.hek.FRM.Name == "SWPC"
    found = HEKClient(f"{hek.url}?").search(*query)
    ours, theirs = (dict(parse_qsl(url.lower().split("?")[1])) for url in hek.asked("page=1"))
    assert ours.pop("return") and ours == theirs
    assert len(found) == 7
    assert rows(store, FLARES, "peak", "goes_class") == [
        (r["event_peaktime"].isot[:19], r["fl_goescls"]) for r in found
    ]
    # The text formats take neither these coordinates nor the client, which sunpy keeps in the metadata.
    table = Table(
        {name: found[name] for name in found.colnames if len(found[name].shape) == 1 and name != "event_coord"}
    )
    for name in ("sunpy.csv", "sunpy.ecsv"):
        table.write(tmp_path / name)
        flareless.ingest("flares", tmp_path / name, store=tmp_path / f"{name}.store")
        assert held(tmp_path / f"{name}.store") == held(store)


def test_a_recent_flare_that_swpc_revises_stays_one_flare(fetch, hek, store, monkeypatch):
    hek.add("2012-03-07T00:24", "C9.9", 0)
    with monkeypatch.context() as patch:
        patch.setattr(times, "now", lambda: times.parse("2012-03-07 02:00"))
        fetch(keywords=False)
    assert rows(store, COVERAGE, "end") == [("2012-03-07T02:00:00",)]
    hek.events[0] |= {"fl_goescls": "M1.0", "ar_noaanum": 11429}
    fetch(keywords=False)
    assert rows(store, FLARES, "goes_class", "noaa_ar") == [("M1.0", 11429)]
