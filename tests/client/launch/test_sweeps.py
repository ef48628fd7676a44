"""Several launches under one `ranklog run`: each is a new run, unless it restarts a failed one."""

import shlex
import sys

import pytest

from tests.support.lab import NO_EXIT_WAIT, PATIENCE, RANKLOG, only

# It logs its `lr`, from wherever the launch gives it. The rank that FAIL names fails once, in the way that HOW says.
TRAIN = """
    def train(index=None):
        lr = float((sys.argv[1:] or [os.environ.get("LR") or open("lr").read()])[0])
        run = ranklog.init(config={"lr": lr} if os.path.exists("lr") else None, name=os.environ.get("NAME"))
        for step in range(2):
            run.log({"x": lr + 2 * run.rank}, step=step)
        run.flush(200)
        if os.environ.get("FAIL") == str(run.rank) and not os.path.exists("failed"):
            touch("failed")
            exec(os.environ.get("HOW", "1 / 0"))
        report([os.environ.get("RANKLOG_RUN_ID"), run.id])

    if __name__ == "__main__":
        if "SPAWN" in os.environ:
            import torch.multiprocessing as mp
            mp.start_processes(train, nprocs=2, start_method="fork")
        else:
            train()
"""

BY_HAND = "RANK=0 WORLD_SIZE=2 {train} $lr & RANK=1 WORLD_SIZE=2 {train} $lr; code=$?; wait; (exit $code)"


def wrapped(lab, line, *, code=0, **env):
    script = lab.script(TRAIN)
    commands = {
        "train": shlex.join([sys.executable, str(script)]),
        "torchrun": shlex.join(map(str, lab.torchrun_command(script, 2))),
        "ranklog": shlex.join(RANKLOG),
    }
    return lab.cli("run", "--", "bash", "-c", line.format(**commands), code=code, RANKLOG_EXIT_WAIT=PATIENCE, **env)


def outcomes(lab):
    return sorted((lab.show(run["id"])["summary"]["x"], run["state"], run["attempts"]) for run in lab.runs())


def test_an_intercepted_loop_gives_each_trial_its_own_curve_and_config(lab, wandb):
    script = lab.unchanged("""
        import wandb
        wandb.init(project="p", config={"lr": float(sys.argv[1])})
        for step in range(3):
            wandb.log({"loss": wandb.config.lr}, step=step)
    """)
    loop = f"for lr in 1 2; do {sys.executable} {script} $lr; done"
    lab.cli("run", "--intercept", "--", "bash", "-c", loop, RANKLOG_EXIT_WAIT=PATIENCE)
    curves = {lab.show(id)["config"]["lr"]: run.series("loss") for id, run in wandb.runs.items()}
    assert curves == {lr: [(step, lr) for step in range(3)] for lr in (1, 2)}


def test_equal_launches_in_turn_and_side_by_side_are_numbered_from_the_wrappers_id(lab):
    reports = wrapped(lab, "{train} 1; {train} 1; {train} 1 & {train} 1 & wait").reports
    id = only({given for given, _ in reports})
    assert sorted(own for _, own in reports) == [id, f"{id}-2", f"{id}-3", f"{id}-4"]
    assert outcomes(lab) == [(1, "finished", 1)] * 4


@pytest.mark.parametrize("trial", ["{train} $lr", "LR=$lr {train}", "echo $lr >lr; {train}"])
def test_the_trial_after_a_crashed_one_is_a_new_run(lab, trial):
    wrapped(lab, f"for lr in 1 2; do {trial}; done", FAIL=0)
    assert outcomes(lab) == [(1, "failed", 1), (2, "finished", 1)]


def test_a_settings_file_that_the_sweep_rewrites_tells_its_trials_apart(lab):
    wrapped(lab, "for lr in 1 2; do echo $lr >trial.yaml; {train} 1 --settings=trial.yaml; done", FAIL=0)
    assert outcomes(lab) == [(1, "failed", 1), (1, "finished", 1)]


@pytest.mark.parametrize("how", ["1 / 0", "os.kill(os.getpid(), 9)", "try: 1 / 0\nfinally: run.finish()"])
def test_a_retry_continues_the_failed_run_and_the_same_command_after_that_does_not(lab, how):
    wrapped(lab, "until {train} 1; do :; done; {train} 1", FAIL=0, HOW=how)
    assert outcomes(lab) == [(1, "finished", 1), (1, "finished", 2)]


@pytest.mark.parametrize(
    "launch",
    [
        BY_HAND,
        pytest.param("{torchrun} $lr", marks=pytest.mark.heavy),
        pytest.param("SPAWN=1 {train} $lr", marks=pytest.mark.long),
    ],
)
def test_a_sweep_of_two_rank_jobs_with_retries_gives_a_run_for_each_trial(lab, launch):
    wrapped(lab, f"for lr in 10 20; do until {launch}; do :; done; done", FAIL=1)
    assert [(x, state) for x, state, _ in outcomes(lab)] == [(11, "finished"), (21, "finished")]
    assert sorted(run["attempts"] for run in lab.runs()) == [1, 2]


def test_a_rank_does_not_take_the_place_that_a_crashed_trial_left_empty(lab):
    wrapped(lab, f"RANK=0 WORLD_SIZE=2 {{train}} 10; lr=20; {BY_HAND}", FAIL=0, RANKLOG_GRACE=1)
    assert outcomes(lab) == [(10, "failed", 1), (21, "finished", 1)]


def test_a_sweeps_exit_code_is_not_laid_on_its_good_trials(lab):
    wrapped(lab, "{train} 1; FAIL=0 {train} 2", code=1)
    assert outcomes(lab) == [(1, "finished", 1), (2, "failed", 1)]


def test_wrappers_inside_a_wrapper_do_not_take_its_id_for_the_users(lab):
    wrapped(lab, "for lr in 1 2; do {ranklog} run -- {train} $lr; done")
    assert outcomes(lab) == [(1, "finished", 1), (2, "finished", 1)]


def test_an_id_that_the_user_gives_makes_the_launches_one_run(lab):
    wrapped(lab, "{train} 1; {train} 2", RANKLOG_RUN_ID="stages")
    assert outcomes(lab) == [(2, "finished", 2)]


@pytest.mark.heavy
def test_a_loop_inside_each_of_torchruns_workers_gives_a_run_for_each_trial(lab):
    loop = f"for lr in 10 20; do {sys.executable} {lab.script(TRAIN)} $lr; done"
    torchrun = lab.torchrun_command("", 2)[:-1]
    lab.start(*torchrun, "--no-python", "sh", "-c", loop).wait()
    lab.wait()
    assert outcomes(lab) == [(11, "finished", 1), (21, "finished", 1)]


STEP = """
    run = ranklog.init(name=sys.argv[1], world_size=2)
    run.log({"x": int(sys.argv[1])}, step=0)
    sys.exit("STOP" in os.environ)
"""


def steps(lab, script, requeues, *trials):
    """One start of a Slurm job, with a step of two tasks for each trial. It ends in the trial marked with a `!`."""
    job = {"SLURM_JOB_ID": 7, "SLURMD_NODENAME": "n", "SLURM_NTASKS": 2, "SLURM_RESTART_COUNT": requeues}
    for step, trial in enumerate(trials):
        variables = job | {"SLURM_STEP_ID": step, "STOP": "1" if "!" in trial else None} | NO_EXIT_WAIT
        for task in [lab.python(script, *trial.strip("!").split(), **variables, SLURM_PROCID=n) for n in range(2)]:
            task.wait(None)


@pytest.mark.parametrize(
    ("second_start", "attempts"),
    [
        (("1", "2", "3"), [2, 2, 1]),
        (("2", "3"), [1, 2, 1]),  # it skips what is done
        (("1", "2 --resume", "3"), [2, 2, 1]),
    ],
)
def test_after_a_requeue_each_trial_continues_its_own_run(lab, second_start, attempts):
    script = lab.script(STEP)
    steps(lab, script, 0, "1", "2!")
    steps(lab, script, 1, *second_start)
    lab.wait()
    assert outcomes(lab) == [(trial, "finished", count) for trial, count in enumerate(attempts, 1)]
    assert sorted(run["name"] for run in lab.runs()) == ["1", "2", "3"]


IN_BATCH_FILE = [{}]
TASKS_OF_A_STEP = [{"SLURM_STEP_ID": 0, "SLURM_NTASKS": 2, "SLURM_PROCID": task} for task in range(2)]


@pytest.mark.parametrize(
    ("ranks", "second_name", "suffix"),
    [(IN_BATCH_FILE, "monday", ""), (IN_BATCH_FILE, "tuesday", "-r2"), (TASKS_OF_A_STEP, "tuesday", "")],
)
def test_a_requeue_with_another_name_opens_a_new_run_but_for_the_tasks_of_a_step(lab, ranks, second_name, suffix):
    script = lab.script(f"""
        report(ranklog.init(name=os.environ["NAME"], world_size={len(ranks)}).id)
        sys.exit(1)
    """)

    def id_after(requeues, name):
        job = {"SLURM_JOB_ID": 7, "SLURMD_NODENAME": "n", "SLURM_RESTART_COUNT": requeues, "NAME": name}
        started = [lab.python(script, **job, **rank, **NO_EXIT_WAIT) for rank in ranks]
        return only({only(process.wait(1).reports) for process in started})

    first = id_after(0, "monday")
    assert id_after(1, second_name) == first + suffix


def test_a_sweep_on_two_nodes_inside_a_slurm_job(lab, slurm):
    script = lab.script(TRAIN)
    sweep = f"for lr in 10 20; do until srun python {script} $lr; do :; done; done; python {script} 30"
    slurm.sbatch(f"ranklog run -- bash -c '{sweep}'", "-N2", FAIL=1, RANKLOG_GRACE=3)
    slurm.await_jobs()
    found = sorted((slurm.history(run["id"])[-1], run["state"], run["attempts"]) for run in slurm.runs())
    assert found == [((1, 11, 2), "finished", 2), ((1, 21, 2), "finished", 1), ((1, 30, 1), "finished", 1)]
