import itertools
import math
import random

import pytest

from ranklog._contract.queries import ShowCurve, ShowHeat
from ranklog._contract.records import Define, Values
from ranklog._contract.vitals import Pulse
from ranklog_sidecar.model.downsample import extremes
from ranklog_sidecar.model.reduce import Origin, Point, Rules, contributions_by_key, reduce, reduce_steps
from ranklog_sidecar.read import heat
from ranklog_sidecar.read.curves import curve
from ranklog_sidecar.store.journal import FIRST_STEP, LAST_STEP, wide
from tests.support.wire import Stream

STEPS = 45_000


def whole(bench, *ranks, key="x", **options):
    return curve(bench.journal, ShowCurve("run", key, ranks=ranks, **options))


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
    assert [mark[0] for mark in whole(bench, window=(600, 2000)).rows] == [500, 1000, 2000]
    assert [mark[0] for mark in whole(bench, window=(1200, 1800)).rows] == [1000, 2000]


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
    assert bench.journal.spans(wide(1), FIRST_STEP, LAST_STEP) == [(4095, extremes(rows[:4096]))]


def test_wide_spans_follow_a_revision_and_a_resume(bench, monkeypatch):
    monkeypatch.setattr("ranklog_sidecar.read.curves._BUCKETS", 6)
    spikes = lambda: [row[:2] for row in whole(bench).rows if row[1] != 1]  # noqa: E731
    rank = Stream(0, 1)
    for step in range(20_000):
        rank.log(step, x=9.0 if step in (5000, 15_000) else 1.0)
    bench.send(rank)
    assert (len(bench.journal.spans(wide(1), FIRST_STEP, LAST_STEP)), spikes()) == (4, [(5000, 9), (15_000, 9)])
    bench.send(rank.log(5000, x=1.0).log(9000, x=7.0).end())
    assert spikes() == [(9000, 7), (15_000, 9)]
    bench.send(Stream(0, 1, started=99.0).log(14_000, x=1.0))
    assert (spikes(), whole(bench).rows[-1][0]) == ([(9000, 7)], 14_000)


def test_a_ranks_own_spikes_stay_though_the_reduced_curve_has_none_there(bench):
    ranks, spikes = [Stream(rank, 3) for rank in range(3)], (101, 1203, 2305, 2907)
    for step in range(3000):
        for rank, value in zip(ranks, (-9.0, 5.0 * (step in spikes), 9.0 + 50 * (step % 7 == 0)), strict=True):
            rank.log(step, x=value)
    own = whole(bench.send(*ranks), 1).ranks[1]
    assert ([step for step, value in own if value], len(own) < 1000) == (list(spikes), True)


def test_with_infinity_at_every_other_step_both_kinds_of_value_are_sent(bench):
    rank = Stream(0, 1)
    for step in range(4000):
        rank.log(step, x=math.inf if step % 2 else float(step))
    for axis in ("step", "time"):
        values = [row[1] for row in whole(bench.send(rank), axis=axis).rows]
        assert (values.count(math.inf) >= 300, sum(map(math.isfinite, values)) >= 300) == (True, True)


@pytest.mark.parametrize("weight", [0.5, 0.98, 0.99999])
def test_smoothing_gives_the_same_curve_whatever_the_runs_length_the_zoom_or_the_axis(bench, weight):
    draw, rank = random.Random(0), Stream(0, 1)
    expected, total, count = {}, 0.0, 0
    for step in range(20_000):
        value = math.nan if step == 77 else 1 + draw.random() + 5 * (step < 300)
        rank.log(step, long=value, same_as_step=step, **({"short": value} if step < 500 else {}))
        if step != 77:
            total, count = weight * total + (1 - weight) * value, count + 1
            expected[step] = total / (1 - weight**count)
    bench.send(rank)
    for view in ({}, {"alone": False}, {"window": (290, 400)}, {"axis": "key:same_as_step", "window": (290, 400)}):
        for key in ("short", "long"):
            found = whole(bench, key=key, smoothing=weight, **view)
            smoothed = dict(found.smoothed)
            assert smoothed == pytest.approx({x: expected[x] for x in smoothed}, rel=1e-9)
            assert {row[0] for row in found.rows} - {77} <= smoothed.keys()  # so the cursor shows both exactly
            assert 100 < len(smoothed) < 2000
    lowest = min(value for _, value in whole(bench, key="long", smoothing=weight).smoothed)
    assert lowest == pytest.approx(min(expected.values()))


def test_a_resume_is_marked_and_its_superseded_tail_is_sent_apart(bench):
    first = [Stream(rank, 2) for rank in range(2)]
    for step in range(6):
        for rank in first:
            rank.log(step, time=1.0 + step, x=10.0 * step + 2 * rank.hello.rank)
    second = [Stream(rank, 2, started=100.0).log(3, time=101.0, x=0.0).log(4, time=102.0, x=0.0) for rank in range(2)]
    bench.send(*(rank.end("failed", 7.0) for rank in first)).send(*second)
    found = whole(bench)
    assert [row[:2] for row in found.rows] == [(0, 1), (1, 11), (2, 21), (3, 0), (4, 0)]
    assert (found.attempts, found.superseded) == ([(2, 3)], [[(2, 21), (3, 31), (4, 41), (5, 51)]])
    timed = whole(bench, axis="time")  # the pause between the attempts does not count
    assert ([row[0] for row in timed.rows], timed.steps, timed.attempts) == ([0, 1, 2, 7, 8], [0, 1, 2, 3, 4], [(2, 6)])


def test_any_key_can_be_the_axis_and_a_step_metric_is_taken_from_the_moment_of_the_call(bench):
    rank = Stream(0, 1).add(Define, "val", None, None, None, "epoch")
    for step in range(40):
        rank.log(step, epoch=step // 10, x=float(step))
    for number, at in enumerate((19, 39)):  # with no step given, `val` counts by itself
        rank.add(Values, number, 1.0, {"val": 0.5 + number}, False, {"epoch": (at, False)})
    bench.send(rank)
    assert [row[:2] for row in whole(bench, key="val", axis="key:epoch").rows] == [(1, 0.5), (3, 1.5)]
    assert whole(bench, axis="key:epoch", window=(0.5, 1.5)).steps == list(range(9, 21))
    assert whole(bench, axis="key:absent").rows == []


def test_a_heat_map_has_each_ranks_means_by_host_and_reads_only_the_end_of_a_long_run(bench, monkeypatch):
    ranks = [Stream(rank, 4, host=f"node{rank % 2}") for rank in range(4)]
    for step in range(12_800):
        for rank in ranks:
            rank.log(step, x=step % 2 + 10.0 * rank.hello.rank)
    bench.send(*ranks)
    found = heat.heat(bench.journal, ShowHeat("run", "x"))
    means = [(host, [(rank, set(cells)) for rank, cells in own]) for host, own in found.hosts]
    assert means == [("node0", [(0, {0.5}), (2, {20.5})]), ("node1", [(1, {10.5}), (3, {30.5})])]
    assert (found.edges[:2], found.is_cut) == ([0, 100], False)
    assert heat.heat(bench.journal, ShowHeat("run", "x", (5, 7))).edges == [5, 6, 7]
    monkeypatch.setattr(heat, "_MOST_BLOCKS", 8)
    cut = heat.heat(bench.journal, ShowHeat("run", "x"))
    assert (cut.is_cut, cut.edges[0] > 0, cut.edges[-1] > 12_700) == (True, True, True)


def test_waiting_time_is_kept_for_the_heat_map_even_if_nothing_is_logged(bench):
    ranks = [Stream(rank, 2) for rank in range(2)]
    for beat in range(100):
        for rank in ranks:
            rank.pulse = Pulse(bench.now, 5 * beat, 10 * beat, 8 * beat * rank.hello.rank)
        bench.send(*ranks, after=1)
    ((_, own),) = heat.heat(bench.send(*(rank.end() for rank in ranks)).journal, ShowHeat("run")).hosts
    assert [(rank, set(cells)) for rank, cells in own] == [(0, {0}), (1, {0.8})]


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
