"""The requests that wait for one run's worker, and which of them go into its next commit."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from ranklog._base import suppress
from ranklog._contract.protocol import Batch, Command, Reply
from ranklog._spool.reading import SEGMENT_SPAN

from ..model.writer import Writer
from .json_log import JsonLog

_COMMIT_BYTES = 4 * 2**20 - 2**16  # four whole segments
_WAIT_FOR_PEERS = 0.01
_LONGEST_HOLD = 2.0
_HEAVY_BYTES = 2**18
_LONGEST_QUEUEING = 10.0

_heavy_commits = threading.Semaphore(2)


class QueuedRequest(NamedTuple):
    """A request, and where its reply goes."""

    request: Batch | Command | JsonLog
    reply: Future[Reply]
    by_token: bool = False
    """It came with a job's token."""

    @property
    def size(self) -> int:
        return len(self.request.data) if isinstance(self.request, Batch) else 0

    @property
    def backlog(self) -> int | None:
        """Which segment it ends, if more are waiting behind it."""
        batch = self.request
        return (
            batch.start // SEGMENT_SPAN
            if isinstance(batch, Batch) and batch.ends_segment and not batch.drained
            else None
        )


class Inbox:
    """Any thread may put; only the worker takes."""

    def __init__(self) -> None:
        self._arrivals: queue.Queue[QueuedRequest | None] = queue.Queue()
        self._round: list[QueuedRequest] = []
        """What is left of the last look at the arrivals."""
        self._held: list[QueuedRequest] = []
        self._held_since = 0.0

    def put(self, task: QueuedRequest) -> None:
        self._arrivals.put(task)

    def wake(self) -> None:
        self._arrivals.put(None)

    def is_empty(self) -> bool:
        return not (self._round or self._held) and self._arrivals.empty()

    def take(self, wait: float, writers: Mapping[str, Writer], live: int) -> list[QueuedRequest]:
        """As much as one commit should hold, so that it serves many writers."""
        if not self._round:
            # In the journal's own order. A commit that takes the backlogs of ranks at random rewrites every page.
            self._round = sorted(self._level(self._collect(wait, live)), key=lambda task: _number(task, writers))
        size = count = 0
        while count < len(self._round) and size < _COMMIT_BYTES:
            task = self._round[count]
            count = count + 1
            size += task.size
            if isinstance(task.request, JsonLog):  # the next one continues from this one's commit
                break
        tasks = self._round[:count]
        self._round = self._round[count:]
        return tasks

    def _collect(self, wait: float, live: int) -> list[QueuedRequest]:
        """Ranks with a backlog ask again at once, and steps cost least when all ranks' come in one commit."""
        tasks = list(self._held)
        wait = _WAIT_FOR_PEERS if self._held else wait
        with suppress(queue.Empty):
            while task := self._arrivals.get(timeout=wait):
                tasks.append(task)
                wait = _WAIT_FOR_PEERS if task.backlog is not None and len(tasks) < live else 0
        return tasks

    def _level(self, tasks: list[QueuedRequest]) -> list[QueuedRequest]:
        """Hold back, briefly, the backlogs that are ahead of the others."""
        if not self._held:
            self._held_since = time.monotonic()
        if time.monotonic() - self._held_since >= _LONGEST_HOLD:
            self._held = []
            return tasks
        hindmost = min((task.backlog for task in tasks if task.backlog is not None), default=0)
        self._held = [task for task in tasks if (task.backlog or 0) > hindmost]
        return [task for task in tasks if (task.backlog or 0) <= hindmost]


def _number(task: QueuedRequest, writers: Mapping[str, Writer]) -> int:
    writer = writers.get(task.request.writer) if isinstance(task.request, Batch) else None
    return writer.number if writer else 0


@contextlib.contextmanager
def turn_for(tasks: Sequence[QueuedRequest]) -> Iterator[None]:
    """Runs with backlogs take turns: side by side they finish no sooner, and each needs its memory."""
    heavy = sum(task.size for task in tasks) > _HEAVY_BYTES
    taken = heavy and _heavy_commits.acquire(timeout=_LONGEST_QUEUEING)
    try:
        yield
    finally:
        if taken:
            _heavy_commits.release()
