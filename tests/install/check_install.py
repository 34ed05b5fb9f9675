"""The package as users get it. `make check-install` runs this file; its name keeps it out of `make test`.

oldest: a wheel of the tracked files, on the first Python of the classifiers, with each dependency at its lower bound.
newest: a git URL of HEAD, on the last Python of the classifiers, with the latest dependencies.
"""

import os
import re
import shlex
import shutil
import tarfile
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import flareless
from tests import oracles
from tests.install.environments import PROJECT, ROOT, UV, Route, declared, find_python, tool
from tests.real_files import SEGMENTS, load, stem_377
from tests.services import NRT, JsocServer, NoaaServers

PYTHONS = sorted(re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"])), key=Version)
# What the README's examples leave in a clone.
LITTER = ("sun/store.json", "sharps/a.Br.fits", "features.parquet", "hek.csv", "flareless/__pycache__/a.nbi")
IBM_ACCOUNT = {"IBMCLOUD_API_KEY": "dummy-key", "IBMCLOUD_REGION": "us-south", "FLARELESS_CE_PROJECT": "dummy"}


@pytest.fixture(scope="session")
def tracked():
    return {name for name in tool("git", "ls-files", cwd=ROOT).splitlines() if (ROOT / name).exists()}


@pytest.fixture(scope="session")
def dist(tracked, tmp_path_factory):
    """The sdist of a littered copy of the checkout, and the wheel of that sdist."""
    copy, out = tmp_path_factory.mktemp("copy"), tmp_path_factory.mktemp("dist")
    for name in (*tracked, *LITTER):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes((ROOT / name).read_bytes() if name in tracked else b"litter")
    tool(*UV, "build", "--sdist", "--out-dir", out, copy)
    shutil.rmtree(copy)
    (sdist,) = out.glob("*.tar.gz")
    tool(*UV, "build", "--wheel", "--out-dir", out, sdist)
    (wheel,) = out.glob("*.whl")
    return {"sdist": sdist, "wheel": wheel}


@pytest.fixture(scope="session", params=["oldest", "newest"])
def route(request, tmp_path_factory):
    version = PYTHONS[0 if request.param == "oldest" else -1]
    if not (python := find_python(version, tmp_path_factory.mktemp("python") / version)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no Python {version}; install it, or micromamba")
    if request.param == "oldest":
        return Route(python, request.getfixturevalue("dist")["wheel"].as_uri(), "lowest-direct")
    return Route(python, f"git+{ROOT.as_uri()}@{tool('git', 'rev-parse', 'HEAD', cwd=ROOT)}", "highest")


@pytest.fixture(scope="session")
def base(route, tmp_path_factory):
    return route.install(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def sun(base, data):
    """A store of the real tables."""
    base.run("ingest", "keywords", data / "keywords/sharp_cea_720s_2010-2014.tar.gz", "--store", "sun")
    base.run("ingest", "flares", data / "flares/hek_2010-2019.csv", "--store", "sun")
    base.run("ingest", "regions", data / "regions/all_harps_with_noaa_ars.txt", "--store", "sun")
    return ("--store", "sun")


def assert_bounds_are_met_exactly(installed, requirements):
    versions = installed.versions()
    bounds = {
        one.name: Version(bound.version)
        for one in map(Requirement, requirements)
        for bound in one.specifier
        if bound.operator == ">="
    }
    assert {name: Version(versions[name]) for name in bounds} == bounds


def test_the_wheel_holds_the_package_with_its_data_files(dist, tracked):
    with zipfile.ZipFile(dist["wheel"]) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    to_deploy = {name for name in tracked if name.startswith("lambdas/") or name.endswith((".tf", "stack.yaml"))}
    package = {name for name in tracked if name.startswith("flareless/")}
    assert held == package | {f"flareless/deployment/files/{name}" for name in to_deploy}
    files = ("recipes/paper.toml", "recipes/gabor.toml", "reporting/page.html", "forecasting/desk/page.html")
    assert held >= {f"flareless/{name}" for name in (*files, "forecasting/shipped_model.json", "py.typed")}


def test_the_sdist_holds_no_data_and_no_litter(dist, tracked):
    with tarfile.open(dist["sdist"]) as sdist:
        sizes = {member.name.partition("/")[2]: member.size for member in sdist if member.isfile()}
    assert set(sizes) - tracked == {"PKG-INFO"}
    assert {"LICENSE", "CITATION.cff"} <= set(sizes)
    assert not [name for name in sizes if name.endswith((".fits", ".csv", ".parquet", ".gz", ".zip", ".xlsx", ".npy"))]
    large = {name: size for name, size in sizes.items() if size > 200_000}
    assert all(size < 1_000_000 and re.search("shipped_model|tests/frozen", name) for name, size in large.items()), (
        large
    )


def test_the_environment_is_the_one_intended(base, route):
    code = "import sys, flareless; print('%d.%d' % sys.version_info[:2], flareless.__file__, sep='\\n')"
    version, path = base.execute("python", "-c", code).stdout.splitlines()
    assert Path(path).is_relative_to(base.bin.parent) and not base.work.is_relative_to(ROOT)
    assert not (base.work.parent / "shared").exists()
    assert not {"openpyxl", "ibm-code-engine-sdk", "pytest"} & set(base.versions())
    if route.resolution == "highest":
        assert version == PYTHONS[-1]
    else:
        assert f">={version}" == PROJECT["requires-python"]
        assert_bounds_are_met_exactly(base, declared())


def test_every_command_has_help(base):
    assert base.run("--version").stdout.strip() == PROJECT["version"]
    commands = re.findall(r"^  (\w+) ", base.run("--help").stdout.partition("Commands:")[2], re.MULTILINE)
    assert {"demo", "featurize", "forecast"} <= set(commands) <= set(flareless.__all__)
    for command in commands:
        shown = base.run(command, "--help").stdout
        assert f"flareless {command}" in shown and "--store" in shown


def test_the_demo(base):
    result = base.json("demo")
    assert result["featurize"]["done"] > 0 == result["featurize"]["remaining"]
    scores = {one["features"]: one["metrics"]["roc_auc"]["mean"] for one in result["evaluate"]["results"]}
    assert scores["hmi"] > 0.7
    assert "data:image/" in (base.work / "flareless-demo.html").read_text()


def test_real_images_give_the_features_of_the_definition(base, data, any_store):
    store = ("--store", any_store)
    base.run("ingest", "images", data / "sharp/harp377", *store)
    assert base.json("featurize", *store)["done"] == 1
    base.run("export", "features", "features.parquet", *store)
    row = pd.read_parquet(base.work / "features.parquet").squeeze()
    some = np.arange(0, 1024, 101)
    filters = flareless.random_filters(1024, 9, 14)[some]
    expected = oracles.bank_features(oracles.hmi_canvas(stem_377(data)), filters)
    oracles.assert_halves_agree(row[[f"hmi_{at:04d}" for at in (*some, *(some + 1024))]].to_numpy(float), expected)
    assert row["computed_totusjh"] == pytest.approx(load(f"{stem_377(data)}.Br.fits")[1]["TOTUSJH"], rel=1e-4)
    assert base.json("status", *store)["images"]["records"] == 1


def test_evaluate_and_report_on_the_real_tables(base, sun):
    result = base.json("evaluate", *sun, "--end", "2011-10-01", "--folds", 5)
    assert result["metrics"]["roc_auc"]["mean"] > 0.85
    base.run("report", *sun, "--out", "report.html", "--figures", "figures")
    assert "data:image/" in (base.work / "report.html").read_text()
    assert {path.read_bytes()[:4] for path in (base.work / "figures").glob("*.pdf")} == {b"%PDF"}


def test_a_feature_from_a_function(base, sun):
    (base.work / "mine.py").write_text("def mean(records):\n    return records.usflux.rolling('6h').mean()\n")
    assert base.json("ingest", "features", "mine.py", *sun)["counts"]["records_with_values"] > 700_000
    result = base.json("evaluate", *sun, "--features", "mean", "--end", "2011-10-01", "--folds", 5)
    assert result["metrics"]["roc_auc"]["mean"] > 0.8


def test_reproduce(base, sun):
    result = base.json("reproduce", "bobra", *sun, "--start", "2011-01-01", "--end", "2011-10-01", "--folds", 2)
    assert max(row["ours"]["mean"] for row in result["comparison"] if "tss" in row["metric"].lower()) > 0.5


def test_the_shipped_model_points_to_the_region_of_the_first_x_flare(base, sun):
    at = ("forecast", *sun, "--at", "2011-02-14T12:00")
    rows = [row for row in base.json(*at)["forecasts"] if (row["goes_class"], row["horizon_h"]) == ("M", 24)]
    chances = {row["harpnum"]: row["probability"] for row in rows}
    assert 1 > chances.pop(None) >= chances[377] == max(chances.values()) > 0.3
    assert "11158" in base.run(*at, "--format", "html").stdout


def test_train_forecast_and_verify(base, sun):
    base.run("train", *sun, "--horizon", 24, "--start", "2011-01-01", "--end", "2012-01-01", "--out", "model.json")
    period = ("--start", "2012-01-01", "--end", "2012-08-01")
    base.run("forecast", *sun, "--model", "model.json", *period, "--format", "csv", "--out", "forecasts.csv")
    scores = {(one["scope"], one["goes_class"]): one for one in base.json("verify", "forecasts.csv", *sun)["scores"]}
    assert scores["regions", "C"]["metrics"]["bss"]["mean"] > 0.2


def test_fetch_and_a_live_forecast(base, data, store):
    files = {name: Path(f"{stem_377(data)}.{name}.fits").read_bytes() for name in SEGMENTS}
    header = load(f"{stem_377(data)}.Br.fits")[1]
    keywords = {name: value for name, value in header.items() if name not in ("HARPNUM", "T_REC")}
    now = datetime.now(UTC).replace(tzinfo=None, minute=0, second=0, microsecond=0)
    with JsocServer() as jsoc, NoaaServers() as noaa:
        jsoc.add_sharp(377, "2011-02-15T02:00", files=files, **keywords)
        noaa.add("2011-02-15T01:56", "X2.2", 11158)
        base.run("fetch", "--start", "2011-02-15", "--end", "2011-02-16", "--images", "--store", store)
        jsoc.add_sharp(9001, now - timedelta(hours=2), series=NRT, **keywords | {"NOAA_ARS": "14600"})
        noaa.add(now - timedelta(hours=9), "M3.0", 14600)
        region = base.json("forecast")["targets"][1]
    held = base.json("status", "--store", store)
    assert (held["records"]["kept"], held["images"]["records"], held["flares"]["classes"]["X"]) == (1, 1, 1)
    assert (region["harpnum"], region["basis"]) == (9001, "physical+history+sunspots")


def test_doctor_finds_that_nothing_is_deployed_on_aws(base, bucket):
    assert "flareless deploy aws" in base.run("doctor", "--store", bucket, status=1).stderr


def ingest_excel(installed, **options):
    flares = pd.DataFrame({"peak": ["2011-02-15 01:56"], "class": ["X2.2"], "region": [11158]})
    flares.to_excel(installed.work / "flares.xlsx", index=False)
    return installed.run("ingest", "flares", "flares.xlsx", "--store", "excel", **options)


def assert_both_extras_work(installed):
    ingest_excel(installed)
    assert installed.json("status", "--store", "excel")["flares"]["classes"]["X"] == 1
    # The SDK gets as far as the endpoint, where nothing listens.
    doctor = installed.run("doctor", "--backend", "ibm", "--store", "excel", status=1, **IBM_ACCOUNT)
    assert "Code Engine did not answer" in doctor.stderr


def test_a_missing_extra_names_a_command_that_mends_it(route, data, tmp_path):
    installed = route.install(tmp_path)
    installed.run("ingest", "images", data / "sharp/harp377", "--store", "images")
    ibm = ("--backend", "ibm", "--store", "images")
    refusals = [
        ingest_excel(installed, status=1),
        installed.run("doctor", *ibm, status=1),
        installed.run("featurize", *ibm, "--budget", 1, status=1),
    ]
    for command in dict.fromkeys(re.search(r"`(pip install .+?)`", done.stderr)[1] for done in refusals):
        assert "flareless" not in command, "the package is on no index, so its name could fetch a stranger's"
        program, *arguments = shlex.split(command)
        tool(installed.bin / program, *arguments, cwd=installed.work)
    assert_both_extras_work(installed)


def test_the_extras_install_by_name(route, tmp_path):
    extras = ("excel", "ibm")
    installed = route.install(tmp_path, extras)
    if route.resolution == "lowest-direct":
        assert_bounds_are_met_exactly(installed, declared(extras))
    assert_both_extras_work(installed)
