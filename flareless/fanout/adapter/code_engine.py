"""Submit job runs through Lithops' `code_engine` backend, on jobs that it did not deploy."""

from __future__ import annotations

from typing import Any

from flareless.fanout.adapter import checked
from flareless.fanout.adapter.dispatch import Dispatcher
from flareless.fanout.adapter.payloads import Payload
from flareless.fanout.mailbox import Mailbox


def run_name(batch: str) -> str:
    """What Lithops names both a job run and the configmap that holds its payload."""
    return f"lithops-{batch}"


class CodeEngineRuns(Dispatcher):
    """Each run's environment also gets all of the project's secret named `secret`."""

    def __init__(self, client: Any, region: str, project: str, secret: str, mailbox: Mailbox) -> None:
        from ibm_code_engine_sdk.code_engine_v2 import EnvVarPrototype

        # Lithops is handed our client, and never sees the key.
        sections = {
            "ibm": {"iam_api_key": "none", "resource_group_id": "", "region": region},
            "code_engine": {"project_id": project, "runtime": "flareless", "connection_retries": 0},
        }
        super().__init__("code_engine", sections, mailbox)
        self._backend = backend = checked.attribute(self._handler, "backend")
        variables = checked.attribute(backend, "_build_job_env_variables")
        keys = EnvVarPrototype(type="secret_full_reference", reference=secret)
        checked.replace(backend, "ce_client", client)
        checked.replace(backend, "_build_job_env_variables", lambda *arguments: [*variables(*arguments), keys])
        checked.replace(backend, "_format_jobdef_name", lambda job, _memory: job)
        # Our checks have found both. Lithops would make a project or a job that it missed.
        checked.replace(backend, "_get_or_create_namespace", lambda: True)
        checked.replace(backend, "_job_def_exists", lambda _job: True)

    def submit(self, job: dict[str, Any], megabytes: int, batch: str, payload: Payload) -> None:
        """One instance for each call. Lithops would put several calls in one if they were more than its workers."""
        limits = {"runtime_timeout": job["scale_max_execution_time"], "runtime_cpu": float(job["scale_cpu_limit"])}
        checked.replace(self._backend, "config", checked.updated(checked.attribute(self._backend, "config"), **limits))
        where = {"runtime_name": job["name"], "runtime_memory": megabytes, "job_key": batch}
        self._handler.invoke(checked.updated(payload, **where, max_workers=len(payload["call_ids"])))
