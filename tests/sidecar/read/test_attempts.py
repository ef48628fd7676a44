"""A resume leaves one history, and each attempt stays readable."""

import math

import pytest

from ranklog._contract.queries import ShowCurve
from ranklog._contract.records import Job
from ranklog_sidecar.read import attempts, configs
from ranklog_sidecar.read.curves import curve
from ranklog_sidecar.store.journal import FIRST_STEP, LAST_STEP
from tests.support.wire import Bench, Stream


def logging(stream, steps, **data):
    for step in steps:
        stream.log(step, **data)
    return stream


def steps_of(bench, key, **options):
    return [row.step for row in bench.reader.history(key, **options)]


@pytest.mark.parametrize("order", ["as it happened", "the dead attempt last", "in one commit"])
def test_steps_past_the_checkpoint_leave_the_default_reading(bench, order):
    dead = logging(Stream(0, 1).define("loss", summary="max"), range(240), loss=1.0, lr=0.1)
    logging(dead, range(240, 300), loss=99.0, lr=0.1).end("failed")
    resumed = logging(Stream(0, 1, started=60.0), range(200, 240), loss=0.5).end(time=70.0)
    lots = {"as it happened": [[dead], [resumed]], "the dead attempt last": [[resumed], [dead]]}
    for lot in lots.get(order, [[dead, resumed]]):
        bench.send(*lot).restart()
    assert steps_of(bench, "loss") == steps_of(bench, "loss", rank=0) == list(range(240))
    assert bench.reader.summary() == {"loss": 1.0, "lr": 0.1}
    assert steps_of(bench, "lr") == steps_of(bench, "loss", attempt=1) == list(range(300))  # not logged again
    assert [row.value for row in bench.reader.history("loss", attempt=1)][239:241] == [1, 99]
    assert steps_of(bench, "loss", attempt=2, rank=0) == list(range(200, 240))


def test_a_long_curve_loses_its_dead_tail_and_goes_on_in_the_outline(bench):
    dead = logging(logging(Stream(0, 1), range(600), x=1.0), range(600, 2000), x=99.0)
    bench.send(dead.end("vanished")).send(resumed := logging(Stream(0, 1, started=60.0), [600], x=2.0))
    bench.send(logging(resumed, range(601, 1100), x=2.0))
    spans = bench.journal.spans(1, FIRST_STEP, LAST_STEP)
    assert [last for last, _ in spans] == [255, 511, 767, 1023]
    assert {mark[1] for _, marks in spans for mark in marks} == {1, 2}
    assert {mark[1] for mark in curve(bench.journal, ShowCurve("run", "x")).rows} == {1, 2}


def test_the_open_cells_of_a_dead_attempt_are_superseded_too(bench):
    bench.send(logging(Stream(0, 2), range(5), x=1.0), Stream(1, 2))  # its host is gone, so they wait
    bench.send(*(Stream(rank, 2, started=60.0).log(2, x=2.0) for rank in range(2)))
    assert bench.rows("x") == [(0, 1, 1), (1, 1, 1), (2, 2, 2)]


def test_neither_a_guest_nor_the_next_stage_of_one_parent_goes_back(bench):
    parent = Stream()
    fit, test = (Stream(0, 1, started=start, parent=parent.hello.writer) for start in (2.0, 60.0))
    bench.send(parent, logging(fit, range(3), val=1.0).end()).send(test.log(0, val=2.0))
    bench.send(Stream(role="guest", started=61.0).log(1, val=3.0), test, after=11).send(test, after=11)
    assert [row[:2] for row in bench.rows("val")] == [(0, 2), (1, 3), (2, 1)]


def test_each_attempt_keeps_its_config_command_and_failure_and_says_what_changed(bench):
    first = Stream(0, 1).config(lr=0.1, net={"depth": 3, "width": 8}).add(Job, {"command": ["train.py"]})
    second = Stream(0, 1, started=60.0).config(lr=0.01, net={"depth": 3, "width": 16})
    bench.send(first.log(7, x=1.0).end("failed", message="boom"), second.add(Job, {"command": ["train.py", "-r"]}))
    roster, state = bench.reader.roster, bench.state
    one, two = attempts.views(configs.of(bench.journal, roster, state), roster, state)
    assert (one.state, one.failure.message, one.step, one.config["lr"]) == ("failed", "boom", 7, 0.1)
    assert (one.command, one.changes, two.state, two.failure) == (["train.py"], {}, "running", None)
    assert two.changes == {
        "config.lr": (0.1, 0.01),
        "config.net.width": (8, 16),
        "command": (["train.py"], ["train.py", "-r"]),
    }


@pytest.mark.parametrize("size", [None, 1])
def test_a_resume_with_more_ranks_is_one_new_attempt_whichever_starts_first(bench, size):
    bench.send(Stream(0, size).log(0, x=100.0).end())
    bench.send(*(Stream(rank, 2, started=61.0 - rank, launcher="torchrun").log(0, x=1.0 + rank) for rank in range(2)))
    assert (bench.rows(), bench.state.attempts) == ([(0, 1.5, 2)], 2)


def test_an_earlier_attempts_tail_has_every_ranks_spikes_and_follows_the_zoom(tmp_path):
    bench, first = Bench(tmp_path / "journal.db"), [Stream(rank, 2) for rank in range(2)]
    for number, rank in enumerate(first):
        for step in range(5000):
            rank.log(step, loss={(1, 2345): 101.0, (1, 3456): math.nan}.get((number, step), 1.0))
    bench.send(*(rank.end("failed") for rank in first))
    bench.send(*(Stream(rank, 2, started=100.0).log(10, loss=1.0) for rank in range(2)))

    (tail,) = curve(bench.journal, ShowCurve("run", "loss")).superseded
    assert (dict(tail)[2345], math.isnan(dict(tail)[3456])) == (51.0, True)
    (zoomed,) = curve(bench.journal, ShowCurve("run", "loss", window=(1000.0, 1050.0))).superseded
    assert [step for step, _ in zoomed] == list(range(1000, 1051))
