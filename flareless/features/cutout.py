"""Find a SHARP region in an AIA frame, through both coordinate systems."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flareless.errors import BadInput
from flareless.features.canvas import Box

Array = NDArray[Any]

PLATE_SCALE = 0.6
PATCH_KEYWORDS = ("crpix1", "crpix2", "crval1", "crval2", "cdelt1", "crln_obs", "crlt_obs", "dsun_obs", "rsun_ref")

NATIVE_WITHIN = 0.03  # Level-1 frames have 0.599″ to 0.613″ pixels.
DEGREES_PER_MS = 360 / (27.2753 * 86_400_000)
_ARCSECOND = math.radians(1 / 3600)
_GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 17)] * 2)).reshape(2, -1)


def _turned(toward: Any, right: Any, up: Any, latitude: float, longitude: float) -> tuple[Any, Any, Any]:
    """Turn vectors so that (1, 0, 0) goes to the given latitude and longitude, in radians."""
    level = toward * math.cos(latitude) - up * math.sin(latitude)
    up = toward * math.sin(latitude) + up * math.cos(latitude)
    cos, sin = math.cos(longitude), math.sin(longitude)
    return level * cos - right * sin, level * sin + right * cos, up


def patch_to_frame(
    x: Array, y: Array, patch: Mapping[str, Any], frame: Mapping[str, Any], elapsed_ms: float = 0
) -> tuple[Array, Array, Array]:
    """Zero-based CEA pixels as zero-based frame pixels, and which of them face the spacecraft.

    The observer is the patch's own. AIA is on the same spacecraft, and its CRLN_OBS can differ from HMI's
    by 0.08° (two pixels) through convention alone. The Sun turns for the time between the two images.
    """
    lacking = [name.upper() for name in PATCH_KEYWORDS if patch.get(name) is None]
    if lacking:
        raise BadInput(f"the record's keywords lack {', '.join(lacking)}")
    step = math.radians(patch["cdelt1"])
    longitude, sine = (x + 1 - patch["crpix1"]) * step, np.clip((y + 1 - patch["crpix2"]) * step, -1, 1)
    cosine = np.sqrt(1 - sine**2)
    from_meridian = math.radians(patch["crval1"] - patch["crln_obs"] + elapsed_ms * DEGREES_PER_MS)
    point = _turned(
        cosine * np.cos(longitude), cosine * np.sin(longitude), sine, math.radians(patch["crval2"]), from_meridian
    )
    toward, west, north = _turned(*point, -math.radians(patch["crlt_obs"]), 0)
    distance = patch["dsun_obs"] / patch["rsun_ref"]
    sight = _turned(distance - toward, west, north, 0, -frame["crval1"] * _ARCSECOND)
    depth, right, up = _turned(*sight, -frame["crval2"] * _ARCSECOND, 0)
    cd = [[frame["cd1_1"], frame["cd1_2"]], [frame["cd2_1"], frame["cd2_2"]]]
    offsets = np.linalg.inv(cd) @ (np.stack([right, up]) / (depth * _ARCSECOND))
    return offsets[0] + frame["crpix1"] - 1, offsets[1] + frame["crpix2"] - 1, toward * distance > 1


@dataclass(frozen=True)
class Cutout:
    """A region's rectangle in a frame's own rows and columns. It may reach outside the frame."""

    box: Box
    frame_shape: tuple[int, int]
    zoom: float

    @classmethod
    def locate(cls, box: Box, patch: Mapping[str, Any], frame: Mapping[str, Any], elapsed_ms: float) -> Cutout:
        """The frame pixels that the visible part of a box of CEA pixels falls on."""
        y, x = (span.start - 0.5 + (span.stop - span.start) * along for span, along in zip(box, _GRID, strict=True))
        columns, rows, visible = patch_to_frame(x, y, patch, frame, elapsed_ms)
        if not visible.any():
            raise BadInput("the region is behind the limb")
        spans = [slice(round(along[visible].min()), round(along[visible].max()) + 1) for along in (rows, columns)]
        scale = math.sqrt(abs(frame["cd1_1"] * frame["cd2_2"] - frame["cd1_2"] * frame["cd2_1"]))
        zoom = scale / PLATE_SCALE if abs(scale - PLATE_SCALE) > NATIVE_WITHIN else 1
        return cls((spans[0], spans[1]), (frame["height"], frame["width"]), zoom)

    def _clipped(self, margin: int) -> Box:
        rows, columns = (
            slice(*(min(max(edge, 0), side) for edge in (span.start - margin, span.stop + margin)))
            for span, side in zip(self.box, self.frame_shape, strict=True)
        )
        return rows, columns

    @property
    def coverage(self) -> float:
        return math.prod(_lengths(self._clipped(0))) / math.prod(_lengths(self.box))

    @property
    def window(self) -> Box:
        """The frame pixels to read."""
        return self._clipped(0 if self.zoom == 1 else 1)

    @property
    def native_box(self) -> Box:
        """The cutout's extent at 0.6″ a pixel."""
        height, width = (round(length * self.zoom) for length in _lengths(self.box))
        return slice(0, height), slice(0, width)

    def native(self, pixels: Array) -> Array:
        """The cutout at 0.6″ from the pixels of `window`, bilinear if resampled, and zero outside the frame."""
        if self.zoom == 1:
            margins = [(w.start - b.start, b.stop - w.stop) for w, b in zip(self.window, self.box, strict=True)]
            return np.pad(pixels, margins) if self.window != self.box else pixels
        pixels = np.nan_to_num(pixels)
        for axis in (1, 0):
            count, last = self.native_box[axis].stop, pixels.shape[axis] - 1
            at = self.box[axis].start - self.window[axis].start - 0.5 + (np.arange(count) + 0.5) / self.zoom
            inside, at = np.abs(at - last / 2) <= (last + 1) / 2, np.clip(at, 0, last)
            below = at.astype(int)
            lower, upper = (
                np.expand_dims(inside * w, 1 - axis).astype(np.float32) for w in (1 + below - at, at - below)
            )
            pixels = pixels.take(below, axis) * lower + pixels.take(below + 1, axis, mode="clip") * upper
        return pixels


def _lengths(box: Box) -> list[int]:
    return [span.stop - span.start for span in box]
