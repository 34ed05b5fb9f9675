"""The folder from which an image is built: this driver's source, and its libraries' versions."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from flareless.fanout.worker import image
from flareless.featurizing.recipe_file import read_recipes


def banks(recipes: Sequence[str]) -> list[tuple[int, ...]]:
    """The channels and filter sizes that an image has kernels for: the shipped recipes' and these."""
    families = [
        one for path in ("paper", "gabor", *recipes) for file in read_recipes(path) for one in file.families.values()
    ]
    return sorted({one.filters.shape[1:3] for one in families if one.filters is not None})


def write_context(folder: Path, recipes: Sequence[str] = ()) -> None:
    for package in (image.PACKAGE, Path(__file__).parent):
        shutil.copytree(package, folder / "app" / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(Path(__file__).with_name("Dockerfile"), folder)
    _write(folder / "app/lambdas/banks.txt", [f"{channels} {size}" for channels, size in banks(recipes)])
    _write(folder / "requirements.txt", image.pinned(image.LIBRARIES))
    # What those depend on is held to the driver's versions too.
    _write(folder / "constraints.txt", list({f"{one.name}=={one.version}" for one in metadata.distributions()}))


def _write(path: Path, lines: Sequence[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in sorted(lines)))
