"""One key's numbers as arrays, for the charts that need every one of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from ranklog._contract.records import Part

from ..model.columns import items
from ..model.columns.block import EXACT, HEAD, Block, Floats, merged, of_items
from ..model.columns.reducing import ROW_KEYS
from ..model.reduce import Reduced
from ..model.runtime import Runtime
from ..store.journal import FIRST_STEP, LAST_STEP, Journal
from .reader import Reader


def of_rows(journal: Journal, reader: Reader, key: str) -> Block:
    """The reduced rows, with the open cells."""
    sealed = journal.sealed_rows(reader.series[key].id, FIRST_STEP, LAST_STEP)
    return merged([*sealed, _unsealed(journal, reader, key, FIRST_STEP, LAST_STEP)])


def of_values(journal: Journal, reader: Reader, key: str, after: int = FIRST_STEP, upto: int = LAST_STEP) -> Floats:
    """Only their steps and their values, which takes a third of the time."""
    sealed = journal.row_blocks.pairs(reader.series[key].id, "value", after, upto)
    pairs = np.concatenate([*sealed, _unsealed(journal, reader, key, after, upto).matrix[[0, HEAD]]], axis=1)
    pairs = merged([Block(0, (), pairs)]).matrix
    steps, _ = pairs
    start, end = np.searchsorted(steps, (after, upto), "right")
    return pairs[:, start:end]


def _unsealed(journal: Journal, reader: Reader, key: str, after: int, upto: int) -> Block:
    series = reader.series[key].id
    rows = [*journal.loose_rows(series, after, upto, numbers=True), *reader.open_rows(key, after, upto)]
    return items.of_rows(series, _as_floats(rows)) or Block(series, ROW_KEYS, np.empty((HEAD + len(ROW_KEYS), 0)))


def of_rank(journal: Journal, reader: Reader, key: str, rank: int, after: int, upto: int) -> tuple[Floats, Floats]:
    """Its steps and its own values."""
    sources = {writer: source for writer, source in reader.roster.sources.items() if source.rank == rank}
    points = of_writers(journal, key, list(sources), after, upto)
    attempts = {sources[writer].attempt for writer in points}
    if not points or len(attempts) < len(points):
        return _with_helpers(reader, key, rank, after, upto)
    standing = [
        points[writer].between(after, reader.rewinds.end(reader.series[key].id, sources[writer].attempt) - 1)
        for writer in sorted(points, key=sources.__getitem__)
    ]
    own = merged(standing)
    return own.order, own.matrix[HEAD]


def _with_helpers(reader: Reader, key: str, rank: int, after: int, upto: int) -> tuple[Floats, Floats]:
    """Where several of the rank's processes have logged the key, its own value is a reduction too."""
    steps = [np.empty(0)]
    values = [np.empty(0)]
    position: int | None = after
    while position is not None and position < upto:
        page = reader.column(key, rank, position)
        own = np.frombuffer(page.values, "<f8").copy()
        is_number = np.ones(len(own), np.bool_)
        for place, other in page.others.items():
            is_number[place] = type(other) is int
            own[place] = other if type(other) is int else 0
        steps.append(np.frombuffer(page.steps, "<i8").astype(np.float64)[is_number])
        values.append(own[is_number])
        position = page.after
    return np.concatenate(steps), np.concatenate(values)


def of_writers(journal: Journal, key: str, writers: Collection[int] | None, after: int, upto: int) -> dict[int, Block]:
    """Each one's own points, superseded or not."""
    blocks: defaultdict[int, list[Block]] = defaultdict(list)
    for block in journal.point_blocks.within(after, upto, writers, only=[key]):
        blocks[block.owner].append(block.between(after, upto))
    loose = defaultdict(list)
    for point in journal.loose_after(after, writers, upto):
        value = point.data.get(key)
        value = value.value if isinstance(value, Part) else value
        if isinstance(value, int | float):
            loose[point.writer].append((point.step, point.serial, point.time, point.weight, float(value)))
    for writer, points in loose.items():
        blocks[writer].append(of_items(writer, (key,), points))
    return {writer: whole for writer, own in blocks.items() if len(whole := merged(own, by_serial=True))}


def places_on(axis: str, journal: Journal, reader: Reader, key: str, rows: Block) -> Floats:
    """Each row's x, by time or by a step metric. It is NaN where the step metric had no value yet."""
    if axis == "time":
        return running_time(reader, rows.times)
    metric = axis.removeprefix("key:")
    if metric not in reader.series or not (values := of_values(journal, reader, metric)).size:
        return np.full(len(rows), np.nan)
    steps = rows.order.copy()
    if len(rows) and reader.rules.axes[key] == metric:
        for own, anchors in _anchors(journal, reader, key, metric):
            places = np.minimum(np.searchsorted(rows.order, own), len(rows) - 1)
            is_row = rows.order[places] == own
            steps[places[is_row]] = anchors[is_row]
    metric_steps, metric_values = values
    before = np.searchsorted(metric_steps, steps, "right") - 1
    return np.where(before >= 0, metric_values[before], np.nan)


def running_time(reader: Reader, times: Floats) -> Floats:
    spans = Runtime(reader.roster).spans
    return sum((np.clip(times - start, 0, max(0.0, end - start)) for start, end in spans), np.zeros(len(times)))


def _anchors(journal: Journal, reader: Reader, key: str, metric: str) -> Iterator[tuple[Floats, Floats]]:
    """Where keys count their own steps, rank 0's points say at which step the metric stood when each was logged."""
    for writer in (number for number, source in reader.roster.sources.items() if source.rank == 0):
        for extent in journal.point_blocks.extents(owners=[writer]):
            if key in extent.keys and metric in extent.axes and metric not in extent.keys:
                block = journal.point_blocks.load(extent)
                yield block.order, block.matrix[HEAD + len(block.keys) + block.axes.index(metric)]
        points = (point for point in journal.loose_after(FIRST_STEP, [writer]) if key in point.data)
        if pairs := [(point.step, at) for point in points if (at := point.step_of(metric)) is not None]:
            own, anchors = np.array(pairs, np.float64).T
            yield own, anchors


def _as_floats(rows: Iterable[tuple[int, Reduced]]) -> Iterator[tuple[int, Reduced]]:
    """A block takes no integer that a float would round."""
    for step, row in rows:
        numbers: tuple[Any, ...] = row.value, row.low, row.high
        if isinstance(row.value, int | float):
            value, low, high = (float(each) if type(each) is int and abs(each) >= EXACT else each for each in numbers)
            yield step, Reduced(value, row.n, row.attempt, row.time, low, high)
