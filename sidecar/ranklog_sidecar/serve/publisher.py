"""The thread that keeps one open run's copy in the shared home up to date. No commit ever waits for that disk."""

import contextlib
import logging
import math
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
from msgspec import structs

from ranklog._base import RanklogError, suppress, write_private
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Grant
from ranklog._link.rendezvous import DaemonPost

from ..store import Copy, RunDir, deliveries, publishing
from ..store.copies import HEARTBEAT, SendingMachine, is_ahead
from ..store.delivery import Delivery
from ..store.journal import ChangeLog, RunState
from ..store.replica import Replica

_TICK = 0.1
_REST = 10  # times as long as the last copy took, so that a slow disk is not written to all the time

log = logging.getLogger(__name__)


class _Shown(NamedTuple):
    state: RunState
    news: tuple[object, ...]
    """A change of these is published at once."""


class Publisher:
    """Copies the journal at intervals, and at once when the run's state changes."""

    def __init__(self, run: RunDir, copy: Copy, every: float, grant: Callable[[str], Grant]) -> None:
        self.is_superseded = False
        """Another machine has gone on with the run."""
        self.elsewhere: dict[BackendName, str] = {}
        """The backends that another machine serves, each with a message."""
        self.record = publishing.load(run)
        self._run = run
        self._copy = copy
        self._replica = Replica(run.journal, copy.journal)
        self._changes: ChangeLog | None = None
        self._every = every
        self._grant = grant
        self._shown: _Shown | None = None
        self._done: _Shown | None = None
        self._post: bytes | None = None
        self._published: tuple[object, ...] = ()
        self._progress: dict[BackendName, Delivery] = {}
        self._withdrawn: set[str] = set()
        self._due = self._looked = -math.inf
        self._starting_until = time.monotonic() + HEARTBEAT
        self._stopping = threading.Event()
        self._news = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name=f"publish-{run.path.name}", daemon=True)

    @property
    def is_starting(self) -> bool:
        """The thread is still to look at the copy, and the shared disk does not seem to hang."""
        return time.monotonic() < self._starting_until

    def show(self, state: RunState, changes: ChangeLog | None, *, is_superseded: bool) -> bool:
        """Tell the thread how the run stands, and return whether it has more to do."""
        self._changes = changes
        if self._shown is None or publishing.stamp_of(state) != publishing.stamp_of(self._shown.state):
            news = state.uid, state.state, state.failure, state.attempts, state.settled, is_superseded
            self._shown = _Shown(state.copy(), news)
            if news != self._published:
                self._news.set()
        if self._thread.ident is None:
            self._thread.start()
        view = publishing.view(self._run, state) if self._done is self._shown and state.settled else None
        return not (self.is_superseded or (view and (view.current or view.error)))

    def stop(self, timeout: float) -> None:
        self._stopping.set()
        self._news.set()
        if self._thread.ident is not None:
            self._thread.join(timeout)

    def _step(self, shown: _Shown, now: float, *, last: bool) -> None:
        state, news = shown
        is_due = last or state.settled or news != self._published or now >= self._due
        must_copy = is_due and self.record.journal != publishing.stamp_of(state)
        record = structs.replace(self.record, undelivered=deliveries.undelivered(self._run, state))
        since_last_look = now - self._looked
        if not (must_copy or last or record != self.record or since_last_look >= HEARTBEAT / 2):
            return
        has_just_failed = self.record.error and since_last_look < HEARTBEAT
        if has_just_failed and news == self._published and not last:
            return
        self._looked = now
        self._published = news
        try:
            self._look_at_the_copy(state)
            self._starting_until = -math.inf
            if not self.is_superseded:
                self._publish(state, record, must_copy=must_copy or (is_due and not self._copy.exists()))
            record.error = None
        except (RanklogError, OSError) as error:
            record.error = f"the run is not published in {self._copy.home_path}: {error}"
            if record.error != self.record.error:
                log.error("%s", record.error)
        if record != self.record:
            with suppress(OSError):
                publishing.save(self._run, record)
            self.record = record

    def _run_loop(self) -> None:
        while True:
            last = self._stopping.is_set()
            shown = self._shown
            assert shown
            self._step(shown, time.monotonic(), last=last)
            self._done = shown
            if last:
                return
            self._news.wait(_TICK if shown.state.state != "running" else HEARTBEAT / 2)
            self._news.clear()

    def _look_at_the_copy(self, state: RunState) -> None:
        theirs = self._copy.sealed_state() if self._copy.exists() else None
        if theirs and not theirs.is_related_to(state):
            raise RanklogError(f"{self._copy.path} holds another run with this id")
        # `ranklog sync` may have given a live run up for lost, during an outage of the shared disk.
        is_running = state.state == "running"
        is_alive = theirs and is_running and theirs.state != "running" and theirs.attempts <= state.attempts
        self.is_superseded = bool(theirs and is_ahead(theirs, state) and not is_alive)
        if self.is_superseded:
            self.elsewhere = dict.fromkeys(state.spec.destinations, "another machine has gone on with this run")
        else:
            sender = self._copy.sender() or SendingMachine("", [])
            names = sender.backends if sender.host != socket.gethostname() else ()
            self.elsewhere = dict.fromkeys(names, f"`ranklog sync` on {sender.host} sends it")

    def _publish(self, state: RunState, record: publishing.Published, *, must_copy: bool) -> None:
        if must_copy:
            with self._beating():
                started = time.monotonic()
                record.journal = publishing.publish(self._run, self._copy, self._replica, self._changes)
                self._due = time.monotonic() + max(self._every, _REST * (time.monotonic() - started))
        if state.settled:
            self._replica.drop_spare()
        confirmed = self._run.blobs.confirmed()  # first, so that the progress which is published covers it
        for name, delivery in deliveries.load_all(self._run, state).items():
            if delivery != self._progress.get(name):
                delivery.save(self._copy)
                self._progress[name] = delivery
        publishing.withdraw(self._copy, confirmed - self._withdrawn)
        self._withdrawn = confirmed
        if state.settled and not record.undelivered:
            self._copy.post.unlink(missing_ok=True)
        else:
            self._beat()

    def _beat(self) -> None:
        if self._post is None:
            grant = self._grant(self._run.id)
            self._post = msgspec.json.encode(DaemonPost(f"tcp://{socket.gethostname()}:{grant.port}", grant.token))
        write_private(self._copy.post, self._post)

    @contextlib.contextmanager
    def _beating(self) -> Iterator[None]:
        """Keep up the heartbeat meanwhile. A large copy takes longer than a reader waits for a sign of life."""
        over = threading.Event()

        def beat() -> None:
            while not over.wait(HEARTBEAT):
                with suppress(RanklogError, OSError):
                    self._beat()

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            over.set()
