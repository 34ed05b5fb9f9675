from datetime import date

import pytest

from flareless.archive.batch import Batch
from flareless.archive.ingest import sunspots
from flareless.errors import BadInput
from flareless.store import schemas
from flareless.tables import inputs
from tests.services import noaa_texts

SPOTS = ["1429 N17E29   301  1120 Dkc  10   25 Beta-Gamma-Delta", "1430 S20W05   316  0090 Hax  02    Alpha"]
TEXT = noaa_texts.summary(date(2012, 3, 7), SPOTS, ["1426  N12W40   010"])


def read(given, reader=sunspots, table=schemas.SUNSPOTS):
    batch, reasons = Batch(), []
    files = [inputs.InputFile("given", len(given), 0, given.encode())] if isinstance(given, str) else None
    for file in files or inputs.listed([given], "/nowhere"):
        for member in inputs.unpacked(file):
            reasons += reader.read(member, batch, reader.LAYOUT, None)
    return batch.rows(table).select(table.schema.names[:11]).to_pandas(), reasons


@pytest.mark.parametrize("saved", [str, str.upper, lambda text: text.replace("\n", "\r\n")])
def test_a_summary_gives_each_region_with_west_positive(saved):
    rows, reasons = read(saved(TEXT))
    assert not reasons
    assert {str(time) for time in rows.time} == {"2012-03-07 00:00:00+00:00"}
    assert rows.iloc[0, 1:].tolist() == [11429, 17, -29, 301, 1120, 10, 25, "Dkc", "beta-gamma-delta", False]
    assert (rows.latitude[1], rows.longitude[1], rows.mount_wilson[1]) == (-20, 5, "alpha")
    assert rows.spots.isna().tolist() == [False, True, True]
    assert rows.plage.tolist() == [False, False, True]


def test_a_spotless_day_is_a_row_and_a_summary_cut_short_is_not():
    rows, _ = read(noaa_texts.summary(date(2019, 1, 1)))
    assert rows.noaa_ar.isna().tolist() == [True]
    rows, reasons = read(TEXT[: TEXT.index("1430")])
    assert rows.empty
    assert "cut short" in reasons[0]


def test_one_bad_line_costs_only_itself():
    rows, reasons = read(TEXT.replace("S20W05", "S2OW05"))
    assert rows.noaa_ar.tolist() == [11429, 11426]
    assert "'S2OW05' is not a place" in reasons[0]


@pytest.mark.parametrize("east", [1, -1])
def test_the_rotation_tells_the_sign_of_a_tables_longitudes(east):
    lines = [f"2012-03-0{day};1429;17;{east * degrees};700;BGD" for day, degrees in ((6, 42), (7, 29), (8, 15))]
    header = "Date;NOAA;Lat;Lon;Area;Mag Type"
    assert read("\n".join([header, *lines]))[0].longitude.tolist() == [-42, -29, -15]
    with pytest.raises(BadInput, match="east cannot be told from west"):
        read("\n".join([header, lines[0]]))


@pytest.mark.parametrize("area", ["1120", "1.120", "1,120", "1120.0"])
def test_an_area_is_a_whole_number(area):
    assert read(f"date;region;location;area\n2012-03-07;1429;N17E29;{area}\n")[0].area.tolist() == [1120]


def test_numbers_run_on_past_9999():
    lines = [f"2002-06-16,{number},N18E36,10" for number in (9999, 0, 1)]
    assert read("\n".join(["date,region,location,area", *lines]))[0].noaa_ar.tolist() == [9999, 10_000, 10_001]


@pytest.mark.parametrize(
    ("issued", "table", "least"),
    [
        ("sunspots/srs_2008-2019.tar.gz", "sunspots/regions_1996-2019.csv.gz", 12_000),
        ("replies/swpc_solar_regions.json", "sunspots/regions_2026.csv.gz", 50),
    ],
)
def test_the_real_forms_agree(data, issued, table, least):
    (first, reasons), (second, more) = read(data / issued), read(data / table)
    assert not reasons + more
    both = first.merge(second, on=["time", "noaa_ar"])
    assert len(both) > least
    for name in ("latitude", "longitude", "area", "mcintosh", "mount_wilson", "plage"):
        assert (both[f"{name}_x"] == both[f"{name}_y"]).mean() > 0.999, name
