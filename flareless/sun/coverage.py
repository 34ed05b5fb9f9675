"""What each flare list covers: a time, a range of classes, and the whole Sun or some of its regions."""

from __future__ import annotations

import bisect
import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.store.schemas import DAY
from flareless.sun import evidence, goes, regions, spans, times
from flareless.sun.spans import Span

DISK, ANY_REGION = -1, 0

_FILES_OF_A_SERIES = 8
_TWO_FLARES_APART = 14 * DAY  # Two large flares, with no small one for so long, are a selection.


@dataclass(frozen=True)
class Covered:
    """A list holds every flare of these times with a flux from `floor` up to `ceiling`, on its own `scale`.

    `reach` holds DISK if that goes for the Sun as a whole, ANY_REGION if for each region, or else some NOAA numbers.
    """

    source: str
    origins: frozenset[str]
    times: Sequence[Span]
    floor: float
    ceiling: float = np.inf
    scale: str | None = None
    reach: frozenset[int] = frozenset((DISK, ANY_REGION))

    def bounds(self, scale: str) -> tuple[float, float]:
        if self.scale in (None, scale):
            return self.floor, self.ceiling
        floor, ceiling = goes.converted(np.array([self.floor, self.ceiling]), scale).tolist()
        return floor, ceiling

    def during(self, others: Sequence[Span]) -> list[Span]:
        first = bisect.bisect_right(self.times, min(others)[0], key=lambda span: span[1])
        last = bisect.bisect_left(self.times, max(end for _, end in others), key=lambda span: span[0])
        return spans.overlap(self.times[first:last], others)

    def described(self, found: Sequence[Span]) -> list[dict[str, Any]]:
        """An entry for each of these spans, as `status` and `sources` give them."""
        numbers = sorted(number for number in self.reach if number > 0)
        about = {
            "noaa_ar": numbers[0] if len(numbers) == 1 else None,
            "with_regions": self.reach != {DISK},
            "source": self.source,
            "floor": goes.class_name(self.floor) if self.floor else None,
            "scale": self.scale,
            "limits": self.limits(),
        }
        return [{"start": times.spell(start), "end": times.spell(end), **about} for start, end in found]

    def limits(self) -> str:
        """What is left out, in words. It is empty if every flare of C1.0 and above is covered, with its region."""
        words = []
        if self.reach == {ANY_REGION}:
            return f"regions only for {goes.class_name(self.floor)} and above"
        if self.floor > goes.C1:
            words.append(f"only {goes.class_name(self.floor)} and above")
        if self.ceiling < np.inf:
            words.append(f"only flares below {goes.class_name(self.ceiling)}")
        if ANY_REGION not in self.reach:
            numbers = sorted(self.reach)
            if numbers == [DISK]:
                words.append("the full disk and no region, since most of its flares name none")
            elif len(numbers) > 5:
                words.append(f"only the {len(numbers):,} regions that it names")
            else:
                words.append(f"only NOAA {', '.join(map(str, numbers))}")
        return " and ".join(words)


@dataclass(frozen=True)
class _Flares:
    peak: Array
    flux: Array
    number: Array
    operational: Array

    def __getitem__(self, which: Array) -> _Flares:
        return _Flares(self.peak[which], self.flux[which], self.number[which], self.operational[which])

    def during(self, times: Sequence[Span]) -> _Flares:
        return self[spans.contain(times, self.peak)]


@dataclass(frozen=True)
class _Claim:
    """A list, with what was stated of it. The daily files and fetches of one publisher are one list."""

    source: str
    origins: frozenset[str]
    times: list[Span]
    stated: str | None
    whole_sun: bool
    floor: float | None


def judged(flares: pa.Table, claims: pa.Table) -> list[Covered]:
    """What the lists cover, from the store's tables of flares and coverage."""
    return [covered for claim, own in _lists(flares, claims) for covered in _judged(claim, own)]


def _lists(flares: pa.Table, claims: pa.Table) -> Iterator[tuple[_Claim, _Flares]]:
    peak, scale = columns.array(flares, "peak"), columns.array(flares, "scale")
    every = _Flares(peak, columns.array(flares, "flux"), columns.array(flares, "noaa_ar", 0), scale == goes.OPERATIONAL)
    coded = flares["origin"].fill_null("").combine_chunks().dictionary_encode()
    codes = coded.indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    pieces = np.split(order, columns.run_bounds(codes[order])[1:-1])
    rows_of = dict(zip(coded.dictionary.to_pylist(), pieces, strict=False))
    for claim in _claims(claims):
        rows = np.concatenate([order[:0], *(rows_of[origin] for origin in claim.origins if origin in rows_of)])
        own = every[rows[np.lexsort((-every.number[rows], peak[rows]))]]
        yield claim, own[np.diff(own.peak, prepend=-1) > 0]


def _judged(claim: _Claim, flares: _Flares) -> list[Covered]:
    if not claim.origins:  # Rows that were put into the store directly are taken at their word.
        return [Covered(claim.source, claim.origins, claim.times, 0)]
    return [one for covered in _of_list(claim, flares) for one in _by_scale(covered, flares) if one.times]


def shortfalls(flares: pa.Table, claims: pa.Table) -> Iterator[tuple[frozenset[str], str]]:
    """A sentence for each way in which a list covers less than all flares of its days, with the list's sources."""
    for claim, own in _lists(flares, claims):
        found = _judged(claim, own)
        for covered in found:
            if limits := covered.limits():
                advice = " If it holds all regions' flares, give --whole-sun." if max(covered.reach) > 0 else ""
                yield claim.origins, f"{claim.source} covers {limits}, {spell_spans(covered.times)}.{advice}"
        if unknown := spans.without(claim.times, (span for covered in found for span in covered.times)):
            advice = "" if claim.stated else " If the Sun was that quiet, give the list's --start and --end."
            yield claim.origins, f"{claim.source} is too silent to be complete {spell_spans(unknown)}.{advice}"
        if claim.stated == schemas.BY_USER and (silent := _silences(claim, own)):
            yield (
                claim.origins,
                f"{claim.source} has no flares {spell_spans(silent)}. By --start and --end that is quiet.",
            )


def _silences(claim: _Claim, flares: _Flares) -> list[Span]:
    letter = evidence.letter_of(evidence.least_flux(flares.flux))
    lasting = spans.without(claim.times, ((peak - 90 * DAY, peak + 90 * DAY) for peak in flares.peak.tolist()))
    found = evidence.holes(flares.peak[flares.flux >= letter], claim.times, letter, stated=True)
    return spans.union([*found, *(span for span in lasting if span[1] - span[0] > 90 * DAY)])


def spell_spans(found: Sequence[Span]) -> str:
    spelt = [f"from {times.spell(start)[:10]} to {times.spell(end - 1)[:10]}" for start, end in found[:3]]
    return ", ".join(spelt) if len(found) <= 3 else f"{', '.join(spelt)} and in {len(found) - 3:,} more spans"


def _claims(claims: pa.Table) -> Iterator[_Claim]:
    alike: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    edges = zip(columns.array(claims, "start").tolist(), columns.array(claims, "end").tolist(), strict=True)
    for row, span in zip(claims.drop_columns(["start", "end"]).to_pylist(), edges, strict=True):
        series = row["publisher"] if row["stated"] == schemas.BY_PUBLISHER else None
        folder = os.path.dirname(row["origin"] or "")
        alike[series or f"{folder}/", row["stated"], bool(row["whole_sun"]), row["floor"]].append(row | {"span": span})
    for (name, stated, whole_sun, floor), rows in alike.items():
        for own in [rows] if stated == schemas.BY_PUBLISHER else _lists_in_a_folder(rows):
            origins = frozenset(row["origin"] for row in own if row["origin"])
            source = own[0]["source"] if len(origins) < 2 else name
            yield _Claim(source, origins, spans.union(row["span"] for row in own), stated, whole_sun, floor)


def _lists_in_a_folder(rows: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Many files that follow each other in time are one list, cut by day or month. Each alone would show too little."""
    files = defaultdict(list)
    for row in rows:
        files[row["origin"]].append(row)
    in_turn = sorted(row["span"] for row in rows)
    if len(files) >= _FILES_OF_A_SERIES and all(one[1] <= after[0] + DAY for one, after in pairwise(in_turn)):
        return [rows]
    return list(files.values())


def _of_list(claim: _Claim, flares: _Flares) -> Iterator[Covered]:
    floor = claim.floor or _floor(claim, flares)
    days = claim.times if claim.stated else evidence.without_misdated(flares.peak, flares.number, claim.times)
    by_class = [one for covered in _by_class(claim, flares, days, floor) for one in _by_cut(claim, covered, flares)]
    picked = claim.stated != schemas.BY_PUBLISHER and not claim.whole_sun
    slips = regions.misfit(flares.number, flares.peak)
    sound = flares[~slips] if slips.sum() < len(slips) / 10 else flares
    samples = (sound.number[sound.flux >= goes.C1], sound.number)  # Near minimum, only B flares show many regions.
    if picked and all(evidence.of_a_few_regions(numbers, floor) for numbers in samples):
        reach = frozenset(np.unique(flares.number[flares.number > 0]).tolist())
        if claim.stated is None:  # The silences of a few regions are real: they are the others' turn.
            by_class = [Covered(claim.source, claim.origins, claim.times, floor)]
        by_class = [dataclasses.replace(covered, reach=reach) for covered in by_class]
    for covered in by_class:
        yield from _by_reach(covered, flares, claim.stated == schemas.BY_PUBLISHER)


def _floor(claim: _Claim, flares: _Flares) -> float:
    """A publisher's own files hold all that it saw. Of a list on both scales, the older part shows the cut."""
    if len(flares.peak) == 2 and not claim.stated and np.ptp(flares.peak) > _TWO_FLARES_APART:
        return evidence.letter_of(flares.flux.min())
    floor = evidence.least_flux(flares.flux[flares.operational] if flares.operational.sum() > 100 else flares.flux)
    if claim.stated == schemas.BY_PUBLISHER and (floor < goes.M1 or len(flares.peak) < 30):
        small = (flares.flux < goes.C1).any() or np.count_nonzero(flares.operational) < 100
        return goes.B1 if small else goes.C1
    return floor


def _by_class(claim: _Claim, flares: _Flares, days: list[Span], floor: float) -> Iterator[Covered]:
    """Where the smallest flares fall silent, a list may still hold the larger ones."""
    letter = evidence.letter_of(floor)
    flares = flares.during(days)
    smallest = evidence.of_letter(flares.flux, letter)
    holes = evidence.holes(flares.peak[smallest], days, letter, stated=bool(claim.stated))
    if days:
        larger_alone = evidence.only_larger(flares.peak, flares.flux, (days[0][0], days[-1][1]))
        holes += [span for span in larger_alone if letter == goes.C1 and not spans.overlap([span], holes)]
    for hole in holes:
        larger = flares[flares.flux >= evidence.next_letter(letter)].during([hole])
        if len(larger.peak) > 3:
            extent = (int(larger.peak[0]) // DAY * DAY, int(larger.peak[-1]) // DAY * DAY + DAY)
            own = spans.overlap(days, [hole if claim.stated else extent])
            yield from _by_class(claim, larger, own, evidence.next_letter(letter))
        elif claim.stated == schemas.BY_USER or evidence.goes_on(flares.peak[flares.flux < goes.C1], hole):
            holes = spans.without(holes, [hole])
    days = spans.without(days, holes)
    for smaller, ceiling in ((goes.C1, goes.M1), (goes.M1, goes.X1)):
        if days and smaller >= letter:
            held = flares.during(days)
            lacking = evidence.lacking_larger(held.peak, held.flux, smaller, (days[0][0], days[-1][1]))
            yield Covered(claim.source, claim.origins, spans.overlap(days, lacking), floor, ceiling)
            days = spans.without(days, lacking)
    yield Covered(claim.source, claim.origins, days, floor)


def _by_cut(claim: _Claim, covered: Covered, flares: _Flares) -> Iterator[Covered]:
    """A stretch can have a higher floor than the rest of its list."""
    days = covered.times
    if days and covered.floor < goes.M1 and not claim.floor and claim.stated != schemas.BY_PUBLISHER:
        for stretch, least in evidence.without_the_smallest(flares.peak, flares.flux, (days[0][0], days[-1][1])):
            if least > 1.25 * covered.floor:
                yield dataclasses.replace(covered, times=spans.overlap(covered.times, [stretch]), floor=least)
                days = spans.without(days, [stretch])
    yield dataclasses.replace(covered, times=days)


def _by_reach(covered: Covered, flares: _Flares, serial: bool) -> Iterator[Covered]:
    """Where most flares lack a region, a list covers the disk only. Its larger flares may still have theirs."""
    if not covered.times:
        return
    letter, extent = evidence.letter_of(covered.floor), (covered.times[0][0], covered.times[-1][1])
    held = flares[flares.flux >= letter].during(covered.times)
    lacking = evidence.lacking_regions(held.peak, held.number, letter, extent)
    if not flares.number.any() and np.count_nonzero(flares.flux >= goes.C1) > (4 if serial else 0):
        lacking = [extent]
    yield dataclasses.replace(covered, times=spans.without(covered.times, lacking))
    if DISK in covered.reach:
        yield dataclasses.replace(covered, times=spans.overlap(covered.times, lacking), reach=frozenset([DISK]))
    for stretch in lacking if letter == goes.C1 and covered.ceiling > goes.M1 else ():
        larger = held[held.flux >= goes.M1].during([stretch])
        if len(larger.peak) >= 10 and np.mean(larger.number > 0) >= 0.7:
            days = spans.without([stretch], evidence.lacking_regions(larger.peak, larger.number, goes.M1, stretch))
            days = spans.overlap(covered.times, days)
            yield dataclasses.replace(covered, times=days, floor=goes.M1, reach=covered.reach - {DISK})


def _by_scale(covered: Covered, flares: _Flares) -> Iterator[Covered]:
    """A floor is on the operational scale for as long as the list uses that."""
    if flares.operational.all() or not flares.operational.any():
        scale = goes.OPERATIONAL if flares.operational.all() else goes.SCIENCE
        yield dataclasses.replace(covered, scale=scale if len(flares.peak) else None)
        return
    older = [(0, int(flares.peak[flares.operational][-1]) + 1)]
    yield dataclasses.replace(covered, times=spans.overlap(covered.times, older), scale=goes.OPERATIONAL)
    yield dataclasses.replace(covered, times=spans.without(covered.times, older), scale=goes.SCIENCE)


def known(lists: Sequence[Covered], scale: str, place: int, least: float, below: float = np.inf) -> list[Span]:
    """The times at which the lists together hold every flare of a place with a flux from `least` up to `below`.

    `place` is DISK, ANY_REGION or a NOAA number.
    """
    reaching = [one for one in lists if place in one.reach or (place != DISK and ANY_REGION in one.reach)]
    bounds = [one.bounds(scale) for one in reaching]
    days: list[Span] = [(-schemas.NEVER, schemas.NEVER)]
    for level in {least, *(edge for pair in bounds for edge in pair if least < edge < below)}:
        holding = (one for one, (floor, ceiling) in zip(reaching, bounds, strict=True) if floor <= level < ceiling)
        days = spans.overlap(days, (span for one in holding for span in one.times))
    return days
