"""Taking the results out: predictions, the worst of them, a split at a date, and the rows in memory."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as peer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import flareless
from flareless import FlarelessError
from flareless.store import schemas
from flareless.store.store import Store
from tests.command import run
from tests.rows import write_rows

DAY = pd.Timedelta("24h")


@pytest.fixture(scope="module")
def sun(tmp_path_factory):
    return write_rows(str(tmp_path_factory.mktemp("sun")), harps=80)


@pytest.fixture(scope="module")
def evaluated(sun, tmp_path_factory):
    out = tmp_path_factory.mktemp("out") / "predictions.parquet"
    result = flareless.evaluate(store=sun, folds=4, model="ridge,ordinal", penalty=100, predictions=out)
    return result, pd.read_parquet(out)


def test_the_predictions_give_the_reported_scores(evaluated):
    result, predictions = evaluated
    for one in result.results:
        for fold, rows in predictions[predictions.model == one["model"]].groupby("fold"):
            skill = 1 - peer.brier_score_loss(rows.label, rows.probability) / rows.label.var(ddof=0)
            assert one["metrics"]["bss"]["folds"][fold] == pytest.approx(skill)
            assert one["metrics"]["roc_auc"]["folds"][fold] == pytest.approx(peer.roc_auc_score(rows.label, rows.score))
    assert result.to_pandas().loc[("physical+history", "ordinal", "roc_auc"), "mean"] > 0.7
    assert "ordinal" in result._repr_html_()


def test_each_row_names_the_flares_that_followed_it(sun, evaluated):
    flares = Store.open(sun).table(schemas.FLARES).to_pandas().sort_values("peak")
    for row in evaluated[1].fillna({"next_flare": "", "largest_flare": ""}).sample(150, random_state=0).itertuples():
        ahead = flares[
            (flares.noaa_ar == int(row.noaa_ars)) & (flares.peak > row.time) & (flares.peak <= row.time + DAY)
        ]
        counted = ahead.goes_class[ahead.flux >= 1e-5].tolist()
        assert (row.label, row.next_flare) == ((1, counted[0]) if counted else (0, ""))
        assert row.largest_flare == max(ahead.goes_class, default="")


def test_the_worst_misses_and_false_alarms(evaluated):
    result, predictions = evaluated
    rows = predictions[predictions.model == "ridge"].groupby(["harpnum", "time"], as_index=False)
    rows = rows.agg({"probability": "mean", "label": "first", "next_flare_peak": "first"})
    missed = rows[rows.label == 1].groupby(["harpnum", "next_flare_peak"]).probability.max().nsmallest(10)
    alarms = rows[rows.label == 0].groupby("harpnum").probability.max().nlargest(10)
    ours = result.results[0]
    assert [one["probability"] for one in ours["misses"]] == pytest.approx(missed.tolist(), abs=1e-6)
    assert [one["probability"] for one in ours["false_alarms"]] == pytest.approx(alarms.tolist(), abs=1e-6)
    worst = ours["misses"][0]
    assert missed[worst["harpnum"], pd.Timestamp(worst["flare_peak"])] == pytest.approx(worst["probability"], abs=1e-6)


def test_the_dataset_has_the_folds_of_evaluate(sun, evaluated):
    rows, result = flareless.dataset(store=sun, folds=4), evaluated[0]
    ridge = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), RidgeClassifier(100))
    scores = cross_val_score(ridge, rows.X, rows.y, cv=rows.folds, scoring="roc_auc")
    assert scores == pytest.approx(result.metrics["roc_auc"]["folds"], abs=1e-4)
    frame = rows.to_pandas()
    assert frame.shape == (result.rows, 5 + len(rows.columns)) and frame.label.sum() == result.positives


def test_a_window_reaches_back_past_start_and_every(sun):
    options = {"features": "physical:usflux", "store": sun}
    every_record = flareless.dataset(**options).to_pandas().set_index(["harpnum", "time"]).usflux
    rows = flareless.dataset(**options, start="2011-01-10", every="4h", window="2h", window_step="2h")
    frame, windows = rows.to_pandas(), rows.windows()
    earlier = every_record.reindex(list(zip(frame.harpnum, frame.time - pd.Timedelta("2h"), strict=True))).to_numpy()
    known = ~np.isnan(earlier)
    assert known[frame.time == frame.time.min()].any() and known.mean() > 0.9
    np.testing.assert_array_equal(windows[known, 0], np.c_[earlier[known], np.zeros(known.sum())])
    np.testing.assert_array_equal(windows[:, 1, 0], rows.X[:, 0])
    np.testing.assert_array_equal(np.isnan(windows[:, :, 0]), windows[:, :, 1] == 1)


@pytest.mark.parametrize("split", ["2011-01-30", "time"])
def test_a_split_in_time_reports_its_own_test_part(sun, split):
    rows, result = (
        flareless.dataset(store=sun, split=split, folds=1),
        flareless.evaluate(store=sun, split=split, folds=1),
    )
    training, test = (rows.to_pandas().iloc[part] for part in rows.folds[0])
    edge = test.time.min() if split == "time" else pd.Timestamp(split, tz="UTC")
    assert training.time.max() + DAY <= edge <= test.time.min() < edge + DAY
    assert not set(training.group) & set(test.group)
    first, last = (f"{time:%Y-%m-%dT%H:%M:%SZ}" for time in (test.time.min(), test.time.max()))
    assert result.counts["tested"] == {"rows": len(test), "positives": test.label.sum(), "first": first, "last": last}


def test_the_command_takes_a_date_as_users_type_it(sun, tmp_path):
    printed = run("evaluate", "--store", sun, "--split", "30 Jan 2011", "--predictions", tmp_path / "p.csv").stdout
    assert f"Tested on {len(pd.read_csv(tmp_path / 'p.csv')):,} rows from 2011-01-30" in printed


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"split": "2010-01-01"}, "later --split"),
        ({"split": "2020-01-01"}, "earlier --split"),
        ({"split": "region"}, "harp, time, row, or a date"),
        ({"split": "2011-01-30", "folds": 3}, "1 when --split is a date"),
        ({"predictions": "out.txt"}, ".parquet or .csv"),
    ],
)
def test_what_cannot_be_split_or_written_says_why(sun, options, cause):
    with pytest.raises(FlarelessError, match=cause):
        flareless.evaluate(store=sun, **options)
