"""W&B's rule for steps, on a real journal and with a clock that the test moves."""

import random

import pytest
from msgspec import structs

from ranklog._contract.records import Attachments, Blob, Media, Values
from tests.support.wire import Bench, Stream


class Script(Stream):
    """Counts its rows as an intercepted `wandb.log` does."""

    def __init__(self, *args, quiet=False, **kwargs):
        super().__init__(*args, **kwargs)
        self.status = structs.replace(self.status, quiet=quiet)
        self.step, self.counted = 0, True

    def log(self, step=None, commit=None, **data):
        if step is not None:
            self.step, self.counted = step, False
        self.add(Values, self.step, 1.0, data, self.counted)
        self.step += bool(commit or (commit is None and step is None))
        self.status = structs.replace(self.status, next_step=self.step)
        return self


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path / "journal.db", whole_rows=True, grace=10)
    yield made
    made.journal.close()


def test_a_row_goes_out_once_it_is_committed_and_not_before(bench):
    script = Script(0, 1).log(a=1).log(b=2, commit=False)
    assert bench.send(script).send(script, after=1000).exported() == [(0, {"a": 1})]
    script.log(c=3).log(step=7, d=4).log(step=7, e=5)
    assert bench.send(script, after=1000).exported()[1:] == [(1, {"b": 2, "c": 3})]
    assert bench.send(script.log(step=9, d=6)).exported()[2:] == [(7, {"d": 4, "e": 5})]
    assert bench.send(script.end()).exported()[3:] == [(9, {"d": 6})]


def test_another_ranks_kth_value_joins_rank_0s_though_rank_0_logs_more_and_comes_later(bench):
    first, second = Script(0, 2), Script(1, 2)
    for epoch in range(3):
        first.log(val=10 * epoch, epoch=epoch).log(loss=1, epoch=epoch)
        second.log(loss=3 + epoch, epoch=epoch)
    bench.send(second)
    assert bench.exported() == []
    bench.restart()
    bench.send(first, second).send(first.end(), second.end())
    assert bench.exported() == [
        row
        for epoch in range(3)
        for row in (
            (2 * epoch, {"val": 10 * epoch, "epoch": epoch}),
            (2 * epoch + 1, {"loss": 2 + epoch / 2, "epoch": epoch}),
        )
    ]


def test_a_key_of_one_rank_alone_shares_the_row_of_its_call(bench):
    ranks = [Script(rank, 2) for rank in range(2)]
    for step in range(4):
        for rank, script in enumerate(ranks):
            script.log(**{f"own{rank}": step})
        bench.send(*ranks, after=6)
    assert bench.exported() == [(step, {"own0": step, "own1": step}) for step in range(4)]


@pytest.mark.parametrize("quiet", [True, False])
def test_rows_do_not_wait_for_a_rank_that_logs_nothing(tmp_path, quiet):
    bench = Bench(tmp_path / "journal.db", whole_rows=True, grace=10_000)
    first, second = Script(0, 2).log(x=0), Script(1, 2, quiet=quiet)
    bench.send(first, second).send(first, second, after=4)
    assert bench.send(first.log(x=1)).exported() == [(0, {"x": 0}), (1, {"x": 1})]


def test_a_slow_rank_0_still_gets_its_row(bench):
    first, second = Script(0, 2).log(step=0, x=0, commit=True), Script(1, 2).log(step=0, x=2).log(step=1, x=4)
    bench.send(first, second.log(step=2, x=0)).send(first, second, after=100)
    assert bench.exported() == [(0, {"x": 1})]
    assert bench.send(first.log(step=1, x=2, commit=True), second).exported()[1:] == [(1, {"x": 3})]


def test_a_job_that_logs_on_its_last_rank_alone_is_live_too(bench):
    first, last = Script(0, 2, quiet=True), Script(1, 2).log(x=1).log(x=2)
    assert bench.send(first, last).send(first, last, after=4).exported() == [(0, {"x": 1}), (1, {"x": 2})]


def test_rank_0s_processes_and_attempts_count_on_from_each_other(bench):
    parent = Script(0, started=1.0).log(before=1)
    bench.send(parent)
    for stage, started in (("fit", 2.0), ("test", 60.0)):
        child = Script(0, 1, started=started, parent=parent.hello.writer)
        bench.send(child.log(**{stage: 1}).log(**{stage: 2}).end(time=started + 1))
    bench.restart()
    bench.send(parent.log(after=1).end(time=70))
    bench.send(Script(0, 1, started=100.0).log(fit=3).end(time=101))
    keys = ["before", "fit", "fit", "test", "test", "after", "fit"]
    assert [(step, *data) for step, data in bench.exported()] == list(enumerate(keys))


def test_a_row_waits_for_the_content_of_its_media(bench):
    script = Script(0, 1).log(x=1, commit=False)
    script.add(Attachments, 0, {"image": [Media("image", (Blob("0" * 64, 5, "image.png"),))]}, True)
    assert bench.send(script.log(y=1).log(x=2), after=100).exported() == []
    assert bench.send(script.end()).exported() == [(0, {"x": 1, "y": 1}), (1, {"x": 2})]


@pytest.mark.parametrize("seed", range(12))
def test_any_order_of_arrival_gives_the_rows_of_the_rule(bench, seed):
    chance = random.Random(seed)
    ranks = [Script(rank, 3) for rank in range(3)]
    bench.send(*ranks)
    calls, expected = [[] for _ in ranks], []
    for step in range(60):
        keys = chance.choice([["loss"], ["loss", "lr"], ["acc"], ["val"]])
        who = range(1 if keys == ["val"] else 3)
        for rank in who:
            calls[rank].append(dict.fromkeys(keys, float(step + 3 * rank)))
        expected.append((step, dict.fromkeys(keys, step + 3 * (len(who) - 1) / 2)))
    while busy := [rank for rank in range(3) if calls[rank]]:
        rank = chance.choice(busy)
        for _ in range(min(chance.randint(1, 9), len(calls[rank]))):
            ranks[rank].log(**calls[rank].pop(0))
        bench.send(ranks[rank], after=0.01)
        if chance.random() < 0.1:
            bench.restart()
    assert bench.send(*(script.end() for script in ranks)).exported() == expected


def test_in_any_other_run_no_cell_waits_for_a_rank_that_is_only_watched_until_it_speaks_up(tmp_path):
    bench = Bench(tmp_path / "journal.db")
    first, second = Stream(0, 2), Script(1, 2, quiet=True)
    assert bench.send(second, first.log(0, x=1)).exported() == [(0, {"x": 1})]
    second.status = structs.replace(second.status, quiet=False)
    assert bench.send(second, first.log(1, x=1)).exported()[1:] == []
    assert bench.send(second.log(step=1, x=3)).exported()[1:] == [(1, {"x": 2})]
