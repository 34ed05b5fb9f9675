"""The command that writes tables for the user's own tools."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Argument, Option

from flareless.cli import options as o
from flareless.cli import text
from flareless.cli.call import call

app = typer.Typer()


@app.command()
def export(
    context: typer.Context,
    table: Annotated[str, Argument(help="records, flares, features, dataset or canvases.")],
    out: Annotated[str, Argument(help="A .parquet or .csv file. For canvases, an .arrow file or a folder.")],
    store: o.Store = None,
    features: Annotated[str | None, Option(help="Such as physical+hmi. [default: all that the store has]")] = None,
    horizon: o.Horizon = None,
    goes_class: o.GoesClass = None,
    start: o.Start = None,
    end: o.End = None,
    scale: o.Scale = None,
    recipe: o.RecipeName = None,
    groups: Annotated[bool, Option("--groups", help="Add each row's group: split by it, so as not to leak.")] = False,
    json: o.Json = False,
) -> None:
    """Write a table, or the canvases, for your own tools."""
    call(context, describe_export)


def describe_export(result: Any) -> Iterator[str]:
    yield f"Wrote {result.rows:,} rows of {result.columns:,} columns to {result.path}"
    if result.reasons:
        yield "Canvases that were not kept and cannot be drawn again:"
        yield from text.reasons(result.reasons)
