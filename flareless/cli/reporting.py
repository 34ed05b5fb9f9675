"""The command that writes the report."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Option

from flareless.cli import options as o
from flareless.cli.call import call

app = typer.Typer()


@app.command()
def report(
    context: typer.Context,
    out: Annotated[str | None, Option(help="The page to write.")] = None,
    store: o.Store = None,
    figures: Annotated[str | None, Option(help="Also save each figure, and scores.csv, in this folder.")] = None,
    figure_format: Annotated[str | None, Option(help="pdf or svg.")] = None,
    harp: Annotated[
        int | None, Option(help="The HARP whose timeline and canvas are drawn. [default: the most active]")
    ] = None,
    json: o.Json = False,
) -> None:
    """Write one self-contained page of the stored results."""
    call(context, describe_report)


def describe_report(result: Any) -> Iterator[str]:
    yield result.finding
    yield from (f"Wrote {path}" for path in (result.path, *result.files))
