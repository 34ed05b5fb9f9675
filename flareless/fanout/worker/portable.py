"""One call as a plain function, for workers that flareless did not deploy and knows nothing about."""

from __future__ import annotations

import importlib.util
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from flareless.errors import FlarelessError, StorageError
from flareless.fanout.worker import image
from flareless.fanout.worker.guard import Result, guarded
from flareless.store.store import MARKER, Store


@dataclass(frozen=True)
class Portable:
    """`source` is the fingerprint of the driver's flareless, and the worker must reach the store at `root`."""

    function: Callable[[Any], Any]
    preload: Callable[[], Any]
    source: str
    root: str
    modules: tuple[str, ...]

    def __call__(self, task: Any) -> Result:
        ready = guarded(self._get_ready)
        if ready.fault:
            message = f"the worker on {socket.gethostname()} could not start: {ready.message}"
            return Result(None, "storage" if ready.fault == "storage" else "refused", message)
        with threadpool_limits(1):
            return guarded(self.function, task)

    def _get_ready(self) -> None:
        if image.source_fingerprint() != self.source:
            raise FlarelessError("its flareless differs from yours; install the same version in Lithops' runtime")
        lacking = [name for name in self.modules if not importlib.util.find_spec(name.partition(".")[0])]
        if lacking:
            raise FlarelessError(f"it lacks {', '.join(lacking)}; install that in Lithops' runtime")
        advice = "use a bucket that the workers have credentials for, or a folder that they share"
        try:
            Store(self.root).read(MARKER)
        except OSError:
            raise FlarelessError(f"it does not see the store {self.root}; {advice}") from None
        except StorageError as error:
            raise StorageError(f"{error}; {advice}") from None
        self.preload()
