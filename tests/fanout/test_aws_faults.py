"""What a first run on AWS can meet, against mocks on loopback. None of these needs a worker that does real work."""

import datetime
import ipaddress
import os
import ssl

import boto3
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import flareless
from flareless.errors import FlarelessError, StorageError
from flareless.fanout.backends import aws as backend
from flareless.fanout.calls import Demand, Work
from flareless.fanout.session import Session
from flareless.fanout.worker import image, pace
from flareless.store.storage import meter
from flareless.store.storage.bucket import Bucket
from flareless.store.store import Store
from tests.fanout.mocks import FakeLambda, Mock

CANNOT_START = "Runtime.ImportModuleError"


@pytest.fixture
def aws(account, monkeypatch):
    monkeypatch.setattr(backend.Lambda, "poll_seconds", 0.05)
    monkeypatch.setattr(backend, "_FAILURES_POLL_SECONDS", 0)
    monkeypatch.setattr("flareless.fanout.scheduler._LONGEST_PAUSE_SECONDS", 0.05)
    with FakeLambda() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", server.url)
        yield server


@pytest.fixture
def store(bucket):
    return Store.open(f"{bucket}/store", create=True)


def failure(store):
    """The message of a run that fails, and its cost."""
    session = Session("aws", budget=1)
    with pytest.raises(FlarelessError) as error, session.open(store, "job"):
        session.results("try", Work(abs, lambda _: Demand(1, 1, 1)), [1])
    return str(error.value), session.cost_usd


def test_a_worker_that_cannot_start_ends_the_run_at_once_with_lambdas_reason(aws, store):
    aws.script.append(CANNOT_START)
    assert f"{CANNOT_START}: what went wrong" in failure(store)[0]
    assert len(aws.payloads) == 1


@pytest.mark.parametrize("error", ["Runtime.OutOfMemory", "Sandbox.Timedout", "Runtime.ExitError", "StorageError"])
def test_a_call_that_dies_is_reported_with_lambdas_reason_and_counts_at_its_worst(aws, store, error):
    aws.script.extend([error] * 5)
    message, usd = failure(store)
    assert error in message
    assert usd > len(aws.payloads) * 100 * 0.0000166667 * 1769 / 1024


def test_calls_that_lambda_drops_are_explained_and_cost_next_to_nothing(aws, store):
    aws.script.extend(["drop"] * 4)
    message, usd = failure(store)
    assert "no concurrency to spare" in message
    assert usd < 0.001


def test_a_servers_error_is_the_reason_if_no_more_is_heard(aws, store, monkeypatch):
    monkeypatch.setattr("flareless.fanout.budget.tariff.Tariff.deadline", lambda *_: 0)
    aws.script.extend(["broken"] * 4)
    assert "HTTP 500 ServiceException" in failure(store)[0]


def test_an_idle_function_is_waited_for(aws, store):
    aws.configuration |= {"State": "Inactive", "StateReasonCode": "Idle"}
    aws.script.extend(["asleep"] * 3 + [CANNOT_START])
    assert CANNOT_START in failure(store)[0]


def test_a_function_that_fails_to_wake_is_not_waited_for(aws, store):
    aws.script.append("asleep")
    session = Session("aws", budget=1)
    with pytest.raises(FlarelessError, match="is Failed: no image"), session.open(store, "job"):
        aws.configuration |= {"State": "Failed", "StateReason": "no image"}
        session.results("try", Work(abs, lambda _: Demand(1, 1, 1)), [1])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"State": "Failed", "StateReason": "the image is gone"}, "is Failed: the image is gone"),
        ({"State": "Inactive", "StateReasonCode": "ImageAccessDenied", "StateReason": "denied"}, "Inactive: denied"),
        ({"LastUpdateStatus": "Failed", "LastUpdateStatusReason": "bad image"}, "failed to update: bad image"),
    ],
)
def test_doctor_gives_the_reason_for_a_functions_state(aws, store, change, expected):
    aws.configuration |= change
    with pytest.raises(FlarelessError, match=expected):
        flareless.doctor(store=store.root)


def test_doctor_finds_a_pull_policy_that_was_erased(aws, store):
    registry = boto3.client("ecr")
    policy = registry.delete_repository_policy(repositoryName="flareless")["policyText"]
    try:
        with pytest.raises(FlarelessError, match=r"registry: .*RepositoryPolicyNotFound"):
            flareless.doctor(store=store.root)
    finally:
        registry.set_repository_policy(repositoryName="flareless", policyText=policy)


def test_a_new_accounts_quotas_bound_the_width_and_the_solve(aws, store):
    aws.configuration["MemorySize"] = 3008
    session = Session("aws", workers=1000)
    with session.connected(store):
        assert (session.workers, session.backend.most_calls(large=True)) == (10, 10)
        session.require_memory(2e9, "a narrow solve")
        with pytest.raises(FlarelessError, match=r"a wide solve: .* has 3,008 MB.*--reduce-memory"):
            session.require_memory(3e9, "a wide solve")


def test_a_module_that_the_image_lacks_is_named_with_its_package(aws, store):
    modules = ["scipy.ndimage", "json", "dateutil", "erfa", "sklearn.svm"]
    session, expected = Session("aws"), r"pil\.py: .* lacks sklearn\. .*aws --package scikit-learn`"
    with session.connected(store), pytest.raises(FlarelessError, match=expected):
        session.require_modules(modules, "pil.py")
    for requirement, lacks in ((image.pinned(["scikit-learn"])[0], False), ("scikit-learn==0.1", True)):
        aws.configuration["Environment"] = {"Variables": {"FLARELESS_PACKAGES": requirement}}
        with session.connected(store) as deployed:
            assert bool(deployed.check_modules(modules).mend) == lacks


def test_calls_go_through_the_proxy(aws, store, monkeypatch):
    """The mock serves as the proxy. Nothing listens at the endpoint itself."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", "http://127.0.0.1:9")
    monkeypatch.setenv("HTTP_PROXY", aws.url)
    monkeypatch.setenv("NO_PROXY", os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"))
    aws.script.append(CANNOT_START)
    assert CANNOT_START in failure(store)[0]


def test_calls_trust_the_users_own_certificates(aws, store, tmp_path, monkeypatch):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=mock"),
        datetime.datetime.now(datetime.UTC),
    )
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - datetime.timedelta(1), now + datetime.timedelta(1)
    )
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem, path = serialization.Encoding.PEM, tmp_path / "mock.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    aws.socket = context.wrap_socket(aws.socket, server_side=True)
    monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", aws.url.replace("http", "https"))
    monkeypatch.setenv("AWS_CA_BUNDLE", str(path))
    aws.script.append(CANNOT_START)
    assert CANNOT_START in failure(store)[0]


class BusyBucket(Mock):
    def answer(self, method, path, body):
        return 503, None


def test_a_bucket_that_says_slow_down_makes_the_task_wind_up(monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
    for name in ("_until", "_next_check", "_stopped", "_requests"):
        monkeypatch.setattr(pace, name, getattr(pace, name))
    with BusyBucket() as server, meter.running(meter.Meter(meter.Rates())) as requests:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        pace.start(60, bool, requests)
        assert not pace.time_is_up()
        with pytest.raises(StorageError, match="503"):
            Bucket("s3").read("s3://bucket/key", 0, None)
    assert pace.time_is_up()
