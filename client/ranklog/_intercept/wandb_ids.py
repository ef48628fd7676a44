"""Finds the run that a W&B id means. An id belongs to its project there, and to a whole account here."""

import contextlib
import json
import os
import socket
from typing import Any, NamedTuple

from .._base import RanklogError, claims, shorten, until
from .._contract.queries import ShowRun
from .._contract.views import RunDetail
from .._launch import launchers, meetings, schedulers
from .._link.link import Link

_FIRST_NODE_WAIT = 10.0


class Earlier(NamedTuple):
    """Our id for the run, and what its journal holds so far."""

    id: str | None
    exists: bool = False
    next_step: int = 0
    config: dict[str, Any] = {}


def look_up(id: str, project: str) -> Earlier:
    """The first project to use an id has it as it is, and any other as ID@PROJECT."""
    link, launch = Link.find(), launchers.detect()
    if link.address is not None or not launch.several_nodes or not (store := meetings.of(launch, link.home).store):
        return _ask(link, id, project)
    key = f"earlier/{schedulers.requeues()}/{id}/{project}"  # the first node has the daemon
    if launch.first_node:
        found = _ask(link, id, project)
        store.agree(key, json.dumps(found[:3]))
        return found
    until(lambda: store.look_up(key), _FIRST_NODE_WAIT)
    return Earlier(*json.loads(store.look_up(key) or json.dumps([id])))


def _ask(link: Link, id: str, project: str) -> Earlier:
    run = _find(link, id)
    claimed = claims.look_up(link.home, ("run", id, *filter(None, [link.account])))
    if (run.project if run else claimed[1] if claimed else project) != project:
        run = _find(link, id := shorten(f"{id}@{project}", 128))
    if run is None:
        return Earlier(id)
    if not _is_under_way_without_us(run):
        has_history = run.next_step > 0 or run.state != "running"
        return Earlier(id, True, run.next_step, run.config) if has_history else Earlier(id)
    if run.attempts == 1:
        return Earlier(id)
    last_steps = [attempt.step for attempt in run.attempt_list[:-1] if attempt.step is not None]
    return Earlier(id, True, max(last_steps, default=-1) + 1, run.config)


def _is_under_way_without_us(run: RunDetail) -> bool:
    """This rank is late for the attempt that its peers have begun, so what they have logged is no earlier history."""
    rank = launchers.current_rank()
    others = (view.rank for view in run.ranks if (view.host, view.pid) != (socket.gethostname(), os.getpid()))
    return run.state == "running" and rank not in others


def _find(link: Link, id: str) -> RunDetail | None:
    with contextlib.suppress(RanklogError, OSError):
        link.home.prepare()
        link.collect_orphans(id)
        if (run := link.ask(ShowRun(id), RunDetail)).id == id:  # a name or a prefix finds a run too
            return run
    return None
