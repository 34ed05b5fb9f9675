"""The command that scores forecasts."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from flareless import rendering
from flareless.cli import options as o
from flareless.cli.call import call
from flareless.forecasting.verification import wording
from flareless.forecasting.verification.wording import task_name

app = typer.Typer()

_SHOWN = {"bss": "Brier skill", "roc_auc": "ROC area", "tss": "TSS"}


def figures(metrics: Mapping[str, Any], names: Sequence[str], sign: str = "") -> list[str]:
    return [_figure(metrics[name], f"{sign}.3f") for name in names]


def _figure(metric: Mapping[str, Any], style: str) -> str:
    if metric["mean"] is None:
        return "undefined"
    interval = "" if metric["low"] is None else f" [{metric['low']:.3f}, {metric['high']:.3f}]"
    return f"{metric['mean']:{style}}{interval}"


class _SeveralAgainst(TyperCommand):
    """Lets one --against take all the names that follow it, as a shell's wildcard gives them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelt: list[str] = []
        for word in args:
            if spelt[-2:-1] == ["--against"] and not word.startswith("-"):
                spelt.append("--against")
            spelt += word.split("=", 1) if word.startswith("--against=") else [word]
        return super().parse_args(ctx, spelt)


@app.command(cls=_SeveralAgainst)
def verify(
    context: typer.Context,
    forecasts: Annotated[
        list[str], Argument(help="Tables of forecasts, SWPC's reports or Scoreboard files, or folders of them.")
    ],
    against: Annotated[
        list[str] | None, Option(help="Other methods' forecasts, or noaa for NOAA's in the store.", metavar="PATH…")
    ] = None,
    by: Annotated[str | None, Option(help="Also score by year, month or longitude.")] = None,
    store: o.Store = None,
    threshold: Annotated[
        float | None, Option(help="The probability that counts as a yes. [default: each class's event rate]")
    ] = None,
    scale: Annotated[
        str | None, Option(help="GOES flux scale: operational or science. [default: each forecast's own]")
    ] = None,
    nrt: Annotated[
        bool | None, Option("--nrt/--definitive", help="Whose HARP numbers they are, if no series column says.")
    ] = None,
    day_first: Annotated[bool | None, Option("--day-first/--month-first", help="How to read 03/04/2012.")] = None,
    column: Annotated[
        list[str] | None, Option(help="Name a column, as in noaa_ar=AR. Repeat for several.", metavar="NAME=HEADING")
    ] = None,
    json: o.Json = False,
) -> None:
    """Score anyone's forecasts against the store's flares, and compare methods."""
    call(context, describe_verify)


def describe_verify(result: Any) -> Iterator[str]:
    numbers = ", with near-real-time HARP numbers" if result.series == "near-real-time" else ""
    yield f"Scored {result.rows:,} forecasts on the {result.flux_scale} flux scale{numbers}."
    yield from wording.asides(vars(result))
    yield wording.threshold(vars(result))
    yield "Brackets hold 95% intervals. There is none where too few regions or solar rotations flared."
    for in_sample, entries in itertools.groupby(result.scores, lambda one: one["in_sample"]):
        scores = list(entries)
        yield ""
        if in_sample:
            yield f"IN-SAMPLE, and so no test: {result.in_sample:,} forecasts of a period that a model was trained on."
        yield from rendering.table([["", "flared", *_SHOWN.values()], *_skill(scores, result)])
        yield ""
        yield from _counts([one for one in scores if one["part"] is None], result.methods)
    if result.set_aside:
        yield f"Set aside {result.set_aside:,}:"
        yield from (f"  {reason}" for reason in result.reasons)


def _marked(scores: Mapping[str, Any]) -> str:
    return f"{task_name(scores)} (in-sample)" if scores["in_sample"] else task_name(scores)


def _skill(scores: Sequence[Any], result: Any) -> Iterator[list[str]]:
    several, names = len(result.methods) > 1, list(_SHOWN)
    for methods, pairs in wording.side_by_side(scores, result.differences):
        first = methods[0]
        title, indent = (f"  {first['part']}", "    ") if first["part"] else (_marked(first), "  ")
        if several:
            yield [title, "", *("" for _ in names)]
        for one in methods:
            flared = f"{one['positives']:,} of {one['rows']:,}"
            yield [indent + one["method"] if several else title, flared, *figures(one["metrics"], names)]
        for pair in pairs:
            name = "difference" if len(methods) == 2 else f"{pair['of']} less {pair['less']}"
            yield [indent + name, "", *figures(pair["metrics"], names, "+")]
        for name, baseline in first.get("baselines", {}).items():
            yield [indent + name, "", *figures(baseline["metrics"], names)]


def _counts(scores: Sequence[Any], methods: Sequence[str]) -> Iterator[str]:
    names = [f"{_marked(one)}: {one['method']}" if len(methods) > 1 else _marked(one) for one in scores]
    rows = [["", "yes from", "hits", "misses", "false alarms", "correct nulls", "HSS"]]
    for name, one in zip(names, scores, strict=True):
        counts = (f"{count:,}" for count in one["contingency"].values())
        rows.append([name, f"{one['threshold']:.3g}", *counts, *figures(one["metrics"], ["hss"])])
    yield from rendering.table(rows)
    for name, one in zip(names, scores, strict=True):
        if one.get("missed", {}).get("flares"):
            yield f"{name}: {wording.missed(one)}."
