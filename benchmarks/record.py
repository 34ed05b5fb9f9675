"""A whole record, from files to a Parquet row, beside a pipeline of astropy, sunpy, NumPy and tuned PyTorch."""

import cProfile
import functools
import pstats
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.ndimage
import scipy.signal
import sunpy.map
from astropy.io import fits

import flareless
from benchmarks.functions import copies_of_377
from benchmarks.measure import DATA, best_times, command, header, row
from benchmarks.peers import Torch
from flareless.featurizing import plan, task
from flareless.featurizing.recipe_file import read_recipes
from flareless.store.contents import feature_rows
from flareless.store.store import Store
from tests.real_files import SEGMENTS, level_1_header, load, save, simulated_disk

REGIONS = {
    "Small (HARP 1441)": "march2012/hmi.sharp_cea_720s.1441.20120306_142400_TAI",
    "Medium (HARP 377)": "harp377/hmi.sharp_cea_720s.377.20110215_020000_TAI",
    "Large (HARP 1425)": "march2012/hmi.sharp_cea_720s.1425.20120306_202400_TAI",
}
WAVELENGTHS = (171, 193, 1600)
STEPS = {"read and decode": "pixels", "canvases": "_draw", "four banks": "_tiled _fill"}
STEPS |= {"parameters": "sharp_parameters", "write": "_write"}
MANY = 2000
GEOMETRY = [f"{name}{axis}" for name in ("CTYPE", "CUNIT", "CRVAL", "CRPIX", "CDELT") for axis in "12"]
GEOMETRY += ["DATE-OBS", "CRLN_OBS", "CRLT_OBS", "DSUN_OBS", "RSUN_REF"]


def lay_out(folder, stem, disk):
    """A real record, with three simulated full disks under the real header. Returns its new stem."""
    for segment in SEGMENTS:
        source, target = DATA / f"sharp/{stem}.{segment}.fits", folder / f"{Path(stem).name}.{segment}.fits"
        if source.exists():
            target.symlink_to(source)
        else:  # Only HARP 377 has conf_disambig. For the others, strong fields stand in for confident ones.
            field = [load(DATA / f"sharp/{stem}.{name}.fits") for name in ("Br", "Bp", "Bt")]
            strong = sum(pixels**2 for pixels, _ in field) > 200**2
            save(target, np.where(strong, 90, 50).astype(np.int16), field[0][1], compressed=True)
    keywords = load(DATA / f"sharp/{stem}.Br.fits")[1]
    when = f"{keywords['T_REC'][:10].replace('.', '-')}T{keywords['T_REC'][11:19]}"
    seen_from = {name: keywords[name] for name in ("CRLN_OBS", "CRLT_OBS", "DSUN_OBS")} | {
        "DATE-OBS": when,
        "T_OBS": when,
    }
    for wavelength in WAVELENGTHS:
        cards = level_1_header(DATA, WAVELNTH=wavelength, QUALITY=0, **seen_from)
        save(folder / f"aia{wavelength}.fits", disk, cards, compressed=True)
    return folder / Path(stem).name


def canvas_of(image):
    top, left = ((1024 - n) // 2 for n in image.shape[1:])
    square, image = (
        np.zeros((len(image), 1024, 1024), np.float32),
        image[:, max(-top, 0) :, max(-left, 0) :][:, :1024, :1024],
    )
    square[:, max(top, 0) :, max(left, 0) :][:, : image.shape[1], : image.shape[2]] = image
    return square.reshape(-1, 256, 4, 1024).sum(axis=2).reshape(-1, 256, 256, 4).sum(axis=3) / 16


def numpy_parameters(bz, bx, by, mask, magnetogram):
    """The arithmetic of the 25 parameters on whole arrays, without their constant factors."""
    horizontal, offsets = np.hypot(bx, by), np.arange(-10, 10)
    current = np.gradient(by, axis=1) - np.gradient(bx, axis=0)
    kernel = (0.001 / np.sqrt(offsets[:, None] ** 2 + offsets**2 + 1e-6)).astype(np.float32)
    py, px = (-slope[mask] for slope in np.gradient(scipy.signal.fftconvolve(bz, kernel, "same")))
    x, y, z, j = (image[mask] for image in (bx, by, bz, current))
    total, excess = x**2 + y**2 + z**2, (x - px) ** 2 + (y - py) ** 2
    shear = np.arccos(np.clip((x * px + y * py + z**2) / np.sqrt(total * (px**2 + py**2 + z**2)), -1, 1))
    gradients = [np.hypot(*np.gradient(image))[mask] for image in (bz, horizontal, np.hypot(horizontal, bz))]
    coarse = magnetogram[::4, ::4]
    line = np.logical_and(*(scipy.ndimage.maximum_filter(sign * coarse > 150, 3) for sign in (1, -1)))
    near_line = scipy.ndimage.gaussian_filter(line.astype(np.float32), 4.25, radius=20) * np.abs(coarse)
    sums = [
        np.abs(z),
        np.arctan2(horizontal[mask], np.abs(z)),
        *gradients,
        j,
        np.abs(j),
        j * z,
        np.abs(j * z),
        j[z > 0],
    ]
    return np.array(
        [np.nansum(values) for values in (*sums, excess, shear, shear > 0.785, near_line, x * z, y * z, total)]
    )


def peer_pipeline(stem, banks, out):
    r, p, t, bitmap, confidence, magnetogram = (
        np.nan_to_num(fits.getdata(f"{stem}.{name}.fits").astype(np.float32)) for name in SEGMENTS
    )
    mask = (bitmap >= 30) & (confidence >= 70)
    cells = {"parameters": numpy_parameters(r, p, -t, mask, magnetogram)}
    rows, columns = np.nonzero(bitmap >= 30)
    r, p, t = ((plane * mask)[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1] for plane in (r, p, t))
    cells["hmi"] = banks["hmi"].features(
        canvas_of(np.array([r, p, t, *np.abs([r, p, t]), *np.sqrt(np.abs([r * p, r * t, p * t]))]))
    )
    keywords = fits.getheader(f"{stem}.Br.fits", 1)
    patch = sunpy.map.Map(bitmap, {name: keywords[name] for name in GEOMETRY})
    corners = patch.wcs.pixel_to_world(*np.meshgrid(*(np.linspace(at.min(), at.max(), 5) for at in (columns, rows))))
    for wavelength in WAVELENGTHS:
        with fits.open(stem.parent / f"aia{wavelength}.fits") as hdus:
            x, y = sunpy.map.Map(np.zeros((1, 1)), hdus[1].header).wcs.world_to_pixel(corners)
            cut = (
                hdus[1].section[int(y.min()) : int(y.max()) + 1, int(x.min()) : int(x.max()) + 1]
                / hdus[1].header["EXPTIME"]
            )
        cells[f"aia{wavelength}"] = banks[f"aia{wavelength}"].features(canvas_of(cut[None]))
    pq.write_table(pa.table({name: [values] for name, values in cells.items()}), out)


def our_task(folder, recipes):
    """The function that a worker runs, on this one record. Nothing is shared with other records."""
    root = str(folder / "store")
    flareless.ingest("images", folder, store=root)
    flareless.ingest("calibration", DATA / "aia/tables/aia_V10_20201119_190000_response_table.txt", store=root)
    assert all(family["rows"] == 1 for family in flareless.featurize(store=root).families.values())
    planned = plan.make_plan(Store(root), list(recipes.values()))
    return functools.partial(
        task.run_task, plan.write_tasks(Store(root), "scratch/0", planned, planned.records, np.array([0, 1]))[0]
    )


def breakdown(work):
    profile = cProfile.Profile()
    profile.runcall(lambda: [work() for _ in range(10)])
    stats = pstats.Stats(profile)
    own = {key[2]: entry[3] for key, entry in stats.stats.items() if "flareless" in key[0]}
    return [f"{sum(own.get(name, 0) for name in names.split()) / stats.total_tt:.0%}" for names in STEPS.values()]


def through_the_command(folder, bank_seconds):
    images, times = copies_of_377(folder, MANY), {}
    for workers, end in ((1, "2011-02-15T02:00"), (1, None), (2, None)):
        with tempfile.TemporaryDirectory() as store:
            flareless.ingest("images", images, store=store)
            run = command("featurize", "--store", store, "--workers", workers, *(["--end", end] if end else []))
            rows = {len(rows.filter(rows["computed"])) for rows in feature_rows.index(Store(store)).values()}
        assert rows == {8 if end else MANY}
        times[workers, bool(end)] = run
    each = (times[1, False].seconds - times[1, True].seconds) / (MANY - 8)
    header(f"`featurize --features hmi,computed`, {MANY} copies of HARP 377", "Measured")
    row("Each further record, one worker", f"{1000 * each:.0f} ms, 1/{bank_seconds / each:.0f} of PyTorch's HMI bank")
    row("Two workers, against twice the rate of one", f"{times[1, False].seconds / times[2, False].seconds / 2:.0%}")
    row("A worker's peak memory", f"{times[2, False].worker_bytes / 1e9:.2f} GB")


def main():
    if not (DATA / "sharp").is_dir():
        return print(f"\nWhole records are skipped: no data in {DATA}")
    warnings.simplefilter("ignore")
    recipes, disk, random = read_recipes("paper")[0].families, simulated_disk(), np.random.default_rng(0)
    canvases = {
        name: random.random((one.filters.shape[1], 256, 256), np.float32)
        for name, one in recipes.items()
        if name != "computed"
    }
    banks = {
        name: Torch.tuned(recipes[name].filters, recipes[name].settings["bias"], canvas)
        for name, canvas in canvases.items()
    }
    header("Whole record", "flareless", "Peer", "Ratio", *STEPS)
    for name, stem in REGIONS.items():
        with tempfile.TemporaryDirectory() as folder:
            peer = functools.partial(peer_pipeline, lay_out(Path(folder), stem, disk), banks, f"{folder}/peer.parquet")
            ours = our_task(Path(folder), recipes)
            best = best_times(5, time.perf_counter, ours=ours, peer=peer)
            row(
                name,
                *(f"{1000 * best[key]:.0f} ms" for key in best),
                f"{best['peer'] / best['ours']:.0f}x",
                *breakdown(ours),
            )
    with tempfile.TemporaryDirectory() as folder:
        through_the_command(Path(folder), best_times(3, bank=lambda: banks["hmi"].features(canvases["hmi"]))["bank"])
