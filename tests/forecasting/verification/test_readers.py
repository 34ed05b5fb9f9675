import json

import numpy as np
import pandas as pd
import pytest

import flareless
from flareless import FlarelessError
from flareless.forecasting.verification import readers
from flareless.sun import times
from flareless.tables import inputs
from tests.forecasting.verification.conftest import DAYS, bss, by_method, region_on
from tests.services import noaa_texts

DAY = pd.Timedelta(1, "D")


def test_other_peoples_tables_give_the_same_scores(rows, flared, store, tmp_path):
    percent, numbers = (100 * rows["probability"]).round().astype(int), region_on(DAYS)
    others = [
        (rows.assign(goes_class="m1.0+", horizon_h="24 h", probability=percent.astype(str) + "%"), {}),
        (rows.assign(probability=percent).rename(columns={"probability": "Probability (%)"}), {}),
        (rows[::-1].rename(columns=str.upper), {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"}),
        (rows.assign(issue_time=DAYS - pd.Timedelta(2, "h"), lead_h=2, region="Full Disk"), {}),
    ]
    regional = [{"harpnum": numbers - 11000}, {"noaa_ar": numbers - 10000}]
    regional += [{heading: numbers} for heading in ("active_region", "AR", "noaa_active_region", "noaa_ars")]
    for other, options in others + [(rows.assign(**cells), {}) for cells in regional]:
        other.to_csv(tmp_path / "f.csv", index=False, **options)
        (scores,) = flareless.verify(tmp_path / "f.csv", store=store).scores
        assert scores["metrics"]["bss"]["mean"] == bss(flared[DAYS], rows["probability"])
        assert scores["scope"] == ("regions" if other.columns[-1] in map(min, regional) else "full disk")
        assert scores["lead_h"] == 0


@pytest.mark.parametrize(("heading", "shift", "name"), [("my_region_code", 0, "noaa_ar"), ("region", 11000, "harpnum")])
def test_regions_are_never_taken_for_the_disk_or_for_other_regions(rows, flared, store, heading, shift, name):
    rows = rows.assign(**{heading: region_on(DAYS) - shift})
    with pytest.raises(FlarelessError, match=f"--column '{name}={heading}'"):
        flareless.verify(rows, store=store)
    (scores,) = flareless.verify(rows, store=store, column={name: heading}).scores
    assert (scores["scope"], scores["positives"]) == ("regions", flared[DAYS].sum())


@pytest.mark.parametrize("above_one", [1, 4, 150])
def test_percentages_are_refused_however_few_pass_one(rows, store, above_one):
    percent = np.where(np.arange(len(rows)) < above_one, 1.7, rows["probability"])
    with pytest.raises(FlarelessError, match="percentages"):
        flareless.verify(rows.assign(goes_class="X", probability=percent), store=store)


def test_a_horizon_in_days_is_not_taken_for_hours(rows, store):
    with pytest.raises(FlarelessError, match="not in hours"):
        flareless.verify(rows.assign(horizon_h=1).rename(columns={"horizon_h": "horizon (days)"}), store=store)


def test_swpcs_reports_are_read_as_issued_and_from_the_store(rows, flared, store, tmp_path):
    (tmp_path / "rsga").mkdir()
    for day, p in zip(DAYS, rows["probability"], strict=True):
        text = noaa_texts.report(day - DAY, m=(round(100 * p), 30, 20))
        (tmp_path / f"rsga/{day:%Y%m%d}RSGA.txt").write_text(text)
    scores = flareless.verify(tmp_path / "rsga", store=store).scores
    assert [(one["goes_class"], one["lead_h"]) for one in scores] == [(c, h) for c in "MX" for h in (0, 24, 48)]
    assert scores[0]["metrics"]["bss"]["mean"] == bss(flared[DAYS], rows["probability"])
    assert scores[2]["metrics"]["bss"]["mean"] == bss(flared[DAYS + 2 * DAY], 0.2)
    flareless.ingest("forecasts", tmp_path / "rsga", store=store)
    for theirs in ("noaa", tmp_path / "rsga"):
        (pair,) = flareless.verify(rows, against=theirs, store=store).differences
        assert (pair["less"], pair["metrics"]["bss"]["mean"]) == ("NOAA", pytest.approx(0))


def as_xml(day, number, p):
    entries = "".join(
        f'<entry><fluxbin name="{name}"/><probability><value>{value}</value></probability></entry>'
        for name, value in (("M", 0.01), ("M+", p))
    )
    return (
        f'<?xml version="1.0"?><message xmlns="urn:x"><forecast><method>XML_1</method><issuetime>{day:%FT%H-%M-%SZ}'
        f"</issuetime><predictionwindow><starttime>{day:%FT%TZ}</starttime><endtime>{day:%F}T23:59:59Z</endtime>"
        f"</predictionwindow><group><forecasttype>Full Disk</forecasttype>{entries}</group><group><forecasttype>Region"
        f'</forecasttype><sourceregion><id scheme="NOAA_AR_numbering_scheme">{number - 10000}</id></sourceregion>'
        f"{entries}</group></forecast></message>"
    )


def as_json(day, number, p):
    window = {"start_time": f"{day:%FT%TZ}", "end_time": f"{day + DAY:%FT%TZ}"}
    forecast = {"prediction_window": window, "flare_probabilities": [{"class": "M", "probability": p}]}
    ids = [{"type": "HARP", "number": 1}, {"type": "NOAA", "number": str(number)}]
    submission = {"model": {"short_name": "JSON_1"}, "issue_time": f"{day - DAY / 12:%FT%TZ}"}
    submission |= {"full_disk_forecasts": [forecast], "region_forecasts": [forecast | {"region_ids": ids}]}
    return json.dumps({"forecast_submission": submission})


def test_scoreboard_files_are_read_as_issued_and_a_bad_one_costs_only_itself(rows, flared, store, tmp_path):
    (tmp_path / "board").mkdir()
    for day, number, p in zip(DAYS, region_on(DAYS).tolist(), rows["probability"], strict=True):
        (tmp_path / f"board/{day:%F}.xml").write_text(as_xml(day, number, p))
        (tmp_path / f"board/{day:%F}.json").write_text(as_json(day, number, p))
    (tmp_path / "board/cut.xml").write_text(as_xml(DAYS[0], 11540, 0.5)[:-30])
    (tmp_path / "board/bare.json").write_text('{"forecast_submission": {"model": {"short_name": "x"}}}')
    result = flareless.verify(tmp_path / "board", store=store)
    assert by_method(result) == dict.fromkeys(("XML_1", "JSON_1"), bss(flared[DAYS], rows["probability"]))
    assert [(pair["scope"], pair["metrics"]["bss"]["mean"]) for pair in result.differences] == [
        *(("regions", 0), ("full disk", 0))
    ]
    assert result.set_aside == 2 and "bare.json: this Scoreboard submission has no 'issue_time'" in result.reasons


def test_the_met_offices_real_submissions_are_read(data):
    reading = readers.read(inputs.listed(sorted(data.glob("forecasts/*.xml")), "/none"), readers.LAYOUT, None)
    rows = reading.rows.to_pandas()
    assert not reading.reasons and (rows["horizon"] == 24).all()
    assert rows["method"].value_counts().to_dict() == {"MO_AR1": 4, "MO_TOT1": 2}
    assert set(rows["target"]) == {-1, -12524} and times.spell(rows["time"][0]) == "2016-03-22T08:59:56Z"
