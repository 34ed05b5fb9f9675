import functools
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import flareless
from flareless.archive.fetch.http import Patience
from flareless.archive.simulated import SimulatedSun
from flareless.errors import Stopped, UsageError
from flareless.jobs import image_study
from flareless.store.contents import results
from flareless.store.store import Store
from tests.archive.fetch.simulated_sun import serve
from tests.command import run
from tests.services import LORENTZ, JsocServer, NoaaServers

PERIOD = {"start": "2012-12-30", "end": "2013-02-01"}


@pytest.fixture
def reproduce(store, tmp_path, monkeypatch):
    monkeypatch.setattr(Patience, "wait", lambda *_: None)
    monkeypatch.setattr("urllib3.Retry.sleep", lambda *_: None)
    return functools.partial(flareless.reproduce, "jonas", images=True, store=store, out=tmp_path / "r.html", **PERIOD)


def test_from_an_empty_store_through_an_outage_to_a_paired_interval(reproduce, store, tmp_path, monkeypatch):
    with JsocServer() as jsoc, NoaaServers() as noaa:
        sample = serve(SimulatedSun(regions=42, slots=4), jsoc, noaa) // 2  # Its records are 12 hours apart.
        options = ["--start", PERIOD["start"], "--end", PERIOD["end"], "--store", store]
        said = run("reproduce", "jonas", "--images", "--dry-run", *options).stdout
        assert f"{5 * sample} more files, for {sample} records" in said and "hours" in said
        assert (list(tmp_path.iterdir()), jsoc.asked("rs_list"), noaa.requests) == ([], [], [])

        jsoc.fail(503, "/SUM", after=4 * sample)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(image_study, "featurize", Mock(side_effect=KeyboardInterrupt))
            reproduce()
        jsoc.mend(), jsoc.requests.clear()
        jsoc.fail(500, LORENTZ)
        result = reproduce(folds=5)
    assert len(jsoc.asked("/SUM")) == sample and not jsoc.asked("magnetogram.fits")
    assert result.volume.records < sample / 2
    assert result.remaining and result.problems == ["JSOC: HTTP 500"]
    [evaluation] = results.load(Store.open(store))
    scores = {row["features"]: row["metrics"]["peak_tss"]["mean"] for row in evaluation["results"]}
    gain = result.gain["peak_tss"]
    assert gain["mean"] == pytest.approx(scores["physical+history+hmi"] - scores["physical+history"])
    assert gain["low"] <= gain["mean"] <= gain["high"]
    assert scores["hmi"] > 0.5  # The simulated flares follow the field's shear.
    assert f"{gain['low']:+.3f} to {gain['high']:+.3f}" in result.finding


def test_with_jsoc_down_it_does_not_say_that_nothing_is_needed(reproduce):
    with pytest.raises(Stopped, match=r"cannot be counted.*no connection"):
        reproduce(dry_run=True)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(0.01, 0.05, "Images add"), (-0.01, 0.05, "does not show"), (-0.05, -0.01, "without"), (None, None, "Too few")],
)
def test_the_finding_follows_the_interval(low, high, verdict):
    difference = {"metrics": {"peak_tss": {"mean": 0.02, "low": low, "high": high}}}
    assert verdict in image_study.finding(SimpleNamespace(rows=9, positives=3, differences=[difference]))


def test_options_that_would_be_ignored_are_refused(store):
    for paper, options in (("bobra", {"images": True}), ("jonas", {"dry_run": True})):
        with pytest.raises(UsageError, match="--images"):
            flareless.reproduce(paper, store=store, **options)
