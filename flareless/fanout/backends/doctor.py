"""`doctor`: is a cloud ready for a run? It reads the deployment back and calls no function."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from flareless.arguments import typed
from flareless.errors import FlarelessError, UsageError
from flareless.fanout.backends.base import Check, backend_class
from flareless.store.store import Location, Store


@dataclass(frozen=True)
class Diagnosis:
    checks: list[Check]


@typed
def doctor(*, store: Location = None, backend: str = "aws") -> Diagnosis:
    """Every check, if all are sound. Otherwise an error that lists each fault and how to mend it."""
    if not (chosen := backend_class(backend)).cloud:
        raise UsageError("localhost has nothing deployed; give --backend aws or ibm")
    with contextlib.closing(chosen()) as cloud:
        checks = list(cloud.checks(Store.locate(store)))
    if faults := [f"  {check}" for check in checks if check.mend]:
        raise FlarelessError("\n".join([f"{len(faults)} of {len(checks)} checks failed:", *faults]))
    return Diagnosis(checks)
