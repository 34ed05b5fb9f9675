"""Read a recipe file, refusing any mistyped key or impossible value before work starts."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import math
import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from flareless.arguments import checked_choice
from flareless.errors import FlarelessError
from flareless.featurizing.families.base import Family, Given
from flareless.featurizing.families.registry import BUILT_IN
from flareless.featurizing.families.sections import Section
from flareless.featurizing.reading.rules import MASKS

MAX_SWEEP = 100

_SHIPPED = {file.stem: file for file in sorted((Path(__file__).parents[1] / "recipes").glob("*.toml"))}


class _Canvas(Section):
    native: int = Field(ge=1, le=4096)
    size: int = Field(ge=1, le=2048)
    box: Literal["current", "whole"]


class _Aia(Section):
    max_offset_s: float = Field(ge=0, le=86_400)
    min_coverage: float = Field(ge=0, le=1)
    calibration: int | Literal["none"]
    frames: str | None = Field(None, pattern=r"^\d+\.\d(-corrected)?$")


class _Top(Section):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    mask: Literal["disambig", "bitmap"]
    canvas: dict[str, Any]
    aia: dict[str, Any]


@dataclass(frozen=True)
class RecipeFile:
    """`shared` holds the settings that are not one family's own."""

    name: str
    families: dict[str, Family]
    shared: Given


def located(path: str | os.PathLike[str]) -> Path:
    return _SHIPPED.get(os.fspath(path), Path(os.path.expanduser(path)))


def read_recipes(path: str | os.PathLike[str], mask: str | None = None) -> list[RecipeFile]:
    """A TOML file's recipe or sweep of recipes, or a shipped one by name. `mask` overrides the file's."""
    mask, file = mask and checked_choice("the mask", mask, MASKS), located(path)
    try:
        return [_parse(given, file, mask, suffix) for suffix, given in _swept(_toml(file))]
    except OSError as error:
        raise FlarelessError(
            f"{error.filename}: {error.strerror}. The shipped recipes are {', '.join(_SHIPPED)}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise FlarelessError(f"{path}: {error}") from None


def _toml(file: Path) -> dict[str, Any]:
    return tomllib.loads(file.read_text("utf-8-sig"))


def _swept(given: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """A list in a section is a sweep. Gives each combination of values, and the ending of its name."""
    sections = {name: section for name, section in given.items() if isinstance(section, dict)}
    lists = {(name, key): one for name, own in sections.items() for key, one in own.items() if isinstance(one, list)}
    count = math.prod(map(len, lists.values()))
    if not 0 < count <= MAX_SWEEP:
        raise ValueError(f"its lists make {count:,} recipes; give from 1 to {MAX_SWEEP}")
    several = len({name for name, _ in lists}) > 1
    for values in itertools.product(*lists.values()):
        chosen, suffix = copy.deepcopy(given), ""
        for (name, key), value in zip(lists, values, strict=True):
            chosen[name][key] = value
            label = f"{name}.{key}" if several else key
            suffix += re.sub(r"[^\w.-]", "_", f"-{label}{value}")
        yield suffix, chosen


def _parse(given: dict[str, Any], file: Path, mask: str | None, suffix: str) -> RecipeFile:
    paper = _toml(_SHIPPED["paper"])
    merged = {"name": re.sub(r"[^A-Za-z0-9_.]+", "-", file.stem).strip("-_.")[:64] or "recipe"} | paper
    for key, value in given.items():
        merged[key] = paper[key] | value if isinstance(value, dict) and isinstance(paper.get(key), dict) else value
    sections = {name: merged.pop(name) for name, kind in BUILT_IN.items() if kind.IS_BANK and name in merged}
    top = _Top.checked(merged, "", other_keys=sections)
    canvas, aia = _Canvas.checked(top.canvas, "canvas."), _Aia.checked(top.aia, "aia.")
    if canvas.native % canvas.size:
        raise ValueError(f"canvas.native ({canvas.native}) must be a multiple of canvas.size ({canvas.size})")
    shared = Given(mask or top.mask, canvas.model_dump(), aia.model_dump(exclude_none=True), file.parent)
    families = {}
    for name, kind in BUILT_IN.items():
        if name in sections:
            stated = frozenset(given[name]) if isinstance(given.get(name), dict) else frozenset()
            families[name] = kind.from_recipe(name, dataclasses.replace(shared, section=sections[name], stated=stated))
        elif not kind.IS_BANK:
            families[name] = kind.from_recipe(name, shared)
    if shared.mask != top.mask:
        suffix += f"-{shared.mask}"
    return RecipeFile(top.name + suffix, families, shared)
