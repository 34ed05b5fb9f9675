"""The paper's archive, made up: its catalogue for the real planner, and its cost in the simulated cloud."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.fanout.backends.aws import Lambda
from flareless.featurizing import estimate
from flareless.featurizing import plan as planning
from flareless.featurizing.recipe_file import read_recipes
from flareless.store import columns, schemas
from flareless.store.contents import feature_rows
from flareless.store.store import Store
from tests.fanout import simulation

SLOTS, REGIONS = 157_500, 8
RECORDS, ARCHIVE_BYTES, FRAME_BYTES = SLOTS * REGIONS, 7.3e12, 10e6
SEGMENTS = ("Br", "Bp", "Bt", "bitmap", "conf_disambig", "magnetogram")
WAVELENGTHS = (171, 193, 1600)
SEGMENT_BYTES = (ARCHIVE_BYTES - 3 * SLOTS * FRAME_BYTES) / RECORDS / 5
# A header and up to three bands of rows, which cover half of the frame.
GETS_PER_FRAME, FRAME_SHARE = 4, 0.5
LATENCY, BANDWIDTH, REQUEST_CPU, COLD_START = 0.03, 75e6, 0.0015, 4.0
BANKS, VALUES, FUNCTIONS = 4, 8192, Lambda.default_workers
# What the driver reads: a feature object's narrow columns, and each record's line in the lists of canvases.
INDEX_GETS, INDEX_BYTES, LISTED_BYTES = 6, 150e3, 25


def banks(folder: Path, seed: int, mask: str | None = None) -> list:
    """The paper's four banks, with other random filters for each seed."""
    sections = "".join(f"[{name}]\nseed = {seed}\n" for name in ("hmi", *(f"aia{one}" for one in WAVELENGTHS)))
    (folder / "recipe.toml").write_text(f'[aia]\ncalibration = "none"\n{sections}')
    return [family for family in read_recipes(folder / "recipe.toml", mask)[0].families.values() if family.canvas]


def _files(count: int, size: float, name: str) -> dict:
    numbers = pc.utf8_lpad(pa.array(np.arange(count)).cast(pa.string()), 24, "0")
    source = pc.binary_join_element_wise("s3://archive/sdo/hmi.sharp_cea_720s", numbers, f"{name}.fits", ".")
    return {"source": source, "stamp": np.arange(count, dtype=np.uint64), "size": np.full(count, int(size))}


def write_catalogue(folder: Path) -> None:
    store, rng = Store.open(folder, create=True, simulated=True), np.random.default_rng(0)
    slots = 1_272_672_000_000 + 720_000 * np.arange(SLOTS)
    keys = {"time": np.repeat(slots, REGIONS), "harpnum": (np.arange(RECORDS) % REGIONS + np.arange(RECORDS) // 4000)}
    keys["harpnum"] = keys["harpnum"].astype(np.int32)
    numbers = {name: rng.random(RECORDS) for name in ("obs_vr", *schemas.PATCH_GEOMETRY)}
    store.add(
        schemas.RECORDS, columns.build(schemas.RECORDS.schema, keys | numbers | {"quality": np.zeros(RECORDS, int)})
    )
    for name in SEGMENTS:
        cells = (
            _files(RECORDS, SEGMENT_BYTES, name)
            | keys
            | {"segment": pa.repeat(name, RECORDS), "registered": keys["time"]}
        )
        store.add(schemas.SEGMENT_FILES, columns.build(schemas.SEGMENT_FILES.schema, cells))
    for wavelength in WAVELENGTHS:
        cells = _files(SLOTS, FRAME_BYTES, str(wavelength)) | {
            "time": slots,
            "wavelength": np.full(SLOTS, wavelength, np.int32),
        }
        cells |= {name: np.full(SLOTS, 4096, np.int32) for name in ("width", "height")}
        cells |= {name: rng.random(SLOTS) for name in ("exptime", *schemas.FRAME_GEOMETRY)}
        store.add(schemas.FRAMES, columns.build(schemas.FRAMES.schema, cells))


def plan(store: Store) -> dict:
    """All that a driver does before its first call. Gives the tasks' sizes, and what it expects of a record."""
    families = banks(Path(store.root), 0)
    planned = planning.make_plan(store, families)
    missing = planned.missing(feature_rows.index(store))
    assert planning.places(planned, missing) == ["s3://archive/"]
    load = estimate.load(families, missing, planned.frames, remote=True)
    bounds = planning.task_bounds(columns.array(missing, "time"), load, VALUES, FUNCTIONS, remote=True)
    tasks = planning.write_tasks(store, "scratch/plan", planned, missing, bounds, remote=True)
    return {"sizes": [task.size for task in tasks], "seconds": load.seconds.mean(), "puts": tasks[0].puts}


@dataclass(frozen=True)
class Pass:
    """For a record: the seconds that it takes and that the planner expects, its GETs, and the bytes that it writes."""

    sizes: list[int]
    seconds: float
    expected_seconds: float
    gets: float
    written: float
    puts_a_call: int
    first_read_seconds: float


def passes(planned: dict, costs: dict, table_bytes: int) -> dict:
    segments, frames = 5, len(WAVELENGTHS) / REGIONS
    gets, size = segments + frames * GETS_PER_FRAME, segments * SEGMENT_BYTES + frames * FRAME_SHARE * FRAME_BYTES
    # The archive's files are larger than the measured records', and the difference must be decoded too.
    computing = costs["first"]["seconds"] + max(0, size - costs["first"]["bytes"]) * costs["decode_per_byte"]
    # A slot waits once for its segments and once for each request to a frame. Three slots are under way.
    slot = REGIONS * (size / BANDWIDTH + computing) + (3 + len(WAVELENGTHS) * GETS_PER_FRAME) * LATENCY
    seconds = max(computing + gets * REQUEST_CPU, size / BANDWIDTH, slot / REGIONS / 3)
    stored, rows, first_slot = costs["canvas_bytes"], 4 * VALUES, REGIONS * segments * SEGMENT_BYTES / BANDWIDTH
    first = Pass(planned["sizes"], seconds, planned["seconds"], gets, rows + stored, planned["puts"], first_slot)
    found = {"first pass": simulate(first, 10, table_bytes)}
    found["first pass, if the bucket had no limit"] = simulate(first, 10, table_bytes, gets_per_second=1e9)

    objects = BANKS * found["first pass"]["calls"]
    each = np.full(RECORDS, costs["second"]["seconds"])
    times = np.arange(RECORDS) // REGIONS
    sizes = np.diff(planning.task_bounds(times, estimate.Load(each, each, each), VALUES, FUNCTIONS, remote=True))
    gets = (objects + BANKS * len(sizes)) / RECORDS + stored / 2**23  # Each object that is touched, 8 MiB at a time.
    seconds = max(costs["second"]["seconds"] + gets * REQUEST_CPU, stored / BANDWIDTH)
    second = Pass(sizes.tolist(), seconds, seconds, gets, rows, 1, BANKS * 2**23 / BANDWIDTH)
    known = table_bytes + BANKS * RECORDS * LISTED_BYTES
    for budget in (10, 2, 1):
        found[f"second recipe, capped at ${budget}"] = simulate(second, budget, known, driver_gets=objects)
    return found


def simulate(work: Pass, budget: float, driver_bytes: float, driver_gets: int = 0, gets_per_second=5500.0) -> dict:
    """The real scheduler on a simulated Lambda. Reads overlap computing, but for a task's first."""
    rng = np.random.default_rng(0)

    class Measured(simulation.Driver):
        def demand(self, span):
            return simulation.Demand(span.size * work.expected_seconds, span.size * work.gets, work.puts_a_call)

        def start_up(self) -> float:
            if not self.warm:
                return COLD_START
            self.warm -= 1
            return 0.0

        def pace(self) -> float:
            return work.seconds * rng.lognormal(-0.02, 0.2)  # Regions and hosts differ, about that mean.

        def idle(self, done: int) -> float:
            requests = (6 + work.puts_a_call) * LATENCY
            return 0.05 + requests + work.first_read_seconds + done * work.written / BANDWIDTH

    world = simulation.World(0, "aws", simulation.Faults(), simulation.Limits(gets_per_second, FUNCTIONS))
    world.gets_each, world.puts_each_call = work.gets, work.puts_a_call
    edges = np.cumsum([0, *work.sizes]).tolist()
    spans = list(map(simulation.Span, edges[:-1], edges[1:]))
    driver = Measured(world, lambda: spans if len(world.rows) < RECORDS else [], budget, FUNCTIONS)
    driver.gets_per_second = gets_per_second
    began = world.now
    status = driver.main()
    calls = driver.session.calls
    own = (calls * INDEX_GETS + driver_gets) * simulation.GET + (calls * INDEX_BYTES + driver_bytes) * simulation.EGRESS
    return {
        "status": status,
        "records": len(world.rows),
        "calls": calls,
        "most_at_once": driver.widest,
        "minutes": (world.now - began) / 60,
        "usd": driver.bill + own,
        "usd_compute": driver.billed_seconds * simulation.PER_SECOND["aws"],
        "share_on_records": driver.useful_seconds / driver.billed_seconds,
        "seconds_a_record": work.seconds,
        "gets_a_record": work.gets,
    }
