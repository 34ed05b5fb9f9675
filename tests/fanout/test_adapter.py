"""A Lithops that has changed inside is noticed at once."""

import re

import pytest
from lithops.invokers import Invoker
from lithops.serverless.backends.aws_lambda.aws_lambda import AWSLambdaBackend
from lithops.serverless.backends.code_engine.code_engine import CodeEngineBackend

from flareless.errors import FlarelessError
from flareless.fanout.adapter import checked, dispatch
from flareless.fanout.adapter.aws_lambda import LambdaCalls
from flareless.fanout.adapter.code_engine import CodeEngineRuns
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.worker import image
from flareless.store.storage.bucket import aws_session
from flareless.store.store import Store


def on_aws(mailbox):
    return LambdaCalls(aws_session().client("lambda"), {"Account": "1", "UserId": "user"}, mailbox)


def on_ibm(mailbox):
    return CodeEngineRuns(None, "us-south", "project", "secret", mailbox)


@pytest.mark.parametrize(
    ("make", "owner", "name"),
    [
        (dispatch.on_this_machine, Invoker, "_create_payload"),
        (dispatch.on_this_machine, Invoker, "select_runtime"),
        (on_aws, AWSLambdaBackend, "_format_function_name"),
        (on_ibm, CodeEngineBackend, "_format_jobdef_name"),
        (on_ibm, CodeEngineBackend, "_get_or_create_namespace"),
        (on_ibm, CodeEngineBackend, "_job_def_exists"),
        (on_ibm, CodeEngineBackend, "_build_job_env_variables"),
    ],
)
def test_a_renamed_method_is_named_before_any_call(make, owner, name, store, monkeypatch):
    mailbox = Mailbox(Store(store), "mail")
    make(mailbox)
    monkeypatch.delattr(owner, name)
    with pytest.raises(FlarelessError, match=rf"Lithops \S+ has no \w+\.{name}"):
        make(mailbox)


def test_a_method_with_other_arguments_and_a_renamed_field_are_named(store, monkeypatch):
    monkeypatch.setattr(AWSLambdaBackend, "_format_function_name", lambda self, region, name, memory: name)
    with pytest.raises(FlarelessError, match="_format_function_name with the arguments"):
        on_aws(Mailbox(Store(store), "mail"))
    with pytest.raises(FlarelessError, match="no field 'job_key'"):
        checked.updated({"key": 1}, job_key=2)


def test_only_the_adapter_and_the_public_backend_import_lithops():
    files = [path for path in image.PACKAGE.rglob("*.py") if path.parent.name != "adapter"]
    found = [path.name for path in files if re.search(r"^\s*(from|import) lithops", path.read_text(), re.M)]
    assert found == ["configured.py"]
