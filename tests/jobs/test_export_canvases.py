import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import flareless
from flareless import FilterBank, FlarelessError, random_filters
from flareless.jobs.canvas_file import CanvasDataset
from tests import oracles
from tests.canvas_stores import copy_images, featurize, rows_of, write_recipe
from tests.command import run
from tests.real_files import stem_377


@pytest.fixture(scope="module")
def folder(data, tmp_path_factory):
    """A store whose images are gone, and whose flare list ends with 2011."""
    folder = tmp_path_factory.mktemp("canvases")
    store = folder / "store"
    flareless.ingest("images", copy_images(data, folder / "images"), store=store)
    flareless.ingest("regions", data / "regions/all_harps_with_noaa_ars.txt", store=store)
    header, *flares = (data / "flares/hek_2010-2019.csv").read_text().splitlines()
    (folder / "flares.csv").write_text("\n".join([header, *(line for line in flares if "2011-" in line)]))
    flareless.ingest("flares", folder / "flares.csv", store=store)
    featurize(store, [write_recipe(folder, "first"), write_recipe(folder, "second", 1)])
    shutil.rmtree(folder / "images")
    assert "Wrote 5 rows" in run("export", "canvases", folder / "out", "--store", store, "--goes-class", "C").stdout
    return folder


def test_an_item_is_what_the_filters_saw(data, folder):
    exported, rows = CanvasDataset(folder / "out"), rows_of(folder / "store", "first")
    np.testing.assert_allclose(exported[0]["hmi"], oracles.hmi_canvas(stem_377(data), "bitmap"), atol=0.01)
    banks = {"hmi": FilterBank(random_filters(8, 9, 14), 100), "aia171": FilterBank(random_filters(8, 1, 6), 50)}
    for item in exported:
        for name, bank in banks.items():
            values, _, reason = rows[name, item["harpnum"], pd.Timestamp(item["time"], unit="ms", tz="UTC")]
            assert np.isnan(item[name]).all() if reason else bank.features(item[name]).tobytes() == values
    assert exported.records["has_aia171"].tolist() == [True, False, False, False, False]


def test_labels_and_groups_are_those_of_the_dataset_and_unknown_stays_unknown(folder):
    options = {"store": folder / "store", "features": "hmi@first", "goes_class": "C", "groups": True}
    flareless.export("dataset", folder / "dataset.parquet", **options)
    names = ["harpnum", "time", "label", "group"]
    expected, exported = pd.read_parquet(folder / "dataset.parquet")[names], CanvasDataset(folder / "out")
    assert exported.records[names].dropna().values.tolist() == expected.values.tolist()
    np.testing.assert_array_equal([item["label"] for item in exported], [1, *[np.nan] * 4])


def test_pixels_stay_on_the_disk(folder):
    before = pa.total_allocated_bytes()
    exported = CanvasDataset(folder / "out/canvases.arrow")
    assert pa.total_allocated_bytes() - before < 10_000 and len(pickle.dumps(exported)) < 1000
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(exported))[-1]["hmi"], exported[4]["hmi"])


def test_pytorch_loads_shuffled_batches_in_workers(folder):
    torch = pytest.importorskip("torch")
    exported = CanvasDataset(folder / "out")
    (batch,) = torch.utils.data.DataLoader(exported, batch_size=5, shuffle=True, num_workers=1)
    assert batch["hmi"].shape == (5, 9, 256, 256) and batch["label"].dtype == batch["hmi"].dtype == torch.float32
    np.testing.assert_array_equal(batch["hmi"][batch["harpnum"] == 377][0], exported[0]["hmi"])


def test_canvases_that_were_not_kept_are_drawn_from_the_files_that_are_left(data, folder, store, tmp_path):
    images, out = copy_images(data, tmp_path / "images"), tmp_path / "out.arrow"
    flareless.ingest("images", images, store=store)
    featurize(store, write_recipe(tmp_path, "first"), harp=[377, 1441], keep_canvases=False)
    shutil.rmtree(images / "2012")
    result = flareless.export("canvases", out, store=store)
    assert (result.rows, sum(result.reasons.values())) == (1, 2)
    for name in ("hmi", "aia171"):
        np.testing.assert_array_equal(CanvasDataset(out)[0][name], CanvasDataset(folder / "out")[0][name])
    with pytest.raises(FlarelessError, match="no canvas was kept, and none can be drawn again"):
        flareless.export("canvases", tmp_path / "none.arrow", store=store, start="2012-01-01")
    assert not (tmp_path / "none.arrow").exists()


@pytest.mark.parametrize(
    ("out", "options", "cause"),
    [
        ("out.npz", {}, "ends in .arrow, or a folder"),
        ("out.arrow", {"features": "physical"}, "canvases of .*hmi.*, and none of physical"),
        ("out.arrow", {"start": "2020-01-01"}, "no record of this period has a canvas"),
        ("out.arrow", {"recipe": "third"}, "fits 0 recipes"),
    ],
)
def test_a_refusal_names_its_cause(folder, out, options, cause):
    with pytest.raises(FlarelessError, match=cause):
        flareless.export("canvases", folder / out, store=folder / "store", **options)


def test_another_file_is_refused(folder):
    with pytest.raises(FlarelessError, match="not a file from `flareless export canvases`"):
        CanvasDataset(folder / "flares.csv")


@pytest.mark.parametrize(("number", "needs", "made"), [(0, "torch", "pixels"), (1, "pyarrow", "canvas")])
def test_the_manuals_examples_give_the_canvas_of_harp_377(folder, monkeypatch, number, needs, made):
    pytest.importorskip(needs)
    monkeypatch.chdir(folder / "out")
    manual, names = (Path(__file__).parents[2] / "docs/canvases.md").read_text(), {}
    exec(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[number], names)
    np.testing.assert_array_equal(np.asarray(names[made]).reshape(9, 256, 256), CanvasDataset(".")[0]["hmi"])
