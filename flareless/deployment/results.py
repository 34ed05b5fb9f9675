"""What `deploy` and `destroy` return."""

from __future__ import annotations

from dataclasses import dataclass

from flareless import rendering


@dataclass(frozen=True)
class Deployed(rendering.Tabular):
    """`setup` is the shell command that points flareless at the new store."""

    backend: str
    store: str
    image: str
    setup: str


@dataclass(frozen=True)
class Destroyed(rendering.Tabular):
    """`kept` is the store, which is still billed."""

    backend: str
    kept: str
