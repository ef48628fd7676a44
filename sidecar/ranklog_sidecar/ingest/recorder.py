"""Applies batches and the passing of time to one run's journal, one synchronous commit at a time.

A *writer* is one process that logs to the run. It introduces itself with a *hello*, and then sends *batches* from its
*spool*, the file that `log()` appends to. The *roster* sorts the writers into *attempts*, one for each start of the
job, and within those into ranks and their *helpers*, such as DataLoader workers.

A *cell* gathers the ranks' values of one key at one step. It *closes* when all ranks have logged it, or when those that
have not are overdue, and its values are then reduced to a *row*: what charts show and backends get. In a run of *whole
rows*, which an intercepted W&B script makes, all of a step's cells close together, and the steps close in order.

After any exception, discard the recorder: its memory may be ahead of the journal.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Batch, Destination, Edit, Ending

from ..model.reduce import Rules
from ..model.roster import LOWER_RANK_WAIT, JobExit, Roster, exit_of
from ..model.spec import awaits_lower_rank
from ..settings import Settings
from ..store import Blobs
from ..store.journal import FIRST_STEP, Journal
from .attachments import PendingFiles
from .intake import Intake
from .naming import Naming
from .rows.cells import Cells
from .rows.quota import PointThinner
from .steps.assigner import assigner_for
from .steps.moves import Mover
from .watching.monitor import Monitor
from .writers import Writers

_SETTLE_SECONDS = 0.5
"""An ended run must be quiet for so long, since its cause may be corrected, or a dead helper's spool may still come."""
_SENT_BEFORE_ROWS = {"define", "details", "carried"}
"""The kinds of settings that a backend must know of before the rows that follow them: those of `define_metric`, and
those that only an intercepted tracker's backend understands, such as a model's graph."""
_CONFIG_KINDS = {"config", "job"}


@dataclass(kw_only=True)
class _Commit:
    """What the stages of one commit hand on to each other."""

    now: float
    intake: Intake
    """Reads the batches. It saves settings, hands values to the step assigner, and keeps the rest for later stages."""
    has_new_roster: bool = False
    stale_keys: set[str] = field(default_factory=set)
    """The metrics whose rows must be reduced again."""


class Recorder:
    """One open run's writers, cells and state, kept in step with its journal."""

    def __init__(self, journal: Journal, blobs: Blobs, settings: Settings, now: float) -> None:
        self.has_backlog = False
        """A commit closes and compacts only so much, and the last one has left some for the next."""
        self.awaits_lower_rank = False
        """A lower rank may yet join and say where the run goes, so nothing should be sent."""
        self._journal = journal
        self._settings = settings
        self._recording_since = now
        self._first_heard_by_attempt: dict[int, float] = {}
        with journal.transaction():
            self.state = journal.state()
            self.writers = Writers(journal.writers(), now)
            roster = Roster(self.writers.values())
            self._cells = Cells(journal, self.state, roster, Rules(roster.winners(journal.settings("define"))))
            self._naming = Naming(journal, self.state, roster)
            self._pending_files = PendingFiles(journal, self.state, blobs)
            self._step_assigner = assigner_for(journal, self.state, self._cells, self._pending_files)
            self.monitor = Monitor(journal, self.state, self._cells, settings)
        self._thinner = PointThinner(journal, self.state.gaps)
        self._saved_state = self.state.encode()

    def commit(self, batches: Sequence[Batch], now: float) -> list[int | None]:
        """Record the batches, and do all that has become due by now, in one transaction.

        Return the position in its spool from which each batch's writer goes on, or None if it must say hello first.
        """
        with self._journal.transaction():
            self._expire_follow_lease(now)
            if batches:  # a snapshot is a copy of a run from elsewhere, until a job resumes it here
                self.state.snapshot = False
            if self.state.snapshot:  # time does not pass in a copy
                self._save()
                return []
            visible_before = self._visible_state()
            intake = Intake(
                self._journal, self._cells, self._pending_files, self._step_assigner, self._settings.limits, now
            )
            commit = _Commit(now=now, intake=intake)

            # Who is in the run, and what have they sent?
            self._take_hellos(batches, now)
            self._update_roster(commit)  # so that the batches are read with their new writers known
            positions = [self._take_batch(commit, batch) for batch in batches]
            self._give_up_the_silent(now)
            self._update_roster(commit)  # again, since writers may have ended
            if "define" in intake.changed_settings:
                self._reload_rules(commit)

            # From values to rows.
            self._add_values_to_cells(commit)
            self._close_due_cells(now)

            # How the run stands.
            self._update_spec(commit)
            self._update_attempts(now)
            self._update_verdict(now)
            if self.state.numbering.needs_new_steps and self._is_over_and_drained(now):
                self._reassign_steps(now)
            self._raise_alerts(commit)
            self._store_console_and_system_samples(intake)
            self._announce_changes(commit, visible_before)
            self.state.settled = self._is_settled(now)

            # Its room on the disk.
            self._thin_if_over_quota()
            self._compact()
            self._save()
        return positions

    # What the run's worker asks between commits.

    @property
    def live_writers(self) -> int:
        return 0 if self.state.snapshot else self.writers.live_count

    @property
    def needs_no_timer(self) -> bool:
        """The job is running well, so its heartbeats bring commits often enough."""
        return self.live_writers > 0 and self.state.failure is None and not self._roster.has_ended

    @property
    def is_idle(self) -> bool:
        """No commit will change anything until a batch or a command comes."""
        return self.state.snapshot or (self.state.settled and not self.live_writers and not self.has_backlog)

    @property
    def is_superseded(self) -> bool:
        """`ranklog run` opened this run only to watch a job, whose script has opened one of its own since."""
        return self.state.spec.only_watches and self._roster.is_superseded

    @property
    def is_obsolete(self) -> bool:
        """It can be deleted. One that has failed stays, since only it knows of a rank that died before its script."""
        return self.is_superseded and self.is_idle and not self.state.failure

    def should_stop(self, writer: str) -> bool:
        return self._roster.sources[self.writers[writer].number].attempt <= self.state.stop_attempt

    def next_step(self, key: str) -> int:
        series = self._cells.keys.series.get(key)
        return series.step + 1 if series and series.has_values else 0

    # Commands. The next commit saves what they change.

    def request_stop(self) -> None:
        self.state.stop_attempt = self.state.attempts

    def edit(self, edit: Edit, now: float) -> None:
        self._naming.edit(edit, now)
        self.state.counts.edits += 1
        self.state.changed = now
        if not self.state.is_final:  # afterwards its API keys are gone, so its backends cannot be told
            self.state.counts.revision += 1

    def report_exit(self, ending: Ending) -> None:
        """An end that was imposed, as by the scheduler, explains the exit code that is reported after it."""
        known = exit_of(self.state.attempts, self.state.job_exit)
        if known is None or not known.imposed:
            self.state.job_exit = JobExit(self.state.attempts, ending)

    def redirect(self, backends: Mapping[BackendName, Destination]) -> None:
        self._naming.redirect(backends)

    # The stages of a commit, in their order.

    def _expire_follow_lease(self, now: float) -> None:
        """`ranklog sync --follow` holds a lease on a snapshot while newer ones may come. Without it, it is final."""
        if self.state.followed_until < now:
            self.state.followed_until = 0.0

    def _take_hellos(self, batches: Sequence[Batch], now: float) -> None:
        for batch in batches:
            if batch.hello is not None:
                if batch.writer not in self.writers:
                    self.state.started = min(self.state.started, batch.hello.started)
                self.writers.greet(batch.hello, now)

    def _update_roster(self, commit: _Commit) -> None:
        new_roster = self.writers.new_roster()
        if new_roster is None:
            return
        old_roster = self._roster
        self._cells.keys.roster = new_roster
        commit.has_new_roster = True
        self._cells.recheck()  # a cell may have waited for a rank that has now ended
        self._step_assigner.regroup(new_roster)
        self._invalidate_regrouped_values(commit, old_roster)
        self._reload_rules(commit)  # the roster decides whose definition of a metric wins

    def _invalidate_regrouped_values(self, commit: _Commit, old_roster: Roster) -> None:
        """A late hello can show that a writer belongs to another attempt, or is a helper and no rank."""
        needs_new_steps = False
        for number, before in old_roster.sources.items():
            after = self._roster.sources[number]
            if before != after and self._roster.writers[number].has_logged:
                commit.stale_keys.update(self._cells.keys.series)
                needs_new_steps |= before.attempt != after.attempt or before.is_helper != after.is_helper
        if needs_new_steps:
            self.state.numbering.needs_new_steps = True
            self._cells.remember_exported()  # so that rows which stay the same are not sent again

    def _reload_rules(self, commit: _Commit) -> None:
        """The rules say how each key is reduced, as `define_metric` has set it."""
        keys = self._cells.keys
        definitions = self._roster.winners(self._journal.settings("define"))
        old_rules = keys.rules
        if definitions == old_rules.definitions:
            return
        keys.rules = Rules(definitions)
        for key, series in keys.series.items():
            has_rows = series.closed_to > FIRST_STEP
            if has_rows and not old_rules[key].gives_the_same_as(keys.rules[key]):
                commit.stale_keys.add(key)

    def _take_batch(self, commit: _Commit, batch: Batch) -> int | None:
        writer = self.writers.sender_of(batch)
        if writer is None:
            return None
        self.writers.receive(writer, batch, commit.intake, commit.now)
        self.monitor.receive(writer, batch, commit.now)
        return writer.position

    def _give_up_the_silent(self, now: float) -> None:
        self.writers.give_up_the_silent(
            self._roster, now, silent_after=self.monitor.silent_after, lost_after=self._settings.lost_after
        )

    def _add_values_to_cells(self, commit: _Commit) -> None:
        """Put the new values at their steps, and close the cells that they complete, up to a page of them."""
        changed_writers = self._step_assigner.add_to_cells(commit.now, self._grace)
        self.writers.mark_changed(*changed_writers)
        if commit.stale_keys:
            self._cells.replay(commit.stale_keys, commit.now)

    def _close_due_cells(self, now: float) -> None:
        """Close the cells that have waited out the grace, with the ranks that they have.

        Complete cells close here too if they were past that page, or waited for a rank that has ended. In a run of
        whole rows, all cells close here.
        """
        if self._roster.is_over(now, self._grace):
            due_if_opened_before = math.inf  # all, since nothing more will come
        elif now < self._recording_since + self._grace:
            due_if_opened_before = -math.inf  # none, since ranks not yet heard by this daemon get their grace anew
        else:
            due_if_opened_before = self._roster.horizon(now, self._grace)
        self.has_backlog = self._step_assigner.sweep(now, self._grace, due_if_opened_before)

    def _update_spec(self, commit: _Commit) -> None:
        """The run's name, tags and backends follow from its writers' hellos, and from what scripts set later."""
        for writer, labels in commit.intake.labels:
            self._naming.assign(writer, labels)
        if commit.has_new_roster or commit.intake.labels:
            self._naming.refresh(self._roster)

    def _update_attempts(self, now: float) -> None:
        state = self.state
        state.attempts = max(1, len(self._roster.attempts))
        state.world_size = self._roster.world_size
        first_heard = self._first_heard_by_attempt.setdefault(state.attempts, now)
        self.awaits_lower_rank = now < first_heard + LOWER_RANK_WAIT and awaits_lower_rank(self._roster)

    def _update_verdict(self, now: float) -> None:
        state = self.state
        verdict = self._roster.verdict(now, self._grace, exit_of(state.attempts, state.job_exit))
        state.state = verdict.state
        state.failure = verdict.failure

    def _reassign_steps(self, now: float) -> None:
        """Give the calls with no step the steps that they would have had, had they arrived in their true order."""
        mover = Mover(self._journal, self._cells.sealer)
        if not self.state.gaps.thinned:  # after thinning, too few calls remain to count them again
            self._step_assigner.place_again(mover)
            self.writers.mark_changed(*self.writers.values())
        if mover.first_changed_steps:
            self._cells.redo(mover.first_changed_steps, now)
            self._new_revision(now)
        self.state.numbering.needs_new_steps = False

    def _raise_alerts(self, commit: _Commit) -> None:
        intake = commit.intake
        self.monitor.pass_on(intake.alerts, commit.now)
        self.monitor.compare(intake.evidence)
        changed_writers = self.monitor.check(
            commit.now, regrouped=commit.has_new_roster, reconfigured="config" in intake.changed_settings
        )
        self.writers.mark_changed(*changed_writers)

    def _store_console_and_system_samples(self, intake: Intake) -> None:
        self.monitor.note_system_samples(intake.observations)
        numbered = enumerate(intake.observations, self.state.counts.observations + 1)
        self._journal.add_observations(observation._replace(number=number) for number, observation in numbered)
        self.state.counts.observations += len(intake.observations)

    def _announce_changes(self, commit: _Commit, visible_before: tuple[object, ...]) -> None:
        """Raise the counters by which exporters and readers tell whether there is anything new for them."""
        changed_settings = commit.intake.changed_settings
        if changed_settings & _SENT_BEFORE_ROWS:
            self.state.counts.definitions_version += 1
        if commit.has_new_roster or changed_settings & _CONFIG_KINDS:
            self.state.counts.config_version += 1
        # Output is a change only until the run settles, or ranks that linger would keep reopening the vendor's run.
        has_new_output = commit.intake.observations and not self.state.settled
        if changed_settings or has_new_output or self._visible_state() != visible_before:
            self._new_revision(commit.now)

    def _is_settled(self, now: float) -> bool:
        """Whether the run has ended and stopped changing, so that its verdict can go to the backends."""
        roster = self._roster
        if self.state.state == "running" or self._has_values_without_a_row():
            return False
        if roster.has_ended and not roster.is_over(now, self._grace):  # a rank that joins late may change the cause
            return False
        quiet_needed = max(self._grace, _SETTLE_SECONDS) if self._may_be_restarted() else _SETTLE_SECONDS
        has_clock_gone_back = now < self.state.changed
        return now - self.state.changed >= quiet_needed or has_clock_gone_back

    def _thin_if_over_quota(self) -> None:
        """This deletes most of the ranks' own values at the steps that have just closed. Their rows stay."""
        outlook = self.monitor.quota_outlook
        self._thinner.thin(is_over_quota=outlook is not None and outlook.is_full)

    def _compact(self) -> None:
        """Pack stored values into compressed blocks. It changes none, and a late value can still revise its row."""
        sealer = self._cells.sealer
        if self.state.settled:
            sealer.queue_all()
        sealer.do_some()
        self.has_backlog |= sealer.is_busy

    def _save(self) -> None:
        self.writers.save(self._journal)
        encoded = self.state.encode()
        if encoded != self._saved_state:
            self._journal.save_state(self.state)
            self._saved_state = encoded

    # What those stages share.

    @property
    def _roster(self) -> Roster:
        return self._cells.keys.roster

    @property
    def _grace(self) -> float:
        """For how many seconds a cell or a verdict waits for a rank."""
        return self._settings.grace if self.state.spec.grace is None else self.state.spec.grace

    def _has_values_without_a_row(self) -> bool:
        return self._cells.any_open() or self._step_assigner.has_unplaced_calls

    def _is_over_and_drained(self, now: float) -> bool:
        return self._roster.is_over(now, self._grace) and not self._has_values_without_a_row()

    def _may_be_restarted(self) -> bool:
        if self.state.failure is None or self._roster.was_ended_by_scheduler:
            return False
        return any(rank.hello.may_restart for rank in self._roster.current.values())

    def _new_revision(self, now: float) -> None:
        self.state.counts.revision += 1
        self.state.changed = now

    def _visible_state(self) -> tuple[object, ...]:
        """What backends and other machines see of the run. It is only ever compared."""
        state = self.state
        counts = state.counts.entries, state.counts.files, state.counts.raised
        return counts, state.health.trouble, state.state, state.failure, state.attempts, state.spec, self.is_superseded
