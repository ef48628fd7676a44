"""Reduces blocks, to the bit as `reduce` would their points. Whatever is out of the ordinary is left to that."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ranklog._contract.records import Reducer

from ..reduce import Origin, Rules
from .block import EXACT, HEAD, Block, Flags, Floats, side_by_side

ROW_KEYS = "value", "low", "high"
"""Those of a block of rows. With one rank there is no band, and the last two are NaN."""

T = TypeVar("T", bound=np.generic)

_NEGATIVE_ZERO = np.float64(-0.0).view(np.int64)


class RankValues(NamedTuple):
    """What went into one key's rows."""

    ranks: list[int]
    values: Floats
    whole: Flags
    """These two are by writer and step."""

    def between(self, start: int, end: int) -> "RankValues":
        return RankValues(self.ranks, self.values[:, start:end], self.whole[:, start:end])


class ReducedRows(NamedTuple):
    """Some keys' rows at some steps."""

    steps: Floats
    by_key: dict[str, Block]
    by_rank: dict[str, RankValues]

    def between(self, start: int, end: int) -> "ReducedRows":
        by_key = {key: rows.take(slice(start, end)) for key, rows in self.by_key.items()}
        return ReducedRows(
            self.steps[start:end], by_key, {key: own.between(start, end) for key, own in self.by_rank.items()}
        )


class _Contributions(NamedTuple):
    """What some writers have logged under some keys, at the same steps."""

    ranks: list[int]
    """One for each writer."""
    times: Floats
    weights: Floats
    """These two are by writer and step."""
    values: Floats
    whole: Flags
    """These two are by key, writer and step."""

    @classmethod
    def joined(cls, parts: Sequence["_Contributions"]) -> "_Contributions":
        if len(parts) == 1:
            return parts[0]
        return cls(
            ranks=[rank for part in parts for rank in part.ranks],
            times=np.concatenate([part.times for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
            values=np.concatenate([part.values for part in parts], axis=1),
            whole=np.concatenate([part.whole for part in parts], axis=1),
        )


class _Grid:
    """The points of one set of keys, laid out by writer and step. A writer's place in it is its *seat*."""

    def __init__(self, blocks: Sequence[Block], steps: Floats, sources: Mapping[int, Origin]) -> None:
        writers = sorted({block.owner for block in blocks}, key=sources.__getitem__)
        seats = {writer: seat for seat, writer in enumerate(writers)}
        points = side_by_side(blocks)
        places = np.searchsorted(steps, points.order).clip(max=len(steps) - 1)
        is_wanted = steps[places] == points.order
        places += np.repeat([seats[block.owner] * len(steps) for block in blocks], list(map(len, blocks)))
        if not is_wanted.all():
            points = points.take(is_wanted)
            places = places[is_wanted]
        shape = len(writers), len(steps)
        self.sources = [sources[writer] for writer in writers]
        self.line_of = {key: line for line, key in enumerate(points.keys)}
        self.counts = np.bincount(places, minlength=math.prod(shape)).reshape(shape)
        """How many points each seat has at each step."""
        self._times = _scattered(points.times[None], places, shape)[0]
        self._weights = _scattered(points.weights[None], places, shape)[0]
        self._values = _scattered(points.matrix[HEAD:], places, shape)
        self._whole = None if points.whole is None else _scattered(points.whole, places, shape)

    def seats_at(self, place: int) -> list[int]:
        """Those that have a point at this one of the steps."""
        seats: list[int] = np.flatnonzero(self.counts[:, place]).tolist()
        return seats

    def contributions(self, keys: Sequence[str], seats: list[int], stretch: slice) -> _Contributions:
        chosen = np.ix_([self.line_of[key] for key in keys], seats)
        values = self._values[:, :, stretch][chosen]
        return _Contributions(
            ranks=[self.sources[seat].rank for seat in seats],
            times=self._times[seats, stretch],
            weights=self._weights[seats, stretch],
            values=values,
            whole=np.zeros(values.shape, np.bool_) if self._whole is None else self._whole[:, :, stretch][chosen],
        )


def reduce_blocks(
    blocks: Sequence[Block],
    steps: Sequence[int],
    keys: Collection[str],
    sources: Mapping[int, Origin],
    rules: Rules,
    least: int,
) -> Iterator[ReducedRows]:
    """Yield stretches of these rising steps, each of at least so many points. The steps between are left out."""
    layouts: defaultdict[tuple[str, ...], list[Block]] = defaultdict(list)
    for block in blocks:
        layouts[block.keys + block.axes].append(block)
    wanted = set(keys)
    order = np.array(steps, np.float64)
    grids = [_Grid(alike, order, sources) for alike in layouts.values() if not wanted.isdisjoint(alike[0].keys)]
    if not grids:
        return
    counts = np.concatenate([grid.counts for grid in grids])
    has_other_writers_than_before = (counts[:, 1:] != counts[:, :-1]).any(axis=0)
    for start, end in _stretches(has_other_writers_than_before):
        points_a_step = counts[:, start].sum()
        has_logged_twice = counts[:, start].max() > 1
        if has_logged_twice or (end - start) * points_a_step < least:
            continue
        if reduced := _reduce(grids, slice(start, end), order[start:end], keys, rules):
            rows, is_ordinary = reduced
            for first, last in _stretches(is_ordinary[1:] != is_ordinary[:-1]):
                if is_ordinary[first] and (last - first) * points_a_step >= least:
                    yield rows.between(first, last)


def _reduce(
    grids: Sequence[_Grid], stretch: slice, steps: Floats, keys: Collection[str], rules: Rules
) -> tuple[ReducedRows, Flags] | None:
    """At steps to which the same writers contributed. Also return which steps had only ordinary numbers."""
    alike: defaultdict[tuple[tuple[_Grid, ...], Reducer], list[str]] = defaultdict(list)
    for key in keys:
        holders = tuple(grid for grid in grids if key in grid.line_of)
        alike[holders, rules[key].reduce].append(key)
    by_key = {}
    by_rank = {}
    all_are_ordinary = np.ones(len(steps), np.bool_)
    for (holders, reducer), names in alike.items():
        latest = _of_latest_attempt(holders, names, stretch)
        if latest is None:
            return None
        attempt, given = latest
        numbers, are_whole, is_ordinary = _combine(given.values, given.whole, given.weights, reducer)
        all_are_ordinary &= is_ordinary.all(axis=0)
        counts = np.full(len(steps), len(set(given.ranks)))
        head = np.stack([steps, counts, given.times.max(axis=0), np.full(len(steps), attempt)])
        for line, key in enumerate(names):
            own_flags = are_whole[:, line] if are_whole[:, line].any() else None
            by_key[key] = Block(0, ROW_KEYS, np.concatenate([head, numbers[:, line]]), own_flags)
            by_rank[key] = RankValues(given.ranks, given.values[line], given.whole[line])
    return ReducedRows(steps, {key: by_key[key] for key in keys}, by_rank), all_are_ordinary


def _of_latest_attempt(
    grids: Sequence[_Grid], keys: Sequence[str], stretch: slice
) -> tuple[int, _Contributions] | None:
    """Its number and its values, the lowest rank's first. None if there are none, or a writer logged a key twice."""
    present = [(grid, seat) for grid in grids for seat in grid.seats_at(stretch.start)]
    if not present:
        return None
    attempt = max(grid.sources[seat].attempt for grid, seat in present)
    seats: defaultdict[_Grid, list[int]] = defaultdict(list)
    for grid, seat in present:
        if grid.sources[seat].attempt == attempt:
            seats[grid].append(seat)
    sources = [grid.sources[seat] for grid, own in seats.items() for seat in own]
    if len(set(sources)) < len(sources):
        return None
    lowest = min(sources)
    in_order = sorted(seats, key=lambda grid: grid.sources[seats[grid][0]] != lowest)
    return attempt, _Contributions.joined([grid.contributions(keys, seats[grid], stretch) for grid in in_order])


@np.errstate(all="ignore")
def _combine(values: Floats, whole: Flags, weights: Floats, reducer: Reducer) -> tuple[Floats, Flags, Flags]:
    """From values by key, writer and step: value, low and high; which are integers; and which cells are ordinary."""
    are_whole = whole[:, 0]
    _, writers, _ = values.shape
    if writers == 1:
        none = np.full(are_whole.shape, np.nan)
        flags = np.stack([are_whole, np.zeros_like(are_whole), np.zeros_like(are_whole)])
        return np.stack([values[:, 0], none, none]), flags, np.isfinite(values[:, 0])
    lows = values.min(axis=1)
    highs = values.max(axis=1)
    largest = np.maximum(-lows, highs) * writers
    # Among equal numbers of two types or two signs, which one stands depends on their order.
    is_ordinary = (largest < 1e300) & ~(values.view(np.int64) == _NEGATIVE_ZERO).any(axis=1)
    if whole.any():
        is_ordinary &= (whole == are_whole[:, None]).all(axis=1) & ~(are_whole & (largest >= EXACT))
    is_whole = are_whole
    if reducer == "mean":
        if (weights == 1).all():
            means = exact_sums(values) / writers
        else:
            means = exact_sums(values * weights) / exact_sums(weights[None])
        is_ordinary &= np.isfinite(means) & ((means != 0) | (weights == 1).all())
        result = np.where(lows == highs, lows, means)
        is_whole = are_whole & (lows == highs)
    elif reducer == "sum":
        result = exact_sums(values)
    else:
        result = {"min": lows, "max": highs, "first": values[:, 0]}[reducer]
    return np.stack([result, lows, highs]), np.stack([is_whole, are_whole, are_whole]), is_ordinary


@np.errstate(all="ignore")
def exact_sums(terms: Floats) -> Floats:
    """Along the middle axis, rounded once as `math.fsum` does. NaN where a term or the sum is not finite."""
    total, errors = _add_up(terms)
    if not errors.any():
        return total
    correction, rest = _add_up(errors)
    sums: Floats = total + correction
    # Only where the terms differ vastly in size do the errors' own sums round too.
    for key, step in np.argwhere(rest.any(axis=1) & np.isfinite(sums)).tolist():
        sums[key, step] = math.fsum(terms[key, :, step].tolist())
    return sums


def _add_up(terms: Floats) -> tuple[Floats, Floats]:
    """By pairs, with the exact error of each addition (Knuth's TwoSum)."""
    errors = [terms[:, :0]]
    while (half := terms.shape[1] // 2) > 0:
        one = terms[:, :half]
        other = terms[:, half : 2 * half]
        sums = one + other
        part = sums - one
        errors.append((one - (sums - part)) + (other - part))
        terms = np.concatenate([sums, terms[:, -1:]], axis=1) if terms.shape[1] % 2 else sums
    return terms[:, 0], np.concatenate(errors, axis=1)


def _scattered(lines: NDArray[T], places: NDArray[np.intp], shape: tuple[int, int]) -> NDArray[T]:
    """Each line's items at these places of a grid of that shape, with zeros elsewhere."""
    size = math.prod(shape)
    if len(places) == size and (places[1:] > places[:-1]).all():
        return lines.reshape(len(lines), *shape)
    grid = np.zeros((len(lines), size), lines.dtype)
    grid[:, places] = lines
    return grid.reshape(len(lines), *shape)


def _stretches(changes: Flags) -> Iterator[tuple[int, int]]:
    """From whether each item differs from the one before."""
    return itertools.pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(changes) + 1])


def first_difference(rows: Block) -> int | None:
    """The place of the first row whose ranks differ."""
    _, lows, highs = rows.matrix[HEAD:]
    differ = lows < highs
    return int(differ.argmax()) if differ.any() else None


def entries_of(rows: ReducedRows, first: int, now: float, curves: Mapping[str, tuple[Floats, Flags]]) -> Block:
    """The export log's entries for these rows, numbered from `first`, with the ranks' `curves` beside them."""
    blocks = list(rows.by_key.values())
    count = len(rows.steps)
    times = np.max([block.times for block in blocks], axis=0)
    head = np.arange(first, first + count), rows.steps, times, np.full(count, now)
    none = np.zeros(count, np.bool_)
    lines = {key: (own.matrix[HEAD], none if own.whole is None else own.whole[0]) for key, own in rows.by_key.items()}
    lines |= {name: curve for name, curve in curves.items() if name not in lines}  # the script's own keys stand
    flags = np.array([whole for _, whole in lines.values()])
    matrix = np.stack([*head, *(values for values, _ in lines.values())])
    return Block(0, tuple(lines), matrix, flags if flags.any() else None)
