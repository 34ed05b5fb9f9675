"""Copies of files, files that go or are removed, frames of several kinds, and shards."""

import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

import flareless
from flareless import FlarelessError
from flareless.featurizing import inputs, plan, task
from flareless.featurizing.recipe_file import read_recipes
from flareless.store import columns, schemas
from flareless.store.contents import feature_rows
from flareless.store.storage.entry import new_name
from flareless.store.store import Store
from tests.real_files import load, save


def featurize_here(store, recipe, family):
    """What `featurize` does, in this process. Returns the values in force, and the reasons."""
    opened, family = Store.open(store), read_recipes(recipe)[0].families[family]
    family.save(opened, ("small",))
    planned = plan.make_plan(opened, [family])
    inputs.keep_kinds(opened, planned.frame_rules, planned.frames, columns.array(planned.records, "time"))
    missing = planned.missing(feature_rows.index(opened))
    if len(missing):
        task.run_task(plan.write_tasks(opened, "scratch/0", planned, missing, np.array([0, len(missing)]))[0])
    return in_force(opened, family)


def in_force(store, family):
    rows = feature_rows.index(store).get(family.hash, feature_rows.NO_ROWS)
    return feature_rows.values(store, rows, family.width), set(rows["reason"].drop_null().to_pylist())


def rewrite(paths, change, **cards):
    for path in paths:
        pixels, header = load(path)
        header.update(cards)
        save(path, change(pixels.astype(np.float32)), header)


def test_any_intact_copy_is_used_and_a_failure_to_read_displaces_nothing(sun, tmp_path, recipe):
    shutil.copytree(tmp_path / "images", tmp_path / "copy", copy_function=shutil.copyfile)
    flareless.ingest("images", tmp_path / "copy", store=sun)
    shutil.rmtree(tmp_path / "copy")
    good = {family: featurize_here(sun, recipe(), family) for family in ("computed", "hmi", "aia171")}
    assert all(np.isfinite(values).all() and not reasons for values, reasons in good.values())

    flareless.remove(tmp_path / "copy", store=sun)
    good = {family: featurize_here(sun, recipe(), family)[0] for family in good}
    for path in tmp_path.glob("images/*"):
        path.write_bytes(path.read_bytes()[: 100 if "171" in path.name or ".1." in path.name else -5000])
    flareless.ingest("images", tmp_path / "images", store=sun)
    for family, values in good.items():
        kept, reasons = featurize_here(sun, recipe(), family)
        np.testing.assert_array_equal(kept, values)
        assert reasons and all(reason.endswith("the earlier values are kept") for reason in reasons)


def test_removed_images_take_their_rows_along_and_deleted_ones_do_not(sun, tmp_path, recipe):
    family = read_recipes(recipe())[0].families["computed"]
    first, _ = featurize_here(sun, recipe(), "computed")
    (tmp_path / "wrong").mkdir()
    for path in tmp_path.glob("images/*720s.2.*.Br.fits"):
        shutil.copy(path, tmp_path / "wrong")
    rewrite(tmp_path.glob("wrong/*"), lambda pixels: 2 * pixels)
    flareless.ingest("images", tmp_path / "wrong", store=sun)
    assert (featurize_here(sun, recipe(), "computed")[0][:, 0] > 1.9 * first[:, 0]).sum() == 6
    third = list(tmp_path.glob("images/*720s.3.*"))
    shutil.rmtree(tmp_path / "images")

    flareless.remove(tmp_path / "wrong", store=sun)
    np.testing.assert_array_equal(in_force(Store.open(sun), family)[0], first)
    flareless.remove(third, store=sun)
    assert set(feature_rows.index(Store.open(sun))[family.hash]["harpnum"].to_pylist()) == {1, 2, 4}
    flareless.remove(tmp_path / "images", store=sun)
    assert feature_rows.index(Store.open(sun)) == {}


@given(st.lists(st.sampled_from(["values", "no frame", "damaged", "away"]), min_size=1, max_size=5))
def test_the_row_in_force_is_the_last_one_that_was_read(tmp_path_factory, attempts):
    store, expected = Store(str(tmp_path_factory.mktemp("rows"))), np.nan
    for number, attempt in enumerate(attempts):
        marks = {"damaged": feature_rows.unread(7), "away": feature_rows.TRY_AGAIN}
        cells = {"harpnum": [1], "time": [0], "recipe": ["r"], "inputs": [marks.get(attempt, 7)], "cropped": [False]}
        cells |= {"computed": [attempt == "values"], "values": [[number] if attempt == "values" else []]}
        feature_rows.write(store, new_name(), [columns.build(schemas.FEATURE_ROWS, cells)])
        expected = {"values": number, "no frame": np.nan}.get(attempt, expected)
    rows = feature_rows.index(store)["r"]
    np.testing.assert_equal(feature_rows.values(store, rows, 1).item(), expected)
    assert feature_rows.is_current(columns.array(rows, "inputs"), np.uint64(7)) == (attempts[-1] != "away")


@pytest.mark.parametrize(
    ("family", "files", "factor", "cards"),
    [
        ("aia171", "aia.171*", 1 / 2, {"BUNIT": "DN / s", "PIXLUNIT": "DN"}),
        ("aia171", "aia.171*", 1 / 2, {"BUNIT": "ct pix-1 s-1"}),
        ("aia171", "aia.171*", 1, {"WAVELNTH": 17.1, "WAVEUNIT": "nm"}),
        ("hmi", "*.B?.fits", 1e-4, {"BUNIT": "T"}),
    ],
)
def test_a_unit_that_the_header_states_gives_the_same_features(sun, tmp_path, recipe, family, files, factor, cards):
    before, _ = featurize_here(sun, recipe(), family)
    rewrite(tmp_path.glob(f"images/{files}"), lambda pixels: factor * pixels, **cards)
    assert flareless.ingest("images", tmp_path / "images", store=sun).set_aside == 0
    after, reasons = featurize_here(sun, recipe(), family)
    np.testing.assert_allclose(after, before, rtol=1e-4, atol=1e-5)
    assert not reasons and len(feature_rows.every_row(Store.open(sun))) == 48


@pytest.mark.parametrize("mark", [{"DEG_COR": 0.9}, {"HISTORY": "Corrected for degradation"}])
def test_a_frame_that_is_already_corrected_is_not_corrected_again(sun, tmp_path, recipe, mark):
    uncorrected, _ = featurize_here(sun, recipe('[aia]\ncalibration = "none"', "none"), "aia171")
    assert not np.allclose(featurize_here(sun, recipe(), "aia171")[0], uncorrected, rtol=1e-4)
    rewrite(tmp_path.glob("images/aia.171*"), lambda pixels: pixels, **mark)
    flareless.ingest("images", tmp_path / "images", store=sun)
    np.testing.assert_allclose(featurize_here(sun, recipe(), "aia171")[0], uncorrected, rtol=1e-6)


def test_frames_of_two_kinds_never_share_a_recipe(sun, tmp_path, recipe):
    frames = sorted(tmp_path.glob("images/aia.171*"))
    flareless.remove(frames[2:], store=sun)
    first, _ = featurize_here(sun, recipe(), "aia171")
    for path in frames[2:]:
        finer = {f"CRPIX{axis}": 2 * fits.getval(path, f"CRPIX{axis}") - 0.5 for axis in "12"}
        rewrite([path], lambda pixels: np.kron(pixels, np.ones((2, 2), "f4")), CDELT1=2.4, CDELT2=2.4, **finer)
    flareless.ingest("images", frames[2:], store=sun)
    np.testing.assert_array_equal(featurize_here(sun, recipe(), "aia171")[0], first)
    other, [reason] = featurize_here(sun, recipe('[aia]\nframes = "2.4"', "finer"), "aia171")
    assert (np.isnan(other[:, 0]) != np.isnan(first[:, 0])).all() and 'frames = "4.8"' in reason


def test_shards_that_run_at_once_do_each_record_once(sun, tmp_path, exported):
    (tmp_path / "one.py").write_text("def one(record):\n    return record.harpnum")
    command = [sys.executable, "-m", "flareless", "featurize", "--store", sun, "--features", tmp_path / "one.py"]
    shards = [subprocess.Popen([*command, "--workers", "1", "--shard", f"{number}/3"]) for number in range(3)]
    assert [shard.wait() for shard in shards] == [0] * 3
    assert len(feature_rows.every_row(Store.open(sun))) == 24
    table = exported(sun, "one").reset_index()
    assert len(table) == 24 and (table["one"] == table["harpnum"]).all()


@pytest.mark.parametrize("minutes", [12, 96, 1440])
def test_shards_are_even_at_any_cadence(minutes):
    records = pa.table({"time": 1_300_000_000_000 + np.arange(8000) * minutes * 60_000})
    sizes = [len(plan.Plan([], records, records, records).shard(number, 8).records) for number in range(8)]
    assert sum(sizes) == 8000 and max(sizes) < 1100


@pytest.mark.parametrize("shard", ["8/8", "1", "-1/2", "0/0", "a/b"])
def test_a_shard_that_does_not_exist_is_refused(store, shard):
    with pytest.raises(FlarelessError, match="K from 0"):
        flareless.featurize(store=store, shard=shard)


def test_a_stored_recipe_goes_on_without_its_file(sun, recipe):
    featurize_here(sun, recipe(), "hmi")
    recipe().unlink()
    for options in ({"recipe": "small"}, {"recipe": "sm*"}, {"features": "hmi@small"}):
        assert flareless.featurize(store=sun, **options).families == {"hmi@small": {"rows": 24, "cropped": 0}}
    with pytest.raises(FlarelessError, match=r"smal is no file.*stored \(small\)"):
        flareless.featurize(store=sun, recipe="smal")
