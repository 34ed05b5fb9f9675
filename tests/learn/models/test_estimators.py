"""Users' own classifiers in `evaluate`."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import flareless
from flareless import FlarelessError
from flareless.learn.engines import choose
from flareless.store.contents import results
from flareless.store.store import Store
from tests.command import run_json
from tests.rows import write_rows

SEEN = []


class Spy(ClassifierMixin, BaseEstimator):
    def __init__(self, sequences=False, c=0):
        self.sequences, self.c = sequences, c

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = self.sequences
        return tags

    def fit(self, x, y):
        SEEN.append(x)
        self.classes_ = np.array([0, 1])
        return self

    def decision_function(self, x):
        return np.nan_to_num(np.asarray(x).reshape(len(x), -1)[:, 0])

    def predict(self, x):
        return np.zeros(len(x), int)


@pytest.fixture(scope="module")
def sun(tmp_path_factory):
    return write_rows(str(tmp_path_factory.mktemp("sun")), harps=40)


@pytest.fixture(autouse=True)
def forget():
    SEEN.clear()


def test_scikit_learns_ridge_scores_as_ours_does(sun):
    ours, theirs = flareless.evaluate(store=sun, folds=4, model=["ridge", RidgeClassifier(30)], penalty=30).results
    assert theirs["model"] == "RidgeClassifier"
    for name, figures in ours["metrics"].items():
        assert theirs["metrics"][name]["folds"] == pytest.approx(figures["folds"], abs=1e-4), name
        assert theirs["metrics"][name]["low"] == pytest.approx(figures["low"], abs=1e-3), name


def test_it_is_fitted_on_the_training_part_and_its_inner_parts_alone(sun):
    flareless.evaluate("physical", store=sun, folds=1, model=Spy(), raw=True)
    rows = flareless.dataset("physical", store=sun, folds=1)
    flux = rows.X[:, rows.columns.index("usflux")]
    parts = [rows.folds[0][0], *(fitted for fitted, _ in rows.folds.inner(0))]
    assert sorted(seen["usflux"].tolist() for seen in SEEN) == sorted(flux[part].tolist() for part in parts)
    assert SEEN[0].isna().any(axis=None)


def test_a_search_is_split_by_group(sun):
    flareless.evaluate("physical", store=sun, folds=1, model=GridSearchCV(Spy(), {"c": [0, 1]}), raw=True)
    rows = flareless.dataset("physical", store=sun, folds=1)
    group_of = pd.Series(rows.groups, rows.X[:, rows.columns.index("usflux")])
    group_of = group_of[~group_of.index.duplicated(keep=False)]
    assert len(SEEN) > 4
    for seen in SEEN:
        counts = group_of.reindex(seen["usflux"]).dropna().astype(int).value_counts()
        assert len(counts) > 5 and (counts == group_of.value_counts()[counts.index]).all()


@pytest.mark.parametrize("sequences", [True, False])
def test_a_window_is_scaled_alike_at_every_step_with_its_gaps_marked(sun, sequences):
    flareless.evaluate("physical:usflux", store=sun, folds=1, model=Spy(sequences), window="4h", window_step="2h")
    x = max(SEEN, key=len)
    assert x.shape[1:] == ((3, 2) if sequences else (6,))
    x = x.reshape(-1, 3, 2)
    assert (x[:, -1, 0].mean(), x[:, -1, 0].std()) == pytest.approx((0, 1), abs=1e-9)
    assert x[:, :, 1].sum(axis=0)[-1] == 0 < x[:, 1, 1].sum() < x[:, 0, 1].sum()
    np.testing.assert_allclose(x[x[:, 0, 1] == 1, 0, 0], np.median(x[:, -1, 0]))
    assert np.isin(x[x[:, 1, 1] == 0, 1, 0], x[:, -1, 0]).mean() > 0.9  # The rest were in flash phases.


def test_a_random_model_gives_the_same_result_twice(sun):
    forest = make_pipeline(RandomForestClassifier(3, max_depth=2))
    first, second = flareless.evaluate("physical", store=sun, folds=2, model={"a": forest, "b": forest}).results
    assert (first["model"], second["model"]) == ("a", "b") and first["metrics"] == second["metrics"]
    assert forest[0].random_state is None and not hasattr(forest[0], "estimators_")


def test_a_model_in_a_file_is_kept_as_its_description(sun, tmp_path):
    file = tmp_path / "my models+1" / "mine.py"
    file.parent.mkdir()
    file.with_name("my_parts.py").write_text("from sklearn.linear_model import LogisticRegression\n")
    file.write_text("from my_parts import LogisticRegression\nmine = LogisticRegression(C=0.5)\n")
    result = run_json(
        "evaluate",
        "--features",
        "physical",
        "--store",
        sun,
        "--folds",
        2,
        "--model",
        "ridge",
        "--model",
        f"{file}:mine",
    )
    file.write_text(file.read_text().replace("0.5", "2"))
    flareless.evaluate("physical", store=sun, folds=2, model=["ridge", f"{file}:mine"])
    assert result["differences"][0]["of"] == "physical mine"
    kept = [one["settings"]["estimators"]["mine"] for one in results.load(Store.open(sun))[-2:]]
    assert kept[0].startswith("LogisticRegression(C=0.5) from mine.py") and "C=2" in kept[1]
    assert str(tmp_path) not in json.dumps(result)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import nothing_such", r"mine.py does not run \(mine.py line 1\): ModuleNotFoundError"),
        ("from sklearn.svm import SVC\nother = SVC()", "it has: other"),
        ("mine = 3", "mine is not a classifier"),
        (
            "class mine:\n  def predict_proba(self, x): ...\n  def fit(self, x, y): 1 / 0",
            r"mine failed to fit \(mine.py line 3\): ZeroDivisionError",
        ),
        ("class mine:\n  def predict_proba(self, x): return x[:, 0] * float('nan')\n  def fit(self, x, y): ...", "NaN"),
        ("class mine:\n  def predict_proba(self, x): return x\n  def fit(self, x, y): ...", "scores of shape"),
    ],
)
def test_a_faulty_file_is_named_with_its_cause(sun, tmp_path, source, cause):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(FlarelessError, match=cause):
        flareless.evaluate("physical", store=sun, folds=1, model=f"{tmp_path}/mine.py:mine")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": LinearRegression()}, "not a classifier"),
        ({"model": FrozenEstimator(LogisticRegression().fit([[0], [1]], [0, 1]))}, "may have seen the test rows"),
        ({"model": "model.pkl"}, "FILE.py:NAME"),
        ({"model": "absent.py:x"}, "no file absent.py"),
        ({"model": Spy(), "penalty": 1}, "built-in models"),
        ({"raw": True}, "your own estimator"),
        ({"window": "12h", "split": "row"}, "test rows would be"),
    ],
)
def test_what_cannot_be_fitted_fairly_is_refused(sun, options, cause):
    with pytest.raises(FlarelessError, match=cause):
        flareless.evaluate(store=sun, **options)


def test_a_table_too_large_to_copy_is_sampled_unless_the_user_says_otherwise(sun, monkeypatch):
    monkeypatch.setattr(choose, "_WHOLE_TABLE_BYTES", 1000)
    monkeypatch.setattr(choose, "_SAMPLE_BYTES", 8 * 1200)
    options = {"features": "physical:usflux", "store": sun, "folds": 1, "model": Spy()}
    assert "sample of 1,200 rows" in flareless.evaluate(**options).results[0]["notes"][0]
    assert max(map(len, SEEN)) == 1200
    assert not flareless.evaluate(**options, max_rows=10**6).results[0]["notes"] and max(map(len, SEEN)) > 1800


def test_a_failed_fit_says_what_the_model_was_given(sun, caplog):
    options = {"features": "physical:usflux", "store": sun, "folds": 1}
    by_name = make_pipeline(make_column_transformer(("passthrough", ["usflux"])), LogisticRegression())
    with pytest.raises(FlarelessError, match="give --raw"):
        flareless.evaluate(**options, model=by_name)
    flareless.evaluate(**options, model=by_name, raw=True)
    flareless.dataset(**options, window="4h", window_step="2h")
    assert "steps hold no record" not in caplog.text
    # The records are two hours apart.
    with pytest.raises(FlarelessError, match=r"10 columns as they are .* 4 columns hold NaN, and 2 hold nothing else"):
        flareless.evaluate(**options, model=LogisticRegression(), raw=True, window="4h", window_step="1h")
    assert "2 of the window's 5 steps hold no record" in caplog.text
