"""`doctor`: is a cloud ready for a run? It reads the deployment back and calls no function."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from flareless import rendering
from flareless.arguments import typed
from flareless.errors import FlarelessError, UsageError
from flareless.fanout.backends.base import Check, Options, backend_class
from flareless.fanout.backends.cloud import Cloud
from flareless.store.store import Location, Store


@dataclass(frozen=True)
class Diagnosis(rendering.Tabular):
    checks: list[Check]

    def table_rows(self) -> list[dict[str, str]]:
        return [{"check": check.name, "found": check.found} for check in self.checks]


@typed
def doctor(*, store: Location = None, backend: str = "aws") -> Diagnosis:
    """Every check, if all are sound. Otherwise an error that lists each fault and how to mend it."""
    chosen = backend_class(backend)
    if not issubclass(chosen, Cloud):
        raise UsageError(f"flareless deploys nothing on {backend}; give --backend aws or ibm")
    with contextlib.closing(chosen(Options())) as cloud:
        checks = list(cloud.checks(Store.locate(store)))
    faults = [f"  {check}" for check in checks if check.mend]
    if faults:
        raise FlarelessError("\n".join([f"{len(faults)} of {len(checks)} checks failed:", *faults]))
    return Diagnosis(checks)
