"""Fetch, for each time slot and wavelength, the nearest good AIA frame."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from flareless import progress
from flareless.archive.batch import Batch
from flareless.archive.fetch import downloads
from flareless.archive.fetch.downloads import Downloads, Segment
from flareless.archive.fetch.http import Service, Unavailable
from flareless.archive.fetch.jsoc import Jsoc
from flareless.archive.fetch.tally import Tally
from flareless.archive.images import headers
from flareless.archive.ingest import aia_response
from flareless.errors import BadInput
from flareless.fits.image import Header
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.schemas import MINUTE
from flareless.store.store import Store
from flareless.sun import times
from flareless.tables.sheet import make_sheet

WAVELENGTHS = (171, 193, 1600)
BYTES_PER_FRAME = {"level1": 12_000_000, "synoptic": 1_300_000, "nasa": 17_000_000}
MAX_OFFSET = MINUTE

_ARCSECONDS_PER_PIXEL = {"level1": 0.6, "synoptic": 2.4, "nasa": 0.5}
_DISK_ARCSECONDS = 2000
_SLOTS_PER_REQUEST = 24
_RESPONSE_KEYS = (
    *("DATE", "T_START", "T_STOP", "VER_NUM", "WAVE_STR", "WAVELNTH"),
    *("EFF_AREA", "EFFA_P1", "EFFA_P2", "EFFA_P3"),
)


@dataclass(frozen=True)
class _Candidate:
    name: str
    path: str
    keywords: Mapping[str, str] = field(default_factory=dict)
    segment: Segment | None = None


def fetch_calibration(client: Jsoc, store: Store, tally: Tally) -> None:
    with tally.attempt("calibration_tables", 1):
        # Without the filter JSOC gives only the newest version of each epoch.
        sheet = make_sheet(client.listing("aia.response[][!1=1!]", _RESPONSE_KEYS), aia_response.LAYOUT)
        if not len(sheet):
            raise Unavailable("JSOC: aia.response lists no epoch")
        with tally.source(store, "JSOC/aia.response", [schemas.ALL_TIME]) as batch:
            batch.reasons["JSOC/aia.response"] = aia_response.add_calibration(sheet, batch)
            tally.counts["calibration_epochs"] += len(batch.rows(schemas.CALIBRATION))


def missing_frames(store: Store, source: str, slots: Array) -> dict[int, Array]:
    """By wavelength, the slots that have no good frame near enough.

    A recipe takes frames of one plate scale, so those of another source do not serve. Nor does a user's cutout.
    """
    frames, missing = store.table(schemas.FRAMES), {}
    scale = np.hypot(columns.array(frames, "cd1_1"), columns.array(frames, "cd2_1"))
    fetched = pc.match_substring_regex(frames["source"], "^(JSOC|NASA)/").to_numpy()
    whole = fetched | (scale * columns.array(frames, "width", 0) > _DISK_ARCSECONDS)
    sound = frames["problem"].is_null().to_numpy()
    frames = frames.filter(sound & whole & np.isclose(scale, _ARCSECONDS_PER_PIXEL[source], rtol=0.05))
    for wavelength in WAVELENGTHS:
        taken = np.sort(columns.array(frames.filter(pc.equal(frames["wavelength"], wavelength)), "time"))
        missing[wavelength] = slots[
            taken.searchsorted(slots - MAX_OFFSET) == taken.searchsorted(slots + MAX_OFFSET + 1)
        ]
    return missing


class FrameFetch:
    def __init__(self, client: Jsoc, source: str, store: Store, tally: Tally) -> None:
        self._client, self._source, self._store, self._tally = client, source, store, tally
        self._service = Service("NASA", client.patience) if source == "nasa" else client
        self._downloads = Downloads(store)

    def run(self, missing: Mapping[int, Array]) -> None:
        days: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for wavelength, slots in missing.items():
            for slot in slots.tolist():
                days[slot // schemas.DAY][wavelength].append(slot)
        with progress.bar("fetch frames", sum(map(len, missing.values())), "frames") as bar:
            for day in sorted(days):
                name = f"{self._service.name}/aia.{self._source}/{times.spell(day * schemas.DAY)[:7]}"
                with self._tally.source(self._store, name) as batch:
                    for wavelength, own in days[day].items():
                        for first in range(0, len(own), _SLOTS_PER_REQUEST):
                            some = own[first : first + _SLOTS_PER_REQUEST]
                            with self._tally.attempt("frames", len(some)):
                                self._fetch(wavelength, some, batch)
                            bar.update(len(some))
        self._tally.counts["bytes"] += self._downloads.bytes

    def _fetch(self, wavelength: int, slots: Sequence[int], batch: Batch) -> None:
        if self._source == "level1":
            candidates = self._level1(wavelength, slots)
        else:
            candidates = {slot: _by_name(self._source, wavelength, slot) for slot in slots}
        offline = [
            nearest.segment
            for slot, own in candidates.items()
            for nearest in own[:1]
            if nearest.segment and nearest.path == downloads.OFFLINE and self._client.can_export
            if not self._downloads.has(times.spell(slot)[:10], nearest.name)
        ]
        paths: dict[Segment | None, str] = {}
        for group in downloads.export_groups(offline):
            paths.update(downloads.exported(self._client, group).items())
        for slot in slots:
            with self._tally.attempt("frames", 1):
                faults = self._copy_first(candidates[slot], paths, slot, batch)
                batch.reasons[f"AIA {wavelength} Å at {times.spell(slot)}"] = faults[:1]

    def _copy_first(
        self, candidates: Sequence[_Candidate], exported: Mapping[Segment | None, str], slot: int, batch: Batch
    ) -> list[str]:
        """Copy the first sound frame, or say what is wrong with each."""
        faults = []
        for candidate in candidates:
            try:
                self._copy(candidate, exported.get(candidate.segment, candidate.path), slot, batch)
            except BadInput as error:
                faults.append(str(error))
            else:
                self._tally.counts["frames"] += 1
                return []
        return faults or ["JSOC lists no good frame within 60 s"]

    def _copy(self, candidate: _Candidate, path: str, slot: int, batch: Batch) -> None:
        image, place = self._downloads.copy(self._service, path, times.spell(slot)[:10], candidate.name)
        header = headers.with_keywords(image.header, candidate.keywords)
        row = headers.describe_frame(header, image.shape)
        headers.check_frame(header, row)
        batch.add_row(schemas.FRAMES, row | place | {"source": f"{self._service.name}/{candidate.name}"})
        if abs(row["time"] - slot) > MAX_OFFSET:
            raise BadInput(f"the nearest frame was taken at {times.spell(row['time'])}, over 60 s away")

    def _level1(self, wavelength: int, slots: Sequence[int]) -> dict[int, list[_Candidate]]:
        """Each slot's good frames, nearest first. JSOC's keywords say which are good, so no other is copied."""
        series = "aia.lev1_uv_24s" if wavelength > 1000 else "aia.lev1_euv_12s"
        # T_REC is T_OBS rounded to the series' slots, so the window is wider than the offset.
        windows = ",".join(f"{times.spell_tai(times.to_tai(slot) - 90_000)}/3m" for slot in slots)
        listed = self._client.listing(f"{series}[{windows}][{wavelength}]", headers.FRAME_KEYWORDS, ["image"])
        good = []
        for values in zip(*listed.values(), strict=True):
            keywords = dict(zip(listed, values, strict=True))
            with contextlib.suppress(BadInput):
                header = headers.with_keywords(Header({}), keywords)
                headers.check_frame(header, row := headers.describe_frame(header, (0, 0)))
                name = f"{series}.{times.spell(row['time']).replace(':', '')}.{wavelength}.image_lev1.fits"
                segment = Segment(series, (keywords["T_REC"], str(wavelength)), "image")
                good.append((row["time"], _Candidate(name, keywords["image"], keywords, segment)))
        near = {slot: sorted((abs(time - slot), at) for at, (time, _) in enumerate(good)) for slot in slots}
        return {slot: [good[at][1] for offset, at in near[slot] if offset <= MAX_OFFSET] for slot in slots}


def _by_name(source: str, wavelength: int, slot: int) -> list[_Candidate]:
    """Files named for a whole minute hold the first frame after it. A slot lies about 35 s before such a minute."""
    minute = slot + -slot % MINUTE
    after, before = (np.datetime64(time, "ms").item() for time in (minute, minute - 2 * MINUTE))
    if source == "synoptic":
        paths = [f"/data/aia/synoptic/{t:%Y/%m/%d/H%H00/AIA%Y%m%d_%H%M}_{wavelength:04d}.fits" for t in (after, before)]
    else:  # The bucket has been seen with each of these prefixes.
        name = f"{after:%Y%m%d}/{wavelength:04d}/sdo_aia_h2_{after:%Y%m%dT%H%M%S}_{wavelength:04d}_v1.fits"
        paths = [f"/sdac/sdo/aia/{name}", f"/sdo/aia/{name}"]
    return [_Candidate(path.rpartition("/")[2], path) for path in paths]
