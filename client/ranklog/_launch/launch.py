"""What started a process, and as which rank."""

import os
from typing import Literal

from msgspec import Struct

from .._base import processes
from . import schedulers

Launcher = Literal["torchrun", "mp.spawn", "srun", "mpirun", "ray", "ray actor", "rank variables", "script"]

RANK_VARIABLES = ("RANK", "LOCAL_RANK", "TORCHELASTIC_RUN_ID")
BY_HAND = "no launcher started these ranks"
_TELLING_VARIABLES = (*RANK_VARIABLES, "WORLD_SIZE", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


class Launch(Struct, frozen=True):
    """What started this process, and as which rank."""

    launcher: Launcher
    root: str
    """The process that this node's ranks descend from, or the engine's own name for the launch."""
    group: str = ""
    """Tells apart the sets of ranks that one root starts."""
    rank: int = 0
    worker: bool = False
    """A forked or multiprocessing child that is not a rank."""
    restart: int = 0
    may_restart: bool = False
    several_nodes: bool = False
    """Its ranks are on several, or may come to be."""
    first_node: bool = True
    world_size: int | None = None
    doubt: str | None = None
    """Why its ranks may not find each other without an id."""
    starter: processes.Process | None = None
    """The process that started this node's ranks, where that is known."""
    task: schedulers.Task | None = None
    """The task of srun or mpirun that this rank is, or whose launcher started it."""
    mark: str = ""
    """What its nodes have in common where nothing names the launch. A later launch may have the same."""
    is_guess: bool = False
    """The rank is reckoned from the usual formula, since the script had not set it yet."""

    def describe(self) -> str:
        place = "a helper of rank" if self.worker else "rank"
        variables = ", ".join(f"{name}={os.environ[name]}" for name in _TELLING_VARIABLES if name in os.environ)
        reasons = [f"{place} {self.rank}, by {self.launcher}", f"under the process {self.root}", variables, self.doubt]
        return ", ".join(filter(None, reasons))

    @property
    def is_by_hand(self) -> bool:
        """One of several ranks that a shell has started."""
        return self.doubt == BY_HAND

    @property
    def is_srun_or_mpirun_task(self) -> bool:
        """It is a task of srun or mpirun itself, with no launcher in between."""
        return self.launcher in ("srun", "mpirun")

    @property
    def is_on_cluster(self) -> bool:
        return self.several_nodes or schedulers.slurm_job() is not None

    @property
    def node(self) -> str:
        if self.launcher == "torchrun":
            return f"torchrun/{os.environ.get('GROUP_RANK', 0)}"
        if self.launcher == "mp.spawn":
            return self.root
        return "slurm" if self.launcher == "srun" else ""

    @property
    def generation(self) -> str:
        return f"{self.root}/{self.group}/{self.restart}" if self.node else ""
