"""From the numbers that a FITS file stores to its pixels, in one pass."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray


def scaled(raw: NDArray[Any], scale: float, zero: float, blank: float) -> NDArray[np.float32]:
    """raw × scale + zero, with NaN for `blank` and for what is infinite."""
    native = next(kind for kind in (np.int32, np.float32, float) if kind is float or np.can_cast(raw.dtype, kind))
    out = np.empty(raw.shape, np.float32)
    _scale(np.require(raw, native, ["C", "W", "A"]).reshape(-1), scale, zero, blank, out.reshape(-1))
    return out


@numba.njit([f"void({kind}[::1], f8, f8, f8, f4[::1])" for kind in ("i4", "f4", "f8")], cache=True, nogil=True)
def _scale(raw: Any, scale: float, zero: float, blank: float, out: Any) -> None:
    for index in range(len(raw)):
        value = np.float32(raw[index] * scale + zero)
        out[index] = np.float32(np.nan) if (raw[index] == blank) | (abs(value) == np.float32(np.inf)) else value
