"""Remembers the newest steps until they close, so that a step in the making is never read back from the journal."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from ...model.reduce import Point
from ...store.journal import Journal, OpenStep
from ...store.journal.points import by_step

if TYPE_CHECKING:
    from ...model.columns.block import Block

_MOST_BYTES = 16 * 2**20
_POINT_BYTES = 500  # what a point takes in memory beyond its size
_WRITER_AND_CALL = operator.attrgetter("writer", "serial")


class RecentSteps:
    """Writes through to the journal. It holds all of a step's loose points or none, and forgetting is always safe."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._last_step = journal.last_step()
        self._points: dict[int, list[Point]] = {}
        self._open: dict[int, OpenStep] = {}
        self._sizes: dict[int, int] = {}

    def forget_all(self) -> None:
        """Points have been moved behind its back."""
        self._forget(list(self._points))
        self._last_step = self._journal.last_step()

    def add_points(self, points: Sequence[Point]) -> None:
        self._journal.add_points(points)
        held = self._points
        sizes = self._sizes
        last = self._last_step
        for point in points:
            if (step := point.step) in held:
                held[step].append(point)
                sizes[step] += point.size + _POINT_BYTES
            elif step > last:
                held[step] = [point]
                sizes[step] = point.size + _POINT_BYTES
        self._last_step = max(last, max(held, default=last))

    def add_blocks(self, blocks: Sequence[Block]) -> None:
        self._journal.point_blocks.add(blocks, keep=True)
        self._last_step = max([self._last_step, *(block.last for block in blocks)])

    def delete_points(self, points: Sequence[Point]) -> None:
        """They have gone into blocks, and would otherwise be read both there and here."""
        self._journal.delete_points(points)
        gone = {(point.step, point.writer, point.serial) for point in points if point.step in self._points}
        for step in {step for step, _, _ in gone}:
            left = [point for point in self._points[step] if (step, point.writer, point.serial) not in gone]
            self._sizes[step] = sum(point.size + _POINT_BYTES for point in left)
            self._points[step] = left

    def points_at(self, steps: Collection[int], blocks: Sequence[Block]) -> dict[int, list[Point]]:
        """By rising step, with those of the blocks, which hold no other steps."""
        found = dict(by_step(self._journal.loose_at(step for step in steps if step not in self._points), blocks))
        for step in self._points.keys() & steps:
            found[step] = sorted(self._points[step] + found.get(step, []), key=_WRITER_AND_CALL)
        return dict(sorted(found.items()))

    def held(self, steps: Iterable[int]) -> set[int]:
        return self._points.keys() & steps if self._points else set()

    def open_at(self, steps: Collection[int]) -> dict[int, OpenStep]:
        if not self._journal.any_open(min(steps), max(steps)):
            return {}
        stored = self._journal.open_at(step for step in steps if step not in self._points)
        return {each.step: each for each in stored} | {step: self._open[step] for step in steps if step in self._open}

    def save_open(self, still_open: Sequence[OpenStep], closed: Iterable[OpenStep]) -> None:
        self._journal.save_open(still_open)
        self._open.update((each.step, each) for each in still_open if each.step in self._points)
        steps = [each.step for each in closed]
        if steps and self._journal.any_open(min(steps), max(steps)):
            self._journal.delete_open(step for step in steps if step in self._open or step not in self._points)
        self._forget(self.held(steps))

    def trim(self) -> None:
        """The oldest steps stay, since they will close first."""
        excess = sum(self._sizes.values()) - _MOST_BYTES
        while excess > 0:
            step = next(reversed(self._sizes))
            excess -= self._sizes[step]
            self._forget([step])

    def _forget(self, steps: Iterable[int]) -> None:
        for step in steps:
            if self._points.pop(step, None) is not None:
                del self._sizes[step]
                self._open.pop(step, None)
