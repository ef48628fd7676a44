"""The daemon's life: one per home, from taking the lock to a clean stop."""

from __future__ import annotations

import concurrent.futures
import contextlib
import gc
import logging
import os
import resource
import signal
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from ranklog import _protocol
from ranklog._background import mark_started, take_lock
from ranklog._errors import RanklogError, UnreachableError
from ranklog._home import Home, is_locked, on_network
from ranklog._orphans import Watcher
from ranklog._sender import until
from ranklog._transport import REPLY_TIMEOUT

from .accounts import LOCAL, Accounts
from .servers.zeromq import ZmqServer
from .service import Service
from .settings import Settings

if TYPE_CHECKING:
    from .servers.http import HttpServer

_SCAN = 0.05
_STOP_TIME = 15.0

log = logging.getLogger(__name__)


class Holder(msgspec.Struct):
    """What the lock file says of the daemon that holds it."""

    pid: int
    private: bool
    addresses: list[str] = []


class Listener(NamedTuple):
    host: str
    port: int


class _InProcess:
    """The transport by which the daemon delivers orphans to itself."""

    address = "this home"

    def __init__(self, service: Service) -> None:
        self._service = service

    def exchange(self, frame: bytes) -> bytes:
        try:
            return _protocol.encode(self._service.submit(frame, lambda: LOCAL).result(REPLY_TIMEOUT))
        except concurrent.futures.TimeoutError:
            raise UnreachableError("the run's journal does not answer") from None

    def close(self) -> None:
        pass


def holder(home: Home) -> Holder | None:
    try:
        return msgspec.json.decode(home.daemon_lock.read_bytes(), type=Holder) if is_locked(home.daemon_lock) else None
    except (msgspec.DecodeError, FileNotFoundError):  # it has only just taken the lock
        return None


def stop(home: Home) -> bool:
    """Return whether a daemon was running. A file and not a signal, since its pid may be a container's."""
    until(lambda: holder(home) or not is_locked(home.daemon_lock), _STOP_TIME)
    if (running := holder(home)) is None:
        return False
    (home.control / f"stop-{running.pid}").touch()
    if not until(lambda: not is_locked(home.daemon_lock) or holder(home) not in (None, running), _STOP_TIME):
        raise RanklogError(f"the daemon (pid {running.pid}) has not stopped; it is safe to kill it")
    return True


def serve(home: Home, *, private: bool, http: Listener | None = None, zmq: Listener | None = None) -> None:
    """Run until told to stop or, for a private daemon, until there is nothing to do."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    settings = Settings.from_environment()
    os.umask(0o077)
    if (lock := _become_the_daemon(home.prepare(), private=private)) is None:
        return
    stop_file = home.control / f"stop-{os.getpid()}"
    stop_file.unlink(missing_ok=True)
    _sign(lock, Holder(os.getpid(), private))
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    with contextlib.suppress(ValueError, OSError):  # each rank holds a connection
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    if on_network(home.path):
        log.warning(
            "%s is on a network file system, where SQLite is unsafe; set RANKLOG_HOME to a local disk", home.path
        )

    gc.set_threshold(50_000)  # a batch makes many small objects and no cycles
    service = Service(home, settings)
    watcher = Watcher(home, lambda header: home.serves(header.address), lambda *_: _InProcess(service))
    watcher.scan()  # first of all, so that an early death has a witness
    with contextlib.ExitStack() as stack:
        stack.callback(service.stop)
        addresses = _listen(stack, home, service, http, zmq)
        _sign(lock, Holder(os.getpid(), private, addresses))
        mark_started(home.daemon_lock)
        log.info("listening on %s (pid %d)", ", ".join(addresses), os.getpid())
        resuming = threading.Thread(target=service.resume, daemon=True)
        resuming.start()
        while not signals and not stop_file.exists() and os.fstat(lock).st_nlink:
            time.sleep(_SCAN)
            watcher.scan()
            busy = resuming.is_alive() or watcher.has_work(settings.idle_exit)
            if private and service.idle_for() > settings.idle_exit and not busy:
                break
    stop_file.unlink(missing_ok=True)
    log.info("stopped")


def _become_the_daemon(home: Home, *, private: bool) -> int | None:
    """A standing daemon takes over from a private one."""
    deadline = time.monotonic() + 2 * _STOP_TIME
    while (lock := take_lock(home.daemon_lock)) is None and not private:
        running = holder(home)
        if (running and not running.private) or time.monotonic() > deadline:
            pid = f" (pid {running.pid})" if running else ""
            raise RanklogError(
                f"a daemon{pid} serves {home.path} already; run `ranklog stop`, or set another RANKLOG_HOME"
            )
        if running:
            (home.control / f"stop-{running.pid}").touch()
        time.sleep(0.01)
    return lock


def _sign(lock: int, content: Holder) -> None:
    with contextlib.suppress(OSError):
        data = msgspec.json.encode(content)
        os.pwrite(lock, data, 0)
        os.ftruncate(lock, len(data))


def _listen(
    stack: contextlib.ExitStack, home: Home, service: Service, http: Listener | None, zmq: Listener | None
) -> list[str]:
    accounts = Accounts(home)
    servers: list[ZmqServer | HttpServer] = []

    def add(server: ZmqServer | HttpServer) -> None:
        stack.callback(server.stop)
        servers.append(server)

    if zmq:
        host = f"[{zmq.host}]" if ":" in zmq.host else zmq.host
        add(ZmqServer(service, f"tcp://{host}:{zmq.port or '*'}", accounts.authenticate))
    if http:
        from .servers import http as http_server  # FastAPI takes longer to import than a private daemon to start

        add(http_server.HttpServer(service, accounts, *http))
    if servers and not accounts.all():
        log.warning("there is no account yet, so TCP clients will be refused; run `ranklog user add NAME`")
    stack.callback(home.socket.unlink, missing_ok=True)
    add(ZmqServer(service, home.address, lambda _: LOCAL))  # the directory's mode is its guard
    return [server.address for server in servers]
