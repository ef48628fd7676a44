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
    """One key's value at one step."""

    step: int
    attempt: int
    time: float
    key: str
    value: RowValue
    entry: Entry


class Order:
    """Reads the log so far once, to learn what comes late. `place` is then given all entries from the first."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.is_stale = False
        """An entry has come since that only a new order can place."""
        self._known = 0
        self._last: dict[str, tuple[int, int]] = {}
        """For each key, the furthest attempt and step so far."""
        self._first: defaultdict[str, dict[int, int]] = defaultdict(dict)
        """For each key, the lowest step of each attempt."""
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
            if entry.number > self._known and each.key in self._last:
                last_attempt, last_step = self._last[each.key]
                self.is_stale |= each.step <= last_step or each.attempt < last_attempt
            if self._goes_on(each) and self._stands(each):
                late = self._late.get(each.key, [])
                while late and late[-1].step < each.step:
                    yield late.pop()
                is_replaced = late and late[-1].step == each.step
                yield late.pop() if is_replaced else each
        if entry.number == self._known:
            for late in self._late.values():
                yield from reversed(late)
            self._late = {}

    def _goes_on(self, each: StepValue) -> bool:
        """Whether the value is beyond its key's last one. If so, it becomes the last."""
        if goes_on := each.key not in self._last or (each.attempt, each.step) > self._last[each.key]:
            self._last[each.key] = each.attempt, each.step
        return goes_on

    def _stands(self, each: StepValue) -> bool:
        """Whether no later attempt has superseded the value."""
        later = (step for attempt, step in self._first[each.key].items() if attempt > each.attempt)
        return each.step < min(later, default=math.inf)


def _values(entry: Entry) -> Iterator[StepValue]:
    return (StepValue(entry.step, entry.attempt, entry.time, key, value, entry) for key, value in entry.data.items())
