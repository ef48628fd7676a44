"""`show`: one run, with its verdict and summary first."""

import fnmatch
import shlex
import shutil
import time
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from ranklog._base.nesting import dotted
from ranklog._contract.views import AttemptView, FileView, RunDetail

from ...model.detect.alerts import duration
from ...model.jsonable import plain
from ...model.ranks import name_ranks
from ..console import JsonOption, out, print_json, safe, state
from ..source import RunOrFile, Source
from ..tables import print_table

_WIDTH_IN_A_PIPE = 120
_LONGEST_VALUE = 300


def show(run: RunOrFile, json: JsonOption = False) -> None:
    """Show one run: its state, failure, summary, backends, ranks, files and config."""
    source, run = Source.holding(run)
    detail = source.detail(run)
    if json:
        print_json(detail)
    else:
        print_detail(detail)


def print_detail(run: RunDetail) -> None:
    _print_verdict(run)
    labels = {key: f"{key} (ranks to come)" for key in run.partial}
    summary = [(labels.get(key, key), _brief(value)) for key, value in dotted(run.summary)]
    _print_table(("summary", "value"), summary)
    for text in backend_lines(run):
        out.print(text, soft_wrap=True)
    _print_stacks(run)
    _print_table(("not carried", "warning"), list(run.ignored.items()))
    if run.attempts > 1:
        _print_table(
            ("attempt", "state", "last step", "changes and failure"), list(map(_attempt_row, run.attempt_list))
        )
    ranks = [(r.rank, r.host, r.pid, state(r.state), state(r.health), r.step) for r in run.ranks]
    _print_table(("rank", "host", "pid", "state", "health", "step"), ranks)
    machines = [_machine_row(host, figures) for host, figures in run.system.items()]
    _print_table(("host", "CPU", "memory", "disk", "GPUs", "their memory"), machines)
    # An earlier attempt's deaths are its cause, which stands with it above, or else the launcher's doing.
    shown = [alert for alert in run.alerts if alert.active or alert.kind != "dead" or run.attempts == 1]
    alerts = [(alert.kind, "yes" if alert.active else "no", _clock(alert.time), alert.message) for alert in shown]
    _print_table(("alert", "active", "raised", "message"), alerts)
    _print_table(("file", "version", "step", "rank", "bytes", "sha256", "labels"), list(map(_file_row, run.files)))
    _print_table(("config", "value"), [(key, _brief(value)) for key, value in dotted(run.config)])


def heading(run: RunDetail) -> Text:
    facts = f", {_count(run.world_size, 'rank')}, {_count(run.attempts, 'attempt')}"
    if run.snapshot:
        facts += " (a snapshot)"
    if run.copy and run.copy.age is not None:
        facts += f" (its node cannot be reached, so this is its copy of {duration(max(0.0, run.copy.age))} ago)"
    return Text.assemble((safe(run.name), "bold"), safe(f" ({run.id}) of {run.project}: "), state(run.state), facts)


def backend_lines(run: RunDetail) -> Iterator[Text]:
    for name, view in run.backends.items():
        aside = (", offline" if view.offline else "") + (f", {view.pending} pending" if view.pending else "")
        yield Text.assemble("\n", (f"{name}: ", "bold"), state(view.shown_state), aside)
        lacking = [f"only in the journal: {each.amount} ({each.reason})" for each in view.only_in_journal]
        refusal = view.last_refusal and f"last left out: {view.last_refusal}"
        for line in filter(None, (view.error, *lacking, refusal, *view.changes, view.url)):
            yield Text(f"  {safe(line)}")


def _print_verdict(run: RunDetail) -> None:
    lines = [heading(run)]
    if run.failure:
        lines.append(Text(safe(run.failure.headline), style="red"))
    labels = {
        "active alerts": ", ".join(dict.fromkeys(alert.kind for alert in run.alerts if alert.active)),
        "dropped values": ", ".join(_dropped(run, reason) for reason in run.dropped),
        "shared home": run.copy and run.copy.error,
        "tags": ", ".join(run.tags),
        "group": run.group,
        "job type": run.job_type,
        "notes": run.notes,
    }
    lines += (Text(safe(f"{label}: {value}")) for label, value in labels.items() if value)
    for line in lines:
        out.print(line)


def _dropped(run: RunDetail, reason: str) -> str:
    keys = ", ".join(map(repr, run.dropped_keys.get(reason, [])))
    return f"{run.dropped[reason]} ({reason})" + (f" such as {keys}" if keys else "")


def _machine_row(host: str, figures: dict[str, float]) -> tuple[object, ...]:
    def percent(name: str) -> str | None:
        found = [f"{value:.0f}%" for each, value in sorted(figures.items()) if fnmatch.fnmatchcase(each, name)]
        return " ".join(found) or None

    return host, *map(
        percent, ("cpu_percent", "memory_percent", "disk_percent", "gpu.*.percent", "gpu.*.memory_percent")
    )


def _print_stacks(run: RunDetail) -> None:
    if run.failure and "\n" in run.failure.message:
        out.print(f"\n{safe(run.failure.message)}", soft_wrap=True)
    for stack in run.stacks:
        out.print(safe(f"\n{name_ranks(stack.ranks)} {stack.place}"), style="bold")
        for file, line, function in stack.frames:
            out.print(safe(f'  File "{file}", line {line}, in {function}'), soft_wrap=True)


def _print_table(headers: tuple[str, ...], rows: list[Any]) -> None:
    """Every row is as wide as the widest, so a table is folded in a pipe too."""
    if rows:
        out.print()
        print_table(headers, rows, width=shutil.get_terminal_size((_WIDTH_IN_A_PIPE, 0)).columns)


def _attempt_row(attempt: AttemptView) -> tuple[object, ...]:
    lines = [
        f"{name}: {_brief(_words(name, old))} -> {_brief(_words(name, new))}"
        for name, (old, new) in attempt.changes.items()
    ]
    lines += [attempt.failure.headline] if attempt.failure else []
    return attempt.number, state(attempt.state), attempt.step, "\n".join(lines) or None


def _words(name: str, value: Any) -> Any:
    return shlex.join(map(str, value)) if name == "command" and isinstance(value, list) else value


def _file_row(file: FileView) -> tuple[object, ...]:
    name = f"{file.name} ({file.type})" if file.type else file.name
    labels = ", ".join([*file.aliases, *(f"{key}={value}" for key, value in dotted(file.metadata))])
    return name, f"v{file.version}", file.step, file.rank, file.size, file.sha256[:12], _brief(labels)


def _brief(value: Any) -> Any:
    """Media is named, and a long value is cut."""
    value = plain(value)
    items = value if isinstance(value, list) else []
    if items and all(isinstance(item, dict) and "kind" in item and item.keys() & {"files", "text"} for item in items):
        return _count(len(items), items[0]["kind"])
    text = str(value)
    if len(text) > _LONGEST_VALUE:
        return f"{text[:_LONGEST_VALUE]}... (--json has it all)"
    return value


def _clock(moment: float | None) -> str | None:
    return time.strftime("%m-%d %H:%M", time.localtime(moment)) if moment else None


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"
