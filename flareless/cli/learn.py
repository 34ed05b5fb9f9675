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
            "each recipe."
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(
            help="ridge, lasso, rff, svm, logistic, ordinal, or FILE.py:NAME for your own scikit-learn classifier. "
            "Repeat to compare."
        ),
    ] = None,
    horizon: o.Horizon = None,
    goes_class: o.GoesClass = None,
    folds: Annotated[int | None, Option(help="How many splits to average. [default: 100, or 5 in time]")] = None,
    split: Annotated[
        str | None,
        Option(
            help="harp (whole groups of regions at random), time (forward in blocks), a date (train before it and "
            "test after it), or row (the papers' way, which flatters)."
        ),
    ] = None,
    test_share: Annotated[float | None, Option(help="Share of groups in each test part.")] = None,
    window: Annotated[
        str | None, Option(help="Give each row its region's recent past, such as 12h.", metavar="LENGTH")
    ] = None,
    window_step: Annotated[
        str | None, Option(help="Time between a window's steps. [default: about a twelfth of it]", metavar="LENGTH")
    ] = None,
    protocol: Annotated[
        str | None, Option(help="strict, or paper: the penalty that does best on the test parts.")
    ] = None,
    catalogue: Annotated[
        str | None, Option(help="Bobra and Couvidat's rows: operational, segmented or ready-made.")
    ] = None,
    penalty: Annotated[list[float] | None, Option(help="Fix the penalty, or repeat to give the candidates.")] = None,
    top: Annotated[int | None, Option(help="Keep this many columns, by Fisher score in each training part.")] = None,
    max_rows: Annotated[
        int | None, Option(help="Train on a sample of this many rows, drawn by class. Every test row is scored.")
    ] = None,
    raw: Annotated[
        bool, Option("--raw", help="Give your own classifier the values as they are, neither filled in nor scaled.")
    ] = False,
    seed: Annotated[int | None, Option(help="Decides the folds and every sample.")] = None,
    start: o.Start = None,
    end: o.End = None,
    every: Annotated[
        str | None,
        Option(help="For a quick look, take one record of each HARP in this time, such as 2h.", metavar="LENGTH"),
    ] = None,
    scale: o.Scale = None,
    recipe: Annotated[list[str] | None, Option(help="The recipe, by name or hash. Repeat to compare.")] = None,
    predictions: Annotated[
        str | None, Option(help="Write each test row's forecast to this .parquet or .csv file.", metavar="FILE")
    ] = None,
    distributed: Annotated[
        bool, Option("--distributed", help="Use Lithops even if the matrix fits in memory.")
    ] = False,
    backend: o.Backend = None,
    budget: o.Budget = None,
    workers: o.Workers = None,
    lithops_config: o.LithopsConfig = None,
    uncapped: o.Uncapped = False,
    json: o.Json = False,
) -> None:
    """Score models over folds, and keep the result in the store."""
    call(context, describe_evaluate)


def describe_evaluate(result: Any) -> Iterator[str]:
    yield from _rows(result)
    yield from _scores(result.results, result.settings)
    yield from _gains(result)


def _rows(result: Any) -> Iterator[str]:
    settings, counts = result.settings, result.counts
    yield (
        f"{result.rows:,} rows in {result.groups:,} groups, {result.positives:,} of them before a flare of "
        f"{settings['goes_class']} or above ({settings['flux_scale']} scale) within {settings['horizon']:g} h."
    )
    left_out = ("rejected", "without_features", "flash_phase", "unknown_label")
    yield f"Left out: {text.counts({name: counts[name] for name in left_out if counts.get(name)})}."
    if settings["split"] not in ("harp", "row"):
        for name in ("trained", "tested"):
            part = counts[name]
            yield (
                f"{name.capitalize()} on {part['rows']:,} rows from {part['first'][:10]} to {part['last'][:10]}, "
                f"{part['positives']:,} of them positive."
            )
    if settings["every"]:
        yield f"The rows are one record of each HARP every {settings['every']}."
    if settings["window"]:
        yield f"Each row has its last {settings['window']}, in steps of {settings['window_step']}."


def _scores(results: Any, settings: Any) -> Iterator[str]:
    if settings["folds"] == 1:
        yield f"Scores on the test part, {settings['protocol']} protocol:"
    else:
        yield f"Mean ± s.d. over {settings['folds']} folds by {settings['split']}, {settings['protocol']} protocol:"
    rows = []
    for one in results:
        figures = [_figure(one["metrics"][name], "{mean:.3f}", "sd", " ± {sd:.3f}") for name in _HEADLINE_METRICS]
        rows.append([f"{one['features']} {one['model']}", *figures, text.interval(one["metrics"]["tss"])])
    yield from rendering.table([["", *_HEADLINE_METRICS, "tss, 95%"], *rows])
    for one in results:
        gaps = {
            "undefined folds": one["metrics"]["tss"]["undefined"],
            "constant or empty columns": one["constant_columns"],
        }
        notes = [*one["notes"], *(f"{count} {name}" for name, count in gaps.items() if count)]
        yield from (f"{one['features']} {one['model']}: {note}." for note in notes)


def _gains(result: Any) -> Iterator[str]:
    first, rows = f"{result.results[0]['features']} {result.results[0]['model']}", []
    for pair in result.differences:
        if pair["less"] == first:
            gains = [pair["metrics"][name] for name in _COMPARED_METRICS]
            rows.append(
                [pair["of"], *(_figure(one, "{mean:+.3f}", "low", " [{low:+.3f}, {high:+.3f}]") for one in gains)]
            )
    if rows:
        yield f"Gain over {first}, with paired 95% intervals. One that holds zero shows no difference:"
        yield from rendering.table([["", *_COMPARED_METRICS], *rows])


def _figure(metric: Any, value: str, needed: str, spread: str) -> str:
    """The value, and its spread if the `needed` figure is there."""
    if metric["mean"] is None:
        return "undefined"
    return (value if metric[needed] is None else value + spread).format(**metric)
