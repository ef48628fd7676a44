import math

import pytest

from ranklog._contract.limits import Limits
from ranklog._contract.queries import ShowCurve
from ranklog_sidecar.model.reduce import aggregate
from ranklog_sidecar.read.curves import curve
from tests.support.wire import Bench, Stream

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(
    ("reducer", "values", "weights", "expected"),
    [
        ("mean", [1.0, 2.0, 6.0], [1, 1, 1], 3.0),
        ("mean", [1.0, 4.0], [2, 1], 2.0),
        ("mean", [1.0, 4.0], [0, 0], 2.5),
        ("mean", [0.1, 0.1, 0.1], [1, 2, 7], 0.1),
        ("mean", [1, 2], [1, 1], 1.5),
        ("mean", [1.7e308, 1.5e308], [1, 1], 1.6e308),
        ("mean", [1.0, NAN], [1, 0], NAN),
        ("mean", [1.0, INF], [1, 0], INF),
        ("mean", [-INF, INF], [1, 1], NAN),
        ("mean", ["b", "a"], [1, 1], "b"),
        ("sum", [1, 2, 3], [5, 5, 5], 6),
        ("sum", [2**62, 2**62, 2**62], [1, 1, 1], 3 * 2**62),
        ("sum", [1e16, 1.0, -1e16], [1, 1, 1], 1.0),
        ("sum", [1.7e308, 1.7e308], [1, 1], INF),
        ("min", [3.0, -1.0, 2.0], [1, 1, 1], -1.0),
        ("min", [1.0, NAN], [1, 1], NAN),
        ("max", [3.0, -1.0, 7], [1, 1, 1], 7),
        ("max", [NAN, 1.0], [1, 1], NAN),
        ("first", [3.0, 1.0], [1, 9], 3.0),
    ],
)
def test_reducers(bench, reducer, values, weights, expected):
    ranks = [Stream(rank, len(values)).define("x", reducer) for rank in range(len(values))]
    for rank, value, weight in reversed(list(zip(ranks, values, weights, strict=True))):
        bench.send(rank.log(0, weight, x=value))
    assert repr(bench.rows("x")) == repr([(0, expected, len(values))])
    assert repr(bench.exported()) == repr([(0, {"x": expected})])


def test_an_open_cell_is_readable_and_not_exported(bench):
    first, second = Stream(0, 2).log(5, x=1.0), Stream(1, 2)
    bench.send(first, second)
    assert (bench.rows(), bench.reader.latest, bench.exported()) == ([(5, 1.0, 1)], {"x": 1.0}, [])
    bench.send(second.log(5, x=3.0))
    assert (bench.rows(), bench.exported()) == ([(5, 2.0, 2)], [(5, {"x": 2.0})])
    assert (bench.rows(rank=0), bench.rows(rank=1)) == ([(5, 1.0, 1)], [(5, 3.0, 1)])


def test_a_key_of_rank_0_waits_out_the_grace_and_holds_up_nothing_else(bench):
    first, second = Stream(0, 2).log(0, loss=1.0, lr=0.1), Stream(1, 2).log(0, loss=3.0)
    bench.send(first, second).send(first, second, after=9)
    assert bench.exported() == [(0, {"loss": 2.0})]
    bench.send(first, second, after=2)
    assert bench.exported() == [(0, {"loss": 2.0}), (0, {"lr": 0.1})]


def test_a_rank_that_is_cut_off_or_behind_is_waited_for(bench):
    first, second = Stream(0, 2), Stream(1, 2)
    bench.send(first, second).send(first.log(0, x=0.0).log(1, x=0.0), after=1).send(first, after=40)
    assert bench.exported() == []
    second.log(0, x=2.0)
    part = len(second.data)
    second.log(1, x=4.0)
    bench.recorder.commit([second.batch(size=part)], bench.now)
    bench.send(first, after=15)
    assert bench.exported() == [(0, {"x": 1.0})]


def test_a_rank_that_has_ended_is_not_waited_for(bench):
    first, second = Stream(0, 2).log(0, x=1.0), Stream(1, 2)
    bench.send(first, second).send(second.end()).send(first.log(1, x=2.0))
    assert bench.exported() == [(0, {"x": 1.0}), (1, {"x": 2.0})]


def test_while_the_world_size_is_unknown_cells_close_by_grace(bench):
    lone = Stream().log(0, x=1.0)
    assert bench.send(lone).exported() == []
    assert bench.send(lone, after=11).exported() == [(0, {"x": 1.0})]


def test_after_a_restart_unheard_ranks_get_a_new_grace(bench):
    first = Stream(0, 2).log(0, x=1.0)
    bench.send(first).now += 100
    bench.restart()
    bench.send(first, after=1).send(Stream(1, 2).log(0, x=3.0), after=1)
    assert bench.exported() == [(0, {"x": 2.0})]


def test_a_late_value_revises_the_row(bench):
    first, second = Stream(0, 2).log(0, x=1.0), Stream(1, 2)
    bench.send(first, second).send(first, second, after=11).send(second.log(0, x=3.0))
    assert bench.rows() == [(0, 2.0, 2)]
    assert bench.send(first, second, after=11).exported() == [(0, {"x": 1.0}), (0, {"x": 2.0})]


def test_a_second_call_replaces_the_writers_own_value_and_does_not_pile_up(bench):
    rank = Stream(0, 1)
    for value in range(50):
        bench.send(rank.log(7, x=float(value)))
    assert bench.rows() == [(7, 49.0, 1)]
    assert [len(points) for _, points in bench.journal.points_at([7])] == [2]  # the first and the last


def test_helpers_add_to_their_rank_and_are_not_waited_for(bench):
    rank = Stream(0, 1).define("seen", "sum").log(0, loss=1.0)
    helpers = [Stream(role="helper", started=2).log(0, seen=count) for count in (3, 4)]
    bench.send(rank, *helpers)
    assert bench.exported() == [(0, {"loss": 1.0})]
    assert bench.rows("seen") == bench.rows("seen", rank=0) == [(0, 7, 1)]


def test_per_rank_values_are_exported_on_request(bench):
    bench.send(Stream(0, 2).define("val/*", per_rank=True).log(0, **{"val/a": 1.0, "b": 1.0}))
    bench.send(Stream(1, 2).log(0, **{"val/a": 3.0, "b": 1.0}))
    assert bench.exported() == [(0, {"val/a": 2.0, "val/a/rank0": 1.0, "val/a/rank1": 3.0, "b": 1.0})]


def test_a_late_definition_reduces_earlier_rows_again(bench):
    first, second = Stream(0, 2).log(0, x=1.0, y=1.0), Stream(1, 2).log(0, x=3.0, y=3.0)
    bench.send(first, second).send(first.define("x", "max"))
    assert bench.exported() == [(0, {"x": 2.0, "y": 2.0}), (0, {"x": 3.0})]


def test_the_most_specific_pattern_wins_field_by_field(bench):
    first = Stream(0, 2).define("a/b[0]", summary="min").define("a/*", "sum").define("*", "max")
    values = [{"a/b[0]": value, "c": value} for value in (1, 2, 5, 6)]
    bench.send(first.log(0, **values[0]).log(1, **values[2]), Stream(1, 2).log(0, **values[1]).log(1, **values[3]))
    assert bench.reader.latest == {"a/b[0]": 11, "c": 6}
    assert bench.reader.summary() == {"a/b[0]": 3, "c": 6}


def test_one_nan_does_not_hide_the_best_value_in_the_summary():
    assert aggregate([NAN, 3.0, NAN, 1.0, 2.0], "min") == 1.0
    assert aggregate([1.0, "text", 2.0], "mean") == 1.5


def test_steps_may_come_in_any_order_and_history_pages_through_them(bench, monkeypatch):
    monkeypatch.setattr("ranklog_sidecar.read.reader._PAGE_ROWS", 3)
    first, second = Stream(0, 2), Stream(1, 2)
    steps = [9, -1, 4, 2**53, 0, 7, 3, 8, 1]
    for step in steps:
        first.log(step, x=1.0, y=1.0)
        if step % 2:
            second.log(step, x=3.0, y=3.0)
    bench.send(first, second)
    expected = [(step, 2.0, 2) if step % 2 else (step, 1.0, 1) for step in sorted(steps)]
    assert bench.rows("x") == bench.rows()[::2] == expected
    assert bench.rows("y", rank=0) == [(step, 1.0, 1) for step in sorted(steps)]


def test_the_lowest_ranks_config_wins_and_the_difference_is_shown(bench):
    bench.send(Stream(1, 2).config(seed=1, lr=0.1, extra=True), Stream(0, 2).config(seed=0, lr=0.1))
    assert bench.reader.config() == {"seed": 0, "lr": 0.1, "extra": True}
    assert bench.reader.roster.conflicts(bench.journal.settings("config")) == {"seed": {0: 0, 1: 1}}


def test_the_daemon_enforces_its_own_limits_key_by_key(tmp_path):
    limits = Limits(key_length=4, nesting=2, keys_per_call=3, keys_per_run=4, string_bytes=8, config_bytes=30)
    bench = Bench(tmp_path / "journal.db", limits=limits)
    rank = Stream(0, 1).log(0, toolong=1, text="x" * 9, a=2**64 - 1).log(1, a=1, b=1, c=1, d=1).log(2, d=1, e=1)
    rank.config(deep=[[[1]]], big="x" * 40, ok=1).add_payload(b"\x91\x63").log(3, a=3)
    bench.send(rank)
    assert bench.reader.latest == {"a": 3, "b": 1, "c": 1, "d": 1}
    assert bench.reader.config() == {"ok": 1}
    refused = {"bad_key": 1, "too_large": 2, "too_many_keys": 2, "too_deep": 1, "malformed": 1}
    assert bench.journal.writers()[0].refused == refused


def test_a_row_that_waits_for_ranks_says_so_and_a_fraction_of_a_sum_is_not_passed_off(bench):
    ranks = [Stream(rank, 4).define("tokens", "sum").define("least", "sum", summary="min") for rank in range(4)]
    bench.send(*(rank.log(0, tokens=10, least=10, loss=1.0) for rank in ranks))
    bench.send(ranks[0].log(1, tokens=11, least=11, loss=2.0))
    assert [(row.value, row.partial) for row in bench.reader.history("tokens")] == [(40, False), (11, True)]
    assert bench.reader.summary() == {"tokens": 40, "least": 40, "loss": 2}
    assert [mark[:2] for mark in curve(bench.journal, ShowCurve("run", "tokens")).rows] == [(0, 40)]
    bench.send(*(rank.log(1, tokens=11, least=11, loss=2.0) for rank in ranks[1:]))
    assert [(row.value, row.partial) for row in bench.reader.history("tokens")] == [(40, False), (44, False)]
    assert bench.reader.summary()["tokens"] == 44
