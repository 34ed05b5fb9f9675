"""Results as pages and as lines for a terminal. In both, users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

SIMULATED = "SIMULATED DATA: these figures say nothing of the real Sun."


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def template(module_file: str, name: str, filters: Mapping[str, Any]) -> Any:
    """The template in a module's own folder."""
    import jinja2

    loader = jinja2.FileSystemLoader(Path(module_file).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters.update(filters)
    return environment.get_template(name)
