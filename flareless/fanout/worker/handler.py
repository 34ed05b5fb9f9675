"""What our workers do with a call: claim it, warm up, run it and post a receipt."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import os
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import psutil

from flareless.errors import StorageError
from flareless.fanout.adapter.execution import execute
from flareless.fanout.adapter.payloads import Payload
from flareless.fanout.calls import Receipt, Ticket, launched_at
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.worker import image, pace
from flareless.fanout.worker.guard import Result, guarded
from flareless.store.storage import meter
from flareless.store.store import Store

_RECEIPT_SECONDS = 3
_RECEIPT_PUTS = 2
_MOST_MESSAGE = 500
_cold = True


def preload(payload: Payload) -> None:
    pickle.loads(base64.b64decode(payload["flareless"]["preload"]))()


@dataclass(frozen=True)
class _Call:
    payload: Payload
    ticket: Ticket
    mailbox: Mailbox
    requests: meter.Meter

    def objection(self, retried: bool) -> Result | None:
        """Why a cloud's worker should not do this call."""
        if self.payload["flareless"]["image"] != image.fingerprint():
            return Result(None, "refused", "the workers' image differs from your flareless; run `flareless deploy`")
        if not retried and time.time() > self.ticket.expires:
            return Result(None, "late", "its call waited too long to start")
        stopped = guarded(self.mailbox.stopped, self.ticket.name)
        if stopped.fault:
            return stopped
        return Result(None, "late", "the run was stopped") if stopped.value else None

    def run(self, until: float, stopped: Callable[[], bool]) -> Result:
        loaded = guarded(preload, self.payload)
        if loaded.fault:  # No task is to blame for this.
            message = f"the workers could not start: {loaded.message}"
            return Result(None, "storage" if loaded.fault == "storage" else "refused", message)
        pace.start(min(self.ticket.pace, 0.75 * (until - time.time())), stopped, self.requests)
        try:
            return execute(self.payload, max(until - time.time(), 0.1))
        except (StorageError, OSError) as error:
            return Result(None, "storage", str(error))

    def post(self, receipt: Receipt, result: Result) -> None:
        requests = self.requests
        usd = min(self.ticket.requests_usd, requests.usd + requests.rates.of(puts=_RECEIPT_PUTS))
        requests.limit = usd * (1 + 1e-9)
        told: dict[str, Any] = vars(result) | {
            "message": result.message[:_MOST_MESSAGE],
            "overloaded": requests.overloaded,
        }
        self.mailbox.post(self.ticket.name, dataclasses.replace(receipt, requests_usd=requests.limit, **told))


@contextlib.contextmanager
def _metered(payload: Payload) -> Iterator[_Call]:
    terms = payload["flareless"]
    ticket, rates, (root, folder) = Ticket(*terms["tickets"][0]), meter.Rates(**terms["rates"]), terms["mailbox"]
    limit = ticket.requests_usd - rates.of(puts=_RECEIPT_PUTS)
    with meter.running(meter.Meter(rates, limit, most_gets=ticket.gets)) as requests:
        yield _Call(payload, ticket, Mailbox(Store(root), folder), requests)


def _billing_began() -> float:
    """A sandbox's first call also pays for its start-up."""
    global _cold
    cold, _cold = _cold, False
    return min(psutil.Process().create_time(), time.time() - time.process_time()) if cold else time.time()


def serve_in_cloud(payload: Payload, retries: int | None = None, unseen_seconds: float = 0) -> None:
    """`retries` is given where the platform retries a call, and `unseen_seconds` is billed outside Python."""
    began, billing_began = time.time(), _billing_began()
    with _metered(payload) as call:
        name = call.ticket.name
        if not call.mailbox.claim(name, exclusive=retries is None):
            return
        until = began + call.ticket.seconds - _RECEIPT_SECONDS
        result = call.objection(bool(retries)) or call.run(until, lambda: call.mailbox.stopped(name))
        seconds, waited = time.time() - billing_began + unseen_seconds, billing_began - launched_at(name)
        call.post(Receipt(seconds, 0, retries or 0, waited=waited), result)


def serve_here(payload: Payload) -> None:
    """A rehearsal bills processor time, as if the call had a core to itself."""
    with _metered(payload) as call:
        result = call.run(time.time() + call.ticket.seconds, lambda: False)
        call.post(Receipt(min(sum(os.times()[:4]), call.ticket.seconds), 0), result)
