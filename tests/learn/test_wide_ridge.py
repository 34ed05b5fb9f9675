import numpy as np
import pytest

from flareless import FlarelessError
from flareless.learn.models import linear, wide_ridge
from flareless.learn.models.base import Problem
from flareless.learn.models.registry import MODELS

WIDTH = 300


def rectified_rows(seed, rows=3000):
    """[x | 1 | y] as from a bank: two rectifier halves of a few causes, far from zero, with a constant and a copy."""
    random = np.random.default_rng(seed)
    causes = random.standard_t(4, (rows, 12)) + random.normal(size=(rows // 100, 12)).repeat(100, axis=0)
    response = causes @ random.normal(size=(12, WIDTH // 2))
    x = 50 + np.hstack([np.maximum(response - 1, 0), np.maximum(1 - response, 0)])
    x[:, 3], x[:, 4] = 7, x[:, 5]
    return np.column_stack([x, np.ones(rows), np.where(causes[:, 0] + random.normal(size=rows) > 2, 1.0, -1.0)])


def fitted(table, columns, penalties, repeats=1):
    parts = repeats * np.array([rows.T @ rows for rows in np.split(table, [1000])])
    return linear.fit_fold(parts, 1, Problem(MODELS["ridge"], columns, penalties))


@pytest.fixture
def factored(monkeypatch):
    """The type of each factorisation that is made."""
    made, original = [], wide_ridge.Gram.factored

    def counted(gram, penalty, dtype):
        made.append(dtype)
        return original(gram, penalty, dtype)

    monkeypatch.setattr(wide_ridge.Gram, "factored", counted)
    return made


@pytest.mark.parametrize("columns", [np.arange(WIDTH), np.arange(1, WIDTH, 2)], ids=["all", "some"])
@pytest.mark.parametrize(("penalties", "repeats"), [((1e6, 1e4, 1e2), 1), ((1e6, 1e4, 1e2), 400), ((1e-4,), 1)])
def test_scores_and_penalty_are_those_of_the_exact_solve(monkeypatch, columns, penalties, repeats):
    table = rectified_rows(repeats)
    expected, exact = fitted(table, columns, penalties, repeats)
    monkeypatch.setattr(linear, "WIDE", 100)
    weights, fit = fitted(table, columns, penalties, repeats)
    assert fit.penalty == exact.penalty
    np.testing.assert_allclose(table @ weights.T, table @ expected.T, rtol=0, atol=1e-3)


def test_three_penalties_and_the_last_fit_share_one_single_precision_factorisation(monkeypatch, factored):
    monkeypatch.setattr(linear, "WIDE", 100)
    fitted(rectified_rows(0), np.arange(WIDTH), (1e6, 1e4, 1e2))
    assert factored == [np.float32]


def test_a_penalty_too_small_for_single_precision_takes_double_and_then_is_refused(monkeypatch, factored):
    monkeypatch.setattr(linear, "WIDE", 100)
    fitted(rectified_rows(0), np.arange(WIDTH), (1e-4,))
    assert np.float64 in factored
    with pytest.raises(FlarelessError, match="too small for columns this collinear"):
        fitted(rectified_rows(0), np.arange(WIDTH), (1e-30,))
