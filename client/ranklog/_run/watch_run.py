"""The run that a rank under `ranklog run` has from its start, for as long as its launch has opened none of its own."""

import os
import threading
import time

from .._backends import choice
from .._base import SUPERVISED, claims, env, processes
from .._base.interception import WATCH
from .._capture import automatic
from .._contract.protocol import DEFAULT_PROJECT, Ending, RunSpec
from .._launch import detection, launchers, meetings, run_ids, wrapper
from .._launch.launch import Launch
from .._link.link import Link
from .._link.rendezvous import is_rendezvous, is_resolved
from .._spool.reading import Secrets
from .._vitals import native_stderr
from .member import Member
from .roles import JoinArgs, RunRef

_SLOW_TO_CAPTURE = "git", "packages"  # most launches soon open their own run, which records these

_lock = threading.RLock()
_member: Member | None = None
_is_over = False
_inherited: list[Member | None] = []
"""Kept alive, since collecting them would touch the parent's sockets."""


def after_fork() -> None:
    global _lock, _member, _is_over
    _inherited.append(_member)
    _lock = threading.RLock()
    _member = None
    _is_over = False


def is_wanted() -> bool:
    return (
        env.flag(WATCH) and env.text(SUPERVISED) is not None and (env.text("RANKLOG_MODE") or "").lower() != "disabled"
    )


def member() -> Member | None:
    return _member


def open_for(launch: Launch) -> None:
    global _member
    with _lock:
        if _member or _is_over:
            return
        link = Link.find()
        native_stderr.start_relay(link.home)
        found = choice.notifications(None)
        capture = tuple(kind for kind in automatic.choose(None) if kind not in _SLOW_TO_CAPTURE)
        ref = RunRef(_spec_for(launch, link, found), link.address, str(link.home.path), capture=capture)
        _member = Member(ref, JoinArgs(launch, Secrets(link.token, found.keys), quiet=True), None)
        _member.try_open()


def note_superseded() -> None:
    """The launch has a run of its own, though this rank is not in it yet."""
    if _member and (writer := _member.output.writer) and not writer.is_superseded:
        writer.is_superseded = True
        writer.report_now()


def leave() -> None:
    """This rank is in the launch's own run now. It does not wait for the daemon."""
    global _member, _is_over
    with _lock:
        note_superseded()
        left = _member
        _member = None
        _is_over = True
    if left is None or (writer := left.output.writer) is None:
        return
    left.close(Ending("finished", time.time()))
    link = left.link
    if link.address and is_rendezvous(link.address) and not is_resolved(link.home, link.address):
        writer.discard()  # no daemon has heard of it
    left.placement.leave(time.monotonic())


def has_wrappers_rank() -> bool:
    """Its rank's variables were set outside `ranklog run`, as for a pod. It may be a launcher, and no rank."""
    own = detection.signature(os.environ)
    for process in processes.ancestors():
        variables = process.first_environment()
        if variables.get(SUPERVISED) != os.environ[SUPERVISED]:
            return detection.signature(variables) == own
    return False


def _spec_for(launch: Launch, link: Link, found: choice.Found) -> RunSpec:
    job = os.environ[SUPERVISED]
    if launch.is_by_hand:
        launch = launchers.as_one_launch(launch, root=job)
    elif launch.several_nodes:
        launch = meetings.of(launch, link.home).launch
    id = claims.name_of("watched", launch.root, launch.group)[:12]
    given = None if wrapper.has_made_up_id() else env.text("RANKLOG_RUN_ID")
    return RunSpec(
        id=id,
        name=given[:256] if given else run_ids.name_for(id),
        project=DEFAULT_PROJECT,
        destinations=found.destinations,
        grace=env.seconds("RANKLOG_GRACE"),
        silent_after=env.seconds("RANKLOG_SILENT_AFTER"),
        stalled_after=env.seconds("RANKLOG_STALLED_AFTER"),
        job=job,
        publish=link.address is None and link.home.needs_copies(on_cluster=launch.is_on_cluster),
        only_watches=True,
    )
