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
from lithops.invokers import Invoker

from flareless.fanout.adapter import lithops_store
from flareless.fanout.budget.tariff import Tariff
from flareless.fanout.calls import Ticket, Work
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.worker import image
from flareless.fanout.worker.handler import Guarded

Payload = dict[str, Any]


class _Invoker(Invoker):
    def select_runtime(self, _job_id: str, _memory: int | None) -> dict[str, Any]:
        return {"preinstalls": [], "runtime_timeout": sys.maxsize}

    def run_job(self, job: Any) -> list[Any]:
        job.runtime_name = self.runtime_name
        self.payload = self._create_payload(job) | {"data_byte_strs": getattr(job, "data_byte_strs", None)}
        return []


class Dispatcher:
    """A Lithops executor on the compute backend `name`, configured by `sections`."""

    def __init__(self, name: str, sections: dict[str, Any], mailbox: Mailbox) -> None:
        self.mailbox = mailbox
        general = {"backend": name, "storage": lithops_store.NAME, "monitoring": "storage", "chunksize": 1}
        storage = {lithops_store.NAME: lithops_store.section(mailbox.store.uri(mailbox.folder))}
        # Lithops would copy its whole configuration, keys included, into every payload.
        self._public = {"lithops": general, name: {}, **storage}
        settings = general | {"data_cleaner": False, "data_limit": False, "include_modules": None}
        self._executor = one = lithops.FunctionExecutor(
            config={"lithops": settings, **sections, **storage}, log_level=None
        )
        one.invoker = _Invoker(one.config, one.executor_id, one.internal_storage, one.compute_handler, one.job_monitor)
        self.handler = one.compute_handler

    def payload(self, work: Work, calls: Sequence[tuple[Ticket, Any]], tariff: Tariff) -> Payload:
        """One Lithops job for all these calls."""
        self._executor.map(Guarded(work.function), [{"task": task} for _, task in calls])
        terms = {
            "image": image.fingerprint(),
            "mailbox": [self.mailbox.store.root, self.mailbox.folder],
            "rates": vars(tariff.prices.in_region),
            "preload": base64.b64encode(pickle.dumps(work.preload)).decode(),
            "tickets": [list(vars(ticket).values()) for ticket, _ in calls],
        }
        ids = [f"{index:05d}" for index in range(len(calls))]
        own = {"config": self._public, "call_ids": ids, "worker_processes": 1, "log_level": None, "flareless": terms}
        return self._executor.invoker.payload | own
