"""Share many small pieces of linear algebra among the cores."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from flareless.fanout.worker.cores import usable_cores

_Result = TypeVar("_Result")
_MOST_THREADS = 8  # Each holds a fold's working copies.
_this_thread = threading.local()


def each(function: Callable[[Any], _Result], items: Iterable[Any]) -> list[_Result]:
    """`function` of each item, in order. BLAS and OpenMP stay on one thread, which is faster for small matrices."""
    items = list(items)
    threads = min(usable_cores(), _MOST_THREADS, len(items))
    if threads <= 1 or os.environ.get("OMP_NUM_THREADS") == "1" or hasattr(_this_thread, "in_pool"):
        return [function(item) for item in items]
    libraries = ThreadpoolController()

    def enter() -> None:
        _this_thread.in_pool = True
        libraries.select(user_api="openmp").limit(limits=1)  # OpenMP's limit belongs to the thread that sets it.

    with libraries.limit(limits=1), ThreadPoolExecutor(threads, initializer=enter) as pool:
        return list(pool.map(function, items))
