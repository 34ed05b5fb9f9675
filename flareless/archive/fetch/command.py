"""`fetch`: copy keywords, flares and images from JSOC and HEK into the store, asking only for what it lacks."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.archive.batch import Batch
from flareless.archive.fetch import aia_frames, hek, jsoc, sharp_keywords, sharp_segments
from flareless.archive.fetch.http import NotFound, Patience, Service, Unavailable
from flareless.archive.fetch.jsoc import Jsoc
from flareless.archive.fetch.tally import Selection, Tally
from flareless.archive.ingest import region_map
from flareless.arguments import checked_choice, typed, whole_numbers
from flareless.errors import EXAMPLES, BadInput, FlarelessError, UsageError
from flareless.store import columns, schemas
from flareless.store.storage import objects
from flareless.store.store import MARKER, Location, Store
from flareless.sun import quality, spans, times
from flareless.sun.spans import Span
from flareless.tables import formats, region_numbers
from flareless.tables.sheet import sheet_of

MAX_REGIONS = 200

_FIRST_DAY = times.parse("2010-01-01 00:00")
_MAP = "region map"

Numbers = int | str | Sequence[int | str] | None


@dataclass(frozen=True)
class Fetched:
    """`planned` is the volume, said before anything is copied, and `counts` is what this call brought.

    `remaining` sums `lacking`, the days and files that a service failed to give; `problems` says how it failed.
    """

    store: str
    planned: dict[str, int]
    counts: dict[str, int]
    rejected: dict[str, int]
    set_aside: int
    reasons: list[str]
    remaining: int
    lacking: dict[str, int]
    problems: list[str]
    dry_run: bool


@typed
def fetch(
    *,
    store: Location = None,
    start: times.When,
    end: times.When,
    images: bool = False,
    aia: bool = False,
    nrt: bool = False,
    keywords: bool = True,
    flares: bool = True,
    harp: Numbers = (),
    region: Numbers = (),
    every: times.Duration = "12m",
    aia_source: str = "level1",
    email: str | None = None,
    refresh: bool = False,
    dry_run: bool = False,
    timeout: float = Patience.timeout,
    retries: int = Patience.retries,
    pause: float = Patience.pause,
) -> Fetched:
    """Copy [start, end) into the store. What a service fails to give is counted in `remaining`.

    `harp`, `region` (NOAA numbers) and `every` select records; flares are always the whole Sun's. With `nrt`, records
    are the near-real-time ones and go into the store at <store>/nrt. `refresh` asks again for days already held.
    `email`, or FLARELESS_JSOC_EMAIL, is an address registered with JSOC, needed only for images that are offline.
    """
    selection = Selection(_period(start, end), times.cadence(every), whole_numbers("--harp", harp, MAX_REGIONS))
    noaa = whole_numbers("--region", region, MAX_REGIONS)
    aia_source = checked_choice("--aia-source", aia_source, aia_frames.BYTES_PER_FRAME)
    if not (keywords or flares):
        raise UsageError("--no-keywords with --no-flares leaves nothing to fetch")
    if not keywords and (images or aia):
        raise UsageError("--no-keywords goes with flares alone: images need their records' keywords")
    if nrt and noaa:
        raise UsageError("JSOC's region map holds definitive HARPs only; with --nrt select by --harp")
    patience = Patience(timeout, retries, pause)
    client = Jsoc(patience, email or os.environ.get("FLARELESS_JSOC_EMAIL"))
    main = _open(Store.locate(store), dry_run)
    target = _open(main.uri(schemas.NRT_FOLDER), dry_run) if nrt and keywords else main
    job = _Job(client, target, selection, sharp_keywords.SHARP_NRT if nrt else sharp_keywords.SHARP, refresh)
    tally, planned = job.tally, {}
    if keywords:
        job.choose_regions(noaa)
        planned = job.plan(images, aia_source if aia else None)
    flare_days = job.missing(main, hek.SERIES, Selection(selection.period)) if flares else []
    planned["flare_days"] = spans.day_count(flare_days)
    _announce(planned, target)
    if not dry_run:
        hek.fetch_flares(Service("HEK", patience), main, flare_days, tally)
        if keywords:
            job.run(images, aia_source if aia else None)
    return Fetched(
        store=target.root,
        planned={name: count for name, count in planned.items() if count},
        counts=dict(+tally.counts),
        rejected=dict(tally.rejected),
        set_aside=len(tally.reasons),
        reasons=tally.reasons[:EXAMPLES],
        remaining=tally.remaining.total(),
        lacking=dict(+tally.remaining),
        problems=list(tally.problems)[:EXAMPLES],
        dry_run=dry_run,
    )


class _Job:
    """All that is asked of JSOC."""

    def __init__(
        self, client: Jsoc, store: Store, selection: Selection, sharp: sharp_keywords.Series, refresh: bool
    ) -> None:
        self._client, self._store, self._selection = client, store, selection
        self._sharp, self._refresh = sharp, refresh
        self._map: Batch | None = None
        self._series: list[sharp_keywords.SeriesFetch] = []
        self.tally = Tally()

    def missing(self, store: Store, name: str, selection: Selection) -> list[Span]:
        return [selection.period] if self._refresh else selection.missing(store, name)

    def choose_regions(self, noaa: Sequence[int]) -> None:
        if not noaa:
            return
        known = self._store.table(schemas.REGIONS)
        pairs = self._read_map().rows(schemas.REGIONS) if self._map_is_due() else known
        numbers, harps = columns.array(pairs, "noaa_ar", 0), columns.array(pairs, "harpnum")
        wanted = [region_numbers.noaa_number(str(number)) for number in noaa]
        if unknown := set(wanted) - set(numbers.tolist()):
            raise FlarelessError(f"JSOC's region map has no HARP for NOAA region {min(unknown)}")
        chosen = {*self._selection.harps, *harps[np.isin(numbers, wanted)].tolist()}
        self._selection = dataclasses.replace(self._selection, harps=tuple(sorted(chosen)))

    def plan(self, images: bool, aia_source: str | None) -> dict[str, int]:
        """Images are counted before the cuts for the records still to come, and their bytes are an estimate."""
        planned, slots = {}, 0
        for one in (self._sharp, sharp_keywords.LORENTZ) if self._sharp is sharp_keywords.SHARP else (self._sharp,):
            # If cgem.Lorentz alone is out of order, the rest of JSOC is still asked.
            client = (
                Jsoc(self._client.patience) if one is sharp_keywords.LORENTZ and not self._client.down else self._client
            )
            self._series.append(part := sharp_keywords.SeriesFetch(client, one, self._selection, self.tally))
            count = part.count(self.missing(self._store, one.name, self._selection))
            planned["lorentz_records" if one is sharp_keywords.LORENTZ else "records"] = count
        if images or aia_source:
            held, coming = self._kept(), self._series[0].counts
            slots = sum(min(count, len(self._selection.slots(block))) for block, count in coming.items())
            for first, last in coming:
                held = held.filter((columns.array(held, "time") < first) | (columns.array(held, "time") >= last))
            planned["estimated_bytes"] = 0
        if images:
            records = len(sharp_segments.missing_segments(self._store, held)) + planned["records"]
            planned["records_with_images"] = records
            planned["estimated_bytes"] += records * sharp_segments.BYTES_PER_RECORD
        if aia_source:
            lacking = aia_frames.missing_frames(self._store, np.unique(columns.array(held, "time")))
            planned["frames"] = sum(len(own) + slots for own in lacking.values())
            planned["estimated_bytes"] += planned["frames"] * aia_frames.BYTES_PER_FRAME[aia_source]
        return planned

    def run(self, images: bool, aia_source: str | None) -> None:
        if self._sharp is sharp_keywords.SHARP and self._map_is_due():
            with self.tally.attempt("region_maps", 1):
                self.tally.save(self._map or self._read_map(), self._store)
        for part in self._series:
            part.run(self._store)
        if images:
            missing = sharp_segments.missing_segments(self._store, self._kept())
            sharp_segments.SegmentFetch(self._client, self._sharp.name, self._selection, self._store, self.tally).run(
                missing
            )
        if aia_source:
            if self._refresh or not len(self._store.table(schemas.CALIBRATION)):
                aia_frames.fetch_calibration(self._client, self._store, self.tally)
            lacking = aia_frames.missing_frames(self._store, np.unique(columns.array(self._kept(), "time")))
            aia_frames.FrameFetch(self._client, aia_source, self._store, self.tally).run(lacking)

    def _kept(self) -> pa.Table:
        """The selected records that are known to pass the cuts."""
        records = self._store.table(schemas.RECORDS, ["quality", "obs_vr"])
        return quality.kept(self._selection.of(records.drop_null()))

    def _map_is_due(self) -> bool:
        return bool(self.missing(self._store, _MAP, Selection(self._selection.period)))

    def _read_map(self) -> Batch:
        """The map holds every HARP that had settled when it was read."""

        def read(content: bytes) -> Batch:
            batch = Batch()
            batch.reasons[_MAP] = region_map.add_map(sheet_of(formats.read_grid(content, region_map.LAYOUT)), batch)
            if not len(batch.rows(schemas.REGIONS)):
                raise BadInput("the region map is empty")
            return batch

        try:
            self._map = self._client.get(jsoc.MAP_PATH, {}, read)
        except NotFound as error:
            raise Unavailable(f"the region map: {error}") from None
        settled = (_FIRST_DAY, times.now() - sharp_keywords.SHARP.settled_after)
        Selection(settled).claim(self._map, _MAP, [settled])
        return self._map


def _period(start: times.When, end: times.When) -> Span:
    if start is None or end is None:
        raise UsageError("give --start and --end")
    first, last = times.period(start, end)
    if first >= times.now() or last <= _FIRST_DAY:
        raise UsageError(f"--start {start} to --end {end} holds no time between 2010 and now")
    return max(first, _FIRST_DAY), min(last, times.now())


def _open(root: str, dry_run: bool) -> Store:
    if dry_run:
        return Store.open(root) if Store(root).keys(MARKER) else Store(root)
    store = Store.open(root, create=True)
    if store.simulated:
        raise FlarelessError(f"{root} holds a simulated Sun; fetch the real one into another store")
    return store


def _announce(planned: dict[str, int], store: Store) -> None:
    size = planned.get("estimated_bytes", 0)
    parts = [f"{count:,} {name.replace('_', ' ')}" for name, count in planned.items() if count and "bytes" not in name]
    progress.log.info("To fetch: %s%s", ", ".join(parts) or "nothing", f"; roughly {size / 1e9:,.2f} GB" * bool(size))
    if size and os.path.isdir(store.root) and size > objects.free_bytes(store.root):
        progress.log.warning("That is more than the disk has free; --every and --harp take less")
