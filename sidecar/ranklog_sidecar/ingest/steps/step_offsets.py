"""Moves the steps that a process counted from 0 on past the run's earlier ones, so that `log()` need not ask.

The processes take turns: each attempt's ranks, and then its guests. A turn counts on from those before it. If their
calls arrive in another order, `place_again` mends the steps at the end.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec import structs

from ranklog._contract.records import LARGEST_STEP, Part, RowValue

from ...model.reduce import Point
from ...model.roster import Roster, StoredSetting
from ...model.writer import Writer
from ...store.journal import FIRST_STEP, Journal, RunState
from ..rows.cells import Cells
from .moves import Move, Mover

if TYPE_CHECKING:
    from ...model.columns.block import Block

_KIND = "offset"
_GIVEN = "given"
_ALIKE = operator.attrgetter("writer", "keys", "counted")


Turn = tuple[int, float]
"""An attempt, and for a guest its start."""
_FIRST_TURN = 1, 0.0


class StepOffsets:
    """Each key has one offset for each attempt, fixed at its first value. Methods run in the caller's transaction."""

    def __init__(self, journal: Journal, state: RunState, cells: Cells) -> None:
        self._journal = journal
        self._state = state
        self._cells = cells
        self._offsets: defaultdict[int, dict[str, int]] = defaultdict(dict)
        """By writer."""
        self._first: defaultdict[str, list[int]] = defaultdict(list)
        """By key: a writer of each turn that has an offset, which the others of that turn take over."""
        seen: set[tuple[Turn, str]] = set()
        for setting in journal.settings(_KIND):
            self._offsets[setting.writer][setting.key] = msgspec.msgpack.decode(setting.value)
            if (self._turn(setting.writer), setting.key) not in seen:
                seen.add((self._turn(setting.writer), setting.key))
                self._first[setting.key].append(setting.writer)
        self._given = {(each.writer, each.key): msgspec.msgpack.decode(each.value) for each in journal.settings(_GIVEN)}
        """By writer and key: the serial number from which a key that it used to count has been given steps."""
        self._last_turn = _FIRST_TURN
        self._roster_of_last_turn: Roster | None = None

    def placed(
        self, points: Sequence[Point], blocks: Sequence[tuple[Block, bool]]
    ) -> Iterator[tuple[Sequence[Point], Sequence[Block]]]:
        """All at their true steps. Add each lot to the cells before taking the next, which goes on from it."""
        if any(point.counted or point.axes for point in points) or any(counted for _, counted in blocks):
            yield from self._by_turn(points, blocks)
        else:
            yield points, [block for block, _ in blocks]
        if self._first:
            self._note_arrivals(points, blocks)

    def _by_turn(
        self, points: Sequence[Point], blocks: Sequence[tuple[Block, bool]]
    ) -> Iterator[tuple[Sequence[Point], Sequence[Block]]]:
        turns = {number: self._turn(number) for number in _writers_of(points, blocks)}
        for turn in sorted(set(turns.values())):
            moved = self._move([point for point in points if turns[point.writer] == turn])
            own = [
                self._move_block(block) if counted else [block]
                for block, counted in blocks
                if turns[block.owner] == turn
            ]
            yield moved, list(itertools.chain.from_iterable(own))

    def place_again(self, mover: Mover) -> None:
        """Now that all calls are in, work each offset out turn by turn, and move the values whose offset changes."""
        if not self._first:
            return
        shifts: defaultdict[int, dict[str, int]] = defaultdict(dict)
        for key, last_steps in self._last_steps().items():
            if key in self._first:
                for number, offset in self._true_offsets(key, last_steps).items():
                    if shift := offset - self._offsets[number][key]:
                        shifts[number][key] = shift
                        self._save(number, key, offset)
        for number, own in shifts.items():
            mover.move(number, self._shifted_calls(number, own, mover))

    def _note_arrivals(self, points: Sequence[Point], blocks: Sequence[tuple[Block, bool]]) -> None:
        roster = self._cells.keys.roster
        if self._roster_of_last_turn is not roster:
            self._roster_of_last_turn = roster
            self._last_turn = max(map(self._turn, roster.writers), default=_FIRST_TURN)
        if any(self._turn(number) < self._last_turn for number in _writers_of(points, blocks)):
            self._state.numbering.needs_new_steps = True
        for point in points:
            if not point.counted and self._offsets.get(point.writer):
                self._note_given(point.writer, point.keys, point.serial)
        for block, counted in blocks:
            if not counted and self._offsets.get(block.owner):
                self._note_given(block.owner, block.keys, int(block.serials.min()))

    def _note_given(self, writer: int, keys: Iterable[str], serial: int) -> None:
        for key in self._offsets[writer].keys() & keys:
            if serial < self._given.get((writer, key), serial + 1):
                self._given[writer, key] = serial
                self._journal.save_settings(_GIVEN, [StoredSetting(key, writer, 0.0, msgspec.msgpack.encode(serial))])

    def _turn(self, number: int) -> Turn:
        roster = self._cells.keys.roster
        hello = roster.writers[number].hello
        return roster.sources[number].attempt, hello.started if hello.role == "guest" else 0.0

    def _last_steps(self) -> dict[str, dict[int, int]]:
        """By key and writer."""
        sealed = ((extent.owner, extent.keys, extent.last) for extent in self._journal.point_blocks.extents())
        loose = ((point.writer, point.keys, point.step) for point in self._journal.loose_after(FIRST_STEP))
        found: defaultdict[str, dict[int, int]] = defaultdict(dict)
        for writer, keys, step in itertools.chain(sealed, loose):
            for key in keys:
                found[key][writer] = max(step, found[key].get(writer, step))
        return found

    def _true_offsets(self, key: str, last_steps: dict[int, int]) -> dict[int, int]:
        roster = self._cells.keys.roster
        offsets: dict[int, int] = {}
        highest: int | None = None
        for _, alike in itertools.groupby(sorted(last_steps, key=self._turn), self._turn):
            numbers = list(alike)
            first = roster.writers[numbers[0]]
            peer = next((each for each in offsets if self._count_together(first, each)), None)
            offset = 0 if highest is None else highest + 1
            reached = []
            for number in numbers:
                shift = 0
                if key in self._offsets[number] and roster.writers[number].is_movable:
                    offsets[number] = offset if peer is None else offsets[peer]
                    shift = offsets[number] - self._offsets[number][key]
                reached.append(self._last_step_after(shift, number, key, last_steps[number]))
            if highest is not None and not any(map(roster.may_go_back, numbers)):
                reached.append(highest)
            highest = max(reached)
        return offsets

    def _last_step_after(self, shift: int, writer: int, key: str, last_step: int) -> int:
        if not shift or (writer, key) not in self._given:
            return last_step + shift
        points = (point for _, at in self._journal.points_after(FIRST_STEP, [writer], [key]) for point in at)
        return max(self._shifted_step(p.step, shift, writer, key, p.serial) for p in points if key in p.data)

    def _shifted_calls(self, writer: int, shifts: dict[str, int], mover: Mover) -> Iterator[Move]:
        for call in mover.calls_of(writer):
            steps = call.steps
            for key in shifts.keys() & steps:
                steps[key] = self._shifted_step(steps[key], shifts[key], writer, key, call.serial)
            yield call, steps

    def _shifted_step(self, step: int, shift: int, writer: int, key: str, serial: int) -> int:
        is_given = serial >= self._given.get((writer, key), serial + 1)
        return step if is_given else min(step + shift, LARGEST_STEP)

    def _move_block(self, block: Block) -> list[Block]:
        writer = self._cells.keys.roster.writers[block.owner]
        by_offset: defaultdict[int, list[str]] = defaultdict(list)
        for key in block.keys:
            by_offset[self._offset(writer, key)].append(key)
        moved = [block.moved(keys, offset, LARGEST_STEP) for offset, keys in by_offset.items()]
        if writer.step == block.last:
            writer.step = moved[-1].last
        return moved

    def _move(self, points: Sequence[Point]) -> list[Point]:
        moved: list[Point] = []
        for (number, keys, counted), alike in itertools.groupby(points, _ALIKE):
            writer = self._cells.keys.roster.writers[number]
            offsets = [self._offset(writer, key) for key in keys] if counted else []
            lot = list(alike)
            if any(offsets):
                lot = [part for point in lot for part in _shifted(point, offsets)]
            moved += lot
            for point in lot:
                if point.axes:
                    point.axes = {axis: (self._anchor(writer, axis, *at), False) for axis, at in point.axes.items()}
            if list not in map(type, moved[-1].data.values()):  # media does not tell how far a rank is
                writer.step = moved[-1].step
        return moved

    def _anchor(self, writer: Writer, axis: str, step: int, counted: bool) -> int:
        if counted and axis not in self._cells.keys.series:  # its value is on its way, so the key is new
            return step
        return min(step + self._offset(writer, axis), LARGEST_STEP) if counted else step

    def _offset(self, writer: Writer, key: str) -> int:
        own = self._offsets[writer.number]
        if key not in own:
            peer = next((other for other in self._first[key] if self._count_together(writer, other)), None)
            self._save(writer.number, key, self._begin(writer, key) if peer is None else self._offsets[peer][key])
        return own[key]

    def _count_together(self, writer: Writer, number: int) -> bool:
        """The processes of one attempt do, and so do guests that are there at the same time."""
        roster = self._cells.keys.roster
        other = roster.writers[number]
        if "guest" not in (writer.hello.role, other.hello.role):
            return roster.sources[number].attempt == roster.sources[writer.number].attempt
        earlier, later = sorted((writer, other), key=lambda each: each.hello.started)
        overlap = earlier.ending is None or earlier.ending.time > later.hello.started
        return writer.hello.role == other.hello.role and overlap

    def _begin(self, writer: Writer, key: str) -> int:
        series = self._cells.keys.series[key]
        attempt = self._cells.keys.roster.sources[writer.number].attempt
        is_new = series.attempt == 0 or (series.attempt == attempt == 1 and writer.hello.role != "guest")
        offset = 0 if is_new else max(series.step, series.closed_to) + 1
        self._first[key].append(writer.number)
        return offset

    def _save(self, writer: int, key: str, offset: int) -> None:
        self._offsets[writer][key] = offset
        self._state.numbering.needs_new_steps |= self._turn(writer) != _FIRST_TURN
        self._journal.save_settings(_KIND, [StoredSetting(key, writer, 0.0, msgspec.msgpack.encode(offset))])


def _writers_of(points: Sequence[Point], blocks: Sequence[tuple[Block, bool]]) -> set[int]:
    return {point.writer for point in points} | {block.owner for block, _ in blocks}


def _shifted(point: Point, offsets: Sequence[int]) -> Iterator[Point]:
    by_step: defaultdict[int, dict[str, RowValue | Part]] = defaultdict(dict)
    for (key, value), offset in zip(point.data.items(), offsets, strict=True):
        by_step[min(point.step + offset, LARGEST_STEP)][key] = value
    for step, data in by_step.items():
        yield structs.replace(point, step=step, data=data, keys=point.keys if len(by_step) == 1 else tuple(data))
