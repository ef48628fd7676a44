"""Answers one run's batches: it commits them together, and acknowledges each."""

import logging
import os
from collections.abc import Sequence
from typing import NamedTuple

from ranklog._base import RanklogError
from ranklog._contract.protocol import Ack, Batch, Refusal
from ranklog._contract.views import DELETED_TOPIC, MISTAKES
from ranklog._spool.reading import SEGMENT_SPAN

from ..export.routing import Routing
from ..model.detect.quota import Outlook
from ..settings import Settings
from ..store import RunDir, cards, graves
from ..store.journal import ChangeLog, Journal, RunState
from . import json_log
from .json_log import JsonLog
from .recorder import Recorder

_MOST_REQUESTS = 1900  # a second for one run, which is within an account's default quota
_TOLD_TO_THE_JOB = ("stalled", "straggler", "non_finite", "gpu", "memory", "quota", *MISTAKES)
_IDLE_AFTER = 2.0
_IDLE_RUNS_A_SECOND = 40
_LONGEST_REST = 5.0

log = logging.getLogger(__name__)


class Conditions(NamedTuple):
    """What a run must know of the daemon around it."""

    open_runs: int = 1
    outlook: Outlook | None = None


class Committer:
    """Holds the journal's one writing connection. After any exception, call `close`."""

    def __init__(self, run: RunDir, settings: Settings, routing: Routing) -> None:
        self.recorder: Recorder | None = None
        self.conditions = Conditions()
        self._run = run
        self._settings = settings
        self._routing = routing
        self._journal: Journal | None = None

    def step(self, requests: Sequence[Batch | JsonLog], now: float) -> list[Ack | Refusal]:
        """One commit, which with no requests only lets time pass. Return each one's reply."""
        replies: list[Ack | Refusal] = [Ack(None) for _ in requests]
        batches: dict[int, Batch] = {}
        for index, request in enumerate(requests):
            batch = json_log.greeting(request, now) if isinstance(request, JsonLog) else request
            if batch.hello and (batch.hello.writer, batch.hello.run.id) != (batch.writer, batch.run):
                replies[index] = Refusal("malformed", "the batch and its hello name different writers or runs")
            elif self._is_of_a_deleted_run(batch, now):
                replies[index] = self._discard(batch)
            elif self._admit(batch):
                batches[index] = batch
                if isinstance(request, JsonLog):
                    json_log.fill(batch, request, self.open(now), now)
        if not self._run.exists():
            self.close()
            return replies
        recorder = self.open(now)
        recorder.monitor.quota_outlook = self.conditions.outlook
        fresh = {b.writer for b in batches.values() if b.hello and recorder.writers.is_new_or_changed(b.hello)}
        positions = recorder.commit(list(batches.values()), now)
        if batches and self.was_removed:
            raise RanklogError("the run was deleted just now")
        for (index, batch), position in zip(batches.items(), positions, strict=True):
            if hello := batch.hello:  # a repeated one must not undo the key that a sync has corrected
                replace = batch.writer in fresh and hello.role == "rank"
                self._routing.keep_keys(
                    self._run, recorder.state.spec, hello.run.destinations, batch.keys, replace=replace
                )
            if position is not None:
                replies[index] = self._ack(recorder, batch.writer, position, now)
        return replies

    @property
    def was_removed(self) -> bool:
        """Whether `ranklog gc` has taken the open journal."""
        return self._journal is not None and not self._journal.is_in_place()

    @property
    def changes(self) -> ChangeLog | None:
        return self._journal.changes if self._journal else None

    def open(self, now: float) -> Recorder:
        if self.recorder is None:
            cards.remove(self._run)
            self._journal = self._journal or Journal(self._run.journal, writable=True)
            self.recorder = Recorder(self._journal, self._run.blobs, self._settings, now)
        return self.recorder

    def close(self) -> None:
        journal = self._journal
        self._journal = None
        self.recorder = None
        if journal:
            journal.close()

    def _admit(self, batch: Batch) -> bool:
        """Make the run's journal at its first hello. Return False if a hello must come first."""
        if batch.hello:
            batch.hello = self._routing.complete(self._run.user, batch.hello, batch.keys)
        if self.recorder is None and not self._run.exists():
            if batch.hello is None:
                return False
            self._run.make(batch.run)
            graves.reopen(self._run)
            Journal.create(self._run.journal, RunState(os.urandom(8).hex(), batch.hello.run, batch.hello.started))
            log.info("run %r of %s opened", batch.run, self._run.user)
        return True

    def _is_of_a_deleted_run(self, batch: Batch, now: float) -> bool:
        if self.recorder and batch.writer in self.recorder.writers:
            return False
        if not graves.holds(self._run, batch.writer, batch.hello):
            return False
        return not (self._run.exists() and batch.writer in self.open(now).writers)  # a snapshot has brought it back

    def _discard(self, batch: Batch) -> Ack:
        end = (batch.start // SEGMENT_SPAN + 1) * SEGMENT_SPAN if batch.ends_segment else batch.start + len(batch.data)
        notice = f"the run {batch.run} has been deleted, so what this process still logs to it is not kept"
        return Ack(end, frame_bytes=self._settings.limits.frame_bytes, notices={DELETED_TOPIC: notice})

    def _ack(self, recorder: Recorder, writer: str, position: int, now: float) -> Ack:
        sender = recorder.writers[writer]
        notices = {why: f"the daemon dropped values ({why}); `ranklog show` counts them" for why in sender.refused}
        if sender.hello.rank == 0:
            news = [finding for finding in recorder.monitor.active if finding.alert.kind in _TOLD_TO_THE_JOB]
            notices |= {" ".join(each.identity): f"{each.alert.kind}: {each.alert.message}" for each in news[:8]}
            if key := recorder.state.gaps.incomplete_key:
                notices["incomplete"] = (
                    f"{key!r} is a DTensor of which some ranks did not log their part, so that step has no value. "
                    "Log it on every rank, with no guard."
                )
        interval = _interval(recorder.live_writers, recorder.monitor.silent_after)
        if (
            now - sender.progressed > _IDLE_AFTER
        ):  # so that the heartbeats of many idle runs cost what those of a few do
            rest = min(
                self.conditions.open_runs / _IDLE_RUNS_A_SECOND, _LONGEST_REST, recorder.monitor.silent_after / 4
            )
            interval = max(interval, rest)
        stop = recorder.should_stop(writer)
        wants_stack = recorder.monitor.wants_stack(sender)
        return Ack(position, interval, self._settings.limits.frame_bytes, stop, notices, wants_stack)


def _interval(writers: int, silent_after: float) -> float:
    """Between a writer's batches: 250 ms up to 256 writers, a second at 1,024, and longer only for very many."""
    return max(0.25, min(1.0, writers / 1024), min(writers / _MOST_REQUESTS, silent_after / 4))
