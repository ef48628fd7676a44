"""Works out what started this process: which launch it belongs to, and as which rank."""

import itertools
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from .._base import RanklogError, processes
from .._contract.protocol import MOST_RANKS
from .._link import rendezvous
from . import schedulers

Launcher = Literal["torchrun", "mp.spawn", "srun", "mpirun", "rank variables", "script"]

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "TORCHELASTIC_RUN_ID")


@dataclass(frozen=True)
class Launch:
    """What started this process, and as which rank."""

    launcher: Launcher
    root: str
    """The process that all ranks of the launch descend from."""
    group: str = ""
    """Tells apart the sets of ranks that one root starts."""
    rank: int = 0
    worker: bool = False
    """A forked or multiprocessing child that is not a rank."""
    restart: int = 0
    may_restart: bool = False
    several_nodes: bool = False
    world_size: int | None = None
    doubt: str | None = None
    """Why its ranks may not find each other without an id."""

    @property
    def shares_a_store(self) -> bool:
        return self.launcher == "torchrun" and self.several_nodes and rendezvous.is_offered()

    @property
    def node(self) -> str:
        if self.launcher == "torchrun":
            return f"torchrun/{os.environ.get('GROUP_RANK', 0)}"
        return self.root if self.launcher == "mp.spawn" else "slurm" if self.launcher == "srun" else ""

    @property
    def generation(self) -> str:
        return f"{self.root}/{self.group}/{self.restart}" if self.node else ""


class _Fork(NamedTuple):
    """What the parent was when it forked this process."""

    process: object
    had_group: bool
    rank: int | None
    variables: tuple[str | None, ...]


_fork: _Fork | None = None


def after_fork() -> None:
    global _fork
    process = _multiprocessing_child()
    inherited = _fork.rank if _fork and (process is None or process is _fork.process) else None
    rank = next((r for r in (_group_fact("get_rank"), inherited, _spawn_index(process)) if r is not None), None)
    _fork = _Fork(process, _group_fact("get_rank") is not None, rank, _signature(os.environ))


def detect(given_rank: int | None = None) -> Launch:
    process = _multiprocessing_child()
    if _fork and (process is None or process is _fork.process):  # a bare os.fork()
        return _as_worker()
    if process is None:
        return _as_worker() if is_importing_main() else _from_variables(processes.current())

    own_rank = given_rank if given_rank is not None else _rank_of_own_making()
    index = _spawn_index(process)
    if own_rank is None and (index is None or "TORCHELASTIC_RUN_ID" in os.environ):
        return _as_worker()
    if index is None:  # started one by one, in the order of their ranks
        index = own_rank
    assert index is not None
    parent = processes.find(process._parent_pid) or processes.current()
    # Children are numbered in the order of their start, so this is equal within one spawn only.
    group = f"spawn-{process._identity[-1] - index}"
    task = schedulers.find()
    doubt = "each task of this job spawns ranks of its own" if task else None
    return Launch("mp.spawn", parent.key, group, index if own_rank is None else own_rank, doubt=doubt)


def current_rank() -> int:
    """Never raises, so that a handle can always be pickled."""
    try:
        return detect().rank
    except RanklogError:
        return 0


def forked_from_rank() -> int | None:
    return _fork.rank if _fork else None


def world_size() -> int | None:
    """None until a process group or the launcher tells."""
    size = _group_fact("get_world_size")
    given = os.environ.get("WORLD_SIZE", "")
    if size is None and given.isdecimal() and any(_signature(os.environ)):
        size = int(given)
    return size if size and size <= MOST_RANKS else None


def has_process_group() -> bool:
    return _group_fact("get_rank") is not None


def is_importing_main() -> bool:
    """A spawned child runs the top of the script again, before it knows what it is."""
    module = sys.modules.get("multiprocessing.process")
    return bool(module and getattr(module.current_process(), "_inheriting", False))


def is_data_worker() -> bool:
    module = sys.modules.get("torch.utils.data")
    return bool(module and module.get_worker_info())


def _as_worker() -> Launch:
    """The launch of the nearest ancestor that multiprocessing did not start."""
    family = [processes.current(), *processes.ancestors()]
    origin = family[0]
    for origin, parent in itertools.pairwise(family):
        command = origin.command()
        if command != parent.command() and "from multiprocessing." not in command:
            break
    launch = _from_variables(origin)
    rank = forked_from_rank()
    return replace(launch, worker=True, rank=launch.rank if rank is None else rank)


def _from_variables(process: processes.Process) -> Launch:
    torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    # Scripts set RANK for themselves, so only the variables of its start say that a launcher did.
    variables = os.environ if torchrun else process.first_environment()
    signature = _signature(variables)
    if not torchrun and (task := schedulers.find()):
        key = task.key
        if task.launcher == "mpirun" and not task.several_nodes:  # mpirun's own process is a surer mark
            key = next(
                (p.key for p in processes.ancestors() if "OMPI_COMM_WORLD_RANK" not in p.first_environment()), key
            )
        launch = Launch(task.launcher, key, rank=task.rank, restart=task.restart)
        return replace(launch, several_nodes=task.several_nodes, world_size=task.world_size)
    if not any(signature):
        return Launch("script", process.key, rank=_group_fact("get_rank") or 0)

    rank = _number(variables, "RANK")
    if rank is None:  # Lightning sets no RANK
        rank = _group_fact("get_rank") or _number(variables, "LOCAL_RANK") or 0
    root = next((p for p in processes.ancestors() if _signature(p.first_environment()) != signature), None)
    world = _number(variables, "WORLD_SIZE") or 1

    if torchrun and root:
        restart = _number(variables, "TORCHELASTIC_RESTART_COUNT") or 0
        several_nodes = world > (_number(variables, "LOCAL_WORLD_SIZE") or world)
        may_restart = restart < (_number(variables, "TORCHELASTIC_MAX_RESTARTS") or 0)
        launch = Launch("torchrun", root.key, "", rank, restart=restart, may_restart=may_restart)
        is_cut_off = several_nodes and not rendezvous.is_offered()
        doubt = "torchrun shares no store between these nodes" if is_cut_off else None
        return replace(launch, several_nodes=several_nodes, doubt=doubt)
    if root and root.is_python():
        group = variables.get("MASTER_PORT", "ranks") if "RANK" in variables else ""
        several_nodes = (_number(variables, "NODE_RANK") or 0) > 0
        doubt = "these ranks are on several nodes, with neither torchrun nor a scheduler" if several_nodes else None
        return Launch("rank variables", root.key, group, rank, doubt=doubt)
    # A shell starts one job after another, and nothing tells them apart.
    doubt = "no launcher started these ranks" if world > 1 else None
    return Launch("rank variables", process.key, rank=rank, doubt=doubt)


def _rank_of_own_making() -> int | None:
    """The rank that a multiprocessing child gave itself, as opposed to one that it inherited."""
    if not (_fork and _fork.had_group) and (rank := _group_fact("get_rank")) is not None:
        return rank
    inherited = _fork.variables if _fork else _signature(processes.current().first_environment())
    return _number(os.environ, "RANK") if os.environ.get("RANK") != inherited[0] else None


def _multiprocessing_child() -> Any:
    module = sys.modules.get("multiprocessing.process")
    return module.current_process() if module and module.parent_process() else None


def _spawn_index(process: Any) -> int | None:
    """The `i` that torch.multiprocessing passes to its function, read from the private `_wrap(fn, i, ...)`."""
    if getattr(getattr(process, "_target", None), "__module__", None) != "torch.multiprocessing.spawn":
        return None
    index = process._args[1] if len(process._args) > 1 else None
    if not isinstance(index, int):
        raise RanklogError("this version of torch hides mp.spawn's rank; pass id= and rank= to ranklog.init()")
    return index


def _group_fact(name: str) -> int | None:
    distributed = sys.modules.get("torch.distributed")
    try:
        return int(getattr(distributed, name)()) if distributed and distributed.is_initialized() else None
    except (AttributeError, RuntimeError, ValueError):  # still being imported, or just destroyed
        return None


def _signature(variables: Mapping[str, str]) -> tuple[str | None, ...]:
    # Some tools mean "not distributed" by -1.
    return tuple(None if variables.get(name) in ("", "-1") else variables.get(name) for name in _RANK_VARIABLES)


def _number(variables: Mapping[str, str], name: str) -> int | None:
    value = variables.get(name, "").strip()
    if value in ("", "-1"):
        return None
    if not value.isdecimal() or (name.endswith("RANK") and int(value) >= MOST_RANKS):
        raise RanklogError(f"the environment variable {name} is {value!r}, which is no rank or count; unset it")
    return int(value)
