"""A forecast as plain data: what `forecast` works out, and all that the writers and the page are given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypedDict

# The note on every target whose issue time the model was trained on. `verify` looks for it in the CSV's notes.
IN_SAMPLE = "in-sample: the model was trained on this period"
OUTAGE = "not brought up to date"  # Starts the notes of a forecast that a service has failed.


class Chance(TypedDict):
    """The probability of a flare of `goes_class` or above in the `horizon_h` hours that start `lead_h` from now.

    `low` and `high` bound its 90% interval, and are None for a model file that holds none. `noaa_probability` is
    NOAA's own figure for that day, where the store has it.
    """

    goes_class: str
    horizon_h: float
    lead_h: int
    probability: float
    low: float | None
    high: float | None
    noaa_probability: float | None


class Flare(TypedDict):
    peak: str
    goes_class: str  # On the model's flux scale.


class Target(TypedDict):
    """A HARP, a NOAA region or the full disk at one issue time. The disk has neither `harpnum` nor `noaa_ar`.

    A HARP has `harpnum`, and its regions in `noaa_ars`. A NOAA region has `noaa_ar`, and no `harpnum`. Longitude is
    positive to the west. `age_h` runs from the magnetogram to the issue time. `basis` names the inputs that were used.
    `drivers` are shares of the log odds of an M flare, against an average region.
    """

    issue_time: str
    harpnum: int | None
    noaa_ar: int | None
    noaa_ars: list[int]
    latitude: float | None
    longitude: float | None
    age_h: float | None
    basis: str
    drivers: dict[str, float]
    in_sample: bool
    notes: list[str]


class Series(TypedDict):
    name: str
    unit: str
    times: list[str]
    values: list[float]


class Timeline(TypedDict):
    """Up to 14 days before the issue time. `probabilities` has a series for each class, of its 24-hour forecast."""

    probabilities: list[Series]
    parameters: list[Series]
    flares: list[Flare]


class Entry(Target):
    """A target with all that the desk is shown of it.

    `chances` are for 24 hours, on as many of days 1 to 3 as the model has. `yesterday` is the day-1 probability of
    each class as it stood 24 hours earlier, and is empty for a new region. `flares` are those of the last 72 hours,
    and None if no list covers them. `reasons` are sentences, strongest first. `area` is in millionths of a hemisphere.
    """

    place: str | None  # As N12E60.
    harps: list[int]
    mcintosh: str | None
    mount_wilson: str | None
    area: float | None
    spots: int | None
    chances: list[Chance]
    yesterday: dict[str, float]
    flares: list[Flare] | None
    reasons: list[str]
    timeline: Timeline


class Outlook(TypedDict):
    """The Sun at one issue time. NOAA's `regions`, and the HARPs with no NOAA number, each run from the riskiest."""

    issue_time: str
    disk: Entry
    regions: list[Entry]
    unnumbered: list[Entry]


@dataclass(frozen=True)
class Forecast:
    """`targets` has each issue time's full disk, and then its HARPs or, if `by` is "noaa", its NOAA regions.

    `forecasts` has the same number of rows for each target, in the targets' order. A row has the keys of a Chance, and
    `issue_time`, `harpnum`, `noaa_ar`, `flux_scale`, `series` and `basis`. With `days` of 1, every `lead_h` is 0.
    `outlook` is for the last issue time, whatever `by` and `days` are. `only` is the `harp` or `region` asked for, if
    any; the full disk then has no rows. `problems` says which services failed a live forecast, and `notes` has those
    and a count of the targets with each note.
    """

    forecasts: list[dict[str, Any]] = field(repr=False)
    targets: list[Target] = field(repr=False)
    notes: list[str]
    problems: list[str]
    model: dict[str, Any]
    kind: str
    simulated: bool
    by: str = "harp"
    days: int = 1
    only: dict[str, list[int]] = field(default_factory=dict)
    outlook: Outlook | None = field(default=None, repr=False)

    def with_rows(self) -> Iterator[tuple[Target, list[dict[str, Any]]]]:
        """Each target with its rows of `forecasts`."""
        each = len(self.forecasts) // max(len(self.targets), 1)
        for index, target in enumerate(self.targets):
            yield target, self.forecasts[index * each : (index + 1) * each]
