"""From a parsed command to its function, and from the result to stdout and an exit status."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import typer

import flareless
from flareless import rendering, startup
from flareless.errors import FlarelessError, Stopped, UsageError

ERROR, USAGE, STOPPED = 1, 2, 3


def call(context: typer.Context, describe: Callable[[Any], Iterable[str]]) -> None:
    """Call the package's function of the command's name with the options that were given."""
    with reported(context.params["json"]):
        result = result_of(context)
        if context.params["json"]:
            show(json.dumps(dataclasses.asdict(result), allow_nan=False))
        else:
            lines = list(describe(result))
            if getattr(result, "simulated", False):
                lines.append(rendering.SIMULATED)
            show(rendering.printable("\n".join(lines)))
    if getattr(result, "remaining", 0) and not context.params.get("dry_run"):
        raise typer.Exit(STOPPED)


def result_of(context: typer.Context) -> Any:
    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    del given["json"]
    startup.spare_arrow_the_import_of_pandas()
    return getattr(flareless, str(context.command.name))(**given)


def show(text: str, end: str = "\n") -> None:
    """Print all of it or raise an error, which an unbuffered stdout would not."""
    with open(1, "w", encoding="utf-8", errors="replace", closefd=False) as stdout:
        stdout.write(text + end)


@contextlib.contextmanager
def reported(as_json: bool) -> Iterator[None]:
    """Turn what users can mend into a message and an exit status."""
    try:
        yield
    except KeyboardInterrupt:
        _fail("stopped; the store is sound, and the same command does whatever remains", STOPPED, as_json)
    except Stopped as error:
        _fail(str(error), STOPPED, as_json)
    except MemoryError:
        _fail("out of memory; take a shorter period, or fewer files, families or folds", ERROR, as_json)
    except BrokenPipeError:  # The reader has all that it wants.
        raise typer.Exit(ERROR) from None
    except (FlarelessError, OSError) as error:
        _fail(str(error), USAGE if isinstance(error, UsageError) else ERROR, as_json)


def _fail(message: str, status: int, as_json: bool) -> NoReturn:
    print(f"flareless: {rendering.printable(message)}", file=sys.stderr)
    if as_json:
        with contextlib.suppress(OSError):
            show(json.dumps({"error": message}))
    raise typer.Exit(status)
