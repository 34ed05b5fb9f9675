"""Commands that span stages."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Argument, Option

from flareless import rendering
from flareless.cli import options as o
from flareless.cli import text
from flareless.cli.call import call
from flareless.cli.featurizing import describe_featurize
from flareless.cli.learn import describe_evaluate

app = typer.Typer()


@app.command()
def reproduce(
    context: typer.Context,
    paper: Annotated[str, Argument(help="jonas or bobra.")],
    store: o.Store = None,
    out: Annotated[str | None, Option(help="The report. [default: PAPER.html]")] = None,
    folds: Annotated[int | None, Option(help="Random splits into training and test regions.")] = None,
    figures: Annotated[str | None, Option(help="Also save each figure as PDF, and scores.csv, here.")] = None,
    start: o.Start = None,
    end: Annotated[str | None, Option(help="The papers' window ends with May 2014.", metavar="TIME")] = None,
    images: Annotated[bool, Option("--images", help="Fetch a sample of magnetograms, and test their worth.")] = False,
    aia: Annotated[bool, Option("--aia", help="Add AIA's three wavelengths to that sample.")] = False,
    every: Annotated[str | None, Option(help="The sample has one record of each HARP in each such step.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say the sample's volume and time.")] = False,
    json: o.Json = False,
) -> None:
    """Run a paper's experiments on the store, and write the report."""
    call(context, describe_reproduce)


def describe_reproduce(result: Any) -> Iterator[str]:
    if result.report is None:
        yield str(result.volume)
        return
    rows = [
        [row["experiment"], row["metric"], text.figure(row["ours"], "{mean:.3f} ± {sd:.3f}"), row["published"]]
        for row in result.comparison
    ]
    if rows:
        yield "Our best feature set and model on each task; the report has the others, and how the data differ."
        yield from rendering.table([["", "", "here", "published"], *rows])
    if result.finding:
        gains = [[name, text.figure(one, "{mean:+.3f}"), text.interval(one)] for name, one in result.gain.items()]
        yield from rendering.table([["", "gain from images", "95% interval"], *gains])
        yield result.finding
    if result.remaining:
        yield f"The sample is not whole: {result.remaining:,} days or files did not come. Run the same command again."
    yield from (f"  {problem}" for problem in result.problems)
    yield f"Wrote {result.report}"


@app.command()
def demo(
    context: typer.Context,
    store: o.Store = None,
    out: Annotated[str | None, Option(help="The report. [default: flareless-demo.html]")] = None,
    shuffled: Annotated[bool, Option("--shuffled", help="Give each region another one's flares.")] = False,
    json: o.Json = False,
) -> None:
    """Run the whole pipeline on a simulated Sun, offline."""
    call(context, describe_demo)


def describe_demo(result: Any) -> Iterator[str]:
    yield from describe_featurize(result.featurize)
    yield from describe_evaluate(result.evaluate)
    yield f"The store is {result.store}, and the report {result.report}"
