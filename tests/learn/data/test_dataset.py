import numpy as np
import pandas as pd
import pytest

import flareless
from flareless import FlarelessError
from flareless.jobs import export
from flareless.learn.data.labels import Events
from flareless.store.store import Store
from tests.command import run, run_json

FLARES = """start,peak,end,class,noaa_ar
2012-01-01 01:00,2012-01-01 01:10,2012-01-01 01:20,C2.0,11001
2012-01-02 11:48,2012-01-02 12:00,2012-01-02 12:30,M1.0,11001
2012-01-02 15:00,2012-01-02 15:10,2012-01-02 15:20,C9.9,11002
2012-01-04 01:00,2012-01-04 01:10,2012-01-04 01:20,X1.0,0
"""


@pytest.fixture
def dataset(tmp_path, store):
    """Records every 12 minutes for five days, of HARPs 1 and 2 (sharing a region), 3 (none), 4, and 9 (unknown)."""
    time = pd.date_range("2011-12-31", "2012-01-05", freq="12min")
    records = pd.DataFrame(
        [(harp, at, 1e21 * harp) for harp in (1, 2, 3, 4, 9) for at in time], columns=["harpnum", "time", "usflux"]
    )
    texts = {
        "keywords": records.to_csv(index=False),
        "flares": FLARES,
        "regions": "HARPNUM NOAA_ARS\n1 11001\n2 11001,11003\n4 11002\n",
    }

    def add(kind, text, name=None):
        (tmp_path / f"{name or kind}.csv").write_text(text)
        flareless.ingest(kind, tmp_path / f"{name or kind}.csv", store=store)

    def read(table="dataset", **options):
        flareless.export(table, tmp_path / "out.parquet", store=store, **options)
        rows = pd.read_parquet(tmp_path / "out.parquet")
        return rows.assign(time=rows["time"].dt.tz_localize(None)).set_index(["harpnum", "time"]).sort_index()

    for kind, text in texts.items():
        add(kind, text)
    read.add = add
    return read


def span(rows):
    return [f"{at:%d %H:%M}" for at in rows.index[[0, -1]]]


def test_labels_flash_phases_and_unknown_windows(dataset):
    rows = dataset()
    assert rows.index.unique("harpnum").tolist() == [1, 2, 3, 4]
    for harp in (1, 2):
        labels = rows.loc[harp, "label"]
        assert span(labels[labels == 1]) == ["01 12:11", "02 11:35"]  # Records stand 34 s before the UTC minute.
        assert span(labels["2012-01-02 11:36":]) == ["02 12:11", "03 23:59"]
    assert span(rows.loc[4]) == ["01 00:11", "03 23:59"] and not rows.loc[[3, 4], "label"].any()
    short = dataset(horizon=2, goes_class="C9.9").loc[4, "label"]
    assert span(short[short == 1]) == ["02 13:11", "02 14:47"]


def test_history_is_missing_where_no_list_covers_the_time(dataset):
    history = dataset("features", features="history")["history_flux_2h"]
    # The list starts on the 1st, and 2 h × ln 5 later it covers four fifths of what this column remembers.
    assert span(history.loc[3].dropna()) == ["01 03:23", "04 23:59"] and history.loc[9].isna().all()
    assert history.loc[1, "2012-01-02 13:59:26"] == pytest.approx(10 * np.exp(-1 + 34 / 7200), rel=1e-6)


def test_later_flares_and_records_change_no_earlier_feature(dataset):
    before = dataset("features")
    dataset.add("flares", FLARES + "2012-01-03 00:00,2012-01-03 00:01,2012-01-03 00:20,X9.0,11001\n")
    dataset.add("keywords", "harpnum,time,usflux\n1,2012-01-03 00:12,5e22\n", name="more")
    after, earlier = dataset("features"), before.index.get_level_values("time") <= "2012-01-03"
    pd.testing.assert_frame_equal(after[earlier], before[earlier])
    assert not after.equals(before)


def test_the_other_flux_scale_promotes_flares(dataset):
    assert dataset(scale="science").loc[4, "label"].any()


def test_harps_that_share_a_region_are_one_group(dataset, store):
    dataset.add("regions", "HARPNUM NOAA_ARS\n1 11001\n2 11001,11003\n4 11002\n7 11003,11004\n8 11004\n")
    assert Events(Store.open(store), (0, 1)).groups(np.array([8, 1, 2, 3, 4, 7])).tolist() == [1, 1, 1, 3, 4, 1]


def test_a_streamed_csv_equals_the_parquet(dataset, store, tmp_path, monkeypatch):
    expected = dataset()
    monkeypatch.setattr(export, "_VALUES_PER_CHUNK", 5000)
    flareless.export("dataset", tmp_path / "out.csv", store=store)
    rows = pd.read_csv(tmp_path / "out.csv", parse_dates=["time"])
    assert rows["time"].is_monotonic_increasing
    np.testing.assert_allclose(rows.set_index(["harpnum", "time"]).sort_index(), expected, rtol=1e-12)


def test_exported_records_and_flares_can_be_ingested_again(dataset, store, tmp_path):
    for table, kind in (("records", "keywords"), ("flares", "flares")):
        assert run_json("export", table, tmp_path / f"{table}.csv", "--store", store)["rows"] in (5 * 601, 4)
        flareless.ingest(kind, tmp_path / f"{table}.csv", store=tmp_path / "second")
        flareless.export(table, tmp_path / "again.csv", store=tmp_path / "second")
        first, second = (
            pd.read_csv(tmp_path / name).drop(columns="source", errors="ignore")
            for name in (f"{table}.csv", "again.csv")
        )
        pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "3 groups"),
        ({"goes_class": "X"}, "none of the .* rows"),
        ({"features": "physical+hmi"}, "flareless featurize --features hmi"),
        ({"features": "magic"}, "not a feature family"),
        ({"start": "2013-01-01"}, "no records"),
        ({"start": "2012-01-04 12:00"}, "ingest flares"),
        ({"start": "yesterday"}, "--start"),
        ({"horizon": 0}, "--horizon"),
        ({"model": "forest"}, "ridge, lasso"),
        ({"penalty": 0}, "--penalty"),
        ({"catalogue": "ready-made", "features": "physical"}, "no ready-made catalogue"),
    ],
)
def test_what_cannot_be_evaluated_says_why(dataset, store, options, cause):
    with pytest.raises(FlarelessError, match=cause):
        flareless.evaluate(store=store, **options)


def test_exit_statuses(store):
    assert "no store at" in run_json("status", "--store", store, status=1)["error"]
    assert "--folds" in run("evaluate", "--store", store, "--folds", 0, status=2).stderr
    assert "FLARELESS_STORE" in run("status", status=2).stderr
