"""Keeps the outline of each series: the few rows, of every span of some hundred, that a chart must show.

A chart of a million steps reads the outline and not the rows, and still has every spike. Above the spans
lie wide ones, so that twenty such runs can be drawn together.
"""

from __future__ import annotations

import itertools
from collections import Counter
from typing import TYPE_CHECKING

from ...model.downsample import ChartRow, OutlineSpan, extremes, notable
from ...model.reduce import Column
from ...store.journal import FIRST_STEP, LAST_STEP, Journal, wide

if TYPE_CHECKING:
    from ...model.columns.block import Block

SPAN = 256
_WIDE = 16  # spans
_PAGE = 64 * SPAN


class Outliner:
    """Every method runs inside the caller's transaction. A span holds the steps since the span before it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._appended: Counter[int] = Counter()

    def append(self, series: int, count: int, column: Column | None = None) -> None:
        """Rows have been saved beyond the last. If they are all of one column, they need not be read back."""
        self._appended[series] += count
        if self._appended[series] < SPAN:
            return
        if column is None or count < 2 * SPAN:
            self._appended[series] = len(self._outline_stored(series, LAST_STEP))
            return
        start = SPAN - len(self._outline_stored(series, column.steps[0] - 1))
        self._outline_stored(series, column.steps[start - 1])
        self._save(series, [_span_at(column, first) for first in range(start, count - SPAN + 1, SPAN)])
        self._appended[series] = (count - start) % SPAN

    def append_block(self, series: int, rows: Block) -> None:
        """As `append`, for finite rows over the same ranks."""
        from ...model.columns import items

        if len(rows) < 2 * SPAN:
            self.append(series, len(rows))
            return
        before = self._outline_stored(series, rows.first - 1)
        start = SPAN - len(before)
        first = before + list(items.chart_rows(rows.take(slice(start))))
        self._save(series, [OutlineSpan.of(first), *items.outline(rows.take(slice(start, None)), SPAN)])
        self._appended[series] = (len(rows) - start) % SPAN

    def redo(self, series: int, first: int) -> None:
        """Rows from this step on have been deleted."""
        self._journal.delete_spans(series, first)
        self._journal.delete_spans(wide(series), first)
        self._appended[series] = len(self._outline_stored(series, LAST_STEP))

    def _save(self, series: int, spans: list[OutlineSpan]) -> None:
        """The wide spans are made again from where these begin."""
        journal = self._journal
        journal.save_spans(series, spans)
        journal.delete_spans(wide(series), spans[0].last if spans else LAST_STEP)
        rest = journal.spans(series, journal.span_before(wide(series), LAST_STEP), LAST_STEP)
        groups = (rest[start : start + _WIDE] for start in range(0, len(rest) - _WIDE + 1, _WIDE))
        journal.save_spans(wide(series), list(map(_wide_span, groups)))

    def _outline_stored(self, series: int, upto: int) -> list[ChartRow]:
        """Return the rows that are too few for another span."""
        after = self._journal.span_before(series, LAST_STEP)
        while len(rows := self._journal.chart_rows(series, after, upto, _PAGE)) >= SPAN:
            spans = [OutlineSpan.of(rows[start : start + SPAN]) for start in range(0, len(rows) - SPAN + 1, SPAN)]
            self._save(series, spans)
            after = spans[-1].last
        return rows

    def revise(self, series: int, steps: list[int]) -> None:
        """Outline again the spans that hold these steps, and split any that have grown."""
        done = FIRST_STEP
        for step in sorted(steps):
            if step <= done:
                continue
            if (last := self._journal.span_holding(series, step)) is None:
                self.append(series, sum(later >= step for later in steps))
                return
            done = last
            rows = self._journal.chart_rows(series, self._journal.span_before(series, step), last)
            count = max(1, len(rows) // SPAN)
            edges = [len(rows) * n // count for n in range(count + 1)]
            self._save(series, [OutlineSpan.of(rows[start:end]) for start, end in itertools.pairwise(edges)])


def _span_at(column: Column, first: int) -> OutlineSpan:
    own = slice(first, first + SPAN)
    steps = column.steps[own]
    values = column.values[own]
    lows = column.lows[own]
    highs = column.highs[own]
    return OutlineSpan(steps[-1], [(steps[n], values[n], lows[n], highs[n]) for n in notable(values, lows, highs)])


def _wide_span(spans: list[OutlineSpan]) -> OutlineSpan:
    rows = [row for span in spans for row in span.rows]
    return OutlineSpan(spans[-1].last, extremes(rows) if rows else [])
