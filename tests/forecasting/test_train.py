import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import flareless
from flareless import FlarelessError
from flareless.forecasting.inputs.magnetograms import Block
from flareless.jobs.demo import simulate
from flareless.store import columns, schemas
from flareless.store.schemas import DAY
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


def test_an_absent_value_takes_its_expectation_given_the_others():
    random = np.random.default_rng(0)
    values = random.normal(size=(5000, 4))
    values[:, 1] = 10 + 3 * values[:, 0] + 0.01 * values[:, 1]
    block = Block.fit("abcd", values)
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


def test_held_out_scores_have_seen_nothing_of_their_rows(trained, tmp_path):
    """Features that are noise, constant for each HARP, fit the training rows and must still score no skill."""
    store, random = Store.open(cut_at(trained["store"], tmp_path / "store", "2011-02-10")), np.random.default_rng(0)
    records = store.table(schemas.RECORDS, []).to_pandas()
    noise = pd.DataFrame(random.normal(size=(111, 40))[records["harpnum"]]).add_prefix("noise_")
    flareless.ingest("features", pd.concat([records, noise], axis=1), name="noise", store=store.root)
    result = flareless.train(tmp_path / "noise.json", store=store.root, features="noise", horizon=12, end="2011-02-10")
    (scores,) = (one for one in result.verification if (one["scope"], one["goes_class"]) == ("regions", "C"))
    assert scores["metrics"]["bss"]["mean"] < 0.02 < scores["baselines"]["history"]["bss"]["mean"]


def test_another_model_of_evaluate_is_stored_and_a_users_estimator_is_refused(trained, tmp_path):
    options = {"store": trained["store"], "horizon": 12, "end": "2011-01-25"}
    flareless.train(tmp_path / "ridge.json", model="ridge", **options)
    assert '"model":"ridge"' in (tmp_path / "ridge.json").read_text()
    assert len(flareless.forecast(store=trained["store"], model=tmp_path / "ridge.json", at="2011-03-01").targets) > 5
    with pytest.raises(FlarelessError, match="holds only numbers"):
        flareless.train(tmp_path / "trees.json", model=HistGradientBoostingClassifier(), **options)


def test_image_features_at_any_horizon_and_their_recipe(trained, tmp_path):
    options = ["--store", trained["store"], "--features", "hmi", "--horizon", 6, "--out", tmp_path / "hmi.json"]
    held_out = run_json("train", *options)["verification"][0]
    assert (held_out["horizon_h"], held_out["goes_class"]) == (6, "C") and held_out["baselines"]["climatology"]["gain"][
        "low"
    ] > 0
    result = flareless.forecast(
        store=trained["store"], model=tmp_path / "hmi.json", start="2011-03-01", end="2011-03-05"
    )
    assert {target["basis"] for target in result.targets if target["harpnum"]} == {"hmi", "hmi+history", "history"}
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


def test_a_model_keeps_the_version_of_the_pixel_function_that_it_saw(store, tmp_path):
    simulate(store, regions=30, slots=4)
    function, options = tmp_path / "strong.py", {"store": store, "model": tmp_path / "model.json"}
    function.write_text("def strong(record):\n    return (abs(record.br) > 500).sum() ** 0.5\n")
    flareless.featurize(store=store, features=f"{function}:strong")
    flareless.train(options["model"], store=store, features="strong", horizon=12)
    before = flareless.forecast(**options, start="2013-01-06", end="2013-01-12").forecasts
    function.write_text("def strong(record):\n    return -1.0 * (abs(record.br) > 900).sum()\n")
    flareless.featurize(store=store, features=f"{function}:strong")
    assert any("strong" in row["basis"] for row in before)
    assert flareless.forecast(**options, start="2013-01-06", end="2013-01-12").forecasts == before


def test_summaries_are_learnt_from_and_later_ones_are_not(trained, tmp_path):
    """Each region's area is made to show how much it flares."""
    flares = columns.tally(Store.open(trained["store"]).table(schemas.FLARES)["noaa_ar"])
    records = Store.open(trained["store"]).table(schemas.RECORDS, [])
    days, numbers = np.unique(
        [columns.array(records, "time") // DAY, 20_000 + columns.array(records, "harpnum")], axis=1
    )
    cells = {"time": days * DAY, "noaa_ar": numbers, "area": [10.0 + 20 * flares.get(one, 0) for one in numbers]}
    listed, models = columns.build(schemas.SUNSPOTS.schema, cells), []
    for last in ("2011-02-10", "2011-04-01"):
        store = Store.open(cut_at(trained["store"], tmp_path / last, last))
        store.add(schemas.SUNSPOTS, listed.filter(days * DAY < times.parse(last)))
        options = {"features": "history+sunspots", "horizon": 12, "end": "2011-02-10"}
        result = flareless.train(tmp_path / "model.json", store=store.root, **options)
        models.append((tmp_path / "model.json").read_text())
    (scores,) = (one for one in result.verification if (one["scope"], one["goes_class"]) == ("NOAA regions", "C"))
    assert models[0] == models[1] and scores["baselines"]["history"]["gain"]["mean"] > 0.02
