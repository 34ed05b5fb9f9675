"""A simulated Sun, written as the files that the real one comes in. Nothing here is an observation.

Bipolar regions emerge and drift across the disk. Some build up shear along their polarity inversion
line, and shear alone sets the flare rate: a region's size and strength are drawn apart from it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.io import fits

from flareless.features.cutout import patch_to_frame
from flareless.features.parameters import sharp_parameters
from flareless.store import schemas
from flareless.store.columns import Array
from flareless.store.schemas import DAY, HOUR
from flareless.sun import times

WAVELENGTHS = (171, 193, 1600)
REGIONS, SLOTS = 78, 8

_FIRST_SLOT_TAI = times.parse("2013-01-01 00:00")
_BLOCK = 2880
_CADENCE = 12 * HOUR
_SHAPE = (72, 112)
_LATITUDES = (-28, 12, -12, 28, -20, 20)
_DEGREES_PER_DAY = 13.199
_FRAME = {
    "crpix1": 192.5,
    "crpix2": 128.5,
    "crval1": 0,
    "crval2": 0,
    "cd1_1": 4.8,
    "cd1_2": 0,
    "cd2_1": 0,
    "cd2_2": 4.8,
}
_FRAME_SHAPE = (256, 384)
_OBSERVER = {"crlt_obs": -3.0, "dsun_obs": 1.471e11, "rsun_obs": 975.9, "rsun_ref": 6.96e8}


@dataclass(frozen=True)
class Region:
    harpnum: int
    first_slot: int
    slots: int
    radius: float
    strength: float
    tilt: float
    final_shear: float

    @property
    def noaa(self) -> int:
        return 90_000 + self.harpnum  # Far from any real region's number.

    def shear(self, age: float) -> float:
        """From 0 to 1 in size; its sign is the handedness. `age` is in slots."""
        return self.final_shear * min(1, 0.3 + 1.5 * age / self.slots)

    def field(self, age: int, random: np.random.RandomState) -> dict[str, Array]:
        y, x = np.indices(_SHAPE) - (np.array(_SHAPE)[:, None, None] - 1) / 2
        cos, sin = math.cos(self.tilt), math.sin(self.tilt)
        along, across = (x * cos + y * sin) / self.radius, (y * cos - x * sin) / self.radius
        leading, following = (np.exp(-((along - side) ** 2 + across**2) / 2) for side in (1.3, -1.3))
        peak = self.strength * min(1, 0.6 + age / self.slots)
        outward = 0.6 * ((along - 1.3) * leading - (along + 1.3) * following)
        sideways = 0.6 * across * (leading - following) + self.shear(age) * np.exp(-(along**2 + across**2 / 2))
        clean = [leading - following, outward * cos - sideways * sin, -(outward * sin + sideways * cos)]
        br, bp, bt = peak * np.array(clean) + random.normal(0, 25, (3, *_SHAPE))
        inside = leading + following > 0.03
        return {
            **{"Br": br, "Bp": bp, "Bt": bt, "magnetogram": 0.9 * br},
            "bitmap": np.where(inside, 33, 1) + (np.abs(br) > 150),
            "conf_disambig": np.where(br**2 + bp**2 + bt**2 > 150**2, 90, 50),
        }

    def keywords(self, age: int) -> dict[str, Any]:
        def meridian(slot: float) -> float:
            return (200 - _DEGREES_PER_DAY * slot * _CADENCE / DAY) % 360

        return {
            **{"crpix1": (_SHAPE[1] + 1) / 2, "crpix2": (_SHAPE[0] + 1) / 2, "cdelt1": 0.03, "cdelt2": 0.03},
            "crval1": meridian(self.first_slot + self.slots / 2),
            "crval2": _LATITUDES[self.harpnum % len(_LATITUDES)],
            "crln_obs": meridian(self.first_slot + age),
            **_OBSERVER,
        }


def _utc(slot: float) -> int:
    tai = _FIRST_SLOT_TAI + round(slot * _CADENCE)
    return tai - int(times.tai_offset(tai))


class SimulatedSun:
    """With `shuffled`, each region gets another one's flares, so that no skill is to be had from images."""

    def __init__(self, regions: int = REGIONS, slots: int = SLOTS, seed: int = 0, shuffled: bool = False) -> None:
        self._seed, self._shuffled, random = seed, shuffled, np.random.RandomState(seed)
        self.regions = []
        for index in range(regions):
            radius, strength, tilt = random.uniform([6, 1200, -0.3], [12, 2200, 0.3])
            shear = random.uniform(0.7, 1) if index % 3 == 0 else random.uniform(0, 0.45)
            self.regions.append(
                Region(index + 1, index * 3 // 4, slots, radius, strength, tilt, shear * random.choice([-1, 1]))
            )

    def files(self) -> Iterator[tuple[str, bytes]]:
        """(name, content), in folders named for the kinds that `ingest` takes."""
        random = np.random.RandomState(self._seed + 1)
        lines = ["HARPNUM NOAA_ARS", *(f"{region.harpnum} {region.noaa}" for region in self.regions)]
        yield "regions/map.txt", "\n".join(lines).encode()
        yield "flares/flares.csv", "\n".join(self._flare_lines(random)).encode()
        lines = ["DATE T_START T_STOP VER_NUM WAVELNTH EFF_AREA EFFA_P1 EFFA_P2 EFFA_P3"]
        lines += [f"2020-01-01 2010-01-01 2030-01-01 10 {wavelength} 1 -0.0001 0 0" for wavelength in WAVELENGTHS]
        yield "calibration/response.txt", "\n".join(lines).encode()
        for slot in range(self.regions[-1].first_slot + self.regions[-1].slots):
            frames = np.full((len(WAVELENGTHS), *_FRAME_SHAPE), 40.0)
            for region in self.regions:
                age = slot - region.first_slot
                if 0 <= age < region.slots:
                    field = region.field(age, random)
                    yield from _segments(region, age, field)
                    _shine(frames, field, region.keywords(age))
            for wavelength, frame in zip(WAVELENGTHS, frames, strict=True):
                yield f"images/aia.{wavelength}.{slot:04d}.fits", _frame(frame, wavelength, _utc(slot) + 10_000)

    def _flare_lines(self, random: np.random.RandomState) -> Iterator[str]:
        yield "start_time,peak_time,end_time,goes_class,noaa_ar"
        donors = np.random.RandomState(self._seed + 2).permutation(len(self.regions)) if self._shuffled else None
        # Two flares of no region bracket the others, so that the list covers every record's window.
        flares = [(_utc(-1), "C1.0", 0), (_utc(self.regions[-1].first_slot + self.regions[-1].slots + 4), "C1.0", 0)]
        for index, region in enumerate(self.regions):
            donor = region if donors is None else self.regions[donors[index]]
            for hour in range((region.slots + 2) * _CADENCE // HOUR):
                age = hour * HOUR / _CADENCE
                per_day = 0.1 + 9 / (1 + math.exp(-20 * (abs(donor.shear(age)) - 0.65)))
                if random.uniform() < per_day / 24:
                    power = min((1 - random.uniform()) ** -1.5, 900)
                    letter = int(math.log10(power))
                    peak = _utc(region.first_slot + age) + random.randint(60) * 60_000
                    flares.append((peak, f"{'CMX'[letter]}{math.floor(power / 10 ** (letter - 1)) / 10}", region.noaa))
        for peak, goes_class, number in sorted(flares):
            yield ",".join(
                [*(times.spell(peak + minutes * 60_000) for minutes in (-8, 0, 12)), goes_class, str(number)]
            )


def _segments(region: Region, age: int, field: dict[str, Array]) -> Iterator[tuple[str, bytes]]:
    geometry, tai = (
        region.keywords(age),
        np.datetime64(_FIRST_SLOT_TAI + (region.first_slot + age) * _CADENCE, "ms").item(),
    )
    values = sharp_parameters(**{name.lower(): pixels for name, pixels in field.items()}, keywords=geometry)
    cards: dict[str, Any] = {
        "harpnum": region.harpnum,
        "t_rec": f"{tai:%Y.%m.%d_%H:%M:%S}_TAI",
        "noaa_ars": str(region.noaa),
    }
    cards |= {
        "quality": 0,
        "obs_vr": 0.0,
        "ctype1": "CRLN-CEA",
        "ctype2": "CRLT-CEA",
        "cunit1": "degree",
        "cunit2": "degree",
    }
    cards |= geometry | {name: values[name] for name in schemas.PARAMETERS if math.isfinite(values[name])}
    header = _header(_SHAPE, cards)
    for name, pixels in field.items():
        yield f"images/hmi.sharp_cea_720s.{region.harpnum}.{tai:%Y%m%d_%H%M%S}_TAI.{name}.fits", _file(header, pixels)


@functools.lru_cache
def _card(name: str, value: Any) -> str:
    return str(fits.Card(name, value))


def _header(shape: tuple[int, ...], cards: dict[str, Any]) -> bytes:
    """Card by card, as most are the same in every file and astropy's own writer would take longer than the demo."""
    layout = {"simple": True, "bitpix": 16, "naxis": 2, "naxis1": shape[1], "naxis2": shape[0], "origin": "SIMULATED"}
    text = "".join(_card(name, value) for name, value in (layout | cards).items()) + "END"
    return (text + " " * (-len(text) % _BLOCK)).encode()


def _file(header: bytes, pixels: Array) -> bytes:
    data = pixels.round().astype(">i2").tobytes()
    return header + data + bytes(-len(data) % _BLOCK)


def _shine(frames: Array, field: dict[str, Array], geometry: dict[str, Any]) -> None:
    """The corona shines with the horizontal field, and the chromosphere with the vertical."""
    y, x = np.indices(_SHAPE).reshape(2, -1)
    columns, rows, _ = patch_to_frame(x, y, geometry, _FRAME)
    at = np.ravel_multi_index((rows.round().astype(int), columns.round().astype(int)), _FRAME_SHAPE, mode="clip")
    lit, which, counts = np.unique(at, return_inverse=True, return_counts=True)
    horizontal = np.hypot(field["Bp"], field["Bt"])
    for frame, glow in zip(frames, (horizontal, horizontal**2 / 1000, np.abs(field["Br"]) / 2), strict=True):
        frame.flat[lit] += np.bincount(which, glow.ravel()) / counts


def _frame(pixels: Array, wavelength: int, time: int) -> bytes:
    cards = {"telescop": "SDO/AIA", "origin": "SIMULATED", "wavelnth": wavelength, "t_obs": times.spell(time)}
    cards |= {"exptime": 2.0, "quality": 0, "ctype1": "HPLN-TAN", "ctype2": "HPLT-TAN", "cdelt1": 4.8, "cdelt2": 4.8}
    cards |= {name: value for name, value in _FRAME.items() if name.startswith("cr")}
    return _file(_header(pixels.shape, cards), 2 * pixels)
