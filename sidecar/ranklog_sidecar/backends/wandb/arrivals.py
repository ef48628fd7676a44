"""Turns the rows that W&B has answered for into the entries that they confirm."""

from collections import deque


class Arrivals:
    """An entry that is passed over is confirmed with the row before it."""

    def __init__(self, confirmed: int = 0) -> None:
        self.confirmed = confirmed
        self._on_their_way: deque[tuple[int, int]] = deque()
        """Each row's step, and the last entry that its arrival confirms."""

    def sent(self, number: int, step: int) -> None:
        self._on_their_way.append((step, number))

    def passed_over(self, number: int) -> None:
        if self._on_their_way:
            self._on_their_way[-1] = self._on_their_way[-1][0], number
        else:
            self.confirmed = number

    @property
    def awaits_rows(self) -> bool:
        return bool(self._on_their_way) and self._on_their_way[-1][1] > self.confirmed

    def one_arrived(self) -> bool:
        """Return False if no row was on its way."""
        if self._on_their_way:
            self.confirmed = max(self.confirmed, self._on_their_way.popleft()[1])
            return True
        return False

    def arrived_before(self, next_step: int) -> None:
        self.confirmed = max([self.confirmed, *(number for step, number in self._on_their_way if step < next_step)])
