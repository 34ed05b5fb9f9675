"""Results as pages, as tables in a notebook and as lines for a terminal. In all, users' text stays text."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

SIMULATED = "SIMULATED DATA: these figures say nothing of the real Sun."

_NOTEBOOK_ROWS = 60


class Tabular:
    """A result that shows as a table in Jupyter, and gives that table as a data frame."""

    def table_rows(self) -> Any:
        """Whatever `pandas.DataFrame` takes. Unless a result says otherwise, one row of its single values."""
        single = (str, int, float, type(None))
        return [{name: value for name, value in vars(self).items() if isinstance(value, single)}]

    def to_pandas(self) -> Any:
        """The result as a data frame."""
        import pandas

        return pandas.DataFrame(self.table_rows())

    def _repr_html_(self) -> str:
        frame = self.to_pandas()
        style = {"max_rows": _NOTEBOOK_ROWS, "na_rep": "", "float_format": "{:.4g}".format}
        shown: str = frame.to_html(index=any(frame.index.names), **style)
        if len(frame) > _NOTEBOOK_ROWS:
            shown += f"<p>{len(frame):,} rows; <code>to_pandas()</code> gives them all.</p>"
        if getattr(self, "simulated", False):
            shown += f"<p><strong>{html.escape(SIMULATED)}</strong></p>"
        return shown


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
