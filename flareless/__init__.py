"""From the Solar Dynamics Observatory archive to verified solar-flare skill.

Every command is also a function here. Each name is imported on first use, which keeps start-up short.
"""

from __future__ import annotations

import importlib
from typing import Any

_HOMES = {
    "CanvasDataset": "jobs.canvas_file",
    "FilterBank": "features.bank",
    "FlarelessError": "errors",
    "ImageFeatures": "features.transformer",
    "dataset": "learn.frames",
    "deploy": "deployment.command",
    "destroy": "deployment.command",
    "record": "featurizing.record",
    "remove": "jobs.remove",
    "sources": "reporting.sources",
    "demo": "jobs.demo",
    "evaluate": "learn.evaluate",
    "export": "jobs.export",
    "doctor": "fanout.backends.doctor",
    "fetch": "archive.fetch.command",
    "featurize": "featurizing.command",
    "forecast": "forecasting.forecast",
    "gabor_filters": "features.filters",
    "ingest": "archive.ingest.command",
    "r_value": "features.parameters",
    "random_filters": "features.filters",
    "report": "reporting.page",
    "reproduce": "jobs.reproduce",
    "sharp_parameters": "features.parameters",
    "status": "reporting.status",
    "train": "forecasting.train",
    "verify": "forecasting.verification.verify",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("flareless")
    if name not in _HOMES:
        raise AttributeError(f"module 'flareless' has no attribute {name!r}")
    return getattr(importlib.import_module(f"flareless.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
