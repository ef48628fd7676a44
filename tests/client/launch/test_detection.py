"""Which launch a process belongs to, from its variables and its family. Real launchers have tests of their own."""

import pytest

from ranklog import RanklogError
from ranklog._launch.detection import launch_of
from ranklog._launch.facts import Facts, Fork, SpawnedChild
from ranklog._launch.ray_workers import RayWorker


class Process:
    """Its key is its name."""

    def __init__(self, key, command, variables=None, *, pid=0, group=0):
        self.key, self.pid, self._command, self._variables, self._group = key, pid, command, variables or {}, group

    def first_environment(self):
        return self._variables

    def command(self):
        return self._command

    def is_python(self):
        return self._command.startswith("python")

    def process_group(self):
        return self._group

    def children(self):
        return []


def text(**variables):
    return {name: str(value) for name, value in variables.items()}


def started(variables, *ancestors, command="python train.py", sets=None, **facts):
    family = [Process("own", command, variables), *ancestors, SHELL]
    return Facts(variables=variables | (sets or {}), family=family, **facts)


def child(parent, index, *, number=None, sets=None, count=None, **facts):
    made = SpawnedChild(parent, (index or 0) + 1 if number is None else number, index, count)
    command = "python -c from multiprocessing.spawn import spawn_main"
    return started(parent.first_environment(), parent, command=command, sets=sets, child=made, **facts)


def forked(parent, *, sets=None, rank=None, had_run=False):
    inherited = parent.first_environment()
    fork = Fork(parent, rank, (inherited.get("RANK"), None, None), had_group=False, had_run=had_run)
    return started(inherited, parent, AGENT, sets=sets, fork=fork)


SHELL = Process("shell", "bash")
SCRIPT = Process("script", "python train.py")
AGENT = Process("agent", "python -m torch.distributed.run --nproc-per-node=2 train.py")
ELASTIC = Process("agent", "python -m torch.distributed.run --nnodes=1:4 train.py")
PROXY = Process("proxy", "hydra_pmi_proxy --control-port login:4711")
TORCHRUN = text(TORCHELASTIC_RUN_ID="none", RANK=1, LOCAL_RANK=1, WORLD_SIZE=2, LOCAL_WORLD_SIZE=2)
SECOND_NODE = TORCHRUN | text(RANK=3, WORLD_SIZE=4, GROUP_RANK=1)
BATCH = text(SLURM_JOB_ID=7, SLURM_PROCID=0, SLURM_NTASKS=4)
SRUN = BATCH | text(SLURM_STEP_ID=0, SLURM_PROCID=3, SLURM_LOCALID=1, SLURM_NNODES=2)
TASK = Process("task", "python train.py", SRUN)
OPEN_MPI = text(OMPI_COMM_WORLD_RANK=1, OMPI_COMM_WORLD_SIZE=2, OMPI_COMM_WORLD_LOCAL_SIZE=2, PMIX_NAMESPACE="n")
HYDRA = text(PMI_RANK=2, PMI_SIZE=4, MPI_LOCALNRANKS=2, MPI_LOCALRANKID=0)
STEP = "slurm//7/0"

# Each row has the launcher, the root and the rank, and then what else differs from a rank on a single node.
CASES = {
    "a script": (started({}), "script", "own", 0, {}),
    "-1 means not distributed": (started(text(LOCAL_RANK=-1)), "script", "own", 0, {}),
    "a script that sets RANK for itself": (started({}, sets=text(RANK=2)), "script", "own", 0, {}),
    "torchrun": (started(TORCHRUN, AGENT), "torchrun", "agent", 1, {}),
    "torchrun, through a shell": (started(TORCHRUN, Process("sh", "sh", TORCHRUN), AGENT), "torchrun", "agent", 1, {}),
    "torchrun, restarted": (
        started(TORCHRUN | text(TORCHELASTIC_RESTART_COUNT=1, TORCHELASTIC_MAX_RESTARTS=3), AGENT),
        "torchrun", "agent", 1, {"restart": 1, "may_restart": True},
    ),
    "torchrun's second node": (
        started(SECOND_NODE, AGENT), "torchrun", "agent", 3, {"several_nodes": True, "first_node": False},
    ),
    "an elastic job that has one node so far": (
        started(TORCHRUN, ELASTIC), "torchrun", "agent", 1, {"several_nodes": True},
    ),
    "torchrun under srun": (
        started(SRUN | SECOND_NODE, Process("agent", AGENT.command(), SRUN)),
        "torchrun", "agent", 3, {"several_nodes": True, "first_node": False},
    ),
    "Lightning's own launcher": (
        started(text(LOCAL_RANK=1, WORLD_SIZE=2), SCRIPT), "rank variables", "script", 1, {},
    ),
    "DeepSpeed's second node": (
        started(text(RANK=2, LOCAL_RANK=0, WORLD_SIZE=4, CROSS_RANK=1, CROSS_SIZE=2), SCRIPT),
        "rank variables", "script", 2, {"several_nodes": True, "first_node": False},
    ),
    "ranks from a shell": (started(text(RANK=1, WORLD_SIZE=2)), "rank variables", "own", 1, {"is_by_hand": True}),
    "a batch script, which is no task": (started(BATCH), "script", "own", 0, {}),
    "srun": (started(SRUN), "srun", STEP, 3, {"several_nodes": True, "first_node": False}),
    "srun, requeued": (
        started(SRUN | text(SLURM_RESTART_COUNT=2, SLURM_NNODES=1, SLURM_LOCALID=3)), "srun", STEP, 3, {"restart": 2},
    ),
    "srun, with a RANK that the batch script exported": (
        started(SRUN | text(RANK=0, WORLD_SIZE=4)), "srun", STEP, 3, {"several_nodes": True, "first_node": False},
    ),
    "srun's tasks in two groups": (
        started(SRUN, group_rank=1, group_size=2),
        "srun", f"{STEP}/from 2", 1, {"several_nodes": True, "first_node": False},
    ),
    "a lone task": (started(SRUN | text(SLURM_NTASKS=1, SLURM_PROCID=0)), "script", "own", 0, {}),
    "typed at the prompt of srun --pty": (
        started(SRUN | text(SLURM_PTY_PORT=1, SLURM_TASK_PID=9), Process("prompt", "bash", pid=9, group=9)),
        "script", "own", 0, {},
    ),
    "Open MPI": (started(OPEN_MPI, Process("mpirun", "mpirun")), "mpirun", "mpirun", 1, {}),
    "Open MPI's second node": (
        started(OPEN_MPI | text(OMPI_COMM_WORLD_LOCAL_SIZE=1)),
        "mpirun", "mpi/n//", 1, {"several_nodes": True, "first_node": False},
    ),
    "MPICH's second node": (
        started(HYDRA, PROXY), "mpirun", "hydra/login:4711/4", 2, {"several_nodes": True, "first_node": False},
    ),
    "Ray": (
        started({}, ray=RayWorker("ray/job", "1", 2, 4, 0, 2, may_restart=True)),
        "ray", "ray/job", 2, {"several_nodes": True, "first_node": False, "may_restart": True},
    ),
    "an actor of Ray that its driver has given a rank": (
        started(text(RANK=1, MASTER_PORT=5, RAY_RAYLET_PID=9), Process("raylet", "raylet", pid=9), SCRIPT),
        "ray actor", "script", 1, {"group": "5"},
    ),
    "mp.spawn": (child(SCRIPT, 1), "mp.spawn", "script", 1, {"group": "spawn-1"}),
    "a second mp.spawn": (child(SCRIPT, 1, number=4), "mp.spawn", "script", 1, {"group": "spawn-3"}),
    "mp.spawn, with a rank given": (child(SCRIPT, 1, given_rank=5), "mp.spawn", "script", 5, {}),
    "mp.spawn under srun": (
        child(TASK, 1, count=2), "mp.spawn", "task", 7, {"is_guess": True, "several_nodes": True, "first_node": False},
    ),
    "a task that spawns a training of its own": (child(TASK, 1, group_rank=1), "mp.spawn", "task", 1, {}),
    "a child that forms a group": (child(SCRIPT, None, number=2, group_rank=1), "mp.spawn", "script", 1, {}),
    "a child that sets RANK": (child(SCRIPT, None, number=2, sets=text(RANK=1)), "mp.spawn", "script", 1, {}),
    "a pool's worker": (child(SCRIPT, None), "script", "script", 0, {"worker": True}),
    "a fork that sets RANK": (forked(SCRIPT, sets=text(RANK=1)), "rank variables", "script", 1, {"group": ""}),
    "a fork of a rank": (
        forked(Process("rank", "python train.py", TORCHRUN), had_run=True), "torchrun", "agent", 1, {"worker": True},
    ),
}  # fmt: skip
USUAL = {"worker": False, "several_nodes": False, "first_node": True, "is_guess": False, "is_by_hand": False}


@pytest.mark.parametrize(("facts", "launcher", "root", "rank", "others"), CASES.values(), ids=CASES)
def test_a_launch_is_told_by_its_facts(facts, launcher, root, rank, others):
    expected = USUAL | {"launcher": launcher, "root": root, "rank": rank} | others
    launch = launch_of(facts)
    assert {name: getattr(launch, name) for name in expected} == expected


def test_a_rank_that_is_no_number_is_named():
    with pytest.raises(RanklogError, match="RANK is 'one'"):
        launch_of(started(text(RANK="one")))
