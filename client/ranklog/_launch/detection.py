"""Decides which launch a process belongs to, and as which rank. It reads nothing but its facts."""

import itertools
from collections.abc import Mapping

from msgspec.structs import replace

from .._base import RanklogError
from .._base.processes import Process
from .._contract.fields import MOST_RANKS
from . import schedulers, torchrun
from .facts import Facts, Fork, Signature, SpawnedChild
from .launch import BY_HAND, RANK_VARIABLES, Launch
from .ray_workers import RayWorker
from .schedulers import Task

Variables = Mapping[str, str]


def launch_of(facts: Facts) -> Launch:
    if facts.child:
        return _of_child(facts, facts.child)
    if facts.fork:
        return _of_bare_fork(facts, facts.fork)
    return _as_worker(facts) if facts.is_importing_main else _from_variables(facts, facts.process)


def signature(variables: Variables) -> Signature:
    # Some tools mean "not distributed" by -1.
    return tuple(None if variables.get(name) in ("", "-1") else variables.get(name) for name in RANK_VARIABLES)


def rank_in(values: Signature) -> str | None:
    """The value of RANK."""
    return values[RANK_VARIABLES.index("RANK")]


def master(variables: Variables) -> str:
    return "/".join(variables.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE"))


def _of_child(facts: Facts, child: SpawnedChild) -> Launch:
    own_rank = _rank_of_own_making(facts)
    # Children that torch did not spawn were started one by one, in the order of their ranks.
    index = own_rank if child.spawn_index is None else child.spawn_index
    if index is None or (own_rank is None and "TORCHELASTIC_RUN_ID" in facts.variables):
        return _as_worker(facts)
    parent = child.parent or facts.process
    group = f"spawn-{child.number - index}"  # equal within one spawn only
    launch = Launch("mp.spawn", parent.key, group, index if own_rank is None else own_rank, starter=parent)
    if (task := schedulers.task_of(facts, parent)) is None:
        return launch
    if own_rank is None and task.rank > 0:
        per_task = child.spawn_count or _spawned(facts, parent, task)
        launch = replace(launch, rank=task.rank * per_task + index, is_guess=True)
    return _under(task, launch, local_rank=child.spawn_index)


def _of_bare_fork(facts: Facts, fork: Fork) -> Launch:
    """A child that has a rank of its own is one of its parent's launch, as the parent itself may be."""
    rank = _rank_of_own_making(facts)
    if rank is None and not (fork.had_run or fork.had_group or fork.rank is not None):
        rank = _rank_set_by_script(facts)  # before it forked
    parent = fork.parent
    if rank is None or parent is None or "TORCHELASTIC_RUN_ID" in facts.variables:
        return _as_worker(facts)
    launch = _of_node_launcher(parent, rank, {**facts.variables, "RANK": str(rank)})
    if task := schedulers.task_of(facts, parent):
        return _under(task, launch, _number(facts.variables, "LOCAL_RANK"))
    return launch if launch.several_nodes else replace(launch, group="")


def _as_worker(facts: Facts) -> Launch:
    """The launch of the nearest ancestor that multiprocessing did not start."""
    origin = facts.process
    for origin, parent in itertools.pairwise(facts.family):
        command = origin.command()
        if command != parent.command() and "from multiprocessing." not in command:
            break
    launch = _from_variables(facts, origin)
    rank = facts.fork.rank if facts.fork else None
    return replace(launch, worker=True, rank=launch.rank if rank is None else rank)


def _from_variables(facts: Facts, process: Process) -> Launch:
    if facts.ray:
        return _of_ray(facts.ray)
    if actor := _of_ray_actor(facts):
        return actor
    is_torchrun = "TORCHELASTIC_RUN_ID" in facts.variables
    # Scripts set RANK for themselves, so only the variables of its start say that a launcher did.
    variables = facts.variables if is_torchrun else process.first_environment()
    own = signature(variables)
    others = (each for each in facts.ancestors if signature(each.first_environment()) != own)
    root = next(others, None) if any(own) else None
    task = schedulers.task_of(facts, root if is_torchrun and root else process)
    has_launcher_in_its_task = task and root and (is_torchrun or _has_own_launcher(facts, task, root, variables))
    if task and not has_launcher_in_its_task:
        return _as_task(facts, task)
    if not any(own):
        return Launch("script", process.key, rank=_rank_of_script(facts, process))

    rank = _number(variables, "RANK")
    if rank is None:  # Lightning sets no RANK
        rank = facts.group_rank or _number(variables, "LOCAL_RANK") or 0
    if is_torchrun and root:
        launch = _of_torchrun(root, rank, variables)
        return replace(launch, task=task) if launch.several_nodes else launch
    if root and (task or root.is_python()):
        launch = _of_node_launcher(root, rank, variables)
        return _under(task, launch, _number(variables, "LOCAL_RANK")) if task else launch
    # A shell starts one job after another, and nothing tells them apart.
    doubt = BY_HAND if (_number(variables, "WORLD_SIZE") or 1) > 1 else None
    return Launch("rank variables", process.key, rank=rank, doubt=doubt)


def _of_ray(worker: RayWorker) -> Launch:
    return Launch(
        "ray",
        worker.job,
        rank=worker.rank,
        world_size=worker.world_size,
        several_nodes=worker.world_size > worker.local_world_size,
        first_node=worker.rank == worker.local_rank,
        may_restart=worker.may_restart,
    )


def _of_ray_actor(facts: Facts) -> Launch | None:
    """One that its driver has given a rank, as in verl. The driver is known where it has started Ray itself."""
    rank = _number(facts.variables, "RANK") if facts.group_rank is None else facts.group_rank
    if rank is None or "RAY_RAYLET_PID" not in facts.variables or "TORCHELASTIC_RUN_ID" in facts.variables:
        return None
    above_ray = itertools.dropwhile(lambda each: str(each.pid) != facts.variables["RAY_RAYLET_PID"], facts.ancestors)
    driver = next(itertools.islice(above_ray, 1, None), None)
    if driver is None or not driver.is_python():
        return None
    return Launch("ray actor", driver.key, facts.variables.get("MASTER_PORT", "actors"), rank, starter=driver)


def _as_task(facts: Facts, task: Task) -> Launch:
    launch = Launch(
        task.launcher,
        task.key,
        rank=task.rank,
        restart=schedulers.requeues(facts.variables) if task.launcher == "srun" else 0,
        world_size=task.world_size,
        task=task,
        several_nodes=task.several_nodes,
        first_node=task.first_node,
        mark="" if task.is_unique else task.key,
    )
    rank = facts.group_rank
    size = facts.group_size
    if rank is None or size is None or not 1 < size < task.world_size:
        return launch
    # The tasks have formed several groups, and each is a launch. It is known by its first task.
    return replace(launch, root=f"{task.key}/from {task.rank - rank}", rank=rank, world_size=size, first_node=rank == 0)


def _has_own_launcher(facts: Facts, task: Task, root: Process, variables: Variables) -> bool:
    """Whether RANK was given inside the task. One that the batch script exported is the same in all tasks."""
    if _number(variables, "RANK") is None:
        return False
    has_more_ranks = (_number(variables, "WORLD_SIZE") or 0) > task.world_size
    return has_more_ranks or (root.is_python() and schedulers.is_same_task(root.first_environment(), facts.variables))


def _under(task: Task, launch: Launch, local_rank: int | None) -> Launch:
    """A later task whose ranks count from 0 runs a training of its own."""
    if task.rank > 0 and launch.rank == local_rank:
        return replace(launch, several_nodes=False, first_node=True, doubt=None, mark="")
    mark = "" if task.is_unique else task.key
    return replace(
        launch, task=task, doubt=None, mark=mark, several_nodes=task.several_nodes, first_node=task.first_node
    )


def _of_torchrun(agent: Process, rank: int, variables: Variables) -> Launch:
    restart = _number(variables, "TORCHELASTIC_RESTART_COUNT") or 0
    may_restart = restart < (_number(variables, "TORCHELASTIC_MAX_RESTARTS") or 0)
    launch = Launch("torchrun", agent.key, "", rank, restart=restart, may_restart=may_restart, starter=agent)
    if not (_has_other_nodes(variables) or torchrun.may_grow(agent, variables)):
        return launch
    first_node = not _number(variables, "GROUP_RANK")
    return replace(launch, several_nodes=True, first_node=first_node, mark=master(variables))


def _of_node_launcher(root: Process, rank: int, variables: Variables) -> Launch:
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
    return replace(launch, several_nodes=True, first_node=first_node, mark=master(variables))


def _has_other_nodes(variables: Variables) -> bool:
    world = _number(variables, "WORLD_SIZE") or 1
    here = _number(variables, "LOCAL_WORLD_SIZE") or _number(variables, "LOCAL_SIZE") or world
    return world > here or (_number(variables, "CROSS_SIZE") or 1) > 1


def _spawned(facts: Facts, parent: Process, task: Task) -> int:
    """How many ranks each task spawns."""
    if (world := _number(facts.variables, "WORLD_SIZE") or 0) > task.world_size:
        return world // task.world_size
    return sum("import spawn_main" in child.command() for child in parent.children()) or 1


def _rank_of_own_making(facts: Facts) -> int | None:
    """The rank that a forked or multiprocessing child gave itself, as opposed to one that it inherited."""
    if facts.given_rank is not None:
        return facts.given_rank
    if facts.group_rank is not None and not (facts.fork and facts.fork.had_group):
        return facts.group_rank
    inherited = facts.fork.variables if facts.fork else signature(facts.process.first_environment())
    return _number(facts.variables, "RANK") if facts.variables.get("RANK") != rank_in(inherited) else None


def _rank_set_by_script(facts: Facts) -> int | None:
    given = facts.variables.get("RANK", "")
    return int(given) if given.isdecimal() and given != facts.process.first_environment().get("RANK") else None


def _rank_of_script(facts: Facts, process: Process) -> int:
    """A script that has forked the other ranks need not be rank 0 itself."""
    if facts.group_rank is not None:
        return facts.group_rank
    rank = _rank_set_by_script(facts) if process == facts.process else None
    return rank if rank and any(child.command() == process.command() for child in process.children()) else 0


def _number(variables: Variables, name: str) -> int | None:
    value = variables.get(name, "").strip()
    if value in ("", "-1"):
        return None
    if not value.isdecimal() or (name.endswith("RANK") and int(value) >= MOST_RANKS):
        raise RanklogError(f"the environment variable {name} is {value!r}, which is no rank or count; unset it")
    return int(value)
