"""Call a user's code under a time limit, and turn what it returns into numbers or a reason."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import re
import signal
import threading
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from flareless.errors import BadInput
from flareless.store.columns import Array

MAX_VALUES = 1 << 17
# The shape of the value under each key. A single number or array stands under "".
Shapes = dict[str, list[int]]

_MOST_MESSAGE = 200
_GRACE_SECONDS = 5


class Overdue(BaseException):
    """Not an Exception, so that the user's own `except Exception` cannot swallow it."""


class Failed(BadInput):
    """The function is to blame, and not the record's files."""


@contextlib.contextmanager
def time_limit(seconds: float, may_exit: bool) -> Iterator[None]:
    """Raise Overdue within the block. Compiled code does not hear that, so `may_exit` then ends the process."""

    def overdue(*_: Any) -> None:
        raise Overdue(f"still running after {seconds:g} s (--timeout allows longer)")

    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        yield
        return
    handler = signal.signal(signal.SIGALRM, overdue)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)
    if may_exit:
        faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=2)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if may_exit:
            faulthandler.cancel_dump_traceback_later()


def explained(error: BaseException, folder: str) -> str:
    """The error, after the last line of the user's own files that led to it."""
    text = str(error) if isinstance(error, Overdue) else f"{type(error).__name__}: {error}"
    text = " ".join(text.replace(folder + os.sep, "").split())[:_MOST_MESSAGE]
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
    if not own:
        return text
    return f"{os.path.relpath(own[-1].filename, folder)} line {own[-1].lineno}, `{own[-1].line:.120}`: {text}"


def numbers_of(result: Any) -> dict[str, Array]:
    """As float32, with NaN for what is masked or infinite."""
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if not hasattr(result, "items"):
        return {"": _numbers("it returned", result)}
    items = list(result.items())
    named = {re.sub(r"\W+", "_", str(key)).lower(): _numbers(f"its {key!r} is", value) for key, value in items}
    if not 0 < len(named) == len(items):
        raise Failed(f"it returned the keys {[key for key, _ in items]!s:.200}; give some, each with a name of its own")
    return named


def _numbers(subject: str, value: Any) -> Array:
    try:
        array = np.ma.asarray(getattr(value, "value", value))  # An astropy quantity gives its number.
    except ValueError:
        array = np.ma.asarray(None)
    if array.dtype.kind not in "biuf" or not 0 < array.size <= MAX_VALUES:
        raise Failed(
            f"{subject} {' '.join(repr(value).split()):.60}; return a number, an array of up to {MAX_VALUES:,} "
            "numbers or a dictionary of numbers, with NaN for what is undefined"
        )
    numbers = np.ma.filled(array.astype(float), np.nan)
    numbers = np.where(np.isinf(numbers), np.nan, numbers)
    if (np.abs(numbers) > np.finfo(np.float32).max).any():
        raise Failed(f"{subject} a number above 3e38, which is too large to store; scale it or take its logarithm")
    return numbers.astype(np.float32)


def shapes_of(numbers: Mapping[str, Array]) -> Shapes:
    return {key: list(values.shape) for key, values in numbers.items()}


def flattened(numbers: Mapping[str, Array], shapes: Shapes) -> Array:
    if shapes_of(numbers) != shapes:
        raise Failed(f"it returned {_spelled(shapes_of(numbers))}, and for other records {_spelled(shapes)}")
    return np.concatenate([numbers[key].ravel() for key in shapes])


def _spelled(shapes: Shapes) -> str:
    if list(shapes) == [""]:
        return f"an array of shape {tuple(shapes[''])}" if shapes[""] else "a number"
    return f"the keys {', '.join(f'{key} {tuple(shape)}' if shape else key for key, shape in shapes.items()):.200}"
