"""JSOC's jsoc_info and jsoc_fetch, as in its recorded replies, and its files."""

import functools
import json
import re
from collections import defaultdict
from datetime import datetime, timedelta

from astropy.time import Time

from tests.services.server import FileServer

SHARP, NRT, LORENTZ = "hmi.sharp_cea_720s", "hmi.sharp_cea_720s_nrt", "cgem.Lorentz"
MAP = "/doc/data/hmi/harpnum_to_noaa/all_harps_with_noaa_ars.txt"

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@functools.cache
def _tai(text):
    if text.endswith("Z"):
        return Time(text[:-1]).tai.datetime.replace(microsecond=0)
    return datetime.strptime(text, "%Y.%m.%d_%H:%M:%S_TAI")


def _duration(text):
    return timedelta(seconds=float(text[:-1]) * _UNITS[text[-1]])


def _time_filter(text):
    """A list of instants, of ranges that include both ends, or of starts with a duration; each may have a step."""
    tests = []
    for part in text.split(","):
        part, _, step = part.partition("@")
        if "/" in part:
            start = _tai(part.split("/")[0])
            end = start + _duration(part.split("/")[1]) - timedelta(microseconds=1)
        else:
            start, end = (_tai(edge) for edge in (part.split("-") if "_TAI-" in part else (part, part)))
        tests.append((start, end, step and _duration(step)))
    return lambda at: any(start <= at <= end and not (step and (at - start) % step) for start, end, step in tests)


class JsocServer(FileServer):
    """The region map is made from the definitive records' NOAA_ARS, unless `files[MAP]` is set.

    `record_limit` cuts listings short in silence. `export_statuses` are answered, in turn, before an export is done.
    `refused` gives, by T_REC, the status with which a record spoils a whole export: 25 if offline, 4 if lost.
    """

    name = "JSOC"

    def __init__(self):
        super().__init__()
        self.records = defaultdict(list)
        self.record_limit, self.export_limit, self.export_statuses = None, None, []
        self.refused = {}
        self.registered = "someone@example.org"
        self._exports, self._offline = {}, {}

    def add_sharp(self, harpnum, t_rec, series=SHARP, files=None, offline=False, **keywords):
        """`t_rec` is on the TAI clock, as a datetime or ISO text. `files` gives the content of segments by name."""
        at = datetime.fromisoformat(str(t_rec)).replace(tzinfo=None)
        keys = {"HARPNUM": harpnum, "T_REC": f"{at:%Y.%m.%d_%H:%M:%S}_TAI"}
        good = {"QUALITY": "0x00000000", "OBS_VR": 0.0, "NOAA_ARS": "MISSING"}
        self.add(series, at, keys, good | keywords, files, offline)

    def add_frame(self, wavelength, t_obs, content, offline=False, **keywords):
        """A level-1 frame, taken at `t_obs` in UTC."""
        at = datetime.fromisoformat(str(t_obs))
        keys = {"T_REC": f"{at:%Y-%m-%dT%H:%M:%S}Z", "WAVELNTH": wavelength}
        series = "aia.lev1_uv_24s" if wavelength > 1000 else "aia.lev1_euv_12s"
        keywords = {"QUALITY": "0x00000000", "T_OBS": f"{at.isoformat()}Z"} | keywords
        self.add(series, _tai(keys["T_REC"]), keys, keywords, {"image": content}, offline)

    def add(self, series, tai, keys, keywords, files=None, offline=False):
        record = {name.upper(): str(value) for name, value in (keywords | keys).items()}
        record |= {"at": tai, "name": series + "".join(f"[{value}]" for value in keys.values())}
        for segment, content in (files or {}).items():
            path = f"/SUM7/D{len(self.files) + len(self._offline)}/S00000/{segment}.fits"
            record[f"file {segment}"] = path
            (self._offline if offline else self.files)[path] = content
        self.records[series.lower()].append(record)

    def answer(self, path, query):
        if path == "/cgi-bin/ajax/jsoc_info":
            reply = self._info(query)
        elif path == "/cgi-bin/ajax/jsoc_fetch":
            reply = self._fetch(query)
        elif path == MAP and path not in self.files:
            held = {int(one["HARPNUM"]): one["NOAA_ARS"] for one in self.records[SHARP]}
            lines = [f"{harp} {held[harp]}\n" for harp in sorted(held) if held[harp] not in ("", "MISSING")]
            return "".join(["HARPNUM NOAA_ARS\n", *(lines or ["1 11067\n"])]).encode()
        else:
            return self.files.get(path)
        return json.dumps(reply).encode("latin-1")

    def _select(self, record_set):
        series, filters = record_set.split("[")[0].lower(), re.findall(r"\[([^\]]*)\]", record_set)
        found = self.records[series]
        order = ("T_REC", "WAVELNTH") if series.startswith("aia.lev1") else ("HARPNUM", "T_REC")
        for key, text in zip(order, filters, strict=False):
            if text and not text.startswith("!"):
                if key == "T_REC":
                    wanted = _time_filter(text)
                    found = [record for record in found if wanted(record["at"])]
                else:
                    found = [record for record in found if record[key] in text.split(",")]
        return found

    def _info(self, query):
        if query["op"] == "series_struct":  # Enough for drms, which leaves keywords of unknown type as they come.
            reply = {"note": "", "retention": 0, "unitsize": 1, "archive": 0, "tapegroup": 0, "status": 0}
            return reply | {name: [] for name in ("primekeys", "dbindex", "keywords", "segments", "links")}
        found = self._select(query["ds"])
        if query["op"] == "rs_list":
            found = found[: self.record_limit]
        reply = {"count": len(found), "runtime": 0.02, "status": 0}
        if query["op"] == "rs_summary" or not found:
            return reply
        keywords = [
            {"name": name, "values": [record.get(name.upper(), "nan") for record in found]}
            for name in query["key"].split(",")
        ]
        segments = [
            {"name": name, "values": [self._online(record.get(f"file {name}")) for record in found]}
            for name in filter(None, query.get("seg", "").split(","))
        ]
        return {"keywords": keywords, "segments": segments, "links": []} | reply

    def _online(self, path):
        return "NoDataFile" if path is None else "NoDataDirectory" if path in self._offline else path

    def _fetch(self, query):
        if query["op"] == "exp_request":
            if query["notify"] != self.registered:
                return {"status": 4, "error": f"Email address {query['notify']} is not registered"}
            if self.export_statuses[:1] == [7]:
                return {"status": self.export_statuses.pop(0), "error": "Another request is pending"}
            segments = re.search(r"\{(.*)\}", query["ds"])[1].split(",")
            files = [(record, name) for record in self._select(query["ds"]) for name in segments]
            for record, _ in files:
                if record["T_REC"] in self.refused:
                    return {"status": self.refused[record["T_REC"]], "error": "Cannot export this record set"}
            if self.export_limit and len(files) > self.export_limit:
                return {"status": 3, "error": "Request too large"}
            self._exports[name := f"JSOC_20200410_{len(self._exports):03d}"] = files
            status = self.export_statuses.pop(0) if self.export_statuses else 2
            return {"status": status, "requestid": name, "method": "url", "protocol": "fits", "wait": 0}
        reply = {"requestid": query["requestid"], "method": "url", "protocol": "fits"}
        if self.export_statuses:
            return reply | {"status": str(self.export_statuses.pop(0))}
        folder, data = f"/SUM66/{query['requestid']}/S00000", []
        for record, segment in self._exports[query["requestid"]]:
            if content := self._offline.get(record.get(f"file {segment}")):
                data.append({"record": record["name"], "filename": f"series.{len(data)}.{segment}.fits"})
                self.files[f"{folder}/{data[-1]['filename']}"] = content
        return reply | {"status": "0", "count": str(len(data)), "dir": folder, "data": data}
