"""What a release has stored must open, whole, in every later one. Mend the code here, and never the archives."""

import json
import tarfile
from pathlib import Path

import pytest

import flareless
from flareless.forecasting.model import MODEL_FORMAT
from flareless.store import schemas
from tests.frozen.freeze import FEATURES, RECIPE, readings

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def thawed(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("readings.json").read_text())


def assert_holds(found, frozen, path=""):
    """A later release may say more."""
    if isinstance(frozen, dict | list):
        assert isinstance(frozen, dict) or len(found) == len(frozen), path
        for key in frozen if isinstance(frozen, dict) else range(len(frozen)):
            assert_holds(found[key], frozen[key], f"{path}/{key}")
    else:
        assert found == (pytest.approx(frozen, rel=1e-6) if isinstance(frozen, float) else frozen), path


def test_todays_formats_have_an_archive():
    with tarfile.open(ARCHIVES[-1]) as archive:
        formats = [json.load(archive.extractfile(name))["format"] for name in ("store/flareless.json", "model.json")]
        folders = {name.replace("nrt/", "").removeprefix("store/") for name in archive.getnames()}
    assert formats == [schemas.FORMAT_VERSION, MODEL_FORMAT]
    assert folders >= {table.folder for table in vars(schemas).values() if isinstance(table, schemas.Table)}


def test_it_gives_the_same_rows_forecasts_and_status(thawed):
    assert thawed["sums"]["dataset"]["rows"] > 100
    assert_holds(readings(), thawed)


def test_its_results_are_drawn_and_its_features_are_not_computed_again(thawed):
    Path("tiny.toml").write_text(RECIPE)
    again = flareless.featurize(store="store", features="hmi,computed,aia171", recipe="tiny.toml", budget=1)
    assert (again.reused, again.calls) == (120, 0)
    assert "physical+mine" in (finding := flareless.report(store="store").finding) and "last changed" not in finding
    assert "Verified forecasts" in Path("report.html").read_text()
    assert flareless.evaluate(FEATURES, store="store", folds=3).rows == thawed["sums"]["dataset"]["rows"]


def test_it_opens_without_being_written_to(thawed):
    def files():
        return {path: path.stat().st_mtime_ns for path in Path("store").rglob("*") if path.name != "status.json"}

    before = files()
    assert flareless.sources(store="store").sources and flareless.status(store="store").records["kept"] == 120
    flareless.export("dataset", "rows.csv", store="store", features=FEATURES)
    assert {path: time for path, time in files().items() if path.is_file()}.items() <= before.items()


def test_its_sources_can_be_corrected_and_removed(thawed):
    def flares():
        return flareless.status(store="store").flares["count"]

    held = flares()
    (extra,) = (one for one in flareless.sources(store="store").sources if one["name"].endswith("more.csv"))
    flareless.remove(extra["id"], store="store")
    assert flares() == held - 1
    Path("new.csv").write_text("peak,class,region\n2012-11-01 10:00,M1.0,11600\n")
    flareless.ingest("flares", "new.csv", store="store")
    status = flareless.status(store="store")
    assert (flares(), status.format, status.records["kept"]) == (held, schemas.FORMAT_VERSION, 120)
    flareless.remove([one["id"] for one in flareless.sources(store="store").sources], store="store")
    status = flareless.status(store="store")
    assert (flares(), status.records["kept"], status.images["records"], status.own_features) == (0, 0, 0, [])


def test_its_canvases_serve_a_new_recipe_without_the_images(thawed):
    Path("other.toml").write_text(RECIPE.replace("tiny", "other").replace("count = 2", "count = 3"))
    result = flareless.featurize(store="store", features="hmi", recipe="other.toml")
    assert result.done == (120 if thawed["status"].get("canvas_bytes") else 0)
