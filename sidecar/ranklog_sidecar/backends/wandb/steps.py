"""Which W&B step each entry takes, and so which entries the server holds. W&B drops a step below its current one."""

from collections import deque

from ...store.journal import Entry


class Steps:
    """An entry's number is its step, unless the script has `own` steps. The `base` is where this journal begins."""

    def __init__(self, *, own: bool) -> None:
        self.own = own
        self.base = 0
        self.next = 0
        """The first step that W&B still takes."""
        self.confirmed = 0
        self._on_their_way: deque[tuple[int, int]] = deque()
        """Each row's step, and the last entry that its arrival confirms."""

    def of(self, entry: Entry) -> int:
        return entry.step + self.base * entry.counted if self.own else self.base + entry.number - 1

    def sent(self, entry: Entry) -> None:
        self.next = self.of(entry) + 1
        self._on_their_way.append((self.next - 1, entry.number))

    def passed_over(self, entry: Entry) -> None:
        if self._on_their_way:
            self._on_their_way[-1] = self._on_their_way[-1][0], entry.number
        else:
            self.confirmed = entry.number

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
