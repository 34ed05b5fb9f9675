import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

import flareless
from flareless.featurizing import kept_canvases, plan, task
from flareless.featurizing.recipe_file import read_recipes
from flareless.store.contents import canvases
from flareless.store.store import Store
from tests.canvas_stores import BANKS, copy_images, featurize, rows_of, write_recipe
from tests.real_files import load, save


@pytest.fixture
def images(data, tmp_path):
    return copy_images(data, tmp_path / "images")


def in_one_task(root, recipe, keep_canvases=True):
    """What a worker does, without the seconds that starting one takes. Returns the records done."""
    store, families = Store.open(root), [read_recipes(recipe)[0].families[name] for name in BANKS]
    for family in families:
        family.save(store, (recipe.stem,))
    planned = dataclasses.replace(plan.make_plan(store, families), keep_canvases=keep_canvases)
    records = kept_canvases.located(store, families, planned.records)
    return task.run_task(plan.write_tasks(store, "scratch/0", planned, records, np.array([0, len(records)]))[0])


def from_the_files(images, recipe):
    """The rows of a store that has never had a canvas."""
    store = str(images.parent / f"fresh-{recipe.stem}")
    flareless.ingest("images", images, store=store)
    in_one_task(store, recipe, keep_canvases=False)
    assert canvases.stored_bytes(Store(store)) == 0
    return rows_of(store, recipe.stem)


def test_a_second_recipe_needs_no_image_and_gives_the_same_bits(images, any_store, tmp_path):
    small = "[canvas]\nnative = 256\nsize = 64\n"  # It crops HARP 377.
    first, second = write_recipe(tmp_path, "first", 0, small), write_recipe(tmp_path, "second", 1, small)
    expected = from_the_files(images, second)
    flareless.ingest("images", images, store=any_store)
    in_one_task(any_store, first)
    size = canvases.stored_bytes(Store(any_store))
    shutil.rmtree(images)
    estimate = featurize(any_store, second, dry_run=True).estimate
    assert size / 2 < estimate.bytes < size
    assert featurize(any_store, second).families["hmi@second"] == {"rows": 5, "cropped": 1}
    assert rows_of(any_store, "second") == expected
    assert sum("no 171 Å frame" in (reason or "") for _, _, reason in expected.values()) == 4
    assert canvases.stored_bytes(Store(any_store)) == size


def test_changed_files_and_damaged_canvases_are_drawn_again(images, store, tmp_path):
    first, second, third = (write_recipe(tmp_path, name, seed) for seed, name in enumerate(["one", "two", "three"]))
    flareless.ingest("images", images, store=store)
    in_one_task(store, first)
    changed = next(images.glob("2012/*.1441.*Br.fits"))
    pixels, header = load(changed)
    changed.unlink()
    save(changed, pixels * 2, header)
    for path in Path(store).glob("canvases/*/*.pixels"):
        content = bytearray(path.read_bytes())
        content[100] ^= 1
        path.write_bytes(content)
    flareless.ingest("images", images, store=store)
    in_one_task(store, second)
    assert rows_of(store, "two") == from_the_files(images, second)
    expected = from_the_files(images, third)
    shutil.rmtree(images)
    in_one_task(store, third)
    assert rows_of(store, "three") == expected


def test_other_canvas_settings_are_not_served(images, store, tmp_path):
    whole = write_recipe(tmp_path, "whole", more='[canvas]\nbox = "whole"\n')
    flareless.ingest("images", images, store=store)
    in_one_task(store, write_recipe(tmp_path, "current"))
    in_one_task(store, whole)
    assert rows_of(store, "whole") == from_the_files(images, whole) != rows_of(store, "current")


def test_a_file_that_was_out_of_reach_leaves_no_canvas(images, store, tmp_path):
    flareless.ingest("images", images, store=store)
    (images / "aia").rename(tmp_path / "away")
    in_one_task(store, write_recipe(tmp_path, "first"))
    (tmp_path / "away").rename(images / "aia")
    in_one_task(store, write_recipe(tmp_path, "second"))
    assert rows_of(store, "second") == from_the_files(images, tmp_path / "second.toml")


def test_the_canvases_of_removed_files_never_come_back(images, store, tmp_path):
    flareless.ingest("images", images, store=store)
    in_one_task(store, write_recipe(tmp_path, "first"))
    flareless.remove([images / "aia", images / "2012"], store=store)
    canvases.discard_unused(Store(store))
    shutil.rmtree(images / "377")  # What is left of this record is its stored canvas.
    in_one_task(store, write_recipe(tmp_path, "second", 1))
    assert [(family, harp) for (family, harp, _), row in rows_of(store, "second").items() if not row[2]] == [
        ("hmi", 377)
    ]
    assert flareless.export("canvases", tmp_path / "out", store=store).rows == 1
    assert list(flareless.CanvasDataset(tmp_path / "out").shapes) == ["hmi"]
    flareless.remove(images, store=store)
    canvases.discard_unused(Store(store))
    assert canvases.stored_bytes(Store(store)) == 0


def test_a_task_that_holds_too_much_hands_back_the_rest(images, store, tmp_path, monkeypatch):
    flareless.ingest("images", images, store=store)
    monkeypatch.setattr(kept_canvases, "MOST_BYTES_HELD", 1000)
    assert in_one_task(store, write_recipe(tmp_path, "first")) == 1
    assert {harpnum for _, harpnum, _ in rows_of(store, "first")} == {377}
