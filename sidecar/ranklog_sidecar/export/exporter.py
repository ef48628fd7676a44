"""Follows a journal into one connection, one synchronous step at a time."""

import copy
import itertools
import time
from collections.abc import Callable

import msgspec

from ranklog._base import back_off

from ..backends.interface import BusyError, Connection, Direct, Outcome, RejectedError
from ..model.roster import Roster
from ..model.runtime import Runtime
from ..store import RunDir
from ..store.journal import Journal, RunState
from ..store.progress import Progress, Proven
from . import reclaiming
from .accounting import Accountant
from .extras import Extras
from .rows import RowExport
from .withholding import Withholding

_IDLE = 0.25
_BRISK = 0.02


class Exporter:
    """Decides what one backend gets next, and records how far it has come."""

    def __init__(
        self,
        run: RunDir,
        journal: Journal,
        connection: Connection,
        progress: Progress,
        save: Callable[[Progress], None],
        thin_after: float,
        clock: Callable[[], float] = time.monotonic,
        mask: Callable[[str], str] = str,
    ) -> None:
        self._clock = clock
        self.progress = progress
        self._journal = journal
        self._connection = connection
        self._save = save
        self._saved = b""
        self._failures = 0
        self._retry_at = self._due_at = 0.0
        self._closing: RunState | None = None
        if progress.destination.offline:
            progress.position = progress.files = progress.files_held = progress.observations = progress.alerts = 0
        known = progress.position
        self._accountant = Accountant(connection, progress, mask)
        self._rows = RowExport(journal, connection, progress, self._accountant, thin_after)
        if known and not self._rows.sent and not connection.starts_over:  # the backend has lost the run
            progress.files = 0
            progress.files_held = 0
            progress.proven = Proven(entries=0, files=0)
            progress.media = None
        if isinstance(connection, Direct) and (progress.media is None or known == 0):
            # The vendor's own mark counts media too, and so did the position before media had one.
            progress.media = max(progress.media or 0, progress.position)
        self._opened_at = self._rows.sent
        self._extras = Extras(run, journal, connection, progress, self._rows, self._accountant, clock)
        with journal.transaction():
            media = journal.entries_after(progress.proven.entries, with_media=True)
            files = journal.files_after(progress.proven.files, max(0, progress.files - progress.proven.files))
            sent = itertools.takewhile(lambda entry: entry.number <= self._rows.sent, media)
            withholding = Withholding.of(journal, progress.backend)
            connection.repair(
                self._rows.filled_in(map(self._rows.as_shown, sent)),
                [item for item in files if not withholding.ignores(item) and connection.target.has_content(item)],
            )
            media.close()
        progress.url = connection.url or progress.url
        progress.closed = None
        self._store()

    def step(self) -> float | None:
        """Return how long to rest, or None once the run is delivered."""
        try:
            try:
                return self._advance()
            finally:
                self._take_stock()
        except BusyError as error:
            self._failures += 1
            self.progress.error = str(error)
            if error.throttled:
                self.progress.throttled_last = time.time()
                self.progress.throttled_since = self.progress.throttled_since or time.time()
            self._retry_at = self._clock() + (error.retry_after or back_off(self._failures, 60))
            return _IDLE
        except RejectedError as error:
            self._closing = None
            self._rows.narrow_down(error)
            if error.can_go_on:
                return 0.0
            raise
        finally:
            self._store()

    def stop(self, timeout: float) -> None:
        """Let the requests in flight end, since the next exporter would make them again."""
        self._extras.collect(timeout)
        self._store()

    def _advance(self) -> float | None:
        progress = self.progress
        rows = self._rows
        extras = self._extras
        now = self._clock()
        may_try = now >= self._retry_at
        if self._closing and may_try:
            self._close(self._closing)
            return None
        if self._closing:
            return _IDLE
        self._connection.check()
        self._take_stock()
        with self._journal.transaction():
            state = self._journal.state()
            if progress.is_outdated(state):  # the supervisor is about to stop this exporter
                return _IDLE
            live = state.state == "running" and not state.is_final
            first = self._opened_at == rows.sent < state.counts.entries
            due = may_try and (first or not live or now >= self._due_at)
            ending = state.is_final and rows.sent >= state.counts.entries and not rows.searching
            all_sent = extras.send_due(state, ending=ending, due=due)
            page, overdue = rows.next_page() if due else ([], False)
        if ending and all_sent:
            self._closing = state
            return 0.0
        if ending:
            extras.give_up(rows_are_safe=progress.position >= rows.sent)
        if page:
            rows.send(page, overdue=overdue, save=self._store)
        elif progress.position >= state.counts.entries:
            progress.error = None
            self._failures = 0
        if due and ((page and (rows.sent < state.counts.entries or not live)) or extras.has_more_observations(state)):
            return 0.0
        if due and rows.sent >= state.counts.entries and (page or extras.joined_rows_since(now)):
            self._due_at = self._clock() + pause_at(time.time() - state.started, self._connection.longest_pause)
        return _BRISK if any(self._clock() - task.started < _IDLE for task in extras.tasks) else _IDLE

    def _take_stock(self) -> None:
        if self._connection.confirmed > self.progress.position:
            self._failures = 0
        self._rows.confirm(self._connection.confirmed)
        self._extras.collect()

    def _close(self, state: RunState) -> None:
        progress = self.progress
        with self._journal.transaction():
            runtime = Runtime(Roster(self._journal.writers()))
            failure = Withholding.of(self._journal, progress.backend).failure(state.failure)
            files = self._journal.files_after(0)
        self._connection.close(Outcome(state.state, failure, runtime.total, runtime.end) if state.settled else None)
        self._rows.confirm(self._rows.sent)
        reclaiming.try_a_download(files, self._connection, progress)
        progress.proven = Proven(entries=self._rows.sent, files=progress.files)
        progress.closed = state.counts.revision, state.settled
        progress.error = None
        progress.url = self._connection.url
        progress.unexplained = 0

    def _store(self) -> None:
        # A side task reports an omission and then moves its mark. So the marks are read first, or one might be stored
        # without its omission.
        marks = copy.copy(self.progress)
        self._accountant.settle(rows=marks.position, media=marks.media or 0)
        marks.last_refusal = self.progress.last_refusal
        if (encoded := msgspec.json.encode(marks)) != self._saved:
            self._save(marks)
            self._saved = encoded


def pause_at(age: float, longest: float) -> float:
    """Between two pages of a live run. People watch a run as it starts, so the pause grows with its age."""
    return min(longest, max(1.0, age / 4))
