"""Hand-written DDP scripts, with and without a rank guard."""

from pathlib import Path

import pytest

from ranklog_sidecar.store import LOCAL, Store
from tests.support.lab import RANKLOG, WANDB_KEY, eventually, free_port, only

GROUP = """
    import torch.distributed as dist, wandb
    dist.init_process_group("gloo")
    rank = dist.get_rank()
"""

TWO_RANKS = """
    import subprocess
    places = [{"RANK": str(rank), "WORLD_SIZE": "2"} for rank in range(2)]
    ranks = [subprocess.Popen([sys.executable, sys.argv[1]], env=os.environ | place) for place in places]
    sys.exit(max(rank.wait() for rank in ranks))
"""


@pytest.fixture
def outage(lab, wandb):
    """W&B answers nothing until the test calls this."""
    wandb.fail["*"] = "hang"

    def end():
        assert wandb.runs == {}
        wandb.fail.clear()
        lab.cli("sync")

    return end


def test_init_in_every_rank_gives_one_run_of_means_though_wandb_is_down(lab, wandb, outage):
    source = """
    wandb.init(project="p", name=f"rank{rank}", config={"lr": 0.1})
    for step in range(5):
        dist.barrier()
        if rank == 0 and step % 2:
            wandb.log({"val": step})
        wandb.log({"loss": step + rank, f"own{rank}": step})
    wandb.finish()
    """
    lab.intercepted(GROUP + source, ranks=2, RANKLOG_EXIT_WAIT=0).wait()
    outage()
    rows = [{key: value for key, value in row.items() if key[0] != "_"} for row in only(wandb.runs).received]
    expected = [
        [{"val": n}] * (n % 2) + [{"loss": n + 0.5, "loss/rank0": n, "loss/rank1": n + 1, "own0": n, "own1": n}]
        for n in range(5)
    ]
    assert rows == [row for step in expected for row in step]
    assert [row["_step"] for row in only(wandb.runs).received] == list(range(7))
    assert (lab.show()["world_size"], lab.show()["attempts"]) == (2, 1)


@pytest.mark.heavy
def test_behind_a_guard_a_crash_is_named_and_the_run_resumes_from_its_checkpoint(lab, wandb, outage):
    source = """
    saved = json.load(open("checkpoint")) if os.path.exists("checkpoint") else {"step": 0, "id": None}
    if rank == 0:
        run = wandb.init(project="p", id=saved["id"], resume="must" if saved["id"] else None)
        report(run.resumed)
    for step in range(saved["step"], 6):
        dist.barrier()
        if step == 4 and rank == 1 and not saved["id"]:
            raise ValueError("a bad batch")
        dist.barrier()
        if rank == 0:
            wandb.log({"loss": step + 10 * bool(saved["id"])}, step=step)
            if step == 2:
                json.dump({"step": 3, "id": run.id}, open("checkpoint", "w"))
    """
    script = lab.unchanged(GROUP + source)
    first = lab.intercepted(script, ranks=2, RANKLOG_EXIT_WAIT=0).wait(1)
    failure = eventually(lambda: lab.show()["failure"])
    assert (failure["rank"], 'raise ValueError("a bad batch")' in failure["message"]) == (1, True)
    second = lab.intercepted(script, ranks=2, RANKLOG_EXIT_WAIT=0).wait()
    outage()
    shown = lab.show()
    assert (first.reports, second.reports, shown["state"], shown["attempts"]) == ([False], [True], "finished", 2)
    assert lab.series(shown["id"], "loss") == [(0, 0), (1, 1), (2, 2), (3, 13), (4, 14), (5, 15)]
    assert only(wandb.runs).series("loss") == [(0, 0), (1, 1), (2, 2), (3, 3), (4, 14), (5, 15)]  # W&B never goes back


def test_ranks_that_import_no_tracker_are_watched_and_no_row_waits_for_them(lab, wandb):
    launcher = """
        import subprocess
        ranks = [
            subprocess.Popen([sys.executable, sys.argv[1]], env=os.environ | {"RANK": str(n), "WORLD_SIZE": "4"})
            for n in range(4)
        ]
        sys.exit(max(rank.wait() for rank in ranks))
    """
    training = lab.unchanged("""
        import subprocess
        if os.environ["RANK"] == "0":
            import wandb
            wandb.init(project="p", id="r").log({"x": 1})
        else:
            subprocess.run([sys.executable, "-c", "import sys; sys.exit('msgspec' in sys.modules)"], check=True)
        wait_for("go")
        if os.environ["RANK"] == "3":
            1 / 0
    """)
    job = lab.intercepted(launcher, training, RANKLOG_GRACE=10_000)
    eventually(lambda: "r" in wandb.runs and wandb.runs["r"].series("x"))
    assert [(rank["rank"], rank["state"]) for rank in lab.peek("r")["ranks"]] == [(n, "running") for n in range(4)]
    lab.touch("go")
    job.wait(1)
    failure = lab.show("r")["failure"]
    assert (failure["rank"], "1 / 0" in failure["message"], wandb.runs["r"].exit_code) == (3, True, 1)


@pytest.mark.heavy
def test_a_node_that_never_calls_the_tracker_joins_and_sends_its_system_figures(lab, wandb):
    script = lab.unchanged(
        GROUP + "    if rank == 0:\n        wandb.init(project='p', id='r').log({'x': 1})\n    wait_for('go')"
    )
    port, jobs = free_port(), []
    for node in range(2):
        options = "--nnodes=2", f"--node-rank={node}", "--master-addr=127.0.0.1", f"--master-port={port}"
        home = {"RANKLOG_HOME": lab.path / "second"} if node else {}
        command = lab.torchrun_command(script, 1, *options)
        jobs.append(lab.start(*RANKLOG, "run", "--intercept", *command, RANKLOG_CAPTURE="system", **home))

    def sampled():
        with Store(lab.home).find(LOCAL, "r").reading() as journal:
            return {note.rank for note in journal.observations_after(0, 1000)} == {0, 1}

    eventually(lambda: len(lab.peek("r").get("ranks", ())) == 2 and sampled())
    lab.touch("go")
    for job in jobs:
        job.wait()
    lab.wait()
    assert (lab.show()["state"], only(wandb.runs).series("x")) == ("finished", [(0, 1)])


@pytest.mark.heavy
def test_the_example_makes_a_run_for_each_rank_alone_and_one_with_interception(lab, wandb):
    example = Path(__file__).parents[3] / "examples" / "unchanged" / "train.py"
    assert "ranklog" not in example.read_text().partition('"""\n')[2]
    lab.torchrun(example, 2, WANDB_X_DISABLE_STATS="true", WANDB__DISABLE_STATS="true").wait()
    alone = [run.series("loss") for run in wandb.runs.values()]
    wandb.runs.clear()
    lab.intercepted(example, ranks=2).wait()
    means = [(step, (first + second) / 2) for (step, first), (_, second) in zip(*alone, strict=True)]
    assert (len(alone), only(wandb.runs).series("loss")) == (2, means)


def test_under_srun_the_nodes_of_an_unchanged_script_give_one_run(lab, slurm):
    script = lab.unchanged("""
        import wandb
        rank = int(os.environ["SLURM_PROCID"])
        run = wandb.init(project="p", name="unchanged")
        touch(f"joined{rank}")
        wait_for(f"joined{1 - rank}")
        run.log({"x": rank})
    """)
    slurm.ask("srun", "-N2", "ranklog", "run", "--intercept", "--", "python", script)
    assert slurm.outcomes() == {"unchanged": ("finished", [(0, 0.5, 2)])}


@pytest.mark.parametrize(
    "peers_choice",
    [
        'mode="offline"',
        'mode="disabled"',
        'project="other", name="other", entity="other", group="other", tags=["other"], notes="other"',
    ],
)
def test_the_lowest_rank_decides_though_a_peer_comes_first(lab, wandb, peers_choice):
    script = lab.unchanged(f"""
        import wandb
        if os.environ["RANK"] == "0":
            wait_for("go")
            wandb.init(project="p", name="first", entity="ana", mode="online")
        else:
            wandb.init({peers_choice})
            touch("opened")
        for step in range(5):
            wandb.log({{"loss": step}})
        touch("logged" + os.environ["RANK"])
        wait_for("logged0")
    """)
    job = lab.intercepted(TWO_RANKS, script)
    lab.wait_for("opened")
    if "disabled" not in peers_choice:  # rank 0 has joined to be watched, with its peer's choices
        eventually(lambda: (runs := lab.runs()) and len(lab.show(runs[0]["id"])["ranks"]) == 2)
    lab.touch("go")
    assert "API key" not in job.wait().stderr
    shown = lab.show()
    assert (shown["name"], shown["project"], shown["attempts"]) == ("first", "p", 1)
    assert "/ana/p/" in shown["backends"]["wandb"]["url"]
    assert only(wandb.runs).series("loss") == [(step, step) for step in range(5)]


def test_watched_ranks_do_not_make_the_job_seem_to_lack_a_key(lab, wandb):
    """Rank 0 has the key, and its hello is held up until a watched rank has made the run."""
    script = lab.script("""
        if os.environ["RANK"] == "0":
            import wandb
            wandb.login(key=os.environ["MY_KEY"])
            ranklog._send.writer.Writer.is_held = lambda _: not os.path.exists("go")
            wandb.init(project="p", id="r").log({"x": 1})
        wait_for("go")
    """)
    job = lab.intercepted(TWO_RANKS, script, WANDB_API_KEY=None, MY_KEY=WANDB_KEY)
    assert eventually(lambda: lab.peek("r").get("ranks") and lab.peek("r"))["backends"] == {}
    lab.touch("go")
    assert "API key" not in job.wait().stderr
    assert wandb.runs["r"].series("x") == [(0, 1)]


@pytest.mark.heavy
@pytest.mark.parametrize("second_home", [pytest.param("user", marks=pytest.mark.long), "apart"])
def test_a_job_whose_last_rank_alone_calls_the_tracker_reaches_it_from_another_node(lab, wandb, second_home):
    source = """
    if rank == 1:
        wandb.init(project="p", id="r").log({"x": 1})
    wait_for("go")
    """
    script, port, jobs = lab.unchanged(GROUP + source), free_port(), []
    for node in range(2):
        options = "--nnodes=2", f"--node-rank={node}", "--master-addr=127.0.0.1", f"--master-port={port}"
        homes = {"RANKLOG_HOME": lab.path / "second", "HOME": lab.path / second_home} if node else {}
        jobs.append(lab.start(*RANKLOG, "run", "--intercept", *lab.torchrun_command(script, 1, *options), **homes))
    eventually(lambda: len(lab.peek("r").get("ranks", ())) == 2)
    lab.touch("go")
    for job in jobs:
        job.wait()
    lab.wait()
    assert only(wandb.runs).series("x") == [(0, 1)]
