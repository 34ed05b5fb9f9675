"""Start a process of our own quickly."""

from __future__ import annotations

import sys
from typing import Any


class _WithoutPandas:
    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def spare_arrow_the_import_of_pandas() -> None:
    """Arrow tries it at its first conversion, which would make `status` a third slower. `to_pandas` tries again."""
    import pyarrow

    finder = _WithoutPandas()
    sys.meta_path.insert(0, finder)
    try:
        pyarrow.array([0])
    finally:
        sys.meta_path.remove(finder)
