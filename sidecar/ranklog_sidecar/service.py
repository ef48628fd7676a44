"""Takes a request from any transport to whoever answers it: a run's worker, or a reader."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from ranklog import _protocol
from ranklog._errors import RanklogError, RefusedError
from ranklog._home import Home
from ranklog._protocol import Answer, Batch, Command, Query, Refusal, Reply, Upload

from . import reader
from .accounts import LOCAL, User
from .export import progress
from .journal import JournalError
from .settings import Settings
from .store import RunDir, Store
from .worker import Task, Worker

_STOP_TIME = 7.0

log = logging.getLogger(__name__)


class Service:
    def __init__(self, home: Home, settings: Settings) -> None:
        self.store = Store(home)
        self.settings = settings
        self._workers: dict[RunDir, Worker] = {}
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(settings.max_exporters)
        self._readers = ThreadPoolExecutor(4, thread_name_prefix="reader")
        self._uploads = ThreadPoolExecutor(4, thread_name_prefix="upload")
        self._last_request = time.monotonic()
        self._stopping = False

    def submit(self, frame: bytes, authenticate: Callable[[], User]) -> Future[Reply]:
        """Never blocks, and never raises: every outcome is a reply."""
        reply: Future[Reply] = Future()
        reply.set_running_or_notify_cancel()  # a caller that hangs up cannot cancel a commit
        try:
            user = authenticate()
            self.check_size(len(frame))
            request = _protocol.decode_request(frame)
            self._last_request = time.monotonic()
            if isinstance(request, Batch):
                self._assign(self.store.place(user.name, request.run), Task(request, reply))
            else:
                (self._uploads if isinstance(request, Upload) else self._readers).submit(
                    self._serve, user, request, reply
                )
        except Exception as error:  # one bad request must not end a listener
            reply.set_result(refusal(error))
        return reply

    def check_size(self, size: int) -> None:
        if size > (limit := self.settings.limits.frame_bytes):
            raise RefusedError(f"the request is over {limit} bytes (RANKLOG_MAX_FRAME_BYTES)", "too_large")

    def resume(self) -> None:
        """Take up the runs that an earlier daemon left unended or undelivered."""
        for run in self.store.visible_to():
            try:
                state = run.state()
            except JournalError as error:
                log.error("%s", error)
                continue
            delivered = all(progress.load(run, state, name).is_done(state) for name in state.spec.backends)
            if not (delivered and (state.settled or state.snapshot)) or run.holds_keys():
                self._assign(run, None)

    def idle_for(self) -> float:
        if self._workers:
            self._last_request = time.monotonic()
        return time.monotonic() - self._last_request

    def stop(self) -> None:
        with self._lock:
            self._stopping = True
            workers = list(self._workers.values())
        for worker in workers:
            worker.stopping.set()
        deadline = time.monotonic() + _STOP_TIME
        for worker in workers:
            worker.join(max(0.0, deadline - time.monotonic()))
        for pool in (self._readers, self._uploads):
            pool.shutdown(wait=False, cancel_futures=True)

    def _serve(self, user: User, request: Query | Command | Upload, reply: Future[Reply]) -> None:
        try:
            if isinstance(request, Command):
                staged = self.store.place(user.name, request.run)
                run = staged if staged.incoming.exists() else self.store.find(user, request.run)
                if user is not LOCAL and run.user != user.name:
                    raise RefusedError(f"an admin can read {run.user}'s runs, but not change them", "unauthorized")
                self._assign(run, Task(request, reply))
            else:
                result = (
                    self._receive(user, request)
                    if isinstance(request, Upload)
                    else reader.answer(self.store, user, request)
                )
                reply.set_result(Answer(msgspec.Raw(msgspec.msgpack.encode(result))))
        except Exception as error:  # the caller waits for a reply, whatever happened
            reply.set_result(refusal(error))

    def _receive(self, user: User, upload: Upload) -> int:
        run = self.store.place(user.name, upload.run)
        if not run.exists():
            raise RefusedError(f"there is no run {upload.run!r} yet", "unavailable")
        return run.blobs.receive(upload, self.settings.limits.file_bytes)

    def _assign(self, run: RunDir, task: Task | None) -> None:
        with self._lock:
            if self._stopping:
                if task:
                    task.reply.set_result(Refusal("unavailable", "it is shutting down"))
                return
            if (worker := self._workers.get(run)) is None:
                worker = Worker(run, self.settings, self._slots, self._retire)
                worker.start()
                self._workers[run] = worker
            if task:
                worker.tasks.put(task)

    def _retire(self, worker: Worker) -> bool:
        with self._lock:
            if worker.tasks.empty():
                del self._workers[worker.directory]
                return True
            return False


def refusal(error: Exception) -> Refusal:
    if isinstance(error, RefusedError):
        return Refusal(error.code, str(error))
    if isinstance(error, RanklogError | OSError):
        return Refusal("unavailable", str(error))
    log.error("a request failed", exc_info=error)
    return Refusal("unavailable", f"an internal error ({type(error).__name__}); see the daemon's log")
