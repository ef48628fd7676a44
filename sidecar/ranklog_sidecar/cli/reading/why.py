"""`why`: what is wrong with a run, in a few lines."""

import os
import textwrap
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from ranklog._base import as_text
from ranklog._contract.queries import Explain
from ranklog._contract.views import Why

from ...read import dumps
from ..console import JsonOption, out, print_json, safe
from ..source import Source
from .show import heading

Subject = Annotated[
    str, typer.Argument(metavar="RUN|FILE|DIR", help="A run, a snapshot, or the flight records that torch has dumped.")
]


def why(run: Subject, json: JsonOption = False) -> None:
    """Say why a run has failed, hangs or is slow: the rank, its stack, its last output and its memory."""
    source = Source()
    if os.path.isdir(run) and not source.has(as_text(run)):
        answer = dumps.explain(Path(run))
        title = Text(safe(f"The flight records in {run}:"))
    else:
        source, run = Source.holding(run)
        answer = source.ask(Explain(run), Why)
        title = heading(source.detail(run))
    if json:
        print_json(answer)
        return
    out.print(title, soft_wrap=True)
    out.print(Text(safe(answer.cause), "red") if answer.cause else "Nothing is known to be wrong.", soft_wrap=True)
    for line in evidence(answer):
        out.print(safe(line), soft_wrap=True)


def evidence(answer: Why) -> list[str]:
    lines = [f"also {other}" for other in answer.others]
    if answer.ending:
        lines.append(f"then: {answer.ending}")
    if answer.host is not None:
        when = "has logged no step" if answer.step is None else f"last logged step {answer.step}"
        lines += ["", f"Rank {answer.rank} on {answer.host} (pid {answer.pid}) {when}."]
    if answer.stack.startswith(" "):  # a traceback has a heading of its own
        lines.append("Its stack:")
    if answer.stack:
        lines.append(answer.stack)
    if answer.output:
        lines += ["Its last output:", textwrap.indent("\n".join(line.text for line in answer.output), "  ")]
    if answer.stderr:
        lines += ["The last lines on descriptor 2 before the crash:", textwrap.indent(answer.stderr, "  ")]
    lines += [f"Its GPU: {gpu.name}, number {gpu.index}, {gpu.uuid}." for gpu in answer.gpus]
    if answer.memory:
        lines.append(f"Its memory: {answer.memory}.")
    return lines
