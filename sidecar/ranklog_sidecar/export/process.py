"""An exporter's process. It ends when its run is delivered, on an error, or when its standard input closes."""

import contextlib
import fcntl
import gc
import os
import pkgutil
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import psutil

from ranklog._backends import installed
from ranklog._base import Home
from ranklog._contract.protocol import Destination

from ..backends import BackendError, RejectedError, StuckError, Target
from ..read.reader import Reader
from ..store import LOCAL, Accounts, RunDir, progress
from ..store.journal import Entry, Journal
from . import sdk_processes
from .child import SEARCHING, STUCK, Assignment
from .exporter import Exporter
from .retries import describe_error
from .routing import Routing
from .rows import filled_in

_LAST_CALL = 3.0  # lets a request in flight end, since a backend may get it again


def main() -> NoReturn:
    assignment = msgspec.json.decode(sys.stdin.buffer.readline(), type=Assignment)
    run = RunDir(Path(assignment.run).resolve())
    directory = run.backend(assignment.backend)
    stopping = threading.Event()
    threading.Thread(target=_follow_daemon, args=(stopping,), daemon=True).start()
    with open(directory / "lock", "a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # a dead daemon's exporter may still be leaving
        sdk_processes.kill(directory)
        code = 1
        try:
            code = _export(assignment, run, stopping)
        except BaseException:  # the supervisor reports the exit
            print(_mask(traceback.format_exc(), assignment.key), file=sys.stderr)
        _leave(code)


def _export(assignment: Assignment, run: RunDir, stopping: threading.Event) -> int:
    directory = run.backend(assignment.backend)
    journal = Journal(run.journal)
    with journal.transaction():
        state = journal.state()
    current = progress.load(run, state, assignment.backend)
    if assignment.destination not in (None, current.destination):
        return 0  # a `sync` came in between, and the supervisor starts another exporter
    if assignment.destination is None and not _key_belongs(assignment, run, current.destination):
        print("the run's key or URL has changed; if this repeats, run `ranklog stop`", file=sys.stderr)
        return 1
    if current.queued:
        current.error, current.queued = None, False
    work = directory / "work"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    os.chdir(work)

    def save(value: progress.Progress) -> None:
        for field in ("error", "held_up", "last_refusal"):
            if text := getattr(value, field):
                setattr(value, field, _mask(text, assignment.key)[:1000])
        progress.save(run, assignment.backend, value)

    def all_entries() -> Iterator[Entry]:
        with journal.transaction():
            yield from filled_in(journal, journal.entries_after(0))

    try:
        backend = installed.get(assignment.backend)
        if backend.alerts_only:
            _import(backend.connection, ())(run, journal, current, save, assignment.key)
            return 0
        os.environ.update(backend.environment)
        name = backend.offline_connection if current.destination.offline else backend.connection
        with journal.transaction():
            source = run.user, state.uid, Reader(journal).environment(), run.blobs
        terms = assignment.timeout, state.settled or not state.snapshot, assignment.key
        earlier = current.url, current.position > 0, {each.uid: each.entries for each in state.ancestors}
        target = Target(state.spec, current.destination, *source, work, *terms, *earlier, all_entries, state.started)
        connection = _import(str(name), backend.unused_modules)(target)
        sdk_processes.remember(directory)
        os.utime(directory / "lock")  # the import is over, and the deadline on calls begins
        exporter = Exporter(journal, connection, current, save, assignment.thin_after)
        sdk_processes.remember(directory)
        try:
            while not stopping.is_set() and (pause := exporter.step()) is not None:
                _rest(pause, directory / "lock", stopping)
        finally:
            exporter.stop(_LAST_CALL - 0.5)
        return 0
    except Exception as error:  # whatever an SDK raises is shown to the user, and tried again
        if not isinstance(error, BackendError):
            print(_mask(traceback.format_exc(), assignment.key), file=sys.stderr)
        current.error = describe_error(error)
        save(current)
        # With no row left to blame, another try at once would only be refused at once.
        searching = isinstance(error, RejectedError) and current.unexplained <= 2
        return SEARCHING if searching else STUCK if isinstance(error, StuckError) else 1


def _import(name: str, unused: Iterable[str]) -> Any:
    """An SDK's import is most of what a short run costs, and makes next to no garbage."""
    sys.modules.update(dict.fromkeys(unused))  # type: ignore[arg-type]
    gc.disable()
    try:
        return pkgutil.resolve_name(name)
    finally:
        gc.freeze()
        gc.enable()


def _key_belongs(assignment: Assignment, run: RunDir, destination: Destination) -> bool:
    """Look the key up as the daemon did. An account's key with no URL is for the one in the daemon's environment."""
    if destination.offline:
        return assignment.key is None
    variables = psutil.Process(os.getppid()).environ() if run.user != LOCAL.name else {}
    routing = Routing(Accounts(Home(run.path.parents[2])), None, variables)
    return assignment.key is not None and assignment.key == routing.key(run, assignment.backend, destination.url)


def _rest(pause: float, heartbeat: Path, stopping: threading.Event) -> None:
    """The heartbeat comes from the thread that calls the SDK, so the supervisor sees a call that hangs."""
    deadline = time.monotonic() + pause
    os.utime(heartbeat)
    while (left := deadline - time.monotonic()) > 0 and not stopping.wait(min(left, 0.5)):
        os.utime(heartbeat)


def _follow_daemon(stopping: threading.Event) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    stopping.set()
    time.sleep(_LAST_CALL)
    _leave(1)


def _leave(code: int) -> NoReturn:
    """Skip the SDKs' exit hooks, which would mark the run finished or wait for hours."""
    with contextlib.suppress(Exception):
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()
        sys.stderr.flush()
    os._exit(code)


def _mask(text: str, key: str | None) -> str:
    """An SDK's exceptions may quote the key, or its part before a star."""
    for secret in filter(None, (key, key and key.partition("*")[0])):
        text = text.replace(secret, "[key]")
    return text


if __name__ == "__main__":
    main()
