"""Works out what started this process: which launch it belongs to, and as which rank."""

import itertools
import os
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from .._base import RanklogError, processes
from .._contract.fields import MOST_RANKS
from . import ray_workers, schedulers, torchrun

Launcher = Literal["torchrun", "mp.spawn", "srun", "mpirun", "ray", "rank variables", "script"]

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "TORCHELASTIC_RUN_ID")
_TELLING_VARIABLES = (*_RANK_VARIABLES, "WORLD_SIZE", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_BY_HAND = "no launcher started these ranks"


@dataclass(frozen=True)
class Launch:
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
        return self.doubt == _BY_HAND

    @property
    def is_task(self) -> bool:
        """It is a task of srun or mpirun itself, with no launcher in between."""
        return self.launcher in ("srun", "mpirun")

    @property
    def is_on_cluster(self) -> bool:
        return self.several_nodes or schedulers.slurm_job() is not None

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
    pid: int
    had_run: bool


_fork: _Fork | None = None


def after_fork(*, had_run: bool) -> None:
    global _fork
    process = _multiprocessing_child()
    inherited = _fork.rank if _fork and (process is None or process is _fork.process) else None
    given = os.environ.get("RANK", "")
    chosen = int(given) if _fork and given.isdecimal() and given != _fork.variables[0] else None
    ranks = _group_fact("get_rank"), chosen, inherited, _spawn_index(process)
    _fork = _Fork(
        process=process,
        had_group=_group_fact("get_rank") is not None,
        rank=next((rank for rank in ranks if rank is not None), None),
        variables=_signature(os.environ),
        pid=os.getppid(),
        had_run=had_run,
    )


def detect(given_rank: int | None = None) -> Launch:
    process = _multiprocessing_child()
    if _fork and (process is None or process is _fork.process):  # a bare os.fork()
        return _of_bare_fork(_fork, given_rank)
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
    launch = Launch("mp.spawn", parent.key, group, index if own_rank is None else own_rank, starter=parent)
    if (task := schedulers.find(parent)) is None:
        return launch
    if own_rank is None and task.rank > 0:
        launch = replace(launch, rank=task.rank * _spawned(parent, task) + index, is_guess=True)
    return _under(task, launch, local_rank=index if _spawn_index(process) is not None else None)


def as_one_launch(launch: Launch, root: str) -> Launch:
    """For ranks that were started by hand under one `root`. Those that form a group have its master in common."""
    return replace(launch, root=root, group=_master(processes.current().first_environment()), doubt=None)


def as_alone(launch: Launch) -> Launch:
    """For a task that has turned out to be a training of its own."""
    return replace(launch, rank=0, world_size=1, several_nodes=False, first_node=True)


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


def group_rank() -> int | None:
    """None while there is no process group."""
    return _group_fact("get_rank")


def is_importing_main() -> bool:
    """A spawned child runs the top of the script again, before it knows what it is."""
    module = sys.modules.get("multiprocessing.process")
    return bool(module and getattr(module.current_process(), "_inheriting", False))


def is_data_worker() -> bool:
    module = sys.modules.get("torch.utils.data")
    return bool(module and module.get_worker_info())


def _of_bare_fork(fork: _Fork, given_rank: int | None) -> Launch:
    """A child that has a rank of its own is one of its parent's launch, as the parent itself may be."""
    rank = given_rank if given_rank is not None else _rank_of_own_making()
    if rank is None and not (fork.had_run or fork.had_group or fork.rank is not None):
        rank = _rank_set_by_script()  # before it forked
    parent = processes.find(fork.pid)
    if rank is None or parent is None or "TORCHELASTIC_RUN_ID" in os.environ:
        return _as_worker()
    launch = _of_node_launcher(parent, rank, {**os.environ, "RANK": str(rank)})
    if task := schedulers.find(parent):
        return _under(task, launch, _number(os.environ, "LOCAL_RANK"))
    return launch if launch.several_nodes else replace(launch, group="")


def _rank_set_by_script() -> int | None:
    given = os.environ.get("RANK", "")
    return int(given) if given.isdecimal() and given != processes.current().first_environment().get("RANK") else None


def _rank_of_script(process: processes.Process) -> int:
    """A script that has forked the other ranks need not be rank 0 itself."""
    if (rank := _group_fact("get_rank")) is not None:
        return rank
    rank = _rank_set_by_script() if process.pid == os.getpid() else None
    return rank if rank and any(child.command() == process.command() for child in process.children()) else 0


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
    if worker := ray_workers.find():
        launch = Launch("ray", worker.job, rank=worker.rank, world_size=worker.world_size)
        several_nodes, first_node = worker.world_size > worker.local_world_size, worker.rank == worker.local_rank
        return replace(launch, several_nodes=several_nodes, first_node=first_node, may_restart=worker.may_restart)
    is_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    # Scripts set RANK for themselves, so only the variables of its start say that a launcher did.
    variables = os.environ if is_torchrun else process.first_environment()
    signature = _signature(variables)
    others = (p for p in processes.ancestors() if _signature(p.first_environment()) != signature)
    root = next(others, None) if any(signature) else None
    task = schedulers.find(root if is_torchrun and root else process)
    if task and not (root and (is_torchrun or _has_own_launcher(task, root, variables))):
        return _as_task(task)
    if not any(signature):
        return Launch("script", process.key, rank=_rank_of_script(process))

    rank = _number(variables, "RANK")
    if rank is None:  # Lightning sets no RANK
        rank = _group_fact("get_rank") or _number(variables, "LOCAL_RANK") or 0
    if is_torchrun and root:
        launch = _of_torchrun(root, rank)
        return replace(launch, task=task) if launch.several_nodes else launch
    if root and (task or root.is_python()):
        launch = _of_node_launcher(root, rank, variables)
        return _under(task, launch, _number(variables, "LOCAL_RANK")) if task else launch
    # A shell starts one job after another, and nothing tells them apart.
    doubt = _BY_HAND if (_number(variables, "WORLD_SIZE") or 1) > 1 else None
    return Launch("rank variables", process.key, rank=rank, doubt=doubt)


def _as_task(task: schedulers.Task) -> Launch:
    restart = schedulers.requeues() if task.launcher == "srun" else 0
    launch = Launch(task.launcher, task.key, rank=task.rank, restart=restart, world_size=task.world_size, task=task)
    mark = "" if task.is_unique else task.key
    launch = replace(launch, several_nodes=task.several_nodes, first_node=task.first_node, mark=mark)
    rank, size = _group_fact("get_rank"), _group_fact("get_world_size")
    if rank is None or size is None or not 1 < size < task.world_size:
        return launch
    # The tasks have formed several groups, and each is a launch. It is known by its first task.
    return replace(launch, root=f"{task.key}/from {task.rank - rank}", rank=rank, world_size=size, first_node=rank == 0)


def _has_own_launcher(task: schedulers.Task, root: processes.Process, variables: Mapping[str, str]) -> bool:
    """Whether RANK was given inside the task. One that the batch script exported is the same in all tasks."""
    if _number(variables, "RANK") is None:
        return False
    has_more_ranks = (_number(variables, "WORLD_SIZE") or 0) > task.world_size
    return has_more_ranks or (root.is_python() and schedulers.is_in_this_task(root.first_environment()))


def _under(task: schedulers.Task, launch: Launch, local_rank: int | None) -> Launch:
    """A later task whose ranks count from 0 runs a training of its own."""
    if task.rank > 0 and launch.rank == local_rank:
        return replace(launch, several_nodes=False, first_node=True, doubt=None, mark="")
    mark = "" if task.is_unique else task.key
    nodes = {"several_nodes": task.several_nodes, "first_node": task.first_node}
    return replace(launch, task=task, doubt=None, mark=mark, **nodes)  # type: ignore[arg-type]


def _of_torchrun(agent: processes.Process, rank: int) -> Launch:
    restart = _number(os.environ, "TORCHELASTIC_RESTART_COUNT") or 0
    may_restart = restart < (_number(os.environ, "TORCHELASTIC_MAX_RESTARTS") or 0)
    launch = Launch("torchrun", agent.key, "", rank, restart=restart, may_restart=may_restart, starter=agent)
    if not (_has_other_nodes(os.environ) or torchrun.may_grow(agent)):
        return launch
    first_node = not _number(os.environ, "GROUP_RANK")
    return replace(launch, several_nodes=True, first_node=first_node, mark=_master(os.environ))


def _of_node_launcher(root: processes.Process, rank: int, variables: Mapping[str, str]) -> Launch:
    """DeepSpeed's, Lightning's, or a user's own."""
    node = _number(variables, "CROSS_RANK") or _number(variables, "NODE_RANK") or 0
    if "RANK" not in variables:
        doubt = "these ranks are on several nodes, with neither torchrun nor a scheduler" if node else None
        return Launch("rank variables", root.key, "", rank, doubt=doubt)
    launch = Launch("rank variables", root.key, variables.get("MASTER_PORT", "ranks"), rank, starter=root)
    has_remote_master = not variables.get("MASTER_ADDR", "localhost").startswith(("localhost", "127.", "::1"))
    if not (node or _has_other_nodes(variables) or ("NODE_RANK" in variables and has_remote_master)):
        return launch
    first_node = not node and rank == (_number(variables, "LOCAL_RANK") or 0)
    return replace(launch, several_nodes=True, first_node=first_node, mark=_master(variables))


def _has_other_nodes(variables: Mapping[str, str]) -> bool:
    world = _number(variables, "WORLD_SIZE") or 1
    here = _number(variables, "LOCAL_WORLD_SIZE") or _number(variables, "LOCAL_SIZE") or world
    return world > here or (_number(variables, "CROSS_SIZE") or 1) > 1


def _master(variables: Mapping[str, str]) -> str:
    return "/".join(variables.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE"))


def _spawned(parent: processes.Process, task: schedulers.Task) -> int:
    """How many ranks the parent starts. A forked child still has that call on its stack."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "torch.multiprocessing.spawn" and "nprocs" in frame.f_locals:
            return int(frame.f_locals["nprocs"])
    if (world := _number(os.environ, "WORLD_SIZE") or 0) > task.world_size:
        return world // task.world_size
    return sum("import spawn_main" in child.command() for child in parent.children()) or 1


def _rank_of_own_making() -> int | None:
    """The rank that a forked or multiprocessing child gave itself, as opposed to one that it inherited."""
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
