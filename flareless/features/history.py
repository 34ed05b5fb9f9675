"""A region's flaring history: Σ E·exp(−(t − peak)/τ) over its flares with peak ≤ t."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

SERIES = ("c", "m", "x", "flux", "logflux")
DECAY_HOURS = (1, 2, 4, 6, 12, 24, 1000)
NAMES = tuple(f"history_{series}_{hours}h" for series in SERIES for hours in DECAY_HOURS)

_RATES = -1 / (np.array(DECAY_HOURS) * 3.6e6)
# exp(−300) is zero for every purpose, and smaller numbers are slow to multiply.
_LEAST_EXPONENT = -300


def _decay(elapsed: Any) -> NDArray[np.float64]:
    return np.exp(np.maximum(np.multiply.outer(elapsed, _RATES), _LEAST_EXPONENT))


def flare_history(time: NDArray[Any], peak: NDArray[Any], flux: NDArray[Any]) -> NDArray[np.float64]:
    """The 35 features, in the order of NAMES, at each time.

    Times are in milliseconds and `peak` is sorted. `flux` is in W/m², C1.0 or more. E is 1 for a flare of
    the series' own class, flux/1e-6 for `flux`, and 1 + log10 of that for `logflux`.
    """
    level = flux / 1e-6
    energies = np.column_stack([flux < 1e-5, (flux >= 1e-5) & (flux < 1e-4), flux >= 1e-4, level, 1 + np.log10(level)])
    # Row i holds the features at the peak of flare i − 1; between flares they only decay.
    at_peak, since = np.zeros((len(peak) + 1, len(SERIES), len(DECAY_HOURS))), np.r_[0, peak]
    for index, decay in enumerate(_decay(np.diff(since))):
        at_peak[index + 1] = at_peak[index] * decay + energies[index, :, None]
    last = peak.searchsorted(time, "right")
    return (at_peak[last] * _decay(time - since[last])[:, None, :]).reshape(len(time), len(NAMES))


def covered_share(time: NDArray[Any], since: NDArray[Any], covered: NDArray[Any]) -> NDArray[np.float64]:
    """For each time and each of DECAY_HOURS, how much of the weight of the look-back lies in covered spans.

    The look-back runs from `since`. `covered` has a row of start and end for each span.
    """
    weight = np.zeros((len(time), len(DECAY_HOURS)))
    for start, end in covered[(covered[:, 1] > since.min()) & (covered[:, 0] <= time.max())]:
        rows = np.flatnonzero((since < end) & (time > start))
        at = time[rows]
        weight[rows] += _decay(at - np.minimum(end, at)) - _decay(at - np.maximum(start, since[rows]))
    return weight / (1 - _decay(time - since))
