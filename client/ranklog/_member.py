"""This process's part in each run: its role, its writer, and how it leaves."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any, cast

from . import _exit, _handover, _launch, _rendezvous, _untraced, _vendors
from ._encoder import Encoder
from ._errors import RanklogError, UnreachableError, warn_once
from ._home import Home
from ._link import Link
from ._observer import Observer
from ._output import Output, warn_unwritable
from ._protocol import Ending, Grant, Hello, History, Host, Latest, RequestStop, ShowRun
from ._records import RowValue
from ._roles import Joining, Ticket, nearest_elder, take_seat
from ._settings import Limits, exit_wait, flag, token
from ._spool import Secrets, Spool
from ._views import Row, RunDetail
from ._writer import Writer

COMMIT_WAIT = 5.0
_READ_WAIT = 30.0
_HELPER_WAIT = 1.0  # whoever adopts its spool finishes the work
_UNWOUND = "_ranklog_finished_during"


members: dict[str, Member] = {}
_inherited: dict[str, Member] = {}
substitute: type[Member] | None = None
"""Takes the place of Member while `ranklog.testing` captures."""


def _reset_after_fork() -> None:
    _inherited.update(members)  # kept alive: collecting them would touch the parent's sockets
    members.clear()


os.register_at_fork(after_in_child=_reset_after_fork)


def member_of(ticket: Ticket, joining: Joining | None = None) -> Member:
    """Of those that make one at the same moment, the first to finish wins. A member holds nothing until it opens."""
    member = members.get(ticket.key)
    if member is None:
        member = members.setdefault(ticket.key, (substitute or Member)(ticket, joining))
    elif joining and member.finished:
        members[ticket.key] = member = (substitute or Member)(ticket, joining)
    _exit.watch(_on_failure, _on_exit)
    _untraced.tell_torch()
    return member


class Member:
    def __init__(self, ticket: Ticket, joining: Joining | None) -> None:
        self.ticket = ticket
        forebear = _inherited.get(ticket.key)
        self.config: dict[str, Any] = dict(forebear.config if forebear else ticket.config)
        self.summary: dict[str, Any] = {}
        self.definitions: dict[str, dict[str, Any]] = dict(forebear.definitions if forebear else ticket.definitions)
        self.finished = False
        self._observer: Observer | None = None
        self.closed: list[Writer] = []
        self._limits = Limits.from_environment()
        self.output = Output(self.open_writer, self._limits, strict=flag("RANKLOG_STRICT"))
        self.encoder = Encoder(self.output)
        self.encoder.set_axes(self.definitions)
        self._successor: Member | None = None
        """The run that the process has moved on to, leaving this one open."""
        self._opening = threading.RLock()
        self._is_opening = False
        self._launch = joining.launch if joining else _launch.detect()
        self._given_world_size = (joining.world_size if joining else None) or self._launch.world_size
        self._publishing: threading.Thread | None = None
        self._retry_at = 0.0

        home = Home(Path(ticket.home))
        address = ticket.address
        self._meets = address is None and self._launch.shares_a_store and not (ticket.disabled or substitute)
        if self._meets:
            address = _rendezvous.address_for(ticket.spec.id, self._launch.root)
        elder = None if ticket.disabled else nearest_elder(Link(home, address), ticket.spec.id)
        self.seat = take_seat(ticket, self._launch, joining, elder[1].hello if elder else None)
        if self.seat.role == "helper" and forebear:
            self.seat = self.seat._replace(rank=forebear.seat.rank)
        self._spec = ticket.spec if joining or forebear or elder else _vendors.as_allowed_here(ticket.spec)
        self._secrets = joining.secrets if joining else _find_secrets(ticket, forebear, elder[0] if elder else None)
        self.encoder.secrets = self._secrets.texts
        self.link = Link(home, address, self._secrets.token)

    @property
    def world_size(self) -> int:
        writer = self.output.writer or (self.closed[0] if self.closed else None)
        found = (writer and writer.world_size) or self._given_world_size or _launch.world_size()
        return max(found or 1, self.seat.rank + 1)

    @property
    def stop_requested(self) -> bool:
        writer = self.output.writer
        return bool(writer and writer.stop_requested) or any(closed.stop_requested for closed in self.closed)

    @property
    def shielded(self) -> bool:
        return bool(self.output.writer and self.output.writer.shielded)

    def open_writer(self, *, greeting: bool = False) -> Writer | None:
        """None if that would mean waiting on the main thread, where a signal handler may be the caller."""
        if not self._opening.acquire(blocking=threading.current_thread() is not threading.main_thread()):
            return None
        try:
            if self._is_opening or self.output.writer:  # a handler or a finalizer has interrupted the lines below
                return self.output.writer
            self._is_opening = True
            try:
                return self._open(greeting=greeting)
            finally:
                self._is_opening = False
        finally:
            self._opening.release()
            if self.output.writer:
                self.output.write_early()

    def _open(self, *, greeting: bool) -> Writer:
        if time.monotonic() < self._retry_at:
            raise OSError(errno.ENOSPC, "no spool could be made")
        if self.finished:
            name = self.ticket.spec.name
            warn_once(self.ticket.key, f"the run {name} got values after finish(); they are added to it")
        hello = Hello(
            writer=os.urandom(8).hex(),
            run=self._spec,
            role="helper" if self.finished else self.seat.role,
            rank=self.seat.rank,
            host=socket.gethostname(),
            pid=os.getpid(),
            started=time.time(),
            launcher=self._launch.launcher,
            parent=self.seat.parent,
            node=self._launch.node,
            generation=self._launch.generation,
            may_restart=self._launch.may_restart,
        )
        try:
            self.output.writer = writer = self._make_writer(hello, self.output.dropped, greeting=greeting)
        except OSError:
            self._retry_at = time.monotonic() + 1
            raise
        self.link.ensure_adopter()
        if hello.role == "rank" and self._meets and self.link.address is None:
            run = hello.run.id
            self._publishing = _rendezvous.publish(run, lambda on: self.link.ask(Host(run, cast(Any, on)), Grant))
        if hello.role == "rank":
            self._observer = Observer(self.output, writer, self.link.home, self.ticket.capture, self._secrets)
        return writer

    def join(self) -> None:
        """Open the writer, and raise a refusal that comes at once. Nothing of this member is left then."""
        fresh = self.output.writer is None
        if (writer := self.try_open(greeting=True)) and fresh and (refusal := writer.handshake()):
            del members[self.ticket.key]
            if self._observer:
                self._observer.stop()
            writer.discard()
            raise refusal
        self._come_back()
        if not self.ticket.guest:
            for earlier in [member for member in members.values() if member is not self]:
                earlier._move_on(self)

    def shield(self, shielded: bool) -> None:
        """For an adapter, which knows better than the order of `init()` calls whose work is under way."""
        self._successor = None
        if writer := self.output.writer:
            writer.shield(shielded)

    def _move_on(self, successor: Member) -> None:
        """Until this run is used again, a failure of the process is not its own."""
        if (writer := self.output.writer) and not writer.shielded:
            self._successor = successor
            writer.shield(True)
            self.encoder.on_next_use(self._come_back)

    def _come_back(self) -> None:
        if self._successor:
            self.shield(False)

    def try_open(self, *, greeting: bool = False) -> Writer | None:
        if not self.ticket.disabled and not self.finished:
            try:
                self.open_writer(greeting=greeting)
            except (OSError, RanklogError) as error:
                warn_unwritable(error)
        return self.output.writer

    def flush(self, timeout: float, *, patient: bool = True) -> bool:
        deadline = time.monotonic() + timeout
        if self.ticket.disabled:
            return True
        with self._opening:  # another thread may be at it
            writer = self.try_open()
        writers = [*self.closed, writer] if writer else self.closed
        return bool(writers) and all(each.flush(deadline - time.monotonic(), patient=patient) for each in writers)

    def latest(self) -> dict[str, RowValue]:
        return self._catch_up().ask(Latest(self.ticket.spec.id), dict[str, RowValue])

    def summary_value(self, key: str) -> Any:
        """A key's last value, or else what another process or attempt set. Raises KeyError if there is neither."""
        link, run = self._catch_up(patient=False), self.ticket.spec.id
        latest = link.ask(Latest(run, whole=True), dict[str, RowValue])
        return latest[key] if key in latest else link.ask(ShowRun(run), RunDetail).summary[key]

    def history(
        self,
        key: str,
        rank: int | None = None,
        after: int | None = None,
        *,
        closed: bool = False,
        attempt: int | None = None,
    ) -> list[Row]:
        return list(self._catch_up().history(History(self.ticket.spec.id, key, rank, after, closed, attempt)))

    def request_stop(self) -> None:
        self._catch_up().ask(RequestStop(self.ticket.spec.id), bool)
        self.flush(COMMIT_WAIT)  # the acknowledgement brings the flag back

    def _catch_up(self, *, patient: bool = True) -> Link:
        if not self.flush(_READ_WAIT, patient=patient):
            raise UnreachableError(
                f"cannot read the run {self.ticket.spec.id}: the daemon has not taken this process's values"
            )
        self.link.collect_orphans(self.ticket.spec.id)
        return self.link

    def finish(self, ending: Ending, *, wait: bool = False) -> None:
        deadline = self.close(ending)
        for outer in [member for member in members.values() if member._successor is self]:
            outer._come_back()  # as a sweep's own run does, between its trials
        # In a `finally`, nothing tells yet whether the exception in flight will end the process.
        if ending.kind == "finished" and (error := sys.exc_info()[1]) is not None and self.closed:
            vars(error).setdefault(_UNWOUND, []).append(self.closed[0].hello.writer)
        self.wait_closed(deadline)
        if wait and not self.ticket.disabled:
            _handover.wait_for_delivery(self.link, self.ticket.spec.id, exit_wait())

    def close(self, ending: Ending) -> float:
        """Return the deadline for the daemon's commit."""
        deadline = time.monotonic() + (_HELPER_WAIT if self.seat.role == "helper" else COMMIT_WAIT)
        with self._opening:
            if self.seat.role == "rank":
                self.try_open()
            self.finished = True
            if self._observer:
                self._observer.stop()
            dropped: Counter[str] = Counter()
            writer, self.output.writer = self.output.writer, None
            if writer:
                self.output.dropped = dropped
                self.closed.append(writer)
        if writer:
            writer.close(ending, deadline)
        return deadline

    def wait_closed(self, deadline: float) -> None:
        if self._publishing:
            self._publishing.join(max(0.0, deadline - time.monotonic()))
        for writer in self.closed:
            writer.wait_closed(deadline)

    def amend(self, ending: Ending) -> None:
        """The exception that was in flight at `finish()` has ended the process after all."""
        writer = self.closed[0]
        writer.amend(ending)
        if writer.flush(COMMIT_WAIT) and writer.done:
            self.closed[0] = writer = self._make_writer(writer.hello, writer.dropped, writer.next_segment)
            writer.close(ending, time.monotonic())

    def _make_writer(
        self, hello: Hello, dropped: Counter[str], first_segment: int = 0, *, greeting: bool = False
    ) -> Writer:
        return Writer(
            hello,
            self.link,
            self._secrets,
            cap=self._limits.spool_bytes,
            world_size=self._given_world_size,
            dropped=dropped,
            serials=lambda: self.output.serials,
            first_segment=first_segment,
            greeting=greeting,
        )


def _find_secrets(ticket: Ticket, forebear: Member | None, elder: Spool | None) -> Secrets:
    """A handle carries none, so they come from the process that made it, or else from the environment."""
    if forebear:
        return forebear._secrets
    secrets = elder.secrets() if elder else Secrets()
    online = {name: {"base_url": to.url} for name, to in ticket.spec.backends.items() if not to.offline}
    keys = _vendors.find(cast(Any, online), None).keys
    return Secrets(secrets.token or token(), keys | secrets.keys)


def _on_failure(ending: Ending) -> None:
    for member in list(members.values()):
        if (writer := member.output.writer) and not member.shielded:
            writer.note_ending(ending)


def _on_exit(ending: Ending, error: BaseException | None) -> None:
    unwound: list[str] = []
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        unwound += vars(error).get(_UNWOUND, [])
        error = error.__context__
    present = [member for member in members.values() if not member.ticket.disabled]
    for member in present:
        if ending.kind == "failed" and member.closed and member.closed[0].hello.writer in unwound:
            with contextlib.suppress(OSError):
                member.amend(ending)
    deadlines = [member.close(_exit.ending_of(None) if member.shielded else ending) for member in present]
    for member, deadline in zip(present, deadlines, strict=True):
        member.wait_closed(deadline)
    _handover.before_exit([(m.link, m.closed[0].hello) for m in present if m.closed], ending)
