"""One run's dealings with the user's other machines: which of them holds it, and which sends it."""

import socket
import time
from collections.abc import Callable

from ranklog._base import Home, RanklogError, suppress
from ranklog._contract.protocol import Batch, Command, Grant, Refusal, Reply, Sync
from ranklog._link.link import Link

from ..export.supervisor import Supervisor
from ..ingest.committer import Committer
from ..ingest.inbox import QueuedRequest
from ..ingest.json_log import JsonLog
from ..ingest.recorder import Recorder
from ..store import Copy, RunDir, publishing, retention
from ..store.copies import LEASE, SendingMachine, is_ahead
from ..store.journal import JournalError, RunState
from .publisher import Publisher

_LAST_COPY = 6.0


class Holding:
    """For the run's worker alone. A run has one holder: the machine on which its newest attempt began."""

    def __init__(
        self,
        run: RunDir,
        copy: Copy | None,
        committer: Committer,
        supervisor: Supervisor,
        every: float,
        grant: Callable[[str], Grant],
    ) -> None:
        self._run = run
        self._copy = copy
        self._committer = committer
        self._supervisor = supervisor
        self._every = every
        self._grant = grant
        self._publisher: Publisher | None = None
        self._named = 0.0

    @property
    def elsewhere(self) -> dict[str, str]:
        return self._publisher.elsewhere if self._publisher else {}

    @property
    def is_holder(self) -> bool:
        publisher = self._publisher
        return publisher is not None and not publisher.is_superseded

    @property
    def is_unsure(self) -> bool:
        """The publisher has not seen yet whether the backends are this machine's to serve."""
        return bool(self._publisher and self._publisher.is_starting)

    def notices(self) -> dict[str, str]:
        error = self._publisher and self._publisher.record.error
        return {"publishing": f"{error}. Until it is, the run is on this node only."} if error else {}

    def settle_holder(self, tasks: list[QueuedRequest], now: float) -> list[QueuedRequest]:
        """Fetch the run if another machine had it last. Answer what is for a live holder, and return the rest."""
        if not tasks or (copy := self._copy) is None or not self._is_behind(copy, tasks, now):
            return tasks
        if not copy.is_live or copy.sealed_state().settled or _has_newer_ranks(self._run, copy):
            self._fetch(publishing.take_over, copy, now)
            return tasks
        if any(isinstance(task.request, Sync) for task in tasks):
            self._fetch(publishing.mirror, copy, now)
        for task in tasks:
            if not isinstance(task.request, Sync):
                task.reply.set_result(_relayed(copy, task.request))
        return [task for task in tasks if isinstance(task.request, Sync)]

    def after_sync(self, state: RunState, request: Sync, now: float) -> None:
        if self._copy and state.spec.publish and self._copy.exists() and not self._supervisor.running:
            publishing.carry_progress(self._copy, self._run, state)
        if request.follow and state.snapshot:
            state.followed_until = now + LEASE

    def step(self, recorder: Recorder) -> bool:
        """Return whether there is more to do."""
        state = recorder.state
        if self._copy is None or not state.spec.publish:
            return False
        if not state.snapshot:
            self._publisher = self._publisher or Publisher(self._run, self._copy, self._every, self._grant)
            return self._publisher.show(state, self._committer.changes, is_superseded=recorder.is_superseded)
        is_sender = self._supervisor.running or state.followed_until
        if is_sender and time.monotonic() - self._named > LEASE / 6:
            self._named = time.monotonic()
            online = [name for name, to in state.spec.destinations.items() if not to.offline]
            self._copy.name_sender(SendingMachine(socket.gethostname(), online))
        return bool(state.followed_until)

    def stop(self) -> None:
        publisher = self._publisher
        self._publisher = None
        if publisher:
            publisher.stop(_LAST_COPY)

    def remove_copy(self) -> None:
        """Remove the published copy, unless it is that of another run with the same id."""
        self.stop()
        with suppress(JournalError):
            if self._copy and self._copy.exists() and self._copy.sealed_state().is_related_to(self._run.state()):
                retention.remove(self._copy)

    def _is_behind(self, copy: Copy, tasks: list[QueuedRequest], now: float) -> bool:
        """Whether the published copy goes further than this machine's journal.

        The shared disk is read only for a newcomer, or where this journal is known not to be the holder's.
        """
        recorder = self._committer.recorder
        is_superseded = self._publisher and self._publisher.is_superseded
        if recorder and not recorder.state.snapshot and not is_superseded:
            is_news = (not isinstance(task.request, Batch) or task.request.hello for task in tasks)
            if not (recorder.is_idle and any(is_news)):
                return False
        if self._run.incoming.exists() or not copy.exists():
            return False
        return not self._run.exists() or is_ahead(copy.sealed_state(), self._committer.open(now).state)

    def _fetch(self, how: Callable[[Copy, RunDir, RunState | None], None], copy: Copy, now: float) -> None:
        present = self._committer.open(now).state if self._run.exists() else None
        theirs = copy.sealed_state()
        is_same_journal = how is publishing.mirror and present is not None and present.uid == theirs.uid
        if present and is_same_journal and present.counts.revision == theirs.counts.revision:
            return
        self.stop()
        if not is_same_journal:
            self._supervisor.stop()
        self._committer.close()
        how(copy, self._run, present)
        if not self._supervisor.running:
            publishing.carry_progress(copy, self._run, self._run.state())


def _has_newer_ranks(run: RunDir, copy: Copy) -> bool:
    """Whether an attempt has begun here. Its spools tell, since earlier attempts' orphans come before its hello."""
    spools = Link(Home(run.home_path), None).spools(copy.id)
    if not (starts := [header.hello.started for _, header in spools if header.hello.role == "rank"]):
        return False
    with copy.reading() as journal:
        return all(writer.hello.started < max(starts) for writer in journal.writers() if writer.hello.role == "rank")


def _relayed(copy: Copy, request: Batch | Command | JsonLog) -> Reply:
    if isinstance(request, JsonLog):
        return Refusal("conflict", "the run is open on another machine")
    try:
        return copy.relay(request)
    except RanklogError as error:
        return Refusal("unavailable", str(error))
