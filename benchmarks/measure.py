"""Timing and memory, measured the same way for us and for each peer."""

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

DATA = Path(os.environ.get("FLARELESS_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")


def paper_tables(store):
    import flareless

    flareless.ingest("keywords", DATA / "keywords/sharp_cea_720s_2010-2014.tar.gz", store=store)
    flareless.ingest("flares", DATA / "flares/hek_2010-2019.csv", store=store)
    flareless.ingest("regions", DATA / "regions/all_harps_with_noaa_ars.txt", store=store)


def seconds(work, clock=time.perf_counter):
    start = clock()
    work()
    return clock() - start


def best_times(rounds, clock=time.perf_counter, **contenders):
    """Each one's least time. They take turns, so that a busy spell of the machine falls on all of them."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            spent = time.perf_counter()
            # Quick contenders run for about as long a turn as slow ones.
            while len(times[name]) == 0 or time.perf_counter() - spent < 0.5:
                times[name].append(seconds(work, clock))
    return {name: min(taken) for name, taken in times.items()}


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    driver_bytes: int
    worker_bytes: int
    stdout: str
    stderr: str


def command(*arguments, module="flareless"):
    return program(sys.executable, "-m", module, *arguments)


def program(*arguments):
    """Run a program, sampling the peak resident memory of it and of its largest descendant."""

    def sample():
        for turn in itertools.count():
            with contextlib.suppress(psutil.Error):
                peaks[0] = max(peaks[0], process.memory_info().rss)
                for child in process.children(recursive=True) if turn % 10 == 9 else ():
                    peaks[1] = max(peaks[1], child.memory_info().rss)
            if ended.wait(0.01):
                return

    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start, peaks, ended = time.perf_counter(), [0, 0], threading.Event()
        process = psutil.Popen(list(map(str, arguments)), stdout=out, stderr=errors)
        threading.Thread(target=sample).start()
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - start
        ended.set()
        out.seek(0)
        errors.seek(0)
        run = Run(elapsed, usage.ru_utime + usage.ru_stime, *peaks, out.read(), errors.read())
    if status:
        raise subprocess.SubprocessError(run.stderr)
    return run


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
