"""A forecaster as plain data, and its file. docs/forecasting.md gives the format."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError, model_validator

from flareless.errors import FlarelessError
from flareless.forecasting.inputs.magnetograms import Block, Data
from flareless.learn.models.predictor import Predictor
from flareless.store.columns import Array

MODEL_FORMAT: Literal[2] = 2
CLASSES = ("C", "M", "X")
SHIPPED = Path(__file__).with_name("shipped_model.json")
MAX_MODEL_BYTES = 256 << 20
# The log odds at which a fit's variance is kept: about 0.1%, 1%, 10% and 50%.
VARIANCE_KNOTS = (-7.0, -4.6, -2.2, 0.0)

_AtKnots = tuple[float, float, float, float]


class Fit(Data):
    """A model of one set of input `families`. With none, it is climatology.

    `variance` is that of each class's log odds: from the training sample, and from the inputs that this fit lacks.
    """

    families: list[str]
    c: Predictor
    m_and_x: Predictor
    variance: tuple[_AtKnots, _AtKnots, _AtKnots]

    def log_odds(self, x: Array) -> Array:
        if x.shape[1] != self.c.width or x.shape[1] != self.m_and_x.width:
            raise FlarelessError("the model's weights do not fit its inputs; train it again")
        return log_odds(np.hstack([self.c.probabilities(x), self.m_and_x.probabilities(x)]))


class Window(Data):
    """The fits for the `hours` that start `lead_h` after the issue time. Each list starts with the best informed."""

    hours: float = Field(gt=0)
    lead_h: int = Field(ge=0)
    regions: list[Fit] = Field(min_length=1)
    harps: list[Fit]
    disk: list[Fit] = Field(min_length=1)


class Population(Data):
    numbered_only: bool
    max_longitude: float


class _Described(Data):
    version: str
    simulated: bool
    flux_scale: Literal["operational", "science"]
    start: str
    end: str
    population: Population
    blocks: dict[str, Block]
    recipes: dict[str, dict[str, Any]]
    verification: list[dict[str, Any]]


class Forecaster(_Described):
    """Windows are in order of lead, and then from the longest."""

    format: Literal[2]
    windows: list[Window] = Field(min_length=1)

    @model_validator(mode="after")
    def _ends_in_climatology(self) -> Forecaster:
        if any(window.regions[-1].families or window.disk[-1].families for window in self.windows):
            raise ValueError("it has nothing to fall back on")
        return self


class Format1Fit(Data):
    """For class k, the log odds are slopes[k] · (weights · inputs) + intercepts[k]."""

    families: list[str]
    weights: list[float]
    slopes: tuple[float, float, float]
    intercepts: tuple[float, float, float]
    penalty: float


class Format1Horizon(Data):
    hours: float = Field(gt=0)
    regions: list[Format1Fit]
    disk: list[Format1Fit]
    disk_blocks: dict[str, Block]


class Format1(_Described):
    """A file of version 0.1, which knows only HARPs and the first day."""

    format: Literal[1]
    horizons: list[Format1Horizon] = Field(min_length=1)

    @model_validator(mode="after")
    def _fits_together(self) -> Format1:
        for horizon in self.horizons:
            for fits, blocks in ((horizon.regions, self.blocks), (horizon.disk, horizon.disk_blocks)):
                widths = {name: block.width for name, block in blocks.items()}
                fitting = all(len(fit.weights) == sum(widths.get(name, -1) for name in fit.families) for fit in fits)
                if not (fitting and fits and not fits[-1].families):
                    raise ValueError("its weights do not fit its inputs")
        return self


def log_odds(probability: Array) -> Array:
    held = np.clip(probability, 1e-9, 1 - 1e-9)
    return np.log(held / (1 - held))


def load(path: str | os.PathLike[str] | None) -> Forecaster | Format1:
    file = Path(os.path.expanduser(path)) if path else SHIPPED
    either: TypeAdapter[Forecaster | Format1] = TypeAdapter(
        Annotated[Forecaster | Format1, Field(discriminator="format")]
    )
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_MODEL_BYTES + 1)
        if len(content) > MAX_MODEL_BYTES:
            raise FlarelessError(f"{file} is too large to be a model; the limit is {MAX_MODEL_BYTES >> 20} MB")
        return either.validate_json(content)
    except OSError as error:
        raise FlarelessError(f"cannot read the model {file}: {error.strerror}") from None
    except ValidationError as invalid:
        first = invalid.errors()[0]
        if first["type"] == "union_tag_invalid":
            raise FlarelessError(f"{file} is not in model format 1 or {MODEL_FORMAT}; upgrade flareless") from None
        place = ".".join(map(str, first["loc"][1:]))
        raise FlarelessError(f"{file} is not a model that `flareless train` wrote: {place} {first['msg']}") from None
