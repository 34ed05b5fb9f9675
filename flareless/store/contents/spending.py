"""The ledger of one job as the store keeps it, and what all jobs have spent."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

from flareless.errors import StorageError
from flareless.store.store import Store

FOLDER = "ledgers"
# The backend named in the ledger of a run that was only priced, and cost nothing.
REHEARSAL = "localhost"


@dataclass
class Book:
    """A job's latest run. Amounts are dollars, and times are seconds since 1970.

    `calls` has what is reserved for each open call and its deadline. `drivers` has what each driver may
    spend on its own requests, or once it has left, what it did spend. `spare` is kept for repeats of calls.
    `large` says which function the open calls run on.
    """

    backend: str
    cap: float
    run: int = 1
    open: bool = True
    earlier: float = 0.0
    settled: float = 0.0
    spare: float = 0.0
    repeats: int = 0
    large: bool = False
    calls: dict[str, list[float]] = field(default_factory=dict)
    drivers: dict[str, float] = field(default_factory=dict)
    lease: dict[str, Any] | None = None

    @property
    def spent(self) -> float:
        """The most that the run has cost, but for repeats that nobody has seen."""
        return self.settled + sum(usd for usd, _ in self.calls.values()) + sum(self.drivers.values())

    @property
    def free(self) -> float:
        return self.cap - self.spent - self.spare

    def encoded(self) -> bytes:
        return json.dumps(vars(self)).encode()

    def copy(self) -> Book:
        return dataclasses.replace(self, calls=dict(self.calls), drivers=dict(self.drivers))

    @classmethod
    def decoded(cls, content: bytes, uri: str) -> Book:
        try:
            return cls(**json.loads(content))
        except (ValueError, TypeError) as error:
            raise StorageError(f"the ledger {uri} is damaged; delete it once its calls have ended") from error


def spent_usd(store: Store) -> float:
    """What every cloud run on this store has cost. Rehearsals cost nothing."""
    books = (Book.decoded(store.read(key), store.uri(key)) for key in store.keys(FOLDER))
    return sum((book.earlier + book.spent for book in books if book.backend != REHEARSAL), 0.0)
