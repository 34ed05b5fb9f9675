"""Commands that score models."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Option

from flareless import rendering
from flareless.cli import options as o
from flareless.cli import text
from flareless.cli.call import call

app = typer.Typer()

_HEADLINE_METRICS = ("tss", "peak_tss", "hss", "pr_auc", "roc_auc", "bss")
_COMPARED_METRICS = ("tss", "peak_tss", "pr_auc", "bss")


@app.command()
def evaluate(
    context: typer.Context,
    store: o.Store = None,
    features: Annotated[
        list[str] | None,
        Option(
            help="Families joined by +, as in physical:totusjh+hmi@gabor. Repeat to compare sets; hmi@* is one for "
            "each recipe. [default: physical+history]"
        ),
    ] = None,
    model: Annotated[
        list[str] | None, Option(help="ridge (default), lasso, rff, svm or logistic. Repeat to compare.")
    ] = None,
    horizon: o.Horizon = 24,
    goes_class: o.GoesClass = "M",
    folds: Annotated[int | None, Option(help="[default: 100, or 5 in time]")] = None,
    split: Annotated[
        str, Option(help="harp (whole groups), time (forward) or row (leaks; the papers' only).")
    ] = "harp",
    test_share: Annotated[float, Option(help="Share of groups in each test part.")] = 0.2,
    protocol: Annotated[str, Option(help="strict, or paper: the penalty that does best on the test parts.")] = "strict",
    catalogue: Annotated[
        str | None, Option(help="Bobra and Couvidat's rows: operational, segmented or ready-made.")
    ] = None,
    penalty: Annotated[list[float] | None, Option(help="Fix the penalty, or repeat to give the candidates.")] = None,
    top: Annotated[int | None, Option(help="Keep this many columns, by Fisher score in each training part.")] = None,
    seed: int = 0,
    start: o.Start = None,
    end: o.End = None,
    scale: o.Scale = None,
    recipe: Annotated[list[str] | None, Option(help="The recipe, by name or hash. Repeat to compare.")] = None,
    distributed: Annotated[
        bool, Option("--distributed", help="Use Lithops even if the matrix fits in memory.")
    ] = False,
    backend: o.Backend = "localhost",
    budget: o.Budget = None,
    workers: o.Workers = None,
    json: o.Json = False,
) -> None:
    """Score models over folds, and keep the result in the store."""
    call(context, describe_evaluate)


def describe_evaluate(result: Any) -> Iterator[str]:
    settings, counts = result.settings, result.counts
    yield (
        f"{result.rows:,} rows in {result.groups:,} groups, {result.positives:,} of them before a flare of "
        f"{settings['goes_class']} or above ({settings['flux_scale']} scale) within {settings['horizon']:g} h."
    )
    left_out = ("rejected", "without_features", "flash_phase", "unknown_label")
    yield f"Left out: {text.counts({name: counts[name] for name in left_out if counts.get(name)})}."
    yield f"Mean ± s.d. over {settings['folds']} folds by {settings['split']}, {settings['protocol']} protocol:"
    rows = [
        [
            f"{one['features']} {one['model']}",
            *(text.figure(one["metrics"][name], "{mean:.3f} ± {sd:.3f}") for name in _HEADLINE_METRICS),
            text.interval(one["metrics"]["tss"]),
        ]
        for one in result.results
    ]
    yield from rendering.table([["", *_HEADLINE_METRICS, "tss, 95%"], *rows])
    for one in result.results:
        gaps = {
            "undefined folds": one["metrics"]["tss"]["undefined"],
            "constant or empty columns": one["constant_columns"],
        }
        notes = [*one["notes"], *(f"{count} {name}" for name, count in gaps.items() if count)]
        yield from (f"{one['features']} {one['model']}: {note}." for note in notes)
    first = f"{result.results[0]['features']} {result.results[0]['model']}"
    rows = [
        [
            pair["of"],
            *(
                text.figure(pair["metrics"][name], "{mean:+.3f} [{low:+.3f}, {high:+.3f}]")
                for name in _COMPARED_METRICS
            ),
        ]
        for pair in result.differences
        if pair["less"] == first
    ]
    if rows:
        yield f"Gain over {first}, with paired 95% intervals. One that holds zero shows no difference:"
        yield from rendering.table([["", *_COMPARED_METRICS], *rows])
