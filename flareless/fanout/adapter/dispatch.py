"""From tasks to Lithops payloads.

Lithops' own invoker queues calls, deploys missing runtimes and polls storage, none of it under a budget.
Ours stops at the payloads, and the backend sends each one once the ledger covers it.
"""

from __future__ import annotations

import base64
import pickle
import sys
from collections.abc import Sequence
from typing import Any

import lithops

from flareless.fanout.adapter import checked, lithops_store
from flareless.fanout.adapter.payloads import Payload
from flareless.fanout.budget.tariff import Tariff
from flareless.fanout.calls import Ticket, Work
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.worker import image
from flareless.fanout.worker.guard import Guarded


class Dispatcher:
    """A Lithops executor on the compute backend `name`, configured by `sections`."""

    def __init__(self, name: str, sections: dict[str, Any], mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        general = {"backend": name, "storage": lithops_store.NAME, "monitoring": "storage", "chunksize": 1}
        storage = {lithops_store.NAME: lithops_store.section(mailbox.store.uri(mailbox.folder))}
        # Lithops would copy its whole configuration, keys included, into every payload.
        self._public = {"lithops": general, name: {}, **storage}
        settings = general | {"data_cleaner": False, "data_limit": False, "include_modules": None}
        self._executor = lithops.FunctionExecutor(config={"lithops": settings, **sections, **storage}, log_level=None)
        self._handler = checked.attribute(self._executor, "compute_handler")
        invoker = checked.attribute(self._executor, "invoker")
        self._create_payload = checked.attribute(invoker, "_create_payload")
        self._runtime_name = checked.attribute(invoker, "runtime_name")
        runtime = {"preinstalls": [], "runtime_timeout": sys.maxsize}
        checked.replace(invoker, "select_runtime", lambda _job, _memory: runtime)
        checked.replace(invoker, "run_job", self._keep_payload)

    def _keep_payload(self, job: Any) -> list[Any]:
        job.runtime_name = self._runtime_name
        self._kept = self._create_payload(job) | {"data_byte_strs": getattr(job, "data_byte_strs", None)}
        return []

    def payload(self, work: Work, calls: Sequence[tuple[Ticket, Any]], tariff: Tariff) -> Payload:
        """One Lithops job for all these calls."""
        self._executor.map(Guarded(work.function), [{"task": task} for _, task in calls])
        terms = {
            "image": image.fingerprint(),
            "mailbox": [self._mailbox.store.root, self._mailbox.folder],
            "rates": vars(tariff.prices.in_region),
            "preload": base64.b64encode(pickle.dumps(work.preload)).decode(),
            "tickets": [list(vars(ticket).values()) for ticket, _ in calls],
        }
        ids = [f"{index:05d}" for index in range(len(calls))]
        payload = checked.updated(self._kept, config=self._public, call_ids=ids, worker_processes=1, log_level=None)
        return payload | {"flareless": terms}


def on_this_machine(mailbox: Mailbox) -> Dispatcher:
    sections = {"localhost": {"version": 1, "runtime": sys.executable, "worker_processes": 1}}
    return Dispatcher("localhost", sections, mailbox)
