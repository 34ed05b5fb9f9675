"""Deploy to moto, with a new account's limits laid over it."""

import fnmatch
import json
import uuid
from types import SimpleNamespace

import boto3
import pytest

import flareless
from flareless.deployment import aws
from flareless.errors import FlarelessError, UsageError
from flareless.fanout.worker import image

ACCOUNT, EMAIL = "123456789012", "user@example.org"
TOO_LARGE = "'MemorySize' value failed to satisfy constraint: Member must have value less than or equal to 3008"


class NewAccount:
    """It may run 10 functions of 3008 MB. A stack that asks for more rolls back, and says why in its events."""

    def __init__(self):
        self.actions, self.rolled_back, self.session = set(), None, boto3.Session(region_name="eu-north-1")
        register = self.session.events.register
        register("before-parameter-build", self.note)
        register("before-call.lambda.GetAccountSettings", self.settings)
        register("before-call.cloudformation.DescribeStackEvents", self.events)
        register("after-call.cloudformation.DescribeStacks", self.status)

    def note(self, model, params, **_):
        self.actions.add(f"{model.service_model.signing_name}:{model.name}")
        if model.name in ("CreateStack", "UpdateStack", "DeleteStack"):
            given = {one["ParameterKey"]: one["ParameterValue"] for one in params.get("Parameters", [])}
            status = {"CreateStack": "ROLLBACK_COMPLETE", "UpdateStack": "UPDATE_ROLLBACK_COMPLETE"}.get(model.name)
            self.rolled_back = status if int(given.get("ReduceMemory", 0)) > 3008 else None

    def settings(self, **_):
        return SimpleNamespace(status_code=200), {"AccountLimit": {"UnreservedConcurrentExecutions": 10}}

    def status(self, parsed, **_):
        for stack in parsed.get("Stacks", []):
            stack["StackStatus"] = self.rolled_back or stack["StackStatus"]

    def events(self, **_):
        newest_first = [
            (aws.stack_name(), self.rolled_back, ""),
            ("MapFunction", "CREATE_FAILED", "Resource creation cancelled"),
            ("ReduceFunction", "CREATE_FAILED", TOO_LARGE),
            (aws.stack_name(), "UPDATE_IN_PROGRESS", "User Initiated"),
            ("Bucket", "CREATE_FAILED", "an older fault"),
        ]
        names = ("LogicalResourceId", "ResourceStatus", "ResourceStatusReason")
        events = [dict(zip(names, event, strict=True)) for event in newest_first]
        return SimpleNamespace(status_code=200), {"StackEvents": events}


@pytest.fixture
def account(s3, commands, monkeypatch):
    account = NewAccount()
    monkeypatch.setenv("FLARELESS_STACK", f"trial{uuid.uuid4().hex[:6]}")
    monkeypatch.setattr(aws, "aws_session", lambda: account.session)
    return account


def budgets():
    found = boto3.client("budgets").describe_budgets(AccountId=ACCOUNT).get("Budgets", [])
    return [one for one in found if one["BudgetName"].startswith(aws.stack_name())]


def test_the_default_deploy_fits_a_new_account_and_destroy_keeps_the_data(account, commands, s3, capfd):
    deployed = flareless.deploy("aws", email=EMAIL, arch="arm64", package="scikit-learn")
    assert capfd.readouterr().out == ""
    steps = {command["arguments"][0]: command for command in commands()}
    assert list(steps) == ["version", "build", "login", "push", "logout"]
    assert {"linux/arm64", f"TAG={image.fingerprint()}", f"PYTHON={image.PYTHON}"} <= set(steps["build"]["arguments"])
    assert "--password-stdin" in steps["login"]["arguments"]
    assert steps["push"]["arguments"][1] == deployed.image
    functions = boto3.client("lambda", "eu-north-1")
    sizes = [functions.get_function(FunctionName=f"{aws.stack_name()}-{size}") for size in ("map", "reduce")]
    assert [int(one["Configuration"]["MemorySize"]) for one in sizes] == [1769, 3008]
    assert [float(one["BudgetLimit"]["Amount"]) for one in budgets()] == [50]

    flareless.deploy(store=deployed.store, alert=20)
    assert [float(one["BudgetLimit"]["Amount"]) for one in budgets()] == [20]
    assert set(image.pinned(["scikit-learn"])) < set(commands()[-4]["requirements"]), "the package is remembered"

    bucket = deployed.store.split("/")[2]
    assert s3.get_bucket_encryption(Bucket=bucket)["ServerSideEncryptionConfiguration"]["Rules"]
    s3.put_object(Bucket=bucket, Key="store/kept", Body=b"data")
    assert flareless.destroy(store=deployed.store).kept == deployed.store
    assert not [one for one in functions.list_functions()["Functions"] if aws.stack_name() in one["FunctionName"]]
    assert not budgets()
    assert s3.get_object(Bucket=bucket, Key="store/kept")["Body"].read() == b"data"

    policy = json.loads(aws.TEMPLATE.with_name("deployer-policy.json").read_text())
    allowed = [action for statement in policy["Statement"] for action in statement["Action"]]
    named_otherwise = {"s3:ListBuckets": "s3:ListAllMyBuckets"}
    named_otherwise |= dict.fromkeys(("budgets:CreateBudget", "budgets:DeleteBudget"), "budgets:ModifyBudget")
    for action in account.actions:
        assert any(fnmatch.fnmatch(named_otherwise.get(action, action), pattern) for pattern in allowed), action


def test_a_failed_deploy_gives_the_stacks_own_reason_and_the_next_one_works(account):
    with pytest.raises(FlarelessError) as error:
        flareless.deploy("aws", email=EMAIL, reduce_memory=10240)
    assert str(error.value).splitlines()[1:] == [
        f"  ReduceFunction: {TOO_LARGE}",
        "A new account is limited to 3008 MB: give --reduce-memory 3008, or ask AWS Support for more.",
    ]
    assert flareless.deploy("aws", reduce_memory=3008).store.startswith(f"s3://{aws.stack_name()}-")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "needs an address"),
        ({"email": "nobody"}, "--email"),
        ({"email": EMAIL, "reduce_memory": 64}, "--reduce-memory"),
        ({"email": EMAIL, "arch": "sparc"}, "--arch"),
        ({"email": EMAIL, "package": "no-such-package"}, "no-such-package is not installed here"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(account, options, expected):
    with pytest.raises(UsageError, match=expected):
        flareless.deploy("aws", **options)
    assert "cloudformation:CreateStack" not in account.actions


def test_without_a_running_docker_nothing_is_made(account, monkeypatch):
    monkeypatch.setenv("FAILING_STEP", "version")
    with pytest.raises(FlarelessError, match="Start Docker"):
        flareless.deploy("aws", email=EMAIL)
    assert not account.actions
