"""`status`: how the runs and their ranks are doing now."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from ranklog._base import RanklogError, suppress
from ranklog._contract.views import RankView, RunDetail

from ...model.detect.alerts import duration
from ...model.ranks import name_ranks
from ..console import colour_of, out, safe, state, tell
from ..source import OptionalRun, Source, reference_of
from ..tables import table
from .show import backend_lines, heading

_REFRESH = 1.0
_MOST_ALERTS = 6
_MOST_VALUES = 8
_MOST_HOSTS = 3
_WELL = ("running", "finished")


def status(
    run: OptionalRun = None,
    once: Annotated[bool, typer.Option("--once", help="Print it and leave, as in a pipe.")] = False,
) -> None:
    """Watch each rank's health, the alerts and the delivery. Default: the running runs, or else the newest."""
    source = Source().collect_orphans()
    runs = _choose(source, run)
    if once or not out.is_terminal:
        if runs:
            out.print(_view(runs))
        else:
            tell("there are no runs yet; try `ranklog demo`")
        return
    with suppress(KeyboardInterrupt), Live(_view(runs), console=out, auto_refresh=False) as live:
        while True:
            live.refresh()
            time.sleep(_REFRESH)
            try:
                runs = _choose(source, run)
                live.update(_view(runs))
            except RanklogError as error:  # the daemon may be restarting
                live.update(Group(Text(safe(str(error)), "yellow"), _view(runs)))


def _choose(source: Source, run: str | None) -> list[RunDetail]:
    if run is not None:
        return [source.detail(run)]
    runs = [each for each in source.runs() if each.state not in ("damaged", "unreadable")]
    running = [each for each in runs if each.state == "running"]
    return [source.detail(reference_of(each)) for each in running or runs[-1:]]


def _view(runs: Sequence[RunDetail]) -> RenderableType:
    parts = [part for run in runs for part in (*_describe(run), Text())]
    return Group(*parts[:-1]) if parts else Text("Waiting for a run.")


def _describe(run: RunDetail) -> Iterator[RenderableType]:
    yield heading(run)
    if run.failure:
        yield Text(safe(run.failure.headline), "red")
    # Beside a failure, the other deaths are the launcher's doing.
    alerts = [a for a in reversed(run.alerts) if not (a.kind == "dead" and run.failure and a.rank != run.failure.rank)]
    for alert in sorted(alerts, key=lambda each: not each.active)[:_MOST_ALERTS]:
        label = state(alert.kind) if alert.active else f"{alert.kind} (cleared)"
        yield Text.assemble(label, ": ", safe(alert.message), style="" if alert.active else "dim")
    if len(alerts) > _MOST_ALERTS:
        yield Text(f"and {len(alerts) - _MOST_ALERTS} more alerts, which `ranklog show` lists", "dim")
    if run.ranks:
        yield Text()
        if out.is_terminal:
            yield Text.assemble(*(("■" if _health(r) in _WELL else "▲", colour_of(_health(r))) for r in run.ranks))
        yield _ranks(run.ranks)
    numbers = [(key, value) for key, value in run.summary.items() if type(value) in (int, float)]
    if numbers:
        more = f"  and {len(numbers) - _MOST_VALUES} more" if len(numbers) > _MOST_VALUES else ""
        yield Text("\n" + "  ".join(f"{safe(key)}={value:.6g}" for key, value in numbers[:_MOST_VALUES]) + more)
    if run.dropped:
        yield Text("dropped: " + ", ".join(f"{n} ({safe(reason)})" for reason, n in run.dropped.items()), "yellow")
    yield from backend_lines(run)


def _ranks(ranks: Sequence[RankView]) -> RenderableType:
    """A line for each kind of health, so that a thousand ranks fit on a screen."""
    groups: defaultdict[str, list[RankView]] = defaultdict(list)
    for rank in ranks:
        groups[_health(rank)].append(rank)
    sections = sorted({section for rank in ranks for section in rank.timers})[:4]
    rows = []
    for health in sorted(groups, key=lambda each: (each in _WELL, len(groups[each]))):
        group = groups[health]
        hosts = list(dict.fromkeys(rank.host for rank in group))
        steps = sorted(rank.step for rank in group if rank.step is not None)
        rows.append(
            (
                name_ranks(rank.rank for rank in group).partition(" ")[2],
                state(health),
                ", ".join(hosts) if len(hosts) <= _MOST_HOSTS else f"{len(hosts)} hosts",
                _span([str(step) for step in steps]),
                *(_timer_span(group, section) for section in sections),
            )
        )
    return Text.from_ansi(table(("ranks", "health", "host", "step", *sections), rows))


def _health(rank: RankView) -> str:
    return rank.state if rank.health == "ok" else rank.health


def _timer_span(ranks: Sequence[RankView], section: str) -> str | None:
    seconds = sorted(rank.timers[section] for rank in ranks if section in rank.timers)
    return _span([duration(each) for each in seconds])


def _span(ordered: Sequence[str]) -> str | None:
    return " to ".join(dict.fromkeys((ordered[0], ordered[-1]))) if ordered else None
