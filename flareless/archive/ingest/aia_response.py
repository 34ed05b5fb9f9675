"""AIA's response table, and the loss of sensitivity that it describes."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from flareless.archive.batch import Batch
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.sun import times
from flareless.tables.sheet import NO_TIME, Layout, Sheet, whole_number

_REFERENCE = times.parse("2010-05-01 00:00")
_TIMES, _NUMBERS = ("t_start", "t_stop", "date"), ("eff_area", "effa_p1", "effa_p2", "effa_p3")
_SPELLINGS = {"version": ("ver_num",), "wavelength": ("wavelnth",), **dict.fromkeys((*_TIMES, *_NUMBERS), ())}
LAYOUT = Layout(_SPELLINGS | {"wave_str": ()}, tuple(_SPELLINGS))


def add_calibration(sheet: Sheet, batch: Batch) -> list[str]:
    cells = {name: sheet.convert(name, whole_number, -1, np.int32) for name in ("version", "wavelength")}
    cells |= {name: sheet.times(name) for name in _TIMES} | {name: sheet.numbers(name) for name in _NUMBERS}
    for name, values in cells.items():
        sheet.reject(np.isnan(values) | (values == NO_TIME), f"{sheet.headings[name]} is missing")
    rows = sheet.kept(columns.build(schemas.CALIBRATION.schema, cells))
    if "wave_str" in sheet:  # Routine images are taken through the thin filters.
        thick = sheet.convert("wave_str", lambda text: "THICK" in text.upper(), False, bool)
        rows = rows.filter(sheet.kept(pa.table({"thin": ~thick}))["thin"])
    batch.add(schemas.CALIBRATION, rows)
    return sheet.reasons()


def epochs_of(table: pa.Table, version: int, wavelength: int) -> pa.Table:
    wanted = (columns.array(table, "version") == version) & (columns.array(table, "wavelength") == wavelength)
    return table.filter(wanted).sort_by("date")


def degradation(epochs: pa.Table, time: Array) -> Array:
    """Sensitivity relative to 2010-05-01, NaN outside the table.

    Within an epoch the effective area is A·(1 + p1·d + p2·d² + p3·d³), d days after the epoch's start.
    """
    time = np.r_[time, _REFERENCE]
    area = np.full(len(time), np.nan)
    names = ("t_start", "t_stop", *_NUMBERS)
    for start, stop, first_area, *terms in zip(*(columns.array(epochs, name) for name in names), strict=True):
        within = (time >= start) & (time < stop)
        area[within] = first_area * np.polyval([*reversed(terms), 1], (time[within] - start) / schemas.DAY)
    return area[:-1] / area[-1]
