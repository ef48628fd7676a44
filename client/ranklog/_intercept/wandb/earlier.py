"""What there is of a run before this `init()`: in the journal, and on W&B.

An id belongs to its project there, and to a whole account here. So the first project to use an id has it as it is,
and any other as ID@PROJECT.
"""

import json
import os
import socket
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import structs

from ..._backends.wandb_questions import Known
from ..._base import RanklogError, claims, shorten, suppress, until, warn_once
from ..._contract.queries import ShowRun
from ..._contract.views import RunDetail
from ..._launch import launchers, meetings, schedulers
from ..._launch.stores import LaunchStore
from ..._link.link import Link
from . import summary
from .asking import Vendor

_FIRST_NODE_WAIT = 10.0
_BRIEF_WAIT = 2.0
"""For W&B, where training can do without its answer."""
_LONG_WAIT = 20.0
"""Where only W&B can know the run that the script resumes."""


@dataclass(kw_only=True)
class Earlier:
    """A new run has only its `id`, if that."""

    id: str | None
    """Ours."""
    exists: bool | None = False
    """None if W&B was not heard, and the journal does not have it."""
    next_step: int = 0
    entity: str | None = None
    saves_code: bool = False
    name: str | None = None
    notes: str | None = None
    tags: tuple[str, ...] = ()
    config: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    is_secondhand: bool = False
    """The first node has told only the first three fields, since the job's store is open to others."""


def look_up(id: str | None, project: str, vendor: Vendor | None, *, resumes: bool) -> Earlier:
    link = Link.find()
    launch = launchers.detect()
    store = meetings.of(launch, link.home).store if link.address is None and launch.several_nodes else None
    key = f"earlier/{schedulers.requeues()}/{launch.restart}/{id}/{project}"
    if store and not launch.first_node:  # which has the daemon
        return _from_first_node(store, key, id) if id else Earlier(id=None, is_secondhand=True)
    found = _ask(link, id, project, vendor, resumes=resumes and id is not None)
    if store and id:
        store.agree(key, json.dumps([found.id, found.exists, found.next_step]))
    return found


def completed(earlier: Earlier, link: Link, vendor: Vendor | None, *, resumes: bool) -> Earlier:
    """Once a rank of another node has joined the run, it can ask the daemon itself."""
    resumes = resumes and bool(earlier.exists)
    stored = _find(link, earlier.id) if earlier.id and resumes else None
    found = _of_journal(stored) if stored else Earlier(id=earlier.id)
    if vendor and (known := vendor.about_run(resumes=resumes, attempts=0, wait=_BRIEF_WAIT)):
        found = _with_vendors(found, known, is_journal_ahead=False)
    return replace(found, exists=earlier.exists, next_step=earlier.next_step)


def _from_first_node(store: LaunchStore, key: str, id: str) -> Earlier:
    until(lambda: store.look_up(key), _FIRST_NODE_WAIT)
    ours, exists, next_step = json.loads(store.look_up(key) or json.dumps([id, None, 0]))
    return Earlier(id=ours, exists=exists, next_step=next_step, is_secondhand=True)


def _ask(link: Link, id: str | None, project: str, vendor: Vendor | None, *, resumes: bool) -> Earlier:
    with suppress(OSError):
        link.home.prepare()
    ours, stored = _in_journal(link, id, project) if id else (None, None)
    found = _of_journal(stored) if stored else Earlier(id=ours)
    if vendor is None or (vendor.destination.owner and not resumes):
        return found
    view = stored.backends.get("wandb") if stored else None
    is_late = stored is not None and _is_under_way_without_us(stored)
    if view and view.error:  # the daemon knows already that W&B does not answer
        wait = 0.0
    elif resumes and not stored:
        wait = _LONG_WAIT
    else:
        wait = _BRIEF_WAIT
    vendor = replace(vendor, run=ours or "new", destination=structs.replace(vendor.destination, id=id))
    known = vendor.about_run(resumes=resumes, attempts=stored.attempts - is_late if stored else 0, wait=wait)
    if known is None:
        if resumes and not stored:
            warn_once(id, f"W&B does not tell what it has of the run {id}. Training goes on; its rows will follow any.")
        return replace(found, exists=found.exists or None)
    # The peers' answer is gone, as after a restart of the daemon, and W&B may have this attempt's own rows by now.
    if stored and is_late and stored.attempt_list and known.asked > stored.attempt_list[-1].started:
        known.run = None
    return _with_vendors(found, known, is_journal_ahead=view is not None and view.state != "delivered")


def _with_vendors(ours: Earlier, known: Known, *, is_journal_ahead: bool) -> Earlier:
    found = replace(ours, entity=known.entity, saves_code=known.saves_code)
    if (run := known.run) is None:
        return found
    config = {key: value for key, value in json.loads(run.config).items() if key not in ("_wandb", "_ranklog")}
    last = {key: value for key, value in json.loads(run.summary).items() if not key.startswith(("_wandb", "ranklog/"))}
    found.exists = True
    found.next_step = max(ours.next_step, run.next_step)
    if is_journal_ahead and ours.exists:
        found.config = config | ours.config
        found.summary = last | ours.summary
    else:
        found.config = ours.config | config
        found.summary = last
        found.name = run.name
        found.notes = run.notes
        found.tags = tuple(run.tags)
    return found


def _in_journal(link: Link, id: str, project: str) -> tuple[str, RunDetail | None]:
    stored = _find(link, id)
    claimed = claims.look_up(link.home, ("run", id, *filter(None, [link.account])))
    known_project = project
    if stored:
        known_project = stored.project
    elif claimed:
        _name, known_project = claimed
    if known_project != project:
        id = shorten(f"{id}@{project}", 128)
        stored = _find(link, id)
    return id, stored


def _of_journal(run: RunDetail) -> Earlier:
    if not _is_under_way_without_us(run):
        has_history = run.next_step > 0 or run.state != "running"
        next_step = run.next_step
    else:
        last_steps = [attempt.step for attempt in run.attempt_list[:-1] if attempt.step is not None]
        has_history = run.attempts > 1
        next_step = max(last_steps, default=-1) + 1
    if not has_history:
        return Earlier(id=run.id)
    return Earlier(
        id=run.id,
        exists=True,
        next_step=next_step,
        name=run.name,
        notes=run.notes,
        tags=run.tags,
        config=run.config,
        summary=summary.of_journal(run),
    )


def _is_under_way_without_us(run: RunDetail) -> bool:
    """This rank is late for the attempt that its peers have begun, so what they have logged is no earlier history."""
    rank = launchers.current_rank()
    others = (view.rank for view in run.ranks if (view.host, view.pid) != (socket.gethostname(), os.getpid()))
    return run.state == "running" and rank not in others


def _find(link: Link, id: str) -> RunDetail | None:
    with suppress(RanklogError, OSError):
        link.collect_orphans(id)
        run = link.ask(ShowRun(id), RunDetail)
        if run.id == id:  # a name or a prefix finds a run too
            return run
    return None
