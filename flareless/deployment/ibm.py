"""Deploy infra/ibm with OpenTofu or Terraform, in two parts, so that destroying the second cannot touch the data."""

from __future__ import annotations

import importlib.util
import json
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from flareless import progress
from flareless.deployment import images, programs
from flareless.deployment.images import Contents
from flareless.deployment.results import Deployed, Destroyed
from flareless.errors import FlarelessError, UsageError
from flareless.fanout.backends import ibm_registry
from flareless.fanout.backends.ibm import NEEDS_SDK

TEMPLATES = images.FILES / "infra/ibm"

_REGISTRIES = {
    **{"us-south": "us", "us-east": "us", "ca-tor": "ca", "br-sao": "br", "au-syd": "au"},
    **{"eu-de": "de", "eu-gb": "uk", "eu-es": "es", "jp-tok": "jp", "jp-osa": "jp2"},
}
_FULL_REGISTRY = (
    "IBM's free registry plan holds 500 MB; `ibmcloud cr quota` shows what is used, and `plan-upgrade` lifts it."
)


def state_folder(given: str | os.PathLike[str] | None) -> Path:
    default = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "flareless/ibm"
    return Path(given or default).expanduser().absolute()


def _region() -> str:
    unset = [name for name in ("IBMCLOUD_API_KEY", "IBMCLOUD_REGION") if not os.environ.get(name)]
    if unset:
        raise UsageError(f"set {' and '.join(unset)}; see docs/ibm.md")
    region = os.environ["IBMCLOUD_REGION"]
    if region not in _REGISTRIES:
        raise UsageError(f"IBMCLOUD_REGION is {region!r}; give one of {', '.join(_REGISTRIES)}")
    return region


@dataclass(frozen=True)
class _Part:
    """One of the two templates, in the folder that keeps its state."""

    folder: Path
    region: str

    @property
    def registry(self) -> str:
        return f"{_REGISTRIES[self.region]}.icr.io"

    def _tofu(self, *arguments: str, variables: dict[str, str] | None = None, stdout: int = programs.STDERR) -> str:
        group = os.environ.get("IBMCLOUD_GROUP") or "Default"
        variables = {"region": self.region, "resource_group": group} | (variables or {})
        environment = os.environ | {f"TF_VAR_{name}": value for name, value in variables.items()}
        # The provider reads the key from the environment, so it is in no command line and no state file.
        environment["IC_API_KEY"] = os.environ["IBMCLOUD_API_KEY"]
        # Left to itself, the provider makes us-east's namespace in the global registry.
        environment["IBMCLOUD_CR_API_ENDPOINT"] = ibm_registry.endpoint(self.registry)
        program = programs.find("tofu", "terraform")
        return programs.run(program, *arguments, cwd=self.folder, env=environment, stdout=stdout, umask=0o077)

    def prepare(self) -> None:
        template = (TEMPLATES / self.folder.name / "main.tf").read_text()
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "main.tf").write_text(template)
        self._tofu("init", "-input=false")

    def outputs(self) -> dict[str, str]:
        printed = self._tofu("output", "-json", stdout=subprocess.PIPE)
        return {name: item["value"] for name, item in json.loads(printed).items()}

    def change(self, action: str, variables: dict[str, str], *options: str) -> dict[str, str]:
        self._tofu(action, "-auto-approve", "-input=false", *options, variables=variables)
        return self.outputs()


def _prune(keep: list[str]) -> None:
    """Old images would fill the registry, which then refuses pushes."""
    from ibm_cloud_sdk_core import ApiException

    try:
        ibm_registry.Registry(keep[0]).keep_only(keep)
    except (ApiException, OSError) as error:
        progress.log.warning("Old images could not be deleted; `ibmcloud cr image-rm` does it. %s", error)


def deploy(state: Path, contents: Contents) -> Deployed:
    region = _region()
    if not importlib.util.find_spec("ibm_code_engine_sdk"):
        raise FlarelessError(f"IBM's SDK is missing. {NEEDS_SDK}")
    contents.tag("x86_64")  # A bad recipe or package is refused before anything is made.
    images.check_docker()
    data, compute = _Part(state / "data", region), _Part(state / "compute", region)
    data.prepare()
    compute.prepare()
    storage, earlier = data.change("apply", {}), compute.outputs()

    contents = contents.with_earlier(earlier.get("packages", ""))
    tag = contents.tag("x86_64")
    variables = {"storage_instance": storage["instance"], "registry": compute.registry, "image_tag": tag}
    variables["packages"] = " ".join(contents.requirements)
    # The jobs must never point at an image that is not there, so the registry comes first, and then the image.
    reference = f"{compute.change('apply', variables, '-target=ibm_cr_namespace.images')['repository']}:{tag}"
    images.build(reference, "ibm", "x86_64", contents)
    _prune([reference, earlier.get("image", "").removeprefix("private.")])
    images.push(reference, "iamapikey", os.environ["IBMCLOUD_API_KEY"], _FULL_REGISTRY)
    project = compute.change("apply", variables)["project"]
    _prune([reference])

    exported = {
        "FLARELESS_STORE": f"cos://{storage['bucket']}/store",
        "FLARELESS_CE_PROJECT": project,
        "COS_HMAC_ACCESS_KEY_ID": storage["access_key_id"],
        "COS_HMAC_SECRET_ACCESS_KEY": storage["secret_access_key"],
    }
    path = state / "flareless.env"
    path.touch(mode=0o600)
    path.write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in exported.items()))
    return Deployed("ibm", exported["FLARELESS_STORE"], reference, f". {shlex.quote(str(path))}")


def destroy(state: Path) -> Destroyed:
    region = _region()
    data, compute = _Part(state / "data", region), _Part(state / "compute", region)
    storage = data.outputs() if data.folder.is_dir() else {}
    if not storage:
        raise FlarelessError(f"{state} records no deployment; give --state the folder that deploy used")
    compute.prepare()
    variables = {"storage_instance": storage["instance"], "registry": compute.registry}
    compute.change("destroy", variables | {"image_tag": "none", "packages": ""})
    return Destroyed("ibm", f"cos://{storage['bucket']}/store")
