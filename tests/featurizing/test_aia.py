import astropy.units as u
import numpy as np
import pandas as pd
import pytest
import sunpy.map
from astropy.time import Time

import flareless
from flareless import FlarelessError, random_filters
from flareless.archive.ingest import aia_response
from flareless.featurizing.reading import frames
from flareless.fits.image import FitsImage
from flareless.store import schemas
from flareless.store.store import Store
from tests import oracles
from tests.real_files import copy_377, level_1_header, load, save, simulated_disk, stem_377

RESPONSE = "aia/tables/aia_V10_20201119_190000_response_table.txt"
RECORD_TIME = pd.Timestamp("2011-02-15 01:59:26")


def degradation(data, wavelength, when):
    from aiapy.calibrate import degradation
    from astropy.io import ascii
    from astropy.table import QTable

    table = QTable(ascii.read(data / RESPONSE))
    for name in ("T_START", "T_STOP"):
        table[name] = Time(table[name])
    factors = degradation(wavelength * u.angstrom, Time([*when, "2010-05-01"]), correction_table=table).value
    return factors[:-1] / factors[-1]


def region_in(frame, stem):
    """The frame's rows and columns under the current region's box, by sunpy."""
    patch = sunpy.map.Map(f"{stem}.bitmap.fits")
    rows, columns = np.nonzero(patch.data >= 30)
    x, y = np.meshgrid(*(np.linspace(along.min() - 0.5, along.max() + 0.5, 17) for along in (columns, rows)))
    on_frame = oracles.on_frame(patch, x, y, frame)
    return [slice(round(along.min()), round(along.max()) + 1) for along in on_frame[::-1]]


def frame_header(data, seconds, **cards):
    header = load(f"{stem_377(data)}.Br.fits")[1]
    when = (RECORD_TIME + pd.Timedelta(seconds, "s")).isoformat()
    seen_from = {name: header[name] for name in ("CRLN_OBS", "CRLT_OBS", "DSUN_OBS")}
    return level_1_header(data, **{"T_OBS": when, "DATE-OBS": when, "QUALITY": 0, "EXPTIME": 2.0} | seen_from | cards)


@pytest.fixture
def prepared(data, store):
    flareless.ingest("images", data / "sharp/harp377", store=store)
    flareless.ingest("calibration", data / RESPONSE, store=store)
    return store


@pytest.mark.parametrize("wavelength", [171, 193, 304, 1600])
def test_degradation_matches_aiapy(data, prepared, wavelength):
    when = ["2010-05-01", "2011-02-15", "2014-05-01", "2023-07-01"]
    epochs = aia_response.epochs_of(Store.open(prepared).table(schemas.CALIBRATION), 10, wavelength)
    ours = aia_response.degradation(epochs, np.array([*when, "2031-01-01"], "datetime64[ms]").astype(int))
    np.testing.assert_allclose(ours, [*degradation(data, wavelength, when), np.nan], rtol=1e-6)


def test_real_cutouts_need_a_recipe_that_allows_any_coverage(data, prepared, recipe, exported):
    flareless.ingest("images", data / "aia/harp377", store=prepared)
    result = flareless.featurize(store=prepared, recipe=[recipe(), recipe("[aia]\nmin_coverage = 0", "any")])
    rows = {name: family["rows"] for name, family in result.families.items() if name.startswith("aia")}
    assert rows == {"aia171@small": 0, "aia171@any": 1, "aia193@small": 0, "aia193@any": 1}
    assert any("covers 3% of the region" in reason for reason in result.reasons)
    for wavelength, size, name in ((171, 6, "02-00-14"), (193, 12, "02-00-10")):
        frame = sunpy.map.Map(data / f"aia/harp377/aia_flare_2011-02-15T{name}_{wavelength}.fits")
        rows, columns = region_in(frame, stem_377(data))
        cut = np.pad(frame.data / frame.meta["exptime"], 1000)[
            1000 + rows.start : 1000 + rows.stop, 1000 + columns.start : 1000 + columns.stop
        ]
        canvas = oracles.centred(cut[None] / degradation(data, wavelength, ["2011-02-15T02:00"]))
        expected = oracles.bank_features(canvas, random_filters(16, 1, size), 50)
        oracles.assert_halves_agree(exported(prepared, f"aia{wavelength}"), expected)


def test_a_full_disk_serves_all_its_regions(data, tmp_path, any_store, recipe, exported):
    places = {377: {}, 1: {"CRVAL1": -13.5}, 2: {"CRVAL1": 416.4, "CRVAL2": 25.0}}
    stems = {harpnum: copy_377(data, tmp_path / "images", harpnum, **cards) for harpnum, cards in places.items()}
    save(tmp_path / "images/disk.fits", simulated_disk(), frame_header(data, -6, WAVELNTH=304), compressed=True)
    flareless.ingest("images", tmp_path / "images", store=any_store)
    own = recipe("[aia304]\ncount = 16\nbias = 20")
    with pytest.raises(FlarelessError, match="ingest calibration"):
        flareless.featurize(store=any_store, recipe=own)
    flareless.ingest("calibration", data / RESPONSE, store=any_store)
    assert flareless.featurize(store=any_store, features="aia304", recipe=own).done == 3
    frame, table = sunpy.map.Map(tmp_path / "images/disk.fits"), exported(any_store, "aia304").droplevel("time")
    for harpnum, stem in stems.items():
        cut = frame.data[tuple(region_in(frame, stem))] / 2 / degradation(data, 304, ["2011-02-15T02:00"])
        oracles.assert_halves_agree(
            table.loc[harpnum], oracles.bank_features(oracles.centred(cut[None]), random_filters(16, 1, 6), 20), 3e-3
        )


def test_overlapping_regions_share_one_read_of_their_rows(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 9000, (900, 700)).astype(np.int16)
    save(tmp_path / "frame.fits", pixels, compressed=True)
    content, reads = (tmp_path / "frame.fits").read_bytes(), []
    image = FitsImage(lambda start, length: reads.append(start) or content[start : start + length], len(content))
    windows = [np.s_[300:400, 10:90], np.s_[800:850, 5:20], np.s_[350:500, 600:700]]
    for cut, window in zip(frames.read_windows(image, windows), windows, strict=True):
        np.testing.assert_array_equal(cut, pixels[window])
    assert len(reads) == 3  # The header, and two bands.


def test_the_nearest_good_frame_is_taken_and_exposure_does_not_matter(data, tmp_path, prepared, recipe, exported):
    coarse = {"CDELT1": 2.4, "CDELT2": 2.4, "CRPIX1": 512.5, "CRPIX2": 512.5}
    scene = np.random.default_rng(0).integers(10, 300, (1024, 1024)).astype(np.int16)

    def features_after(name, seconds, pixels, damage=False, own=None, **cards):
        save(path := tmp_path / f"{name}.fits", pixels, frame_header(data, seconds, **coarse | cards), compressed=True)
        if damage:
            path.write_bytes(path.read_bytes()[:100_000].ljust(path.stat().st_size, b"\0"))
        if name != "bad":
            flareless.ingest("images", list(tmp_path.glob("*.fits")), store=prepared)
            result = flareless.featurize(store=prepared, features="aia171", recipe=own or recipe())
            return exported(prepared, "aia171").to_numpy() if result.done + result.reused else None

    loose = recipe("[aia]\nmax_offset_s = 3600", "loose")
    assert features_after("too-late", 61, scene, own=loose) is None
    first = features_after("long", -50, 10 * scene)
    features_after("bad", 1, 0 * scene, QUALITY=1 << 13)
    np.testing.assert_array_equal(features_after("damaged", 2, scene, damage=True), first)
    np.testing.assert_allclose(features_after("short", -49, scene, EXPTIME=0.2, QUALITY=1 << 30), first, rtol=1e-5)
    assert np.abs(features_after("nearer", 20, scene) - first).max() > 1


def test_a_record_without_a_frame_has_missing_features(data, prepared, recipe, exported, tmp_path):
    copy_377(data, tmp_path / "later", 9, T_REC="2011.02.15_05:00:00_TAI")
    flareless.ingest("images", [tmp_path / "later", data / "aia/harp377"], store=prepared)
    flareless.featurize(store=prepared, recipe=recipe("[aia]\nmin_coverage = 0"))
    table = exported(prepared, "hmi+aia171").droplevel("time")
    assert table.loc[9].filter(like="aia").isna().all() and table.loc[377].notna().all()
