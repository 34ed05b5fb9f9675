"""SWPC's current files, NGDC's archive of its daily ones, and NCEI's flare report."""

import contextlib
import json
import re
from datetime import UTC, datetime, timedelta

from tests.services import noaa_texts
from tests.services.server import FileServer

DAY = timedelta(days=1)


class _Part(FileServer):
    def __init__(self, name, write):
        super().__init__()
        self.name, self._write = name, write

    def answer(self, path, query):
        text = self.files[path] if path in self.files else self._write(path)
        return text.encode() if isinstance(text, str) else text


class NoaaServers(contextlib.ExitStack):
    """`swpc`, `archive` and `ncei` are three servers that tell of one Sun, as it was known at `now` (UTC).

    `now` is the present unless it is set. The archive has a day's files `archive_lag` after that day. `flares` holds
    (start, peak, end, class, region), and `regions` holds (number, place, area) for the summary of every day.
    """

    def __init__(self):
        super().__init__()
        self.flares, self.regions, self.now, self.archive_lag = [], [], None, 3 * DAY
        self.swpc, self.archive = _Part("SWPC", self._current), _Part("NGDC", self._archived)
        self.ncei = _Part("NCEI", self._report)

    def __enter__(self):
        for server in (self.swpc, self.archive, self.ncei):
            self.enter_context(server)
        return self

    def add(self, peak, goes_class, region=0, start=None, end=None):
        """Times are UTC, as datetimes or ISO text."""
        peak = _time(peak)
        start, end = _time(start or peak - timedelta(minutes=8)), _time(end or peak + timedelta(minutes=9))
        self.flares.append((start, peak, end, goes_class, region))

    @property
    def requests(self):
        return self.swpc.requests + self.archive.requests + self.ncei.requests

    @property
    def _now(self):
        return _time(self.now or datetime.now(UTC))

    def _flares(self, first, last):
        return [flare for flare in self.flares if first <= flare[0] < last and flare[1] <= self._now]

    def _summary(self, day):
        lines = [f"{n % 10_000:04} {place}   301  {area:04} Dkc  10   25 Beta-Gamma" for n, place, area in self.regions]
        return noaa_texts.summary(day, lines)

    def _current(self, path):
        now, today = self._now, _midnight(self._now)
        if path == "/text/solar-geophysical-event-reports.txt":
            return noaa_texts.events(today, now, self._flares(today, now))
        if path == "/json/edited_events.json":
            return json.dumps([_edited(*flare) for flare in reversed(self._flares(today - 29 * DAY, now))])
        if path == "/text/solar-regions.txt":
            return self._summary(_midnight(now - timedelta(minutes=30)))
        if path == "/json/solar_regions.json":
            return json.dumps([_observed(today - ago * DAY, *one) for ago in range(30) for one in self.regions])
        if path == "/text/3-day-solar-geomag-predictions.txt":
            chances = [(number % 10_000, 65, 20, 5) for number, *_ in self.regions]
            return noaa_texts.predictions(_midnight(now - timedelta(hours=22)), regions=chances)
        return None

    def _archived(self, path):
        found = re.fullmatch(r"/(\w+)/(\d{4})/(\d\d)/\2\3(\d\d)(\w+)\.txt", path)
        day = found and datetime(*map(int, found.groups()[1:4]))
        if not day or day + self.archive_lag > self._now:
            return None
        match found[1], found[5]:
            case "solar_event_reports", "events":
                return noaa_texts.events(day, day + 3 * DAY, self._flares(day, day + DAY))
            case "solar_region_summaries", "SRS":
                return self._summary(day)
            case "reports_solar_geophysical_activity", "RSGA":
                return noaa_texts.report(day)
        return None

    def _report(self, path):
        names = {f"/sci_xrsf-l2-flrpt_geo_y{peak.year}_v1-0-10.csv": peak.year for _, peak, *_ in self.flares}
        if path == "/":
            listed = [*names, *(name.replace("-10.", "-9.") for name in names)]
            return "".join(["<html>", *(f'<a href="{name[1:]}">{name[1:]}</a>' for name in listed), "</html>"])
        if path not in names:
            return None
        flares = self._flares(datetime(names[path], 1, 1), datetime(names[path] + 1, 1, 1))
        lines = [
            f"{peak},{start},{end},{float(size[1:]) * 10 ** ('ABCMX'.index(size[0]) - 8):.3e},{size},{region % 10_000}"
            for start, peak, end, size, region in flares
        ]
        return "\n".join(["time,start_time,end_time,xrsb_irrad,flare_class,active_region", *lines])


def _time(given):
    return datetime.fromisoformat(str(given)).replace(tzinfo=None, second=0, microsecond=0)


def _midnight(time):
    return time.replace(hour=0, minute=0)


def _edited(start, peak, end, size, region):
    times = {"begin_datetime": start, "max_datetime": peak, "end_datetime": end}
    event = {name: time.isoformat() for name, time in times.items()} | {"type": "XRA"}
    event["observatory"] = "G16" if peak.year > 2019 else "G15"
    return event | {"frequency": "1-8A", "particulars1": size, "region": region % 10_000 or None, "status_code": 5}


def _observed(day, number, place, area):
    region = {"observed_date": f"{day:%F}", "region": number % 10_000, "location": place, "area": area}
    return region | {"spot_class": "Dkc", "extent": 10, "number_spots": 25, "mag_class": "BG", "status": "f"}
