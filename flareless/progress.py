"""Progress bars and notes, always on stderr."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

log = logging.getLogger("flareless")


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Only warnings, unless someone is watching at a terminal."""
    level = log.level
    if not sys.stderr.isatty():
        log.setLevel(max(log.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)


def bar(description: str, total: int | None, unit: str) -> Any:
    """A bar with rate and time left.

    It shows on a terminal, when the `flareless` logger is at INFO as in the command.
    """
    from tqdm import tqdm

    return tqdm(
        desc=description,
        total=total,
        unit=f" {unit}",
        file=sys.stderr,
        disable=None if log.isEnabledFor(logging.INFO) else True,  # None leaves it to whether stderr is a terminal.
        mininterval=0.2,
        smoothing=0.05,
    )
