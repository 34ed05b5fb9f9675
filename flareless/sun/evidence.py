"""Signs that a list of flares leaves something out. Each limit lies beyond what SWPC's lists of 1996 to 2025 show."""

from __future__ import annotations

import numpy as np

from flareless.store.columns import Array
from flareless.store.schemas import DAY
from flareless.sun import goes, spans, times
from flareless.sun.spans import Span

LETTERS = (goes.C1, goes.M1, goes.X1, np.inf)

# How many flares a real silence can lack, at the lower of the rates on its two sides: with no flare in it, and with
# up to three. Real ones reach 45 and 55 for C flares (37 and 52 over a rotation), and 26 and 45 for M flares.
_MOST_MISSED = {goes.C1: (60, 70), goes.M1: (35, 55), goes.X1: (35, 55)}
_MOST_MISSED_IN_A_ROTATION = (45, 60)
# Across a solar minimum they reach 36 and 74 for C flares, and 141 and 362 for M flares.
_MOST_MISSED_AT_MINIMUM = {goes.C1: (60, 100), goes.M1: (300, 500), goes.X1: (45, 55)}
# At the rate of its busier side alone, a real silence lacks up to 183 C flares.
_ONE_SIDED = 0.25
_MINIMA = np.array([times.parse(f"{month}-15 00:00") for month in ("1986-09", "1996-08", "2008-12", "2019-12")])
_ROTATION = 27 * DAY
_RATE_WINDOW = 60 * DAY
_STRAYS = 3
_LONG_FOR_A_GAP = 10

# How many flares of one letter can follow each other with none of the next.
_LONGEST_RUN = {goes.C1: 400, goes.M1: 250}
_LONGEST_RUN_OF_A_LIST = 250

_MOST_UNNAMED = {goes.C1: 12, goes.M1: 5, goes.X1: 5}  # Half the excess of flares without a region over those with.

# The share of the NOAA numbers in its range that a whole list names at least: from C1, C3, M1 and M3 up.
_LEAST_SHARE_NAMED = (0.22, 0.11, 0.05, 0.01)


def least_flux(flux: Array) -> float:
    """The least flux down to which a list holds every flare. Small flares are commoner, so a cut shows."""
    if len(flux) < 3:
        return goes.C1
    below_c, c, m, x = np.bincount(np.searchsorted(LETTERS[:3], flux, "right"), minlength=4)
    just_below_c = np.count_nonzero((flux >= 0.7 * goes.C1) & (flux < goes.C1))
    if below_c and just_below_c >= 0.03 * c and 8 * (below_c + c) >= m + x:
        return goes.B1
    letter = goes.C1 if 8 * c >= m + x else goes.M1 if 8 * m >= x else goes.X1
    held = np.sort(flux[flux >= letter])
    if len(np.unique(held)) < 5:
        return letter
    least = float(held[len(held) // 50])  # A stray or two below a cut do not undo it.
    missed = len(held) * (least / letter - 1)
    sharp_edge = np.count_nonzero(held < 1.25 * least) >= 0.1 * len(held) or least >= 3 * letter
    return least if least > 1.15 * letter and missed > 12 and sharp_edge else letter


def letter_of(flux: float) -> float:
    """C1, M1 or X1. Smaller flares come and go with the X-ray background, so they count with C."""
    return float(LETTERS[max(int(np.searchsorted(LETTERS, flux, "right")) - 1, 0)])


def next_letter(letter: float) -> float:
    return LETTERS[LETTERS.index(letter) + 1]


def of_letter(flux: Array, letter: float) -> Array:
    return (flux >= letter) & (flux < next_letter(letter))


def holes(peaks: Array, within: list[Span], letter: float, stated: bool) -> list[Span]:
    """The silences among these flares that are too long to be real, in whole days.

    `stated` says that the ends of the spans are known apart from the flares, so that a list may well begin quietly.
    """
    found: list[Span] = []
    while more := spans.without(_holes(peaks, spans.without(within, found), letter, stated), found):
        found = spans.union([*found, *more])
    return spans.overlap(found, within)


def _holes(peaks: Array, within: list[Span], letter: float, stated: bool) -> list[Span]:
    """Time runs only within the spans, so that one hole does not lower the rate beside another."""
    peaks = peaks[spans.contain(within, peaks)]
    if not len(peaks):
        return []
    starts, ends = np.array(within).T
    elapsed = np.r_[0, np.cumsum(ends - starts)]
    span = starts.searchsorted(peaks, "right") - 1
    clock = np.r_[0, peaks - starts[span] + elapsed[span], elapsed[-1]]
    moments = np.r_[starts[0], peaks, ends[-1]]
    false_gap = np.zeros(len(clock) - 1, bool)
    for strays in range(min(_STRAYS, len(peaks)) + 1):
        first = np.arange(len(clock) - strays - 1)
        first = first[clock[first + strays + 1] - clock[first] > 3 * DAY]
        last = first + strays + 1
        length, rate = clock[last] - clock[first], _rate_beside(clock, first, last, _ONE_SIDED if stated else 1)
        which = min(strays, 1)
        limit = np.full(len(first), _MOST_MISSED[letter][which])
        limit[length >= _ROTATION] = min(_MOST_MISSED[letter][which], _MOST_MISSED_IN_A_ROTATION[which])
        at_minimum = _MINIMA.searchsorted(moments[first]) < _MINIMA.searchsorted(moments[last])
        limit[at_minimum] = _MOST_MISSED_AT_MINIMUM[letter][which]
        for at in np.flatnonzero(rate * length > limit):
            gaps = np.diff(clock[first[at] : last[at] + 1])
            false_gap[first[at] : last[at]] |= gaps * rate[at] > _LONG_FOR_A_GAP
    return _whole_days(moments, false_gap)


def _rate_beside(clock: Array, first: Array, last: Array, one_sided: float) -> Array:
    """The lower of the rates before and after each silence. Beside a stray at a list's end, the other counts."""
    window = np.maximum(clock[last] - clock[first], _RATE_WINDOW)
    before, after = np.minimum(window, clock[first]), np.minimum(window, clock[-1] - clock[last])
    earlier = first + 1 - np.maximum(clock.searchsorted(clock[first] - before), 1)
    later = np.minimum(clock.searchsorted(clock[last] + after, "right"), len(clock) - 1) - last
    rate_before, rate_after = earlier / np.maximum(before, DAY), later / np.maximum(after, DAY)
    at_start, at_end = (earlier <= _STRAYS) & (before < window), (later <= _STRAYS) & (after < window)
    return np.select(
        [at_start & at_end, at_start, at_end],
        [0, one_sided * rate_after, one_sided * rate_before],
        np.minimum(rate_before, rate_after),
    )


def _whole_days(moments: Array, false_gap: Array) -> list[Span]:
    """The days between the flares on either side of each hole. A flare or two within it, or beyond, end nothing."""
    marked = np.flatnonzero(false_gap)
    if not len(marked):
        return []
    apart = np.diff(marked) > _STRAYS
    first, last = marked[np.r_[True, apart]], marked[np.r_[apart, True]] + 1
    start = np.where(first <= _STRAYS, moments[0], moments[first] // DAY * DAY + DAY)
    end = np.where(last >= len(moments) - 1 - _STRAYS, moments[-1], moments[last] // DAY * DAY)
    return spans.union(zip(start.tolist(), end.tolist(), strict=True))


def lacking_larger(peaks: Array, flux: Array, letter: float, within: Span) -> list[Span]:
    """Where so many flares of a letter come with none of the next that those must have been left out."""
    if not len(flux):
        return []
    above, counted = of_letter(flux, next_letter(letter)), np.cumsum(of_letter(flux, letter))
    runs = np.diff(np.r_[0, counted[above], counted[-1]])
    starts, ends = np.r_[within[0], peaks[above] + 1], np.r_[peaks[above], within[1]]
    long = runs > (_LONGEST_RUN[letter] if above.any() else _LONGEST_RUN_OF_A_LIST)
    return list(zip(starts[long].tolist(), ends[long].tolist(), strict=True))


def lacking_regions(peaks: Array, numbers: Array, letter: float, within: Span) -> list[Span]:
    """The stretches in which most flares name no region. Each runs between two flares that do."""
    edges = np.r_[within[0], peaks, within[1]]
    excess = np.r_[0, np.cumsum(np.where(numbers == 0, 0.5, -0.5))]
    found, pending = [], [(0, len(excess))]
    while pending:
        first, last = pending.pop()
        rise = excess[first:last] - np.minimum.accumulate(excess[first:last])
        if rise.max(initial=0) > _MOST_UNNAMED[letter]:
            stop = last - 1 - int(rise[::-1].argmax())
            start = first + int(excess[first:stop].argmin())
            found.append((int(edges[start]), int(edges[stop + 1])))
            pending += [(first, start + 1), (stop, last)]
    return spans.union(found)


def of_a_few_regions(numbers: Array, floor: float) -> bool:
    """Whether a list was picked by region. NOAA numbers regions in turn, and a whole list names a fair share."""
    named = np.unique(numbers[numbers > 0])
    unnamed = np.count_nonzero(numbers == 0)
    if len(named) < 2:
        return bool(len(named) == 1 and unnamed < 20)
    if len(named) <= 5 and len(numbers) >= 20 and not unnamed:
        return True
    # The middle of the numbers, since a list can hold a slip of the pen.
    low, high = np.quantile(named, [0.1, 0.9], method="nearest") if len(named) > 5 else named[[0, -1]]
    share = np.count_nonzero((named >= low) & (named <= high)) / (high - low + 1)
    usual = _LEAST_SHARE_NAMED[np.searchsorted([3 * goes.C1, goes.M1, 3 * goes.M1], floor, "right")]
    if unnamed > len(numbers) / 100:  # A list that is picked by region seldom keeps the flares that have none.
        return bool(share < usual / 3 and len(numbers) - unnamed >= 10 * len(named))
    return bool(share < (usual if len(numbers) >= 30 else usual / 4) and len(numbers) > 3)
