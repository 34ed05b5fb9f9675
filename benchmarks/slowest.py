"""The commands that were slowest, and the two that are used most, beside the last release on the same tables.

The tables are simulated: 120,000 records of 25 parameters. BENCH_COMMANDS picks some by name.
"""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import flareless
from benchmarks import last_release
from benchmarks.measure import header, program, row
from tests.rows import write_rows

HARPS, ROWS_PER_HARP = 150, 800
COMMANDS = {
    "status": ["status"],
    "evaluate": ["evaluate"],
    "a first report": ["report", "--out", "{folder}/page.html"],
    "evaluate --model rff": ["evaluate", "--model", "rff"],
    "reproduce jonas": ["reproduce", "jonas", "--out", "{folder}/page.html"],
    "reproduce bobra": ["reproduce", "bobra", "--out", "{folder}/page.html"],
}


def run(tree, store, *arguments):
    return program(*last_release.python_in(tree, "-m", "flareless", *arguments, "--store", store, "--json"))


def write_tables(folder):
    write_rows(folder / "rows", HARPS, ROWS_PER_HARP, step=720_000, seed=8)
    for table in ("records", "flares"):
        flareless.export(table, folder / f"{table}.csv", store=folder / "rows")


def quickest(tree, store, arguments):
    """The least of three runs if one takes under 5 s, each on a store that holds no results."""
    runs = []
    while not runs or (len(runs) < 3 and runs[0].seconds < 5):
        shutil.rmtree(store / "results", ignore_errors=True)
        (store / "status.json").unlink(missing_ok=True)
        runs.append(run(tree, store, *arguments))
    return min(runs, key=lambda one: one.seconds)


def tss(done):
    result = json.loads(done.stdout)
    scores = [one["ours"] for one in result.get("comparison", []) if "tss" in one["metric"].lower()]
    score = scores[0] if scores else result.get("metrics", {}).get("tss")
    return f"{score['mean']:.3f}" if score else ""


def main():
    with tempfile.TemporaryDirectory() as name, last_release.unpacked() as released:
        folder = Path(name)
        write_tables(folder)
        stores = {last_release.TODAY: folder / "today", released: folder / "released"}
        for tree, store in stores.items():
            run(tree, store, "ingest", "keywords", folder / "records.csv")
            run(tree, store, "ingest", "flares", folder / "flares.csv", "--start", "2010-10-01", "--end", "2011-06-01")
            run(tree, store, "evaluate", "--folds", 2, "--model", "ridge,lasso,svm")  # Compiles the solvers.
        header("", "Today", "0.1.0", "Ratio", "TSS today", "TSS then")
        for label, arguments in COMMANDS.items():
            if re.search(os.environ.get("BENCH_COMMANDS", ""), label):
                filled = [argument.format(folder=folder) for argument in arguments]
                today, then = (quickest(tree, store, filled) for tree, store in stores.items())
                times = [f"{one.seconds:.2f} s, {one.driver_bytes / 1e9:.2f} GB" for one in (today, then)]
                row(f"`{label}`", *times, f"{then.seconds / today.seconds:.1f}x", tss(today), tss(then))
