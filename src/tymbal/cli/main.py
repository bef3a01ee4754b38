"""The `tymbal` command. Each module of this package holds commands, and imports the library only when one runs."""

import atexit
import gc
import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from tymbal import cli
from tymbal.core.errors import InputError, TymbalError
from tymbal.core.progress import configure_logging

app = typer.Typer(
    context_settings={"help_option_names": ["--help", "-h"]},
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in pkgutil.iter_modules(cli.__path__):
    if module.name not in ("main", "options"):
        app.add_typer(importlib.import_module(f"tymbal.cli.{module.name}").app)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"tymbal {version('tymbal')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Real-time anomaly detection for particle physics."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command line `arguments`. Exit status: 0 on success, 2 on invalid input, 1 on other errors."""
    configure_logging()
    # By default, garbage collection over the imported libraries takes a third of the start-up time, and recurs at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="tymbal")
    except (TymbalError, OSError, MemoryError) as error:
        file_message = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}."
        print(f"error: {file_message or str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
