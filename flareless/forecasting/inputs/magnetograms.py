"""The families that are measured on a HARP's records: its keywords, its images, or a user's own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from flareless.forecasting.inputs import evidence
from flareless.forecasting.inputs.situations import Magnetogram, Situations, Sources
from flareless.learn.data.families import Columns, Physical
from flareless.store import columns
from flareless.store.columns import Array
from flareless.sun import plausibility

# A family with fewer of its values than this is missing, not incomplete.
_LEAST_SHARE = 1 / 3
# So many standard deviations outside the trained range, a value is no measurement of the kind that the model saw.
_FOREIGN = 5
_MOST_FOREIGN = 0.2  # A record with a larger share of such values is not used at all.
_COMPONENTS = 24
_WIDEST_WHOLE = 64


class Data(BaseModel):
    """A part of a model file."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Block(Data):
    """Standardises one family's inputs. A wide family is also projected on its leading `components`."""

    names: list[str]
    mean: list[float]
    scale: list[float]
    low: list[float]
    high: list[float]
    correlation: list[list[float]] | None = None
    components: list[list[float]] | None = None
    recipe: str | None = None

    @classmethod
    def fit(cls, names: Sequence[str], values: Array, recipe: str | None = None) -> Block:
        known = values[~np.isnan(values).all(axis=1)]
        mean, spread = np.nanmean(known, axis=0, dtype=float), np.nanstd(known, axis=0, dtype=float)
        scale = np.where(spread > 1e-9 * np.abs(mean), spread, 1)
        z = np.nan_to_num((known - mean) / scale)
        low, high = np.nanmin(known, axis=0).tolist(), np.nanmax(known, axis=0).tolist()
        block = cls(names=list(names), mean=list(mean), scale=list(scale), low=low, high=high, recipe=recipe)
        if len(names) <= _WIDEST_WHOLE:
            return block.model_copy(update={"correlation": (z.T @ z / len(z)).tolist()})
        from sklearn.utils.extmath import randomized_svd

        _, singular, components = randomized_svd(z, min(_COMPONENTS, len(z)), random_state=0)
        whitened = components * (np.sqrt(len(z)) / np.maximum(singular, 1e-3 * singular[0] + 1e-9))[:, None]
        return block.model_copy(update={"components": whitened.tolist()})

    def model_post_init(self, _context: object) -> None:
        rows = [self.mean, self.scale, self.low, self.high, *(self.components or self.correlation or [])]
        square = self.correlation is None or len(self.correlation) == len(self.names)
        if not (square and all(len(row) == len(self.names) for row in rows) and min(self.scale, default=0) > 0):
            raise ValueError("its weights do not fit its inputs")

    @property
    def width(self) -> int:
        return len(self.components or self.names)

    def foreign(self, values: Array) -> Array:
        """Which values lie far outside the trained range. Image features of a new record often may."""
        if self.components:
            return np.zeros(values.shape, bool)
        return np.abs(values - np.clip(values, self.low, self.high)) > _FOREIGN * np.array(self.scale)

    def standardised(self, values: Array) -> Array:
        """Held to the trained range. An absent value takes its expectation given the others; too few give NaN."""
        z = (np.clip(values, self.low, self.high) - self.mean) / self.scale
        if self.components:
            return z @ np.array(self.components).T
        incomplete = np.flatnonzero(np.isnan(z).any(axis=1))
        patterns, which = np.unique(np.isnan(z[incomplete]), axis=0, return_inverse=True)
        correlation = np.array(self.correlation or np.eye(z.shape[1])) + 1e-3 * np.eye(z.shape[1])
        for index, absent in enumerate(patterns):
            rows = incomplete[which.ravel() == index]
            if (~absent).mean() < _LEAST_SHARE:
                z[rows] = np.nan
            else:
                given = np.linalg.solve(correlation[~absent][:, ~absent], correlation[~absent][:, absent])
                z[np.ix_(rows, absent)] = z[np.ix_(rows, ~absent)] @ given
        return z

    def magnetogram(self, values: Array, age: Array) -> Magnetogram:
        """No forecast rests on foreign values. They are taken as absent, and so is a record with many of them."""
        foreign = self.foreign(values)
        values = np.where(foreign | (foreign.mean(axis=1, keepdims=True) > _MOST_FOREIGN), np.nan, values)
        z = self.standardised(values)
        age = np.where(np.isnan(z).any(axis=1), np.nan, age)
        return Magnetogram(z, evidence.fading(age), age, np.isnan(values))


@dataclass(frozen=True)
class Reader:
    """Gives the columns `names` of a family. Records from past `max_longitude` are not used."""

    sources: Sources
    family: Columns
    names: Sequence[str]
    max_longitude: float

    def usable(self, records: pa.Table) -> Array:
        usable = ~(np.abs(columns.array(records, "lon_fwt")) > self.max_longitude)
        if not isinstance(self.family, Physical):
            return usable & self.family.has_values(records)
        table = {name: columns.array(records, name) for name in self.names}
        given = sum(np.isfinite(values) for values in table.values())
        unusual = sum(plausibility.unusual(name, table) for name in table)
        return usable & (given >= _LEAST_SHARE * len(table)) & (unusual <= _MOST_FOREIGN * len(table))

    def values(self, records: pa.Table) -> Array:
        """On the scale that models take them."""
        family = self.family
        values = np.empty((len(records), len(family.names)), np.float32 if family.is_image else float)
        if len(records):
            family.write(self.sources.store, self.sources.events, records, values)
        family.to_magnitudes(values)
        position = {name: column for column, name in enumerate(family.names)}
        return values[:, [position[name] for name in self.names]]

    def latest(self, now: Situations) -> tuple[Array, Array]:
        """For each HARP row, the values of its last usable record, and that record's age. NaN if it has none."""
        records = self.sources.records
        usable = np.flatnonzero(self.usable(records))
        harps, time = columns.array(records, "harpnum"), columns.array(records, "time")
        issue, last = evidence.latest(harps[usable], time[usable], now.known, evidence.MEMORY)
        last = usable[last]
        rows = evidence.keys(now.harps.issue, now.harps.numbers).searchsorted(evidence.keys(issue, harps[last]))
        distinct, which = np.unique(last, return_inverse=True)
        found = self.values(records.take(distinct))
        values, age = np.full((len(now.harps), len(self.names)), np.nan, found.dtype), np.full(len(now.harps), np.nan)
        values[rows], age[rows] = found[which], now.issued[issue] - time[last]
        return values, age
