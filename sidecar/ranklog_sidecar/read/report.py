"""Gathers from a journal all that `ranklog report` needs."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from ranklog._contract.time_use import HostShare, Interval, Report

from ..model.detect.alerts import RaisedAlert
from ..model.rewinds import Rewinds
from ..model.roster import Roster
from ..model.runtime import Runtime
from ..model.time_use import accounting
from ..model.time_use.accounting import AttemptFacts, Seconds, Window
from ..model.time_use.verdict import verdict
from ..model.writer import Writer
from ..store.journal import FIRST_STEP, LAST_STEP, Journal, RunState
from . import attempts, configs, health

_HOUR = 3600
_MOST_KEYS = 8
_LEAST_STEPS = 20
_LEAST_SECONDS = 300.0
_NOT_MEASURED = "No rank has told where its time went. The run is too new or too old, or it does not capture `time`."

_decode = msgspec.msgpack.Decoder(Interval).decode


def report(journal: Journal, roster: Roster) -> Report:
    state = journal.state()
    runtime = Runtime(roster)
    alerts = journal.alerts_after(0)
    intervals = _intervals_of(journal)
    means: list[Seconds] = []
    host_means: defaultdict[str, list[Seconds]] = defaultdict(list)
    rank_seconds: defaultdict[str, float] = defaultdict(float)
    gpu_seconds: defaultdict[str, float] = defaultdict(float)
    for number, (ranks, (start, end)) in enumerate(zip(roster.attempts, runtime.spans, strict=False), 1):
        history = _history(journal, state, roster, number, Window(start, max(start, end)), alerts)
        length = history.span.ended - history.span.began
        accounts = {
            writer.number: accounting.account(intervals[writer.number], _end_of(writer), history)
            for writer in ranks.values()
        }
        means.append(_mean(list(ranks.values()), accounts, intervals))
        for host, own in _by_host(ranks).items():
            host_means[host].append(_mean(own, accounts, intervals))
            rank_seconds[host] += len(own) * length
            gpu_seconds[host] += len({gpu.uuid for writer in own for gpu in writer.gpus}) * length
    seconds = accounting.total(means or [{"other": runtime.total}])
    failures, slowness = _named_hosts(journal, state, roster, alerts)
    hosts = {
        host: HostShare(
            share=rank_seconds[host] / (sum(rank_seconds.values()) or math.inf),
            gpu_hours=gpu_seconds[host] / _HOUR,
            seconds=_by_name(accounting.total(parts)),
            failures=failures[host],
            slowness=slowness[host],
        )
        for host, parts in sorted(host_means.items())
    }
    is_measured = any(intervals.values())
    return Report(
        running_time=runtime.total,
        ended=runtime.end,
        seconds=_by_name(seconds),
        rank_hours=sum(rank_seconds.values()) / _HOUR,
        gpu_hours=sum(gpu_seconds.values()) / _HOUR,
        hosts=hosts,
        verdict=verdict(seconds, itertools.chain(*intervals.values())) if is_measured else _NOT_MEASURED,
        is_measured=is_measured,
    )


def main_shares(journal: Journal, roster: Roster) -> dict[str, float]:
    """The main shares of the running time, for a vendor's summary. Empty for a run that has hardly trained."""
    steps = (sum(interval.steps for interval in own) for own in _intervals_of(journal).values())
    has_trained = max(steps, default=0) >= _LEAST_STEPS or Runtime(roster).total >= _LEAST_SECONDS
    if not has_trained:
        return {}
    found = report(journal, roster)
    if not (found.is_measured and found.running_time):
        return {}
    shares = {use: round(seconds / found.running_time, 3) for use, seconds in found.seconds.items()}
    return {f"ranklog/time/{use}": share for use, share in shares.items() if share >= 0.01 or use == "training"}


def _intervals_of(journal: Journal) -> defaultdict[int, list[Interval]]:
    """Each writer's intervals, oldest first."""
    found: defaultdict[int, list[Interval]] = defaultdict(list)
    for setting in sorted(journal.settings("time"), key=lambda each: each.time):
        found[setting.writer].append(_decode(setting.value))
    return found


def _by_name(seconds: Seconds) -> dict[str, float]:
    return {str(use): max(0.0, each) for use, each in seconds.items()}


def _end_of(writer: Writer) -> float:
    return writer.ending.time if writer.ending else math.inf


def _by_host(ranks: Mapping[int, Writer]) -> dict[str, list[Writer]]:
    hosts = defaultdict(list)
    for writer in ranks.values():
        hosts[writer.hello.host].append(writer)
    return hosts


def _mean(writers: Sequence[Writer], accounts: Mapping[int, Seconds], told: Mapping[int, list[Interval]]) -> Seconds:
    """The mean account of the ranks that have told of their time, or of all if none has."""
    counted = [writer for writer in writers if told[writer.number]] or writers
    return accounting.total((accounts[writer.number] for writer in counted), 1 / len(counted))


def _history(
    journal: Journal, state: RunState, roster: Roster, attempt: int, span: Window, alerts: Sequence[RaisedAlert]
) -> AttemptFacts:
    ranks = sorted(roster.attempts[attempt - 1].items())
    logging = next((writer for _, writer in ranks if writer.step is not None), None)
    is_last = attempt == len(roster.attempts)
    return AttemptFacts(
        span=span,
        logging=_logging(journal, logging) if logging else None,
        stalls=list(_stalls(alerts, {writer.hello.writer for _, writer in ranks}, span)),
        redone_from=None if is_last or logging is None else _redone_from(journal, attempt, logging, span),
        is_live=is_last and state.state == "running",
    )


def _logging(journal: Journal, writer: Writer) -> Window | None:
    _, first = next(journal.points_after(FIRST_STEP, [writer.number]), (0, []))
    last = [point.time for _, points in journal.points_at([writer.step or 0], [writer.number]) for point in points]
    return Window(first[0].time, max(last)) if first and last else None


def _stalls(alerts: Sequence[RaisedAlert], writers: set[str], span: Window) -> Iterator[Window]:
    for raised in alerts:
        finding = raised.finding
        if finding.alert.kind == "stalled" and not finding.is_busy and finding.writer_id in writers:
            yield Window(health.stalled_since(raised), span.ended if finding.alert.active else raised.cleared)


def _redone_from(journal: Journal, attempt: int, writer: Writer, span: Window) -> float | None:
    """When the writer logged the last step that still stands. A key that is logged at every step tells that best."""
    from . import lines

    rewinds = Rewinds(journal.rewinds())
    ends = {key: rewinds.end(series.id, attempt) for key, series in journal.series().items()}
    moments = []
    rewound = [key for key, end in ends.items() if end < math.inf]
    for key in sorted(rewound, key=lambda key: -ends[key])[:_MOST_KEYS]:
        if points := lines.of_writers(journal, key, [writer.number], FIRST_STEP, LAST_STEP).get(writer.number):
            kept = points.between(FIRST_STEP, ends[key] - 1)
            moments.append(float(kept.times.max()) if len(kept) else span.began)
    return max(moments, default=None)


def _named_hosts(
    journal: Journal, state: RunState, roster: Roster, alerts: Sequence[RaisedAlert]
) -> tuple[Counter[str], Counter[str]]:
    """How often each host was the cause of an attempt's end, and how often one of its ranks was slow."""
    failures: Counter[str] = Counter()
    views = attempts.views(configs.of(journal, roster, state), roster, state)
    for view, ranks in zip(views, roster.attempts, strict=False):
        if view.failure and view.failure.rank is not None and (writer := ranks.get(view.failure.rank)):
            failures[writer.hello.host] += 1
    hosts = {writer.hello.writer: writer.hello.host for writer in roster.writers.values()}
    slow = {each.finding.writer_id for each in alerts if each.finding.alert.kind == "straggler"}
    return failures, Counter(hosts[writer] for writer in slow & hosts.keys())
