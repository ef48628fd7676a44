"""One key's history, cut down to what a chart can show.

The usual chart reads only the journal's outline. Another axis, smoothing and a rank's own line need every number.
"""

import math
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from ranklog._contract.queries import ShowCurve

from ..model.downsample import ChartRow, downsample, step_of
from ..model.reduce import contributions_by_key, reduce
from ..model.runtime import Runtime
from ..store.journal import FIRST_STEP, LAST_STEP, Journal, wide
from .reader import Reader

_BUCKETS = 300
_BUCKETS_AMONG_OTHERS = 120
_BUCKETS_OF_A_TAIL = 60
_MOST_TAILS = 8
_WRITERS_AT_ONCE = 32

Line = list[tuple[Any, Any]]


class Curve(Struct):
    """What one chart draws of one run. Each point begins with its x."""

    rows: list[ChartRow] = []
    reduce: str = "mean"
    steps: list[int] | None = None
    """Those of the rows, on another axis."""
    smoothed: Line = []
    ranks: dict[int, Line] = {}
    superseded: list[Line] = []
    """What earlier attempts logged beyond the step to which a later one went back."""
    attempts: list[tuple[int, float]] = []
    """Where each began, after the first."""


def curve(journal: Journal, query: ShowCurve) -> Curve:
    reader = Reader(journal)
    key = query.key
    if key not in reader.series:
        return Curve()
    after, upto = _steps_around(journal, reader.series[key].id, query.window if query.axis == "step" else None)
    buckets = _BUCKETS if query.alone else _BUCKETS_AMONG_OTHERS
    found = Curve(reduce=reader.rules[key].reduce)
    if query.axis == "step":
        found.rows = downsample(_outline(journal, reader, key, after, upto, buckets), buckets)
    if query.axis != "step" or query.smoothing or query.ranks:
        _add_from_all_numbers(found, journal, reader, query, (after, upto), buckets)
    if query.alone and query.axis in ("step", "time"):
        found.attempts = list(_attempts(reader, key, query.axis))
        found.superseded = [
            tail for number, _ in found.attempts[-_MOST_TAILS:] if (tail := _tail(journal, reader, query, number - 1))
        ]
    return found


def _steps_around(journal: Journal, series: int, window: tuple[float, float] | None) -> tuple[int, int]:
    """With the row before the window and the row after, so that the line reaches the chart's edges."""
    if window is None:
        return FIRST_STEP, LAST_STEP
    first, last = (int(min(max(edge, FIRST_STEP + 1), LAST_STEP)) for edge in window)
    _, right_edge = window
    before_the_edge = last - 1 if last == right_edge else last
    beyond = journal.chart_rows(series, before_the_edge, LAST_STEP, 1)
    return max(FIRST_STEP, journal.last_row_step(series, first) - 1), step_of(beyond[0]) if beyond else LAST_STEP


def _outline(journal: Journal, reader: Reader, key: str, after: int, upto: int, buckets: int) -> list[ChartRow]:
    series = reader.series[key].id
    rows = _closed(journal, series, [wide(series), series], after, upto, buckets // 2)
    if not (waiting := reader.open_rows(key, after, upto)):
        return rows
    by_step = {step_of(row): row for row in rows}
    by_step |= {step: (step, row.value, row.low, row.high) for step, row in waiting}
    return [by_step[step] for step in sorted(by_step)]


def _closed(journal: Journal, series: int, levels: list[int], after: int, upto: int, least: int) -> list[ChartRow]:
    """From the widest spans of which there are at least so many. With fewer, they would be coarser than the chart."""
    if not levels:
        return journal.chart_rows(series, after, upto)
    widest, *narrower = levels
    spans = journal.spans(widest, after, upto)
    if len(spans) < least:
        return _closed(journal, series, narrower, after, upto, least)
    # The first span may reach back before the range, and the last stops short of its end.
    start = _closed(journal, series, narrower, after, spans[0].last, least=2)
    end = _closed(journal, series, narrower, spans[-1].last, upto, least=2)
    return start + [row for span in spans[1:] for row in span.rows] + end


def _add_from_all_numbers(
    found: Curve, journal: Journal, reader: Reader, query: ShowCurve, steps: tuple[int, int], buckets: int
) -> None:
    import numpy as np

    from ..model.columns import charting, items
    from ..model.columns.block import HEAD
    from . import lines

    after, upto = steps
    if query.axis != "step":
        rows = lines.of_rows(journal, reader, query.key)
        xs = lines.places_on(query.axis, journal, reader, query.key, rows)
        shown = charting.within(xs, query.window)
        chosen = shown[charting.notable(xs[shown], rows.matrix[HEAD:, shown], buckets)]
        drawn = rows.take(chosen)
        found.steps = drawn.places()
        found.rows = [(x, *row[1:]) for x, row in zip(xs[chosen].tolist(), items.chart_rows(drawn), strict=True)]
    if query.smoothing:
        if query.axis == "step":
            at, values = lines.of_values(journal, reader, query.key, upto=upto)
        else:
            at = xs
            values = rows.matrix[HEAD]
        raw = [float(x) for x, *_ in found.rows]
        found.smoothed = charting.smoothed(at, values, query.smoothing, query.window, buckets, drawn=raw)
    for rank in query.ranks:
        at, values = lines.of_rank(journal, reader, query.key, rank, after, upto)
        if query.axis != "step":
            at = np.interp(at, rows.order, xs) if len(rows) else at * np.nan
        own = charting.within(at, query.window)
        own = own[charting.notable(at[own], values[None, own], buckets)]
        found.ranks[rank] = list(zip(at[own].tolist(), values[own].tolist(), strict=True))


def _attempts(reader: Reader, key: str, axis: str) -> Iterator[tuple[int, float]]:
    runtime = Runtime(reader.roster)
    for number, before in enumerate(reader.roster.attempts[:-1], 2):
        if axis == "time":
            began, _ = runtime.spans[number - 1]
            yield number, runtime.at(began)
        elif (step := reader.rewinds.start(reader.series[key].id, number)) is not None:
            yield number, step
        elif steps := [writer.step for writer in before.values() if writer.step is not None]:
            yield number, max(steps)  # it has not logged the key yet, or the journal is of an older format


def _tail(journal: Journal, reader: Reader, query: ShowCurve, attempt: int) -> Line:
    """Its rows are gone, so they are reduced again, at the steps that keep any rank's spikes and NaN."""
    key = query.key
    sources = reader.roster.sources
    if (start := reader.rewinds.end(reader.series[key].id, attempt)) == math.inf:
        return []
    writers = [number for number, source in sources.items() if source.attempt == attempt]
    if not (steps := _notable_steps(journal, reader, query, writers, int(start))):
        return []
    runtime = Runtime(reader.roster)
    tail = []
    for step, points in journal.points_at(steps, writers, [key]):
        contributions = contributions_by_key(points, sources, [key]).get(key)
        row = reduce(contributions, reader.rules[key].reduce) if contributions else None
        if row and type(row.value) in (int, float):
            tail.append((step if query.axis == "step" else runtime.at(row.time), row.value))
    return tail


def _notable_steps(journal: Journal, reader: Reader, query: ShowCurve, writers: list[int], start: int) -> list[int]:
    """Those of these writers within the window, from the step before `start` on. None if they all end before it."""
    import numpy as np

    from ..model.columns import charting
    from . import lines

    picked = []
    for first in range(0, len(writers), _WRITERS_AT_ONCE):
        some = writers[first : first + _WRITERS_AT_ONCE]
        for own in lines.of_writers(journal, query.key, some, start - 2, LAST_STEP).values():
            xs = own.order if query.axis == "step" else lines.running_time(reader, own.times)
            shown = charting.within(xs, query.window)
            shown = shown[charting.notable(xs[shown], own.matrix[-1:, shown], _BUCKETS_OF_A_TAIL)]
            if own.last >= start:
                picked.append(np.stack([own.order[shown], own.matrix[-1, shown]]))
    if not picked:
        return []
    together = np.concatenate(picked, axis=1)
    steps, values = together[:, np.argsort(together[0], kind="stable")]
    return np.unique(steps[charting.notable(steps, values[None], _BUCKETS_OF_A_TAIL)]).astype(int).tolist()  # type: ignore[no-any-return]
