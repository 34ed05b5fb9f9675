"""Tell a running task when to wind up: its time is nearly over, or the driver has been interrupted."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable

from flareless.errors import StorageError
from flareless.fanout.budget.tariff import STOP_CHECK_SECONDS

_until = _next_check = math.inf
_stopped: Callable[[], bool] = bool


def start(seconds: float, stopped: Callable[[], bool]) -> None:
    global _until, _next_check, _stopped
    _until, _next_check, _stopped = time.monotonic() + seconds, time.monotonic() + STOP_CHECK_SECONDS, stopped


def time_is_up() -> bool:
    global _until, _next_check
    if time.monotonic() > _next_check:
        _next_check = time.monotonic() + STOP_CHECK_SECONDS
        with contextlib.suppress(StorageError):
            _until = 0 if _stopped() else _until
    return time.monotonic() >= _until
