"""Each tutorial's commands, run as they are written. A block of output must have the shape of what they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import flareless
from flareless.archive.fetch import http
from flareless.jobs.demo import simulate
from flareless.store import schemas, tables
from flareless.store.store import Store
from flareless.sun import times
from tests.services import NRT, SHARP, HekServer, JsocServer

TUTORIALS = Path(__file__).parents[1] / "docs" / "tutorials"
TAI_LESS_UTC = pd.Timedelta(seconds=34)  # To within a second in these years.


def follow(name, folder):
    """Run the `sh` and `python` blocks in one shell. A block that starts with a file's name is saved under it."""
    script, shown = ["set -e"], []
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```$", (TUTORIALS / name).read_text(), re.DOTALL | re.MULTILINE):
        if named := re.match(r"# (\w+\.(py|toml))\n", block):
            (folder / named[1]).write_text(block)
        elif kind in ("sh", "python"):
            script.append(block if kind == "sh" else f"python - <<'END'\n{block}END")
        elif kind == "text":
            shown += [line for line in block.splitlines() if line != "…"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    printed = set(map(shape, done.stdout.splitlines()))
    assert shown and [line for line in shown if shape(line) not in printed] == []
    return done.stdout


def shape(line):
    return " ".join(re.sub(r"[-+]?\d[\d,.]*", "0", line).split())


@pytest.fixture(scope="module")
def real(real_store, tmp_path_factory):
    """The real records, with `t_rec` on the TAI clock, and the real flares."""
    folder = tmp_path_factory.mktemp("tables")
    for table in ("records", "flares"):
        flareless.export(table, folder / f"{table}.parquet", store=real_store)
    records = pd.read_parquet(folder / "records.parquet").dropna(axis="columns", how="all")
    records["t_rec"] = (records.pop("time").dt.tz_localize(None) + TAI_LESS_UTC).dt.round("12min")
    return records, pd.read_parquet(folder / "flares.parquet")


def serve(jsoc, hek, records, flares, series=SHARP, later=None):
    later = later or pd.Timedelta(0)
    for record in records.to_dict("records"):
        jsoc.add_sharp(
            record.pop("harpnum"), record.pop("t_rec") + later, series, **{k.upper(): v for k, v in record.items()}
        )
    for flare in flares.fillna({"noaa_ar": 0}).itertuples():
        start, peak = (moment.tz_localize(None) + later for moment in (flare.start, flare.peak))
        hek.add(peak, flare.goes_class, int(flare.noaa_ar), start)


def test_a_student_redoes_the_paper_and_adds_features(real, tmp_path):
    records, flares = real
    with JsocServer() as jsoc, HekServer() as hek:
        serve(jsoc, hek, records[records.t_rec == records.t_rec.dt.floor("8h")], flares)
        printed = follow("own-feature.md", tmp_path)
    assert 0.68 < float(re.search(r"^physical\+history ridge +(\S+)", printed, re.MULTILINE)[1]) < 0.78
    assert [one["columns"] for one in flareless.status(store=tmp_path / "sun").own_features] == [
        ["change_usflux", "change_totusjh"],
        ["roots_free_energy", "roots_twist"],
    ]
    assert "physical+history+roots" in (tmp_path / "mine.html").read_text()


def test_a_researcher_sweeps_under_a_budget(s3, tmp_path):
    s3.create_bucket(Bucket="my-lab")
    simulate("s3://my-lab/demo", regions=40, slots=6)
    printed = follow("sweep.md", tmp_path)
    held = flareless.status(store="s3://my-lab/store")
    assert held.simulated and [(one["rows"], one["missing"]) for one in held.features] == [(240, 0)] * 6
    assert "exit status 3" in printed and float(re.search(r"ROC area (\S+)", printed)[1]) > 0.7


def test_a_forecaster_lives_through_a_month_with_outages(real, tmp_path, monkeypatch):
    records, flares = real
    now = pd.Timestamp.now("UTC").tz_localize(None).floor("h")
    hours, later = pd.date_range(end=now, periods=721, freq="h")[:-1], now - pd.Timestamp("2012-03-31")
    records = records[records.t_rec.between("2012-02-28", "2012-03-31") & (records.t_rec.dt.minute == 0)]
    with JsocServer() as jsoc, HekServer() as hek:
        serve(jsoc, hek, records, flares[flares.peak.between("2011-11-01", "2012-03-31")], NRT, later)
        every_flare, store = hek.events, Store(str(tmp_path / "live"))
        with monkeypatch.context() as patch:
            patch.setattr(http.Patience, "wait", lambda *_: None)
            for number, hour in enumerate(hours):
                patch.setattr(times, "now", lambda hour=hour: hour.value // 10**6 + 5 * schemas.MINUTE)
                hek.events = [one for one in every_flare if one["event_peaktime"] <= hour.isoformat()]
                for server, down in ((jsoc, range(48, 120)), (hek, range(132, 204))):
                    server.fail(503) if number in down else server.mend()
                flareless.forecast(store=store.root, out=tmp_path / f"forecasts/{hour:%FT%H}.csv")
        hek.events = every_flare
        printed = follow("hourly-forecasts.md", tmp_path)
    rows = pd.concat(map(pd.read_csv, sorted((tmp_path / "forecasts").iterdir())[:720]))
    disk = rows[rows.harpnum.isna()].drop_duplicates("issue_time").fillna({"notes": ""})
    failed = disk.notes.str.extract("not brought up to date: (JSOC|HEK)")[0].fillna("").tolist()
    assert failed == [""] * 48 + ["JSOC"] * 72 + [""] * 12 + ["HEK"] * 72 + [""] * 516
    assert disk.basis.iloc[[47, 119, 140, 203, 204]].tolist() == [
        *("regions+history", "history", "regions+history", "regions", "regions+history")
    ]
    assert "history is as of then" in disk.notes.iloc[140] and "issued while a service was down" in printed
    assert flareless.status(store=store.root).near_real_time["gaps"] == []
    # The store grows with the data, and not with the number of runs.
    assert len(store.table(schemas.FLARES)) < 1.1 * len(every_flare)
    assert len(store.keys("tables")) + len(store.near_real_time.keys("tables")) < 7 * tables.MOST_SMALL_PARTS
