import gzip
import io
import json
import tarfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flareless
from flareless.archive.ingest import keywords
from flareless.errors import FlarelessError, UsageError
from flareless.store import schemas
from flareless.store.schemas import RECORDS, REGIONS
from flareless.store.store import Store
from flareless.sun import quality
from tests import lists
from tests.archive.stored import rows
from tests.command import run_json

CLEAN = """HARPNUM,T_REC,QUALITY,OBS_VR,NOAA_ARS,USFLUX,MEANGAM
1449,2012.03.07_00:00:00_TAI,0x00000000,-120.5,"11429,11430",5.25e+22,61.5
1455,2012.03.17_06:12:00_TAI,0x00000400,2000.25,MISSING,1.5e+21,MISSING
"""
EXPECTED = [
    (1449, "2012-03-06T23:59:26", 0, -120.5, 5.25e22, 61.5),
    (1455, "2012-03-17T06:11:26", 1024, 2000.25, 1.5e21, None),
]
FRAME = pd.read_csv(io.StringIO(CLEAN), na_values="MISSING")


def saved(method, **options):
    getattr(FRAME, method)(content := io.BytesIO(), **options)
    return content.getvalue()


def as_jsoc_reply():
    listed = [{"name": name, "values": [str(cell) for cell in FRAME[name]]} for name in FRAME]
    return json.dumps({"keywords": listed, "segments": [], "links": [], "count": 2, "status": 0})


FORMS = {
    "clean.csv": CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "bom.csv": "\ufeff" + CLEAN,
    "lower.csv": CLEAN.lower(),
    "title.csv": "SHARP keywords by T_REC\n\n" + CLEAN,
    "empty-rows.csv": CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "joined.csv": CLEAN + CLEAN,
    "iso.csv": CLEAN.replace("2012.03.", "2012-03-").replace("_TAI", "").replace("7_0", "7 0"),
    "day-first.csv": CLEAN.replace("2012.03.07_", "07/03/2012 ").replace("2012.03.17_", "17/03/2012 "),
    "index.csv": saved("to_csv"),
    "r-index.txt": saved("to_csv", sep="\t", index_label=False),
    "european.csv": saved("to_csv", sep=";", decimal=",", index=False),
    "grouped.csv": CLEAN.replace(",", ";")
    .replace("1449", "1.449")
    .replace("1455", "1,455E+03")
    .replace("2000.25", "2.000,25")
    .replace("120.5", "120,5")
    .replace("5.25", "5,25")
    .replace("1.5", "1,5"),
    "grouped-by-spaces.csv": CLEAN.replace("2000.25", "2\u00a0000.25").replace("11429", "11 429"),
    "printed.txt": FRAME.to_string(),
    "show_info.txt": saved("to_csv", sep="\t", index=False, na_rep="MISSING"),
    "gzipped.csv.gz": gzip.compress(CLEAN.encode()),
    "table.parquet": saved("to_parquet"),
    "table.xlsx": saved("to_excel", startrow=2),
    "records.json": saved("to_json", orient="records"),
    "columns.json": saved("to_json"),
    "reply.json": as_jsoc_reply(),
}


def held(store):
    return rows(store, RECORDS, "harpnum", "time", "quality", "obs_vr", "usflux", "meangam")


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_table_gives_the_same_store(ingest, store, name):
    result = ingest("keywords", FORMS[name], name)
    assert (result.counts["records"], result.set_aside, held(store)) == (2, 0, EXPECTED)
    assert rows(store, REGIONS, "harpnum", "noaa_ar") == [(1449, 11429), (1449, 11430), (1455, None)]


def test_a_second_ingest_adds_nothing(ingest, any_store):
    ingest("keywords", CLEAN, store=any_store)
    before = Store.open(any_store).keys("tables")
    ingest("keywords", CLEAN, store=any_store)
    assert (Store.open(any_store).keys("tables"), held(any_store)) == (before, EXPECTED)


def test_tables_in_a_bucket_prefix(s3, bucket, store):
    s3.put_object(Bucket=bucket[5:], Key="dumps/a.csv.gz", Body=FORMS["gzipped.csv.gz"])
    s3.put_object(Bucket=bucket[5:], Key="dumps-old/b.csv", Body=CLEAN.replace("1449", "7"))
    flareless.ingest("keywords", f"{bucket}/dumps", store=store)
    assert held(store) == EXPECTED


def test_a_second_table_adds_its_columns_and_prefers_the_masked_forces(ingest, store):
    ingest("keywords", CLEAN)
    ingest("keywords", "HARPNUM,T_REC,TOTFZ,TOTFZ1\n1449,2012.03.07_00:00:00_TAI,1,2\n", "forces.csv")
    assert (held(store), rows(store, RECORDS, "totfz")) == (EXPECTED, [(2,), (None,)])


def test_the_cuts(ingest, store):
    cells = ["0x00000000,3500", "0x00010400,0", "0x80000000,0", "-2147483648,0", "MISSING,0", "65535,-3500.1", "0,nan"]
    lines = [f"{harp},2012.03.07_00:00:00_TAI,{cell}" for harp, cell in enumerate(cells, 1)]
    result = ingest("keywords", "\n".join(["HARPNUM,T_REC,QUALITY,OBS_VR", *lines]))
    assert [quality for (quality,) in rows(store, RECORDS, "quality")][:4] == [0, 66560, 2147483648, 2147483648]
    assert quality.kept(Store.open(store).table(RECORDS))["harpnum"].to_pylist() == [1]
    assert sorted(result.rejected.values()) == [1, 1, 1, 3]


@given(st.integers(0, 2**32 - 1))
def test_quality_in_any_notation(bits):
    assert {
        keywords.quality_bits(text)
        for text in (
            f"0x{bits:08X}",
            f"{bits:08x}" if bits < 1 << 28 else hex(bits),
            str(bits),
            str(np.uint32(bits).view("i4")),
        )
    } == {bits}


@pytest.mark.parametrize("name", ["377.csv", "harp_377.csv", "hmi.sharp_cea_720s.377.csv", "HARP377_keys.txt"])
def test_the_harp_number_may_be_in_the_name_alone(ingest, store, name):
    ingest("keywords", "T_REC,USFLUX\n2011.02.15_02:00:00_TAI,1e22\n", name)
    assert rows(store, RECORDS, "harpnum") == [(377,)]


@pytest.mark.parametrize("content", ["HARPNUM,T_REC,USFLUX", "HARPNUM,T_REC,USFLUX\n", '{"count":0,"status":0}'])
def test_a_table_of_no_rows_is_read(ingest, content):
    assert ingest("keywords", content).counts == {}


@pytest.mark.parametrize("bad_row", ["", "2011.02.15_03:00:00_TAI,twelve\n", "\n", "\r\r", "2011.02.15_03:00:00_TAI\n"])
def test_small_files_read_together_keep_their_own_numbers_and_faults(tmp_path, store, bad_row):
    (folder := tmp_path / "harps").mkdir()
    for harp, body in {1: "", 2: f"2011.02.15_02:00:00_TAI,2e21\n{bad_row}", 3: "2011.02.15_02:00:00_TAI,3e21"}.items():
        (folder / f"{harp}.csv").write_text(f"T_REC,USFLUX\n{body}")
    result = flareless.ingest("keywords", folder, store=store)
    assert rows(store, RECORDS, "harpnum", "usflux") == [(2, 2e21), (3, 3e21)]
    assert ["2.csv: line 3" in reason for reason in result.reasons] == ([True] if bad_row.strip() else [])


def test_a_column_is_named_by_an_option(tmp_path, store):
    (path := tmp_path / "mine.csv").write_text("patch,when (TAI),flux,USFLUX\n7,2012-03-07 00:00:00,5e21,6e21\n")
    assert "--column" in run_json("ingest", "keywords", path, "--store", store, status=1)["error"]
    options = ["--column", "harpnum=patch", "--column", "time=when (TAI)", "--column", "usflux=flux"]
    run_json("ingest", "keywords", path, "--store", store, *options)
    assert rows(store, RECORDS, "harpnum", "time", "usflux") == [(7, "2012-03-06T23:59:26", 5e21)]


@pytest.mark.parametrize(
    ("column", "kind", "cause"),
    [({"usflux": "flx"}, FlarelessError, "flx"), ({"flux": "a"}, UsageError, "usflux"), (["a"], UsageError, "NAME=")],
)
def test_a_wrong_column_option_is_an_error(ingest, column, kind, cause):
    with pytest.raises(kind, match=cause):
        ingest("keywords", CLEAN, column=column)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("T_REC,USFLUX\n2011.02.15_02:00:00_TAI,1e22\n", "no HARPNUM"),
        ("HARPNUM,T_REC\n1,03/04/2012 00:00\n", "--day-first"),
        ("HARPNUM;T_REC;USFLUX\n1;2012-03-04 00:00;1,234\n", "decimals or thousands"),
        ("HARPNUM,T_REC\n11.000,2012-03-04 00:00\n", "not a whole number"),
        ("TARPNUM,T_REC\n1,2010-08-04 00:00\n", "MDI's patches"),
        ("HARPNUM,T_REC\n1,2003-10-28 00:00\n", "before HMI's first records"),
        ("", "the file is empty"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (b"\xd0\xcf\x11\xe0 and so on", "save it as .xlsx"),
        (FORMS["table.parquet"][:-20], "cannot be read"),
        ('{"a":' * 100_000, "not JSON"),
    ],
    ids=lambda value: value if len(value) < 25 else "",
)
def test_what_is_ambiguous_or_unreadable_is_named(ingest, content, cause):
    with pytest.raises(FlarelessError, match=cause):
        ingest("keywords", content)


SLOTS = pd.date_range("2012-03-01", periods=40, freq="12min")


def sharp_table(seed=0):
    """Records whose keywords have the sizes and proportions of JSOC's."""
    random = np.random.default_rng(seed)
    size = random.lognormal(0, 0.7, len(SLOTS))
    sums = {"USFLUX": 6e21, "TOTUSJH": 400, "TOTUSJZ": 8e12, "TOTPOT": 5e22, "AREA_ACR": 280, "TOTBSQ": 9e9}
    means = {"MEANGAM": 36, "MEANSHR": 30, "SHRGT45": 14, "R_VALUE": 3.1, "MEANJZD": 0.1, "EPSZ": -0.2}
    table = pd.DataFrame({"HARPNUM": 1449, "T_REC": SLOTS.strftime("%Y.%m.%d_%H:%M:%S_TAI")})
    for name, typical in (sums | means).items():
        table[name] = typical * random.uniform(0.9, 1.1, len(SLOTS)) * (size if name in sums else 1)
    return table.assign(TOTFZ=table.EPSZ * table.TOTBSQ * 1.328e15 / (8 * np.pi) / 1e20)


def stored(store):
    return Store.open(store).table(RECORDS).to_pandas()


@pytest.mark.parametrize(
    ("heading", "shift", "spelling"),
    [
        ("Timestamp", 0, "%Y-%m-%d %H:%M:%S"),
        ("time", -34, "%Y-%m-%dT%H:%M:%SZ"),
        ("datetime", -100, "%Y-%m-%d %H:%M:%S"),
    ],
)
def test_a_record_has_one_slot_however_its_time_is_given(ingest, store, heading, shift, spelling):
    table = sharp_table()
    ingest("keywords", table.assign(QUALITY=[0x10000] + [0] * 39).to_csv(), "jsoc.csv")
    again = table.drop(columns="T_REC").assign(**{heading: (SLOTS + pd.Timedelta(seconds=shift)).strftime(spelling)})
    ingest("keywords", again.to_csv(), "again.csv")
    assert (len(stored(store)), len(quality.kept(Store.open(store).table(RECORDS)))) == (40, 39)


def test_a_year_in_a_files_name_does_not_make_its_regions_one_harp(ingest):
    with pytest.raises(FlarelessError, match="cannot be of one HARP"):
        ingest("keywords", "T_REC,USFLUX\n" + "".join(f"2012-03-07 00:00,{n}e21\n" for n in (1, 2, 3)), "2012.csv")


def test_a_time_between_slots_is_set_aside(ingest):
    result = ingest("keywords", CLEAN.replace("06:12:00", "06:17:00"))
    assert result.counts["records"] == 1 and "line 3: the time is no record's" in result.reasons[0]


@pytest.mark.parametrize(
    "name",
    [
        "lab[M]1.0@1053_id[1449]_st[2012-03-01T00:00:00]_et[2012-03-01T07:48:00].csv",
        "M1.0@265:Primary_ar1449_s2012-03-01T00:00:00_e2012-03-01T07:48:00.csv",
    ],
)
def test_swan_sfs_files_are_read_under_their_own_names_and_in_jsocs_units(ingest, store, name):
    table = sharp_table()
    swan = table.drop(columns=["HARPNUM", "T_REC"]).assign(Timestamp=SLOTS, TOTFZ=table.TOTFZ * 8e20 * np.pi)
    assert ingest("keywords", swan.to_csv(sep="\t", index=False), name).reasons == []
    assert set(stored(store).harpnum) == {1449}
    np.testing.assert_allclose(stored(store).totfz, table.TOTFZ)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("USFLUX", lambda values: values / 1e22),
        ("USFLUX", lambda values: values / 1e8),
        ("TOTUSJH", np.log10),
        ("TOTUSJH", lambda values: values / 1e3),
        ("MEANGAM", np.radians),
        ("SHRGT45", lambda values: values / 100),
        ("R_VALUE", lambda values: 10**values),
        ("MEANJZD", lambda values: (values - values.mean()) / values.std()),
        ("AREA_ACR", lambda values: (values - values.min()) / (values.max() - values.min())),
        ("TOTFZ", lambda values: values * 1e15),
    ],
)
@pytest.mark.parametrize("among_others", [False, True])
def test_a_column_in_other_units_is_left_out_with_the_cause(tmp_path, store, name, change, among_others):
    (folder := tmp_path / "tables").mkdir()
    table = sharp_table()
    table.assign(**{name: change(table[name])}).to_csv(folder / "odd.csv")
    for harp in (1, 2, 3) if among_others else ():
        sharp_table(harp).assign(HARPNUM=harp).to_csv(folder / f"{harp}.csv")
    [reason] = flareless.ingest("keywords", folder, store=store).reasons
    assert f"odd.csv: the column {name} is left out" in reason
    missing = stored(store)[[heading.lower() for heading in table.columns[2:]]].isna().sum()
    assert missing[missing > 0].to_dict() == {name.lower(): 40}


@pytest.mark.parametrize(
    ("name", "unit", "factor"),
    [("USFLUX", "10^22 Mx", 1e22), ("USFLUX", "Wb", 1e8), ("MEANGAM", "rad", 180 / np.pi), ("TOTFZ", "1e20 dyne", 1)],
)
def test_a_unit_in_a_heading_is_converted(ingest, store, name, unit, factor):
    table = sharp_table()
    saved = table.assign(**{name: table[name] / factor}).rename(columns={name: f"{name} [{unit}]"})
    assert ingest("keywords", saved.to_csv()).reasons == []
    np.testing.assert_allclose(stored(store)[name.lower()], table[name])


@pytest.mark.parametrize("count", [2, 40])
def test_a_standardised_table_is_refused_whole(ingest, count):
    table = sharp_table()[:count].set_index(["HARPNUM", "T_REC"])
    with pytest.raises(FlarelessError, match="not as JSOC gives them"):
        ingest("keywords", ((table - table.mean()) / table.std()).to_csv())


@pytest.mark.parametrize(("name", "value"), [("TOTPOT", 1e38), ("TOTUSJH", -9999), ("MEANGAM", 361)])
def test_an_absurd_value_costs_only_its_row(ingest, store, name, value):
    table = sharp_table()
    table.loc[7, name] = value
    [reason] = ingest("keywords", table.to_csv()).reasons
    assert f"line 9: {name} is {value:g}" in reason and len(stored(store)) == 39


@pytest.mark.parametrize("name", ["sharp_nrt.csv", "NRT-march.csv", "hmi.sharp_cea_720s_nrt/1449.csv"])
def test_a_table_named_as_near_real_time_never_joins_the_definitive_records(tmp_path, ingest, store, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    with pytest.raises(FlarelessError, match="--nrt"):
        ingest("keywords", CLEAN, name)
    ingest("keywords", CLEAN, name, nrt=True)
    assert (held(store), held(f"{store}/nrt")) == ([], EXPECTED)


def test_a_pair_of_regions_is_no_decimal_comma(ingest, store):
    ingest("keywords", "HARPNUM\tT_REC\tNOAA_AR\tR_VALUE\n1449\t2012.03.07_00:00:00_TAI\t11429,11430\t5.123\n")
    assert rows(store, RECORDS, "r_value") == [(5.123,)]


def test_each_small_file_can_be_removed_alone(tmp_path, store):
    (folder := tmp_path / "tables").mkdir()
    for harp in (1, 2, 3):
        sharp_table(harp).assign(HARPNUM=harp, NOAA_ARS=11420 + harp).to_csv(folder / f"{harp}.csv")
    flareless.ingest("keywords", folder, store=store)
    flareless.remove(str(folder / "2.csv"), store=store)
    assert stored(store).harpnum.value_counts().to_dict() == {1: 40, 3: 40}
    assert rows(store, REGIONS, "harpnum", "noaa_ar") == [(1, 11421), (3, 11423)]


def test_one_files_dates_settle_no_others(tmp_path, store):
    (folder := tmp_path / "tables").mkdir()
    for harp, day in ((1, "17/03/2012"), (2, "03/04/2012")):
        (folder / f"{harp}.csv").write_text(f"T_REC,USFLUX\n{day} 00:00,1e22\n")
    [reason] = flareless.ingest("keywords", folder, store=store).reasons
    assert "2.csv" in reason and "--day-first" in reason


def test_the_real_archive_agrees_with_a_plain_reading(data, real_store):
    count, total = 0, 0.0
    with tarfile.open(data / "keywords/sharp_cea_720s_2010-2014.tar.gz") as tar:
        for member in tar:
            cells = [line.split(b",", 3)[2] for line in tar.extractfile(member).read().splitlines()[1:]]
            count += len(cells)
            total += int(member.name[:-4]) * np.nansum([float(cell) for cell in cells if cell != b"MISSING"])
    records = Store.open(real_store).table(RECORDS, ["usflux"]).to_pandas()
    assert len(records) == count == 720_230
    assert (records["harpnum"] * records["usflux"]).sum() == pytest.approx(total, rel=1e-12)


def test_the_other_real_tables_agree_with_pandas(data, store):
    week = pd.read_csv(data / "keywords/one_week_2026-04.csv.gz")
    assert flareless.ingest("keywords", data / "keywords/one_week_2026-04.csv.gz", store=store).set_aside == 0
    records = Store.open(store).table(RECORDS).to_pandas()
    assert len(records) == len(week) == 9051
    assert records["totusjh"].sum() == pytest.approx(week["TOTUSJH"].sum())
    assert records["area_acr"].isna().all()  # AREA is another quantity.

    daily = pd.read_csv(path := data / "keywords/daily_25_parameters_2010-2019.csv.gz", sep=";")
    result = flareless.ingest("keywords", path, store=store)
    daily = daily[daily["QUALITY"] < 65536]
    assert (result.counts["catalogue_rows"], result.set_aside) == (len(daily), 8874 - len(daily))
    assert len(rows(store, schemas.CATALOGUE, "time")) == len(
        daily.groupby(["T_REC", "NOAA_AR", daily.FlareNumber > 0])
    )

    lines = (path := data / "regions/all_harps_with_noaa_ars.txt").read_text().splitlines()[1:]
    flareless.ingest("regions", path, store=store)
    pairs = {(int(line.split()[0]), int(number)) for line in lines for number in line.split()[1].split(",")}
    assert {pair for pair in rows(store, REGIONS, "harpnum", "noaa_ar") if pair[1] and pair[0] <= 13306} >= pairs

    text = (path := data / "aia/tables/aia_V10_20201119_190000_response_table.txt").read_text()
    epochs = [line for line in text.splitlines()[1:] if line.strip() and "THICK" not in line]
    assert flareless.ingest("calibration", path, store=store).counts == {"calibration_epochs": len(epochs)}


def test_a_table_large_enough_to_free_its_text_gives_the_same_records(tmp_path, monkeypatch):
    lists.keywords(r_value=3.5, noaa_ars=11429).to_csv(tmp_path / "k.csv", index=False)
    flareless.ingest("keywords", tmp_path / "k.csv", store=tmp_path / "small")
    monkeypatch.setattr("flareless.tables.sheet._MANY_ROWS", 10)
    flareless.ingest("keywords", tmp_path / "k.csv", store=tmp_path / "large")
    small, large = (Store.open(tmp_path / name).table(schemas.RECORDS) for name in ("small", "large"))
    assert large.equals(small) and large["r_value"].to_pylist() == [3.5] * 30
