"""Lithops' real aws_lambda backend and our real handler, against mocks on loopback."""

import json
import signal
import subprocess
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import flareless
from flareless.errors import FlarelessError, UsageError
from flareless.featurizing import estimate, task
from flareless.featurizing import plan as planning
from flareless.featurizing.recipe_file import read_recipes
from flareless.store import schemas
from flareless.store.contents import spending
from flareless.store.storage import objects
from flareless.store.storage.bucket import Answered
from flareless.store.store import Store
from tests.command import command_line, run, run_json
from tests.fanout.conftest import HMI, RECORDS, assert_same_rows, rows_of, upload

PER_SECOND = 0.0000166667 * 1769 / 1024


@pytest.fixture(scope="module")
def images(sun, s3):
    s3.create_bucket(Bucket="images")
    return upload(sun, "s3://images/store")


@pytest.fixture
def root(images, bucket):
    """A store of its own, whose images lie in another bucket of the region."""
    for entry in objects.entries(f"{images}/tables"):
        if "/segments/" not in entry.uri and "/frames/" not in entry.uri:
            objects.write(entry.uri.replace(images, bucket), objects.read(entry.uri))
    store = Store.open(bucket, create=True, simulated=True)
    for table in (schemas.SEGMENT_FILES, schemas.FRAMES):
        rows = Store.open(images).table(table)
        sources = pc.binary_join_element_wise(images, rows["copy"], "/")
        rows = rows.set_column(0, "source", sources).set_column(3, "copy", pa.nulls(len(rows), pa.string()))
        store.add(table, rows)
    return bucket


def book(root):
    store = Store.open(root)
    (key,) = store.keys(spending.FOLDER)
    return spending.Book.decoded(store.read(key), key)


def test_throttled_and_repeated_calls_give_the_serial_rows_and_an_honest_cost(aws, root, serial):
    aws.script.extend(["throttle", "repeat", "throttle", "repeat"])
    result = run_json("featurize", "--store", root, "--backend", "aws", "--budget", 1)
    assert (result["done"], result["remaining"]) == (RECORDS, 0)
    assert_same_rows(root, serial, 1e-4)
    aws.events.join()
    assert aws.deliveries == len(aws.payloads) + 2
    assert len(Store.open(root).keys("features")) == len(aws.payloads)
    assert aws.billed_seconds * PER_SECOND < result["cost_usd"] < 0.01
    assert spending.spent_usd(Store.open(root)) == pytest.approx(result["cost_usd"])
    assert "dummy" not in json.dumps(aws.payloads)


def one_task(root):
    """A task of all the records, with its plan and its family."""
    store, family = Store.open(root), read_recipes("paper")[0].families["hmi"]
    plan = planning.make_plan(store, [family])
    family.save(store, ("paper",))
    (whole,) = planning.write_tasks(store, "scratch", plan, plan.records, np.array([0, RECORDS]))
    return whole, plan, family


def test_a_task_writes_its_finished_slots_when_the_bucket_stops_serving_it(root, monkeypatch):
    whole, plan, _ = one_task(root)
    read, refused = objects.read, plan.records["Br_uri"][RECORDS // 2].as_py()

    def overloaded(uri, *span):
        if uri == refused:
            raise Answered(uri, "SlowDown")
        return read(uri, *span)

    monkeypatch.setattr(objects, "read", overloaded)
    times = plan.records["time"].to_pylist()
    earlier = times.index(times[RECORDS // 2])
    assert task.run_task(whole) == len(rows_of(root)["hmi"]) == earlier > 0


def test_a_slots_files_are_fetched_together_and_each_once(root, monkeypatch):
    whole, plan, family = one_task(root)
    load = estimate.load([family], plan.records, plan.frames, remote=True)
    read, files, together = objects.read, [], threading.Barrier(len(family.usual_segments), timeout=30)

    def waiting_for_others(uri, *span):
        if uri.endswith(".fits"):
            files.append(uri)
            together.wait()
        return read(uri, *span)

    monkeypatch.setattr(objects, "read", waiting_for_others)
    assert task.run_task(whole) == RECORDS
    assert len(files) == len(set(files)) == load.gets.sum()


def test_a_dry_run_calls_and_writes_nothing(aws, root):
    before = objects.entries(root)
    rest = flareless.featurize(store=root, backend="aws", dry_run=True).estimate
    assert rest.records == RECORDS
    assert min(rest.bytes, rest.calls, rest.seconds, rest.usd) > 0
    assert (aws.payloads, objects.entries(root)) == ([], before)


def test_a_cap_too_small_for_one_call_stops_and_prices_the_rest(aws, root):
    result = run_json("featurize", "--store", root, "--backend", "aws", "--budget", 0.003, status=3)
    assert (result["remaining"], aws.payloads) == (RECORDS, [])
    assert 0 < result["cost_usd"] <= 0.003
    assert result["estimate"]["usd"] > 0


def started(aws, root, calls):
    arguments = ("--store", root, "--backend", "aws", "--budget", 1, "--records-per-task", 4, *HMI)
    driver = subprocess.Popen(command_line("featurize", *arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    while len(aws.payloads) < calls:
        assert driver.poll() is None, driver.stderr.read()
        time.sleep(0.01)
    return driver, arguments


def test_a_killed_drivers_calls_are_settled_by_the_next_and_not_repeated(aws, root, serial):
    driver, arguments = started(aws, root, 11)
    driver.kill()
    driver.communicate()
    assert len(book(root).calls) == 10
    again = run("featurize", *arguments)
    assert "Joining the open run" in again.stderr
    assert_same_rows(root, serial, 1e-4)
    ledger = book(root)
    assert (ledger.run, ledger.open, ledger.calls) == (1, False, {})
    store = Store.open(root)
    assert sum(len(store.read_parquet(key)) for key in store.keys("features")) == RECORDS
    assert aws.billed_seconds * PER_SECOND < ledger.settled < 10 * 90 * PER_SECOND


def test_ctrl_c_starts_no_more_calls_stops_the_rest_and_settles_them(aws, root):
    driver, _ = started(aws, root, 11)
    driver.send_signal(signal.SIGINT)
    driver.communicate()
    assert (driver.returncode, len(aws.payloads)) == (3, 11)
    assert len(Store.open(root).keys("features")) < 11
    assert (book(root).calls, book(root).open) == ({}, False)
    assert book(root).spent > aws.billed_seconds * PER_SECOND


def test_expired_credentials_leave_the_run_open_and_stay_out_of_the_message(aws, root):
    aws.script.append("forbid")
    with pytest.raises(FlarelessError, match="HTTP 403 ExpiredTokenException; renew your credentials") as error:
        flareless.featurize(store=root, backend="aws", budget=1)
    assert "dummy" not in str(error.value)
    assert (book(root).open, book(root).calls, book(root).lease) == (True, {}, None)


def test_the_handler_refuses_a_driver_that_its_tag_let_through(aws, root, monkeypatch):
    monkeypatch.setattr("flareless.fanout.worker.image.fingerprint", lambda: "edited")
    monkeypatch.setattr(aws, "tag", "edited")
    with pytest.raises(FlarelessError, match="image differs"):
        flareless.featurize(store=root, backend="aws", budget=1, records_per_task=1)
    assert len(aws.payloads) == 1


def test_no_run_starts_without_a_budget(aws, root):
    with pytest.raises(UsageError, match="needs --budget"):
        flareless.featurize(store=root, backend="aws")


def test_images_in_another_region_or_on_this_machine_are_refused(aws, root, s3, sun, fresh):
    s3.create_bucket(Bucket="far", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    file = next((sun / "simulated/images").rglob("*.Br.fits"))
    objects.write(f"s3://far/{file.name}", file.read_bytes())
    flareless.ingest("images", "s3://far", store=root)
    with pytest.raises(FlarelessError, match="s3://far/ is in eu-west-1"):
        flareless.featurize(store=root, backend="aws", budget=1)
    with pytest.raises(FlarelessError, match="a folder on this machine"):
        flareless.featurize(store=fresh, backend="aws", budget=1)
    assert not aws.payloads


def test_doctor_names_each_fault_and_featurize_refuses_them(aws, root, monkeypatch):
    checks = run_json("doctor", "--store", root)["checks"]
    assert {"credentials", "region", "quota", "image", "retries", "timeout"} <= {check["name"] for check in checks}
    for name, value in {"tag": "old", "settings": {}, "configuration": aws.configuration | {"Timeout": 3}}.items():
        monkeypatch.setattr(aws, name, value)
    message = run("doctor", "--store", root, status=1).stderr
    for fault in ("runs old", "retries 2 times", "stopped after 3 s", "in no bucket", "flareless deploy aws"):
        assert fault in message
    with pytest.raises(FlarelessError, match="runs old"):
        flareless.featurize(store=root, backend="aws", budget=1)
    monkeypatch.setenv("FLARELESS_STACK", "other")
    with pytest.raises(FlarelessError, match="other-map is not fully deployed"):
        flareless.doctor(store=root)
    assert not aws.payloads


def test_the_reduce_runs_on_lambda_under_the_same_cap(aws, root, sun, monkeypatch):
    monkeypatch.setattr("flareless.fanout.backends.aws.Lambda.poll_seconds", 0.3)
    upload(sun, root, ("regions", "flares"))
    options = {"store": root, "folds": 2, "goes_class": "C", "test_share": 0.5, "penalty": 1.0}
    there = flareless.evaluate("physical", backend="aws", budget=1, **options)
    here = flareless.evaluate("physical", **options)
    assert there.metrics["roc_auc"]["mean"] == pytest.approx(here.metrics["roc_auc"]["mean"], abs=1e-6)
    assert len(aws.payloads) >= 4
    assert aws.billed_seconds * PER_SECOND < there.cost_usd < 0.01
    arguments = ("--features", "physical", "--goes-class", "C", "--folds", 2, "--backend", "aws", "--budget", 0.003)
    assert "The same command goes on" in run("evaluate", "--store", root, *arguments, status=3).stderr
