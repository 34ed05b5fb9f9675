"""A user's function with the files that it needs. The driver only reads them; workers run them."""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import importlib.util
import io
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flareless.errors import FlarelessError

MAX_BYTES = 20 << 20
IMPORTING = "FLARELESS_IMPORTING"

_FOLDER = "flareless-function-"
_DATA_FILE = re.compile(r"[\w./ -]{1,200}\.(npy|npz|json|toml|yaml|csv|fits|pkl|pt)")
_NOT_RUN = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


@dataclass(frozen=True, eq=False)
class Code:
    """`files` holds the function's own file, `main`, and the modules and data beside it that it names."""

    function: str
    main: str
    files: dict[str, bytes]

    @classmethod
    def read(cls, path: str, function: str | None) -> Code:
        main = Path(os.path.expanduser(path))
        if not main.is_file():
            raise FlarelessError(f"there is no file {path}")
        files, waiting = dict[str, bytes](), [main]
        while waiting:
            file = waiting.pop()
            name = file.relative_to(main.parent).as_posix()
            if name in files:
                continue
            if file.stat().st_size + sum(map(len, files.values())) > MAX_BYTES:
                raise FlarelessError(f"with {name}, {path} and its files exceed the limit of {MAX_BYTES >> 20} MB")
            files[name] = file.read_bytes()
            if name.endswith(".py"):
                waiting += _named_beside(_parsed(name, files[name]), main.parent)
        return cls(_chosen_function(path, _parsed(main.name, files[main.name]), function), main.name, files)

    @classmethod
    def unpacked(cls, function: str, main: str, archive: bytes) -> Code:
        with zipfile.ZipFile(io.BytesIO(archive)) as opened:
            return cls(function, main, {name: opened.read(name) for name in opened.namelist()})

    def packed(self) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in sorted(self.files.items()):
                archive.writestr(name, text)
        return content.getvalue()

    @functools.cached_property
    def digest(self) -> str:
        hashes = sorted((name, hashlib.sha256(content).hexdigest()) for name, content in self.files.items())
        return hashlib.sha256(repr(hashes).encode()).hexdigest()[:16]

    def mentions(self, pattern: str) -> bool:
        texts = (content for name, content in self.files.items() if name.endswith(".py"))
        return any(re.search(pattern.encode(), text, re.IGNORECASE) for text in texts)

    def modules(self) -> list[str]:
        """Those that it cannot run without, other than its own files and Python's."""
        own = {name.split("/")[0].removesuffix(".py") for name in self.files} | {"flareless", *sys.stdlib_module_names}
        trees = [_parsed(name, content) for name, content in self.files.items() if name.endswith(".py")]
        nodes = list(_reached(trees, self.function))
        found = {module for node in nodes for module in _imported(node)}
        for node in nodes:
            if isinstance(node, ast.FunctionDef) and node.name == self.function and node.args.args:
                asked = {ast.unparse(one) for one in ast.walk(node) if isinstance(one, ast.Attribute)}
                if f"{node.args.args[0].arg}.map" in asked:
                    found.add("sunpy.map")
        return sorted(module for module in found if module.split(".")[0] not in own)

    @functools.cached_property
    def folder(self) -> tempfile.TemporaryDirectory[str]:
        folder = tempfile.TemporaryDirectory(prefix=_FOLDER)
        for name, content in self.files.items():
            file = Path(folder.name, name)
            if file.resolve().is_relative_to(Path(folder.name).resolve()):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
        return folder

    def put_first(self) -> None:
        """Make `import` find its own helpers. Another function, or another version, may have some of the same names."""
        if len(self.files) == 1 or sys.path[0] == self.folder.name:
            return
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__") or ""
            if _FOLDER in file and not file.startswith(self.folder.name) and not name.startswith("flareless_"):
                del sys.modules[name]
        sys.path[:] = [self.folder.name, *(folder for folder in sys.path if _FOLDER not in folder)]

    def imported(self) -> Callable[[Any], Any]:
        """Run the file, and give the function."""
        self.put_first()
        spec: Any = importlib.util.spec_from_file_location(
            f"flareless_{self.digest}", Path(self.folder.name, self.main)
        )
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        os.environ[IMPORTING] = self.main
        try:
            with contextlib.redirect_stdout(sys.stderr):
                spec.loader.exec_module(module)
        finally:
            del os.environ[IMPORTING]
        function: Callable[[Any], Any] = getattr(module, self.function)
        return function


def _parsed(name: str, content: bytes) -> ast.Module:
    try:
        return ast.parse(content, name)
    except (SyntaxError, ValueError, RecursionError) as error:
        line, text = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise FlarelessError(f"{name} line {line} is not valid Python: {text}") from None


def _chosen_function(path: str, tree: ast.Module, function: str | None) -> str:
    public = [node.name for node in tree.body if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")]
    if not function and len(public) == 1:
        return public[0]
    bound = {getattr(node, field, None) for node in ast.walk(tree) for field in ("name", "asname", "id")}
    if not function or function not in bound:
        raise FlarelessError(f"write {path}:FUNCTION, with one of its functions: {', '.join(public) or 'it has none'}")
    return function


def _walk(node: ast.AST, skips: Callable[[ast.AST], bool]) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        is_run = not (isinstance(child, ast.If) and ast.unparse(child.test) in _NOT_RUN)
        if is_run and not skips(child):
            yield from _walk(child, skips)


def _reached(trees: list[ast.Module], function: str) -> Iterator[ast.AST]:
    """What importing the files and calling the function must run. What a `try` guards may be optional."""
    unused = [node for tree in trees for node in tree.body if isinstance(node, ast.FunctionDef)]
    waiting: list[ast.AST] = list(trees)
    names = {function}
    while waiting:
        for node in _walk(waiting.pop(), lambda node: isinstance(node, ast.Try) or node in unused):
            names.add(getattr(node, "id", getattr(node, "attr", "")))
            yield node
        waiting += [node for node in unused if node.name in names]
        unused[:] = [node for node in unused if node.name not in names]


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module]
    return []


def _named_beside(tree: ast.Module, folder: Path) -> Iterator[Path]:
    """The modules, packages and data files in the folder that this code names."""
    for node in _walk(tree, lambda _: False):
        for name in {module.split(".")[0] for module in _imported(node)} - {"flareless"}:
            if (folder / f"{name}.py").is_file():
                yield folder / f"{name}.py"
            elif (folder / name / "__init__.py").is_file() or not importlib.util.find_spec(name):
                yield from sorted((folder / name).rglob("*.py"))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and _DATA_FILE.fullmatch(node.value):
            is_below = not node.value.startswith("/") and ".." not in node.value
            if is_below and (folder / node.value).is_file():
                yield folder / node.value
