"""`hmi` and `aia171` and the like: a bank of filters on a canvas."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

from flareless.featurizing.families.base import Family, Given, Row
from flareless.featurizing.reading.rules import WAVELENGTHS, CanvasRule, FrameRule
from flareless.store.columns import Array
from flareless.store.contents import recipes
from flareless.store.store import Store

if TYPE_CHECKING:
    from flareless.features.bank import FilterBank
    from flareless.featurizing.reading.patch import Patch

AIA_NAMES = {f"aia{wavelength}": wavelength for wavelength in WAVELENGTHS}

# At the paper's settings, rounded up from `python -m benchmarks.cloud records`.
_SECONDS_PER_CHANNEL = 0.001
_SECONDS_PER_BANK = 0.002
_PAPER_OUTPUTS = 1024 * 256**2


class Bank(Family):
    IS_BANK = True
    CHANNELS: ClassVar[int]
    canvas: CanvasRule
    filters: Array

    def __init__(self, name: str, settings: dict[str, Any], filters: Array) -> None:
        super().__init__(name, settings)
        drawing = {key: value for key, value in settings.items() if key not in ("bias", "pool")}
        self.filters, self.canvas = filters, self.canvas_rule(name, drawing)
        self.segments = self.canvas.segments
        outputs = len(filters) * settings["size"] ** 2
        self.seconds = (_SECONDS_PER_BANK + self.CHANNELS * _SECONDS_PER_CHANNEL) * outputs / _PAPER_OUTPUTS

    @classmethod
    def drawing(cls, given: Given) -> dict[str, Any]:
        """The settings that decide its canvas."""
        raise NotImplementedError

    @classmethod
    def canvas_rule(cls, name: str, drawing: dict[str, Any]) -> CanvasRule:
        return CanvasRule({"family": name} | drawing)

    @classmethod
    def from_recipe(cls, name: str, given: Given) -> Self:
        from flareless.featurizing.families import bank_section

        filters, settings = bank_section.read(name, cls.CHANNELS, given)
        return cls(name, cls.drawing(given) | settings, filters)

    @classmethod
    def load(cls, store: Store, recipe_hash: str) -> Self:
        saved = recipes.described(store, recipe_hash)
        return cls(saved["family"], saved["settings"], recipes.filters_of(store, recipe_hash))

    @property
    def width(self) -> int:
        return 2 * len(self.filters) * self.settings["pool"] ** 2

    @functools.cached_property
    def bank(self) -> FilterBank:
        from flareless.features.bank import FilterBank

        return FilterBank(self.filters, self.settings["bias"], self.settings["pool"])

    def prepare(self) -> None:
        _ = self.bank

    @contextlib.contextmanager
    def computing(self) -> Iterator[Callable[[Patch], Row]]:
        with self.bank.deferred() as features:

            def compute(patch: Patch) -> Row:
                drawn = patch.canvas(self.canvas)
                return Row(features(drawn.image), cropped=drawn.cropped)

            yield compute


class HmiBank(Bank):
    NAMES = ("hmi",)
    CHANNELS = 9

    @classmethod
    def drawing(cls, given: Given) -> dict[str, Any]:
        return {"mask": given.mask, **given.canvas, "algorithm": cls.ALGORITHM}


class AiaBank(Bank):
    NAMES = tuple(AIA_NAMES)
    CHANNELS = 1

    def __init__(self, name: str, settings: dict[str, Any], filters: Array) -> None:
        from flareless.features.cutout import PATCH_KEYWORDS

        super().__init__(name, settings, filters)
        self.keywords, self.frame_rules = PATCH_KEYWORDS, (FrameRule.of(AIA_NAMES[name], settings),)

    @classmethod
    def drawing(cls, given: Given) -> dict[str, Any]:
        return {**given.aia, **given.canvas, "algorithm": cls.ALGORITHM}

    @classmethod
    def canvas_rule(cls, name: str, drawing: dict[str, Any]) -> CanvasRule:
        return CanvasRule({"family": name} | drawing, FrameRule.of(AIA_NAMES[name], drawing))
