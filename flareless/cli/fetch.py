"""The command that copies data from the services."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Option

from flareless.cli import options as o
from flareless.cli import text
from flareless.cli.call import call

app = typer.Typer()


@app.command()
def fetch(
    context: typer.Context,
    start: o.Start,
    end: o.End,
    store: o.Store = None,
    images: Annotated[bool, Option("--images", help="Add the SHARP segments.")] = False,
    segments: Annotated[str | None, Option(help="Which of them, such as Br,bitmap.")] = None,
    aia: Annotated[bool, Option("--aia", help="Add the AIA frames and their calibration table.")] = False,
    nrt: Annotated[bool, Option("--nrt", help="Take the near-real-time series, into STORE/nrt.")] = False,
    keywords: Annotated[bool | None, Option(help="Keywords and the region map.")] = None,
    flares: Annotated[bool | None, Option(help="Flares, from 120 days before the period to 7 after.")] = None,
    sunspots: Annotated[bool | None, Option(help="NOAA's region summaries and its own forecasts.")] = None,
    harp: Annotated[list[str] | None, Option(help="Only these HARPs, such as 377,401.")] = None,
    region: Annotated[list[str] | None, Option(help="Only the HARPs of these NOAA regions.")] = None,
    every: Annotated[str | None, Option(help="One record of each HARP in each step: 1h, 96m, 1d.")] = None,
    flare_source: Annotated[str | None, Option(help="swpc (with HEK for any gaps), hek or ncei.")] = None,
    aia_source: Annotated[str | None, Option(help="level1 or synoptic, from JSOC, or nasa, its open bucket.")] = None,
    email: Annotated[
        str | None, Option(help="Registered with JSOC, to try exports of images. [env var: FLARELESS_JSOC_EMAIL]")
    ] = None,
    refresh: Annotated[bool, Option("--refresh", help="Ask again for the keywords and flares already held.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say the volume and copy nothing.")] = False,
    timeout: Annotated[float | None, Option(help="Seconds of silence that end a try.")] = None,
    retries: Annotated[int | None, Option(help="Tries after the first.")] = None,
    pause: Annotated[float | None, Option(help="Seconds before the first retry; it doubles each time.")] = None,
    json: o.Json = False,
) -> None:
    """Copy keywords, flares and images from JSOC and NOAA. Run it again to resume."""
    call(context, describe_fetch)


def describe_fetch(result: Any) -> Iterator[str]:
    if result.dry_run:
        yield f"Would fetch: {text.counts(result.planned)}."
    else:
        yield f"Fetched into {result.store}: {text.counts(result.counts)}."
    yield from text.faults(result)
    if result.remaining:
        yield f"Not fetched, and so unknown: {text.counts(result.lacking)}. The same command asks for them again."
    if result.problems:
        yield "Trouble with the services:"
        yield from (f"  {problem}" for problem in result.problems)
