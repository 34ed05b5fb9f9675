"""Commands that bring data in."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Argument, Option

from flareless.cli import options as o
from flareless.cli import text
from flareless.cli.call import call

app = typer.Typer()


@app.command()
def ingest(
    context: typer.Context,
    kind: Annotated[
        str, Argument(help="images, keywords, flares, regions, sunspots, forecasts (NOAA's), calibration, or features.")
    ],
    paths: Annotated[
        list[str], Argument(help="Files, folders, archives or s3:// prefixes; for features also FILE.py:FUNCTION.")
    ],
    store: o.Store = None,
    day_first: Annotated[bool | None, Option("--day-first/--month-first", help="How to read 03/04/2012.")] = None,
    copy: Annotated[bool, Option("--copy", help="Copy images into the store instead of registering them.")] = False,
    nrt: Annotated[bool, Option("--nrt", help="The keywords, images or regions are near-real-time.")] = False,
    corrected: Annotated[
        bool, Option("--corrected", help="The AIA frames have their degradation divided out, which no header shows.")
    ] = False,
    start: Annotated[str | None, Option(help="When a flare list's coverage starts.", metavar="TIME")] = None,
    end: Annotated[str | None, Option(help="When it ends.", metavar="TIME")] = None,
    whole_sun: Annotated[bool, Option("--whole-sun", help="A list that names few regions covers them all.")] = False,
    floor: Annotated[str | None, Option(help="The class down to which a list is complete.", metavar="CLASS")] = None,
    scale: Annotated[str | None, Option(help="A flare list's flux scale: operational or science.")] = None,
    column: Annotated[
        list[str] | None, Option(help="Name a column, as in peak=Tmax. Repeat for several.", metavar="NAME=HEADING")
    ] = None,
    name: Annotated[
        str | None, Option(help="What to call your features. [default: the file's or function's name]")
    ] = None,
    max_age: Annotated[
        str | None, Option(help="How long a row of your features serves. [default: one record's 12m]")
    ] = None,
    json: o.Json = False,
) -> None:
    """Take your files into the store."""
    call(context, describe_ingest)


def describe_ingest(result: Any) -> Iterator[str]:
    yield f"Read {text.many(result.files, 'file')}: {text.counts(result.counts)}."
    yield from text.faults(result)
    if result.family:
        yield f"The family {result.family} has the columns {text.listed(result.columns)}. To see whether it helps:"
        yield f"  flareless evaluate --features physical+history --features physical+history+{result.family}"
