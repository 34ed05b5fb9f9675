"""A fitted and calibrated model as plain data. As a field of a pydantic model it is written and read as JSON."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flareless.learn.models.calibration import Calibration
from flareless.learn.models.functions import Function
from flareless.learn.models.preparation import Preparation
from flareless.store.columns import Array


@dataclass(frozen=True)
class Predictor:
    """Each flare class has its function, the penalty that it was fitted at, and its calibration."""

    model: str
    preparation: Preparation
    functions: tuple[Function, ...]
    penalties: tuple[float, ...]
    calibrations: tuple[Calibration, ...]

    def __post_init__(self) -> None:
        try:
            self.probabilities(np.full((2, self.width), np.nan))
        except (ValueError, IndexError, TypeError):
            raise ValueError("its weights do not fit its inputs") from None

    @property
    def width(self) -> int:
        return len(self.preparation.mean)

    def probabilities(self, values: Array) -> Array:
        """(rows, classes) from unscaled values with NaN where missing. A higher class is never likelier."""
        x, classes = self.preparation.apply(values), zip(self.functions, self.calibrations, strict=True)
        by_class = [calibration.probability(function.score(x)) for function, calibration in classes]
        return np.minimum.accumulate(np.column_stack(by_class), axis=1)
