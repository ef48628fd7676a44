"""Takes points in, and decides when each cell closes.

Open cells live in the journal, and only the newest in memory too, so a crash loses none and a backlog costs no RAM.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from ...model.detect.non_finite import NonFiniteCell
from ...model.exported import ExportedRows
from ...model.reduce import Point, Reduced, Rules
from ...model.roster import Roster
from ...store.journal import FIRST_STEP, LAST_STEP, Journal, OpenStep, RunState, Series
from .closing import Closer
from .keys import PAGE_STEPS, Keys
from .recent import RecentSteps
from .sealing import Sealer

if TYPE_CHECKING:
    from ...model.columns.block import Block

_PAGE_NUMBERS = 2**20
_EVERY_ATTEMPT = 2**31


class _Arrival(NamedTuple):
    """Some writers of one attempt have logged these keys at these steps."""

    keys: tuple[str, ...]
    steps: list[int]
    attempt: int
    bits: int
    writers: int
    goes_back: bool


class Cells:
    """Every method runs inside the caller's transaction."""

    def __init__(self, journal: Journal, state: RunState, roster: Roster, rules: Rules) -> None:
        self.keys = Keys(journal, roster, rules)
        self._journal = journal
        self._recent = RecentSteps(journal)
        self.sealer = Sealer(journal, self._recent)
        self._closer = Closer(journal, state, self.keys, self._recent, self.sealer)
        self._width = 0
        """How many keys its last blocks had."""
        self._state = state
        self._recheck_after: int | None = FIRST_STEP
        self._replayed_to = FIRST_STEP
        self._overdue = False
        """More cells are complete than one commit closes. Until the sweep is through, later ones wait their turn."""
        self._are_whole_rows = state.spec.whole_rows
        self._unsaved: dict[int, OpenStep] = {}
        """Whole rows close only in a sweep, and most do in the commit that opens them. The others are saved then."""

    def add(self, points: Sequence[Point], blocks: Sequence[Block], now: float) -> None:
        if points:
            self._recent.add_points(points)
            self.sealer.note_points(points)
        if blocks:
            self._recent.add_blocks(blocks)
            for block in blocks:
                self.sealer.note_block(block.owner, len(block))
            self._width = max(len(block.keys) for block in blocks)
        if points or blocks:
            self._track([*self._arrivals(points), *self._arrivals_of(blocks)], now)
            self._recent.trim()

    def remember_exported(self) -> None:
        """The attempts have been numbered anew. Rows that come out of the replay as they were must not go twice."""
        if self._closer.exported is None:
            self._closer.exported = ExportedRows()
        for key, series in self.keys.series.items():
            self._closer.exported.add(key, self._rows_from(series, FIRST_STEP + 1))
        self._replayed_to = self._journal.last_step()

    def replay(self, keys: set[str], now: float) -> None:
        """Open these keys' cells again, because their rule or their attempts have changed."""
        for key in keys:
            self.keys.series[key].attempt = 0
            self.keys.rewinds.forget(self.keys.series[key].id)
            self._journal.delete_rewinds(self.keys.series[key].id)
        for points in self._pages(dict.fromkeys(keys, FIRST_STEP)):
            self._track(list(self._arrivals(points)), now)

    def redo(self, first_changed_steps: Mapping[str, int], now: float) -> None:
        """Make each key's rows again from that step on, since its points have moved. No cell may be open."""
        self._recent.forget_all()
        exported = ExportedRows()
        for key, first in first_changed_steps.items():
            exported.add(key, self._rows_from(self.keys.series[key], first))
            self._forget_from(self.keys.series[key], first)
        non_finite = self.take_non_finite()
        entries = self._state.counts.entries
        self._closer.exported = exported
        for points in self._pages(first_changed_steps):
            self._track(list(self._arrivals(points)), now)
            while due := self.open_after(FIRST_STEP, self._page):
                self._close(due, now, everything=True)
        self._closer.exported = None
        if self._are_whole_rows and (exported.highest_step or 0) > self._state.numbering.closed_row:
            self._state.numbering.renumbered.append((entries, exported.highest_step or 0))
        self._closer.non_finite = non_finite  # they were seen at their old steps
        self.keys.save()

    def take_non_finite(self) -> list[NonFiniteCell]:
        """The cells that have closed with such a value since the last call."""
        found = self._closer.non_finite
        self._closer.non_finite = []
        return found

    def recheck(self) -> None:
        """Look at every open cell again, because fewer ranks are awaited."""
        self._recheck_after = FIRST_STEP

    def sweep(self, now: float, horizon: float) -> bool:
        """Close a page of what is due. Return True if there may be more."""
        most = self._page
        due = self._journal.open_before(horizon, most)
        self._close(due, now, everything=True)
        if self._recheck_after is not None and len(due) < most:
            page = self._journal.open_after(self._recheck_after, most)
            self._recheck_after = page[-1].step if len(page) == most else None
            self._overdue &= len(page) == most
            self._close([step for step in page if self._complete(step)], now)
        self._end_sweep()
        return len(due) == most or self._recheck_after is not None

    def sweep_in_order(self, now: float, is_whole: Callable[[OpenStep], bool]) -> bool:
        """As `sweep`, for a run of whole rows: none closes before those under it."""
        most = self._page
        due = list(itertools.takewhile(is_whole, itertools.islice(self._open_in_order(FIRST_STEP), most)))
        if due:
            self._close(due, now, everything=True)
            self._state.numbering.closed_row = max(self._state.numbering.closed_row, due[-1].step)
        self._end_sweep()
        return len(due) == most

    def open_after(self, step: int, most: int) -> list[OpenStep]:
        return list(itertools.islice(self._open_in_order(step), most))

    def _open_in_order(self, after: int) -> Iterator[OpenStep]:
        unsaved = (self._unsaved[number] for number in sorted(self._unsaved) if number > after)
        stored = (each for each in self._stored_open(after) if each.step not in self._unsaved)
        return heapq.merge(unsaved, stored, key=operator.attrgetter("step"))

    def _stored_open(self, after: int) -> Iterator[OpenStep]:
        """In growing pages, since the fastest rank may have opened far more steps than are due."""
        most = 1
        while page := self._journal.open_after(after, most):
            yield from page
            after = page[-1].step
            most = min(8 * most, 512)

    def any_open(self) -> bool:
        return self._journal.any_open()

    def is_finite(self, key: str) -> bool:
        """Whether every rank's value is, at the key's newest closed step."""
        series = self.keys.series[key]
        return _is_finite(self._journal.last_row(series.id, series.step))

    def finite_before(self, seen: NonFiniteCell) -> float:
        series = self.keys.series[seen.key].id
        step = self._journal.last_row_step(series, seen.step - 1)
        return step if _is_finite(self._journal.row(series, step)) else -math.inf

    @property
    def _page(self) -> int:
        """The same for blocks, once the run has brought some."""
        in_blocks = _PAGE_NUMBERS // (self.keys.roster.world_size * (self._width + 4)) if self._width else 0
        return max(self.keys.page_of_points, min(2 * PAGE_STEPS, in_blocks))

    def _pages(self, first: Mapping[str, int]) -> Iterator[list[Point]]:
        """The stored points of each key from that step on, with no other key."""
        after = min(first.values()) - 1
        keys = list(first)
        while page := list(itertools.islice(self._journal.points_after(after, only=keys), self.keys.page_of_points)):
            after, _ = page[-1]
            chosen = []
            for step, points in page:
                for point in points:
                    if data := {key: value for key, value in point.data.items() if step >= first.get(key, LAST_STEP)}:
                        chosen.append(structs.replace(point, data=data, keys=tuple(data)))
            yield chosen

    def _rows_from(self, series: Series, first: int) -> Iterator[Reduced]:
        after = first - 1
        while page := self._journal.rows(series.id, after, LAST_STEP, PAGE_STEPS):
            after, _ = page[-1]
            yield from (row for _, row in page)

    def _forget_from(self, series: Series, first: int) -> None:
        """As if nobody had logged the key at this step or beyond."""
        earlier = [(attempt, step) for attempt, step in self.keys.rewinds.of(series.id) if step < first]
        self._journal.rewind(series.id, _EVERY_ATTEMPT, first)
        self._journal.delete_rewinds(series.id)
        self.keys.rewinds.forget(series.id)
        for attempt, step in earlier:
            self._rewind(series, attempt, step)
        series.closed_to = self._journal.last_row_step(series.id, LAST_STEP)
        if series.step >= first:
            last = self._journal.row(series.id, series.closed_to)
            series.attempt, series.step = (last.attempt, series.closed_to) if last else (0, FIRST_STEP)
        self.keys.changed.add(series.key)
        self._closer.outliner.redo(series.id, first)

    def _end_sweep(self) -> None:
        if self._unsaved:
            self._recent.save_open(list(self._unsaved.values()), ())
            self._unsaved = {}
        self.keys.save()
        if self._closer.exported and not self._journal.any_open(FIRST_STEP, self._replayed_to):
            self._closer.exported = None

    def _arrivals(self, points: Sequence[Point]) -> Iterator[_Arrival]:
        """A writer's calls at one step come as one, or each of many would regroup the step's keys."""
        calls = itertools.groupby(points, operator.attrgetter("writer", "step"))
        joined = ((writer, _keys_of(list(at)), step) for (writer, step), at in calls)
        for (writer, keys), alike in itertools.groupby(joined, operator.itemgetter(0, 1)):
            yield self._arrival([writer], keys, [step for _, _, step in alike])

    def _arrivals_of(self, blocks: Sequence[Block]) -> Iterator[_Arrival]:
        """The ranks that bring the same steps come as one."""
        alike: defaultdict[tuple[object, ...], list[Block]] = defaultdict(list)
        for block in blocks:
            alike[self.keys.roster.sources[block.owner].attempt, block.keys, block.order.tobytes()].append(block)
        for group in alike.values():
            yield self._arrival([block.owner for block in group], group[0].keys, group[0].places())

    def _arrival(self, writers: Sequence[int], keys: tuple[str, ...], steps: list[int]) -> _Arrival:
        roster = self.keys.roster
        bits = functools.reduce(operator.or_, (roster.bits.get(writer, 0) for writer in writers))
        goes_back = any(map(roster.may_go_back, writers))
        return _Arrival(keys, steps, roster.sources[writers[0]].attempt, bits, len(writers), goes_back)

    def _track(self, arrivals: Sequence[_Arrival], now: float) -> None:
        if not arrivals:
            return
        touched = {step for each in arrivals for step in each.steps}
        stored = touched - self._unsaved.keys()
        steps = self._recent.open_at(stored) if stored else {}
        steps |= {step: self._unsaved[step] for step in touched - stored}
        for keys, numbers, attempt, bits, _, _ in arrivals:
            for number in numbers:
                if (step := steps.get(number)) is None:
                    steps[number] = OpenStep(number, now, attempt, {keys: bits})
                elif step.attempt == attempt and keys in step.cells:  # as nearly always, and quicker than the call
                    step.cells[keys] |= bits
                else:
                    contribute(step, keys, attempt, bits, now)
        self._move_series(arrivals)
        if self._are_whole_rows:
            self._unsaved |= steps
            return
        # The last of a thousand ranks to bring its backlog completes a thousand times the points that it brings.
        most = max(
            self._page, 4 * sum(len(each.steps) * each.writers for each in arrivals) // self.keys.roster.world_size
        )
        doubtful = steps.values() if self._overdue or len(steps) > most else ()
        complete = [step.step for step in doubtful if self._complete(step)]
        if self._overdue or len(complete) > most:
            self._recent.save_open(list(steps.values()), ())
            cursor = LAST_STEP if self._recheck_after is None else self._recheck_after
            self._overdue = True
            self._recheck_after = min([cursor, *(step - 1 for step in complete)])
        else:
            self._close(steps.values(), now)

    def _move_series(self, arrivals: Sequence[_Arrival]) -> None:
        """Back to where a resumed job has begun, and on to each key's newest step."""
        newest: dict[tuple[str, ...], tuple[int, int]] = {}
        lowest: dict[tuple[tuple[str, ...], int], int] = {}
        for keys, numbers, attempt, _, _, goes_back in arrivals:
            if goes_back:
                lowest[keys, attempt] = min(lowest.get((keys, attempt), LAST_STEP), *numbers)
            newest[keys] = max(newest.get(keys, (0, FIRST_STEP)), (attempt, max(numbers)))
        for (keys, attempt), first in lowest.items():
            for key in keys:
                self._rewind(self.keys.series[key], attempt, first)
        for keys, last in newest.items():
            for key in keys:
                series = self.keys.series[key]
                if last > (series.attempt, series.step):
                    series.attempt, series.step = last
                    self.keys.changed.add(key)

    def _rewind(self, series: Series, attempt: int, step: int) -> None:
        """A resumed job has logged this key here, so what earlier attempts logged from here on never led anywhere."""
        if self.keys.rewinds.lower(series.id, attempt, step) and self._journal.rewind(series.id, attempt, step):
            series.closed_to = self._journal.last_row_step(series.id, LAST_STEP)
            self.keys.changed.add(series.key)
            self._closer.outliner.redo(series.id, step)

    def _complete(self, step: OpenStep) -> list[tuple[str, ...]]:
        awaited = self.keys.roster.awaited(step.attempt)
        return [] if awaited is None else [keys for keys, bits in step.cells.items() if bits & awaited == awaited]

    def _close(self, steps: Iterable[OpenStep], now: float, *, everything: bool = False) -> None:
        closing: dict[int, tuple[str, ...]] = {}
        still_open: list[OpenStep] = []
        emptied: list[OpenStep] = []
        like: object = None
        due: list[tuple[str, ...]] = []
        keys: tuple[str, ...] = ()
        for step in steps:
            if like != (step.attempt, step.cells):  # a backlog's steps are all alike
                like = (step.attempt, dict(step.cells))
                due = list(step.cells) if everything else self._complete(step)
                keys = tuple(itertools.chain.from_iterable(due))
            if due:
                closing[step.step] = keys
                step.cells = (
                    {} if len(due) == len(step.cells) else {k: v for k, v in step.cells.items() if k not in due}
                )
            (still_open if step.cells else emptied).append(step)
        if closing:
            self._closer.close(closing, now)
        self._recent.save_open(still_open, emptied)
        if self._unsaved:
            for step in emptied:
                self._unsaved.pop(step.step, None)


def _keys_of(points: Sequence[Point]) -> tuple[str, ...]:
    return points[0].keys if len(points) == 1 else tuple({key: None for point in points for key in point.keys})


def _is_finite(row: Reduced | None) -> bool:
    return row is None or all(math.isfinite(n) for n in (row.value, row.low, row.high) if isinstance(n, float))


def contribute(step: OpenStep, keys: tuple[str, ...], attempt: int, bit: int, now: float) -> None:
    if attempt > step.attempt:
        step.cells = dict.fromkeys(step.cells, 0)
        step.attempt = attempt
        step.opened = now
    elif attempt < step.attempt:
        bit = 0
    if keys in step.cells or not step.cells:  # ranks nearly always log the same keys together
        step.cells[keys] = step.cells.get(keys, 0) | bit
        return
    bits = {key: value for group, value in step.cells.items() for key in group}
    if not bits.keys() >= set(keys):
        step.opened = now  # the new keys get a whole grace
    for key in keys:
        bits[key] = bits.get(key, 0) | bit
    groups: dict[int, list[str]] = {}
    for key, value in bits.items():
        groups.setdefault(value, []).append(key)
    step.cells = {tuple(group): value for value, group in groups.items()}
