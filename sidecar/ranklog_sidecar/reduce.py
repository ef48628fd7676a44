"""How the ranks' values of one key at one step become one row. No I/O, and no dependence on order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, cast

from ranklog._records import Aggregate, Media, Reducer, RowValue, Value


class Point(NamedTuple):
    """What one call logged at one step."""

    step: int
    writer: int
    serial: int
    time: float
    weight: float
    data: Mapping[str, RowValue]


class Source(NamedTuple):
    """Where a writer's values stand. Tuples sort in the order of the `first` reducer."""

    attempt: int
    rank: int
    is_helper: bool
    writer: str


class Share(NamedTuple):
    """One writer's part in a cell."""

    source: Source
    value: RowValue
    weight: float
    time: float


class Reduced(NamedTuple):
    value: RowValue
    n: int
    attempt: int
    time: float


class Rule(NamedTuple):
    reduce: Reducer = "mean"
    per_rank: bool = False
    summary: Aggregate = "last"


class Rules(dict[str, Rule]):
    """Each key's rule, from the `define_metric` calls in force. The most specific pattern wins."""

    def __init__(self, definitions: Mapping[str, Any]) -> None:
        """`definitions` maps "FIELD:PATTERN" to that field's value."""
        self.definitions = definitions
        self.any_per_rank = any(value for name, value in definitions.items() if name.startswith("per_rank:"))
        parsed = [(*name.split(":", 1), value) for name, value in definitions.items()]
        self.axes = {pattern: value for field, pattern, value in parsed if field == "step_metric"}
        parsed = [definition for definition in parsed if definition[0] in Rule._fields]
        self._ordered = sorted(parsed, key=lambda d: ("*" not in d[1], len(d[1].replace("*", "")), d[1]))

    def __missing__(self, key: str) -> Rule:
        chosen: dict[str, Any] = {field: value for field, pattern, value in self._ordered if _matches(key, pattern)}
        rule = self[key] = Rule(**chosen)
        return rule


def _matches(key: str, pattern: str) -> bool:
    return fnmatchcase(key, pattern.replace("[", "[[]").replace("?", "[?]"))


def shares_by_key(
    points: Iterable[Point], sources: Mapping[int, Source], keys: Iterable[str]
) -> dict[str, list[Share]]:
    """Each key's shares at one step: the newest attempt's only, and each writer's last call only."""
    shares: dict[str, list[Share]] = {key: [] for key in keys}
    for point in sorted(points, key=lambda p: (sources[p.writer], p.serial)):
        source, time, weight = sources[point.writer], point.time, point.weight
        for key, value in point.data.items():
            if (cell := shares.get(key)) is None:
                continue
            if cell:
                last = cell[-1].source
                if last is source:
                    cell.pop()
                elif last.attempt < source.attempt:
                    cell.clear()
            cell.append(Share(source, value, weight, time))
    return {key: cell for key, cell in shares.items() if cell}


def reduce(shares: Sequence[Share], reducer: Reducer) -> Reduced:
    if len(shares) == 1:
        source, value, _, time = shares[0]
        return Reduced(value, 1, source.attempt, time)
    if media := [share for share in shares if isinstance(share.value, list)]:  # every rank's is kept
        items = [item for share in media for item in cast(list[Media], share.value)]
        ranks = {share.source.rank for share in media}
        return Reduced(items, len(ranks), media[0].source.attempt, max(share.time for share in media))
    # Text cannot be combined: numbers go before it, and else the lowest rank's stands.
    numeric = shares if reducer == "first" else [share for share in shares if type(share.value) is not str]
    sources, values, weights, times = zip(*(numeric or shares), strict=True)
    value = _combine(values, weights, reducer if numeric else "first")
    return Reduced(value, len({source.rank for source in sources}), sources[0].attempt, max(times))


def reduce_step(
    points: Sequence[Point], sources: Mapping[int, Source], keys: Sequence[str], rules: Rules
) -> Iterator[tuple[str, RowValue, int, int, float]]:
    """Yield each key with the fields of its `Reduced`."""
    ordered = sorted([(sources[point.writer], point.serial, point) for point in points])
    ranks = {source.rank for source, _, _ in ordered}
    attempt = ordered[0][0].attempt
    lockstep = len(ranks) == len(ordered) and attempt == ordered[-1][0].attempt
    rest = []
    if lockstep:  # the usual step, one call from each rank, needs no sorting out per key
        _, _, _, times, weights, datas = zip(*[point for _, _, point in ordered], strict=True)
        time = max(times)
        for key in keys:
            try:
                values = [data[key] for data in datas]
                yield key, _combine(values, weights, rules[key].reduce), len(ranks), attempt, time
            except (KeyError, TypeError):  # a rank lacks the key, or logged text or media
                rest.append(key)
    if rest or not lockstep:
        for key, shares in shares_by_key(points, sources, rest or keys).items():
            yield key, *reduce(shares, rules[key].reduce)


def by_rank(shares: Sequence[Share], reducer: Reducer) -> dict[int, Reduced]:
    """Each rank's own value, its helpers' included."""
    groups: dict[int, list[Share]] = {}
    for share in shares:
        groups.setdefault(share.source.rank, []).append(share)
    return {rank: reduce(group, reducer) for rank, group in groups.items()}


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
        return total if abs(total) < 2**63 else float(total)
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
        if math.isfinite(mean := math.fsum(map(float.__mul__, weights, values)) / total):
            return mean
    except (OverflowError, ValueError):
        pass
    return sum(weight / total * value for weight, value in zip(weights, values, strict=True))


def aggregate(values: Iterable[RowValue], how: Aggregate) -> Value | None:
    """A series' summary by min, max or mean. One NaN does not hide the best of the other steps."""
    best: Any = None
    count = 0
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


def same(one: object, other: object) -> bool:
    return one == other or (one != one and other != other)
