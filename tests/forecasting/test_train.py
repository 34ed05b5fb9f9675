import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import flareless
from flareless import FlarelessError
from flareless.forecasting import tiers
from flareless.learn.models import ordinal
from flareless.store import columns, schemas
from flareless.store.store import Store
from flareless.sun import times
from tests.command import run, run_json
from tests.rows import write_rows


def cut_at(source, target, when):
    """A copy of a store's tables without any record or flare from `when` on."""
    old, new = Store.open(source), Store.open(target, create=True, simulated=Store.open(source).simulated)
    for table, column in (
        (schemas.RECORDS, "time"),
        (schemas.FLARES, "peak"),
        (schemas.REGIONS, None),
        (schemas.COVERAGE, None),
    ):
        rows = old.table(table)
        new.add(table, rows.filter(columns.array(rows, column) < times.parse(when)) if column else rows)
    return target


@given(st.integers(0, 1000), st.sampled_from([0.1, 30]))
def test_the_ordinal_fit_is_a_logistic_fit_on_stacked_rows(seed, penalty):
    random = np.random.default_rng(seed)
    x = random.normal(size=(2000, 4))
    labels = (x @ [2, -1, 0, 0.5] + random.logistic(size=2000))[:, None] > [-1, 2]
    weights, intercepts = ordinal.fit(x, labels, penalty)
    stacked = np.vstack([np.c_[x, np.full(2000, 1e3 * level)] for level in (0, 1)])
    peer = LogisticRegression(C=1 / (2 * penalty), solver="newton-cholesky", tol=1e-10).fit(stacked, labels.T.ravel())
    np.testing.assert_allclose([*weights, intercepts[0]], [*peer.coef_[0, :4], *peer.intercept_], atol=0.02)


def test_a_class_that_never_occurs_gets_a_small_probability():
    x = np.linspace(-1, 1, 500)[:, None]
    weights, intercepts = ordinal.fit(x, np.c_[x > 0, x > 9], 1.0)
    assert 0 < ordinal.probability(x @ weights + intercepts[1]).mean() < 0.002


def test_an_absent_value_takes_its_expectation_given_the_others():
    random = np.random.default_rng(0)
    values = random.normal(size=(5000, 4))
    values[:, 1] = 10 + 3 * values[:, 0] + 0.01 * values[:, 1]
    block = tiers.fit_block("abcd", values)
    holed = block.standardised(np.array([[1, np.nan, 0, 0], [1, np.nan, np.nan, np.nan]]))
    np.testing.assert_allclose(holed[0], block.standardised(np.array([[1, 13, 0, 0]]))[0], atol=0.01)
    assert np.isnan(holed[1]).all()


def test_nothing_from_the_end_on_reaches_the_model(trained, tmp_path):
    cut = Store.open(cut_at(trained["store"], tmp_path / "cut", "2011-02-25"))
    storm = {
        "peak": [times.parse("2011-02-25 00:00")] * 110,
        "flux": [1e-3] * 110,
        "noaa_ar": np.arange(20_001, 20_111),
    }
    storm |= {"start": [times.parse("2011-02-24 01:00")] * 110, "scale": ["science"] * 110, "source": ["later"] * 110}
    cut.add(schemas.FLARES, columns.build(schemas.FLARES.schema, storm))
    cut.add(
        schemas.REGIONS,
        pa.Table.from_pylist([{"harpnum": 999, "noaa_ar": 20_000 + n} for n in (1, 2, 3)], schemas.REGIONS.schema),
    )
    flareless.train(tmp_path / "again.json", store=cut.root, end="2011-02-25")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(trained["model"].read_text())


def test_deleting_all_later_data_leaves_a_forecast_unchanged(trained, tmp_path):
    whole = flareless.forecast(**trained, start="2011-03-01", end="2011-03-09", every="31h")
    for at in ("2011-03-02T07:00:00Z", "2011-03-06T04:00:00Z"):
        cut = cut_at(trained["store"], tmp_path / at, at.replace("00Z", "01"))
        alone = flareless.forecast(store=cut, model=trained["model"], at=at).forecasts
        assert len(alone) > 30 and alone == [row for row in whole.forecasts if row["issue_time"] == at]


def test_image_features_at_any_horizon_and_their_recipe(trained, tmp_path):
    options = ["--store", trained["store"], "--features", "hmi", "--horizon", 6, "--out", tmp_path / "hmi.json"]
    held_out = run_json("train", *options)["verification"][0]
    assert (held_out["horizon_h"], held_out["goes_class"]) == (6, "C") and held_out["baselines"]["climatology"]["gain"][
        "low"
    ] > 0
    result = flareless.forecast(
        store=trained["store"], model=tmp_path / "hmi.json", start="2011-03-01", end="2011-03-05"
    )
    assert {target["basis"] for target in result.targets if target["harpnum"]} == {"hmi", "history"}
    (tmp_path / "other.json").write_text((tmp_path / "hmi.json").read_text().replace("simulated-hmi", "another"))
    with pytest.raises(FlarelessError, match="hmi recipe is another"):
        flareless.forecast(store=trained["store"], model=tmp_path / "other.json", at="2011-03-01")


def test_too_little_to_train_on(store, tmp_path):
    write_rows(store, harps=4)
    with pytest.raises(FlarelessError, match="flaring groups"):
        flareless.train(tmp_path / "model.json", store=store)
    assert not (tmp_path / "model.json").exists()


def test_train_hindcast_and_verify_on_the_real_tables(real_store, tmp_path):
    flareless.train(tmp_path / "model.json", store=real_store, horizon=24, start="2011-01-01", end="2013-01-01")
    period = ["--start", "2013-01-01", "--end", "2014-05-31", "--format", "csv", "--out", tmp_path / "forecasts.csv"]
    run("forecast", "--store", real_store, "--model", tmp_path / "model.json", *period)
    scores = {
        (one["scope"], one["goes_class"]): one
        for one in run_json("verify", tmp_path / "forecasts.csv", "--store", real_store)["scores"]
    }
    assert scores["full disk", "M"]["rows"] == 515
    for task in (("regions", "C"), ("regions", "M"), ("full disk", "C"), ("full disk", "M")):
        assert scores[task]["metrics"]["bss"]["mean"] > 0.2
        assert all(baseline["gain"]["bss"]["low"] > 0 for baseline in scores[task]["baselines"].values())
        points = scores[task]["reliability"]
        forecast, observed = (sum(point[key] * point["rows"] for point in points) for key in ("forecast", "observed"))
        assert forecast == pytest.approx(observed, rel=0.25)
