"""Finds out what started this process, and what it knows of its ranks."""

import os
import sys
import traceback
from typing import Any

from msgspec.structs import replace

from .._base import RanklogError, processes
from .._contract.fields import MOST_RANKS
from . import detection, ray_workers
from .facts import Facts, Fork, SpawnedChild
from .launch import Launch

_fork: Fork | None = None
_forked_by = 0
_forked_in: object = None
"""The parent's pid, and the multiprocessing child that the parent was, if any."""


def after_fork(*, had_run: bool) -> None:
    global _fork, _forked_by, _forked_in
    process = _multiprocessing_child()
    inherited = _fork.rank if _fork and (process is None or process is _forked_in) else None
    given = os.environ.get("RANK", "")
    has_changed = _fork is not None and given != detection.rank_in(_fork.variables)
    chosen = int(given) if has_changed and given.isdecimal() else None
    ranks = group_rank(), chosen, inherited, _spawn_index(process)
    _forked_by = os.getppid()
    _forked_in = process
    _fork = Fork(
        parent=None,
        rank=next((rank for rank in ranks if rank is not None), None),
        variables=detection.signature(os.environ),
        had_group=group_rank() is not None,
        had_run=had_run,
    )


def detect(given_rank: int | None = None) -> Launch:
    return detection.launch_of(facts(given_rank))


def facts(given_rank: int | None = None) -> Facts:
    process = _multiprocessing_child()
    is_child = process is not None and process is not _forked_in
    return Facts(
        variables=os.environ,
        family=[processes.current(), *processes.ancestors()],
        given_rank=given_rank,
        group_rank=group_rank(),
        group_size=_group_fact("get_world_size"),
        ray=ray_workers.find(),
        fork=_fork and _fork._replace(parent=processes.find(_forked_by)),
        child=_as_child(process) if is_child else None,
        is_importing_main=is_importing_main(),
    )


def as_one_launch(launch: Launch, root: str) -> Launch:
    """For ranks that were started by hand under one `root`. Those that form a group have its master in common."""
    return replace(launch, root=root, group=detection.master(processes.current().first_environment()), doubt=None)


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
    if size is None and given.isdecimal() and any(detection.signature(os.environ)):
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


def _as_child(process: Any) -> SpawnedChild:
    count = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "torch.multiprocessing.spawn" and "nprocs" in frame.f_locals:
            count = int(frame.f_locals["nprocs"])
            break
    return SpawnedChild(processes.find(process._parent_pid), process._identity[-1], _spawn_index(process), count)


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
