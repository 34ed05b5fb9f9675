"""A record's images as sunpy maps, and as one figure. sunpy and Matplotlib are imported only when asked for."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from flareless.errors import BadInput
from flareless.features.canvas import IN_REGION, Box, Canvas, bounding_box
from flareless.features.cutout import DEGREES_PER_MS, PATCH_KEYWORDS
from flareless.featurizing.reading.frames import Fields, Search
from flareless.store.columns import Array

_PANELS_ACROSS = 3


def _observer(record: Fields, time: int) -> dict[str, Any]:
    lacking = [name.upper() for name in PATCH_KEYWORDS if record[name] is None]
    if lacking:
        raise BadInput(f"the record's keywords lack {', '.join(lacking)}")
    meta = {name: record[name] for name in ("crlt_obs", "dsun_obs", "rsun_ref")}
    meta["crln_obs"] = record["crln_obs"] - (time - record["time"]) * DEGREES_PER_MS
    return meta | {"date-obs": str(np.datetime64(time, "ms")), "harpnum": record["harpnum"]}


def _patch_meta(record: Fields, name: str) -> dict[str, Any]:
    meta = _observer(record, record["time"]) | {key: record[key] for key in ("crpix1", "crpix2", "crval1", "crval2")}
    meta |= {"ctype1": "CRLN-CEA", "ctype2": "CRLT-CEA", "cunit1": "deg", "cunit2": "deg"}
    meta |= {"cdelt1": record["cdelt1"], "cdelt2": record["cdelt1"], "telescop": "SDO/HMI", "instrume": "HMI"}
    is_field = name not in ("mask", "bitmap", "conf_disambig")
    return meta | {"content": f"HMI {name}", "bunit": "G" if is_field else ""}


def _map(pixels: Array, meta: dict[str, Any], corner: tuple[int, int] = (0, 0), zoom: float = 1) -> Any:
    """`pixels` begin at the row and column `corner` of the image that `meta` describes, magnified by `zoom`."""
    import sunpy.map

    for axis, start in zip("21", corner, strict=True):
        meta[f"crpix{axis}"] = (meta[f"crpix{axis}"] - start - 0.5) * zoom + 0.5
        meta[f"cdelt{axis}"] /= zoom
    return sunpy.map.Map(np.array(pixels, np.float32), meta)


def patch_map(pixels: Array, name: str, record: Fields) -> Any:
    return _map(pixels, _patch_meta(record, name))


def canvas_map(pixels: Array, box: Box, settings: Mapping[str, Any], record: Fields) -> Any:
    (rows, columns), top, left = Canvas(settings["native"], settings["size"]).place(box)
    corner = rows.start - top, columns.start - left
    return _map(pixels, _patch_meta(record, "br"), corner, settings["size"] / settings["native"])


def cutout_map(search: Search, wavelength: int, record: Fields) -> Any:
    frame, (rows, columns) = search.frame, search.cutout.box
    scale = math.sqrt(abs(frame["cd1_1"] * frame["cd2_2"] - frame["cd1_2"] * frame["cd2_1"]))
    meta = _observer(record, frame["time"]) | {key: frame[key] for key in ("crpix1", "crpix2", "crval1", "crval2")}
    meta |= {f"pc{i}_{j}": frame[f"cd{i}_{j}"] / scale for i in "12" for j in "12"}
    meta |= {"ctype1": "HPLN-TAN", "ctype2": "HPLT-TAN", "cunit1": "arcsec", "cunit2": "arcsec"}
    meta |= {"cdelt1": scale, "cdelt2": scale, "telescop": "SDO/AIA", "instrume": "AIA", "bunit": "DN / s"}
    meta |= {"wavelnth": wavelength, "waveunit": "angstrom", "t_obs": meta["date-obs"]}
    assert search.pixels is not None
    return _map(search.pixels, meta, (rows.start, columns.start), search.cutout.zoom)


def figure(record: Any, wavelengths: Sequence[int]) -> Any:
    """A panel that cannot be drawn says why."""
    from matplotlib import pyplot

    panels: dict[str, Callable[[Any], None]] = {
        "Br (radial)": lambda axes: _field(axes, record.br),
        "Bp (westward)": lambda axes: _field(axes, record.bp),
        "Bt (southward)": lambda axes: _field(axes, record.bt),
        "Line-of-sight field": lambda axes: _field(axes, record.magnetogram),
        "Region (grey) and mask (white)": lambda axes: _masks(axes, record),
        "Br on the canvas, cropped to the region": lambda axes: _canvas(axes, record.canvas()[0]),
    }
    for wavelength in wavelengths:
        panels[f"AIA {wavelength} Å"] = lambda axes, wavelength=wavelength: _corona(axes, record.aia(wavelength))  # type: ignore[misc]
    rows = math.ceil(len(panels) / _PANELS_ACROSS)
    drawn = pyplot.figure(figsize=(13, 0.4 + 2.6 * rows), layout="constrained")
    drawn.suptitle(f"HARP {record.harpnum} at {record.time:%Y-%m-%d %H:%M:%S} UTC (axes in pixels)")
    for number, (title, draw) in enumerate(panels.items(), 1):
        axes = drawn.add_subplot(rows, _PANELS_ACROSS, number, title=title)
        try:
            draw(axes)
        except BadInput as error:
            axes.set_axis_off()
            axes.text(0.5, 0.5, textwrap.fill(str(error), 45), ha="center", va="center", parse_math=False)
    return drawn


def _field(axes: Any, pixels: Array) -> None:
    limit = max(float(np.percentile(np.abs(np.nan_to_num(pixels)), 99.8)), 1)
    image = axes.imshow(pixels, origin="lower", cmap="RdBu_r", vmin=-limit, vmax=limit)
    axes.figure.colorbar(image, ax=axes, label="G", shrink=0.7)


def _masks(axes: Any, record: Any) -> None:
    shades = np.where(record.mask, 1, np.where(record.bitmap >= IN_REGION, 0.5, 0))
    axes.imshow(shades, origin="lower", cmap="gray", vmin=0, vmax=1)


def _canvas(axes: Any, pixels: Array) -> None:
    _field(axes, pixels)
    box = bounding_box(pixels != 0)
    if box:
        axes.set(ylim=(box[0].start - 3, box[0].stop + 2), xlim=(box[1].start - 3, box[1].stop + 2))


def _corona(axes: Any, pixels: Array) -> None:
    from matplotlib.colors import PowerNorm

    top = max(float(np.percentile(np.nan_to_num(pixels), 99.9)), 1)
    image = axes.imshow(pixels, origin="lower", cmap="inferno", norm=PowerNorm(0.5, 0, top))
    axes.figure.colorbar(image, ax=axes, label="DN/s", shrink=0.7)
