"""IBM Code Engine, on the jobs that `flareless deploy ibm` sets up.

Each batch of calls is one job run, with one instance a call and its payload in a configmap.
"""

from __future__ import annotations

import importlib.util
import os
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from flareless import progress
from flareless.errors import UsageError
from flareless.fanout.adapter.code_engine import CodeEngineRuns, run_name
from flareless.fanout.backends.base import Check, Options, check
from flareless.fanout.backends.cloud import PACKAGES_VARIABLE, SIZES, Cloud
from flareless.fanout.backends.ibm_registry import Registry, authenticator
from flareless.fanout.budget import ledger
from flareless.fanout.budget.prices import Prices, prices
from flareless.fanout.budget.tariff import Tariff
from flareless.fanout.calls import Ending, Rejection, Ticket, Work, batch_of, launched_at
from flareless.fanout.mailbox import Mailbox
from flareless.store.store import Store

NEEDS_SDK = "Run `pip install 'ibm-code-engine-sdk>=6' 'pyjwt>=2.11' 'python-dateutil<3'`."

_SETTINGS = ("IBMCLOUD_API_KEY", "IBMCLOUD_REGION", "FLARELESS_CE_PROJECT")
_SECRET = "flareless-cos"
_ATTEMPTS = 4  # Lithops sets no retry limit on a run, and the platform's default is 3.
# Each instance is billed while its image is pulled, and IBM warns that a start can take several minutes.
_LONGEST_PULL_SECONDS, _USUAL_PULL_SECONDS = 300, 30
_QUEUE_SECONDS = 600
_LISTING_DELAY_SECONDS = 60
# A project's default quotas. Its memory is 4 GB for each vCPU.
_VCPUS, _MEGABYTES_PER_VCPU, _INSTANCES, _JOB_RUNS = 128, 4096, 250, 100
_CANNOT_START = ("ImagePull", "ErrImage", "InvalidImage", "CreateContainer")


def code_engine_tariff(listed: Prices, megabytes: int, vcpus: float, timeout: float) -> Tariff:
    per_second = listed.per_second(megabytes, vcpus)
    return Tariff(
        listed, per_second, timeout, _LONGEST_PULL_SECONDS, _QUEUE_SECONDS, _ATTEMPTS, usual_pull=_USUAL_PULL_SECONDS
    )


def _megabytes(limit: str) -> int:
    return round(float(limit[:-1]) * (1024 if limit.endswith("G") else 1))


def _quota(megabytes: int, vcpus: float) -> int:
    """How many such instances the project may run."""
    given = os.environ.get("FLARELESS_CE_VCPUS") or str(_VCPUS)
    if not given.isdecimal():
        raise UsageError(f"FLARELESS_CE_VCPUS is {given!r}; give the project's quota of vCPUs, such as {_VCPUS}")
    return int(min(_INSTANCES, int(given) / vcpus, int(given) * _MEGABYTES_PER_VCPU / megabytes))


def ending_in(run: dict[str, Any], index: int | None) -> Ending | None:
    """What a job run says of one instance, or None if that may still be running. Another driver's index is unknown."""
    details = run.get("status_details") or {}
    instances = details.get("indices_details") or {}
    own = list(instances.values()) if index is None else [instances.get(str(index), {})]
    reasons = {one.get("last_failure_reason") for one in own} | {details.get("reason")}
    reason = ", ".join(sorted(filter(None, reasons)))
    retries = max((one.get("retries") or 0 for one in own), default=0)
    has_started = any(one.get("status") in ("running", "succeeded") for one in own)
    if not has_started and any(word in reason for word in _CANNOT_START):
        return Ending("refused", f"Code Engine cannot start the workers: {reason}. Run `flareless deploy ibm`", retries)
    own_is_over = index is not None and own[0].get("status") in ("succeeded", "failed")
    if not own_is_over and run.get("status") not in ("completed", "failed"):
        return None
    status = f"the run {run['name']} as {run.get('status')}, and gives no reason"
    message = f"Code Engine reports {reason or status}"
    if "OOMKilled" in reason:
        return Ending("crash", message, retries)
    return Ending("timeout" if "Deadline" in reason else "lost", message, retries)


class CodeEngine(Cloud):
    name, scheme = "ibm", "cos://"
    default_workers, poll_seconds = 96, 3.0
    more_memory = "Take fewer columns, or run it on a machine of your own."

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._jobs: dict[bool, dict[str, Any]] = {}
        self._runs: CodeEngineRuns | None = None
        # Each open call's index in its job run.
        self._open: dict[str, int | None] = {}
        self._last_trouble = ""

    def checks(self, root: str) -> Iterator[Check]:
        if not importlib.util.find_spec("ibm_code_engine_sdk"):
            yield Check("libraries", "IBM's SDK is missing", NEEDS_SDK)
            return
        unset = [name for name in _SETTINGS if not os.environ.get(name)]
        if unset:
            yield Check("credentials", f"{', '.join(unset)} not set", "See docs/ibm.md.")
            return
        self.region, self._project = os.environ["IBMCLOUD_REGION"], os.environ["FLARELESS_CE_PROJECT"]
        self._connect()
        yield Check("region", self.region)
        try:
            state = self._client.get_project(self._project).get_result()["status"]
            yield check("credentials", f"the project is {state}", state == "active", self.redeploy)
            yield self.check_source(root, "store")
            for large in SIZES:
                yield from self._job_checks(large)
            count = len(self._listed())
            found = f"{count} of the {_JOB_RUNS} job runs that a project may hold"
            yield check("quota", found, count < _JOB_RUNS, "Delete old ones with `ibmcloud ce jobrun delete`.")
        except self._errors as error:
            if getattr(error, "status_code", None) == 404:
                yield Check("deployment", self._answer(error), self.redeploy)
            else:
                yield Check("credentials", self._answer(error), "Check IBMCLOUD_API_KEY and your network.")
            return
        yield self._check_registry(self._jobs[False]["image_reference"])

    def _job_checks(self, large: bool) -> Iterator[Check]:
        job = self._jobs[large] = self._client.get_job(self._project, f"flareless-{SIZES[large]}").get_result()
        name, timeout, retries = job["name"], job["scale_max_execution_time"], job["scale_retry_limit"]
        yield self.check_image(name, job["image_reference"])
        yield self.check_timeout(name, timeout)
        found = f"{name} retries {retries} times, and {_ATTEMPTS} attempts are reserved"
        yield check("retries", found, retries < _ATTEMPTS, self.redeploy)
        variables = {one.get("name"): one.get("value", "") for one in job.get("run_env_variables", [])}
        self.packages = variables.get(PACKAGES_VARIABLE, "").split()
        megabytes, vcpus = _megabytes(job["scale_memory_limit"]), float(job["scale_cpu_limit"])
        self.megabytes[large], self.quotas[large] = megabytes, _quota(megabytes, vcpus)
        self.tariffs[large] = code_engine_tariff(prices("code_engine", self.region), megabytes, vcpus, timeout)
        found = f"{name} may run {self.quotas[large]} calls of {megabytes:,} MB at once"
        yield check("quota", found, self.quotas[large] >= 1, "Ask IBM for more, and set FLARELESS_CE_VCPUS.")

    def _check_registry(self, reference: str) -> Check:
        reference = reference.removeprefix("private.")
        try:
            held = Registry(reference).holds(reference)
        except self._errors as error:  # A key may run jobs without being allowed to list images.
            return Check("registry", f"not checked: {self._answer(error, 'the registry')}")
        return check("registry", f"{reference} is {'there' if held else 'missing'}", held, self.redeploy)

    def _connect(self) -> None:
        from ibm_cloud_sdk_core import ApiException
        from ibm_code_engine_sdk.code_engine_v2 import CodeEngineV2

        self._errors = (ApiException, OSError)
        self._client = CodeEngineV2(authenticator())
        public = f"https://api.{self.region}.codeengine.cloud.ibm.com/v2"
        self._client.set_service_url(os.environ.get("IBMCLOUD_CODE_ENGINE_API_ENDPOINT") or public)

    @staticmethod
    def _answer(error: Exception, service: str = "Code Engine") -> str:
        if hasattr(error, "status_code"):
            text = f"{service} answered HTTP {error.status_code}: {getattr(error, 'message', '')}"
        else:
            text = f"{service} did not answer: {error}"
        return text.replace(os.environ["IBMCLOUD_API_KEY"], "…")[:500]

    def _listed(self) -> dict[str, dict[str, Any]]:
        from ibm_code_engine_sdk.code_engine_v2 import JobRunsPager

        runs = JobRunsPager(client=self._client, project_id=self._project, limit=100).get_all()
        return {run["name"]: run for run in runs}

    def has_conditional_puts(self, store: Store) -> bool:
        return ledger.has_conditional_puts(store)

    def launch(self, work: Work, calls: Sequence[tuple[Ticket, Any]], mailbox: Mailbox) -> dict[str, Rejection]:
        if not self._runs:
            self._runs = CodeEngineRuns(self._client, self.region, self._project, _SECRET, mailbox)
        names = [ticket.name for ticket, _ in calls]
        payload = self._runs.payload(work, calls, self.tariff(work.large))
        self._open |= {name: index for index, name in enumerate(names)}
        try:
            self._runs.submit(self._jobs[work.large], self.megabytes[work.large], batch_of(names[0]), payload)
        except self._errors as error:
            status = 429 if "quota" in str(error).lower() else getattr(error, "status_code", 0)
            rejection = self.rejection(status, self._answer(error))
            if rejection.fault != "lost":
                self.finish(names)
            return dict.fromkeys(names, rejection)
        return {}

    def ended(self, calls: Collection[str]) -> dict[str, Ending]:
        self._open = dict.fromkeys(calls) | self._open  # An earlier driver's runs are cleared up like our own.
        try:
            runs = self._listed()
        except self._errors as error:
            self._warn(f"The job runs cannot be listed. {self._answer(error)}")
            return {}
        endings: dict[str, Ending | None] = {}
        for name in calls:
            run = runs.get(run_name(batch_of(name)))
            if run:
                endings[name] = ending_in(run, self._open[name])
            elif time.time() - launched_at(name) > _LISTING_DELAY_SECONDS:
                endings[name] = Ending("lost", "its job run is no longer in the project")
        return {name: ending for name, ending in endings.items() if ending}

    def finish(self, calls: Collection[str]) -> None:
        self._open = {name: index for name, index in self._open.items() if name not in calls}
        for batch in set(map(batch_of, calls)) - set(map(batch_of, self._open)):
            for delete in (self._client.delete_job_run, self._client.delete_config_map):
                try:
                    delete(self._project, run_name(batch))
                except self._errors as error:
                    if getattr(error, "status_code", None) != 404:
                        self._warn(f"{run_name(batch)} could not be deleted. {self._answer(error)}")

    def _warn(self, trouble: str) -> None:
        if trouble != self._last_trouble:
            progress.log.warning("%s", trouble)
        self._last_trouble = trouble

    def close(self) -> None:
        self.finish(list(self._open))
