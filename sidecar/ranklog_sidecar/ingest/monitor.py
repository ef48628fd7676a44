"""Feeds one run's heartbeats and rows to the detectors, and keeps its alerts in the journal."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import structs

from ranklog._contract.protocol import MOST_SECTIONS, Batch, Stack
from ranklog._contract.records import UserAlert
from ranklog._contract.views import Alert

from ..model.detect import non_finite, presence, quota, stall, straggler
from ..model.detect.alerts import AlertLog, Finding, RaisedAlert
from ..model.detect.straggler import Timing
from ..model.writer import Writer
from ..settings import Settings
from ..store.journal import Journal, RunState
from .cells import Cells

_SECONDS_PER_RANK = 1 / 1024  # between two rounds, since a round looks at every rank
_FEW_RANKS = 64


class _Seen(NamedTuple):
    """An idle rank's stack, and since when it has not moved."""

    stack: Stack | None
    since: float


class Monitor:
    """Every method runs inside the caller's transaction."""

    def __init__(self, journal: Journal, state: RunState, cells: Cells, settings: Settings) -> None:
        self._journal = journal
        self._state = state
        self._cells = cells
        self._settings = settings
        self._alerts = AlertLog(journal.alerts_after(0))
        state.alerts = [structs.replace(alert, active=False) for alert in state.alerts]  # the ledger takes over
        self._stacks: dict[int, _Seen] = {}
        self._resumed: dict[int, float] = {}
        self._timings: defaultdict[str, dict[int, tuple[Writer, Timing]]] = defaultdict(dict)
        self._timed: set[str] = set()
        """The sections with new laps."""
        self._config_changed: float | None = None
        self._checked = -math.inf
        self.outlook: quota.Outlook | None = None
        self._progressed = 0.0
        """When any rank last logged, which stands for the ranks that never do."""

    @property
    def silent_after(self) -> float:
        given = self._state.spec.silent_after
        return self._settings.silent_after if given is None else given

    @property
    def active(self) -> list[Finding]:
        return [raised.finding for raised in self._alerts.active()]

    def wants_stack(self, writer: Writer) -> bool:
        return writer.number in self._stacks

    def receive(self, writer: Writer, batch: Batch, now: float) -> None:
        for section, laps in batch.laps.items() if writer.hello.role != "guest" else ():
            if laps and (section in self._timings or len(self._timings) < MOST_SECTIONS):
                timing = straggler.timing(laps)
                self._timings[section][writer.hello.rank] = writer, timing
                self._timed.add(section)
                writer.timers[section], writer.progressed = timing.mean, now
        if not writer.status.quiet:
            self._progressed = max(self._progressed, writer.progressed)
        idle = now - max(writer.progressed, self._progressed if writer.status.quiet else 0)
        if writer.hello.role != "rank" or writer.ending or not stall.is_worth_a_look(idle, self._stalled_after):
            if self._stacks.pop(writer.number, None):
                self._resumed[writer.number] = now
        elif (seen := self._stacks.get(writer.number)) is None or batch.stack:
            since = now if seen is None or stall.has_moved(seen.stack, batch.stack) else seen.since
            self._stacks[writer.number] = _Seen(batch.stack, since)

    def pass_on(self, alerts: Iterable[tuple[Writer, UserAlert]], now: float) -> None:
        """A script's own alerts. Every rank may raise the same one."""
        for writer, said in alerts:
            alert = Alert("user", writer.hello.rank, writer.step, f"{said.title}: {said.text}", active=False)
            if raised := self._alerts.enter(Finding(alert.message, alert, title=said.title, level=said.level), now):
                self._journal.save_alerts([raised])
                self._state.raised = self._alerts.count

    def check(self, now: float, *, regrouped: bool, reconfigured: bool) -> None:
        state, ranks = self._state, self._cells.roster.current.values()
        if regrouped or reconfigured:
            self._config_changed = now
        non_finite_cells, self._cells.non_finite_cells = self._cells.non_finite_cells, []
        current = (seen for seen in non_finite_cells if seen.attempt == state.attempts)
        non_finite.add_to_episodes(state.episodes, current, self._cells.finite_before)
        costly = state.state == "running" and len(ranks) > _FEW_RANKS
        if costly and 0 <= now - self._checked < len(ranks) * _SECONDS_PER_RANK:
            return
        self._checked = now
        silent = list(presence.silent(ranks, now, self.silent_after))
        findings = [
            *presence.dead(ranks, state.failure),
            *silent,
            *self._stalls(may_begin=not silent and state.failure is None),
            *self._stragglers(),
            *self._non_finite_episodes(),
            *self._conflicts(now),
            *quota.findings(self.outlook if state.state == "running" else None),
        ]
        if changed := self._alerts.update(findings, now):
            self._journal.save_alerts(changed)
            state.raised = self._alerts.count
            state.trouble = sorted({finding.alert.kind for finding in self.active if not finding.quiet})

    @property
    def _stalled_after(self) -> float:
        given = self._state.spec.stalled_after, self._settings.stalled_after
        return next((seconds for seconds in given if seconds is not None), 2 * self.silent_after)

    def _active_by_rank(self, kind: str) -> Iterator[tuple[Writer, RaisedAlert]]:
        """The active alerts of a kind whose subject begins with a rank of this attempt."""
        if active := self._alerts.active(kind):
            current = {writer.hello.writer: writer for writer in self._cells.roster.current.values()}
            yield from ((w, each) for each in active if (w := current.get(each.finding.subject.partition("/")[0])))

    def _stalls(self, *, may_begin: bool) -> Iterator[Finding]:
        """A stall stands until there is progress, also when the job is killed in it."""
        roster = self._cells.roster
        if not (self._stacks or self._alerts.active("stalled")):
            return
        progressed: dict[int, float] = {}
        for writer in roster.writers.values():
            if writer.hello.role != "guest":
                progressed[writer.hello.rank] = max(progressed.get(writer.hello.rank, 0), writer.progressed)
        for rank in (rank for rank, writer in roster.current.items() if writer.status.quiet):
            progressed[rank] = max(progressed[rank], self._progressed)
        stuck: set[int] = set()
        for _, raised in self._active_by_rank("stalled") if self._state.state != "finished" else ():
            ranks = [rank for view in raised.finding.stacks for rank in view.ranks]
            if all(progressed.get(rank, 0) < raised.time for rank in ranks):
                stuck.update(ranks)
                yield raised.finding
        live = (writer for writer in roster.current.values() if writer.ending is None and may_begin)
        # A rank's last steps were the job's progress too, even if it has ended since.
        ended = max((writer.progressed for writer in roster.current.values() if writer.ending), default=0)
        activities = [self._activity(writer, max(ended, progressed[writer.hello.rank])) for writer in live]
        for group, finding in stall.stalled(activities, self._stalled_after):
            if stuck.isdisjoint(each.rank for each in group):
                first, began = roster.current[group[0].rank], max(progressed[each.rank] for each in group)
                yield structs.replace(finding, subject=f"{first.hello.writer}/{began}")

    def _activity(self, writer: Writer, progressed: float) -> stall.Activity:
        stack, since = self._stacks.get(writer.number, (None, writer.caught_up))
        idle, still = writer.caught_up - progressed, writer.caught_up - since
        going = writer.caught_up - self._resumed.get(writer.number, -math.inf)
        return stall.Activity(writer.hello.rank, writer.step, writer.pace, idle, going, still, stack)

    def _stragglers(self) -> Iterator[Finding]:
        """A section is judged again only when it has new laps."""
        roster, known = self._cells.roster, defaultdict[str, set[int]](set)
        for writer, raised in self._active_by_rank("straggler"):
            section = raised.finding.subject.partition("/")[2]
            known[section].add(writer.hello.rank)
            if section not in self._timed:
                yield raised.finding
        for section in sorted(self._timed):
            timings = {
                rank: timing
                for rank, (writer, timing) in self._timings[section].items()
                if rank in roster.current and roster.sources[writer.number].attempt == self._state.attempts
            }
            for rank, message in straggler.stragglers(section, timings, known[section]):
                writer = roster.current[rank]
                alert = Alert("straggler", rank, writer.step, f"{message} (host {writer.hello.host})")
                yield Finding(f"{writer.hello.writer}/{section}", alert)
        self._timed.clear()

    def _non_finite_episodes(self) -> list[Finding]:
        state = self._state
        present = [episode for episode in state.episodes if episode.first.attempt == state.attempts]
        state.episodes = [episode for episode in present if not all(map(self._cells.is_finite, episode.keys))]
        return [non_finite.finding(episode, active=episode in state.episodes) for episode in present]

    def _conflicts(self, now: float) -> Iterable[Finding]:
        """Ranks send their config a moment apart, so it is compared once it has come to rest."""
        changed = self._config_changed
        if changed is None or (self._state.state == "running" and now - changed < self._settings.grace):
            return [raised.finding for raised in self._alerts.active("config_conflict")]
        self._config_changed = None
        return presence.conflicts(self._cells.roster, self._journal.settings("config"))
