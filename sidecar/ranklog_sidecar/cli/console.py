"""Terminal output in which users' text stays text: no markup, and no escape sequences."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Annotated

import msgspec
import typer
from rich.console import Console
from rich.text import Text

from ..model.jsonable import to_json

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = {
    "running": "cyan", "sending": "cyan", "finished": "green", "delivered": "green", "retrying": "yellow",
    "failed": "red", "crashed": "red", "vanished": "red", "damaged": "red", "dead": "red",
    "straggler": "yellow", "quota": "yellow", "memory": "yellow", "silent": "dark_orange", "stalled": "dark_orange",
    "non_finite": "magenta", "gpu": "magenta", "diverged": "magenta", "same_data": "magenta",
    "same_order": "magenta",
}  # fmt: skip

# In a pipe nothing is wrapped or cut.
out = Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 100_000)
err = Console(highlight=False, markup=False, emoji=False, stderr=True, soft_wrap=True)


def safe(text: str) -> str:
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def tell(message: str) -> None:
    err.print(f"ranklog: {safe(message)}")


def colour_of(name: str) -> str:
    return _COLOURS.get(name, "")


def state(name: str) -> Text:
    return Text(name, style=colour_of(name))


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(to_json(value)) + b"\n")


@contextlib.contextmanager
def bytes_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """A progress bar on a terminal. Tell it the size of each chunk, and that of the whole."""
    from rich import progress

    label = progress.TextColumn("{task.description}", markup=False)
    columns = label, progress.BarColumn(), progress.DownloadColumn(binary_units=True), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=err, disable=not err.is_terminal, transient=True) as bar:
        task = bar.add_task(safe(description), total=None)
        yield lambda size, total: bar.update(task, advance=size, total=total)
