"""Bring a store up to date for a forecast of now, as far as the services allow."""

from __future__ import annotations

from typing import Any

from flareless import progress
from flareless.archive.fetch.command import fetch
from flareless.errors import FlarelessError
from flareless.store import columns, schemas
from flareless.store.schemas import DAY
from flareless.store.store import Store
from flareless.sun import times

_FLARE_DAYS = 120
_LONGEST_GAP_DAYS = 14


def refresh(store: Store, now: int) -> list[str]:
    """What went wrong, if anything. Records missed in an outage are fetched too, so that they can be hindcast."""
    held = columns.array(store.near_real_time.table(schemas.RECORDS, []), "time")
    since = max(int(held.max()), now - _LONGEST_GAP_DAYS * DAY) if len(held) else now
    wanted: list[tuple[int, dict[str, Any]]] = [
        (now - _FLARE_DAYS * DAY, {"keywords": False}),
        (min(since, now - DAY), {"nrt": True, "flares": False}),
    ]
    problems = []
    for start, options in wanted:
        options |= {"start": times.spell(start), "end": times.spell(now + DAY)}
        try:
            with progress.quiet():
                problems += fetch(store=store.root, timeout=20, retries=1, pause=1, **options).problems
        except FlarelessError as error:
            problems.append(str(error))
    return list(dict.fromkeys(problems))
