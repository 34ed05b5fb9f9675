"""The commands that train a forecaster and issue forecasts."""

import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Option

from flareless import rendering
from flareless.cli import options as o
from flareless.cli.call import call, reported, result_of, show
from flareless.cli.verification import figures, task_name

app = typer.Typer()


@app.command()
def train(
    context: typer.Context,
    out: Annotated[str, Option(help="The model file to write.", metavar="MODEL")],
    store: o.Store = None,
    features: Annotated[
        str | None,
        Option(help="Feature families, joined by +. [default: those of physical+history+sunspots in the store]"),
    ] = None,
    model: Annotated[str | None, Option(help="ordinal, logistic, ridge, lasso, rff or svm.")] = None,
    horizon: Annotated[
        list[float] | None, Option(help="Hours. Repeat for several. 24 also gives days 2 and 3.")
    ] = None,
    start: o.Start = None,
    end: o.End = None,
    scale: o.Scale = None,
    recipe: o.RecipeName = None,
    json: o.Json = False,
) -> None:
    """Fit and calibrate a forecaster."""
    call(context, describe_train)


def describe_train(result: Any) -> Iterator[str]:
    yield (
        f"Fitted {'+'.join(result.features)} from {result.start[:10]} to {result.end[:10]}, on the {result.flux_scale} "
        f"flux scale: {result.rows:,} rows of {result.groups:,} groups."
    )
    yield "Scores on times and regions that the fitting did not see, with 95% intervals:"
    names = ("bss", "peak_tss", "pr_auc")
    rows = [[task_name(one), f"{one['positives']:,}", *figures(one["metrics"], names)] for one in result.verification]
    yield from rendering.table([["", "positives", *names], *rows])
    yield f"Wrote {result.model}"


@app.command()
def forecast(
    context: typer.Context,
    store: o.Store = None,
    model: Annotated[str | None, Option(help="A file from `train`. [default: the shipped model]")] = None,
    at: Annotated[str | None, Option(help="A past time. [default: now, after fetching]", metavar="TIME")] = None,
    start: o.Start = None,
    end: o.End = None,
    every: Annotated[str | None, Option(help="The step from --start to --end.")] = None,
    by: Annotated[
        str | None, Option(help="Give rows for each harp, or each noaa region. [default: harp; noaa with --region]")
    ] = None,
    days: Annotated[int | None, Option(help="How many days to forecast, up to 3.")] = None,
    harp: Annotated[list[str] | None, Option(help="Only these HARPs, such as 7115 or 377,401.")] = None,
    region: Annotated[list[str] | None, Option(help="Only these NOAA regions, such as 12673.")] = None,
    with_noaa: Annotated[
        bool, Option("--with-noaa", help="Take NOAA's own forecast as an input of the full disk's.")
    ] = False,
    latency: Annotated[float | None, Option(help="Hours by which data lag.")] = None,
    nrt: Annotated[bool, Option("--nrt", help="Hindcast on the stored near-real-time records.")] = False,
    fetch: Annotated[
        bool | None, Option("--fetch/--no-fetch", help="Bring the store up to date before a forecast for now.")
    ] = None,
    format: Annotated[
        str | None, Option(help="table, csv, json, scoreboard or html. [default: by --out's ending, or table]")
    ] = None,
    out: Annotated[str | None, Option(help="Write this file, whole or not at all, instead of stdout.")] = None,
    json: o.Json = False,
) -> None:
    """Give each region's and the full disk's flare probabilities."""
    chosen = "json" if json else (format or "table").lower()
    with reported(chosen == "json"):
        result = result_of(context)
        if json or not out:
            show(result.text(chosen), end="")
    if chosen != "table" or out:
        # From cron, a good day prints nothing: the file itself has each target's notes.
        notes = result.problems if out and result.kind.startswith("live") else result.notes
        for note in [*notes, rendering.SIMULATED] if result.simulated else notes:
            print(rendering.printable(note), file=sys.stderr)
