from datetime import date

import pytest

from flareless.archive.ingest import noaa_forecasts
from flareless.errors import BadInput
from flareless.store import schemas
from tests.archive.ingest import test_sunspots
from tests.services import noaa_texts

EVE = date(2011, 12, 31)
EXPECTED = {("M", 1): 0.4, ("M", 2): 0.3, ("M", 3): 0.2, ("X", 1): 0.1, ("X", 2): 0.05, ("X", 3): 0.01}


def read(given):
    return test_sunspots.read(given, noaa_forecasts, schemas.NOAA_FORECASTS)


@pytest.mark.parametrize(
    "text",
    [
        noaa_texts.report(EVE),
        "From: a list\nSubject: a report\n\n" + noaa_texts.report(EVE).upper().replace("DEC 2011\n", "DEC 11\n"),
        noaa_texts.predictions(EVE),
        "issue_date,M day1,M day2,M day3,X day1,X day2,X day3\n2011-12-31,40%,30%,20%,10%,5%,1%\n",
        "valid_date;day;class;probability\n"
        + "\n".join(f"2012-01-0{day};{day};{letter};{value}" for (letter, day), value in EXPECTED.items()),
    ],
)
def test_every_form_gives_the_same_three_days(text):
    rows, reasons = read(text)
    assert not reasons
    assert {(row.goes_class, row.time.day): row.probability for row in rows.itertuples()} == EXPECTED
    assert set(rows.time.dt.strftime("%Y-%m %H")) == {"2012-01 00"}
    assert set(rows.issued.dt.strftime("%F %R")) == {"2011-12-31 22:00"}
    assert rows.noaa_ar.isna().all()


def test_regions_have_a_forecast_for_day_1():
    rows = read(noaa_texts.predictions(EVE, regions=[(1389, 65, 20, 5)]))[0].dropna()
    assert rows.iloc[:, 2:].values.tolist() == [[11389, "C", 0.65], [11389, "M", 0.2], [11389, "X", 0.05]]
    assert set(rows.time.dt.day) == {1}


def test_a_quiet_table_of_ones_holds_percents_and_a_plain_date_is_not_guessed():
    assert read("issued,m,x\n2019-01-01,1,1\n")[0].probability.tolist() == [0.01, 0.01]
    with pytest.raises(BadInput, match="date of issue or the day forecast"):
        read("date,m,x\n2019-01-01,1,1\n")


def test_the_real_reports(data):
    rows, reasons = read(data / "forecasts/rsga_1996-2019.tar.gz")
    assert reasons == ["the report of 22 Jul 2016: it has no event probabilities"]
    assert set((rows.time - rows.issued).dt.total_seconds() / 3600) == {2, 26, 50}
    assert rows[rows.issued == "2001-04-01 22:00Z"].probability.tolist() == [0.8] * 3 + [0.35] * 3
