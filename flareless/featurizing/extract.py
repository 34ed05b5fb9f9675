"""From the records of one time slot to their feature rows. Each file is read once for all recipes."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flareless.archive.images import headers
from flareless.errors import BadInput
from flareless.features import parameters
from flareless.features.bank import FilterBank
from flareless.features.canvas import IN_REGION, Box, Canvas, bounding_box, region_mask
from flareless.features.cutout import Cutout
from flareless.features.recipe import Recipe
from flareless.featurizing import prefetch
from flareless.fits.image import MAX_FILE_BYTES, FitsImage
from flareless.store.columns import Array
from flareless.store.storage import objects

Fields = Mapping[str, Any]


@dataclass(frozen=True)
class Row:
    """`lasting` is false for a reason that may pass, such as a file that is out of reach."""

    values: Array | None = None
    reason: str | None = None
    cropped: bool = False
    lasting: bool = True


class Prepared:
    """A recipe with its filters' spectra taken."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, settings = recipe, recipe.settings
        if recipe.filters is not None:
            self.bank = FilterBank(recipe.filters, settings["bias"], settings["pool"])
            self.features: Callable[[Array], Array] = self.bank.features
            self.canvas = Canvas(settings["native"], settings["size"])

    def row(self, canvas: Array, box: Box | None) -> Row:
        return Row(self.features(canvas), cropped=box is not None and self.canvas.crops(box))


@contextlib.contextmanager
def batched(recipes: Sequence[Prepared]) -> Iterator[list[Prepared]]:
    """The same recipes, quicker on many records. Their rows get their values by the end of the block."""
    with contextlib.ExitStack() as stack:
        copies = list(map(copy.copy, recipes))
        for prepared in (one for one in copies if one.recipe.filters is not None):
            prepared.features = stack.enter_context(prepared.bank.deferred())
        yield copies


class _Patch:
    """The segments of one record that could be read, and what is wrong with the others."""

    def __init__(self, record: Fields, segments: set[str]) -> None:
        self.record = record
        self.pixels: dict[str, Array] = {}
        self.faults: dict[str, str] = {}
        self.unreachable: set[str] = set()
        for name in sorted(segments):
            try:
                self.pixels[name] = self._read(name)
            except BadInput as error:
                self.faults[name] = f"{name}: {error}"
            except OSError as error:
                self.faults[name] = f"{name}: the registered file cannot be read ({error.strerror})"
                self.unreachable.add(name)

    def _read(self, name: str) -> Array:
        if problem := self.record[f"{name}_problem"]:
            raise BadInput(problem)
        if not (uri := self.record[f"{name}_uri"]):
            raise BadInput("no such segment" + (" (try --mask bitmap)" if name == "conf_disambig" else ""))
        image = FitsImage.from_bytes(prefetch.read(uri, min(self.record[f"{name}_size"], MAX_FILE_BYTES)))
        headers.check_segment_size(image)
        return image.pixels()

    def checked(self, recipe: Recipe, partly: bool = False) -> dict[str, Array]:
        if not self.record["described"]:
            raise BadInput(
                "no keywords (QUALITY, OBS_VR, geometry) in the headers or the store; ingest its keyword row"
            )
        found = {name: self.pixels[name] for name in recipe.segments if name in self.pixels}
        if not partly and (fault := self.fault(recipe)):
            raise BadInput(fault)
        if len({pixels.shape for pixels in found.values()}) > 1:
            shapes = ", ".join(f"{name} {pixels.shape[1]} × {pixels.shape[0]}" for name, pixels in found.items())
            raise BadInput(f"the segments differ in shape: {shapes}")
        return found

    def fault(self, recipe: Recipe) -> str | None:
        return "; ".join(self.faults[name] for name in recipe.segments if name in self.faults) or None

    @functools.cached_property
    def _current_box(self) -> Box | None:
        return bounding_box(self.pixels["bitmap"] >= IN_REGION)

    def box(self, recipe: Recipe) -> Box | None:
        height, width = self.pixels["bitmap"].shape
        return (slice(0, height), slice(0, width)) if recipe.settings["box"] == "whole" else self._current_box


def _hmi(patch: _Patch, prepared: Prepared) -> Row:
    found, box = patch.checked(prepared.recipe), patch.box(prepared.recipe)
    mask = region_mask(found["bitmap"], found.get("conf_disambig"))
    return prepared.row(prepared.canvas.of_field(found["Br"], found["Bp"], found["Bt"], mask, box), box)


def _computed(patch: _Patch, prepared: Prepared) -> Row:
    found = {name.lower(): pixels for name, pixels in patch.checked(prepared.recipe, partly=True).items()}
    by_bitmap = prepared.recipe.settings["mask"] == "bitmap" and "bitmap" in found
    mask = region_mask(found["bitmap"]) if by_bitmap else None
    values = np.array(list(parameters.sharp_parameters(**found, keywords=patch.record, mask=mask).values()))
    values[~(np.abs(values) < 1e38)] = np.nan
    return Row(None if np.isnan(values).all() else values.astype(np.float32), patch.fault(prepared.recipe))


class _Search:
    """One record's search for an AIA frame: the nearest good one that covers its region."""

    def __init__(self, patch: _Patch, prepared: Prepared, frames: Sequence[Fields]) -> None:
        recipe = prepared.recipe
        patch.checked(recipe)
        if not (box := patch.box(recipe)):
            raise BadInput("the bitmap marks no region")
        self.record, self.prepared, self._box = patch.record, prepared, box
        time = self.record["time"]
        first, last = recipe.frame_window(time)
        near = [frame for frame in frames if frame["recipe"] == recipe.hash and first <= frame["time"] <= last]
        self._candidates = iter(sorted(near, key=lambda frame: (abs(frame["time"] - time), frame["time"])))
        self._faults: list[str] = []
        self.lasting = True

    def advance(self, fault: str | None = None) -> bool:
        """Move on to the next frame that would do, if there is one."""
        self._faults += [fault] if fault else []
        least = self.prepared.recipe.settings["min_coverage"]
        for self.frame in self._candidates:  # noqa: B020
            try:
                if self.frame["problem"]:
                    raise BadInput(self.frame["problem"])
                self.cutout = Cutout.locate(
                    self._box, self.record, self.frame, self.frame["time"] - self.record["time"]
                )
                if self.cutout.coverage > 0 and self.cutout.coverage >= least:
                    return True
                raise BadInput(
                    f"it covers {math.floor(100 * self.cutout.coverage)}% of the region, under aia.min_coverage"
                )
            except BadInput as error:
                self._faults.append(str(error))
        return False

    def row(self, pixels: Array) -> Row:
        per_second = pixels * np.float32(1 / (self.frame["exptime"] * self.frame["degradation"]))
        canvas = self.prepared.canvas.of_image(self.cutout.native(per_second))
        return self.prepared.row(canvas, self.cutout.native_box)

    def failure(self) -> Row:
        recipe = self.prepared.recipe
        reason = f"no {recipe.wavelength} Å frame within {recipe.settings['max_offset_s']:g} s"
        return Row(
            reason=f"{reason} will do; the nearest: {self._faults[0]}" if self._faults else reason, lasting=self.lasting
        )


def _read_windows(image: FitsImage, windows: Sequence[Box]) -> list[Array]:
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


def _cut_from_frame(searches: Mapping[Any, _Search], rows: dict[Any, Row]) -> None:
    """Serve searches that have reached one frame. Those that it fails move on, and stay out of `rows`."""
    frame = next(iter(searches.values())).frame
    try:
        image = FitsImage(functools.partial(objects.read, frame["uri"]), frame["size"])
        if image.shape != (frame["height"], frame["width"]):
            raise BadInput("the file has changed; ingest it again")
        cuts = _read_windows(image, [search.cutout.window for search in searches.values()])
        for (key, search), pixels in zip(searches.items(), cuts, strict=True):
            rows[key] = search.row(pixels)
    except (BadInput, OSError) as error:
        for key, search in searches.items():
            if len(searches) > 1:  # Damage in one region's rows must not cost the others their frame.
                _cut_from_frame({key: search}, rows)
                continue
            search.lasting &= not isinstance(error, OSError)
            if not search.advance(getattr(error, "strerror", None) or str(error)):
                rows[key] = search.failure()


def _or_reason(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except BadInput as error:
        return Row(reason=str(error))


def extract_slot(
    records: Sequence[Fields], frames: Sequence[Fields], recipes: Sequence[Prepared]
) -> dict[tuple[int, str], Row]:
    """A row by (position in `records`, recipe hash) for each recipe that a record has a fingerprint for."""
    rows: dict[tuple[int, str], Row] = {}
    searches: dict[tuple[int, str], _Search] = {}
    for position, record in enumerate(records):
        wanted = [prepared for prepared in recipes if record[prepared.recipe.hash] is not None]
        patch = _Patch(record, {name for prepared in wanted for name in prepared.recipe.segments})
        for prepared in wanted:
            recipe, key = prepared.recipe, (position, prepared.recipe.hash)
            step: Any = {"hmi": _hmi, "computed": _computed}.get(
                recipe.family, functools.partial(_Search, frames=frames)
            )
            outcome = _or_reason(functools.partial(step, patch, prepared))
            if isinstance(outcome, Row):
                rows[key] = dataclasses.replace(outcome, lasting=patch.unreachable.isdisjoint(recipe.segments))
            elif outcome.advance():
                searches[key] = outcome
            else:
                rows[key] = outcome.failure()
    while waiting := {key: search for key, search in searches.items() if key not in rows}:
        by_frame: dict[str, dict[Any, _Search]] = defaultdict(dict)
        for key, search in waiting.items():
            by_frame[search.frame["uri"]][key] = search
        for sharing in by_frame.values():
            _cut_from_frame(sharing, rows)
    return rows
