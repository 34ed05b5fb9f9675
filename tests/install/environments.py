"""Interpreters, and clean environments that hold the package and nothing of the checkout."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from tests.services import NOWHERE

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
UV = (sys.executable, "-m", "uv", "--no-config")
_OF_THE_CHECKOUT = ("PYTHON", "VIRTUAL_ENV", "NUMBA_", "FLARELESS_TEST_", "COS_", "IBMCLOUD_")


def _variables():
    return {name: value for name, value in os.environ.items() if not name.startswith(_OF_THE_CHECKOUT)}


def tool(*command, cwd=None, check=True):
    """Run an installer or git. They get the real home, which holds their settings and caches."""
    variables = _variables() | {"HOME": pwd.getpwuid(os.getuid()).pw_dir, "UV_PYTHON_DOWNLOADS": "never"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=variables, capture_output=True, text=True, timeout=900)
    assert not (check and done.returncode), done.stdout + done.stderr
    return "" if done.returncode else done.stdout.strip()


def declared(extras=()):
    return [*PROJECT["dependencies"], *(one for extra in extras for one in PROJECT["optional-dependencies"][extra])]


def find_python(version, scratch):
    """A path, or None. If no such Python is installed, micromamba puts one in `scratch`."""
    if found := tool(*UV, "python", "find", "--system", "--no-project", version, check=False):
        return found
    if shutil.which("pyenv") and (release := tool("pyenv", "latest", version, check=False)):
        return Path(tool("pyenv", "prefix", release), "bin/python")
    if shutil.which("micromamba"):
        channel = ("--override-channels", "--channel", "conda-forge")
        tool("micromamba", "create", "--yes", "--prefix", scratch, *channel, f"python={version}")
        return scratch / "bin/python"
    return None


@dataclass(frozen=True)
class Route:
    """One way to install: `source` is a URL, and `resolution` is uv's."""

    python: Path
    source: str
    resolution: str

    def install(self, folder, extras=()):
        installed = Installed(folder)
        tool(*UV, "venv", "--seed", "--python", self.python, folder / "venv", cwd=folder)
        requirements = [f"flareless[{','.join(extras)}] @ {self.source}"]
        if self.resolution == "lowest-direct":
            # To uv a wheel's own dependencies are not direct, and it may pass over a bound to suit another library.
            requirements += [one.replace(">=", "==") for one in declared(extras)]
        options = ("--python", installed.bin / "python", "--resolution", self.resolution)
        tool(*UV, "pip", "install", *options, *requirements, cwd=folder)
        return installed


class Installed:
    """An environment in `folder`, with an empty home and an empty working folder beside it."""

    def __init__(self, folder):
        self.bin, self.home, self.work = folder / "venv/bin", folder / "home", folder / "work"
        self.work.mkdir()
        (settings := self.home / ".config/astropy").mkdir(parents=True)
        (settings / "astropy.cfg").write_text("[utils.data]\nallow_internet = False\n")

    def execute(self, program, *arguments, status=0, **variables):
        own = {
            "HOME": str(self.home),
            "XDG_CONFIG_HOME": str(self.home / ".config"),
            "PATH": f"{self.bin}{os.pathsep}{os.defpath}",
            **dict.fromkeys(
                ("COS_ENDPOINT", "IBMCLOUD_IAM_API_ENDPOINT", "IBMCLOUD_CODE_ENGINE_API_ENDPOINT"), NOWHERE
            ),
        }
        command, variables = [self.bin / program, *map(str, arguments)], _variables() | own | variables
        done = subprocess.run(command, cwd=self.work, env=variables, capture_output=True, text=True, timeout=900)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        assert "Warning:" not in done.stderr, done.stderr
        return done

    def run(self, *arguments, **options):
        return self.execute("flareless", *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def versions(self):
        listed = json.loads(tool(*UV, "pip", "list", "--python", self.bin / "python", "--format", "json"))
        return {one["name"]: one["version"] for one in listed}
