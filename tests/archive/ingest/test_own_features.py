"""A user's own features, from tables and functions through to scores and forecasts."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flareless
from flareless import FlarelessError
from flareless.store import columns, schemas
from flareless.store.contents import results
from flareless.store.contents.own_features import OwnFeatures
from flareless.store.store import Store
from tests.command import run, run_json
from tests.rows import write_rows

KEYWORDS = """HARPNUM,T_REC,USFLUX
377,2011.02.15_02:00:00_TAI,1e22
377,2011.02.15_02:12:00_TAI,2e22
377,2011.02.15_05:00:00_TAI,4e22
401,2011.02.15_02:12:00_TAI,8e22
"""
nan = np.nan


@pytest.fixture
def exported(ingest, store, tmp_path):
    """The four records' features, in the order 377 at 02:00, 377 and 401 at 02:12, and 377 at 05:00."""
    ingest("keywords", KEYWORDS, "keywords.csv")

    def exported(features):
        flareless.export("features", tmp_path / "out.parquet", store=store, features=features)
        return pd.read_parquet(tmp_path / "out.parquet").drop(columns=["harpnum", "time"]).to_dict("list")

    return exported


@pytest.mark.parametrize(
    "table",
    [
        "harpnum,T_REC,shear\n377,2011.02.15_02:00:00_TAI,1.5\n401,2011.02.15_02:12:00_TAI,-2\n",
        "HARP,time,Shear\n401,2011-02-15T02:11:26Z,-2\n377,2011-02-15T01:59:26Z,1.5\n",
        "My HARP values by time\n\nharp;time;shear\n377;15.02.2011 02:00;1,5\n;;\n401;15.02.2011 02:12;-2\n",
        "harpnum time shear\n377 2011-02-15 02:00 1.5\n401 2011-02-15 02:12 -2\n",
        ",harpnum,time,label,usflux,z,shear\n0,377,2011-02-15 02:00,1,5,Fkc,1.5\n1,401,2011-02-15 02:12,0,6,A,-2\n",
    ],
)
def test_a_table_gives_the_same_family_however_it_is_saved(ingest, exported, table):
    result = ingest("features", table, "Mine.csv")
    assert (result.family, result.columns, result.set_aside) == ("mine", ["mine_shear"], 0)
    assert (result.counts["records_with_values"], result.counts["records_without"]) == (2, 2)
    assert exported("physical+mine") == {"usflux": [1e22, 8e22], "mine_shear": [1.5, -2]}


def test_only_our_own_columns_are_left_out_and_they_are_named(ingest, exported, caplog):
    table = "harpnum,time,hmi_flux,hmi_0001,history_c_1h,computed_usflux,R_VALUE\n377,2011-02-15 02:00,1,2,3,4,5"
    assert ingest("features", table, "hmi_stats.csv").columns == ["hmi_stats_hmi_flux"]
    assert "picks them: hmi_0001, history_c_1h, computed_usflux, R_VALUE." in caplog.text
    assert exported("hmi_stats") == {"hmi_stats_hmi_flux": [1]}


def test_points_group_thousands_beside_decimal_commas(ingest, exported):
    ingest("features", "harp;time;x;n\n377;2011-02-15 02:00;1,5;1.200\n401;2011-02-15 02:12;2;7\n", "a.csv")
    assert exported("a") == {"a_x": [1.5, 2], "a_n": [1200, 7]}


def test_a_row_serves_later_records_for_its_max_age_and_never_earlier_ones(ingest, exported):
    table = "harpnum,time,x\n377,2011-02-15 02:05,7\n377,2011-02-15 05:02,9\n"
    assert ingest("features", table, name="slow.csv", max_age="3h").counts["rows_of_no_record"] == 1
    assert exported("slow+physical") == {"slow_x": [7, 7], "usflux": [2e22, 4e22]}
    ingest("features", table, name="slow.csv", max_age="2h")
    assert exported("slow") == {"slow_x": [7]}


@given(
    st.sets(st.tuples(st.integers(1, 3), st.integers(0, 99)), min_size=1),
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 99)), min_size=1),
    st.integers(1, 99_999 * 1440),
)
def test_the_join_is_that_of_a_plain_search(rows, records, age):
    def table(pairs):
        harps, minutes = np.array(pairs).T
        return columns.build(schemas.RECORDS.schema, {"harpnum": harps, "time": minutes * schemas.MINUTE})

    rows = sorted(rows)
    expected = [
        max((at for at, row in enumerate(rows) if row[0] == harp and 0 <= time + 1 - row[1] < age), default=-1)
        for harp, time in records
    ]
    assert OwnFeatures(table(rows), age * schemas.MINUTE).rows_for(table(records)).tolist() == expected


def test_bad_rows_are_set_aside_and_a_column_can_be_picked(ingest, exported):
    table = "harpnum,when,USFLUX,other\n377,2011-02-15 02:00,1,5\n377,2011-02-15 02:12,oops,5\n401,2011-02-15 02:12,3,5"
    result = ingest("features", table, "a.csv", column=["time=when", "flux=USFLUX"])
    assert result.set_aside == 1 and "line 3: USFLUX 'oops' is not a number" in result.reasons[0]
    assert exported("a") == {"a_flux": [1, 3]}


@pytest.mark.parametrize(
    ("table", "file", "message"),
    [
        ("noaa_ar,time,x\n11158,2011-02-15 02:00,1", "a.csv", "harpnum"),
        ("harpnum,time,x\n377,2012-02-15 02:00,1", "a.csv", "no row is of a kept record"),
        ("harpnum,time,label\n377,2011-02-15 02:00,1", "a.csv", "no column of numbers"),
        ("harpnum,time,x,x\n377,2011-02-15 02:00,1,2", "a.csv", "two columns are headed 'x'"),
        ("harpnum,time,value\n377,2011-02-15 02:00,1", "r.csv", "two columns called r_value"),
        ("harpnum,time,x\n377,2011-02-15 02:00,1", "history.csv", "give --name"),
    ],
)
def test_a_table_that_cannot_be_used_says_why_and_stores_nothing(ingest, exported, store, table, file, message):
    with pytest.raises(FlarelessError, match=message):
        ingest("features", table, file)
    assert flareless.status(store=store).own_features == []


def test_a_function_sees_one_harp_at_a_time_and_a_new_definition_replaces_the_old(exported, store, tmp_path):
    def growth(records):
        return records.usflux.diff().dropna()

    assert flareless.ingest("features", growth, store=store).columns == ["growth"]
    np.testing.assert_equal(exported("growth"), {"growth": [nan, 1e22, nan, 2e22]})
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nfrom os.path import join\n"
        "def growth(r):\n    return {'mean': r.usflux.rolling('1h').mean(), 'log': np.log10(r.usflux - 1e22)}\n"
    )
    assert "growth_mean, growth_log" in run("ingest", "features", tmp_path / "mine.py", "--store", store).stdout
    assert exported("growth:*mean") == {"growth_mean": [1e22, 1.5e22, 8e22, 4e22]}
    np.testing.assert_allclose(exported("growth")["growth_log"], np.log10([nan, 1e22, 7e22, 3e22]))


@pytest.mark.parametrize(
    "function",
    [
        lambda records: records.usflux / records.usflux.max(),
        lambda records: records.usflux.shift(-1),
        lambda records: records.usflux.rolling(3, center=True, min_periods=1).mean(),
        lambda records: np.full(len(records), len(records)),
    ],
)
def test_a_function_that_looks_ahead_is_refused(exported, store, function):
    with pytest.raises(FlarelessError, match="sees the future: its value for HARP 377"):
        flareless.ingest("features", function, name="ahead", store=store)


def test_a_function_that_fails_costs_only_its_harp(exported, store):
    def since_second(records):
        return records.usflux * 0 + (records.index[1] > records.index[0])

    result = flareless.ingest("features", since_second, store=store)
    assert result.set_aside == 1 and "HARP 401: IndexError" in result.reasons[0]
    assert exported("since_second") == {"since_second": [1, 1, 1]}
    with pytest.raises(FlarelessError, match=r"every HARP.*KeyError: 'totpot'.*columns are harpnum, usflux"):
        flareless.ingest("features", lambda records: records["totpot"], name="typo", store=store)


@pytest.fixture
def with_a_hint(store, tmp_path):
    """A simulated store, with one family that blurs the label and one of noise."""
    write_rows(store, harps=40)
    flareless.export("dataset", tmp_path / "rows.parquet", store=store, features="physical")
    rows, random = pd.read_parquet(tmp_path / "rows.parquet"), np.random.default_rng(0)
    hint = rows.assign(hint=random.normal(-rows.label, 0.5))  # Its sign matters, and the label is left out.
    assert flareless.ingest("features", hint, name="hint", store=store).columns == ["hint"]
    noise = rows[["harpnum", "time"]].assign(x=random.normal(size=len(rows))).set_index(["harpnum", "time"])
    flareless.ingest("features", noise, name="noise", store=store)
    return hint


@pytest.mark.parametrize("distributed", [False, True])
def test_evaluate_tells_a_feature_that_helps_from_one_that_does_not(with_a_hint, store, distributed):
    sets = ["physical", "physical+hint", "physical+noise"]
    result = flareless.evaluate(sets, store=store, folds=8, distributed=distributed)
    helps, idle = (pair["metrics"]["roc_auc"] for pair in result.differences[:2])
    assert helps["low"] > 0.02 and abs(idle["mean"]) < 0.01


def test_only_results_that_used_a_changed_family_go_stale(with_a_hint, store):
    for features in ("hint", "noise"):
        flareless.evaluate(features, store=store, folds=3)
    flareless.ingest("features", with_a_hint, name="hint", store=store)
    assert [one["current"] for one in results.load(Store(store))] == [True, True]
    flareless.ingest("features", with_a_hint.assign(hint=1.0), name="hint", store=store)
    assert [one["current"] for one in results.load(Store(store))] == [False, True]
    assert "with +: physical" in run("evaluate", "--features", "hnit", "--store", store, status=2).stderr


def test_a_forecast_uses_the_family_that_it_was_trained_on_and_no_other(with_a_hint, store, tmp_path):
    model, at = tmp_path / "model.json", ("--at", "2011-01-12", "--store", store)
    trained = flareless.train(model, store=store, features="hint", horizon=24)
    assert trained.verification[1]["metrics"]["roc_auc"]["mean"] > 0.85
    targets = run_json("forecast", "--model", model, *at)["targets"]
    assert any(target["basis"] == "hint" and list(target["drivers"]) == ["hint"] for target in targets)
    flareless.ingest("features", with_a_hint.assign(hint=10 * with_a_hint.hint), name="hint", store=store)
    assert "not those that the model saw" in run("forecast", "--model", model, *at, status=1).stderr
