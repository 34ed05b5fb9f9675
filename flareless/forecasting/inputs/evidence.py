"""An input, and how far it can still be trusted. Trust fades smoothly, so that losing an input makes no jump."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flareless.store.columns import Array
from flareless.store.schemas import DAY

MEMORY = 4 * DAY  # After this long, a magnetogram or a summary counts for nothing.


@dataclass(frozen=True)
class Evidence:
    """`values` are (rows, columns). `trust` runs from 0, where they say nothing, to 1."""

    values: Array
    trust: Array

    def __getitem__(self, rows: Array) -> Evidence:
        return Evidence(self.values[rows], self.trust[rows])

    def or_better(self, other: Evidence) -> Evidence:
        """Each row from whichever is trusted more."""
        better = other.trust > self.trust
        return Evidence(np.where(better[:, None], other.values, self.values), np.maximum(self.trust, other.trust))


def fading(age: Array) -> Array:
    """The trust in something of this age, and 0 for NaN.

    >>> fading(np.array([0, 1, 2, 3, 4, np.nan]) * DAY).round(2).tolist()
    [1.0, 0.88, 0.56, 0.19, 0.0, 0.0]
    """
    return (1 - np.clip(np.nan_to_num(age / MEMORY, nan=1), 0, 1) ** 2) ** 2


def latest(numbers: Array, time: Array, known: Array, span: int) -> tuple[Array, Array]:
    """For each `known` time, each number's last row at or before it, if at most `span` old.

    Rows and `known` are in order of time. It gives indices into `known`, and the rows, in order of number.
    """
    order = np.argsort(numbers, kind="stable")
    start, same = time[order], numbers[order][1:] == numbers[order][:-1]
    end = start + span + 1
    end[:-1][same] = np.minimum(end[:-1], start[1:])[same]
    first = known.searchsorted(start)
    counts = known.searchsorted(end) - first
    return np.arange(counts.sum()) + np.repeat(first - np.cumsum(counts) + counts, counts), np.repeat(order, counts)


def keys(issue: Array, numbers: Array) -> Array:
    """One integer for each issue time and HARP or region, in that order."""
    return issue.astype(np.int64) << 32 | numbers


def largest(rows: Array, values: Array, length: int) -> Array:
    """The largest of the values that belong to each row, and 0 where there is none."""
    found = np.zeros((length, *values.shape[1:]))
    np.maximum.at(found, rows, values)
    return found


def total(rows: Array, values: Array, length: int) -> Array:
    found = np.zeros((length, *values.shape[1:]))
    np.add.at(found, rows, values)
    return found
