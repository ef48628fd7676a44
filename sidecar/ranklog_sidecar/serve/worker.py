"""The thread that owns one open run: it takes turns at its commits and at its exporters."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from ranklog._base import Home, RanklogError, RefusedError, claims, suppress
from ranklog._contract.protocol import (
    Ack,
    Answer,
    Command,
    Edit,
    Grant,
    Refusal,
    Remove,
    Reply,
    ReportExit,
    RequestStop,
    RunSpec,
    Sync,
)

from ..export.routing import Routing
from ..export.slots import Slots
from ..export.supervisor import Supervisor
from ..ingest.committer import Committer, Conditions
from ..ingest.inbox import Inbox, QueuedRequest, turn_for
from ..settings import Settings
from ..store import Copy, RunDir, graves, retention, snapshots
from ..store.file_cache import FileCache
from ..store.journal import DamageError
from .access.confining import Confinement
from .holding import Holding
from .web.values import write_card

_TICK = 0.1
_LINGER = 0.5
_LONGEST_SLEEP = 6.0
_DONE = Answer(msgspec.Raw(msgspec.msgpack.encode(True)))

log = logging.getLogger(__name__)


class Load(NamedTuple):
    """How busy a worker is, for other threads to read."""

    writers: int
    pending: dict[str, int]


class Worker(threading.Thread):
    """Repeats one cycle: commands, a commit, a step of the supervisor, and then the replies."""

    def __init__(
        self,
        run: RunDir,
        copy: Copy | None,
        settings: Settings,
        slots: Slots,
        routing: Routing,
        retire: Callable[[Worker], bool],
        grant: Callable[[str], Grant],
        conditions: Callable[[], Conditions],
    ):
        """`retire` takes the worker off the service's list, unless a task has just arrived."""
        super().__init__(name=f"run-{run.path.name}", daemon=True)
        self.directory = run
        self.inbox = Inbox()
        self._stopping = threading.Event()
        self._retire = retire
        self._conditions = conditions
        self._supervisor = Supervisor(run, settings, slots, routing)
        self._routing = routing
        self.load = Load(1, {})
        self._committer = Committer(run, settings, routing)
        self._holding = Holding(run, copy, self._committer, self._supervisor, settings.publish_every, grant)
        self._confinement = Confinement(run)
        self._file_cache = FileCache(run, settings.file_cache)
        self._trouble = ""

    @property
    def publishes(self) -> bool:
        return self._holding.is_holder

    def stop(self) -> None:
        self._stopping.set()
        self.inbox.wake()

    def run(self) -> None:
        busy = time.monotonic()
        while not self._stopping.is_set():
            tasks = self._gather()
            try:
                with turn_for(tasks):
                    active = self._cycle(tasks)
                self._trouble = ""
            except Exception as error:  # the error stays with this run, whose writers keep their data and try again
                self._fail(tasks, error)
                active = self._supervisor.running or self._may_pass(error)
            if tasks or active:
                busy = time.monotonic()
            elif time.monotonic() - busy > _LINGER:
                self._holding.stop()
                self._committer.close()  # before retiring, so that a successor never meets an open journal
                write_card(self.directory)
                if self._retire(self):
                    return
        self._holding.stop()
        self._supervisor.stop()
        self._committer.close()

    def _gather(self) -> list[QueuedRequest]:
        recorder = self._committer.recorder
        wait = 10 * _TICK if self._trouble else _TICK
        if recorder and recorder.has_backlog:
            wait = 0
        elif recorder and recorder.needs_no_timer:  # until its ranks fall silent
            wait = max(wait, min(_LONGEST_SLEEP, recorder.monitor.silent_after / 4))
        return self.inbox.take(wait, recorder.writers if recorder else {}, self.load.writers)

    def _cycle(self, tasks: list[QueuedRequest]) -> bool:
        """Return whether the run still needs a worker."""
        now = time.time()
        committer = self._committer
        supervisor = self._supervisor
        holding = self._holding
        if committer.was_removed:
            committer.close()
        committer.conditions = self._conditions()
        as_sent = holding.settle_holder(tasks, now)
        tasks = [self._confinement.confine(task) for task in as_sent]
        commands = {task.reply: task.request for task in tasks if isinstance(task.request, Command)}
        replies = {future: self._run_command(command, now) for future, command in commands.items()}
        if supervisor.stop_was_pressed():
            committer.open(now).request_stop()
        batches = {task.reply: task.request for task in tasks if not isinstance(task.request, Command)}
        replies.update(zip(batches, committer.step(list(batches.values()), now), strict=True))

        active = False
        if committer.recorder and committer.recorder.is_obsolete:
            self._remove(now)
        if recorder := committer.recorder:
            self._keep_returned_keys(as_sent, recorder.state.spec)
            active = holding.step(recorder) or not recorder.is_idle or recorder.awaits_lower_rank
            if not (holding.is_unsure or recorder.awaits_lower_rank):
                active |= supervisor.step(
                    recorder.state, keep_keys=recorder.live_writers > 0, elsewhere=holding.elsewhere
                )
                if (backends := supervisor.progress_of(recorder.state)) is not None:
                    self._file_cache.step(recorder.state, backends)
        self.load = Load(recorder.live_writers, supervisor.pending(recorder.state)) if recorder else Load(0, {})
        notices = supervisor.notices() | holding.notices()
        for task in tasks:
            reply = replies[task.reply]
            if isinstance(reply, Ack):
                reply.notices = notices | reply.notices
                if recorder and task.by_token:
                    reply.notices |= self._confinement.notices(task, recorder)
            task.reply.set_result(reply)
        return active

    def _keep_returned_keys(self, tasks: list[QueuedRequest], spec: RunSpec) -> None:
        self._confinement.remember_keys(tasks)
        keys = self._confinement.returned_keys(tasks, spec)
        self._routing.keep_keys(self.directory, spec, spec.destinations, keys, replace=False)

    def _run_command(self, command: Command, now: float) -> Reply:
        if isinstance(command, Remove):
            return self._remove(now, for_good=True)
        if isinstance(command, Sync):
            try:
                self._take_snapshot(now)
            except RefusedError as error:
                return Refusal(error.code, str(error))
        recorder = self._committer.open(now)
        if isinstance(command, RequestStop):
            recorder.request_stop()
            return _DONE
        if isinstance(command, Edit):
            recorder.edit(command, now)
            return _DONE
        if isinstance(command, ReportExit):
            recorder.report_exit(command.ending)
        else:
            recorder.redirect(command.backends)
            self._holding.after_sync(recorder.state, command, now)
            if not (command.follow and self._supervisor.running):
                self._supervisor.retry_now()
        spec = recorder.state.spec
        replace = isinstance(command, Sync)
        self._routing.keep_keys(self.directory, spec, command.backends, command.keys, replace=replace)
        return _DONE

    def _remove(self, now: float, *, for_good: bool = False) -> Reply:
        hellos = []
        with suppress(DamageError):
            recorder = self._committer.open(now)
            is_waiting_for_ranks = recorder.state.state == "running" and not recorder.state.snapshot
            if recorder.live_writers or (is_waiting_for_ranks and not recorder.is_superseded):
                return Refusal("conflict", "the run is live; end its job first")
            hellos = [writer.hello for writer in recorder.writers.values()]
        id = self.directory.id
        home = Home(self.directory.home_path)
        self._holding.remove_copy()
        self._supervisor.stop()
        self._committer.close()
        retention.remove(self.directory)
        if for_good and not any(hello.run.only_watches for hello in hellos):
            graves.dig(self.directory, hellos)
        claims.forget(home, id)
        return _DONE

    def _take_snapshot(self, now: float) -> None:
        """Take the snapshot that `ranklog sync FILE` has left, if it is news."""
        if self.directory.incoming.exists():
            present = self._committer.open(now).state if self.directory.exists() else None
            if snapshots.should_take(self.directory, present):
                self._holding.stop()
                self._supervisor.stop()
                self._committer.close()
                snapshots.take(self.directory, present)

    def _fail(self, tasks: list[QueuedRequest], error: Exception) -> None:
        self._committer.close()
        message = str(error) if isinstance(error, RanklogError) else f"cannot record the run: {error!r}"
        if message != self._trouble:
            log.error("%s", message, exc_info=not isinstance(error, RanklogError | OSError))
        self._trouble = message
        if not self._may_pass(error):
            self._supervisor.stop()
        for task in tasks:
            if not task.reply.done():
                task.reply.set_result(Refusal("unavailable", message))

    def _may_pass(self, error: Exception) -> bool:
        """Whether the error may go away by itself. A full disk may; a damaged journal will not."""
        return self.directory.exists() and (isinstance(error, OSError) or getattr(error, "may_pass", False))
