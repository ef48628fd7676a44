"""A block: many points, rows or entries of numbers under the same keys, as one matrix."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

HEAD = 4
"""The lines before the keys'. The first rises from item to item. A block has a property for each.

    points:  order (the step),   serials,     times, weights
    rows:    order (the step),   counts,      times, attempts
    entries: order (the number), entry_steps, times, queued
"""
EXACT = 2**53


def integers(line: Floats) -> list[int]:
    found: list[int] = line.astype(np.int64).tolist()
    return found


class _line:  # noqa: N801
    """A name for one line of the head."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __get__(self, block: Block, _: type) -> Floats:
        line: Floats = block.matrix[self._number]
        return line


class Block(Struct, gc=False):
    """Each item is one column of the matrix. A float holds every integer up to 2**53, and no larger one comes here."""

    owner: int
    """The writer of points, or the series of rows."""
    keys: tuple[str, ...]
    matrix: Floats
    whole: Flags | None = None
    """Which numbers under the head were integers. None if none was."""
    axes: tuple[str, ...] = ()
    """The step metrics whose lines follow the keys'."""

    def __len__(self) -> int:
        return self.matrix.shape[1]  # type: ignore[no-any-return]

    order = _line(0)
    serials = counts = entry_steps = _line(1)
    times = _line(2)
    weights = attempts = queued = _line(3)

    @property
    def first(self) -> int:
        return int(self.matrix[0, 0])

    @property
    def last(self) -> int:
        return int(self.matrix[0, -1])

    def places(self) -> list[int]:
        """The `order`, as integers."""
        return integers(self.order)

    def numbers(self, index: int) -> list[Any]:
        """One key's values, each with the type that it was logged as."""
        line = self.matrix[HEAD + index]
        if self.whole is None or not self.whole[index].any():
            return line.tolist()  # type: ignore[no-any-return]
        mixed = line.astype(object)
        mixed[self.whole[index]] = line[self.whole[index]].astype(np.int64)
        return mixed.tolist()  # type: ignore[no-any-return]

    def mappings(self) -> tuple[Iterable[dict[str, Any]], Iterable[dict[str, Any] | None]]:
        """Each item's values by key, and its step metrics."""
        lines = [self.numbers(index) for index in range(len(self.matrix) - HEAD)]
        count = len(self.keys)
        data = (dict(zip(self.keys, item, strict=True)) for item in zip(*lines[:count], strict=True))
        axes = (dict(zip(self.axes, item, strict=True)) for item in zip(*lines[count:], strict=True))
        return data, axes if self.axes else itertools.repeat(None, len(self))

    def take(self, chosen: Any) -> Block:
        """Some items, by a slice, a mask or their places."""
        whole = None if self.whole is None else self.whole[:, chosen]
        return structs.replace(self, matrix=self.matrix[:, chosen], whole=whole)

    def copy(self) -> Block:
        """One that does not keep the rest of a larger block in memory."""
        return structs.replace(self, matrix=self.matrix.copy(), whole=None if self.whole is None else self.whole.copy())

    def between(self, after: float, upto: float) -> Block:
        start, end = np.searchsorted(self.order, (after, upto), side="right")
        return self if end - start == len(self) else self.take(slice(start, end))

    def at(self, places: Sequence[int]) -> Block:
        return self.take(np.isin(self.order, places))

    def moved(self, keys: Sequence[str], offset: int, limit: int) -> Block:
        """Some keys' points, so many steps later."""
        if not offset and len(keys) == len(self.keys):
            return self
        line_of = {key: line for line, key in enumerate(self.keys)}
        lines = [line_of[key] for key in keys]
        matrix = self.matrix[[*range(HEAD), *(HEAD + line for line in lines)]]
        matrix[0] = np.minimum(matrix[0] + offset, limit)
        return merged([Block(self.owner, tuple(keys), matrix, None if self.whole is None else self.whole[lines])])

    def pieces(self, most: int) -> list[Block]:
        """Of about equal length."""
        count = -(-len(self) // most)
        return [self.take(slice(len(self) * n // count, len(self) * (n + 1) // count)) for n in range(count)]


def of_items(owner: int, keys: tuple[str, ...], items: Sequence[Sequence[Any]], axes: tuple[str, ...] = ()) -> Block:
    """Each item is a head and then numbers, all of which `fit`. They need not be in order yet."""
    matrix = np.array(items, np.float64).T
    whole = None
    if int in set(map(type, itertools.chain.from_iterable(item[HEAD:] for item in items))):
        whole = np.array([[type(number) is int for number in item[HEAD:]] for item in items]).T
    return Block(owner, keys, matrix, whole, axes)


def side_by_side(blocks: Sequence[Block]) -> Block:
    """Blocks of the same keys as one, in no order."""
    if len(blocks) == 1:
        return blocks[0]
    whole = None
    if any(block.whole is not None for block in blocks):
        flags = (np.zeros(b.matrix[HEAD:].shape, np.bool_) if b.whole is None else b.whole for b in blocks)
        whole = np.concatenate(list(flags), axis=1)
    return structs.replace(blocks[0], matrix=np.concatenate([block.matrix for block in blocks], axis=1), whole=whole)


def merged(blocks: Sequence[Block], *, by_serial: bool = False) -> Block:
    """In order. Of two items at one place the later stands: the later block's, or `by_serial` the later call."""
    block = side_by_side(blocks)
    if (block.order[1:] > block.order[:-1]).all():
        return block
    places = np.lexsort((block.serials, block.order)) if by_serial else np.argsort(block.order, kind="stable")
    ordered = block.order[places]
    return block.take(places[np.append(ordered[1:] != ordered[:-1], True)])
