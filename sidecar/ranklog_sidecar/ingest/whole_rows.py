"""Gives each record its step by W&B's rule, and says which rows are whole.

Rank 0's committed calls count the steps, through all of its processes and attempts. Another rank's k-th value of a key
joins rank 0's k-th, so it waits in the journal until that has come. Every method runs inside the caller's transaction.
"""

import bisect
import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec import structs

from ranklog._contract.records import LARGEST_STEP, Stepped

from ..model.roster import Roster
from ..model.writer import Place, Writer
from ..store.journal import FIRST_STEP, Journal, OpenStep, RunState
from .attachments import PendingFiles

_PAGE = 2000
_MOMENT = 3.0  # ranks that log at all do so this soon after one another
_PATIENCE = 300.0  # with a rank 0 that logs, but is late


class WholeRows:
    """Places the records of one run."""

    def __init__(self, journal: Journal, state: RunState, files: PendingFiles) -> None:
        self.behind = False
        """More records can be placed than one commit takes."""
        self._journal = journal
        self._state = state
        self._files = files
        self._waiting = dict.fromkeys(journal.unplaced_writers(), FIRST_STEP)
        """By writer: the row that its first waiting record would take by its own count."""
        self._began: dict[int, float] = {}
        """When each attempt's first row was seen."""

    @property
    def any_waiting(self) -> bool:
        return bool(self._waiting)

    def take(self, writer: Writer, record: Stepped, now: float) -> bool:
        """Return True if the record has its step. Otherwise `release` gives it back."""
        if writer.hello.rank == 0:
            self._lead(writer, record)
        elif record.counted or writer.number in self._waiting:
            self._journal.add_unplaced(writer.number, now, record)
            self._waiting.setdefault(writer.number, FIRST_STEP)
            return False
        else:
            _move(writer, record.step, record.step).last.update(dict.fromkeys(record.data, record.step))
        return True

    def release(self, roster: Roster, now: float, grace: float) -> Iterator[tuple[Writer, Stepped]]:
        """The waiting records whose rows are known by now. Rank 0's points must be in the journal."""
        self.behind = False
        leaders: dict[int, _Leader] = {}
        for number in list(self._waiting):
            writer, attempt = roster.writers[number], roster.sources[number].attempt
            if attempt not in leaders:
                leaders[attempt] = _Leader(self._journal, roster, attempt)
            placed: list[Stepped] = []
            del self._waiting[number]
            with contextlib.closing(self._journal.unplaced(number)) as records:
                for arrived, record in records:
                    full = len(placed) >= _PAGE
                    if full or not (parts := self._follow(writer, record, leaders[attempt], now - arrived, grace)):
                        self._waiting[number] = self._own_row(writer, record, leaders[attempt])
                        self.behind |= full
                        break
                    placed += parts
            if placed:
                self._journal.delete_unplaced(number, placed[-1].serial)
            yield from ((writer, record) for record in placed)

    def is_whole(self, roster: Roster, now: float, grace: float, horizon: float) -> Callable[[OpenStep], bool]:
        """A test for open rows. Those that were opened by the `horizon` have waited out the grace."""
        live = [writer for writer in roster.current.values() if writer.ending is None]
        last = roster.writers.get(self._state.last_writer)
        # What is sure to come is always waited for, since a backend may take no row twice.
        sure = [step - 1 for step in (*self._waiting.values(), *self._files.steps(roster.writers))]
        if last and last.place and last.ending is None and last.whole_to != last.place.step:
            sure.append(last.place.step - 1)
        limit = min(sure, default=math.inf)
        logging = {writer.hello.rank: to for writer in live if (to := writer.whole_to) is not None}
        leader = max(logging.get(0, math.inf), last.place.step if last and last.place else FIRST_STEP)
        ranks = min(logging.values(), default=math.inf)
        if self._state.last_writer or logging:
            began = self._began.setdefault(len(roster.attempts), now)
            heard = (now if w.status.quiet else w.caught_up for w in live if w.place is None)
            absent = len(roster.current) < roster.world_size and now < began + grace
            if absent or min(heard, default=math.inf) < began + min(grace, _MOMENT):
                ranks = -math.inf

        def test(row: OpenStep) -> bool:
            if row.step > limit or (row.step > leader and now - row.opened < _PATIENCE):
                return False
            return row.step <= ranks or row.opened <= horizon

        return test

    def _lead(self, writer: Writer, record: Stepped) -> None:
        state, place, own = self._state, writer.place, record.step
        if not record.counted:
            state.first_given = own if state.first_given is None else min(own, state.first_given)
        elif place and (own, writer.number) == (place.own, state.last_writer):
            record.step = place.step
        else:
            step = max(place.counted_on(own) if place else own, state.last_row + 1, state.closed_row + 1)
            record.step = min(step, LARGEST_STEP)
        record.counted = False
        state.last_row, state.last_writer = max(state.last_row, record.step), writer.number
        _move(writer, own, record.step).last.update(dict.fromkeys(record.data, record.step))

    def _follow(self, writer: Writer, record: Stepped, leader: "_Leader", waited: float, grace: float) -> list[Stepped]:
        """The record at its row, or its parts at theirs. Empty if it must wait."""
        place = writer.place or Place(record.step - 1, FIRST_STEP)
        if not record.counted:
            _move(writer, record.step, record.step).last.update(dict.fromkeys(record.data, record.step))
            return [record]
        again = {key: place.row[key] for key in record.data if key in place.row and place.own == record.step}
        partners = {key: leader.partner(place, key) for key in record.data if key not in again}
        own_row = self._own_row(writer, record, leader)
        missing = [key for key, row in partners.items() if row is None and (leader.logs(key) or key not in place.ahead)]
        if missing and leader.may_yet_log(own_row, waited, grace):
            return []

        # Rank 0 may log a key such as the epoch in other calls too, so a call's keys keep together where they can.
        row = max((step for step in (*partners.values(), *again.values()) if step is not None), default=own_row)
        parts = defaultdict(list)
        if writer.place is None:
            writer.place = place
        _move(writer, record.step, row)
        for key in record.data:
            if key in again:
                step = again[key]
            elif (partner := partners[key]) is None:
                step, place.ahead[key] = row, place.ahead.get(key, 0) + 1
            else:
                step = place.last[key] = row if leader.next_row(key, row - 1) == row else partner
            place.row[key] = step
            parts[step].append(key)
        return [
            structs.replace(record, step=step, data={key: record.data[key] for key in keys}, counted=False)
            for step, keys in parts.items()
        ]

    def _own_row(self, writer: Writer, record: Stepped, leader: "_Leader") -> int:
        if not record.counted:
            return record.step
        if writer.place and writer.place.own == record.step:
            return writer.place.step
        step = writer.place.counted_on(record.step) if writer.place else max(record.step, leader.first_row)
        return min(max(step, self._state.closed_row + 1), LARGEST_STEP)


class _Leader:
    """Rank 0 of one attempt, and the rows in which it has logged each key. Valid for one commit."""

    def __init__(self, journal: Journal, roster: Roster, attempt: int) -> None:
        self._journal = journal
        self._writer = roster.attempts[attempt - 1].get(0) if attempt <= len(roster.attempts) else None
        self._place = self._writer.place if self._writer else None
        self._ended = attempt < len(roster.attempts) or bool(self._writer and self._writer.ending)
        self._rows: dict[str, list[int]] = {}
        self._read: tuple[int, int] = 0, 0
        """The rows above are those after the first of these steps, up to the second."""

    @property
    def first_row(self) -> int:
        return self._place.first if self._place else 0

    def logs(self, key: str) -> bool:
        return bool(self._place and key in self._place.last)

    def may_yet_log(self, row: int, waited: float, grace: float) -> bool:
        if self._ended or self._writer is None or self._writer.status.quiet:
            return not self._ended and waited < (grace if self._writer is None else 0)
        has_passed = self._place is not None and self._place.step >= row
        return waited < (grace if has_passed else max(grace, _PATIENCE))

    def partner(self, place: Place, key: str) -> int | None:
        """The row that another rank's next value joins. Those of values that went ahead are passed over."""
        while (row := self.next_row(key, place.last.get(key, FIRST_STEP))) is not None and place.ahead.get(key):
            place.last[key] = row
            place.ahead[key] -= 1
        return row

    def next_row(self, key: str, after: int) -> int | None:
        while self._writer and self._place and after < self._place.last.get(key, FIRST_STEP):
            after = max(after, self.first_row - 1)
            if not self._read[0] <= after < self._read[1] and not self._read_page(self._writer, after):
                break  # it is media whose content is still on its way
            rows = self._rows.get(key, [])
            if (index := bisect.bisect_right(rows, after)) < len(rows):
                return rows[index]
            after = self._read[1]
        return None

    def _read_page(self, writer: Writer, after: int) -> bool:
        self._rows, self._read = {}, (after, after)
        for step, points in itertools.islice(self._journal.points_after(after, [writer.number]), _PAGE):
            self._read = after, step
            for key in {key for point in points for key in point.data}:
                self._rows.setdefault(key, []).append(step)
        return bool(self._rows)


def _move(writer: Writer, own: int, step: int) -> Place:
    place = writer.place = writer.place or Place(own, step)
    if place.first == FIRST_STEP:
        place.first = step
    if place.own != own:
        place.row = {}
    place.own, place.step = own, step
    return place
