"""Intervals against simulated regions, whose true scores are known."""

import numpy as np
import pytest
from sklearn import metrics as peer

from flareless.learn.folds import Splitting, make_folds
from flareless.learn.skill import intervals
from flareless.learn.skill.scoring import Scorer

THRESHOLD = 0.08


def regions(seed, groups, mean=-3.5, spread=1.6):
    """Two forecasts' log odds, labels and groups. A few groups hold most flares, and a flare marks five rows."""
    random, group = np.random.default_rng(seed), np.repeat(np.arange(groups), 30)
    good = random.normal(mean, spread, groups)[group] + random.normal(0, 0.6, len(group))
    true_odds = np.exp(good.reshape(-1, 5).mean(axis=1) + random.normal(0, 0.7, groups)[group[::5]])
    label = np.repeat(random.random(len(true_odds)) < true_odds / (1 + true_odds), 5)
    return good, good + random.normal(0, 1, groups)[group], label, group


def verified(seed, groups):
    *odds, label, group = regions(seed, groups)
    good, poor = (intervals.of_forecasts(1 / (1 + np.exp(-one)), label, group, THRESHOLD) for one in odds)
    return good.summary(), good.less(poor).summary()


def evaluated(seed, groups):
    *odds, label, group = regions(seed, groups)
    scorer = Scorer(label, group, make_folds(group, group, label, Splitting(count=6, seed=seed)))
    good, poor = (scorer.skill([np.tile(one.astype(np.float32), (6, 1))])[0] for one in odds)
    return good.summary(), good.less(poor)


def check(summaries, truths=None):
    for name in summaries[0]:
        mean, low, high = np.array([[one[name][key] for key in ("mean", "low", "high")] for one in summaries], float).T
        truth, given = truths[name]["mean"] if truths else np.nanmean(mean), ~np.isnan(low)
        assert given.mean() > 0.85, name
        assert ((low <= truth) & (truth <= high))[given].mean() >= 0.9, name
        assert np.nanmedian(high - low) < 1.7 * 3.92 * np.nanstd(mean), f"{name} is needlessly wide"


def test_intervals_of_forecasts_hold_the_true_scores_and_gains():
    runs = [verified(seed, 80) for seed in range(200)]
    for summaries, truths in zip(zip(*runs, strict=True), verified(999, 20_000), strict=True):
        check(summaries, truths)


def test_intervals_over_folds_hold_the_mean_of_independent_samples():
    for summaries in zip(*(evaluated(seed, 100) for seed in range(100)), strict=True):
        check(summaries)


def test_the_jackknife_is_that_of_really_leaving_each_block_out():
    odds, _, label, group = regions(0, 40)
    probability = 1 / (1 + np.exp(-odds))
    estimate = intervals.of_forecasts(probability, label, 7 * group - 50, THRESHOLD)
    for name, score, tolerance in (("brier", peer.brier_score_loss, 1e-9), ("roc_auc", peer.roc_auc_score, 0.1)):
        without = np.array([score(label[group != one], probability[group != one]) for one in range(40)])
        at = estimate.names.index(name)
        assert estimate.values[at] == pytest.approx(score(label, probability))
        assert (estimate.deviations[:, at] ** 2).sum() == pytest.approx(39 * without.var(), rel=tolerance)


@pytest.mark.parametrize("rare", [True, False])
def test_four_blocks_of_either_class_give_a_score_and_no_interval(rare):
    block = np.repeat(np.arange(40), 10)
    label = ((block < 4) & (np.arange(400) % 2 == 0)) == rare
    summary = intervals.of_forecasts(np.random.default_rng(0).random(400), label, block, 0.5).summary()
    assert all(one["mean"] is not None and one["low"] is None for one in summary.values())
    assert intervals.of_rate(label, block) == {"mean": label.mean(), "low": None, "high": None}


def test_a_perfect_score_claims_no_certainty():
    _, _, label, group = regions(0, 80)
    assert intervals.of_forecasts(label * 1.0, label, group, 0.5).summary()["tss"] == {
        "mean": 1,
        "low": None,
        "high": None,
    }


def test_only_the_flaring_groups_that_are_tested_count():
    group = np.repeat(np.arange(50), 10)
    label = ((group < 30) | (group > 47)) & (np.arange(500) % 3 == 0)
    score = (label + np.random.default_rng(0).normal(size=500)).astype(np.float32)
    folds = make_folds(group, group, label, Splitting("time", 1))
    tss = Scorer(label, group, folds).skill([score[None]])[0].summary()["tss"]
    assert tss["mean"] is not None and tss["low"] is None
