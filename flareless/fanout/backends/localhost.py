"""Lithops on this machine, with a warm parent process and no orphans.

Lithops' own localhost runners repeat imports in every task and outlive a killed driver. Ours forks
Lithops' worker for each call from one process that has the kernels loaded.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO, Any

from flareless.errors import FlarelessError
from flareless.fanout.adapter.payloads import one_call
from flareless.fanout.backends.base import Backend, Options
from flareless.fanout.budget import tariff
from flareless.fanout.calls import Ending, Rejection, Ticket, Work
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.worker.cores import WORKER_ENVIRONMENT, usable_cores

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
        with contextlib.suppress(BrokenPipeError):  # `endings` reports it.
            self._input.write(json.dumps(payload, default=str).encode() + b"\n")

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    def endings(self) -> dict[str, Ending]:
        """The calls whose processes have ended since it was last asked. A killed runner takes its calls along."""
        *lines, self._unread = (self._unread + (self._output.read(1 << 16) or b"")).split(b"\n")
        statuses = {name: int(status) for name, status in (line.decode().split() for line in lines)}
        own_status = self._process.poll()
        if own_status is not None:
            if own_status > 0:
                raise FlarelessError(f"the workers could not start: {self._last_error()}")
            statuses = dict.fromkeys(self.running, own_status) | statuses
        self.running -= set(statuses)
        return {name: Ending("lost", self._cause(status)) for name, status in statuses.items()}

    def _cause(self, status: int) -> str:
        if status < 0:
            return f"its worker was ended by {signal.Signals(-status).name}"
        return f"its worker failed: {self._last_error()}" if status else "its worker left no receipt"

    def _last_error(self) -> str:
        return self._errors.read_text(errors="replace").strip().rpartition("\n")[2]

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._lifeline, b".")
        os.close(self._lifeline)
        with self._process:
            self._process.kill()


class Localhost(Backend):
    remote, billing = False, "free"
    poll_seconds = 0.01

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._runner: _Runner | None = None
        self._dispatcher: Any = None
        self._endings: dict[str, Ending] = {}

    @property
    def workers(self) -> int:
        return self.options.workers or usable_cores()

    def tariff(self, large: bool) -> tariff.Tariff:
        return tariff.unbilled(self.options.rehearsal, large)

    def mailbox(self, shared: Mailbox, private: Mailbox) -> Mailbox:
        self._mailbox = private
        return private

    def launch(self, work: Work, calls: Sequence[tuple[Ticket, Any]], mailbox: Mailbox) -> dict[str, Rejection]:
        self._runner = self._runner or _Runner(Path(mailbox.store.root))  # It warms up while Lithops is imported.
        free = shutil.disk_usage(mailbox.store.root).free
        if free < _LEAST_TEMPORARY_BYTES:
            raise FlarelessError(f"{tempfile.gettempdir()} has {free:,} bytes free; clear it, or set TMPDIR")
        from flareless.fanout.adapter import dispatch

        self._dispatcher = self._dispatcher or dispatch.on_this_machine(mailbox)
        payload = self._dispatcher.payload(work, calls, self.tariff(work.large))
        for index, (ticket, _) in enumerate(calls):
            self._runner.send(ticket.name, one_call(payload, index))
        return {}

    def ended(self, calls: Collection[str]) -> dict[str, Ending]:
        if self._runner:
            self._endings |= self._runner.endings()
            if not self._runner.alive:
                self.close()
        running = self._runner.running if self._runner else set()
        orphan = Ending("lost", "the command that launched its call has ended")
        return {name: self._endings.get(name, orphan) for name in calls if name not in running}

    def finish(self, calls: Collection[str]) -> None:
        self._mailbox.discard(calls)

    def close(self) -> None:
        if self._runner:
            self._runner.close()
        self._runner = None
