"""Export and sync, and jobs whose daemon dies with them."""

import os
import pty
import subprocess

import pytest

from tests.support.lab import COMET_KEY, NO_EXIT_WAIT, RANKLOG, WANDB_KEY, eventually, only, under

NO_KEYS = {"WANDB_API_KEY": None, "COMET_API_KEY": None}
SLURM = {"SLURM_JOB_ID": 7}


@pytest.mark.parametrize("second_machine", ["laptop", pytest.param("desktop", marks=pytest.mark.long)])
def test_a_live_snapshot_and_a_newer_one_give_one_vendor_run_with_no_repeat(lab, wandb, comet, second_machine):
    source = """
        run = ranklog.init(id="r", world_size=1, backends=["wandb", "comet"], mode="offline", config={"lr": 1})
        for step in range(200):
            if step == 120:
                run.flush()
                touch("halfway")
                wait_for("more")
            run.log({"x": step})
    """
    job = lab.python(source, **NO_KEYS)
    lab.wait_for("halfway")
    lab.cli("snapshot", "r", "early.ranklog")
    lab.cli("sync", "early.ranklog", RANKLOG_HOME=lab.path / "laptop")
    assert wandb.runs["r"].series("x") == only(comet.experiments).series("x") == [(n, n) for n in range(120)]
    assert wandb.runs["r"].exit_code is None

    lab.touch("more")
    job.wait()
    lab.cli("snapshot", "r", "late.ranklog")
    for file in ("late.ranklog", "late.ranklog", "early.ranklog"):
        lab.cli("sync", file, RANKLOG_HOME=lab.path / second_machine)
    assert wandb.runs["r"].series("x") == only(comet.experiments).series("x") == [(n, n) for n in range(200)]
    assert (wandb.runs["r"].exit_code, wandb.runs["r"].config["lr"]) == (0, 1)
    assert lab.show("r", RANKLOG_HOME=lab.path / second_machine)["state"] == "finished"


@pytest.mark.long
def test_snapshots_of_one_id_from_two_nodes_continue_one_vendor_run(lab, wandb):
    script = lab.script(
        "run = ranklog.init(id='r', backends=[])\nfor n in range(3): run.log({'x': n}, int(sys.argv[1]) + n)"
    )
    for node, first in (("a", 0), ("b", 3)):
        lab.python(script, first, RANKLOG_HOME=lab.path / node).wait()
        lab.cli("snapshot", "r", f"{node}.ranklog", RANKLOG_HOME=lab.path / node)
    for node in "aba":
        lab.cli("sync", f"{node}.ranklog")
    assert [step for step, _ in wandb.runs["r"].series("x")] == list(range(6))


def test_a_snapshot_does_not_choose_where_a_key_is_sent(lab, wandb):
    elsewhere = {"WANDB_BASE_URL": "http://127.0.0.1:9", "RANKLOG_HOME": lab.path / "cluster"}
    lab.python("ranklog.init(id='r', mode='offline').log({'x': 1})", **elsewhere).wait()
    lab.cli("snapshot", "r", "r.ranklog", **elsewhere)
    lab.cli("sync", "r.ranklog", WANDB_BASE_URL=None, RANKLOG_MODE="offline")
    assert b"127.0.0.1:9" not in only(under(lab.home.runs, "progress.json")).read_bytes()


def test_sync_sends_a_finished_run_to_a_new_backend_with_a_progress_bar(lab, wandb, comet):
    lab.python("ranklog.init(id='local', backends=[]).log({'x': 1})").wait()
    lab.python("ranklog.init(id='tracked', backends=['wandb']).log({'x': 2})").wait()
    lab.wait()
    screen, terminal = pty.openpty()
    sync = subprocess.Popen([*RANKLOG, "sync", "--to", "comet"], env=lab.env | {"TERM": "xterm"}, stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as output, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
        while True:
            shown += output.read(4096)
    assert (sync.wait(), "━".encode() in shown, b"1/1" in shown) == (0, True, True)
    assert sorted(e.series("x") for e in comet.experiments.values()) == [[(0, 1)], [(0, 2)]]
    lab.cli("sync", "--to", "comet")
    assert sum(len(e.metrics) for e in comet.experiments.values()) == 2
    assert wandb.runs["tracked"].series("x") == [(0, 2)]


@pytest.mark.parametrize("content", [b"", b"not a database at all" * 20, "truncated"])
def test_a_file_that_is_no_whole_snapshot_is_named(lab, content):
    file = lab.work / "run.ranklog"
    if content == "truncated":
        lab.python("ranklog.init(id='r').log({'x': 1})").wait()
        lab.cli("snapshot", "r", file)
        content = file.read_bytes()[:-5000]
    file.write_bytes(content)
    assert "run.ranklog is damaged" in lab.cli("sync", "run.ranklog", code=1, RANKLOG_HOME=lab.path / "other").stderr


def test_snapshot_does_not_overwrite_another_kind_of_file(lab):
    lab.python("ranklog.init(id='r')").wait()
    (lab.work / "train.py").write_text("precious")
    lab.cli("snapshot", "r", "train.py", code=1)
    assert (lab.work / "train.py").read_text() == "precious"


@pytest.mark.parametrize("fault", ["pass", "raise ValueError"])
def test_under_slurm_the_job_does_not_end_before_the_vendor_has_the_run(lab, wandb, fault):
    source = f"""
        run = ranklog.init(id="r")
        run.log({{"x": run.rank}}, step=0)
        touch(f"logged{{run.rank}}")
        if run.rank == 1:
            wait_for("logged0")
            {fault}
        elif {fault != "pass"}:
            time.sleep(600)
    """
    lab.torchrun(source, 2, RANKLOG_EXIT_WAIT=200, **SLURM).wait(None)
    assert (wandb.runs["r"].series("x"), wandb.runs["r"].exit_code) == ([(0, 0.5)], int(fault != "pass"))
    assert not list(lab.work.glob("*.ranklog"))


@pytest.mark.parametrize("prefix", [[], [*RANKLOG, "run", "--"]])
def test_what_is_undelivered_at_the_jobs_end_is_left_as_a_snapshot(lab, wandb, comet, prefix):
    wandb.fail["*"] = comet.faults[""] = 503
    script = lab.script("ranklog.init().log({'x': 1})")
    node = {"RANKLOG_HOME": lab.path / "node", "RANKLOG_RUN_ID": "r", "RANKLOG_EXIT_WAIT": 1}
    job = lab.start(*prefix, RANKLOG[0], script, **node, **SLURM).wait()
    for process in lab.processes():  # as Slurm ends the whole job
        process.kill()
    assert "ranklog sync ranklog-r.ranklog" in job.stderr
    assert not any(key.encode() in (lab.work / "ranklog-r.ranklog").read_bytes() for key in (WANDB_KEY, COMET_KEY))
    eventually(lambda: not lab.processes())
    wandb.fail.clear()
    comet.faults.clear()
    lab.cli("sync", "ranklog-r.ranklog")
    assert wandb.runs["r"].series("x") == only(comet.experiments).series("x") == [(0, 1)]
    assert wandb.runs["r"].exit_code == 0


def test_under_slurm_a_guest_of_a_live_run_does_not_wait_for_its_end(lab, comet):
    lab.python("ranklog.init(id='r')\ntime.sleep(600)")
    eventually(lambda: lab.peek("r"))
    assert lab.python("ranklog.attach('r').log({'x': 1})", RANKLOG_EXIT_WAIT=1000, **SLURM).wait().stderr == ""


def test_finish_can_wait_for_the_vendors(lab, comet):
    source = "run = ranklog.init()\nrun.log({'x': 1})\nrun.finish(wait=True)"
    lab.python(source, RANKLOG_EXIT_WAIT=200).wait()
    assert (only(comet.experiments).series("x"), only(comet.experiments).alive) == ([(0, 1)], False)


def test_gc_frees_delivered_runs_and_never_undelivered_ones(lab, comet):
    lab.env |= NO_EXIT_WAIT
    script = lab.script("ranklog.init(id=sys.argv[1], backends=sys.argv[2]).log({'x': 1})\nwait_for(sys.argv[3])")
    for id, backends in (("delivered", "comet"), ("stuck", "comet,wandb"), ("local", "none")):
        lab.python(script, id, backends, ".").wait()
    lab.python(script, "live", "none", "never")
    lab.wait("delivered")
    eventually(lambda: lab.peek("live"))
    assert lab.cli("gc", "--older-than", 1).stdout == ""
    assert lab.cli("gc", "--dry-run").stdout == lab.cli("gc").stdout == "delivered\n"
    assert lab.cli("gc", "--local").stdout == "local\n"
    assert sorted(run["id"] for run in lab.runs()) == ["live", "stuck"]
    assert len(list(lab.home.runs.glob("*/*"))) == 2
