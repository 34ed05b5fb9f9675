"""Commands that set up and check a cloud."""

from collections.abc import Iterator
from typing import Any

import typer

from flareless import rendering
from flareless.cli import options as o
from flareless.cli.call import call

app = typer.Typer()


@app.command()
def doctor(context: typer.Context, store: o.Store = None, backend: o.Backend = "aws", json: o.Json = False) -> None:
    """Check a cloud's credentials, region, quota, image, retries and timeouts, and say how to mend each."""
    call(context, describe_doctor)


def describe_doctor(result: Any) -> Iterator[str]:
    yield from rendering.table([("ok", check.name, check.found) for check in result.checks])
