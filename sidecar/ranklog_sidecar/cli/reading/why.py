"""`why`: what is wrong with a run, in a few lines."""

import textwrap

from rich.text import Text

from ranklog._contract.queries import Explain
from ranklog._contract.views import Why

from ..console import JsonOption, out, print_json, safe
from ..source import RunOrFile, Source
from .show import heading


def why(run: RunOrFile, json: JsonOption = False) -> None:
    """Say why a run has failed, hangs or is slow: the rank, its stack, its last output and its memory."""
    source, run = Source.holding(run)
    answer = source.ask(Explain(run), Why)
    if json:
        print_json(answer)
        return
    out.print(heading(source.detail(run)), soft_wrap=True)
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
    if answer.memory:
        lines.append(f"Its memory: {answer.memory}.")
    return lines
