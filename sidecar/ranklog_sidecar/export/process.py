"""An exporter's process. It ends when its run is delivered, on an error, or when its standard input closes."""

import fcntl
import functools
import os
import shutil
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NoReturn

import msgspec

from ranklog._backends import installed

from ..backends import BackendError, RejectedError, StuckError
from ..store import RunDir, progress
from ..store.journal import Journal
from . import sdk_processes
from .child import SEARCHING, STUCK, Assignment
from .exporter import Exporter
from .failures import describe_error
from .isolation import import_backend, leave, mask_key
from .notifications import notifying
from .targets import target_of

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
            print(mask_key(traceback.format_exc(), assignment.key), file=sys.stderr)
        leave(code)


def _export(assignment: Assignment, run: RunDir, stopping: threading.Event) -> int:
    directory = run.backend(assignment.backend)
    journal = Journal(run.journal)
    with journal.transaction():
        state = journal.state()
    current = progress.load(run, state, assignment.backend)
    if assignment.destination != current.destination:
        return 0  # a `sync` came in between, and the supervisor starts another exporter
    if current.queued:
        current.error, current.queued = None, False
    work = directory / "work"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    os.chdir(work)

    saved = current

    def save(value: progress.Progress) -> None:
        nonlocal saved
        saved = value
        for field in ("error", "held_up", "last_refusal"):
            if text := getattr(value, field):
                setattr(value, field, mask_key(text, assignment.key)[:1000])
        progress.save(run, assignment.backend, value)

    try:
        if isinstance(current, progress.NotifyProgress):
            notifying.tell(run, journal, current, save, assignment.key or "")
            return 0
        backend = installed.get(assignment.backend)
        os.environ.update(backend.environment)
        name = backend.offline_connection if current.destination.offline else backend.connection
        target = target_of(run, journal, current, work, key=assignment.key, timeout=assignment.timeout)
        connection = import_backend(str(name), backend.unused_modules)(target)
        sdk_processes.remember(directory)
        os.utime(directory / "lock")  # the import is over, and the deadline on calls begins
        mask = functools.partial(mask_key, key=assignment.key)
        exporter = Exporter(journal, connection, current, save, assignment.thin_after, mask=mask)
        sdk_processes.remember(directory)
        try:
            while not stopping.is_set() and (pause := exporter.step()) is not None:
                _rest(pause, directory / "lock", stopping)
        finally:
            exporter.stop(_LAST_CALL - 0.5)
        return 0
    except Exception as error:  # whatever an SDK raises is shown to the user, and tried again
        if not isinstance(error, BackendError):
            print(mask_key(traceback.format_exc(), assignment.key), file=sys.stderr)
        saved.error = describe_error(error)  # `current` may have moved on, ahead of its ledger
        save(saved)
        # With no row left to blame, another try at once would only be refused at once.
        searching = isinstance(error, RejectedError) and current.unexplained <= 2
        return SEARCHING if searching else STUCK if isinstance(error, StuckError) else 1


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
    leave(1)


if __name__ == "__main__":
    main()
