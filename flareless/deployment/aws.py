"""Deploy infra/aws/stack.yaml. A function needs its image, so a new stack is made first without functions."""

from __future__ import annotations

import base64
import contextlib
import itertools
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from flareless import progress
from flareless.arguments import checked_choice
from flareless.deployment import images
from flareless.deployment.images import Contents
from flareless.deployment.results import Deployed, Destroyed
from flareless.errors import FlarelessError, UsageError
from flareless.fanout.backends.aws import stack_name
from flareless.store.storage.bucket import Answered, aws_session, service_errors

TEMPLATE = images.FILES / "infra/aws/stack.yaml"

_MUST_STAY_UNRESERVED = 100
_MOST_RESERVED = 1000
_POLL_SECONDS = 5
_MEGABYTES = range(1769, 10_240 + 1)
_NEVER_MADE = ("ROLLBACK_COMPLETE", "ROLLBACK_FAILED", "CREATE_FAILED")
_BEGINNINGS = ("CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS", "DELETE_IN_PROGRESS")
_NEEDS_EMAIL = "the billing alert needs an address: give --email you@example.org, or to make, EMAIL=you@example.org"


@dataclass(frozen=True)
class Settings:
    """What is None stays as it was last deployed, or at the template's default."""

    email: str | None
    alert: int | None
    arch: str | None
    source: str | None
    reduce_memory: int | None

    def parameters(self) -> dict[str, str]:
        if self.reduce_memory is not None and self.reduce_memory not in _MEGABYTES:
            raise UsageError(f"--reduce-memory is {self.reduce_memory}; give {_MEGABYTES[0]} to {_MEGABYTES[-1]} MB")
        if self.alert is not None and self.alert < 1:
            raise UsageError(f"--alert is {self.alert}; give 1 dollar or more")
        if self.email and not re.fullmatch(r"[^@ ]+@[^@ ]+", self.email):
            raise UsageError(f"--email is {self.email!r}; give an address such as you@example.org")
        given = {
            "AlertEmail": self.email,
            "AlertDollars": self.alert,
            "Architecture": self.arch and checked_choice("--arch", self.arch, ("x86_64", "arm64")),
            "SourceBucket": self.source and self.source.removeprefix("s3://").partition("/")[0],
            "ReduceMemory": self.reduce_memory,
        }
        return {name: str(value) for name, value in given.items() if value is not None}


@contextlib.contextmanager
def _client(service: str) -> Iterator[Any]:
    session = aws_session()
    if not session.region_name:
        raise UsageError("no region is set; set AWS_DEFAULT_REGION, to us-east-1 for example")
    try:
        with service_errors(service):
            yield session.client(service)
    except Answered as error:
        if error.code.startswith("AccessDenied"):
            raise FlarelessError(f"{error.detail or error}. docs/aws.md lists the permissions to deploy") from None
        raise


def _stack(name: str | None = None) -> dict[str, Any] | None:
    try:
        with _client("cloudformation") as client:
            return client.describe_stacks(StackName=name or stack_name())["Stacks"][0]
    except Answered as error:
        if "does not exist" in error.detail:
            return None
        raise


def _values(stack: dict[str, Any], kind: str) -> dict[str, str]:
    return {item[f"{kind}Key"]: item[f"{kind}Value"] for item in stack.get(f"{kind}s", [])}


def _settled(stack_id: str) -> dict[str, Any]:
    while True:
        stack = _stack(stack_id) or {"StackStatus": "DELETE_COMPLETE"}
        if not stack["StackStatus"].endswith("_IN_PROGRESS"):
            return stack
        time.sleep(_POLL_SECONDS)


def _wait(stack_id: str, wanted: str) -> dict[str, Any]:
    """The stack once it has that status, or else an error with the stack's own reasons."""
    stack = _settled(stack_id)
    if stack["StackStatus"] == wanted:
        return stack

    def is_this_change(event: dict[str, Any]) -> bool:
        return event["LogicalResourceId"] != stack_name() or event["ResourceStatus"] not in _BEGINNINGS

    with _client("cloudformation") as client:
        newest_first = client.get_paginator("describe_stack_events").paginate(StackName=stack_id).search("StackEvents")
        events = list(itertools.takewhile(is_this_change, newest_first))
    lines = [f"the stack {stack_name()} ended as {stack['StackStatus']}. {stack.get('StackStatusReason', '')}".strip()]
    for event in reversed(events):
        reason = event.get("ResourceStatusReason", "")
        if event["ResourceStatus"].endswith("_FAILED") and "cancelled" not in reason:
            lines.append(f"  {event['LogicalResourceId']}: {reason}")
    if "MemorySize" in "".join(lines):
        lines.append("A new account is limited to 3008 MB: give --reduce-memory 3008, or ask AWS Support for more.")
    raise FlarelessError("\n".join(lines))


def _apply(action: str, parameters: dict[str, str]) -> dict[str, Any]:
    """Create or update the stack with these parameters."""
    progress.log.info("Asking CloudFormation to %s the stack %s. This takes a few minutes.", action, stack_name())
    try:
        with _client("cloudformation") as client:
            stack_id = getattr(client, f"{action}_stack")(
                StackName=stack_name(),
                TemplateBody=TEMPLATE.read_text(),
                Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
                Capabilities=["CAPABILITY_IAM"],
            )["StackId"]
    except Answered as error:
        if "No updates are to be performed" in error.detail:
            return _settled(stack_name())
        raise FlarelessError(f"CloudFormation will not {action} the stack: {error.detail or error}") from None
    return _wait(stack_id, f"{action.upper()}_COMPLETE")


def _delete(stack: dict[str, Any]) -> None:
    with _client("cloudformation") as client:
        client.delete_stack(StackName=stack_name())
    _wait(stack["StackId"], "DELETE_COMPLETE")


def _account() -> str:
    with _client("sts") as client:
        return client.get_caller_identity()["Account"]


def _bucket_exists() -> bool:
    """One that an earlier stack left behind is used as it is."""
    name = f"{stack_name()}-{_account()}-{aws_session().region_name}"
    with _client("s3") as client:
        return any(bucket["Name"] == name for bucket in client.list_buckets()["Buckets"])


def _concurrency(reserved: int) -> int:
    """What the map function can reserve and still leave the reduce function the pool that AWS keeps."""
    with _client("lambda") as client:
        unreserved = client.get_account_settings()["AccountLimit"]["UnreservedConcurrentExecutions"]
    spare = unreserved + reserved - _MUST_STAY_UNRESERVED
    return min(spare, _MOST_RESERVED) if spare >= _MUST_STAY_UNRESERVED else 0


def _alert_name() -> str:
    return f"{stack_name()}-{aws_session().region_name}"


def _delete_alert() -> None:
    with _client("budgets") as client, contextlib.suppress(client.exceptions.NotFoundException):
        client.delete_budget(AccountId=_account(), BudgetName=_alert_name())


def _set_alert(email: str, dollars: str) -> None:
    """CloudFormation has no budgets in many regions, but their own API is global."""
    _delete_alert()
    limit = {"Amount": dollars, "Unit": "USD"}
    when = {"NotificationType": "ACTUAL", "ComparisonOperator": "GREATER_THAN", "Threshold": 100}
    with _client("budgets") as client:
        client.create_budget(
            AccountId=_account(),
            Budget={"BudgetName": _alert_name(), "BudgetType": "COST", "TimeUnit": "MONTHLY", "BudgetLimit": limit},
            NotificationsWithSubscribers=[
                {"Notification": when, "Subscribers": [{"SubscriptionType": "EMAIL", "Address": email}]}
            ],
        )


def _sound_stack(given: dict[str, str]) -> dict[str, Any]:
    """The stack that is there, or a new one without functions. One whose making failed can only be replaced."""
    stack = _stack()
    if stack:
        stack = _settled(stack["StackId"])
        if stack["StackStatus"] not in (*_NEVER_MADE, "DELETE_COMPLETE"):
            return stack
        given = _values(stack, "Parameter") | given
    if "AlertEmail" not in given:
        raise UsageError(_NEEDS_EMAIL)
    if stack and stack["StackStatus"] in _NEVER_MADE:
        _delete(stack)
    return _apply("create", given | {"MakeBucket": "no" if _bucket_exists() else "yes"})


def deploy(settings: Settings, contents: Contents) -> Deployed:
    given = settings.parameters()
    contents.tag("x86_64")  # A bad recipe or package is refused before anything is made.
    images.check_docker()
    stack = _sound_stack(given)
    parameters = _values(stack, "Parameter") | given
    _set_alert(parameters["AlertEmail"], parameters["AlertDollars"])

    contents = contents.with_earlier(parameters.get("Packages", ""))
    architecture = parameters["Architecture"]
    tag = contents.tag(architecture)
    reference = f"{_values(stack, 'Output')['Repository']}:{tag}"
    images.build(reference, "aws", architecture, contents)
    with _client("ecr") as client:
        token = client.get_authorization_token()["authorizationData"][0]["authorizationToken"]
    images.push(reference, *base64.b64decode(token).decode().split(":", 1))

    reserved = _concurrency(int(parameters["Concurrency"]))
    parameters |= {"ImageTag": tag, "Concurrency": str(reserved), "Packages": " ".join(contents.requirements)}
    store = _values(_apply("update", parameters), "Output")["Store"]
    return Deployed("aws", store, reference, f"export FLARELESS_STORE={store}")


def destroy() -> Destroyed:
    stack = _stack()
    if not stack:
        raise FlarelessError(f"there is no stack named {stack_name()} in {aws_session().region_name}")
    _delete(stack)
    _delete_alert()
    return Destroyed("aws", f"s3://{stack_name()}-{_account()}-{aws_session().region_name}/store")
