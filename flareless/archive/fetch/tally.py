"""What one fetch brought, and what it did not."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from flareless.archive.batch import Batch, faulty_sources
from flareless.archive.fetch.http import Unavailable
from flareless.store.store import Store
from flareless.sun.spans import Span


@dataclass
class Tally:
    """`remaining` counts what a service failed to give, and `problems` how. `reasons` are faults in what it gave."""

    counts: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    remaining: Counter[str] = field(default_factory=Counter)
    reasons: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    _faulty_before: dict[Store, set[str]] = field(default_factory=dict)

    def add_problem(self, problem: object) -> None:
        if str(problem) not in self.problems:
            self.problems.append(str(problem))

    @contextlib.contextmanager
    def attempt(self, what: str = "", amount: int = 0) -> Iterator[None]:
        """If the service fails, so much of the work is left for a later fetch, and the rest goes on."""
        try:
            yield
        except Unavailable as error:
            self.remaining[what] += amount
            self.add_problem(error)

    def save(self, batch: Batch, store: Store) -> None:
        if store not in self._faulty_before:
            self._faulty_before[store] = faulty_sources(store)
        batch.save(store, self._faulty_before[store])
        self.reasons += batch.faults()

    @contextlib.contextmanager
    def source(self, store: Store, name: str, replaces: Sequence[Span] = ()) -> Iterator[Batch]:
        """A batch that is saved under the source `name`, in place of what that source gave of some spans before."""
        batch = Batch()
        with batch.reading(name, replaces):
            yield batch
        self.save(batch, store)
