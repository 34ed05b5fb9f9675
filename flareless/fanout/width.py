"""How many calls to keep under way. A function that waits for storage is billed all the same."""

from __future__ import annotations

import math

_CUT = 0.7
# Calls gained for each one that ends well: before anything has pushed back, and after.
_QUICK_GROWTH, _SLOW_GROWTH = 0.25, 0.05


class Width:
    """Starts at `first`, falls when storage or the platform pushes back, and creeps up again as far as `most`."""

    def __init__(self, first: float, most: int) -> None:
        self._most = most
        self._served = min(max(first, 1), most)
        self._accepted = most
        self._last_cut = -math.inf

    @property
    def calls(self) -> int:
        return min(int(self._served), self._accepted)

    def turned_down(self, under_way: int) -> None:
        """The platform said outright that it takes no more."""
        self._accepted = max(1, under_way)

    def taken(self) -> None:
        self._accepted = min(self._most, 2 * self._accepted)

    def went_well(self, launched: float) -> None:
        if launched > self._last_cut:
            growth = _QUICK_GROWTH if self._last_cut == -math.inf else _SLOW_GROWTH
            self._served = min(self._most, self._served + growth)

    def pushed_back(self, launched: float, now: float, under_way: int) -> None:
        """Calls that were launched before the last cut say nothing new."""
        if launched > self._last_cut:
            self._served = max(1, _CUT * min(self._served, under_way))
            self._last_cut = now

    def never_started(self, now: float, under_way: int) -> None:
        """The platform had no room for a call, so it has room for no more than the others."""
        self._served = max(1, min(self._served, under_way))
        self._last_cut = now
