import itertools
import math
import random

import pytest

from ranklog_sidecar.model.downsample import extremes
from ranklog_sidecar.model.reduce import Origin, Point, Rules, contributions_by_key, reduce, reduce_steps
from ranklog_sidecar.read.curves import curve
from ranklog_sidecar.store.journal import FIRST_STEP, LAST_STEP
from tests.support.wire import Stream

STEPS = 45_000


def whole(bench, *ranks):
    return curve(bench.journal, "x", FIRST_STEP, LAST_STEP, ranks)


def test_a_long_curve_is_short_and_keeps_every_spike_through_revisions(bench):
    first, second = Stream(0, 2), Stream(1, 2)
    odd = {(0, 12_345): 101.0, (1, 20_001): -99.0, (1, 30_000): math.nan, (0, 40_000): 51.0, (1, 40_000): -49.0}
    for step in range(STEPS):
        for number, rank in enumerate((first, second)):
            rank.log(step * 1000, x=odd.get((number, step), 1.0))  # as when steps count tokens
    found = whole(bench.send(first, second), 1)
    unusual = [mark for mark in found.rows if mark[1:] != (1, 1, 1)]
    assert unusual == [
        (12_345_000, 51, 1, 101),
        (20_001_000, -49, -99, 1),
        (30_000_000, None, -math.inf, math.inf),
        (40_000_000, 1, -49, 51),
    ]
    assert (found.rows[0][0], found.rows[-1][0], len(found.rows) < 1000) == (0, (STEPS - 1) * 1000, True)
    assert (20_001_000, -99) in found.ranks[1]
    assert len(bench.journal.spans(1, FIRST_STEP, LAST_STEP)) == STEPS // 256

    bench.send(first.log(12_345_000, x=1.0).log(500, x=7.0), second.log(500, x=7.0))
    assert [mark[:2] for mark in whole(bench).rows if mark[1] not in (1, None)] == [(500, 7), (20_001_000, -49)]
    assert [mark[0] for mark in curve(bench.journal, "x", 400, 2000).rows] == [500, 1000, 2000]


def test_the_outline_is_the_same_whatever_the_size_of_the_commits(bench):
    draw, ranks, steps = random.Random(0), (Stream(0, 2), Stream(1, 2)), iter(range(10**6))
    for size in (100, 1500, 3, 600, 255, 1024, 512, 2000):
        for step in itertools.islice(steps, size):
            for rank in ranks:
                rank.log(step, x=draw.random())
        bench.send(*ranks)
    rows = bench.journal.chart_rows(1, FIRST_STEP, LAST_STEP)
    expected = [(first + 255, extremes(rows[first : first + 256])) for first in range(0, len(rows) - 255, 256)]
    assert (len(expected), bench.journal.spans(1, FIRST_STEP, LAST_STEP)) == (23, expected)


def test_a_curve_has_its_open_cells_and_leaves_out_text(bench):
    bench.send(Stream(0, 2).log(0, x=1.0).log(1, x="text").log(2, x=3.0))
    assert whole(bench).rows == [(0, 1, None, None), (2, 3, None, None)]


def test_steps_that_come_in_reverse_do_not_make_one_huge_span(bench):
    rank = Stream(0, 1)
    for step in range(3000, 0, -1):
        rank.log(step, x=float(step))
        if step % 100 == 1:
            bench.send(rank)
    lasts = [0, *(last for last, _ in bench.journal.spans(1, FIRST_STEP, LAST_STEP))]
    assert {256 <= after - before < 512 for before, after in itertools.pairwise(lasts)} == {True}


@pytest.mark.parametrize("reducer", ["mean", "sum", "min", "max", "first"])
def test_reducing_many_steps_at_once_equals_reducing_each_cell(reducer):
    draw = random.Random(reducer)
    sources = {n: Origin(1 + (n > 0), n % 3, n > 3, str(n)) for n in range(5)}
    rare = [math.nan, math.inf, -math.inf, "text", 1e308, 2**62, 0, -0.0]
    for _ in range(300):
        layout = [(draw.randrange(5), draw.sample("abc", draw.randint(1, 3))) for _ in range(draw.randint(1, 6))]
        pool = draw.choice([[0.1], [1, 2, 3], [0.1, 0.7, 1e-9, 3], [0.1, 0.7] * 8 + rare])
        weights = draw.choice([[1.0], [0.0, 0.3, 32.0], [0.0], [1e300]])
        steps = {
            step: [
                Point(step, writer, serial, draw.random(), draw.choice(weights), data, tuple(data))
                for serial, (writer, keys) in enumerate(layout)
                for data in [{key: draw.choice(pool) for key in keys}]
            ]
            for step in range(4)
        }
        columns = reduce_steps(steps, dict.fromkeys(steps, "abc"), sources, Rules({"reduce:*": reducer}))
        together = {
            (column.key, step): repr((value, column.n, column.attempt, *rest))
            for column in columns
            for step, value, *rest in zip(
                column.steps, column.values, column.times, column.lows, column.highs, strict=True
            )
        }
        assert together == {
            (key, step): repr(reduce(shares, reducer)[:6])
            for step, points in steps.items()
            for key, shares in contributions_by_key(points, sources, "abc").items()
        }
