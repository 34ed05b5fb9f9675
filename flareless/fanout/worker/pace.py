"""Tell a running task when to wind up: its time is nearly over, storage is overloaded, or the run was stopped."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable

from flareless.errors import StorageError
from flareless.fanout.budget.tariff import STOP_CHECK_SECONDS
from flareless.store.storage.meter import Meter, Rates

_until = _next_check = math.inf
_stopped: Callable[[], bool] = bool
_requests = Meter(Rates())


def start(seconds: float, stopped: Callable[[], bool], requests: Meter) -> None:
    global _until, _next_check, _stopped, _requests
    _until, _next_check = time.monotonic() + seconds, time.monotonic() + STOP_CHECK_SECONDS
    _stopped, _requests = stopped, requests


def time_is_up() -> bool:
    global _until, _next_check
    if time.monotonic() > _next_check:
        _next_check = time.monotonic() + STOP_CHECK_SECONDS
        with contextlib.suppress(StorageError):  # The task goes on, and the flag is read again later.
            if _stopped():
                _until = 0
    return time.monotonic() >= _until or _requests.overloaded
