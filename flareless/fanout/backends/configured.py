"""Whatever the user's own Lithops configuration names, through Lithops' public API alone."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import lithops
import yaml
from lithops.wait import ALWAYS

from flareless.errors import FlarelessError, UsageError
from flareless.fanout.backends.base import Backend, Check, Options
from flareless.fanout.budget import tariff
from flareless.fanout.calls import Ending, Receipt, Rejection, Ticket, Work
from flareless.fanout.mailbox import Mailbox
from flareless.fanout.worker import image
from flareless.fanout.worker.guard import Result, fault_of
from flareless.fanout.worker.portable import Portable

# A call that never starts never times out. So long after the last that could have, the rest are given up.
_START_SECONDS = 600
# Lithops queues calls by itself, and each of its polls lists every open job. So it gets a few large jobs.
_CALLS_AT_ONCE = 100_000
_CALLS_PER_JOB = 2000
_SECRET_WORDS = ("key", "secret", "password", "token", "connection_string")


def _read(path: str) -> dict[str, Any]:
    """Lithops would take an empty file to mean this machine, and YAML's errors quote lines that may hold keys."""
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            config = yaml.safe_load(file)
    except OSError as error:
        raise UsageError(f"cannot read --lithops-config {path}: {error.strerror}") from None
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise UsageError(f"{path} is not YAML{where}") from None
    general = config.get("lithops") if isinstance(config, dict) else None
    if not isinstance(general, dict) or not (general.get("backend") or general.get("mode")):
        raise UsageError(f"{path} names no backend; it needs a section such as `lithops: {{backend: k8s}}`")
    return config


class Configured(Backend):
    remote, billing = True, "unknown"
    takes_config, threaded, poll_seconds = True, False, 0.25

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._config = _read(str(options.config))
        self._stack = contextlib.ExitStack()
        self._futures: dict[str, Any] = {}
        self._modules: tuple[str, ...] = ()
        self._last_news = time.time()

    @contextlib.contextmanager
    def _reasons(self, doing: str) -> Iterator[None]:
        """Lithops raises plain exceptions, of any of the libraries behind it."""
        try:
            yield
        except Exception as error:
            raise FlarelessError(self._without_secrets(f"Lithops could not {doing}: {error!r}")) from None

    def _without_secrets(self, text: str) -> str:
        sections = [section for section in self._config.values() if isinstance(section, dict)]
        for name, value in (item for section in sections for item in section.items()):
            if isinstance(value, str) and len(value) > 3 and any(word in str(name) for word in _SECRET_WORDS):
                text = text.replace(value, "…")
        return text

    def checks(self, root: str) -> Iterator[Check]:
        self._root = root
        limit = {}
        if self.options.workers:
            on_this_machine = self._config["lithops"].get("backend") == "localhost"
            limit = {"worker_processes" if on_this_machine else "max_workers": self.options.workers}
        with self._reasons(f"use {self.options.config}"):
            executor = lithops.FunctionExecutor(config=self._config, log_level=None, **limit)
        self._executor = self._stack.enter_context(executor)
        yield Check("lithops", f"{executor.backend}, with {self.workers} workers")

    @property
    def workers(self) -> int:
        section = self._executor.config[self._executor.backend]
        return max(1, section.get("max_workers", 1)) * max(1, section.get("worker_processes", 1))

    def most_calls(self, large: bool) -> int:
        return _CALLS_AT_ONCE

    def check_modules(self, names: Collection[str]) -> Check:
        self._modules = (*self._modules, *names)
        return Check("modules", "the first call, which goes alone, looks for them")

    def tariff(self, large: bool) -> tariff.Tariff:
        return tariff.unbilled(self.options.rehearsal, large)

    def mailbox(self, shared: Mailbox, private: Mailbox) -> Mailbox:
        self._mailbox = private
        return private

    def launch(self, work: Work, calls: Sequence[tuple[Ticket, Any]], mailbox: Mailbox) -> dict[str, Rejection]:
        function = Portable(work.function, work.preload, image.source_fingerprint(), self._root, self._modules)
        for first in range(0, len(calls), _CALLS_PER_JOB):  # Lithops takes at most 4 MiB of input for a job.
            batch = calls[first : first + _CALLS_PER_JOB]
            with self._reasons("start the calls"):
                futures = self._executor.map(function, [{"task": task} for _, task in batch], include_modules=None)
            self._futures |= {ticket.name: future for (ticket, _), future in zip(batch, futures, strict=True)}
        self._last_news = time.time()
        return {}

    def ended(self, calls: Collection[str]) -> dict[str, Ending]:
        """Post a receipt for each call that Lithops has heard from."""
        with self._reasons("follow the calls"):
            self._executor.wait(
                list(self._futures.values()),
                throw_except=False,
                return_when=ALWAYS,
                download_results=True,
                show_progressbar=False,
            )
        for name in [name for name, future in self._futures.items() if future.done]:
            self._mailbox.post(name, Receipt(0, 0, **vars(self._result(self._futures.pop(name)))))
            self._last_news = time.time()
        patience = self._executor.config["lithops"]["execution_timeout"] + _START_SECONDS
        if time.time() - self._last_news > patience:
            raise FlarelessError(
                f"Lithops has heard from none of {len(self._futures):,} calls for {patience:,.0f} s; see whether "
                f"{self._executor.backend} started them, and whether they can reach Lithops' storage"
            )
        return {}

    def _result(self, future: Any) -> Result:
        hook = sys.excepthook  # Lithops replaces it when it raises a worker's error.
        try:
            return future.result() or Result(None, "lost", "Lithops has no result for its call")
        except Exception as error:
            fault, message = fault_of(error)
            if isinstance(error, ImportError):
                message += "; install your version of flareless in Lithops' runtime"
            return Result(None, fault, self._without_secrets(message))
        finally:
            sys.excepthook = hook

    def finish(self, calls: Collection[str]) -> None:
        self._mailbox.discard(calls)

    def close(self) -> None:
        self._stack.close()
