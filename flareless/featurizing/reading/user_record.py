"""`Record`: what a user's function is handed, and what `flareless.record` gives."""

from __future__ import annotations

import datetime
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from flareless.errors import BadInput, FlarelessError
from flareless.features.canvas import region_mask
from flareless.featurizing.families import banks
from flareless.featurizing.families.base import Given
from flareless.featurizing.reading import views
from flareless.featurizing.reading.patch import Patch, check_shapes
from flareless.featurizing.reading.rules import MASKS, WAVELENGTHS, FrameRule
from flareless.store import schemas
from flareless.store.columns import Array
from flareless.sun import times

_STORED = ("harpnum", "quality", "obs_vr", *schemas.RECORD_NUMBERS)


class Keywords(Mapping[str, Any]):
    """By name, in any case: the store's values, NaN where it has none, and any other card of the bitmap's header."""

    def __init__(self, patch: Patch) -> None:
        self._patch = patch

    def __getitem__(self, name: str) -> Any:
        if name.lower() in _STORED and name.lower() in self._patch.fields:
            value = self._patch.fields[name.lower()]
            return math.nan if value is None else value
        header, card = self._patch.header("bitmap"), name.upper()
        if card not in header:
            raise KeyError(name)
        return header.text(card) if math.isnan(header.number(card)) else header.number(card)

    def __iter__(self) -> Iterator[str]:
        return (name.upper() for name in _STORED if name in self._patch.fields)

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(dict(self))


def _segment(name: str, meaning: str) -> Any:
    def pixels(record: Record) -> Array:
        return record._checked(name).copy()

    pixels.__doc__ = meaning
    return functools.cached_property(pixels)


class Record:
    """One HARP at one time. Each image is read when it is first asked for, and is the caller's own to change.

    Segments are float32 arrays of (rows, columns). Rows run north and columns west, and what is off the disk is NaN.
    """

    br = _segment("Br", "The radial field, in gauss.")
    bp = _segment("Bp", "The westward field, in gauss.")
    bt = _segment("Bt", "The southward field, in gauss.")
    magnetogram = _segment("magnetogram", "The line-of-sight field, in gauss.")
    bitmap = _segment("bitmap", "30 or more within the region.")
    conf_disambig = _segment("conf_disambig", "70 or more where the field's direction is well determined.")

    def __init__(self, patch: Patch, settings: Mapping[str, Any], rules: Sequence[FrameRule]) -> None:
        self._patch, self._settings = patch, settings
        self._rules = {str(rule.wavelength): rule for rule in rules}
        self._seen: dict[str, Array] = {}
        self.harpnum: int = patch.fields["harpnum"]
        self.time = datetime.datetime.fromtimestamp(patch.fields["time"] / 1000, datetime.UTC)
        self.keywords = Keywords(patch)

    def __repr__(self) -> str:
        held = [name.lower() for name in schemas.SEGMENTS if self._patch.fields[f"{name}_uri"]]
        return f"<Record of HARP {self.harpnum} at {times.spell(self._patch.fields['time'])}: {', '.join(held)}>"

    def _checked(self, name: str) -> Array:
        self._seen[name] = self._patch.segment(name)
        check_shapes(self._seen)
        return self._seen[name]

    @functools.cached_property
    def mask(self) -> Array:
        """True for the pixels that the SHARP parameters sum over, or under `--mask bitmap` for the whole region."""
        return region_mask(*map(self._checked, MASKS[self._settings["mask"]]))

    def _rule(self, wavelength: object) -> FrameRule:
        if not self._rules:
            raise FlarelessError("no frames were planned, because the function's own files never mention aia")
        rule = self._rules.get(str(wavelength).removeprefix("aia"))
        if not rule:
            raise FlarelessError(f"{wavelength!r} is none of AIA's wavelengths, {WAVELENGTHS}")
        return rule

    def aia(self, wavelength: int) -> Array:
        """The region's box in the nearest good frame: DN/s at 0.6″ a pixel, with the degradation divided out."""
        pixels = self._patch.cutout(self._rule(wavelength)).pixels
        assert pixels is not None
        return pixels.copy()

    def canvas(self, family: str = "hmi") -> Array:
        """What the filters of `hmi`, or of `aia171` and the like, see: (channels, size, size)."""
        kind: type[banks.Bank] = banks.HmiBank
        if family != "hmi":
            kind, family = banks.AiaBank, f"aia{self._rule(family).wavelength}"
        given = Given(self._settings["mask"], self._settings["canvas"], self._settings["aia"])
        return self._patch.canvas(kind.canvas_rule(family, kind.drawing(given))).pixels.copy()

    def map(self, name: str | int = "br") -> Any:
        """A sunpy map of a segment, of "mask", of the Br channel of the "canvas", or of a cutout such as "aia171"."""
        name, fields = str(name).lower(), self._patch.fields
        if name in ("mask", *map(str.lower, schemas.SEGMENTS)):
            return views.patch_map(getattr(self, name), name, fields)
        if name == "canvas":
            box = self._patch.box(self._settings["canvas"]["box"])
            if box is None:
                raise BadInput("the bitmap marks no region")
            return views.canvas_map(self.canvas()[0], box, self._settings["canvas"], fields)
        if not name.removeprefix("aia").isdecimal():
            segments = ", ".join(map(str.lower, schemas.SEGMENTS))
            raise FlarelessError(
                f"{name!r} is no image of a record; give {segments}, mask, canvas or aia171 and the like"
            )
        rule = self._rule(name)
        return views.cutout_map(self._patch.cutout(rule), rule.wavelength, fields)

    def plot(self) -> Any:
        """A Matplotlib figure of its field, masks, AIA cutouts and canvas."""
        pools = {frame["pool"] for frame in self._patch.near}
        return views.figure(self, [rule.wavelength for rule in self._rules.values() if rule.pool in pools])
