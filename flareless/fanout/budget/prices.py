"""List prices in dollars, before any free tier. FLARELESS_PRICES names a TOML file that overrides some."""

from __future__ import annotations

import dataclasses
import math
import os
import tomllib
from dataclasses import dataclass

from flareless.errors import UsageError
from flareless.store.storage.meter import Rates


@dataclass(frozen=True)
class Prices:
    gb_second: float
    vcpu_second: float
    call: float
    get: float
    put: float
    egress_gb: float
    log_gb: float

    def per_second(self, megabytes: int, vcpus: float) -> float:
        return self.gb_second * megabytes / 1024 + self.vcpu_second * vcpus

    @property
    def in_region(self) -> Rates:
        return Rates(self.get, self.put)

    @property
    def from_outside(self) -> Rates:
        return Rates(self.get, self.put, self.egress_gb / 1e9)


FREE = Prices(0, 0, 0, 0, 0, 0, 0)
# US regions, as of January 2027, from secondary sources.
_LAMBDA = Prices(gb_second=1.66667e-5, vcpu_second=0, call=2e-7, get=4e-7, put=5e-6, egress_gb=0.09, log_gb=0.5)
_LISTED = {
    "lambda_x86_64": _LAMBDA,
    "lambda_arm64": dataclasses.replace(_LAMBDA, gb_second=1.33334e-5),
    "code_engine": dataclasses.replace(_LAMBDA, gb_second=3.56e-6, vcpu_second=3.431e-5, call=0, put=5.2e-6),
}
_LISTED_REGIONS = ("us-east-1", "us-east-2", "us-west-2", "us-east", "us-south")
# Other regions cost more, by amounts not known here. Too high a guess only stops a run early.
_ELSEWHERE = 1.75


def prices(service: str, region: str = "us-east-1") -> Prices:
    factor = 1 if region in _LISTED_REGIONS else _ELSEWHERE
    listed = {name: factor * usd for name, usd in vars(_LISTED[service]).items()}
    return Prices(**listed | _overrides().get(service, {}))


def _overrides() -> dict[str, dict[str, float]]:
    path = os.environ.get("FLARELESS_PRICES")
    if not path:
        return {}
    try:
        with open(path, "rb") as file:
            sections = tomllib.load(file)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read FLARELESS_PRICES, {path}: {error}") from error
    for service, section in sections.items():
        if service not in _LISTED or not isinstance(section, dict):
            raise UsageError(f"{path}: [{service}] is not one of {', '.join(_LISTED)}")
        for name, usd in section.items():
            if name not in vars(_LAMBDA) or type(usd) not in (int, float) or not 0 <= usd < math.inf:
                raise UsageError(f"{path}: {name} = {usd!r}; give dollars for some of {', '.join(vars(_LAMBDA))}")
    return sections
