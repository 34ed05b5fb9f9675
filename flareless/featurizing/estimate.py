"""What featurizing should take. Estimates size tasks and inform the user; the cap never rests on them."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flareless.fanout.budget.tariff import Tariff
from flareless.fanout.calls import Demand
from flareless.featurizing import kept_canvases, task
from flareless.featurizing.families.base import Family
from flareless.store import columns
from flareless.store.columns import Array
from flareless.store.contents import canvases
from flareless.store.storage import meter
from flareless.store.store import Store

# One AVX2 core on real records at the paper's settings, rounded up from `python -m benchmarks.cloud records`.
_DECODE_SECONDS_PER_BYTE = 5e-9
_UNPACK_SECONDS_PER_BYTE = 2e-9
# Assumed of a cloud.
BYTES_PER_SECOND = 75e6
CLOUD_CALL_SECONDS = 0.9
COLD_START_SECONDS = 4.0
_REQUEST_CPU_SECONDS = 0.0015
_LOCAL_CALL_SECONDS = 0.06
_GETS_PER_FRAME = 4
_SAMPLE_SECONDS = 3


@dataclass(frozen=True)
class Estimate:
    """`seconds` is the time to wait, and `usd` is at Lambda's prices on localhost."""

    records: int
    bytes: int
    calls: int
    seconds: float
    usd: float


@dataclass(frozen=True)
class Load:
    """For each record: seconds of one core, GETs and bytes. For each call: PUTs."""

    seconds: Array
    gets: Array
    size: Array
    puts: int = 1


def load(families: Sequence[Family], records: pa.Table, frames: pa.Table, remote: bool) -> Load:
    """`records` are in time order, with a null fingerprint for each recipe that they do not need."""
    seconds, gets, size = np.zeros((3, len(records)))
    unserved = {family: kept_canvases.need_files(records, family) for family in families}
    for segment in {segment for family in families for segment in family.usual_segments}:
        read = np.any([unserved[family] for family in families if segment in family.usual_segments], axis=0)
        file_size = columns.array(records, f"{segment}_size", 0) * read
        gets += file_size > 0
        size += file_size
    sharing = np.diff(columns.run_bounds(columns.array(records, "time")))
    share = np.repeat(1 / sharing, sharing)
    for family in families:
        seconds += records[family.hash].is_valid().to_numpy() * family.seconds
    for rule in {rule for family in families for rule in family.usual_frames if len(frames)}:
        read = np.any([unserved[family] for family in families if rule in family.usual_frames], axis=0)
        gets += read * np.minimum(share * _GETS_PER_FRAME, 2)
        # The regions of a slot cover about half of a frame's rows.
        size += read * np.minimum(share, 0.25) * columns.array(frames, "size").mean() / 2
    stored_gets, stored_size = kept_canvases.reading(records, families)
    seconds += size * _DECODE_SECONDS_PER_BYTE + stored_size * _UNPACK_SECONDS_PER_BYTE
    gets, size = gets + stored_gets, size + stored_size
    if remote:
        seconds = np.maximum(seconds + gets * _REQUEST_CPU_SECONDS, size / BYTES_PER_SECOND)
    drawn = kept_canvases.kinds([family for family in families if unserved[family].any()])
    return Load(seconds, gets, size, 1 + canvases.PUTS * len(drawn))


def timed(expected: Load, families: Sequence[Family], records: pa.Table, frames: pa.Table, store: Store) -> Load:
    """Rescale to this machine, by computing a few time slots from across the period and keeping nothing."""
    bounds = columns.run_bounds(columns.array(records, "time"))
    taken, keeper = columns.array(frames, "time"), kept_canvases.Keeper(families)
    positions: list[int] = []
    with meter.running(meter.Meter(meter.Rates())) as requests, task.computing(families) as computers:
        for number, slot in enumerate(np.random.default_rng(0).permutation(len(bounds) - 1)[:200]):
            sample = records[bounds[slot] : bounds[slot + 1]].to_pylist()
            near = frames[task.frames_near(taken, families, sample[0]["time"], sample[0]["time"])].to_pylist()
            with meter.running(meter.Meter(meter.Rates())):  # A task takes far fewer requests for its stored canvases.
                sample = list(kept_canvases.fetched(store, sample, families))
                if not number:  # The first use of anything is slow.
                    task.extract(sample[:1], near, families)
                    began = time.process_time()
            task.compute_slot(task.open_slot(sample, near, families), computers, keeper)
            positions += range(bounds[slot], bounds[slot + 1])
            if time.process_time() - began > _SAMPLE_SECONDS:
                break
    seconds = time.process_time() - began

    def rescaled(values: Array, found: float) -> Array:
        return values * found / max(values[positions].sum(), 1e-9)

    stored_gets, stored_size = kept_canvases.reading(records, families)
    return Load(
        rescaled(expected.seconds, seconds),
        rescaled(expected.gets - stored_gets, requests.counts[0]) + stored_gets,
        rescaled(expected.size - stored_size, requests.counts[2]) + stored_size,
        expected.puts,
    )


def total(expected: Load, calls: int, workers: int, tariff: Tariff, remote: bool) -> Estimate:
    width = max(1, min(workers, calls))
    seconds = float(expected.seconds.sum()) + calls * (CLOUD_CALL_SECONDS if remote else _LOCAL_CALL_SECONDS)
    starts = 0.0
    if remote:
        starts = COLD_START_SECONDS * (calls if tariff.attempts > 1 else min(width, calls))
    usd = tariff.expected(Demand(seconds + starts, float(expected.gets.sum()) + calls, calls * expected.puts), calls)
    if remote:  # The driver's settling and index.
        usd += tariff.prices.from_outside.of(gets=8 * calls, size=1e5 * calls)
    wait = (seconds + starts) / max(calls, 1) * math.ceil(calls / width)
    return Estimate(len(expected.seconds), int(expected.size.sum()), calls, wait, usd)
