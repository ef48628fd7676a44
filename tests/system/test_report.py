"""`ranklog report`, and the system figures, from real jobs. How close the shares are is for a benchmark to say."""

import json
import time
from pathlib import Path

import pytest

import ranklog
from ranklog._contract.protocol import Status
from ranklog._contract.records import System, TimeUse
from ranklog._contract.time_use import Interval
from ranklog._contract.vitals import Gpu
from ranklog_sidecar.store import Accounts
from tests.support.lab import eventually, only
from tests.support.wire import Stream, send_all

SCRIPT = Path(__file__).parents[1] / "support/timed_job.py"
USES = "startup training data waiting checkpoint evaluation compile stalled redone other"


def test_a_job_that_waits_for_its_data_is_told_the_line_and_its_vendor_the_shares(lab, wandb):
    plan = {"steps": 40, "training": 0.001, "data": 0.25, "startup": 1, "checkpoint": 0.6, "evaluation": 1}
    lab.torchrun(SCRIPT, 1, PLAN=json.dumps(plan), RANKLOG_BACKENDS="wandb").wait()
    lab.wait()
    report = json.loads(lab.read("report", "job", "--json"))
    seconds = report["seconds"]
    assert list(seconds) == USES.split()
    assert sum(seconds.values()) == pytest.approx(report["running_time"]) == lab.show()["duration"]
    assert seconds["data"] > 9
    assert min(seconds["checkpoint"], seconds["evaluation"], seconds["startup"]) > 0
    assert "of each step waits for data, mostly in `decode`, timed_job.py:" in lab.read("report", "job")
    share = only(wandb.runs).summary["ranklog/time/data"]
    assert share == pytest.approx(seconds["data"] / report["running_time"], abs=0.001)


def attempt(name, started, steps, *, failure_on=None):
    """Two hosts with a GPU each, and a step a minute."""
    ranks = [Stream(rank, 2, run=name, started=started, host=f"node{rank}") for rank in range(2)]
    end = started + 60 * len(steps)
    for number, rank in enumerate(ranks):
        rank.status = Status(2, gpus=(Gpu(f"GPU-{number}", 0),))
        for minute, step in enumerate(steps, 1):
            rank.log(step, loss=1.0, time=started + 60 * minute)
        stepping = Interval(started, end, {"training": end - started}, [], len(steps), started + 60, end)
        rank.add(TimeUse, stepping, time=end)
        if failure_on is None:
            rank.end(time=end)
        else:
            rank.end("failed" if number == failure_on else "vanished", time=end + (number != failure_on) / 1000)
    return ranks


def test_a_restart_costs_its_lost_steps_and_an_admin_sees_the_lab_by_user_and_host(lab):
    ana = lab.listen("tcp")
    ben = ana | {"RANKLOG_TOKEN": Accounts(lab.home).add("ben")}
    day_ago = time.time() - 86_400
    send_all(ana, *attempt("long", day_ago, range(60), failure_on=1), *attempt("long", day_ago + 7200, range(30, 90)))
    send_all(ben, *attempt("short", day_ago, range(30), failure_on=1), *attempt("old", day_ago - 10**6, range(30)))

    report = json.loads(lab.read("report", "long", "--json", **ana))
    assert {use: round(each) for use, each in report["seconds"].items() if round(each)} == {
        "training": 5400,
        "redone": 1800,
    }
    assert (report["gpu_hours"], report["hosts"]["node1"]["share"]) == pytest.approx((4, 0.5), abs=0.001)
    assert report["verdict"].startswith("25% of the time went into steps that a restart threw away.")

    week = json.loads(lab.read("report", "--since", "7d", "--json"))
    hours = {user: (round(each["gpu_hours"]), round(each["lost_hours"])) for user, each in week["users"].items()}
    assert hours == {"ana": (4, 1), "ben": (1, 0)}
    assert {host: each["failures"] for host, each in week["hosts"].items()} == {"node0": 0, "node1": 2}
    assert lab.read("report", "--since", "7d").startswith("2 runs in the last 7d took 5 rank-hours and 5 GPU-hours")
    assert "such as 7d" in lab.cli("report", "--since", "soon", code=1).stderr


def test_system_figures_are_in_history_in_show_and_in_pandas_with_their_step(lab):
    env, rank = lab.listen("ipc"), Stream(0, 1, host="node7")
    for step in range(3):
        rank.add(System, {"memory_percent": 10.0 + step, "gpu.0.percent": 90.0}, time=100 + 10 * step)
        rank.log(step, loss=1.0, time=105 + 10 * step)
    send_all(env, rank.end(time=200))
    eventually(lambda: lab.show("run", **env)["state"] == "finished")

    rows = lab.history("run", "--system", "--key", "*/memory*", **env)
    assert [(row["key"], row["step"], row["value"]) for row in rows] == [
        ("node7/memory_percent", step - 1, 10 + step) for step in range(3)
    ]
    assert lab.show("run", **env)["system"] == {"node7": {"memory_percent": 12, "gpu.0.percent": 90}}
    pytest.importorskip("pandas")
    table = only(ranklog.runs(address=env["RANKLOG_ADDRESS"], token=env["RANKLOG_TOKEN"])).system()
    assert table[["host", "memory_percent"]].to_numpy().tolist() == [["node7", 10 + step] for step in range(3)]
