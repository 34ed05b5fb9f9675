"""The command that scores forecasts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer
from typer import Argument, Option

from flareless import rendering
from flareless.cli import options as o
from flareless.cli import text
from flareless.cli.call import call

app = typer.Typer()


_INTERVAL = "{mean:.3f} [{low:.3f}, {high:.3f}]"


def task_name(scores: Mapping[str, Any]) -> str:
    return f"{scores['scope']}, {scores['goes_class']}+ in {scores['horizon_h']:g} h"


def figures(metrics: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    return [text.figure(metrics[name], _INTERVAL) for name in names]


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
        rows.append([task_name(one), f"{one['positives']:,} of {one['rows']:,}", *figures(one["metrics"], names)])
        rows += [[f"  {name}", "", *figures(baseline["metrics"], names)] for name, baseline in one["baselines"].items()]
    yield from rendering.table([["", "flared", *names], *rows])
    if result.set_aside:
        yield f"Set aside {result.set_aside:,}:"
        yield from (f"  {reason}" for reason in result.reasons)
