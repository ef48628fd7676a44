"""The daemon starts late, dies, loses replies and is stopped; every event still counts once."""

import signal

import psutil
import pytest

from tests.support.lab import NO_EXIT_WAIT, eventually, is_alive, only
from tests.support.relay import Relay

STEADY = """
    run = ranklog.init()
    run.define_metric("count", reduce="sum")
    step = 0
    while not os.path.exists("enough") or step % 100:
        run.log({"x": step + 2 * run.rank, "count": 1}, step=step)
        step += 1
        time.sleep(0.005)
    open(f"steps{run.rank}", "w").write(str(step))
    wait_for("level")
    for step in range(step, int(open("level").read())):
        run.log({"x": step + 2 * run.rank, "count": 1}, step=step)
    assert run.flush(120)
"""


def let_finish(lab, ranks):
    """Bring the ranks to one last step, and return the number of steps."""
    lab.touch("enough")
    files = [lab.work / f"steps{rank}" for rank in range(len(ranks))]
    eventually(lambda: all(file.exists() and file.read_text() for file in files))
    steps = max(int(file.read_text()) for file in files)
    (lab.work / "draft").write_text(str(steps))
    (lab.work / "draft").rename(lab.work / "level")
    for rank in ranks:
        rank.wait()
    return steps


def wait_for_progress(lab):
    before = lab.peek("job").get("summary", {}).get("x", -1)
    eventually(lambda: lab.peek("job").get("summary", {}).get("x", -1) > before + 20)


def assert_exact(lab, steps, count):
    rows = [(row["key"], row["step"], row["value"], row["n"]) for row in lab.history("job")]
    assert rows == [row for s in range(steps) for row in (("count", s, count, count), ("x", s, s + count - 1, count))]
    shown = lab.show("job")
    assert (shown["state"], shown["attempts"], shown["dropped"]) == ("finished", 1, {})


def test_eight_ranks_that_race_start_one_daemon_and_keep_their_early_events(lab):
    source = """
        touch(f"ready{os.environ['RANK']}")
        wait_for("go")
        run = ranklog.init()
        run.log({"x": run.rank}, step=0)
    """
    job = lab.torchrun(source, 8)
    lab.wait_for(*(f"ready{rank}" for rank in range(8)))
    lab.touch("go")
    job.wait()
    assert [(row["value"], row["n"]) for row in lab.history(lab.show()["id"])] == [(3.5, 8)]
    assert (lab.home.control / "daemon.log").read_text().count("listening on") == 1
    eventually(lambda: len(lab.processes("ranklog_sidecar.private")) == 1)


def test_ranks_that_end_before_a_standing_daemon_starts_lose_nothing(lab):
    source = "run = ranklog.init()\nrun.log({'x': run.rank}, step=0)\nreport(run.flush(0.1))"
    ranks = [rank.wait() for rank in lab.ranks(source, 8, RANKLOG_ADDRESS=lab.home.address)]
    assert [rank.reports for rank in ranks] == [[False]] * 8
    assert f"cannot reach the daemon at {lab.home.address}" in ranks[0].stderr
    lab.serve()
    eventually(lambda: lab.peek("job").get("state") == "finished")
    assert [(row["value"], row["n"]) for row in lab.history("job")] == [(3.5, 8)]


def test_a_private_daemon_that_is_killed_again_and_again_is_restarted(lab, wandb, comet):
    ranks = lab.ranks(STEADY, 3, RANKLOG_GRACE=60)
    for _ in range(3):
        sent = {name: lab.backend("job", name)["sent"] for name in ("wandb", "comet")}
        eventually(lambda sent=sent: all(lab.backend("job", name)["sent"] > sent[name] for name in sent))
        exporters = psutil.Process(lab.daemon().pid).children(recursive=True)
        assert len(exporters) >= 3  # two exporters, and W&B's uploader
        lab.kill_daemon()
        eventually(lambda exporters=exporters: not any(map(is_alive, exporters)))
    steps = let_finish(lab, ranks)
    lab.wait()
    assert_exact(lab, steps, 3)
    expected = [(step, step + 2) for step in range(steps)]
    assert only(wandb.runs).series("x") == expected
    assert sorted(set(only(comet.experiments).series("x"))) == expected
    eventually(lambda: not lab.exporters() and not lab.processes("wandb-core"))


@pytest.mark.parametrize("transport", ["tcp", "http"])
def test_ranks_reconnect_to_a_standing_daemon(lab, transport):
    env = lab.listen(transport)
    ranks = lab.ranks(STEADY, 2, **env)
    for _ in range(3):
        wait_for_progress(lab)
        lab.kill_daemon()
        lab.serve("--zmq" if transport == "tcp" else "--http", env["RANKLOG_ADDRESS"].partition("//")[2])
    assert_exact(lab, let_finish(lab, ranks), 2)


@pytest.mark.parametrize("transport", ["tcp", "http"])
def test_acknowledgements_that_are_lost_after_the_commit_double_nothing(lab, transport):
    env = lab.listen(transport)
    with Relay(env["RANKLOG_ADDRESS"]) as relay:
        ranks = lab.ranks(STEADY, 2, **env | {"RANKLOG_ADDRESS": relay.address})
        for lost in range(1, 7):
            wait_for_progress(lab)
            relay.lose_a_reply()
            eventually(lambda lost=lost: relay.lost == lost)
        assert_exact(lab, let_finish(lab, ranks), 2)


def test_read_back_in_a_tight_loop_meets_no_lock_and_costs_no_write(lab):
    ranks = lab.ranks(STEADY, 2)
    wait_for_progress(lab)
    source = """
        run, seen = ranklog.attach("job"), 0
        for _ in range(150):
            history = run.history("x")
            assert len(history) >= seen and [step for step, _ in history] == list(range(len(history)))
            assert run.latest()["count"] in (1, 2)
            seen = len(history)
    """
    readers = [lab.python(source) for _ in range(2)]
    while any(reader.process.poll() is None for reader in readers):
        assert lab.peek("job")["state"] == "running"
    assert [reader.wait().stderr for reader in readers] == ["", ""]
    assert_exact(lab, let_finish(lab, ranks), 2)


def test_sigterm_with_a_backlog_is_prompt_and_the_next_start_delivers(lab, wandb, comet):
    lab.env |= NO_EXIT_WAIT
    wandb.fail["file_stream"] = comet.faults["batch/logger/experiment/metric"] = "hang"
    daemon = lab.serve()
    lab.python("run = ranklog.init(id='r')\nfor step in range(3000): run.log({'x': step})").wait()
    eventually(lambda: "file_stream" in wandb.calls and comet.hits["batch/logger/experiment/metric"])
    daemon.process.terminate()
    daemon.wait(0, timeout=10)
    eventually(lambda: not lab.processes())
    assert [backend["pending"] for backend in lab.show("r")["backends"].values()] == [3000, 3000]

    wandb.fail.clear()
    comet.faults.clear()
    lab.serve()
    eventually(lambda: {view["state"] for view in lab.peek("r")["backends"].values()} == {"delivered"})
    assert wandb.runs["r"].series("x") == only(comet.experiments).series("x") == [(n, n) for n in range(3000)]


def test_a_stopped_daemon_holds_up_neither_logging_nor_the_exit(lab):
    lab.serve().process.send_signal(signal.SIGSTOP)
    job = lab.python("run = ranklog.init(id='r')\nfor step in range(5000): run.log({'x': step})").wait()
    assert "The rest waits in" in job.stderr
    lab.kill_daemon()
    assert len(lab.history("r")) == 5000
    assert lab.show("r")["state"] == "finished"


def test_a_standing_daemon_takes_over_from_a_private_one_and_refuses_a_second(lab):
    ranks = lab.ranks(STEADY, 1)
    wait_for_progress(lab)
    standing = lab.serve()
    assert lab.daemon().pid == standing.process.pid
    assert "already" in lab.cli("serve", code=1).stderr
    assert_exact(lab, let_finish(lab, ranks), 1)
    lab.cli("stop")
    standing.wait()


def test_a_private_daemon_exits_when_idle_and_reads_need_none(lab):
    lab.python("ranklog.init(id='r').log({'x': 1})", RANKLOG_IDLE_EXIT=0.2).wait()
    eventually(lambda: not lab.processes())
    lab.wait()
    assert (lab.series("r", "x"), lab.processes()) == ([(0, 1)], [])


def test_a_damaged_journal_affects_its_own_run_only(lab):
    script = lab.script("run = ranklog.init(id=sys.argv[1])\nrun.log({'x': 1}, int(sys.argv[2]))\nreport(run.flush(2))")
    for id in ("sound", "broken"):
        lab.python(script, id, 0).wait()
    lab.cli("stop")
    journal = only(lab.home.runs.glob("*/broken-*/journal.db"))
    journal.write_bytes(journal.read_bytes()[:200] + b"\xff" * 20_000)

    lab.serve()
    refused = lab.python(script, "broken", 1).wait()
    assert refused.reports == [False]
    assert "is damaged" in refused.stderr
    lab.python(script, "sound", 1).wait()
    assert {run["id"]: run["state"] for run in lab.runs()} == {"sound": "finished", "broken": "damaged"}
    assert "is damaged" in lab.cli("show", "broken", code=1).stderr
    assert lab.series("sound", "x") == [(0, 1), (1, 1)]

    journal.parent.rename(lab.path / "set-aside")  # the documented way on
    lab.wait()
    assert lab.series("broken", "x") == [(1, 1)]
