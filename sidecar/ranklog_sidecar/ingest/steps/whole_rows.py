"""Gives the records of a run of whole rows their steps as they arrive, and says which rows are whole.

Another rank's record waits in the journal for the one of rank 0's that it joins. A run must also be live when rank 0
never logs that key, so the wait has an end. Should rank 0 log it after all, `place_again` mends the rows at the end.
Every method runs inside the caller's transaction.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from ranklog._contract.records import Attachments, Record, Stepped, Values

from ...model.reduce import OWN_COUNT, Point
from ...model.roster import LOWER_RANK_WAIT, Roster
from ...model.writer import Writer
from ...store.journal import FIRST_STEP, LAST_STEP, Journal, OpenStep, RunState, WaitingCalls
from ..attachments import PendingFiles
from ..rows.cells import Cells
from . import placing_again
from .moves import Mover
from .row_rule import Leader, LogCall, RowRule, call_in, rank_0_of

if TYPE_CHECKING:
    from ...model.columns.block import Block
    from ...model.columns.parsing import Parsed
    from ...model.columns.stretches import Stretch

_PAGE = 2000
_MOST_IN_STRETCHES = 50_000
_LEAST_FOR_A_STRETCH = 12
_HIGHER_RANK_WAIT = 10.0  # for the first value of a rank above one that logs
_PATIENCE = 300.0  # with a rank 0 that has called the tracker, but is late


class _Patience(NamedTuple):
    """What decides how long a call waits, while the run goes on."""

    arrived: float
    now: float
    grace: float


class WholeRows:
    """A `StepAssigner`."""

    def __init__(self, journal: Journal, state: RunState, cells: Cells, files: PendingFiles) -> None:
        self._behind = False
        """More records can be placed than one commit takes."""
        self._cells = cells
        self._points: list[Point] = []
        self._blocks: list[Block] = []
        """These two have their rows."""
        self._stretches: deque[Stretch] = deque()
        """The batch's, until the records before them have been taken."""
        self._journal = journal
        self._state = state
        self._files = files
        self._waiting = dict.fromkeys(journal.unplaced_writers(), FIRST_STEP)
        """By writer: the row that its first waiting record would take by its own count."""
        self._fresh: defaultdict[int, list[Stepped | Stretch]] = defaultdict(list)
        """By writer: what this commit has brought. Most of it is placed at once, and so never waits in the journal."""
        self._began: dict[int, float] = {}
        """When each attempt's first record was seen."""
        self._lent: dict[tuple[int, str], int] = {}
        """By writer and key: the last open row that took a value whose own row had closed."""
        if (
            state.numbering.closed_row >= 0 and not state.numbering.highest_rows
        ):  # up to format 3, a journal did not keep them
            state.numbering.highest_rows = {2 * state.attempts: state.numbering.closed_row}
        self.regroup(cells.keys.roster)

    @property
    def has_unplaced_calls(self) -> bool:
        return bool(self._waiting)

    def regroup(self, roster: Roster) -> None:
        self._rule = RowRule(self._state, roster)
        self._roster = roster
        self._has_guests = any(writer.hello.role == "guest" for writer in roster.writers.values())

    def take_blocks(self, writer: Writer, blocks: Sequence[Parsed], now: float) -> bool:
        from ...model.columns.stretches import Stretch, in_call_order

        is_a_rank = writer.hello.run.whole_rows and not self._roster.sources[writer.number].is_helper
        is_a_rank &= writer.hello.role == "rank"
        stretches = in_call_order([Stretch(*parsed) for parsed in blocks]) if is_a_rank else None
        self._stretches.extend(stretches or ())
        return stretches is not None

    def take(self, writer: Writer, record: Stepped, keys: tuple[str, ...], size: int, now: float) -> None:
        while self._stretches and self._stretches[0].serial < record.serial:
            stretch = self._stretches.popleft()
            before, after = stretch.cut(stretch.count_before(record.serial))
            self._take_stretch(writer, before, now)
            self._stretches.extendleft([after] if len(after) else [])
        self._take_record(writer, record, now)

    def end_batch(self, writer: Writer, now: float, *, sent_all: bool) -> None:
        while self._stretches:
            self._take_stretch(writer, self._stretches.popleft(), now)
        self._points += self._files.release(writer, sent_all=sent_all)

    def add_to_cells(self, now: float, grace: float) -> Collection[Writer]:
        """First what has its step, and then what the other ranks logged for the rows that rank 0 has now given it."""
        self._add_placed(now)
        self._behind = False
        leaders: dict[int, Leader] = {}
        joined = []
        for number in sorted(self._waiting, key=self._roster.sources.__getitem__):
            writer = self._roster.writers[number]
            attempt = self._roster.sources[number].attempt
            if attempt not in leaders:
                leaders[attempt] = self._live_leader(attempt)
            del self._waiting[number]
            if self._place_waiting(writer, leaders[attempt], now, grace):
                self._points += self._files.release(writer)
                writer.progressed = now
                joined.append(writer)
        self._add_placed(now)
        return joined

    def sweep(self, now: float, grace: float, horizon: float) -> bool:
        return self._cells.sweep_in_order(now, self._is_whole(now, grace, horizon)) or self._behind

    def _take_record(self, writer: Writer, record: Stepped, now: float) -> None:
        call = _call_of(record)
        if self._must_wait(writer, record, now):
            return
        if writer.hello.rank == 0:
            record.step = self._rule.lead(writer, call)
        else:
            self._rule.follow_given(writer, call)
        _mark_placed(record, call)
        self._keep(writer, record)

    def _take_stretch(self, writer: Writer, stretch: Stretch, now: float) -> None:
        if len(stretch) < _LEAST_FOR_A_STRETCH:
            for record in stretch.calls():
                self._take_record(writer, record, now)
        elif not self._must_wait(writer, stretch, now):
            self._keep_block(writer, self._rule.place_ends(writer, stretch))

    def _must_wait(self, writer: Writer, calls: Stepped | Stretch, now: float) -> bool:
        """Another rank's counted calls wait for `add_to_cells`, and so does all that comes behind them."""
        if writer.hello.role != "guest":
            self._began.setdefault(self._roster.sources[writer.number].attempt, now)
        if writer.hello.rank == 0 or not (calls.counted or writer.number in self._waiting):
            return False
        self._fresh[writer.number].append(calls)
        self._waiting.setdefault(writer.number, FIRST_STEP)
        return True

    def _keep(self, writer: Writer, record: Stepped) -> None:
        if isinstance(record, Attachments):
            self._files.add(writer, record)
        else:
            writer.step = record.step
            place = record.step, writer.number, record.serial, record.time
            weight = record.weight if isinstance(record, Values) else 1.0
            self._points.append(Point(*place, weight, record.data, tuple(record.data), axes=record.axes))

    def _keep_block(self, writer: Writer, block: Block) -> None:
        writer.step = block.last
        self._blocks.append(block)

    def _add_placed(self, now: float) -> None:
        placed = (self._points, self._blocks)
        self._points = []
        self._blocks = []
        self._cells.add(*placed, now)

    def _place_waiting(self, writer: Writer, leader: Leader, now: float, grace: float) -> bool:
        """A writer's calls, up to the first that must wait on. Return whether there were any before that."""
        number = writer.number
        is_over = self._roster.is_over(now, grace)
        fresh = iter(self._fresh.pop(number, []))
        points = len(self._points)
        blocks = len(self._blocks)
        last_taken: int | None = None
        left: list[Stepped | Stretch] = []
        arrived = now
        has_placed = False
        with contextlib.closing(self._journal.unplaced(number)) as stored:
            for arrived, calls in itertools.chain(_restored(number, stored), ((now, each) for each in fresh)):
                in_blocks = sum(map(len, self._blocks[blocks:]))
                is_full = len(self._points) - points >= _PAGE or in_blocks >= _MOST_IN_STRETCHES
                self._behind |= is_full
                patience = None if is_over else _Patience(arrived, now, grace)
                left = [calls] if is_full else self._place(writer, calls, leader, patience)
                has_placed |= not (left and left[0] is calls)
                last_taken = calls.serial
                if left:
                    self._waiting[number] = self._rule.own_row(writer, _first_call(left[0]), leader)
                    break
        if last_taken is not None:
            self._journal.delete_unplaced(number, last_taken)
        for since, calls in [*((arrived, each) for each in left), *((now, each) for each in fresh)]:
            self._journal.add_unplaced(number, since, _stored(calls))
        return has_placed

    def _place(
        self, writer: Writer, calls: Stepped | Stretch, leader: Leader, patience: _Patience | None
    ) -> list[Stepped | Stretch]:
        """Return what is left of them."""
        if isinstance(calls, Record):
            call = _call_of(calls)
            partners = self._rule.partners(writer, call, leader)
            if patience and self._waits(writer, call, leader, partners, patience):
                return [calls]
            for record in self._follow(writer, calls, leader, partners):
                self._keep(writer, record)
            return []
        if not calls.counted:
            self._keep_block(writer, self._rule.place_ends(writer, calls))
            return []
        while len(calls) and (rows := self._rule.partners_of(writer, calls, leader)) is not None and len(rows):
            joining, calls = calls.cut(len(rows))
            self._keep_block(writer, self._rule.follow_all(writer, joining, leader, rows))
        if not len(calls):
            return []
        first = call_in(calls, 0)
        if patience and self._waits(writer, first, leader, self._rule.partners(writer, first, leader), patience):
            return [calls]
        for index, record in enumerate(calls.calls()):
            if self._place(writer, record, leader, patience):
                _, waiting = calls.cut(index)
                return [waiting]
        return []

    def _waits(
        self, writer: Writer, call: LogCall, leader: Leader, partners: dict[str, int | None], patience: _Patience
    ) -> bool:
        if not _lacks_a_partner(writer, partners, leader):
            return False
        return patience.now < self._deadline(writer, call, leader, patience.arrived, patience.grace)

    def _is_whole(self, now: float, grace: float, horizon: float) -> Callable[[OpenStep], bool]:
        """A test for open rows. Those that were opened by the `horizon` have waited out the grace."""
        roster = self._roster
        last = roster.writers.get(self._state.numbering.last_writer)
        live = [writer for writer in roster.current.values() if writer.ending is None]
        whole_to = {writer.hello.rank: row for writer in live if (row := writer.whole_to) is not None}
        sure_to = self._sure_to(now, grace)
        waiting_from = min(self._waiting.values(), default=math.inf)
        leader_to = max(whole_to.get(0, math.inf), last.place.step if last and last.place else FIRST_STEP)
        ranks_to = min(whole_to.values(), default=math.inf)
        awaits_ranks = self._awaits_first_values(live, now, grace)

        def test(row: OpenStep) -> bool:
            if awaits_ranks or row.step > sure_to:
                return False
            if row.step >= waiting_from and (self._behind or row.opened > horizon - grace):
                return False
            if row.step > leader_to and now - row.opened < _PATIENCE:
                return False
            return row.step <= ranks_to or row.opened <= horizon

        return test

    def place_again(self, mover: Mover) -> None:
        placing_again.place_again(self._journal, self._roster, self._rule, mover)

    def _follow(
        self, writer: Writer, record: Stepped, leader: Leader, partners: dict[str, int | None]
    ) -> list[Stepped]:
        """The record at its row, or its parts at theirs."""
        call = _call_of(record)
        keys_by_row = defaultdict(list)
        for key, row in self._rule.follow(writer, call, leader, partners).items():
            is_alone = call.counted and partners[key] is None
            keys_by_row[self._open_row_for(writer, key, row) if is_alone else row].append(key)
        _mark_placed(record, call)
        return [
            structs.replace(record, step=row, data={key: record.data[key] for key in keys})
            for row, keys in keys_by_row.items()
        ]

    def _open_row_for(self, writer: Writer, key: str, row: int) -> int:
        """A rank that logs less often than rank 0 counts rows that W&B has passed, so an open one carries its value."""
        state = self._state
        passed = max(state.numbering.closed_row, self._lent.get((writer.number, key), FIRST_STEP))
        still_open = self._cells.open_after(passed, 1) if row <= passed else []
        if not still_open or still_open[0].step > state.numbering.last_row:
            return row
        self._lent[writer.number, key] = still_open[0].step
        state.numbering.needs_new_steps = True
        return still_open[0].step

    def _live_leader(self, attempt: int) -> Leader:
        writer = rank_0_of(self._roster, attempt)
        if writer is None or writer.ending or writer.whole_to is None or attempt < len(self._roster.attempts):
            return Leader(self._journal, writer)
        uploading_from = min(self._files.steps(self._roster.writers), default=LAST_STEP)
        return Leader(self._journal, writer, min(writer.whole_to, uploading_from - 1))

    def _deadline(self, writer: Writer, call: LogCall, leader: Leader, arrived: float, grace: float) -> float:
        """Until when a call waits for rank 0 to log its keys."""
        attempt = self._roster.sources[writer.number].attempt
        if attempt < len(self._roster.attempts) or (leader.writer and leader.writer.ending):
            return -math.inf
        if leader.place is None:
            has_called = leader.writer is not None and not leader.writer.status.quiet
            return self._began.setdefault(attempt, arrived) + max(grace, _PATIENCE if has_called else LOWER_RANK_WAIT)
        has_passed = leader.place.step >= self._rule.own_row(writer, call, leader)
        return arrived + (grace if has_passed else max(grace, _PATIENCE))

    def _sure_to(self, now: float, grace: float) -> float:
        """What is sure to come is always waited for, since a backend may take no row twice."""
        roster = self._roster
        limits: list[float] = [step - 1 for step in self._files.steps(roster.writers)]
        last = roster.writers.get(self._state.numbering.last_writer)
        if last and last.place and last.ending is None and last.whole_to != last.place.step:
            limits.append(last.place.step - 1)
        if self._has_guests and not roster.is_over(now, grace):
            # A guest's row beyond the ranks' would make W&B pass over all of theirs up to it.
            own = (w.place.step for w in roster.writers.values() if w.place and w.hello.role != "guest")
            limits.append(max(own, default=-1))
        return min(limits, default=math.inf)

    def _awaits_first_values(self, live: list[Writer], now: float, grace: float) -> bool:
        """At an attempt's start, nothing tells a rank that is late from one that will never log."""
        roster = self._roster
        logging = [rank for rank, writer in roster.current.items() if writer.place]
        if not logging or roster.is_over(now, grace):
            return False
        began = self._began.setdefault(len(roster.attempts), now)
        has_said = [now if w.status.quiet else w.caught_up for w in live if w.place is None]
        if min(has_said, default=math.inf) < began + min(grace, _HIGHER_RANK_WAIT) and now < began + _PATIENCE:
            return True
        lower = (roster.current.get(rank) for rank in range(min(logging)))
        if any(writer is None or writer.ending is None for writer in lower):
            return now < began + max(grace, LOWER_RANK_WAIT)
        return len(roster.current) < roster.world_size and now < began + grace


def _call_of(record: Stepped) -> LogCall:
    return LogCall(record.step, record.counted, record.time, record.data.keys())


def _first_call(calls: Stepped | Stretch) -> LogCall:
    return _call_of(calls) if isinstance(calls, Record) else call_in(calls, 0)


def _stored(calls: Stepped | Stretch) -> Stepped | WaitingCalls:
    if isinstance(calls, Record):
        return calls
    return WaitingCalls(calls.serial, call_in(calls, 0).time, calls.block.keys, calls.counted, *calls.as_bytes())


def _restored(
    writer: int, stored: Iterable[tuple[float, Stepped | WaitingCalls]]
) -> Iterator[tuple[float, Stepped | Stretch]]:
    for arrived, calls in stored:
        if isinstance(calls, WaitingCalls):
            from ...model.columns.stretches import Stretch

            yield arrived, Stretch.from_bytes(writer, calls.keys, calls.counted, calls.numbers, calls.whole)
        else:
            yield arrived, calls


def _mark_placed(record: Stepped, call: LogCall) -> None:
    record.axes = {OWN_COUNT: (call.step, False)} if call.counted else None
    record.counted = False


def _lacks_a_partner(writer: Writer, partners: dict[str, int | None], leader: Leader) -> bool:
    """A key that has been given up on is not waited for again, unless rank 0 has logged it since."""
    given_up = writer.place.ahead if writer.place else {}
    lacking = (key for key, row in partners.items() if row is None)
    return any(key not in given_up or leader.last_row(key) != FIRST_STEP for key in lacking)
