"""Applies batches and the passing of time to one journal, one synchronous commit at a time.

After any exception, discard the recorder: its memory may be ahead of the journal.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec import structs

from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Batch, Destination, Edit, Ending, Hello

from ..model.detect.quota import KEPT_STEPS
from ..model.reduce import Rules
from ..model.roster import LOWER_RANK_WAIT, Roster
from ..model.spec import awaits_lower_rank
from ..model.writer import Writer
from ..settings import Settings
from ..store import Blobs
from ..store.journal import FIRST_STEP, Journal
from .attachments import PendingFiles
from .intake import Intake, count_missing
from .naming import Naming
from .rows.cells import Cells
from .steps import counting
from .steps.moves import Mover
from .watching.monitor import Monitor

_SETTLE = 0.5  # for a verdict's last corrections, and for helpers' orphans
_AFTER_THE_SCHEDULER = 8.0  # it ends all nodes at once, and soon this one
_VITALS_EVERY = 30.0  # a rank that logs nothing has its memory and waiting time saved this often
_SEEN_OUTSIDE = attrgetter(
    "state.counts.entries",
    "state.counts.files",
    "state.counts.raised",
    "state.health.trouble",
    "state.state",
    "state.failure",
    "state.attempts",
    "state.spec",
    "has_given_way",
)


@dataclass(kw_only=True)
class _Commit:
    """What the steps of one commit hand on to each other."""

    now: float
    intake: Intake
    seen_outside: object
    """What backends and other machines see of the run, as it was before."""
    touched: dict[int, Writer] = field(default_factory=dict)
    """The writers that must be saved."""
    has_new_roster: bool = False
    """A writer has come, ended or changed its part."""
    stale_keys: set[str] = field(default_factory=set)
    """Their rows must be reduced again."""

    def touch(self, *writers: Writer) -> None:
        for writer in writers:
            self.touched[writer.number] = writer


class Recorder:
    """One open run's writers, cells and state, kept in step with its journal."""

    def __init__(self, journal: Journal, blobs: Blobs, settings: Settings, now: float) -> None:
        self.behind = False
        """More cells are due than one commit closes."""
        self._journal = journal
        self._settings = settings
        self._opened = now
        self._thinned_to: int | None = None
        self._first_heard: dict[int, float] = {}
        """By attempt."""
        self.is_undecided = False
        """A lower rank may yet say where the run goes, so nothing should be sent."""
        with journal.transaction():
            self.state = journal.state()
            self.writers = {writer.hello.writer: writer for writer in journal.writers()}
            roster = Roster(self.writers.values())
            self._cells = Cells(journal, self.state, roster, Rules(roster.winners(journal.settings("define"))))
            self._naming = Naming(journal, self.state, roster)
            self._waiting = PendingFiles(journal, self.state, blobs)
            self._counting = counting.of_run(journal, self.state, self._cells, self._waiting)
            self.monitor = Monitor(journal, self.state, self._cells, settings)
        self._saved = self.state.encode()
        self._live = {writer.number: writer for writer in self.writers.values() if writer.ending is None}
        for writer in self._live.values():
            writer.heard = now  # nobody could be heard while the daemon was away
            writer.progressed = writer.progressed or now

    @property
    def live_writers(self) -> int:
        return 0 if self.state.snapshot else len(self._live)

    @property
    def only_ranks_bring_news(self) -> bool:
        """The job is running well, so its heartbeats are clock enough."""
        return self.live_writers > 0 and self.state.failure is None and not self._cells.keys.roster.has_ended

    @property
    def at_rest(self) -> bool:
        return self.state.snapshot or (self.state.settled and not self._live and not self.behind)

    @property
    def has_given_way(self) -> bool:
        """It only watched the ranks of a launch that has opened a run of its own since."""
        return self.state.spec.only_watches and self._cells.keys.roster.is_superseded

    @property
    def is_obsolete(self) -> bool:
        return self.has_given_way and self.at_rest and not self.state.failure

    def commit(self, batches: Sequence[Batch], now: float) -> list[int | None]:
        """Return each batch's next position, or None where the writer must say hello first."""
        state = self.state
        with self._journal.transaction():
            if batches:
                state.snapshot = False  # whoever writes to a copy makes it their own
            if state.followed_until < now:
                state.followed_until = 0.0
            if state.snapshot:
                self._save_state()
                return []
            intake = Intake(self._journal, self._cells, self._waiting, self._counting, self._settings.limits, now)
            commit = _Commit(now=now, intake=intake, seen_outside=_SEEN_OUTSIDE(self))

            self._take_hellos(commit, batches)
            self._update_roster_and_rules(commit)  # so that the batches are read with their new writers known
            positions = [self._take_batch(commit, batch) for batch in batches]
            self._give_up_the_silent(commit)
            self._update_roster_and_rules(commit)

            self._fill_cells(commit)
            self._relabel(commit)
            self._update_state(now)
            if state.numbering.out_of_order and self._has_all_calls(now):
                self._place_again(commit)
            self._raise_alerts(commit)
            self._add_observations(intake)

            self._count_changes(commit)
            self._seal()
            self._journal.save_writers(commit.touched.values())
            self._save_state()
        return positions

    def is_news(self, hello: Hello) -> bool:
        """A rank that was only watched says hello again, with its own choices, when it calls the tracker itself."""
        if (known := self.writers.get(hello.writer)) is None:
            return True
        return known.status.quiet and hello.run != known.hello.run and hello.by_token == known.hello.by_token

    def should_stop(self, writer: str) -> bool:
        return self._cells.keys.roster.sources[self.writers[writer].number].attempt <= self.state.stop_attempt

    def next_step(self, key: str) -> int:
        series = self._cells.keys.series.get(key)
        return series.step + 1 if series and series.attempt else 0

    def request_stop(self) -> None:
        self.state.stop_attempt = self.state.attempts

    def edit(self, edit: Edit, now: float) -> None:
        """The backends of a run that has ended are not told, since its keys have gone."""
        self._naming.edit(edit, now)
        self.state.counts.edits, self.state.changed = self.state.counts.edits + 1, now
        if not self.state.is_last_word:
            self.state.counts.revision += 1

    def report_exit(self, ending: Ending) -> None:
        known = self.state.job_exit
        if not (known and known[0] == self.state.attempts and known[1].imposed):
            self.state.job_exit = self.state.attempts, ending

    def redirect(self, backends: Mapping[BackendName, Destination]) -> None:
        self._naming.redirect(backends)

    @property
    def _grace(self) -> float:
        return self._settings.grace if self.state.spec.grace is None else self.state.spec.grace

    def _take_hellos(self, commit: _Commit, batches: Sequence[Batch]) -> None:
        for batch in batches:
            if batch.hello is not None and self.is_news(batch.hello):
                if writer := self.writers.get(batch.writer):
                    writer.hello = structs.replace(writer.hello, run=batch.hello.run)
                else:
                    writer = self._add_writer(batch.hello, commit.now)
                commit.touch(writer)
                commit.has_new_roster = True

    def _take_batch(self, commit: _Commit, batch: Batch) -> int | None:
        writer = self.writers.get(batch.writer)
        if writer is None:
            return None
        if writer.lost and batch.hello is None:  # its keys went when it was given up, and its hello brings them back
            return None
        self._receive(commit, writer, batch)
        return writer.position

    def _fill_cells(self, commit: _Commit) -> None:
        commit.touch(*self._counting.add_to_cells(commit.now, self._grace))
        if commit.stale_keys:
            self._cells.replay(commit.stale_keys, commit.now)

    def _relabel(self, commit: _Commit) -> None:
        for writer, labels in commit.intake.labels:
            self._naming.assign(writer, labels)
        if commit.has_new_roster or commit.intake.labels:
            self._naming.refresh(self._cells.keys.roster)

    def _raise_alerts(self, commit: _Commit) -> None:
        self.monitor.pass_on(commit.intake.alerts, commit.now)
        self.monitor.compare(commit.intake.evidence)
        has_new_config = "config" in commit.intake.kinds
        commit.touch(*self.monitor.check(commit.now, regrouped=commit.has_new_roster, reconfigured=has_new_config))

    def _add_observations(self, intake: Intake) -> None:
        numbered = enumerate(intake.observations, self.state.counts.observations + 1)
        self.monitor.note_figures(intake.observations)
        self._journal.add_observations(observation._replace(number=number) for number, observation in numbered)
        self.state.counts.observations += len(intake.observations)

    def _count_changes(self, commit: _Commit) -> None:
        """Exporters and readers tell by these counts whether there is anything new for them."""
        state, kinds = self.state, commit.intake.kinds
        if not kinds.isdisjoint(("define", "details", "carried")):
            state.counts.defined += 1
        if commit.has_new_roster or not kinds.isdisjoint(("config", "job")):
            state.counts.configured += 1
        # The output of ranks that linger after a failure must not reopen the vendor's run again and again.
        has_new_output = commit.intake.observations and not state.settled
        if kinds or has_new_output or commit.seen_outside != _SEEN_OUTSIDE(self):
            state.counts.revision += 1
            state.changed = commit.now
        state.settled = self._is_settled(commit.now)

    def _add_writer(self, hello: Hello, now: float) -> Writer:
        self.state.started = min(self.state.started, hello.started)
        number = 1 + max((writer.number for writer in self.writers.values()), default=0)  # a journal may have gaps
        writer = self.writers[hello.writer] = Writer(number, hello, progressed=now, records=0, is_movable=True)
        return writer

    def _receive(self, commit: _Commit, writer: Writer, batch: Batch) -> None:
        intake, now = commit.intake, commit.now
        position, status, lost, heard = writer.position, writer.status, writer.lost, writer.heard
        drained = intake.take(writer, batch) and batch.drained
        if intake.times:
            writer.progressed, writer.pace = now, writer.pace.after(sorted(intake.times))
        # An ending counts once all before it is in. One that was reported beats an adopter's guess.
        ending = batch.status.ending if drained else None
        if ending is None or (status.ending and (ending.kind == "vanished" or status.ending.kind == "failed")):
            ending = status.ending
        dropped = {r: max(n, status.dropped.get(r, 0)) for r, n in (status.dropped | batch.status.dropped).items()}
        writer.status = structs.replace(
            status,
            world_size=max(status.world_size or 0, batch.status.world_size or 0) or None,
            dropped=dropped if len(dropped) <= 64 else status.dropped,
            dropped_keys=batch.status.dropped_keys or status.dropped_keys,
            ending=ending,
            rank0_only=status.rank0_only or batch.status.rank0_only,
            quiet=batch.status.quiet,
            is_superseded=status.is_superseded or batch.status.is_superseded,
            stage=status.stage if batch.status.stage is None else batch.status.stage,
        )
        writer.lost = False
        if status.ending is None:
            writer.heard = now
        if drained:
            writer.caught_up = now
            if (batch.status.next_step or 0) > writer.next_step:
                writer.next_step = batch.status.next_step or 0
                commit.touch(writer)
            if count_missing(writer, batch.status):
                commit.touch(writer)
        if ending is None:
            self._live[writer.number] = writer
        else:
            self._live.pop(writer.number, None)
        if batch.status.gpus and batch.status.gpus != writer.gpus:
            writer.gpus = batch.status.gpus
            commit.touch(writer)
        self.monitor.receive(writer, batch, now)
        has_old_vitals = batch.status.memory and now // _VITALS_EVERY != heard // _VITALS_EVERY
        if (position, status, lost) != (writer.position, writer.status, False) or batch.laps or has_old_vitals:
            commit.touch(writer)
        if lost or structs.replace(status, dropped=writer.status.dropped) != writer.status:
            commit.has_new_roster = True

    def _give_up_the_silent(self, commit: _Commit) -> None:
        roster, now = self._cells.keys.roster, commit.now
        cutoff = now - (_AFTER_THE_SCHEDULER if roster.was_ended_by_scheduler else self.monitor.silent_after)
        silent = [writer for writer in self._live.values() if writer.heard < cutoff]
        # Silence alone may be a network outage. Beside a rank that has died, it is a death too.
        doomed = bool(silent) and any(
            w.status.ending and w.status.ending.kind != "finished" for w in roster.current.values()
        )
        lost = [w for w in silent if doomed or now - w.heard > self._settings.lost_after]
        for writer in lost:
            writer.lost = True
            commit.touch(self._live.pop(writer.number))
            commit.has_new_roster = True

    def _update_roster_and_rules(self, commit: _Commit) -> None:
        """Also note the keys whose rows that outdates."""
        cells, stale = self._cells, commit.stale_keys
        if commit.has_new_roster:
            old, cells.keys.roster = cells.keys.roster, Roster(self.writers.values())
            cells.recheck()
            self._counting.regroup(cells.keys.roster)
            is_renumbered = False
            for number, before in old.sources.items():
                writer, after = cells.keys.roster.writers[number], cells.keys.roster.sources[number]
                if before != after and (writer.step is not None or writer.place):
                    stale.update(cells.keys.series)
                    is_renumbered |= (before.attempt, before.is_helper) != (after.attempt, after.is_helper)
            if is_renumbered:
                self.state.numbering.out_of_order = True
                cells.remember_exported()
        if commit.has_new_roster or "define" in commit.intake.kinds:
            definitions = cells.keys.roster.winners(self._journal.settings("define"))
            if definitions != cells.keys.rules.definitions:
                rules, cells.keys.rules = cells.keys.rules, Rules(definitions)
                closed = (key for key, series in cells.keys.series.items() if series.closed_to > FIRST_STEP)
                stale.update(key for key in closed if not rules[key].gives_the_same_as(cells.keys.rules[key]))

    def _update_state(self, now: float) -> None:
        roster, state = self._cells.keys.roster, self.state
        if roster.is_over(now, self._grace):
            horizon = math.inf
        elif now < self._opened + self._grace:  # ranks that the daemon has never heard get their grace anew
            horizon = -math.inf
        else:
            horizon = roster.horizon(now, self._grace)
        self.behind = self._counting.sweep(now, self._grace, horizon)
        state.attempts, state.world_size = max(1, len(roster.attempts)), roster.world_size
        is_early = now < self._first_heard.setdefault(state.attempts, now) + LOWER_RANK_WAIT
        self.is_undecided = is_early and awaits_lower_rank(roster)
        job_exit = state.job_exit[1] if state.job_exit and state.job_exit[0] == state.attempts else None
        state.state, state.failure = roster.verdict(now, self._grace, job_exit)

    def _has_all_calls(self, now: float) -> bool:
        is_busy = self._cells.any_open() or self._counting.any_waiting
        return self._cells.keys.roster.is_over(now, self._grace) and not is_busy

    def _place_again(self, commit: _Commit) -> None:
        """Give the calls with no step the steps that they would have had, had they arrived in their true order."""
        state, mover = self.state, Mover(self._journal, self._cells.sealer)
        if not state.gaps.thinned:  # or most of the calls are gone
            self._counting.place_again(mover)
            commit.touch(*self._cells.keys.roster.writers.values())
        if mover.first_changed:
            self._cells.redo(mover.first_changed, commit.now)
            state.counts.revision, state.changed = state.counts.revision + 1, commit.now
        state.numbering.out_of_order = False

    def _seal(self) -> None:
        sealer = self._cells.sealer
        if self.monitor.outlook and self.monitor.outlook.is_full:
            self._thin()
        else:
            self._thinned_to = None
        if self.state.settled:
            sealer.finish()
        sealer.work()
        self.behind |= sealer.is_busy

    def _thin(self) -> None:
        """From the moment that the quota is full, the steps that have closed lose most of their points."""
        state, waiting = self.state, self._journal.open_after(FIRST_STEP, 1)
        after, upto = self._thinned_to, waiting[0].step - 1 if waiting else self._journal.last_step()
        if after is not None and upto > after and (gone := self._journal.thin_points(after, upto, KEPT_STEPS)):
            first, last = state.gaps.thinned or (after, upto)
            state.gaps.thinned, state.gaps.thinned_points = (
                (min(first, after), max(last, upto)),
                state.gaps.thinned_points + gone,
            )
        self._thinned_to = upto if after is None else max(after, upto)

    def _is_settled(self, now: float) -> bool:
        if self.state.state == "running" or self._cells.any_open() or self._counting.any_waiting:
            return False
        roster = self._cells.keys.roster
        if roster.has_ended and not roster.is_over(now, self._grace):  # a rank that joins late may change the cause
            return False
        restarting = self.state.failure and any(w.hello.may_restart for w in roster.current.values())
        restarting = restarting and not roster.was_ended_by_scheduler
        return not 0 <= now - self.state.changed < (max(self._grace, _SETTLE) if restarting else _SETTLE)

    def _save_state(self) -> None:
        if (encoded := self.state.encode()) != self._saved:
            self._journal.save_state(self.state)
            self._saved = encoded
