"""Task functions that misbehave. Workers import this, so it stays light."""

import os
import signal
import time
from dataclasses import dataclass

from flareless.featurizing.task import _read_slice, run_task


@dataclass(frozen=True)
class DiesOn:
    """Is killed, as by the kernel for want of memory, on reaching one record."""

    harpnum: int
    time: int

    def __call__(self, task):
        if (self.harpnum, self.time) in [(record["harpnum"], record["time"]) for record in _read_slice(task)[0]]:
            os.kill(os.getpid(), signal.SIGKILL)
        return run_task(task)


class SlowBytes:
    def __call__(self, size):
        time.sleep(1.2)
        return bytes(size)


def die(_task):
    os.kill(os.getpid(), signal.SIGKILL)


def kill_own_handler(_task):
    """Its parent is the process that would post its receipt."""
    os.kill(os.getppid(), signal.SIGKILL)
    os._exit(0)
