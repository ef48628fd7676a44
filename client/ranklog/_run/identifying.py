"""Which run does a call of `init()` mean? Every rank of a launch finds the same answer by itself."""

import errno
import functools
import itertools
import json
from typing import Any, NamedTuple

from .._base import RanklogError, claims, is_locked
from .._contract.limits import Limits
from .._launch import run_ids, tasks
from .._launch.run_ids import Identity, Request
from .._launch.tasks import Question
from .._link.background import check_installed
from .._link.link import Link
from .._log.config import to_setting
from .plan import Plan

_unrecorded = itertools.count(1)


class Identified(NamedTuple):
    """The run that this process takes, at least for now."""

    identity: Identity
    rank_or_alone: Question | None = None
    """A task of srun or mpirun may not know yet whether it is a rank or trains alone. The answer may change the id."""


def identify(plan: Plan) -> Identified:
    """The ranks agree through files in the home, so this makes the home, and starts its daemon while it is there."""
    link = plan.route.link
    launch = plan.launch
    if link.address is not None:
        link.connect().close()  # a malformed token raises here, and not as a warning
    prepare_home(link, start_daemon=not launch.several_nodes)  # several nodes first elect one to have it
    request = _request_of(plan)
    identity = run_ids.find(link, launch, request)
    if not launch.is_task or plan.arguments.rank is not None:
        return Identified(identity)
    # Nodes with no directory in common join a run by a daemon's address and an id, and could not ask each other.
    if launch.several_nodes and link.address and (request.id or request.id_from_environment):
        return Identified(identity)
    return Identified(*tasks.place(launch, link.home, identity, request))


def unrecorded(plan: Plan) -> Identified:
    """For a run that is switched off. It touches no file."""
    id = plan.arguments.id or f"unrecorded-{next(_unrecorded)}"
    return Identified(
        Identity(id=id, name=plan.name or "unrecorded", project=plan.route.project, named=False, source="")
    )


def prepare_home(link: Link, *, start_daemon: bool) -> None:
    try:
        link.home.prepare()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # a full disk may pass, so training goes on
            advice = "set RANKLOG_HOME to a writable directory"
            raise RanklogError(f"cannot use {link.home.path}: {error}; {advice}") from None
    if start_daemon and link.address is None and not is_locked(link.home.daemon_lock):
        check_installed()
        link.ensure_adopter()  # which for a private home is its daemon


def _request_of(plan: Plan) -> Request:
    arguments = plan.arguments
    config = plan.interception.config if plan.interception else plan.config
    return Request(
        rank=plan.launch.rank if arguments.rank is None else arguments.rank,
        world_size=arguments.world_size,
        id=arguments.id,
        name=plan.name,
        project=plan.route.project,
        id_from_environment=plan.id_from_environment,
        tracker=plan.tracker,
        fingerprint=functools.partial(_fingerprint, plan.name, plan.route.project, config),
    )


def _fingerprint(name: str | None, project: str, config: Any) -> str:
    try:
        settings = to_setting(config or {}, Limits.from_environment())
    except Exception:  # a user's object may raise anything, and that is counted when the config is recorded
        settings = None
    return claims.name_of(name, project, json.dumps(settings, sort_keys=True))
