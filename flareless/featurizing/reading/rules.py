"""How a record's AIA frame is chosen and its canvas is drawn, and what can go wrong in reading them."""

from __future__ import annotations

import enum
import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

WAVELENGTHS = (94, 131, 171, 193, 211, 304, 335, 1600, 1700, 4500)
FIELD = ("Br", "Bp", "Bt")
# The segments that each kind of mask is made from.
MASKS = {"disambig": ("bitmap", "conf_disambig"), "bitmap": ("bitmap",)}
# A frame later than this after a record could show the flare that the record is to predict.
LATEST_FRAME_MS = 60_000


class Trouble(enum.IntEnum):
    """Why a file gave no pixels. One that is out of reach may come back, so the next run tries it again."""

    NONE = 0
    DAMAGED = 1
    OUT_OF_REACH = 2


@dataclass(frozen=True)
class FrameRule:
    """`frames` names one kind of frame, such as "2.4". Without it, the kind that the store first used is taken."""

    wavelength: int
    box: str
    max_offset_s: float
    min_coverage: float
    calibration: int | str
    frames: str | None = None

    @classmethod
    def of(cls, wavelength: int, settings: Mapping[str, Any]) -> FrameRule:
        names = ("box", "max_offset_s", "min_coverage", "calibration", "frames")
        return cls(wavelength, **{name: settings[name] for name in names if name in settings})

    @property
    def pool(self) -> str:
        """Rules with the same pool choose among the same calibrated frames."""
        return f"{self.wavelength} {self.calibration} {self.frames}"

    def window(self, time: Any) -> tuple[Any, Any]:
        """The first and last instant, in milliseconds, of a frame for a record at `time`."""
        offset = round(1000 * self.max_offset_s)
        return time - offset, time + min(offset, LATEST_FRAME_MS)


@dataclass(frozen=True, eq=False)
class CanvasRule:
    """All that decides a canvas: of the magnetic field, or with `frames` of one AIA wavelength."""

    settings: dict[str, Any]
    frames: FrameRule | None = None

    @functools.cached_property
    def hash(self) -> str:
        return hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def segments(self) -> tuple[str, ...]:
        return ("bitmap",) if self.frames else (*FIELD, *MASKS[self.settings["mask"]])
