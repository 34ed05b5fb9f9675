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
from benchmarks.canvases import lay_out
from benchmarks.measure import DATA
from flareless.deployment.images import Contents, write_context
from flareless.fanout.worker.cores import WORKER_ENVIRONMENT
from flareless.featurizing import kept_canvases, task
from flareless.featurizing import plan as planning
from flareless.featurizing.recipe_file import read_recipes
from flareless.fits.image import FitsImage
from flareless.store.contents import canvases, feature_rows
from flareless.store.storage import meter
from flareless.store.store import Store
from lambdas.warm import PROCESSORS
from tests import real_files


def least_seconds(work):
    """The least processor time of five tries, which a busy machine disturbs least."""
    return min(measure.seconds(work, time.process_time) for _ in range(5))


def real_store(folder: Path) -> Store:
    flareless.ingest("images", [DATA / "sharp/march2012", DATA / "sharp/harp377"], store=folder)
    return Store.open(folder)


def one_pass(store: Store, families: list) -> dict:
    """A record's seconds and bytes read, when one task does them all."""
    for family in families:
        family.save(store, (family.hash,))
    plan = planning.make_plan(store, families)
    wanted = kept_canvases.located(store, families, plan.records)
    (whole,) = planning.write_tasks(store, "scratch/0", plan, wanted, np.array([0, len(wanted)]))
    with meter.running(meter.Meter(meter.Rates())) as requests:
        task.run_task(whole)
    index = feature_rows.index(store)
    count = min(sum(index[family.hash]["computed"].to_pylist()) for family in families)
    seconds = least_seconds(lambda: task.run_task(whole))
    return {"records": count, "seconds": seconds / count, "bytes": requests.counts[2] / count}


def record_costs(folder: str) -> None:
    """Print what four banks cost on the real records, under simulated AIA frames. Run in a process set to AVX2."""
    images, disk = lay_out(Path(folder, "real/images"), 1), real_files.simulated_disk()
    for path in list(images.iterdir()):  # Under more HARP numbers, so that a task's fixed costs weigh less.
        for prefix in range(100, 800, 100):
            os.link(path, images / f"{prefix}{path.name}")
    when = dict.fromkeys(("T_OBS", "DATE-OBS"), "2012-03-05T23:59:30")
    for wavelength in cloud_archive.WAVELENGTHS:
        header = real_files.level_1_header(DATA, WAVELNTH=wavelength, QUALITY=0, **when)
        real_files.save(images / f"aia{wavelength}.fits", disk, header, compressed=True)
    flareless.ingest("images", images, store=Path(folder, "store"))
    store = Store.open(Path(folder, "store"))
    first, second = (one_pass(store, cloud_archive.banks(Path(folder), seed, "bitmap")) for seed in (0, 1))
    frame = (DATA / "aia/synoptic/AIA20140101_0000_0171.fits").read_bytes()
    decoding = least_seconds(lambda: FitsImage.from_bytes(frame).pixels()) / len(frame)
    stored = canvases.stored_bytes(store) / first["records"]
    print(json.dumps({"first": first, "second": second, "decode_per_byte": decoding, "canvas_bytes": stored}))


def in_process(function: str, *arguments: object, **environment: str) -> dict:
    code = f"import sys, benchmarks.cloud as c; c.{function}(*sys.argv[1:])"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return json.loads(subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True).stdout)


def records(folder: Path) -> dict:
    return in_process("record_costs", folder, **PROCESSORS[platform.machine()], **WORKER_ENVIRONMENT)


def plan_costs(folder: str) -> None:
    began, busy = time.perf_counter(), time.process_time()
    planned = cloud_archive.plan(Store.open(folder))
    seconds = {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time() - busy}
    # ru_maxrss would carry the parent's peak over.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print(json.dumps(seconds | {"peak_gb": int(peak.split()[1]) * 1024 / 1e9, "tasks": planned}))


def archive(folder: Path) -> dict:
    """Plan a made-up catalogue of the paper's size, and run its tasks in the simulated cloud."""
    costs = records(folder)
    cloud_archive.write_catalogue(folder / "paper")
    planning_costs = in_process("plan_costs", folder / "paper")
    tables = sum(Store.open(folder / "paper").sizes("tables").values())
    runs = cloud_archive.passes(planning_costs.pop("tasks"), costs, tables)
    return {"per record": costs, "planning": planning_costs, **runs}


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

    store, family = simulate(folder, regions=96, slots=21), read_recipes("paper")[0].families["hmi"]
    began = time.perf_counter()
    result = flareless.featurize(store=folder, features="hmi", records_per_task=1)
    seconds = time.perf_counter() - began
    planned = planning.make_plan(store, [family]).records
    serial = np.array([task.extract([record], [], [family])[0].row.values for record in planned.to_pylist()])
    fanned = feature_rows.values(store, feature_rows.index(store)[family.hash], serial.shape[1])
    identical = bool(np.array_equal(serial, fanned))
    return {"calls": result.calls, "done": result.done, "seconds": seconds, "identical": identical}


def image(folder: Path) -> dict:
    """Run the clouds' tests with workers in a clean environment that has only the image's requirements."""
    write_context(folder / "context", Contents())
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
        "tests/deployment",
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
