"""A mean never hides the ranks."""

import pytest
from msgspec import structs

from ranklog._contract.records import Summary
from tests.support.wire import Bench, Stream


@pytest.fixture
def intercepted(tmp_path):
    made = Bench(tmp_path / "journal.db", written_for="wandb")
    yield made
    made.journal.close()


def stages(*numbers):
    ranks = [Stream(rank, len(numbers)) for rank in range(len(numbers))]
    for stream, stage in zip(ranks, numbers, strict=True):
        stream.status = structs.replace(stream.status, stage=stage)
    return ranks


@pytest.mark.parametrize("steps", [1, 200])
def test_each_ranks_curve_goes_beside_the_mean_of_a_key_on_which_they_differ(intercepted, steps):
    ranks = [Stream(rank, 2) for rank in range(2)]
    for step in range(steps):
        for stream, memory in zip(ranks, (10.0, 79.0), strict=True):
            stream.log(step, memory=memory, lr=0.1)
    row = {"memory": 44.5, "lr": 0.1, "memory/rank0": 10, "memory/rank1": 79}
    assert intercepted.send(*ranks).exported() == [(step, row) for step in range(steps)]


def test_the_curves_go_on_where_the_ranks_agree_again_and_take_no_name_of_the_scripts(intercepted):
    first, second = Stream(0, 2).log(0, x=1).log(1, x=1, text="a"), Stream(1, 2).log(0, x=1).log(1, x=3, text="b")
    intercepted.send(first, second).restart()
    intercepted.send(first.log(2, **{"x": 5, "x/rank1": 7}), second.log(2, **{"x": 5, "x/rank1": 7}))
    assert intercepted.exported() == [
        (0, {"x": 1}),
        (1, {"x": 2, "x/rank0": 1, "x/rank1": 3, "text": "a", "text/rank0": "a", "text/rank1": "b"}),
        (2, {"x": 5, "x/rank0": 5, "x/rank1": 7}),
    ]


@pytest.mark.parametrize(
    ("size", "more"), [(8, {f"x/rank{n}": n for n in range(8)}), (9, {"x/rank_min": 0, "x/rank_max": 8})]
)
def test_above_eight_ranks_only_the_lowest_and_the_highest_go(intercepted, size, more):
    intercepted.send(*(Stream(rank, size).log(0, x=rank) for rank in range(size)))
    assert intercepted.exported() == [(0, {"x": (size - 1) / 2} | more)]


def test_a_late_rank_that_leaves_the_row_as_it_was_still_gets_its_curve(intercepted):
    first, second = Stream(0, 2).define("x", "max").log(0, x=5), Stream(1, 2)
    intercepted.send(first, second).send(first, second, after=11).send(second.log(0, x=1).end(), first.end())
    assert intercepted.exported() == [(0, {"x": 5}), (0, {"x": 5, "x/rank0": 5, "x/rank1": 1})]


def test_a_native_run_gets_no_curves_unasked_and_a_script_can_refuse_them(bench, tmp_path):
    assert bench.send(Stream(0, 2).log(0, x=1), Stream(1, 2).log(0, x=3)).exported() == [(0, {"x": 2})]
    first, second = stages(0, 1)
    other = Bench(tmp_path / "other.db").send(first.define("x", per_rank=False).log(0, x=1), second.log(0, x=3))
    assert other.exported() == [(0, {"x": 3})]
    other.journal.close()


@pytest.mark.parametrize("steps", [1, 200])
def test_a_pipelines_row_is_the_mean_of_its_last_stage_and_other_rules_take_all_ranks(bench, steps):
    ranks = stages(0, 0, 1, 1)
    ranks[0].define("memory", "max")
    for step in range(steps):
        for stream, loss, memory in zip(ranks, (-1.0, -1.0, 7.5, 8.5), (79.0, 70.0, 10.0, 10.0), strict=True):
            stream.log(step, loss=loss, memory=memory)
    bench.send(*ranks)
    assert bench.rows("loss") == [(step, 8, 2) for step in range(steps)]
    assert bench.rows("memory") == [(step, 79, 4) for step in range(steps)]
    assert bench.exported()[-1][1].items() >= {"loss": 8, "loss/rank0": -1, "memory/rank3": 10}.items()


def test_stages_that_are_told_late_apply_to_earlier_rows(bench):
    first, last = Stream(0, 2).log(0, loss=-1), Stream(1, 2).log(0, loss=7)
    bench.send(first, last)
    last.status = structs.replace(last.status, stage=1)
    assert bench.send(last).rows("loss") == [(0, 7, 1)]


def test_in_a_wandb_scripts_summary_the_later_of_a_setting_and_a_logged_value_stands(tmp_path):
    intercepted = Bench(tmp_path / "journal.db", whole_rows=True)
    first = Stream(0, 2).add(Summary, {"acc": 0, "old": 1}).log(0, acc=0.9, loss=4).add(Summary, {"loss": 1})
    second = Stream(1, 2, started=2.0).log(0, acc=0.9, loss=4)
    assert intercepted.send(first, second).reader.summary() == {"acc": 0.9, "loss": 1, "old": 1}
    assert intercepted.send(Stream(0, 1, started=99.0).log(1, loss=3)).reader.summary()["loss"] == 3
    intercepted.journal.close()
