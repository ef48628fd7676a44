"""Gives every rank of a launch the same run id and name, with no daemon and no collective."""

import functools
import itertools
import json
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from .._base import RanklogError, Setting, claims, digest, processes, warn_once
from .._contract.protocol import DEFAULT_PROJECT
from .._link import rendezvous
from .._link.link import Link
from .launchers import Launch

Agree = Callable[[tuple[object, ...], list[Any]], list[Any]]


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
    link: Link, launch: Launch, rank: int, id: str | None, name: str | None, project: str, launch_name: Setting | None
) -> Identity:
    agree: Agree = functools.partial(claims.agree, link.home)
    if launch.shares_a_store:
        # Nodes count restarts apart, so only what the store says is the same on all.
        agree, launch = (
            _agree_in_store,
            replace(launch, root=rendezvous.agree("launch", os.urandom(16).hex()), restart=0),
        )
    # An id means one run only within one account of one daemon.
    scope = (link.account,) if link.account else ()
    if id is not None:
        return _by_id(agree, launch, scope, Setting(id, "its id"), name, project)

    _opened[launch.root, launch.group] += 1
    k = _opened[launch.root, launch.group]
    if launch_name:
        n = _ordinal(agree, launch, k)
        if n == 1 and launch_name.source != "RANKLOG_RUN_ID":  # a vendor's id means that very run, whatever its name
            return _by_id(agree, launch, scope, launch_name, name, project)
        base, source = launch_name.value if n == 1 else f"{launch_name.value}-{n}", launch_name.source
    else:
        base, source = claims.name_of(launch.root, launch.group, k)[:12], launch.launcher
        if launch.doubt:
            warn_once(
                "doubt",
                f"{launch.doubt}, so they cannot find each other and will open separate runs. "
                "Give them one RANKLOG_RUN_ID and, across nodes, one RANKLOG_ADDRESS.",
            )

    # A rank that has been in this run before may come back only as a restart of the same work.
    restartable = bool(launch_name) or launch.launcher == "torchrun"
    holder = [name, project, None if restartable else processes.current().key]
    # Nodes with no claims in common could not agree that a name has changed, so a requeue always continues.
    epoch = launch.restart if launch.launcher == "srun" else 0
    id = base
    for variant in itertools.count(1):
        id = base if variant == 1 else f"{base}-r{variant}"
        first_name, first_project, restart = agree(("launch", id, *scope), [name, project, launch.restart])
        stale = not epoch and restart < launch.restart and (first_name, first_project) != (name, project)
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


def _agree_in_store(key: tuple[object, ...], offer: list[Any]) -> list[Any]:
    return list(json.loads(rendezvous.agree(claims.name_of(*key), json.dumps(offer))))


def _name_for(id: str) -> str:
    first, second, third = digest(id.encode())[:3]
    return f"{_ADJECTIVES[first % len(_ADJECTIVES)]}-{_NOUNS[second % len(_NOUNS)]}-{third % 100}"
