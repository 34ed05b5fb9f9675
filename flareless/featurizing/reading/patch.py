"""A record's segments, AIA cutouts and canvases, each made once for all the families that ask for it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from flareless.archive.images import headers
from flareless.errors import BadInput
from flareless.features.canvas import IN_REGION, Box, Canvas, bounding_box, region_mask
from flareless.features.occupied import Occupied
from flareless.featurizing.reading import frames
from flareless.featurizing.reading.frames import Fields, Search
from flareless.featurizing.reading.prefetch import Prefetched
from flareless.featurizing.reading.rules import CanvasRule, FrameRule, Trouble
from flareless.fits.image import MAX_FILE_BYTES, FitsImage, Header
from flareless.store import schemas
from flareless.store.columns import Array

_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Drawn:
    """A canvas. `cropped` says that the region was too large for it."""

    image: Occupied
    cropped: bool

    @property
    def pixels(self) -> Array:
        return self.image.whole()


class Slot:
    """The records of one time, and the frames near it."""

    def __init__(self, near: Sequence[Fields], files: Prefetched | None = None) -> None:
        self.near, self.files = near, files or Prefetched()
        self.patches: list[Patch] = []

    def add(self, fields: Fields, frame_rules: Collection[FrameRule]) -> Patch:
        """`frame_rules` are those that the record may ask for, so that one reading of a frame can serve it too."""
        self.patches.append(Patch(fields, self, frame_rules))
        return self.patches[-1]

    def search(self, rule: FrameRule) -> None:
        started = []
        for patch in self.patches:
            if rule in patch.frame_rules:
                with contextlib.suppress(BadInput):  # The record meets the same fault when it asks.
                    started.append(patch.start_search(rule))
        frames.finish(started)


class Patch:
    """`fields` is the record's row of the plan. `trouble` is the worst that has been met since it was last reset."""

    def __init__(self, fields: Fields, slot: Slot, frame_rules: Collection[FrameRule]) -> None:
        self.fields, self._slot, self.frame_rules = fields, slot, frame_rules
        self.trouble = Trouble.NONE
        self._made: dict[Hashable, tuple[Any, Trouble]] = {}

    def close(self) -> None:
        self._made.clear()
        self.frame_rules = ()

    def _once(self, key: Hashable, make: Callable[[], _Made]) -> _Made:
        """A fault is remembered as a value is."""
        before = self.trouble
        if key not in self._made:
            self.trouble = Trouble.NONE
            try:
                self._made[key] = make(), self.trouble
            except BadInput as error:
                self._made[key] = BadInput(str(error)), self.trouble
        made, trouble = self._made[key]
        self.trouble = max(before, trouble)
        if isinstance(made, BadInput):
            raise BadInput(str(made))
        return made

    def asked(self) -> tuple[list[str], list[int]]:
        """The segments and wavelengths that have been asked for."""
        wavelengths = [key.wavelength for key in self._made if isinstance(key, FrameRule)]
        return [name for name in schemas.SEGMENTS if name in self._made], wavelengths

    @property
    def near(self) -> Sequence[Fields]:
        return self._slot.near

    def check_described(self) -> None:
        if self.fields["described"]:
            return
        for name in schemas.SEGMENTS:
            if self.fields.get(f"{name}_problem"):  # Its header would have had the keywords.
                self.trouble = Trouble.DAMAGED
                raise BadInput(f"{name}: {self.fields[f'{name}_problem']}")
        raise BadInput("no keywords (QUALITY, OBS_VR, geometry) in the headers or the store; ingest its keyword row")

    def segment(self, name: str) -> Array:
        return self._once(name, lambda: self._read(name))[0]

    def header(self, name: str) -> Header:
        return self._once(name, lambda: self._read(name))[1]

    def _read(self, name: str) -> tuple[Array, Header]:
        """From the copy that was ingested last, or else from any other that is intact."""
        uri, size, problem = (self.fields[f"{name}_{part}"] for part in ("uri", "size", "problem"))
        if not uri:
            hint = " (try --mask bitmap)" if name == "conf_disambig" else ""
            raise BadInput(f"{name}: no such segment{hint}")
        copies = [] if problem else [{"uri": uri, "size": size}, *self.fields.get(f"{name}_spares", ())]
        trouble = Trouble.DAMAGED
        for copy in copies:
            try:
                found = _decoded(name, self._slot.files.read(copy["uri"], min(copy["size"], MAX_FILE_BYTES)))
            except BadInput as error:
                problem = problem or str(error)
            except OSError as error:
                problem = problem or f"the registered file cannot be read ({error.strerror})"
                trouble = Trouble.OUT_OF_REACH
            else:
                if copy["size"] != size and trouble == Trouble.OUT_OF_REACH:  # It is another version, for now.
                    self.trouble = trouble
                return found
        self.trouble = trouble
        raise BadInput(f"{name}: {problem}")

    def readable(self, names: Iterable[str]) -> tuple[dict[str, Array], str | None]:
        """Those of these segments that can be read, and what is wrong with the others."""
        found, faults = {}, []
        for name in names:
            try:
                found[name] = self.segment(name)
            except BadInput as error:
                faults.append(str(error))
        return found, "; ".join(faults) or None

    def segments(self, names: Iterable[str]) -> dict[str, Array]:
        found, fault = self.readable(names)
        if fault:
            raise BadInput(fault)
        check_shapes(found)
        return found

    def box(self, kind: str) -> Box | None:
        """The `whole` patch, or the part that the `current` bitmap marks."""
        bitmap = self.segment("bitmap")
        if kind == "whole":
            return slice(0, bitmap.shape[0]), slice(0, bitmap.shape[1])
        return self._once("box", lambda: bounding_box(bitmap >= IN_REGION))

    def start_search(self, rule: FrameRule) -> Search:
        def start() -> Search:
            box = self.box(rule.box)
            if box is None:
                raise BadInput("the bitmap marks no region")
            return Search(self.fields, box, rule, self._slot.near)

        return self._once(rule, start)

    def cutout(self, rule: FrameRule) -> Search:
        """The search for this record's frame, which has succeeded."""
        search = self.start_search(rule)
        if search.waiting:
            self._slot.search(rule)
        self.trouble = max(self.trouble, search.trouble)
        if search.pixels is None:
            raise BadInput(search.failure)
        return search

    def canvas(self, rule: CanvasRule) -> Drawn:
        """The stored canvas if the record has come with one, or else from its files."""
        stored = self.fields.get(rule.hash)
        return self._once(rule.hash, lambda: _unpacked(stored) if stored else self._draw(rule))

    def _draw(self, rule: CanvasRule) -> Drawn:
        canvas = Canvas(rule.settings["native"], rule.settings["size"])
        if rule.frames:
            search = self.cutout(rule.frames)
            assert search.pixels is not None
            return Drawn(Occupied.of(canvas.of_image(search.pixels)), canvas.crops(search.cutout.native_box))
        found = self.segments(rule.segments)
        box, mask = self.box(rule.settings["box"]), region_mask(found["bitmap"], found.get("conf_disambig"))
        pixels = canvas.of_field(found["Br"], found["Bp"], found["Bt"], mask, box)
        return Drawn(Occupied.of(pixels), box is not None and canvas.crops(box))


def _unpacked(stored: Fields) -> Drawn:
    if stored["reason"]:
        raise BadInput(stored["reason"])
    return Drawn(Occupied.unpack(stored["packed"]), stored["cropped"])


def _decoded(name: str, content: bytes) -> tuple[Array, Header]:
    image = FitsImage.from_bytes(content)
    headers.check_segment_size(image)
    pixels, factor = image.pixels(), headers.gauss_per_unit(name, image.header)
    if factor != 1:
        pixels *= np.float32(factor)
    return pixels, image.header


def check_shapes(segments: Mapping[str, Array]) -> None:
    if len({pixels.shape for pixels in segments.values()}) > 1:
        shapes = ", ".join(f"{name} {pixels.shape[1]} × {pixels.shape[0]}" for name, pixels in segments.items())
        raise BadInput(f"the segments differ in shape: {shapes}")
