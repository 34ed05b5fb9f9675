"""A further real record of a first and of a second `hmi` recipe, through the command, beside the last release."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import last_release
from benchmarks.measure import DATA, header, program, row
from flareless.store.contents import canvases, feature_rows
from flareless.store.store import Store

SEGMENTS = ("Br", "Bp", "Bt", "bitmap")
COPIES = int(os.environ.get("BENCH_COPIES", 100))
ROUNDS = int(os.environ.get("BENCH_ROUNDS", 2))
RECIPES = {"First recipe": "paper", "Second recipe": "gabor"}


def lay_out(folder, copies):
    """Every real record, as links, in each of that many time slots."""
    folder.mkdir(parents=True)
    bitmaps = sorted([*DATA.glob("sharp/march2012/*.bitmap.fits"), *DATA.glob("sharp/harp377/*.bitmap.fits")])
    whole = [one for one in bitmaps if all(Path(str(one).replace("bitmap", name)).exists() for name in SEGMENTS)]
    for harp, bitmap in enumerate(whole, 1):
        for segment in SEGMENTS:
            source, original = Path(str(bitmap).replace("bitmap", segment)), folder.parent / f"{harp}{segment}"
            # Without HARPNUM in the header, the name says whose file it is.
            original.write_bytes(source.read_bytes().replace(b"HARPNUM =", b"HARPNUM_="))
            for slot in np.datetime64("2012-03-06T00:00") + 12 * np.arange(copies):
                os.link(original, folder / f"{harp}.{slot.item():%Y%m%d_%H%M%S}_TAI.{segment}.fits")
    return folder


def passes(tree, images, store):
    """The processor seconds of each recipe in turn, workers included, and the values that they gave."""
    shutil.rmtree(store, ignore_errors=True)
    program(*last_release.python_in(tree, "-m", "flareless", "ingest", "images", images, "--store", store))
    seconds = []
    for recipe in RECIPES.values():
        options = ["--store", store, "--features", "hmi", "--mask", "bitmap", "--recipe", recipe, "--workers", 1]
        seconds.append(program(*last_release.python_in(tree, "-m", "flareless", "featurize", *options)))
    index = feature_rows.index(Store(str(store)))
    values = {
        name: feature_rows.values(Store(str(store)), rows.filter(rows["computed"]), 2048)
        for name, rows in index.items()
    }
    return np.array([[run.cpu_seconds, run.seconds] for run in seconds]), values


def main():
    if not (DATA / "sharp").is_dir():
        return print(f"\nStored canvases are skipped: no data in {DATA}")
    with tempfile.TemporaryDirectory() as scratch, last_release.unpacked() as old:
        trees, store = {"old": old, "new": last_release.TODAY}, Path(scratch, "store")
        least, counts, values = {}, {}, {}
        for copies, rounds in ((1, ROUNDS + 1), (COPIES, ROUNDS)):  # The first round also compiles.
            images = lay_out(Path(scratch, str(copies), "images"), copies)
            for _ in range(rounds):
                for name, tree in trees.items():
                    seconds, values[name] = passes(tree, images, store)
                    least[name, copies] = np.minimum(least.get((name, copies), np.inf), seconds)
            assert all(np.array_equal(values["old"][recipe], rows) for recipe, rows in values["new"].items())
            counts[copies] = len(next(iter(values["new"].values())))
        size = canvases.stored_bytes(Store(str(store))) / counts[COPIES]
    each = {name: (least[name, COPIES] - least[name, 1]) / (counts[COPIES] - counts[1]) for name in trees}
    header(f"A further real record of {counts[COPIES]:,}", "Clock", "flareless", last_release.COMMIT, "Ratio")
    for name, ours, theirs in zip(RECIPES, each["new"], each["old"], strict=True):
        for clock, new, before in zip(("processor", "wall"), ours, theirs, strict=True):
            row(name, clock, f"{1000 * new:.1f} ms", f"{1000 * before:.1f} ms", f"{new / before:.2f}")
    print(f"\nThe values are the same, bit for bit. A stored canvas takes {size / 1000:.0f} kB.")
