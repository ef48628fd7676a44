"""A run's alerts, and how each of its ranks is doing, as readers see them."""

from collections.abc import Sequence

from msgspec import structs

from ranklog._contract.views import RankView

from ..model.detect import presence
from ..model.detect.alerts import Finding, RaisedAlert
from ..model.roster import Roster
from ..model.writer import Writer
from ..store.journal import Journal, RunState

_MILDEST_FIRST = ("straggler", "gpu", "diverged", "non_finite", "stalled", "silent")


def findings(journal: Journal, roster: Roster, state: RunState, conflicts: Sequence[Finding]) -> list[Finding]:
    """All alerts, oldest first. Deaths and conflicts follow from the writers, so they show before they are raised."""
    raised = [_with_times(each) for each in journal.alerts_after(0)]
    known = {finding.identity for finding in raised}
    evident = [
        finding
        for attempt in roster.attempts
        for finding in presence.dead(attempt.values(), state.failure, active=attempt is roster.current)
    ]
    evident += conflicts
    return raised + [finding for finding in evident if finding.identity not in known]


def stalled_since(raised: RaisedAlert) -> float:
    """When a stall began: at the last progress, and no later than its alert."""
    progressed = raised.finding.last_progress
    return raised.time if progressed is None else min(raised.time, progressed)


def _with_times(raised: RaisedAlert) -> Finding:
    alert = raised.finding.alert
    since = stalled_since(raised) if alert.kind == "stalled" else None
    return structs.replace(raised.finding, alert=structs.replace(alert, time=raised.time, since=since))


def ranks(roster: Roster, state: RunState, found: Sequence[Finding]) -> list[RankView]:
    active = [finding for finding in found if finding.alert.active]
    troubled: dict[int | None, str] = {}
    for kind in _MILDEST_FIRST:
        for finding in (each for each in active if each.alert.kind == kind):
            for view in finding.stacks:
                troubled |= dict.fromkeys(view.ranks, kind if finding.alert.rank in (None, *view.ranks) else "waiting")
            troubled |= dict.fromkeys((finding.alert.rank, *finding.ranks), kind)
    views = []
    for rank, writer in sorted(roster.current.items()):
        hello = writer.hello
        ending = writer.ending.kind if writer.ending else "running"
        health = _health(writer, state, troubled.get(rank))
        views.append(RankView(rank, hello.host, hello.pid, ending, writer.step, health, writer.timers, writer.gpus))
    return views


def _health(writer: Writer, state: RunState, trouble: str | None) -> str:
    if writer.ending is None or writer.ending.kind == "finished":
        return trouble or "ok"
    is_cause = state.failure is not None and state.failure.rank == writer.hello.rank
    if is_cause and writer.ending.kind == "failed":
        return "failed"
    if trouble == "stalled":  # whoever ended the job, this rank is why
        return trouble
    return "dead" if is_cause and trouble != "waiting" else "stopped"
