"""The tutorial on redoing the paper."""

import re

import flareless
from tests.services import JsocServer, NoaaServers
from tests.tutorials.following import follow, serve


def test_a_student_redoes_the_paper_and_adds_features(real, tmp_path):
    records, flares = real
    with JsocServer() as jsoc, NoaaServers() as noaa:
        serve(jsoc, noaa, records[records.t_rec == records.t_rec.dt.floor("8h")], flares)
        printed = follow("own-feature.md", tmp_path)
    assert 0.68 < float(re.search(r"^physical\+history ridge +(\S+)", printed, re.MULTILINE)[1]) < 0.78
    assert [one["columns"] for one in flareless.status(store=tmp_path / "sun").own_features] == [
        ["change_usflux", "change_totusjh"],
        ["roots_free_energy", "roots_twist"],
    ]
    assert "physical+history+roots" in (tmp_path / "mine.html").read_text()
