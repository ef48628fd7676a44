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


class _Grid:
    """The points of one set of keys, by line, writer and step."""

    def __init__(self, blocks: Sequence[Block], steps: Floats, sources: Mapping[int, Origin]) -> None:
        self.writers = sorted({block.owner for block in blocks}, key=sources.__getitem__)
        seats = {writer: seat for seat, writer in enumerate(self.writers)}
        points = side_by_side(blocks)
        places = np.searchsorted(steps, points.order).clip(max=len(steps) - 1)
        wanted = steps[places] == points.order
        places += np.repeat([seats[block.owner] * len(steps) for block in blocks], list(map(len, blocks)))
        points, places = (points, places) if wanted.all() else (points.take(wanted), places[wanted])
        shape = len(self.writers), len(steps)
        self.counts = np.bincount(places, minlength=shape[0] * shape[1]).reshape(shape)
        self.matrix = _scattered(points.matrix, places, shape)
        self.whole = None if points.whole is None else _scattered(points.whole, places, shape)
        self.keys = points.keys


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
    for start, end in _stretches((counts[:, 1:] != counts[:, :-1]).any(axis=0)):
        if counts[:, start].max() > 1 or (end - start) * counts[:, start].sum() < least:
            continue
        if reduced := _reduce(grids, slice(start, end), order, keys, sources, rules):
            rows, is_plain = reduced
            for first, last in _stretches(is_plain[1:] != is_plain[:-1]):
                if is_plain[first] and (last - first) * counts[:, start].sum() >= least:
                    yield rows.between(first, last)


def _reduce(
    grids: Sequence[_Grid],
    part: slice,
    order: Floats,
    keys: Collection[str],
    sources: Mapping[int, Origin],
    rules: Rules,
) -> tuple[ReducedRows, Flags] | None:
    """At steps to which the same writers contributed. Also return which steps had only ordinary numbers."""
    lines = [{key: line for line, key in enumerate(grid.keys)} for grid in grids]
    alike: defaultdict[tuple[tuple[int, ...], Reducer], list[str]] = defaultdict(list)
    for key in keys:
        alike[tuple(n for n, own in enumerate(lines) if key in own), rules[key].reduce].append(key)
    steps = order[part]
    by_key = {}
    by_rank = {}
    is_plain = np.ones(len(steps), np.bool_)
    for (holders, reducer), names in alike.items():
        seats = [(n, seat) for n in holders for seat in np.flatnonzero(grids[n].counts[:, part.start]).tolist()]
        who = [sources[grids[n].writers[seat]] for n, seat in seats]
        attempt = max((source.attempt for source in who), default=0)
        chosen = sorted((source, *seat) for source, seat in zip(who, seats, strict=True) if source.attempt == attempt)
        if not chosen or len({source for source, *_ in chosen}) < len(chosen):  # one writer logged a key in two calls
            return None
        matrices = []
        flags = []
        whose = []
        for n in sorted(holders, key=lambda n: n != chosen[0][1]):  # the lowest rank comes first
            own = [seat for _, holder, seat in chosen if holder == n]
            picked = [lines[n][key] for key in names]
            cells = grids[n].matrix[:, :, part][np.ix_([2, 3, *(HEAD + line for line in picked)], own)]
            whole = grids[n].whole
            matrices.append(cells)
            whose += [source.rank for source, holder, _ in chosen if holder == n]
            flags.append(
                np.zeros(cells[2:].shape, np.bool_) if whole is None else whole[:, :, part][np.ix_(picked, own)]
            )
        matrix = np.concatenate(matrices, axis=1)
        whole = np.concatenate(flags, axis=1)
        numbers, are_whole, is_ordinary = _combine(matrix[2:], whole, matrix[1], reducer)
        is_plain &= is_ordinary.all(axis=0)
        ranks = len({source.rank for source, *_ in chosen})
        head = np.stack([steps, np.full(len(steps), ranks), matrix[0].max(axis=0), np.full(len(steps), attempt)])
        for line, key in enumerate(names):
            own_flags = are_whole[:, line] if are_whole[:, line].any() else None
            by_key[key] = Block(0, ROW_KEYS, np.concatenate([head, numbers[:, line]]), own_flags)
            by_rank[key] = RankValues(whose, matrix[2 + line], whole[line])
    return ReducedRows(steps, {key: by_key[key] for key in keys}, by_rank), is_plain


@np.errstate(all="ignore")
def _combine(values: Floats, whole: Flags, weights: Floats, reducer: Reducer) -> tuple[Floats, Flags, Flags]:
    """From values by key, writer and step: value, low and high; which are integers; and which cells are ordinary."""
    are_whole = whole[:, 0]
    if values.shape[1] == 1:
        none = np.full(are_whole.shape, np.nan)
        flags = np.stack([are_whole, np.zeros_like(are_whole), np.zeros_like(are_whole)])
        return np.stack([values[:, 0], none, none]), flags, np.isfinite(values[:, 0])
    lows = values.min(axis=1)
    highs = values.max(axis=1)
    largest = np.maximum(-lows, highs) * values.shape[1]
    # Among equal numbers of two types or two signs, which one stands depends on their order.
    is_ordinary = (largest < 1e300) & ~(values.view(np.int64) == _NEGATIVE_ZERO).any(axis=1)
    if whole.any():
        is_ordinary &= (whole == are_whole[:, None]).all(axis=1) & ~(are_whole & (largest >= EXACT))
    is_whole = are_whole
    if reducer == "mean":
        if (weights == 1).all():
            means = exact_sums(values) / values.shape[1]
        else:
            means = exact_sums(values * weights) / exact_sums(weights[None])
        is_ordinary &= np.isfinite(means) & ((means != 0) | (weights == 1).all())
        result = np.where(lows == highs, lows, means)
        is_whole = are_whole & (lows == highs)
    else:
        result = exact_sums(values) if reducer == "sum" else {"min": lows, "max": highs, "first": values[:, 0]}[reducer]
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
    if len(places) == shape[0] * shape[1] and (places[1:] > places[:-1]).all():
        return lines.reshape(len(lines), *shape)
    grid = np.zeros((len(lines), shape[0] * shape[1]), lines.dtype)
    grid[:, places] = lines
    return grid.reshape(len(lines), *shape)


def _stretches(changes: Flags) -> Iterator[tuple[int, int]]:
    """From whether each item differs from the one before."""
    return itertools.pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(changes) + 1])


def first_difference(rows: Block) -> int | None:
    """The place of the first row whose ranks differ."""
    differ = rows.matrix[HEAD + 1] < rows.matrix[HEAD + 2]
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
