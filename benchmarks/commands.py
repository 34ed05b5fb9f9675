"""`make bench-commands`: every feature through every interface, on a small input and on ten times as much.

The tables are simulated, and the larger has the paper's 1.2 M records. The images are links to the real records of
March 2012. Each figure is from a new process, the quickest of three if it takes under 3 s. Python's is the call
alone, after the imports.
"""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import flareless
from benchmarks.measure import DATA, command, header, program, row
from tests.rows import write_rows
from tests.services import JsocServer, NoaaServers

HARPS, ROWS_PER_HARP, IMAGES, FETCHED_DAYS = 150, 800, 260, 3
REPEATS = int(os.environ.get("BENCH_REPEATS", 2))
FUNCTION = "def mine(records):\n    return records.usflux.rolling('24h').mean()\n"
IN_PYTHON = """
import json, sys, time, flareless, pandas
function, arguments = getattr(flareless, sys.argv[1]), json.loads(sys.argv[2])
start = time.perf_counter()
function(*arguments.pop("_"), **arguments)
print(time.perf_counter() - start)
"""


def features(last_day):
    """(name, function, positional arguments, options). A store called "new" is empty, or holds only the images."""
    period = {"start": "2011-01-01", "end": last_day}
    middle = str(pd.Series(pd.to_datetime(list(period.values()))).mean().date())
    return [
        ("ingest keywords", "ingest", ["keywords", "records.csv"], {"store": "new"}),
        ("ingest flares", "ingest", ["flares", "flares.csv"], {"store": "new"}),
        ("ingest images", "ingest", ["images", "images"], {"store": "new"}),
        ("ingest features, a table", "ingest", ["features", "mine.csv"], {"store": "tables"}),
        ("ingest features, a function", "ingest", ["features", "mine.py"], {"store": "tables"}),
        ("fetch", "fetch", [], {"store": "new", "start": "2012-01-01", "end": "2012-02-01"}),
        ("featurize --dry-run", "featurize", [], {"store": "new", "mask": "bitmap", "dry_run": True}),
        ("featurize", "featurize", [], {"store": "new", "mask": "bitmap"}),
        ("featurize, nothing to do", "featurize", [], {"store": "pictures", "mask": "bitmap"}),
        ("featurize, a function", "featurize", [], {"store": "new", "mask": "bitmap", "features": "pixels.py:flux"}),
        ("export canvases", "export", ["canvases", "out.arrow"], {"store": "pictures"}),
        ("export features, images", "export", ["features", "out.parquet"], {"store": "pictures"}),
        ("status, images", "status", [], {"store": "pictures"}),
        ("status", "status", [], {"store": "tables"}),
        ("sources", "sources", [], {"store": "tables"}),
        ("export dataset", "export", ["dataset", "out.parquet"], {"store": "tables", "features": "physical+history"}),
        ("export dataset, CSV", "export", ["dataset", "out.csv"], {"store": "tables", "features": "physical+history"}),
        ("evaluate", "evaluate", [], {"store": "tables"}),
        *((f"evaluate, {one}", "evaluate", [], {"store": "tables", "model": one}) for one in ("lasso", "rff")),
        *(
            (f"evaluate, 10 folds of {one}", "evaluate", [], {"store": "tables", "model": one, "folds": 10})
            for one in ("logistic", "svm")
        ),
        ("evaluate --window, split at a date", "evaluate", [], {"store": "tables", "window": "12h", "split": middle}),
        ("report", "report", [], {"store": "tables"}),
        ("reproduce jonas", "reproduce", ["jonas"], {"store": "tables", "end": last_day}),
        ("reproduce bobra", "reproduce", ["bobra"], {"store": "tables", "end": last_day}),
        ("train", "train", [], {"store": "tables", "out": "model.json"}),
        ("forecast --at", "forecast", [], {"store": "tables", "at": "2011-02-01"}),
        ("forecast, hourly", "forecast", [], {"store": "tables", "every": "1h", "out": "hourly.csv", **period}),
        ("verify", "verify", ["hourly.csv"], {"store": "tables"}),
    ]


MAKE = {
    "featurize": ["featurize", "STORE=new", "MASK=bitmap"],
    "reproduce bobra": ["bobra", "STORE=tables", "KEYWORDS=", "FLARES=", "REGIONS=", "CATALOGUE="],
}


def lay_out(times):
    """The inputs, in the working folder. Returns the last day of the tables."""
    write_rows("tables", HARPS * times, ROWS_PER_HARP, step=720_000, seed=8)
    for table in ("records", "flares"):
        flareless.export(table, f"{table}.csv", store="tables")
    records = pd.read_csv("records.csv", usecols=["harpnum", "time", "usflux"])
    records.rename(columns={"usflux": "x"}).to_csv("mine.csv", index=False)
    Path("mine.py").write_text(FUNCTION)
    Path("pixels.py").write_text("def flux(record):\n    return abs(record.br[record.mask]).sum()\n")
    link_images(IMAGES * times)
    flareless.ingest("images", "images", store="registered")
    shutil.copytree("registered", "pictures")
    flareless.featurize(store="pictures", mask="bitmap")
    flareless.forecast(store="tables", start="2011-01-01", end=records.time.max(), every="1h", out="hourly.csv")
    return records.time.max()[:10]


def link_images(count):
    """Without HARPNUM in its header, a file's name says whose it is."""
    stems = [str(path).removesuffix(".Bt.fits") for path in sorted(DATA.glob("sharp/march2012/*.Bt.fits"))]
    stems = [stem for stem in stems if Path(f"{stem}.bitmap.fits").exists()]
    for folder in ("images", "originals"):
        os.mkdir(folder)
    for number, stem in enumerate(stems):
        for path in Path(stem).parent.glob(f"{Path(stem).name}.*.fits"):
            original = Path("originals", path.name)
            original.write_bytes(path.read_bytes().replace(b"HARPNUM =", b"HARPNUM_="))
            for slot in range(count // len(stems)):
                tai = (np.datetime64("2012-03-06T00:00") + 12 * slot).item()
                os.link(original, f"images/{number + 1}.{tai:%Y%m%d_%H%M%S}_TAI{''.join(path.suffixes[-2:])}")


def timed(name, function, positional, options, makefile):
    flags = [
        part
        for key, value in options.items()
        for part in [f"--{key.replace('_', '-')}", value][: 1 + (value is not True)]
    ]
    ways = [
        lambda: command(function, *positional, *flags),
        lambda: program(sys.executable, "-c", IN_PYTHON, function, json.dumps(options | {"_": positional})),
    ]
    if name in MAKE:
        ways.append(lambda: program("make", "-f", makefile, "-o", "install", f"VENV={sys.prefix}", *MAKE[name]))

    def afresh(way):
        for folder in ("new", "tables/own_features", "tables/results"):
            shutil.rmtree(folder, ignore_errors=True)
        Path("tables/status.json").unlink(missing_ok=True)
        if function == "featurize":
            shutil.copytree("registered", "new")
        return way()

    def quickest(way):
        first = afresh(way)
        return min(
            [first, *(afresh(way) for _ in range(REPEATS if first.seconds < 3 else 0))], key=lambda run: run.seconds
        )

    runs = list(map(quickest, ways))
    make = f"{runs[2].seconds:.1f} s" if name in MAKE else ""
    peak = max(runs[0].driver_bytes, runs[0].worker_bytes)
    return [f"{runs[0].seconds:.2f} s", f"{float(runs[1].stdout):.2f} s", make, f"{peak / 1e9:.2f} GB"]


def main(only):
    makefile, cells = Path("Makefile").absolute(), {}
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), JsocServer() as jsoc, NoaaServers():
            for at in pd.date_range("2012-01-01", periods=120 * FETCHED_DAYS * times, freq="12min"):
                for harp in range(1, 9):
                    jsoc.add_sharp(harp, at, USFLUX=1e22)
            for name, *call in features(lay_out(times)):
                if re.search(only, name):
                    cells.setdefault(name, []).extend(timed(name, *call, makefile))
                    print(name, *cells[name], file=sys.stderr)
    header("", *(f"{size}: {way}" for size in ("Small", "10x") for way in ("command", "Python", "make", "memory")))
    for name, figures in cells.items():
        row(f"`{name}`", *figures)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        header("", "Command", "Memory")
        for arguments in (["--help"], ["demo"]):
            run = command(*arguments)
            row(f"`{arguments[0]}`", f"{run.seconds:.2f} s", f"{max(run.driver_bytes, run.worker_bytes) / 1e9:.2f} GB")


if __name__ == "__main__":
    main("|".join(sys.argv[1:]))
