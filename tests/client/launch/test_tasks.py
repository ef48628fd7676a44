"""Which tasks of one srun or mpirun are ranks of one run, and which are trainings of their own."""

import shutil
import sys

import pytest

from tests.support.lab import eventually, only

UNRELATED = """
    import wandb
    task = int(os.environ["SLURM_PROCID"])
    wandb.init(project="p", name=f"try-{task}", config={"lr": [0.1, 0.001, 0.01][task]})
    wandb.log({"acc": [0.25, 0.75, 0.5][task]})
"""

# Ranks that differ in all that they give, and even log before they form their group.
LATE_GROUP = """
    import torch.distributed as dist, TRACKER as tracker
    rank = int(os.environ["SLURM_PROCID"])
    if rank == 0:
        wait_for("opened1")
    run = tracker.init(project="p", name=f"TRACKER-{rank}", config={"seed": rank})
    assert not run.url
    run.log({"size": 7}, step=0)
    touch(f"opened{rank}")
    dist.init_process_group("gloo", "tcp://n1:29500", rank=rank, world_size=3)
    run.log({"x": rank}, step=1)
    dist.barrier()
    if rank == 0:
        os.remove("opened1")
"""


def tasks(lab, source, order=(0, 1), **env):
    """Tasks with the variables that srun gives. Each begins when the one before it has returned from `init()`."""
    script = lab.script('task = int(os.environ["SLURM_PROCID"])\n' + source)
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_NTASKS": len(order), "SLURM_NNODES": 1}
    jobs = {}
    for task in order:
        jobs[task] = lab.python(script, **step | env, SLURM_PROCID=task, SLURM_LOCALID=task)
        lab.wait_for(f"opened{task}")
    for task in order:
        (lab.work / f"opened{task}").unlink()
    return [jobs[task] for task in sorted(jobs)]


def outcomes(lab):
    lab.wait()
    shown = [lab.show(run["id"]) for run in lab.runs()]
    return sorted((run["summary"]["x"], run["world_size"], run["state"], run["attempts"]) for run in shown)


def training(opening):
    return f'{opening}\ntouch(f"opened{{task}}")\nrun.log({{"x": task}}, step=0)\nreport(run.id)\n'


ALONE = [(0, 1, "finished", 1), (1, 1, "finished", 1)]
TOGETHER = [(0.5, 2, "finished", 1)]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize(
    ("opening", "expected"),
    [
        ('run = ranklog.init(name=f"try-{task}")', ALONE),
        ('run = ranklog.init(name="same", config={"lr": task})', ALONE),
        ('run = ranklog.init(); run.config["lr"] = task', ALONE),
        ('run = ranklog.init(id=f"try-{task}")', ALONE),
        ('run = ranklog.init(name="same", world_size=1)', ALONE),
        ('run = ranklog.init(name="same", config={"a": 1}); run.config["b"] = 2', TOGETHER),
        ('run = ranklog.init(config=None if task else {"a": 1})', TOGETHER),
        ('run = ranklog.init(id="given", name=f"rank-{task}")', TOGETHER),
        ('run = ranklog.init(name=f"rank-{task}", world_size=2)', TOGETHER),
    ],
)
def test_tasks_with_no_process_group_are_one_run_only_if_they_are_alike(lab, opening, expected, order):
    for job in tasks(lab, training(opening), order, RANKLOG_GRACE=0.5 if expected is ALONE else 100):
        job.wait()
    assert outcomes(lab) == expected


def test_unrelated_tasks_keep_the_ids_that_they_read_through_a_requeue_and_each_is_a_whole_run(lab):
    source = training('run = ranklog.init(name=f"try-{task}")')
    ids = [only(job.wait().reports) for job in tasks(lab, source, (1, 2, 0))]
    assert [only(job.wait().reports) for job in tasks(lab, source, (0, 2, 1), SLURM_RESTART_COUNT=1)] == ids
    shown = [lab.show(id) for id in ids]
    assert [(run["name"], run["attempts"], only(run["ranks"])["rank"]) for run in shown] == [
        (f"try-{task}", 2, 0) for task in range(3)
    ]
    assert all(run["environment"]["command"] for run in shown)


def test_an_unrelated_task_that_is_killed_at_once_is_still_a_run_of_its_own(lab):
    source = training('run = ranklog.init(name=f"try-{task}")') + "if task: os.kill(os.getpid(), 9)"
    for job in tasks(lab, source):
        job.wait(None)
    assert outcomes(lab) == [(0, 1, "finished", 1), (1, 1, "crashed", 1)]


def test_an_unrelated_task_shows_while_it_trains(lab):
    opening = "ranklog._run.undecided._FOR_A_GROUP = 0.1\nrun = ranklog.init(id=f'try-{task}')"
    jobs = tasks(lab, training(opening) + "wait_for('end')")
    eventually(lambda: lab.peek("try-1").get("summary") == {"x": 1})
    lab.touch("end")
    assert "ranklog: run " in jobs[1].wait().stderr


@pytest.mark.heavy
@pytest.mark.parametrize(("world", "expected"), [(4, [(1.5, 4)]), (2, [(0.5, 2), (2.5, 2)])])
def test_the_ranks_that_a_task_spawns_decide_for_it(lab, world, expected):
    source = f"""
import torch.distributed as dist, torch.multiprocessing as mp
def train(index):
    rank = 2 * task + index
    store = "file://" + os.path.abspath(f"store{{rank // {world}}}")
    dist.init_process_group("gloo", store, rank=rank % {world}, world_size={world})
    run.log({{"x": rank}}, step=0)
    dist.barrier()
run = ranklog.init(config={{"node": task}})
touch(f"opened{{task}}")
mp.start_processes(train, nprocs=2, start_method="fork")
"""
    for job in tasks(lab, source):
        job.wait()
    assert outcomes(lab) == [(x, size, "finished", 1) for x, size in expected]


@pytest.mark.heavy
def test_tasks_that_form_two_process_groups_are_two_runs(lab):
    source = """
import torch.distributed as dist
touch(f"opened{task}")
dist.init_process_group("gloo", "file://" + os.path.abspath(f"store{task // 2}"), rank=task % 2, world_size=2)
ranklog.init().log({"x": task}, step=0)
dist.barrier()
"""
    for job in tasks(lab, source, range(4)):
        job.wait()
    assert outcomes(lab) == [(0.5, 2, "finished", 1), (2.5, 2, "finished", 1)]


def test_unrelated_tasks_on_two_nodes_each_reach_the_vendor(lab, slurm, lab_wandb):
    slurm.ask("srun", "-N2", "-n3", "ranklog", "run", "--intercept", "--", "python", lab.unchanged(UNRELATED))
    expected = {"try-0": [(0, 0.25)], "try-1": [(0, 0.75)], "try-2": [(0, 0.5)]}
    assert {run["name"]: lab_wandb.runs[run["id"]].series("acc") for run in slurm.runs()} == expected
    assert [(run["state"], run["world_size"]) for run in slurm.runs()] == [("finished", 1)] * 3


def test_ranks_that_differ_and_form_their_group_after_init_are_one_run(lab, slurm):
    for tracker, wrapper in (("ranklog", ""), ("wandb", "ranklog run --intercept --")):
        slurm.ask("srun", "-N2", "-n3", *wrapper.split(), "python", lab.script(LATE_GROUP.replace("TRACKER", tracker)))
    runs = {run["name"]: (run["attempts"], slurm.history(run["id"], "--key", "x")) for run in slurm.runs()}
    assert runs == dict.fromkeys(("ranklog-0", "wandb-0"), (1, [(1, 1, 3)]))


@pytest.mark.heavy
def test_unrelated_tasks_of_mpirun_are_separate_runs(lab):
    if not shutil.which("mpirun.mpich"):
        pytest.skip("this needs mpirun.mpich")
    script = lab.script('task = int(os.environ["PMI_RANK"])\n' + training('run = ranklog.init(name=f"try-{task}")'))
    lab.start("mpirun.mpich", "-np", 2, sys.executable, script).wait()
    assert outcomes(lab) == ALONE


def test_a_task_that_is_overtaken_inside_init_lends_its_name_to_no_other(lab):
    overtaken = """
from ranklog._launch import tasks
place = tasks.place
def place_late(*args):
    touch("opened1")
    wait_for("overtaken")
    return place(*args)
if task == 1:
    tasks.place = place_late
run = ranklog.init(name=f"try-{task}")
touch("overtaken")"""
    for job in tasks(lab, training(overtaken), order=(1, 0)):
        job.wait()
    assert outcomes(lab) == ALONE
    assert sorted(run["name"] for run in lab.runs()) == ["try-0", "try-1"]
