import shutil

import numpy as np
import pytest

import flareless
from flareless.learn.data.dataset import kept_records
from flareless.learn.engines import choose, distributed
from flareless.store import columns, schemas
from flareless.store.contents import results
from flareless.store.store import Store
from tests.command import run_json
from tests.rows import FIRST, write_rows

REFERENCE = {
    24: (22_815, {"physical": (0.734, 0.401), "history": (0.665, 0.355), "physical+history": (0.740, 0.417)}),
    2: (2_340, {"physical": (0.761, 0.097), "history": (0.744, 0.105), "physical+history": (0.762, 0.110)}),
}


@pytest.mark.parametrize("horizon", REFERENCE)
def test_the_real_tables_give_the_reference_counts_and_scores(real_store, horizon):
    positives, scores = REFERENCE[horizon]
    sets = [word for features in scores for word in ("--features", features)]
    result = run_json(
        "evaluate", "--store", real_store, *sets, "--end", "2014-06-01", "--horizon", horizon, "--penalty", 100
    )
    assert (result["rows"], result["positives"], result["groups"]) == (716_792, positives, 758)
    counts = result["counts"]
    assert (counts["records"], counts["harps"], counts["flares"]) == (717_474, 798, {"C": 3829, "M": 421, "X": 31})
    for one in result["results"]:
        ours = [one["metrics"][name]["mean"] for name in ("peak_tss", "pr_auc")]
        assert ours == pytest.approx(scores[one["features"]], abs=0.02)
        assert one["metrics"]["tss"]["mean"] < ours[0]


def test_bobras_catalogues(real_store):
    options = {"store": real_store, "model": "svm", "top": 13, "folds": 4, "end": "2014-06-01", "split": "row"}
    operational, segmented = (
        flareless.evaluate("physical", catalogue=kind, **options) for kind in ("operational", "segmented")
    )
    assert operational.positives == segmented.positives == operational.rows - 5000
    assert 250 < operational.positives < 452 and "totusjh" in list(operational.fisher)[:4]
    assert 0.6 < operational.metrics["peak_tss"]["mean"] < segmented.metrics["peak_tss"]["mean"]


@pytest.mark.parametrize("model", ["ridge", "lasso"])
def test_lithops_gives_the_results_of_the_driver(any_store, model, monkeypatch):
    write_rows(any_store, widths={"hmi": 520 if model == "ridge" else 20, "aia171": 6}, absent=0.1)
    options = {"store": any_store, "features": "physical+history+hmi+aia171", "model": model, "folds": 3}
    monkeypatch.setattr(distributed, "_SHARD_ROWS", (700, 700))
    fanned_out = flareless.evaluate(distributed=True, **options).results[0]
    local = flareless.evaluate(**options).results[0]
    assert fanned_out["penalties"] == local["penalties"]
    for name, figures in local["metrics"].items():
        np.testing.assert_allclose(fanned_out["metrics"][name]["folds"], figures["folds"], atol=1e-4, err_msg=name)
    for name, weight in list(local["coefficients"].items())[:10]:
        assert fanned_out["coefficients"][name] == pytest.approx(weight, abs=1e-6)
    assert not Store.open(any_store).keys("scratch")


def test_a_result_does_not_depend_on_its_company_and_is_kept(store):
    write_rows(store)
    alone = flareless.evaluate("history", store=store, folds=8)
    several = flareless.evaluate(["physical", "history"], store=store, folds=8, model="ridge,logistic", seed=0)
    assert several.results[2]["metrics"]["tss"]["folds"] == pytest.approx(alone.metrics["tss"]["folds"])
    gap = next(
        pair for pair in several.differences if (pair["of"], pair["less"]) == ("history ridge", "physical ridge")
    )
    assert gap["metrics"]["tss"]["mean"] == pytest.approx(alone.metrics["tss"]["mean"] - several.metrics["tss"]["mean"])
    kept = results.load(Store.open(store))
    assert [one["current"] for one in kept] == [True, True] and kept[1]["settings"]["seed"] == 0
    assert kept[0]["metrics"] == alone.metrics and "numpy" in kept[0]["versions"]
    write_rows(store, seed=1)
    assert not results.load(Store.open(store))[0]["current"]


@pytest.mark.parametrize("top", [None, 20])
def test_the_papers_protocol_takes_the_penalty_that_is_best_on_the_test_parts(store, top):
    write_rows(store)
    penalties = [1, 1e3, 1e6]
    each = [
        flareless.evaluate(store=store, folds=6, top=top, penalty=one).metrics["peak_tss"]["mean"] for one in penalties
    ]
    paper = flareless.evaluate(store=store, folds=6, top=top, penalty=penalties, protocol="paper")
    assert paper.metrics["peak_tss"]["mean"] == pytest.approx(max(each)) and len(set(each)) == 3


def test_folds_taken_a_few_at_a_time_give_the_same_result(store, monkeypatch):
    write_rows(store)
    options = {"store": store, "folds": 5, "model": "ordinal,ridge", "protocol": "paper", "penalty": [1, 1000]}
    whole = flareless.evaluate(**options)
    monkeypatch.setattr(choose, "_SCORES_AT_ONCE", 2 * whole.rows)
    pieces = flareless.evaluate(**options)
    assert [one["model"] for one in pieces.results] == ["ordinal", "ridge"]
    np.testing.assert_allclose(pieces.to_pandas(), whole.to_pandas(), atol=1e-6)


def test_sunspot_classes_are_a_family(data, real_store, tmp_path):
    store = shutil.copytree(real_store, tmp_path / "store")
    with pytest.raises(flareless.FlarelessError, match="ingest sunspots"):
        flareless.evaluate("sunspots", store=store, end="2011-01-01")
    flareless.ingest("sunspots", data / "sunspots/regions_1996-2019.csv.gz", store=store)
    result = flareless.evaluate("sunspots", store=store, every="12h", folds=5, end="2014-06-01")
    assert result.metrics["roc_auc"]["mean"] > 0.85 and result.results[0]["coefficients"]["sunspots_delta"]["mean"] > 0


def test_an_impossible_keyword_that_a_store_already_holds_is_left_out(store):
    opened = Store.open(store, create=True)
    cells = {"harpnum": [1, 2], "time": [FIRST, FIRST], "usflux": [1e22, 1e38]}
    opened.add(schemas.RECORDS, columns.build(schemas.RECORDS.schema, cells))
    kept, rejected = kept_records(opened, schemas.ALL_TIME, schemas.PARAMETERS)
    assert (kept["usflux"].to_pylist(), rejected) == ([1e22], 1)
