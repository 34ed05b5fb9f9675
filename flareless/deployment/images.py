"""Build a worker image from this copy of flareless and its libraries' versions, and push it with Docker."""

from __future__ import annotations

import dataclasses
import shutil
import tempfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from flareless.deployment import programs
from flareless.fanout.worker import image
from flareless.featurizing.families.banks import Bank
from flareless.featurizing.recipe_file import read_recipes

# The folder that holds infra/ and lambdas/: in a wheel, or else in the clone.
FILES = image.DEPLOYMENT_FILES if image.DEPLOYMENT_FILES.is_dir() else image.PACKAGE.parent


@dataclass(frozen=True)
class Contents:
    """What an image holds beside flareless: kernels for `recipes`, and further `packages`."""

    recipes: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()

    def with_earlier(self, requirements: str) -> Contents:
        """An earlier deployment's packages stay, for as long as they are installed here."""
        installed = {one.name for one in metadata.distributions()}
        earlier = {one.partition("==")[0] for one in requirements.split()} & installed
        return dataclasses.replace(self, packages=(*self.packages, *earlier))

    @property
    def requirements(self) -> list[str]:
        return sorted(set(image.pinned(self.packages)))

    @property
    def banks(self) -> list[str]:
        """The channels and filter size of each bank in these recipes and the shipped ones."""
        files = [file for path in ("paper", "gabor", *self.recipes) for file in read_recipes(path)]
        banks = [one.filters for file in files for one in file.families.values() if isinstance(one, Bank)]
        return sorted({f"{filters.shape[1]} {filters.shape[2]}" for filters in banks})

    def tag(self, architecture: str) -> str:
        """A function takes up a new image only under a new tag."""
        entry_points = [path.read_text() for path in sorted((FILES / "lambdas").iterdir()) if path.is_file()]
        rest = zlib.crc32(repr([self.banks, self.requirements, entry_points]).encode())
        return f"{image.fingerprint()}-{architecture}-{rest:08x}"


def write_context(folder: Path, contents: Contents) -> None:
    for package in (image.PACKAGE, FILES / "lambdas"):
        shutil.copytree(package, folder / "app" / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(FILES / "lambdas" / "Dockerfile", folder)
    _write(folder / "app/lambdas/banks.txt", contents.banks)
    _write(folder / "requirements.txt", {*image.pinned(image.LIBRARIES), *contents.requirements})
    # What those depend on is held to the driver's versions too.
    _write(folder / "constraints.txt", {f"{one.name}=={one.version}" for one in metadata.distributions()})


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in sorted(lines)))


def check_docker() -> None:
    """Before anything is made in the cloud."""
    programs.run(programs.find("docker"), "version", "--format", "Docker {{.Server.Version}}", advice="Start Docker.")


def build(reference: str, target: str, architecture: str, contents: Contents) -> None:
    platform = f"linux/{'arm64' if architecture == 'arm64' else 'amd64'}"
    with tempfile.TemporaryDirectory() as folder:
        write_context(Path(folder), contents)
        arguments = ["--build-arg", f"PYTHON={image.PYTHON}", "--build-arg", f"TAG={image.fingerprint()}"]
        # Lambda takes a plain image, not the index that an attestation would make of it.
        options = ["--platform", platform, "--provenance=false", "--target", target, "--tag", reference]
        programs.run(programs.find("docker"), "build", *options, *arguments, folder)


def push(reference: str, user: str, password: str, advice: str = "") -> None:
    docker, registry = programs.find("docker"), reference.partition("/")[0]
    programs.run(docker, "login", "--username", user, "--password-stdin", registry, input=password)
    try:
        programs.run(docker, "push", reference, advice=advice)
    finally:
        programs.run(docker, "logout", registry)  # Docker keeps the password on disk until then.
