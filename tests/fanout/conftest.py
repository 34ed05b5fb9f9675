import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import boto3
import numpy as np
import pyarrow as pa
import pytest

import flareless
from flareless.deployment.images import Contents, write_context
from flareless.fanout.worker import image
from flareless.jobs.demo import simulate
from flareless.store.contents import feature_rows, recipes
from flareless.store.store import Store
from tests.fanout.mocks import FakeLambda

RECORDS = 48
HMI = ("--features", "hmi")


def rows_of(root):
    """Each recipe's records and values, as a reader of the store gets them."""
    store = Store.open(root)
    index, found = feature_rows.index(store), {}
    for recipe in recipes.with_values(store, index):
        rows = index[recipe.hash]
        keys = zip(rows["harpnum"].to_pylist(), rows["time"].cast(pa.int64()).to_pylist(), strict=True)
        found[recipe.family] = dict(zip(keys, feature_rows.values(store, rows, recipe.width), strict=True))
    return found


def assert_same_rows(root, expected, tolerance=0.0):
    """A cloud's kernels are built for another processor, and round differently."""
    found = rows_of(root)
    assert found
    for family, rows in found.items():
        assert list(rows) == list(expected[family])
        mine, theirs = (np.array(list(one.values())) for one in (rows, expected[family]))
        scale = np.nanmax(np.abs(theirs), axis=0 if family == "computed" else None, initial=0)
        assert np.all((np.abs(mine - theirs) <= tolerance * scale) | (np.isnan(mine) & np.isnan(theirs)))


@pytest.fixture(scope="session")
def sun(tmp_path_factory):
    """A simulated store with images and no features."""
    return Path(simulate(tmp_path_factory.mktemp("sun") / "store", regions=8, slots=6).root)


@pytest.fixture
def fresh(sun, tmp_path):
    return shutil.copytree(sun, tmp_path / "store", ignore=shutil.ignore_patterns("simulated"))


@pytest.fixture(scope="session")
def serial(sun, tmp_path_factory):
    root = shutil.copytree(sun, tmp_path_factory.mktemp("serial") / "store", ignore=shutil.ignore_patterns("simulated"))
    assert flareless.featurize(store=root, workers=1).done == RECORDS
    return rows_of(root)


def upload(sun, root, kinds=("calibration", "images")):
    Store.open(root, create=True, simulated=True)
    for kind in kinds:
        flareless.ingest(kind, sun / "simulated" / kind, store=root)
    return root


@pytest.fixture(scope="session")
def worker_python():
    """`python -m benchmarks.cloud image` names one that has only an image's requirements."""
    return os.environ.get("FLARELESS_TEST_WORKER_PYTHON", sys.executable)


@pytest.fixture(scope="session")
def built(tmp_path_factory, worker_python):
    """What the Dockerfile's steps leave in /app. As in a registry's layers, the files' times are not kept."""
    context = tmp_path_factory.mktemp("image")
    write_context(context, Contents())
    environment = os.environ | {"PYTHONPATH": str(context / "app")}
    command = [worker_python, "-m", "lambdas.warm", image.fingerprint()]
    subprocess.run(command, cwd=context / "app", env=environment, check=True)
    paths = sorted((context / "app").rglob("*"))
    for path in paths:
        os.utime(path, (0, 0))
        path.chmod(0o555)
    yield context / "app"
    written = [path for path in (context / "app").rglob("*") if path.stat().st_mtime]
    for path in paths:
        path.chmod(0o755)
    assert not written, "a worker wrote to its image"  # Permissions alone do not stop root.


@pytest.fixture(scope="session")
def account(s3):
    """What the stack holds beside its functions."""
    s3.create_bucket(Bucket="failures")
    registry = boto3.client("ecr")
    registry.create_repository(repositoryName="flareless")
    statement = {"Effect": "Allow", "Principal": {"Service": "lambda.amazonaws.com"}, "Action": "ecr:BatchGetImage"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    registry.set_repository_policy(repositoryName="flareless", policyText=policy)


@pytest.fixture(scope="session")
def sandbox(built, account, worker_python):
    with FakeLambda(folder=built, python=worker_python) as server:
        yield server


@pytest.fixture
def aws(sandbox, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", sandbox.url)
    sandbox.reset()
    return sandbox
