"""ranklog's own way to count steps: each key by itself. A cell closes as soon as all ranks have come to it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from ranklog._contract.records import Attachments, Stepped, Values

from ...model.reduce import Point
from ...model.roster import Roster
from ...model.writer import Writer
from ...store.journal import Journal, RunState
from ..attachments import PendingFiles
from ..rows.cells import Cells
from .moves import Mover
from .step_offsets import StepOffsets

if TYPE_CHECKING:
    from ...model.columns.parsing import Parsed


class ByKey:
    """A `StepAssigner`."""

    has_unplaced_calls = False

    def __init__(self, journal: Journal, state: RunState, cells: Cells, files: PendingFiles) -> None:
        self._cells = cells
        self._files = files
        self._offsets = StepOffsets(journal, state, cells)
        self._points: list[Point] = []
        self._blocks: list[Parsed] = []
        self._last_in_a_block = -1
        """The serial number. A batch's blocks are taken before the records between theirs."""

    def regroup(self, roster: Roster) -> None:
        """It reads the cells' roster when it needs one."""

    def take_blocks(self, writer: Writer, blocks: Sequence[Parsed], now: float) -> bool:
        self._blocks += blocks
        for block, _ in blocks:
            newest = block.serials.argmax()
            step = block.order[newest].item()
            serial = block.serials[newest].item()
            if serial > self._last_in_a_block:
                writer.step = int(step)
                self._last_in_a_block = int(serial)
        return True

    def take(self, writer: Writer, record: Stepped, keys: tuple[str, ...], size: int, now: float) -> None:
        if isinstance(record, Attachments):
            self._files.add(writer, record)
            return
        if record.serial > self._last_in_a_block:
            writer.step = record.step
        weight = record.weight if isinstance(record, Values) else 1.0
        point = Point(record.step, writer.number, record.serial, record.time, weight, record.data, keys, size)
        point.counted = record.counted
        point.axes = record.axes
        self._points.append(point)

    def end_batch(self, writer: Writer, now: float, *, sent_all: bool) -> None:
        self._points += self._files.release(writer, sent_all=sent_all)
        self._last_in_a_block = -1

    def add_to_cells(self, now: float, grace: float) -> Collection[Writer]:
        taken = (self._points, self._blocks)
        self._points = []
        self._blocks = []
        for points, blocks in self._offsets.placed(*taken):
            self._cells.add(points, blocks, now)
        return ()

    def sweep(self, now: float, grace: float, horizon: float) -> bool:
        return self._cells.sweep(now, horizon)

    def place_again(self, mover: Mover) -> None:
        self._offsets.place_again(mover)
