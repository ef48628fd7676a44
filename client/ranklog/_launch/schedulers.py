"""Tasks of Slurm's srun and of mpirun, known by their variables."""

import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple

from .._base.processes import Process
from .._contract.protocol import SlurmJob
from .facts import Facts

Variables = Mapping[str, str]

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # the batch script, and salloc's shell
_RANK_VARIABLES = "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"


class Task(NamedTuple):
    """One of the processes that srun or mpirun has started."""

    launcher: Literal["srun", "mpirun"]
    key: str
    """Equal for all tasks of the launch, on every node."""
    rank: int
    world_size: int
    several_nodes: bool
    first_node: bool
    """Whether it is known to be on rank 0's node."""
    is_unique: bool = True
    """Otherwise a later launch may have the same key."""


def task_of(facts: Facts, process: Process) -> Task | None:
    """None for a lone task too: `srun --pty bash` gives one step to any number of trainings."""
    task = _open_mpi(facts) or _hydra(facts) or _slurm(facts, process)
    return task if task and task.world_size > 1 else None


def is_same_task(one: Variables, other: Variables) -> bool:
    return all(one.get(name) == other.get(name) for name in (*_RANK_VARIABLES, "SLURM_STEP_ID"))


def slurm_job() -> SlurmJob | None:
    """The job in whose batch script or step this process runs. The shell that salloc opens is in neither."""
    id = _number(os.environ, "SLURM_JOB_ID") if "SLURMD_NODENAME" in os.environ else None
    return None if id is None else SlurmJob(id, requeues())


def requeues(variables: Variables = os.environ) -> int:
    return _number(variables, "SLURM_RESTART_COUNT") or 0


def srun_port() -> int:
    return _number(os.environ, "SLURM_SRUN_COMM_PORT") or 0


def slurm_key(variables: Variables = os.environ) -> str:
    """Each task of an array has a job id of its own, and a requeue keeps it."""
    return f"slurm/{variables.get('SLURM_CLUSTER_NAME', '')}/{variables.get('SLURM_JOB_ID', '')}"


def slurm_group() -> str | None:
    """What the runs of one job's steps, or of one array's tasks, have in common."""
    if (job := slurm_job()) is None:
        return None
    return f"slurm-{_number(os.environ, 'SLURM_ARRAY_JOB_ID') or job.id}"


def _open_mpi(facts: Facts) -> Task | None:
    number = partial(_number, facts.variables)
    rank = number("OMPI_COMM_WORLD_RANK")
    size = number("OMPI_COMM_WORLD_SIZE")
    if rank is None or size is None:
        return None
    # Before version 5 the namespace repeats, and the transport key is random.
    names = ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports", "SLURM_JOB_ID")
    key = "mpi/" + "/".join(facts.variables.get(name, "") for name in names)
    if size > (number("OMPI_COMM_WORLD_LOCAL_SIZE") or size):
        return Task("mpirun", key, rank, size, True, rank == (number("OMPI_COMM_WORLD_LOCAL_RANK") or 0))
    starter = _starter(facts, "OMPI_COMM_WORLD_RANK")  # a surer mark
    return Task("mpirun", starter.key if starter else key, rank, size, False, True)


def _hydra(facts: Facts) -> Task | None:
    """The mpirun of MPICH and of Intel MPI. srun sets PMI_RANK too, but no count of the node's ranks."""
    number = partial(_number, facts.variables)
    rank = number("PMI_RANK")
    size = number("PMI_SIZE")
    here = number("MPI_LOCALNRANKS")
    if rank is None or size is None or (here is None and "SLURM_STEP_ID" in facts.variables):
        return None
    proxy = _starter(facts, "PMI_RANK")
    if proxy and size == (here or size):
        return Task("mpirun", proxy.key, rank, size, False, True)
    # No variable names the launch, but each node's proxy is told where mpirun listens.
    control = re.findall(r"--(?:control-port|upstream-host|upstream-port) (\S+)", proxy.command() if proxy else "")
    first = rank == (number("MPI_LOCALRANKID") or 0)
    return Task("mpirun", f"hydra/{'/'.join(control)}/{size}", rank, size, True, first, is_unique=False)


def _slurm(facts: Facts, process: Process) -> Task | None:
    number = partial(_number, facts.variables)
    # A plain python in a batch script inherits SLURM_PROCID and SLURM_NTASKS, but belongs to no step.
    step = number("SLURM_STEP_ID")
    rank = number("SLURM_PROCID")
    size = number("SLURM_STEP_NUM_TASKS") or number("SLURM_NTASKS")
    if step is None or step >= _FIRST_SPECIAL_STEP or rank is None or size is None or _was_typed(facts, process):
        return None
    nodes = number("SLURM_STEP_NUM_NODES") or number("SLURM_NNODES") or 1
    return Task(
        "srun", f"{slurm_key(facts.variables)}/{step}", rank, size, nodes > 1, rank == (number("SLURM_LOCALID") or 0)
    )


def _was_typed(facts: Facts, process: Process) -> bool:
    """At the prompt of `srun --pty bash`, whose other tasks run nothing. A shell gives each command its own group."""
    if "SLURM_PTY_PORT" not in facts.variables:
        return False
    task = next((each for each in facts.family if each.pid == _number(facts.variables, "SLURM_TASK_PID")), None)
    return task is None or task.process_group() != process.process_group()


def _starter(facts: Facts, variable: str) -> Process | None:
    return next((each for each in facts.ancestors if variable not in each.first_environment()), None)


def _number(variables: Variables, name: str) -> int | None:
    value = variables.get(name, "")
    return int(value) if value.isdecimal() else None
