"""This process as a member of one run: it opens a writer, and closes it with an ending."""

from __future__ import annotations

import errno
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from .._base import RanklogError, say, warn_once
from .._base.env import exit_wait, flag
from .._capture import job
from .._capture.automatic import Capture
from .._contract.limits import Limits
from .._contract.protocol import Ending, Hello, Role
from .._contract.records import Job
from .._launch import launchers, tasks
from .._link import undelivered
from .._link.link import Link
from .._log.config import to_setting
from .._log.encoder import Encoder
from .._log.output import Output, warn_unwritable
from .._log.run_folder import RunFolder
from .._send.writer import Writer
from .._spool.reading import Secrets
from .outcomes import Outcomes
from .placement import Placement
from .reads import COMMIT_WAIT, Reads
from .roles import JoinArgs, RunRef
from .undecided import Undecided

_HELPER_WAIT = 1.0  # whoever adopts its spool finishes the work
UNWOUND = "_ranklog_finished_during"
"""An exception's attribute: the writers that `finish()` closed while it was in flight."""


class Member:
    """The state behind all of this process's handles on one run."""

    has_daemon = True

    def __init__(self, ref: RunRef, joining: JoinArgs | None, inherited: Member | None) -> None:
        """`inherited` is the parent's member, in a forked child."""
        self.ref = ref
        self.config: dict[str, Any] = dict(inherited.config if inherited else ref.config)
        self.summary: dict[str, Any] = {}
        self.definitions: dict[str, dict[str, Any]] = dict(inherited.definitions if inherited else ref.definitions)
        self.finished = False
        self.quiet = bool(joining and joining.quiet)
        """It has joined only so that its rank is watched for hangs, and has logged nothing."""
        self.folder: RunFolder | None = None
        self.watching: dict[int, list[Any]] = {}
        """The hooks on each watched model."""
        self.before_closing: list[Callable[[], None]] = []
        self._capture: Capture | None = None
        self.closed: list[Writer] = []
        """The writers that `finish()` has closed. A `log()` after that opens another, as a helper."""
        self.whereabouts = ""
        """Where the run goes and how it was found, for the line that announces it."""
        self.successor: Member | None = None
        """The run that the process has moved on to, leaving this one open."""
        self._predecessors: list[Member] = []
        self._opening = threading.RLock()
        self._is_opening = False
        self._retry_at = 0.0

        parents = inherited.placement if inherited else None
        self.placement: Placement = Placement(ref, joining, parents, has_daemon=self.has_daemon)
        question = self.placement.question
        self._outcomes = Outcomes(self.link.home, self.placement.launch, question)
        self._undecided: Undecided | None = None
        limits = Limits.from_environment()
        strict = flag("RANKLOG_STRICT")
        if question and joining and self.role == "rank":
            # A task of srun or mpirun may be a rank or a training of its own. `_settle` corrects this first guess.
            inquiry = tasks.Inquiry(question, self.link.home)
            self._undecided = Undecided(inquiry, ref.spec, joining.world_size, self._settle)
            self.placement.assume(inquiry.guess)
            self.output: Output = self._undecided.output(self.open_writer, limits, strict=strict)
        else:
            self.output = Output(self.open_writer, limits, strict=strict)
        self.encoder = Encoder(self.output)
        self.encoder.set_axes(self.definitions)
        self.reads = Reads(self)

    @property
    def role(self) -> Role:
        return self.placement.role

    @property
    def rank(self) -> int:
        return self.placement.rank

    @property
    def link(self) -> Link:
        return self.placement.link

    @property
    def may_be_rank_0(self) -> bool:
        """A task of srun may yet turn out to be a training of its own."""
        return self.rank == 0 or self.is_undecided

    @property
    def first_closed(self) -> Writer | None:
        """The writer that carries this process's ending."""
        return self.closed[0] if self.closed else None

    @property
    def world_size(self) -> int:
        writer = self.output.writer or self.first_closed
        found = (writer and writer.world_size) or self.placement.given_world_size or launchers.world_size()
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

    def open_writer(self, *, awaits_handshake: bool = False) -> Writer | None:
        """None if that would mean waiting on the main thread, where a signal handler may be the caller."""
        if not self._opening.acquire(blocking=threading.current_thread() is not threading.main_thread()):
            return None
        try:
            if self._is_opening or self.output.writer:  # a handler or a finalizer has interrupted the lines below
                return self.output.writer
            self._is_opening = True
            try:
                return self._open(awaits_handshake=awaits_handshake)
            finally:
                self._is_opening = False
        finally:
            self._opening.release()
            if self.output.writer:
                self.output.write_early()

    def _open(self, *, awaits_handshake: bool) -> Writer:
        if time.monotonic() < self._retry_at:
            raise OSError(errno.ENOSPC, "no spool could be made")
        if self.finished:
            name = self.ref.spec.name
            warn_once(self.ref.key, f"the run {name} got values after finish(); they are added to it")
        hello = self.placement.new_hello(has_finished=self.finished)
        try:
            self.output.writer = writer = self._make_writer(
                hello, self.output.dropped, awaits_handshake=awaits_handshake
            )
        except OSError:
            self._retry_at = time.monotonic() + 1
            raise
        may_yet_use_another_nodes_daemon = self.is_undecided and self.placement.is_alone
        if not may_yet_use_another_nodes_daemon:
            self.link.ensure_daemon_or_courier()
        if hello.role == "rank":
            if not self.is_undecided:
                self._make_known(writer)
            self._capture = Capture(self.output, writer, self.link.home, self.ref.capture)
        return writer

    def _make_known(self, writer: Writer) -> None:
        """To the job's other nodes, and to later launches."""
        self.placement.invite_other_nodes(writer.hello.run.id)
        self._outcomes.begin(writer.hello)

    def _greet_anew(self, writer: Writer) -> None:
        writer.readdress(self.placement.renewed(writer.hello), self.link, self.placement.secrets)

    def is_held(self) -> bool:
        """Look whether an undecided task knows its run by now."""
        if self._undecided and self.output.writer and not self._is_opening:
            self._undecided.look()
        return self.is_undecided

    def _settle(self, answer: tasks.TaskAnswer) -> None:
        was_held = self.is_undecided
        was_alone = self.placement.is_alone
        self.placement.settle(self.ref, answer, has_sent_nothing=was_held)
        if (writer := self.output.writer) is None:  # the disk is full
            return
        writer.set_world_size(self.placement.given_world_size)
        if was_held:
            self._greet_anew(writer)
            self.link.ensure_daemon_or_courier()
            self._make_known(writer)
            if answer.is_alone and not was_alone:
                self._describe_job(writer)
            if self.whereabouts:
                self.announce_run()

    def _describe_job(self, writer: Writer) -> None:
        """As rank 0's capture does when it begins."""
        if facts := job.describe(self.ref.capture):
            self.output.write_unasked(Job(*self.output.stamp(), to_setting(facts, Limits())), writer)

    def open_and_handshake(self) -> RanklogError | None:
        """Open the spool, and return the daemon's refusal if one comes at once. Then the spool is discarded."""
        was_open = self.output.writer is not None
        if self._undecided:
            self._undecided.look()
        knows_its_run = not self.is_undecided
        writer = self.try_open(awaits_handshake=knows_its_run)
        if writer is None or was_open or not knows_its_run:
            return None
        refusal = writer.handshake()
        if refusal:
            if self._capture:
                self._capture.stop()
            writer.discard()
        return refusal

    def take_over_from(self, others: Iterable[Member]) -> None:
        """The process now works for this run. If it fails, its other open runs are not to blame."""
        self.become_active()
        if self.ref.guest:
            return
        for other in others:
            if other.output.writer and not other.work_done:
                other.give_way_to(self)
                self._predecessors.append(other)

    def speak_up(self, own: tuple[RunRef, Secrets] | None = None) -> None:
        """Stop being `quiet`, since the process logs after all. Its `own` choices replace those that it copied."""
        if not self.quiet:
            return
        if own:
            ref, secrets = own
            with self._opening:  # the thread that enlisted it may be at it
                self.ref = ref
                self.placement.spec = ref.spec
                self.placement.keep_secrets(secrets)
                if writer := self.output.writer:
                    self._greet_anew(writer)
        self.quiet = False
        if writer := self.output.writer:
            writer.report_now()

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
        self.successor = None
        if writer := self.output.writer:
            writer.set_work_done(work_done)

    def give_way_to(self, successor: Member) -> None:
        """Until this run is used again, a failure of the process is not its own."""
        self.set_work_done(True)
        self.successor = successor
        self.encoder.on_next_use(self.become_active)

    def become_active(self) -> None:
        if self.successor:
            self.set_work_done(False)

    def try_open(self, *, awaits_handshake: bool = False) -> Writer | None:
        if not self.ref.disabled and not self.finished:
            try:
                self.open_writer(awaits_handshake=awaits_handshake)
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

    def write_details(self, kind: str, name: str, value: Any) -> None:
        if not self.ref.disabled:
            self.encoder.write_details(kind, name, value)

    def ignore(self, call: str, warning: str | None = None) -> None:
        """Warn of a tracker's call that is not carried, and list it with the run."""
        if self.ref.disabled or self.finished:
            warn_once(call, warning or f"{call} is not carried, and is ignored")
        else:
            self.encoder.ignore(call, warning)

    def finish(self, ending: Ending, *, wait: bool = False) -> None:
        deadline = self.close(ending)
        for outer in [member for member in self._predecessors if member.successor is self]:
            outer.become_active()  # as a sweep's own run does, between its trials
        # In a `finally`, nothing tells yet whether the exception in flight will end the process.
        _, in_flight, _ = sys.exc_info()
        if ending.kind == "finished" and in_flight is not None and self.first_closed:
            vars(in_flight).setdefault(UNWOUND, []).append(self.first_closed.hello.writer)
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
            writer = self.output.writer
            self.output.writer = None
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
        self.placement.leave(deadline)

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
        self, hello: Hello, dropped: Counter[str], first_segment: int = 0, *, awaits_handshake: bool = False
    ) -> Writer:
        return Writer(
            hello,
            self.link,
            self.placement.secrets,
            cap=self.output.limits.spool_bytes,
            world_size=self._world_size_to_send(),
            dropped=dropped,
            serials=lambda: self.output.serials,
            first_segment=first_segment,
            awaits_handshake=awaits_handshake,
            quiet=lambda: self.quiet,
            is_guess=self.placement.is_guess,
            held=self.is_held,
        )

    def _world_size_to_send(self) -> int | None:
        """The daemon never lowers one."""
        if self._undecided is None or self._undecided.is_settled:
            return self.placement.given_world_size
        return 1 if self.placement.is_alone else None
