"""Pages of a run's console, from its end backwards."""

import re
from typing import NamedTuple

from msgspec import Struct

from ranklog._contract.records import Console

from ...model.roster import Roster
from ...model.runtime import Runtime
from ...store import RunDir

_LINES = 200
_SEARCHED = 100_000
_AT_ONCE = 2000
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b]{0,2048}(?:\x07|\x1b\\)|[()][0-9A-Z]|[0-~])")


class ConsoleLine(NamedTuple):
    """One line, without a terminal's colours."""

    number: int
    rank: int
    attempt: int
    time: float
    text: str
    stderr: bool


class ConsolePage(Struct):
    """Some lines, oldest first."""

    lines: list[ConsoleLine]
    before: int | None
    """Where to look for earlier ones. One request searches only so far, so a page may be empty and still have this."""
    newest: int
    """Later lines have higher numbers."""


def page(run: RunDir, rank: int | None, text: str, before: int | None, after: int) -> ConsolePage:
    """The last of the lines between `after` and `before`."""
    with run.reading() as journal:
        newest = journal.state().counts.observations
        runtime = Runtime(Roster(journal.writers()))
        position = before or newest + 1
        lines = list[ConsoleLine]()
        end = max(after + 1, position - _SEARCHED)
        wanted = text.casefold()
        while position > end and len(lines) < _LINES:
            span = min(_AT_ONCE, position - end)
            observations = journal.observations_before(position, span, -1, rank)
            position -= span
            for number, own_rank, _, record in observations:
                if isinstance(record, Console) and wanted in (plain := _ESCAPES.sub("", record.text)).casefold():
                    attempt = runtime.attempt_at(record.time)
                    lines.append(ConsoleLine(number, own_rank, attempt, record.time, plain, record.stderr))
                    if len(lines) == _LINES:
                        position = number
                        break
        return ConsolePage(lines[::-1], position if position > after + 1 else None, newest)
