"""Puts each key's values in the order of their steps.

TensorBoard takes a step that goes back for a restart, and drops all that it had beyond. The export log goes back for
a late value too, and still holds what a resume has superseded.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ranklog._contract.records import RowValue

from ...store.journal import Entry


class StepValue(NamedTuple):
    """One key's, at one step."""

    step: int
    attempt: int
    time: float
    key: str
    value: RowValue
    entry: Entry


class Order:
    """It reads the log so far once, to learn what comes late, and is then given all entries from the first."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.is_stale = False
        """An entry has come since that only a new order can place."""
        self._known = 0
        self._last: dict[str, tuple[int, int]] = {}
        self._first: defaultdict[str, dict[int, int]] = defaultdict(dict)
        late: defaultdict[str, dict[tuple[int, int], StepValue]] = defaultdict(dict)
        for entry in entries:
            self._known = entry.number
            for each in _values(entry):
                first = self._first[each.key]
                first[each.attempt] = min(each.step, first.get(each.attempt, each.step))
                if not self._goes_on(each):
                    late[each.key][each.step, each.attempt] = each
        self._late = {
            key: sorted(filter(self._stands, found.values()), key=lambda each: -each.step)
            for key, found in late.items()
        }
        self._last = {}

    def place(self, entry: Entry) -> Iterator[StepValue]:
        for each in _values(entry):
            before = self._last.get(each.key)
            if entry.number > self._known:
                self.is_stale |= before is not None and (each.step <= before[1] or each.attempt < before[0])
            if self._goes_on(each) and self._stands(each):
                late = self._late.get(each.key, [])
                while late and late[-1].step < each.step:
                    yield late.pop()
                yield late.pop() if late and late[-1].step == each.step else each
        if entry.number == self._known:
            for late in self._late.values():
                yield from reversed(late)
            self._late = {}

    def _goes_on(self, each: StepValue) -> bool:
        if goes_on := each.key not in self._last or (each.attempt, each.step) > self._last[each.key]:
            self._last[each.key] = each.attempt, each.step
        return goes_on

    def _stands(self, each: StepValue) -> bool:
        later = (step for attempt, step in self._first[each.key].items() if attempt > each.attempt)
        return each.step < min(later, default=math.inf)


def _values(entry: Entry) -> Iterator[StepValue]:
    return (StepValue(entry.step, entry.attempt, entry.time, key, value, entry) for key, value in entry.data.items())
