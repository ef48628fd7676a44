"""Gives the records of a run of whole rows their steps as they arrive, and says which rows are whole.

Another rank's record waits in the journal for the one of rank 0's that it joins. A run must also be live when rank 0
never logs that key, so the wait has an end. Should rank 0 log it after all, `place_again` mends the rows at the end.
Every method runs inside the caller's transaction.
"""

import contextlib
import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec import structs

from ranklog._contract.records import Stepped

from ..model.reduce import OWN_COUNT
from ..model.roster import LOWER_RANK_WAIT, Roster
from ..model.writer import Writer
from ..store.journal import FIRST_STEP, LAST_STEP, Journal, OpenStep, RunState
from .attachments import PendingFiles
from .moves import Move, Mover, StoredCall
from .row_rule import Call, Leader, RowRule

_PAGE = 2000
_HIGHER_RANK_WAIT = 10.0  # for the first value of a rank above one that logs
_PATIENCE = 300.0  # with a rank 0 that has called the tracker, but is late


class WholeRows:
    """Places the records of one run."""

    def __init__(self, journal: Journal, state: RunState, roster: Roster, files: PendingFiles) -> None:
        self.behind = False
        """More records can be placed than one commit takes."""
        self._journal = journal
        self._state = state
        self._files = files
        self._waiting = dict.fromkeys(journal.unplaced_writers(), FIRST_STEP)
        """By writer: the row that its first waiting record would take by its own count."""
        self._fresh: defaultdict[int, list[Stepped]] = defaultdict(list)
        """By writer: what this commit has brought. Most of it is placed at once, and so never waits in the journal."""
        self._began: dict[int, float] = {}
        """When each attempt's first record was seen."""
        self._lent: dict[tuple[int, str], int] = {}
        """By writer and key: the last open row that took a value whose own row had closed."""
        if state.closed_row >= 0 and not state.highest_rows:  # up to format 3, a journal did not keep them
            state.highest_rows = {2 * state.attempts: state.closed_row}
        self.regroup(roster)

    @property
    def any_waiting(self) -> bool:
        return bool(self._waiting)

    def regroup(self, roster: Roster) -> None:
        self._roster, self._rule = roster, RowRule(self._state, roster)
        self._has_guests = any(writer.hello.role == "guest" for writer in roster.writers.values())

    def take(self, writer: Writer, record: Stepped, now: float) -> bool:
        """Return True if the record has its step. Otherwise `release` gives it back."""
        call = _call_of(record)
        if writer.hello.role != "guest":
            self._began.setdefault(self._roster.sources[writer.number].attempt, now)
        if writer.hello.rank == 0:
            record.step = self._rule.lead(writer, call)
        elif record.counted or writer.number in self._waiting:
            self._fresh[writer.number].append(record)
            self._waiting.setdefault(writer.number, FIRST_STEP)
            return False
        else:
            self._rule.follow_given(writer, call)
        _mark_placed(record, call)
        return True

    def release(self, now: float, grace: float) -> Iterator[tuple[Writer, Stepped]]:
        """The waiting records whose rows are known by now. Rank 0's points must be in the journal."""
        self.behind = False
        leaders: dict[int, Leader] = {}
        is_over = self._roster.is_over(now, grace)
        for number in sorted(self._waiting, key=self._roster.sources.__getitem__):
            writer, attempt = self._roster.writers[number], self._roster.sources[number].attempt
            if attempt not in leaders:
                leaders[attempt] = self._live_leader(attempt)
            del self._waiting[number]
            placed = self._place_waiting(writer, leaders[attempt], now, grace, is_over=is_over)
            yield from ((writer, record) for record in placed)

    def _place_waiting(
        self, writer: Writer, leader: Leader, now: float, grace: float, *, is_over: bool
    ) -> list[Stepped]:
        """A writer's records, up to the first that must wait on."""
        fresh = self._fresh.pop(writer.number, [])
        placed: list[Stepped] = []
        done: set[int] = set()
        with contextlib.closing(self._journal.unplaced(writer.number)) as stored:
            for arrived, record in itertools.chain(stored, ((now, record) for record in fresh)):
                call = _call_of(record)
                partners = self._rule.partners(writer, call, leader)
                is_full = len(placed) >= _PAGE
                may_wait = not is_over and _lacks_a_partner(writer, partners, leader)
                if is_full or (may_wait and now < self._deadline(writer, call, leader, arrived, grace)):
                    self._waiting[writer.number] = self._rule.own_row(writer, call, leader)
                    self.behind |= is_full
                    break
                placed += self._follow(writer, record, leader, partners)
                done.add(record.serial)
        if done:
            self._journal.delete_unplaced(writer.number, max(done))
        for record in fresh:
            if record.serial not in done:
                self._journal.add_unplaced(writer.number, now, record)
        return placed

    def is_whole(self, now: float, grace: float, horizon: float) -> Callable[[OpenStep], bool]:
        """A test for open rows. Those that were opened by the `horizon` have waited out the grace."""
        roster = self._roster
        last = roster.writers.get(self._state.last_writer)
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
            if row.step >= waiting_from and (self.behind or row.opened > horizon - grace):
                return False
            if row.step > leader_to and now - row.opened < _PATIENCE:
                return False
            return row.step <= ranks_to or row.opened <= horizon

        return test

    def place_again(self, mover: Mover) -> None:
        """Now that all calls are in, give them to the rule in their true order, and move what it puts elsewhere."""
        roster, rule = self._roster, self._rule
        writers = [writer for writer in roster.writers.values() if writer.place]
        if not any(writer.place and writer.place.counts for writer in writers):
            return
        rule.start_over()
        leading = heapq.merge(
            *(self._with_periods(writer, mover) for writer in writers if writer.hello.rank == 0),
            key=lambda each: (each[0], each[2].time),
        )
        by_period = {period: list(calls) for period, calls in itertools.groupby(leading, lambda each: each[0])}
        following: defaultdict[int, list[Writer]] = defaultdict(list)
        for writer in writers:
            if writer.hello.rank != 0:
                following[rule.period_of(writer, writer.hello.started)].append(writer)
        for period in sorted({*by_period, *following}):
            moves: defaultdict[int, list[Move]] = defaultdict(list)
            for _, writer, stored in by_period.pop(period, ()):
                row = rule.lead(writer, _call_behind(stored))
                if any(step != row for _, step in stored.places):
                    moves[writer.number].append((stored, dict.fromkeys(stored.steps, row)))
            for number, own in moves.items():
                mover.move(number, own)
            for writer in following[period]:
                mover.move(writer.number, self._followed_again(writer, mover))

    def _with_periods(self, writer: Writer, mover: Mover) -> list[tuple[int, Writer, StoredCall]]:
        """A clock may be set back, but a process's calls keep their order."""
        calls = mover.calls_of(writer.number)
        periods = itertools.accumulate((self._rule.period_of(writer, call.time) for call in calls), max)
        return [(period, writer, call) for period, call in zip(periods, calls, strict=True)]

    def _followed_again(self, writer: Writer, mover: Mover) -> Iterator[Move]:
        leader = Leader(self._journal, self._rank_0(self._roster.sources[writer.number].attempt))
        for stored in mover.calls_of(writer.number):
            call = _call_behind(stored)
            yield stored, self._rule.follow(writer, call, leader, self._rule.partners(writer, call, leader))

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
        passed = max(state.closed_row, self._lent.get((writer.number, key), FIRST_STEP))
        still_open = self._journal.open_after(passed, 1) if row <= passed else []
        if not still_open or still_open[0].step > state.last_row:
            return row
        self._lent[writer.number, key], state.out_of_order = still_open[0].step, True
        return still_open[0].step

    def _rank_0(self, attempt: int) -> Writer | None:
        attempts = self._roster.attempts
        return attempts[attempt - 1].get(0) if attempt <= len(attempts) else None

    def _live_leader(self, attempt: int) -> Leader:
        writer = self._rank_0(attempt)
        if writer is None or writer.ending or writer.whole_to is None or attempt < len(self._roster.attempts):
            return Leader(self._journal, writer)
        uploading_from = min(self._files.steps(self._roster.writers), default=LAST_STEP)
        return Leader(self._journal, writer, min(writer.whole_to, uploading_from - 1))

    def _deadline(self, writer: Writer, call: Call, leader: Leader, arrived: float, grace: float) -> float:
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
        last = roster.writers.get(self._state.last_writer)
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


def _call_of(record: Stepped) -> Call:
    return Call(record.step, record.counted, record.time, record.data.keys())


def _call_behind(stored: StoredCall) -> Call:
    steps = stored.steps
    if stored.own_count is None:
        return Call(min(steps.values()), False, stored.time, steps.keys())
    return Call(stored.own_count, True, stored.time, steps.keys())


def _mark_placed(record: Stepped, call: Call) -> None:
    record.axes = {OWN_COUNT: (call.step, False)} if call.counted else None
    record.counted = False


def _lacks_a_partner(writer: Writer, partners: dict[str, int | None], leader: Leader) -> bool:
    """A key that has been given up on is not waited for again, unless rank 0 has logged it since."""
    given_up = writer.place.ahead if writer.place else {}
    lacking = (key for key, row in partners.items() if row is None)
    return any(key not in given_up or leader.last_row(key) != FIRST_STEP for key in lacking)
