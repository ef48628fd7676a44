"""Turns the rows that W&B has answered for into the entries that they confirm."""

from collections import deque
from dataclasses import dataclass


@dataclass(slots=True)
class _Row:
    step: int
    confirms: int
    """The last entry that the row's arrival confirms."""


class Arrivals:
    """An entry that is passed over is confirmed with the row before it."""

    def __init__(self, confirmed: int = 0) -> None:
        self.confirmed = confirmed
        self._on_their_way: deque[_Row] = deque()

    def sent(self, number: int, step: int) -> None:
        self._on_their_way.append(_Row(step, number))

    def passed_over(self, number: int) -> None:
        if self._on_their_way:
            self._on_their_way[-1].confirms = number
        else:
            self.confirmed = number

    @property
    def awaits_rows(self) -> bool:
        return bool(self._on_their_way) and self._on_their_way[-1].confirms > self.confirmed

    def one_arrived(self) -> bool:
        """Return False if no row was on its way."""
        if self._on_their_way:
            self.confirmed = max(self.confirmed, self._on_their_way.popleft().confirms)
            return True
        return False

    def arrived_before(self, next_step: int) -> None:
        arrived = (row.confirms for row in self._on_their_way if row.step < next_step)
        self.confirmed = max([self.confirmed, *arrived])
