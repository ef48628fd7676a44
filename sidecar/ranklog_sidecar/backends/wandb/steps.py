"""Which W&B step each entry takes. W&B drops a step below its current one, and other jobs may log to the run too."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from ...store.journal import Entry
from . import names

REPEATED = "the job repeated steps that were already sent, and W&B takes no step twice"
LATE = "they came after their step was sent, and W&B takes no step twice"
TAKEN = "another job had already logged these steps on W&B"


class EntryStretch(NamedTuple):
    """Entries that went to W&B with no other job's rows between them."""

    first: int
    """The number of its first entry."""
    base: int
    """What is added to their steps."""
    floor: int
    """The first step that W&B still took when it began."""


FROM_THE_START = (EntryStretch(first=1, base=0, floor=0),)


class WandbSteps:
    """An entry's step follows from its number, unless the script has `own` steps. Those that it gave never move.

    The same entries always fare the same, so a new exporter can work out what an earlier one did.
    """

    def __init__(self, stretches: Sequence[EntryStretch] = FROM_THE_START, *, own: bool) -> None:
        self.own = own
        self.stretches = list(stretches)
        self._next = 0
        """The step after the last row that was sent."""
        self._attempt = 0
        """The one which that row came from."""
        self._highest = -1
        """The highest step in the journal so far."""

    @property
    def next_step(self) -> int:
        """The first that W&B takes, unless another job has logged since."""
        return max(self._next, self.stretches[-1].floor)

    def of(self, entry: Entry) -> int:
        base = self._stretch_of(entry.number).base
        if not self.own:
            return base + entry.number - 1
        return base + entry.step if entry.counted else entry.step

    def time_of(self, entry: Entry) -> float:
        return names.time_of(entry, own_steps=self.own)

    def place(self, entry: Entry) -> str | None:
        """Give the next entry its step, or return why W&B would drop it."""
        step = self.of(entry)
        self._highest = max(self._highest, entry.step)
        if step < self._next or entry.revises:
            return REPEATED if entry.attempt > self._attempt else LATE
        if step < self._stretch_of(entry.number).floor:
            return TAKEN
        self._next = step + 1
        self._attempt = entry.attempt
        return None

    def make_way(self, first: Entry, *, held: int, next_step: int) -> bool:
        """If W&B has rows beyond the `held` entries, let the rest follow those. Return whether anything has moved."""
        knew_of_them = self.own and first.counted and first.step >= next_step  # the script was told, and counted on
        if next_step <= self.next_step and not (knew_of_them and self.stretches[-1].base):
            return False
        base = 0 if knew_of_them else next_step - (self._highest + 1 if self.own else held)
        earlier = [stretch for stretch in self.stretches if stretch.first <= held]
        self.stretches = [*earlier, EntryStretch(first=held + 1, base=base, floor=next_step)]
        return True

    def _stretch_of(self, number: int) -> EntryStretch:
        return self.stretches[bisect.bisect_right(self.stretches, number, key=lambda stretch: stretch.first) - 1]
