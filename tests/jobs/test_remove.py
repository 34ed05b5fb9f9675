"""After `remove`, results are as if the source had never come in."""

import shutil
import tarfile
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flareless
from flareless import FlarelessError
from flareless.store import parts, readings, schemas, tables
from flareless.store.store import Store
from tests import lists
from tests.command import run, run_json

SUN = lists.busy_sun(days=20, first="2012-02-25")
# Each file's kind and versions. They overlap, and disagree.
FILES = {
    "a.csv": ("flares", [SUN, SUN.assign(peak=SUN.peak + pd.Timedelta("5h"), start=SUN.start + pd.Timedelta("5h"))]),
    "swpc.csv": ("flares", [SUN[30:].assign(region=11429), SUN[30:], SUN[30:][SUN[30:]["class"] > "M"]]),
    "k.csv": (
        "keywords",
        [lists.keywords(noaa_ars=11430), lists.keywords(seed=1, noaa_ars=11429), lists.keywords(1450)],
    ),
    "l.csv": ("keywords", [lists.keywords(slots=50, seed=2), lists.keywords(slots=9, seed=3, noaa_ars="11429,11431")]),
    "map.csv": ("regions", [pd.DataFrame({"harpnum": [1449], "noaa_ars": [number]}) for number in (11429, 11428)]),
}


def contents(root):
    store = Store(str(root))
    found = {table.name: store.table(table).to_pandas().to_csv() for table in schemas.SOURCED}
    listed = flareless.sources(store=root)
    return found, sorted(map(repr, listed.sources)), flareless.status(store=root).flares


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(sorted(FILES)), st.integers(-1, 2)), min_size=3, max_size=10))
def test_any_history_equals_a_fresh_store_of_the_sources_left(steps):
    def ingest(name, version, store):
        kind, versions = FILES[name]
        versions[version % len(versions)].to_csv(folder / name, index=False)
        flareless.ingest(kind, folder / name, store=folder / store)

    with tempfile.TemporaryDirectory() as text:
        folder, left = Path(text), {}
        for store in ("lived", "fresh"):
            Store.open(folder / store, create=True)
        for name, version in steps:
            if version >= 0:
                ingest(name, version, "lived")
                left.pop(name, None)
                left[name] = version
            elif left.pop(name, None) is not None:
                flareless.remove(folder / name, store=folder / "lived")
        for name, version in left.items():
            ingest(name, version, "fresh")
        assert contents(folder / "lived") == contents(folder / "fresh")


def test_a_source_is_named_by_path_folder_archive_or_id(any_store, tmp_path, monkeypatch):
    (tmp_path / "lists").mkdir()
    for name in ("lists/a.csv", "lists/b.csv.gz", "lists-2.csv", "c.csv"):
        SUN.to_csv(tmp_path / name, index=False)
    with tarfile.open(tmp_path / "d.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "c.csv", "in/d.csv")
    (tmp_path / "lists/broken.csv").write_text("no,flares\n1,2\n")
    monkeypatch.chdir(tmp_path)
    flareless.ingest("flares", ["lists", "lists-2.csv", "c.csv", "d.tar.gz"], store=any_store)

    def left():
        return {Path(one["name"]).name: one["id"] for one in flareless.sources(store=any_store).sources}

    with pytest.raises(FlarelessError, match="list is not a source"):
        flareless.remove(["c.csv", "list"], store=any_store)
    flareless.remove(["lists/b.csv.gz", "d.tar.gz"], store=any_store)
    assert set(left()) == {"a.csv", "lists-2.csv", "c.csv"}
    flareless.remove(["lists/", left()["c.csv"]], store=any_store)
    assert set(left()) == {"lists-2.csv"} and not flareless.status(store=any_store).set_aside
    assert len(list(tmp_path.glob("lists/*"))) == 3


def test_near_real_time_records_stay_apart_and_can_be_removed(store, tmp_path):
    lists.keywords(noaa_ars=11429).to_csv(path := tmp_path / "recent.csv", index=False)
    run("ingest", "keywords", path, "--nrt", "--store", store)
    status = flareless.status(store=store)
    assert (status.records["kept"], status.near_real_time["kept"]) == (0, 30)
    assert "recent.csv (near-real-time keywords): 30 records" in run("sources", "--store", store).stdout
    assert run_json("remove", path, "--store", store)["sources"] == [{"name": str(path), "kind": "keywords"}]
    assert flareless.status(store=store).near_real_time is None


def test_own_features_go_back_to_their_earlier_version(store, tmp_path):
    flareless.ingest("keywords", lists.keywords(), store=store)
    for name, rows in (("first.csv", 30), ("second.csv", 10)):
        lists.keywords()[:rows].rename(columns={"usflux": "twist"}).to_csv(tmp_path / name, index=False)
        flareless.ingest("features", tmp_path / name, name="mine", store=store)
    flareless.ingest("features", lambda records: records.usflux.diff(), name="growth", store=store)
    flareless.remove([tmp_path / "second.csv", "features/growth"], store=store)
    assert [(one["family"], one["rows"]) for one in flareless.status(store=store).own_features] == [("mine", 30)]


@pytest.mark.parametrize("together", [True, False])
def test_images_go_with_their_keywords_and_features(data, tmp_path, together):
    def summary(store):
        status = flareless.status(store=tmp_path / store)
        return status.records, status.images, [family["rows"] for family in status.features]

    images = tmp_path / "images"
    shutil.copytree(data / "sharp/harp377", images / "wrong")
    (images / "right").mkdir()
    first = sorted((data / "sharp/march2012").rglob("*Br.fits"))[0]
    for path in first.parent.glob(first.name.replace("Br.fits", "*")):
        shutil.copy(path, images / "right")
    flareless.ingest("images", images / "right", store=tmp_path / "fresh")
    for path in [images] if together else [images / "right", images / "wrong"]:
        flareless.ingest("images", path, store=tmp_path / "lived")
    for store in ("fresh", "lived"):
        flareless.featurize(store=tmp_path / store, features="computed", mask="bitmap")
    assert summary("lived") != summary("fresh")
    flareless.remove(images / "wrong", store=tmp_path / "lived")
    assert summary("lived") == summary("fresh")


def test_rows_count_only_once_their_source_is_recorded(store, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    flareless.ingest("keywords", lists.keywords(), store=store)
    before = contents(store)
    monkeypatch.setattr(readings, "commit", killed)
    with pytest.raises(KeyboardInterrupt):
        flareless.ingest("keywords", lists.keywords(seed=1, slots=40), store=store)
    assert contents(store) == before


def test_withdrawn_rows_are_cleared_away_a_day_later(store, tmp_path, monkeypatch):
    monkeypatch.setattr(readings, "DAY", -1000)
    for seed in range(parts.MOST_SMALL_PARTS + 1):
        lists.keywords(seed=seed).to_csv(tmp_path / "k.csv", index=False)
        flareless.ingest("keywords", tmp_path / "k.csv", store=store)
    opened = Store(store)
    assert len(parts.read(opened, schemas.RECORDS, parts.listed(opened, schemas.RECORDS))) == 2 * 30
    assert tables.read(opened, schemas.RECORDS)["usflux"].to_pylist() == lists.keywords(seed=seed).usflux.tolist()
