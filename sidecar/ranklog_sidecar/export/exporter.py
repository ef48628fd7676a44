"""Follows a journal's export log into one backend, one synchronous step at a time."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from ..detect.ledger import Raised
from ..journal import Entry, Journal, RunState
from ..reader import Reader
from .announcements import GATHERING, announcements
from .backend import Backend, BusyError, Description, FileRefusedError, Outcome, RejectedError, back_off
from .progress import Progress
from .thinning import thin

_IDLE = 0.25
_DESCRIBE_EVERY = 10.0
_MOST_UNCONFIRMED = 50_000
_MOST_UNCONFIRMED_WHILE_THROTTLED = 2000
_LARGEST_THINNED_PAGE = 200_000
_THROTTLE_MEMORY = 400.0  # longer than any pause between two tries
_PAGE_NOTES = 1000
_PAGE_MEDIA = 32
_PAGE_BYTES = 4 * 2**20


class Exporter:
    def __init__(
        self,
        journal: Journal,
        backend: Backend,
        progress: Progress,
        save: Callable[[Progress], None],
        thin_after: float,
    ) -> None:
        self.progress = progress
        self._journal = journal
        self._backend = backend
        self._save = save
        self._thin_after = thin_after
        self._saved = b""
        self._failures = self._pending_to = 0
        self._described: tuple[int, float] = -1, -_DESCRIBE_EVERY
        self._closing: RunState | None = None
        self._thinned: deque[tuple[int, int]] = deque()
        """(last entry, values left out) of each thinned page that is not confirmed yet."""
        self._uploader = ThreadPoolExecutor(1)
        self._upload: Future[None] | None = None
        if progress.destination.offline:
            progress.position = progress.files = progress.notes = progress.alerts = 0
        self._sent = max(backend.open(progress.position), progress.skipped_to)
        self._confirm(self._sent)  # an earlier error stands until something has arrived
        progress.position = self._sent
        with journal.transaction():
            media = journal.entries_after(progress.sealed[0], with_media=True)
            files = journal.files_after(progress.sealed[1], max(0, progress.files - progress.sealed[1]))
            backend.repair(itertools.takewhile(lambda entry: entry.number <= self._sent, media), files)
            media.close()
        progress.url, progress.closed = backend.url or progress.url, None
        self._store()

    def step(self) -> float | None:
        """Return how long to rest, or None once the run is delivered."""
        try:
            return self._advance()
        except BusyError as error:
            self._failures += 1
            self.progress.error = str(error)
            if error.throttled:
                self.progress.throttled_last = time.time()
                self.progress.throttled_since = self.progress.throttled_since or time.time()
            return error.retry_after or back_off(self._failures, 60)
        except RejectedError as error:
            self._narrow_down(error)
            if error.can_go_on:
                return 0.0
            raise
        finally:
            self._store()

    def _advance(self) -> float | None:
        progress = self.progress
        if self._closing:
            self._close(self._closing)
            return None
        if progress.position < self._sent:
            self._confirm(self._backend.confirmed(urgent=self._room() <= 0))
        with self._journal.transaction():
            state = self._journal.state()
            page, overdue = self._next_page()
            notes = self._journal.notes_after(progress.notes, _PAGE_NOTES)
            alerts = self._journal.alerts_after(progress.alerts)
            self._tend_files()
            all_sent = self._sent >= state.entries and progress.files >= state.files and not notes
            ending = all_sent and (state.settled or state.snapshot)
            description = self._describe(state, ending=ending)
        if alerts and (ending or not 0 <= time.time() - alerts[0].time < GATHERING):
            self._announce(alerts)
        if description:
            self._backend.describe(description)
            self._described = state.revision, time.monotonic()
        if ending:
            self._closing = state
            return 0.0
        if notes:
            self._backend.annotate(notes)
            progress.notes = notes[-1].number
        if not page:
            if progress.position >= state.entries and progress.files >= state.files:
                progress.error, self._failures = None, 0
            return 0.0 if len(notes) == _PAGE_NOTES else 0.02 if self._upload else _IDLE

        entries = thin(page, self._backend.window) if overdue else page
        self._pending_to = page[-1].number
        for refusal in self._backend.send(entries):
            progress.rejected += 1
            progress.last_refusal = refusal
        self._sent = page[-1].number
        if left_out := sum(len(entry.data) for entry in page) - sum(len(entry.data) for entry in entries):
            self._thinned.append((self._sent, left_out))
        self._confirm(self._backend.confirmed(urgent=False))
        # A short page means that it has caught up, and a pause lets the next one fill.
        return 0.0 if self._sent < state.entries or state.settled else 4 * _IDLE

    def _announce(self, alerts: list[Raised]) -> None:
        for number, news in announcements(alerts):
            if news:
                self._backend.announce(news)
            self.progress.alerts = number

    def _tend_files(self) -> None:
        if self._upload and self._upload.done():
            upload, self._upload = self._upload, None
            try:
                upload.result()
            except FileRefusedError as error:
                self.progress.rejected += 1
                self.progress.last_refusal = str(error)
            self.progress.files += 1
        if self._upload is None and (following := self._journal.files_after(self.progress.files, 1)):
            self._upload = self._uploader.submit(self._backend.upload, following[0])

    def _close(self, state: RunState) -> None:
        self._backend.close(Outcome(state.state, state.failure) if state.settled else None)
        self._confirm(self._sent)
        self.progress.sealed = self._sent, self.progress.files
        self.progress.closed = state.revision, state.settled
        self.progress.error, self.progress.url = None, self._backend.url

    def _confirm(self, position: int) -> None:
        progress = self.progress
        if position > progress.position:
            progress.position, progress.error, self._failures = position, None, 0
        while self._thinned and self._thinned[0][0] <= position:
            progress.thinned += self._thinned.popleft()[1]

    def _room(self) -> int:
        """How many more entries may be on their way."""
        progress = self.progress
        if progress.destination.offline:
            return _MOST_UNCONFIRMED
        most = _MOST_UNCONFIRMED_WHILE_THROTTLED if progress.throttled_since else _MOST_UNCONFIRMED
        return (progress.window if progress.position < progress.suspect else most) - (self._sent - progress.position)

    def _next_page(self) -> tuple[list[Entry], bool]:
        """Also return whether it is overdue. Such a page takes in all that is, and is thinned."""
        if time.time() - self.progress.throttled_last > _THROTTLE_MEMORY:  # an outage's backlog is sent whole
            self.progress.throttled_since = None
        since, cutoff = self.progress.throttled_since, time.time() - self._thin_after
        searching = self.progress.position < self.progress.suspect
        page: list[Entry] = []
        overdue = False
        room, values, size = self._room(), 0, 0
        for entry in self._journal.entries_after(self._sent) if room > 0 else ():
            late = since is not None and max(since, entry.queued) < cutoff and not searching
            overdue |= late
            most = _LARGEST_THINNED_PAGE if late else self._backend.window
            if page and (values + len(entry.data) > most or size > _PAGE_BYTES or (len(page) >= room and not late)):
                break
            page.append(entry)
            values += len(entry.data)
            size += sum(len(value) for value in entry.data.values() if isinstance(value, str))
            size += sum(
                _PAGE_BYTES // _PAGE_MEDIA * len(value) for value in entry.data.values() if isinstance(value, list)
            )
        else:
            if not page and self.progress.position >= self._sent:
                self.progress.throttled_since = None
        return page, overdue

    def _describe(self, state: RunState, *, ending: bool) -> Description | None:
        revision, when = self._described
        if not ending and (revision == state.revision or time.monotonic() - when < _DESCRIBE_EVERY):
            return None
        reader = Reader(self._journal)
        summary = reader.chosen_summary()
        if state.attempts > 1 or (state.failure and state.settled):
            failure = state.failure if state.settled else None
            summary["ranklog/state"] = state.state if state.settled else "running"
            summary["ranklog/failure"] = failure.headline if failure else "none"
            summary["ranklog/attempts"] = state.attempts
        if any(not raised.finding.quiet for raised in self._journal.alerts_after(0)):
            summary["ranklog/alerts"] = ", ".join(state.trouble) or "none"
        if thinned := self.progress.thinned + sum(count for _, count in self._thinned):
            summary["ranklog/thinned_values"] = thinned
        latest = {
            key: value
            for key, value in (reader.latest if ending else {}).items()
            if reader.rules[key].summary == "last" and not isinstance(value, list)
        }
        return Description(
            state.spec, reader.config(), latest, summary, reader.environment(), dict(reader.rules.axes.patterns)
        )

    def _narrow_down(self, error: RejectedError) -> None:
        """Halve the entries in doubt. Once it is a single one, pass over it and count its values."""
        progress = self.progress
        last = max(self._sent, self._pending_to)
        self._pending_to, self._closing = 0, None
        if last - progress.position > 1:
            progress.suspect, progress.window = last, (last - progress.position) // 2
        elif last > progress.position:
            with self._journal.transaction():
                progress.rejected += len(next(self._journal.entries_after(progress.position)).data)
            progress.position = progress.skipped_to = last
            progress.suspect, progress.last_refusal = 0, f"one row: {error}"
        self._sent = progress.position

    def _store(self) -> None:
        if (encoded := msgspec.json.encode(self.progress)) != self._saved:
            self._save(self.progress)
            self._saved = encoded
