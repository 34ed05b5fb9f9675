"""`fetch`: copy keywords, flares, NOAA's reports and images into the store, asking only for what it lacks."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from flareless import progress, rendering
from flareless.archive.fetch import aia_frames, noaa, sdo
from flareless.archive.fetch.daily_reports import FORECASTS, SUMMARIES, ReportFetch
from flareless.archive.fetch.flares import SOURCES, FlareFetch, services_of
from flareless.archive.fetch.http import Patience
from flareless.archive.fetch.jsoc import Jsoc
from flareless.archive.fetch.sharp_keywords import SHARP, SHARP_NRT
from flareless.archive.fetch.tally import Tally
from flareless.arguments import checked_choice, typed, whole_numbers, words
from flareless.errors import EXAMPLES, FlarelessError, UsageError
from flareless.store import schemas
from flareless.store.schemas import DAY
from flareless.store.storage import objects
from flareless.store.store import MARKER, Location, Store
from flareless.sun import spans, times
from flareless.sun.slots import Selection
from flareless.sun.spans import Span

MAX_REGIONS = 200
# Flare history and the trailing climatology look back, labels look ahead, and a region's spots have a past too.
FLARES_BEFORE, FLARES_AFTER, SUMMARIES_BEFORE, FORECASTS_BEFORE = 120 * DAY, 7 * DAY, 14 * DAY, 3 * DAY

Numbers = int | str | Sequence[int | str] | None


@dataclass(frozen=True)
class Fetched(rendering.Tabular):
    """`planned` is the volume, said before anything is copied, and `counts` is what this call brought.

    `remaining` sums `lacking`, the keywords, flares and images that no service gave. `problems` says what failed.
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

    def table_rows(self) -> list[dict[str, object]]:
        columns = {"planned": self.planned, "fetched": self.counts, "lacking": self.lacking}
        return [
            {"what": name} | {heading: counts.get(name, 0) for heading, counts in columns.items()}
            for name in self.planned | self.counts | self.lacking
        ]


@typed
def fetch(
    *,
    store: Location = None,
    start: times.When,
    end: times.When,
    images: bool = False,
    segments: str | Sequence[str] = schemas.SEGMENTS,
    aia: bool = False,
    nrt: bool = False,
    keywords: bool = True,
    flares: bool = True,
    sunspots: bool = True,
    harp: Numbers = (),
    region: Numbers = (),
    every: times.Duration = "12m",
    flare_source: str = "swpc",
    aia_source: str = "level1",
    email: str | None = None,
    refresh: bool = False,
    dry_run: bool = False,
    timeout: float = Patience.timeout,
    retries: int = Patience.retries,
    pause: float = Patience.pause,
) -> Fetched:
    """Copy [start, end) into the store, with the flares of the 120 days before it and the 7 after.

    `harp`, `region` (NOAA numbers) and `every` select records, and `images` brings their `segments`. Flares are always
    the whole Sun's. `sunspots` brings NOAA's region summaries and its own forecasts. With `nrt`, records are the
    near-real-time ones and go into the store at <store>/nrt. `refresh` asks again for days already held. `email`, or
    FLARELESS_JSOC_EMAIL, is an address registered with JSOC, with which an export is tried of images that have no path.
    """
    period, patience = _period(start, end, keywords), Patience(timeout, retries, pause)
    of_sdo = (max(period[0], sdo.FIRST_DAY), period[1])
    selection = Selection(of_sdo, times.cadence(every), whole_numbers("--harp", harp, MAX_REGIONS))
    regions = whole_numbers("--region", region, MAX_REGIONS)
    segments = _segments(segments)
    flare_source = checked_choice("--flare-source", flare_source, SOURCES)
    aia_source = checked_choice("--aia-source", aia_source, aia_frames.BYTES_PER_FRAME)
    if not (keywords or flares or sunspots):
        raise UsageError("--no-keywords with --no-flares and --no-sunspots leaves nothing to fetch")
    if not keywords and (images or aia):
        raise UsageError("--no-keywords cannot go with --images or --aia: images need their records' keywords")
    if nrt and regions:
        raise UsageError("JSOC's region map holds definitive HARPs only; with --nrt select by --harp")
    tally, client = Tally(), Jsoc(patience, email or os.environ.get("FLARELESS_JSOC_EMAIL"))
    services = noaa.Noaa(patience, tally)
    main = open_store(Store.locate(store), dry_run)
    target = open_store(main.uri(schemas.NRT_FOLDER), dry_run) if nrt and keywords else main

    wanted = sdo.Wanted(SHARP_NRT if nrt else SHARP, segments if images else (), aia_source if aia else None, refresh)
    from_jsoc = sdo.SdoFetch(client, target, selection, wanted, tally)
    if keywords and regions:
        from_jsoc.choose_regions(regions)
    from_noaa: dict[str, FlareFetch | ReportFetch] = {}
    if flares:
        chain = services_of(flare_source, patience, services)
        from_noaa["flare_days"] = FlareFetch(chain, main, _widened(period, FLARES_BEFORE, FLARES_AFTER), refresh)
    if sunspots:
        for product, before in ((SUMMARIES, SUMMARIES_BEFORE), (FORECASTS, FORECASTS_BEFORE)):
            from_noaa[product.name] = ReportFetch(product, services, main, _widened(period, before, 0), refresh)
    planned = from_jsoc.plan() if keywords else {}
    planned |= {name: spans.day_count(part.missing) for name, part in from_noaa.items()}
    _announce(planned, target)

    if not dry_run:
        for part in from_noaa.values():
            part.run(tally)
        if keywords:
            from_jsoc.run()
    return Fetched(
        store=target.root,
        planned={name: count for name, count in planned.items() if count},
        counts=dict(+tally.counts),
        rejected=dict(tally.rejected),
        set_aside=len(tally.reasons),
        reasons=tally.reasons[:EXAMPLES],
        remaining=tally.remaining.total(),
        lacking=dict(+tally.remaining),
        problems=tally.problems[:EXAMPLES],
        dry_run=dry_run,
    )


def open_store(root: str, dry_run: bool = False) -> Store:
    if dry_run:
        return Store.open(root) if Store(root).keys(MARKER) else Store(root)
    store = Store.open(root, create=True)
    if store.simulated:
        raise FlarelessError(f"{root} holds a simulated Sun; fetch the real one into another store")
    return store


def _segments(given: str | Sequence[str]) -> tuple[str, ...]:
    by_name = {name.lower(): name for name in schemas.SEGMENTS}
    return tuple({by_name[checked_choice("--segments", word, by_name)]: None for word in words(given) or [""]})


def _period(start: times.When, end: times.When, keywords: bool) -> Span:
    if start is None or end is None:
        raise UsageError("give --start and --end")
    (first, last), earliest = times.period(start, end), sdo.FIRST_DAY if keywords else noaa.FIRST_DAY
    if first >= times.now() or last <= earliest:
        advice = "; with --no-keywords, NOAA's lists go back to 1996" if noaa.FIRST_DAY < last <= earliest else ""
        year = times.spell(earliest)[:4]
        raise UsageError(f"--start {start} to --end {end} holds no time between {year} and now{advice}")
    return max(first, noaa.FIRST_DAY), min(last, times.now())


def _widened(period: Span, before: int, after: int) -> Span:
    """To whole days, as NOAA's files hold them."""
    first, last = (period[0] - before) // DAY * DAY, -(-(period[1] + after) // DAY) * DAY
    return max(first, noaa.FIRST_DAY), min(last, times.now())


def _announce(planned: dict[str, int], store: Store) -> None:
    size = planned.get("estimated_bytes", 0)
    parts = [f"{count:,} {name.replace('_', ' ')}" for name, count in planned.items() if count and "bytes" not in name]
    volume = f"; roughly {size / 1e9:,.2f} GB" if size else ""
    progress.log.info("To fetch: %s%s", ", ".join(parts) or "nothing", volume)
    if size and os.path.isdir(store.root) and size > objects.free_bytes(store.root):
        progress.log.warning("That is more than the disk has free; --every and --harp take less")
