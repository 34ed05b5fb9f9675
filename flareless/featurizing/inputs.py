"""The files that each record is computed from, and a fingerprint that changes when any of them does."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flareless.archive.ingest import aia_response
from flareless.errors import FlarelessError
from flareless.features.cutout import NATIVE_WITHIN, PLATE_SCALE
from flareless.featurizing.reading.rules import FrameRule
from flareless.store import columns, schemas, tables
from flareless.store.columns import Array
from flareless.store.store import Store
from flareless.sun.slots import Selection


def segment_files(
    store: Store, segments: Collection[str], selection: Selection
) -> tuple[pa.Table, dict[str, pa.Table]]:
    """The selected records that have any file, and for each wanted segment a row of its files for each of them."""
    files: dict[str, list[pa.Table]] = {segment: [] for segment in segments}
    records = []
    for whole in itertools.chain(
        [schemas.SEGMENT_FILES.schema.empty_table()], tables.pieces(store, schemas.SEGMENT_FILES)
    ):
        piece = whole.filter(selection.keeps(whole))
        keys = columns.record_keys(piece)
        records.append(piece.select(["harpnum", "time"]).take(np.unique(keys, return_index=True)[1]))
        kept = {name: piece[name] for name in ("size", "problem", "stamp", "registered")}
        narrow = pa.table(kept | {"key": keys, "uri": _uris(store, piece)})
        for segment in segments:
            files[segment].append(narrow.filter(pc.equal(piece["segment"], segment)))
    every = pa.concat_tables(records)
    keys, first = np.unique(columns.record_keys(every), return_index=True)
    chosen = {}
    for segment in sorted(segments):
        chosen[segment] = _chosen_files(pa.concat_tables(files.pop(segment)).combine_chunks(), keys)
        pa.default_memory_pool().release_unused()
    return every.take(first), chosen


def _chosen_files(files: pa.Table, keys: Array) -> pa.Table:
    """Each record's file. Of several, a sound one wins, and then the last registered. Other sound ones are spares."""
    file_keys, sound = columns.array(files, "key"), files["problem"].is_null().to_numpy()
    order = np.lexsort((columns.array(files, "registered"), sound, -file_keys))[::-1]
    firsts = columns.run_bounds(file_keys[order])[:-1]
    best = order[firsts]
    positions = np.r_[best, -1][columns.find(file_keys[best], keys)]
    uris = shared(files["uri"], pa.array(positions.astype(np.int32), mask=positions < 0))
    chosen = columns.take(files.select(["size", "problem", "stamp"]), positions).append_column("uri", uris)
    spares = np.delete(order, firsts)
    spares = spares[sound[spares]]
    if not len(spares):
        return chosen
    offsets = np.r_[file_keys[spares].searchsorted(keys), len(spares)].astype(np.int32)
    copies = files.select(["uri", "size"]).take(spares).to_struct_array().combine_chunks()
    return chosen.append_column("spares", pa.ListArray.from_arrays(offsets, copies))


def shared(values: pa.ChunkedArray, positions: pa.Array) -> pa.Array:
    """The values at these positions, as a dictionary: held once, however the plan is filtered."""
    return pa.DictionaryArray.from_arrays(
        positions, values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    )


def _uris(store: Store, files: pa.Table) -> pa.ChunkedArray:
    return pc.coalesce(pc.binary_join_element_wise(store.root, files["copy"], "/"), files["source"])


def fingerprint(inputs: Sequence[Array]) -> Array:
    mixed = np.zeros(len(inputs[0]), np.uint64)
    for values in inputs:
        mixed = (mixed ^ values.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return mixed | np.uint64(1)


def frame_pools(store: Store, rules: Collection[FrameRule], time: Array) -> pa.Table:
    """For each pool of these rules, the frames of its wavelength with their degradation. Sorted by time.

    `unfit` says why a sound frame will not do, and `foreign` that it is of another kind than the pool's.
    """
    if not rules:
        return pa.table({"time": pa.array([], pa.int64())})
    registered, response = store.table(schemas.FRAMES), store.table(schemas.CALIBRATION)
    pools = []
    for rule in {rule.pool: rule for rule in sorted(rules, key=lambda rule: rule.max_offset_s)}.values():
        frames = registered.filter(pc.equal(registered["wavelength"], rule.wavelength))
        degradation, unfit = _degradation(response, rule, frames)
        kinds, sound = _kinds(frames), frames["problem"].is_null().to_numpy()
        kind = rule.frames or _usual_kind(store, rule, kinds[sound], columns.array(frames, "time")[sound], time)
        foreign = sound & (kinds != kind) if kind else np.zeros(len(frames), bool)
        for other in np.unique(kinds[foreign]):
            unfit[foreign & (kinds == other)] = (
                f'it is of the kind "{other}" (arcseconds a pixel), and this recipe takes only "{kind}"; '
                f'a recipe with frames = "{other}" under [aia] takes it'
            )
        names = ("stamp", "size", "width", "height", "exptime", "problem", *schemas.FRAME_GEOMETRY)
        cells = {name: frames[name] for name in names}
        cells |= {"time": columns.array(frames, "time"), "uri": _uris(store, frames), "degradation": degradation}
        cells |= {"unfit": pa.array(unfit, pa.string()), "foreign": foreign, "kind": pa.array(kinds, pa.string())}
        pools.append(pa.table(cells | {"pool": pa.repeat(rule.pool, len(frames))}))
    return pa.concat_tables(pools).sort_by("time")


def check_calibration(store: Store, rules: Collection[FrameRule]) -> None:
    """Refuse to start on frames that cannot be calibrated."""
    if not rules:
        return
    frames, response = store.table(schemas.FRAMES), store.table(schemas.CALIBRATION)
    raw = frames["wavelength"].filter(~_corrected(frames)).unique().to_pylist()
    for rule in rules:
        lack = _lacks_calibration(response, rule)
        if lack and rule.wavelength in raw:
            raise FlarelessError(lack)


def _lacks_calibration(response: pa.Table, rule: FrameRule) -> str | None:
    version: Any = rule.calibration
    if version == "none" or len(aia_response.epochs_of(response, version, rule.wavelength)):
        return None
    return (
        f"{rule.wavelength} Å needs version {version} of AIA's response table, and the store lacks it. Run `flareless "
        f"ingest calibration FILE` with SolarSoft's sdo/aia/response/aia_V{version}_*_response_table.txt, or set "
        'calibration = "none" under [aia] in a recipe'
    )


def _corrected(frames: pa.Table) -> Array:
    return columns.array(frames, "corrected", False)


def _degradation(response: pa.Table, rule: FrameRule, frames: pa.Table) -> tuple[Array, Array]:
    """What to divide each frame by, and why that is not known for some."""
    degradation, unfit = np.ones(len(frames)), np.full(len(frames), None, object)
    raw = ~_corrected(frames)
    if rule.calibration == "none" or not raw.any():
        return degradation, unfit
    lack = _lacks_calibration(response, rule)
    if lack:
        degradation[raw] = np.nan
    else:
        epochs = aia_response.epochs_of(response, int(rule.calibration), rule.wavelength)
        degradation[raw] = aia_response.degradation(epochs, columns.array(frames, "time")[raw])
    unfit[~(degradation > 0)] = lack or "the calibration table does not cover its date"
    return degradation, unfit


def _kinds(frames: pa.Table) -> Array:
    """Frames of one kind give features that can be compared: "0.6" is level 1, and "2.4" the synoptic series."""
    cd11, cd12, cd21, cd22 = (columns.array(frames, name) for name in ("cd1_1", "cd1_2", "cd2_1", "cd2_2"))
    scale = np.sqrt(np.abs(cd11 * cd22 - cd12 * cd21))
    scales, which = np.unique(
        np.where(np.abs(scale - PLATE_SCALE) > NATIVE_WITHIN, scale.round(1), PLATE_SCALE), return_inverse=True
    )
    kinds = np.array([f"{one:.1f}" for one in scales], object)[which]
    kinds[_corrected(frames)] += "-corrected"
    return kinds


def _kind_key(wavelength: int) -> str:
    return f"recipes/frames/{wavelength}.json"


def _usual_kind(store: Store, rule: FrameRule, kinds: Array, taken: Array, time: Array) -> str | None:
    """The kind that the store has used before, or else the one that serves most of the records at these times."""
    present = sorted(set(kinds))
    if len(present) < 2:
        return present[0] if present else None
    with contextlib.suppress(FileNotFoundError):
        used = store.read_json(_kind_key(rule.wavelength))["kind"]
        if used in present:
            return str(used)
    first, last = rule.window(time)

    def served(kind: str) -> int:
        own = np.sort(taken[kinds == kind])
        return int(np.sum(own.searchsorted(last, "right") > own.searchsorted(first)))

    return str(max(present, key=served))


def keep_kinds(store: Store, rules: Collection[FrameRule], frames: pa.Table, time: Array) -> None:
    """Note the kind of frame that the records at these times use, so that later runs use no other."""
    for rule in {rule.wavelength: rule for rule in rules if not rule.frames}.values():
        own = _pool(frames, rule)
        own = own.filter(own["problem"].is_null())
        first, last = rule.window(time)
        taken = columns.array(own, "time")
        if (taken.searchsorted(last, "right") > taken.searchsorted(first)).any():
            store.write_json(_kind_key(rule.wavelength), {"kind": own["kind"][0].as_py()})


def _pool(frames: pa.Table, rule: FrameRule) -> pa.Table:
    return frames.filter(pc.and_(pc.equal(frames["pool"], rule.pool), pc.invert(frames["foreign"])))


def frame_stamps(frames: pa.Table, rule: FrameRule, time: Array) -> Array:
    """A number that changes when any frame in a record's window does, or its calibration."""
    mine = _pool(frames, rule)
    degradation = columns.array(mine, "degradation").astype(np.float32).view(np.uint32)
    running = np.cumsum(np.r_[np.uint64(0), fingerprint([columns.array(mine, "stamp"), degradation])])
    first, last = rule.window(time)
    taken = columns.array(mine, "time")
    return running[taken.searchsorted(last, "right")] - running[taken.searchsorted(first)]
