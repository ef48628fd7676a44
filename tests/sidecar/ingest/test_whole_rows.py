"""W&B's rule for steps, on a real journal and with a clock that the test moves."""

import pytest
from msgspec import structs

from ranklog._contract.records import Attachments, Blob, Media, Values
from tests.support.wire import Bench, Script, Stream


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
    bench.send(first, second).send(first, second, after=11)
    assert bench.send(first.log(x=1)).exported() == [(0, {"x": 0}), (1, {"x": 1})]


def test_a_slow_rank_0_still_gets_its_row(bench):
    first, second = Script(0, 2).log(step=0, x=0, commit=True), Script(1, 2).log(step=0, x=2).log(step=1, x=4)
    bench.send(first, second.log(step=2, x=0)).send(first, second, after=100)
    assert bench.exported() == [(0, {"x": 1})]
    assert bench.send(first.log(step=1, x=2, commit=True), second).exported()[1:] == [(1, {"x": 3})]


def test_a_job_that_logs_on_its_last_rank_alone_is_live_too(bench):
    first, last = Script(0, 2, quiet=True), Script(1, 2).log(x=1).log(x=2)
    assert bench.send(first, last).send(first, last, after=31).exported() == [(0, {"x": 1}), (1, {"x": 2})]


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


@pytest.mark.parametrize("is_watched", [True, False])
@pytest.mark.parametrize("step_is_given", [True, False])
def test_a_rank_0_that_starts_late_shares_every_row(bench, is_watched, step_is_given):
    first, second = Script(0, 2, quiet=True), Script(1, 2)
    early = [second, first] if is_watched else [second]
    for step in range(40):
        second.log(step if step_is_given else None, loss=step + 2)
    bench.send(*early).send(*early, after=25)
    first.status = structs.replace(first.status, quiet=False)
    for step in range(40):
        first.log(step if step_is_given else None, loss=step)
    assert bench.send(first.end(), second.end()).exported() == [(step, {"loss": step + 1}) for step in range(40)]


def test_a_rank_0_that_comes_after_the_rows_have_gone_adds_none_and_is_joined_in_the_journal(bench):
    first, second = Script(0, 2, quiet=True), Script(1, 2).log(loss=2).log(loss=3).log(loss=4)
    assert len(bench.send(first, second).send(first, second, after=31).exported()) == 3
    first.log(val=9).log(loss=0).log(loss=1).log(loss=2)
    bench.send(first.end(), second.end())
    assert (bench.rows("val"), bench.rows("loss")) == ([(0, 9, 1)], [(1, 1, 2), (2, 2, 2), (3, 3, 2)])
    assert {step for step, _ in bench.exported()} == {0, 1, 2, 3}


def test_a_rank_that_falls_behind_adds_no_row(bench):
    first, second = Script(0, 2).log(loss=0), Script(1, 2).log(loss=2, own=0)
    bench.send(first, second).send(first.log(loss=1).log(loss=2), second).send(first, second, after=60)
    assert len(bench.exported()) == 3
    bench.send(first.end(), second.log(own=1).log(own=2).end(), after=60)
    assert bench.rows("own") == [(0, 0, 1), (1, 1, 1), (2, 2, 1)]
    assert {step for step, _ in bench.exported()} == {0, 1, 2}


def test_a_rank_that_logs_seldom_and_by_itself_reaches_a_vendor_that_takes_no_row_twice(bench):
    first, second = Script(0, 2), Script(1, 2)
    for step in range(100):
        first.log(loss=step)
        if step % 25 == 0:
            second.log(own=step)
        bench.send(first, second, after=2)
    exported = bench.send(first.end(), second.end()).exported()
    assert [step for step, _ in exported] == list(range(100))
    assert [data["own"] for _, data in exported if "own" in data] == [0, 25, 50, 75]
    assert bench.rows("own") == [(0, 0, 1), (1, 25, 1), (2, 50, 1), (3, 75, 1)]  # by its own count, as on W&B alone


def test_a_guests_step_moves_neither_the_runs_own_steps_nor_the_vendors(bench):
    script, guest = Script(0, 1).log(x=0), Stream(role="guest", started=2.0).log(5000, score=1)
    bench.send(script, guest).send(script, guest, after=1000).send(script.log(x=1), guest, after=1000)
    assert bench.exported() == [(0, {"x": 0}), (1, {"x": 1})]
    assert bench.send(script.end(), guest).exported()[2:] == [(5000, {"score": 1})]


def test_a_guest_with_no_step_shares_the_next_row(bench):
    script, guest = Script(0, 1).log(x=0), Stream(role="guest")
    guest.add(Values, 0, 1.0, {"score": 1}, True, time=1.0005)
    bench.send(script).send(guest, script, after=60).send(script.log(x=1).end())
    assert bench.exported() == [(0, {"x": 0}), (1, {"x": 1, "score": 1})]


def test_ranklogs_own_calls_keep_their_weight_and_leave_no_gaps(bench):
    ranks = [Stream(rank, 2) for rank in range(2)]
    for stream, loss, weight in zip(ranks, (1, 2), (30.0, 10.0), strict=True):
        for key, count in (("loss", 0), ("loss", 1), ("loss", 2), ("val", 0), ("loss", 3)):
            stream.add(Values, count, weight, {key: loss}, True)
    exported = bench.send(*(stream.end() for stream in ranks)).exported()
    assert exported == list(enumerate({key: 1.25} for key in ("loss", "loss", "loss", "val", "loss")))


def test_in_any_other_run_no_cell_waits_for_a_rank_that_is_only_watched_until_it_speaks_up(tmp_path):
    bench = Bench(tmp_path / "journal.db")
    first, second = Stream(0, 2), Script(1, 2, quiet=True)
    assert bench.send(second, first.log(0, x=1)).exported() == [(0, {"x": 1})]
    second.status = structs.replace(second.status, quiet=False)
    assert bench.send(second, first.log(1, x=1)).exported()[1:] == []
    assert bench.send(second.log(step=1, x=3)).exported()[1:] == [(1, {"x": 2})]
