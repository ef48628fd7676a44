"""Takes a request from any transport to whoever answers it: a run's worker, or a reader."""

import functools
import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from ranklog import __version__
from ranklog._base import Home, RanklogError, RefusedError
from ranklog._contract import integers, protocol
from ranklog._contract.protocol import About, Batch, Command, Grant, OpenPort, Refusal, Reply, SignIn, Sync, Upload
from ranklog._contract.queries import PageQuery, Query

from ..export.routing import Routing
from ..export.slots import Slots
from ..ingest.committer import Conditions
from ..ingest.inbox import QueuedRequest
from ..ingest.json_log import JsonLog
from ..model.containers import has_more_items
from ..read import reader
from ..settings import Settings
from ..store import LOCAL, Accounts, Copy, RunDir, Store, User, graves, uploads
from .access.grants import Grants
from .access.in_flight import InFlight
from .access.quotas import Quotas
from .access.sessions import Sessions
from .asking import Questions
from .web import views
from .worker import Worker

_Question = Query | PageQuery | Upload | protocol.AskBackend | About | OpenPort | SignIn | protocol.Share

_STOP_TIME = 7.0
_REQUEST_OVERHEAD = 1024
_MOST_ITEMS = 100_000  # in a request, where all that a batch has logged is one
_MOST_BACKENDS = 64

log = logging.getLogger(__name__)


class Service:
    """All that the listeners share: the store, the accounts, the quotas and the runs' workers."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self.home = home
        self.store = Store(home)
        self.settings = settings
        self._workers: dict[RunDir, Worker] = {}
        self._lock = threading.Lock()
        self.slots = Slots(settings.max_exporters)
        self.accounts = Accounts(home)
        self.quotas = Quotas(home.runs, settings)
        self.grants: Grants | None = None
        self.sessions = Sessions(home, self.accounts, has_tls=bool(settings.tls_cert))
        self.invite: Callable[[User, int], protocol.SignInCode] | None = None
        """Gives a way into the web page, and listens at that port if need be."""
        self.replies: Counter[str] = Counter()
        self.received_bytes = 0
        self._routing = Routing(self.accounts, settings.allowed_vendor_urls)
        self._questions = Questions(self._routing)
        self.in_flight = InFlight()
        # For reads and for uploads, and per user, so that one's long queries hold up nobody else.
        self._pools: defaultdict[tuple[str, bool], ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(4))
        self._last_request = time.monotonic()
        self._stopping = False

    def submit(self, frame: bytes, authenticate: Callable[[], User]) -> Future[Reply]:
        """Never blocks, and never raises: every outcome is a reply."""
        reply = self._new_reply()
        try:
            user = authenticate()
            self.check_size(len(frame))
            self._admit(user, len(frame), reply)
            request = _decoded(frame)
            if user.only_run and (
                isinstance(request, Sync | OpenPort | protocol.Remove) or getattr(request, "run", None) != user.only_run
            ):
                raise RefusedError("this token is for one run of one job", "unauthorized")
            if isinstance(request, Batch | Upload):
                self.quotas.count_bytes(user.name, len(request.data), is_file=isinstance(request, Upload))
            if isinstance(request, Batch):
                self._assign(
                    self.store.place(user.name, request.run),
                    QueuedRequest(request, reply, by_token=bool(user.only_run)),
                )
            else:
                self._pools[user.name, isinstance(request, Upload)].submit(self._serve, user, request, reply)
        except Exception as error:  # one bad request must not end a listener
            reply.set_result(refusal(error))
        return reply

    def log_json(self, user: User, call: JsonLog, size: int) -> Future[Reply]:
        self.quotas.count_bytes(user.name, size)
        run = self.store.place(user.name, call.run)
        reply = self._new_reply()
        self._assign(run, QueuedRequest(call, reply))
        return reply

    def command(self, user: User, run: RunDir, command: Command) -> Future[Reply]:
        reply = self._new_reply()
        self._command(user, run, QueuedRequest(command, reply))
        return reply

    def share(self, user: User, request: protocol.Share) -> list[str]:
        if (project := request.project) is not None:
            if request.shared:
                own = self.store.listing(User(user.name)).values()
                if all(each.run.project != project for each in own):
                    raise RefusedError(f"you have no run in a project {project!r}", "not_found")
            elif project not in (shared := self.store.shares.of(user.name)):
                listed = ", ".join(map(repr, shared)) or "none"
                raise RefusedError(f"you do not share a project {project!r}; you share {listed}", "not_found")
            self.store.shares.set(user.name, project, shared=request.shared)
        return self.store.shares.of(user.name)

    def workers(self) -> list[Worker]:
        with self._lock:
            return list(self._workers.values())

    def check_size(self, size: int, most: int | None = None) -> None:
        if most is not None and size > most:
            raise RefusedError(f"the request is over {most} bytes", "too_large")
        if size > (limit := self.settings.limits.frame_bytes):
            raise RefusedError(f"the request is over {limit} bytes (RANKLOG_MAX_FRAME_BYTES)", "too_large")

    def resume(self) -> None:
        """Take up the runs that an earlier daemon left unended or undelivered."""
        for listed in self.store.listing(own=True).values():
            if listed.error:
                log.error("%s", listed.error)
            elif listed.needs_a_daemon:
                self._assign(self.store.place(listed.run.user, listed.run.id), None)

    def idle_for(self) -> float:
        if self._workers or self.sessions.in_use:
            self._last_request = time.monotonic()
        return time.monotonic() - self._last_request

    def stop(self) -> None:
        with self._lock:
            self._stopping = True
            workers = list(self._workers.values())
        for worker in workers:
            worker.stop()
        deadline = time.monotonic() + _STOP_TIME
        for worker in workers:
            worker.join(max(0.0, deadline - time.monotonic()))
        for pool in list(self._pools.values()):
            pool.shutdown(wait=False, cancel_futures=True)

    def _new_reply(self) -> Future[Reply]:
        reply: Future[Reply] = Future()
        reply.set_running_or_notify_cancel()  # a caller that hangs up cannot cancel a commit
        reply.add_done_callback(lambda done: self.replies.update([getattr(done.result(), "code", "ok")]))
        self._last_request = time.monotonic()
        return reply

    def _admit(self, user: User, size: int, reply: Future[Reply]) -> None:
        self.received_bytes += size
        self.quotas.count_request(user.name)
        held = size + _REQUEST_OVERHEAD
        self.in_flight.add(user.name, held)
        reply.add_done_callback(lambda _: self.in_flight.remove(user.name, held))

    def _serve(self, user: User, request: Command | _Question, reply: Future[Reply]) -> None:
        try:
            if isinstance(request, Command):
                staged = self.store.place(user.name, request.run)
                run = staged if staged.incoming.exists() else self.store.find(user, request.run)
                self._command(user, run, QueuedRequest(request, reply, by_token=bool(user.only_run)))
            else:
                reply.set_result(protocol.Answer(msgspec.Raw(integers.encode(self._answer(user, request)))))
        except Exception as error:  # the caller waits for a reply, whatever happened
            reply.set_result(refusal(error))

    def _command(self, user: User, run: RunDir, task: QueuedRequest) -> None:
        if user is not LOCAL and run.user != user.name:
            raise RefusedError(f"you can read {run.user}'s runs, but not change them", "unauthorized")
        self._assign(self.store.place(run.user, run.id) if isinstance(run, Copy) else run, task)

    def _answer(self, user: User, request: _Question) -> object:
        if isinstance(request, Upload):
            return self._receive(user, request)
        if isinstance(request, protocol.AskBackend):
            return self._questions.ask(user, self.store.place(user.name, request.run), request)
        if isinstance(request, About):
            account = self.accounts.all().get(user.name)
            return protocol.AboutDaemon(__version__, user.name, sorted(account.keys) if account else [])
        if isinstance(request, OpenPort):
            if user is not LOCAL or self.grants is None:
                raise RefusedError("only the home's owner can open a port", "unauthorized")
            return self.grants.grant(request.run, request.interface)
        if isinstance(request, SignIn):
            assert self.invite
            return self.invite(user, request.port)
        if isinstance(request, protocol.Share):
            return self.share(user, request)
        if isinstance(request, PageQuery):
            return views.answer(self.store.find(user, request.run), request)
        return reader.answer(self.store, user, request)

    def _receive(self, user: User, upload: Upload) -> int:
        run = self.store.place(user.name, upload.run)
        worker = self._workers.get(run)
        is_held = worker and worker.publishes
        if not is_held and (held := self.store.freshest(run).ask_live(upload, int)) is not None:
            return held
        if not run.exists() and graves.holds(run, upload.writer):
            return upload.size
        if not run.exists():
            raise RefusedError(f"there is no run {upload.run!r} yet", "unavailable")
        spools = self.home.spools if user.name == LOCAL.name else None  # an account's quota counts what it sends
        return uploads.receive(run.blobs, upload, self.settings.limits.file_bytes, spools)

    def _assign(self, run: RunDir, task: QueuedRequest | None) -> None:
        with self._lock:
            if self._stopping:
                if task:
                    task.reply.set_result(Refusal("unavailable", "it is shutting down"))
                return
            worker = self._workers.get(run)
            if task and isinstance(task.request, Batch | JsonLog) and worker is None and not run.exists():
                others = (each for directory, each in self._workers.items() if directory.user == run.user)
                self.quotas.check_open_runs(run.user, sum(each.load.writers > 0 for each in others))
            if worker is None:
                copy = self.store.copy_of(run)
                conditions = functools.partial(self._conditions, run.user)
                worker = Worker(
                    run, copy, self.settings, self.slots, self._routing, self._retire, self._grant, conditions
                )
                worker.start()
                self._workers[run] = worker
            if task:
                worker.inbox.put(task)

    def _conditions(self, user: str) -> Conditions:
        return Conditions(len(self._workers), self.quotas.outlook(user))

    def _grant(self, run: str) -> Grant:
        assert self.grants
        return self.grants.grant(run, "*")

    def _retire(self, worker: Worker) -> bool:
        with self._lock:
            if worker.inbox.is_empty():
                del self._workers[worker.directory]
                return True
            return False


def _decoded(frame: bytes) -> protocol.Request:
    """Within bounds that the protocol's types cannot state, or that msgspec checks only once it has made everything."""
    if has_more_items(frame, _MOST_ITEMS):
        raise RefusedError(f"the request has over {_MOST_ITEMS} items", "too_large")
    request = protocol.decode_request(frame)
    named = request.hello.run if isinstance(request, Batch) and request.hello else request
    if len(getattr(named, "backends", ())) > _MOST_BACKENDS:
        raise RefusedError(f"a run may have {_MOST_BACKENDS} backends", "too_large")
    return request


def refusal(error: Exception) -> Refusal:
    if isinstance(error, RefusedError):
        return Refusal(error.code, str(error))
    if isinstance(error, RanklogError | OSError):
        return Refusal("unavailable", str(error))
    log.error("a request failed", exc_info=error)
    return Refusal("unavailable", f"an internal error ({type(error).__name__}); see the daemon's log")
