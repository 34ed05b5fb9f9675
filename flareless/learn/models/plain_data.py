"""Arrays that pydantic writes as JSON lists and reads back. Fitting a model never imports pydantic."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from flareless.store.columns import Array


def _finite(given: Any) -> Array:
    try:
        values = np.asarray(given, float)
    except TypeError:
        raise ValueError("it is not an array of numbers") from None
    if not np.isfinite(values).all():
        raise ValueError("it holds a value that is not a finite number")
    return values


class _AsLists:
    def __get_pydantic_core_schema__(self, _source: Any, _handler: Any) -> Any:
        from pydantic_core import core_schema

        written = core_schema.plain_serializer_function_ser_schema(lambda values: values.tolist())
        return core_schema.no_info_plain_validator_function(_finite, serialization=written)


Numbers = Annotated[Array, _AsLists()]
