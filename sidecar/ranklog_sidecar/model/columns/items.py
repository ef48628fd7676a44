"""Turns points, rows and entries into blocks, and back."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..downsample import ChartRow, OutlineSpan
from ..reduce import Point, Reduced
from . import charting
from .block import EXACT, HEAD, Block, integers, merged, of_items
from .reducing import ROW_KEYS

Entry = tuple[int, int, float, float, dict[str, Any], dict[str, Any] | None]

_are_floats = frozenset([float]).issuperset


def fit(numbers: Iterable[Any]) -> bool:
    """Whether a block can hold them all, to the bit."""
    numbers = tuple(numbers)
    return _are_floats(map(type, numbers)) or all(
        type(number) is float or (type(number) is int and abs(number) < EXACT) for number in numbers
    )


def of_points(points: Iterable[Point]) -> tuple[list[Block], list[Point]]:
    """Also return the points that they hold."""
    groups: defaultdict[tuple[int, tuple[str, ...], tuple[str, ...]], list[Sequence[Any]]] = defaultdict(list)
    taken = []
    for point in points:
        axes = {axis: step for axis, (step, _) in point.axes.items()} if point.axes else {}
        if fit(point.data.values()) and fit((point.step, point.serial, *axes.values())):
            item = point.step, point.serial, point.time, point.weight, *point.data.values(), *axes.values()
            groups[point.writer, point.keys, tuple(axes)].append(item)
            taken.append(point)
    blocks = [
        merged([of_items(writer, keys, items, axes)], by_serial=True) for (writer, keys, axes), items in groups.items()
    ]
    return blocks, taken


def points(block: Block) -> Iterator[Point]:
    data, axes = block.mappings()
    times = block.times.tolist()
    weights = block.weights.tolist()
    size = 32 * len(block.keys)
    for step, serial, time, weight, values, at in zip(
        block.places(), integers(block.serials), times, weights, data, axes, strict=True
    ):
        anchors = at and {axis: (place, False) for axis, place in at.items()}
        yield Point(step, block.owner, serial, time, weight, values, block.keys, size, axes=anchors or None)


def of_rows(series: int, rows: Iterable[tuple[int, Reduced]]) -> Block | None:
    items = []
    for step, row in rows:
        band = (math.nan, math.nan) if row.low is None else (row.low, row.high)
        numbers = row.value, *band
        if fit(numbers) and abs(step) < EXACT:
            items.append((step, row.n, row.time, row.attempt, *numbers))
    return of_items(series, ROW_KEYS, items) if items else None


def rows(block: Block) -> Iterator[tuple[int, Reduced]]:
    fields = block.numbers(0), integers(block.counts), integers(block.attempts), block.times.tolist(), *_band(block)
    return zip(block.places(), map(Reduced, *fields), strict=True)


def chart_rows(block: Block) -> Iterator[ChartRow]:
    return zip(block.places(), _without_nan(block, 0), *_band(block), strict=True)


def outline(block: Block, span: int) -> list[OutlineSpan]:
    """What `downsample.extremes` gives for each whole span of these rows, which are all finite."""
    lines = block.matrix[HEAD:, : len(block) // span * span].reshape(3, -1, span)
    has_band = not np.isnan(block.matrix[HEAD + 1, 0])
    picks = charting.extremes(lines if has_band else lines[:1])
    places = np.unique(picks + span * np.arange(lines.shape[1]))
    marks = zip((places // span).tolist(), chart_rows(block.take(places)), strict=True)
    return [
        OutlineSpan(int(block.order[(number + 1) * span - 1]), [row for _, row in group])
        for number, group in itertools.groupby(marks, lambda mark: mark[0])
    ]


def tally(blocks: Sequence[Block], but: Sequence[int], how: str) -> tuple[Any, int]:
    """The least or the greatest value that is not NaN, or the sum, of the rows at all other steps; and their count."""
    block = merged(blocks)
    block = block.take(~np.isin(block.order, but)) if but else block
    values = block.matrix[HEAD]
    if how == "mean":
        with np.errstate(all="ignore"):
            return float(values.sum()), len(block)
    if np.isnan(values).all():
        return math.nan, len(block)
    place = np.nanargmin(values) if how == "min" else np.nanargmax(values)
    (extreme,) = block.take([place]).numbers(0)  # with the type that it was logged as
    return extreme, len(block)


def of_entries(entries: Iterable[Entry]) -> list[Block]:
    groups: defaultdict[tuple[tuple[str, ...], tuple[str, ...]], list[Sequence[Any]]] = defaultdict(list)
    for *head, data, axes in entries:
        numbers = (*data.values(), *(axes or {}).values())
        if fit(numbers) and fit(head) and data:
            groups[tuple(data), tuple(axes or ())].append((*head, *numbers))
    return [of_items(0, keys, items, axes) for (keys, axes), items in groups.items()]


def entries(block: Block) -> Iterator[Entry]:
    head = block.places(), integers(block.entry_steps), block.times.tolist(), block.queued.tolist()
    return zip(*head, *block.mappings(), strict=True)


def _band(block: Block) -> tuple[list[Any], list[Any]]:
    return _without_nan(block, 1), _without_nan(block, 2)


def _without_nan(block: Block, index: int) -> list[Any]:
    numbers = block.numbers(index)
    for place in np.flatnonzero(np.isnan(block.matrix[HEAD + index])).tolist():
        numbers[place] = None
    return numbers
