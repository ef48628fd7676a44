"""Jobs under a real Slurm, with no RANKLOG_ variable, read from the login node."""

import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.standins import wandb_server
from tests.support.cluster import RANK, means
from tests.support.lab import WANDB_KEY, eventually, only

DEPLOY = Path(__file__).parents[3] / "deploy"

OWN_LAUNCHER = """
    import subprocess
    node = int(os.environ["SLURM_PROCID"])
    places = [{"RANK": str(2 * node + n), "LOCAL_RANK": str(n), "WORLD_SIZE": "4"} for n in range(2)]
    ranks = [subprocess.Popen([sys.executable, *sys.argv[1:]], env=os.environ | place) for place in places]
    sys.exit(max(rank.wait() for rank in ranks))
"""

SPAWNER = """
    import torch.distributed as dist, torch.multiprocessing as mp

    def train(index):
        run = ranklog.init(name=sys.argv[1])  # before anything says which rank this is
        rank = 2 * int(os.environ["SLURM_PROCID"]) + index
        dist.init_process_group("gloo", "tcp://n1:29500", rank=rank, world_size=4)
        for step in range(3):
            run.log({"x": step + 2 * rank}, step=step)
        assert run.flush(200)
        worker = mp.get_context("fork").Process(target=help_with, args=(run,))
        worker.start()
        worker.join()
        assert worker.exitcode == 0
        dist.barrier()

    def help_with(run):
        assert run.flush(200)

    if __name__ == "__main__":
        mp.spawn(train, nprocs=2)
"""

UNTIL_STOPPED = """
    attempt = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    run = ranklog.init()
    run.log({"x": run.rank}, step=10 * attempt)
    run.flush(200)
    for step in range(10 * attempt + 1, 10 * attempt + 10):  # the tail, which no copy holds yet
        run.log({"x": step + run.rank}, step=step)
    touch(f"up{attempt}-{run.rank}")
    wait_for(f"end{attempt}")
"""


def test_the_example_script_gives_one_run_that_outlives_its_nodes(lab, slurm):
    lab.script(RANK.replace("sys.argv[-1]", "'example'")).rename(lab.work / "train.py")
    slurm.ask("sbatch", "--output=job.out", "--gpus-per-node=0", DEPLOY / "train.sbatch")
    output = slurm.await_jobs()
    assert re.fullmatch(
        r"ranklog: run example \(\w+\) of uncategorized -> the local journal; identity from srun\n", output
    )
    assert [len(slurm.journals_on(node)) for node in ("n1", "n2")] == [1, 0]
    slurm.lose("n1")
    shown = slurm.show("example")
    assert (shown["state"], [rank["host"] for rank in shown["ranks"]]) == ("finished", 4 * ["n1"] + 4 * ["n2"])
    assert slurm.history("example") == means(8)
    assert [path.name for path in slurm.shared.rglob("journal.db*")] == ["journal.db"]  # and no write-ahead log
    assert not any(path.stat().st_mode & 0o077 for path in (slurm.shared, *slurm.shared.rglob("*")))


@pytest.mark.long
def test_a_launcher_on_each_node_gives_the_true_ranks(lab, slurm):
    rank, own, spawner = map(lab.script, (RANK, OWN_LAUNCHER, SPAWNER))
    torchrun = "torchrun --nnodes=2 --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=n1:29400"
    accelerate = "accelerate launch --multi_gpu --num_machines=2 --num_processes=4"
    accelerate += " --main_process_ip=n1 --main_process_port=29501"
    steps = f"""
        set -e
        srun python {own} {rank} own
        srun python {spawner} spawn
        srun ranklog run -- {torchrun} {rank} torchrun
        srun sh -c '{accelerate} --machine_rank=$SLURM_PROCID {rank} accelerate'
        export RANK=0  # a common slip
        srun -n4 python {rank} tasks
    """
    slurm.sbatch(steps, "-N2", "--exclusive")
    assert slurm.await_jobs().count("ranklog:") == 5
    assert slurm.outcomes() == dict.fromkeys(
        ("own", "spawn", "torchrun", "accelerate", "tasks"), ("finished", means(4))
    )


def test_a_script_typed_in_an_interactive_shell_is_a_lone_run(lab, slurm):
    script = lab.script(RANK)
    slurm.ask("salloc", "-N2", "python", script, "salloc")
    controller, terminal = pty.openpty()
    os.write(
        controller, f"python {script} one; python {script} two; srun --overlap python {script} step; exit\n".encode()
    )
    with open(controller), open(terminal):
        shell = f"srun -N2 --pty bash --norc <{os.ttyname(terminal)} >{os.ttyname(terminal)} 2>&1"
        slurm.ask("sh", "-c", shell)
    runs = {run["name"]: (run["state"], run["world_size"]) for run in slurm.runs()}
    assert runs == {"salloc": ("finished", 1), "one": ("finished", 1), "two": ("finished", 1), "step": ("finished", 2)}


def test_array_tasks_and_steps_are_a_run_each_even_at_once_and_are_grouped(lab, slurm):
    script = lab.script("""
        run = ranklog.init(name="same")
        run.log({"x": int(sys.argv[1])})
        run.flush(200)
        touch(f"joined{sys.argv[1]}-{run.rank}")
        for number in range(8):
            wait_for(f"joined{number // 2}-{number % 2}")
    """)
    steps = "\n".join(f"srun --overlap python {script} $((2 * SLURM_ARRAY_TASK_ID + {n})) &" for n in range(2))
    job = slurm.sbatch(f"{steps}\nwait", "-N2", "--array=0-1")
    slurm.await_jobs()
    runs = [slurm.show(run["id"]) for run in slurm.runs()]
    assert sorted(
        (run["summary"]["x"], run["world_size"], run["attempts"], run["state"], run["group"]) for run in runs
    ) == [(number, 2, 1, "finished", f"slurm-{job}") for number in range(4)]


def test_a_requeue_a_preemption_and_a_time_limit_are_named_and_lose_nothing(lab, slurm, lab_wandb):
    job = slurm.sbatch(f"srun python {lab.script(UNTIL_STOPPED)}", "-N2", "--exclusive", "--requeue")
    lab.wait_for("up0-0", "up0-1")
    slurm.ask("scontrol", "requeue", job)
    slurm.release(job)
    lab.wait_for("up1-0", "up1-1")
    slurm.ask("srun", "-N2", "--exclusive", "--partition=urgent", "rm", "-rf", f"/var/tmp/ranklog-{os.geteuid()}")
    slurm.release(job)
    lab.wait_for("up2-0", "up2-1")
    slurm.ask("scontrol", "update", f"jobid={job}", "timelimit=10")
    end_now = "scontrol", "update", f"jobid={job}", "endtime=now"  # refused if that second is over when it arrives
    eventually(lambda: slurm.start("login", *end_now).wait(None).process.returncode == 0)
    slurm.await_jobs()

    id = only(slurm.runs())["id"]
    assert [(each["state"], each["failure"]["message"]) for each in slurm.show(id)["attempt_list"]] == [
        ("crashed", f"Slurm ended job {job}: {why}")
        for why in ("it was requeued", "it was preempted, and requeued", "it reached its time limit")
    ]
    assert f"Slurm ended job {job}: it reached its time limit" in slurm.ranklog("why", id).stdout
    rows = [(step, step * bool(step % 10) + 0.5, 2) for step in range(30)]
    assert slurm.history(id) == rows
    slurm.ranklog("sync")  # on a slow machine, the vendor may not have had the last of it in time
    assert only(lab_wandb.runs).series("x") == [row[:2] for row in rows]


def test_a_plain_script_continues_its_run_after_a_requeue_and_one_that_handles_the_signal_says_why(lab, slurm):
    script = lab.script("    signal.signal(signal.SIGTERM, lambda *_: sys.exit())" + UNTIL_STOPPED)
    job = slurm.sbatch(f"python {lab.script(RANK)} $RANDOM$RANDOM\nexec python {script}", "--requeue", "-w", "n1")
    lab.wait_for("up0-0")
    slurm.ask("scontrol", "requeue", job)
    lab.touch("end1")
    slurm.release(job, "reqnodelist=n2")
    slurm.await_jobs()
    runs = slurm.runs()
    assert sorted(run["attempts"] for run in runs) == [1, 1, 2]  # another command is other work
    shown = slurm.show(max(runs, key=lambda run: run["attempts"])["id"])
    assert (shown["state"], only(shown["ranks"])["host"], len(slurm.history(shown["id"]))) == ("finished", "n2", 20)
    assert shown["attempt_list"][0]["failure"]["message"] == f"Slurm ended job {job}: it was requeued"


def test_a_job_that_slurm_kills_outright_keeps_its_last_copy_and_its_cause(lab, slurm):
    """The batch script's shell dies of SIGTERM, and Slurm kills the rest of its step at that moment."""
    script = lab.script(UNTIL_STOPPED.replace("init()", "init(world_size=1)"))
    job = slurm.sbatch(f"python {script}\ntrue", RANKLOG_PUBLISH_EVERY=0)
    lab.wait_for("up0-0")
    id = eventually(slurm.runs)[0]["id"]
    eventually(lambda: slurm.published_rows() == 10)
    slurm.ask("scancel", job)
    slurm.await_jobs()
    assert eventually(lambda: slurm.show(id)["failure"])["message"].startswith(
        f"Slurm ended job {job}: it was cancelled"
    )
    assert (only(slurm.runs())["state"], len(slurm.history(id))) == ("crashed", 10)


def test_losing_the_daemons_node_loses_only_what_was_not_published_and_the_vendor_goes_on(lab, slurm, lab_wandb):
    script = lab.script("""
        run = ranklog.init(id="lost", world_size=1)
        def log(steps):
            for step in steps:
                run.log({"x": step}, step=step)
            run.flush(200)
        if os.environ["SLURMD_NODENAME"] == "n2":
            log(range(20, 30))
            sys.exit()
        log(range(10))
        wait_for("published")
        log(range(10, 20))
        time.sleep(1000)
    """)
    slurm.sbatch(f"srun python {script}", "-w", "n1", RANKLOG_PUBLISH_EVERY=0)
    eventually(lambda: slurm.published_rows() == 10)
    slurm.start("n1", "sh", "-c", "mount --bind -o ro ~/.ranklog ~/.ranklog").wait()  # so the rest is not published
    lab.touch("published")
    eventually(lambda: lab_wandb.runs and len(only(lab_wandb.runs).series("x")) == 20)
    slurm.lose("n1")
    assert [step for step, *_ in slurm.history("lost")] == list(range(10))

    slurm.ask("srun", "-w", "n2", "python", script)
    shown = slurm.show("lost")
    assert (shown["state"], [each["state"] for each in shown["attempt_list"]]) == ("finished", ["crashed", "finished"])
    assert [step for step, *_ in slurm.history("lost")] == [*range(10), *range(20, 30)]
    assert only(lab_wandb.runs).series("x") == [(step, step) for step in range(30)]


def test_the_login_node_reads_a_live_job_and_sends_it_for_nodes_with_no_internet(lab, slurm):
    with slurm.inside("login", wandb_server.StandIn) as vendor:  # on the login node's loopback
        lab.env |= {"WANDB_BASE_URL": vendor.url, "WANDB_API_KEY": WANDB_KEY}
        script = lab.script("""
            run = ranklog.init(name="live")
            for stage in range(3):
                wait_for(f"go{stage}")
                run.log({"x": stage + run.rank}, step=stage)
                run.flush(200)
                touch(f"logged{stage}-{run.rank}")
        """)
        slurm.sbatch(f"srun python {script}", "-N2", RANKLOG_PUBLISH_EVERY=1, WANDB_MODE="offline")
        lab.touch("go0")
        lab.wait_for("logged0-0", "logged0-1")
        eventually(slurm.runs)
        assert slurm.history("live") == [(0, 0.5, 2)]
        assert "n1, n2" in slurm.ranklog("status").stdout

        follower = slurm.start("login", "ranklog", "sync", "--follow", "live")
        eventually(lambda: vendor.runs and only(vendor.runs).series("x") == [(0, 0.5)])
        lab.touch("go1")
        eventually(lambda: only(vendor.runs).series("x") == [(0, 0.5), (1, 1.5)])
        assert only(vendor.runs).exit_code is None
        lab.touch("go2")
        follower.wait()
        assert (only(vendor.runs).series("x"), only(vendor.runs).exit_code) == ([(0, 0.5), (1, 1.5), (2, 2.5)], 0)
    slurm.await_jobs()
    assert slurm.show("live")["backends"]["wandb"]["state"] == "delivered"


@pytest.mark.long
def test_nodes_with_no_home_in_common_warn_once_and_sync_joins_their_parts(lab, slurm):
    slurm.give_own_home("n2")
    script = lab.script(RANK.replace("assert run.flush(200)", ""))
    slurm.sbatch(f"srun python {script} parts", "-N2", "--ntasks-per-node=2", RANKLOG_GRACE=1)
    output = slurm.await_jobs()
    assert (output.count("set RANKLOG_SHARED"), output.count("`ranklog sync` joins it")) == (1, 1)
    assert slurm.history("parts") == means(2)
    assert "the rest is on another machine" in slurm.ranklog("sync", on="n2", code=1).stderr

    slurm.start("n2", "sh", "-c", "cp -a ~/.ranklog/spools carried").wait()
    slurm.ask("sh", "-c", "cp -a carried/* ~/.ranklog/spools")
    assert "joined ranks 2-3" in slurm.ranklog("sync").stderr
    slurm.ranklog("wait")
    assert ([(run["state"], run["attempts"]) for run in slurm.runs()], slurm.history("parts")) == (
        [("finished", 1)],
        means(4),
    )


def test_doctor_says_for_each_rank_whether_it_reached_the_daemon(slurm):
    lines = [line for line in slurm.ask("srun", "-N2", "ranklog", "doctor").splitlines() if " rank " in line[:12]]
    first, second = sorted(line.split(maxsplit=2) for line in lines)
    assert (first[0], second[0]) == ("ok", "ok")
    assert first[2].startswith("rank 0 of 2 on n1, by srun: reached the daemon on this node")
    assert re.fullmatch(r"rank 1 of 2 on n2, by srun: reached the daemon at tcp://n1:\d+, found through .*", second[2])
    assert slurm.runs() == []


@pytest.mark.heavy
def test_systemd_accepts_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("this needs systemd-analyze")
    unit = tmp_path / "ranklog.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/ranklog/bin", os.path.dirname(sys.executable)))
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (checked.returncode, [line for line in checked.stderr.splitlines() if "ranklog" in line]) == (0, [])
