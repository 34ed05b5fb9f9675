"""A forecaster as plain data, and how it turns inputs into probabilities. docs/forecasting.md gives the format."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from flareless.errors import FlarelessError
from flareless.learn.models.ordinal import probability
from flareless.store.columns import Array
from flareless.sun import goes

MODEL_FORMAT: Literal[1] = 1
CLASSES = {"C": goes.C1, "M": goes.M1, "X": goes.X1}
SHIPPED = Path(__file__).with_name("shipped_model.json")
MAX_MODEL_BYTES = 64 << 20
# A family with fewer of its values than this is missing, not incomplete.
LEAST_SHARE = 1 / 3
# The chance that the regions in view leave for a flare from elsewhere; it keeps the log odds finite.
_ELSEWHERE = np.array([1e-2, 1e-3, 1e-4])


class _Data(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Block(_Data):
    """Standardises one family's inputs. A wide family is also projected on its leading `components`."""

    names: list[str]
    mean: list[float]
    scale: list[float]
    low: list[float]
    high: list[float]
    correlation: list[list[float]] | None = None
    components: list[list[float]] | None = None
    recipe: str | None = None

    @property
    def width(self) -> int:
        return len(self.components or self.names)

    def standardised(self, values: Array) -> Array:
        """Held to the trained range. An absent value takes its expectation given the others; too few give NaN."""
        z = (np.clip(values, self.low, self.high) - self.mean) / self.scale
        if self.components:
            return z @ np.array(self.components).T
        incomplete = np.flatnonzero(np.isnan(z).any(axis=1))
        patterns, which = np.unique(np.isnan(z[incomplete]), axis=0, return_inverse=True)
        correlation = np.array(self.correlation) + 1e-3 * np.eye(z.shape[1])
        for index, absent in enumerate(patterns):
            rows = incomplete[which.ravel() == index]
            if (~absent).mean() < LEAST_SHARE:
                z[rows] = np.nan
            else:
                given = np.linalg.solve(correlation[~absent][:, ~absent], correlation[~absent][:, absent])
                z[np.ix_(rows, absent)] = z[np.ix_(rows, ~absent)] @ given
        return z


class Tier(_Data):
    """For class k, the log odds are slopes[k] · (weights · inputs) + intercepts[k]. With no families: climatology."""

    families: list[str]
    weights: list[float]
    slopes: tuple[float, float, float]
    intercepts: tuple[float, float, float]
    penalty: float

    @functools.cached_property
    def basis(self) -> str:
        return "+".join(self.families) or "climatology"

    def probabilities(self, x: Array) -> Array:
        return probability(np.outer(x @ np.array(self.weights), self.slopes) + self.intercepts)


class Horizon(_Data):
    """Tiers run from the best informed down to climatology."""

    hours: float = Field(gt=0)
    regions: list[Tier]
    disk: list[Tier]
    disk_blocks: dict[str, Block]


class Population(_Data):
    numbered_only: bool
    max_longitude: float


class Model(_Data):
    format: Literal[1]
    version: str
    simulated: bool
    flux_scale: Literal["operational", "science"]
    start: str
    end: str
    population: Population
    blocks: dict[str, Block]
    recipes: dict[str, dict[str, Any]]
    horizons: list[Horizon] = Field(min_length=1)
    verification: list[dict[str, Any]]

    @model_validator(mode="after")
    def _fits_together(self) -> Model:
        for horizon in self.horizons:
            for tiers, blocks in ((horizon.regions, self.blocks), (horizon.disk, horizon.disk_blocks)):
                widths = {name: block.width for name, block in blocks.items()}
                fitting = all(
                    len(tier.weights) == sum(widths.get(name, -1) for name in tier.families) for tier in tiers
                )
                if not (fitting and tiers and not tiers[-1].families and all(map(_is_whole, blocks.values()))):
                    raise ValueError("its weights do not fit its inputs")
        return self


def _is_whole(block: Block) -> bool:
    rows = [block.mean, block.scale, block.low, block.high, *(block.components or block.correlation or [[]])]
    square = block.components or len(block.correlation or []) == len(block.names)
    return bool(square) and all(len(row) == len(block.names) for row in rows) and min(block.scale, default=0) > 0


def load(path: str | os.PathLike[str] | None) -> Model:
    file = Path(os.path.expanduser(path)) if path else SHIPPED
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_MODEL_BYTES + 1)
        if len(content) > MAX_MODEL_BYTES:
            raise FlarelessError(f"{file} is too large to be a model; the limit is {MAX_MODEL_BYTES >> 20} MB")
        return Model.model_validate_json(content)
    except OSError as error:
        raise FlarelessError(f"cannot read the model {file}: {error.strerror}") from None
    except ValidationError as invalid:
        if any(error["loc"] == ("format",) and error["type"] == "literal_error" for error in invalid.errors()):
            raise FlarelessError(f"{file} is not in model format {MODEL_FORMAT}; upgrade flareless") from None
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise FlarelessError(f"{file} is not a model that `flareless train` wrote: {place} {first['msg']}") from None


def joined(inputs: Mapping[str, Array], families: Sequence[str]) -> Array:
    rows = len(next(iter(inputs.values())))
    return np.hstack([np.zeros((rows, 0)), *(inputs[name] for name in families)])


def first_tiers(tiers: Sequence[Sequence[str]], inputs: Mapping[str, Array]) -> Array:
    """For each row, the first tier whose families it has."""
    return np.argmax([~np.isnan(joined(inputs, families)).any(axis=1) for families in tiers], axis=0)


def predict(tiers: Sequence[Tier], inputs: Mapping[str, Array]) -> tuple[Array, Array]:
    """Probabilities (rows, classes) from standardised inputs, never higher for a higher class, and each row's tier."""
    chosen = first_tiers([tier.families for tier in tiers], inputs)
    out = np.empty((len(chosen), len(CLASSES)))
    for index, tier in enumerate(tiers):
        out[chosen == index] = tier.probabilities(joined(inputs, tier.families)[chosen == index])
    return np.minimum.accumulate(out, axis=1), chosen


def any_region(probabilities: Array, issue: Array, counted: Array, issues: int) -> Array:
    """For each issue time, the log odds of 1 − Π(1 − p) over the counted rows, for C and M. NaN if it has none."""
    hazards = np.array([np.bincount(issue[counted], -np.log1p(-p[counted]), issues) for p in probabilities.T]).T
    log_odds = np.log(np.expm1(np.minimum(hazards + _ELSEWHERE, 10)))[:, :2]
    return np.where(np.bincount(issue[counted], minlength=issues)[:, None] > 0, log_odds, np.nan)
