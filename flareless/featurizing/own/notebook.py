"""Write out a function that was handed over in Python, with all that it refers to, as a file of its own."""

from __future__ import annotations

import ast
import contextlib
import inspect
import pickle
import sys
import textwrap
from collections.abc import Callable
from typing import Any

from flareless.errors import FlarelessError
from flareless.featurizing.own.code import Code


def code_of(function: Callable[..., Any]) -> Code:
    """A function of a notebook or script, whose other cells and lines must not run again in each worker."""
    name = getattr(function, "__name__", "")
    if not name.isidentifier():
        raise FlarelessError(f"{function!r:.60} has no name for its family; define it with def")
    module = sys.modules.get(function.__module__)
    is_importable = function.__module__ != "__main__" and getattr(module, name, None) is function
    if is_importable and not getattr(module, "__package__", None) and getattr(module, "__file__", None):
        return Code.read(str(getattr(module, "__file__", None)), name)
    lines = ["from __future__ import annotations", "import pickle as _pickle"]
    _define(name, function, function.__module__, {}, lines)
    return Code(name, f"{name}.py", {f"{name}.py": "\n".join(lines).encode()})


def _define(name: str, value: Any, home: str, seen: dict[str, Any], lines: list[str]) -> None:
    """Add the lines that give `name` this value. What was defined in `home` is copied, and the rest is imported."""
    if name in seen:
        if seen[name] is not value:
            raise FlarelessError(
                f"{name} means two things to the function; put it in a file, and give FILE.py:FUNCTION"
            )
        return
    seen[name] = value
    defined_in, own_name = getattr(value, "__module__", None), getattr(value, "__name__", "")
    if inspect.ismodule(value):
        lines.append(f"import {value.__name__} as {name}")
    elif defined_in == home and inspect.isfunction(inspect.unwrap(value)):
        source = _source(name, inspect.unwrap(value))
        for other, referred in _references(inspect.unwrap(value), source).items():
            _define(other, referred, home, seen, lines)
        lines += [source, f"{name} = {own_name}"]
    elif defined_in == home:
        raise FlarelessError(f"{name} is of a class of your own; put both in a file, and give FILE.py:FUNCTION")
    elif own_name and getattr(sys.modules.get(defined_in or ""), own_name, None) is value:
        lines.append(f"from {defined_in} import {own_name} as {name}")
    else:
        try:
            lines.append(f"{name} = _pickle.loads({pickle.dumps(value)!r})")
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise FlarelessError(f"the function refers to {name}, which cannot be sent to workers: {error}") from None


def _source(name: str, function: Any) -> str:
    with contextlib.suppress(OSError):
        if function.__name__.isidentifier():
            return textwrap.dedent(inspect.getsource(function))
    raise FlarelessError(f"the source of {name} cannot be had; define it with def, in a file or a notebook")


def _references(function: Any, source: str) -> dict[str, Any]:
    """The values of the outer names in a function's body, defaults and decorators."""
    outer = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    names = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    local = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
    return {name: outer[name] for name in sorted(names - local) if name in outer}
