"""What an evaluation was asked for, as it is kept with its result."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flareless.arguments import checked_choice, words
from flareless.errors import UsageError
from flareless.learn.data.catalogues import CATALOGUES, READY_MADE
from flareless.learn.data.target import Target
from flareless.learn.data.windows import Grid
from flareless.learn.folds import SPLITS, Splitting
from flareless.store.schemas import MINUTE
from flareless.sun import goes, times

MAX_FOLDS = 1000
PROTOCOLS = ("strict", "paper")


@dataclass(frozen=True)
class Settings:
    """`split` is one of SPLITS or a time. `estimators` describes each of the models that is the user's own."""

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
    every: str | None = None
    window: str | None = None
    window_step: str | None = None
    max_rows: int | None = None
    raw: bool = False
    estimators: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, options: dict[str, Any]) -> Settings:
        """From the options of `evaluate`, or the fewer of `dataset`. The models are added later."""
        first, last = times.period(options["start"], options["end"])
        split, recipes = _checked_split(options["split"]), words(options["recipe"])
        usual_folds = {"harp": 100, "row": 100, "time": 5}.get(split, 1)
        features, penalty, catalogue = options["features"], options.get("penalty"), options["catalogue"]
        window = Grid.of(options["window"], options["window_step"])
        return cls(
            features=tuple(dict.fromkeys([features] if isinstance(features, str) else features)),
            models=(),
            horizon=float(options["horizon"]),
            goes_class=options["goes_class"].upper(),
            folds=usual_folds if options["folds"] is None else options["folds"],
            split=split,
            test_share=options["test_share"],
            protocol=checked_choice("--protocol", options.get("protocol", "strict"), PROTOCOLS),
            catalogue=catalogue and checked_choice("--catalogue", catalogue, CATALOGUES),
            penalties=tuple(np.unique(np.array([] if penalty is None else penalty, float))[::-1].tolist()),
            top=options.get("top"),
            seed=options["seed"],
            start=None if options["start"] is None else times.spell(first),
            end=None if options["end"] is None else times.spell(last),
            scale=goes.checked_scale(options["scale"]),
            recipe=recipes[0] if len(recipes) == 1 else None,
            every=None if options["every"] is None else _spelled(times.cadence(options["every"]) * MINUTE),
            window=_spelled(window.length) if window else None,
            window_step=_spelled(window.step) if window else None,
            max_rows=options.get("max_rows"),
            raw=options.get("raw", False),
        )

    def __post_init__(self) -> None:
        Target.of(self.horizon, self.goes_class)
        for option, sound, rule in (
            ("features", bool(self.features), "at least one set"),
            ("folds", 1 <= self.folds <= MAX_FOLDS, f"from 1 to {MAX_FOLDS}"),
            ("folds", self.split in SPLITS or self.folds == 1, "1 when --split is a date"),
            ("test-share", 0 < self.test_share < 1, "between 0 and 1"),
            ("penalty", all(0 < penalty < math.inf for penalty in self.penalties), "above 0"),
            ("top", self.top is None or self.top > 0, "1 or more"),
            ("max-rows", self.max_rows is None or self.max_rows >= 10, "10 or more"),
            ("seed", 0 <= self.seed < 2**32, "from 0 to 2³² − 1"),
        ):
            if not sound:
                raise UsageError(f"--{option} must be {rule}")
        if self.every and self.catalogue:
            raise UsageError("--every cannot go with --catalogue, which chooses its own rows")
        if self.window and self.split == "row":
            raise UsageError("--window cannot go with --split row: test rows would be in the training rows' windows")
        if self.window and self.catalogue == READY_MADE:
            raise UsageError("--window needs each HARP's earlier records, which a ready-made catalogue lacks")

    @property
    def target(self) -> Target:
        return Target.of(self.horizon, self.goes_class)

    @property
    def splitting(self) -> Splitting:
        return Splitting(self.split, self.folds, self.test_share, self.target.horizon, self.seed)


def _checked_split(given: Any) -> str:
    text = str(given).strip()
    if text.lower() in SPLITS:
        return text.lower()
    if not any(map(str.isdigit, text)):
        raise UsageError(f"--split is {given!r}; give {', '.join(SPLITS)}, or a date such as 2014-06-01")
    return times.spell(times.option("--split", given)).removesuffix("T00:00:00Z")


def _spelled(milliseconds: int) -> str:
    minutes = milliseconds // MINUTE
    return f"{minutes}m" if minutes % 60 else f"{minutes // 60}h"
