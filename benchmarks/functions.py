"""A user's function beside `computed`, and eight shards at once, all through the command on copies of HARP 377."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import flareless
from benchmarks.measure import DATA, header, row
from flareless.store import columns
from flareless.store.contents import feature_rows
from flareless.store.store import Store
from tests.real_files import HARP_377, SEGMENTS

FEW, MANY, SHARDS = 80, 1680, 8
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


def seconds(ingested, features):
    """Of one worker, on a fresh copy of the store."""
    with tempfile.TemporaryDirectory() as folder:
        store, began = shutil.copytree(ingested, f"{folder}/store"), time.perf_counter()
        assert featurize(store, features).wait() == 0
        taken = time.perf_counter() - began
        [rows] = feature_rows.index(Store(store)).values()
        assert columns.array(rows, "computed").all()
        return taken


def main():
    if not (DATA / "sharp").is_dir():
        return print(f"\nPixel functions are skipped: no data in {DATA}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "mine.py").write_text(FUNCTIONS)
        for count in (FEW, MANY):
            flareless.ingest("images", copies_of_377(folder, count), store=folder / str(count))
        cases = {
            "`computed`": "computed",
            "A sum over Br and the mask": f"{folder}/mine.py:flux",
            "The means of all six segments": f"{folder}/mine.py:everything",
            "`examples/pil.py`": f"{EXAMPLE}:pil",
        }
        times = {case: np.full(2, np.inf) for case in cases}
        for _ in range(2):
            for case, features in cases.items():
                taken = [seconds(folder / str(count), features) for count in (FEW, MANY)]
                times[case] = np.minimum(times[case], taken)
        each = {case: (many - few) / (MANY - FEW) for case, (few, many) in times.items()}
        header("One worker", f"{FEW} records", "Each further record", "Against `computed`")
        for case, (few, _) in times.items():
            row(case, f"{few:.1f} s", f"{1000 * each[case]:.1f} ms", f"{each[case] / each['`computed`']:.2f}")

        store, os.environ["CALLS"] = str(folder / str(MANY)), str(folder / "calls")
        shards = [featurize(store, f"{folder}/mine.py:logged", "--shard", f"{k}/{SHARDS}") for k in range(SHARDS)]
        assert not any(shard.wait() for shard in shards)
        calls = (folder / "calls").read_text().splitlines()
        header(f"{SHARDS} shards at once", "Calls of the function", "Distinct records", "Rows written")
        row(f"{MANY} records", len(calls), len(set(calls)), len(feature_rows.every_row(Store(store))))
