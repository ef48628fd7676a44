"""Chooses the rows that a chart needs. Nothing is averaged: each is a real row, and every spike stays. No I/O."""

import bisect
import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

ChartRow = tuple[int, Any, Any, Any]
"""A row's step and value, and the lowest and highest of the ranks' own. None is NaN, or no band."""


class OutlineSpan(NamedTuple):
    """What a chart must show of the rows up to a step, since the span before."""

    last: int
    rows: list[ChartRow]

    @classmethod
    def of(cls, rows: Sequence[ChartRow]) -> "OutlineSpan":
        return cls(step_of(rows[-1]), extremes(rows))


def step_of(row: Sequence[Any]) -> int:
    """Every form of a row begins with its step. They are bare tuples, since they are made by the million."""
    step: int = row[0]
    return step


def downsample(rows: Sequence[ChartRow], buckets: int) -> list[ChartRow]:
    """The ends, and the extremes in each of so many equal stretches of steps."""
    if len(rows) <= 2 * buckets:
        return [(step, value, low, high) for step, value, low, high in rows if _is_number(value)]
    steps = [step for step, _, _, _ in rows]
    width = steps[-1] - steps[0]
    edges = [bisect.bisect_left(steps, steps[0] + width * n // buckets) for n in range(buckets)]
    stretches = [rows[start:end] for start, end in itertools.pairwise([*edges, len(rows)]) if start < end]
    by_step = {step_of(row): row for stretch in (rows[:1], *stretches, rows[-1:]) for row in extremes(stretch)}
    return list(by_step.values())


def extremes(rows: Sequence[ChartRow]) -> list[ChartRow]:
    _, values, lows, highs = zip(*rows, strict=True)
    return [rows[index] for index in notable(values, lows, highs)]


def notable(values: Sequence[Any], lows: Sequence[Any] = (), highs: Sequence[Any] = ()) -> list[int]:
    """Where the lowest and highest value and band are, and the first value that is not finite."""
    chosen: set[int] = set()
    for column, picks in ((values, (min, max)), (lows, (min,)), (highs, (max,))):
        if finite := _finite(column):
            chosen.update(column.index(pick(finite)) for pick in picks)
        if column is values and len(finite) < len(values):
            chosen.update([n for n, value in enumerate(values) if _is_number(value) and not _finite([value])][:1])
    return sorted(chosen)


def _finite(column: Sequence[Any]) -> Sequence[Any]:
    if not column or (column[0] is None and column.count(None) == len(column)):  # one rank has no band
        return ()
    with contextlib.suppress(TypeError):
        if math.isfinite(sum(column)):
            return column
    return [value for value in column if type(value) in (int, float) and math.isfinite(value)]


def _is_number(value: Any) -> bool:
    return not isinstance(value, str | bytes | list)
