import os
import shutil

import numpy as np
import pandas as pd
import pytest

import flareless
from flareless import FlarelessError
from flareless.archive.simulated import SimulatedSun
from flareless.store import schemas
from flareless.store.store import Store
from tests.command import run, run_json
from tests.rows import write_rows

HOSTILE = "<img src=x onerror=alert(1)>$\\frac$"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return run_json("demo", cwd=tmp_path_factory.mktemp("demo"), env=os.environ | {"PYTHONPATH": os.getcwd()})


def test_the_demo_gives_every_family_and_skill_from_magnetograms(demo):
    assert demo["simulated"] and demo["featurize"]["set_aside"] == 0
    families = {name.split("@")[0]: counts["rows"] for name, counts in demo["featurize"]["families"].items()}
    assert families == dict.fromkeys(("hmi", "computed", "aia171", "aia193", "aia1600"), demo["featurize"]["done"])
    hmi = demo["evaluate"]["results"][0]
    assert hmi["features"] == "hmi" and hmi["metrics"]["peak_tss"]["mean"] > 0.5
    assert "SIMULATED" in run("status", "--store", demo["store"]).stdout


def test_skill_comes_from_structure_and_vanishes_when_flares_are_shuffled(demo, tmp_path):
    size = flareless.evaluate("physical:usflux+physical:area_acr", store=demo["store"], folds=20)
    assert size.metrics["tss"]["low"] < 0.1 and size.metrics["tss"]["mean"] < 0.25
    shutil.copytree(demo["store"], tmp_path / "store", ignore=shutil.ignore_patterns("simulated", schemas.FLARES.name))
    (tmp_path / "flares.csv").write_bytes(
        next(text for name, text in SimulatedSun(shuffled=True).files() if "flares" in name)
    )
    flareless.ingest("flares", tmp_path / "flares.csv", store=tmp_path / "store")
    shuffled = flareless.evaluate("hmi", store=tmp_path / "store", folds=10)
    assert shuffled.positives > 80 and shuffled.metrics["tss"]["low"] < 0 and shuffled.metrics["tss"]["mean"] < 0.15


def test_the_demo_leaves_a_real_store_alone(store):
    Store.open(store, create=True)
    with pytest.raises(FlarelessError, match="holds other data"):
        flareless.demo(store=store)


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_opens_offline_and_fits(demo, opened, width):
    page = opened(demo["report"], width)
    assert f"true skill statistic of {demo['evaluate']['metrics']['tss']['mean']:.2f}" in page.inner_text(".finding")
    assert "simulated" in page.inner_text(".warning")
    captions = " ".join(page.locator("figcaption").all_inner_texts())
    for part in (
        "The timeline of HARP",
        "filters of",
        "canvas",
        "ROC",
        "TSS curve",
        "Precision-recall",
        "by model",
        "by features",
        "lasso coefficients",
        "decay time",
        "Fisher",
    ):
        assert part in captions


def test_the_report_draws_the_harp_asked_for_and_gives_its_figures(demo, tmp_path):
    harp = Store(demo["store"]).table(schemas.RECORDS)["harpnum"].unique()[3].as_py()
    report = flareless.report(tmp_path / "r.html", store=demo["store"], harp=harp)
    (canvas,) = (name for name in report.figures if name.startswith("canvas"))
    assert f"HARP {harp} " in report.captions[canvas] and f"HARP {harp} " in report.captions["timeline"]
    axes = report.figures[canvas].axes[0]
    filled = np.flatnonzero(np.any(axes.images[0].get_array(), axis=0))
    left, right = axes.get_xlim()
    assert left < filled[0] and filled[-1] < right and right - left < 2 * len(filled)
    assert report.to_pandas()["figure"].tolist() == list(report.figures)
    assert report.figures["1-roc"]._repr_png_().startswith(b"\x89PNG")


def test_a_first_report_thins_a_large_store_and_gives_way_to_the_users_own_result(store, tmp_path):
    write_rows(store, harps=40, rows_per_harp=800, step=schemas.SLOT)
    assert "ridge with physical+history" in flareless.report(tmp_path / "r.html", store=store).finding
    assert "was taken every 1h" in (tmp_path / "r.html").read_text()
    flareless.evaluate("history", store=store, folds=3)
    assert "ridge with history" in flareless.report(tmp_path / "r.html", store=store).finding


def test_a_split_in_time_is_described_by_its_test_part(store, tmp_path, opened):
    write_rows(store, harps=80)
    evaluation = flareless.evaluate(store=store, split="time", folds=1, predictions=tmp_path / "p.parquet")
    tested = pd.read_parquet(tmp_path / "p.parquet")
    first, last = (f"{time:%F}" for time in (tested["time"].min(), tested["time"].max()))
    report = flareless.report(tmp_path / "r.html", store=store)
    page = opened(report.path, 360)
    assert f"({first} to {last})" in report.finding and len(tested) < evaluation.rows / 2
    assert f"{len(tested):,} rows from {first} to {last}, of which {tested['label'].sum()} " in page.inner_text("body")
    assert report.figures["1-precision"].axes[0].lines[-1].get_ydata()[0] == pytest.approx(tested["label"].mean())
    misses, alarms = (row.inner_text() for row in page.locator(".worst[open] tbody tr:first-child").all())
    for shown, worst in (
        (misses, evaluation.results[0]["misses"][0]),
        (alarms, tested[tested["label"] == 0].nlargest(1, "probability").iloc[0]),
    ):
        assert f"{worst['probability']:.1%}" in shown and f"HARP {worst['harpnum']}" in shown
    assert evaluation.results[0]["misses"][0]["flare_class"] in misses


@pytest.mark.parametrize("kind", ["pdf", "svg"])
def test_figures_and_scores_are_saved_and_names_stay_text(store, tmp_path, opened, kind):
    write_rows(store)
    (tmp_path / f"{HOSTILE}.csv").write_text(f"peak,class\n2011-01-02 00:00,C1\n2011-01-03 00:00,{HOSTILE}\n")
    flareless.ingest("flares", tmp_path / f"{HOSTILE}.csv", store=store)
    tss = flareless.evaluate(store=store, folds=4).metrics["tss"]["mean"]
    saved = run_json(
        "report", "--store", store, "--out", tmp_path / "r.html", "--figures", tmp_path / "f", "--figure-format", kind
    )
    assert len(saved["files"]) > 10
    assert all(
        path.read_bytes().startswith({"pdf": b"%PDF", "svg": b"<?xml"}[kind]) for path in tmp_path.glob(f"f/*.{kind}")
    )
    assert pd.read_csv(tmp_path / "f/scores.csv").query("section == 1 and metric == 'tss'")[
        "mean"
    ].item() == pytest.approx(tss)
    page = opened(tmp_path / "r.html", 360)
    page.click("text=What was set aside")
    assert page.inner_text("details[open] li").startswith(HOSTILE)


def test_a_store_without_scores_still_gets_a_page(data, store, tmp_path):
    flareless.ingest("images", data / "sharp/harp377", store=store)
    report = flareless.report(tmp_path / "r.html", store=store, harp=377)
    assert "no scores yet" in report.finding and "its flares are unknown" in report.captions["timeline"]
    assert "flares listed" not in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("paper", "published"), [("jonas", {"0.81", "0.43", "0.84", "0.13"}), ("bobra", {"0.76", "0.82"})]
)
def test_each_paper_runs_on_the_real_tables(real_store, tmp_path, opened, paper, published):
    result = flareless.reproduce(paper, store=real_store, out=tmp_path / "r.html", folds=2, start="2013-06-01")
    assert {row["published"] for row in result.comparison} == published
    assert all(row["ours"]["mean"] > 0.4 for row in result.comparison if row["metric"] == "peak_tss")
    assert f"{result.comparison[0]['ours']['mean']:.3f}" in opened(result.report, 360).inner_text("table")
