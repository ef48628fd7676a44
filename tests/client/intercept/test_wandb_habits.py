"""What people do around a W&B job works as it did."""

import signal
import sys

from tests.support.lab import WANDB_KEY, eventually, only
from tests.support.wandb_dashboard import both_ways


def test_an_artifact_is_waited_for_linked_and_used_by_the_next_stage(lab, wandb):
    source = """
        import pathlib, psutil, wandb
        pathlib.Path("net.bin").write_text(sys.argv[1])
        name = f"model-{sys.argv[1]}"
        with wandb.init(project="p", id=sys.argv[1]) as run:
            logged = run.log_artifact("net.bin", name, "model").wait()
            run.link_artifact(logged, "p/collection")
            pathlib.Path("net.bin").write_text("better")
            run.log_artifact("net.bin", name, "model")
        with wandb.init(project="p", id=f"{sys.argv[1]}-next") as run:
            report([logged.version, run.use_artifact(f"{name}:latest").id])
            report([child.name() for child in psutil.Process().children(recursive=True)])
    """
    real, ours = both_ways(lab, source)
    assert (real[0], ours) == (["v0", "1"], [["v2", "3"], []])
    assert wandb.uses == [("real-next", "1"), ("ours-next", "3")]
    assert wandb.links == [("0", "collection"), ("2", "collection")]
    eventually(lambda: not lab.files_holding(WANDB_KEY))  # the daemon deletes it just after the delivery


def test_wandb_sync_finds_an_offline_run_in_the_jobs_own_folder(lab, wandb):
    source = """
        import pathlib, numpy as np, wandb
        run = wandb.init(project="p", id="r", config={"lr": 0.1})
        run.log({"x": 1, "image": wandb.Image(np.zeros((2, 2, 3), "uint8"))})
        pathlib.Path("net.bin").write_text("weights")
        run.log_artifact("net.bin", "net", "model")
        run.save("net.bin")
    """
    lab.intercepted(source, WANDB_MODE="offline").wait()
    folder = only(list(lab.work.glob("wandb/offline-run-*")))
    assert (wandb.runs, (lab.work / "wandb/latest-run").resolve()) == ({}, folder.resolve())
    lab.read("rm", "r", "--yes")
    lab.start(sys.executable, "-m", "wandb", "sync", folder).wait()
    run = wandb.runs["r"]
    assert (run.series("x"), run.config["lr"], run.files["net.bin"]) == ([(0, 1)], 0.1, b"weights")
    assert (run.history[0]["image"]["path"] in run.files, only(wandb.artifacts)["files"]["net.bin"]) == (
        True,
        b"weights",
    )


def test_the_stop_button_interrupts_the_script_and_the_run_ends_as_after_ctrl_c(lab, wandb):
    job = lab.intercepted(
        """
        import wandb
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a test run in the background has it ignored
        run = wandb.init(project="p", id="r")
        print("a line")
        while True:
            run.log({"x": 1})
            time.sleep(0.1)
    """,
        WANDB_SILENT=None,
    )
    eventually(lambda: "r" in wandb.runs and wandb.runs["r"].history)
    wandb.runs["r"].stopped = True
    job.wait(-signal.SIGINT)
    assert ("KeyboardInterrupt" in job.stderr, f"{wandb.url}/lab/p/runs/r" in job.stderr) == (True, True)
    assert wandb.runs["r"].exit_code == 255
    assert wandb.runs["r"].lines("output.log")[0].split(" ", 1)[1].strip() == "a line"


def test_a_kill_leaves_the_newest_copy_of_a_saved_file(lab, wandb):
    job = lab.intercepted("""
        import pathlib, wandb
        run = wandb.init(project="p", id="r")
        pathlib.Path("log.txt").write_text("early")
        run.save("log.txt")
        wait_for("change")
        pathlib.Path("log.txt").write_text("later")
        wait_for("die")
        os.kill(os.getpid(), signal.SIGKILL)
    """)
    for content, then in (b"early", "change"), (b"later", "die"):
        eventually(lambda content=content: "r" in wandb.runs and wandb.runs["r"].files.get("log.txt") == content)
        lab.touch(then)
    job.wait(128 + signal.SIGKILL)
    assert wandb.runs["r"].files["log.txt"] == b"later"
