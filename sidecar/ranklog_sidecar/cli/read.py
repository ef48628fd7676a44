"""`runs`, `show` and `history`."""

from __future__ import annotations

import csv
import enum
import itertools
import sys
import time
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import typer
from rich.text import Text

from ranklog._protocol import MOST_RANKS
from ranklog._views import Row, RunDetail

from ..jsonable import plain, to_json
from ..ranks import name_ranks
from .console import out, print_table, safe, state, tell
from .source import Source, reference_of

_RUN = typer.Argument(metavar="RUN", help="A run's id, its name, or the start of its id.")
RunArgument = Annotated[str, _RUN]
OptionalRun = Annotated[str | None, _RUN]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Format(str, enum.Enum):
    jsonl = "jsonl"
    csv = "csv"


def runs(json: JsonOption = False) -> None:
    """List the runs, oldest first."""
    found = Source().collect_orphans().runs()
    if json:
        _print_json(found)
    elif not found:
        tell("there are no runs yet; try `ranklog demo`")
    else:
        rows = (
            (
                reference_of(run),
                *(run.name, run.project, state(run.state), run.world_size, run.attempts),
                time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)) if run.started else None,
            )
            for run in found
        )
        print_table(("id", "name", "project", "state", "ranks", "attempts", "started"), rows)


def show(run: RunArgument, json: JsonOption = False) -> None:
    """Show one run: its state, failure, ranks, backends, config and summary."""
    detail = Source().collect_orphans().detail(run)
    if json:
        _print_json(detail)
    else:
        print_detail(detail)


def history(
    run: RunArgument,
    key: Annotated[str | None, typer.Option(help="Only this key.")] = None,
    rank: Annotated[int | None, typer.Option(min=0, max=MOST_RANKS - 1, help="This rank's own values.")] = None,
    format: Annotated[Format, typer.Option(help="The output format.")] = Format.jsonl,
) -> None:
    """Print a run's rows, by step."""
    rows = Source().collect_orphans().history(run, key, rank)
    first = next(rows, None)  # an unknown run fails before the header
    table = csv.writer(sys.stdout, lineterminator="\n")
    if format is Format.csv:
        table.writerow(Row.__struct_fields__)
    if first is None:
        tell("no rows match")
        return
    for row in itertools.chain([first], rows):
        if format is Format.csv:
            table.writerow(_as_csv(field) for field in msgspec.structs.astuple(row))
        else:
            sys.stdout.buffer.write(to_json(row) + b"\n")


def heading(run: RunDetail) -> Text:
    facts = f", {_count(run.world_size, 'rank')}, {_count(run.attempts, 'attempt')}" + " (a snapshot)" * run.snapshot
    return Text.assemble((safe(run.name), "bold"), safe(f" ({run.id}) of {run.project}: "), state(run.state), facts)


def print_detail(run: RunDetail) -> None:
    out.print(heading(run))
    labels = {"tags": ", ".join(run.tags), "group": run.group, "job type": run.job_type, "notes": run.notes}
    for label, value in labels.items():
        if value:
            out.print(safe(f"{label}: {value}"))
    if run.failure:
        out.print(f"\n{safe(run.failure.headline)}", style="red")
        if "\n" in run.failure.message:
            out.print(safe(run.failure.message), soft_wrap=True)
    for stack in run.stacks:
        out.print(safe(f"\n{name_ranks(stack.ranks)} {stack.place}"), style="bold")
        for file, line, function in stack.frames:
            out.print(safe(f'  File "{file}", line {line}, in {function}'), soft_wrap=True)
    tables: dict[tuple[str, ...], list[Any]] = {
        ("rank", "host", "pid", "state", "health", "step"): [
            (r.rank, r.host, r.pid, state(r.state), state(r.health), r.step) for r in run.ranks
        ],
        ("alert", "active", "message"): [(a.kind, "yes" if a.active else "no", a.message) for a in run.alerts],
        ("dropped", "values"): list(run.dropped.items()),
        ("file", "type", "rank", "bytes"): [(file.name, file.type, file.rank, file.size) for file in run.files],
        ("config", "value"): list(run.config.items()),
        ("summary", "value"): [(key, _brief(value)) for key, value in run.summary.items()],
    }
    for headers, rows in tables.items():
        if rows:
            out.print()
            print_table(headers, rows)
    for text in backend_lines(run):
        out.print(text, soft_wrap=True)


def backend_lines(run: RunDetail) -> Iterator[Text]:
    for name, view in run.backends.items():
        notes = ", offline" * view.offline + f", {view.pending} pending" * bool(view.pending)
        notes += f", {view.thinned} values thinned" * bool(view.thinned)
        yield Text.assemble("\n", (f"{name}: ", "bold"), state(view.state), notes)
        refusal = view.last_refusal and f"left out: {view.last_refusal}"
        for line in filter(None, (view.error, refusal, *view.changes, view.url)):
            yield Text(f"  {safe(line)}")


def _brief(value: Any) -> Any:
    """Media is named, and not spelled out."""
    items = plain(value) if isinstance(value, list) else []
    is_media = items and all(isinstance(item, dict) and "kind" in item for item in items)
    return _count(len(items), items[0]["kind"]) if is_media else value


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(to_json(value)) + b"\n")


def _as_csv(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return to_json(value).decode() if isinstance(value, list) else plain(value)
    text = safe(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
