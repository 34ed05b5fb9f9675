"""Deploy stack.yaml. A function needs its image, so a new stack is made first without functions."""

from __future__ import annotations

import base64
from argparse import Namespace
from pathlib import Path
from typing import Any

from flareless.errors import FlarelessError
from flareless.fanout.backends.aws import stack_name
from flareless.store.storage.bucket import Answered, aws_session, service_errors
from infra import images

TEMPLATE = Path(__file__).with_name("stack.yaml")
_MUST_STAY_UNRESERVED = 100


def _client(service: str) -> Any:
    return aws_session().client(service)


def _stack() -> dict[str, Any] | None:
    try:
        with service_errors("CloudFormation"):
            return _client("cloudformation").describe_stacks(StackName=stack_name())["Stacks"][0]
    except Answered as error:
        if error.code == "ValidationError":  # There is no such stack.
            return None
        raise


def _values(stack: dict[str, Any], kind: str) -> dict[str, str]:
    return {item[f"{kind}Key"]: item[f"{kind}Value"] for item in stack.get(f"{kind}s", [])}


def _apply(parameters: dict[str, Any]) -> dict[str, str]:
    """Bring the stack to these parameters, and give its outputs."""
    client, action = _client("cloudformation"), "update" if _stack() else "create"
    try:
        getattr(client, f"{action}_stack")(
            StackName=stack_name(),
            TemplateBody=TEMPLATE.read_text(),
            Parameters=[{"ParameterKey": key, "ParameterValue": str(value)} for key, value in parameters.items()],
            Capabilities=["CAPABILITY_IAM"],
        )
        client.get_waiter(f"stack_{action}_complete").wait(StackName=stack_name(), WaiterConfig={"Delay": 10})
    except client.exceptions.ClientError as error:
        if "No updates are to be performed" not in str(error):
            raise
    return _values(_stack() or {}, "Output")


def _bucket_exists() -> bool:
    """One that an earlier stack left behind is used as it is."""
    account = _client("sts").get_caller_identity()["Account"]
    name = f"{stack_name()}-{account}-{aws_session().region_name}"
    return any(bucket["Name"] == name for bucket in _client("s3").list_buckets()["Buckets"])


def _concurrency(reserved: int) -> int:
    """What the map function can reserve and still leave the reduce function the pool that AWS keeps."""
    unreserved = _client("lambda").get_account_settings()["AccountLimit"]["UnreservedConcurrentExecutions"]
    spare = unreserved + reserved - _MUST_STAY_UNRESERVED
    return min(spare, 1000) if spare >= _MUST_STAY_UNRESERVED else 0


def deploy(options: Namespace) -> None:
    images.program("docker")
    given = {"AlertEmail": options.email, "AlertDollars": options.alert, "Architecture": options.arch}
    given |= {"SourceBucket": options.source, "ReduceMemory": options.reduce_memory}
    with service_errors("AWS (the stack's events in the CloudFormation console say more)"):
        stack = _stack()
        parameters = _values(stack, "Parameter") if stack else {"MakeBucket": "no" if _bucket_exists() else "yes"}
        parameters |= {key: value for key, value in given.items() if value is not None}
        if not parameters.get("AlertEmail"):
            raise FlarelessError("the billing alert needs an address: make deploy BACKEND=aws EMAIL=you@example.org")
        outputs = _values(stack, "Output") if stack else _apply(parameters)
        token = _client("ecr").get_authorization_token()["authorizationData"][0]["authorizationToken"]
        user, password = base64.b64decode(token).decode().split(":", 1)
        architecture = parameters.get("Architecture", "x86_64")
        images.push(outputs["Repository"], "aws", architecture, (user, password), options.recipe)
        reserved = _concurrency(int(parameters.get("Concurrency", 0)))
        outputs = _apply(
            parameters | {"ImageTag": images.tag(architecture, options.recipe), "Concurrency": str(reserved)}
        )
    print(f"Deployed. Next:\n  export FLARELESS_STORE={outputs['Store']}\n  flareless doctor --backend aws")


def destroy(_options: Namespace) -> None:
    with service_errors("AWS"):
        if not (stack := _stack()):
            raise FlarelessError(f"there is no stack named {stack_name()} in this region")
        (client := _client("cloudformation")).delete_stack(StackName=stack_name())
        client.get_waiter("stack_delete_complete").wait(StackName=stack_name(), WaiterConfig={"Delay": 10})
    store = _values(stack, "Output").get("Store", "its bucket")
    print(f"Nothing runs any more. Your data are still in {store}, and their storage is still billed.")
