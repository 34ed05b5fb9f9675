import gzip
import io
import json
import re
import tarfile
from datetime import date, time

import pandas as pd
import pytest
from astropy.table import Table

import flareless
from flareless.archive.ingest import flare_tables
from flareless.errors import BadInput
from flareless.store.schemas import FLARES
from flareless.store.store import Store
from flareless.sun import goes, times
from flareless.tables import inputs
from flareless.tables.inputs import InputFile
from tests.archive.stored import rows

HEADER = "start_time,peak_time,end_time,goes_class,noaa_ar\n"
CLEAN = f"""{HEADER}2011-02-15T00:08:00,2011-02-15T00:17:00,2011-02-15T02:06:00,X2.2,11158
2011-02-16T23:55:00,2011-02-17T00:03:00,2011-02-17T00:10:00,C1.0,11161
"""
EXPECTED = [
    ("2011-02-15T00:08:00", "2011-02-15T00:17:00", "2011-02-15T02:06:00", "X2.2", 2.2e-4, 11158),
    ("2011-02-16T23:55:00", "2011-02-17T00:03:00", "2011-02-17T00:10:00", "C1.0", 1e-6, 11161),
]
FRAME = pd.read_csv(io.StringIO(CLEAN), parse_dates=[0, 1, 2])
RECORDS = FRAME.astype(str).to_dict("records")
BY_HAND = "Date,Begin,Max,End,Class,Region\n2011-02-15,0008,0017,0206,X2.2,1158\n2011-02-16,2355,0003,0010,C1.0,1161\n"
NGDC = """31777110215  0008 0206 0017 S20W15                         X 22    G15  1.6E-01 11158 110214.2
31777110216  2355 0010 0003                                C 10    G15  1.6E-03 11161
"""
EVENTS = """:Product: 20110215events.txt
:Created: 2011 Feb 18 0332 UT
:Date: 2011 02 15
#Event    Begin    Max       End  Obs  Q  Type  Loc/Frq   Particulars       Reg#
6870 +     0148   0234      0312  PAL  G   RBR  1415      59000   CastelliU 1158
6880 +    B0008  U0017     A0206  G15  5   XRA  1-8A      X2.2    1.6E-01   1158
:Date: 2011 02 16
  90       2355   0003      0010  G15  5   XRA  1-8A      C1.0              1161
"""


def workbook(*tables):
    with pd.ExcelWriter(content := io.BytesIO()) as writer:
        for number, table in enumerate(tables):
            table.to_excel(writer, sheet_name=f"Sheet {number}")
    return content.getvalue()


def written(names, writer):
    table = FRAME.astype(str).set_axis(names.split(), axis=1)
    writer(table, text := io.StringIO())
    return text.getvalue()


def edited_events():
    names = ["begin_datetime", "max_datetime", "end_datetime", "particulars1", "region"]
    events = [dict(zip(names, line.split(","), strict=True), type="XRA") for line in CLEAN.splitlines()[1:]]
    return json.dumps([*events, events[0] | {"type": "RBR", "particulars1": "59000"}])


HEK_NAMES = "event_starttime event_peaktime event_endtime fl_goescls ar_noaanum"
TYPED = {"Date": [date(2011, 2, 15), date(2011, 2, 16)], "Start": [time(0, 8), time(23, 55)], "Peak": [17, 3]}
FORMS = {
    "clean.csv": CLEAN,
    "semicolons.csv": CLEAN.replace(",", ";").replace(".", ","),
    "tabs.tsv": CLEAN.replace(",", "\t").lower(),
    "spaces.txt": CLEAN.replace(",", "   ").replace("T", " "),
    "commented.txt": "# " + CLEAN.replace(",", " "),
    "title.csv": "GOES class and peak time of our flares,,,,\n,,,,\n" + CLEAN.upper() + ",,,,\n",
    "spelling-changes.csv": CLEAN.replace("2011-02-16T23:55:00", "2011/02/16 23:55").replace(
        "2011-02-17T", "17 Feb 2011 "
    ),
    "american.csv": re.sub(r"2011-02-(\d\d)T", r"2/\1/2011 ", CLEAN),
    "by-hand.csv": BY_HAND,
    "lost-zeros.csv": re.sub(r",0+", ",", BY_HAND),
    "colons.csv": re.sub(r",(0\d|23)(\d\d)", r",\1:\2", BY_HAND).replace("2011-02-", "201102"),
    "day-numbers.csv": BY_HAND.replace("2011-02-15", "40589").replace("2011-02-16", "40590"),
    "year-month-day.csv": BY_HAND.replace("Date", "Year,Month,Day").replace("2011-02-", "2011,2,"),
    "latest-events.csv": """Event#,Start,Stop,Peak,GOES Class,Derived Position
1,2011/02/15 00:08:00,02:06:00,00:17:00,X2.2,S20W12 ( 1158 )
2,2011/02/16 23:55:00,00:10:00,00:03:00,C1.0,N11E30 ( 1161 )
""",
    "dated-by-the-peak.csv": BY_HAND.replace("Date", "Peak date").replace("-16", "-17"),
    "unnamed-index.csv": FRAME.assign(note="").to_csv(index_label=False),
    "markdown.txt": "|"
    + HEADER.replace(",", "|")
    + "|---|---|---|---|---|\n"
    + re.sub("(?m)^2|,2", "|2", CLEAN[len(HEADER) :]).replace(",", "|"),
    **{f"{shape}.json": FRAME.to_json(orient=shape, date_format="iso") for shape in ("index", "split", "table")},
    "milliseconds.json": FRAME.assign(
        **{name: FRAME[name].dt.as_unit("ms").astype(int) for name in FRAME.columns[:3]}
    ).to_json(),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "wrapped.json": json.dumps({"status": "ok", "count": 2, "response": {"flares": RECORDS}}),
    "by-day.json": json.dumps({"15": RECORDS[:1], "16": RECORDS[1:]}),
    "header-row.json": json.dumps([line.split(",") for line in CLEAN.splitlines()]),
    "geo.json": json.dumps({"type": "FeatureCollection", "features": [{"properties": one} for one in RECORDS]}),
    "index.csv": FRAME.to_csv(),
    "table.parquet": FRAME.to_parquet(),
    "two-sheets.xlsx": workbook(FRAME[:1], FRAME[1:]),
    "typed.xlsx": workbook(pd.DataFrame(TYPED | {"End": [206, 10], "GOES": ["X2.2", "C1.0"], "AR": [1158, "AR 1161"]})),
    "sunpy.ecsv": written(HEK_NAMES, lambda table, out: Table.from_pandas(table).write(out, format="ascii.ecsv")),
    "hek.csv": written(HEK_NAMES, lambda table, out: table.assign(frm_name="SWPC").to_csv(out)),
    "edited_events.json": edited_events(),
    "ngdc.txt": NGDC,
    "ngdc-windows.txt": "\ufeffX-ray flares\r\n\r\n" + NGDC.replace("\n", "\r\n\r\n"),
    "events.txt": EVENTS,
}


def held(store):
    return rows(store, FLARES, "start", "peak", "end", "goes_class", "flux", "noaa_ar")


def listing(*flares):
    return "peak,class,region\n" + "\n".join(flares)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_list_gives_the_same_flares(ingest, store, name):
    assert ingest("flares", FORMS[name], name).reasons == []
    assert held(store) == EXPECTED


def test_repeats_and_region_numbers(ingest, any_store):
    content = listing(
        *("2014-01-07 10:13,M4.0,0", "2014-01-07 10:13,M4.0,11943", "2014-01-07 11:00,C1.0,0"),
        *("2014-01-07 18:32,X1.2,1944", "2001-04-02 21:51,X20,9393", "2002-07-15 20:08,X3.0,30"),
    )
    counts = ingest("flares", content, store=any_store).counts
    assert counts == {"flares": 5, "flares_without_region": 1, "repeated_flares": 1}
    assert rows(any_store, FLARES, "noaa_ar") == [(9393,), (10030,), (11943,), (None,), (11944,)]


def test_classes(ingest, store):
    result = ingest(
        "flares", listing(*(f"2014-01-07 0{n}:00,{c},1" for n, c in enumerate(["M1", "C2.16", "X17", "C"])))
    )
    assert rows(store, FLARES, "flux") == [(1e-5,), (2.16e-6,), (1.7e-3,)]
    assert result.set_aside == 1 and "line 5: class 'C' is not" in result.reasons[0]


def test_ngdcs_largest_classes_older_years_and_damaged_lines(ingest, store):
    old = NGDC.replace("110215", "031028").replace("X 22", "X172").replace("110216", "890306").replace("11161", " 5395")
    result = ingest("flares", f"{old}3177711021\n{NGDC[:40]}\n")
    assert rows(store, FLARES, "goes_class", "noaa_ar") == [("C1.0", 5395), ("X17.2", 11158)]
    assert [re.search(r"line \d", reason)[0] for reason in result.reasons] == ["line 3", "line 4"]


@pytest.mark.parametrize("order", [1, -1])
def test_two_lists_that_round_or_time_a_flare_differently_give_one(ingest, store, order):
    lists = {
        "a.csv": listing("2012-03-17 20:39,M1.3,11434", "2011-02-14 04:48,C7.0,0", "2011-02-14 04:49,C8.3,11158"),
        "b.csv": listing("2012-03-17 20:40,M1.4,0", "2011-02-14 04:49,C8.3,11158"),
    }
    for name in [*lists][::order] * 2:
        ingest("flares", lists[name], name)
    assert rows(store, FLARES, "goes_class", "noaa_ar") == [("C7.0", None), ("C8.3", 11158), ("M1.3", 11434)]


@pytest.mark.parametrize(
    ("content", "scales"),
    [
        ("peak,class,obs\n2020-01-01 00:00,C1.0,G15\n2018-01-01 00:00,C1.0,GOES-16\n", ["operational", "science"]),
        ("time,flare_class,xrsb_irrad\n2011-01-01 00:00,C1.0,1e-6\n", ["science"]),
        (listing("2012-01-01 00:00,C1.0,0", "2022-01-01 00:00,C1.0,0"), ["operational", "science"]),
        ("peak,class,scale\n2013-01-01 00:00,C1.0,Science\n", ["science"]),
    ],
)
def test_the_scale_is_known_from_satellite_format_or_date(content, scales):
    assert read(content).rows["scale"].to_pylist() == scales


def test_a_flare_on_both_scales_counts_once_on_either(ingest, store):
    ingest("flares", listing("2017-09-06 12:02,X9.3,12673", "2017-09-07 12:00,C7.0,12673"), "old.csv")
    ingest("flares", listing("2017-09-06 12:01,X13.3,0"), "new.csv", scale="science")
    listed = goes.distinct(Store.open(store).table(FLARES))
    assert goes.on_scale(listed, "science").select(["flux", "noaa_ar"]).to_pylist() == [
        {"flux": 1.33e-3, "noaa_ar": 12673},
        {"flux": 1e-5, "noaa_ar": 12673},
    ]
    assert goes.on_scale(listed, "operational")["flux"].to_pylist() == [9.3e-4, 7e-6]
    assert flareless.status(store=store).flares["scales"] == {"science": 1, "operational": 1}


def test_an_export_shows_source_and_scale_and_carries_no_formula(ingest, store, tmp_path):
    ingest("flares", CLEAN, "=SUM(A1).csv")
    flareless.export("flares", tmp_path / "out.csv", store=store)
    assert pd.read_csv(tmp_path / "out.csv")[["scale", "source"]].iloc[0].tolist() == ["operational", "'=SUM(A1).csv"]
    flareless.ingest("flares", tmp_path / "out.csv", store=tmp_path / "again")
    assert held(tmp_path / "again") == EXPECTED


def read(content, name="list.txt", **headings):
    content = content.encode()
    return flare_tables.read_flares(InputFile(name, len(content), 0, content), flare_tables.LAYOUT.naming(headings))


def spelt(spans):
    return [(times.spell(start)[5:16], times.spell(end)[5:16]) for start, end in spans]


@pytest.mark.parametrize(
    ("content", "days"),
    [
        (EVENTS, [("02-15T00:00", "02-16T00:00"), ("02-16T00:00", "02-17T00:00")]),
        (EVENTS.replace("2355   0003", "23:55"), [("02-15T00:00", "02-16T00:00")]),
        (":Created: 2011 Feb 15 0900 UT\n:Date: 2011 02 15\nNO EVENT REPORTS.", [("02-15T00:00", "02-15T09:00")]),
    ],
    ids=["two days", "a damaged line", "part of a quiet day"],
)
def test_the_days_that_an_event_file_states(content, days):
    assert spelt(read(content).days) == days


def test_a_flare_that_is_set_aside_leaves_its_time_unsure():
    listed = read(BY_HAND.replace("0017", "////") + "2011-02-18,0100,0110,0120,B,\n2011-02-19,0100,0110,0120,M,\n")
    assert spelt(listed.unsure) == [("02-15T00:08", "02-15T02:07"), ("02-19T01:10", "02-19T01:11")]


@pytest.mark.parametrize(
    ("form", "publisher"),
    [
        ("ngdc.txt", "NGDC"),
        ("events.txt", "SWPC"),
        ("edited_events.json", "SWPC"),
        ("hek.csv", "HEK"),
        ("clean.csv", None),
    ],
)
def test_the_publisher_is_known_from_the_format(form, publisher):
    assert read(FORMS[form]).publisher == publisher


def test_of_two_satellites_reports_swpcs_own_choice_is_kept_with_the_others_region():
    event = {"type": "XRA", "begin_datetime": "2024-05-01T10:00:00", "max_datetime": "2024-05-01T10:10:00"}
    events = [
        event | {"observatory": "G18", "particulars1": "M1.0", "region": 3654, "status_text": "-"},
        event | {"observatory": "G16", "particulars1": "C9.9", "region": None, "status_text": "+"},
        event | {"max_datetime": "2024-05-01T10:40:00", "particulars1": "C2.0", "status_text": "-"},
    ]
    found = read(json.dumps(events)).rows.select(["goes_class", "noaa_ar", "satellite"]).to_pydict()
    assert found == {"goes_class": ["C9.9", "C2.0"], "noaa_ar": [13654, None], "satellite": [16, None]}


def test_a_start_column_can_be_named_as_the_date():
    assert read(FORMS["latest-events.csv"], date="Start").rows == read(CLEAN).rows


@pytest.mark.parametrize("heading", ["NOAA_ar_num", "Active Region Number", "AR No.", "activeRegionNum", "Region #"])
def test_the_usual_headings_of_regions(heading):
    assert read(CLEAN.replace("noaa_ar", heading)).rows["noaa_ar"].to_pylist() == [11158, 11161]


@pytest.mark.parametrize("heading", ["source_region", "assignedAR", "Spot group", "nmbr"])
def test_regions_under_an_unknown_heading_stop_the_file_until_the_user_says(heading):
    content = CLEAN.replace("noaa_ar", heading)
    with pytest.raises(BadInput, match=f"--column 'noaa_ar={heading}'"):
        read(content)
    assert read(content, noaa_ar=heading).rows["noaa_ar"].to_pylist() == [11158, 11161]
    assert read(content, noaa_ar="none").rows["noaa_ar"].to_pylist() == [None, None]


def test_other_numbers_are_not_taken_for_regions():
    assert len(read(CLEAN.replace("noaa_ar", "event").replace(",111", ",67")).rows) == 2
    with pytest.raises(BadInput, match="region 10370 was not on the disk on 2011-02-10"):
        read(listing(*(f"2011-02-1{day} 10:00,C1.0,37{day}" for day in range(10))))


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("start_time,peak (EST),end_time", "names a time zone"),
        ("start_time,peak (UTC+8),end_time", "names a time zone"),
        ("time,time,time", "headed alike"),
        ("time,xrs_peak_time,end_time", "--column 'peak=xrs_peak_time'"),
    ],
)
def test_a_time_that_could_be_another_stops_the_file(header, cause):
    with pytest.raises(BadInput, match=cause):
        read(CLEAN.replace("start_time,peak_time,end_time", header))


def test_a_short_year_at_the_front_is_not_taken_for_the_day():
    with pytest.raises(BadInput, match="seem to start with the year"):
        read(listing(*(f"14-03-{day} 10:00,C1.0,0" for day in (11, 12, 13))))


def test_the_list_of_1996_to_2009_has_the_regions_of_the_summaries(data):
    [file] = inputs.unpacked(*inputs.listed([data / "flares/swpc_1996-2009.csv.gz"], "/none"))
    numbers = flare_tables.read_flares(file).rows["noaa_ar"].drop_null().to_numpy()
    summaries = pd.read_csv(data / "sunspots/regions_1996-2019.csv.gz")["noaa_number"] % 10_000
    assert len(numbers) > 12_000 and numbers.max() == 11039
    assert pd.Series(numbers % 10_000).isin(summaries).mean() > 0.99


def real_classes(data):
    """The class of every flare row of each real list, read in the plainest way."""
    with tarfile.open(data / "flares/swpc_events_2011-2012.tar.gz") as tar:
        events = b"".join(tar.extractfile(member).read() for member in tar if member.isfile()).decode()
    yield "flares/swpc_events_2011-2012.tar.gz", re.findall(r"XRA +1-8A +(\S+)", events), 5
    for year in range(2011, 2015):
        lines = gzip.decompress((data / (name := f"flares/goes_xrs_report_{year}.txt.gz")).read_bytes()).splitlines()
        yield name, [f"{line[59:60].decode()}{int(line[60:63]) / 10}" for line in lines if line.strip()], year == 2011
    for name, column, bad in (
        ("flares/hek_2010-2019.csv", "goes_class", 0),
        ("flares/swpc_2010-2025.csv.gz", "label", 1),
        ("flares/ncei_science_ar12673.csv", "flare_class", 0),
    ):
        yield name, pd.read_csv(data / name)[column].tolist(), bad
    yield (name := "replies/swpc_xray-flares-7-day.json"), pd.read_json(data / name)["max_class"].tolist(), 0
    for day in ("1985_05_04", "2011_08_09", "2013_10_28"):
        found = json.loads((data / (name := f"replies/hek_FL_{day}.json")).read_text("latin-1"))["result"]
        yield name, [event["fl_goescls"] for event in found if event["frm_name"] == "SWPC"], 0


def test_every_row_of_every_real_list_is_accounted_for(data, tmp_path):
    for name, classes, bad in real_classes(data):
        result = flareless.ingest("flares", data / name, store=tmp_path / name)
        read = sum(result.counts.get(key, 0) for key in ("flares", "flares_below_c1", "repeated_flares"))
        assert (name, read, result.set_aside) == (name, len(classes) - bad, bad)
        stored = {one for (one,) in rows(tmp_path / name, FLARES, "goes_class")}
        assert {one for one in stored if one[0] in "MX"} == {one for one in classes if one[0] in "MX"}


def test_four_real_lists_of_one_year_count_its_flares_once(data, store):
    names = [
        "hek_2010-2019.csv",
        "swpc_2010-2025.csv.gz",
        "goes_xrs_report_2012.txt.gz",
        "swpc_events_2011-2012.tar.gz",
    ]
    strong = []
    for name in names:
        flareless.ingest("flares", data / "flares" / name, store=store)
        strong.append([peak for peak, flux in rows(store, FLARES, "peak", "flux") if flux >= 1e-5 and "2012" in peak])
    assert len(strong[0]) > 100
    assert strong[-1] == sorted(set(strong[-1])) and len(strong[-1]) - len(strong[0]) < 10
    assert set(strong[0]) <= set(strong[-1])
