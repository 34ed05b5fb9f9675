"""What the scheduler asks of a place where functions run. A new backend is a subclass and a line in `_CLASSES`."""

from __future__ import annotations

import importlib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from flareless.arguments import checked_choice
from flareless.fanout.budget.tariff import Tariff
from flareless.fanout.calls import Ending, Rejection, Ticket, Work
from flareless.fanout.mailbox import Mailbox
from flareless.store.store import Store

_CLASSES = {
    "localhost": "localhost.Localhost",
    "aws": "aws.Lambda",
    "ibm": "ibm.CodeEngine",
    "lithops": "configured.Configured",
}


@dataclass(frozen=True)
class Check:
    """One thing that `doctor` looks at. `mend` is empty if it is sound."""

    name: str
    found: str
    mend: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.found}. {self.mend}"


def check(name: str, found: str, sound: bool, mend: str) -> Check:
    return Check(name, found, "" if sound else mend)


@dataclass(frozen=True)
class Options:
    """What the user asked of a backend. In a `rehearsal`, calls that we do not pay for are priced as on Lambda."""

    workers: int | None = None
    rehearsal: bool = False
    config: str | None = None


class Backend:
    """Three separate facts describe a backend.

    `remote`: its workers run on other machines. `billing`: its calls are free, or paid for at a tariff that the
    ledger can cap, or cost what we cannot know. `scheme`: how the addresses that its workers can read begin.
    """

    remote: bool
    billing: Literal["free", "capped", "unknown"]
    scheme = ""

    takes_config = False
    threaded = True  # Whether receipts are worth reading several at a time.
    poll_seconds = 2.0
    gets_per_second = math.inf

    def __init__(self, options: Options) -> None:
        self.options = options

    @property
    def paid(self) -> bool:
        return self.billing == "capped"

    @property
    def workers(self) -> int:
        """How many ordinary calls run at once."""
        raise NotImplementedError

    def most_calls(self, large: bool) -> int:
        """How many calls may be launched and not yet over."""
        return self.workers

    def least_seconds(self, gets: float) -> float:
        """How long the bucket may take over so many reads, however many workers there are."""
        return gets / self.gets_per_second

    def checks(self, root: str) -> Iterable[Check]:
        """Read the deployment back, and with it the quotas and tariffs. This calls no function."""
        return ()

    def check_source(self, bucket: str) -> Check:
        """Whether workers can read their inputs from there, without paying for the transfer."""
        return Check("inputs", bucket)

    def check_modules(self, names: Collection[str]) -> Check:
        """Whether workers can import these."""
        return Check("modules", "as on this machine")

    def check_memory(self, size: float) -> Check:
        """Whether a large call may take so many bytes."""
        return Check("memory", "no limit is known")

    def tariff(self, large: bool) -> Tariff:
        raise NotImplementedError

    def has_conditional_puts(self, store: Store) -> bool:
        return True

    def mailbox(self, shared: Mailbox, private: Mailbox) -> Mailbox:
        """Where receipts go: to the store, or to a temporary folder on this machine."""
        return shared

    def launch(self, work: Work, calls: Sequence[tuple[Ticket, Any]], mailbox: Mailbox) -> dict[str, Rejection]:
        """Start one call for each ticket and task. Any that is not rejected may be running."""
        raise NotImplementedError

    def ended(self, calls: Collection[str]) -> Mapping[str, Ending]:
        """Those that are known to be running no more, and why."""
        return {}

    def finish(self, calls: Collection[str]) -> None:
        """Clear up after calls that have been settled."""

    def close(self) -> None:
        """Stop whatever can be stopped."""


def backend_class(name: str) -> type[Backend]:
    module, _, attribute = _CLASSES[checked_choice("the backend", name, _CLASSES)].partition(".")
    return getattr(importlib.import_module(f"flareless.fanout.backends.{module}"), attribute)
