"""Moves the steps that a process counted from 0 on past the run's earlier ones, so that `log()` need not ask."""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec import structs

from ranklog._contract.records import LARGEST_STEP, Part, RowValue

from ..model.reduce import Point
from ..model.roster import Setting
from ..model.writer import Writer
from ..store.journal import Journal
from .cells import Cells

if TYPE_CHECKING:
    from ..model.columns.block import Block

_KIND = "offset"
_ALIKE = operator.attrgetter("writer", "keys", "counted")


class StepOffsets:
    """Each key has one offset for each attempt, fixed at its first value. Methods run in the caller's transaction."""

    def __init__(self, journal: Journal, cells: Cells) -> None:
        self._journal = journal
        self._cells = cells
        self._offsets: defaultdict[int, dict[str, int]] = defaultdict(dict)
        """By writer."""
        self._first: defaultdict[str, list[int]] = defaultdict(list)
        """By key: the writers whose offset is stored, and which the others of their attempt take over."""
        for setting in journal.settings(_KIND):
            self._offsets[setting.writer][setting.key] = msgspec.msgpack.decode(setting.value)
            self._first[setting.key].append(setting.writer)

    def placed(
        self, points: Sequence[Point], blocks: Sequence[tuple[Block, bool]]
    ) -> Iterator[tuple[Sequence[Point], Sequence[Block]]]:
        """All at their true steps. Add each lot to the cells before taking the next, which goes on from it."""
        if not any(point.counted or point.axes for point in points) and not any(counted for _, counted in blocks):
            yield points, [block for block, _ in blocks]
            return
        roster = self._cells.roster
        turns = {
            number: (roster.sources[number].attempt, hello.started if hello.role == "guest" else 0)
            for number in {point.writer for point in points} | {block.owner for block, _ in blocks}
            if (hello := roster.writers[number].hello)
        }
        for turn in sorted(set(turns.values())):
            moved = self._move([point for point in points if turns[point.writer] == turn])
            own = [
                self._move_block(block) if counted else [block]
                for block, counted in blocks
                if turns[block.owner] == turn
            ]
            yield moved, list(itertools.chain.from_iterable(own))

    def _move_block(self, block: Block) -> list[Block]:
        writer = self._cells.roster.writers[block.owner]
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
            writer = self._cells.roster.writers[number]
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
        if counted and axis not in self._cells.series:  # its value is on its way, so the key is new
            return step
        return min(step + self._offset(writer, axis), LARGEST_STEP) if counted else step

    def _offset(self, writer: Writer, key: str) -> int:
        own = self._offsets[writer.number]
        if key not in own:
            peer = next((other for other in self._first[key] if self._count_together(writer, other)), None)
            own[key] = self._begin(writer, key) if peer is None else self._offsets[peer][key]
        return own[key]

    def _count_together(self, writer: Writer, number: int) -> bool:
        """The processes of one attempt do, and so do guests that are there at the same time."""
        roster = self._cells.roster
        other = roster.writers[number]
        if "guest" not in (writer.hello.role, other.hello.role):
            return roster.sources[number].attempt == roster.sources[writer.number].attempt
        earlier, later = sorted((writer, other), key=lambda each: each.hello.started)
        overlap = earlier.ending is None or earlier.ending.time > later.hello.started
        return writer.hello.role == other.hello.role and overlap

    def _begin(self, writer: Writer, key: str) -> int:
        series, attempt = self._cells.series[key], self._cells.roster.sources[writer.number].attempt
        is_new = series.attempt == 0 or (series.attempt == attempt == 1 and writer.hello.role != "guest")
        offset = 0 if is_new else max(series.step, series.closed_to) + 1
        self._journal.save_settings(_KIND, [Setting(key, writer.number, 0.0, msgspec.msgpack.encode(offset))])
        self._first[key].append(writer.number)
        return offset


def _shifted(point: Point, offsets: Sequence[int]) -> Iterator[Point]:
    by_step: defaultdict[int, dict[str, RowValue | Part]] = defaultdict(dict)
    for (key, value), offset in zip(point.data.items(), offsets, strict=True):
        by_step[min(point.step + offset, LARGEST_STEP)][key] = value
    for step, data in by_step.items():
        yield structs.replace(point, step=step, data=data, keys=point.keys if len(by_step) == 1 else tuple(data))
