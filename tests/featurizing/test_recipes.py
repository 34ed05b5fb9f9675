import numpy as np
import pytest

from flareless import FlarelessError
from flareless.featurizing.recipe_file import read_recipes
from tests.command import run


def hashes(*arguments):
    return {family: recipe.hash for family, recipe in read_recipes(*arguments)[0].families.items()}


def test_the_papers_banks():
    banks = {
        family: (one.filters.shape, one.settings["bias"])
        for family, one in read_recipes("paper")[0].families.items()
        if family != "computed"
    }
    assert banks == {
        "hmi": ((1024, 9, 14, 14), 100),
        "aia171": ((1024, 1, 6, 6), 50),
        "aia193": ((1024, 1, 12, 12), 50),
        "aia1600": ((1024, 1, 6, 6), 100),
    }


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("[hmi]\nbias = 100.0\n[aia]\nmax_offset_s = 60.0", ""),
        ('mask = "bitmap"', "hmi computed"),
        ("[hmi]\nseed = 1", "hmi"),
        ("[aia193]\npool = 2", "aia193"),
        ('[aia]\ncalibration = "none"', "aia171 aia193 aia1600"),
        ("[canvas]\nsize = 128", "hmi aia171 aia193 aia1600"),
    ],
)
def test_a_setting_changes_the_hashes_of_the_families_that_it_bears_on(tmp_path, text, changed):
    (tmp_path / "mine.toml").write_text(text)
    assert {family for family, _ in hashes(tmp_path / "mine.toml").items() - hashes("paper").items()} == set(
        changed.split()
    )


def test_the_shipped_gabor_recipe_differs_in_hmi_alone():
    assert [family for family, _ in hashes("gabor").items() - hashes("paper").items()] == ["hmi"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[hmi]\nbais = 3", "hmi.bais is not a setting; did you mean bias"),
        ("[aia172]\nbias = 3", "did you mean aia171"),
        ("[hmi]\nsize = 0", "hmi.size is 0"),
        ("[hmi]\nsize = 6.5", "hmi.size is 6.5"),
        ("[hmi]\nbias = nan", "hmi.bias is nan"),
        ("[hmi]\ncount = 60000", "MB in each worker"),
        ("[aia171]\npool = 100", "features; the limit"),
        ("[canvas]\nsize = 8", "do not fit a canvas of 8"),
        ("[canvas]\nsize = 300", "multiple"),
        ("[aia]\nmin_coverage = 90", "aia.min_coverage is 90"),
        ('[hmi]\nfilters = "gabour"', "gabour"),
        ('[hmi]\nfilters = "one.npy"', r"needs numbers \(F, 9, k, k\)"),
        ('[aia171]\nfilters = "one.npy"\nsize = 7', "does not describe"),
        ('[aia171]\nfilters = "absent.npy"', "absent.npy: No such file"),
        ('[aia171]\nfilters = "objects.npy"', "not a NumPy array"),
        ("hmi = 3", "hmi"),
        ("[hmi", "mine.toml"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(tmp_path, text, cause):
    np.save(tmp_path / "one.npy", np.ones((2, 3, 3)))
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(FlarelessError, match=cause):
        read_recipes(tmp_path / "mine.toml")[0]


def test_the_command_refuses_before_it_opens_the_store(tmp_path, store):
    (tmp_path / "mine.toml").write_text("[hmi]\nbais = 3")
    assert (
        "did you mean bias" in run("featurize", "--store", store, "--recipe", tmp_path / "mine.toml", status=1).stderr
    )
