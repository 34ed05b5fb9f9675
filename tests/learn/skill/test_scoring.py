import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as peer

from flareless import FlarelessError
from flareless.learn.folds import TEST, UNUSED, Splitting, make_folds
from flareless.learn.skill import metrics
from flareless.learn.skill.metrics import METRICS, Ranking
from flareless.learn.skill.scoring import Scorer


@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), min_size=2, max_size=80), st.integers(-5, 5))
def test_metrics_match_scikit_learn_with_ties(rows, threshold):
    score, label = np.array([row[0] for row in rows], np.float32), np.array([row[1] for row in rows])
    assume(0 < label.sum() < len(label))
    ranking, flagged = Ranking.of(score, label), score >= threshold
    alarms, hits, _ = peer.roc_curve(label, score)
    ours = ranking.metrics() | metrics.at_threshold(*ranking.above(threshold), label.sum(), (~label).sum())
    expected = {
        "peak_tss": (hits - alarms).max(),
        "roc_auc": peer.roc_auc_score(label, score),
        "pr_auc": peer.average_precision_score(label, score),
        "tss": peer.balanced_accuracy_score(label, flagged, adjusted=True),
        "hss": peer.cohen_kappa_score(label, flagged),
        "precision": peer.precision_score(label, flagged, zero_division=np.nan),
        "recall": peer.recall_score(label, flagged),
    }
    assert {name: float(value) for name, value in ours.items()} == pytest.approx(expected, nan_ok=True, abs=1e-12)
    at_best = metrics.at_threshold(*ranking.above(ranking.best_threshold()), label.sum(), (~label).sum())
    assert max(at_best["tss"], 0) == pytest.approx(expected["peak_tss"])


def scored(seed, groups=60, folds=20):
    """Scores that are the true log-odds, with a shared offset in each group."""
    random, group = np.random.default_rng(seed), np.repeat(np.arange(groups), 100)
    score = (random.normal(-2, 1.2, groups)[group] + random.normal(size=len(group))).astype(np.float32)
    label = random.random(len(group)) < 1 / (1 + np.exp(-score))
    split = make_folds(group, group, label, Splitting(count=folds, seed=seed))
    return score, label, split, Scorer(label, group, split)


def test_calibration_recovers_the_true_probabilities():
    score, label, folds, scorer = scored(0, 200)
    ours = scorer.skill([np.tile(score, (len(folds), 1))])[0].by_fold[:, METRICS.index("bss")]
    for fold, test in enumerate(folds.roles[:, folds.unit] == TEST):
        brier = peer.brier_score_loss(label[test], 1 / (1 + np.exp(-score[test])))
        assert ours[fold] == pytest.approx(1 - brier / label[test].var(), abs=0.01)


def test_intervals_are_as_wide_as_the_scatter_between_independent_samples():
    runs = []
    for seed in range(40):
        score, _, folds, scorer = scored(seed)
        runs.append(scorer.skill([np.tile(score, (len(folds), 1))])[0].summary())
    for name in ("tss", "roc_auc", "pr_auc"):
        mean, low, high = np.array([[run[name][key] for key in ("mean", "low", "high")] for run in runs]).T
        assert 0.8 < (high - low).mean() / (3.92 * mean.std()) < 1.5, name
        assert ((low < mean.mean()) & (mean.mean() < high)).mean() >= 0.85, name


def test_a_paired_interval_sees_a_change_that_separate_ones_hide():
    score, _, folds, scorer = scored(0)
    noisy = score + np.random.default_rng(1).normal(0, 0.6, len(score)).astype(np.float32)
    better, worse = (scorer.skill([np.tile(one, (len(folds), 1))])[0] for one in (score, noisy))
    assert better.summary()["roc_auc"]["low"] < worse.summary()["roc_auc"]["high"]
    assert better.less(worse)["roc_auc"]["low"] > 0
    assert better.less(better)["tss"] == {"mean": 0, "sd": 0, "low": 0, "high": 0, "undefined": 0}


def test_a_fold_without_positives_is_undefined_and_counted():
    group = np.repeat(np.arange(10), 10)
    label = (group < 2) & (np.arange(100) % 2 == 0)
    folds = make_folds(group, group, label, Splitting(count=40))
    summary = Scorer(label, group, folds).skill([np.tile(label.astype(np.float32), (40, 1))])[0].summary()
    assert summary["peak_tss"]["undefined"] == ((folds.roles[:, :2] == TEST).sum(axis=1) != 1).sum() > 0
    assert summary["peak_tss"]["mean"] == summary["tss"]["mean"] == 1


@given(st.integers(0, 1000), st.integers(10, 60), st.integers(1, 5))
def test_folds_keep_groups_whole_and_time_runs_forward(seed, groups, count):
    random = np.random.default_rng(seed)
    group = np.r_[np.arange(groups), random.integers(0, groups, 300)] * 7
    time, label = 3 * group + random.integers(0, 60, len(group)), random.random(len(group)) < 0.2
    for split in ("harp", "time"):
        folds = make_folds(group, time, label, Splitting(split, count, 0.2, 24, seed))
        for roles in folds.roles[:, folds.unit]:
            assert not set(group[roles == TEST]) & set(group[roles >= 0])
            if split == "harp":
                assert len(set(group[roles == TEST])) == round(0.2 * groups) and UNUSED not in roles
            else:
                assert time[roles >= 0].max(initial=-99) + 24 <= time[roles == TEST].min()


def test_too_few_groups():
    with pytest.raises(FlarelessError, match="4 groups"):
        make_folds(np.arange(4), np.arange(4), np.arange(4) > 1, Splitting(count=3))
