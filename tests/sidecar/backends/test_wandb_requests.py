"""How much is asked of W&B, and what happens when it cannot say where a run stands."""

import time

import pytest

from ranklog_sidecar.export import slots
from ranklog_sidecar.export.exporter import pause_at
from ranklog_sidecar.export.slots import Slots
from tests.support.lab import PATIENCE, eventually

STEADY = """
    time_now, time.time = time.time, lambda: time_now() - 3600  # a run that is an hour old
    run = ranklog.init(id="r", world_size=1)
    step = 0
    while not os.path.exists("end"):
        run.log({"x": step})
        print(step)
        step += 1
        time.sleep(0.05)
"""


def test_a_long_run_uploads_at_the_sdks_own_rate_asks_nothing_and_ends_whole(lab, wandb):
    job = lab.python(STEADY)
    eventually(lambda: lab.backend("r", "wandb")["sent"])
    started, before = time.monotonic(), len(wandb.calls)
    logged = len(lab.series("r", "x"))
    eventually(lambda: len(job.stdout.split()) > logged + 250)
    calls, periods = wandb.calls[before:], (time.monotonic() - started) // 30 + 1
    assert (calls.count("file_stream") <= 2 * periods + 2, calls.count("RunResumeStatus")) == (True, 0)
    lab.touch("end")
    lab.wait()
    assert wandb.runs["r"].series("x") == lab.series("r", "x")


def test_the_pause_between_uploads_grows_with_the_runs_age():
    assert [pause_at(age, 30) for age in (-5, 0, 20, 120, 10**6)] == [1, 1, 5, 30, 30]


@pytest.mark.parametrize(("urgent", "most"), [(False, 4), (True, 60)])
def test_fifty_runs_take_turns_slowly_unless_one_has_just_begun_or_ended(monkeypatch, urgent, most):
    now = 0
    monkeypatch.setattr(slots, "time", type("Clock", (), {"monotonic": lambda: now}))
    pool = Slots(32)
    assert all(pool.acquire("ana", run) for run in range(32))
    assert not pool.should_give_way(failing=False)
    changes = 0
    for now in range(60):  # noqa: B007
        assert not any([pool.acquire("ana", run, urgent=urgent and run == 49) for run in range(32, 50)])  # noqa: C419
        changes += sum(pool.should_give_way(failing=False) for _ in range(32))
    pool.release("ana")
    assert (changes, pool.acquire("ana", 49, urgent=urgent)) == (most, urgent)


@pytest.mark.parametrize("withheld", [{}, {"summaryMetrics": "{}", "historyLineCount": 0}])
def test_a_server_that_names_no_last_step_gets_each_row_once(lab, wandb, withheld):
    wandb.withheld = {"historyTail": "[]"} | withheld
    source = """
        run = ranklog.init(id="r", world_size=1)
        for n in range(6):
            wait_for(f"go{n // 3}")
            run.log({"x": n})
    """
    lab.python(source)
    lab.touch("go0")
    eventually(lambda: lab.backend("r", "wandb")["sent"] == 3)
    lab.kill_daemon()
    lab.touch("go1")
    lab.wait()
    assert [(row["_step"], row["x"]) for row in wandb.runs["r"].received] == [(n, n) for n in range(6)]


def test_a_run_with_no_row_yet_and_a_run_that_the_server_has_lost_both_get_every_row(lab, wandb):
    def resume(data):
        lab.python(f"ranklog.init(id='r').log({data})\nranklog.finish(wait=True)", RANKLOG_EXIT_WAIT=PATIENCE).wait()
        return [row.get("x") for row in wandb.runs["r"].received]

    assert (resume({}), resume({"x": 1})) == ([], [1])
    wandb.runs.clear()
    assert resume({"x": 2}) == [1, 2]
