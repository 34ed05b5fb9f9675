"""Find each region's AIA frame and cut it out. Regions that share a frame share its reading."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flareless.errors import BadInput
from flareless.features.canvas import Box
from flareless.features.cutout import Cutout
from flareless.featurizing.reading.rules import FrameRule, Trouble
from flareless.fits.image import FitsImage
from flareless.store.columns import Array
from flareless.store.storage import objects

Fields = Mapping[str, Any]


class Search:
    """One record's search for a frame: the nearest good one that covers its region.

    If it succeeds, `pixels` is the region in DN/s at 0.6″, and `frame` and `cutout` say where that came from.
    """

    def __init__(self, record: Fields, box: Box, rule: FrameRule, frames: Sequence[Fields]) -> None:
        self._record, self._box, self._rule = record, box, rule
        time, pool = record["time"], rule.pool
        first, last = rule.window(time)
        near = [frame for frame in frames if frame["pool"] == pool and first <= frame["time"] <= last]
        self._candidates = iter(sorted(near, key=lambda frame: (abs(frame["time"] - time), frame["time"])))
        self._faults: list[str] = []
        self.trouble = Trouble.NONE
        self.pixels: Array | None = None
        self.waiting = True
        self._advance()

    def _advance(self) -> None:
        """Move on to the next frame that would do, if there is one."""
        for frame in self._candidates:
            try:
                self.frame, self.cutout = frame, self._located(frame)
                return
            except BadInput as error:
                self._faults.append(str(error))
        self.waiting = False

    def _located(self, frame: Fields) -> Cutout:
        if frame["problem"]:
            self.trouble = max(self.trouble, Trouble.DAMAGED)
        if frame["problem"] or frame["unfit"]:
            raise BadInput(frame["problem"] or frame["unfit"])
        cutout = Cutout.locate(self._box, self._record, frame, frame["time"] - self._record["time"])
        if cutout.coverage == 0 or cutout.coverage < self._rule.min_coverage:
            raise BadInput(f"it covers {math.floor(100 * cutout.coverage)}% of the region, under aia.min_coverage")
        return cutout

    def accept(self, pixels: Array) -> None:
        per_second = pixels * np.float32(1 / (self.frame["exptime"] * self.frame["degradation"]))
        self.pixels, self.trouble, self.waiting = self.cutout.native(per_second), Trouble.NONE, False

    def reject(self, error: BadInput | OSError) -> None:
        self.trouble = max(self.trouble, Trouble.OUT_OF_REACH if isinstance(error, OSError) else Trouble.DAMAGED)
        self._faults.append(getattr(error, "strerror", None) or str(error))
        self._advance()

    @property
    def failure(self) -> str:
        reason = f"no {self._rule.wavelength} Å frame within {self._rule.max_offset_s:g} s"
        return f"{reason} will do; the nearest: {self._faults[0]}" if self._faults else reason


def finish(searches: Sequence[Search]) -> None:
    while any(search.waiting for search in searches):
        by_frame = defaultdict(list)
        for search in searches:
            if search.waiting:
                by_frame[search.frame["uri"]].append(search)
        for sharing in by_frame.values():
            _cut_from_frame(sharing)


def _cut_from_frame(searches: Sequence[Search]) -> None:
    frame = searches[0].frame
    try:
        image = FitsImage(functools.partial(objects.read, frame["uri"]), frame["size"])
        if image.shape != (frame["height"], frame["width"]):
            raise BadInput("the file has changed; ingest it again")
        cuts = read_windows(image, [search.cutout.window for search in searches])
    except (BadInput, OSError) as error:
        if len(searches) == 1:
            searches[0].reject(error)
            return
        for search in searches:  # Damage in one region's rows must not cost the others their frame.
            _cut_from_frame([search])
        return
    for search, pixels in zip(searches, cuts, strict=True):
        search.accept(pixels)


def read_windows(image: FitsImage, windows: Sequence[Box]) -> list[Array]:
    """Regions whose rows overlap share one read and one decoding of those rows."""
    bands: list[list[int]] = []
    for index in sorted(range(len(windows)), key=lambda index: windows[index][0].start):
        if not bands or windows[index][0].start > max(windows[other][0].stop for other in bands[-1]):
            bands.append([])
        bands[-1].append(index)
    cut = {}
    for band in bands:
        rows, columns = (
            slice(min(windows[i][axis].start for i in band), max(windows[i][axis].stop for i in band))
            for axis in (0, 1)
        )
        pixels = image.pixels(rows, columns)
        for index in band:
            own_rows, own_columns = windows[index]
            own = pixels[own_rows.start - rows.start : own_rows.stop - rows.start]
            cut[index] = own[:, own_columns.start - columns.start : own_columns.stop - columns.start]
    return [cut[index] for index in range(len(windows))]
