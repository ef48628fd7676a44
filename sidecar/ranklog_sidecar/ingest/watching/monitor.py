"""Feeds one run's heartbeats and rows to the detectors, and keeps its alerts in the journal."""

import math
from collections.abc import Iterable, Iterator

from msgspec import structs

from ranklog._contract.protocol import Batch
from ranklog._contract.records import UserAlert
from ranklog._contract.training import Evidence
from ranklog._contract.views import MISTAKES, Alert

from ...model.detect import non_finite, presence, quota
from ...model.detect.alerts import AlertLog, Finding, RaisedAlert
from ...model.detect.non_finite import NonFiniteCell
from ...model.writer import Hang, Writer
from ...settings import Settings
from ...store.journal import Journal, Observation, RunState
from ..rows.cells import Cells
from .memories import Memories
from .mistakes import Mistakes
from .stalls import Stalls
from .stragglers import Stragglers

_SECONDS_PER_RANK = 1 / 1024  # between two rounds, since a round looks at every rank
_FEW_RANKS = 64


class _StoredSurroundings:
    """The rows and points around the cells of one commit that are not finite."""

    def __init__(self, journal: Journal, cells: Cells) -> None:
        self._journal = journal
        self._cells = cells
        self._roster = cells.keys.roster
        self._ranks_by_key: dict[int, dict[str, set[int]]] = {}

    def finite_before(self, cell: NonFiniteCell) -> float:
        return self._cells.finite_before(cell)

    def finite_ranks(self, cell: NonFiniteCell) -> set[int]:
        if len(cell.ranks) >= self._roster.world_size:
            return set()
        if cell.step not in self._ranks_by_key:
            self._ranks_by_key[cell.step] = self._logged_at(cell.step)
        return self._ranks_by_key[cell.step].get(cell.key, set()) - set(cell.ranks)

    def _logged_at(self, step: int) -> dict[str, set[int]]:
        rank_of = {writer.number: rank for rank, writer in self._roster.current.items()}
        ranks: dict[str, set[int]] = {}
        for _, points in self._journal.points_at([step], rank_of):
            for point in points:
                for key in point.data:
                    ranks.setdefault(key, set()).add(rank_of[point.writer])
        return ranks


class Monitor:
    """Watches one run for trouble. Every method runs inside the caller's transaction."""

    def __init__(self, journal: Journal, state: RunState, cells: Cells, settings: Settings) -> None:
        self._journal = journal
        self._state = state
        self._cells = cells
        self._settings = settings
        self._alerts = AlertLog(journal.alerts_after(0))
        # The alert log takes over from the alerts that are kept in the run's state.
        state.health.alerts = [structs.replace(alert, active=False) for alert in state.health.alerts]
        self._stalls = Stalls()
        self._stragglers = Stragglers()
        self._mistakes = Mistakes()
        self._memories = Memories()
        self._config_changed: float | None = None
        self._checked = -math.inf
        self.quota_outlook: quota.Outlook | None = None

    @property
    def silent_after(self) -> float:
        given = self._state.spec.silent_after
        return self._settings.silent_after if given is None else given

    @property
    def active(self) -> list[Finding]:
        return [raised.finding for raised in self._alerts.active()]

    def wants_stack(self, writer: Writer) -> bool:
        return self._stalls.wants_stack(writer)

    def receive(self, writer: Writer, batch: Batch, now: float) -> None:
        if writer.hello.role != "guest":
            self._stragglers.receive_laps(writer, batch.laps, now)
        if batch.pulse and writer.hello.role == "rank" and writer.ending is None:
            self._stragglers.receive_pulse(writer, batch.pulse, now)
        if batch.status.memory and batch.status.memory != writer.memory:
            writer.memory = batch.status.memory
            self._memories.receive(writer.hello.host, writer.memory, now)
        self._stalls.receive(writer, batch.stack, now, self._stalled_after)

    def note_system_samples(self, observations: Iterable[Observation]) -> None:
        self._memories.note_system_samples(observations)

    def compare(self, told: Iterable[tuple[Writer, Evidence]]) -> None:
        for writer, evidence in told:
            self._mistakes.receive(writer, self._cells.keys.roster.sources[writer.number].attempt, evidence)

    def pass_on(self, alerts: Iterable[tuple[Writer, UserAlert]], now: float) -> None:
        """Raise a script's own alerts. Every rank may raise the same one."""
        for writer, said in alerts:
            alert = Alert("user", writer.hello.rank, writer.step, f"{said.title}: {said.text}", active=False)
            finding = Finding(alert.message, alert, title=said.title, level=said.level, wait=said.wait)
            if raised := self._alerts.enter(finding, now):
                self._journal.save_alerts([raised])
                self._state.counts.raised = self._alerts.count

    def check(self, now: float, *, regrouped: bool, reconfigured: bool) -> list[Writer]:
        """Run the detectors, raise what they find, and return the writers that should be saved."""
        state = self._state
        roster = self._cells.keys.roster
        ranks = roster.current.values()
        if regrouped or reconfigured:
            self._config_changed = now
        current = (seen for seen in self._cells.take_non_finite() if seen.attempt == state.attempts)
        non_finite.add_to_episodes(state.health.episodes, current, _StoredSurroundings(self._journal, self._cells))
        is_costly = state.state == "running" and len(ranks) > _FEW_RANKS
        was_just_checked = 0 <= now - self._checked < len(ranks) * _SECONDS_PER_RANK
        if is_costly and was_just_checked:
            return []
        self._checked = now
        if roster.is_superseded:  # some ranks have left this run, and the run that they went to has the alerts
            return self._raise([], now)
        silent = list(presence.silent(ranks, now, self.silent_after))
        unheard = {finding.alert.rank for finding in silent if finding.alert.rank is not None}
        stalls = [raised for _, raised in self._active_by_rank("stalled") if state.state != "finished"]
        findings = [
            *presence.dead(ranks, state.failure),
            *silent,
            *presence.faulty_gpus(ranks),
            *self._stalls.findings(roster, stalls, unheard, self._stalled_after, may_begin=state.failure is None),
            *self._stragglers.findings(roster, list(self._active_by_rank("straggler")), now),
            *self._non_finite_episodes(),
            *self._mistakes.findings(roster, [each for kind in MISTAKES for each in self._alerts.active(kind)]),
            *(self._memories.findings() if state.state == "running" else ()),
            *self._conflicts(now),
            *quota.findings(self.quota_outlook if state.state == "running" else None),
        ]
        return self._raise(findings, now)

    def _raise(self, findings: list[Finding], now: float) -> list[Writer]:
        state = self._state
        if changed := self._alerts.update(findings, now):
            self._journal.save_alerts(changed)
            state.counts.raised = self._alerts.count
            state.health.trouble = sorted({finding.alert.kind for finding in self.active if not finding.quiet})
        return self._note_hangs(changed)

    @property
    def _stalled_after(self) -> float:
        given = self._state.spec.stalled_after, self._settings.stalled_after
        return next((seconds for seconds in given if seconds is not None), 2 * self.silent_after)

    def _active_by_rank(self, kind: str) -> Iterator[tuple[Writer, RaisedAlert]]:
        """The active alerts of a kind that are filed under a rank of this attempt, each with that rank's writer."""
        if active := self._alerts.active(kind):
            current = self._current_by_id()
            for raised in active:
                if writer := current.get(raised.finding.writer_id):
                    yield writer, raised

    def _current_by_id(self) -> dict[str, Writer]:
        return {writer.hello.writer: writer for writer in self._cells.keys.roster.current.values()}

    def _note_hangs(self, changed: Iterable[RaisedAlert]) -> list[Writer]:
        """Note each changed stall on its writer, and return the writers that should be saved.

        The roster knows only writers, and needs the note to give a hang as the cause of the job's end.
        """
        stalls = [raised.finding for raised in changed if raised.finding.alert.kind == "stalled"]
        if not stalls:
            return []
        current = self._current_by_id()
        for finding in sorted(stalls, key=lambda each: each.alert.active):
            if writer := current.get(finding.writer_id):
                alert = finding.alert
                writer.hang = Hang(alert.rank, alert.message) if alert.active and not finding.is_busy else None
        return list(current.values())  # all of them, so that each one's memory is saved as it is now

    def _non_finite_episodes(self) -> list[Finding]:
        state = self._state
        present = [episode for episode in state.health.episodes if episode.first.attempt == state.attempts]
        state.health.episodes = [episode for episode in present if not all(map(self._cells.is_finite, episode.keys))]
        return [non_finite.finding(episode, active=episode in state.health.episodes) for episode in present]

    def _conflicts(self, now: float) -> Iterable[Finding]:
        """Compare the ranks' configs once they have stopped changing, since ranks send them a moment apart."""
        changed = self._config_changed
        if changed is None or (self._state.state == "running" and now - changed < self._settings.grace):
            return [raised.finding for raised in self._alerts.active("config_conflict")]
        self._config_changed = None
        return presence.conflicts(self._cells.keys.roster, self._journal.settings("config"))
