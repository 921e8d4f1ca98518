"""The `gar` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated, NoReturn

import typer

from gar import __version__
from gar._utils import GarError
from gar.cli import collect, compare, esg, fit, footprint, grid, ledger, route, serve
from gar.cli.console import say
from gar.cli.options import with_setting_flags


def _app(args: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_gar,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    tuning = [with_setting_flags(one, one.__name__ in args[:2]) for one in (compare.compare, fit.fit)]
    first, last = (footprint.footprint, collect.collect), (serve.serve, ledger.copy_ledger)
    for command in (*first, *tuning, route.route, esg.esg, esg.esg_score, grid.grid, *last):
        app.command()(command)  # type: ignore[type-var]
    return app


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gar {__version__}")
        raise typer.Exit


def _gar(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Green-Aware Routing: the least carbon for each LLM request, while accuracy and latency hold."""


def main(args: Sequence[str] | None = None) -> None:
    """Run a command. Bad input ends in one message and status 1, never in a traceback."""
    # The matrices are small, so more threads gain nothing, and they would change the last digits.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own takes 40% more to read a log
    if args is None:  # the process is ours. Imports and rows make many objects and hardly any garbage.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, TextIOWrapper):  # "GAR-ε" must not end a run where the terminal has no ε
        sys.stdout.reconfigure(errors="replace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            _app(sys.argv[1:] if args is None else args)(args, prog_name="gar")
        except GarError as error:
            _fail(error)
        except OSError as error:  # such as a full disk behind standard output
            _fail(f"{error.filename or 'Input or output'} failed: {error.strerror or error}.")
        except MemoryError:
            _fail("Out of memory. Use a sample of the queries, or a larger machine.")


def _fail(message: object) -> NoReturn:
    say(f"Error: {message}")
    sys.exit(1)
