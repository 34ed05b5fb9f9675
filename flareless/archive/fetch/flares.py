"""Fetch flares a month at a time, from one service and then, for the times that it leaves out, from the next."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from flareless import progress
from flareless.archive import flare_sources
from flareless.archive.batch import Batch
from flareless.archive.fetch import claims, noaa
from flareless.archive.fetch.flare_services import SETTLED_AFTER, Answer, Hek, Ncei, Swpc
from flareless.archive.fetch.http import Patience, Unavailable
from flareless.archive.fetch.noaa import Noaa
from flareless.archive.fetch.tally import Tally
from flareless.archive.ingest.flare_tables import FlareList
from flareless.store import schemas
from flareless.store.schemas import HOUR
from flareless.store.store import Store
from flareless.sun import spans, times
from flareless.sun.slots import Selection
from flareless.sun.spans import Span

SOURCES = ("swpc", "hek", "ncei")

FlareService = Swpc | Hek | Ncei


def services_of(source: str, patience: Patience, services: Noaa) -> list[FlareService]:
    if source == "swpc":
        return [Swpc(services), Hek(patience)]
    return [Hek(patience) if source == "hek" else Ncei(patience)]


class FlareFetch:
    """`missing` is what the first service has yet to give of the period, or to give in its final form."""

    def __init__(self, services: Sequence[FlareService], store: Store, period: Span, refresh: bool = False) -> None:
        self._services, self._store, self._period = services, store, period
        self._unsettled = {
            service.name: [period] if refresh else claims.missing(store, service.name, Selection(period))
            for service in services
        }
        self.missing = self._unsettled[services[0].name]
        coverage = store.table(schemas.COVERAGE)
        self._held = {
            service.name: spans.of_table(coverage.filter(pc.starts_with(coverage["origin"], f"{service.name}/")))
            for service in services
        }

    def run(self, tally: Tally) -> None:
        unknown, failed = [], []
        with progress.bar("fetch flares", spans.day_count(self.missing), "days") as bar:
            for month, whole in noaa.by_month(self.missing):
                wanted, unanswered = whole, whole
                for service in self._services:
                    asked = spans.overlap(wanted, self._unsettled[service.name])
                    answer = self._ask(service, month, asked, tally) if asked else Answer()
                    wanted = _long(spans.without(wanted, [*answer.vouched, *self._held[service.name]]))
                    unanswered = spans.overlap(unanswered, answer.failed)
                unknown += wanted
                failed += spans.overlap(wanted, unanswered)
                bar.update(spans.day_count(whole))
        _report(spans.union(unknown), failed, tally)

    def _ask(self, service: FlareService, month: str, wanted: list[Span], tally: Tally) -> Answer:
        try:
            answer = service.flares(wanted)
        except Unavailable as error:
            tally.add_problem(error)
            return Answer(failed=wanted)
        if not answer.given:
            return answer
        batch, name = Batch(), f"{service.name}/{month}"
        listed = FlareList(pa.concat_tables(answer.parts), answer.reasons, {})
        flare_sources.add_fetched(batch, name, listed, answer.vouched, answer.given)
        with batch.reading(name, answer.given) as reasons:
            reasons += listed.reasons
            claims.add(batch, service.name, spans.overlap(answer.given, [(0, times.now() - SETTLED_AFTER)]))
        # Where the next service stood in, it may have had a flare in a form that has since been revised.
        for stand_in in self._services[self._services.index(service) + 1 :]:
            if spans.overlap(answer.vouched, self._held[stand_in.name]):
                with batch.reading(f"{stand_in.name}/{month}", answer.vouched):
                    pass
        tally.save(batch, self._store)
        tally.counts["flares"] += len(listed.rows)
        return answer


def _long(gaps: Sequence[Span]) -> list[Span]:
    """No list is quite up to the minute. A gap of minutes stays unknown, but is not worth another service's time."""
    return [(start, end) for start, end in spans.union(gaps) if end - start > HOUR]


def _report(unknown: list[Span], failed: list[Span], tally: Tally) -> None:
    tally.remaining["flare_days"] += spans.day_count(failed)
    tally.counts["days_without_flare_data"] += spans.day_count(spans.without(unknown, failed))
    if unknown:
        first, last = (times.spell(edge)[:16].replace("T", " ") for edge in unknown[-1])
        others = ", nor of some earlier times" if len(unknown) > 1 else ""
        tally.add_problem(f"no service has the flares of {first} to {last}{others}")
