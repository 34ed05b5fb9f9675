"""Share many small pieces of linear algebra among the cores."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from flareless.fanout.worker.cores import usable_cores

_Result = TypeVar("_Result")
_MOST_THREADS = 8  # Each holds a fold's working copies.


def each(function: Callable[[Any], _Result], items: Iterable[Any]) -> list[_Result]:
    """`function` of each item, in order. BLAS stays on one thread, which is faster for small matrices."""
    threads = 1 if os.environ.get("OMP_NUM_THREADS") == "1" else min(usable_cores(), _MOST_THREADS)
    if threads == 1:
        return [function(item) for item in items]
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
