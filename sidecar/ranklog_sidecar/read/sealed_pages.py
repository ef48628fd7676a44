"""Pages of one key's history that come straight from blocks, with no work for each row but to make it."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Mapping
from itertools import pairwise, repeat
from typing import TYPE_CHECKING, NamedTuple

from ranklog._contract.records import LARGEST_STEP
from ranklog._contract.views import ColumnPage, Page, Row

from ..model.reduce import Origin
from ..model.rewinds import Rewinds
from ..store.journal import LAST_STEP, Journal, Series
from ..store.journal.shelves import LONG

if TYPE_CHECKING:
    from ..model.columns.block import Block

_LEAST_ROWS = 256


class Sealed(NamedTuple):
    """Blocks of one key, in the order of their steps."""

    blocks: list[Block]
    upto: int
    writers: Mapping[int, Origin] | None = None
    """Given where the blocks hold points, and not rows."""


def reduced(journal: Journal, series: Series, after: int, most: int) -> Sealed | None:
    """None where a loose row or an open cell comes too soon."""
    loose = [step for step, _ in journal.loose_rows(series.id, after, LAST_STEP, 1)]
    end = min([LAST_STEP, *loose, *(each.step for each in journal.open_after(after, 1))])
    blocks = journal.sealed_rows(series.id, after, end - 1, most, only=["value"])
    return Sealed(blocks, blocks[-1].last) if sum(map(len, blocks)) >= _LEAST_ROWS else None


def of_rank(
    journal: Journal, series: Series, writers: Mapping[int, Origin], rewinds: Rewinds, after: int, most: int
) -> Sealed | None:
    """None where a loose point comes too soon, or where two of the rank's values meet at a step."""
    if not (extents := journal.point_blocks.extents(after, LAST_STEP, writers, most // LONG + 2)):
        return None
    upto = next((point.step - 1 for point in journal.loose_after(after, writers, extents[-1].last)), extents[-1].last)
    blocks = [
        part
        for block in journal.point_blocks.within(after, upto, writers, only=[series.key])
        if len(part := block.between(after, min(upto, rewinds.end(series.id, writers[block.owner].attempt) - 1)))
    ]
    blocks.sort(key=lambda block: block.first)
    if sum(map(len, blocks)) < _LEAST_ROWS or any(one.last >= other.first for one, other in pairwise(blocks)):
        return None
    return Sealed(blocks, upto, writers)


def as_rows(key: str, sealed: Sealed) -> Page:
    from ..model.columns.block import integers

    rows: list[Row] = []
    for block in sealed.blocks:
        counts: Iterable[int] = repeat(1)
        if sealed.writers:
            attempts: Iterable[int] = repeat(sealed.writers[block.owner].attempt)
        else:
            counts = integers(block.counts)
            attempts = integers(block.attempts)
        rows += map(Row, repeat(key), block.places(), block.numbers(0), counts, attempts, block.times.tolist())
    return Page(rows, sealed.upto)


def as_column(sealed: Sealed) -> ColumnPage:
    steps = b"".join(block.order.astype("<i8").tobytes() for block in sealed.blocks)
    values = b"".join(block.matrix[-1].astype("<f8").tobytes() for block in sealed.blocks)
    are_whole = all(block.whole is not None and block.whole.all() for block in sealed.blocks)
    return ColumnPage(steps, values, are_whole, {}, sealed.upto)


def column_of(page: Page) -> ColumnPage:
    values = [row.value for row in page.rows]
    others = {
        place: value
        for place, value in enumerate(values)
        if type(value) is not float and not (type(value) is int and abs(value) <= LARGEST_STEP)
    }
    numbers = struct.pack(f"<{len(values)}d", *(math.nan if n in others else value for n, value in enumerate(values)))
    steps = struct.pack(f"<{len(values)}q", *(row.step for row in page.rows))
    return ColumnPage(steps, numbers, all(type(value) is int for value in values), others, page.after)
