"""Commands that show what the store holds."""

from collections.abc import Iterator, Mapping
from typing import Any

import typer

from flareless.cli import options as o
from flareless.cli import text
from flareless.cli.call import call

app = typer.Typer()


@app.command()
def status(context: typer.Context, store: o.Store = None, json: o.Json = False) -> None:
    """Show what is there, what is missing, and what was set aside."""
    call(context, describe_status)


def describe_status(result: Any) -> Iterator[str]:
    records, flares, images = result.records, result.flares, result.images
    yield f"Store {result.store} (format {result.format}): {result.results} results, ${result.cost_usd:.2f} spent"
    span = f", {records['first']} to {records['last']}" if records["kept"] else ""
    yield f"Records: {records['kept']:,} of {records['harps']:,} HARPs{span}"
    yield from text.reasons({f"rejected: {reason}": count for reason, count in records["rejected"].items()})
    yield from text.some([f"{span['series']} fetched {_period(span)}{_selection(span)}" for span in records["fetched"]])
    yield from text.some([f"no records {_period(span)}" for span in records["gaps"]])
    if records["harps_not_in_map"]:
        yield f"  {records['harps_not_in_map']:,} HARPs have no labels until `flareless ingest regions` places them"
    if records["catalogue_rows"]:
        yield f"Ready-made catalogue: {records['catalogue_rows']:,} rows"
    if recent := result.near_real_time:
        yield f"Near-real-time records: {recent['kept']:,} of {recent['harps']:,} HARPs, to {recent.get('last')}"
        yield from text.some([f"no records {_period(span)}; `flareless fetch --nrt` asks" for span in recent["gaps"]])
    yield f"Flares: {text.counts(flares['classes'])}; {flares['without_region']:,} without a region"
    yield f"  by flux scale: {text.counts(flares['scales'])}"
    yield from text.some([f"covered {_period(span)}{_reach(span)}: {span['source']}" for span in flares["coverage"]])
    yield from text.some([f"unknown {_period(span)}; `flareless fetch` fills it" for span in flares["gaps"]])
    yield f"Images: {images['records']:,} records; segments: {text.counts(images['segments'])}"
    yield f"AIA frames: {text.counts({f'at {wavelength} Å': count for wavelength, count in images['frames'].items()})}"
    for family in result.features:
        counts = text.counts({name: family[name] for name in ("rows", "cropped", "set_aside", "missing")})
        yield f"{family['family']}@{'/'.join(family['names'])} ({family['hash'][:8]}): {counts}"
        lines = [f"HARP {one['harpnum']} {one['time']}: {one['reason']}" for one in family["examples"]]
        yield from text.some(lines, sum(family["reasons"].values()))
    for own in result.own_features:
        yield f"{own['family']} (yours): {own['rows']:,} rows of {text.listed(own['columns'])}"
    if result.set_aside:
        yield "Set aside by ingest and fetch:"
        yield from text.some(
            [f"{source}: {reason}" for source, reasons in result.set_aside.items() for reason in reasons]
        )


def _period(span: Mapping[str, Any]) -> str:
    return f"from {span['start']} to {span['end']}"


def _selection(span: Mapping[str, Any]) -> str:
    return f", every {span['minutes']} min" + (f", HARP {span['harpnum']} alone" if span["harpnum"] else "")


def _reach(span: Mapping[str, Any]) -> str:
    return (
        f", region {span['noaa_ar']} alone" if span["noaa_ar"] else "" if span["with_regions"] else ", without regions"
    )
