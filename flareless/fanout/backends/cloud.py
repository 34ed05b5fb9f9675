"""What the two clouds check alike before a run."""

from __future__ import annotations

from flareless.errors import StorageError
from flareless.fanout.backends.base import Backend, Check
from flareless.fanout.calls import Rejection
from flareless.fanout.worker import image
from flareless.store.storage import objects

SIZES = {False: "map", True: "reduce"}
LEAST_TIMEOUT_SECONDS = 30


class Cloud(Backend):
    name: str
    scheme: str
    region: str

    @property
    def redeploy(self) -> str:
        return f"Run `make deploy BACKEND={self.name}`."

    def check_source(self, bucket: str, name: str = "images") -> Check:
        if not bucket.startswith(self.scheme):
            where = bucket if objects.is_remote(bucket) else "a folder on this machine"
            return Check(
                name, f"in {where}", f"Workers read only {self.scheme}: ingest into such a store, with --copy."
            )
        try:
            region = objects.bucket_of(bucket).region(bucket)
        except StorageError as error:
            return Check(name, str(error), "Check the bucket's name, and that your credentials may list it.")
        mend = f"Workers run in {self.region}, and transfer between regions is billed: deploy there, or copy the data."
        return Check(name, f"{bucket} is in {region}", mend * (region != self.region))

    def check_image(self, function: str, reference: str) -> Check:
        tag, mine = reference.rpartition(":")[2].partition("-")[0], image.fingerprint()
        mend = f"This driver's code and libraries are {mine}. {self.redeploy}"
        return Check("image", f"{function} runs {tag}", mend * (tag != mine))

    def check_timeout(self, function: str, seconds: float) -> Check:
        mend = f"It needs {LEAST_TIMEOUT_SECONDS} s or more. {self.redeploy}"
        return Check("timeout", f"{function} is stopped after {seconds} s", mend * (seconds < LEAST_TIMEOUT_SECONDS))

    @staticmethod
    def rejection(status: int, service: str) -> Rejection | None:
        """After a server's error, or no answer, the call may be running."""
        if status == 429:
            return Rejection("throttled", f"{service} keeps throttling calls; lower --workers or raise the quota")
        advice = "renew your credentials" if status in (401, 403) else "run `flareless doctor`"
        message = f"{service} refused a call with HTTP {status}; {advice}, and the same command goes on from here"
        return Rejection("refused", message) if 400 <= status < 500 else None
