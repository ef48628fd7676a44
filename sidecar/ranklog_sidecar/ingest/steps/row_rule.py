"""W&B's rule for steps: the row in which each call of a run of whole rows belongs.

Rank 0's committed calls count the rows, through all of its processes and attempts. Another rank's k-th value of a key
joins rank 0's k-th. A guest moves nobody's count. The rule reads no clock: given the calls in their true order, it
always gives the same rows. When it is given them in another order, it sets the run's `needs_new_steps`.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from ranklog._contract.records import LARGEST_STEP

from ...model.roster import Roster
from ...model.writer import RowPosition, Writer
from ...store.journal import FIRST_STEP, LAST_STEP, Journal, RunState

if TYPE_CHECKING:
    from ...model.columns.block import Block, Floats
    from ...model.columns.stretches import Stretch

_PAGE = 2000
_MOST_BLOCKS = 256


class LogCall(NamedTuple):
    """What the rule needs of one call of `log()`."""

    step: int
    counted: bool
    """The step is the process's own count of its rows, and not one that the script gave."""
    time: float
    keys: Collection[str]


def rank_0_of(roster: Roster, attempt: int) -> Writer | None:
    return roster.attempts[attempt - 1].get(0) if attempt <= len(roster.attempts) else None


class Leader:
    """Rank 0 of one attempt, and the rows in which it has logged each key. Valid for one commit."""

    def __init__(self, journal: Journal, writer: Writer | None, whole_to: int = LAST_STEP) -> None:
        """Its rows beyond `whole_to` may still gain keys, so nothing joins them yet."""
        self.writer = writer
        self.place = writer.place if writer else None
        self._journal = journal
        self._whole_to = whole_to
        self._rows: dict[str, list[int]] = {}
        self._blocks: dict[int, Block] = {}
        self._read_after = self._read_to = 0
        """The steps between which `_rows` is complete."""

    def last_row(self, key: str) -> int:
        return self.place.last.get(key, FIRST_STEP) if self.place else FIRST_STEP

    def next_row(self, key: str, after: int) -> int | None:
        while self.writer and after < min(self.last_row(key), self._whole_to):
            if not self._read_after <= after < self._read_to and not self._read_page(self.writer, after):
                break  # it is media whose content never came
            rows = self._rows.get(key, [])
            if (index := bisect.bisect_right(rows, after)) < len(rows):
                return rows[index] if rows[index] <= self._whole_to else None
            after = self._read_to
        return None

    def rows_of(self, keys: Collection[str], after: int, count: int) -> Floats | None:
        """The next rows with these keys, up to about so many. None if one of them has only a part of the keys."""
        from ...model.columns.stretches import rows_among

        if self.writer is None:
            return rows_among((), (), after, after)
        shelf = self._journal.point_blocks
        wanted = set(keys)
        upto = self._whole_to
        extents = shelf.extents(after, upto, [self.writer.number], most=_MOST_BLOCKS)
        held = itertools.accumulate(extent.length if wanted.issubset(extent.keys) else 0 for extent in extents)
        enough = next((extent for extent, total in zip(extents, held, strict=True) if total > 2 * count), None)
        if enough or len(extents) == _MOST_BLOCKS:
            upto = min(upto, (enough or extents[-1]).last)
        loose = list(itertools.islice(self._journal.loose_after(after, [self.writer.number], upto), 2 * _PAGE))
        if len(loose) == 2 * _PAGE:
            upto = loose[-1].step - 1
        extents = [
            extent for extent in shelf.extents(after, upto, [self.writer.number]) if wanted.intersection(extent.keys)
        ]
        loose = [point for point in loose if not wanted.isdisjoint(point.keys)]
        held_keys = [extent.keys for extent in extents] + [point.keys for point in loose]
        if not all(map(wanted.issubset, held_keys)):
            return None
        for extent in extents:
            if extent.id not in self._blocks:
                self._blocks[extent.id] = shelf.load(extent, ())
        return rows_among([self._blocks[extent.id] for extent in extents], [point.step for point in loose], after, upto)

    def _read_page(self, writer: Writer, after: int) -> bool:
        self._rows = {}
        self._read_after = self._read_to = after
        for step, points in itertools.islice(self._journal.points_after(after, [writer.number]), _PAGE):
            self._read_to = step
            for key in {key for point in points for key in point.data}:
                self._rows.setdefault(key, []).append(step)
        return bool(self._rows)


class RowRule:
    """Places calls one by one, and keeps its count in the run's state and in the writers."""

    def __init__(self, state: RunState, roster: Roster) -> None:
        self._state = state
        self._roster = roster
        self._alone: dict[int, set[str]] = {}
        """By attempt: the keys of which another rank has a value that joined none of rank 0's."""
        for number, writer in roster.writers.items():
            if writer.place and writer.place.ahead:
                self._alone.setdefault(roster.sources[number].attempt, set()).update(writer.place.ahead)

    def start_over(self) -> None:
        state = self._state
        state.numbering.last_row = state.numbering.guest_row = -1
        state.numbering.last_writer = 0
        state.numbering.highest_rows = {}
        state.numbering.given_from = {}
        self._alone = {}
        for writer in self._roster.writers.values():
            writer.place = None

    def period_of(self, writer: Writer, time: float) -> int:
        """Attempt n is the period 2n, and the pause after it 2n + 1. Counting goes on from all earlier periods."""
        source = self._roster.sources[writer.number]
        if not source.is_helper or source.rank != 0:
            return 2 * source.attempt
        attempt = max(source.attempt, self._roster.attempt_at(time))
        return 2 * attempt + self._roster.had_ended(attempt, time)

    def lead(self, writer: Writer, call: LogCall) -> int:
        """The row of a call by one of rank 0's processes, or by a guest."""
        state = self._state
        period = self.period_of(writer, call.time)
        source = self._roster.sources[writer.number]
        if writer.hello.role == "guest":
            row = self._guests_row(call, period)
            if call.counted:
                state.numbering.guest_row = row
        else:
            row = self._leaders_row(writer, call, period)
            state.numbering.last_row = max(state.numbering.last_row, row)
            state.numbering.last_writer = writer.number
            if not call.counted:
                state.numbering.first_given = (
                    row if state.numbering.first_given is None else min(row, state.numbering.first_given)
                )
            if alone := self._alone.get(source.attempt):
                begins_further_on = writer.place is None and row > self._first_row(period)
                state.numbering.needs_new_steps |= begins_further_on or not alone.isdisjoint(call.keys)
        self._note(writer, call, row, period).last.update(dict.fromkeys(call.keys, row))
        if source.is_helper:  # its calls and the ranks' travel apart, so only in a pause are they sure to be in order
            state.numbering.needs_new_steps |= period % 2 == 0
            state.numbering.last_helper_call = max(state.numbering.last_helper_call, call.time)
        return row

    def partners(self, writer: Writer, call: LogCall, leader: Leader) -> dict[str, int | None]:
        """For a call of another rank: the row of rank 0's that each key would join, if there is one yet."""
        if not call.counted:
            return {}
        place = writer.place or RowPosition(call.step - 1, FIRST_STEP)
        repeated = place.row if place.own == call.step else {}
        return {key: repeated[key] if key in repeated else _partner(place, key, leader) for key in call.keys}

    def follow(self, writer: Writer, call: LogCall, leader: Leader, partners: dict[str, int | None]) -> dict[str, int]:
        """The row of each key of another rank's call. A key with no partner is taken never to get one."""
        if not call.counted:
            return self.follow_given(writer, call)
        period = self.period_of(writer, call.time)
        found = [row for row in partners.values() if row is not None]
        row = max(found) if found else self.own_row(writer, call, leader)
        place = self._note(writer, call, row, period)
        for key, partner in partners.items():
            if key in place.row:
                continue
            if partner is None:
                place.row[key] = self._place_alone(writer, place, key, leader)
                self._note_row(place.row[key], period)
            else:
                # Rank 0 may log a key such as the epoch in other calls too, so a call keeps together where it can.
                is_together = partner == row or leader.next_row(key, row - 1) == row
                place.row[key] = place.last[key] = row if is_together else partner
        return {key: place.row[key] for key in call.keys}

    def follow_given(self, writer: Writer, call: LogCall) -> dict[str, int]:
        rows = dict.fromkeys(call.keys, call.step)
        self._note(writer, call, call.step, self.period_of(writer, call.time)).last.update(rows)
        return rows

    def place_ends(self, writer: Writer, stretch: Stretch) -> Block:
        """For a rank's stretch that joins nobody's: rank 0's, or one with given steps. Its two ends decide all."""
        place = self.lead if writer.hello.rank == 0 else self._row_of_given
        first = place(writer, call_in(stretch, 0))
        place(writer, call_in(stretch, -1))
        return stretch.at(stretch.block.order + (first - stretch.block.first))

    def partners_of(self, writer: Writer, stretch: Stretch, leader: Leader) -> Floats | None:
        """The rows that its first calls join. None unless its keys have kept together, in both ranks."""
        place = writer.place or RowPosition(FIRST_STEP, FIRST_STEP)
        keys = stretch.block.keys
        joined = {place.last.get(key, FIRST_STEP) for key in keys}
        goes_on_in_a_row = place.own == stretch.block.first and not place.row.keys().isdisjoint(keys)
        if len(joined) > 1 or goes_on_in_a_row or any(map(place.ahead.get, keys)):
            return None
        rows = leader.rows_of(keys, joined.pop(), len(stretch))
        return None if rows is None else rows[: len(stretch)]

    def follow_all(self, writer: Writer, stretch: Stretch, leader: Leader, rows: Floats) -> Block:
        for index in dict.fromkeys((0, len(stretch) - 1)):
            call = call_in(stretch, index)
            self.follow(writer, call, leader, dict.fromkeys(call.keys, int(rows[index])))
        return stretch.at(rows)

    def _row_of_given(self, writer: Writer, call: LogCall) -> int:
        self.follow_given(writer, call)
        return call.step

    def own_row(self, writer: Writer, call: LogCall, leader: Leader) -> int:
        """Where another rank's call goes by its own count."""
        if not call.counted:
            return call.step
        if writer.place:
            return min(_counted_on(writer, writer.place, call), LARGEST_STEP)
        first = leader.place.first if leader.place else 0
        return max(call.step, first, self._first_row(self.period_of(writer, call.time)))

    def _leaders_row(self, writer: Writer, call: LogCall, period: int) -> int:
        state = self._state
        place = writer.place
        if not call.counted:
            return call.step
        if place and (call.step, writer.number) == (place.own, state.numbering.last_writer):
            return place.step
        own = _counted_on(writer, place, call) if place else call.step
        return min(max(own, state.numbering.last_row + 1, self._first_row(period)), LARGEST_STEP)

    def _guests_row(self, call: LogCall, period: int) -> int:
        """With no step, it shares the row that rank 0 logs next."""
        if not call.counted:
            return call.step
        return min(
            max(self._state.numbering.last_row + 1, self._state.numbering.guest_row + 1, self._first_row(period)),
            LARGEST_STEP,
        )

    def _place_alone(self, writer: Writer, place: RowPosition, key: str, leader: Leader) -> int:
        joined = place.last.get(key, FIRST_STEP)
        has_unfinished_partner = leader.last_row(key) > joined
        self._state.numbering.needs_new_steps |= has_unfinished_partner
        self._alone.setdefault(self._roster.sources[writer.number].attempt, set()).add(key)
        place.ahead[key] = place.ahead.get(key, 0) + 1
        place.alone[key] = min(max(place.step, joined + 1, place.alone.get(key, FIRST_STEP) + 1), LARGEST_STEP)
        return place.alone[key]

    def _first_row(self, period: int) -> int:
        earlier = (row for each, row in self._state.numbering.highest_rows.items() if each < period)
        return min(max(earlier, default=-1) + 1, LARGEST_STEP)

    def _note(self, writer: Writer, call: LogCall, row: int, period: int) -> RowPosition:
        place = writer.place = writer.place or RowPosition(call.step, row, first=row)
        if place.own != call.step:
            place.row = {}
        place.own = call.step
        place.step = row
        place.counts |= call.counted
        self._state.numbering.needs_new_steps |= call.time < self._state.numbering.last_helper_call
        if not call.counted and writer.hello.role != "guest":
            given_from = self._state.numbering.given_from
            attempt = period // 2
            given_from[attempt] = min(row, given_from.get(attempt, row))
        self._note_row(row, period)
        return place

    def _note_row(self, row: int, period: int) -> None:
        highest = self._state.numbering.highest_rows
        highest[period] = max(row, highest.get(period, row))
        self._state.numbering.needs_new_steps |= period < max(highest)


def call_in(stretch: Stretch, index: int) -> LogCall:
    step = stretch.block.order[index].item()
    time = stretch.block.times[index].item()
    return LogCall(int(step), stretch.counted, time, stretch.block.keys)


def _counted_on(writer: Writer, place: RowPosition, call: LogCall) -> int:
    if writer.hello.run.whole_rows or call.step == place.own:
        return place.step + call.step - place.own
    return place.step + 1  # a script that calls ranklog itself counts each key by itself


def _partner(place: RowPosition, key: str, leader: Leader) -> int | None:
    """Rank 0's values are passed over if those that belong to them have gone ahead."""
    while (row := leader.next_row(key, place.last.get(key, FIRST_STEP))) is not None and place.ahead.get(key):
        place.last[key] = row
        place.ahead[key] -= 1
    return row
