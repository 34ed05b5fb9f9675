import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flareless
from flareless import FilterBank, FlarelessError, gabor_filters, random_filters
from flareless.features.filters import gabor
from tests.oracles import assert_halves_agree, bank_features


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(0, 300, shape).astype(np.float32)


@pytest.mark.parametrize(("channels", "size", "bias"), [(9, 14, 100), (1, 12, 50), (1, 6, 50), (2, 1, 0), (1, 40, -20)])
def test_a_full_canvas_matches_the_definition(channels, size, bias):
    image, filters = noise(0, channels, 256, 256), random_filters(19, channels, size)
    ours = FilterBank(filters, bias).features(image)
    assert ours.dtype == np.float32
    assert_halves_agree(ours, bank_features(image, filters, bias))


@given(
    kind=st.sampled_from([(9, 14), (1, 12), (1, 6), (2, 1)]),
    spare=st.tuples(st.integers(0, 90), st.integers(0, 130)),
    count=st.integers(1, 35),
    pool=st.integers(1, 4),
    bias=st.sampled_from([0, 30, -30]),
    density=st.sampled_from([1, 0.01, 0.0005]),
    seed=st.integers(0, 1000),
)
def test_any_shape_count_pool_and_sparsity(kind, spare, count, pool, bias, density, seed):
    channels, size = kind
    image = noise(seed, channels, *(size + pool - 1 + more for more in spare))
    image *= np.random.default_rng(seed).random(image.shape[1:]) < density
    filters = random_filters(count, channels, size, seed=seed)
    expected = bank_features(image, filters, bias, pool)
    np.testing.assert_allclose(FilterBank(filters, bias, pool).features(image), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("bias", [1500, -1500])
def test_a_half_that_is_a_millionth_of_the_other_stays_accurate(bias):
    image, filters = noise(1, 9, 120, 120) * np.float32(0.35), random_filters(16, 9, 14)
    expected = bank_features(image, filters, bias).reshape(2, -1)
    assert 0 < expected.mean(axis=1).min() < 1e-4 * expected.mean(axis=1).max()
    assert_halves_agree(FilterBank(filters, bias).features(image), expected)


def test_an_image_of_many_passes():
    image, filters = noise(2, 1, 1500, 2100), random_filters(2, 1, 6)
    assert_halves_agree(FilterBank(filters, 50).features(image), bank_features(image, filters, 50))


def test_an_empty_image_gives_the_bias_exactly():
    assert FilterBank(random_filters(3, 1, 6), 50).features(np.zeros((40, 40))).tolist() == [0, 0, 0, 50, 50, 50]


def test_nan_is_zero_and_the_input_is_left_alone():
    bank, image = FilterBank(random_filters(3, 1, 6)), noise(3, 1, 40, 40)
    image[0, 5:9] = 0
    expected = bank.features(image)
    image[0, 5:9] = np.nan
    np.testing.assert_array_equal(bank.features(image), expected)
    assert np.isnan(image).sum() == 160


def test_any_dtype_and_memory_layout():
    bank, image = FilterBank(random_filters(3, 1, 6)), noise(4, 60, 50).round()
    read_only = image.copy()
    read_only.flags.writeable = False
    for other in (image.astype(">i2"), np.asfortranarray(image), read_only, image.tolist()):
        np.testing.assert_array_equal(bank.features(other), bank.features(image))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: FilterBank(np.ones((2, 1, 3, 4))), "shape"),
        (lambda: FilterBank(np.ones((0, 1, 3, 3))), "shape"),
        (lambda: FilterBank(np.ones((1, 1, 129, 129))), "limit"),
        (lambda: FilterBank(np.full((1, 1, 6, 6), np.nan)), "finite"),
        (lambda: FilterBank(np.ones((1, 1, 6, 6)), pool=0), "pool"),
        (lambda: FilterBank(np.ones((1, 1, 6, 6))).features(np.ones((2, 9, 9))), r"need \(1, height"),
        (lambda: FilterBank(np.ones((1, 1, 6, 6))).features(np.ones((5, 9))), "at least 6"),
        (lambda: FilterBank(np.ones((1, 1, 6, 6))).features(np.full((9, 9), np.inf)), "infinite"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(FlarelessError, match=cause):
        make()


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="compiles for another x86 CPU")
def test_eight_lane_code_gives_the_same_features(tmp_path):
    bank, image = FilterBank(random_filters(21, 9, 14)), noise(5, 9, 70, 90)
    (tmp_path / "given").write_bytes(pickle.dumps((bank, image)))
    script = "import pickle; bank, image = pickle.load(open('given', 'rb')); assert bank._tiling.lanes == 8; "
    script += "bank.features(image).tofile('got')"
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | avx2, check=True)
    np.testing.assert_allclose(np.fromfile(tmp_path / "got", np.float32), bank.features(image), rtol=1e-6)


def test_a_sunpy_map_is_its_pixels(data):
    import sunpy.map

    frame, bank = sunpy.map.Map(data / "aia/cutouts/aia_171_cutout.fits"), FilterBank(random_filters(4, 1, 6), 50)
    assert_halves_agree(bank.features(frame), bank_features(frame.data[None], bank.filters, 50))


def test_image_features_in_a_pipeline_with_a_grid_search():
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    rough = np.arange(24) % 2
    images = [noise(seed, 20 + seed, 30) * (1 + 2 * is_rough) for seed, is_rough in enumerate(rough)]
    pipeline = make_pipeline(flareless.ImageFeatures(random_filters(8, 1, 6)), RidgeClassifier())
    assert GridSearchCV(pipeline, {"imagefeatures__bias": [0, 50]}, cv=3).fit(images, rough).best_score_ == 1


def test_filters_are_seeded_and_scaled():
    assert random_filters(1, 1, 2)[0, 0, 0, 0] == np.float32(0.1764052345967664)  # Stored hashes depend on this stream.
    for make in (random_filters, gabor_filters):
        assert make(200, 9, 14).std() == pytest.approx(0.1, rel=0.02)
        assert not np.array_equal(make(2, 1, 6, seed=1), make(2, 1, 6, seed=2))


def test_gabor_follows_its_equation():
    upright = gabor(5, period=4, angle=0, phase=0, sigma=2, gamma=0.5)
    assert upright[4, 3] == pytest.approx(np.exp(-(1 + 0.25 * 4) / 8) * np.sin(np.pi / 2))
    np.testing.assert_allclose(gabor(5, 4, np.pi / 2, 0, 2, 0.5), upright.T, atol=1e-12)


@given(st.integers(0, 99), st.sampled_from([(1, 6), (9, 14)]), st.integers(1, 2), st.integers(0, 20))
def test_images_taken_together_give_the_same_bits_as_each_alone(seed, shape, pool, count):
    bank, random = FilterBank(random_filters(5, *shape), pool=pool), np.random.default_rng(seed)
    images = [noise(seed + at, shape[0], *random.integers(16, 130, 2)) for at in range(count)]
    for image in images:
        image[:, : random.integers(70)] = image[:, :, random.integers(130) :] = 0
    together = bank.features_of_each(iter(images))
    assert together.shape == (count, 10 * pool**2) and not np.isnan(together).any()
    assert together.tolist() == [bank.features(image).tolist() for image in images]
