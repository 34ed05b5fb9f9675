"""A user's scikit-learn classifier as a model."""

from __future__ import annotations

import hashlib
import inspect
import os
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from flareless.errors import FlarelessError, UsageError
from flareless.learn.models.base import Model, Sample
from flareless.store.columns import Array

IN_FILE = re.compile(r"(.+\.py)(?::(\w+))?")

_Result = TypeVar("_Result")
_LONGEST_DESCRIPTION = 4000
_SCORING_METHODS = ("decision_function", "predict_proba")


def from_file(given: str, raw: bool = False) -> Model:
    """`FILE.py:NAME` names a classifier, its class, or a function that returns one."""
    found = IN_FILE.fullmatch(given)
    assert found
    file, name = Path(os.path.expanduser(found[1])), found[2]
    if not file.is_file():
        raise UsageError(f"--model: there is no file {file}")
    contents = _guarded(f"{file} does not run", lambda: _run(file))
    made = [key for key, value in contents.items() if hasattr(value, "fit") and not inspect.isclass(value)]
    if name is None and len(made) == 1:
        name = made[0]
    if name not in contents:
        raise UsageError(f"write {file}:NAME, with the name of a classifier in it; it has: {', '.join(made) or 'none'}")
    estimator = contents[name]
    if inspect.isclass(estimator) or (callable(estimator) and not hasattr(estimator, "fit")):
        estimator = _guarded(f"{name}() in {file} failed", estimator)
    digest = hashlib.sha256(file.read_bytes()).hexdigest()[:12]
    return from_object(estimator, name, raw, f" from {file.name} (SHA-256 {digest})")


def _run(file: Path) -> dict[str, Any]:
    """The file's names. Like any script, it can import the modules beside it."""
    folder = str(file.resolve().parent)
    sys.path.insert(0, folder)
    try:
        return runpy.run_path(str(file), run_name="flareless_user_model")
    finally:
        sys.path.remove(folder)


def from_object(estimator: Any, name: str | None = None, raw: bool = False, origin: str = "") -> Model:
    from sklearn.base import clone

    if inspect.isclass(estimator):
        estimator = _guarded(f"{estimator.__name__}() failed", estimator)
    name = name or type(_steps(estimator)[-1]).__name__
    if not (hasattr(estimator, "fit") and any(hasattr(estimator, method) for method in _SCORING_METHODS)):
        raise UsageError(f"{name} is not a classifier: a model needs fit, and predict_proba or decision_function")
    if _is_frozen(estimator):
        raise UsageError(f"{name} keeps a fit that it was given, which may have seen the test rows; give it unfitted")
    blank = _guarded(f"{name} cannot be copied", lambda: clone(estimator, safe=False))
    return Model(name, lambda sample: _Solver(name, blank, sample), raw=raw, description=_described(blank) + origin)


def _parameters(estimator: Any) -> dict[str, Any]:
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def _steps(estimator: Any) -> list[Any]:
    """The parts that are given all the rows: a pipeline's steps, or else the estimator itself."""
    from sklearn.pipeline import Pipeline

    return (
        [one for _, step in estimator.steps for one in _steps(step)] if isinstance(estimator, Pipeline) else [estimator]
    )


def _is_frozen(estimator: Any) -> bool:
    from sklearn.frozen import FrozenEstimator

    return any(isinstance(one, FrozenEstimator) for one in [estimator, *_parameters(estimator).values()])


def _described(estimator: Any) -> str:
    from sklearn.base import BaseEstimator

    text = estimator.__repr__(_LONGEST_DESCRIPTION) if isinstance(estimator, BaseEstimator) else repr(estimator)
    return " ".join(re.sub(r" at 0x[0-9a-f]+", "", text).split())[:_LONGEST_DESCRIPTION]


def _guarded(what: str, call: Callable[[], _Result]) -> _Result:
    """Name the cause of a failure in the user's code, and its line if that is outside the installed packages."""
    try:
        return call()
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [one for one in frames if not re.search(r"-packages|^<", one.filename) and one.filename != __file__]
        place = f" ({Path(own[-1].filename).name} line {own[-1].lineno})" if own else ""
        raise FlarelessError(f"{what}{place}: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class _Fitted:
    name: str
    estimator: Any
    shaped: Callable[[Array], Any]

    def score(self, x: Array) -> Array:
        method = next(getattr(self.estimator, one) for one in _SCORING_METHODS if hasattr(self.estimator, one))
        scores = np.asarray(_guarded(f"{self.name} failed to predict", lambda: method(self.shaped(x))), float)
        if scores.shape not in ((len(x),), (len(x), 1), (len(x), 2)):
            raise FlarelessError(f"{self.name} gave scores of shape {scores.shape} for {len(x)} rows")
        scores = scores.reshape(len(x), -1)[:, -1]
        if np.isnan(scores).any():
            raise FlarelessError(f"{self.name} gave NaN for {np.isnan(scores).sum():,} of {len(x):,} rows")
        return np.clip(scores, -1e30, 1e30)


@dataclass(frozen=True)
class _Solver:
    name: str
    blank: Any
    sample: Sample

    def _shaped(self) -> Callable[[Array], Any]:
        steps, names = self.sample.steps, self.sample.names
        if steps and hasattr(self.blank, "__sklearn_tags__") and self.blank.__sklearn_tags__().input_tags.three_d_array:
            return lambda x: x.reshape(len(x), steps, -1)
        if names and not steps:
            import pandas

            return lambda x: pandas.DataFrame(x, columns=names, copy=False)
        return lambda x: x

    def fit(self, left_out: int | None, _penalties: Sequence[float]) -> list[_Fitted]:
        from sklearn.base import clone
        from sklearn.model_selection import PredefinedSplit

        rows, estimator, shaped = self.sample.without(left_out), clone(self.blank, safe=False), self._shaped()
        unseeded = [
            key for key, value in _parameters(estimator).items() if key.endswith("random_state") and value is None
        ]
        if unseeded:
            estimator.set_params(**dict.fromkeys(unseeded, self.sample.seed))
        # A search that split by row would tune on near copies of its training rows.
        for step in _steps(estimator):
            if isinstance(_parameters(step).get("cv", ""), int | None):
                step.set_params(cv=PredefinedSplit(self.sample.part[rows]))
        x = self.sample.x.copy() if left_out is None else self.sample.x[rows]  # It may write on what it is given.
        label = self.sample.levels[rows, 0].astype(int)
        try:
            _guarded(f"{self.name} failed to fit", lambda: estimator.fit(shaped(x), label))
        except FlarelessError as error:
            raise FlarelessError(f"{error}\n{self._given(rows)}") from error.__cause__
        return [_Fitted(self.name, estimator, shaped)]

    def _given(self, rows: Any) -> str:
        """What the estimator was handed, which is the usual cause of a failure."""
        x = self.sample.x[rows]
        given = f"It was given {len(x):,} rows of {x.shape[1]:,} columns"
        if not self.sample.names:
            return f"{given}, filled in and scaled. For the values as they are, with their names, give --raw"
        missing = np.isnan(x)
        return (
            f"{given} as they are (--raw). {missing.any(axis=0).sum():,} columns hold NaN, and "
            f"{missing.all(axis=0).sum():,} hold nothing else"
        )

    def losses(self, _part: int, functions: Sequence[_Fitted]) -> Array:
        return np.zeros(len(functions))  # It has no penalty of ours to choose.
