"""Turn whatever a task raises into a fault and its reason, which can travel back to the driver."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flareless.errors import FlarelessError, StorageError
from flareless.fanout.calls import Fault


@dataclass(frozen=True)
class Result:
    value: Any = None
    fault: Fault | None = None
    message: str = ""


def fault_of(error: BaseException) -> tuple[Fault, str]:
    if isinstance(error, StorageError):
        return "storage", str(error)
    if isinstance(error, FlarelessError):
        return "refused", str(error)
    if isinstance(error, ImportError):
        return "refused", f"the workers lack a module: {error}"
    text = str(error.args[-1]) if error.args[:1] == ("HANDLER",) else str(error)  # Lithops marks its own errors so.
    return "timeout" if isinstance(error, TimeoutError) else "crash", f"{type(error).__name__}: {text}"


def guarded(function: Callable[..., Any], *arguments: Any) -> Result:
    try:
        return Result(function(*arguments))
    except Exception as error:
        return Result(None, *fault_of(error))


@dataclass(frozen=True)
class Guarded:
    """Runs in the task's own process, and returns a fault instead of raising it."""

    function: Callable[[Any], Any]

    def __call__(self, task: Any) -> Result:
        return guarded(self.function, task)
