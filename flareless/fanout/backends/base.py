"""What the scheduler asks of a place where functions run."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from flareless.arguments import checked_choice
from flareless.fanout.budget.tariff import Tariff
from flareless.fanout.calls import Rejection, Ticket, Work
from flareless.fanout.mailbox import Mailbox
from flareless.store.store import Store

_CLASSES = {"localhost": "Localhost", "aws": "Lambda", "ibm": "CodeEngine"}


@dataclass(frozen=True)
class Check:
    """One thing that `doctor` looks at. `mend` is empty if it is sound."""

    name: str
    found: str
    mend: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.found}. {self.mend}"


class Backend:
    """`width` is how many calls run at once by default, and `most` the deployment's limit.

    `cloud` says that calls cost money, and `threaded` that receipts are worth reading several at a time.
    """

    cloud = True
    threaded = True
    width = most = 1
    scratch: Store
    poll_seconds = 2.0

    def checks(self, root: str) -> Iterable[Check]:
        """Read the deployment back, and with it the width and tariffs. This calls no function."""
        return ()

    def check_source(self, bucket: str) -> Check:
        """Whether workers can read images from there without paying for the transfer."""
        return Check("source", bucket)

    def tariff(self, large: bool) -> Tariff:
        raise NotImplementedError

    def has_conditional_puts(self, store: Store) -> bool:
        return True

    def mailbox(self, shared: Mailbox) -> Mailbox:
        return shared

    def launch(self, work: Work, calls: Sequence[tuple[Ticket, Any]], mailbox: Mailbox) -> dict[str, Rejection]:
        """Start one call for each ticket and task. Any that is not rejected may be running."""
        raise NotImplementedError

    def gone(self, calls: Collection[str]) -> Collection[str]:
        """Those that are known to be running no more."""
        return ()

    def finish(self, calls: Collection[str]) -> None:
        """Clear up after calls that have been settled."""

    def close(self) -> None:
        """Stop whatever can be stopped."""


def backend_class(name: str) -> Any:
    name = checked_choice("the backend", name, _CLASSES)
    return getattr(importlib.import_module(f"flareless.fanout.backends.{name}"), _CLASSES[name])
