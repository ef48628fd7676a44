"""One key's history, cut down to what a chart can show."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from ..model.downsample import ChartRow, downsample
from ..model.reduce import by_rank, contributions_by_key
from ..store.journal import Journal
from .reader import Reader

_BUCKETS = 300
_LEAST_SPANS = 150  # with fewer, the outline is coarser than the chart, and the rows are few enough to read
_MOST_OPEN_POINTS = 20_000


class Curve(Struct):
    """The rows that one chart draws."""

    rows: list[ChartRow]
    ranks: dict[int, list[tuple[int, Any]]]
    """Some ranks' own values, at the steps of the rows."""
    reduce: str


def curve(journal: Journal, key: str, first: int, last: int, ranks: Sequence[int] = ()) -> Curve:
    reader = Reader(journal)
    if key not in reader.series:
        return Curve([], {}, "mean")
    found = {row[0]: row for row in _closed(journal, reader.series[key].id, first, last)}
    # After an outage the open cells can be many, and the oldest are the ones that continue the curve.
    waiting = journal.open_after(first - 1, _MOST_OPEN_POINTS // reader.roster.world_size + 1)
    for (step, _), row in reader.open_cells([each for each in waiting if each.step <= last], key).items():
        if not reader.is_fraction(key, row):
            found[step] = step, row.value, row.low, row.high
    rows = downsample([found[step] for step in sorted(found)], _BUCKETS)
    own: dict[int, list[tuple[int, Any]]] = {rank: [] for rank in ranks}
    writers = [number for number, source in reader.roster.sources.items() if source.rank in own]
    reducer = reader.rules[key].reduce
    for step, points in journal.points_at([row[0] for row in rows], writers, [key]) if own else ():
        contributions = contributions_by_key(points, reader.roster.sources, [key]).get(key, [])
        if not contributions or reader.is_superseded(key, step, contributions):
            continue
        for rank, row in by_rank(contributions, reducer).items():
            if isinstance(row.value, int | float):
                own[rank].append((step, row.value))
    return Curve(rows, own, reducer)


def _closed(journal: Journal, series: int, first: int, last: int) -> list[ChartRow]:
    spans = journal.spans(series, first - 1, last)
    if len(spans) < _LEAST_SPANS:
        return journal.chart_rows(series, first - 1, last)
    # The first span reaches back before the range, and the last stops short of its end.
    middle = [row for _, rows in spans[1:-1] for row in rows]
    return journal.chart_rows(series, first - 1, spans[0][0]) + middle + journal.chart_rows(series, spans[-2][0], last)
