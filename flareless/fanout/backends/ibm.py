"""IBM Code Engine, through Lithops' `code_engine` backend, on the jobs that infra/ibm deploys.

Each batch of calls is one job run, with one instance a call and its payload in a configmap.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from flareless.fanout.adapter.dispatch import Dispatcher
from flareless.fanout.backends.base import Check
from flareless.fanout.backends.cloud import SIZES, Cloud
from flareless.fanout.budget import ledger
from flareless.fanout.budget.prices import prices
from flareless.fanout.budget.tariff import Tariff
from flareless.fanout.calls import Rejection, Ticket, Work, batch_of, call_name
from flareless.fanout.mailbox import Mailbox
from flareless.store.store import Store

_SETTINGS = ("IBMCLOUD_API_KEY", "IBMCLOUD_REGION", "FLARELESS_CE_PROJECT")
_SECRET = "flareless-cos"
_ATTEMPTS = 4  # Lithops sets no retry limit on a run, and the platform's default is 3.
_STARTUP_SECONDS = 60
_QUEUE_SECONDS = 600
# A project's defaults are 128 vCPUs and 100 job runs. The payload of 500 calls still fits in a variable.
_DEFAULT_WIDTH, _MOST = 96, 500


def _megabytes(limit: str) -> int:
    return round(float(limit[:-1]) * (1024 if limit.endswith("G") else 1))


class CodeEngine(Cloud):
    name, scheme = "ibm", "cos://"
    width, most, poll_seconds = _DEFAULT_WIDTH, _MOST, 3.0

    def __init__(self) -> None:
        self._jobs: dict[bool, dict[str, Any]] = {}
        self._open: set[str] = set()
        self._dispatcher: Any = None

    def checks(self, root: str) -> Iterator[Check]:
        if not importlib.util.find_spec("ibm_code_engine_sdk"):
            mend = "Run `pip install 'ibm-code-engine-sdk>=6' 'python-dateutil<3'`."
            yield Check("libraries", "IBM's SDK is missing", mend)
            return
        if unset := [name for name in _SETTINGS if not os.environ.get(name)]:
            yield Check("credentials", f"{', '.join(unset)} not set", "See docs/ibm.md.")
            return
        key, self.region, self._project = (os.environ[name] for name in _SETTINGS)
        self._connect(key)
        yield Check("region", self.region)
        try:
            state = self._client.get_project(self._project).get_result()["status"]
            yield Check("credentials", f"the project is {state}", self.redeploy * (state != "active"))
            yield self.check_source(root, "store")
            for large, size in SIZES.items():
                job = self._jobs[large] = self._client.get_job(self._project, f"flareless-{size}").get_result()
                yield self.check_image(job["name"], job["image_reference"])
                yield self.check_timeout(job["name"], job["scale_max_execution_time"])
                found = f"{job['name']} retries {job['scale_retry_limit']} times, and {_ATTEMPTS} attempts are reserved"
                yield Check("retries", found, self.redeploy * (job["scale_retry_limit"] >= _ATTEMPTS))
            runs = len(self._runs())
            mend = "Delete old ones with `ibmcloud ce jobrun delete`."
            yield Check("quota", f"{runs} of the 100 job runs that a project may hold", mend * (runs >= 100))
        except self._errors as error:
            status = getattr(error, "status_code", type(error).__name__)
            mend = self.redeploy if status == 404 else "Check IBMCLOUD_API_KEY, IBMCLOUD_REGION and your network."
            yield Check("deployment" if status == 404 else "credentials", f"Code Engine answered {status}", mend)

    def _connect(self, key: str) -> None:
        from ibm_cloud_sdk_core import ApiException
        from ibm_cloud_sdk_core.authenticators import IAMAuthenticator
        from ibm_code_engine_sdk.code_engine_v2 import CodeEngineV2

        self._errors = (ApiException, OSError)
        self._client = CodeEngineV2(IAMAuthenticator(key, url=os.environ.get("IBMCLOUD_IAM_API_ENDPOINT")))
        public = f"https://api.{self.region}.codeengine.cloud.ibm.com/v2"
        self._client.set_service_url(os.environ.get("IBMCLOUD_CODE_ENGINE_API_ENDPOINT") or public)

    def _runs(self) -> dict[str, str]:
        from ibm_code_engine_sdk.code_engine_v2 import JobRunsPager

        runs = JobRunsPager(client=self._client, project_id=self._project, limit=100).get_all()
        return {run["name"]: run.get("status") for run in runs}

    def tariff(self, large: bool) -> Tariff:
        job, listed = self._jobs[large], prices("code_engine", self.region)
        per_second = listed.per_second(_megabytes(job["scale_memory_limit"]), float(job["scale_cpu_limit"]))
        timeout = job["scale_max_execution_time"]
        # A pod that is evicted after its receipt is retried, and ends at once.
        return Tariff(listed, per_second, timeout, _STARTUP_SECONDS, _QUEUE_SECONDS, _ATTEMPTS, repeats=1)

    def has_conditional_puts(self, store: Store) -> bool:
        return ledger.has_conditional_puts(store)

    def _dispatch(self, mailbox: Mailbox) -> Any:
        from ibm_code_engine_sdk.code_engine_v2 import EnvVarPrototype

        # Lithops is handed our client, and never sees the key.
        sections = {
            "ibm": {"iam_api_key": "none", "resource_group_id": "", "region": self.region},
            "code_engine": {"project_id": self._project, "runtime": "flareless", "connection_retries": 0},
        }
        dispatcher = Dispatcher("code_engine", sections, mailbox)
        backend = dispatcher.handler.backend
        variables = backend._build_job_env_variables
        secret = EnvVarPrototype(type="secret_full_reference", reference=_SECRET)
        backend.ce_client = self._client
        backend._build_job_env_variables = lambda *arguments: [*variables(*arguments), secret]
        backend._format_jobdef_name = lambda runtime, _memory: runtime
        # `checks` has found both. Lithops would make a project or a job that it missed.
        backend._get_or_create_namespace = backend._job_def_exists = lambda *_: True
        return dispatcher

    def launch(self, work: Work, calls: Sequence[tuple[Ticket, Any]], mailbox: Mailbox) -> dict[str, Rejection]:
        self._dispatcher = dispatcher = self._dispatcher or self._dispatch(mailbox)
        job, names = self._jobs[work.large], [ticket.name for ticket, _ in calls]
        limits = {"runtime_timeout": job["scale_max_execution_time"], "runtime_cpu": float(job["scale_cpu_limit"])}
        dispatcher.handler.backend.config.update(limits)
        payload = dispatcher.payload(work, calls, self.tariff(work.large))
        payload |= {"runtime_name": job["name"], "runtime_memory": _megabytes(job["scale_memory_limit"])}
        self._open.update(names)
        try:
            dispatcher.handler.invoke(payload | {"job_key": batch_of(names[0]), "max_workers": len(calls)})
        except self._errors as error:
            status = 429 if "quota" in str(error).lower() else getattr(error, "status_code", 0)
            if rejection := self.rejection(status, "Code Engine"):
                self.finish(names)
                return dict.fromkeys(names, rejection)
        return {}

    def gone(self, calls: Collection[str]) -> Collection[str]:
        self._open.update(calls)  # An earlier driver's runs are cleared up like our own.
        try:
            runs = self._runs()
        except self._errors:
            return ()
        # A run may be slow to appear in the list, so a missing one has ended only if it is old.
        old = call_name(time.time() - _STARTUP_SECONDS, 0)
        states = {name: runs.get(f"lithops-{batch_of(name)}", "failed" if name < old else "pending") for name in calls}
        return [name for name, state in states.items() if state in ("completed", "failed")]

    def finish(self, calls: Collection[str]) -> None:
        self._open.difference_update(calls)
        for batch in set(map(batch_of, calls)) - set(map(batch_of, self._open)):
            for delete in (self._client.delete_job_run, self._client.delete_config_map):
                with contextlib.suppress(*self._errors):
                    delete(self._project, f"lithops-{batch}")

    def close(self) -> None:
        self.finish(list(self._open))
