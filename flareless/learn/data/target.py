"""The question that a label answers."""

from __future__ import annotations

from dataclasses import dataclass

from flareless.errors import FlarelessError, UsageError
from flareless.store import schemas
from flareless.sun import goes


@dataclass(frozen=True)
class Target:
    """Will a flare of flux `least` or more peak within `horizon` milliseconds?"""

    horizon: int
    least: float

    @classmethod
    def of(cls, hours: float, goes_class: str) -> Target:
        if not 1 / 60 <= hours <= 24 * 365:
            raise UsageError(f"--horizon is {hours}; give hours, from a minute to a year")
        try:
            least = goes.class_flux(f"{goes_class}1" if len(goes_class) == 1 else goes_class)
        except FlarelessError as error:
            raise UsageError(f"--goes-class: {error}") from None
        if least < goes.C1:
            raise UsageError(f"--goes-class is {goes_class}; flares are counted from C1.0")
        return cls(round(hours * schemas.HOUR), least)
