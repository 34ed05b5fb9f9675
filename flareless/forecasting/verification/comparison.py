"""Score each task's methods on the windows that they share, as a whole and part by part."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.forecasting.verification import methods
from flareless.forecasting.verification.outcomes import Outcomes, Task
from flareless.forecasting.verification.skill import Scored
from flareless.learn.data.labels import DISK
from flareless.store import columns
from flareless.store.columns import Array
from flareless.sun import goes, times

SPLITS = ("year", "month", "longitude")

_LONGITUDES = ("east of E60", "E60 to E30", "E30 to 0", "0 to W30", "W30 to W60", "west of W60", "unknown")
_CLASSES = {"C": goes.C1, "M": goes.M1, "X": goes.X1}


@dataclass
class Comparison:
    """Gathers the scores. `order` lists the methods, and only tasks that one of `mine` forecasts are scored."""

    outcomes: Outcomes
    order: Sequence[str]
    mine: Sequence[str]
    threshold: float | None
    by: str | None
    scores: list[dict[str, Any]] = field(default_factory=list)
    differences: list[dict[str, Any]] = field(default_factory=list)
    uncovered: list[dict[str, Any]] = field(default_factory=list)  # Tasks of which no window's outcome is known.
    unknown: int = 0
    unshared: int = 0

    def add(self, rows: pa.Table) -> None:
        for task, own in _tasks(rows):
            tables = [own.filter(pc.field("method") == name) for name in self.order]
            self._add_task(task, [table for table in tables if len(table)])
        self.scores.sort(key=lambda one: one["in_sample"])
        self.differences.sort(key=lambda one: one["in_sample"])

    def _add_task(self, task: Task, tables: list[pa.Table]) -> None:
        tables = [self._labelled(methods.aligned(table, tables[0]), task) for table in tables]
        tables = [table for table in tables if len(table)]
        if not tables:
            self.uncovered.append(_described(task))
        if not tables or _method(tables[0]) not in self.mine:
            self.unshared += sum(map(len, tables))
            return
        shared = methods.shared(tables)
        groups = [[table] for table in tables]  # With no window in common, each is scored by itself.
        if len(shared[0]):
            groups = [shared]
            self.unshared += sum(map(len, tables)) - sum(map(len, shared))
        issued = {_method(table): table for table in tables}
        for group in groups:
            seen = np.any([columns.array(table, "in_sample") for table in group], axis=0)
            for in_sample in np.unique(seen).tolist():
                self._add_group(task, [table.filter(seen == in_sample) for table in group], in_sample, issued)

    def _labelled(self, rows: pa.Table, task: Task) -> pa.Table:
        label = self.outcomes.flared(rows, task)
        self.unknown += int(np.isnan(label).sum())
        return rows.append_column("label", pa.array(label == 1)).filter(~np.isnan(label))

    def _add_group(self, task: Task, tables: list[pa.Table], in_sample: bool, issued: dict[str, pa.Table]) -> None:
        about = _described(task) | {"in_sample": in_sample}
        blocks, time = self.outcomes.blocks(tables[0], task), columns.array(tables[0], "time")
        scored = {_method(table): self._scored(table, blocks) for table in tables}
        for table, (name, one) in zip(tables, scored.items(), strict=True):
            entry = {"method": name, **about, "part": None, **one.summary(), **one.curves()}
            entry |= {"first": times.spell(time[0]), "last": times.spell(time[-1])}
            entry |= {"flux_scale": " and ".join(self.outcomes.scales(table))}
            entry["baselines"] = {
                baseline: _beside(one, dataclasses.replace(one, probability=probability))
                for baseline, probability in self.outcomes.baselines(table, task).items()
            }
            if not task.on_disk:
                # From all the regions that the method forecast at these times, whether or not the others did.
                whole = issued[name].filter(np.isin(columns.array(issued[name], "time"), time))
                entry["missed"] = self.outcomes.missed_flares(whole, task)
            self.scores.append(entry)
        self._add_differences(scored, about | {"part": None})
        for part, rows in self._parts(tables[0], task):
            within = {name: one[rows] for name, one in scored.items()}
            self.scores += [{"method": name, **about, "part": part, **one.summary()} for name, one in within.items()]
            self._add_differences(within, about | {"part": part})

    def _scored(self, rows: pa.Table, blocks: Array) -> Scored:
        """A reliable forecast has its best TSS when the threshold is the event rate."""
        label = columns.array(rows, "label")
        threshold = self.threshold or (float(label.mean()) if label.any() else 0.5)
        return Scored(columns.array(rows, "probability"), label, blocks, threshold)

    def _add_differences(self, scored: dict[str, Scored], about: dict[str, Any]) -> None:
        for first, second in itertools.combinations(scored, 2):
            if first in self.mine:
                metrics = scored[first].less(scored[second])
                self.differences.append(about | {"of": first, "less": second, "metrics": metrics})

    def _parts(self, rows: pa.Table, task: Task) -> Iterator[tuple[str, Array]]:
        if self.by == "longitude" and not task.on_disk:
            longitude = self.outcomes.longitudes(rows)
            band = np.where(np.isnan(longitude), len(_LONGITUDES) - 1, np.digitize(longitude, range(-60, 61, 30)))
            yield from ((_LONGITUDES[index], band == index) for index in np.unique(band))
        elif self.by in ("year", "month"):
            periods = columns.array(rows, "time").astype("datetime64[ms]").astype(f"datetime64[{self.by[0].upper()}]")
            yield from ((str(period), periods == period) for period in np.unique(periods))


def _tasks(rows: pa.Table) -> Iterator[tuple[Task, pa.Table]]:
    rows = rows.append_column("on_disk", pc.equal(rows["target"], DISK))
    names = [one.name for one in dataclasses.fields(Task)]
    order, start = [(name, "ascending") for name in names], 0
    rows = rows.sort_by(order)
    for task in rows.group_by(names).aggregate([([], "count_all")]).sort_by(order).to_pylist():
        count = task.pop("count_all")
        yield Task(**task), rows.slice(start, count)
        start += count


def _method(rows: pa.Table) -> str:
    return str(rows["method"][0].as_py())


def _described(task: Task) -> dict[str, Any]:
    letter = max((name for name, least in _CLASSES.items() if task.least >= least), key=_CLASSES.__getitem__)
    goes_class = letter if task.least == _CLASSES[letter] else f"{letter}{task.least / _CLASSES[letter]:g}"
    scope = "full disk" if task.on_disk else "regions"
    return {"scope": scope, "goes_class": goes_class, "horizon_h": task.horizon, "lead_h": task.lead}


def _beside(forecast: Scored, baseline: Scored) -> dict[str, Any]:
    return {"metrics": baseline.estimate.summary(), "gain": forecast.less(baseline)}
