"""What an evaluation was asked for, as it is kept with its result."""

from __future__ import annotations

import math
from dataclasses import dataclass

from flareless.errors import UsageError

MAX_FOLDS = 1000


@dataclass(frozen=True)
class Settings:
    features: tuple[str, ...]
    models: tuple[str, ...]
    horizon: float
    goes_class: str
    folds: int
    split: str
    test_share: float
    protocol: str
    catalogue: str | None
    penalties: tuple[float, ...]
    top: int | None
    seed: int
    start: str | None
    end: str | None
    scale: str | None
    recipe: str | None

    def __post_init__(self) -> None:
        for option, sound, rule in (
            ("features", bool(self.features), "at least one set"),
            ("folds", 1 <= self.folds <= MAX_FOLDS, f"from 1 to {MAX_FOLDS}"),
            ("test-share", 0 < self.test_share < 1, "between 0 and 1"),
            ("penalty", all(0 < penalty < math.inf for penalty in self.penalties), "above 0"),
            ("top", self.top is None or self.top > 0, "1 or more"),
            ("seed", 0 <= self.seed < 2**32, "from 0 to 2³² − 1"),
        ):
            if not sound:
                raise UsageError(f"--{option} must be {rule}")
