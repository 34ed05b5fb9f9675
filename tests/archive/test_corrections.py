"""A flare list or region map that is ingested again corrects what it gave, and loses nothing else."""

import pandas as pd
import pytest

import flareless
from flareless import FlarelessError
from flareless.store import schemas
from flareless.store.store import Store


def listing(*flares):
    return "\n".join(["peak,class,region", *flares])


@pytest.fixture
def held(store, tmp_path):
    def held():
        flareless.export("flares", tmp_path / "out.parquet", store=store)
        flares = pd.read_parquet(tmp_path / "out.parquet")
        covered = [(one["start"][:10], one["end"][:10]) for one in flareless.status(store=store).flares["coverage"]]
        return [f"{one.peak:%m-%d} {one.goes_class} {one.scale}" for one in flares.itertuples()], covered

    return held


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize(
    "slip", [{"day_first": False}, {"scale": "science"}, {"start": "2012-01-01", "end": "2021-01-01"}]
)
def test_the_right_options_undo_the_wrong_ones(ingest, held, slip, moved):
    text = listing("03/01/2013 10:00,M1.0,11640", "04/01/2013 10:00,C2.0,11641")
    ingest("flares", text, "first.csv", **{"day_first": True} | slip)
    result = ingest("flares", text, "second.csv" if moved else "first.csv", day_first=True)
    assert held() == (["01-03 M1.0 operational", "01-04 C2.0 operational"], [("2013-01-03", "2013-01-05")])
    assert moved or result.counts.get("flares_withdrawn", 0) == (0 if "end" in slip else 2)


def test_an_edit_replaces_its_rows_and_the_old_file_brings_them_back(ingest, held):
    first = listing("2013-01-03 10:00,X1.0,11640", "2013-01-04 10:00,C2.0,11641", "2013-01-06 10:00,C3.0,11641")
    ingest("flares", first)
    before = held()
    assert ingest("flares", first.replace("X1", "C1").replace("01-04", "01-05")).counts["flares_withdrawn"] == 2
    assert [flare[:10] for flare in held()[0]] == ["01-03 C1.0", "01-05 C2.0", "01-06 C3.0"]
    ingest("flares", first)
    assert held() == before


def test_a_rolling_list_and_other_lists_keep_their_flares(ingest, held):
    ingest("flares", listing("2013-01-04 12:00,M5.0,11640", "2013-01-04 13:00,M6.0,11641"), "other.csv")
    ingest("flares", listing("2013-01-03 10:00,C1.0,11640", "2013-01-04 01:00,C2.0,11641"))
    ingest("flares", listing("2013-01-04 10:00,C3.0,11640", "2013-01-05 10:00,C4.0,11641"))
    ingest("flares", listing("2013-01-02 10:00,C5.0,11650", "2013-01-06 10:00,C6.0,11650"))  # One region's own.
    ingest("flares", listing("2013-01-01 10:00,C7.0,11640", "2013-01-07 10:00,C8.0,11641"))  # Another list by now.
    assert sorted(flare[6:10] for flare in held()[0]) == [*(f"C{n}.0" for n in range(1, 9)), "M5.0", "M6.0"]


def test_a_map_corrects_only_the_harps_that_it_lists(ingest, store):
    ingest("regions", "HARPNUM NOAA_ARS\n377 11158\n401 11166")
    assert ingest("regions", "HARPNUM NOAA_ARS\n377 11159").counts["region_pairs_withdrawn"] == 1
    assert Store(store).table(schemas.REGIONS).to_pydict() == {"harpnum": [377, 401], "noaa_ar": [11159, 11166]}


def test_a_doubtful_span_or_order_is_not_taken_in_silence(ingest, caplog):
    text = listing("03/01/2013 10:00,M1.0,11640", "25/01/2013 10:00,C2.0,11641")
    with pytest.raises(FlarelessError, match="in the future"):
        ingest("flares", text, end="2099-01-01")
    with pytest.raises(FlarelessError, match="'25/01/2013 10:00' has its day first"):
        ingest("flares", text, day_first=False)
    ingest("flares", text, start="2020-01-01", end="2021-01-01")
    assert "from 2013-01-03 to 2013-01-25 only" in caplog.text
