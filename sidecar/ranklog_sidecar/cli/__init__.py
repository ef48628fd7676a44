"""The `ranklog` command. Data goes to standard output, and messages to standard error."""

import io
import os
import sys
from typing import Annotated

import typer

from ranklog import __version__
from ranklog._backends import installed
from ranklog._base import RanklogError

from .checking import doctor
from .console import tell
from .delivering import deliver, sync, verify
from .jobs import demo, launch
from .managing import gc, housekeeping, serve, users
from .reading import history, report, results, runs, show, status, ui, why

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

app.command()(demo.demo)
app.command()(serve.serve)
app.command()(serve.stop)
app.command()(runs.runs)
app.command()(show.show)
app.command()(why.why)
app.command()(report.report)
app.command()(history.history)
app.command()(results.logs)
app.command()(results.download)
app.command()(results.diff)
app.command()(housekeeping.edit)
app.command()(housekeeping.rm)
app.command()(housekeeping.share)
app.command()(status.status)
app.command()(ui.ui)
app.command()(deliver.wait)
app.command()(deliver.snapshot)
app.command()(sync.sync)
app.command()(verify.verify)
app.command()(gc.gc)
app.command()(doctor.doctor)
app.command(context_settings={"allow_interspersed_args": False})(launch.run)
app.add_typer(users.app, name="user")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """One tracked run for all ranks of a distributed training job."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a run's name may have letters that the locale lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    for name in installed.names():  # a daemon that a command starts is kept from the keys of those that are loaded
        installed.find(name)
    try:
        app(prog_name="ranklog")
    except BrokenPipeError:  # as in `ranklog history RUN | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RanklogError, OSError) as error:
        tell(str(error))
        sys.exit(1)
