"""What passes between the scheduler, a backend and a worker."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

# After `crash` or `timeout` something may be wrong with the task, and after `refused` it can never work.
# A `late` call did not start in time, and of a `lost` one nothing is known.
Fault = Literal["storage", "lost", "late", "throttled", "timeout", "crash", "refused"]


@dataclass(frozen=True)
class Demand:
    """What a task is expected to take: seconds on one core, and storage requests."""

    seconds: float
    gets: float
    puts: float


@dataclass(frozen=True)
class Work:
    """One function to map over tasks. `preload` runs before tasks are forked. `large` asks for more memory and time.

    A task with a `size` and a `part(first, stop)` can be divided, and its function returns how much of it was done.
    """

    function: Callable[[Any], Any]
    demand: Callable[[Any], Demand]
    preload: Callable[[], Any] = int
    large: bool = False


@dataclass(frozen=True)
class Ticket:
    """The terms of one call. It must start by `expires`, should wind up after `pace` seconds and is killed
    after `seconds`. Its storage requests may cost `requests_usd`, and at most `gets` of them may be reads."""

    name: str
    expires: float
    pace: float
    seconds: float
    requests_usd: float
    gets: float


@dataclass(frozen=True)
class Receipt:
    """A worker's account of a call. `retries` counts the platform's earlier attempts.

    It `waited` so many seconds from launch until our code ran. `overloaded` says that storage told it to slow down.
    """

    seconds: float
    requests_usd: float
    retries: int = 0
    fault: Fault | None = None
    message: str = ""
    value: Any = field(default=None, compare=False)
    waited: float = 0
    overloaded: bool = False


@dataclass(frozen=True)
class Rejection:
    """Why the platform did not take a call. Only if the fault is `lost` may the call be running after all."""

    fault: Fault
    message: str


@dataclass(frozen=True)
class Ending:
    """What the platform says of a call that is over. The fault counts only if the call left no receipt."""

    fault: Fault
    message: str
    retries: int = 0


@dataclass(frozen=True)
class Outcome:
    task: Any
    value: Any = None
    fault: Fault | None = None
    message: str = ""


def call_name(now: float, number: int) -> str:
    """Names sort by age."""
    return f"{round(now * 1000):014d}-{number:06d}"


def launched_at(call: str) -> float:
    return int(batch_of(call)) / 1000


def batch_of(call: str) -> str:
    """What calls that were launched together share."""
    return call.partition("-")[0]
