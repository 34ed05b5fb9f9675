"""`computed`: the SHARP parameters, from the pixels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from flareless.featurizing.families.base import Family, Row
from flareless.featurizing.reading.rules import FIELD, MASKS
from flareless.parameter_names import COMPUTED
from flareless.store.contents.recipes import StoredRecipe
from flareless.store.store import Store

if TYPE_CHECKING:
    from flareless.featurizing.reading.patch import Patch


class Computed(Family):
    NAMES = ("computed",)

    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        from flareless.features.parameters import SCALE_KEYWORDS

        super().__init__(name, settings)
        self.segments, self.keywords = (*FIELD, *MASKS[settings["mask"]], "magnetogram"), SCALE_KEYWORDS

    @property
    def width(self) -> int:
        return len(COMPUTED)

    @classmethod
    def columns(cls, store: Store, stored: StoredRecipe) -> tuple[str, ...]:
        return tuple(f"{stored.family}_{name}" for name in COMPUTED)

    def compute(self, patch: Patch) -> Row:
        """A missing segment costs only the parameters that need it."""
        from flareless.features.canvas import region_mask
        from flareless.features.parameters import sharp_parameters
        from flareless.featurizing.reading.patch import check_shapes

        found, fault = patch.readable(self.segments)
        check_shapes(found)
        mask = None
        if self.settings["mask"] == "bitmap" and "bitmap" in found:
            mask = region_mask(found["bitmap"])
        segments = {name.lower(): pixels for name, pixels in found.items()}
        values = np.array(list(sharp_parameters(**segments, keywords=patch.fields, mask=mask).values()))
        values[~(np.abs(values) < 1e38)] = np.nan
        return Row(None if np.isnan(values).all() else values.astype(np.float32), fault)
