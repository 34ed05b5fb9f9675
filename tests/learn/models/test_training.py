"""The one path from rows to a calibrated model, as `train` takes it."""

import numpy as np
import pydantic
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from flareless.learn.engines.by_rows import ByRows
from flareless.learn.folds import TEST, Folds, deal
from flareless.learn.models import fourier, ordinal, svm, training
from flareless.learn.models.base import Problem, Sample
from flareless.learn.models.predictor import Predictor
from flareless.learn.models.registry import MODELS
from flareless.learn.skill.scoring import Scorer

STORED = pydantic.TypeAdapter(Predictor)


def rows(count=1500, seed=0):
    """Labels at three sizes from an ordinal logistic law, and their true probabilities."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(count, 3))
    log_odds = (values @ [1.5, -0.5, 0])[:, None] - [1, 2.5, 4]
    labels = log_odds + random.logistic(size=(count, 1)) > 0
    values[::7, 2] = np.nan
    return values * [1e22, 1, 1e-5], labels, np.arange(count) // 30, 1 / (1 + np.exp(-log_odds))


@pytest.mark.parametrize("name", MODELS)
def test_a_fold_of_evaluate_is_the_model_that_train_would_store(name):
    values, labels, group, _ = rows()
    model, labels = MODELS[name], labels[:, :1]
    roles = np.where(np.arange(50) < 40, np.arange(50) % 3, TEST).astype(np.int8)
    folds, trained = Folds(group, roles[None], 3, 3), group < 40
    scores, _ = ByRows(training.Examples(values, labels), folds, 0).fit(Problem(model, np.arange(3), model.penalties))
    _, in_evaluate = Scorer(labels[:, 0], group, folds).skill([scores], model.ordinal)
    predictor, _ = training.calibrated(model, values[trained], labels[trained], roles[group[trained]])
    stored = STORED.validate_json(STORED.dump_json(predictor))
    np.testing.assert_allclose(stored.probabilities(values[~trained])[:, 0], in_evaluate[~trained], atol=1e-4)
    assert np.ptp(in_evaluate[~trained]) > 0.5


@pytest.mark.parametrize(("name", "error"), [("ordinal", 0.01), ("ridge", 0.025)])
def test_probabilities_are_near_the_true_ones_and_ordered(name, error):
    values, labels, group, truth = rows(6000)
    labels = np.where(np.arange(6000)[:, None] % 11 == 0, np.nan, labels)
    predictor, held_out = training.calibrated(MODELS[name], values, labels, deal(group, labels[:, 1] == 1), classes=3)
    for found in (predictor.probabilities(values), held_out):
        assert np.abs(found - truth).mean() < error and (np.diff(found, axis=1) <= 0).all()


@pytest.mark.parametrize("name", ["ordinal", "ridge"])
def test_a_class_that_never_occurs_is_unlikely_and_not_impossible(name):
    values, labels, group, _ = rows()
    labels[:, 2] = False
    predictor, _ = training.calibrated(MODELS[name], values, labels, deal(group, labels[:, 1]), classes=3)
    assert 0 < predictor.probabilities(values)[:, 2].min() <= predictor.probabilities(values)[:, 2].max() < 0.02


def test_without_columns_the_forecast_is_the_event_rate():
    values, labels, group, _ = rows()
    predictor, _ = training.calibrated(MODELS["svm"], values[:, :0], labels, deal(group, labels[:, 1]), classes=3)
    np.testing.assert_allclose(predictor.probabilities(values[:1, :0])[0], labels.mean(axis=0), atol=0.005)


@pytest.mark.parametrize("name", ["ordinal", "rff", "svm"])
def test_a_stored_model_whose_parts_do_not_fit_is_refused(name):
    values, labels, group, _ = rows(300)
    data = STORED.dump_python(training.calibrated(MODELS[name], values, labels, group % 3)[0], mode="json")
    function = data["functions"][0]
    function["duals" if name == "svm" else "weights"].pop()
    with pytest.raises(pydantic.ValidationError, match="do not fit"):
        STORED.validate_python(data)


def test_the_ordinal_fit_weighs_rows_and_ignores_unknown_labels():
    values, labels, _, _ = rows()
    x, weight = values[:, :2] / [1e22, 1], 1.0 + np.arange(len(values)) % 3
    partly = np.where(np.arange(len(x))[:, None] < 500, np.nan, labels[:, :1])
    slopes, intercepts = ordinal.fit(x, partly, 5.0, weight=weight)
    peer = LogisticRegression(C=1 / 5, tol=1e-10).fit(x[500:], labels[500:, 0], weight[500:])
    np.testing.assert_allclose(np.r_[slopes, intercepts], np.r_[peer.coef_[0], peer.intercept_], atol=5e-3)


def test_random_features_are_ridge_on_cosines_and_sines_of_the_rbf_kernel():
    random = np.random.default_rng(0)
    x, weight = random.normal(size=(600, 4)), random.uniform(1, 3, 600)
    sample = Sample(x, (x[:, :1] ** 2 > 1), weight, np.arange(600) % 3, seed=0)
    (fitted,) = fourier.RandomFeatures(sample).fit(None, [10.0])
    lifted = np.hstack([np.cos(x @ fitted.directions), np.sin(x @ fitted.directions)])
    assert np.abs(lifted @ lifted.T / fourier.DIRECTIONS - rbf_kernel(x)).mean() < 0.06
    np.testing.assert_allclose(fitted.score(x), Ridge(10).fit(lifted, sample.signs, weight).predict(lifted), atol=2e-3)


def test_groups_are_dealt_whole_with_the_flaring_ones_spread_evenly():
    group = np.repeat(np.arange(40) * 3, 4)
    parts = deal(group, group < 30)
    assert (parts.reshape(40, 4) == parts[::4, None]).all()
    assert np.bincount(parts[group < 30]).tolist() == [8] * 5


@pytest.mark.parametrize("penalty", [0.1, 30])
def test_the_ordinal_fit_is_a_logistic_fit_on_stacked_rows(penalty):
    values, labels, _, _ = rows()
    x = values[:, :2] / [1e22, 1]
    weights, intercepts = ordinal.fit(x, labels[:, :2], penalty)
    stacked = np.vstack([np.c_[x, np.full(len(x), 1e3 * level)] for level in (0, 1)])
    peer = LogisticRegression(C=1 / (2 * penalty), solver="newton-cholesky", tol=1e-10)
    peer.fit(stacked, labels[:, :2].T.ravel())
    np.testing.assert_allclose([*weights, intercepts[0]], [*peer.coef_[0, :2], *peer.intercept_], atol=0.02)


@pytest.mark.parametrize("width", [1, 13])
def test_each_svm_of_a_path_is_libsvms(width):
    random, penalties = np.random.default_rng(width), [4, 1, 0.01]
    x = random.normal(size=(400, width)).round(1)  # Rounded, so that some rows are copies.
    label, part = x[:, 0] + random.normal(size=400) > 1.5, np.arange(400) % 3
    path = svm.Machine(Sample(x, label[:, None], np.ones(400), part, seed=0)).fit(0, penalties)
    for penalty, fitted in zip(penalties, path, strict=True):
        peer = SVC(C=1 / penalty, gamma=1 / width, class_weight="balanced", tol=1e-6).fit(x[part > 0], label[part > 0])
        assert np.abs(fitted.score(x) - peer.decision_function(x)).mean() < 0.01
