"""Tables of SHARP keywords."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.archive.batch import Batch
from flareless.archive.ingest import joined
from flareless.errors import BadInput
from flareless.store import columns, schemas
from flareless.store.columns import Array
from flareless.sun import plausibility, quality, slots, times
from flareless.tables import inputs, region_numbers
from flareless.tables.headings import Layout, unit_of
from flareless.tables.inputs import InputFile
from flareless.tables.sheet import NO_TIME, Sheet, read_sheet, whole_number

LAYOUT = Layout.of(
    ("time",),
    ("date", "harpnum", "tarpnum", "noaa_ars", "noaa_ar", "label", "quality", "obs_vr", *schemas.RECORD_NUMBERS),
    numeric=frozenset(("obs_vr", *schemas.RECORD_NUMBERS)),
)

# DATE-OBS, the furthest from T_REC of a record's times, is some 100 s before it.
_FURTHEST_FROM_SLOT = 150_000
_HMI_FROM = times.parse("2010-03-01 00:00")
_HARP_IN_NAME = re.compile(
    r"^(\d{1,6})\.[a-z]+(?:#.*)?$"
    r"|harp(?:num)?(?:_cea_720s|_720s)?(?:_nrt)?[-_. ]?(\d{1,6})(?![\ds])"
    r"|id\[(\d{1,6})\]|_ar(\d{1,6})_s\d{4}-",  # SWAN-SF's two ways. Its `ar` is the HARP too.
    re.IGNORECASE,
)
_NEAR_REAL_TIME = re.compile(r"720s_nrt|(?<![a-z])nrt(?![a-z])[^/]*$", re.IGNORECASE)


def read_files(files: Iterable[InputFile], batch: Batch, layout: Layout, day_first: bool | None, nrt: bool) -> None:
    """Add the rows of each file, or of each member of an archive, under its own name.

    `nrt` says that the batch goes into the store of near-real-time records.
    """
    with progress.bar("ingest keywords", None, "files") as bar:
        for group in joined.groups(member for file in files for member in inputs.unpacked(file)):
            together = nrt or not any(_NEAR_REAL_TIME.search(file.name) for file in group)
            if not (together and _add_together(group, batch, layout, day_first)):
                for file in group:
                    with batch.reading(file.name) as reasons:
                        check_series(file, nrt)
                        sheet = read_sheet(file, layout, day_first)
                        reasons += add_keywords(sheet, batch, harp_in_name(file.file_name))
            bar.update(len(group))


def check_series(file: InputFile, nrt: bool) -> None:
    """Refuse a file that is named as near-real-time, unless it is going to the store of those."""
    if not nrt and _NEAR_REAL_TIME.search(file.name):
        raise BadInput(
            "its name says that it is of the near-real-time series, whose HARP numbers are not those of the "
            "definitive one; ingest it with --nrt"
        )


def _add_together(group: Sequence[InputFile], batch: Batch, layout: Layout, day_first: bool | None) -> bool:
    """Add the files if they can be read as one table with no fault. Otherwise add nothing."""
    try:
        sheet, bounds = joined.read(group, layout, day_first)
        named = np.repeat([harp_in_name(file.file_name) for file in group], np.diff(bounds))
        values = _values(sheet)
        records, held = _records(sheet, named, values), _regions_held(sheet)
    except BadInput:
        return False
    if sheet.faults or sheet.inferred or not plausibility.beyond_doubt(values, bounds):
        return False
    for file, first, last in zip(group, bounds[:-1], bounds[1:], strict=True):
        with batch.reading(file.name):
            _add(batch, sheet, records[first:last], None if held is None else held[first:last])
    return True


def add_keywords(sheet: Sheet, batch: Batch, named_harp: int = -1) -> list[str]:
    """Add one table, and say what was set aside. `named_harp` serves a table that has no column of HARP numbers."""
    values, left_out = _plausible(sheet, _values(sheet))
    if _is_catalogue(sheet):
        batch.add(schemas.CATALOGUE, _catalogue(sheet, values))
    else:
        records, held = _records(sheet, named_harp, values), _regions_held(sheet)
        _add(batch, sheet, sheet.kept(records), None if held is None else held[sheet.sound()])
    return left_out + sheet.reasons()


def harp_in_name(file_name: str) -> int:
    """−1 if the name gives none."""
    named = _HARP_IN_NAME.search(file_name)
    return int("".join(named.groups(""))) if named else -1


def harp_numbers(sheet: Sheet) -> Array:
    harps = sheet.convert("harpnum", whole_number, -1, np.int32)
    sheet.reject(harps < 0, "the HARP number is missing")
    return harps


def quality_bits(text: str) -> int:
    """QUALITY as an unsigned 32-bit number, whether written in hexadecimal or as a signed integer."""
    if re.fullmatch(r"0x[0-9a-f]{1,8}|0[0-9a-f]{7}", text, re.IGNORECASE):
        return int(text, 16)
    number = whole_number(text.removeprefix("-"), 1 << 32)
    return -number % (1 << 32) if text.startswith("-") else number


def record_times(sheet: Sheet) -> Array:
    """UTC, to the second."""
    in_tai = re.search(r"t.?rec|true.?time|tai", sheet.headings["time"], re.IGNORECASE) is not None
    time = sheet.times("time", in_tai)
    sheet.reject(time == NO_TIME, "the time is missing")
    return (time + 500) // 1000 * 1000


def _slots(sheet: Sheet) -> Array:
    """A record is one, whether a table gives its T_REC in TAI, in UTC or with no word on which, or gives T_OBS."""
    time = np.maximum(record_times(sheet), 0)
    sheet.reject(time < _HMI_FROM, "the time is before HMI's first records, of 2010")
    nearest = slots.nearest(time)
    sheet.reject(np.abs(time - nearest) > _FURTHEST_FROM_SLOT, "the time is no record's: they lie 12 minutes apart")
    return nearest


def _values(sheet: Sheet) -> dict[str, Array]:
    """The keywords, in JSOC's units if a heading states others."""
    values = {name: sheet.take_numbers(name) for name in ("obs_vr", *schemas.RECORD_NUMBERS) if name in sheet}
    for name in values.keys() & plausibility.RANGES.keys():
        factor = plausibility.stated_factor(name, unit_of(sheet.headings[name]))
        if factor != 1:
            values[name] = values[name] * factor
    if "quality" in sheet:
        values["quality"] = sheet.convert("quality", quality_bits, schemas.UNKNOWN_QUALITY, np.int64)
    return values


def _plausible(sheet: Sheet, values: Mapping[str, Array]) -> tuple[dict[str, Array], list[str]]:
    """The columns that can be JSOC's, and why any other is left out. A row with an impossible value is set aside."""
    judged = {name: column for name, column in values.items() if name in plausibility.RANGES}
    factors = {name: plausibility.force_factor(name, judged) for name in judged}
    judged |= {name: judged[name] * factor for name, factor in factors.items() if factor != 1}
    cut = ~quality.passes(values.get("quality", 0), values.get("obs_vr", np.zeros(len(sheet))))
    uncut = ~cut if cut.any() else slice(None)  # A slice copies nothing.
    causes = plausibility.foreign_columns({name: column[uncut] for name, column in judged.items()})
    left_out = [f"the column {sheet.headings[name]} is left out: {cause}" for name, cause in causes.items()]
    suspect = [name for name in judged if name in causes or plausibility.impossible(name, judged[name][uncut]).any()]
    if causes and len(suspect) > len(judged) / 2:
        name, cause = next(iter(causes.items()))
        raise BadInput(
            f"its keywords are not as JSOC gives them. In {sheet.headings[name]}, {cause}. Give the original values, "
            "or state a column's unit in its heading, as in 'USFLUX (1e22 Mx)'"
        )
    kept = {name: judged.get(name, column) for name, column in values.items() if name not in causes}
    for name in (name for name in judged if name not in causes):
        impossible = plausibility.impossible(name, kept[name])
        for row in np.flatnonzero(impossible & ~cut):
            reason = (
                f"{sheet.headings[name]} is {kept[name][row]:.4g}; JSOC's values lie from {plausibility.RANGES[name]}"
            )
            sheet.reject(np.array([row]), reason)
        if impossible.any():  # A record that the quality cuts reject may hold anything.
            kept[name] = np.where(impossible, np.nan, kept[name])
    return kept, left_out


def _cells(values: Mapping[str, Array]) -> dict[str, Any]:
    """A missing keyword is null. An OBS_VR of NaN was given as unknown, which rejects the record."""
    return {name: pa.array(column, from_pandas=name != "obs_vr") for name, column in values.items()}


def _records(sheet: Sheet, named_harp: int | Array, values: Mapping[str, Array]) -> pa.Table:
    """Every row, sound or not, in the columns that the table has."""
    if "tarpnum" in sheet and "harpnum" not in sheet:
        raise BadInput("these are MDI's patches (SMARPs), whose numbers and keywords are not those of HMI's SHARPs")
    if "harpnum" not in sheet and (np.any(named_harp < 0) or _is_catalogue(sheet)):
        raise BadInput("no HARPNUM column, and the file's name (such as 377.csv or harp_377.csv) gives none")
    harps = harp_numbers(sheet) if "harpnum" in sheet else np.full(len(sheet), named_harp, np.int32)
    records = _table(schemas.RECORDS, {"harpnum": harps, "time": _slots(sheet)} | _cells(values))
    if "harpnum" not in sheet:
        keys = columns.record_keys(records)[sheet.sound()]
        if np.count_nonzero(np.diff(np.sort(keys))) + 1 < len(keys) / 2:
            raise BadInput("no HARPNUM column, and its rows cannot be of one HARP: most repeat the time of another")
    return records


def _is_catalogue(sheet: Sheet) -> bool:
    return "harpnum" not in sheet and "noaa_ar" in sheet and "label" in sheet


def _table(table: schemas.Table, cells: Mapping[str, Any]) -> pa.Table:
    return columns.build(pa.schema(field for field in table.schema if field.name in cells), cells)


def _regions_held(sheet: Sheet) -> Array | None:
    """Each row's tuple of NOAA numbers, if the table gives them."""
    for name in ("noaa_ars", "noaa_ar"):
        if name in sheet:
            return sheet.convert(name, region_numbers.noaa_numbers, (), object)
    return None


def _add(batch: Batch, sheet: Sheet, records: pa.Table, held: Array | None) -> None:
    """A HARP that is known to hold no region is paired with a null number."""
    batch.add(schemas.RECORDS, records)
    if held is None:
        return
    basis = None if "noaa_ars" in sheet else schemas.ONE_OF_ITS_REGIONS
    if basis:
        batch.notes.add("NOAA_AR names only one region of each HARP. `flareless ingest regions` adds any others.")
    for harpnum, numbers in sorted(set(zip(columns.array(records, "harpnum").tolist(), held, strict=True))):
        for number in numbers or [None]:
            batch.add_row(schemas.REGIONS, {"harpnum": harpnum, "noaa_ar": number, "basis": basis})


def _catalogue(sheet: Sheet, values: Mapping[str, Array]) -> pa.Table:
    """A ready-made catalogue: keyed by NOAA region, with its authors' labels."""
    cells = {"time": record_times(sheet)} | _cells(values)
    numbers, labels = sheet.convert("noaa_ar", region_numbers.noaa_number, 0, np.int32), sheet.numbers("label")
    sheet.reject((numbers == 0) | np.isnan(labels), "the region or the label is missing")
    for row, reason in enumerate(quality.rejections(columns.build(schemas.RECORDS.schema, cells)).to_pylist()):
        if reason:
            sheet.reject(np.array([row]), reason)
    return sheet.kept(columns.build(schemas.CATALOGUE.schema, cells | {"noaa_ar": numbers, "label": labels > 0}))
