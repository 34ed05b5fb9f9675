"""A user's estimator in `evaluate` beside the same fits in a plain loop, and windows over the real table."""

import os
import tempfile
import time
import tracemalloc

import numpy as np

from benchmarks.measure import DATA, header, paper_tables, row

FOLDS = int(os.environ.get("BENCH_ESTIMATOR_FOLDS", 4))
ROWS = {"end": "2014-06-01", "every": os.environ.get("BENCH_ESTIMATOR_EVERY", "12m")}


def plain_loop(store, estimator):
    """Each fold's three inner fits and its last one, with their scores. No calibration, metrics or intervals."""
    from sklearn.base import clone
    from sklearn.preprocessing import StandardScaler

    import flareless

    rows = flareless.dataset(store=store, folds=FOLDS, **ROWS)
    for fold, (training, test) in enumerate(rows.folds):
        x = np.where(np.isnan(rows.X), np.nanmedian(rows.X[training], axis=0), rows.X)
        x = StandardScaler(copy=False).fit(x[training]).transform(x)
        for fitted, scored in [*rows.folds.inner(fold), (training, test)]:
            clone(estimator).fit(x[fitted], rows.y[fitted]).decision_function(x[scored])


def timed(work, *arguments, **options):
    """Seconds on the clock, and of all the cores together."""
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments, **options)
    return time.perf_counter() - wall, time.process_time() - cpu


def estimators(store):
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

    import flareless

    header(f"{FOLDS} folds", "evaluate", "Cores busy", "Plain loop", "Ratio", "Ratio of CPU times")
    for estimator in (
        HistGradientBoostingClassifier(max_depth=3, max_iter=30, early_stopping=False),
        LogisticRegression(solver="newton-cholesky"),
    ):
        ours, our_cpu = timed(flareless.evaluate, store=store, model=estimator, folds=FOLDS, **ROWS)
        loop, loop_cpu = timed(plain_loop, store, estimator)
        figures = f"{our_cpu / ours:.1f}", f"{loop:.1f} s", f"{ours / loop:.2f}", f"{our_cpu / loop_cpu:.2f}"
        row(type(estimator).__name__, f"{ours:.1f} s", *figures)


def windows(store):
    import flareless

    header("Window", "Rows", "CPU seconds to set up", "and to read every window", "Peak memory, in tables")
    for window, step in ((None, None), ("12h", "1h"), ("12h", "12m")):
        tracemalloc.start()
        start = time.process_time()
        rows = flareless.dataset("physical", store=store, end=ROWS["end"], window=window, window_step=step)
        ready = time.process_time()
        for first in range(0, len(rows) if window else 0, 2048):
            rows.windows(slice(first, first + 2048))
        figures = f"{ready - start:.1f}", f"{time.process_time() - ready:.1f}"
        tables = tracemalloc.get_traced_memory()[1] / (8 * len(rows) * len(rows.columns))
        tracemalloc.stop()
        row(f"{window} by {step}" if window else "none", f"{len(rows):,}", *figures, f"{tables:.1f}")


def main():
    if not (DATA / "keywords").is_dir():
        return row(f"skipped: no data in {DATA}")
    with tempfile.TemporaryDirectory() as store:
        paper_tables(store)
        estimators(store)
        windows(store)
