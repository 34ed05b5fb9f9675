import astropy.units as u
import numpy as np
import pytest
import scipy.ndimage
import sunpy.map

import flareless
from flareless.features.cutout import Cutout, patch_to_frame
from flareless.store import schemas
from flareless.store.store import Store
from tests import oracles
from tests.real_files import level_1_header, load, save, stem_377


def geometry(header):
    return {name: header[name] for name in schemas.PATCH_GEOMETRY}


def registered(tmp_path, header, shape=(8, 8)):
    """A frame's geometry as `ingest` reads it."""
    save(tmp_path / "frame.fits", np.zeros(shape, np.int16), header)
    flareless.ingest("images", tmp_path / "frame.fits", store=tmp_path / "store")
    return Store.open(tmp_path / "store").table(schemas.FRAMES).to_pylist()[0]


@pytest.mark.parametrize(
    "place",
    [
        {},
        {"CRVAL1": 21.7, "CRVAL2": -6.8},  # disk centre
        {"CRVAL1": 101.0, "CRVAL2": 15.0},  # the limb
        {"CRVAL1": 416.4},
        {"CRVAL1": -13.5, "CRVAL2": 35.0},
    ],
)
@pytest.mark.parametrize(
    "pointing",
    [
        {},
        {"CROTA2": 179.93, "CRPIX1": -861.6},
        {"CROTA2": 30.0, "CRVAL1": 310.0, "CRVAL2": -250.0, "CDELT1": 2.4, "CDELT2": 2.4},
        {"PC1_1": 0.8, "PC1_2": -0.6, "PC2_1": 0.6, "PC2_2": 0.8},
    ],
)
def test_geometry_agrees_with_sunpy(data, tmp_path, place, pointing):
    pixels, header = load(f"{stem_377(data)}.Br.fits")
    header.update(place)
    patch = sunpy.map.Map(pixels, header)
    seen_from = {name: header[name] for name in ("CRLN_OBS", "CRLT_OBS", "DSUN_OBS")}
    frame = level_1_header(data, **seen_from, **pointing, T_OBS=patch.reference_date.utc.isot)
    frame["DATE-OBS"] = frame["T_OBS"]
    y, x = np.indices((5, 7)).reshape(2, -1) * [[94], [123]]
    expected = sunpy.map.Map(np.zeros((8, 8)), frame).wcs.world_to_pixel(patch.wcs.pixel_to_world(x, y))
    columns, rows, _ = patch_to_frame(x, y, geometry(header), registered(tmp_path, frame))
    np.testing.assert_allclose([columns, rows], expected, atol=0.05)


@pytest.mark.parametrize("name", ["aia_flare_2011-02-15T02-00-14_171.fits", "aia_171_level1.fits"])
def test_real_frames_agree_with_sunpy(data, tmp_path, name):
    patch, frame = (sunpy.map.Map(path) for path in (f"{stem_377(data)}.Br.fits", data / "aia/harp377" / name))
    y, x = np.indices((3, 3)).reshape(2, -1) * [[188], [370]]
    expected = oracles.on_frame(patch, x, y, frame)
    elapsed = (frame.reference_date - patch.reference_date).to_value(u.ms)
    ours = patch_to_frame(
        x, y, geometry(patch.meta), registered(tmp_path, load(data / "aia/harp377" / name)[1]), elapsed
    )
    np.testing.assert_allclose(ours[:2], expected, atol=0.2 / frame.meta["cdelt1"])


def test_an_upside_down_magnetogram_lands_on_the_radial_field(data, tmp_path):
    br, header = load(f"{stem_377(data)}.Br.fits")
    line_of_sight, frame = load(data / "aia/harp377/sdo-hmi_2011-02-14_20-34-12.fits")
    frame.update(TELESCOP="SDO/AIA", EXPTIME=1.0, BUNIT="DN")
    y, x = np.indices(br.shape).reshape(2, -1)
    elapsed = -(5 * 3600 + 25 * 60) * 1000
    columns, rows, _ = patch_to_frame(x, y, geometry(header), registered(tmp_path, frame), elapsed)
    sampled = scipy.ndimage.map_coordinates(line_of_sight.astype(float), [rows, columns], order=1, cval=np.nan)
    assert np.corrcoef(sampled[~np.isnan(sampled)], br.ravel()[~np.isnan(sampled)])[0, 1] > 0.8


def test_resampling_is_bilinear_and_zero_outside_the_frame():
    y, x = np.indices((30, 40), np.float32)
    cutout = Cutout((slice(5, 15), slice(30, 50)), (30, 40), zoom=4)
    native = cutout.native((3 * y + x)[cutout.window])
    rows, columns = (start - 0.5 + (np.arange(count) + 0.5) / 4 for start, count in ((5, 40), (30, 80)))
    assert cutout.coverage == 0.5
    np.testing.assert_allclose(native[:, :38], 3 * rows[:, None] + columns[:38], rtol=1e-5)
    assert native[:, 39].all() and not native[:, 40:].any()
