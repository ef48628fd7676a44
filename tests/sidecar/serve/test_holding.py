"""One user's runs on several machines, each with a home of its own, and one shared home between them."""

import os
import sys
import time

import httpx
import psutil
import pytest

from ranklog._base import Home
from ranklog_sidecar.serve import lockfile
from tests.support.lab import RANKLOG, eventually, only

JOB = """
    run = ranklog.init(id="r", world_size=1)
    for step in range(int(sys.argv[1]), int(sys.argv[2])):
        run.log({"x": step}, step=step)
    run.flush(200)
"""
LIVE = """
    run = ranklog.init(id="r", world_size=1)
    run.flush(200)
    wait_for("published")
    run.log({"x": 1}, step=0)
    run.flush(200)
    touch("logged")
    while not run.should_stop:
        time.sleep(0.01)
"""


@pytest.fixture
def shared(lab):
    lab.env |= {"RANKLOG_SHARED": str(lab.path / "shared"), "RANKLOG_PUBLISH_EVERY": "1000"}
    return lab.path / "shared"


def on(lab, machine):
    return {"RANKLOG_HOME": lab.path / machine}


def finish(lab, job, machine):
    job.wait()
    lab.wait("r", **on(lab, machine))


def start_live(lab, shared, **env):
    """Its one value comes after its only copy."""
    job = lab.python(LIVE, **on(lab, "node"), **env)
    eventually(lambda: list(shared.glob("runs/*/*/live.json")))
    lab.touch("published")
    lab.wait_for("logged")
    return job


def kill_node(lab):
    """The daemon is frozen first, or it might see its job die."""
    home = Home(lab.path / "node")
    daemon = psutil.Process(lockfile.holder(home).pid)
    others = [
        each for each in lab.processes() if each != daemon and each.environ().get("RANKLOG_HOME") == str(home.path)
    ]
    daemon.suspend()
    eventually(lambda: daemon.status() == psutil.STATUS_STOPPED)
    for process in (*others, daemon):
        process.kill()


def test_another_machine_reads_writes_to_and_stops_a_live_run_through_its_daemon(lab, shared):
    job = start_live(lab, shared)
    assert (lab.series("r", "x"), lab.show("r")["summary"]) == ([(0, 1)], {"x": 1})

    address, _, code = lab.cli("ui").stdout.strip().partition("/#code=")
    with httpx.Client(base_url=f"{address}/ui", trust_env=False, timeout=100) as page:
        session = page.post("/session", headers={"Authorization": f"Bearer {code}"}).json()["session"]
        page.headers["Authorization"], page.params = f"Bearer {session}", {"run": "_local/r"}
        assert [key["name"] for key in page.get("/run").json()["keys"]] == ["x"]
        assert [row[:2] for row in page.get("/curves", params={"key": "x"}).json()[0]["rows"]] == [[0, 1]]

    lab.python(
        "run = ranklog.attach('r')\nrun.log({'y': 2}, step=0)\nrun.log_file(__file__)\nrun.request_stop()"
    ).wait()
    finish(lab, job, "node")
    assert (lab.show("r")["summary"], len(lab.show("r")["files"])) == ({"x": 1, "y": 2}, 1)
    assert list(lab.home.runs.glob("*/*/journal.db")) == []


def test_a_daemon_out_of_reach_leaves_its_copy_and_a_long_silence_is_a_crash(lab, shared):
    start_live(lab, shared)
    kill_node(lab)
    assert "its node cannot be reached, so this is its copy of" in " ".join(lab.read("show", "r").split())
    for file in shared.glob("runs/*/*/*"):
        os.utime(file, (time.time() - 1000,) * 2)
    assert only(lab.runs())["state"] == "crashed"
    assert "fell silent" in lab.show("r")["failure"]["message"]


@pytest.mark.parametrize("vendor", ["wandb", "comet"])
def test_a_run_that_moves_between_machines_is_one_run_and_each_value_is_sent_once(lab, shared, vendor, request):
    server = request.getfixturevalue(vendor)
    script = lab.script(JOB)
    for first, machine in enumerate(("a", "b", "a")):
        finish(lab, lab.python(script, first, first + 1, **on(lab, machine)), machine)
    expected = [(step, step) for step in range(3)]
    assert only(server.runs if vendor == "wandb" else server.experiments).series("x") == expected
    for machine in ("a", "b", "login"):
        shown = lab.show(**on(lab, machine))
        assert (shown["attempts"], shown["backends"][vendor]["state"]) == (3, "delivered")
        assert lab.series("r", "x", **on(lab, machine)) == expected


def test_sync_sends_an_ended_run_with_its_files_from_the_copy_alone(lab, shared, wandb):
    script = lab.script(JOB + "    run.log_file(__file__, 'kept.py')")
    finish(lab, lab.python(script, 0, 2, RANKLOG_BACKENDS="none", **on(lab, "node")), "node")
    assert lab.files_holding(lab.env["WANDB_API_KEY"]) == []
    lab.cli("sync", "r", "--to", "wandb")
    run = only(wandb.runs)
    assert (run.series("x"), run.files["kept.py"], run.exit_code) == ([(0, 0), (1, 1)], script.read_bytes(), 0)
    lab.wait()
    assert "everything is delivered" in lab.cli("sync", **on(lab, "third")).stderr
    assert (lab.cli("gc").stdout, list(shared.glob("runs/*/*"))) == ("r\n", [])


def test_a_machine_that_comes_back_neither_overwrites_the_copy_nor_loses_its_own_tail(lab, shared):
    start_live(lab, shared)
    eventually(lambda: lab.series("r", "x", **on(lab, "node")))
    kill_node(lab)
    script = lab.script(JOB)
    finish(lab, lab.python(script, 1, 2, **on(lab, "other")), "other")
    lab.serve(**on(lab, "node"))
    eventually(lambda: not list((lab.path / "node" / "spools").iterdir()))
    lockfile.stop(Home(lab.path / "node"))
    assert (lab.show("r")["attempts"], lab.series("r", "x")[-1]) == (2, (1, 1))
    left_behind = only(list(lab.path.glob("node/runs/*/*/left-behind-*.ranklog")))
    assert lab.series(left_behind, "x") == [(0, 1)]


def test_a_shared_home_that_cannot_be_written_costs_only_the_copy(lab, shared):
    shared.write_text("")
    script = lab.script(JOB + "    wait_for('warned')")
    job = lab.python(script, 0, 1)
    eventually(lambda: "the run is not published in" in job.stderr)
    lab.touch("warned")
    job.wait()
    lab.wait()
    assert (lab.series("r", "x"), "is not a directory of your own" in lab.show()["copy"]["error"]) == ([(0, 0)], True)


def test_a_job_on_a_workstation_publishes_nothing(lab):
    lab.python(JOB, 0, 1).wait()
    lab.wait()
    assert (lab.show()["copy"], os.listdir(lab.env["HOME"])) == (None, [])


def test_a_watched_run_that_not_every_rank_had_joined_is_gone_once_they_open_their_own(lab, shared):
    """It would count as running until the grace for the missing rank is over."""
    script = lab.script("wait_for('go')\nranklog.init(id='r').flush(200)\nwait_for('end')")
    shell = 'RANK=0 "$@" & RANK=1 RANKLOG_WATCH=0 "$@"; wait'
    command = "run", "--", "sh", "-c", shell, "sh", sys.executable, script
    job = lab.start(*RANKLOG, *command, WORLD_SIZE=2, RANKLOG_GRACE=1000, **on(lab, "node"))
    eventually(lambda: [run["only_watches"] for run in lab.runs()] == [True])
    lab.touch("go")
    eventually(lambda: [run["id"] for run in lab.runs()] == ["r"])
    lab.touch("end")
    job.wait()
    assert [path.read_text() for path in shared.glob("runs/*/*/id")] == ["r"]
