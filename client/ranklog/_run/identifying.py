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
    question: Question | None = None
    """A task of srun or mpirun may not know yet whether it is a rank or trains alone. The answer may change the id."""


def identify(plan: Plan) -> Identified:
    """Prepare RANKLOG_HOME, start its daemon, and agree on the id with the other ranks.

    On one node they agree through files in the home, and on several through a store that all the nodes reach. The
    first rank to propose an id wins, so none waits for another.
    """
    link = plan.route.link
    link.check_settings()
    # Only a head start: `Placement` chooses the daemon later, and the member starts it if that is still needed.
    prepare_home(link, start_daemon=not plan.launch.several_nodes)
    request = _request_of(plan)
    identity = run_ids.find(link, plan.launch, request)
    if not _may_train_alone(plan):
        return Identified(identity)
    first_guess, question = tasks.place(plan.launch, link.home, identity, request)
    return Identified(first_guess, question)


def _may_train_alone(plan: Plan) -> bool:
    """`srun` and `mpirun` start the ranks of one training in just the same way as several unrelated trainings."""
    if not plan.launch.is_srun_or_mpirun_task:
        return False
    if plan.arguments.rank is not None:  # the script says that it is a rank
        return False
    has_id = bool(plan.arguments.id or plan.id_from_environment)
    # Nodes with no directory in common join a run by address and id. They cannot ask each other, so they are ranks.
    joins_by_address_and_id = plan.launch.several_nodes and plan.route.link.address and has_id
    return not joins_by_address_and_id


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
        link.ensure_daemon_or_courier()  # with no address, that is the home's own daemon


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
    """It tells a retry of the same training from a new one."""
    try:
        settings = to_setting(config or {}, Limits.from_environment())
    except Exception:  # a user's object may raise anything, and that is counted when the config is recorded
        settings = None
    return claims.name_of(name, project, json.dumps(settings, sort_keys=True))
