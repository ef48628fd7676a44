"""Pages of one key's history that come straight from blocks, with no work for each row but to make it."""

from collections.abc import Mapping
from itertools import pairwise, repeat

from ranklog._contract.views import Page, Row

from ..model.reduce import Origin
from ..model.rewinds import Rewinds
from ..store.journal import LAST_STEP, Journal, Series

_LEAST_ROWS, _BLOCKS = 256, 8


def reduced(journal: Journal, series: Series, after: int, most: int) -> Page | None:
    """None where a loose row or an open cell comes too soon."""
    loose = [step for step, _ in journal.loose_rows(series.id, after, LAST_STEP, 1)]
    end = min([LAST_STEP, *loose, *(each.step for each in journal.open_after(after, 1))])
    blocks = journal.sealed_rows(series.id, after, end - 1, most, only=["value"])
    if sum(map(len, blocks)) < _LEAST_ROWS:
        return None
    rows: list[Row] = []
    for block in blocks:
        counts, attempts, times = block.integers(1), block.integers(3), block.matrix[2].tolist()
        rows += map(Row, repeat(series.key), block.integers(0), block.numbers(0), counts, attempts, times)
    return Page(rows, blocks[-1].last)


def of_rank(
    journal: Journal, series: Series, writers: Mapping[int, Origin], rewinds: Rewinds, after: int
) -> Page | None:
    """None where a loose point comes too soon, or where two of the rank's values meet at a step."""
    if not (labels := journal.point_blocks.labels(after, LAST_STEP, writers, _BLOCKS)):
        return None
    upto = next((point.step - 1 for point in journal.loose_after(after, writers, labels[-1].last)), labels[-1].last)
    blocks = [
        part
        for block in journal.point_blocks.within(after, upto, writers, only=[series.key])
        if len(part := block.between(after, min(upto, rewinds.end(series.id, writers[block.owner].attempt) - 1)))
    ]
    blocks.sort(key=lambda block: block.first)
    if sum(map(len, blocks)) < _LEAST_ROWS or any(one.last >= other.first for one, other in pairwise(blocks)):
        return None
    rows: list[Row] = []
    for block in blocks:
        own = repeat(1), repeat(writers[block.owner].attempt), block.matrix[2].tolist()
        rows += map(Row, repeat(series.key), block.integers(0), block.numbers(0), *own)
    return Page(rows, upto)
