"""The report's figures. Each is a column of panels about as wide as a phone's screen."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib import dates
from matplotlib.ticker import MaxNLocator

from flareless.store.columns import Array

Result = Mapping[str, Any]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
STYLE: Any = {
    **{"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False},
    **{"legend.fontsize": 8, "axes.titlesize": 9, "svg.fonttype": "none", "svg.hashsalt": "flareless"},
    "text.parse_math": False,  # Names from users' files stay text.
    "pdf.fonttype": 42,
}
METRIC_NAMES = {
    **{"tss": "TSS", "peak_tss": "Peak TSS", "hss": "HSS", "precision": "Precision", "recall": "Recall"},
    **{"pr_auc": "PR area", "roc_auc": "ROC area", "bss": "Brier skill"},
}

_WIDTH = 4.2


class Figure(matplotlib.figure.Figure):
    """Shows in a notebook whether or not pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png", dpi=130)
        return content.getvalue()


def _panels(heights: Sequence[float], left: float = 0.6, legend: int = 0, gap: float = 0.15) -> tuple[Figure, Any]:
    """Panels that share their x axis, above `legend` lines of legend. Sizes are in inches.

    Margins are set by hand, because Matplotlib's own layout takes longer than all the drawing.
    """
    top, bottom = 0.25, 0.5 + 0.175 * legend
    height = top + sum(heights) + gap * (len(heights) - 1) + bottom
    width = max(_WIDTH, left + 2.2)
    figure = Figure((width, height))
    margins = {"left": left / width, "right": 1 - 0.15 / width, "top": 1 - top / height, "bottom": bottom / height}
    grid = margins | {"hspace": gap / np.mean(heights), "height_ratios": heights}
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, gridspec_kw=grid)[:, 0]
    for axes, inches in zip(panels, heights, strict=True):
        axes.xaxis.set_label_coords(0.5, -0.3 / inches)
        axes.yaxis.set_label_coords((0.19 - left) / (width - left - 0.15), 0.5)
        axes.set_title("", y=1)  # A title with no height given costs a drawing of every label.
    return figure, panels


def _room_for(labels: Sequence[str]) -> float:
    """The left margin that holds these tick labels."""
    return 0.3 + 0.075 * max((len(line) for label in labels for line in label.splitlines()), default=0)


def _legend(figure: Figure, columns: int = 1) -> None:
    lines, labels = figure.axes[0].get_legend_handles_labels()
    if lines:
        room = 58 // columns
        shortened = [
            label if len(label) <= room else f"{label[: room // 2]}…{label[1 - room // 2 :]}" for label in labels
        ]
        figure.legend(lines, shortened, loc="lower left", ncols=columns, borderaxespad=0.1)


def name_of(result: Result) -> str:
    return f"{result['features']} {result['model']}"


def curve(results: Sequence[Result], kind: str, event_rate: float | None) -> Figure:
    """`kind` is roc, tss or precision. Chance precision is the event rate, if that is known."""
    results = [result for result in results if result["curves"]["precision"][0] is not None][: len(COLOURS)]
    figure, (axes,) = _panels([2.3], legend=len(results))
    for result, colour in zip(results, COLOURS, strict=False):
        recall, alarms, precision = (
            np.array(result["curves"][name]) for name in ("recall", "false_alarm_rate", "precision")
        )
        x, y = np.r_[0, alarms, 1], np.r_[0, recall, 1]
        points = {"roc": (x, y), "tss": (x, y - x), "precision": (recall, precision)}[kind]
        axes.plot(*points, color=colour, label=name_of(result))
    chance = {"roc": [0, 1], "tss": [0, 0], "precision": [event_rate or math.nan] * 2}[kind]
    axes.plot([0, 1], chance, ":", color="grey")
    labels = {
        "roc": ("False-alarm rate", "Recall"),
        "tss": ("False-alarm rate", "TSS"),
        "precision": ("Recall", "Precision"),
    }
    axes.set(xlabel=labels[kind][0], ylabel=labels[kind][1], xlim=(0, 1), ylim=(None, 1.01))
    _legend(figure)
    return figure


def boxes(results: Sequence[Result], by: str, metric: str) -> Figure:
    """Each fold's score, for each value of `by`, best on top."""
    folds = {
        result[by]: [value for value in result["metrics"][metric]["folds"] if value is not None] for result in results
    }
    names = sorted((name for name in folds if folds[name]), key=lambda name: np.median(folds[name]))
    labels = [name.replace("+", "+\n", 1) if len(name) > 20 else name for name in names]
    figure, (axes,) = _panels([0.3 + 0.38 * len(names)], _room_for(labels))
    style = {"orientation": "horizontal", "widths": 0.6, "showfliers": False, "medianprops": {"color": COLOURS[1]}}
    for position, name in enumerate(names):
        axes.boxplot(folds[name], positions=[position], **style)
        jitter = np.random.RandomState(0).uniform(-0.2, 0.2, len(folds[name]))
        axes.plot(folds[name], position + jitter, ".", color=COLOURS[0], alpha=0.35, markersize=3)
    axes.set_yticks(range(len(names)), labels)
    axes.set_xlabel(METRIC_NAMES[metric])
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return figure


def bars(values: Mapping[str, float], label: str, errors: Sequence[float] | None = None) -> Figure:
    figure, (axes,) = _panels([0.2 + 0.19 * len(values)], _room_for(list(values)))
    colours = [COLOURS[1] if value < 0 else COLOURS[0] for value in values.values()]
    axes.barh(list(values), list(values.values()), xerr=errors, color=colours, error_kw={"linewidth": 0.8})
    axes.invert_yaxis()
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def lasso_path(path: Result) -> Figure:
    figure, (axes,) = _panels([2.3], left=0.75, legend=len(COLOURS) // 2)
    for (name, weights), colour in zip(path["coefficients"].items(), COLOURS, strict=False):
        axes.plot(np.log10(path["penalties"]), weights, color=colour, label=name)
    axes.invert_xaxis()
    axes.set(xlabel="log₁₀ penalty", ylabel="Coefficient")
    _legend(figure, columns=2)
    return figure


def _with_intervals(axes: Any, x: Any, metrics: Sequence[Result], colour: str, label: str | None = None) -> None:
    """A point that has no interval is hollow."""
    mean, low, high = (np.array([one.get(key) for one in metrics], float) for key in ("mean", "low", "high"))
    axes.vlines(x, low, high, color=colour, alpha=0.5, linewidth=1.2)
    axes.plot(x, mean, "o-", color=colour, label=label, markersize=3.5, linewidth=1.2)
    axes.plot(x, np.where(np.isnan(low), mean, np.nan), "o", color=colour, markerfacecolor="white", markersize=4.5)


def decay_sweep(by_hours: Mapping[int, Result]) -> Figure:
    figure, panels = _panels([1.4, 1.4], left=0.7)
    for axes, metric in zip(panels, ("peak_tss", "pr_auc"), strict=True):
        _with_intervals(axes, range(len(by_hours)), [one["metrics"][metric] for one in by_hours.values()], COLOURS[0])
        axes.set_ylabel(METRIC_NAMES[metric])
    panels[-1].set_xticks(range(len(by_hours)), map(str, by_hours))
    panels[-1].set_xlabel("Decay time (hours)")
    return figure


def timeline(time: Array, series: Mapping[str, Array], peak: Array, flux: Array, title: str) -> Figure:
    """Flares under `title`, and then a panel for each series."""
    figure, (top, *panels) = _panels([0.7] * (1 + len(series)), gap=0.35)
    colours = np.array([COLOURS[5], COLOURS[4], COLOURS[1]])[np.searchsorted([1e-5, 1e-4], flux, "right")]
    top.vlines(peak.astype("datetime64[ms]"), -6.3, np.log10(flux), colors=colours, linewidth=1)
    top.set_yticks([-6, -5, -4], ["C", "M", "X"])
    top.set_ylim(-6.3, max([-3.7, *np.log10(flux) + 0.1]))
    top.set_title(title, y=1)
    for axes, (name, values) in zip(panels, series.items(), strict=True):
        axes.plot(time.astype("datetime64[ms]"), values, ".", markersize=2 if len(time) > 100 else 6, color=COLOURS[0])
        axes.set_title(name, y=1)
        axes.yaxis.set_major_locator(MaxNLocator(3))
    shown, margin = np.r_[time, peak].astype("datetime64[ms]"), np.timedelta64(6, "h")
    top.set_xlim(shown.min() - margin, shown.max() + margin)
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    top.xaxis.set_major_locator(locator)
    top.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return figure


def filter_grid(filters: Array) -> Figure:
    """The first channel of the first 24 filters, each on its own scale."""
    first = filters[:24, 0]
    side = first.shape[-1] + 1
    tiles = np.full((24, side, side), np.nan)
    tiles[: len(first), 1:, 1:] = first[:, ::-1] / np.maximum(np.abs(first).max(axis=(1, 2), keepdims=True), 1e-30)
    figure = Figure((_WIDTH, _WIDTH * 4 / 6))
    axes = figure.add_axes((0.02, 0.06, 0.96, 0.92))
    axes.set_axis_off()
    mosaic = tiles.reshape(4, 6, side, side).swapaxes(1, 2).reshape(4 * side, 6 * side)
    axes.imshow(mosaic, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="none")
    return figure


def canvas(radial: Array) -> Figure:
    """The part of the canvas that the region fills, with a margin."""
    figure = Figure((_WIDTH, 3.3), layout="constrained")
    axes = figure.subplots()
    limit = max(float(np.abs(radial).max()), 1)
    image = axes.imshow(radial, cmap="RdBu_r", vmin=-limit, vmax=limit, origin="lower", interpolation="none")
    rows, columns = np.nonzero(radial)
    if len(rows):
        margin = 0.5 + max(1, 0.05 * max(np.ptp(rows), np.ptp(columns)))
        axes.set(xlim=(columns.min() - margin, columns.max() + margin), ylim=(rows.min() - margin, rows.max() + margin))
    axes.set(xlabel="Canvas pixel")
    axes.spines[:].set_visible(True)
    figure.colorbar(image, label="Br (gauss)", shrink=0.85)
    return figure


def reliability(methods: Sequence[Result], title: str) -> Figure:
    """Observed frequency against forecast probability, above a histogram of the forecasts."""
    methods = methods[: len(COLOURS)]
    figure, (axes, below) = _panels([2.2, 0.6], legend=len(methods) if len(methods) > 1 else 0)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    width = 0.09 / len(methods)
    for number, (one, colour) in enumerate(zip(methods, COLOURS, strict=False)):
        points = one["reliability"]
        observed = [point | {"mean": point["observed"]} for point in points]
        _with_intervals(axes, [point["forecast"] for point in points], observed, colour, one["method"])
        starts = np.array([point.get("from", min(point["forecast"] // 0.1, 9) / 10) for point in points])
        below.bar(
            starts + 0.005 + number * width, [point["rows"] for point in points], width, align="edge", color=colour
        )
    axes.set(ylabel="Observed frequency", xlim=(0, 1), ylim=(-0.02, 1.02))
    axes.set_title(title, y=1)
    most = math.ceil(math.log10(max(point["rows"] for one in methods for point in one["reliability"]) + 1))
    below.set(xlabel="Forecast probability", ylabel="Forecasts", yscale="log", ylim=(0.5, 10**most))
    powers = range(most % 2, most + 1, 2)
    below.set_yticks([10**power for power in powers], [f"{10**power:,}".replace(",000", "k") for power in powers])
    below.minorticks_off()
    if len(methods) > 1:
        _legend(figure)
    return figure


def roc(named: Mapping[str, Result]) -> Figure:
    figure, (axes,) = _panels([2.6], legend=min(len(named), len(COLOURS)))
    for (label, one), colour in zip(named.items(), COLOURS, strict=False):
        axes.plot([0, *one["roc"]["false_alarm_rate"], 1], [0, *one["roc"]["recall"], 1], color=colour, label=label)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="False-alarm rate", ylabel="Recall", xlim=(0, 1), ylim=(0, 1.01))
    _legend(figure)
    return figure


def by_part(scores: Sequence[Result], title: str) -> Figure:
    """Each method's Brier skill in each year, month or band of longitude."""
    parts, methods = (list(dict.fromkeys(one[key] for one in scores)) for key in ("part", "method"))
    figure, (axes,) = _panels([2.3], left=0.7, legend=min(len(methods), len(COLOURS)))
    for number, (method, colour) in enumerate(zip(methods, COLOURS, strict=False)):
        own = [one["metrics"]["bss"] for one in scores if one["method"] == method]
        _with_intervals(axes, np.arange(len(parts)) + 0.3 * number / len(methods), own, colour, method)
    axes.axhline(0, linestyle=":", color="grey")
    step = math.ceil(len(parts) / 7)
    axes.set_xticks(range(0, len(parts), step), ["\n".join(part.rsplit(" ", 1)) for part in parts[::step]], fontsize=8)
    axes.set(ylabel=METRIC_NAMES["bss"], ylim=(max(axes.get_ylim()[0], -1), min(axes.get_ylim()[1], 1)))
    axes.set_title(title, y=1)
    _legend(figure)
    return figure
