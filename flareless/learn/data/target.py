"""The question that a label answers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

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


def flare_class(flux: float) -> str | None:
    """A peak flux as NOAA spells it.

    >>> flare_class(2.2e-4), flare_class(1e-5), flare_class(1.7e-3), flare_class(9.97e-6)
    ('X2.2', 'M1.0', 'X17.0', 'C9.9')
    """
    if np.isnan(flux):
        return None
    letter, unit = ("X", goes.X1) if flux >= goes.X1 else ("M", goes.M1) if flux >= goes.M1 else ("C", goes.C1)
    return f"{letter}{np.floor(flux / unit * 10 + 1e-6) / 10:.1f}"
