"""Faults planted in real DDP jobs."""

import hashlib
import os
import pty
import signal
import subprocess
import textwrap

import pytest

from tests.standins import comet_offline
from tests.support.lab import RANKLOG, eventually, only

DDP = """
import torch, torch.distributed as dist
import data
dist.init_process_group("gloo")
layer = torch.nn.Linear(2, 1)
is_ddp = getattr(data, "DDP", False)  # it takes twice as long to start
model = torch.nn.parallel.DistributedDataParallel(layer) if is_ddp else layer
dist.barrier()
run = ranklog.init(id="job-1", name="planted")
for step in range(int(os.environ["STEPS"])):
    with run.timer("data"):
        batch = torch.tensor([[1.0, data.load_batch(run.rank, step)]])
    dist.all_reduce(torch.ones(1))
    loss = model(batch).square().mean()
    model.zero_grad()
    loss.backward()
    if not is_ddp:
        dist.all_reduce(layer.weight.grad)
    layer.weight.data -= 0.01 * layer.weight.grad
    run.log({"loss": loss, "weight": layer.weight.sum()}, step=step)
    getattr(data, "after_step", lambda *_: None)(run.rank, step)
dist.barrier()
"""


def start(lab, data, ranks, steps, **env):
    (lab.work / "data.py").write_text(textwrap.dedent(data))
    return lab.torchrun(DDP, ranks, STEPS=steps, **env)


def alerts(shown):
    return [(alert["kind"], alert["rank"], alert["active"]) for alert in shown.get("alerts", ())]


@pytest.mark.heavy
@pytest.mark.long
def test_a_straggler_is_named_in_the_job_the_terminal_and_both_vendors(lab, wandb, comet):
    data = """
        import time
        DDP = True
        def load_batch(rank, step):
            time.sleep(0.2 * (rank == 2))
            return 1.0
    """
    job = start(lab, data, 4, 30).wait()
    lab.wait()
    shown = lab.show("planted")
    assert (shown["state"], alerts(shown)) == ("finished", [("straggler", 2, True)])
    assert [rank["health"] for rank in shown["ranks"]] == ["ok", "ok", "straggler", "ok"]
    message = shown["alerts"][0]["message"]
    assert message.startswith("rank 2 takes ")
    assert f"ranklog: straggler: {message}" in job.stderr

    status = lab.cli("status", "job-")
    lines = [line.split() for line in status.stdout.splitlines()]
    assert (status.stderr, "\x1b" in status.stdout, f"straggler: {message}" in status.stdout) == ("", False, True)
    assert [line[:3] for line in lines if line[:1] in (["2"], ["0-1,"])] == [
        ["2", "straggler", shown["ranks"][2]["host"]],
        ["0-1,", "3", "finished"],
    ]

    assert [(each["title"], each["text"]) for each in wandb.runs["job-1"].alerts] == [("ranklog: straggler", message)]
    experiment = only(comet.experiments)
    text = only(upload for upload in experiment.uploads if upload.get("type") == "text-sample")
    told = message.replace(f"(host {shown['ranks'][2]['host']})", "(host node)")  # the lab keeps hosts from Comet
    assert text["sha256"] == hashlib.sha256(f"straggler: {told}".encode()).hexdigest()
    assert (experiment.tags, experiment.others["ranklog/alerts"]) == ({"straggler"}, "straggler")


def test_a_hang_is_named_with_its_line_while_it_lasts_and_clears_after(lab, wandb):
    data = """
        import os, time
        def load_batch(rank, step):
            if (rank, step) == (3, 10):
                os.read(os.open("gate", os.O_RDONLY), 1)
            return 1.0
    """
    os.mkfifo(lab.work / "gate")
    job = start(lab, data, 4, 20, RANKLOG_STALLED_AFTER=3)
    shown = eventually(lambda: (found := lab.peek("job-1")).get("stacks") and found)
    alert = shown["alerts"][-1]
    assert (shown["state"], alert["kind"], alert["rank"], alert["step"]) == ("running", "stalled", 3, 9)
    assert alert["message"].startswith("rank 3 never entered all_reduce #22; ranks 0-2 have waited ")
    assert alert["message"].endswith("; rank 3 is in `load_batch`, data.py:5")
    assert 'data.py", line 5, in load_batch' in lab.read("show", "planted")
    assert eventually(lambda: "job-1" in wandb.runs and wandb.runs["job-1"].alerts)[0]["text"] == alert["message"]
    (lab.work / "gate").write_text("!")
    job.wait()
    lab.wait()
    assert (alerts(lab.show()), len(wandb.runs["job-1"].alerts)) == ([("stalled", 3, False)], 1)


def test_a_nan_is_traced_to_its_rank_key_and_step_in_offline_files_too(lab):
    data = "def load_batch(rank, step): return float('nan') if (rank, step) == (1, 6) else 1.0"
    start(lab, data, 2, 12, RANKLOG_BACKENDS="wandb,comet", RANKLOG_MODE="offline").wait()
    lab.wait()
    shown = lab.show()
    assert lab.series("job-1", "weight", "--rank", 0)[6] == (6, "NaN")  # it has spread within the step
    message = "'loss' is NaN on rank 1 at step 6"
    assert [
        (each["kind"], each["rank"], each["step"], each["message"], each["active"]) for each in shown["alerts"]
    ] == [("non_finite", 1, 6, message, True)]
    assert lab.files_holding(f"ranklog: non_finite: {message}")
    assert "non_finite" in comet_offline.read_status(shown["backends"]["comet"]["url"])["tags"]


@pytest.mark.heavy
def test_uneven_pauses_and_validation_raise_nothing_in_a_job_whose_real_faults_are_named(lab):
    data = """
        import os, time, ranklog
        def load_batch(rank, step):
            time.sleep(0.5 if step == 3 + 11 * rank else 0.002)
            if step >= 30:
                with ranklog.timer("augment"):
                    time.sleep(0.1 * (rank == 1))
            return 1.0
        def layer(depth):
            return layer(depth - 1) if depth else time.sleep(0.02)
        def hang():
            os.read(os.open("gate", os.O_RDONLY), 1)
        def after_step(rank, step):
            if (rank, step) == (0, 20):
                end = time.monotonic() + 7
                while time.monotonic() < end:  # validation on rank 0 alone, for longer than a stall takes
                    layer(int(4 * (end - time.monotonic())))
                hang()
    """
    os.mkfifo(lab.work / "gate")
    job = start(lab, data, 3, 40, RANKLOG_STALLED_AFTER=5)
    eventually(lambda: lab.peek("job-1").get("stacks"))
    (lab.work / "gate").write_text("!")
    job.wait()
    shown = lab.show()
    assert (shown["state"], alerts(shown)) == ("finished", [("stalled", 0, False), ("straggler", 1, True)])
    assert "rank 0 is in `hang`" in shown["alerts"][0]["message"]
    assert "in 'augment'" in shown["alerts"][1]["message"]


@pytest.mark.parametrize("transport", ["tcp", "http"])
def test_stacks_and_timers_cross_the_network_and_status_reads_them_from_afar(lab, transport):
    env = lab.listen(transport) | {"RANKLOG_HOME": lab.path / "elsewhere"}
    source = """
        run = ranklog.init(id="far")
        for step in range(3):
            with ranklog.timer("\u00e9tape"):
                run.log({"x": 1.0}, step=step)
        def hang(): signal.pause()
        hang()
    """
    lab.python(source, RANKLOG_STALLED_AFTER=1, **env)
    eventually(lambda: lab.peek("far").get("stacks"))
    status = lab.cli("status", **env).stdout
    assert "rank 0 in `hang`, script0.py:" in status
    assert "\u00e9tape" in status


def test_status_in_a_terminal_follows_a_run_until_ctrl_c(lab):
    assert (lab.cli("status").stdout, "no runs yet" in lab.cli("status").stderr) == ("", True)
    master, terminal = pty.openpty()
    os.set_blocking(master, False)
    env = lab.env | {"TERM": "xterm-256color", "COLUMNS": "120"}
    # A test run in the background has SIGINT ignored, which a child would inherit.
    status = subprocess.Popen(["env", "--default-signal=INT", *RANKLOG, "status"], stdout=terminal, env=env)
    screen = bytearray()

    def shows(text):
        while True:
            try:
                screen.extend(os.read(master, 65536))
            except BlockingIOError:
                return text.encode() in screen

    eventually(lambda: shows("Waiting for a run"))
    lab.python("ranklog.init(name='[red]x').log({'a': 1})\nwait_for('go')\nranklog.log({'a': 2})\nsys.exit(3)")
    eventually(lambda: shows("a=1"))
    lab.touch("go")
    eventually(lambda: shows("a=2") and shows("failed") and shows("[red]x"))
    status.send_signal(signal.SIGINT)
    eventually(lambda: shows("") and status.poll() is not None)
    assert status.returncode == 0
    os.close(master)
    os.close(terminal)


def test_a_timer_passes_exceptions_on_and_refuses_a_bad_name(lab):
    job = lab.python("""
        run = ranklog.init(id="r")
        for name in ("fine", "", None):
            try:
                with run.timer(name):
                    raise KeyError
            except Exception as error:
                report(type(error).__name__)
        for number in range(100):
            with run.timer(f"section {number}"), ranklog.init(mode="disabled").timer("off"):
                pass
    """).wait()
    assert job.reports == ["KeyError", "RanklogError", "RanklogError"]
    assert "only 64 sections are timed" in job.stderr
