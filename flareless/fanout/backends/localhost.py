"""Lithops on this machine, with a warm parent process and no orphans.

Lithops' own localhost runners repeat imports in every task and outlive a killed driver. Ours forks
Lithops' worker for each call from one process that has the kernels loaded.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO, Any

from flareless.errors import FlarelessError
from flareless.fanout.backends.base import Backend
from flareless.fanout.budget.prices import prices
from flareless.fanout.budget.tariff import LAMBDA_MEGABYTES, Tariff
from flareless.fanout.calls import Rejection, Ticket, Work
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.worker.cores import WORKER_ENVIRONMENT, usable_cores
from flareless.store.store import Store

_LONGEST_TASK_SECONDS = 6 * 3600
_LEAST_TEMPORARY_BYTES = 10 << 20


class _Runner:
    def __init__(self, folder: Path) -> None:
        watched, self._lifeline = os.pipe()
        self._errors, self._unread = folder / "errors", b""
        paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "TMPDIR": str(folder)}
        with self._errors.open("wb") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "flareless.fanout.worker.runner", str(watched), str(folder)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                pass_fds=[watched],
                env=os.environ | WORKER_ENVIRONMENT | paths,
                start_new_session=True,
            )
        os.close(watched)
        assert self._process.stdin and self._process.stdout
        self._input: IO[bytes] = self._process.stdin
        self._output: IO[bytes] = self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        self.running: set[str] = set()

    def send(self, name: str, payload: dict[str, Any]) -> None:
        self.running.add(name)
        with contextlib.suppress(BrokenPipeError):  # `alive` reports it.
            self._input.write(json.dumps(payload, default=str).encode() + b"\n")

    def alive(self) -> bool:
        *ended, self._unread = (self._unread + (self._output.read(1 << 16) or b"")).split(b"\n")
        self.running -= {name.decode() for name in ended}
        if (self._process.poll() or 0) > 0:
            detail = self._errors.read_text(errors="replace").strip().rpartition("\n")[2]
            raise FlarelessError(f"the workers could not start: {detail}")
        return self._process.returncode is None

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._lifeline, b".")
        os.close(self._lifeline)
        with self._process:
            self._process.kill()


class Localhost(Backend):
    """With `rehearsal`, calls are priced and limited as on Lambda."""

    cloud = False
    poll_seconds = 0.01

    def __init__(self, rehearsal: bool = False) -> None:
        self.width, self._rehearsal = usable_cores(), rehearsal
        self.scratch = Store(tempfile.mkdtemp(prefix="flareless-"))
        self._runner: _Runner | None = None
        self._dispatcher: Any = None

    def tariff(self, large: bool) -> Tariff:
        listed = prices("lambda_x86_64")
        tariff = Tariff(listed, listed.per_second(LAMBDA_MEGABYTES[large], 0), None, queue=_LONGEST_TASK_SECONDS)
        if self._rehearsal:
            return tariff
        free = dataclasses.replace(listed, **dict.fromkeys(vars(listed), 0.0))
        return dataclasses.replace(tariff, prices=free, per_second=0, timeout=_LONGEST_TASK_SECONDS, paced=False)

    def mailbox(self, shared: Mailbox) -> Mailbox:
        return Mailbox(self.scratch, "mail")

    def launch(self, work: Work, calls: Sequence[tuple[Ticket, Any]], mailbox: Mailbox) -> dict[str, Rejection]:
        self._runner = self._runner or _Runner(Path(self.scratch.root))  # It warms up while Lithops is imported.
        if (free := shutil.disk_usage(self.scratch.root).free) < _LEAST_TEMPORARY_BYTES:
            raise FlarelessError(f"{tempfile.gettempdir()} has {free:,} bytes free; clear it, or set TMPDIR")
        from flareless.fanout.adapter.dispatch import Dispatcher
        from flareless.fanout.worker.handler import one_call

        sections = {"localhost": {"version": 1, "runtime": sys.executable, "worker_processes": 1}}
        self._dispatcher = self._dispatcher or Dispatcher("localhost", sections, mailbox)
        payload = self._dispatcher.payload(work, calls, self.tariff(work.large))
        for index, (ticket, _) in enumerate(calls):
            self._runner.send(ticket.name, one_call(payload, index))
        return {}

    def gone(self, calls: Collection[str]) -> Collection[str]:
        """An earlier driver's calls died with it, and a killed runner takes its calls along."""
        if self._runner and not self._runner.alive():
            self._runner.close()
            self._runner = None
        return set(calls) - (self._runner.running if self._runner else set())

    def finish(self, calls: Collection[str]) -> None:
        for name in calls:
            Path(self.scratch.uri(f"mail/receipts/{name}")).unlink(missing_ok=True)

    def close(self) -> None:
        if self._runner:
            self._runner.close()
        shutil.rmtree(self.scratch.root, ignore_errors=True)
