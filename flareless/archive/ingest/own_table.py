"""Take a user's own features, from tables or from a function, into the store as one family."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from flareless.archive.batch import Batch
from flareless.archive.ingest import keywords, own_function
from flareless.errors import EXAMPLES, BadInput, FlarelessError, UsageError
from flareless.features import history
from flareless.parameter_names import COMPUTED
from flareless.store import columns, schemas
from flareless.store.contents import own_features, recipes
from flareless.store.contents.own_features import OwnFeatures
from flareless.store.store import Store
from flareless.sun import quality
from flareless.tables import inputs
from flareless.tables.headings import NAMES, OTHER, Layout
from flareless.tables.sheet import LARGEST_NUMBER, Sheet, read_sheet

MAX_COLUMNS = 1024

_KEYS = {"time": NAMES["time"], "date": (), "harpnum": NAMES["harpnum"]}
# What `export` writes beside a user's additions. Taken as a feature, the label would forecast itself.
_EXPORTED = ("harpnum", "time", "label", "group", "quality", "obs_vr", "noaa_ars?", *schemas.RECORD_NUMBERS)
_FEATURIZED = (*history.NAMES, f"computed_(.+_)?({'|'.join(COMPUTED)})", r"(hmi|aia\d+)_(.+_)?\d{4,}")
_INDEXES = ("", r"index(_level_\d)?", r"unnamed_\d+")
_TAKEN_COLUMNS = re.compile("|".join([*_EXPORTED, *_FEATURIZED, *_INDEXES]))
_TAKEN_FAMILIES = re.compile(r"physical|history|computed|hmi|aia\d+")


@dataclass(frozen=True)
class Reading:
    """`max_age` is how many milliseconds a row serves."""

    name: str | None
    max_age: int
    headings: Mapping[str, str]
    day_first: bool | None


def add_family(
    store: Store, batch: Batch, given: Sequence[Any], options: Reading
) -> tuple[str, OwnFeatures, dict[str, int]]:
    """`given` holds paths and data frames, or one function. Returns the family's name, its rows, and counts."""
    function = given[0] if callable(given[0]) else own_function.named_by(given[0])
    if function and (len(given) > 1 or options.headings):
        raise UsageError("give one function at a time, without --column")
    name = _checked_name(options.name, function or given[0])
    if name in {recipe.family for recipe in recipes.stored(store)}:
        raise UsageError(f"`featurize` has already made a family called {name}; give --name another")
    needed = own_function.KEYWORDS if function else ()
    records = quality.kept(store.table(schemas.RECORDS, ["quality", "obs_vr", *needed]))
    if not len(records):
        raise FlarelessError("features belong to records, and the store has none; fetch or ingest keywords first")
    if function:
        rows, batch.reasons[f"features {name}"] = own_function.apply(function, records)
    else:
        rows = _of_tables(store, batch, given, options)
    family = OwnFeatures(_named(store, name, columns.latest(rows, ("harpnum", "time"))), options.max_age)
    found = family.rows_for(records)
    if (found < 0).all():
        raise FlarelessError(
            "no row is of a kept record's HARP and time. A row serves its own 12-minute slot, or longer with "
            "--max-age; `flareless export records` lists the records"
        )
    if own_features.save(store, name, family):
        batch.notes.add(f"This takes the place of the earlier {name}. Give another --name to have both.")
    counts = {"rows": len(family.rows), "repeated_rows": len(rows) - len(family.rows)}
    counts |= {"rows_of_no_record": len(family.rows) - len(np.unique(found[found >= 0]))}
    counts |= {"records_with_values": int((found >= 0).sum()), "records_without": int((found < 0).sum())}
    return name, family, {what: count for what, count in counts.items() if count}


def _slug(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def _checked_name(name: str | None, first: Any) -> str:
    """By default a family takes the name of its function or file."""
    if name is None:
        name = PurePath(first).name.partition(".")[0] if isinstance(first, str | PurePath) else ""
        name = _slug(getattr(first, "__name__", name).replace("<lambda>", ""))
    name = name.lower()
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
        raise UsageError("your features need a name: give --name a letter, and then up to 63 letters, digits or _")
    if _TAKEN_FAMILIES.fullmatch(name) or _TAKEN_COLUMNS.fullmatch(name):
        raise UsageError(f"flareless has its own {name}; give --name another")
    return name


def _of_tables(store: Store, batch: Batch, given: Sequence[Any], options: Reading) -> pa.Table:
    """A heading named for anything but a key picks that column, and leaves out those that are not named."""
    picked = {name: () for name in options.headings if name not in _KEYS}
    layout = Layout(_KEYS | picked, ("time", "harpnum"), numeric=picked, others=not picked).naming(options.headings)
    parts = []
    for source in (member for file in inputs.listed(given, store.root) for member in inputs.unpacked(file)):
        with batch.reading(source.name) as reasons:
            sheet = read_sheet(source, layout, options.day_first)
            parts.append(_of_sheet(sheet, batch))
            reasons += sheet.reasons()
    if not sum(map(len, parts)):
        raise batch.nothing_read("features")
    return pa.concat_tables(parts, promote_options="default")


def _of_sheet(sheet: Sheet, batch: Batch) -> pa.Table:
    if not len(sheet):
        raise BadInput("it has no rows")
    cells = {"harpnum": keywords.harp_numbers(sheet), "time": keywords.record_times(sheet)}
    taken = []
    for name in (name for name in sheet.cells if name not in _KEYS):
        heading, slug = sheet.headings[name], _slug(name.removeprefix(OTHER))
        if name.startswith(OTHER) and _TAKEN_COLUMNS.fullmatch(slug):
            taken.append(heading)
            continue
        values = sheet.mostly_numbers(name)
        if values is None:
            batch.notes.add(f"The column {heading!r} does not hold numbers, and is left out.")
        elif cells.setdefault(slug, values) is not values:
            raise BadInput(f"two columns would both be called {slug}; rename one")
    if taken:
        more = f" and {len(taken) - EXAMPLES:,} more" if len(taken) > EXAMPLES else ""
        batch.notes.add(f"Left out unless --column picks them: {', '.join(taken[:EXAMPLES])}{more}.")
    if len(cells) == 2:
        raise BadInput("it has no column of numbers that flareless lacks; pick one with --column NAME=HEADING")
    return sheet.kept(pa.table(cells))


def _named(store: Store, name: str, rows: pa.Table) -> pa.Table:
    """The rows as they are stored. Columns start with the family's name, and what is not finite is missing."""
    slugs = [_slug(heading) for heading in rows.column_names[2:]]
    names = [slug if slug == name or slug.startswith(f"{name}_") else f"{name}_{slug}".rstrip("_") for slug in slugs]
    if not 0 < len(names) <= MAX_COLUMNS:
        raise FlarelessError(f"{name} has {len(names):,} columns; give from 1 to {MAX_COLUMNS:,}")
    others = [column for other, (own, _) in own_features.described(store).items() if other != name for column in own]
    every = Counter([*names, *others])
    clashes = [column for column in names if every[column] > 1 or _TAKEN_COLUMNS.fullmatch(column)]
    if clashes:
        raise FlarelessError(f"there would be two columns called {clashes[0]}; give another --name")
    cells = {"harpnum": rows["harpnum"], "time": rows["time"].cast(schemas.TIME)}
    for column, heading in zip(names, rows.column_names[2:], strict=True):
        values = columns.array(rows, heading)
        cells[column] = pa.array(values, mask=~(np.abs(values) < LARGEST_NUMBER))
    return pa.table(cells)
