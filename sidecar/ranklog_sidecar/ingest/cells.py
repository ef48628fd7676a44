"""Takes points in, and turns cells into rows and export entries when they close.

Open cells live in the journal, and only the newest in memory too, so a crash loses none and a backlog costs no RAM.
"""

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import cast

from msgspec import structs

from ranklog._contract.records import RowValue

from ..model import entries
from ..model.detect.non_finite import NonFiniteCell
from ..model.reduce import Column, Point, Reduced, Rules, by_rank, contributions_by_key, reduce_steps, same
from ..model.rewinds import Rewinds
from ..model.roster import Roster
from ..store.journal import FIRST_STEP, LAST_STEP, Entry, Journal, OpenStep, RunState, Series
from .outline import Outliner
from .recent import RecentSteps

_PAGE_STEPS, _PAGE_POINTS = 2000, 8000


class Cells:
    """Every method runs inside the caller's transaction."""

    def __init__(self, journal: Journal, state: RunState, roster: Roster, rules: Rules) -> None:
        self.roster = roster
        self.rules = rules
        self.series = journal.series()
        self.non_finite_cells: list[NonFiniteCell] = []
        """Of values that are not finite, until the watch takes them."""
        self._journal = journal
        self._recent = RecentSteps(journal)
        self._outliner = Outliner(journal)
        self._rewinds = Rewinds(journal.rewinds())
        self._state = state
        self._changed: set[str] = set()
        self._recheck_after: int | None = FIRST_STEP
        self._overdue = False
        """More cells are complete than one commit closes. Until the sweep is through, later ones wait their turn."""

    def ensure_series(self, key: str) -> None:
        self.series[key] = Series(len(self.series) + 1, key)
        self._changed.add(key)

    def add(self, points: Sequence[Point], now: float) -> None:
        if points:
            self._recent.add_points(points)
            self._track(points, now)
            self._recent.trim()

    def replay(self, keys: set[str], now: float) -> None:
        """Open these keys' cells again, because their rule or their attempts have changed."""
        for key in keys:
            self.series[key].attempt = 0
            self._rewinds.forget(self.series[key].id)
            self._journal.delete_rewinds(self.series[key].id)
        after = FIRST_STEP
        while page := list(itertools.islice(self._journal.points_after(after), self._page)):
            after = page[-1][0]
            parts = ((point, {k: v for k, v in point.data.items() if k in keys}) for _, at in page for point in at)
            self._track([structs.replace(point, data=data, keys=tuple(data)) for point, data in parts if data], now)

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
        self._save_series()
        return len(due) == most or self._recheck_after is not None

    def sweep_in_order(self, now: float, is_whole: Callable[[OpenStep], bool]) -> bool:
        """As `sweep`, for a run of whole rows: none closes before those under it."""
        most = self._page if any(map(is_whole, self._journal.open_after(FIRST_STEP, 1))) else 0
        due = list(itertools.takewhile(is_whole, self._journal.open_after(FIRST_STEP, most)))
        if due:
            self._close(due, now, everything=True)
            self._state.closed_row = max(self._state.closed_row, due[-1].step)
        self._save_series()
        return 0 < len(due) == most

    def any_open(self) -> bool:
        return bool(self._journal.open_after(FIRST_STEP, 1))

    def is_finite(self, key: str) -> bool:
        """Whether every rank's value is, at the key's newest closed step."""
        series = self.series[key]
        return _is_finite(self._journal.last_row(series.id, series.step))

    def finite_before(self, seen: NonFiniteCell) -> float:
        series = self.series[seen.key].id
        step = self._journal.last_row_step(series, seen.step - 1)
        return step if _is_finite(self._journal.row(series, step)) else -math.inf

    @property
    def _page(self) -> int:
        """How many steps to hold in memory at once."""
        return min(_PAGE_STEPS, _PAGE_POINTS // self.roster.world_size + 1)

    def _save_series(self) -> None:
        self._journal.save_series(self.series[key] for key in self._changed)
        self._changed.clear()

    def _track(self, points: Sequence[Point], now: float) -> None:
        if not points:
            return
        steps = self._recent.open_at({point.step for point in points})
        newest: dict[tuple[str, ...], tuple[int, int]] = {}
        lowest: dict[tuple[tuple[str, ...], int], int] = {}
        for (writer, keys), alike in itertools.groupby(points, operator.attrgetter("writer", "keys")):
            attempt, bit = self.roster.sources[writer].attempt, self.roster.bits.get(writer, 0)
            numbers = [point.step for point in alike]
            for number in numbers:
                if (step := steps.get(number)) is None:
                    steps[number] = OpenStep(number, now, attempt, {keys: bit})
                else:
                    contribute(step, keys, attempt, bit, now)
            if self.roster.may_go_back(writer):
                lowest[keys, attempt] = min(lowest.get((keys, attempt), LAST_STEP), *numbers)
            newest[keys] = max(newest.get(keys, (0, FIRST_STEP)), (attempt, max(numbers)))
        for (keys, attempt), first in lowest.items():
            for key in keys:
                self._rewind(self.series[key], attempt, first)
        for keys, last in newest.items():
            for key in keys:
                if last > ((series := self.series[key]).attempt, series.step):
                    series.attempt, series.step = last
                    self._changed.add(key)
        # The last of a thousand ranks to bring its backlog completes a thousand times the points that it brings.
        most = max(self._page, 4 * len(points) // self.roster.world_size)
        doubtful = steps.values() if self._overdue or len(steps) > most else ()
        complete = [step.step for step in doubtful if self._complete(step)]
        if self._overdue or len(complete) > most:
            self._recent.save_open(list(steps.values()), ())
            cursor = LAST_STEP if self._recheck_after is None else self._recheck_after
            self._overdue, self._recheck_after = True, min([cursor, *(step - 1 for step in complete)])
        else:
            self._close(steps.values(), now)

    def _rewind(self, series: Series, attempt: int, step: int) -> None:
        """A resumed job has logged this key here, so what earlier attempts logged from here on never led anywhere."""
        if self._rewinds.lower(series.id, attempt, step) and self._journal.rewind(series.id, attempt, step):
            series.closed_to = self._journal.last_row_step(series.id, LAST_STEP)
            self._changed.add(series.key)
            self._outliner.redo(series.id, step)

    def _without_superseded(self, columns: Iterable[Column]) -> Iterator[Column]:
        for column in columns:
            kept = bisect.bisect_left(column.steps, self._rewinds.end(self.series[column.key].id, column.attempt))
            if kept == len(column.steps):
                yield column
            elif kept:
                fields = ("steps", "values", "times", "lows", "highs")
                yield column._replace(**{field: getattr(column, field)[:kept] for field in fields})

    def _complete(self, step: OpenStep) -> list[tuple[str, ...]]:
        awaited = None if self._state.spec.whole_rows else self.roster.awaited(step.attempt)
        return [] if awaited is None else [keys for keys, bits in step.cells.items() if bits & awaited == awaited]

    def _close(self, steps: Iterable[OpenStep], now: float, *, everything: bool = False) -> None:
        closing: dict[int, list[str]] = {}
        still_open: list[OpenStep] = []
        emptied: list[OpenStep] = []
        for step in steps:
            for keys in list(step.cells) if everything else self._complete(step):
                closing.setdefault(step.step, []).extend(keys)
                del step.cells[keys]
            (still_open if step.cells else emptied).append(step)
        if closing:
            self._publish(closing, now)
        self._recent.save_open(still_open, emptied)

    def _publish(self, closing: dict[int, list[str]], now: float) -> None:
        steps = self._recent.points_at(closing)
        columns = list(reduce_steps(steps, closing, self.roster.sources, self.rules))
        columns = list(self._without_superseded(self._set_incomplete_aside(columns)))
        news: dict[int, dict[str, RowValue]] = {step: {} for step in steps}
        revised = [bisect.bisect_right(column.steps, self.series[column.key].closed_to) for column in columns]
        for column, old in zip(columns, revised, strict=True):
            key = column.key
            for step, value in zip(column.steps, column.values, strict=True):
                news[step][key] = value
            for step in self._unchanged(column, old) if old else ():
                del news[step][key]
            if column.non_finite:
                ranks = tuple(sorted({contribution.source.rank for contribution in column.non_finite}))
                self.non_finite_cells.append(
                    NonFiniteCell(column.attempt, step, key, ranks, cast(float, column.non_finite[0].value))
                )
        self._journal.save_rows((self.series[column.key].id, column) for column in columns)
        self._outline(columns, revised)

        self._enter(steps, closing, news, columns, now)
        self._journal.delete_points([point for points in steps.values() for point in _replaced(points)])

    def _enter(
        self,
        steps: dict[int, list[Point]],
        closing: dict[int, list[str]],
        news: dict[int, dict[str, RowValue]],
        columns: Sequence[Column],
        now: float,
    ) -> None:
        """Append what is new at each step to the export log."""
        times, state, rules = _latest_times(columns), self._state, self.rules
        # Numbers under a few keys fit in one entry, and only a column of one row can hold anything else.
        plain = all(type(column.values[0]) in (int, float) for column in columns)
        made = []

        def points_at(step: int) -> list[Point]:
            return steps.get(step) or next((points for _, points in self._journal.points_at([step])), [])

        for step, points in steps.items():
            lots: Iterable[tuple[list[str], entries.Numbers]] = [(closing[step], {})]
            if rules.axes.patterns:
                lots = entries.by_step_metric(step, closing[step], news[step], points_at, self.roster.sources, rules)
            for keys, axes in lots:
                data = news[step] if keys is closing[step] else {k: news[step][k] for k in keys if k in news[step]}
                if rules.any_per_rank:
                    data = data | self._per_rank(points, keys)
                fits = state.spec.whole_rows or (plain and len(data) < 1000)
                for part in [data] if data and fits else entries.split(data):
                    state.entries += 1
                    made.append(Entry(state.entries, step, times.get(step, now), now, part, axes or None))
        self._journal.add_entries(made, may_have_media=not plain)

    def _set_incomplete_aside(self, columns: list[Column]) -> list[Column]:
        """A cell that lacks some ranks' parts gets no row, and counts as dropped unless they come after all."""
        whole, lacking = [column for column in columns if column.values], [c for c in columns if not c.values]
        if self._state.incomplete:
            cells = ((self.series[c.key].id, c.steps[0]) for c in whole if len(c.steps) == 1)
            self._state.incomplete -= self._journal.delete_incomplete(cells)
        if lacking:
            self._state.incomplete += self._journal.add_incomplete((self.series[c.key].id, c.steps[0]) for c in lacking)
            self._state.incomplete_key = lacking[-1].key
        return whole

    def _unchanged(self, column: Column, old: int) -> Iterator[int]:
        """Among a column's first steps, which may have a row already, those that the vendors need not hear of again."""
        for step, value in zip(column.steps[:old], column.values, strict=False):
            row = self._journal.row(self.series[column.key].id, step)
            if row and row.attempt == column.attempt and same(row.value, value):
                yield step

    def _outline(self, columns: Sequence[Column], revised: Sequence[int]) -> None:
        appended: dict[int, list[tuple[Column, int]]] = {}
        revisions: dict[int, list[int]] = {}
        for column, old in zip(columns, revised, strict=True):
            series = self.series[column.key]
            series.closed_to = max(series.closed_to, column.steps[-1])
            self._changed.add(column.key)
            appended.setdefault(series.id, []).append((column, old))
            if old:
                revisions.setdefault(series.id, []).extend(column.steps[:old])
        for number, parts in appended.items():
            alone = parts[0][0] if len(parts) == 1 and not parts[0][1] else None
            self._outliner.append(number, sum(len(column.steps) - old for column, old in parts), alone)
        for number, steps in revisions.items():
            self._outliner.revise(number, steps)

    def _per_rank(self, points: Sequence[Point], keys: Sequence[str]) -> dict[str, RowValue]:
        wanted = [key for key in keys if self.rules[key].per_rank]
        return {
            f"{key}/rank{rank}": own.value
            for key, contributions in contributions_by_key(points, self.roster.sources, wanted).items()
            if points[0].step < self._rewinds.end(self.series[key].id, contributions[0].source.attempt)
            for rank, own in by_rank(contributions, self.rules[key].reduce).items()
        }


def _is_finite(row: Reduced | None) -> bool:
    return row is None or all(math.isfinite(n) for n in (row.value, row.low, row.high) if isinstance(n, float))


def _latest_times(columns: Sequence[Column]) -> dict[int, float]:
    times: dict[int, float] = {}
    for column in {id(column.times): column for column in columns}.values():  # keys that came together share them
        for step, time in zip(column.steps, column.times, strict=True):
            times[step] = max(time, times.get(step, 0.0))
    return times


def contribute(step: OpenStep, keys: tuple[str, ...], attempt: int, bit: int, now: float) -> None:
    if attempt > step.attempt:
        step.attempt, step.opened, step.cells = attempt, now, dict.fromkeys(step.cells, 0)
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


def _replaced(points: list[Point]) -> list[Point]:
    """Points whose every value the same writer logged again. Logging at a fixed step must not pile up."""
    if len({point.writer for point in points}) == len(points):
        return []
    later: dict[int, set[str]] = {}
    found = []
    for point in sorted(points, key=lambda p: -p.serial):
        keys = later.setdefault(point.writer, set())
        if keys.issuperset(point.data):
            found.append(point)
        keys.update(point.data)
    return found
