"""The models by name. A new one is a solver in a file of its own, and a line here."""

from __future__ import annotations

import dataclasses
import importlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from flareless.arguments import words
from flareless.errors import UsageError
from flareless.learn.models import estimators
from flareless.learn.models.base import Model, Sample, Solver


def _solver(module: str, name: str, **settings: Any) -> Callable[[Sample], Solver]:
    """Imported on first use, since some solvers load Numba."""
    return lambda sample: getattr(importlib.import_module(f"{__package__}.{module}"), name)(sample, **settings)


def _decades(highest: int, lowest: int, per_decade: int = 1) -> tuple[float, ...]:
    steps = range(highest * per_decade, lowest * per_decade - 1, -1)
    return tuple(float(f"{10 ** (step / per_decade):.3g}") for step in steps)


_LASSO = _solver("linear", "FromRows", lasso=True)
MODELS = {
    model.name: model
    for model in (
        Model("ridge", _solver("linear", "FromRows"), _decades(7, 0), (1e6, 1e4, 1e2), from_moments=True),
        Model("lasso", _LASSO, _decades(0, -4, 4), _decades(0, -3, 4), from_moments=True, whole_path=True),
        Model("rff", _solver("fourier", "RandomFeatures"), _decades(6, 1), most_rows=20_000),
        Model("svm", _solver("svm", "Machine"), (1.0,), most_rows=7000),
        Model("logistic", _solver("logistic", "Logistic"), (1e4, 1e2, 1.0), most_rows=50_000),
        Model("ordinal", _solver("ordinal", "Ordinal"), (1000.0, 30.0, 1.0), most_rows=50_000, ordinal=True),
    )
}


def named(given: Any, raw: bool = False) -> Model:
    """A built-in model's name, `FILE.py:NAME`, or a scikit-learn classifier."""
    if not isinstance(given, str | os.PathLike):
        return estimators.from_object(given, raw=raw)
    text = os.fspath(given).strip()
    if estimators.IN_FILE.fullmatch(text):
        return estimators.from_file(text, raw)
    if text.lower() not in MODELS:
        raise UsageError(f"--model is {text!r}; give one of {', '.join(MODELS)}, or FILE.py:NAME for your own")
    return MODELS[text.lower()]


def several(given: Any, raw: bool = False) -> list[Model]:
    """The models of a list, of text such as `ridge,lasso`, or of a dictionary that names them. Names are distinct."""
    if isinstance(given, Mapping):
        found = [_renamed(named(one, raw), str(name)) for name, one in given.items()]
    else:
        items = (
            given if isinstance(given, Iterable) and not (isinstance(given, str) or hasattr(given, "fit")) else [given]
        )
        found = [named(one, raw) for item in items for one in _split(item)]
    if not found:
        raise UsageError(f"give --model one of {', '.join(MODELS)}")
    models, seen = [], Counter[str]()
    for model in found:
        if model not in models:
            seen[model.name] += 1
            models.append(model if seen[model.name] == 1 else _renamed(model, f"{model.name}_{seen[model.name]}"))
    return models


def _renamed(model: Model, name: str) -> Model:
    return model if model.storable else dataclasses.replace(model, name=name)


def _split(item: Any) -> list[Any]:
    return words(item) if isinstance(item, str) and not estimators.IN_FILE.fullmatch(item.strip()) else [item]
