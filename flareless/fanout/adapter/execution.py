"""Run one call under Lithops' worker, which forks a process for it, and read how it ended."""

from __future__ import annotations

import ast
import contextlib
import json
import multiprocessing
import os
import pickle
import shutil
from typing import Any

from flareless.errors import FlarelessError
from flareless.fanout.adapter import checked, lithops_store
from flareless.fanout.adapter.payloads import Payload
from flareless.fanout.worker.guard import Result, fault_of
from flareless.store.store import Store

_function_handler = checked.imported("lithops.worker", "function_handler")
_output_key = checked.imported("lithops.storage.utils", "create_output_key")
_JOBS = os.path.join(
    checked.imported("lithops.constants", "LITHOPS_TEMP_DIR"),
    lithops_store.NAME,
    checked.imported("lithops.constants", "JOBS_PREFIX"),
)


def execute(payload: Payload, seconds: float) -> Result:
    lithops_store.statuses.clear()
    try:
        # Logs are billed by the byte, and a receipt says all that the driver needs.
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
            _function_handler(checked.updated(payload, execution_timeout=seconds))
        if not lithops_store.statuses:
            raise FlarelessError("Lithops' worker returned without giving the call's status")
        return _result(payload, json.loads(lithops_store.statuses.pop()))
    finally:
        for child in multiprocessing.active_children():
            child.kill()
            child.join()
        folder = os.path.join(_JOBS, payload["job_key"])
        shutil.rmtree(os.path.join(folder, payload["call_ids"][0]), ignore_errors=True)
        with contextlib.suppress(OSError):  # Another call of the job still uses it.
            os.rmdir(folder)


def _result(payload: Payload, status: dict[str, Any]) -> Result:
    if status["exception"]:  # The task's process died, ran out of time or could not load its function.
        error = pickle.loads(ast.literal_eval(status["exc_info"]))[1]
        return Result(None, *fault_of(error))
    if "result" in status:
        return pickle.loads(ast.literal_eval(status["result"]))
    key = _output_key(payload["executor_id"], payload["job_id"], payload["call_ids"][0])
    return pickle.loads(Store(payload["config"][lithops_store.NAME]["root"]).read(key))
