"""The cuts on QUALITY and OBS_VR that a record must pass."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from flareless.store import columns, schemas

MAX_VELOCITY = 3500
FIRST_BAD_QUALITY = 0x10000


def passes(quality: Any, velocity: Any) -> Any:
    """Whether records of this QUALITY and OBS_VR pass the cuts."""
    return ~np.logical_or.reduce(np.broadcast_arrays(*_cuts(quality, velocity).values()))


def _cuts(quality: Any, velocity: Any) -> dict[str, Any]:
    return {
        "QUALITY is unknown": quality == schemas.UNKNOWN_QUALITY,
        f"QUALITY is {FIRST_BAD_QUALITY} or more": quality >= FIRST_BAD_QUALITY,
        "OBS_VR is unknown": np.isnan(velocity),
        f"|OBS_VR| is above {MAX_VELOCITY} m/s": np.abs(velocity) > MAX_VELOCITY,
    }


def rejections(records: pa.Table) -> pa.Array:
    """Why the quality cuts reject each record; null where they keep it."""
    cuts = _cuts(columns.array(records, "quality", 0), columns.array(records, "obs_vr", 0.0))
    first_failed = np.select(list(cuts.values()), range(len(cuts)), -1)
    return columns.take(pa.table({"reason": list(cuts)}), first_failed)["reason"]


def kept(records: pa.Table) -> pa.Table:
    rejected = rejections(records)
    return records if rejected.null_count == len(records) else records.filter(rejected.is_null())
