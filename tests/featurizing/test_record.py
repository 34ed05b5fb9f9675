"""`flareless.record`, against astropy's pixels and sunpy's coordinates."""

import shutil

import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from matplotlib import pyplot

import flareless
from flareless import FlarelessError
from flareless.store.storage import objects
from tests import oracles
from tests.featurizing.test_aia import RESPONSE, frame_header
from tests.real_files import load, save, stem_377

WHEN = "2011-02-15 02:00"


@pytest.fixture
def record(data, store):
    flareless.ingest("images", data / "sharp/harp377", store=store)
    return flareless.record(377, WHEN, store=store)


def test_it_reads_only_what_is_asked_for(data, record, monkeypatch):
    real_read, files = objects.read, []
    monkeypatch.setattr(objects, "read", lambda uri, *span: files.append(uri) or real_read(uri, *span))
    pixels, header = load(f"{stem_377(data)}.Bt.fits")
    np.testing.assert_allclose(record.bt, pixels, rtol=1e-6)
    assert record.keywords["usflux"] == record.keywords["USFLUX"] == header["USFLUX"]
    assert record.bt is record.bt and files == [f"{stem_377(data)}.Bt.fits"]
    assert record.mask.sum() == 45_703 and record.keywords["T_REC"] == "2011.02.15_02:00:00_TAI"
    np.testing.assert_allclose(record.canvas("hmi"), oracles.hmi_canvas(stem_377(data)), atol=1e-2)


def test_a_segment_and_the_canvas_have_the_files_coordinates(data, record):
    ours, theirs = record.map("br"), sunpy.map.Map(f"{stem_377(data)}.Br.fits")
    corners = [0, 743] * u.pix, [376, 0] * u.pix
    found, expected = ours.pixel_to_world(*corners), theirs.pixel_to_world(*corners)
    assert u.allclose(found.lon, expected.lon) and u.allclose(found.lat, expected.lat) and ours.unit == u.G
    assert ours.observer_coordinate.separation_3d(theirs.observer_coordinate) < 1e-4 * u.AU

    def centre(image, weights):
        y, x = (np.average(along, weights=weights) for along in np.indices(weights.shape))
        return image.pixel_to_world(x * u.pix, y * u.pix)

    on_canvas, on_patch = centre(record.map("canvas"), record.canvas()[3]), centre(ours, abs(record.br) * record.mask)
    assert abs(on_canvas.lon - on_patch.lon) + abs(on_canvas.lat - on_patch.lat) < 0.002 * u.deg


@pytest.mark.parametrize("scale", [0.5, 0.6, 2.4])
def test_a_spot_in_a_cutout_lies_where_it_does_in_the_frame(data, tmp_path, store, record, scale):
    cards = {"CDELT1": scale, "CDELT2": scale, "CRPIX1": 600, "CRPIX2": 600, "CRVAL1": 200, "CRVAL2": -220, "CROTA2": 5}
    y, x = np.indices((1200, 1200))
    spot = np.exp(-((x - 610) ** 2 + (y - 590) ** 2) / 18).astype(np.float32)
    save(tmp_path / "frame.fits", spot, frame_header(data, -30, **cards))
    flareless.ingest("images", tmp_path / "frame.fits", store=store)
    flareless.ingest("calibration", data / RESPONSE, store=store)
    cutout = flareless.record(377, WHEN, store=store).map("aia171")
    y, x = (np.average(along, weights=cutout.data) for along in np.indices(cutout.data.shape))
    found = cutout.pixel_to_world(x * u.pix, y * u.pix)
    expected = sunpy.map.Map(tmp_path / "frame.fits").pixel_to_world(610 * u.pix, 590 * u.pix)
    assert abs(found.Tx - expected.Tx) + abs(found.Ty - expected.Ty) < 0.05 * u.arcsec
    assert cutout.scale.axis1.to_value("arcsec/pix") == pytest.approx(0.6) and cutout.unit == u.Unit("DN/s")


def test_the_plot_draws_what_there_is_and_says_why_not_the_rest(data, store, record):
    flareless.ingest("images", data / "aia/harp377", store=store)
    figure = flareless.record(377, WHEN, store=store).plot()
    panels = {axes.get_title(): axes for axes in figure.axes if axes.get_title()}
    assert [len(axes.images) for axes in panels.values()] == [1] * 6 + [0] * 2
    assert "needs version 10" in panels["AIA 171 Å"].texts[0].get_text().replace("\n", " ")
    assert np.ptp(panels["Br on the canvas, cropped to the region"].get_ylim()) < 100
    pyplot.close(figure)


def test_a_record_that_is_not_there_names_the_nearest(store, record):
    with pytest.raises(FlarelessError, match="the nearest are at 2011-02-15T01:59:26Z"):
        flareless.record(377, "2011-02-15 02:10", store=store)
    with pytest.raises(FlarelessError, match="none of AIA's wavelengths"):
        record.aia(172)


def test_its_canvases_outlive_its_files(sun, tmp_path, recipe):
    def canvases():
        record = flareless.record(1, "2013-01-02", store=sun)
        return record.canvas("hmi"), record.canvas("aia171")

    before = canvases()
    flareless.featurize(store=sun, features="hmi,aia171", recipe=recipe(), harp=1, workers=1)
    shutil.rmtree(tmp_path / "images")
    np.testing.assert_equal(canvases(), before)
    assert all(canvas.any() for canvas in before)
