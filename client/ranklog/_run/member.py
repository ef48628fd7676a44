"""This process's part in one run: its role, its writer, and how it leaves."""

from __future__ import annotations

import errno
import os
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from msgspec import structs

from .._backends import choice
from .._base import Home, RanklogError, UnreachableError, masking, say, warn_once
from .._base.env import exit_wait, flag, token
from .._capture import job
from .._capture.automatic import Capture
from .._contract.limits import Limits
from .._contract.protocol import Ending, Grant, Hello, OpenPort, Request, RequestStop, RunSpec
from .._contract.queries import History, Latest, ShowRun
from .._contract.records import Job, RowValue
from .._contract.views import Row, RunDetail
from .._launch import launchers, meetings, schedulers, tasks
from .._launch.handover import Posting
from .._link import undelivered
from .._link.link import Link
from .._link.rendezvous import is_rendezvous
from .._log.config import to_setting
from .._log.encoder import Encoder
from .._log.output import Output, warn_unwritable
from .._log.run_folder import RunFolder
from .._send.writer import Writer
from .._spool.reading import Secrets, Spool
from .outcomes import OutcomeNotes
from .roles import JoinArgs, RunRef, choose_role, nearest_ancestor
from .undecided import Undecided

COMMIT_WAIT = 5.0
_READ_WAIT = 30.0
_HELPER_WAIT = 1.0  # whoever adopts its spool finishes the work
UNWOUND = "_ranklog_finished_during"

T = TypeVar("T")


class Member:
    """The state behind all of this process's handles on one run."""

    def __init__(self, ref: RunRef, joining: JoinArgs | None, inherited: Member | None) -> None:
        """`inherited` is the parent's member, in a forked child."""
        self.ref = ref
        self.config: dict[str, Any] = dict(inherited.config if inherited else ref.config)
        self.summary: dict[str, Any] = {}
        self.definitions: dict[str, dict[str, Any]] = dict(inherited.definitions if inherited else ref.definitions)
        self.finished = False
        self.quiet = bool(joining and joining.quiet)
        self.folder: RunFolder | None = None
        self.watching: dict[int, list[Any]] = {}
        """The hooks on each watched model."""
        self.before_closing: list[Callable[[], None]] = []
        self._capture: Capture | None = None
        self.closed: list[Writer] = []
        self._limits = Limits.from_environment()
        self.whereabouts = ""
        """Where the run goes and how it was found, for the line that announces it."""
        self._successor: Member | None = None
        """The run that the process has moved on to, leaving this one open."""
        self._predecessors: list[Member] = []
        self._opening = threading.RLock()
        self._is_opening = False
        self._launch = joining.launch if joining else launchers.detect()
        self._given_world_size = (joining.world_size if joining else None) or self._launch.world_size
        self._posting: Posting | None = None
        self._retry_at = 0.0
        self._vendor_id = joining.vendor_id if joining else None

        home = Home(Path(ref.home))
        address = ref.address
        question = ref.question if ref.question and ref.question.first_id == ref.spec.id else None
        ancestor = None if ref.disabled else nearest_ancestor(home, address, ref.spec.id)
        is_ancestor_moving = False
        if question and not joining and (answer := tasks.answer_below(question, self._launch, home)):
            ref.move_to(answer.id)
            is_ancestor_moving = self._launch.task is None or answer.id != question.first_id
            ancestor = ancestor or nearest_ancestor(home, address, ref.spec.id)
        self.role, rank, self._parent = choose_role(ref, self._launch, joining, ancestor[1].hello if ancestor else None)
        follows = ancestor is not None and self.role == "helper"  # it may not see the launch as its rank does
        self._meeting = None if address or ref.disabled or follows else self._meet(home)
        if (
            ancestor
            and address is None
            and (follows or (is_rendezvous(ancestor[1].address) and not is_ancestor_moving))
        ):
            address = ancestor[1].address
        elif self._meeting:
            address = self._meeting.address_for(ref.spec.id)
        self.rank: int = inherited.rank if inherited and self.role == "helper" else rank
        self._spec = ref.spec if joining or inherited or ancestor else choice.as_allowed_here(ref.spec)
        secrets = joining.secrets if joining else _find_secrets(ref, inherited, ancestor[0] if ancestor else None)
        self.link = Link(home, address, secrets.token)
        self._keep_secrets(secrets)
        self._outcomes = OutcomeNotes(home, self._launch, question)

        self._undecided: Undecided | None = None
        self._is_alone = False
        """It is a task that writes as the only rank of its run, if only for the time being."""
        if question and joining and self.role == "rank":
            self._undecided = Undecided(tasks.Inquiry(question, home), ref.spec, joining.world_size, self._settle)
            self._take_place(self._undecided.inquiry.guess)
            self.output: Output = self._undecided.output(self.open_writer, self._limits, strict=flag("RANKLOG_STRICT"))
        else:
            self.output = Output(self.open_writer, self._limits, strict=flag("RANKLOG_STRICT"))
        self.encoder = Encoder(self.output)
        self.encoder.set_axes(self.definitions)

    def _meet(self, home: Home) -> meetings.Meeting | None:
        return meetings.of(self._launch, home) if self._launch.several_nodes else None

    @property
    def world_size(self) -> int:
        writer = self.output.writer or (self.closed[0] if self.closed else None)
        found = (writer and writer.world_size) or self._given_world_size or launchers.world_size()
        return max(found or 1, self.rank + 1)

    @property
    def is_undecided(self) -> bool:
        """It is a task that may yet turn out to be rank 0 of a run of its own. Its values wait in the spool."""
        return bool(self._undecided and self._undecided.holds_back)

    @property
    def stop_requested(self) -> bool:
        writer = self.output.writer
        return bool(writer and writer.stop_requested) or any(closed.stop_requested for closed in self.closed)

    @property
    def work_done(self) -> bool:
        return bool(self.output.writer and self.output.writer.work_done)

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
            name = self.ref.spec.name
            warn_once(self.ref.key, f"the run {name} got values after finish(); they are added to it")
        hello = Hello(
            writer=os.urandom(8).hex(),
            run=self._spec_to_send(),
            role="helper" if self.finished else self.role,
            rank=0 if self._is_alone else self.rank,
            host=socket.gethostname(),
            pid=os.getpid(),
            started=time.time(),
            launcher=self._launch.launcher,
            parent=self._parent,
            node=self._launch.node,
            generation=self._launch.generation,
            may_restart=self._launch.may_restart,
            slurm=schedulers.slurm_job(),
        )
        try:
            self.output.writer = writer = self._make_writer(hello, self.output.dropped, greeting=greeting)
        except OSError:
            self._retry_at = time.monotonic() + 1
            raise
        if not (self.is_undecided and self._is_alone):  # a node that joins the others after all needs no daemon
            self.link.ensure_adopter()
        if hello.role == "rank":
            if not self.is_undecided:
                self._make_known(writer)
            self._capture = Capture(self.output, writer, self.link.home, self.ref.capture)
        return writer

    def _spec_to_send(self) -> RunSpec:
        return structs.replace(self._spec, job=None) if is_rendezvous(self.link.address) else self._spec

    def _make_known(self, writer: Writer) -> None:
        """To the job's other nodes, and to later launches."""
        if self._meeting and self.link.address is None and not self._is_alone:
            run = writer.hello.run.id
            self._posting = self._meeting.post(run, lambda on: self.link.ask(OpenPort(run, on), Grant))
        self._outcomes.begin(writer.hello)

    def _greet_anew(self, writer: Writer) -> None:
        hello = structs.replace(writer.hello, run=self._spec_to_send(), rank=0 if self._is_alone else self.rank)
        writer.readdress(hello, self.link, self._secrets)

    def is_held(self) -> bool:
        """Look whether an undecided task knows its run by now."""
        if self._undecided and self.output.writer and not self._is_opening:
            self._undecided.look()
        return self.is_undecided

    def _take_place(self, answer: tasks.Answer) -> None:
        self._is_alone = answer.is_alone
        if self._meeting:
            address = None if answer.is_alone else self._meeting.address_for(answer.id)
            self.link = Link(self.link.home, address, self._secrets.token)

    def _settle(self, answer: tasks.Answer) -> None:
        was_held, was_alone = self.is_undecided, self._is_alone
        self.ref.move_to(answer.id, self._vendor_id)
        if answer.is_alone:
            self._launch, self._given_world_size, self.rank = launchers.as_alone(self._launch), 1, 0
        if was_held:
            moved = self.ref.spec
            self._spec = structs.replace(self._spec, id=moved.id, name=moved.name, backends=moved.backends)
            self._take_place(answer)
        if (writer := self.output.writer) is None:  # the disk is full
            return
        writer.set_world_size(self._given_world_size)
        if was_held:
            self._greet_anew(writer)
            self.link.ensure_adopter()
            self._make_known(writer)
            if answer.is_alone and not was_alone:
                self._describe_job(writer)
            if self.whereabouts:
                self.announce_run()

    def _describe_job(self, writer: Writer) -> None:
        """As rank 0's capture does when it begins."""
        if facts := job.describe(self.ref.capture):
            self.output.write_unasked(Job(*self.output.stamp(), to_setting(facts, Limits())), writer)

    def join(self, others: Iterable[Member]) -> RanklogError | None:
        """Open the writer, and return a refusal that comes at once. Nothing of this member is left then."""
        fresh = self.output.writer is None
        if self._undecided:
            self._undecided.look()
        greeting = not self.is_undecided
        if (writer := self.try_open(greeting=greeting)) and fresh and greeting and (refusal := writer.handshake()):
            if self._capture:
                self._capture.stop()
            writer.discard()
            return refusal
        self._come_back()
        for earlier in () if self.ref.guest else others:
            earlier._move_on(self)
        return None

    def speak_up(self, own: tuple[RunRef, Secrets] | None = None) -> None:
        """The process has joined to be watched, and now it logs too. Its `own` choices replace those that it copied."""
        if not self.quiet:
            return
        if own:
            ref, secrets = own
            with self._opening:  # the thread that enlisted it may be at it
                self.ref, self._spec = ref, ref.spec
                self._keep_secrets(secrets)
                if writer := self.output.writer:
                    self._greet_anew(writer)
        self.quiet = False
        if writer := self.output.writer:
            writer.report_now()

    def _keep_secrets(self, secrets: Secrets) -> None:
        masking.remember(secrets.texts)
        is_labs = self.link.account and not self.link.starts_with_the_job
        self._secrets = Secrets(secrets.token, choice.keys_for_account(secrets.keys)) if is_labs else secrets

    def announce_run(self) -> bool:
        spec = self.ref.spec
        return self.announce(f"run {spec.name} ({spec.id}) of {spec.project} -> {self.whereabouts}")

    def announce(self, message: str) -> bool:
        """Say it once for the whole job, and return whether this was the process to do so."""
        if speaks := (self.role, self.rank) == ("rank", 0) and not self.ref.disabled:
            say(message)
        return speaks

    def set_work_done(self, work_done: bool) -> None:
        """For an adapter, which knows better than the order of `init()` calls whose work is under way."""
        self._successor = None
        if writer := self.output.writer:
            writer.set_work_done(work_done)

    def _move_on(self, successor: Member) -> None:
        """Until this run is used again, a failure of the process is not its own."""
        if (writer := self.output.writer) and not writer.work_done:
            self._successor = successor
            successor._predecessors.append(self)
            writer.set_work_done(True)
            self.encoder.on_next_use(self._come_back)

    def _come_back(self) -> None:
        if self._successor:
            self.set_work_done(False)

    def try_open(self, *, greeting: bool = False) -> Writer | None:
        if not self.ref.disabled and not self.finished:
            try:
                self.open_writer(greeting=greeting)
            except (OSError, RanklogError) as error:
                warn_unwritable(error)
        return self.output.writer

    def flush(self, timeout: float, *, patient: bool = True) -> bool:
        deadline = time.monotonic() + timeout
        if self.ref.disabled:
            return True
        with self._opening:  # another thread may be at it
            writer = self.try_open()
        if self._undecided and patient:
            self._undecided.hurry(timeout)
        if self.is_held():
            return False
        writers = [*self.closed, writer] if writer else self.closed
        return bool(writers) and all(each.flush(deadline - time.monotonic(), patient=patient) for each in writers)

    def latest(self) -> dict[str, RowValue]:
        return self._catch_up().ask(Latest(self.ref.spec.id), dict[str, RowValue])

    def summary_value(self, key: str) -> Any:
        """A key's last value, or else what another process or attempt set. Raises KeyError if there is neither."""
        link, run = self._catch_up(patient=False), self.ref.spec.id
        latest = link.ask(Latest(run, whole=True), dict[str, RowValue])
        return latest[key] if key in latest else link.ask(ShowRun(run), RunDetail).summary[key]

    def detail(self) -> RunDetail:
        return self.ask(ShowRun(self.ref.spec.id), RunDetail)

    def ask(self, request: Request, kind: type[T]) -> T:
        """Once the daemon has all that this process has logged. It gives up at once if the daemon is down."""
        return self._catch_up(patient=False).ask(request, kind)

    def key_for(self, backend: str) -> str | None:
        return self._secrets.keys.get(backend)

    def history(self, query: History) -> list[Row]:
        return list(self._catch_up().history(query))

    def request_stop(self) -> None:
        self._catch_up().ask(RequestStop(self.ref.spec.id), bool)
        self.flush(COMMIT_WAIT)  # the acknowledgement brings the flag back

    def _catch_up(self, *, patient: bool = True) -> Link:
        if not self.flush(_READ_WAIT, patient=patient):
            raise UnreachableError(
                f"cannot read the run {self.ref.spec.id}: the daemon has not taken this process's values"
            )
        self.link.collect_orphans(self.ref.spec.id)
        return self.link

    def finish(self, ending: Ending, *, wait: bool = False) -> None:
        deadline = self.close(ending)
        for outer in [member for member in self._predecessors if member._successor is self]:
            outer._come_back()  # as a sweep's own run does, between its trials
        # In a `finally`, nothing tells yet whether the exception in flight will end the process.
        if ending.kind == "finished" and (error := sys.exc_info()[1]) is not None and self.closed:
            vars(error).setdefault(UNWOUND, []).append(self.closed[0].hello.writer)
        self.wait_closed(deadline)
        if wait and not self.ref.disabled:
            undelivered.wait_for_delivery(self.link, self.ref.spec.id, exit_wait())

    def close(self, ending: Ending) -> float:
        """Return the deadline for the daemon's commit."""
        while self.before_closing:
            self.before_closing.pop()()
        if self._undecided:
            self._undecided.conclude(has_failed=ending.kind != "finished")
        deadline = time.monotonic() + (_HELPER_WAIT if self.role == "helper" else COMMIT_WAIT)
        with self._opening:
            if self.role == "rank":
                self.try_open()
            self.finished = True
            if self._capture:
                self._capture.stop()
            dropped: Counter[str] = Counter()
            writer, self.output.writer = self.output.writer, None
            if writer:
                self.output.dropped = dropped
                self.closed.append(writer)
        if writer:
            if writer.hello.role == "rank":
                self._outcomes.end(writer.hello, ending)
            writer.close(ending, deadline)
        return deadline

    def wait_closed(self, deadline: float) -> None:
        for writer in self.closed:
            writer.wait_closed(deadline)
        if self._posting:
            self._posting.leave(deadline)

    def amend(self, ending: Ending) -> None:
        """The exception that was in flight at `finish()` has ended the process after all."""
        writer = self.closed[0]
        writer.amend(ending)
        if writer.hello.role == "rank":
            self._outcomes.end(writer.hello, ending)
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
            world_size=self._world_size_to_send(),
            dropped=dropped,
            serials=lambda: self.output.serials,
            first_segment=first_segment,
            greeting=greeting,
            quiet=lambda: self.quiet,
            is_guess=self._launch.is_guess and self.rank == self._launch.rank,
            held=self.is_held,
        )

    def _world_size_to_send(self) -> int | None:
        """The daemon never lowers one."""
        if self._undecided is None or self._undecided.is_settled:
            return self._given_world_size
        return 1 if self._is_alone else None


def _find_secrets(ref: RunRef, inherited: Member | None, ancestor: Spool | None) -> Secrets:
    """A handle carries none, so they come from the process that made it, or else from the environment."""
    if inherited:
        return inherited._secrets
    secrets = ancestor.secrets() if ancestor else Secrets()
    return Secrets(secrets.token or token(), choice.keys_for(ref.spec.backends) | secrets.keys)
