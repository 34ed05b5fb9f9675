"""Commands that run functions over images."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Option

from flareless.cli import options as o
from flareless.cli import text
from flareless.cli.call import call

app = typer.Typer()


@app.command()
def featurize(
    context: typer.Context,
    store: o.Store = None,
    features: Annotated[
        str | None, Option(help="Such as hmi,computed,aia171, or FILE.py:FUNCTION. [default: all that the images give]")
    ] = None,
    recipe: Annotated[
        list[str] | None,
        Option(help="A TOML file, paper, gabor, or the name of a recipe in the store. Repeat for several."),
    ] = None,
    mask: Annotated[str | None, Option(help="bitmap, for archives without conf_disambig.")] = None,
    start: o.Start = None,
    end: o.End = None,
    harp: Annotated[list[str] | None, Option(help="Only these HARPs, such as 377,401.")] = None,
    every: Annotated[str | None, Option(help="Only one record of a HARP in so long, such as 96m, 6h or 1d.")] = None,
    shard: Annotated[
        str | None, Option(help="Only the K-th of N disjoint parts, with K from 0, for job arrays.", metavar="K/N")
    ] = None,
    backend: o.Backend = None,
    budget: o.Budget = None,
    lithops_config: o.LithopsConfig = None,
    uncapped: o.Uncapped = False,
    workers: o.Workers = None,
    records_per_task: Annotated[int | None, Option(help="[default: a batch of time slots]")] = None,
    timeout: Annotated[float | None, Option(help="Seconds that your own function may take for a record.")] = None,
    keep_canvases: Annotated[bool | None, Option(help="Keep what the filters saw, for later recipes.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Give records, bytes, calls, time and dollars, and spend nothing.")
    ] = False,
    json: o.Json = False,
) -> None:
    """Turn images into feature rows, computing only what is missing."""
    call(context, describe_featurize)


def describe_featurize(result: Any) -> Iterator[str]:
    counts = {name: getattr(result, name) for name in ("done", "reused", "set_aside", "remaining")}
    yield f"Records: {text.counts(counts)}."
    yield from (f"  {name}: {text.counts(counts)}" for name, counts in result.families.items())
    if result.reasons:
        yield "Without some or all features:"
        yield from text.reasons(result.reasons)
    prices = " at Lambda's prices" if result.rehearsal else ""
    if result.cost_usd:
        rehearsal = ", a rehearsal" if result.rehearsal else ""
        yield f"This run: {result.calls:,} calls, ${result.cost_usd:.4f}{prices}{rehearsal}."
    rest = result.estimate
    if not rest:
        return
    if not result.dry_run:
        yield "Stopped early. Under --budget, a call starts only if its worst case fits in what is left."
    yield (
        f"To do, by estimate: {rest.records:,} records, {rest.bytes / 1e9:,.2f} GB, {rest.calls:,} calls, "
        f"{rest.seconds / 60:,.1f} min, ${rest.usd:.4f}{prices}."
    )
    if not result.dry_run:
        yield "The same command goes on from here, under a new cap."
