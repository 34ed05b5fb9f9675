"""What the clouds that `flareless deploy` sets up have in common."""

from __future__ import annotations

from collections.abc import Collection

from flareless.errors import StorageError
from flareless.fanout.backends.base import Backend, Check, Options, check
from flareless.fanout.budget.tariff import Tariff
from flareless.fanout.calls import Rejection
from flareless.fanout.worker import image
from flareless.store.storage import objects

SIZES = {False: "map", True: "reduce"}
LEAST_TIMEOUT_SECONDS = 30
# A deployed function names in this variable the packages that were added to its image.
PACKAGES_VARIABLE = "FLARELESS_PACKAGES"

_IDLE_WORKER_BYTES = 400e6


class Cloud(Backend):
    """`checks` reads the deployment's tariffs, quotas and memory, each by `large`."""

    remote, billing = True, "capped"
    name: str
    region: str
    default_workers: int
    more_memory: str

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.tariffs: dict[bool, Tariff] = {}
        self.quotas: dict[bool, int] = {}
        self.megabytes: dict[bool, int] = {}
        self.packages: list[str] = []

    @property
    def redeploy(self) -> str:
        return f"Run `flareless deploy {self.name}`, or `make deploy BACKEND={self.name}`."

    @property
    def workers(self) -> int:
        return self.most_calls(large=False)

    def most_calls(self, large: bool) -> int:
        return min(self.options.workers or self.default_workers, self.quotas[large])

    def tariff(self, large: bool) -> Tariff:
        return self.tariffs[large]

    def check_source(self, bucket: str, name: str = "inputs") -> Check:
        if not bucket.startswith(self.scheme):
            where = bucket if objects.is_remote(bucket) else "a folder on this machine"
            mend = f"Workers read only {self.scheme} addresses: ingest into such a store, with --copy."
            return Check(name, f"in {where}", mend)
        try:
            region = objects.bucket_of(bucket).region(bucket)
        except StorageError as error:
            return Check(name, str(error), "Check the bucket's name, and that your credentials may list it.")
        mend = f"Workers run in {self.region}, and transfer between regions is billed: deploy there, or copy the data."
        return check(name, f"{bucket} is in {region}", region == self.region, mend)

    def check_modules(self, names: Collection[str]) -> Check:
        lacking = image.lacking(names, self.packages)
        options = " ".join(f"--package {package}" for package in sorted(set(lacking.values())))
        found = f"the workers' image lacks {', '.join(lacking) or 'none'}"
        return check("modules", found, not lacking, f"Run `flareless deploy {self.name} {options}`.")

    def check_memory(self, size: float) -> Check:
        needed, deployed = (size + _IDLE_WORKER_BYTES) / 2**20, self.megabytes[True]
        found = f"about {needed:,.0f} MB are needed, and the reduce function has {deployed:,} MB"
        return check("memory", found, needed <= deployed, self.more_memory)

    def check_image(self, function: str, reference: str) -> Check:
        tag, mine = reference.rpartition(":")[2].partition("-")[0], image.fingerprint()
        mend = f"Your copy of flareless and its libraries is {mine}. {self.redeploy}"
        return check("image", f"{function} runs {tag}", tag == mine, mend)

    def check_timeout(self, function: str, seconds: float) -> Check:
        mend = f"It needs {LEAST_TIMEOUT_SECONDS} s or more. {self.redeploy}"
        return check("timeout", f"{function} is stopped after {seconds} s", seconds >= LEAST_TIMEOUT_SECONDS, mend)

    @staticmethod
    def rejection(status: int, answer: str) -> Rejection:
        """What an HTTP status means for a call. After a server's error, the call may be running."""
        if status == 429:
            return Rejection("throttled", f"{answer}, and takes no more calls; lower --workers or raise the quota")
        if not 400 <= status < 500:
            return Rejection("lost", f"{answer} to its call")
        advice = "renew your credentials" if status in (401, 403) else "run `flareless doctor`"
        return Rejection("refused", f"{answer}; {advice}, and the same command goes on from here")
