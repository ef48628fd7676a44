"""Gives every rank of a launch the same run id and name, with no daemon and no collective."""

import functools
import itertools
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from .._base import SUPERVISED, RanklogError, Setting, claims, digest, env, processes, warn_once
from .._contract.protocol import DEFAULT_PROJECT
from .._link.link import Link
from .._link.stores import FileStore
from . import meetings, schedulers
from .launchers import Launch
from .meetings import Agree

_ADJECTIVES = (
    "amber", "bold", "brisk", "calm", "clear", "crisp", "deep", "eager", "early", "fair", "fresh", "gentle", "golden",
    "keen", "light", "lively", "lucid", "mellow", "misty", "noble", "polar", "quick", "quiet", "rapid", "royal",
    "silver", "solar", "steady", "sunny", "swift", "vivid", "warm",
)  # fmt: skip
_NOUNS = (
    "aspen", "basin", "birch", "brook", "canyon", "cedar", "cliff", "cloud", "coast", "coral", "delta", "dune", "fern",
    "field", "fjord", "forest", "glade", "harbor", "island", "lagoon", "lake", "maple", "meadow", "mesa", "moss",
    "peak", "pine", "reef", "ridge", "river", "tundra", "valley",
)  # fmt: skip

_MOST_RESTARTS = 2**20

_opened: Counter[tuple[str, str]] = Counter()
"""How many runs this process has opened, by launch."""


class Identity(NamedTuple):
    """The id, name and project on which a launch's ranks have agreed."""

    id: str
    name: str
    project: str
    named: bool
    source: str
    """How it was found, for the line that rank 0 prints."""


def find(
    link: Link,
    launch: Launch,
    rank: int,
    id: str | None,
    name: str | None,
    project: str,
    launch_name: Setting | None,
    tracker: str | None = None,
) -> Identity:
    meeting = meetings.of(launch, link.home)
    agree, is_renamed, launch = meeting.agree, meeting.root != launch.root, meeting.launch
    if tracker:  # one rank may use a tracker that the others do not, so each tracker's runs are counted apart
        launch = replace(launch, group=f"{launch.group}/{tracker}")
    # An id means one run only within one account of one daemon.
    scope = (link.account,) if link.account else ()
    if id is not None:
        return _by_id(agree, launch, scope, Setting(id, "its id"), name, project)

    _opened[launch.root, launch.group] += 1
    k = _opened[launch.root, launch.group]
    if launch_name and launch_name.value == env.text(SUPERVISED):  # each node's `ranklog run` has made one up
        launch_name = launch_name._replace(value=agree(("wrapper", launch.root), [launch_name.value])[0])
    if launch_name:
        n = _ordinal(agree, launch, k)
        if n == 1 and launch_name.source != "RANKLOG_RUN_ID":  # a vendor's id means that very run, whatever its name
            return _by_id(agree, launch, scope, launch_name, name, project)
        base, source = launch_name.value if n == 1 else f"{launch_name.value}-{n}", launch_name.source
    else:
        base, source = claims.name_of(launch.root, launch.group, k)[:12], launch.launcher
        if launch.mark:
            meeting.tickets[base] = f"{launch.group}#{k}"
        if is_renamed and not (meeting.store or launch.task) and schedulers.slurm_job():
            # A requeue may land on another node, and a name that has changed by then means other work.
            agree = functools.partial(meetings.agree_in, FileStore(launch.root))
            launch = replace(launch, restart=schedulers.requeues() * _MOST_RESTARTS + launch.restart)
        if launch.doubt:
            warn_once(
                "doubt",
                f"{launch.doubt}, so they cannot find each other and will open separate runs. "
                "Give them one RANKLOG_RUN_ID and, across nodes, one RANKLOG_ADDRESS.",
            )

    # A rank that has been in this run before may come back only as a restart of the same work.
    restartable = bool(launch_name) or launch.launcher in ("torchrun", "ray")
    holder = [name, project, None if restartable else processes.current().key]
    # srun's nodes may have no claims in common, and could not agree that a name has changed.
    epoch, continues = schedulers.requeues(), launch.launcher == "srun"
    id = base
    for variant in itertools.count(1):
        id = base if variant == 1 else f"{base}-r{variant}"
        first_name, first_project, restart = agree(("launch", id, *scope), [name, project, launch.restart])
        stale = not continues and restart < launch.restart and (first_name, first_project) != (name, project)
        if launch.worker or (not stale and agree(("seat", id, rank, epoch, *scope), holder) == holder):
            break
    chosen = agree(("chosen", launch.root, launch.group, launch.restart, k), [id, first_name, first_project])
    if launch.worker:  # it follows its rank
        id, first_name, first_project = chosen
    elif id != base and launch_name:
        warn_once(
            id, f"the run {base!r} had another name or project, so this is a new run, {id!r}. To continue it, pass id=."
        )
    return Identity(id, first_name or _name_for(id), first_project, first_name is not None, source)


def start_over() -> None:
    """The process goes on to another launch, or to a restart of this one."""
    _opened.clear()


def _by_id(
    agree: Agree, launch: Launch, scope: tuple[str, ...], given: Setting, name: str | None, project: str
) -> Identity:
    id, source = given
    name, project = agree(("name", id, launch.root, launch.group, launch.restart, *scope), [name, project])
    first_name, first_project = agree(("run", id, *scope), [name or _name_for(id), project])
    if project not in (first_project, DEFAULT_PROJECT):
        origin = "" if source == "its id" else f" from {source}"
        raise RanklogError(
            f"the run {id!r}{origin} belongs to the project {first_project!r}; choose another id for {project!r}"
        )
    return Identity(id, name or first_name, first_project, name is not None, source)


def _ordinal(agree: Agree, launch: Launch, k: int) -> int:
    """Number the runs of a named launch, across all the spawns of its root."""
    mine = [launch.group, k]
    return next(n for n in itertools.count(k) if agree(("ordinal", launch.root, n), mine) == mine)


def _name_for(id: str) -> str:
    first, second, third = digest(id.encode())[:3]
    return f"{_ADJECTIVES[first % len(_ADJECTIVES)]}-{_NOUNS[second % len(_NOUNS)]}-{third % 100}"
