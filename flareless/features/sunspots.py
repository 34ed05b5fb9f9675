"""What NOAA's Solar Region Summaries say of a region: its classes, its size, and how they have changed in a day."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]

_DAY = 86_400_000
ISSUE_DELAY = _DAY // 48  # A summary is valid at 00:00 UTC, and issued at 00:30.
PASSAGE = 15 * _DAY  # No region stays in view longer.
DEGREES_A_DAY = 13.3  # How fast sunspots turn westward, seen from Earth.
_OLDEST = 2 * _DAY + ISSUE_DELAY  # One summary may be missed.

# McIntosh's three letters. Each position's simplest letter is left out: a group of class Axx has none of these.
_MCINTOSH = {"zurich": "bcdefh", "penumbra": "rsahk", "distribution": "oic"}
_MOUNT_WILSON = ("beta", "gamma", "delta")
_CHANGING = ("log_area", "log_count", "gamma", "delta")
_OF_A_ROW = (
    *(f"{position}_{letter}" for position, letters in _MCINTOSH.items() for letter in letters),
    *_MOUNT_WILSON,
    *("log_area", "log_count", "log_extent"),
    *(f"{name}_change" for name in _CHANGING),
    "new",
)
NAMES = tuple(f"sunspots_{name}" for name in (*_OF_A_ROW, "dropped", "unlisted"))
AREA, COUNT, DROPPED, UNLISTED = (
    NAMES.index(f"sunspots_{name}") for name in ("log_area", "log_count", "dropped", "unlisted")
)


class Listings:
    """Rows of the summaries, in order of region and time."""

    def __init__(self, rows: pa.Table) -> None:
        self.rows = rows.sort_by([("noaa_ar", "ascending"), ("time", "ascending")])
        self.numbers = self.rows["noaa_ar"].to_numpy().astype(np.int64)
        self.times = self.rows["time"].cast(pa.int64()).to_numpy()

    def last(self, numbers: Array, time: Array) -> Array:
        """Each region's last row to be issued by each time, or −1 if it has none in this passage of the disk."""
        if not len(self.rows):
            return np.full(len(numbers), -1)
        found = _keys(self.numbers, self.times + ISSUE_DELAY).searchsorted(_keys(numbers, time), "right") - 1
        own = (found >= 0) & (self.numbers[found] == numbers) & (time - self.times[found] < PASSAGE)
        return np.where(own, found, -1)

    def column(self, name: str, rows: Array) -> Array:
        """NaN for the row −1."""
        return np.r_[self.rows[name].to_numpy(), np.nan][rows]

    def longitude(self, rows: Array, time: Array) -> Array:
        """Where the Sun's rotation has taken each row's region by each time."""
        return self.column("longitude", rows) + DEGREES_A_DAY * (time - np.r_[self.times, 0][rows]) / _DAY


class Summaries:
    """The store's table of summaries. `listed` has every row with a region, and `spotted` those that are no plage."""

    def __init__(self, table: pa.Table) -> None:
        self._times = np.unique(table["time"].cast(pa.int64()).to_numpy())
        numbered = table.filter(table["noaa_ar"].is_valid())
        self.listed = Listings(numbered)
        self.spotted = Listings(numbered.filter(~numbered["plage"].fill_null(False).to_numpy()))
        self._values = _of_rows(self.spotted)

    def latest(self, time: Array) -> Array:
        """When the last summary to be issued by each time was valid, or 0 if there is none."""
        return np.r_[0, self._times][self._times.searchsorted(time - ISSUE_DELAY, "right")]

    def of_regions(self, numbers: Array, time: Array) -> Array:
        """(rows, NAMES), from each region's last listing with spots.

        `dropped` marks a region that the latest summary no longer lists so, and `unlisted` one that none has.
        """
        rows = self.spotted.last(numbers, time)
        dropped = (rows >= 0) & (np.r_[self.spotted.times, 0][rows] < self.latest(time))
        return np.column_stack([self._values[rows], dropped, rows < 0])

    def of_harps(self, harps: Array, time: Array, regions: Mapping[int, Sequence[int]]) -> Array:
        """The `sunspots` family: the values of each HARP's largest sunspot group.

        They are NaN if the HARP's regions are unknown, or the latest summary is over two days old.
        """
        distinct, which = np.unique(harps, return_inverse=True)
        held = [regions.get(harp, ()) for harp in distinct.tolist()]
        values = self.of_regions(np.zeros(len(harps), int), time)
        for position in range(max(map(len, held), default=0)):
            numbers = np.array([own[position] if position < len(own) else 0 for own in held])[which]
            rows = np.flatnonzero(numbers)
            other = self.of_regions(numbers[rows], time[rows])
            larger = _rank(other) > _rank(values[rows])
            values[rows[larger]] = other[larger]
        mapped = np.isin(distinct, list(regions))[which]
        values[~mapped | (time - self.latest(time) > _OLDEST)] = np.nan
        return values


def _keys(numbers: Array, time: Array) -> Array:
    return numbers.astype(np.int64) << 34 | time // 1000


def _rank(values: Array) -> Array:
    """A group that has spots today comes before any that had, and then the larger."""
    return np.nan_to_num(values[:, AREA]) - 10 * values[:, DROPPED] - 20 * values[:, UNLISTED]


def _of_rows(spotted: Listings) -> Array:
    """The values of each listing, and then zeros for a region with none."""
    rows = spotted.rows
    found = _classes(rows)
    found["log_area"] = np.log10(1 + rows["area"].to_numpy() / 10)
    found["log_count"] = np.log10(1 + rows["spots"].to_numpy())
    found["log_extent"] = np.log10(1 + rows["extent"].to_numpy())
    seen_before = (np.diff(spotted.numbers, prepend=0) == 0) & (np.diff(spotted.times, prepend=0) <= 2 * _DAY)
    for name in _CHANGING:
        found[f"{name}_change"] = np.where(seen_before, np.diff(found[name], prepend=0), 0)
    found["new"] = ~seen_before
    return np.vstack([np.column_stack([found[name] for name in _OF_A_ROW]), np.zeros(len(_OF_A_ROW))])


def _classes(rows: pa.Table) -> dict[str, Array]:
    """1 where a group has a letter or word in its class, 0 where it has not, and NaN where no class is given."""
    found = {}
    mcintosh, which = _spellings(rows["mcintosh"])
    for index, (position, letters) in enumerate(_MCINTOSH.items()):
        for letter in letters:
            has = [text[index] == letter if len(text) > index else np.nan for text in mcintosh]
            found[f"{position}_{letter}"] = np.array(has, float)[which]
    mount_wilson, which = _spellings(rows["mount_wilson"])
    for word in _MOUNT_WILSON:
        found[word] = np.array([word in text if text else np.nan for text in mount_wilson], float)[which]
    return found


def _spellings(column: Any) -> tuple[list[str], Array]:
    encoded = column.fill_null("").combine_chunks().dictionary_encode()
    return [text.lower() for text in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()
