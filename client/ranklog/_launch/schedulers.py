"""Tasks of Slurm's srun and of Open MPI, known by their variables."""

import os
from typing import Literal, NamedTuple

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # the batch script, and salloc's shell


class Task(NamedTuple):
    """One of the processes that srun or mpirun has started."""

    launcher: Literal["srun", "mpirun"]
    key: str
    """Equal for all tasks of the launch, on every node."""
    rank: int
    world_size: int
    several_nodes: bool
    restart: int = 0


def find() -> Task | None:
    """None for a lone task too: `srun --pty bash` gives one step to any number of trainings."""
    task = _open_mpi() or _slurm()
    return task if task and task.world_size > 1 else None


def _open_mpi() -> Task | None:
    rank, size = _number("OMPI_COMM_WORLD_RANK"), _number("OMPI_COMM_WORLD_SIZE")
    if rank is None or size is None:
        return None
    # Before version 5 the namespace repeats, and the transport key is random.
    names = ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports", "SLURM_JOB_ID")
    key = "/".join(os.environ.get(name, "") for name in names)
    return Task("mpirun", f"mpi/{key}", rank, size, size > (_number("OMPI_COMM_WORLD_LOCAL_SIZE") or size))


def _slurm() -> Task | None:
    # A plain python in a batch script inherits SLURM_PROCID and SLURM_NTASKS, but belongs to no step.
    step, rank = _number("SLURM_STEP_ID"), _number("SLURM_PROCID")
    size = _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS")
    if step is None or step >= _FIRST_SPECIAL_STEP or rank is None or size is None:
        return None
    # Each task of an array has a job id of its own, and a requeue keeps it.
    key = f"slurm/{os.environ.get('SLURM_CLUSTER_NAME', '')}/{os.environ.get('SLURM_JOB_ID', '')}/{step}"
    nodes = _number("SLURM_STEP_NUM_NODES") or _number("SLURM_NNODES") or 1
    return Task("srun", key, rank, size, nodes > 1, _number("SLURM_RESTART_COUNT") or 0)


def _number(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else None
