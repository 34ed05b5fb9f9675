"""The fan-out's figures: `python -m benchmarks.cloud [records] [archive] [dry-run] [calls] [image]`."""

from __future__ import annotations

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import flareless
from benchmarks import cloud_archive, measure
from benchmarks.measure import DATA
from flareless.fanout.worker.cores import WORKER_ENVIRONMENT
from flareless.featurizing import plan as planning
from flareless.featurizing import task
from flareless.featurizing.extract import Prepared
from flareless.featurizing.recipe_file import read_recipes
from flareless.store import schemas
from flareless.store.contents import feature_rows
from flareless.store.store import Store
from lambdas.warm import PROCESSORS


def least_seconds(function, *arguments):
    """The least processor time of five tries, which a busy machine disturbs least."""
    return min(measure.seconds(lambda: function(*arguments), time.process_time) for _ in range(5))


def real_store(folder: Path) -> Store:
    flareless.ingest("images", [DATA / "sharp/march2012", DATA / "sharp/harp377"], store=folder)
    return Store.open(folder)


def record_costs(folder: str) -> None:
    """Print the mean seconds and bytes of the real records. Run in a process that is set to AVX2."""
    from flareless.features.canvas import IN_REGION, bounding_box
    from flareless.fits.image import FitsImage

    families = read_recipes("paper", "bitmap")[0].families
    hmi, computed, *aia = (Prepared(families[name]) for name in ("hmi", "computed", "aia171", "aia193", "aia1600"))
    plan = planning.make_plan(real_store(Path(folder)), [hmi.recipe, computed.recipe], schemas.ALL_TIME)
    costs = []
    for record in plan.records.to_pylist():
        if task.extract([record], [], [hmi])[0][2].values is None:
            continue
        bitmap = FitsImage.from_bytes(Path(record["bitmap_uri"]).read_bytes()).pixels()
        box = bounding_box(bitmap >= IN_REGION)
        costs.append(
            {
                "hmi": (alone := least_seconds(task.extract, [record], [], [hmi])),
                "computed": least_seconds(task.extract, [record], [], [hmi, computed]) - alone,
                "aia": cloud_archive.aia_seconds(record, box, aia, least_seconds),
                "bytes": sum(record[f"{name}_size"] for name in hmi.recipe.segments),
            }
        )
    means = {name: float(np.mean([one[name] for one in costs])) for name in costs[0]}
    frame = (DATA / "aia/synoptic/AIA20140101_0000_0171.fits").read_bytes()
    decoding = least_seconds(lambda: FitsImage.from_bytes(frame).pixels()) / len(frame)
    print(json.dumps(means | {"records": len(costs), "aia_decode_per_byte": decoding}))


def in_process(function: str, *arguments: object, **environment: str) -> dict:
    code = f"import sys, benchmarks.cloud as c; c.{function}(*sys.argv[1:])"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return json.loads(subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True).stdout)


def records(folder: Path) -> dict:
    return in_process("record_costs", folder, **PROCESSORS[platform.machine()], **WORKER_ENVIRONMENT)


def plan_costs(folder: str) -> None:
    began, busy = time.perf_counter(), time.process_time()
    sizes = cloud_archive.plan(Store.open(folder))
    seconds = {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time() - busy}
    # ru_maxrss would carry the parent's peak over.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print(json.dumps(seconds | {"peak_gb": int(peak.split()[1]) * 1024 / 1e9, "sizes": sizes}))


def archive(folder: Path) -> dict:
    """Plan a made-up catalogue of the paper's size, and run its tasks in the simulated cloud."""
    costs = records(folder / "real")
    cloud_archive.write_catalogue(folder / "paper")
    planned = in_process("plan_costs", folder / "paper")
    sizes = planned.pop("sizes")
    runs = {
        "paper's four families": cloud_archive.simulate(sizes, costs, computed=False, budget=10),
        "with computed": cloud_archive.simulate(sizes, costs, computed=True, budget=10),
    }
    return {"per record": costs, "planning": planned | {"tasks": len(sizes)}, **runs}


def dry_run(folder: Path) -> dict:
    from flareless.jobs.demo import simulate

    found = {}
    stores = {"real": (real_store(folder / "real"), "bitmap"), "simulated": (simulate(folder / "sun", 32, 10), None)}
    for name, (store, mask) in stores.items():
        expected = flareless.featurize(store=store.root, mask=mask, dry_run=True).estimate
        rehearsed = flareless.featurize(store=store.root, mask=mask, budget=1).cost_usd
        found[name] = {"records": expected.records, "dry": expected.usd, "rehearsal": rehearsed}
        found[name]["error"] = expected.usd / rehearsed - 1
    return found


def calls(folder: Path) -> dict:
    """Over 2,000 calls of one record each, against the same records computed in turn in this process."""
    from flareless.jobs.demo import simulate

    store, recipe = simulate(folder, regions=96, slots=21), read_recipes("paper")[0].families["hmi"]
    began = time.perf_counter()
    result = flareless.featurize(store=folder, features="hmi", records_per_task=1)
    seconds = time.perf_counter() - began
    ready, planned = [Prepared(recipe)], planning.make_plan(store, [recipe], schemas.ALL_TIME).records
    serial = np.array([task.extract([record], [], ready)[0][2].values for record in planned.to_pylist()])
    fanned = feature_rows.values(store, feature_rows.index(store)[recipe.hash], serial.shape[1])
    identical = bool(np.array_equal(serial, fanned))
    return {"calls": result.calls, "done": result.done, "seconds": seconds, "identical": identical}


def image(folder: Path) -> dict:
    """Run the clouds' tests with workers in a clean environment that has only the image's requirements."""
    from lambdas.context import write_context

    write_context(folder / "context")
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    files = ["-r", folder / "context/requirements.txt", "-c", folder / "context/constraints.txt"]
    subprocess.run([folder / "env/bin/pip", "install", "--quiet", "--no-compile", *files, "awslambdaric"], check=True)
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "tests/fanout",
        "-k",
        "honest_cost or submitted or compiles or on_lambda",
    ]
    subprocess.run(tests, env=os.environ | {"FLARELESS_TEST_WORKER_PYTHON": str(folder / "env/bin/python")}, check=True)
    return {"megabytes": sum(path.stat().st_size for path in (folder / "env").rglob("*") if path.is_file()) / 1e6}


def main(names: list[str]) -> None:
    parts = {"records": records, "archive": archive, "dry-run": dry_run, "calls": calls, "image": image}
    for name in names or list(parts)[1:]:
        folder = Path(tempfile.mkdtemp(prefix="flareless-bench-"))
        try:
            print(name, json.dumps(parts[name](folder), indent=1), flush=True)
        finally:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main(sys.argv[1:])
