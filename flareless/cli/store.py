"""Commands that show what the store holds, and take sources back."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from flareless.cli import options as o
from flareless.cli import text
from flareless.cli.call import call

app = typer.Typer()

_SHOWN_SINGLY = 12
_ROWS = {
    "flares": "flare rows",
    "regions": "HARP and region pairs",
    "sunspots": "region days",
    "calibration": "epochs",
    "catalogue": "rows",
}


@app.command()
def status(context: typer.Context, store: o.Store = None, json: o.Json = False) -> None:
    """Show what is there, what is missing, and what was set aside."""
    call(context, describe_status)


@app.command()
def sources(context: typer.Context, store: o.Store = None, json: o.Json = False) -> None:
    """List each file and fetch that the store rests on, what it covers, and where it disagrees with another."""
    call(context, describe_sources)


@app.command()
def remove(
    context: typer.Context,
    sources: Annotated[list[str], typer.Argument(help="Paths that were ingested, or ids or names from `sources`.")],
    store: o.Store = None,
    json: o.Json = False,
) -> None:
    """Take sources back, as if they had never come in. Your own files are not deleted."""
    call(context, describe_removal)


def describe_removal(result: Any) -> Iterator[str]:
    if result.sources:
        yield f"Removed {text.many(len(result.sources), 'source')}:"
        yield from text.some([f"{one['name']} ({one['kind']})" for one in result.sources], command="remove")
    if result.image_files:
        yield f"Removed {text.many(result.image_files, 'image file')}."


def describe_sources(result: Any) -> Iterator[str]:
    by_folder = defaultdict(list)
    for one in result.sources:
        by_folder[os.path.dirname(one["name"]), one["kind"], one["near_real_time"]].append(one)
    if not by_folder:
        yield "This store has no sources yet."
    for (folder, kind, recent), members in by_folder.items():
        kind = f"near-real-time {kind}" if recent else kind
        if len(members) > _SHOWN_SINGLY:
            yield f"{'':8}  {folder}/ ({kind}, {len(members):,} sources): {_gave(members)}"
            continue
        for one in members:
            yield f"{one['id']}  {one['name']} ({kind}): {_gave([one])}"
            yield from text.some(
                [f"        covers {_period(span)}{_limits(span)}" for span in one["covers"]], command="sources"
            )
    if result.disagreements:
        yield "Disagreements:"
        yield from text.some(list(map(_disagreement, result.disagreements)), command="sources")


def _gave(members: list[dict[str, Any]]) -> str:
    rows = sum((Counter(one["rows"]) for one in members), Counter[str]())
    edges = sorted(one[edge][:10] for one in members for edge in ("first", "last") if one[edge])
    words = [text.counts({_ROWS.get(table, table): count for table, count in rows.items()})]
    if edges:
        words.append(f"{edges[0]} to {edges[-1]}")
    if disputed := sum(one["disagreements"] for one in members):
        words.append(text.many(disputed, "disagreement"))
    return "; ".join(words)


def _disagreement(one: Mapping[str, Any]) -> str:
    says = "; ".join(f"{os.path.basename(name)} gives {what}" for name, what in one["says"].items())
    return f"{one['about']}: {says}. Kept: {one['kept']}."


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
    yield from text.some([f"covered {_period(span)}{_limits(span)}: {span['source']}" for span in flares["coverage"]])
    yield from text.some([f"unknown {_period(span)}; `flareless fetch` fills it" for span in flares["gaps"]])
    if result.sunspots["summaries"]:
        spots = result.sunspots
        yield f"NOAA's region summaries: {spots['summaries']:,}, {spots['first'][:10]} to {spots['last'][:10]}"
    if result.sunspots["noaa_forecasts"]:
        yield f"NOAA's forecasts: {result.sunspots['noaa_forecasts']:,} issues"
    yield f"Images: {images['records']:,} records; segments: {text.counts(images['segments'])}"
    yield f"AIA frames: {text.counts({f'at {wavelength} Å': count for wavelength, count in images['frames'].items()})}"
    if result.canvas_bytes:
        yield f"Stored canvases: {result.canvas_bytes / 1e6:,.1f} MB"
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


def _limits(span: Mapping[str, Any]) -> str:
    return f", {span['limits']}" if span["limits"] else ""
