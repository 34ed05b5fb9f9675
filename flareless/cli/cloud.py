"""Commands that set up and check a cloud."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Argument, Option

from flareless import rendering
from flareless.cli import options as o
from flareless.cli.call import call

app = typer.Typer()

Cloud = Annotated[str | None, Argument(help="aws or ibm. Without it, the cloud that the store is in.", metavar="CLOUD")]
State = Annotated[
    str | None,
    Option(help="IBM: the folder that records the deployment, if not ~/.local/state/flareless/ibm.", metavar="FOLDER"),
]


@app.command()
def deploy(
    context: typer.Context,
    backend: Cloud = None,
    store: o.Store = None,
    email: Annotated[str | None, Option(help="AWS: who gets the billing alert. Needed the first time.")] = None,
    alert: Annotated[int | None, Option(help="AWS: dollars a month at which to alert; at first 50.")] = None,
    arch: Annotated[str | None, Option(help="AWS: x86_64, as at first, or arm64.")] = None,
    source: Annotated[str | None, Option(help="AWS: another bucket that workers may read.", metavar="BUCKET")] = None,
    reduce_memory: Annotated[int | None, Option(help="AWS: megabytes for wide solves; at first 3008.")] = None,
    recipe: Annotated[list[str] | None, Option(help="Also compile this recipe's kernels.", metavar="FILE")] = None,
    package: Annotated[list[str] | None, Option(help="Give the workers this package too.", metavar="NAME")] = None,
    state: State = None,
    json: o.Json = False,
) -> None:
    """Set up a bucket and functions on AWS or IBM Cloud, or bring them up to date. Needs Docker."""
    call(context, describe_deploy)


def describe_deploy(result: Any) -> Iterator[str]:
    yield "Deployed. Next:"
    yield f"  {result.setup}"
    yield f"  flareless doctor --backend {result.backend}"


@app.command()
def destroy(
    context: typer.Context, backend: Cloud = None, store: o.Store = None, state: State = None, json: o.Json = False
) -> None:
    """Remove all that deploy set up, except the bucket and its data."""
    call(context, describe_destroy)


def describe_destroy(result: Any) -> Iterator[str]:
    yield f"Nothing runs any more. Your data are still in {result.kept}, and their storage is still billed."


@app.command()
def doctor(
    context: typer.Context,
    store: o.Store = None,
    backend: Annotated[str | None, Option(help="aws or ibm.")] = None,
    json: o.Json = False,
) -> None:
    """Check that a cloud is ready for a run, and say how to mend what is not."""
    call(context, describe_doctor)


def describe_doctor(result: Any) -> Iterator[str]:
    yield from rendering.table([("ok", check.name, check.found) for check in result.checks])
