"""Turns the cells that close into rows and export entries: whole stretches as blocks, and the rest point by point."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from ranklog._contract.records import BESIDE, RowValue

from ...model import entries
from ...model.detect.non_finite import NonFiniteCell
from ...model.exported import ExportedRows
from ...model.reduce import Column, Point, reduce_steps, same
from ...store.journal import Entry, Journal, RunState
from .keys import Keys
from .outline import Outliner
from .rank_curves import RankCurves
from .recent import RecentSteps
from .sealing import Sealer

if TYPE_CHECKING:
    from ...model.columns.block import Block
    from ...model.columns.reducing import ReducedRows

Closing = dict[int, tuple[str, ...]]
"""The keys that close at each step."""

_LEAST_POINTS = 64
"""Fewer are reduced sooner one by one."""
_MOST_KEYS = 1000
_MOST_NUMBERS_LOADED = 2**22


class Closer:
    """Every method runs inside the caller's transaction."""

    def __init__(self, journal: Journal, state: RunState, keys: Keys, recent: RecentSteps, sealer: Sealer) -> None:
        self.outliner = Outliner(journal)
        self.non_finite: list[NonFiniteCell] = []
        self.exported: ExportedRows | None = None
        """While rows are made again: those that the export log has already."""
        self._journal = journal
        self._state = state
        self._keys = keys
        self._recent = recent
        self._sealer = sealer
        self._rank_curves = RankCurves(journal, state, keys)

    def close(self, closing: Closing, now: float) -> None:
        steps = sorted(closing)
        blocks = self._blocks_at(steps)
        done = 0
        if blocks:
            for rows in self._reduced(blocks, steps, closing):
                start = bisect.bisect_left(steps, rows.steps[0])
                self._close_slowly(steps[done:start], closing, blocks, now)
                self._shelve(rows, now)
                done = start + len(rows.steps)
        self._close_slowly(steps[done:], closing, blocks, now)

    def _blocks_at(self, steps: Sequence[int]) -> list[Block]:
        """Whole blocks where the steps lie close together, since cutting each of thousands costs more than it saves."""
        shelf = self._journal.point_blocks
        extents = shelf.extents(steps[0] - 1, steps[-1])
        width = max((len(extent.keys) for extent in extents[:8]), default=0)  # a few tell enough
        is_near = width * sum(extent.length for extent in extents) < _MOST_NUMBERS_LOADED
        blocks = list(map(shelf.load, extents)) if is_near else self._journal.blocks_at(steps)
        shelf.forget(extent for extent in extents if extent.last <= steps[-1])
        return blocks

    def _reduced(self, blocks: Sequence[Block], steps: Sequence[int], closing: Closing) -> Iterator[ReducedRows]:
        """Stretches of new rows that need nothing but their numbers."""
        from ...model.columns import items
        from ...model.columns.reducing import reduce_blocks

        if (
            self._keys.rules.axes.patterns
            or self._state.gaps.incomplete
            or self.exported
            or self._keys.roster.has_stages
        ):
            return
        loose = self._journal.loose_steps(steps[0], steps[-1]).intersection(steps)
        if (
            0 < len(loose) <= 16 * self._keys.page_of_points
        ):  # a rank's short batch must not slow down all the others' too
            points = [point for at in self._recent.points_at(loose, ()).values() for point in at]
            more, taken = items.of_points(points)
            loose = set(Counter(point.step for point in points) - Counter(point.step for point in taken))
            blocks = [*blocks, *more]
        for keys, alike in itertools.groupby(
            steps, (lambda s: () if s in loose else closing[s]) if loose else closing.get
        ):
            stretch = list(alike)
            if not keys or len(keys) >= _MOST_KEYS or len(stretch) * self._keys.roster.world_size < _LEAST_POINTS:
                continue
            closed_to = max(self._keys.series[key].closed_to for key in keys)
            if (stretch := stretch[bisect.bisect_right(stretch, closed_to) :]) and not any(
                self._keys.rules[key].per_rank for key in keys
            ):
                own = (
                    blocks
                    if 2 * len(stretch) > len(steps)
                    else [b.between(stretch[0] - 1, stretch[-1]) for b in blocks]
                )
                found = reduce_blocks(own, stretch, keys, self._keys.roster.sources, self._keys.rules, _LEAST_POINTS)
                yield from (rows for rows in found if self._stands(rows) and not self._has_helpers(rows))

    def _stands(self, rows: ReducedRows) -> bool:
        """Whether no later attempt has gone back to these steps."""
        ends = (
            self._keys.rewinds.end(self._keys.series[key].id, int(block.attempts[0]))
            for key, block in rows.by_key.items()
        )
        return bool(rows.steps[-1] < min(ends))

    def _has_helpers(self, rows: ReducedRows) -> bool:
        """A rank's own curve is then a reduction too."""
        is_twice = (len(set(own.ranks)) < len(own.ranks) for own in rows.by_rank.values())
        return self._rank_curves.is_automatic and any(is_twice)

    def _shelve(self, rows: ReducedRows, now: float) -> None:
        from ...model.columns.reducing import entries_of

        for key, block in rows.by_key.items():
            series = self._keys.series[key]
            self._journal.shelve_rows(series.id, block)
            self.outliner.append_block(series.id, block)
            series.closed_to = block.last
            self._keys.changed.add(key)
        for piece, curves in self._rank_curves.in_pieces(rows):
            self._journal.entry_blocks.add([entries_of(piece, self._state.counts.entries + 1, now, curves)])
            self._state.counts.entries += len(piece.steps)
            self._sealer.note_entry_block()

    def _close_slowly(self, steps: Sequence[int], closing: Closing, blocks: Sequence[Block], now: float) -> None:
        most = self._keys.page_of_points
        for start in range(0, len(steps), most):
            page = steps[start : start + most]
            parts = (block.between(page[0] - 1, page[-1]) for block in blocks)
            own = [part.at(page) if len(part) > 1 or part.first not in closing else part for part in parts if len(part)]
            self._close_points({step: closing[step] for step in page}, own, now)

    def _close_points(self, closing: Closing, blocks: Sequence[Block], now: float) -> None:
        steps = self._recent.points_at(closing, blocks)
        columns = list(reduce_steps(steps, closing, self._keys.roster.sources, self._keys.rules))
        columns = list(self._without_superseded(self._set_incomplete_aside(columns)))
        columns = list(self._without_remnants(columns)) if self._state.gaps.thinned else columns
        news: dict[int, dict[str, RowValue]] = {step: {} for step in steps}
        revised = [bisect.bisect_right(column.steps, self._keys.series[column.key].closed_to) for column in columns]
        for column, old in zip(columns, revised, strict=True):
            key = column.key
            for step, value in zip(column.steps, column.values, strict=True):
                news[step][key] = value
            if old and not key.startswith(BESIDE):
                for step in self._unchanged(column, old):
                    del news[step][key]
            if self.exported:
                for step, time, value in zip(column.steps, column.times, column.values, strict=True):
                    if self.exported.recognises(key, step, time, value):
                        news[step].pop(key, None)
            if column.non_finite:
                ranks = tuple(sorted({contribution.source.rank for contribution in column.non_finite}))
                self.non_finite.append(
                    NonFiniteCell(column.attempt, step, key, ranks, cast(float, column.non_finite[0].value))
                )
        self._journal.save_rows((self._keys.series[column.key].id, column) for column in columns)
        self._outline(columns, revised)
        for column in columns:
            if type(column.values[0]) in (int, float):
                self._sealer.note_rows(self._keys.series[column.key].id, len(column.steps), len(self._keys.series))

        self._enter(steps, closing, news, columns, now)
        self._journal.delete_points([point for points in steps.values() for point in _replaced(points)])

    def _enter(
        self,
        steps: dict[int, list[Point]],
        closing: Closing,
        news: dict[int, dict[str, RowValue]],
        columns: Sequence[Column],
        now: float,
    ) -> None:
        """Append what is new at each step to the export log."""
        times = _latest_times(columns)
        state = self._state
        rules = self._keys.rules
        # Numbers under a few keys fit in one entry, and only a column of one row can hold anything else.
        plain = all(type(column.values[0]) in (int, float) for column in columns)
        candidates = self._rank_curves.candidates(columns)
        made = []

        def points_at(step: int) -> list[Point]:
            return steps.get(step) or next((points for _, points in self._journal.points_at([step])), [])

        for step, points in steps.items():
            lots: Iterable[tuple[Sequence[str], entries.Numbers]] = [(closing[step], {})]
            if rules.axes.patterns:
                lots = entries.by_step_metric(
                    step, closing[step], news[step], points_at, self._keys.roster.sources, rules
                )
            for keys, axes in lots:
                data = news[step] if keys is closing[step] else {k: news[step][k] for k in keys if k in news[step]}
                asked = [key for key in keys if rules[key].per_rank] if rules.any_per_rank else []
                if self.exported:
                    asked = [key for key in asked if key in data]
                if asked or candidates:
                    unasked = [key for key, value in data.items() if key in candidates and type(value) is not list]
                    data = data | self._rank_curves.beside(points, asked, unasked) | data  # the script's own keys stand
                fits = state.spec.whole_rows or (plain and len(data) < 1000)
                pieces = [data] if data and fits else entries.split(data)
                for piece in pieces:
                    state.counts.entries += 1
                    made.append(Entry(state.counts.entries, step, times.get(step, now), now, piece, axes or None))
        self._journal.add_entries(made, may_have_media=not plain)
        self._sealer.note_entries(made)

    def _set_incomplete_aside(self, columns: list[Column]) -> list[Column]:
        """A cell that lacks some ranks' parts gets no row, and counts as dropped unless they come after all."""
        whole = [column for column in columns if column.values]
        lacking = [c for c in columns if not c.values]
        if self._state.gaps.incomplete:
            cells = ((self._keys.series[c.key].id, c.steps[0]) for c in whole if len(c.steps) == 1)
            self._state.gaps.incomplete -= self._journal.delete_incomplete(cells)
        if lacking:
            self._state.gaps.incomplete += self._journal.add_incomplete(
                (self._keys.series[c.key].id, c.steps[0]) for c in lacking
            )
            self._state.gaps.incomplete_key = lacking[-1].key
        return whole

    def _unchanged(self, column: Column, old: int) -> Iterator[int]:
        """Among a column's first steps, which may have a row already, those that the vendors need not hear of again."""
        for step, value, low, high in zip(column.steps[:old], column.values, column.lows, column.highs, strict=False):
            row = self._journal.row(self._keys.series[column.key].id, step)
            if row and row.attempt == column.attempt and same(row.value, value):
                has_other_ranks = low != high and (row.low, row.high) != (low, high)
                if not (has_other_ranks and self._rank_curves.is_automatic):
                    yield step

    def _outline(self, columns: Sequence[Column], revised: Sequence[int]) -> None:
        appended: dict[int, list[tuple[Column, int]]] = {}
        revisions: dict[int, list[int]] = {}
        for column, old in zip(columns, revised, strict=True):
            series = self._keys.series[column.key]
            series.closed_to = max(series.closed_to, column.steps[-1])
            self._keys.changed.add(column.key)
            appended.setdefault(series.id, []).append((column, old))
            if old:
                revisions.setdefault(series.id, []).extend(column.steps[:old])
        for number, parts in appended.items():
            first_column, first_revised = parts[0]
            alone = first_column if len(parts) == 1 and not first_revised else None
            self.outliner.append(number, sum(len(column.steps) - old for column, old in parts), alone)
        for number, steps in revisions.items():
            self.outliner.revise(number, steps)

    def _without_superseded(self, columns: Iterable[Column]) -> Iterator[Column]:
        for column in columns:
            kept = bisect.bisect_left(
                column.steps, self._keys.rewinds.end(self._keys.series[column.key].id, column.attempt)
            )
            if kept == len(column.steps):
                yield column
            elif kept:
                yield _only(column, range(kept))

    def _without_remnants(self, columns: Iterable[Column]) -> Iterator[Column]:
        """Where points were thinned, a late one is all that is left of its cell, and must not pass for the mean."""
        first, last = self._state.gaps.thinned or (0, 0)
        for column in columns:
            series = self._keys.series[column.key]
            doubtful = [step for step in column.steps if first < step <= min(last, series.closed_to)]
            rows = ((step, self._journal.row(series.id, step)) for step in doubtful)
            lost = {step for step, row in rows if row and row.attempt == column.attempt and row.n > column.n}
            self._state.gaps.too_late += len(lost)
            if kept := [place for place, step in enumerate(column.steps) if step not in lost]:
                yield _only(column, kept) if lost else column


def _only(column: Column, places: Sequence[int]) -> Column:
    fields = ("steps", "values", "times", "lows", "highs")
    kept: dict[str, Any] = {field: [getattr(column, field)[place] for place in places] for field in fields}
    return column._replace(**kept)


def _latest_times(columns: Sequence[Column]) -> dict[int, float]:
    times: dict[int, float] = {}
    for column in {id(column.times): column for column in columns}.values():  # keys that came together share them
        for step, time in zip(column.steps, column.times, strict=True):
            times[step] = max(time, times.get(step, 0.0))
    return times


def _replaced(points: list[Point]) -> list[Point]:
    """Points whose every value the same writer logged before and again. Logging at a fixed step must not pile up.

    The first stays, since it may have been counted and be moved to another step yet. So may a row of another count.
    """
    if len({point.writer for point in points}) == len(points):
        return []
    ends: dict[tuple[int, int | None, str], tuple[int, int]] = {}
    for point in sorted(points, key=lambda each: each.serial):
        for key in point.data:
            first, _ = ends.get((point.writer, point.own_count, key), (point.serial, 0))
            ends[point.writer, point.own_count, key] = first, point.serial
    kept = {(writer, serial) for (writer, _, _), serials in ends.items() for serial in serials}
    return [point for point in points if (point.writer, point.serial) not in kept]
