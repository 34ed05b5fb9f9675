"""Read a recipe file, refusing any mistyped key or impossible value before work starts."""

from __future__ import annotations

import copy
import difflib
import functools
import itertools
import math
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from flareless.arguments import checked_choice
from flareless.errors import FlarelessError
from flareless.features import bank, convolution, filters
from flareless.features.canvas import HMI_CHANNELS
from flareless.features.recipe import ALGORITHMS, Recipe

MASKS = ("disambig", "bitmap")
MAX_SWEEP = 100
MAX_SPECTRA_BYTES = 512 << 20

_SHIPPED = Path(__file__).parents[1] / "recipes"
_BANK_SECTION = re.compile(r"hmi|aia(94|131|171|193|211|304|335|1600|1700|4500)")
# The recipes of a sweep share most of their filters.
_GENERATORS = {
    "random": functools.lru_cache(16)(filters.random_filters),
    "gabor": functools.lru_cache(16)(filters.gabor_filters),
}


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class _Canvas(_Section):
    native: int = Field(ge=1, le=4096)
    size: int = Field(ge=1, le=2048)
    box: Literal["current", "whole"]


class _Aia(_Section):
    max_offset_s: float = Field(ge=0, le=86_400)
    min_coverage: float = Field(ge=0, le=1)
    calibration: int | Literal["none"]


class _Bank(_Section):
    filters: str = "random"
    size: int = Field(6, ge=1, le=bank.MAX_FILTER_SIZE)
    count: int = Field(1024, ge=1, le=bank.MAX_FEATURES // 2)
    bias: float = Field(50, gt=-bank.MAX_PIXEL, lt=bank.MAX_PIXEL)
    pool: int = Field(1, ge=1)
    sd: float = Field(0.1, gt=0, le=1e6)
    seed: int = Field(0, ge=0, lt=1 << 32)


class _Top(_Section):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    mask: Literal["disambig", "bitmap"]
    canvas: dict[str, Any]
    aia: dict[str, Any]


_Model = TypeVar("_Model", bound=_Section)


@dataclass(frozen=True)
class RecipeFile:
    name: str
    families: dict[str, Recipe]


def read_recipes(path: str | os.PathLike[str], mask: str | None = None) -> list[RecipeFile]:
    """A TOML file's recipe or sweep of recipes, or a shipped one by name. `mask` overrides the file's."""
    mask = mask and checked_choice("the mask", mask, MASKS)
    shipped = {file.stem: file for file in sorted(_SHIPPED.glob("*.toml"))}
    file = shipped.get(os.fspath(path), Path(os.path.expanduser(path)))
    try:
        return [_parse(given, file, mask, suffix) for suffix, given in _swept(_toml(file))]
    except OSError as error:
        raise FlarelessError(
            f"{error.filename}: {error.strerror}. The shipped recipes are {', '.join(shipped)}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise FlarelessError(f"{path}: {error}") from None


def _toml(file: Path) -> dict[str, Any]:
    return tomllib.loads(file.read_text("utf-8-sig"))


def _swept(given: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """A list in a section is a sweep. Gives each combination of values, and the ending of its name."""
    sections = {name: section for name, section in given.items() if isinstance(section, dict)}
    lists = {(name, key): one for name, own in sections.items() for key, one in own.items() if isinstance(one, list)}
    if not 0 < (count := math.prod(map(len, lists.values()))) <= MAX_SWEEP:
        raise ValueError(f"its lists make {count:,} recipes; give from 1 to {MAX_SWEEP}")
    several = len({name for name, _ in lists}) > 1
    for values in itertools.product(*lists.values()):
        chosen, suffix = copy.deepcopy(given), ""
        for (name, key), value in zip(lists, values, strict=True):
            chosen[name][key] = value
            suffix += re.sub(r"[^\w.-]", "_", f"-{f'{name}.' * several}{key}{value}")
        yield suffix, chosen


def _parse(given: dict[str, Any], file: Path, mask: str | None, suffix: str) -> RecipeFile:
    paper = _toml(_SHIPPED / "paper.toml")
    merged = {"name": re.sub(r"[^A-Za-z0-9_.]+", "-", file.stem).strip("-_.")[:64] or "recipe"} | paper
    for key, value in given.items():
        merged[key] = paper[key] | value if isinstance(value, dict) and isinstance(paper.get(key), dict) else value
    banks = {family: merged.pop(family) for family in list(merged) if _BANK_SECTION.fullmatch(family)}
    top = _checked(_Top, merged, "", also=list(banks))
    canvas, aia = _checked(_Canvas, top.canvas, "canvas."), _checked(_Aia, top.aia, "aia.")
    if canvas.native % canvas.size:
        raise ValueError(f"canvas.native ({canvas.native}) must be a multiple of canvas.size ({canvas.size})")
    masking = {"mask": mask or top.mask}
    families = {"computed": Recipe("computed", masking | {"algorithm": ALGORITHMS["computed"]})}
    for family, section in banks.items():
        settings = _checked(_Bank, section, f"{family}.")
        weights = _filters(family, settings, set(given.get(family, ())), file.parent)
        if weights.shape[2] + settings.pool - 1 > canvas.size:
            raise ValueError(f"{family}: the filters and the pooling grid do not fit a canvas of {canvas.size}")
        decisive = masking if family == "hmi" else aia.model_dump()
        decisive = decisive | canvas.model_dump() | {"bias": float(settings.bias) + 0.0, "pool": settings.pool}
        families[family] = Recipe(family, decisive | {"algorithm": ALGORITHMS[family[:3]]}, weights)
    return RecipeFile(top.name + suffix + f"-{mask}" * (masking["mask"] != top.mask), families)


def _checked(model: type[_Model], values: Any, prefix: str, also: list[str] | None = None) -> _Model:
    try:
        return model.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        key = str(error["loc"][0]) if error["loc"] else ""
        if error["type"] != "extra_forbidden":
            raise ValueError(f"{prefix}{key} is {error['input']!r}: {error['msg'].lower()}") from None
        known = [*model.model_fields, *(also or [])]
        near = difflib.get_close_matches(key.lower(), known, 1)
        hint = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(known)}"
        raise ValueError(f"{prefix}{key} is not a setting; {hint}") from None


def _filters(family: str, settings: _Bank, stated: set[str], folder: Path) -> Any:
    channels = HMI_CHANNELS if family == "hmi" else 1
    if settings.filters in _GENERATORS:
        _check_cost(family, settings.count, channels, settings.size, settings.pool)
        return _GENERATORS[settings.filters](settings.count, channels, settings.size, settings.sd, settings.seed)
    if not settings.filters.endswith(".npy"):
        raise ValueError(f'{family}.filters is {settings.filters!r}; give "random", "gabor" or a .npy file')
    try:
        own = np.load(folder / settings.filters, mmap_mode="r")
    except (ValueError, EOFError):
        raise ValueError(f"{settings.filters} is not a NumPy array of numbers") from None
    own = own[:, None] if own.ndim == 3 else own
    if own.dtype.kind not in "fiu" or own.ndim != 4 or own.shape[1:] != (channels, own.shape[3], own.shape[3]):
        raise ValueError(f"{settings.filters} is {own.dtype} {own.shape}; {family} needs numbers (F, {channels}, k, k)")
    for key, actual in (("count", len(own)), ("size", own.shape[2]), ("sd", None), ("seed", None)):
        if key in stated and getattr(settings, key) != actual:
            raise ValueError(f"{family}.{key} does not describe {settings.filters}; leave it out")
    _check_cost(family, len(own), channels, own.shape[2], settings.pool)
    if not (own.size and own.shape[2] <= bank.MAX_FILTER_SIZE and (np.abs(own) < 1e30).all()):
        raise ValueError(f"{settings.filters} must hold finite filters of 1 to {bank.MAX_FILTER_SIZE} pixels a side")
    return np.array(own, np.float32)


def _check_cost(family: str, count: int, channels: int, size: int, pool: int) -> None:
    if 2 * count * pool**2 > bank.MAX_FEATURES:
        raise ValueError(f"{family} would have {2 * count * pool**2:,} features; the limit is {bank.MAX_FEATURES:,}")
    if (need := _spectra_bytes(count, channels, size)) > MAX_SPECTRA_BYTES:
        raise ValueError(
            f"{family}'s filters need {need >> 20} MB in each worker; the limit is {MAX_SPECTRA_BYTES >> 20}"
        )


def _spectra_bytes(count: int, channels: int, size: int) -> int:
    return 4 * math.prod(convolution.Tiling.choose(channels, size).spectra_shape(count, 16))


def check_memory(recipes: Iterable[Recipe]) -> None:
    """A worker holds the spectra of all the distinct filters of a run."""
    distinct = {bank.digest(one.filters): one.filters.shape for one in recipes if one.filters is not None}
    if (need := sum(_spectra_bytes(*shape[:3]) for shape in distinct.values())) > 2 * MAX_SPECTRA_BYTES:
        raise FlarelessError(
            f"these recipes' filters need {need >> 20} MB in each worker, and the limit is "
            f"{2 * MAX_SPECTRA_BYTES >> 20}; featurize them in several runs"
        )
