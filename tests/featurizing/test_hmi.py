import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flareless
from flareless import FlarelessError, random_filters
from tests import oracles
from tests.command import run, run_json
from tests.real_files import HARP_377, SEGMENTS, copy_377, load, save, stem_377


def counts(result):
    return result.done, result.reused, result.set_aside, result.remaining


def test_make_featurize_gives_the_papers_features_of_harp_377(data, any_store, exported):
    variables = {"VENV": sys.prefix, "STORE": any_store, "IMAGES": data / "sharp/harp377"}
    make = ["make", "--old-file=install", "featurize", *(f"{name}={value}" for name, value in variables.items())]
    done = subprocess.run(make, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "1 done, 0 reused" in done.stdout, done.stdout + done.stderr
    table = exported(any_store, None)
    assert table.index.tolist() == [(377, pd.Timestamp("2011-02-15 01:59:26Z"))]
    some = np.arange(0, 1024, 37)
    expected = oracles.bank_features(oracles.hmi_canvas(stem_377(data)), random_filters(1024, 9, 14)[some])
    oracles.assert_halves_agree(table[[f"hmi_{index:04d}" for index in (*some, *(some + 1024))]].to_numpy(), expected)
    assert table["computed_totusjh"].item() == pytest.approx(table["totusjh"].item(), rel=1e-4)
    again = run_json("featurize", "--store", any_store)
    assert [again[name] for name in ("done", "reused", "set_aside", "remaining", "cost_usd")] == [0, 1, 0, 0, 0]


def test_damaged_records_are_set_aside_and_the_rest_match_numpy(data, any_store, recipe, exported):
    flareless.ingest("images", [data / "sharp/march2012", data / "sharp/damaged"], store=any_store)
    options = {"store": any_store, "features": "hmi", "recipe": recipe(), "mask": "bitmap"}
    assert counts(flareless.featurize(**options)) == (12, 0, 8, 0)
    assert counts(flareless.featurize(**options)) == (0, 12, 8, 0)
    for (harpnum, time), values in exported(any_store, "hmi").iterrows():
        stem = data / f"sharp/march2012/hmi.sharp_cea_720s.{harpnum}.{time + pd.Timedelta(34, 's'):%Y%m%d_%H%M%S}_TAI"
        oracles.assert_halves_agree(
            values, oracles.bank_features(oracles.hmi_canvas(stem, "bitmap"), random_filters(16, 9, 14))
        )
    shown = run("status", "--store", any_store).stdout
    assert "HARP 1449 2012-03-06T20:23:26Z: Bp: the file is cut short" in shown
    assert "HARP 1446 2012-03-06T14:23:26Z: Br: no such segment" in shown
    assert "rejected: QUALITY" in shown


def test_odd_records_get_features_or_a_cause(data, tmp_path, store, recipe, exported):
    def limb(segment, pixels):
        return np.where(np.arange(744) < 342, np.nan, pixels) if segment.startswith(("B", "mag")) else pixels

    folder = tmp_path / "images"
    stems = {
        1: copy_377(data, folder, 1, limb),
        2: copy_377(data, folder, 2, lambda segment, pixels: pixels * (segment != "bitmap")),
        3: copy_377(data, folder, 3, lambda _, pixels: np.tile(pixels, (1, 2))),
    }
    copy_377(data, folder, 4, lambda segment, pixels: pixels[1:] if segment == "Bp" else pixels)
    copy_377(data, folder, 5, lambda segment, pixels: None if segment == "conf_disambig" else pixels)
    copy_377(data, folder, 6, CTYPE1="HPLN-TAN")
    copy_377(data, folder, 7, OBS_VR=-3500.5)
    shutil.copy(data / "aia/harp377/sdo-hmi_2011-02-14_20-34-12.fits", folder)
    assert any("CCD" in reason for reason in flareless.ingest("images", folder, store=store).reasons)
    result = flareless.featurize(store=store, recipe=recipe())
    assert counts(result) == (4, 0, 3, 0)
    assert result.families["hmi@small"] == {"rows": 3, "cropped": 1}
    for cause in ("differ in shape: Br 744 × 377, Bp 744 × 376", "try --mask bitmap", "OBS_VR"):
        assert any(cause in reason for reason in result.reasons), cause
    table = exported(store, "hmi+computed").droplevel("time")
    for harpnum, stem in stems.items():
        expected = oracles.bank_features(oracles.hmi_canvas(stem), random_filters(16, 9, 14))
        oracles.assert_halves_agree(table.filter(like="hmi").loc[harpnum], expected)
    assert table.loc[1].notna().all()
    assert table.loc[2, "computed_usflux"] == 0 and np.isnan(table.loc[2, "computed_meangam"])
    assert table.loc[5].dropna().index.tolist() == ["computed_r_value", "computed_area_acr"]


def test_a_segment_without_keywords_waits_for_its_row(data, tmp_path, store, recipe, exported):
    for segment in SEGMENTS:
        pixels, header = load(f"{stem_377(data)}.{segment}.fits")
        save(tmp_path / "bare/377/20110215_020000_TAI" / f"{segment}.fits", pixels)
    flareless.ingest("images", tmp_path / "bare", store=store)
    result = flareless.featurize(store=store, recipe=recipe())
    assert counts(result) == (0, 0, 1, 0) and "keyword row" in next(iter(result.reasons))
    names = ["HARPNUM", "T_REC", "QUALITY", "OBS_VR", "CDELT1", "RSUN_REF", "RSUN_OBS", "DSUN_OBS"]
    for given, families in ((names[:-1], [0, 1]), (names, [1, 1])):
        pd.DataFrame([{name: header[name] for name in given}]).to_csv(tmp_path / "row.csv", index=False)
        flareless.ingest("keywords", tmp_path / "row.csv", store=store)
        result = flareless.featurize(store=store, recipe=recipe())
        assert [family["rows"] for family in result.families.values()] == families
        assert any("lack DSUN_OBS" in reason for reason in result.reasons) == (given != names)
    assert exported(store, "computed")["computed_usflux"].item() == pytest.approx(header["USFLUX"], rel=1e-4)


def test_a_changed_file_redoes_only_its_rows_and_a_lost_one_keeps_them(data, tmp_path, store, recipe, exported):
    for harpnum in (377, 378):
        copy_377(data, tmp_path / "images", harpnum)
    flareless.ingest("images", tmp_path / "images", store=store)
    flareless.featurize(store=store, recipe=recipe())
    before, br = exported(store, "computed")["computed_usflux"], tmp_path / f"images/{HARP_377}.Br.fits"
    pixels, header = load(br)
    save(br, 2 * pixels, header)
    assert counts(flareless.featurize(store=store, recipe=recipe())) == (1, 1, 0, 0)
    assert (exported(store, "computed")["computed_usflux"] / before).tolist() == pytest.approx([2, 1])
    os.rename(br, tmp_path / "away")
    assert counts(flareless.featurize(store=store, recipe=recipe())) == (0, 2, 0, 0)
    other = {"store": store, "features": "hmi", "recipe": recipe("[canvas]\nsize = 128", "other")}
    assert counts(flareless.featurize(**other)) == (1, 0, 1, 0)
    os.rename(tmp_path / "away", br)
    assert counts(flareless.featurize(**other)) == (1, 1, 0, 0)


def test_recipes_share_what_they_agree_on_and_are_named(data, tmp_path, store, recipe, exported):
    flareless.ingest("images", data / "sharp/harp377", store=store)
    flareless.featurize(store=store, recipe=recipe())
    assert counts(flareless.featurize(store=store, recipe=recipe("[aia193]\nbias = 1", "same-hmi"))) == (0, 1, 0, 0)
    np.save(tmp_path / "mine.npy", own := np.random.default_rng(0).normal(0, 0.1, (3, 9, 14, 14)))
    texts = {
        "mine": '[canvas]\nnative = 512\nsize = 64\nbox = "whole"\n[hmi]\nfilters = "mine.npy"\npool = 2\nbias = 20',
        "waves": '[hmi]\nfilters = "gabor"\ncount = 5',
    }
    assert counts(flareless.featurize(store=store, recipe=[recipe(text, name) for name, text in texts.items()])) == (
        1,
        0,
        0,
        0,
    )
    held = sorted((one["family"], one["names"], one["rows"]) for one in flareless.status(store=store).features)
    assert held == [
        ("computed", ["mine", "same-hmi", "small", "waves"], 1),
        *(("hmi", names, 1) for names in (["mine"], ["same-hmi", "small"], ["waves"])),
    ]
    with pytest.raises(FlarelessError, match=r"hmi fits 3 recipes.*waves"):
        exported(store, "hmi")
    canvas = oracles.hmi_canvas(stem_377(data), box="whole", native=512, size=64)
    oracles.assert_halves_agree(exported(store, "hmi", recipe="mine"), oracles.bank_features(canvas, own, 20, 2))
    assert exported(store, "hmi@waves").columns[-1] == "hmi_0009"
    assert exported(store, "hmi@waves+hmi@mine").columns[[0, -1]].tolist() == ["hmi@waves_0000", "hmi@mine_0023"]
