"""Moves values that were put at a step before all the calls that decide it had arrived."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from ...model.reduce import Point
from ...store.journal import FIRST_STEP, Journal
from ..rows.sealing import Sealer

_PAGE = 2000


class StoredCall(NamedTuple):
    """Where the values of one call of `log()` are now."""

    serial: int
    time: float
    own_count: int | None
    places: list[tuple[tuple[str, ...], int]]
    """Some of its keys, and their step."""

    @property
    def steps(self) -> dict[str, int]:
        return {key: step for keys, step in self.places for key in keys}


Move = tuple[StoredCall, Mapping[str, int]]
"""A call, and the step that each of its keys should have."""


class Mover:
    """It changes points only, inside the caller's transaction. `Cells.redo` then makes the rows agree with them."""

    def __init__(self, journal: Journal, sealer: Sealer) -> None:
        self.first_changed_steps: dict[str, int] = {}
        """By key: the lowest step that has lost or gained a value."""
        self._journal = journal
        self._sealer = sealer

    def calls_of(self, writer: int) -> list[StoredCall]:
        """In the order in which they were made."""
        calls: dict[int, StoredCall] = {}
        known_keys: dict[tuple[str, ...], tuple[str, ...]] = {}
        for step, points in self._journal.points_after(FIRST_STEP, [writer]):
            for point in points:
                call = calls.setdefault(point.serial, StoredCall(point.serial, point.time, point.own_count, []))
                call.places.append((known_keys.setdefault(point.keys, point.keys), step))
        return [calls[serial] for serial in sorted(calls)]

    def move(self, writer: int, moves: Iterable[Move]) -> None:
        real = ((call, steps) for call, steps in moves if call.steps != steps)
        while page := list(itertools.islice(real, _PAGE)):
            self._move_page(writer, page)

    def _move_page(self, writer: int, page: Sequence[Move]) -> None:
        wanted = {call.serial: steps for call, steps in page}
        old_steps = sorted({step for call, _ in page for _, step in call.places})
        self._unseal(writer, old_steps[0], old_steps[-1])
        old = [point for point in self._journal.loose_at(old_steps, [writer]) if point.serial in wanted]
        data: defaultdict[tuple[int, int], dict[str, object]] = defaultdict(dict)
        for point in old:
            for key, value in point.data.items():
                step = wanted[point.serial][key]
                data[point.serial, step][key] = value
                if step != point.step:
                    self.first_changed_steps[key] = min(step, point.step, self.first_changed_steps.get(key, step))
        calls = {point.serial: point for point in old}
        self._journal.delete_points(old)
        self._add(
            [
                structs.replace(calls[serial], step=step, data=values, keys=tuple(values))
                for (serial, step), values in data.items()
            ]
        )

    def _unseal(self, writer: int, first: int, last: int) -> None:
        from ...model.columns import items

        shelf = self._journal.point_blocks
        for extent in shelf.extents(first - 1, last, [writer]):
            points = list(items.points(shelf.load(extent)))
            shelf.remove([extent])
            self._add(points)

    def _add(self, points: Sequence[Point]) -> None:
        self._journal.add_points(points)
        self._sealer.note_points(points)
