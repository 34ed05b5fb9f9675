"""Commands that train, issue and verify forecasts."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer
from typer import Argument, Option

from flareless import rendering
from flareless.cli import options as o
from flareless.cli import text
from flareless.cli.call import call, reported, result_of, show

app = typer.Typer()

_INTERVAL = "{mean:.3f} [{low:.3f}, {high:.3f}]"


@app.command()
def train(
    context: typer.Context,
    out: Annotated[str, Option(help="The model file to write.", metavar="MODEL")],
    store: o.Store = None,
    features: Annotated[str, Option(help="Feature families, joined by +.")] = "physical+history",
    horizon: Annotated[list[float] | None, Option(help="Hours. Repeat for several. [default: 24 and 2]")] = None,
    start: o.Start = None,
    end: o.End = None,
    scale: o.Scale = None,
    recipe: o.RecipeName = None,
    json: o.Json = False,
) -> None:
    """Fit and calibrate a forecaster."""
    call(context, describe_train)


def _task(scores: Mapping[str, Any]) -> str:
    return f"{scores['scope']}, {scores['goes_class']}+ in {scores['horizon_h']:g} h"


def _figures(metrics: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    return [text.figure(metrics[name], _INTERVAL) for name in names]


def describe_train(result: Any) -> Iterator[str]:
    yield f"Fitted on {result.rows:,} rows of {result.groups:,} groups, on the {result.flux_scale} flux scale."
    yield "Held-out scores, with 95% intervals:"
    names = ("bss", "peak_tss", "pr_auc")
    rows = [[_task(one), f"{one['positives']:,}", *_figures(one["metrics"], names)] for one in result.verification]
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
    every: Annotated[str, Option(help="The step from --start to --end.")] = "24h",
    latency: Annotated[float, Option(help="Hours by which data lag.")] = 0.0,
    nrt: Annotated[bool, Option("--nrt", help="Hindcast on the stored near-real-time records.")] = False,
    fetch: Annotated[bool, Option(help="Bring the store up to date before a forecast for now.")] = True,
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
        for note in [*notes, *[rendering.SIMULATED] * result.simulated]:
            print(rendering.printable(note), file=sys.stderr)


@app.command()
def verify(
    context: typer.Context,
    forecasts: Annotated[str, Argument(help="A table of forecasts, or a folder of them.")],
    store: o.Store = None,
    threshold: Annotated[float, Option(help="The probability from which TSS and HSS count a yes.")] = 0.5,
    scale: o.Scale = None,
    nrt: Annotated[
        bool | None, Option("--nrt/--definitive", help="Whose HARP numbers they are, if no series column says.")
    ] = None,
    day_first: Annotated[bool | None, Option("--day-first/--month-first", help="How to read 03/04/2012.")] = None,
    json: o.Json = False,
) -> None:
    """Score anyone's forecasts against the store's flares."""
    call(context, describe_verify)


def describe_verify(result: Any) -> Iterator[str]:
    yield f"Scored {result.rows:,} forecasts on the {result.flux_scale} flux scale, with {result.series} HARP numbers."
    asides = {
        "of the forecasts were issued while a service was down": result.in_outage,
        "more are of HARPs whose NOAA regions the store lacks": result.unknown_harps,
        "more have a window that is still open, or that no flare list covers": result.unknown - result.unknown_harps,
    }
    yield from (f"{count:,} {what}." for what, count in asides.items() if count)
    yield (
        f"TSS and HSS at a probability of {result.scores[0]['threshold']:g}. A 95% interval takes flares in five "
        "groups of regions, or for the full disk in five solar rotations."
    )
    names, rows = ("bss", "roc_auc", "tss", "hss"), []
    for one in result.scores:
        rows.append([_task(one), f"{one['positives']:,} of {one['rows']:,}", *_figures(one["metrics"], names)])
        rows += [
            [f"  {name}", "", *_figures(baseline["metrics"], names)] for name, baseline in one["baselines"].items()
        ]
    yield from rendering.table([["", "flared", *names], *rows])
    if result.set_aside:
        yield f"Set aside {result.set_aside:,}:"
        yield from (f"  {reason}" for reason in result.reasons)
