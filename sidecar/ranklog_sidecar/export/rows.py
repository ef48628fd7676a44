"""Sends the export log's rows a page at a time, and keeps count of what has arrived."""

import time
from collections import deque
from collections.abc import Iterable, Iterator

from ..backends.interface import Connection, Direct, RejectedError
from ..model.roster import Roster
from ..model.runtime import Runtime
from ..store.journal import Entry, Journal
from ..store.progress import Progress
from .thinning import thin

_MOST_UNCONFIRMED = 50_000
_MOST_UNCONFIRMED_WHILE_THROTTLED = 2000
_LARGEST_THINNED_PAGE = 200_000
_THROTTLE_MEMORY = 400.0  # longer than any pause between two tries
_PAGE_MEDIA = 32
_PAGE_BYTES = 4 * 2**20


class Rows:
    """The metrics of one run, on their way to one backend."""

    def __init__(self, journal: Journal, connection: Connection, progress: Progress, thin_after: float) -> None:
        self._journal = journal
        self._connection = connection
        self._progress = progress
        self._thin_after = thin_after
        self._carry_media = not isinstance(connection, Direct)
        self._pending_to = 0
        self._thinned: deque[tuple[int, int]] = deque()
        """(last entry, values left out) of each thinned page that is not confirmed yet."""
        if connection.starts_over:
            progress.skipped_to = 0
        self.sent = max(connection.open(progress.position), progress.skipped_to)
        self.confirm(self.sent)  # an earlier error stands until something has arrived
        progress.position = self.sent

    @property
    def searching(self) -> bool:
        """The vendor has refused something, and the rows in doubt go in small groups."""
        return self._progress.position < self._progress.suspect

    @property
    def thinned(self) -> int:
        return self._progress.thinned + sum(count for _, count in self._thinned)

    def next_page(self) -> tuple[list[Entry], bool]:
        """Also return whether it is overdue. Such a page takes in all that is, and is thinned."""
        progress = self._progress
        if time.time() - progress.throttled_last > _THROTTLE_MEMORY:  # an outage's backlog is sent whole
            progress.throttled_since = None
        since, cutoff = progress.throttled_since, time.time() - self._thin_after
        page: list[Entry] = []
        overdue = False
        room, values, size = self._room(), 0, 0
        for entry in self._journal.entries_after(self.sent) if room > 0 else ():
            late = since is not None and max(since, entry.queued) < cutoff and not self.searching
            overdue |= late
            most = _LARGEST_THINNED_PAGE if late else self._connection.window
            if page and (values + len(entry.data) > most or size > _PAGE_BYTES or (len(page) >= room and not late)):
                break
            page.append(entry := self._as_sent(entry))
            values += len(entry.data) or 1
            size += sum(len(value) for value in entry.data.values() if isinstance(value, str))
            size += sum(
                _PAGE_BYTES // _PAGE_MEDIA * len(value) for value in entry.data.values() if isinstance(value, list)
            )
        else:
            if not page and progress.position >= self.sent:
                progress.throttled_since = None
        return list(self.filled_in(page)) if page else [], overdue

    def filled_in(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        return filled_in(self._journal, entries)

    def send(self, page: list[Entry], *, overdue: bool) -> None:
        entries = thin(page, self._connection.window) if overdue else page
        self._pending_to = page[-1].number
        self._connection.send(entries)
        self.sent = page[-1].number
        if left_out := sum(len(entry.data) for entry in page) - sum(len(entry.data) for entry in entries):
            self._thinned.append((self.sent, left_out))

    def confirm(self, position: int) -> None:
        progress = self._progress
        if position > progress.position:
            progress.position, progress.error = position, None
        while self._thinned and self._thinned[0][0] <= position:
            progress.thinned += self._thinned.popleft()[1]

    def narrow_down(self, error: RejectedError) -> None:
        """Halve the entries in doubt. One that is refused even alone loses its media, or else is passed over."""
        progress = self._progress
        last, self._pending_to = max(self.sent, self._pending_to), 0
        doubted = last - progress.position
        if doubted == 1 and self.searching:
            with self._journal.transaction():
                entry = self._as_sent(next(self._journal.entries_after(progress.position)))
            rest = _without_media(entry).data
            if 0 < len(rest) < len(entry.data):
                progress.refuse(f"the media at step {entry.step}: {error}", len(entry.data) - len(rest))
                progress.bare = last
            else:
                progress.refuse(f"one row: {error}", len(entry.data))
                progress.position = progress.skipped_to = last
                progress.suspect = 0
            progress.unexplained = 0
        else:
            progress.unexplained += not (self.searching or error.can_go_on)
            progress.suspect, progress.window = last, max(1, doubted // 2)
        self.sent = progress.position

    def _as_sent(self, entry: Entry) -> Entry:
        return entry if self._carry_media and entry.number != self._progress.bare else _without_media(entry)

    def _room(self) -> int:
        """How many more entries may be on their way."""
        progress = self._progress
        if progress.destination.offline:
            return _MOST_UNCONFIRMED
        most = _MOST_UNCONFIRMED_WHILE_THROTTLED if progress.throttled_since else _MOST_UNCONFIRMED
        return (progress.window if self.searching else most) - (self.sent - progress.position)


def filled_in(journal: Journal, entries: Iterable[Entry]) -> Iterator[Entry]:
    runtime, given = Runtime(Roster(journal.writers())), journal.state().first_given
    for entry in entries:
        counted = given is None or entry.step < given
        yield entry._replace(runtime=runtime.at(entry.time), counted=counted, attempt=runtime.attempt_at(entry.time))


def _without_media(entry: Entry) -> Entry:
    if list not in map(type, entry.data.values()):
        return entry
    return entry._replace(data={key: value for key, value in entry.data.items() if type(value) is not list})
