import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flareless.forecasting.inputs import activity, evidence
from flareless.forecasting.prediction import fit_weights
from flareless.store.schemas import HOUR

SEEDS = st.integers(0, 10_000)
NOW = 1_700_000_000_000


@given(SEEDS)
def test_a_decayed_sum_is_the_sum_over_earlier_flares(seed):
    random = np.random.default_rng(seed)
    peaks, time = (NOW + np.sort(random.integers(0, 500, 20)) * HOUR for _ in range(2))
    weights, age = random.integers(0, 3, (20, 2)), (time[:, None] - peaks) / HOUR
    expected = np.stack([(np.exp(-np.abs(age) / tau) * (age >= 0)) @ weights for tau in (3, 1000)], axis=2)
    np.testing.assert_allclose(activity.decayed(peaks, weights, time, np.array([3, 1000])), expected, rtol=1e-8)


@given(SEEDS)
def test_the_covered_share_is_the_integral_over_the_covered_time(seed):
    edges = np.sort(np.random.default_rng(seed).choice(200, 6, replace=False))
    covered, moments = activity.Covered(NOW + edges[::2] * HOUR, NOW + edges[1::2] * HOUR), np.arange(0.005, 150, 0.01)
    expected = (np.exp((moments - 150) / 48) / 48 * 0.01)[edges.searchsorted(moments) % 2 == 1].sum()
    assert covered.share(np.array([NOW + 150 * HOUR]), np.array([48]))[0, 0] == pytest.approx(expected, abs=1e-6)


@given(SEEDS)
def test_latest_finds_each_numbers_last_row(seed):
    random = np.random.default_rng(seed)
    numbers, time, known = random.integers(1, 4, 15), np.sort(random.integers(0, 40, 15)), np.arange(0, 50, 3)
    expected = {}
    for row in range(15):
        expected |= {(issue, numbers[row]): row for issue, at in enumerate(known) if 0 <= at - time[row] <= 7}
    issue, rows = evidence.latest(numbers, time, known, 7)
    assert sorted(zip(issue, rows, strict=True)) == sorted((at, row) for (at, _), row in expected.items())


@given(st.floats(0, 1), st.floats(0, 1))
def test_each_input_counts_as_far_as_it_is_trusted(a, b):
    weights = fit_weights([["a", "b"], ["a"], ["b"], []], {"a": np.array([a]), "b": np.array([b])})[:, 0]
    assert [weights[0] + weights[1], weights[0] + weights[2], weights[:4].sum()] == pytest.approx([a, b, 1])
