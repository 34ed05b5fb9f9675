"""Signs that a list of flares leaves something out. Each limit lies beyond what SWPC's lists of 1996 to 2025 show."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from flareless.store.columns import Array
from flareless.store.schemas import DAY, NEVER
from flareless.sun import goes, regions, spans, times
from flareless.sun.spans import Span

LETTERS = (goes.C1, goes.M1, goes.X1, np.inf)

# A real silence lacks few flares, at the lower of the rates on its two sides. But one region's burst makes a high
# rate, so a silence is also given a surprise: minus the log of the chance of so many days in a row without a flare.
# One that passes either limit, and 60% of the other, is not real.
_LIMITS = {goes.C1: (57, 24), goes.M1: (35, 26), goes.X1: (60, 80)}
_LIMITS_NEAR_MINIMUM = {goes.C1: (110, 85), goes.M1: (500, 280), goes.X1: (60, 80)}
_LESS_FOR_WHOLE_MONTHS = 2.5  # Lists are cut by the calendar, and real silences seldom fit it.
_MORE_WITH_STRAYS = 1.6  # Up to three flares may lie within a silence.
_MORE_AT_AN_END = 1.5  # There the rate has one side only.
_ONE_SIDED = 0.25  # At the rate of its busier side alone, a real silence lacks up to 183 C flares.
_SUREST_DAY = 0.9  # Even a busy Sun has days without a flare.
_MINIMA = np.array([times.parse(f"{month}-15 00:00") for month in ("1986-09", "1996-08", "2008-12", "2019-12")])
_BEFORE_MINIMUM, _AFTER_MINIMUM = 750 * DAY, 300 * DAY
_SHORTEST_WINDOW, _RATE_WINDOW = 14 * DAY, 60 * DAY
_STRAYS = 3
_LONGER_THAN_IN_VIEW = 21 * DAY
_LONG_FOR_A_GAP = 10

# How many flares of one letter can follow each other with none of the next.
_LONGEST_RUN = {goes.C1: 400, goes.M1: 250}
_LONGEST_RUN_OF_A_LIST = 250
_MANY = 50
_SMALL, _LONG_WITHOUT_SMALL = (1.55e-6, 2.35e-6), 100
_VARIED = 5  # Fewer different fluxes than this show no edge.
_SHARP = 7  # At a cut, so many times more flares lie just above than just below.

_MOST_UNNAMED = {goes.C1: 12, goes.M1: 5, goes.X1: 5}  # Half the excess of flares without a region over those with.

# The share of the NOAA numbers in its range that a whole list names at least: from C1, C3, M1 and M3 up.
_LEAST_SHARE_NAMED = (0.22, 0.11, 0.05, 0.01)


def least_flux(flux: Array) -> float:
    """The least flux down to which a list holds every flare. Small flares are commoner, so a cut shows."""
    if len(flux) < 3:
        return goes.C1
    below_c, c, m, x = np.bincount(np.searchsorted(LETTERS[:3], flux, "right"), minlength=4)
    just_below_c = np.count_nonzero((flux >= 0.7 * goes.C1) & (flux < goes.C1))
    if below_c and just_below_c >= 0.03 * c and 8 * (c + min(below_c, 1)) >= m + x:
        return goes.B1
    letter = goes.C1 if 8 * c >= m + x else goes.M1 if 8 * m >= x else goes.X1
    return _edge(np.sort(flux[flux >= letter]), letter)


def _edge(held: Array, letter: float) -> float:
    """Where sorted fluxes start abruptly. Under a bright X-ray background they thin out slowly, and that is no cut."""
    if len(np.unique(held)) < _VARIED:
        return letter
    for strays in range(min(len(held) // 50, _STRAYS + len(held) // 500), -1, -1):
        least = float(held[strays])
        missed, at_the_edge = len(held) * (least / letter - 1), np.count_nonzero(held < 1.25 * least) - strays
        sharp = at_the_edge >= min(0.1 * len(held), 60) and held[: held.searchsorted(least)].size <= at_the_edge / 10
        if least > 1.15 * letter and missed > (12 if least > 1.39 * letter else 100) and (sharp or least >= 3 * letter):
            return least
    return letter


def without_the_smallest(peaks: Array, flux: Array, within: Span) -> Iterator[tuple[Span, float]]:
    """Stretches that are cut within class C, each with its least flux. A list can be joined from several."""
    edges = np.r_[within[0], peaks, within[1]]
    for small in _SMALL:
        smaller = np.r_[-1, np.flatnonzero(flux < small), len(flux)]
        for run in np.flatnonzero(np.diff(smaller) > _LONG_WITHOUT_SMALL).tolist():
            first, last = smaller[run] + 1, smaller[run + 1]
            held = np.sort(flux[first:last])
            levels = np.unique(held[: len(held) // 8])
            levels = levels[0.8 * levels > small]
            below, at, above = (held.searchsorted(factor * levels) for factor in (0.8, 1, 1.25))
            sharpness = (above - at) / (at - below + 2)
            if sharpness.max(initial=0) > _SHARP and len(np.unique(held)) >= _VARIED:
                yield (int(edges[first]), int(edges[last + 1])), float(levels[sharpness.argmax()])


def only_larger(peaks: Array, flux: Array, within: Span) -> list[Span]:
    """Where M flares go on for weeks without one C flare, in a list that otherwise has many."""
    small, larger = peaks[of_letter(flux, goes.C1)], peaks[flux >= goes.M1]
    if len(small) < _MANY:
        return []
    edges = np.r_[within[0] - 1, small, within[1]]
    long = (np.diff(edges) > _LONGER_THAN_IN_VIEW) & (np.diff(larger.searchsorted(edges)) > _STRAYS)
    return list(zip((edges[:-1][long] + 1).tolist(), edges[1:][long].tolist(), strict=True))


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
    new_day = np.diff(peaks // DAY, prepend=-1) > 0
    false_gap = np.zeros(len(clock) - 1, bool)
    for strays in range(min(_STRAYS, len(peaks)) + 1):
        first = np.arange(len(clock) - strays - 1)
        first = first[clock[first + strays + 1] - clock[first] > 3 * DAY]
        last = first + strays + 1
        rate, one_sided = _rate_beside(clock, np.ones(len(peaks)), first, last)
        flaring_days = np.minimum(_rate_beside(clock, new_day, first, last)[0] * DAY, _SUREST_DAY)
        length = (clock[last] - clock[first]) / (_MORE_WITH_STRAYS if strays else 1)
        length[one_sided] *= _ONE_SIDED if stated else 1 / _MORE_AT_AN_END
        if not strays:
            length[_whole_months(moments[first], moments[last]) & ~one_sided] *= _LESS_FOR_WHOLE_MONTHS
        missed, surprise = rate * length, -np.log1p(-flaring_days) * length / DAY
        for at in np.flatnonzero(_unreal(missed, surprise, letter, _near_minimum(moments[first], moments[last]))):
            gaps = np.diff(clock[first[at] : last[at] + 1])
            false_gap[first[at] : last[at]] |= (gaps * rate[at] > _LONG_FOR_A_GAP) | (strays == 0)
    return _whole_days(moments, false_gap)


def _near_minimum(start: Array, end: Array) -> Array:
    return _MINIMA.searchsorted(start - _AFTER_MINIMUM) < _MINIMA.searchsorted(end + _BEFORE_MINIMUM)


def _unreal(missed: Array, surprise: Array, letter: float, near_minimum: Array) -> Array:
    limits = np.where(near_minimum[:, None], _LIMITS_NEAR_MINIMUM[letter], _LIMITS[letter])
    shares = np.c_[missed, surprise] / limits
    return (shares.max(axis=1) > 1) & (shares.min(axis=1) > 0.6)


def _whole_months(start: Array, end: Array) -> Array:
    """Which silences are whole calendar months, and hardly more."""
    first, last = (time.astype("datetime64[ms]").astype("datetime64[M]") for time in (start, end))
    months = (last.astype("datetime64[ms]") - (first + 1).astype("datetime64[ms]")).astype(np.int64)
    spare = end - start - months
    return (months > 0) & (spare < np.clip(months / 5, 6 * DAY, 20 * DAY))


def _rate_beside(clock: Array, weights: Array, first: Array, last: Array) -> tuple[Array, Array]:
    """The lower of the rates before and after each silence, and whether it has one side only.

    Beside a stray at a list's end, the other side counts. A few days at an end are too short to give a rate.
    """
    window = np.maximum(clock[last] - clock[first], _RATE_WINDOW)
    before, after = np.minimum(window, clock[first]), np.minimum(window, clock[-1] - clock[last])
    earliest = np.maximum(clock.searchsorted(clock[first] - before), 1)
    latest = np.minimum(clock.searchsorted(clock[last] + after, "right"), len(clock) - 1)
    summed = np.r_[0, 0, np.cumsum(weights)]
    rate_before = (summed[first + 1] - summed[earliest]) / np.maximum(before, _SHORTEST_WINDOW)
    rate_after = (summed[latest] - summed[last]) / np.maximum(after, _SHORTEST_WINDOW)
    at_start = (first + 1 - earliest <= _STRAYS) & (before < window)
    at_end = (latest - last <= _STRAYS) & (after < window)
    lower = np.minimum(rate_before, rate_after)
    return np.select([at_start & at_end, at_start, at_end], [0, rate_after, rate_before], lower), at_start | at_end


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


def goes_on(peaks: Array, silence: Span) -> bool:
    """Whether these flares show that a list was kept all through a silence of its larger ones."""
    inside = peaks[spans.contain([silence], peaks)]
    return bool(len(inside) > _STRAYS and np.diff(np.r_[silence[0], inside, silence[1]]).max() < np.ptp(silence) / 2)


def without_misdated(peaks: Array, numbers: Array, within: list[Span]) -> list[Span]:
    """The spans without the days from a stray at either end to the rest, if its region shows that it is misdated.

    NOAA numbers regions in turn, and none stays in view for three weeks.
    """
    misfit = regions.misfit(numbers, peaks)
    if np.count_nonzero(numbers) < 2 * _STRAYS or misfit.sum() > np.count_nonzero(numbers) / 3:
        return within
    days, named = peaks // DAY * DAY, numbers > 0
    for gap in np.flatnonzero(np.diff(peaks) > _LONGER_THAN_IN_VIEW).tolist():
        earlier = np.arange(len(peaks)) <= gap
        before, after = numbers[earlier & named], numbers[~earlier & named]
        if not len(before) or not len(after):
            continue
        if gap < _STRAYS and (misfit[earlier].any() or before.max() >= after[:_STRAYS].min()):
            within = spans.overlap(within, [(int(days[gap + 1]), NEVER)])
        elif gap >= len(peaks) - 1 - _STRAYS and (misfit[~earlier].any() or after.min() <= before[-_STRAYS:].max()):
            within = spans.overlap(within, [(0, int(days[gap]) + DAY)])
    return within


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
        return bool(len(named) < 4 or named[-1] - named[0] >= 2 * len(named))
    # The middle of the numbers, since a list can hold a slip of the pen.
    low, high = np.quantile(named, [0.1, 0.9], method="nearest") if len(named) > 5 else named[[0, -1]]
    share = np.count_nonzero((named >= low) & (named <= high)) / (high - low + 1)
    usual = _LEAST_SHARE_NAMED[np.searchsorted([3 * goes.C1, goes.M1, 3 * goes.M1], floor, "right")]
    # Most regions flare little, so a whole list has many with just one or two flares.
    seldom = np.mean(np.unique(numbers[numbers > 0], return_counts=True)[1] <= 2)
    if len(named) >= 10 and seldom < 0.1 and share < usual:
        return True
    if unnamed > len(numbers) / 100:  # A list that is picked by region seldom keeps the flares that have none.
        return bool(share < usual / 3 and len(numbers) - unnamed >= 10 * len(named))
    return bool(share < (usual if len(numbers) >= 30 else usual / 4) and len(numbers) > 3)
