"""The moment solvers against scikit-learn, fold by fold."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from flareless.learn.engines.by_rows import ByRows
from flareless.learn.engines.in_memory import InMemory
from flareless.learn.folds import TEST, Splitting, make_folds
from flareless.learn.models.base import Problem
from flareless.learn.models.lasso import lasso_path
from flareless.learn.models.preparation import fisher_scores, fold_medians
from flareless.learn.models.registry import MODELS
from flareless.learn.models.training import Examples
from flareless.learn.skill.scoring import Scorer


def table(seed, rows=600, width=8):
    """Columns of very different sizes, with holes, a near copy, a constant and an empty one."""
    random = np.random.default_rng(seed)
    group, values = np.sort(random.integers(0, 25, rows)), random.normal(size=(rows, width))
    label = values[:, :3].sum(axis=1) + random.normal(size=rows) > 1.5
    values[:, 3] = values[:, 0] + 0.01 * values[:, 3]
    values[:, :3] = (values[:, :3] + 1000) * [1e22, 1, 1e-6]
    values[:, 4], values[:, 5] = 3e21, np.nan
    values[:, 1:3][random.random((rows, 2)) < 0.15] = np.nan
    return values, label, group, make_folds(group, group, label, Splitting(count=4, seed=seed))


def engine_of(kind, values, label, folds):
    return InMemory(values, label, folds) if kind == "moments" else ByRows(Examples(values, label[:, None]), folds, 0)


def prepare():
    return SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler()


PEERS = {
    "ridge": (30.0, lambda width: Ridge(30.0), "predict"),
    "lasso": (0.02, lambda width: Lasso(0.02, tol=1e-13, max_iter=10**6), "predict"),
    "logistic": (10.0, lambda width: LogisticRegression(C=0.1, tol=1e-10, max_iter=5000), "decision_function"),
    "svm": (0.5, lambda width: SVC(C=2, gamma=1 / width, class_weight="balanced", tol=1e-6), "decision_function"),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "model", "shape"),
    [
        *((kind, model, (600, 8)) for kind in ("moments", "rows") for model in ("ridge", "lasso")),
        *(("rows", model, (600, 8)) for model in ("logistic", "svm")),
        ("rows", "ridge", (90, 200)),
        ("rows", "lasso", (90, 200)),
    ],
)
def test_test_scores_match_scikit_learn(kind, model, shape, seed):
    values, label, _, folds = table(seed, *shape)
    penalty, peer, method = PEERS[model]
    scores, fits = engine_of(kind, values, label, folds).fit(Problem(MODELS[model], np.arange(shape[1]), (penalty,)))
    values[:, 4] = 0  # scikit-learn takes the rounding in a constant this large for variation.
    for fold, roles in enumerate(folds.roles[:, folds.unit]):
        pipeline = make_pipeline(*prepare(), peer(shape[1])).fit(values[roles >= 0], np.where(label, 1, -1)[roles >= 0])
        expected = getattr(pipeline, method)(values[roles == TEST])
        np.testing.assert_allclose(scores[fold, roles == TEST], expected, atol=5e-3 if model == "svm" else 2e-5)
        assert fits[fold].constant == 2
        if model != "svm":
            np.testing.assert_allclose(fits[fold].coefficients, pipeline[-1].coef_.ravel(), atol=2e-5)


@pytest.mark.parametrize("kind", ["moments", "rows"])
def test_the_penalty_has_the_least_held_out_error(kind):
    values, label, _, folds = table(0, 400, 40)
    columns, penalties = np.r_[0:4, 6:40], (1e4, 1e3, 1e2, 1e1, 1.0)
    scores, fits = engine_of(kind, values, label, folds).fit(Problem(MODELS["ridge"], columns, penalties))
    for fold, roles in enumerate(folds.roles[:, folds.unit]):
        x, part = make_pipeline(*prepare()).fit_transform(values[roles >= 0][:, columns]), roles[roles >= 0]
        y, held_out = np.where(label, 1, -1)[roles >= 0], np.empty((len(penalties), len(x)))
        for row, penalty in zip(held_out, penalties, strict=True):
            for k in range(3):
                row[part == k] = Ridge(penalty).fit(x[part != k], y[part != k]).predict(x[part == k])
        best = np.argmin(((held_out - y) ** 2).sum(axis=1))
        assert fits[fold].penalty == penalties[best] and 0 < best < 4
        np.testing.assert_allclose(scores[fold, roles >= 0], held_out[best], atol=1e-5)


@given(st.integers(0, 10_000), st.integers(1, 30), st.integers(3, 60), st.sampled_from([0, 1e-6, 1e-2, 1]))
def test_the_lasso_path_meets_its_optimality_conditions(seed, width, rows, spread):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 3))[:, random.integers(0, 3, width)] + spread * random.normal(size=(rows, width))
    gram, cross = x.T @ x / rows, x.T @ random.normal(size=rows) / rows
    penalties = np.geomspace(1, 1e-4, 9)
    for penalty, weights in zip(penalties, lasso_path(gram, cross, penalties), strict=True):
        slope = cross - gram @ weights
        assert np.abs(slope).max() <= penalty + 1e-7
        np.testing.assert_allclose(slope[weights != 0], penalty * np.sign(weights[weights != 0]), atol=1e-7)


@given(st.integers(0, 10_000), st.integers(1, 3000), st.sampled_from([0, 0.3, 1]))
def test_fold_medians_are_exact(seed, rows, holes):
    random = np.random.default_rng(seed)
    values = np.where(random.random(rows) < holes, np.nan, random.normal(size=rows).round(seed % 3))
    unit, training = random.integers(0, 12, rows), random.random((6, 12)) < 0.6
    known = [values[members[unit] & ~np.isnan(values)] for members in training]
    expected = [np.median(some) if len(some) else np.nan for some in known]
    np.testing.assert_array_equal(fold_medians(values, unit, training), expected)


@pytest.mark.parametrize(
    ("kind", "model", "top"),
    [
        ("moments", "ridge", None),
        ("moments", "lasso", None),
        *(("rows", model, 3) for model in ("ridge", "rff", "svm", "logistic", "ordinal")),
    ],
)
def test_nothing_fitted_depends_on_the_test_rows(kind, model, top):
    values, label, group, folds = table(1)
    test = folds.roles[0][folds.unit] == TEST
    altered, flipped = values.copy(), label ^ test
    altered[test] = np.random.default_rng(0).choice([np.nan, -1e25, 0, 1e30], altered[test].shape)
    outcomes = []
    for x, y in ((values, label), (altered, flipped)):
        own = make_folds(group, group, y, Splitting(count=4, seed=1))
        np.testing.assert_array_equal(own.roles[0], folds.roles[0])
        with np.errstate(all="ignore"):
            scores, fits = engine_of(kind, x, y, own).fit(
                Problem(MODELS[model], np.arange(8), (10.0, 0.1, 0.01), top=top)
            )
            threshold = Scorer(y, group, own).skill([scores])[0].thresholds[0]
        coefficients = [] if fits[0].coefficients is None else fits[0].coefficients
        outcomes.append(np.r_[fits[0].penalty, threshold, coefficients, scores[0, ~test]])
    np.testing.assert_allclose(*outcomes, rtol=1e-5, atol=1e-6, equal_nan=False)


def test_random_features_learn_a_ring_that_ridge_cannot():
    random = np.random.default_rng(0)
    values, group = random.normal(size=(30_000, 2)), np.repeat(np.arange(30), 1000)
    label = np.hypot(*values.T) < 0.5
    folds = make_folds(group, group, label, Splitting(count=1))
    engine, scorer = ByRows(Examples(values, label[:, None]), folds, 0), Scorer(label, group, folds)
    curved, flat = (
        scorer.skill(engine.fit(Problem(MODELS[model], np.arange(2), (10.0,)))[:1])[0].summary()
        for model in ("rff", "ridge")
    )
    assert curved["tss"]["mean"] > 0.95 and curved["bss"]["mean"] > 0.9 and flat["bss"]["mean"] < 0.3


def test_fisher_scores_by_hand():
    values = np.array([[1.0, 5], [3, 5], [6, 5], [8, 5], [7, 5]])
    assert fisher_scores(values, np.arange(5) < 2).tolist() == [pytest.approx((9 + 4) / (2 + 1)), 0]
