"""The real command, with real processes on this machine."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

import flareless
from flareless.errors import FlarelessError, Stopped, UsageError
from flareless.fanout.budget.tariff import Tariff
from flareless.fanout.calls import Demand, Work
from flareless.fanout.session import Session
from flareless.featurizing import task
from flareless.store.contents import spending
from flareless.store.store import Store
from tests.command import command_line, run, run_json
from tests.fanout.conftest import HMI, RECORDS, assert_same_rows, rows_of
from tests.fanout.mischief import DiesOn, SlowBytes, kill_own_handler

ONE_EACH = ("--records-per-task", 1)


def objects_in(root):
    return {path: path.stat().st_mtime_ns for path in Path(root).glob("features/*.parquet")}


def start(root, *arguments, written=0, **options):
    command = command_line("featurize", "--store", root, "--json", *arguments)
    driver = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
    while len(objects_in(root)) < written or not driver.children():
        assert driver.poll() is None, driver.stderr.read()
        time.sleep(0.005)
    return driver


def running(processes):
    alive = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            alive += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return alive


def test_a_run_killed_at_any_moment_keeps_its_rows_leaves_nothing_and_resumes(fresh, serial, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    for number, more in ((signal.SIGKILL, 0), (signal.SIGKILL, 5), (signal.SIGTERM, 5), (signal.SIGINT, 5)):
        written = len(objects_in(fresh)) + more
        driver = start(fresh, *ONE_EACH, written=written, env=os.environ | {"TMPDIR": str(temporary)})
        workers, finished = driver.children(recursive=True), objects_in(fresh)
        driver.send_signal(number)
        driver.communicate()
        assert driver.returncode == (-9 if number == signal.SIGKILL else 3)
        deadline = time.monotonic() + 30
        while (running(workers) or list(temporary.glob("flareless-*"))) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not running(workers)
        assert not list(temporary.glob("flareless-*"))
        assert finished.items() <= objects_in(fresh).items()
    kept = len(objects_in(fresh))
    result = run_json("featurize", "--store", fresh, *ONE_EACH)
    assert (result["reused"], result["done"], result["calls"]) == (kept, RECORDS - kept, RECORDS - kept)
    assert len(objects_in(fresh)) == RECORDS
    assert_same_rows(fresh, serial)


def test_workers_killed_one_by_one_cost_no_record(fresh, serial):
    driver = start(fresh, *ONE_EACH, *HMI, written=3)
    for depth in (-1, -2, 0):  # A task, its handler, and the runner of them all.
        written = len(objects_in(fresh))
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            driver.children(recursive=True)[depth].kill()
        while len(objects_in(fresh)) < written + 3 and driver.poll() is None:
            time.sleep(0.01)
    assert json.loads(driver.communicate()[0])["done"] == RECORDS
    assert_same_rows(fresh, serial)


def test_a_worker_stays_under_a_gigabyte_on_real_records(data, tmp_path):
    folders = [data / "sharp" / name for name in ("march2012", "harp377")]
    flareless.ingest("images", folders, store=tmp_path)
    driver, most = start(tmp_path, "--mask", "bitmap"), 0
    while driver.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            most = max([most, *(worker.memory_info().rss for worker in driver.children(recursive=True))])
        time.sleep(0.005)
    assert json.loads(driver.communicate()[0])["done"] > 10
    assert 50e6 < most < 1e9


def test_a_record_that_kills_its_worker_is_set_aside_alone_and_tried_again_later(fresh, serial, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(task, "run_task", DiesOn(*list(serial["hmi"])[20]))
        result = flareless.featurize(store=fresh, features="hmi")
    assert (result.done, result.set_aside, result.remaining) == (RECORDS - 1, 1, 0)
    assert ["SIGKILL" in reason for reason in result.reasons] == [True]
    assert flareless.featurize(store=fresh, features="hmi").done == 1
    assert_same_rows(fresh, serial)


def test_a_rehearsal_stops_at_its_cap_with_a_spread_sample_and_goes_on(fresh, serial):
    first = run("featurize", "--store", fresh, "--budget", 0.0005, "--json", status=3)
    result = json.loads(first.stdout)
    assert "rehearsal" in first.stderr
    assert 0 < result["done"] < RECORDS
    assert result["cost_usd"] <= 0.0005
    assert result["estimate"]["records"] == result["remaining"] == RECORDS - result["done"]
    times = sorted(time for _, time in serial["hmi"])
    reached = [time for _, time in rows_of(fresh)["hmi"]]
    assert min(reached) < times[RECORDS // 4] and max(reached) >= times[RECORDS // 2]
    second = run("featurize", "--store", fresh, "--budget", 1)
    assert "A new one has a cap of $1" in second.stderr
    assert_same_rows(fresh, serial)
    assert spending.spent_usd(Store.open(fresh)) == 0


def test_drivers_killed_and_doubled_share_one_cap(fresh):
    arguments = (*HMI, *ONE_EACH, "--budget", 0.001)
    killed = start(fresh, *arguments, written=3)
    killed.kill()
    killed.communicate()
    leader = start(fresh, *arguments)
    leader.suspend()
    try:
        second = subprocess.Popen(command_line("featurize", "--store", fresh, *arguments), stderr=subprocess.PIPE)
        assert any(b"Another driver leads" in line for line in second.stderr)
    finally:
        leader.resume()
    output, notes = leader.communicate()
    second.communicate()
    assert b"Joining the open run" in notes
    assert (leader.returncode, second.returncode) == (3, 3)
    store = Store.open(fresh)
    (key,) = store.keys(spending.FOLDER)
    book = spending.Book.decoded(store.read(key), key)
    assert (book.run, len(book.drivers)) == (1, 3)
    assert 0 < json.loads(output)["cost_usd"] <= book.spent
    assert 2 * 5e-6 * len(objects_in(fresh)) < book.spent <= 0.001
    assert len(objects_in(fresh)) == len(rows_of(fresh)["hmi"])


def test_a_reduce_stopped_by_its_cap_goes_on_to_the_same_scores(fresh, monkeypatch):
    options = {"store": fresh, "folds": 4, "goes_class": "C", "test_share": 0.5, "distributed": True}
    worst = Tariff.worst
    # Each call costs its worst, so the cap covers only some of the six.
    monkeypatch.setattr(Tariff, "cost", lambda _self, _receipt, worst: worst)
    monkeypatch.setattr(Tariff, "worst", lambda *arguments: max(0.001, worst(*arguments)))
    with pytest.raises(Stopped, match=r"solve: .* 1 of this step's 4 tasks left"):
        flareless.evaluate("physical", budget=0.0045, **options)
    resumed = flareless.evaluate("physical", budget=0.0045, **options)
    assert resumed.cost_usd == pytest.approx(0.002)
    monkeypatch.undo()
    assert resumed.metrics == flareless.evaluate("physical", **options).metrics
    assert not Store.open(fresh).keys("scratch")


def test_selection_by_region_and_a_changed_file(sun, serial, tmp_path):
    images = shutil.copytree(sun / "simulated/images", tmp_path / "images")
    flareless.ingest("images", images, store=(root := tmp_path / "store"))
    harp = next(iter(serial["hmi"]))[0]
    assert flareless.featurize(store=root, features="hmi", harp=harp).done == 6
    assert {key[0] for key in rows_of(root)["hmi"]} == {harp}
    changed = next(images.rglob(f"*.{harp}.*.Br.fits"))
    os.utime(changed, (1, 1))
    again = flareless.featurize(store=root, features="hmi", harp=[harp])
    assert (again.done, again.reused) == (1, 5)


@pytest.mark.parametrize(
    "options",
    [{"budget": 0}, {"budget": float("nan")}, {"workers": 0}, {"backend": "gcp"}, {"every": "5m"}, {"every": "x"}],
)
def test_senseless_options_are_refused(fresh, options):
    with pytest.raises(UsageError):
        flareless.featurize(store=fresh, **options)


def test_a_large_result_comes_back_and_a_slow_task_gets_more_time(fresh, monkeypatch):
    monkeypatch.setattr("flareless.fanout.budget.tariff._LEAST_SECONDS", 1)
    session = Session(budget=1)
    with session.open(Store.open(fresh), "job"):
        assert session.results("bytes", Work(SlowBytes(), lambda _: Demand(0, 1, 1), SlowBytes), [100_000]) == [
            bytes(100_000)
        ]
    assert session.scheduler.calls > 1


def test_a_call_that_leaves_no_receipt_is_reported_with_how_its_process_ended(store):
    session, work = Session(), Work(kill_own_handler, lambda _: Demand(0, 1, 1), SlowBytes)
    with pytest.raises(FlarelessError, match="its worker was ended by SIGKILL"), session.open(Store(store), "job"):
        session.results("try", work, [1])
