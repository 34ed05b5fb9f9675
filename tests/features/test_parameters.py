import math

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

from flareless import FlarelessError, r_value, sharp_parameters
from flareless.features import parameters, potential
from flareless.parameter_names import COMPUTED, FORCES
from tests.real_files import SEGMENTS, load, stem_377

KEYWORDS = {"CDELT1": 0.03, "RSUN_REF": 6.96e8, "RSUN_OBS": 959.64, "DSUN_OBS": 1.496e11}
AREA = (6.96e10 * math.radians(0.03)) ** 2


@pytest.fixture(scope="module")
def harp(data):
    loaded = {name.lower(): load(f"{stem_377(data)}.{name}.fits") for name in SEGMENTS}
    return {name: pixels for name, (pixels, _) in loaded.items()}, loaded["br"][1]


def test_the_first_sixteen_match_jsoc(harp):
    values = sharp_parameters(**harp[0], keywords=harp[1])
    for name in COMPUTED[:16]:
        assert values[name] == pytest.approx(harp[1][name], rel=1e-4), name


def test_the_others_match_an_independent_computation(harp):
    values = sharp_parameters(**harp[0], keywords=harp[1])
    to_rounded_pixel = (3.64e7 / (100 * parameters.PixelScale.of(harp[1]).metres)) ** 2
    forces = [values[name] * to_rounded_pixel for name in ("totfx", "totfy", "totfz")]
    assert forces == pytest.approx([-1309, 698.2, -810.1], rel=3e-4)
    assert [values[name] for name in ("totbsq", "epsz", "area_acr")] == pytest.approx(
        [3.992e10, -0.03849, 1091.7], rel=2e-4
    )
    assert values["true_meanshr"] == pytest.approx(26.1, abs=0.15)


def test_r_value_matches_every_header(data):
    expected = {}
    for path in sorted(data.glob("sharp/march2012/*magnetogram.fits")):
        pixels, header = load(path)
        expected[path.name] = header["R_VALUE"]
        assert r_value(pixels) == pytest.approx(header["R_VALUE"], abs=5e-4), path.name
    assert sum(value > 0 for value in expected.values()) >= 6


def test_maps_bring_their_own_keywords(data, harp):
    import sunpy.map

    maps = [sunpy.map.Map(f"{stem_377(data)}.{name}.fits") for name in SEGMENTS]
    assert sharp_parameters(*maps) == pytest.approx(sharp_parameters(**harp[0], keywords=harp[1]))


@pytest.mark.parametrize(
    ("absent", "left"),
    [
        ("magnetogram", set(COMPUTED) - {"r_value"}),
        ("bt", {"usflux", "meangbz", "r_value", "area_acr"}),
        ("br", {"meangbh", "meanjzd", "totusjz", "r_value", "area_acr"}),
        ("conf_disambig", {"r_value", "area_acr"}),
        ("bitmap", {"r_value", *FORCES}),
    ],
)
def test_a_missing_segment_costs_only_what_needs_it(harp, absent, left):
    whole, partial = (sharp_parameters(**(harp[0] | change), keywords=harp[1]) for change in ({}, {absent: None}))
    assert {name: value for name, value in partial.items() if not math.isnan(value)} == {
        name: whole[name] for name in left
    }


@given(st.tuples(*[st.integers(-2000, 2000).filter(bool)] * 3))
def test_lorentz_terms_of_a_uniform_field(field):
    (bx, by, bz), ones = field, np.ones((6, 5))
    values = sharp_parameters(bz * ones, bx * ones, -by * ones, mask=ones > 0, keywords=KEYWORDS)
    squared, force = bx**2 + by**2 + bz**2, 30 * AREA / (4 * math.pi * 1e20)
    expected = {"totbsq": 30 * squared, "totfx": -force * bx * bz, "totfy": -force * by * bz}
    expected |= {"totfz": force * (squared - 2 * bz**2) / 2, "epsx": bx * bz / squared, "epsy": by * bz / squared}
    expected |= {"epsz": 1 - 2 * bz**2 / squared, "usflux": 30 * AREA * abs(bz), "totusjz": 0}
    assert {name: values[name] for name in expected} == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_a_potential_field_exerts_no_force_and_holds_no_free_energy():
    y, x = np.indices((60, 80)) * 2 * np.pi
    kx, ky = 3 / 80, 2 / 60
    phase, k = kx * x + ky * y, math.hypot(kx, ky)
    bz, bx, by = 1000 * np.cos(phase), 1000 * kx / k * np.sin(phase), 1000 * ky / k * np.sin(phase)
    values = sharp_parameters(bz, bx, -by, mask=np.ones(bz.shape, bool), keywords=KEYWORDS)
    for name in ("epsx", "epsy", "epsz", "true_meanpot", "true_meanshr", "true_shrgt45"):
        assert values[name] == pytest.approx(0, abs=1e-3), name
    assert values["meanshr"] > 10  # JSOC's stand-in is not this field.


@given(st.tuples(st.integers(1, 40), st.integers(1, 200)), st.sampled_from([0.01, 0.5, 1]), st.integers(0, 99))
def test_jsocs_potential_is_right_wherever_a_derivative_needs_it(shape, density, seed):
    random = np.random.default_rng(seed)
    bz, mask = random.normal(0, 500, shape).astype(np.float32), random.random(shape) < density
    offsets = np.arange(-10, 10)
    expected = scipy.ndimage.correlate(
        bz.astype(float), 0.001 / np.sqrt(offsets[:, None] ** 2 + offsets**2 + 1e-6), mode="constant"
    )
    needed = scipy.ndimage.binary_dilation(mask)
    np.testing.assert_allclose(potential.jsoc_scalar_potential(bz, mask)[needed], expected[needed], atol=1e-3)


def test_an_empty_mask_has_zero_sums_and_no_means(harp):
    values = sharp_parameters(**harp[0], keywords=harp[1], mask=np.zeros(harp[0]["br"].shape, bool))
    assert all(
        math.isnan(value) for name, value in values.items() if "mean" in name or "eps" in name or "shrgt" in name
    )
    assert [values[name] for name in ("usflux", "totusjh", "totpot", "totbsq")] == [0, 0, 0, 0]


def test_nan_pixels_are_skipped(harp):
    holed = {name: pixels.copy() for name, pixels in harp[0].items()}
    for name in ("br", "bp", "bt", "magnetogram"):
        holed[name][:, :342] = np.nan
    values = sharp_parameters(**holed, keywords=harp[1])
    assert np.isfinite(list(values.values())).all()
    mask = (holed["bitmap"] >= 30) & (holed["conf_disambig"] >= 70)
    assert values["usflux"] == pytest.approx(AREA * np.nansum(np.abs(holed["br"][mask])), rel=1e-4)


def test_bad_input_names_its_cause():
    with pytest.raises(FlarelessError, match="one shape"):
        sharp_parameters(np.ones((3, 3)), np.ones((3, 4)), keywords=KEYWORDS)
    with pytest.raises(FlarelessError, match="lack RSUN_OBS"):
        sharp_parameters(np.ones((3, 3)), mask=np.ones((3, 3)), keywords=KEYWORDS | {"RSUN_OBS": math.nan})
