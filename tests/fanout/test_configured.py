"""`--backend lithops`, on Lithops as it is installed: with a real S3 server as its storage."""

import os
import sys

import pytest
import yaml

import flareless
from flareless.errors import FlarelessError, UsageError
from flareless.fanout.calls import Demand, Work
from flareless.fanout.session import Session
from flareless.store.store import Store
from tests.command import run_json
from tests.fanout.conftest import HMI, RECORDS, assert_same_rows, upload
from tests.fanout.mischief import die


@pytest.fixture
def config(bucket, tmp_path):
    keys = {"access_key_id": "dummy-key", "secret_access_key": "dummy-secret"}
    sections = {
        "lithops": {"backend": "localhost", "storage": "minio", "monitoring_interval": 0.2},
        "localhost": {"version": 1, "runtime": sys.executable, "worker_processes": 2},
        "minio": {"endpoint": os.environ["AWS_ENDPOINT_URL"], "storage_bucket": bucket.removeprefix("s3://"), **keys},
    }
    path = tmp_path / "lithops.yaml"
    path.write_text(yaml.dump(sections))
    return path


def test_featurize_gives_the_serial_rows_from_a_bucket(config, bucket, sun, serial):
    root = upload(sun, f"{bucket}/store")
    options = ("--backend", "lithops", "--lithops-config", config, "--uncapped")
    result = run_json("featurize", "--store", root, *options, *HMI)
    assert (result["done"], result["remaining"], result["cost_usd"]) == (RECORDS, 0, None)
    assert_same_rows(root, serial)


def test_the_reduce_gives_the_same_scores_from_a_shared_folder(config, fresh):
    options = {"store": fresh, "folds": 2, "goes_class": "C", "test_share": 0.5, "penalty": 1.0}
    there = flareless.evaluate("physical", backend="lithops", lithops_config=config, uncapped=True, **options)
    here = flareless.evaluate("physical", **options)
    assert there.metrics["roc_auc"]["mean"] == pytest.approx(here.metrics["roc_auc"]["mean"], abs=1e-6)
    assert (there.cost_usd, here.cost_usd) == (None, 0)


def failure(config, store, function=abs, modules=()):
    session = Session("lithops", lithops_config=config, uncapped=True)
    with pytest.raises(FlarelessError) as error, session.open(store, "job"):
        session.require_modules(modules, "pil.py")
        session.results("try", Work(function, lambda _: Demand(1, 1, 1)), [1])
    return str(error.value), session.calls


def test_a_worker_says_what_it_lacks_in_the_first_call(config, store, monkeypatch):
    assert "does not see the store" in failure(config, Store(store))[0]
    message, calls = failure(config, Store.open(store, create=True), modules=["numpy", "no_such_module"])
    assert ("it lacks no_such_module;" in message, calls) == (True, 1)
    monkeypatch.setattr("flareless.fanout.worker.image.source_fingerprint", lambda: "edited")
    assert "its flareless differs" in failure(config, Store.open(store))[0]


def test_a_worker_that_is_killed_is_reported_with_lithops_reason(config, store, monkeypatch):
    monkeypatch.setitem(flareless.fanout.scheduler._ATTEMPTS, "crash", 1)
    hook = sys.excepthook
    assert "SIGKILL" in failure(config, Store.open(store, create=True), die)[0]
    assert sys.excepthook is hook


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"backend": "lithops", "uncapped": True}, "needs --lithops-config"),
        ({"backend": "lithops", "lithops_config": "x"}, "give --uncapped"),
        ({"backend": "lithops", "lithops_config": "x", "uncapped": True, "budget": 1}, "no cap can hold"),
        ({"backend": "lithops", "lithops_config": "x", "uncapped": True}, "cannot read --lithops-config x"),
        ({"backend": "aws", "uncapped": True}, "--uncapped is for --backend lithops"),
        ({"lithops_config": "x"}, "--lithops-config is for --backend lithops"),
    ],
)
def test_options_that_do_not_go_together_are_refused(store, options, expected):
    with pytest.raises(UsageError, match=expected), Session(**options).open(Store(store), "job"):
        pass


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "names no backend"),
        ("- a list", "names no backend"),
        ("lithops:\n  backend: localhost\n key: [hunter22", "not YAML at line 3"),
        ("lithops: {backend: nonsense}", "nonsense"),
        ("lithops: {backend: localhost, storage: minio}\nminio: {secret_access_key: hunter22}", "'endpoint' is"),
    ],
)
def test_a_bad_configuration_is_named_without_its_secrets(tmp_path, store, text, expected):
    (tmp_path / "config").write_text(text)
    message, _ = failure(tmp_path / "config", Store(store))
    assert expected in message
    assert "hunter22" not in message
