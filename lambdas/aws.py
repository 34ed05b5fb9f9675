"""Lambda's entry point. Importing it is the sandbox's start-up."""

from __future__ import annotations

import importlib
from typing import Any

from lambdas import warm

warm.start()
_serve = importlib.import_module("flareless.fanout.worker.handler").serve_in_cloud

# An allowance for what Lambda bills outside the handler.
_UNSEEN_SECONDS = 0.05


def handler(event: dict[str, Any], _context: Any) -> None:
    _serve(event, unseen_seconds=_UNSEEN_SECONDS)
