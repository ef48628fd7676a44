"""How the ranks' values of one key at one step become one row. No I/O, and no dependence on order."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from msgspec import Struct

from ranklog._contract.records import Aggregate, AxisSteps, Media, Part, Reducer, RowValue, Value
from ranklog._contract.step_metrics import Axes, Patterns

from . import parts

OWN_COUNT = ""
"""Among a point's axes in a run of whole rows: its process's own count of rows, if the script gave no step."""
_WRITER_AND_KEYS = operator.attrgetter("writer", "keys")


class Point(Struct, gc=False):
    """What one call logged at one step."""

    step: int
    writer: int
    serial: int
    time: float
    weight: float
    data: Mapping[str, RowValue | Part]
    keys: tuple[str, ...]
    """Those of `data`. Calls that repeat them may share one tuple, which is quick to compare."""
    size: int = 1024
    """Roughly, in bytes."""
    counted: bool = False
    """As it arrived: its step is still to be moved past the run's earlier ones."""
    axes: AxisSteps | None = None

    @property
    def own_count(self) -> int | None:
        return self.axes[OWN_COUNT][0] if self.axes and OWN_COUNT in self.axes else None

    def step_of(self, axis: str) -> int | None:
        """Where the value is that a step metric had at this call."""
        if axis in self.data:
            return self.step
        return self.axes[axis][0] if self.axes and axis in self.axes else None


class Origin(NamedTuple):
    """Where a writer's values stand. Tuples sort in the order of the `first` reducer."""

    attempt: int
    rank: int
    is_helper: bool
    writer: str
    stage: int = 0
    """Of a pipeline."""


class Contribution(NamedTuple):
    """One writer's part in a cell."""

    source: Origin
    value: RowValue | Part
    weight: float
    time: float


class Reduced(NamedTuple):
    """One key's value at one step, over `n` ranks."""

    value: RowValue
    n: int
    attempt: int
    time: float
    low: float | None = None
    high: float | None = None
    """The band of the ranks' own numbers, where there are several. A NaN among them makes it endless."""
    partial: bool = False
    """Set by readers, for an open cell that ranks are still to come to."""


class Column(NamedTuple):
    """The rows of one key at rising steps, to which the same writers contributed."""

    key: str
    steps: Sequence[int]
    values: Sequence[RowValue]
    """Empty for a single step at which some ranks' parts of the number are missing."""
    n: int
    attempt: int
    times: Sequence[float]
    lows: Sequence[float | None]
    highs: Sequence[float | None]
    non_finite: Sequence[Contribution] = ()
    """The contributions that are not finite. Such a column has a single row, as has one of text or media."""


class Rule(NamedTuple):
    """How one key is reduced and summarised."""

    reduce: Reducer = "mean"
    per_rank: bool | None = None
    """None leaves it to the daemon."""
    summary: Aggregate | list[Aggregate] = "last"

    def gives_the_same_as(self, other: "Rule") -> bool:
        """Whether the rows and entries that one has made can stand under the other."""
        return (self.reduce, bool(self.per_rank)) == (other.reduce, bool(other.per_rank))


class Rules(dict[str, Rule]):
    """Each key's rule, from the `define_metric` calls in force. The most specific pattern wins."""

    def __init__(self, definitions: Mapping[str, Any]) -> None:
        """`definitions` maps "FIELD:PATTERN" to that field's value."""
        self.definitions = definitions
        self.any_per_rank = any(value for name, value in definitions.items() if name.startswith("per_rank:"))
        parsed = [(*name.split(":", 1), value) for name, value in definitions.items()]
        self.axes = Axes({pattern: value for field, pattern, value in parsed if field == "step_metric"})
        self._fields: dict[str, dict[str, Any]] = {}
        for field, pattern, value in parsed:
            if field in Rule._fields:
                self._fields.setdefault(pattern, {})[field] = value
        self._patterns = Patterns(self._fields)

    def __missing__(self, key: str) -> Rule:
        chosen: dict[str, Any] = {}
        for pattern in self._patterns.matching(key):
            chosen |= self._fields[pattern]
        chosen.setdefault("reduce", self.definitions.get(f"default_reduce:{key}", "mean"))
        rule = self[key] = Rule(**chosen)
        return rule


def contributions_by_key(
    points: Sequence[Point], sources: Mapping[int, Origin], keys: Iterable[str]
) -> dict[str, list[Contribution]]:
    """Each key's contributions at one step."""
    return {
        key: _contributions(points, places, key, sources) for key, places in _counting(points, sources, keys).items()
    }


def _counting(points: Sequence[Point], sources: Mapping[int, Origin], keys: Iterable[str]) -> dict[str, list[int]]:
    """Which of a step's points count for each key: the newest attempt's only, and each writer's last call only."""
    places: dict[str, list[int]] = {key: [] for key in keys}
    origins = [sources[point.writer] for point in points]
    for source, _, place in sorted(zip(origins, [point.serial for point in points], range(len(points)), strict=True)):
        for key in points[place].data:
            if (cell := places.get(key)) is None:
                continue
            if cell:
                last = origins[cell[-1]]
                if last is source:
                    cell.pop()
                elif last.attempt < source.attempt:
                    cell.clear()
            cell.append(place)
    return {key: cell for key, cell in places.items() if cell}


def _contributions(
    points: Sequence[Point], places: Iterable[int], key: str, sources: Mapping[int, Origin]
) -> list[Contribution]:
    return [Contribution(sources[p.writer], p.data[key], p.weight, p.time) for p in map(points.__getitem__, places)]


def reduce(contributions: Sequence[Contribution], reducer: Reducer) -> Reduced | None:
    """None if there are only parts of a number, and not all of them: a part is never passed off as the whole."""
    if not (partial := [contribution for contribution in contributions if type(contribution.value) is Part]):
        return _reduce_whole(contributions, reducer)
    held = [cast(Part, contribution.value) for contribution in partial]
    if (numbers := parts.one_of_each(held)) is None:
        whole = [contribution for contribution in contributions if type(contribution.value) is not Part]
        return _reduce_whole(whole, reducer) if whole else None
    how = held[0].combine
    value = parts.norm(numbers, held[0].order) if how == "norm" else _combine(numbers, [1.0] * len(numbers), how)
    ranks = {contribution.source.rank for contribution in partial}
    return Reduced(value, len(ranks), partial[0].source.attempt, max(contribution.time for contribution in partial))


def _reduce_whole(contributions: Sequence[Contribution], reducer: Reducer) -> Reduced:
    if len(contributions) == 1:
        source, value, _, time = contributions[0]
        return Reduced(cast(RowValue, value), 1, source.attempt, time)
    if any(type(each.value) in (int, float) for each in contributions):  # a rank's None must not hide their number
        kept = [each for each in contributions if not is_data(each.value)]
        if len(kept) < len(contributions):
            return _reduce_whole(kept, reducer)
    if media := [
        contribution for contribution in contributions if isinstance(contribution.value, list)
    ]:  # every rank's is kept
        items = [item for contribution in media for item in cast(list[Media], contribution.value)]
        ranks = {contribution.source.rank for contribution in media}
        return Reduced(items, len(ranks), media[0].source.attempt, max(contribution.time for contribution in media))
    # Text cannot be combined: numbers go before it, and else the lowest rank's stands.
    numeric = (
        contributions
        if reducer == "first"
        else [contribution for contribution in contributions if type(contribution.value) is not str]
    )
    counted = _of_the_last_stage(numeric) if reducer == "mean" else numeric
    sources, values, weights, times = zip(*(counted or contributions), strict=True)
    value = _combine(values, weights, reducer if numeric else "first")
    numbers: list[Any] = [each.value for each in contributions if type(each.value) is not str]
    band = (min(numbers), max(reversed(numbers))) if len(numbers) > 1 else ()  # the ends of a stable sort
    if any(map(math.isnan, numbers)):
        band = -math.inf, math.inf
    return Reduced(value, len({source.rank for source in sources}), sources[0].attempt, max(times), *band)


def _of_the_last_stage(contributions: Sequence[Contribution]) -> list[Contribution]:
    """Only a pipeline's last stage has the loss. The others often log a placeholder, and no mean of the two is true."""
    last = max((each.source.stage for each in contributions), default=0)
    return [each for each in contributions if each.source.stage == last]


def reduce_steps(
    steps: Mapping[int, Sequence[Point]], keys: Mapping[int, Sequence[str]], sources: Mapping[int, Origin], rules: Rules
) -> Iterator[Column]:
    """Reduce some keys at each of these rising steps, to the bit as `reduce` would, but many steps at a time.

    Steps at which the same writers logged the same keys share the work of sorting out whose values count.
    """
    alike: dict[object, list[int]] = {}
    last: object = None
    block: list[int] = []
    for step, points in steps.items():
        if (layout := (tuple(keys[step]), *map(_WRITER_AND_KEYS, points))) != last:  # comparing is quicker than hashing
            last = layout
            block = alike.setdefault(layout, [])
        block.append(step)
    for block in alike.values():
        first = steps[block[0]]
        keys_by_places: dict[tuple[int, ...], list[str]] = {}
        for key, cell in _counting(first, sources, keys[block[0]]).items():
            keys_by_places.setdefault(tuple(cell), []).append(key)
        for places, names in keys_by_places.items():
            grid = _Grid([steps[step][place] for step in block for place in places], len(places))
            who = [sources[first[place].writer] for place in places]
            n = len({source.rank for source in who})
            attempt = who[0].attempt
            is_one_stage = len({source.stage for source in who}) == 1
            for key, flat in zip(names, grid.values(names), strict=True):
                if is_one_stage and (plain := grid.reduce(flat, rules[key].reduce)):
                    yield Column(key, block, plain[0], n, attempt, grid.times, *plain[1:])
                else:
                    for step in block:
                        yield _single(key, step, _contributions(steps[step], places, key, sources), rules[key].reduce)


def _single(key: str, step: int, contributions: Sequence[Contribution], reducer: Reducer) -> Column:
    if (row := reduce(contributions, reducer)) is None:
        return Column(key, [step], [], 0, 0, [], [], [])
    non_finite = [
        contribution
        for contribution in map(_own, contributions)
        if type(contribution.value) is float and not math.isfinite(contribution.value)
    ]
    return Column(key, [step], [row.value], row.n, row.attempt, [row.time], [row.low], [row.high], non_finite)


def _own(contribution: Contribution) -> Contribution:
    return contribution._replace(value=contribution.value.value) if type(contribution.value) is Part else contribution


class _Grid:
    """The points that count, step after step, `width` of them for each."""

    def __init__(self, points: Sequence[Point], width: int) -> None:
        self._width = width
        self._data = [point.data for point in points]
        self._weights = list(self._cells([point.weight for point in points]))
        self.times = list(map(max, self._cells([point.time for point in points])))

    def values(self, keys: Sequence[str]) -> Iterable[Sequence[Any]]:
        """Each key's, from one pass over the points."""
        picked = list(map(operator.itemgetter(*keys), self._data))
        return zip(*picked, strict=True) if len(keys) > 1 else [picked]

    def reduce(
        self, flat: Sequence[Any], reducer: Reducer
    ) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]] | None:
        """Each step's value, low and high; or None unless all is finite numbers."""
        try:
            if not math.isfinite(sum(flat)):
                return None
        except (TypeError, OverflowError):
            return None
        if self._width == 1:
            return flat, [None] * len(flat), [None] * len(flat)
        cells = list(self._cells(flat))
        values = [_combine(cell, weights, reducer) for cell, weights in zip(cells, self._weights, strict=True)]
        if not math.isfinite(sum(values)):
            return None
        ordered = list(map(sorted, cells))  # quicker than min and max together
        return values, [cell[0] for cell in ordered], [cell[-1] for cell in ordered]

    def _cells(self, flat: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
        return zip(*[iter(flat)] * self._width, strict=True)


def by_rank(contributions: Sequence[Contribution], reducer: Reducer) -> dict[int, Reduced]:
    """Each rank's own value, its helpers' included. Of a number that is spread over the ranks, that is its part."""
    groups: dict[int, list[Contribution]] = {}
    for contribution in contributions:
        groups.setdefault(contribution.source.rank, []).append(_own(contribution))
    return {rank: _reduce_whole(group, reducer) for rank, group in groups.items()}


def _combine(values: Sequence[Any], weights: Sequence[float], reducer: Reducer) -> Any:
    if reducer == "first" or len(values) == 1:
        return values[0]
    if not math.isfinite(sum(values)) and not all(map(math.isfinite, values)):
        if any(map(math.isnan, values)):
            return math.nan
        if reducer in ("mean", "sum"):  # whatever its weight; opposite infinities give NaN
            return sum(value for value in values if math.isinf(value))
    if reducer == "min":
        return min(values)
    if reducer == "max":
        return max(values)
    if reducer == "sum":
        return _sum(values)
    return _mean(values, weights)


def _sum(values: Sequence[Any]) -> Any:
    total = sum(values)
    if type(total) is int:
        return total
    try:
        return math.fsum(values)
    except OverflowError:
        return total


def _mean(values: Sequence[Any], weights: Sequence[float]) -> Any:
    if values.count(values[0]) == len(values):  # values that were synchronised already stay exact
        return values[0]
    if not any(weights):
        weights = [1.0] * len(values)
    total = math.fsum(weights)
    try:
        mean = math.fsum(map(float.__mul__, weights, values)) / total
        if math.isfinite(mean):
            return mean
    except (OverflowError, ValueError):
        pass
    return sum(weight / total * value for weight, value in zip(weights, values, strict=True))


def aggregate(values: Iterable[RowValue], how: Aggregate, best: Any = None, count: int = 0) -> Value | None:
    """A series' summary by min, max or mean. One NaN does not hide the best of the other steps.

    It can go on from the best, or the sum, of `count` earlier values.
    """
    for value in values:
        if isinstance(value, str | list):
            continue
        count += 1
        if best is None:
            best = value
        elif how == "mean":
            best += value
        elif math.isnan(best) or (value < best if how == "min" else value > best):
            best = value
    result: Value | None = best / count if how == "mean" and count else best
    return result


def is_data(value: object) -> bool:
    """Whether it is what an intercepted script logged as True, None, a list or the like."""
    return type(value) is list and all(item.is_data for item in value)


def shown(value: RowValue) -> RowValue:
    """For all but the script's own tracker, such a value is text, and a truth value is 1 or 0."""
    if type(value) is not list or not is_data(value):
        return value
    first = value[0]
    return {"true": 1, "false": 0}.get(first.original.json if first.original else "", first.text or "")


def same(one: object, other: object) -> bool:
    return one == other or (one != one and other != other)
