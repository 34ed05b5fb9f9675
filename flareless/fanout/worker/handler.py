"""What every worker does with a call, on any backend: claim it, warm up, run Lithops' handler, post a receipt."""

from __future__ import annotations

import ast
import base64
import contextlib
import dataclasses
import json
import multiprocessing
import os
import pickle
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psutil
from lithops.constants import JOBS_PREFIX, LITHOPS_TEMP_DIR
from lithops.storage.utils import create_output_key
from lithops.worker import function_handler

from flareless.errors import FlarelessError, StorageError
from flareless.fanout.adapter import lithops_store
from flareless.fanout.calls import Fault, Receipt, Ticket
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.worker import image, pace
from flareless.store.storage import meter
from flareless.store.store import Store

Ending = tuple[Any, Fault | None, str]

_RECEIPT_SECONDS = 3
_MOST_MESSAGE = 500
_cold = True


def _guarded(function: Callable[..., Any], *arguments: Any) -> Ending:
    try:
        return function(*arguments), None, ""
    except StorageError as error:
        return None, "storage", str(error)
    except FlarelessError as error:
        return None, "refused", str(error)
    except Exception as error:
        return None, "crash", f"{type(error).__name__}: {error}"


@dataclass(frozen=True)
class Guarded:
    """Runs in the task's own process, and returns a fault instead of raising it."""

    function: Callable[[Any], Any]

    def __call__(self, task: Any) -> Ending:
        return _guarded(self.function, task)


def one_call(payload: dict[str, Any], index: int) -> dict[str, Any]:
    """The part of a job's payload that one of its calls needs."""
    terms = payload["flareless"]
    lists = {name: payload[name] for name in ("call_ids", "data_byte_ranges", "data_byte_strs") if payload[name]}
    own = {name: [items[index]] for name, items in lists.items()}
    return payload | own | {"flareless": terms | {"tickets": [terms["tickets"][index]]}}


def preload(payload: dict[str, Any]) -> None:
    pickle.loads(base64.b64decode(payload["flareless"]["preload"]))()


def _billed_since(began: float) -> float:
    """A sandbox's first call also pays for its start-up."""
    global _cold
    cold, _cold = _cold, False
    return max(time.time() - began, _process_age() * cold)


def _process_age() -> float:
    return max(time.time() - psutil.Process().create_time(), time.process_time())


def serve_in_cloud(payload: dict[str, Any], retries: int | None = None, unseen_seconds: float = 0) -> None:
    """`retries` is given where the platform retries a call, and `unseen_seconds` is billed before Python starts."""
    began, terms = time.time(), payload["flareless"]
    mailbox, ticket = _mailbox(terms), Ticket(*terms["tickets"][0])
    with _metered(terms, ticket) as requests:
        if not mailbox.claim(ticket.name, exclusive=retries is None):
            _billed_since(began)
            return
        if terms["image"] != image.fingerprint():
            ending: Ending = None, "refused", "the workers' image differs from this driver; run `make deploy` again"
        elif not retries and time.time() > ticket.expires:
            ending = None, "late", "it waited too long to start"
        elif (stopped := _guarded(mailbox.stopped, ticket.name))[1] or stopped[0]:
            ending = None, stopped[1] or "late", stopped[2] or "the run was stopped"
        else:
            ending = _run(
                payload, ticket, began + ticket.seconds - _RECEIPT_SECONDS, lambda: mailbox.stopped(ticket.name)
            )
        _post(mailbox, ticket, requests, Receipt(_billed_since(began) + unseen_seconds, 0, retries or 0), ending)


def serve_here(payload: dict[str, Any]) -> None:
    """A rehearsal bills processor time, as if the call had a core to itself."""
    terms = payload["flareless"]
    ticket = Ticket(*terms["tickets"][0])
    with _metered(terms, ticket) as requests:
        ending = _run(payload, ticket, time.time() + ticket.seconds, lambda: False)
        _post(_mailbox(terms), ticket, requests, Receipt(min(sum(os.times()[:4]), ticket.seconds), 0), ending)


def _mailbox(terms: dict[str, Any]) -> Mailbox:
    return Mailbox(Store(terms["mailbox"][0]), terms["mailbox"][1])


def _metered(terms: dict[str, Any], ticket: Ticket) -> contextlib.AbstractContextManager[meter.Meter]:
    rates = meter.Rates(**terms["rates"])
    return meter.running(meter.Meter(rates, limit=ticket.requests_usd - rates.of(puts=2)))  # Those are the receipt's.


def _post(mailbox: Mailbox, ticket: Ticket, requests: meter.Meter, receipt: Receipt, ending: Ending) -> None:
    value, fault, message = ending
    requests.limit = min(ticket.requests_usd, requests.usd + requests.rates.of(puts=2)) * (1 + 1e-9)
    told = {"value": value, "fault": fault, "message": message[:_MOST_MESSAGE], "requests_usd": requests.limit}
    mailbox.post(ticket.name, dataclasses.replace(receipt, **told))


def _run(payload: dict[str, Any], ticket: Ticket, until: float, stopped: Callable[[], bool]) -> Ending:
    _, fault, message = _guarded(preload, payload)
    if fault:  # No record is to blame for this.
        return None, "storage" if fault == "storage" else "refused", f"the workers could not start: {message}"
    pace.start(min(ticket.pace, 0.75 * (until - time.time())), stopped)
    lithops_store.statuses.clear()
    try:
        # Logs are billed by the byte, and a receipt says all that the driver needs.
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
            function_handler(payload | {"execution_timeout": max(until - time.time(), 0.1)})
        return _ending(payload, json.loads(lithops_store.statuses.pop()))
    except (StorageError, OSError) as error:
        return None, "storage", str(error)
    finally:
        for child in multiprocessing.active_children():
            child.kill()
            child.join()
        folder = os.path.join(LITHOPS_TEMP_DIR, lithops_store.NAME, JOBS_PREFIX, payload["job_key"])
        shutil.rmtree(os.path.join(folder, payload["call_ids"][0]), ignore_errors=True)
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def _ending(payload: dict[str, Any], status: dict[str, Any]) -> Ending:
    """Read Lithops' status of a call."""
    if status["exception"]:  # The task's process died, or ran out of time.
        error = pickle.loads(ast.literal_eval(status["exc_info"]))[1]
        fault: Fault = "timeout" if isinstance(error, TimeoutError) else "crash"
        return None, fault, str(error.args[-1])
    if "result" in status:
        return pickle.loads(ast.literal_eval(status["result"]))
    key = create_output_key(payload["executor_id"], payload["job_id"], payload["call_ids"][0])
    return pickle.loads(Store(payload["config"][lithops_store.NAME]["root"]).read(key))
