"""Check a section of a recipe file against its model, and name the first key that is wrong."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Any, prefix: str, other_keys: Iterable[str] = ()) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            key = str(error["loc"][0]) if error["loc"] else ""
            if error["type"] != "extra_forbidden":
                raise ValueError(f"{prefix}{key} is {error['input']!r}: {error['msg'].lower()}") from None
            known = [*cls.model_fields, *other_keys]
            near = difflib.get_close_matches(key.lower(), known, 1)
            hint = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(known)}"
            raise ValueError(f"{prefix}{key} is not a setting; {hint}") from None
