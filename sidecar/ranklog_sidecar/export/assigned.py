"""The frame of a process that delivers one run to one destination: an exporter, or a sender of notifications.

It ends when its work is done, on an error, or when its standard input closes.
"""

import fcntl
import os
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Generic, NoReturn

import msgspec

from ..backends import BackendError, StuckError
from ..store import RunDir
from ..store.delivery import Kind
from ..store.journal import Journal
from . import sdk_processes
from .child import STUCK, Assignment
from .failures import describe_error
from .isolation import leave, mask_key

LAST_CALL = 3.0  # lets a request in flight end, since a backend may get it again
_LONGEST_ERROR = 1000


class Assigned(Generic[Kind]):
    """What such a process works with."""

    def __init__(self, assignment: Assignment, run: RunDir, kind: type[Kind], stopping: threading.Event) -> None:
        self.assignment = assignment
        self.run = run
        self.directory = run.backend(assignment.backend)
        self.stopping = stopping
        self.journal = Journal(run.journal)
        with self.journal.transaction():
            state = self.journal.state()
        self.progress = kind.load(run, state, assignment.backend)
        self._saved = self.progress

    def mask(self, text: str) -> str:
        return mask_key(text, self.assignment.key)

    def save(self, progress: Kind) -> None:
        self._saved = progress
        for field in ("error", "held_up", "last_refusal"):
            if text := getattr(progress, field):
                setattr(progress, field, self.mask(text)[:_LONGEST_ERROR])
        progress.save(self.run)

    def fail(self, error: Exception) -> int:
        """Save the error, and return the exit code for it.

        It goes with what was saved last, since `progress` may have moved on, ahead of its ledger.
        """
        if not isinstance(error, BackendError):
            print(self.mask("".join(traceback.format_exception(error))), file=sys.stderr)
        self._saved.error = describe_error(error)
        self.save(self._saved)
        return STUCK if isinstance(error, StuckError) else 1


def serve(kind: type[Kind], deliver: Callable[[Assigned[Kind]], int]) -> NoReturn:
    """Read the assignment from standard input, and exit with the code that `deliver` returns."""
    assignment = msgspec.json.decode(sys.stdin.buffer.readline(), type=Assignment)
    run = RunDir(Path(assignment.run).resolve())
    directory = run.backend(assignment.backend)
    stopping = threading.Event()
    threading.Thread(target=_follow_daemon, args=(stopping,), daemon=True).start()
    with open(directory / "lock", "a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # a dead daemon's process may still be leaving
        sdk_processes.kill(directory)
        code = 1
        try:
            code = _begin(Assigned(assignment, run, kind, stopping), deliver)
        except BaseException:  # the supervisor reports the exit
            print(mask_key(traceback.format_exc(), assignment.key), file=sys.stderr)
        leave(code)


def _begin(assigned: Assigned[Kind], deliver: Callable[[Assigned[Kind]], int]) -> int:
    progress = assigned.progress
    if assigned.assignment.destination != progress.destination:
        return 0  # a `sync` came in between, and the supervisor starts another process
    if progress.queued:
        progress.error = None
        progress.queued = False
    work = assigned.directory / "work"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    os.chdir(work)
    return deliver(assigned)


def _follow_daemon(stopping: threading.Event) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    stopping.set()
    time.sleep(LAST_CALL)
    leave(1)
