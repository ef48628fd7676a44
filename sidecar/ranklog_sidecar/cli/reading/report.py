"""`report`: where one run's time has gone, or that of all recent runs."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Annotated

import typer
from msgspec import Struct
from rich.text import Text

from ranklog._base import RanklogError
from ranklog._contract.queries import ShowReport
from ranklog._contract.time_use import Report
from ranklog._contract.views import RunInfo

from ...model.detect.alerts import duration
from ...store import LOCAL
from ..console import JsonOption, out, print_json, safe, tell
from ..source import Source, reference_of
from ..tables import print_table
from .show import heading

_UNITS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_BAR = 30
_USEFUL = "training", "evaluation"


class Sum(Struct):
    """The totals of some runs. Hours are those of all ranks together."""

    runs: int = 0
    rank_hours: float = 0.0
    gpu_hours: float = 0.0
    hours: dict[str, float] = {}
    """By use, of the runs that were measured."""
    lost_hours: float = 0.0
    """All of those but training and evaluation."""
    failures: int = 0
    slowness: int = 0

    def add(self, rank_hours: float, gpu_hours: float, seconds: Mapping[str, float]) -> None:
        self.runs += 1
        self.rank_hours += rank_hours
        self.gpu_hours += gpu_hours
        for use, each in seconds.items():
            hours = rank_hours * each / (sum(seconds.values()) or 1)
            self.hours[use] = self.hours.get(use, 0.0) + hours
            self.lost_hours += 0.0 if use in _USEFUL else hours


class Period(Struct):
    """All runs since a time."""

    since: float
    total: Sum
    users: dict[str, Sum]
    hosts: dict[str, Sum]


def report(
    run: Annotated[str | None, typer.Argument(metavar="[RUN|FILE]", help="A run, or a snapshot.")] = None,
    since: Annotated[str | None, typer.Option(metavar="AGE", help="Sum up all runs of the last 12h, 7d or 4w.")] = None,
    json: JsonOption = False,
) -> None:
    """Say where a run's time has gone, and what to try next."""
    if run is not None and since is None:
        source, run = Source.holding(run)
        found = source.ask(ShowReport(run), Report)
        if json:
            print_json(found)
        else:
            out.print(heading(source.detail(run)), soft_wrap=True)
            _print_run(found)
    elif since is not None and run is None:
        period = _sum_up(Source().collect_orphans(), time.time() - _seconds_in(since))
        if json:
            print_json(period)
        else:
            _print_period(period, since)
    else:
        raise RanklogError("name one run, or give --since, such as --since 7d")


def _seconds_in(age: str) -> float:
    if (found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([mhdw])", age.strip().lower())) is None:
        raise RanklogError(f"--since takes a number and one of m, h, d and w, such as 7d; not {age!r}")
    return float(found[1]) * _UNITS[found[2]]


def _print_run(found: Report) -> None:
    out.print(Text(safe(found.verdict), "bold"), soft_wrap=True)
    whole = found.running_time or 1
    shown = [(use, seconds) for use, seconds in Counter(found.seconds).most_common() if seconds >= whole / 200]
    out.print()
    rows = [(use, duration(each), f"{each / whole:.0%}", "█" * round(_BAR * each / whole)) for use, each in shown]
    print_table(("the mean rank", "time", "share", ""), rows)
    gpus = f", {_hours(found.gpu_hours)} GPU-hours" if found.gpu_hours else ""
    out.print(f"\nIt has run for {duration(found.running_time)}: {_hours(found.rank_hours)} rank-hours{gpus}.")
    if len(found.hosts) > 1:
        out.print()
        hosts = [
            (name, f"{host.share:.0%}", _hours(host.gpu_hours), _share("training", host.seconds), _worst(host.seconds))
            for name, host in found.hosts.items()
        ]
        print_table(("host", "share", "GPU-hours", "training", "largest loss"), hosts)


def _sum_up(source: Source, since: float) -> Period:
    """A run counts whole if it was running at any time since then."""
    total = Sum()
    users = defaultdict[str, Sum](Sum)
    hosts = defaultdict[str, Sum](Sum)
    for run in source.runs():
        if (found := _report_if_recent(source, run, since)) is None:
            continue
        for each in (total, users["you" if run.user == LOCAL.name else run.user]):
            each.add(found.rank_hours, found.gpu_hours, found.seconds if found.is_measured else {})
            each.failures += sum(host.failures for host in found.hosts.values())
            each.slowness += sum(host.slowness for host in found.hosts.values())
        for name, host in found.hosts.items():
            hosts[name].add(found.rank_hours * host.share, host.gpu_hours, host.seconds if found.is_measured else {})
            hosts[name].failures += host.failures
            hosts[name].slowness += host.slowness
    return Period(since, total, dict(users), dict(hosts))


def _report_if_recent(source: Source, run: RunInfo, since: float) -> Report | None:
    is_surely_old = run.attempts == 1 and run.started + (run.duration or 0) < since
    if run.state != "running" and is_surely_old:
        return None
    try:
        found = source.ask(ShowReport(reference_of(run)), Report)
    except RanklogError as error:
        tell(f"{run.id} is left out: {error}")
        return None
    return found if run.state == "running" or found.ended >= since else None


def _print_period(period: Period, age: str) -> None:
    total = period.total
    if not total.runs:
        out.print(safe(f"No run was running in the last {age}."))
        return
    runs = "1 run" if total.runs == 1 else f"{total.runs:,} runs"
    gpus = f" and {_hours(total.gpu_hours)} GPU-hours" if total.gpu_hours else ""
    lost = f"{_hours(total.lost_hours)} rank-hours went into neither training nor evaluation"
    out.print(safe(f"{runs} in the last {age} took {_hours(total.rank_hours)} rank-hours{gpus}; {lost}."))
    for title, sums in (("user", period.users), ("host", period.hosts)):
        out.print()
        headers = title, "runs", "rank-hours", "GPU-hours", "lost", "largest loss", "named in failures", "named as slow"
        print_table(headers, [(name, *_cells(each)) for name, each in _worst_first(sums)])


def _worst_first(sums: Mapping[str, Sum]) -> list[tuple[str, Sum]]:
    def harm(name: str) -> tuple[int, float]:
        each = sums[name]
        return each.failures + each.slowness, each.lost_hours

    return [(name, sums[name]) for name in sorted(sums, key=harm, reverse=True)]


def _cells(each: Sum) -> tuple[object, ...]:
    hours = map(_hours, (each.rank_hours, each.gpu_hours, each.lost_hours))
    return each.runs, *hours, _worst(each.hours), each.failures, each.slowness


def _hours(hours: float) -> str:
    if hours >= 100:
        return f"{hours:,.0f}"
    return f"{hours:.3g}" if hours >= 1 else f"{round(hours, 3):g}"


def _share(use: str, amounts: Mapping[str, float]) -> str:
    return f"{amounts[use] / (sum(amounts.values()) or 1):.0%}"


def _worst(amounts: Mapping[str, float]) -> str | None:
    use = max((use for use in amounts if use not in _USEFUL), key=amounts.__getitem__, default=None)
    return use and f"{use}, {_share(use, amounts)}"
