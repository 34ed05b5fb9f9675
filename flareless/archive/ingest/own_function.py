"""Run a user's feature function on each HARP's keywords, and check that it does not look ahead."""

from __future__ import annotations

import contextlib
import importlib.util
import inspect
import math
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from flareless import progress
from flareless.errors import BadInput, FlarelessError
from flareless.store import schemas
from flareless.store.columns import Array
from flareless.sun import times

Function = Callable[[Any], Any]

KEYWORDS = (*schemas.PARAMETERS, "lat_fwt", "lon_fwt")

_CHECKED_HARPS = 40
_IN_FILE = re.compile(r"(.+\.py)(?::(\w+))?")


def named_by(path: Any) -> Function | None:
    """The function of `mine.py:name`, or the only one of `mine.py`. None if the path names no Python file."""
    found = _IN_FILE.fullmatch(os.path.expanduser(path)) if isinstance(path, str | os.PathLike) else None
    if not found:
        return None
    spec: Any = importlib.util.spec_from_file_location("flareless_user_features", found[1])
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            spec.loader.exec_module(module)
    except Exception as error:
        raise FlarelessError(f"{found[1]} does not run: {_described(error)}") from error
    functions = dict(inspect.getmembers(module, inspect.isfunction))
    own = [name for name, one in functions.items() if one.__module__ == spec.name and not name.startswith("_")]
    if found[2] in functions or (not found[2] and len(own) == 1):
        return functions[found[2] or own[0]]
    raise FlarelessError(f"write {found[1]}:FUNCTION, with one of its functions: {', '.join(own) or 'it has none'}")


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def apply(function: Function, records: pa.Table) -> tuple[pa.Table, list[str]]:
    """The function's columns beside `harpnum` and `time`, and why any HARP has none. One value is headed ""."""
    given = [name for name in KEYWORDS if records[name].null_count < len(records)]
    frame = records.select(["time", "harpnum", *given]).to_pandas().set_index("time")
    harps, faults = frame.groupby("harpnum"), []
    parts: list[dict[str, Array]] = []
    checked_every = math.ceil(len(harps) / _CHECKED_HARPS)
    with progress.bar("ingest features", len(harps), "HARPs") as bar:
        for number, (harp, own) in enumerate(harps):
            try:
                values = _values(function, own)
                if parts and list(values) != list(parts[0])[2:]:
                    raise BadInput(f"it gave the columns {list(values)}, and before that {list(parts[0])[2:]}")
                time = own.index.as_unit("ms").asi8
                if number % checked_every == 0:
                    _refuse_foresight(function, own, values, time)
                parts.append({"harpnum": np.full(len(own), harp, np.int32), "time": time} | values)
            except BadInput as error:
                faults.append(f"HARP {harp}: {error}")
            bar.update()
    if not parts:
        raise FlarelessError(f"the function fails on every HARP. {faults[0]}. Its columns are {', '.join(frame)}")
    return pa.table({name: np.concatenate([part[name] for part in parts]) for name in parts[0]}), faults


def _values(function: Function, records: Any) -> dict[str, Array]:
    try:
        # The logarithm of zero is just a missing value. What the function prints must not mix with --json.
        with np.errstate(all="ignore"), contextlib.redirect_stdout(sys.stderr):
            result = function(records.copy())
        named = result if isinstance(result, Mapping) or hasattr(result, "columns") else {"": result}
        values = {str(name): _aligned(column, records.index) for name, column in named.items()}
    except Exception as error:
        raise BadInput(_described(error)) from error
    wrong = [column.shape for column in values.values() if column.shape != (len(records),)]
    if wrong:
        raise BadInput(f"it gave values of shape {wrong[0]} for {len(records)} records; return one for each")
    return {name: column for name, column in values.items() if name not in ("harpnum", "time")}


def _aligned(column: Any, index: Any) -> Array:
    """A series on the records' times may be in any order, and may leave some out."""
    if isinstance(getattr(column, "index", None), type(index)):
        column = column.reindex(index)
    return np.asarray(column, float)


def _refuse_foresight(function: Function, records: Any, whole: Mapping[str, Array], time: Array) -> None:
    for count in {len(records) // 3, len(records) - 1} - {0}:
        try:
            early = _values(function, records[:count])
        except BadInput:
            continue
        for name in early.keys() & whole.keys():
            scale = np.abs(whole[name][np.isfinite(whole[name])]).max(initial=0)
            same = np.isclose(early[name], whole[name][:count], rtol=1e-6, atol=1e-9 * scale, equal_nan=True)
            if not same.all():
                raise FlarelessError(
                    f"{name or 'the function'} sees the future: its value for HARP {records['harpnum'].iloc[0]} at "
                    f"{times.spell(time[same.argmin()])} changes when the records after {times.spell(time[count - 1])} "
                    "are withheld. Use trailing windows and no totals of the whole HARP, and seed what is random"
                )
