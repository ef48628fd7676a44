"""An exporter's process. It ends when its run is delivered, on an error, or when its standard input closes."""

from __future__ import annotations

import contextlib
import fcntl
import importlib
import os
import shutil
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NoReturn

import msgspec
import psutil

from ranklog import _settings
from ranklog._home import Home
from ranklog._protocol import Destination
from ranklog._vendors import URL_VARIABLES

from ..accounts import LOCAL, Accounts
from ..journal import Journal
from ..reader import Reader
from ..routing import Routing
from ..store import RunDir
from . import children, environment, progress
from .backend import SEARCHING, STUCK, Backend, Job, RejectedError, StuckError, Target, VendorError, describe_error
from .exporter import Exporter

_LAST_CALL = 3.0  # lets a request in flight end, since Comet would get it again


def main() -> NoReturn:
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
    run = RunDir(Path(job.run).resolve())
    directory = run.backend(job.backend)
    stopping = threading.Event()
    threading.Thread(target=_follow_daemon, args=(stopping,), daemon=True).start()
    with open(directory / "lock", "a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # a dead daemon's exporter may still be leaving
        children.kill(directory)
        code = 1
        try:
            code = _export(job, run, stopping)
        except BaseException:  # the supervisor reports the exit
            print(_mask(traceback.format_exc(), job.key), file=sys.stderr)
        _leave(code)


def _export(job: Job, run: RunDir, stopping: threading.Event) -> int:
    directory = run.backend(job.backend)
    journal = Journal(run.journal)
    with journal.transaction():
        state = journal.state()
    current = progress.load(run, state, job.backend)
    if job.destination not in (None, current.destination):
        return 0  # a `sync` came in between, and the supervisor starts another exporter
    if job.destination is None and not _key_belongs(job, run, current.destination):
        print("the run's key or URL has changed; if this repeats, run `ranklog stop`", file=sys.stderr)
        return 1
    if current.queued:
        current.error, current.queued = None, False
    work = directory / "work"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    os.chdir(work)
    os.environ.update(environment.QUIET)

    def save(value: progress.Progress) -> None:
        for field in ("error", "held_up", "last_refusal"):
            if text := getattr(value, field):
                setattr(value, field, _mask(text, job.key)[:1000])
        progress.save(run, job.backend, value)

    try:
        vendor = importlib.import_module(f"{__package__}.{job.backend}")
        with journal.transaction():
            facts = Reader(journal).environment()
        ends = state.settled or not state.snapshot
        target = Target(
            state.spec,
            current.destination,
            run.user,
            state.uid,
            facts,
            run.blobs,
            work,
            job.timeout,
            ends,
            job.key,
            current.url,
            begun=current.position > 0,
        )
        backend: Backend = vendor.make(target)
        children.remember(directory)
        os.utime(directory / "lock")  # the import is over, and the deadline on calls begins
        exporter = Exporter(journal, backend, current, save, job.thin_after)
        children.remember(directory)
        try:
            while not stopping.is_set() and (pause := exporter.step()) is not None:
                _rest(pause, directory / "lock", stopping)
        finally:
            exporter.stop(_LAST_CALL - 0.5)
        return 0
    except Exception as error:  # whatever an SDK raises is shown to the user, and tried again
        if not isinstance(error, VendorError):
            print(_mask(traceback.format_exc(), job.key), file=sys.stderr)
        current.error = describe_error(error)
        save(current)
        # With no row left to blame, another try at once would only be refused at once.
        searching = isinstance(error, RejectedError) and current.unexplained <= 2
        return SEARCHING if searching else STUCK if isinstance(error, StuckError) else 1


def _key_belongs(job: Job, run: RunDir, destination: Destination) -> bool:
    """Look the key up as the daemon did. An account's key with no URL is for the one in the daemon's environment."""
    if destination.offline:
        return job.key is None
    variables = psutil.Process(os.getppid()).environ() if run.user != LOCAL.name else {}
    default = _settings.unquote(variables.get(URL_VARIABLES[job.backend], "")) or None
    routing = Routing(Accounts(Home(run.path.parents[2])), None, {job.backend: default})
    return job.key is not None and job.key == routing.key(run, job.backend, destination.url)


def _rest(pause: float, pulse: Path, stopping: threading.Event) -> None:
    """The pulse comes from the thread that calls the SDK, so the supervisor sees a call that hangs."""
    deadline = time.monotonic() + pause
    os.utime(pulse)
    while (left := deadline - time.monotonic()) > 0 and not stopping.wait(min(left, 0.5)):
        os.utime(pulse)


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
    """Comet's exceptions quote the key."""
    for secret in filter(None, (key, key and key.partition("*")[0])):
        text = text.replace(secret, "[key]")
    return text


if __name__ == "__main__":
    main()
