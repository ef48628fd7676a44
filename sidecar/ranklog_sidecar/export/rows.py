"""Sends the export log's rows a page at a time, and keeps count of what has arrived."""

import math
import time
from collections.abc import Callable, Iterable, Iterator

from ranklog._contract.records import BESIDE, Media, RowValue

from ..backends.interface import BusyError, Connection, Direct, RejectedError
from ..model.reduce import shown
from ..model.roster import Roster
from ..model.runtime import Runtime
from ..store.journal import Entry, Journal
from ..store.ledger import THINNED
from ..store.progress import Progress
from .accounting import Accountant
from .thinning import thin

_MOST_UNCONFIRMED = 50_000
_MOST_UNCONFIRMED_WHILE_THROTTLED = 2000
_LARGEST_THINNED_PAGE = 200_000
_THROTTLE_MEMORY = 400.0  # longer than any pause between two tries
_PAGE_MEDIA = 32
_PAGE_BYTES = 4 * 2**20
_REFUSED_ROW = "the backend refused their row"
_REFUSED_MEDIA = "the backend took their row only without its media"


class RowExport:
    """The metrics of one run, on their way to one backend."""

    def __init__(
        self, journal: Journal, connection: Connection, progress: Progress, accountant: Accountant, thin_after: float
    ) -> None:
        self._accountant = accountant
        self._journal = journal
        self._connection = connection
        self._progress = progress
        self._thin_after = thin_after
        self._carry_media = not isinstance(connection, Direct)
        self._takes_originals = journal.state().spec.written_for in (None, progress.backend)
        self._pending_to = 0
        if connection.starts_over:
            progress.skipped_to = 0
        self.sent = max(connection.open(progress.position), progress.skipped_to)
        self.confirm(self.sent)  # an earlier error stands until something has arrived
        progress.position = self.sent
        accountant.resume_at(self.sent)

    @property
    def searching(self) -> bool:
        """The vendor has refused something, and the rows in doubt go in small groups."""
        return self._progress.position < self._progress.suspect

    def next_page(self) -> tuple[list[Entry], bool]:
        """Also return whether it is overdue. Such a page takes in all that is, and is thinned."""
        progress = self._progress
        if time.time() - progress.throttled_last > _THROTTLE_MEMORY:  # an outage's backlog is sent whole
            progress.throttled_since = None
        since = progress.throttled_since
        cutoff = time.time() - self._thin_after
        page: list[Entry] = []
        overdue = False
        room = self._room()
        values = 0
        size = 0
        waiting = self._journal.entries_after(self.sent) if room > 0 else ()
        for entry in waiting:
            late = since is not None and max(since, entry.queued) < cutoff and not self.searching
            overdue |= late
            most = _LARGEST_THINNED_PAGE if late else self._connection.window
            if page and (values + len(entry.data) > most or size > _PAGE_BYTES or (len(page) >= room and not late)):
                break
            entry = self._with_or_without_media(entry)
            page.append(entry)
            values += len(entry.data) or 1
            size += sum(map(_bytes_of, entry.data.values()))
        else:
            if not page and progress.position >= self.sent:
                progress.throttled_since = None
        return list(self.filled_in(page)) if page else [], overdue

    def filled_in(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        return filled_in(self._journal, entries)

    def as_shown(self, entry: Entry) -> Entry:
        return entry if self._takes_originals else without_originals(entry)

    def send(self, page: list[Entry], *, overdue: bool, save: Callable[[], None]) -> None:
        """What the page lacks is saved first, since a kill may come between its arrival and its confirmation."""
        self._pending_to = page[-1].number
        try:
            entries = self._thin(page) if overdue else page
            entries = [self._strip(entry) if entry.number == self._progress.bare else entry for entry in entries]
            self._connection.screen(entries)
            save()
            self._connection.send(entries)
        except Exception as error:
            self._connection.refusals.clear()  # they come again with the page
            if isinstance(error, BusyError):
                self._accountant.forget_after(self.sent)
            raise
        self.sent = page[-1].number
        self._accountant.collect_refusals(page[-1])

    def confirm(self, position: int) -> None:
        progress = self._progress
        if position > progress.position:
            progress.position = position
            progress.error = None

    def narrow_down(self, error: RejectedError) -> None:
        """Halve the entries in doubt. One that is refused even alone loses its media, or else is passed over."""
        progress = self._progress
        last = max(self.sent, self._pending_to)
        self._pending_to = 0
        doubted = last - progress.position
        self._accountant.forget_after(progress.position)
        if doubted == 1 and self.searching:
            with self._journal.transaction():
                entry = self._with_or_without_media(next(self._journal.entries_after(progress.position)))
            if progress.bare != last and 0 < len(_without_media(entry).data) < len(entry.data):
                progress.last_refusal = f"the media at step {entry.step}: {error}"
                progress.bare = last
            else:
                self._accountant.leave_out(entry, entry.data, _REFUSED_ROW, f"step {entry.step}: {error}")
                progress.last_refusal = f"one row: {error}"
                progress.position = progress.skipped_to = last
                progress.suspect = 0
            progress.unexplained = 0
        else:
            if not (self.searching or error.can_go_on):
                progress.unexplained += 1
            progress.suspect = last
            progress.window = max(1, doubted // 2)
        self.sent = progress.position

    def _thin(self, page: list[Entry]) -> list[Entry]:
        entries = thin(page, self._connection.window)
        kept = {entry.number: entry.data for entry in entries}
        for entry in page:
            self._accountant.leave_out(entry, entry.data.keys() - kept.get(entry.number, {}).keys(), THINNED)
        return entries

    def _strip(self, entry: Entry) -> Entry:
        bare = _without_media(entry)
        self._accountant.leave_out(entry, entry.data.keys() - bare.data.keys(), _REFUSED_MEDIA)
        return bare

    def _with_or_without_media(self, entry: Entry) -> Entry:
        entry = self.as_shown(entry)
        return entry if self._carry_media else _without_media(entry)

    def _room(self) -> int:
        """How many more entries may be on their way."""
        progress = self._progress
        if progress.destination.offline:
            return _MOST_UNCONFIRMED
        most = _MOST_UNCONFIRMED_WHILE_THROTTLED if progress.throttled_since else _MOST_UNCONFIRMED
        return (progress.window if self.searching else most) - (self.sent - progress.position)


def filled_in(journal: Journal, entries: Iterable[Entry]) -> Iterator[Entry]:
    runtime = Runtime(Roster(journal.writers()))
    state = journal.state()
    # An earlier release noted only the first given step of the whole run.
    is_by_attempt = state.numbering.first_given is None or state.numbering.first_given >= min(
        state.numbering.given_from.values(), default=math.inf
    )
    for entry in entries:
        attempt = runtime.attempt_at(entry.time)
        given = state.numbering.given_from.get(attempt) if is_by_attempt else state.numbering.first_given
        counted = given is None or entry.step < given
        revises = any(entry.number > after and entry.step <= upto for after, upto in state.numbering.renumbered)
        yield entry._replace(runtime=runtime.at(entry.time), counted=counted, attempt=attempt, revises=revises)


def without_originals(entry: Entry) -> Entry:
    """For another backend than the one that the script was written for."""
    return entry._replace(data={key: shown(value) for key, value in entry.data.items() if not key.startswith(BESIDE)})


def _bytes_of(value: RowValue) -> int:
    """What it counts as in a page."""
    if isinstance(value, list):
        return sum(_PAGE_BYTES // _PAGE_MEDIA if item.content else _bytes_of_text(item) for item in value)
    return len(value) if isinstance(value, str) else 0


def _bytes_of_text(item: Media) -> int:
    return len(item.original.json) if item.original else _PAGE_BYTES // _PAGE_MEDIA


def _without_media(entry: Entry) -> Entry:
    if list not in map(type, entry.data.values()):
        return entry
    return entry._replace(data={key: value for key, value in entry.data.items() if type(value) is not list})
