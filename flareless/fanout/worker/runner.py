"""The warm process from which calls are forked on this machine: `python -m flareless.fanout.worker.runner`.

It reads one Lithops payload a line, and prints a call's name and exit status when its process has ended.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

from flareless.fanout.adapter.payloads import call_in


def die_with_driver(pipe: int, folder: str) -> None:
    """Kill this process group when the driver's end of `pipe` closes, however the driver ends."""
    group = os.getpgrp()
    if os.fork() == 0:
        try:
            os.setpgid(0, 0)  # It must outlive the others, to clear their folder.
            for descriptor in (0, 1):
                os.close(descriptor)
            abandoned = not os.read(pipe, 1)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
            if abandoned:
                shutil.rmtree(folder, ignore_errors=True)
        finally:
            os._exit(0)
    os.close(pipe)


def _fork(serve: Callable[[Any], None], payload: Any) -> int:
    pid = os.fork()
    if pid:
        return pid
    try:
        os.dup2(2, 1)
        serve(payload)
        os._exit(0)
    except BaseException:
        traceback.print_exc()  # The driver reads the last line.
    finally:
        os._exit(1)


def main(pipe: str, folder: str) -> None:
    die_with_driver(int(pipe), folder)
    from flareless.fanout.worker import handler

    running: dict[int, str | None] = {}
    unread = b""
    while True:
        if select.select([0], [], [], 0.005 if running else None)[0]:
            more = os.read(0, 1 << 20)
            if not more:
                return
            *lines, unread = (unread + more).split(b"\n")
            for line in lines:
                payload = json.loads(line)
                with contextlib.suppress(Exception):  # The call meets the same fault, and reports it.
                    handler.preload(payload)
                running[_fork(handler.serve_here, payload)] = call_in(payload)
        for pid in list(running):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                os.write(1, f"{running.pop(pid)} {os.waitstatus_to_exitcode(status)}\n".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
