"""100 folds beside scikit-learn, on the same cores and with equal results.

scikit-learn's time is the same for every fold, so it runs BENCH_PEER_FOLDS of them (default 10) and is scaled up.
"""

import os
import sys
import tempfile
import time
import warnings

import numpy as np

from benchmarks.measure import DATA, best_times, command, header, paper_tables, row, seconds

FOLDS, PEER_FOLDS = 100, int(os.environ.get("BENCH_PEER_FOLDS", 10))
PENALTY = 100.0


def line(name, ours, peer):
    peer *= FOLDS / PEER_FOLDS
    row(name, f"{ours:.2f} s", f"{peer:.0f} s", f"{peer / ours:.0f}x")


def one_part(folds):
    """No inner split: like the peer, these fit each training part once."""
    from flareless.learn.folds import Folds

    return Folds(folds.unit, np.minimum(folds.roles, 0), parts=1, validated=0)


def compare(name, values, label, folds, problem, peer_fit):
    from flareless.learn.engines.in_memory import InMemory

    def ours():
        return InMemory(values, label, one_part(folds)).weights(problem)[1]

    fits, spent = ours(), 0
    for fold in range(PEER_FOLDS):
        start, training = time.perf_counter(), folds.roles[fold][folds.unit] >= 0
        expected = peer_fit(values[training], np.where(label[training], 1.0, -1.0))
        spent += time.perf_counter() - start
        np.testing.assert_allclose(
            fits[fold].coefficients if fits[fold].path is None else fits[fold].path, expected, atol=1e-6
        )
    line(name, best_times(5, ours=ours)["ours"], spent)


def standardised(values):
    from sklearn.preprocessing import StandardScaler

    for column in np.flatnonzero(np.isnan(values.sum(axis=0))):  # Quicker than SimpleImputer.
        np.nan_to_num(values[:, column], copy=False, nan=np.nanmedian(values[:, column]))
    return StandardScaler(copy=False).fit_transform(values)


def ridge():
    from sklearn.linear_model import Ridge

    from flareless.learn.folds import Splitting, make_folds
    from flareless.learn.models.base import Problem
    from flareless.learn.models.registry import MODELS

    random = np.random.default_rng(0)
    values, group = random.standard_normal((144_000, 512)), np.sort(random.integers(0, 160, 144_000))
    label = values[:, :8].sum(axis=1) + random.normal(0, 3, len(values)) > 7
    folds, problem = (
        make_folds(group, group, label, Splitting(count=FOLDS)),
        Problem(MODELS["ridge"], np.arange(512), (PENALTY,)),
    )
    compare(
        "100 ridge folds, 144,000 × 512 (simulated)",
        values,
        label,
        folds,
        problem,
        lambda x, y: Ridge(PENALTY, copy_X=False).fit(standardised(x), y).coef_,
    )


def lasso(store):
    from sklearn.linear_model import lars_path_gram

    from flareless.learn.data.dataset import assemble, labelled
    from flareless.learn.data.target import Target
    from flareless.learn.folds import Splitting, make_folds
    from flareless.learn.models.base import Problem
    from flareless.learn.models.registry import MODELS
    from flareless.store.store import Store

    penalties = MODELS["lasso"].penalties

    def peer(x, y):
        # Its quickest exact way here: coordinate descent needs far longer on these collinear columns.
        x = standardised(x)
        knots, _, path = lars_path_gram(
            x.T @ (y - y.mean()), x.T @ x, n_samples=len(x), alpha_min=penalties[-1] / 2, method="lasso"
        )
        return np.array([np.interp(penalties, knots[::-1], weights[::-1]) for weights in path]).T

    dataset = labelled(assemble(Store.open(store), ["physical+history"], (0, 1401580800000)), Target.of(24, "M"))
    dataset = dataset.take(np.argsort(dataset.column("group"), kind="stable"))
    label = dataset.column("label")
    folds = make_folds(dataset.column("group"), dataset.column("time"), label, Splitting(count=FOLDS))
    compare(
        "100 lasso paths, 716,792 × 52",
        dataset.matrix(),
        label,
        folds,
        Problem(MODELS["lasso"], np.arange(52), penalties),
        peer,
    )


def script(path):
    """What a user would write, given the finished matrix: one penalty, no inner validation and no intervals."""
    import pandas as pd
    from sklearn import metrics
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GroupShuffleSplit

    table, start = pd.read_parquet(path), time.perf_counter()
    x, y = table.drop(columns=["harpnum", "time", "label"]), table["label"].to_numpy()
    for train, test in GroupShuffleSplit(PEER_FOLDS, test_size=0.2, random_state=0).split(x, y, table["harpnum"]):
        training = x.iloc[train]
        training = training.fillna(medians := training.median())
        mean, spread = training.mean(), training.std()
        model = Ridge(PENALTY).fit((training - mean) / spread, 2 * y[train] - 1)
        score = model.predict((x.iloc[test].fillna(medians) - mean) / spread)
        alarms, hits, _ = metrics.roc_curve(y[test], score)
        print((hits - alarms).max(), metrics.auc(alarms, hits), metrics.average_precision_score(y[test], score))
    print(time.perf_counter() - start)


def main():
    import flareless

    warnings.simplefilter("ignore")
    header("Work", "flareless", f"scikit-learn, from {PEER_FOLDS} folds", "Ratio")
    ridge()
    if not (DATA / "keywords").is_dir():
        return row("The real table", f"skipped: no data in {DATA}", "", "")
    with tempfile.TemporaryDirectory() as store:
        paper_tables(store)
        lasso(store)
        flareless.export(
            "dataset", f"{store}/matrix.parquet", store=store, features="physical+history", end="2014-06-01"
        )
        peer = float(command(f"{store}/matrix.parquet", module="benchmarks.folds").stdout.split()[-1])
        ours = min(seconds(lambda: command("evaluate", "--store", store, "--end", "2014-06-01")) for _ in range(3))
        line("The command `evaluate --features physical+history`", ours, peer)


if __name__ == "__main__":
    script(sys.argv[1])
