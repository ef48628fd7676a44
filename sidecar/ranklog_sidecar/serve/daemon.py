"""The daemon's life: one per home, from taking the lock to a clean stop."""

import concurrent.futures
import contextlib
import gc
import logging
import os
import resource
import signal
import threading
import time

from ranklog._base import Home, RanklogError, SharedHome, UnreachableError, on_network, suppress
from ranklog._contract import protocol
from ranklog._link import stranded
from ranklog._link.background import mark_started
from ranklog._link.orphans import SpoolWatcher
from ranklog._link.transports import REPLY_TIMEOUT

from ..export import environment
from ..settings import Settings
from ..store import LOCAL
from . import lockfile
from .listeners import opening
from .lockfile import DaemonInfo
from .service import Service

_SCAN = 0.05
_HOUSEKEEPING = 2.0

log = logging.getLogger(__name__)


class _InProcess:
    """The transport by which the daemon delivers orphans to itself."""

    address = "this home"

    def __init__(self, service: Service) -> None:
        self._service = service

    def exchange(self, frame: bytes) -> bytes:
        try:
            return protocol.encode(self._service.submit(frame, lambda: LOCAL).result(REPLY_TIMEOUT))
        except concurrent.futures.TimeoutError:
            raise UnreachableError("the run's journal does not answer") from None

    def close(self) -> None:
        pass


def serve(home: Home, settings: Settings, *, private: bool) -> None:
    """Run until told to stop or, for a private daemon, until there is nothing to do."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    environment.make_files_private()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy would start a thread for each of a server's cores, and use none
    if (lock := lockfile.take(home.prepare(), private=private)) is None:
        return
    stop_file = lockfile.stop_file(home, os.getpid())
    stop_file.unlink(missing_ok=True)
    lockfile.write_info(lock, DaemonInfo(os.getpid(), private))
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    with suppress(ValueError, OSError):  # each rank holds a connection
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    if on_network(home.path):
        log.warning(
            "%s is on a network file system, where SQLite is unsafe; set RANKLOG_HOME to a local disk", home.path
        )

    gc.set_threshold(50_000)  # a batch makes many small objects and no cycles
    service = Service(home, settings)
    watcher = SpoolWatcher(home, lambda header: home.serves(header.address), lambda *_: _InProcess(service))
    watcher.scan()  # first of all, so that an early death has a witness
    with contextlib.ExitStack() as stack:
        stack.callback(service.stop)
        addresses = opening.open_all(stack, home, service, private=private)
        lockfile.write_info(lock, DaemonInfo(os.getpid(), private, addresses))
        mark_started(home.daemon_lock)
        log.info("listening on %s (pid %d)", ", ".join(addresses), os.getpid())
        resuming = threading.Thread(target=service.resume, daemon=True)
        resuming.start()
        for chore in (_housekeeping, _join_parts):  # apart, since the shared disk may hang
            threading.Thread(target=chore, args=(service,), daemon=True).start()
        while not signals and not stop_file.exists():
            has_lock_file = os.fstat(lock).st_nlink > 0
            if not has_lock_file or (private and not home.socket.exists()):
                raise RanklogError(f"something removed files from {home.path}, so no rank can find this daemon")
            time.sleep(_SCAN)
            watcher.scan()
            is_idle = private and service.idle_for() > _patience(service)
            if is_idle and not (resuming.is_alive() or watcher.has_work(settings.idle_exit)):
                break
    stop_file.unlink(missing_ok=True)
    log.info("stopped")


def _patience(service: Service) -> float:
    """How long a private daemon may be idle.

    People come to a bookmark once the job has ended, so a home whose owner is signed in keeps its page.
    """
    settings = service.settings
    sessions = service.sessions
    return settings.idle_exit_signed_in if sessions.port and sessions.has_owner else settings.idle_exit


def _join_parts(service: Service) -> None:
    """Take in what the other nodes of an open run have left in the shared home."""
    while True:
        time.sleep(_HOUSEKEEPING)
        held = {worker.directory.id for worker in service.workers() if worker.publishes}
        for run, spools in stranded.waiting(SharedHome.find() if held else None).items():
            try:
                stranded.deliver(spools if run in held else [], lambda *_: _InProcess(service))
            except (RanklogError, OSError) as error:
                log.error("%s", error)


def _housekeeping(service: Service) -> None:
    """Measure disks, expire jobs' tokens, and wake the runs that waited for a key when an account gets one."""
    seen = service.accounts.stamp()
    while True:
        start = time.monotonic()
        try:
            service.quotas.measure()
            if service.grants:
                service.grants.expire()
            if (stamp := service.accounts.stamp()) != seen:
                seen = stamp
                service.resume()
        except (RanklogError, OSError) as error:
            log.error("%s", error)
        time.sleep(max(_HOUSEKEEPING, 10 * (time.monotonic() - start)))
