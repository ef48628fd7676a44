"""What each writer logged. Readers get points, whether they are loose or in blocks."""

from __future__ import annotations

import bisect
import heapq
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from ranklog._contract import integers
from ranklog._contract.records import Part, RowValue

from ...model.reduce import Point
from .contents import FIRST_STEP, LAST_STEP
from .file import JournalFile
from .table import EACH, as_json

if TYPE_CHECKING:
    from ...model.columns.block import Block

Steps = Iterator[tuple[int, list[Point]]]
"""Each step's points are in the order of their writers, and then of their calls."""

_NUMBERS_AT_ONCE = 2**20
_ORDER = operator.attrgetter("step", "writer", "serial")

_encode = integers.encode
_decode = integers.decoder(dict[str, RowValue | Part])


class Points(JournalFile):
    """With `only`, a point from a block has just those keys."""

    def add_points(self, points: Sequence[Point]) -> None:
        self._tables["points"].put(
            (p.step, p.writer, p.serial, p.time, p.weight, _encode(p.data), _encode(p.axes) if p.axes else None)
            for p in sorted(points, key=_ORDER)  # in the table's own order, most are appends
        )

    def delete_points(self, points: Iterable[Point]) -> None:
        """Loose ones."""
        self._tables["points"].delete_each("step = ? AND writer = ? AND serial = ?", map(_ORDER, points))

    def points_at(
        self, steps: Iterable[int], writers: Iterable[int] | None = None, only: Sequence[str] | None = None
    ) -> Steps:
        steps = sorted(steps)
        writers = None if writers is None else list(writers)
        return by_step(self.loose_at(steps, writers), self.blocks_at(steps, writers, only))

    def points_after(self, step: int, writers: Iterable[int] | None = None, only: Sequence[str] | None = None) -> Steps:
        writers = None if writers is None else list(writers)
        return _grouped(
            heapq.merge(self.loose_after(step, writers), self._sealed_after(step, writers, only), key=_ORDER)
        )

    def loose_at(self, steps: Iterable[int], writers: Iterable[int] | None = None) -> Iterator[Point]:
        whose = "" if writers is None else f"AND writer IN {EACH}"
        values = [as_json(each) for each in (steps, writers) if each is not None]
        return self._loose_points(f"step IN {EACH} {whose}", *values)

    def loose_after(self, step: int, writers: Iterable[int] | None = None, upto: int = LAST_STEP) -> Iterator[Point]:
        if writers is None:
            return self._loose_points("step > ? AND step <= ?", step, upto)
        return self._loose_points(f"step > ? AND step <= ? AND +writer IN {EACH}", step, upto, as_json(writers))

    def loose_steps(self, first: int, last: int) -> set[int]:
        query = "SELECT DISTINCT step FROM points WHERE step BETWEEN ? AND ?"
        return {step for (step,) in self._tables["points"].ask(query, first, last)}

    def loose_sizes(self, steps: Iterable[int]) -> list[tuple[int, int]]:
        query = f"SELECT step, sum(length(data)) FROM points WHERE step IN {EACH} GROUP BY step ORDER BY step"
        return self._tables["points"].ask(query, as_json(steps)).fetchall()

    def blocks_at(
        self, steps: Sequence[int], writers: Iterable[int] | None = None, only: Sequence[str] | None = None
    ) -> list[Block]:
        """The points at these rising steps."""
        found = []
        if steps:
            for extent in self.point_blocks.extents(steps[0] - 1, steps[-1], writers):
                own = steps[bisect.bisect_left(steps, extent.first) : bisect.bisect_right(steps, extent.last)]
                if own and (only is None or not extent.lines.keys().isdisjoint(only)):
                    found.append(self.point_blocks.load(extent, only).at(own))
        return found

    def last_step(self) -> int:
        (loose,) = self._tables["points"].ask("SELECT coalesce(max(step), ?) FROM points", FIRST_STEP).fetchone()
        return max(int(loose), self.point_blocks.last())

    def nth_step_after(self, step: int, n: int) -> int:
        """Where a page of about so many steps ends. It is the last step of all only if nothing lies beyond."""
        query = "SELECT DISTINCT step FROM points WHERE step > ? ORDER BY step LIMIT 1 OFFSET ?"
        (upto,) = self._tables["points"].ask(query, step, n - 1).fetchone() or [LAST_STEP]
        return self._window(step, upto, None, n)

    def thin_points(self, after: int, upto: int, every: int) -> int:
        """Keep the points at the multiples of `every` alone, and return how many went."""
        gone = self._tables["points"].delete("step > ? AND step <= ? AND step % ? != 0", after, upto, every)
        for extent in self.point_blocks.extents(after, upto):
            block = self.point_blocks.load(extent)
            steps = block.order
            kept = block.take((steps <= after) | (steps > upto) | (steps % every == 0))
            if len(kept) < len(block):
                self.point_blocks.remove([extent])
                self.point_blocks.add([kept])
                gone += len(block) - len(kept)
        return gone

    def _loose_points(self, condition: str, *values: object) -> Iterator[Point]:
        return _points(self._tables["points"].select(f"{condition} ORDER BY step, writer, serial", *values))

    def _window(self, after: int, upto: int, writers: Iterable[int] | None, most: int) -> int:
        """No further than the first block's end, and than so many steps of any kind of block."""
        for first in self.point_blocks.extents(after, upto, writers, most=1):
            upto = min(upto, first.last)
            for extent in {each.names: each for each in self.point_blocks.extents(after, upto, writers)}.values():
                if (
                    extent.length > most
                    and len(steps := self.point_blocks.load(extent, ()).between(after, upto)) > most
                ):
                    upto = int(steps.order[most - 1])
        return upto

    def _sealed_after(self, step: int, writers: Iterable[int] | None, only: Sequence[str] | None) -> Iterator[Point]:
        while first := self.point_blocks.extents(step, LAST_STEP, writers, most=1):
            lines = sum(len(only or each.keys) + 4 for each in self.point_blocks.extents(step, first[0].last, writers))
            upto = self._window(step, LAST_STEP, writers, _NUMBERS_AT_ONCE // lines + 1)
            blocks = [block.between(step, upto).copy() for block in self.point_blocks.within(step, upto, writers, only)]
            yield from _of_blocks(blocks)
            step = upto


def by_step(loose: Iterable[Point], blocks: Sequence[Block]) -> Steps:
    return _grouped(heapq.merge(loose, _of_blocks(blocks), key=_ORDER) if blocks else loose)


def _of_blocks(blocks: Sequence[Block]) -> Iterator[Point]:
    from ...model.columns import items

    return heapq.merge(*map(items.points, blocks), key=_ORDER)


def _points(rows: Iterable[tuple[Any, ...]]) -> Iterator[Point]:
    for step, writer, serial, time, weight, stored, axes in rows:
        data = _decode(stored)
        anchors = axes and msgspec.msgpack.decode(axes)
        yield Point(step, writer, serial, time, weight, data, tuple(data), len(stored), axes=anchors)


def _grouped(points: Iterable[Point]) -> Steps:
    return ((step, list(group)) for step, group in itertools.groupby(points, operator.attrgetter("step")))
