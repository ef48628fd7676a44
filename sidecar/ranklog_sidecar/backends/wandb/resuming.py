"""Finds out how many of a journal's entries a W&B run holds. A row is an entry's if it has its step and its time."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from ...store.journal import Entry
from .server import RemoteRun, RowTimes
from .steps import WandbSteps

_PAGE = 1000

Entries = Callable[[int], Generator[Entry]]
"""Reads the export log after that entry."""


class _Row(NamedTuple):
    number: int
    step: int
    time: float


class Resumption(NamedTuple):
    """Where an exporter takes the run up."""

    held: int
    replay_after: int
    """Placing the entries from here to `held` gives the steps the state that they had then."""


def find(steps: WandbSteps, entries: Entries, known: int, remote: RemoteRun, row_times: RowTimes) -> Resumption:
    """`known` is the last entry that was confirmed here. Usually the run ends with that, or with one soon after."""
    start = max(0, known - 1)
    if (held := _entry_of_last_row(steps, entries(start), remote)) is not None:
        return Resumption(held, replay_after=start)

    held = max(known, steps.stretches[-1].first - 1)
    with contextlib.closing(entries(0)) as log:
        rows = _rows(WandbSteps(steps.stretches, own=steps.own), log)
        for row in rows:
            if row.number > held:
                rest = itertools.takewhile(lambda each: each.step < remote.next_step, itertools.chain([row], rows))
                return Resumption(_last_of_ours(rest, row_times) or held, replay_after=0)
            if remote.is_exact and row.step >= remote.next_step:  # the server has lost rows
                return Resumption(row.number - 1, replay_after=0)
    return Resumption(held, replay_after=0)


def find_shared(steps: WandbSteps, entries: Entries, known: int, remote: RemoteRun, row_times: RowTimes) -> int:
    """In W&B's shared mode the server numbers the rows of all writers, so only its exact time tells one of ours."""
    held = known
    there = None
    with contextlib.closing(entries(known)) as log:
        # A time that the script gave might be another writer's too.
        stamped_here = itertools.takewhile(lambda entry: steps.time_of(entry) == entry.time, log)
        for row in _rows(WandbSteps(steps.stretches, own=steps.own), stamped_here):
            if there is None:
                there = _times_since(row.time, remote.next_step, row_times)
            if not there[row.time]:
                break
            there[row.time] -= 1
            held = row.number
    return held


def _times_since(moment: float, next_step: int, row_times: RowTimes) -> Counter[float]:
    found: Counter[float] = Counter()
    for end in range(next_step, 0, -_PAGE):
        times = row_times(range(max(0, end - _PAGE), end)).values()
        if not (recent := [time for time in times if time is not None and time >= moment]):
            break
        found.update(recent)
    return found


def is_same_time(theirs: float | None, ours: float) -> bool:
    """None is a time that the server does not tell. Then the step alone decides."""
    return theirs is None or abs(theirs - ours) < 1e-3


def _entry_of_last_row(steps: WandbSteps, entries: Generator[Entry], remote: RemoteRun) -> int | None:
    if remote.last_time is None:
        return None
    with contextlib.closing(entries):
        for entry in itertools.takewhile(lambda each: steps.of(each) < remote.next_step, entries):
            if steps.of(entry) == remote.next_step - 1 and is_same_time(remote.last_time, steps.time_of(entry)):
                return entry.number
    return None


def _rows(steps: WandbSteps, entries: Iterator[Entry]) -> Iterator[_Row]:
    placed = (entry for entry in entries if steps.place(entry) is None)
    return (_Row(entry.number, steps.of(entry), steps.time_of(entry)) for entry in placed)


def _last_of_ours(rows: Iterator[_Row], row_times: RowTimes) -> int | None:
    """Before the first row of another job's. A row may be absent in between, since it was thinned or refused."""
    found = None
    while page := list(itertools.islice(rows, _PAGE)):
        times = row_times([row.step for row in page])
        for row in page:
            if row.step in times and not is_same_time(times[row.step], row.time):
                return found
            if row.step in times:
                found = row.number
    return found
