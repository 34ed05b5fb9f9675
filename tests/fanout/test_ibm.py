"""Lithops' real code_engine backend and our real handler, against a mock on loopback."""

import os
import uuid

import pytest

import flareless
from flareless.errors import FlarelessError, UsageError
from flareless.fanout.backends.base import Options
from flareless.fanout.backends.ibm import CodeEngine, ending_in
from flareless.fanout.budget import ledger
from flareless.fanout.calls import Demand, Ending, Work
from flareless.fanout.session import Session
from flareless.store.storage import objects
from flareless.store.storage.bucket import Bucket
from flareless.store.storage.meter import Rates
from flareless.store.store import Store
from tests.command import run_json
from tests.fanout.conftest import HMI, RECORDS, assert_same_rows, upload
from tests.fanout.mocks import FakeCodeEngine

API_KEY = "made-up-api-key"
PER_SECOND = 0.00003431 + 4 * 0.00000356


@pytest.fixture
def ibm(built, s3, worker_python, monkeypatch):
    secret = {"COS_HMAC_ACCESS_KEY_ID": "dummy-hmac", "COS_HMAC_SECRET_ACCESS_KEY": "dummy-hmac-secret"}
    secret |= {"COS_ENDPOINT": os.environ["AWS_ENDPOINT_URL"], "IBMCLOUD_REGION": "us-south"}
    # A worker has only what the project's secret gives it.
    with FakeCodeEngine(
        secret, folder=built, python=worker_python, environment={"COS_HMAC_ACCESS_KEY_ID": ""}
    ) as server:
        endpoints = {"IBMCLOUD_IAM_API_ENDPOINT": server.url, "IBMCLOUD_CODE_ENGINE_API_ENDPOINT": f"{server.url}/v2"}
        endpoints["IBMCLOUD_CR_API_ENDPOINT"] = server.url
        for name, value in (secret | endpoints | {"IBMCLOUD_API_KEY": API_KEY, "FLARELESS_CE_PROJECT": "p"}).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def root(ibm, s3):
    name = uuid.uuid4().hex
    s3.create_bucket(Bucket=name, CreateBucketConfiguration={"LocationConstraint": "us-south-standard"})
    return f"cos://{name}/store"


def test_a_job_is_submitted_run_by_our_handler_and_cleared_away(ibm, root, sun, serial):
    upload(sun, root)
    ibm.evictions = 1
    result = run_json("featurize", "--store", root, "--backend", "ibm", "--budget", 1, *HMI)
    assert result["done"] == RECORDS
    assert_same_rows(root, serial, 1e-4)
    assert {(run["job_name"], run["scale_max_execution_time"]) for run in ibm.submitted} == {("flareless-map", 120)}
    assert (ibm.config_maps, ibm.runs) == ({}, {})
    for secret in (API_KEY[:6], "dummy"):
        assert secret not in "".join(ibm.payloads) + repr(ibm.submitted)
    assert result["cost_usd"] > (ibm.billed_seconds + 120) * PER_SECOND, "the evicted attempt counts at its worst"


def test_all_four_attempts_are_reserved_each_with_a_slow_pull(ibm, root):
    backend = CodeEngine(Options())
    assert not any(check.mend for check in backend.checks(root))
    tariff = backend.tariff(large=False)
    assert tariff.worst(tariff.ticket("call", Demand(1, 1, 1), 0)) > 4 * (300 + 120) * PER_SECOND


@pytest.mark.parametrize(("vcpus", "expected"), [("", (128, 32)), ("2000", (250, 250)), ("16", (16, 4))])
def test_the_width_keeps_within_the_quotas_of_processors_memory_and_instances(ibm, root, monkeypatch, vcpus, expected):
    monkeypatch.setenv("FLARELESS_CE_VCPUS", vcpus)
    backend = CodeEngine(Options(workers=500))
    list(backend.checks(root))
    assert (backend.most_calls(large=False), backend.most_calls(large=True)) == expected


def test_a_run_that_cannot_pull_its_image_says_so_at_once_and_is_deleted(ibm, root, monkeypatch):
    monkeypatch.setattr(CodeEngine, "poll_seconds", 0.1)
    ibm.failure, session = "ImagePullBackOff", Session("ibm", budget=1)
    with pytest.raises(FlarelessError, match="ImagePullBackOff"), session.open(Store.open(root, create=True), "job"):
        session.results("try", Work(abs, lambda _: Demand(1, 1, 1)), [1, 2])
    assert (len(ibm.submitted), ibm.runs, ibm.config_maps) == (1, {}, {})


def test_each_instance_of_a_run_has_its_own_ending():
    instances = {
        "0": {"status": "failed", "retries": 3, "last_failure_reason": "OOMKilled"},
        "1": {"status": "running"},
    }
    run = {"name": "run", "status": "running", "status_details": {"indices_details": instances}}
    assert ending_in(run, 0) == Ending("crash", "Code Engine reports OOMKilled", 3)
    instances["1"]["last_failure_reason"] = "ErrImagePull"  # It started at its second try.
    assert [ending_in(run, index) for index in (1, 2, None)] == [None] * 3
    assert ending_in(run | {"status": "failed"}, None).retries == 3


def test_doctor_finds_an_old_image_and_missing_settings(ibm, root, monkeypatch):
    assert len(flareless.doctor(store=root, backend="ibm").checks) > 6
    ibm.tag = "old"
    with pytest.raises(FlarelessError, match=r"flareless-map runs old.*flareless deploy ibm"):
        flareless.doctor(store=root, backend="ibm")
    with pytest.raises(FlarelessError, match=r"registry: us\.icr\.io/space/worker:old\S* is missing"):
        flareless.doctor(store=root, backend="ibm")
    monkeypatch.delenv("IBMCLOUD_API_KEY")
    with pytest.raises(FlarelessError, match="IBMCLOUD_API_KEY not set"):
        flareless.doctor(store=root, backend="ibm")


def test_a_second_driver_is_refused_where_puts_ignore_their_conditions(ibm, root, monkeypatch):
    store = Store.open(root, create=True)
    assert ledger.has_conditional_puts(store)
    write = Bucket.write
    monkeypatch.setattr(Bucket, "write", lambda self, uri, content, **_: write(self, uri, content))
    monkeypatch.setattr(ledger, "_RACE_SECONDS", 0)
    first, second = (ledger.Ledger(store, "job", "ibm", 1, Rates()) for _ in range(2))
    first.join(lambda: ledger.has_conditional_puts(store))
    assert first.leads
    with pytest.raises(FlarelessError, match="no conditional puts"):
        second.join(lambda: ledger.has_conditional_puts(store))


def test_a_cos_address_without_keys_says_which(monkeypatch):
    monkeypatch.setattr(objects, "_buckets", {})
    with pytest.raises(UsageError, match="COS_HMAC_ACCESS_KEY_ID"):
        Store.open("cos://bucket/store")
