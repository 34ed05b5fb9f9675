import functools
import json
import re
import tarfile
from datetime import datetime, timedelta
from urllib.parse import parse_qsl

import numpy as np
import pytest
from astropy.table import Table

import flareless
from flareless.archive.fetch import command
from flareless.store.schemas import COVERAGE, FLARES
from flareless.store.store import Store
from flareless.sun import coverage, goes, times
from tests.archive.stored import rows


@pytest.fixture
def fetch(fetch, noaa, hek, monkeypatch):
    """Flares alone, of the period alone."""
    monkeypatch.setattr(command, "FLARES_BEFORE", 0)
    monkeypatch.setattr(command, "FLARES_AFTER", 0)
    return functools.partial(fetch, keywords=False, flares=True)


@pytest.fixture
def set_clock(noaa, monkeypatch):
    def set_clock(now):
        noaa.now = now
        monkeypatch.setattr(times, "now", lambda: times.parse(now))

    return set_clock


def add_busy_sun(server, first="2012-02-20", last="2012-04-10", regions=True):
    """A flare every six hours, of which one in ten is of class M."""
    for at, peak in enumerate(np.arange(f"{first}T03:00", last, 360, "datetime64[m]")):
        server.add(peak, f"{'C' if at % 10 else 'M'}1.{at % 7}", 11420 + at % 19 if regions else 0)


def known(store, place=coverage.ANY_REGION):
    """The times at which every flare of C1.0 and above is known."""
    opened = Store.open(store)
    lists = coverage.judged(opened.table(FLARES), opened.table(COVERAGE))
    found = coverage.known(lists, goes.OPERATIONAL, place, goes.C1)
    return [(times.spell(start)[5:16], times.spell(end)[5:16]) for start, end in found]


MARCH = [("03-01T00:00", "04-01T00:00")]


def test_swpcs_own_files_are_the_default_and_are_asked_for_once(fetch, noaa, hek, store):
    add_busy_sun(noaa)
    assert fetch().counts == {"flares": 124}
    assert known(store) == MARCH
    assert fetch().planned == {}
    assert (len(noaa.requests), hek.requests) == (31, [])
    flareless.remove("SWPC/2012-03", store=store)
    assert (known(store), fetch().counts) == ([], {"flares": 124})


def test_the_flares_that_history_and_labels_need_come_unasked(noaa, store):
    for peak in ("2011-11-01T12:00", "2011-11-03T12:00", "2012-03-08T12:00", "2012-03-09T12:00"):
        noaa.add(peak, "C2.0")
    flareless.fetch(store=store, start="2012-03-01", end="2012-03-02", keywords=False, sunspots=False)
    assert rows(store, FLARES, "peak") == [("2011-11-03T12:00:00",), ("2012-03-08T12:00:00",)]


def test_swpcs_real_files_give_the_flares_that_ingest_gives(fetch, noaa, store, data, tmp_path):
    with tarfile.open(data / "flares/swpc_events_2011-2012.tar.gz") as tar:
        for member in tar:
            if found := re.search(r"(2012)(03)\d\devents.txt", member.name):
                content = tar.extractfile(member).read()
                noaa.archive.files[f"/solar_event_reports/{found[1]}/{found[2]}/{found[0]}"] = content
                (tmp_path / found[0]).write_bytes(content)
    flareless.ingest("flares", list(tmp_path.glob("*.txt")), store=tmp_path / "ingested")
    assert fetch().counts["flares"] > 150
    names = ("start", "peak", "goes_class", "noaa_ar")
    assert rows(store, FLARES, *names) == rows(tmp_path / "ingested", FLARES, *names)
    assert known(store) == MARCH


@pytest.mark.parametrize("how", ["stall", "html", "empty", "cut", 500, 404])
def test_a_day_that_swpc_fails_to_give_is_unknown_until_it_does(fetch, noaa, hek, store, how):
    add_busy_sun(noaa)
    noaa.archive.fail(how, "20120307")
    hek.fail(500)
    result = fetch(timeout=0.5)
    assert known(store) == [("03-01T00:00", "03-07T00:00"), ("03-08T00:00", "04-01T00:00")]
    assert "no service has the flares of 2012-03-07 00:00 to 2012-03-08 00:00" in result.problems
    assert result.lacking == ({} if how == 404 else {"flare_days": 1})
    noaa.archive.mend(), noaa.archive.requests.clear()
    assert (fetch().counts, len(noaa.requests), known(store)) == ({"flares": 4}, 1, MARCH)


@pytest.mark.parametrize("damage", [("0900      0909", "////      0909"), ("1-8A      M", "")])
def test_a_flare_that_cannot_be_read_leaves_its_time_unknown_and_its_neighbours_known(fetch, noaa, store, damage):
    for clock, size in (("03:00", "C1.0"), ("09:00", "M1.0"), ("15:00", "C2.0")):
        noaa.add(f"2012-03-07T{clock}", size, 11429)
    path = "/solar_event_reports/2012/03/20120307events.txt"
    noaa.archive.files[path] = noaa.archive.answer(path, {}).decode().replace(*damage)
    result = fetch(start="2012-03-06", end="2012-03-09")
    assert result.set_aside == 1 and "2012-03-07 line 9" in result.reasons[0]
    assert rows(store, FLARES, "goes_class") == [("C1.0",), ("C2.0",)]
    assert [start <= "03-07T09:00" < end for start, end in known(store)] == [False, False]


def test_a_file_of_another_day_vouches_for_nothing(fetch, noaa, store):
    path = "/solar_event_reports/2012/03/20120307events.txt"
    noaa.archive.files[path] = noaa.archive.answer(path.replace("2012", "2011"), {})
    assert fetch(start="2012-03-07", end="2012-03-08").counts == {"days_without_flare_data": 1}
    assert known(store) == []


def test_hek_stands_in_and_is_replaced_when_swpc_is_back(fetch, noaa, hek, store):
    add_busy_sun(noaa), add_busy_sun(hek)
    hek.add("2012-03-07T00:21", "C9.9", 11429), noaa.add("2012-03-07T00:24", "M1.0", 11429)
    noaa.archive.fail(503)
    result = fetch()
    assert (result.remaining, result.problems, known(store)) == (0, ["NGDC: HTTP 503"], MARCH)
    noaa.archive.mend()
    fetch()
    assert set(rows(store, FLARES, "source")) == {("SWPC",)}
    assert (len(rows(store, FLARES, "peak")), known(store)) == (125, MARCH)


@pytest.mark.parametrize(
    ("source", "again"), [("swpc", "2012-03-07 03:00"), ("swpc", "2012-06-01 00:00"), ("hek", "2012-03-07 03:00")]
)
@pytest.mark.parametrize(("peak", "size"), [("00:24", "M1.0"), ("00:27", "C9.9"), ("00:21", "C9.9"), ("00:24", None)])
def test_a_revision_alone_is_kept(fetch, noaa, hek, store, set_clock, source, again, peak, size):
    fetch = functools.partial(fetch, start="2012-03-06", end="2012-03-08", flare_source=source)
    for server in (noaa, hek):
        server.add("2012-03-07T00:24", "C9.9", 11429), server.add("2012-03-07T01:30", "C1.0", 11429)
    set_clock("2012-03-07 02:00")
    fetch()
    assert rows(store, FLARES, "goes_class") == [("C9.9",), ("C1.0",)]
    del noaa.flares[0], hek.events[0]
    for server in (noaa, hek) if size else ():
        server.add(f"2012-03-07T{peak}", size, 11429)
    set_clock(again)
    fetch()
    revised = [(f"2012-03-07T{peak}:00", size)] if size else []
    assert rows(store, FLARES, "peak", "goes_class") == [*revised, ("2012-03-07T01:30:00", "C1.0")]


def test_recent_flares_are_known_up_to_the_time_of_todays_report(fetch, noaa, hek, store, set_clock):
    add_busy_sun(noaa, last="2012-03-19T10:00")
    set_clock("2012-03-20 14:00")
    assert fetch().problems == []
    assert (known(store), len(noaa.requests), hek.requests) == ([("03-01T00:00", "03-20T14:00")], 2, [])


def test_swpc_a_day_behind_is_not_a_quiet_day(fetch, noaa, store, set_clock):
    add_busy_sun(noaa)
    set_clock("2012-03-20 14:00")
    noaa.now = "2012-03-19 14:00"
    assert fetch().problems == ["no service has the flares of 2012-03-19 14:00 to 2012-03-20 14:00"]
    assert known(store) == [("03-01T00:00", "03-19T14:00")]


@pytest.mark.parametrize("last", ["2012-03-20", "2012-03-21"])
def test_a_stale_30_day_list_ends_with_its_last_event(fetch, noaa, store, set_clock, last):
    add_busy_sun(noaa, last=last)
    set_clock("2012-03-18 14:00")
    noaa.swpc.files["/json/edited_events.json"] = noaa.swpc.answer("/json/edited_events.json", {})
    set_clock("2012-03-20 14:00")
    fetch()
    assert known(store) == [("03-01T00:00", "03-18T08:52"), ("03-20T00:00", "03-20T14:00")]


def test_an_empty_30_day_list_is_not_a_quiet_month_and_takes_nothing_back(fetch, noaa, store, set_clock, tmp_path):
    add_busy_sun(noaa)
    set_clock("2012-03-20 14:00")
    fetch()
    before = rows(store, FLARES, "peak")
    noaa.swpc.files["/json/edited_events.json"] = b"[]"
    fetch(), fetch(store=tmp_path / "new")
    assert rows(store, FLARES, "peak") == before
    assert known(tmp_path / "new") == [("03-01T00:00", "03-18T00:00"), ("03-20T00:00", "03-20T14:00")]


def test_hek_a_day_behind_or_empty_is_not_quiet(fetch, hek, store, set_clock):
    set_clock("2012-03-20 14:00")
    assert fetch(flare_source="hek").counts == {"days_without_flare_data": 20}
    assert known(store) == []
    add_busy_sun(hek, last="2012-03-19T14:00")
    fetch(flare_source="hek")
    assert known(store) == [("03-01T00:00", "03-19T09:00")]


def test_flares_without_regions_say_nothing_of_any_region(fetch, hek, store):
    add_busy_sun(hek, regions=False)
    fetch(flare_source="hek")
    assert (known(store), known(store, coverage.DISK)) == ([], MARCH)


def test_nceis_report_is_on_the_science_scale_and_ends_with_its_last_flare(fetch, noaa, store):
    add_busy_sun(noaa, "2011-12-20", "2012-01-11")
    result = fetch(start="2011-12-25", end="2012-02-01", flare_source="ncei")
    assert result.counts == {"flares": 17 * 4, "days_without_flare_data": 21}
    assert set(rows(store, FLARES, "scale", "source")) == {("science", "NCEI")}
    assert known(store) == [("12-25T00:00", "01-11T00:00")]
    assert len(noaa.requests) == 3


@pytest.mark.parametrize("how", ["stall", "html", "empty", "cut", 500])
def test_a_month_that_hek_fails_to_give_is_unknown_and_resumed(fetch, hek, store, how):
    add_busy_sun(hek)
    hek.page_size = 50
    fetch = functools.partial(fetch, end="2012-04-05", flare_source="hek")
    hek.fail(how, "event_endtime=2012-04-06T00:00:00&page=2")
    assert fetch(timeout=0.5).lacking == {"flare_days": 31}
    assert known(store) == [("04-01T00:00", "04-05T00:00")]
    hek.mend()
    assert fetch().counts == {"flares": 124}


@pytest.mark.parametrize(
    "reply", [{}, [], {"result": []}, {"result": [{"a": 1}], "overmax": False}, {"result": [], "overmax": True}]
)
def test_json_that_is_no_whole_answer_claims_nothing(fetch, hek, store, monkeypatch, reply):
    monkeypatch.setattr(hek, "answer", lambda *_: json.dumps(reply).encode())
    assert (fetch(flare_source="hek").remaining, known(store)) == (31, [])


def test_the_recorded_reply_gives_swpcs_flares_alone_despite_a_latin_1_byte(fetch, hek, store, data, monkeypatch):
    reply = (data / "replies/hek_FL_2011_08_09.json").read_bytes().replace(b'"frm_paramset":"', b'"frm_paramset":"\xc5')
    assert b"\xc5" in reply
    monkeypatch.setattr(hek, "answer", lambda *_: reply)
    fetch(start="2011-08-09", end="2011-08-10", flare_source="hek")
    assert rows(store, FLARES, "peak", "goes_class", "noaa_ar", "scale", "source") == [
        ("2011-08-09T07:23:00", "C1.4", 11263, "operational", "HEK"),
        ("2011-08-09T08:05:00", "X6.9", 11263, "operational", "HEK"),
    ]


@pytest.mark.parametrize("source", ["swpc", "hek"])
def test_one_bad_flare_is_named_and_the_rest_are_kept(fetch, noaa, hek, store, source):
    for day, size, region in ((7, "X5.4", 1429), (8, "C", 0), (9, "B2.0", 0)):
        (hek if source == "hek" else noaa).add(datetime(2012, 3, day) + timedelta(minutes=24), size, region)
    result = fetch(flare_source=source)
    assert rows(store, FLARES, "goes_class", "noaa_ar") == [("X5.4", 11429), ("B2.0", None)]
    assert result.set_aside == 1 and "2012-03-08" in result.reasons[0]
    assert len(flareless.status(store=store).set_aside) == 1


def test_sunpy_sends_hek_the_same_query_and_finds_the_same_flares(fetch, hek, store, data, tmp_path):
    from sunpy.net import attrs
    from sunpy.net.hek import HEKClient

    hek.events, hek.page_size = json.loads((data / "replies/hek_FL_2013_10_28.json").read_text("latin-1"))["result"], 3
    fetch(start="2013-10-27", end="2013-10-29", flare_source="hek")
    query = attrs.Time("2013-10-22", "2013-11-03"), attrs.hek.FL, attrs.hek.FRM.Name == "SWPC"
    found = HEKClient(f"{hek.url}?").search(*query)
    ours, theirs = (dict(parse_qsl(url.lower().split("?")[1])) for url in hek.asked("page=1"))
    assert ours.pop("return") and ours == theirs
    assert len(found) == 7
    names = ("peak", "goes_class", "noaa_ar")
    assert rows(store, FLARES, *names[:2]) == [(row["event_peaktime"].isot[:19], row["fl_goescls"]) for row in found]
    # The text formats take neither these coordinates nor the client, which sunpy keeps in the metadata.
    table = Table(
        {name: found[name] for name in found.colnames if len(found[name].shape) == 1 and name != "event_coord"}
    )
    for name in ("sunpy.csv", "sunpy.ecsv"):
        table.write(tmp_path / name)
        flareless.ingest("flares", tmp_path / name, store=tmp_path / f"{name}.store")
        assert rows(tmp_path / f"{name}.store", FLARES, *names) == rows(store, FLARES, *names)
