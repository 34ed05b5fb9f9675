"""The solve stage of `evaluate` at the paper's 8252 columns, beside the last release, on one core and simulated rows.

BENCH_ROWS, BENCH_FOLDS and BENCH_COLUMNS (of each of four image families) set the size.
"""

import json
import os
import tempfile
from pathlib import Path

from benchmarks import last_release
from benchmarks.measure import header, program, row

ROWS, FOLDS, COLUMNS = (
    int(os.environ.get(f"BENCH_{name}", usual)) for name, usual in (("ROWS", 30_000), ("FOLDS", 2), ("COLUMNS", 2048))
)
FAMILIES = ("hmi", "aia171", "aia193", "aia1600")
ROWS_PER_HARP = 100

WRITE = f"""
import sys
from tests.rows import write_rows
write_rows(sys.argv[1], {ROWS // ROWS_PER_HARP}, {ROWS_PER_HARP}, widths={dict.fromkeys(FAMILIES, COLUMNS)})
"""
EVALUATE = f"""
import dataclasses, json, sys, time
import psutil
import flareless
from flareless.fanout.session import Session

def clocks():
    workers = psutil.Process().children(recursive=True)
    return sum(sum(worker.cpu_times()[:4]) for worker in workers), time.perf_counter()

def timed(session, stage, *arguments, results=Session.results):
    before = clocks()
    found = results(session, stage, *arguments)
    time.sleep(0.2)  # The last worker is reaped, and its time counted.
    stages[stage] = [after - start for start, after in zip(before, clocks())]
    return found

stages, Session.results = {{}}, timed
features = "+".join(["physical", "history", *{FAMILIES}])
result = flareless.evaluate(store=sys.argv[1], features=features, folds={FOLDS}, distributed=True, workers=1)
print(json.dumps([stages["solve"], dataclasses.asdict(result)]))
"""


def main():
    with tempfile.TemporaryDirectory() as scratch, last_release.unpacked() as old:
        store, found = Path(scratch, "store"), {}
        program(*last_release.python_in(old, "-c", WRITE, store))
        for name, tree in ((last_release.COMMIT, old), ("flareless", last_release.TODAY)):
            run = program(*last_release.python_in(tree, "-c", EVALUATE, store))
            found[name] = *json.loads(run.stdout), run.worker_bytes
    header("Solve, a fold", "Rows × columns", "Processor", "Wall", "A worker's peak", "TSS")
    for name, (seconds, result, peak) in found.items():
        (scores,) = result["results"]
        shape, tss = f"{result['rows']:,} × {scores['columns']}", scores["metrics"]["tss"]["mean"]
        row(name, shape, *(f"{spent / FOLDS:.1f} s" for spent in seconds), f"{peak / 1e9:.1f} GB", f"{tss:.4f}")
    before, now = (seconds[0] for seconds, _, _ in found.values())
    print(f"\n{before / now:.1f} times as quick.")
