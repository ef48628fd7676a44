"""Sends all of a run but its metrics. Each kind has a task, so none holds up the metrics or another kind."""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial

from ranklog._base import suppress

from ..backends.interface import DAMAGED, BackendError, BusyError, Connection, Description, Direct
from ..model.detect.alerts import RaisedAlert
from ..read import report
from ..read.reader import Reader
from ..store import RunDir
from ..store.journal import DamageError, Entry, Journal, Observation, RunState, StoredFiles
from ..store.progress import Progress
from . import reclaiming
from .accounting import Accountant
from .alerts import GATHERING, alert_messages
from .rows import RowExport
from .side_task import SideTask
from .withholding import IGNORED_FILE, Withholding

_DESCRIBE_EVERY = 10.0
_PAGE_OBSERVATIONS = 1000
_PAGE_MEDIA = 32
_PAGE_SAVES = 1000
_CONFIRM_EVERY = 3.0
_NOT_HERE = "its content is no longer on this machine"
_LOST_OBSERVATIONS = "any console lines and system figures that went with it"


class Extras:
    """The config, summary, console, alerts, media and files of one run."""

    def __init__(
        self,
        run: RunDir,
        journal: Journal,
        connection: Connection,
        progress: Progress,
        rows: RowExport,
        accountant: Accountant,
        clock: Callable[[], float],
    ) -> None:
        self._clock = clock
        self._run = run
        self._journal = journal
        self._connection = connection
        self._progress = progress
        self._rows = rows
        self._accountant = accountant
        self._direct = connection if isinstance(connection, Direct) else None
        self._description = SideTask("the config and summary", clock, aside=bool(self._direct))
        self._observations = SideTask("the console and system figures", clock, aside=bool(self._direct))
        self._alerts = SideTask("alerts", clock, aside=True)
        self._media = SideTask("media", clock, aside=True)
        self._files = SideTask("files", clock, aside=True)
        self.tasks = self._description, self._observations, self._alerts, self._media, self._files
        self._described: tuple[int, bool] = -1, False
        """The revision, and whether it was the last word."""
        self._describe_at = self._confirm_at = 0.0
        self._defined = 0
        self._summary_after: int | None = None

    def collect(self, timeout: float = 0) -> None:
        progress = self._progress
        deadline = time.monotonic() + timeout
        for task in self.tasks:
            task.collect(max(0, deadline - time.monotonic()))
        progress.held_up = next((task.trouble for task in self.tasks if task.error), self._connection.held_up)
        if self._summary_after is not None and progress.position > self._summary_after:
            progress.unexplained = 0  # a row behind the summary has arrived
            self._summary_after = None

    def send_due(self, state: RunState, *, ending: bool, due: bool) -> bool:
        """Return whether all is sent. Call it in a transaction. What an SDK uploads with the rows waits to be `due`."""
        progress = self._progress
        # While rows are in doubt, nothing else may share their requests.
        alone = self._rows.searching and not self._direct
        due = due or bool(self._direct)
        described = self._described == (state.counts.revision, ending)
        is_time = self._clock() >= self._describe_at or state.counts.definitions_version != self._defined
        if self._description.ready and not described and (ending or (due and is_time)):
            self._defined = state.counts.definitions_version
            description = self._read_description(state, ending=ending, alone=alone)
            self._description.start(
                partial(self._describe, description, (-1 if alone else state.counts.revision, ending))
            )
        if self._observations.ready and due and not alone and progress.observations < state.counts.observations:
            observations = self._journal.observations_after(progress.observations, _PAGE_OBSERVATIONS)
            self._observations.start(partial(self._send_observations, observations, self._withholding()))
        alerts = self._journal.alerts_after(progress.alerts)
        gathered = alerts and (ending or not 0 <= time.time() - alerts[0].time < GATHERING)
        if self._alerts.ready and gathered and not alone:
            self._alerts.start(partial(self._send_alerts, alerts, self._withholding()))
        if self._files.ready:
            self._start_on_files(state, ending=ending)
        if self._media.ready and progress.media is not None and progress.media < state.counts.entries:
            entries = self._journal.entries_after(progress.media, with_media=True)
            if page := list(map(self._rows.as_shown, itertools.islice(entries, _PAGE_MEDIA))):
                self._media.start(partial(self._attach, page))
            else:
                progress.media = state.counts.entries
            entries.close()
        return (
            not any(task.busy or task.error for task in self.tasks)
            and self._described == (state.counts.revision, True)
            and progress.observations >= state.counts.observations
            and progress.files >= state.counts.files
            and not alerts
            and (progress.media is None or progress.media >= state.counts.entries)
        )

    def joined_rows_since(self, moment: float) -> bool:
        """Whether the SDK was given something that it uploads with the rows."""
        return not self._direct and max(self._description.started, self._observations.started) >= moment

    def has_more_observations(self, state: RunState) -> bool:
        return (
            self._observations.ready
            and self._progress.observations < state.counts.observations
            and not self._rows.searching
        )

    def give_up(self, *, rows_are_safe: bool) -> None:
        """A task may fail because the SDK is broken, which only a new exporter mends. That waits for the metrics."""
        if any(task.busy for task in self.tasks):
            return
        for task in self.tasks:
            if task.error and not isinstance(task.error, BusyError) and (rows_are_safe or task.failures > 8):
                raise task.error

    def _start_on_files(self, state: RunState, *, ending: bool) -> None:
        progress = self._progress
        if progress.files_held < progress.files and self._clock() >= self._confirm_at and not ending:
            sent = self._journal.files_after(
                progress.files_held, min(_PAGE_SAVES, progress.files - progress.files_held)
            )
            self._files.start(partial(self._confirm, sent, progress.ledger.files))
        elif progress.files < state.counts.files:
            item = self._journal.files_after(progress.files, 1)[0]
            self._files.start(partial(self._upload, item, self._withholding()))

    def _withholding(self) -> Withholding:
        return Withholding.of(self._journal, self._progress.backend)

    def _describe(self, description: Description, as_of: tuple[int, bool]) -> None:
        self._connection.describe(description)
        self._describe_at = self._clock() + _DESCRIBE_EVERY
        self._described = as_of

    def _send_observations(self, observations: Sequence[Observation], withholding: Withholding) -> None:
        if shown := withholding.observations(observations):
            self._connection.send_observations(shown)
        self._progress.observations = observations[-1].number

    def _send_alerts(self, alerts: list[RaisedAlert], withholding: Withholding) -> None:
        for number, news in alert_messages(alerts):
            if news:
                self._connection.send_alert(withholding.alert(news))
            self._progress.alerts = number

    def _upload(self, item: StoredFiles, withholding: Withholding) -> None:
        try:
            if withholding.ignores(item):
                self._connection.leave_out(item, IGNORED_FILE)
            elif not self._connection.target.has_content(item):
                self._connection.leave_out(item, _NOT_HERE, detail=item.record.name)
            else:
                reclaiming.before_upload(item, self._run, self._connection, self._progress)
                if id := self._connection.upload(item):
                    self._progress.note_receipt(item.number, id)
        except DamageError:
            self._connection.leave_out(item, DAMAGED)
        if self._progress.files_held == self._progress.files and not reclaiming.is_large(item):
            self._progress.files_held += 1
        self._progress.files += 1

    def _confirm(self, sent: Sequence[StoredFiles], left_out: set[int]) -> None:
        """What cannot be confirmed now only stays on the disk for longer."""
        with suppress(BackendError):
            for item in sent:
                if reclaiming.is_large(item) and item.number not in left_out and not self._connection.holds(item):
                    break
                self._progress.files_held = item.number
        arrived = [item for item in sent if item.number <= self._progress.files_held]
        reclaiming.try_a_download(arrived, self._connection, self._progress)
        if self._progress.files_held < sent[-1].number:
            self._confirm_at = self._clock() + _CONFIRM_EVERY

    def _attach(self, entries: Sequence[Entry]) -> None:
        assert self._direct
        for entry in entries:
            try:
                self._direct.attach(entry)
            except DamageError:
                keys = [key for key, value in entry.data.items() if isinstance(value, list)]
                self._connection.leave_out(entry, DAMAGED, keys=keys)
            self._progress.media = entry.number

    def _read_description(self, state: RunState, *, ending: bool, alone: bool) -> Description:
        reader = Reader(self._journal)
        progress = self._progress
        withholding = self._withholding()
        summary = reader.chosen_summary()
        chosen = set(summary)
        rules = reader.rules
        if self._has_news_of_attempts(reader, state):
            failure = withholding.failure(state.failure) if state.settled else None
            summary["ranklog/state"] = state.state if state.settled else "running"
            summary["ranklog/failure"] = failure.headline if failure else "none"
            summary["ranklog/attempts"] = state.attempts
        if any(not (raised.finding.quiet or raised.finding.level) for raised in self._journal.alerts_after(0)):
            summary["ranklog/alerts"] = ", ".join(state.health.trouble) or "none"
        if thinned := self._accountant.thinned:
            summary["ranklog/thinned_values"] = thinned
        if ending and withholding.shows_time():
            summary |= report.main_shares(self._journal, reader.roster)
        latest = {
            key: value
            for key, value in (reader.last_whole if ending else {}).items()
            if reader.rules[key].summary == "last" and not isinstance(reader.newest[key].value, list)
        }
        if alone or not self._may_send_summary():
            summary = {}
            latest = {}
        return Description(
            spec=state.spec,
            config=reader.config(),
            latest=latest,
            summary=summary,
            environment=withholding.environment(reader.environment()),
            axes=dict(rules.axes.patterns),
            position=progress.whole_to,
            details=reader.details(),
            carried=reader.carried() if state.spec.written_for == progress.backend else {},
            keeps_last=lambda key: key not in chosen and rules[key].summary == "last",
        )

    @staticmethod
    def _has_news_of_attempts(reader: Reader, state: RunState) -> bool:
        """An intercepted script's summary gains nothing for stages and resumes that all went well."""
        if state.failure and state.settled:
            return True
        endings = (writer.ending for attempt in reader.roster.attempts[:-1] for writer in attempt.values())
        return state.attempts > 1 and (not state.spec.written_for or any(e and e.kind != "finished" for e in endings))

    def _may_send_summary(self) -> bool:
        """A refusal that no row explains was for the observations, which go only once. A second is for the summary."""
        progress = self._progress
        if progress.unexplained > 1:
            self._connection.leave_out("the summary", "the backend refuses every upload that has it")
            return False
        if progress.unexplained:
            self._connection.leave_out(
                _LOST_OBSERVATIONS, "the backend refused an upload for which no row was to blame"
            )
            self._summary_after = self._rows.sent
        return True
