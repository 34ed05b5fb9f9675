"""Bring a store up to date for a forecast of now, as far as the services allow."""

from __future__ import annotations

from flareless import progress
from flareless.archive.fetch.command import open_store
from flareless.archive.fetch.daily_reports import FORECASTS, SUMMARIES, ReportFetch
from flareless.archive.fetch.flares import FlareFetch, services_of
from flareless.archive.fetch.http import Patience
from flareless.archive.fetch.jsoc import Jsoc
from flareless.archive.fetch.noaa import Noaa
from flareless.archive.fetch.sdo import SdoFetch, Wanted
from flareless.archive.fetch.sharp_keywords import SHARP_NRT
from flareless.archive.fetch.tally import Tally
from flareless.errors import FlarelessError
from flareless.store import columns, schemas
from flareless.store.schemas import DAY
from flareless.store.store import Store
from flareless.sun.slots import Selection

FLARE_DAYS, SUMMARY_DAYS = 200, 30

_LONGEST_GAP_DAYS = 14
_PATIENCE = Patience(timeout=20, retries=1, pause=1)


def refresh(store: Store, now: int) -> list[str]:
    """What went wrong, if anything."""
    tally = Tally()
    with progress.quiet():
        for part in (_from_noaa, _from_jsoc):
            try:
                part(open_store(store.root), now, tally)
            except FlarelessError as error:
                tally.add_problem(error)
    return tally.problems


def _from_noaa(store: Store, now: int, tally: Tally) -> None:
    services, today = Noaa(_PATIENCE, tally), now // DAY * DAY
    FlareFetch(services_of("swpc", _PATIENCE, services), store, (today - FLARE_DAYS * DAY, now)).run(tally)
    ReportFetch(SUMMARIES, services, store, (today - SUMMARY_DAYS * DAY, now)).run(tally)
    ReportFetch(FORECASTS, services, store, (now - FORECASTS.due, now)).run(tally)


def _from_jsoc(store: Store, now: int, tally: Tally) -> None:
    """Records missed in an outage are fetched too, so that they can be hindcast."""
    near_real_time = open_store(store.uri(schemas.NRT_FOLDER))
    held = columns.array(near_real_time.table(schemas.RECORDS, []), "time")
    since = max(int(held.max()), now - _LONGEST_GAP_DAYS * DAY) if len(held) else now
    selection = Selection((min(since, now - DAY), now))
    keywords = SdoFetch(Jsoc(_PATIENCE), near_real_time, selection, Wanted(SHARP_NRT), tally)
    keywords.plan()
    keywords.run()
