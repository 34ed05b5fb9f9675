"""A user's function beside `computed`, and eight shards at once, on copies of HARP 377."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import flareless
from benchmarks.measure import DATA, best_times, header, row
from flareless.featurizing import plan, task
from flareless.featurizing.families import registry
from flareless.featurizing.families.function import TIMEOUT
from flareless.store import columns
from flareless.store.contents import feature_rows, recipes
from flareless.store.store import Store
from tests.real_files import HARP_377, SEGMENTS

RECORDS, SHARDS = 400, 8
FUNCTIONS = """
import os

def flux(record):
    return abs(record.br[record.mask]).sum()

def everything(record):
    return sum(getattr(record, name).mean() for name in "br bp bt bitmap conf_disambig magnetogram".split())

def logged(record):
    with open(os.environ["CALLS"], "a") as calls:
        print(record.harpnum, record.time, file=calls)
    return record.bitmap.sum()
"""
EXAMPLE = Path(__file__).parents[1] / "examples" / "pil.py"


def copies_of_377(folder, count):
    """A folder of links, eight records to a time slot."""
    images = folder / f"copies-{count}"
    images.mkdir()
    for segment in SEGMENTS:
        content = (DATA / f"sharp/harp377/{HARP_377}.{segment}.fits").read_bytes()
        # Without HARPNUM in the header, the name says whose file it is.
        (folder / f"{segment}-{count}").write_bytes(content.replace(b"HARPNUM =", b"HARPNUM_="))
        for index in range(count):
            tai = np.datetime64("2011-02-15T02:00") + 12 * (index // 8)
            name = f"{index % 8 + 1}.{tai.item():%Y%m%d_%H%M%S}_TAI.{segment}.fits"
            os.link(folder / f"{segment}-{count}", images / name)
    return images


def featurize(store, features, *options):
    command = [sys.executable, "-m", "flareless", "featurize", "--store", store, "--features", features, *options]
    return subprocess.Popen([*command, "--workers", "1"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def first_run(store, features):
    """The seconds of the whole command, trial included."""
    began = time.perf_counter()
    assert featurize(store, features, "--end", "2011-02-15T03:55").wait() == 0
    return time.perf_counter() - began


def worker_on(store, name):
    """What a worker does for all the records: reading, computing and writing."""
    family = registry.load(store, recipes.pick(recipes.stored(store), name).hash)
    planned = plan.make_plan(store, [family])
    records = planned.records.append_column(TIMEOUT, pa.repeat(20.0, RECORDS))
    [whole] = plan.write_tasks(store, f"scratch/{name}", planned, records, np.array([0, RECORDS]))
    return functools.partial(task.run_task, whole)


def main():
    if not (DATA / "sharp").is_dir():
        return print(f"\nPixel functions are skipped: no data in {DATA}")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "mine.py").write_text(FUNCTIONS)
        store, os.environ["CALLS"] = str(folder / "store"), str(folder / "calls")
        flareless.ingest("images", copies_of_377(folder, RECORDS), store=store)
        cases = {
            "computed": ("`computed`", "computed"),
            "flux": ("A sum over Br and the mask", f"{folder}/mine.py:flux"),
            "everything": ("The means of all six segments", f"{folder}/mine.py:everything"),
            "pil": ("`examples/pil.py`", f"{EXAMPLE}:pil"),
        }
        first = {name: first_run(store, features) for name, (_, features) in cases.items()}
        best = best_times(3, time.process_time, **{name: worker_on(Store(store), name) for name in cases})
        assert all(columns.array(rows, "computed").all() for rows in feature_rows.index(Store(store)).values())
        header("HARP 377", "A record, CPU time", "Against `computed`", "The command, on 80 records")
        for name, (label, _) in cases.items():
            each, ratio = 1000 * best[name] / RECORDS, best[name] / best["computed"]
            row(label, f"{each:.1f} ms", f"{ratio:.2f}", f"{first[name]:.1f} s")

        rows_before = len(feature_rows.every_row(Store(store)))
        shards = [featurize(store, f"{folder}/mine.py:logged", "--shard", f"{k}/{SHARDS}") for k in range(SHARDS)]
        assert not any(shard.wait() for shard in shards)
        calls = (folder / "calls").read_text().splitlines()
        header(f"{SHARDS} shards at once", "Calls of the function", "Distinct records", "Rows written")
        row(f"{RECORDS} records", len(calls), len(set(calls)), len(feature_rows.every_row(Store(store))) - rows_before)
