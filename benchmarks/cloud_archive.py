"""The paper's archive, made up: its catalogue for the real planner, and its cost in the simulated cloud."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.features.cutout import Cutout
from flareless.featurizing import estimate
from flareless.featurizing import plan as planning
from flareless.featurizing.recipe_file import read_recipes
from flareless.store import columns, schemas
from flareless.store.contents import feature_rows
from flareless.store.store import Store

SLOTS, REGIONS = 157_500, 8
RECORDS, ARCHIVE_BYTES, FRAME_BYTES = SLOTS * REGIONS, 7.3e12, 10e6
SEGMENTS = ("Br", "Bp", "Bt", "bitmap", "conf_disambig", "magnetogram")
WAVELENGTHS = (171, 193, 1600)
SEGMENT_BYTES = (ARCHIVE_BYTES - 3 * SLOTS * FRAME_BYTES) / RECORDS / 5
# A header and up to three bands of rows, which cover half of the frame.
GETS_PER_FRAME, FRAME_SHARE = 4, 0.5
LATENCY, BANDWIDTH, REQUEST_CPU, COLD_START = 0.03, 75e6, 0.0015, 4.0


def aia_seconds(record, box, banks, least_seconds) -> float:
    """Placing, resampling and filtering one real region in three full-size frames of noise."""
    scale, rng = 0.6, np.random.default_rng(0)
    frame = {"crpix1": 2048.5, "crpix2": 2048.5, "crval1": 0, "crval2": 0, "width": 4096, "height": 4096}
    frame |= {"cd1_1": scale, "cd1_2": 0, "cd2_1": 0, "cd2_2": scale}
    rows, across = Cutout.locate(box, record, frame, 0).window
    pixels = 1000 * rng.random((rows.stop - rows.start, across.stop - across.start), np.float32)

    def features() -> None:
        for bank in banks:
            cutout = Cutout.locate(box, record, frame, 0)
            bank.row(bank.canvas.of_image(cutout.native(pixels * np.float32(0.5))), cutout.native_box)

    return least_seconds(features)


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


def plan(store: Store) -> list[int]:
    """All that a driver does before its first call, for every family. Returns the tasks' sizes."""
    recipes = [
        dataclasses.replace(one, settings=one.settings | {"calibration": "none"} if one.wavelength else one.settings)
        for one in read_recipes("paper")[0].families.values()
    ]
    planned = planning.make_plan(store, recipes, schemas.ALL_TIME)
    missing = planned.missing(feature_rows.index(store))
    assert planning.places(planned, missing) == ["s3://archive/"]
    load = estimate.load(recipes, missing, planned.frames, cloud=True)
    bounds = planning.task_bounds(columns.array(missing, "time"), load, 8217, 1000, cloud=True)
    return [task.size for task in planning.write_tasks(store, "scratch/plan", planned, missing, bounds, cloud=True)]


def simulate(sizes: list[int], costs: dict, computed: bool, budget: float) -> dict:
    """The real scheduler at 1,000 functions. Reads overlap compute but for a task's first slot."""
    from tests.fanout import simulation

    segments, frames = 5 + computed, len(WAVELENGTHS) / REGIONS
    gets, frame_bytes = segments + frames * GETS_PER_FRAME, frames * FRAME_SHARE * FRAME_BYTES
    size = segments * SEGMENT_BYTES + frame_bytes
    # The archive's files are larger than the measured records', and the difference must be decoded too.
    decoding = (size - costs["bytes"]) * costs["aia_decode_per_byte"]
    useful = costs["hmi"] + costs["aia"] + computed * costs["computed"] + decoding
    # A slot waits once for its segments and once for each request to a frame. Three slots are under way.
    slot_seconds = REGIONS * (size / BANDWIDTH + useful) + (3 + len(WAVELENGTHS) * GETS_PER_FRAME) * LATENCY
    each = max(useful + gets * REQUEST_CPU, size / BANDWIDTH, slot_seconds / REGIONS / 3)
    rng = np.random.default_rng(0)

    class Measured(simulation.Driver):
        def start_up(self) -> float:
            cold, self.warm = not self.warm, max(self.warm - 1, 0)
            return COLD_START * cold

        def do(self, ticket, span, mailbox):
            pace = each * rng.lognormal(0, 0.2)  # Regions and hosts differ.
            done = min(span.size, REGIONS * max(1, int(ticket.pace / pace / REGIONS)))
            # Six requests of its own, the fork, the first slot's segments, and the upload of the rows.
            idle = (
                6 * LATENCY + 0.05 + LATENCY + REGIONS * segments * SEGMENT_BYTES / BANDWIDTH + done * 33e3 / BANDWIDTH
            )
            self.useful_seconds += done * pace
            return done * pace + idle, done, None

    world = simulation.World(0, "aws", simulation.Faults(), each, gets)
    edges = np.cumsum([0, *sizes]).tolist()
    spans = list(map(simulation.Span, edges[:-1], edges[1:]))
    driver = Measured(world, lambda: spans if len(world.rows) < RECORDS else [], budget, 1000)
    began = world.now
    status = driver.main()
    calls = driver.session.scheduler.calls
    index = calls * (6 * simulation.GET + 150e3 * simulation.EGRESS)  # The driver reads each object's narrow columns.
    return {
        "status": status,
        "records": len(world.rows),
        "calls": calls,
        "minutes": (world.now - began) / 60,
        "usd": driver.bill + index,
        "usd_compute": driver.billed_seconds * simulation.PER_SECOND["aws"],
        "share_on_records": (share := driver.useful_seconds / driver.billed_seconds),
        "share_computing": share * useful / each,
        "seconds_a_record": {"billed": each, "computing": useful, "network": size / BANDWIDTH},
    }
