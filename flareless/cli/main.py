"""The `flareless` command. It parses and prints; each command is the package's function of the same name."""

import atexit
import gc
import inspect
import io
import json
import logging
import signal
import sys
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand, TyperGroup, TyperOption

import flareless
from flareless.cli import (
    cloud,
    export,
    featurizing,
    fetch,
    forecasting,
    ingest,
    jobs,
    learn,
    reporting,
    store,
    verification,
)
from flareless.cli.call import show
from flareless.progress import log


class _Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Defaults stand in the function alone, so the help takes them from there."""
        defaults = inspect.signature(getattr(flareless, str(self.name))).parameters
        for option in self.params:
            default = defaults[option.name].default if option.name in defaults else None
            if type(default) in (str, int, float) and isinstance(option, TyperOption) and not option.multiple:
                option.default = default
                option.show_default = True
        super().format_help(ctx, formatter)


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """A command that is typed wrongly prints JSON too, if that was asked for."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            if hasattr(error, "format_message") and "--json" in sys.argv:
                show(json.dumps({"error": error.format_message()}))
            raise


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
for stage in (fetch, ingest, store, featurizing, learn, forecasting, verification, reporting, export, jobs, cloud):
    for command in stage.app.registered_commands:
        command.cls = type("Command", (_Command, command.cls or TyperCommand), {})
    app.add_typer(stage.app)


def _version(asked: bool) -> None:
    if asked:
        print(flareless.__version__)
        raise typer.Exit


@app.callback()
def commands(
    version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """From the Solar Dynamics Observatory archive to verified solar-flare skill.

    Exit status: 0 done, 1 error, 2 usage, 3 stopped early and resumable.
    """


def _interrupt(*_: Any) -> None:
    raise KeyboardInterrupt


def main() -> None:
    # Imports make many objects and no garbage, so looking for it early, or on the way out, is wasted.
    # That would be a tenth of the time of `status`.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, _interrupt)
    app(prog_name="flareless")
