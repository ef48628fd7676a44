"""The thread that owns one open run: its journal's one writing connection, and its exporters."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec

from ranklog._errors import RanklogError, RefusedError
from ranklog._protocol import (
    Ack,
    Answer,
    BackendName,
    Batch,
    Command,
    Destination,
    Refusal,
    ReportExit,
    RequestStop,
)

from . import json_log, snapshots
from .export.slots import Slots
from .export.supervisor import Supervisor
from .inbox import Inbox, Task, turn_for
from .journal import Journal, RunState
from .json_log import JsonLog
from .recorder import Recorder
from .routing import Routing
from .settings import Settings
from .store import RunDir

_TICK = 0.1
_LINGER = 0.5
_MOST_REQUESTS = 1500  # a second for one run, which is within an account's default quota
_TOLD_TO_THE_JOB = ("stalled", "straggler", "non_finite")
_DONE = Answer(msgspec.Raw(msgspec.msgpack.encode(True)))

log = logging.getLogger(__name__)


class Load(NamedTuple):
    """For other threads to read."""

    writers: int
    pending: dict[str, int]


class Worker(threading.Thread):
    def __init__(
        self, run: RunDir, settings: Settings, slots: Slots, routing: Routing, retire: Callable[[Worker], bool]
    ):
        """`retire` takes the worker off the service's list, unless a task has just arrived."""
        super().__init__(name=f"run-{run.path.name}", daemon=True)
        self.directory = run
        self.inbox = Inbox()
        self.stopping = threading.Event()
        self._settings = settings
        self._retire = retire
        self._supervisor = Supervisor(run, settings, slots, routing)
        self._routing = routing
        self.load = Load(1, {})
        self._journal: Journal | None = None
        self._recorder: Recorder | None = None
        self._trouble = ""

    def run(self) -> None:
        busy = time.monotonic()
        while not self.stopping.is_set():
            tasks = self._gather()
            try:
                with turn_for(tasks):
                    active = self._cycle(tasks)
                self._trouble = ""
            except Exception as error:  # it stays with this run, whose writers keep their data and try again
                self._fail(tasks, error)
                active = self._supervisor.running or self._may_pass(error)
            if tasks or active:
                busy = time.monotonic()
            elif time.monotonic() - busy > _LINGER:
                self._close()  # before retiring, so that a successor never meets an open journal
                if self._retire(self):
                    return
        self._supervisor.stop()
        self._close()

    def _gather(self) -> list[Task]:
        recorder = self._recorder
        wait = 0 if recorder and recorder.behind else 10 * _TICK if self._trouble else _TICK
        return self.inbox.take(wait, recorder.writers if recorder else {}, self.load.writers)

    def _cycle(self, tasks: list[Task]) -> bool:
        """Return whether the run still needs a worker."""
        now = time.time()
        if self._journal and not self._journal.is_in_place():  # `ranklog gc` took it
            self._close()
        batches, commands = [], []
        for request, reply in tasks:
            try:
                if isinstance(request, JsonLog):
                    self._admit(batch := json_log.greeting(request, now), now)
                    json_log.fill(batch, request, self._open(now), now)
                    batches.append((batch, reply))
                elif isinstance(request, Batch):
                    if self._admit(request, now):
                        batches.append((request, reply))
                    else:
                        reply.set_result(Ack(None))
                else:
                    self._obey(request, now)
                    commands.append(reply)
            except RefusedError as error:
                reply.set_result(Refusal(error.code, str(error)))
        if not self.directory.exists():
            self.load = Load(0, {})
            return False
        recorder = self._open(now)
        if self._supervisor.stop_was_pressed():
            recorder.request_stop()
        fresh = {
            b.writer for b, _ in batches if b.hello and b.hello.role == "rank" and b.writer not in recorder.writers
        }
        positions = recorder.commit([batch for batch, _ in batches], now)
        if batches and self._journal and not self._journal.is_in_place():
            raise RanklogError("the run was deleted just now")
        for batch, _ in batches:
            if batch.hello:
                self._keep_keys(batch.hello.run.backends, batch.keys, replace=batch.writer in fresh)
        exporting = self._supervisor.tick(recorder.state, keep_keys=recorder.live_writers > 0)
        self.load = Load(recorder.live_writers, self._supervisor.pending(recorder.state))
        for (batch, reply), position in zip(batches, positions, strict=True):
            reply.set_result(Ack(None) if position is None else self._ack(recorder, batch.writer, position))
        for reply in commands:
            reply.set_result(_DONE)
        return exporting or not recorder.at_rest

    def _admit(self, batch: Batch, now: float) -> bool:
        """Make the run's journal at its first hello. Return False if a hello must come first."""
        if batch.hello and (batch.hello.writer, batch.hello.run.id) != (batch.writer, batch.run):
            raise RefusedError("the batch and its hello name different writers or runs")
        if batch.hello:
            batch.hello = self._routing.complete(self.directory.user, batch.hello, batch.keys)
        if self._recorder is None and not self.directory.exists():
            if batch.hello is None:
                return False
            self.directory.make(batch.run)
            Journal.create(self.directory.journal, RunState(os.urandom(8).hex(), batch.hello.run, batch.hello.started))
            log.info("run %r of %s opened", batch.run, self.directory.user)
        return True

    def _obey(self, command: Command, now: float) -> None:
        if isinstance(command, RequestStop):
            self._open(now).request_stop()
            return
        if isinstance(command, ReportExit):
            self._open(now).report_exit(command.ending)
            self._keep_keys(command.backends, command.keys)
            return
        if self.directory.incoming.exists():
            present = self._open(now).state if self.directory.exists() else None
            if snapshots.should_take(self.directory, present):
                self._supervisor.stop()
                self._close()
                snapshots.take(self.directory, present)
        recorder = self._open(now)
        recorder.redirect(command.backends)
        self._keep_keys(command.backends, command.keys, replace=True)
        self._supervisor.retry_now()

    def _keep_keys(
        self, backends: Mapping[BackendName, Destination], keys: Mapping[BackendName, str], *, replace: bool = False
    ) -> None:
        """Only a sync or a new rank replaces a key: a repeated hello must not undo a fix."""
        assert self._recorder
        for name, key in keys.items():
            theirs, ours = backends.get(name), self._recorder.state.spec.backends.get(name)
            if theirs and ours and theirs.url == ours.url:
                stored = self.directory.key(name, ours.url)
                if stored is None or (replace and stored != key):
                    self.directory.save_key(name, ours.url, key)

    def _ack(self, recorder: Recorder, writer: str, position: int) -> Ack:
        notices, sender = self._supervisor.notices(), recorder.writers[writer]
        for reason in sender.refused:
            notices[reason] = f"the daemon dropped values ({reason}); `ranklog show` counts them"
        if sender.hello.rank == 0:
            news = [finding for finding in recorder.watch.active if finding.alert.kind in _TOLD_TO_THE_JOB]
            notices |= {" ".join(each.identity): f"{each.alert.kind}: {each.alert.message}" for each in news[:8]}
            if key := recorder.state.incomplete_key:
                notices["incomplete"] = (
                    f"{key!r} is a DTensor of which some ranks did not log their part, so that step has no value. "
                    "Log it on every rank, with no guard."
                )
        interval = _interval(recorder.live_writers, recorder.watch.silent_after)
        stop, wants_stack = recorder.should_stop(writer), recorder.watch.wants_stack(sender)
        return Ack(position, interval, self._settings.limits.frame_bytes, stop, notices, wants_stack)

    def _open(self, now: float) -> Recorder:
        if self._recorder is None:
            self._journal = self._journal or Journal(self.directory.journal, writable=True)
            self._recorder = Recorder(self._journal, self.directory.blobs, self._settings, now)
        return self._recorder

    def _close(self) -> None:
        journal, self._journal, self._recorder = self._journal, None, None
        if journal:
            journal.close()

    def _fail(self, tasks: list[Task], error: Exception) -> None:
        self._close()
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
        """A full disk may; a damaged journal will not."""
        return self.directory.exists() and (isinstance(error, OSError) or getattr(error, "may_pass", False))


def _interval(writers: int, silent_after: float) -> float:
    """Between a writer's batches: 250 ms up to 256 writers, a second at 1,024, and longer only for very many."""
    return max(0.25, min(1.0, writers / 1024), min(writers / _MOST_REQUESTS, silent_after / 4))
